"""What a model's own annotations are trusted for, and how a false one is corrected."""

from collections.abc import Iterable

import onnx_ir as ir

from ..operators.shapes import dims
from ..operators.shapes.fact import UNKNOWN, Fact, Members, Shape, filled
from ..operators.shapes.polynomial import Dim, unknown

# What exporters write for a dimension that they have no name for.
_PLACEHOLDERS = frozenset(("", "?", "-1", "*", "none", "null", "unk", "unknown", "dynamic"))
_TRUSTED_NAMES = "onnx_rules.trusted_size_names"  # a key of `Value.meta`, which is never saved


def trust_names(value: ir.Value, names: Iterable[object]) -> None:
    """Record the user's statement that these axes of an input equal all others trusted by name.

    No runtime enforces a name, and exporters give one name to sizes that differ. So each axis of
    an input is otherwise a size of its own, which carries its name only as a label.
    """
    value.meta[_TRUSTED_NAMES] = trusted_names(value) | {n for n in names if isinstance(n, str)}


def trusted_names(value: ir.Value) -> frozenset[str]:
    return frozenset(value.meta.get(_TRUSTED_NAMES, ()))


def of_input(value: ir.Value) -> Fact:
    shape = None if value.shape is None else tuple(_input_dim(value, dim) for dim in value.shape)
    if isinstance(value.type, ir.SequenceType) and isinstance(value.type.elem_type, ir.TensorType):
        # A runtime does not hold the members of a sequence to the declared shape.
        return Fact(members=Members(unknown(of_input=True), None, value.dtype, None))
    if value.type is None or isinstance(value.type, ir.TensorType):
        return Fact(_dtype(value), shape)
    return UNKNOWN


def of_opaque(value: ir.Value, *, of_constants: bool = False) -> Fact:
    """For the output of an operator that is not known: its element type and its rank.

    People change the sizes of inputs by hand and leave all else as it was, so a size counts only
    for a node `of_constants`. Such an edit changes no type, and leaves the number of axes.
    """
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        return Fact(_dtype(value))
    sizes = (d if of_constants and isinstance(d, int) and d >= 0 else None for d in value.shape)
    return Fact(_dtype(value), filled(sizes))


def correct_shape(value: ir.Value, inferred: Shape | None) -> None:
    """Replace a declared shape that inference contradicts."""
    if value.shape is None or inferred is None:
        return
    differs = len(value.shape) != len(inferred) or any(
        isinstance(said, int) and isinstance(size, int) and said != size
        for said, size in zip(value.shape, inferred, strict=True)
    )
    if differs:
        value.shape = ir.Shape([size if isinstance(size, int) else None for size in inferred])


def with_dtype(value: ir.Value, fact: Fact) -> Fact:
    dtype = None if fact.dtype else _dtype(value)
    return fact._replace(dtype=dtype) if dtype else fact


def _dtype(value: ir.Value) -> ir.DataType | None:
    return (value.dtype or None) if isinstance(value.type, ir.TensorType) else None


def _input_dim(value: ir.Value, dim: int | ir.SymbolicDim) -> Dim:
    if isinstance(dim, int):
        return dim if dim >= 0 else unknown(of_input=True)
    name = str(dim.value or "")
    if name.strip().lower() in _PLACEHOLDERS:
        return unknown(of_input=True)
    return dims.named(name) if name in trusted_names(value) else dims.labelled(name)
