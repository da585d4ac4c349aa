"""`--shape`: pins, renames and frees the dimensions of a model's inputs."""

from .resizing import Resizing

__all__ = ["Resizing"]
