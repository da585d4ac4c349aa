"""Making a model fit a back end."""

from .goal import Goal

__all__ = ["Goal"]
