"""One site of a rewrite as plain data, for drawing it once the graph has moved on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx_ir as ir

MOST_NODES = 60


@dataclass(frozen=True)
class Box:
    text: str
    is_operator: bool
    sources: tuple[int, ...] = ()  # earlier boxes


@dataclass(frozen=True)
class Sketch:
    node: str
    before: tuple[Box, ...]
    after: tuple[Box, ...]


def boxes(
    nodes: Sequence[ir.Node], results: Sequence[ir.Value], names: Sequence[str | None]
) -> tuple[Box, ...]:
    """The nodes nearest to the results, what they read, and the results under `names`."""
    drawn: list[Box] = []
    places: dict[object, int] = {}
    inside = set(nodes)

    def place(value: ir.Value) -> int:
        node = value.producer()
        key = node if node in inside else value
        if key not in places:
            if node is not None and key is node and len(entered) < MOST_NODES:
                entered.add(node)
                sources = tuple(place(source) for source in node.inputs if source is not None)
                drawn.append(Box(node.op_type, True, sources))
            else:
                drawn.append(Box("..." if key is node else _caption(value), False))
            places[key] = len(drawn) - 1
        return places[key]

    entered: set[ir.Node] = set()
    for value, name in zip(results, names, strict=True):
        drawn.append(Box(name or "", False, (place(value),)))
    return tuple(drawn)


def _caption(value: ir.Value) -> str:
    tensor = value.const_value
    if (
        tensor is not None
        and tensor.size <= 4
        and (tensor.dtype.is_integer() or tensor.dtype.is_floating_point())
    ):
        numbers = ", ".join(f"{float(number):g}" for number in tensor.numpy().flat)
        return f"[{numbers}]" if tensor.shape.rank() else numbers
    return value.name or (f"constant {list(tensor.shape)}" if tensor is not None else "")
