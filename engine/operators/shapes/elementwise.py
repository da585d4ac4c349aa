"""Operators that keep or broadcast their inputs' shapes, and reductions."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from .. import kernels
from . import dims
from .contents import holding, mapped
from .fact import INTEGER_RANGES, Fact, Shape, filled, followed_size
from .polynomial import Dim, exact_quotient
from .site import Site, all_numbers, axis_in, broadcast_shapes, numbers, rule, with_dim

_BOOL, _INT64 = ir.DataType.BOOL, ir.DataType.INT64
_Function = Callable[..., Dim | None]


@rule("""
    Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh CumProd CumSum Elu Erf Exp Expm1
    Floor Gelu HardSigmoid HardSwish Hardmax InstanceNormalization GroupNormalization LRN LeakyRelu
    Log Log1p LogCumSumExp LogSoftmax LpNormalization MeanVarianceNormalization Mish Reciprocal
    ReverseSequence RotaryEmbedding Round Scatter ScatterElements Selu Shrink Sigmoid Sin Sinh
    Softmax Softplus Softsign Sqrt Swish Tan Tanh TensorScatter ThresholdedRelu Trilu
    com.microsoft.Gelu com.microsoft.FastGelu com.microsoft.BiasGelu com.microsoft.QuickGelu
    com.microsoft.BiasSoftmax com.microsoft.RotaryEmbedding com.microsoft.Trilu
""")
def _like_first(site: Site) -> Fact:
    x = site.inputs[0]
    return x if x.elements is None and not x.invalid else Fact(x.dtype, x.shape)


@rule("Identity")
def _identity(site: Site) -> Fact:
    return site.inputs[0]._replace(invalid=False)


@rule("IsNaN IsInf RegexFullMatch")
def _predicate(site: Site) -> Fact:
    return Fact(_BOOL, site.inputs[0].shape)


@rule("Dropout")
def _dropout(site: Site) -> list[Fact]:
    x = site.inputs[0]
    # Before opset 12 a runtime need not fill the mask in.
    return [Fact(x.dtype, x.shape), Fact(_BOOL, x.shape) if site.version >= 12 else Fact()]


@rule("RandomNormalLike RandomUniformLike Bernoulli EyeLike")
def _like_with_dtype(site: Site) -> Fact:
    dtype = site.attribute("dtype")
    return Fact(ir.DataType(dtype) if dtype else site.dtype, site.inputs[0].shape)


@rule("Cast CastLike")
def _cast(site: Site) -> Fact:
    x = site.inputs[0]
    if site.node.op_type == "CastLike":
        dtype = site.inputs[1].dtype
    else:
        to = site.node.attributes.data.get("to")
        bound = to and site.facts.constants.resolved(to)
        dtype = ir.DataType(bound.value) if bound and not bound.is_ref() else None
    if x.elements is None:
        return _cast_constant(site, Fact(dtype, x.shape))
    if dtype == _BOOL:
        return holding(dtype, x.shape, (_not(_equal(e, 0)) for e in x.elements))
    return holding(dtype, x.shape, x.elements)


def _cast_constant(site: Site, result: Fact) -> Fact:
    """CastLike of a constant has known contents even if its second input is not constant."""
    if result.dtype is None or followed_size(result.dtype, result.shape) is None:
        return result
    cast = kernels.evaluate("Cast", site.version, [site.maybe_array(0)], {"to": result.dtype})
    return result._replace(elements=tuple(map(int, cast[0].flat))) if cast else result


def _strict(function: Callable[..., Any]) -> _Function:
    """`function`, unknown where an argument is, and with truth as 0 and 1."""

    def strict(*arguments: Dim | None) -> Dim | None:
        result = None if None in arguments else function(*arguments)
        return int(result) if isinstance(result, bool) else result

    return strict


def _folding(function: Callable[[Dim, Dim], Dim]) -> _Function:
    return _strict(lambda *arguments: functools.reduce(function, arguments))


def _divide(a: Dim, b: Dim) -> Dim | None:
    """Division that rounds toward zero."""
    if b == 0:
        return None
    for x, x_sign in ((a, 1), (-a, -1)):
        for y, y_sign in ((b, 1), (-b, -1)):
            if dims.at_least(x, 0) and dims.at_least(y, 0):
                return x // y * (x_sign * y_sign)
    return exact_quotient(a, b)


def _modulo(a: Dim, b: Dim) -> Dim | None:
    """Where `fmod` makes no difference."""
    return a % b if b != 0 and dims.at_least(a, 0) and dims.at_least(b, 0) else None


def _where(condition: Dim | None, a: Dim | None, b: Dim | None) -> Dim | None:
    return a if condition == 1 or a == b else b if condition == 0 else None


_equal, _less, _not = _strict(dims.equal), _strict(dims.less), _strict(lambda a: 1 - a)

_ON_ELEMENTS: dict[str, _Function] = {
    "Add": _folding(operator.add),
    "Sum": _folding(operator.add),
    "Sub": _strict(operator.sub),
    "Mul": _folding(operator.mul),
    "Div": _strict(_divide),
    "Mod": _strict(_modulo),
    "Min": _folding(dims.minimum),
    "Max": _folding(dims.maximum),
    "Neg": _strict(operator.neg),
    "Abs": _strict(lambda a: dims.maximum(a, -a)),
    "Relu": _strict(lambda a: dims.maximum(a, 0)),
    "Sign": _strict(lambda a: dims.maximum(dims.minimum(a, 1), -1)),
    "Not": _not,
    "And": lambda a, b: 0 if 0 in (a, b) else 1 if a == b == 1 else None,
    "Or": lambda a, b: 1 if 1 in (a, b) else 0 if a == b == 0 else None,
    "Xor": lambda a, b: _not(_equal(a, b)),
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: _not(_less(b, a)),
    "GreaterOrEqual": lambda a, b: _not(_less(a, b)),
    "Where": _where,
}


def _broadcasting(site: Site, dtype: ir.DataType | None) -> Fact:
    first = site.inputs[0]
    shape = first.shape
    for fact in site.inputs[1:]:
        if shape is None or fact.shape is None:
            return Fact(dtype)
        if fact.shape is not shape:
            shape = broadcast_shapes(shape, fact.shape)
    if dtype in INTEGER_RANGES and (function := _ON_ELEMENTS.get(site.node.op_type)):
        return mapped(site, Fact(dtype, shape), function)
    unchanged = shape is first.shape and dtype is first.dtype
    return first if unchanged and first.elements is None and shape else Fact(dtype, shape)


@rule("""
    Add Sub Mul Div Mod Min Max Sum Mean Neg Abs Relu Sign PRelu
    BitShift BitwiseAnd BitwiseOr BitwiseXor
