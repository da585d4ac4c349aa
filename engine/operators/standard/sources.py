"""Operators that make a tensor from a description, or draw one."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..arguments import axis_in, require
from ..call import Call
from ..computation import Computation, is_float
from ..contents import holding
from ..edits import either_way, in_turn, refuse
from ..inference import Inference, NotKnownError, as_sizes
from ..record import Change, Trait, define
from ..shapes import dims
from ..shapes.fact import MAX_FOLLOWED, Fact, filled, followed_size, unknowns
from ..shapes.polynomial import terms_of
from ..sizing import ANY_SIZE, Rebuild, Sizing


def _filled_shape(site: Inference) -> Fact:
    tensor = site.get("value")
    dtype = ir.DataType.FLOAT if tensor is None else tensor.dtype
    try:
        shape = as_sizes(site.elements(0))
    except NotKnownError:
        return Fact(dtype)
    size = followed_size(dtype, shape)
    return Fact(dtype, shape, None if size is None else (int(tensor.numpy().item()),) * size)


def _constant_of_shape(call: Computation) -> Any:
    shape, value = call.needed("input"), call.get("value", np.zeros(1, np.float32))
    call.reserve(shape)
    fill = value if isinstance(value, np.ndarray) else value.numpy()
    return np.full(shape, fill.reshape(()), fill.dtype)


define(
    "ConstantOfShape",
    Trait.EXACT | Trait.TARGETED,
    shape=_filled_shape,
    sizing=ANY_SIZE,
    kernel=_constant_of_shape,
    defaults={"value": lambda call: call.body.constant(np.zeros(1, np.float32))},
    sized_by=0,
)


define("Constant", sizing=ANY_SIZE)


def _range_shape(site: Inference) -> Fact:
    dtype = site.dtype or site.inputs[1].dtype or site.inputs[2].dtype
    start, limit, step = map(site.maybe_scalar, range(3))
    if start is None or limit is None or not isinstance(step, int):
        return Fact(dtype, unknowns(1))
    require(step != 0)
    if (
        max(abs(number) for end in (start, limit) for number in terms_of(end).values() or [0])
        > 2**53
    ):
        return Fact(dtype, unknowns(1))  # onnxruntime counts in double precision
    count = dims.maximum(dims.ceil_divide(limit - start, step), 0)
    if isinstance(count, int) and count <= MAX_FOLLOWED:
        return holding(dtype, (count,), (start + step * index for index in range(count)))
    return Fact(dtype, (count,))


def _range(call: Computation) -> Any:
    dtype = call[0].dtype
    start, limit, step = (x.item() for x in call.arrays())
    if not is_float(call[0]):
        count = len(range(start, limit, step))
        # onnxruntime counts in double precision.
        require(count == max(math.ceil((float(limit) - float(start)) / step), 0))
        call.reserve([count])
        return (start + step * np.arange(count, dtype=np.int64)).astype(dtype)
    require(dtype.itemsize > 2)
    count = max(math.ceil((limit - start) / step), 0)
    require(count == max(math.ceil((call[1] - call[0]).item() / step), 0))
    require(count == max(math.ceil(((call[1] - call[0]) / call[2]).item()), 0))
    call.reserve([count])
    result = (start + step * np.arange(count)).astype(dtype)
    # Runtimes multiply the step or add it up, and the sums may drift.
    steps = np.full(count, step, dtype)
    steps[:1] = start
    require(np.allclose(result, np.cumsum(steps), rtol=4 * float(np.finfo(dtype).eps), atol=0))
    return result


define(
    "Range",
    Trait.SIZED_BY_DATA,
    shape=_range_shape,
    sizing=ANY_SIZE,
    kernel=_range,
    truncates=(0, 1, 2),
)


def _one_hot_shape(site: Inference) -> Fact:
    shape, depth = site.shape(), site.maybe_scalar(1)
    if (
        depth is None
        and (array := site.maybe_array(1)) is not None
        and abs(array.item()) < 2**31 - 1
    ):
        depth = int(array.item())
    axis = axis_in(site.get("axis"), len(shape) + 1)
    return Fact(site.inputs[2].dtype, filled((*shape[:axis], depth, *shape[axis:])))


def _one_hot(call: Computation) -> Any:
    indices, depth, values = call[0], int(call[1].item()), call[2]
    require(depth > 0 and values.shape == (2,) and (indices == np.trunc(indices)).all())
    require(
        (abs(indices) < 2.0**62).all() and (call.signature.version >= 11 or (indices >= 0).all())
    )
    axis = axis_in(call.get("axis"), indices.ndim + 1)
    call.reserve([max(indices.size, 1), depth])
    whole = indices.astype(np.int64)
    hot = np.where(whole < 0, whole + depth, whole)[..., None] == np.arange(depth)
    return np.where(np.moveaxis(hot, -1, axis), values[1], values[0])


def _no_negative_class(call: Call) -> None:
    indices = call.body.facts.constant(call.arguments["indices"])
    if indices is None or (indices < 0).any():
        refuse(call, "counts negative indices from the back only since opset 11")


define(
    "OneHot",
    Trait.EXACT | Trait.SIZED_BY_DATA,
    shape=_one_hot_shape,
    sizing=Sizing(Rebuild.DEPTH),
    kernel=_one_hot,
    changes={11: either_way(_no_negative_class)},
    sized_by=1,
    truncates=(0, 1),
)


def _like_with_dtype(site: Inference) -> Fact:
    dtype = site.get("dtype")
    return Fact(ir.DataType(dtype) if dtype else site.dtype, site.inputs[0].shape)


def _eye_like(call: Computation) -> Any:
    rows, columns = call[0].shape
    call.reserve((rows, columns))
    number = call.get("dtype")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(number) if number else call[0].dtype
    return np.eye(rows, columns, call.get("k"), dtype)


_like = partial(define, shape=_like_with_dtype, sizing=ANY_SIZE, defaults={"dtype": Call.dtype})
_like("EyeLike", Trait.EXACT, kernel=_eye_like)
_like("Bernoulli RandomNormalLike RandomUniformLike", Trait.RANDOM)
define("Multinomial", Trait.RANDOM | Trait.ONNX_INFERS, sizing=ANY_SIZE)
define("RandomNormal RandomUniform", Trait.RANDOM | Trait.ONNX_INFERS, sizing=Sizing(Rebuild.DRAW))


def _dropout_shape(site: Inference) -> list[Fact]:
    x = site.inputs[0]
    # Before opset 12 a runtime need not fill the mask in.
    return [
        Fact(x.dtype, x.shape),
        Fact(ir.DataType.BOOL, x.shape) if site.version >= 12 else Fact(),
    ]


def _no_mask(call: Call) -> None:
    if call.outputs > 1:
        refuse(call, "leaves its mask open before opset 12")


def _dropout_is_off(call: Call) -> None:
    if "training_mode" not in call.arguments or not call.numbers("training_mode"):
        for name in ("seed", "ratio"):
            call.arguments.pop(name, None)


define(
    "Dropout",
    Trait.EXACT | Trait.SPARE_OUTPUTS | Trait.SIDE_OUTPUT,
    shape=_dropout_shape,
    sizing=ANY_SIZE,
    changes={10: either_way(_no_mask), 12: Change(_no_mask, in_turn(_no_mask, _dropout_is_off))},
    defaults={
        "ratio": lambda call: call.body.literal(0.5, ir.DataType.FLOAT),
        "training_mode": lambda call: call.body.literal(False, ir.DataType.BOOL),
    },
)
