"""What arguments the operators take. One that has no recipe is taken to work on single elements."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl.signatures import Signature

from ..harness.snapshot import Step
from ..operators import Trait, having
from ..rewriting.declared import shipped_declarations
from . import layer_recipes, onnxruntime_recipes, quantized_recipes, shape_recipes
from .case import TYPES, NoCase, Shape, Want
from .domains import RECIPES, Recipe, axes, axis, broadcasting, fill_attributes, recipe
from .node_form import NodeForm

if TYPE_CHECKING:
    from .case_maker import CaseMaker

# Importing these fills RECIPES.
_RECIPE_MODULES = (layer_recipes, onnxruntime_recipes, quantized_recipes, shape_recipes)


def make(maker: CaseMaker, node: p.Node, want: Want) -> Step:
    form = NodeForm(maker, node, want)
    try:
        if special := _recipe_for(node.signature):
            form.rigid = not node.signature.has_schema
            special(form)
    except (IndexError, TypeError, ValueError, ZeroDivisionError):
        # Recipes compute with whatever a rule or an example has written.
        raise NoCase(f"the arguments of {form.operator} do not fit together") from None
    shapes = _elementwise(form)
    fill_attributes(form, len(shapes[0]) if shapes else 0)
    return form.step()


def _recipe_for(operator: Signature) -> Recipe | None:
    """The recipe of an operator.

    That of a declared one uses the names in the shipped declaration.
    """
    if operator.has_schema:
        return RECIPES.get(operator.name)
    if (found := RECIPES.get(str(operator)) if operator.domain else None) is None:
        return None
    shipped = (stated.signature for stated in shipped_declarations())
    is_alike = any(s.name == operator.name and s.inputs == operator.inputs for s in shipped)
    return found if is_alike else None


def _elementwise(form: NodeForm) -> list[Shape]:
    """Make the inputs that are left so that they broadcast, and give the shapes of all."""
    wanted = form.shape(1 if "axis" in form.parameters else 0)
    several = len(form.ports) + len(form.node.variadic) > 1 and form.target.has_schema
    small_first = several and form.pick("small first", range(5)) == 4

    def shape_of(label: object, others: list[Shape]) -> Shape:
        if not others:
            return broadcasting(form, str(label), wanted) if small_first else wanted
        if not form.target.has_schema:
            return others[0]
        if small_first and all(
            n in (1, m) for n, m in zip(others[0][::-1], wanted[::-1], strict=False)
        ):
            return wanted
        return broadcasting(form, str(label), others[0], enlarge=True)

    shapes: dict[str, Shape] = {}
    for name in sorted(form.ports, key=lambda name: _generation_order(form, name)):
        is_free = not (shapes or small_first)
        shapes[name] = form.tensor(name, shape_of(name, list(shapes.values())), free=is_free)
    found = [shapes[name] for name in form.ports]
    if form.target.variadic and form.target.variadic.name not in form.done:
        found += form.operands(shape_of)
    return found


def _generation_order(form: NodeForm, name: str) -> int:
    """Operands that exist come first, and numbers, which take their sibling's type, come last."""
    pattern = form.patterns.get(name)
    if name in form.done or not form.is_free(pattern):
        return 0
    return 2 if isinstance(form.maker.resolve(pattern), p.Equals) else 1


@recipe("Identity Cast")
def _same_contents(form: NodeForm) -> None:
    dtype = {}
    if form.operator == "Cast" and not form.want.fixed:
        dtype = {"dtype": form.pick("from", (form.maker.dtype,) * len(TYPES) + TYPES)}
    form.data(form.want.shape, value=form.want.value, **dtype)


@recipe("Clip")
def _clip(form: NodeForm) -> None:
    form.data(form.want.shape)
    for name, options in (("min", (-1, 0, 0.5, -3, 2)), ("max", (2, 1, 6, 0, -2))):
        if form.maker.opset < 11:
            form.option(name, *options)
        else:
            form.setting(name, 0, value=None, fixed=False)


@recipe("PRelu")
def _prelu(form: NodeForm) -> None:
    form.tensor("slope", broadcasting(form, "slope", form.data(form.want.shape)))


@recipe("Dropout")
def _dropout(form: NodeForm) -> None:
    form.data(form.want.shape)
    form.option("ratio", 0.5, 0.0, 0.25)
    form.option("training_mode", False, False, True)


@recipe(" ".join(having(Trait.REDUCTION)))
def _reduce(form: NodeForm) -> None:
    rank = len(form.data(form.shape(0 if form.pick("scalar", range(8)) == 7 else 1)))
    axes(form, rank, [] if form.pick("no axes", range(12)) == 11 else None)


@recipe("CumSum CumProd")
def _cumulative(form: NodeForm) -> None:
    axis(form, len(form.data(form.shape(1), 1)))


@recipe("TopK")
def _top(form: NodeForm) -> None:
    shape = form.data(form.shape(1), 1)
    count = form.pick("K", range(1, shape[axis(form, len(shape))] + 1) or [0])
    form.setting("K", [count] if form.maker.opset >= 10 else count)
    form.option("sorted", 1)  # otherwise the order is not defined


@recipe("Range")
def _range(form: NodeForm) -> None:
    for name, options in (("start", (0, 1, -2)), ("limit", (4, 0, 7, -5)), ("delta", (1, 2, -1))):
        form.option(name, *options)


@recipe("HannWindow HammingWindow BlackmanWindow")
def _window(form: NodeForm) -> None:
    form.option("size", 4, 5, 10)


@recipe("Multinomial")
def _multinomial(form: NodeForm) -> None:
    form.data(tuple(size or 1 for size in form.shape(2, 2)), 2)


@recipe("DFT STFT")
def _fourier(form: NodeForm) -> None:
    length = form.data((form.size("batch"), form.pick("length", (4, 8, 6)), 1), 2)[1]
    frame = form.pick("frame", (2, length))
    form.option("frame_step", 1, 2)
    form.setting("frame_length", form.tensor("window", (frame,))[0])
    form.option("dft_length", length, 4)
    form.option("axis", 1, -2)


@recipe("Constant")
def _constant(form: NodeForm) -> None:
    form.setting("value", np.ones(form.want.shape, form.want.dtype.numpy()), needed=True)
    form.done.update(form.parameters)
