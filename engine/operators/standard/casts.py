"""Changes of element type, quantization among them."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..arguments import require
from ..axis_maps import AxisMap, along_axis, same_axes
from ..call import Call
from ..computation import Computation, evaluate, is_float, widened
from ..contents import equal, holding, negated
from ..edits import refuse
from ..inference import Inference, ShapeRule
from ..numbers import limits
from ..record import Change, Trait, define
from ..shapes.fact import Fact, Shape, followed_size
from ..sizing import ANY_SIZE, Sizing
from ..ties import Labelled, beside_axis, tied

# The narrower floats have rounding and saturation modes of their own.
_CASTABLE = {"bool", "bfloat16", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)
}
_PACKED = {"int2", "uint2", "int4", "uint4"}


def _cast_shape(site: Inference) -> Fact:
    x = site.inputs[0]
    if site.node.op_type == "CastLike":
        dtype = site.inputs[1].dtype
    else:
        to = site.arguments.get("to")
        dtype = ir.DataType(to) if isinstance(to, int) else None
    if x.elements is None:
        return _cast_constant(site, Fact(dtype, x.shape))
    if dtype == ir.DataType.BOOL:
        return holding(dtype, x.shape, (negated(equal(e, 0)) for e in x.elements))
    return holding(dtype, x.shape, x.elements)


def _cast_constant(site: Inference, result: Fact) -> Fact:
    """CastLike of a constant has known contents even if its second input is not constant."""
    if result.dtype is None or followed_size(result.dtype, result.shape) is None:
        return result
    cast = evaluate("Cast", site.version, [site.maybe_array(0)], {"to": result.dtype})
    return result._replace(elements=tuple(map(int, cast[0].flat))) if cast else result


def _cast(call: Computation) -> Any:
    x = call[0]
    call.reserve(x.shape)
    if call.signature.name == "Cast":
        dtype = onnx.helper.tensor_dtype_to_np_dtype(call.get("to"))
    else:
        dtype = call[1].dtype
    if dtype == x.dtype:
        return x
    require(x.dtype.name in _CASTABLE and dtype.name in _CASTABLE)
    if x.dtype.name in _PACKED:
        x = x.astype(np.int8)
    if dtype.name in _PACKED:
        # Runtimes round and wrap in their own ways, so only what the type holds is folded.
        low, high = limits(ir.DataType.from_numpy(dtype))
        require(((x >= low) & (x <= high) & (x == x.astype(np.int8))).all())
        return x.astype(np.int8).astype(dtype)
    if is_float(x) and dtype.kind in "iu":
        whole, span = np.trunc(widened(x)), np.iinfo(dtype)
        require(((whole >= span.min) & (whole < float(span.max + 1))).all())
    result = x.astype(dtype)
    if is_float(result) and dtype.itemsize == 2 and x.itemsize >= 4 and x.dtype != np.float32:
        # Some runtimes round twice, by way of float.
        require(np.array_equal(result, x.astype(np.float32).astype(dtype), equal_nan=True))
    return result


_CAST = Trait.CASTS | Trait.EXACT | Trait.RELATIVE
define("Cast", _CAST | Trait.UNDERFLOWS, shape=_cast_shape, kernel=_cast)
define("CastLike", _CAST, shape=_cast_shape, kernel=_cast, unread=1)
define("BitCast", Trait.EXACT | Trait.BY_ELEMENT, sizing=ANY_SIZE, truncates=(0,))


def _quantize(site: Inference) -> Fact:
    dtype = (
        site.inputs[2].dtype
        if site.has(2)
        else ir.DataType(site.get("output_dtype") or ir.DataType.UINT8)
    )
    return Fact(dtype, site.inputs[0].shape)


def _dequantize(site: Inference) -> Fact:
    return Fact(
        ir.DataType(site.get("output_dtype", 0)) or site.inputs[1].dtype, site.inputs[0].shape
    )


def _dynamic_quantize(site: Inference) -> list[Fact]:
    return [
        Fact(ir.DataType.UINT8, site.inputs[0].shape),
        Fact(ir.DataType.FLOAT, ()),
        Fact(ir.DataType.UINT8, ()),
    ]


def _one_scale(call: Call) -> None:
    if any(size != 1 for size in call.shape(call.signature.inputs[1].name)):
        refuse(call, "takes one scale for the whole tensor before opset 13")
    call.arguments.pop("axis", None)


def _scale_type(call: Call) -> ir.DataType | None:
    return call.body.facts.dtype(call.arguments[call.signature.inputs[1].name])


def _spell_out_precision(call: Call) -> None:
    """Runtimes divide in float before opset 23, and from there in the scale's type."""
    if (_scale_type(call) or call.body.facts.dtype(call.data)) not in _DIVIDED_ALIKE:
        call.arguments["precision"] = ir.DataType.FLOAT.value


def _divides_in_float(call: Call) -> None:
    precision = call.arguments.pop("precision", 0) or _scale_type(call) or call.dtype()
    if precision not in _DIVIDED_ALIKE:
        refuse(call, "divides only in float before opset 23")


def _gives_scale_type(call: Call) -> None:
    if call.get("output_dtype") == _scale_type(call):
        del call.arguments["output_dtype"]


def _scale_ties(site: Inference, ranks: list[int]) -> Labelled:
    axis = site.get("axis", 1)
    if site.get("block_size"):
        yield from beside_axis(site, ranks)
    elif site.input(1).shape != (1,):
        yield from tied(axis, (0, axis), (1, 0), (2, 0))


def _scale_axes(site: Inference, result: Shape) -> AxisMap:
    if site.get("block_size"):
        return along_axis(site, result, filter(site.has, range(3)))
    return same_axes(site, result) if site.shape(1) in ((), (1,)) else along_axis(site, result)


_DIVIDED_ALIKE = (ir.DataType.FLOAT, ir.DataType.INT32)
_BY_BLOCKS = Sizing(fixed=lambda site: [(0, site.get("axis"))] if site.get("block_size") else [])
define("Pack Unpack", sizing=Sizing(fixed=lambda site: [(0, site.get("axis", -1))]))
define("DequantizePacked", sizing=Sizing(fixed=lambda site: product([0], range(len(site.shape())))))


def _scaled(name: str, traits: Trait, shape: ShapeRule, at_23: Change) -> None:
    changes = {13: Change(down=_one_scale), 23: at_23}
    define(
        name,
        traits,
        shape=shape,
        sizing=_BY_BLOCKS,
        ties=_scale_ties,
        axis_map=_scale_axes,
        changes=changes,
    )


_PRECISION = Change(_spell_out_precision, _divides_in_float)
_scaled("QuantizeLinear", Trait.DECIDES | Trait.BY_ELEMENT, _quantize, _PRECISION)
_scaled("DequantizeLinear", Trait.BY_ELEMENT, _dequantize, Change(down=_gives_scale_type))
define("DynamicQuantizeLinear", Trait.DECIDES, shape=_dynamic_quantize, sizing=ANY_SIZE)
