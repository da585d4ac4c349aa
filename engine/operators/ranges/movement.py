"""The ranges of what moves, picks, counts or makes up elements."""

from __future__ import annotations

import numpy as np

from ..arguments import axis_in
from .arithmetic import sum_of
from .interval import (
    ANYTHING,
    FINITE,
    TRUTH,
    Interval,
    epsilon,
    exactly,
    integers,
    is_discrete,
    of_array,
    union,
)
from .operands import Operands, transfers
from .sizes import LONGEST_AXIS
from .totals import total

_ZERO = exactly(0)
_ANY_LENGTH = Interval(0, LONGEST_AXIS, whole=True, sizes=True)


@transfers(
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Compress Gather "
    "GatherElements GatherND DepthToSpace SpaceToDepth ReverseSequence SplitToSequence "
    "SequenceAt SequenceErase ConcatFromSequence"
)
def _moved(x: Operands) -> list[Interval]:
    return [x[0]] * len(x.results)


transfers("Concat SequenceConstruct")(lambda x: union(*x.given()))
transfers("Trilu CenterCropPad MaxUnpool")(lambda x: union(x[0], _ZERO))
transfers("SequenceEmpty")(lambda x: _ZERO)
transfers("TensorScatter SequenceInsert")(lambda x: union(x[0], x[1]))
transfers("OneHot")(lambda x: x[2])
transfers("EyeLike Hardmax Bernoulli")(lambda x: TRUTH)
transfers("RandomNormal RandomNormalLike")(lambda x: FINITE)
transfers("HannWindow HammingWindow BlackmanWindow")(lambda x: Interval(-1, 2))
transfers("SequenceLength")(lambda x: _ANY_LENGTH)


@transfers("RandomUniform RandomUniformLike")
def _uniform(x: Operands) -> Interval:
    return union(exactly(x.get("low")), exactly(x.get("high")))._replace(whole=False)


@transfers("Dropout")
def _dropout(x: Operands) -> Interval:
    is_off = not x.site.has(2) or x[2].high == 0
    return x[0] if is_off else ANYTHING


@transfers("Pad")
def _pad(x: Operands) -> Interval:
    if x.get("mode") != "constant":
        return x[0]
    return union(x[0], x.optional(2, exactly(x.get("value", 0))))


@transfers("Scatter ScatterElements ScatterND")
def _scatter(x: Operands) -> Interval:
    reduction = x.get("reduction", "none")
    if reduction == "add":
        count = x.count(x.site.inputs[2].shape)
        return sum_of(x[0], total(x[2], count.between(0, count.high), x.dtype), x.dtype)
    return ANYTHING if reduction == "mul" else union(x[0], x[2])


@transfers("ConstantOfShape")
def _filled(x: Operands) -> Interval:
    value = x.get("value")
    return _ZERO if value is None else of_array(np.asarray(value.numpy()))


@transfers("Range")
def _range(x: Operands) -> Interval:
    start, limit, step = x[0], x[1], x[2]
    every = union(start, limit)
    if not is_discrete(x.dtype):
        if not (every.is_finite and step.is_finite):
            return ANYTHING
        if not (start.whole and step.whole and every.magnitude < 1 / epsilon(x.dtype)):
            # A kernel may add the step again and again, and round each time.
            reach = 3 * every.magnitude
            rises = step.low > 0
            return every.between(start.low if rises else -reach, reach)._replace(whole=False)
    last = 1 if limit.whole else 0  # the limit itself is left out
    if step.low > 0:
        return integers(start.low, max(limit.high - last, start.low))
    if step.high < 0:
        return integers(min(limit.low + last, start.high), start.high)
    return every._replace(whole=True)


def _longest_axis(x: Operands) -> Interval:
    shape = x.site.inputs[0].shape
    if shape is None:
        x.read.append(_ANY_LENGTH)
        return _ANY_LENGTH
    return union(*map(x.length, shape or [1]))


def _positions(length: Interval) -> Interval:
    return integers(0, max(length.high - 1, 0))


def _positions_along(x: Operands) -> Interval:
    shape = x.site.inputs[0].shape
    if shape is None:
        return _positions(_longest_axis(x))
    return _positions(x.length(shape[axis_in(x.get("axis"), len(shape))]))


transfers("Shape")(_longest_axis)
transfers("Size")(lambda x: integers(0, x.count(x.site.inputs[0].shape).high))
transfers("NonZero NonMaxSuppression Multinomial")(
    lambda x: _positions(_longest_axis(x) if x.node.op_type == "NonZero" else _ANY_LENGTH)
)
transfers("ArgMax ArgMin")(_positions_along)
transfers("TopK")(lambda x: [x[0], _positions_along(x)])


@transfers("Unique")
def _unique(x: Operands) -> list[Interval]:
    count = integers(0, x.count(x.site.inputs[0].shape).high)
    return [x[0], count, count, count]
