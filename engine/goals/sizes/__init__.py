"""`--shape`: pins, renames and frees the dimensions of a model's inputs."""

from .resizing import Resizing
from .trial import other_sizes

__all__ = ["Resizing", "other_sizes"]
