"""`--shape`: pins, renames and frees the dimensions of a model's inputs."""

from .choices import ConstantChoices
from .resizing import Resizing
from .trial import other_sizes

__all__ = ["ConstantChoices", "Resizing", "other_sizes"]
