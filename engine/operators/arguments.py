"""Reads a node's arguments by name, whether its opset makes them attributes or inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_rules.dsl.signatures import Signature

from .numbers import Single


class UndefinedError(Exception):
    """The arguments do not fit together, or have no one result that every runtime would give."""


class NamedArguments:
    """An input is a value in a `Call`, an array in a `Computation` and a fact in an `Inference`."""

    signature: Signature
    #: Absent ones are left out. A variadic input is a list.
    arguments: dict[str, Any]

    def get(self, name: str, otherwise: Any = None) -> Any:
        """An argument, else the default that the schema gives it."""
        if name in self.arguments:
            return self.arguments[name]
        attribute = self.signature.attributes.get(name)
        if attribute is None or attribute.default is None:
            return otherwise
        return Single(attribute.default) if type(attribute.default) is float else attribute.default


def by_name(signature: Signature, inputs: Sequence[Any]) -> dict[str, Any]:
    """The inputs that are there."""
    pairs = zip(signature.inputs, inputs, strict=False)
    found = {port.name: value for port, value in pairs if value is not None}
    if signature.variadic and (run := list(inputs[len(signature.inputs) - 1 :])):
        found[signature.variadic.name] = run
    return found


def require(condition: Any) -> None:
    if not condition:
        raise UndefinedError


def axis_in(axis: int, rank: int) -> int:
    require(-rank <= axis < rank)
    return axis % rank
