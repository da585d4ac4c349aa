"""What a model's own annotations are trusted for."""

import onnx_ir as ir

from ..operators.shapes import dims
from ..operators.shapes.fact import UNKNOWN, Fact, Members, filled
from ..operators.shapes.polynomial import Dim, unknown

# What exporters write for a dimension that they have no name for.
_PLACEHOLDERS = frozenset(("", "?", "-1", "*", "none", "null", "unk", "unknown", "dynamic"))


def of_input(value: ir.Value) -> Fact:
    shape = None if value.shape is None else tuple(map(_input_dim, value.shape))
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


def with_dtype(value: ir.Value, fact: Fact) -> Fact:
    dtype = None if fact.dtype else _dtype(value)
    return fact._replace(dtype=dtype) if dtype else fact


def _dtype(value: ir.Value) -> ir.DataType | None:
    return (value.dtype or None) if isinstance(value.type, ir.TensorType) else None


def _input_dim(dim: int | ir.SymbolicDim) -> Dim:
    if isinstance(dim, int):
        return dim if dim >= 0 else unknown(of_input=True)
    name = str(dim.value or "")
    return unknown(of_input=True) if name.strip().lower() in _PLACEHOLDERS else dims.named(name)
