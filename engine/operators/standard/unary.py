"""Functions of one element, and Clip."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import require
from ..call import Call
from ..computation import Array, Computation, is_float, widened
from ..contents import OnSizes, broadcast, holding, like_operands, negated, strict
from ..edits import in_turn, refuse
from ..inference import Inference, like_first
from ..numbers import limits
from ..record import Change, Edit, Trait, define
from ..shapes import Fact, dims
from ..sizing import ANY_SIZE
from ..ties import from_the_end

_erf = np.vectorize(math.erf, otypes=[np.float64])


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _gelu(x: Array, approximate: str) -> Any:
    if approximate == "none":
        return x * (1 + _erf(x / math.sqrt(2))) / 2
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _sign(x: Array) -> Any:
    require(not np.isnan(x).any())
    return np.sign(x)


def on_elements(
    function: Callable[..., Any], *, real: bool = False, typed: bool = True
) -> Callable[[Computation], Any]:
    """A kernel. A `real` function is computed in double precision. Attributes come as keywords.

    A `typed` result has the type of the first operand, and any other the one that NumPy gives it.
    """

    def kernel(call: Computation) -> Any:
        operands = call.arrays()
        call.reserve(np.broadcast_shapes(*(x.shape for x in operands)))
        require(not real or is_float(call[0]))
        keywords = {name: call.get(name) for name in call.signature.attributes}
        result = np.asarray(function(*(map(widened, operands) if real else operands), **keywords))
        return result.astype(call[0].dtype, copy=False) if typed else result

    return kernel


def _real(
    name: str, function: Callable[..., Any], traits: Trait = Trait.NONE, **parts: Any
) -> None:
    define(name, traits, shape=like_first, kernel=on_elements(function, real=True), **parts)


for _name, _traits in {
    **dict.fromkeys(("sin", "cos", "tan"), Trait.PERIODIC),
    **dict.fromkeys(("sinh", "cosh"), Trait.EXPLODES),
    "tanh": Trait.NONE,
}.items():
    _real(_name.title(), getattr(np, _name), _traits)
    _real(f"A{_name}", getattr(np, f"arc{_name}"))
_real("Exp", np.exp, Trait.RELATIVE | Trait.UNDERFLOWS | Trait.EXPLODES)
_real("Expm1", np.expm1)
_real("Log", np.log)
_real("Log1p", np.log1p)
_real("Sqrt", np.sqrt, Trait.RELATIVE | Trait.ROUNDS_ONCE)
_real(
    "Reciprocal",
    np.reciprocal,
    Trait.ARITHMETIC | Trait.MULTIPLIES | Trait.POLE | Trait.UNDERFLOWS | Trait.ROUNDS_ONCE,
)
_real("Erf", _erf)
_APPROXIMATIONS = {"approximate": ("none", "tanh")}
_real("Gelu", _gelu, choices=_APPROXIMATIONS)
_real("Sigmoid", _sigmoid)
_real("Softplus", lambda x: np.logaddexp(x, 0))
_real("Softsign", lambda x: x / (1 + abs(x)))
_real("Mish", lambda x: x * np.tanh(np.logaddexp(x, 0)))
_real("Swish", lambda x, alpha: x * _sigmoid(alpha * x))
_real("HardSigmoid", lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1))
_real("HardSwish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1))
_real("LeakyRelu", lambda x, alpha: np.where(x < 0, alpha * x, x), Trait.RELATIVE)
_real("ThresholdedRelu", lambda x, alpha: np.where(x > alpha, x, 0), Trait.EXACT | Trait.DECIDES)
_real("Elu", lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x))
_real("Celu", lambda x, alpha: np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0))
_real("Selu", lambda x, alpha, gamma: gamma * np.where(x > 0, x, alpha * np.expm1(x)))
_real(
    "Shrink",
    lambda x, bias, lambd: np.select([x < -lambd, x > lambd], [x + bias, x - bias]),
    Trait.DECIDES,
)


def _exact(
    name: str, function: Callable[..., Any], on_sizes: OnSizes | None, traits: Trait, **parts: Any
) -> None:
    define(
        name,
        traits,
        shape=like_operands(on_sizes and strict(on_sizes)),
        kernel=on_elements(function),
        **parts,
    )


STEP = Trait.JUMPS | Trait.EXACT
_exact("Neg", np.negative, operator.neg, Trait.EXACT | Trait.ADDS)
_exact("Abs", np.abs, lambda a: dims.maximum(a, -a), Trait.EXACT)
_exact(
    "Relu",
    lambda x: np.maximum(x, np.zeros((), x.dtype)),
    lambda a: dims.maximum(a, 0),
    Trait.EXACT,
)
_exact("Sign", _sign, lambda a: dims.maximum(dims.minimum(a, 1), -1), STEP)
_exact("Floor", np.floor, None, STEP, truncates=(0,))
_exact("Ceil", np.ceil, None, STEP, truncates=(0,))
_exact("Round", np.rint, None, STEP, truncates=(0,))
_exact("BitwiseNot", np.invert, None, Trait.NONE)
define(
    "Not",
    shape=lambda site: broadcast(site, ir.DataType.BOOL, negated),
    kernel=on_elements(np.invert),
)


def _predicate(site: Inference) -> Fact:
    return Fact(ir.DataType.BOOL, site.inputs[0].shape)


def _is_infinite(x: Array, detect_negative: int, detect_positive: int) -> Any:
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


define("IsNaN", STEP, shape=_predicate, kernel=on_elements(np.isnan, typed=False))
define("IsInf", STEP, shape=_predicate, kernel=on_elements(_is_infinite, typed=False))
define("RegexFullMatch", shape=_predicate, sizing=ANY_SIZE)
define("GeGLU", shape=like_first, sizing=ANY_SIZE, ties=from_the_end, choices=_APPROXIMATIONS)
define("SwiGLU", shape=like_first, sizing=ANY_SIZE, ties=from_the_end)


def _clip_shape(site: Inference) -> Fact:
    x = site.inputs[0]
    if x.elements is None or site.version < 11:
        return Fact(x.dtype, x.shape)
    elements = x.elements
    for position, limit in ((1, strict(dims.maximum)), (2, strict(dims.minimum))):
        if site.has(position):
            elements = tuple(limit(element, site.maybe_scalar(position)) for element in elements)
    return holding(x.dtype, x.shape, elements)


def _clip(call: Computation) -> Any:
    x = call[0]
    call.reserve(x.shape)
    for name, function in (("min", np.maximum), ("max", np.minimum)):
        limit = call.arguments.get(name)
        if limit is None:
            # The default is the largest finite number, which not every runtime clips to.
            require(not (np.isinf(x) & ((x < 0) == (name == "min"))).any())
            continue
        limit = np.asarray(limit).astype(x.dtype).reshape(())
        require(not np.isnan(limit))
        x = function(x, limit)
    return x


def _open_bounds(call: Call) -> None:
    """A bound that is left out is that of float, not that of the input's type."""
    if not {"min", "max"} <= call.arguments.keys() and call.dtype() == ir.DataType.DOUBLE:
        refuse(call, "has other default bounds for double before opset 11")
    for name in ("min", "max"):
        call.arguments.setdefault(name, None)


def _half_bounds(bound: float) -> Edit:
    """Before 12, runtimes give float16 the default bounds of float, which leave its infinities."""

    def edit(call: Call) -> None:
        if call.body.facts.dtype(call.data) == ir.DataType.FLOAT16:
            for name, value in (("min", -bound), ("max", bound)):
                call.arguments.setdefault(name, call.body.literal(value, ir.DataType.FLOAT16))

    return edit


def _ordered_bounds(call: Call) -> None:
    if {"min", "max"} <= call.arguments.keys() and call.numbers("min") > call.numbers("max"):
        refuse(call, "takes no min above its max before opset 11")


define(
    "Clip",
    Trait.EXACT | Trait.BY_ELEMENT | Trait.SIZE_MATH,
    shape=_clip_shape,
    kernel=_clip,
    changes={
        11: Change(_open_bounds, in_turn(_ordered_bounds, _open_bounds)),
        12: Change(_half_bounds(math.inf), _half_bounds(65504)),
    },
    defaults={
        "min": lambda call: call.body.literal(limits(call.dtype())[0], call.dtype()),
        "max": lambda call: call.body.literal(limits(call.dtype())[1], call.dtype()),
    },
)
