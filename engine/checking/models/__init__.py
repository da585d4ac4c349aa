"""Compares a rewritten model with its original on onnxruntime."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .verifier import Verifier

__all__ = ["Verifier"]


def __getattr__(name: str) -> Any:
    # The rule checker needs `runtime`, and the verifier needs the checker's machine.
    if name != "Verifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .verifier import Verifier

    return Verifier
