"""Declares the type and the shape of a tensor that becomes an input or an output."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from ...errors import GoalError
from ...graph.body import Body
from ...graph.names import Namespace
from ...graph.traversal import defined
from ...operators.shapes import Dim
from ..sizes.declared import spelled, state, stated


def describe(body: Body, values: Sequence[ir.Value], types: Mapping[str, ir.DataType]) -> None:
    """Inference comes first, then what the model declares. `types` serve where both are silent."""
    facts = [body.facts.of(value) for value in values]
    sizes = _SizeNames(body.graph)
    for value, fact in zip(values, facts, strict=True):
        if fact.members and fact.members.dtype:
            value.type = value.type or ir.SequenceType(ir.TensorType(fact.members.dtype))
        elif value.type is None or isinstance(value.type, ir.TensorType):
            dtype = fact.dtype or types.get(str(value.name))
            if dtype is None:
                mend = f"state it with --retype {value.name}=TYPE"
                raise GoalError(f"the element type of {value.name} is unknown; {mend}")
            value.type = ir.TensorType(dtype)
            if fact.shape is not None:
                state(value, sizes.of(value, fact.shape))


def shape_of(body: Body, value: ir.Value) -> list[int | str] | None:
    """The shape that `describe` would declare."""
    shape = body.facts.shape(value)
    return None if shape is None else _SizeNames(body.graph).of(value, shape)


def identifier(text: str) -> str:
    """The text as a name for a size."""
    word = re.sub(r"\W+", "_", text).strip("_")
    return word if word[:1].isalpha() else f"t{word}"


class _SizeNames:
    """A size keeps the name that it has in the inputs. Others share one only if they are equal."""

    def __init__(self, graph: ir.Graph) -> None:
        of_inputs = [dim for value in graph.inputs for dim in stated(value) or ()]
        self._is_dynamic = not all(isinstance(dim, int) for dim in of_inputs)
        self._taken = set(of_inputs)
        everywhere = (dim for value in defined(graph) for dim in stated(value) or ())
        self._unused = Namespace(dim for dim in everywhere if isinstance(dim, str))
        self._names: dict[Dim, str] = {}

    def of(self, value: ir.Value, shape: Sequence[Dim]) -> list[int | str]:
        noted = stated(value) or ()
        # Numbers alone behind a symbolic input may date from before it was made so.
        is_stale = self._is_dynamic and all(isinstance(dim, int) for dim in noted)
        if is_stale or len(noted) != len(shape):
            noted = (None,) * len(shape)
        stem = identifier(value.name or "size")
        return [self._name(dim, noted[axis], f"{stem}_dim{axis}") for axis, dim in enumerate(shape)]

    def _name(self, dim: Dim, noted: int | str | None, otherwise: str) -> int | str:
        if (known := spelled(dim)) is not None:
            return known
        if isinstance(noted, int):
            return noted
        if dim not in self._names:
            is_free = noted is not None and noted not in self._taken
            self._names[dim] = str(noted) if is_free else self._unused.fresh(otherwise)
            self._taken.add(self._names[dim])
        return self._names[dim]
