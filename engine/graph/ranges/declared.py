"""The ranges that the user declares for inputs. They are kept in the model's metadata."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import TypeAlias

import onnx_ir as ir

from ...errors import ModelError, UsageError
from ...operators.numbers import limits, type_name
from ...phrases import listed

#: Its value is a JSON object that gives `[low, high]` by input, with null for an open end.
METADATA_KEY = "onnx_rules.ranges"

DeclaredRanges: TypeAlias = dict[str, tuple[float, float]]


def declare_ranges(model: ir.Model, ranges: Mapping[str, tuple[float, float]]) -> None:
    """Add these ranges to those that the model has. An infinite end leaves that side open."""
    inputs = {value.name: value for value in model.graph.inputs}
    checked = {}
    for name, ends in ranges.items():
        if name not in inputs:
            known = listed(inputs, 8)
            raise UsageError(f"the model has no input {name!r} to give a range; it has {known}")
        try:
            checked[name] = _checked(ends, inputs[name])
        except ValueError as error:
            raise UsageError(f"the range of {name} {error}") from None
    if checked:
        store_ranges(model, declared_ranges(model) | checked)


def store_ranges(model: ir.Model, ranges: DeclaredRanges) -> None:
    """Replace all that the metadata holds, without any check."""
    written = {
        name: [end if math.isfinite(end) else None for end in ends]
        for name, ends in sorted(ranges.items())
    }
    if written:
        model.metadata_props[METADATA_KEY] = json.dumps(written)
    else:
        model.metadata_props.pop(METADATA_KEY, None)


def declared_ranges(model: ir.Model) -> DeclaredRanges:
    """By input. An entry whose input the model no longer has is left out."""
    text = model.metadata_props.get(METADATA_KEY)
    if text is None:
        return {}
    place = f"the model's metadata {METADATA_KEY!r}"
    try:
        written = json.loads(text)
    except (ValueError, RecursionError):
        written = None
    if not isinstance(written, dict):
        raise ModelError(f'{place} is not a JSON object such as {{"ids": [0, 99]}}')
    found = {}
    for value in model.graph.inputs:
        if value.name in written:
            ends = written[value.name]
            if isinstance(ends, list) and len(ends) == 2:
                open_ends = zip(ends, (-math.inf, math.inf), strict=True)
                ends = [otherwise if end is None else end for end, otherwise in open_ends]
            try:
                found[str(value.name)] = _checked(ends, value)
            except ValueError as error:
                raise ModelError(f"in {place}, the range of {value.name} {error}") from None
    return found


def _checked(ends: object, value: ir.Value) -> tuple[float, float]:
    """Raises a ValueError whose text goes on from "the range of x"."""
    is_pair = isinstance(ends, list | tuple) and len(ends) == 2
    if not (is_pair and isinstance(ends, list | tuple) and all(isinstance(e, Real) for e in ends)):
        raise ValueError(f"must be two numbers, not {ends!r}")
    low, high = (int(end) if isinstance(end, Integral) else float(end) for end in ends)
    if low != low or high != high:
        raise ValueError("cannot end at NaN")
    if low > high or low == math.inf or high == -math.inf:
        raise ValueError(f"is empty: {low} to {high}")
    dtype = value.dtype if isinstance(value.type, ir.TensorType) else None
    is_discrete = dtype is not None and (dtype.is_integer() or dtype == ir.DataType.BOOL)
    if dtype is None or not (is_discrete or dtype.is_floating_point()):
        raise ValueError("cannot be given, since that input is no tensor of real numbers")
    lowest, highest = limits(dtype)
    for end in (end for end in (low, high) if abs(end) != math.inf):
        if not lowest <= end <= highest or (is_discrete and end != int(end)):
            raise ValueError(f"ends at {end}, which {type_name(dtype)} cannot hold")
    if is_discrete:
        low, high = (end if abs(end) == math.inf else int(end) for end in (low, high))
    return low, high
