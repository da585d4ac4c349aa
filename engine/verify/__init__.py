"""Compares a rewritten model with its original on onnxruntime."""

from .verifier import Verifier

__all__ = ["Verifier"]
