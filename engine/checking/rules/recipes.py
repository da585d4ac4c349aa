"""What arguments the operators take. One that has no recipe is taken to work on single elements."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from onnx_rules.dsl import patterns as p

from ..plan import Step
from . import layer_recipes, shape_recipes
from .call import Call
from .case import TYPES, NoCase, Shape, Want
from .domains import RECIPES, axes, axis, broadcasting, fill_attributes, recipe

if TYPE_CHECKING:
    from .draft import Draft

# Importing these fills RECIPES.
_RECIPE_MODULES = (layer_recipes, shape_recipes)


def make(draft: Draft, node: p.Node, want: Want) -> Step:
    call = Call(draft, node, want)
    try:
        if special := node.signature.has_schema and RECIPES.get(call.operator):
            special(call)
    except (IndexError, TypeError, ValueError, ZeroDivisionError):
        # Recipes compute with whatever a rule or an example has written.
        raise NoCase(f"the arguments of {call.operator} do not fit together") from None
    shapes = _elementwise(call)
    fill_attributes(call, len(shapes[0]) if shapes else 0)
    return call.step()


def _elementwise(call: Call) -> list[Shape]:
    """Make the inputs that are left so that they broadcast, and give the shapes of all."""
    wanted = call.shape(1 if "axis" in call.parameters else 0)
    several = len(call.ports) + len(call.node.variadic) > 1 and call.target.has_schema
    small_first = several and call.pick("small first", range(5)) == 4

    def shape_of(label: object, others: list[Shape]) -> Shape:
        if not others:
            return broadcasting(call, str(label), wanted) if small_first else wanted
        if small_first or not call.target.has_schema:
            return wanted if small_first else others[0]
        return broadcasting(call, str(label), others[0], enlarge=True)

    shapes: dict[str, Shape] = {}
    for name in sorted(call.ports, key=lambda name: _lateness(call, name)):
        shapes[name] = call.tensor(name, shape_of(name, list(shapes.values())))
    found = [shapes[name] for name in call.ports]
    if call.target.variadic and call.target.variadic.name not in call.done:
        found += call.operands(shape_of)
    return found


def _lateness(call: Call, name: str) -> int:
    """What is there already goes first, and numbers, which take their sibling's type, last."""
    pattern = call.patterns.get(name)
    if name in call.done or not call.is_free(pattern):
        return 0
    return 2 if isinstance(call.draft.resolve(pattern), p.Equals) else 1


@recipe("Identity Cast")
def _same_contents(call: Call) -> None:
    dtype = {}
    if call.operator == "Cast" and not call.want.fixed:
        dtype = {"dtype": call.pick("from", (call.draft.dtype,) * len(TYPES) + TYPES)}
    call.data(call.want.shape, value=call.want.value, **dtype)


@recipe("Clip")
def _clip(call: Call) -> None:
    call.data(call.want.shape)
    for name, options in (("min", (-1, 0, 0.5, -3, 2)), ("max", (2, 1, 6, 0, -2))):
        if call.draft.opset < 11:
            call.option(name, *options)
        else:
            call.setting(name, 0, value=None, fixed=False)


@recipe("PRelu")
def _prelu(call: Call) -> None:
    call.tensor("slope", broadcasting(call, "slope", call.data(call.want.shape)))


@recipe("Dropout")
def _dropout(call: Call) -> None:
    call.data(call.want.shape)
    call.option("ratio", 0.5, 0.0, 0.25)
    call.option("training_mode", False, False, True)


@recipe(
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum "
    "ReduceLogSumExp ReduceSumSquare"
)
def _reduce(call: Call) -> None:
    rank = len(call.data(call.shape(0 if call.pick("scalar", range(8)) == 7 else 1)))
    axes(call, rank, [] if call.pick("no axes", range(12)) == 11 else None)


@recipe("CumSum CumProd")
def _cumulative(call: Call) -> None:
    axis(call, len(call.data(call.shape(1), 1)))


@recipe("TopK")
def _top(call: Call) -> None:
    shape = call.data(call.shape(1), 1)
    count = call.pick("K", range(1, shape[axis(call, len(shape))] + 1) or [0])
    call.setting("K", [count] if call.draft.opset >= 10 else count)
    call.option("sorted", 1)  # otherwise the order is not defined


@recipe("QuantizeLinear DequantizeLinear")
def _quantize(call: Call) -> None:
    shape = call.data(call.shape(1))
    along = call.draft.opset >= 13 and len(shape) > 1 and call.pick("per axis", (False, True))
    size = (shape[axis(call, len(shape))],) if along else ()
    call.tensor(call.ports[2], call.tensor(call.ports[1], size, bounds=(1e-3, 100)))
    call.done.add("axis")


@recipe("Range")
def _range(call: Call) -> None:
    for name, options in (("start", (0, 1, -2)), ("limit", (4, 0, 7, -5)), ("delta", (1, 2, -1))):
        call.option(name, *options)


@recipe("HannWindow HammingWindow BlackmanWindow")
def _window(call: Call) -> None:
    call.option("size", 4, 5, 10)


@recipe("Multinomial")
def _multinomial(call: Call) -> None:
    call.data(tuple(size or 1 for size in call.shape(2, 2)), 2)


@recipe("DFT STFT")
def _fourier(call: Call) -> None:
    length = call.data((call.size("batch"), call.pick("length", (4, 8, 6)), 1), 3)[1]
    frame = call.pick("frame", (2, length))
    call.option("frame_step", 1, 2)
    call.setting("frame_length", call.tensor("window", (frame,))[0])
    call.option("dft_length", length, 4)
    call.option("axis", 1, -2)


@recipe("Constant")
def _constant(call: Call) -> None:
    call.setting("value", np.ones(call.want.shape, call.want.dtype.numpy()), needed=True)
    call.done.update(call.parameters)