""")
def _arithmetic(site: Site) -> Fact:
    return _broadcasting(site, site.inputs[0].dtype or site.inputs[-1].dtype)


@rule("Pow")
def _power(site: Site) -> Fact:
    return _broadcasting(site, site.dtype)


@rule("Not And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual")
def _logic(site: Site) -> Fact:
    return _broadcasting(site, _BOOL)


@rule("Where")
def _select(site: Site) -> Fact:
    return _broadcasting(site, site.inputs[1].dtype or site.inputs[2].dtype)


@rule("Clip")
def _clip(site: Site) -> Fact:
    x = site.inputs[0]
    if x.elements is None or site.version < 11:
        return Fact(x.dtype, x.shape)
    elements = x.elements
    for position, limit in ((1, _ON_ELEMENTS["Max"]), (2, _ON_ELEMENTS["Min"])):
        if site.has(position):
            elements = tuple(limit(element, site.maybe_scalar(position)) for element in elements)
    return holding(x.dtype, x.shape, elements)


_FOLDS = {"ReduceProd": "Mul", "ReduceSum": "Add", "ReduceMin": "Min", "ReduceMax": "Max"}


@rule("""
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare
""")
def _reduce(site: Site) -> Fact:
    x, keep = site.inputs[0], site.attribute("keepdims", 1)
    if site.has(1) and site.inputs[1].shape is None:
        axes: tuple[Dim | None, ...] | None = (None,) if keep else site.elements(1)
    else:
        axes = site.maybe_list("axes", 1)
    if not axes and site.attribute("noop_with_empty_axes", 0):
        return Fact(x.dtype, x.shape)
    if not axes and not keep:
        shape: Shape = ()
    elif axes and not all_numbers(axes):
        if not keep and len(axes) > 1:
            return Fact(x.dtype)  # An axis may be listed twice.
        kept = [1 if dim == 1 else None for dim in site.shape()]
        shape = filled(kept if keep else [None] * (len(kept) - 1))
    else:
        rank = len(site.shape())
        shape = _reduced(site.shape(), numbers(axes or range(rank)), keep)
    if x.elements and site.node.op_type in _FOLDS and dims.product(shape) == 1:
        return holding(x.dtype, shape, [_ON_ELEMENTS[_FOLDS[site.node.op_type]](*x.elements)])
    return Fact(x.dtype, shape)


def _reduced(shape: Shape, axes: list[int], keep: int) -> Shape:
    gone = [axis_in(axis, len(shape)) for axis in axes]
    if keep:
        return tuple([1 if axis in gone else dim for axis, dim in enumerate(shape)])
    return tuple([dim for axis, dim in enumerate(shape) if axis not in gone])


@rule("ArgMax ArgMin")
def _arg_extreme(site: Site) -> Fact:
    axes = [site.attribute("axis", 0)]
    return Fact(_INT64, _reduced(site.shape(), axes, site.attribute("keepdims", 1)))


@rule("TopK")
def _top_k(site: Site) -> list[Fact]:
    (k,) = filled([site.maybe_scalar(1) if site.has(1) else site.attribute("k")])
    shape = with_dim(site.shape(), axis_in(site.attribute("axis", -1), len(site.shape())), k)
    return [Fact(site.dtype, shape), Fact(_INT64, shape)]
