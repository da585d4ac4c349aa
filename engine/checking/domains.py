"""The values that arguments of the same name take, whichever operator they belong to."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from onnx_ir import AttributeType

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl.signatures import Attribute

from .case import TYPES, NoCase, Shape
from .node_form import NodeForm

Recipe = Callable[[NodeForm], object]
RECIPES: dict[str, Recipe] = {}

_BY_TYPE: dict[AttributeType, Sequence[Any]] = {
    AttributeType.INT: (0, 1),
    AttributeType.FLOAT: (0.5, 1.0, 2.0, 0.125, 0.3, 1.5, 3.0, -0.5, -2.0, 0.0),
    AttributeType.INTS: ([1], [0], [1, 1], [2, 1]),
    AttributeType.FLOATS: ([1.0], [0.5, 2.0]),
    AttributeType.TENSOR: tuple(np.array([v], t) for t in "fqe?" for v in (1, 0, 3)),
}
# By attribute, or by operator and attribute.
_OPTIONS: dict[str, Sequence[Any]] = {
    "epsilon": (1e-5, 1e-3, 0.25, 1e-12),
    "p": (2, 1, 3),
    "k": (0, 1, -1, 2),
    "size": (3, 1, 5),
    "seed": (1,),
    "low": (0.0, -1.0),
    "high": (1.0, 2.0),
    "sample_size": (1, 3),
    "stash_type": (1,),
    "training_mode": (0,),
    "approximate": ("none", "tanh"),
    "BitShift.direction": ("LEFT", "RIGHT"),
    "direction": ("forward", "reverse", "bidirectional"),
    "RandomNormal.scale": (1.0, 0.5),
    "RandomNormalLike.scale": (1.0, 0.5),
    "padding_mode": ("zeros", "border", "reflection"),
    "reduction": ("none", "mean", "sum"),
    "round_mode": ("up",),
    "ScatterElements.reduction": ("none", "add", "mul", "max", "min"),
    "ScatterND.reduction": ("none", "add", "mul", "max", "min"),
    "DepthToSpace.mode": ("DCR", "CRD"),
    "SpaceToDepth.mode": ("DCR", "CRD"),
    "Pad.mode": ("constant", "constant", "reflect", "edge", "wrap"),
    "cubic_coeff_a": (-0.75, -0.5),
    "nearest_mode": ("round_prefer_floor", "floor", "ceil", "round_prefer_ceil"),
    "LRN.alpha": (1e-4, 0.5, 2.0),
    "LRN.beta": (0.75, 0.5, 1.0),
    "LRN.bias": (1.0, 2.0, 0.5),
    "Attention.scale": (0.5, 1.0, 0.125, 2.0),
    "softcap": (0.0, 0.0, 2.0, 30.0),
    "qk_matmul_output_mode": (0, 1, 2, 3),
    "softmax_precision": (1,),
    "left_window_size": (-1, -1, 1),
    "right_window_size": (-1, -1, 1),
    "block_size": (0,),
    "output_dtype": (0,),
    "precision": (0,),
    "output_datatype": (1, 11),
    "post_transform": ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"),
    "aggregate_function": ("SUM", "AVERAGE", "MIN", "MAX"),
}
_ENUMERATED_RANK = 4
_TYPE_ATTRIBUTES = ("to", "dtype")


def recipe(operators: str) -> Callable[[Recipe], Recipe]:
    def register(function: Recipe) -> Recipe:
        RECIPES.update(dict.fromkeys(operators.split(), function))
        return function

    return register


def fill_attributes(form: NodeForm, rank: int) -> None:
    """Set the attributes that a recipe has left."""
    for name, parameter in form.parameters.items():
        if not isinstance(parameter, Attribute) or name in form.done:
            continue
        if name not in form.patterns and form.node.rest is None and not parameter.required:
            continue
        if name == "axis":
            axis(form, rank)
        elif name == "axes":
            axes(form, rank)
        else:
            form.option(name, *_options(form, parameter))


def listed_options(operator: str, attribute: str) -> Sequence[Any]:
    """Valid values of a standard operator's attribute, if its type alone does not tell them."""
    return _OPTIONS.get(f"{operator}.{attribute}") or _OPTIONS.get(attribute, ())


def _options(form: NodeForm, attribute: Attribute) -> Sequence[Any]:
    name, hints = attribute.name, form.maker.hints
    if name in _TYPE_ATTRIBUTES:
        return (form.want.dtype,) * 4 + TYPES[:3] + TYPES + tuple(hints.types)
    if (listed := listed_options(form.operator, name)) and form.target.has_schema:
        return listed
    usual = _BY_TYPE.get(attribute.type, (attribute.default,))
    if attribute.type is AttributeType.FLOAT:
        is_in_rest = name not in form.patterns and attribute.default is not None
        return (*usual, *hints.numbers[:6], *([attribute.default] if is_in_rest else []))
    return usual if attribute.default is None else (attribute.default, *usual)


def spelled(form: NodeForm, label: str, index: int, size: int) -> int:
    """An axis or a position, counted from either end. Before opset 11, only from the start."""
    negative = form.maker.opset >= 11 and form.pick(f"negative {label}", (False, True))
    return index - size if negative else index


def axis(form: NodeForm, rank: int, name: str = "axis") -> int:
    """Set the axis, and give it counted from the start."""
    if not rank:
        raise NoCase(f"{form.operator} needs an input that has an axis")
    chosen = form.setting(name, spelled(form, name, form.pick(name, range(rank)), rank))
    return _inside(form, [chosen or 0], rank)[0]


def some(form: NodeForm, label: str, items: Sequence[int], count: int | None = None) -> list[int]:
    """Distinct items, in any order."""
    left = list(items)
    if count is None:
        count = form.pick(f"{label} count", (1, 1, 2, 2, 3, len(left)))
    return [
        left.pop(form.pick(f"{label} {i}", range(len(left)))) for i in range(min(count, len(left)))
    ]


def axes(
    form: NodeForm, rank: int, among: Sequence[int] | None = None, **guard_hints: Any
) -> list[int]:
    """Set the axes, and give them counted from the start; none if they are left out."""
    chosen = some(
        form, "axes", range(rank) if among is None else among, written_length(form, "axes")
    )
    proposal = [spelled(form, f"axes {i}", index, rank) for i, index in enumerate(chosen)]
    return _inside(form, form.setting("axes", proposal, **guard_hints) or [], rank)


def written_length(form: NodeForm, *names: str) -> int | None:
    """How many items the pattern or the example gives one of these lists."""
    for name in names:
        part = form.maker.resolve(form.patterns.get(name))
        if isinstance(part, p.Items) and not any(isinstance(item, p.Run) for item in part.items):
            return len(part.items)
        if isinstance(known := form.known(name), list):
            return len(known)
        pin = form.maker.pins.tensors.get(part.name) if isinstance(part, p.Bind) else None
        if pin and pin.dimensions and isinstance(pin.dimensions[0], int):
            return pin.dimensions[0]
    return None


def _inside(form: NodeForm, chosen: Any, rank: int) -> list[int]:
    listed = np.ravel(chosen).tolist()
    if not all(isinstance(index, int) and -rank <= index < rank for index in listed):
        raise NoCase(f"{form.operator} has no axis {chosen} at rank {rank}")
    if len({index % rank for index in listed}) < len(listed):
        raise NoCase(f"{form.operator} names an axis twice")
    return [index % rank for index in listed]


def broadcasting(
    form: NodeForm, label: str, shape: Shape, *, enlarge: bool = False, mostly_absent: bool = False
) -> Shape:
    """A shape that broadcasts with this one, and only with `enlarge` to a larger one."""
    mask = form.pick(f"broadcast {label}", masks(len(shape), enlarge, mostly_absent))
    if mask == "crossed":  # each of the two has a size where the other has 1
        own = form.size(f"{label} crossed", (max([2, *shape]), 2, 3))
        place = shape.index(1) if 1 in shape else -1
        return (own, *[1] * (len(shape) - 1 - place))
    if mask == "larger":
        grown = (size if size != 1 else form.size(f"{label} {i}") for i, size in enumerate(shape))
        return (*form.pick(f"lead {label}", ((1,), (2,), ())), *grown)
    return broadcast_to(mask, shape)


def broadcast_to(mask: str, shape: Sequence[Any]) -> tuple[Any, ...]:
    """The shape that has this one's sizes where one of the `masks` has an "n"."""
    trailing = (1, *shape)[1 + len(shape) - len(mask) :]
    return tuple(size if kept == "n" else 1 for size, kept in zip(trailing, mask, strict=True))


@cache
def masks(rank: int, enlarge: bool = False, mostly_absent: bool = False) -> tuple[str, ...]:
    """The ways to broadcast to a shape, such as "n11" for a vector on the third last axis.

    The most usual come first, and have the most weight.
    """
    vectors = ["n" + "1" * ones for ones in range(rank)]
    usual = ["", "n" * rank] if mostly_absent else ["n" * rank, ""]
    usual += ["1" * (rank + 1)] if enlarge else []
    usual += [*vectors, *(mask.rjust(rank, "1") for mask in vectors), "1" * rank]
    usual += ["larger", "crossed", "1" + "n" * rank] if enlarge else []
    lengths = range(min(rank, _ENUMERATED_RANK) + 1)
    every = ["".join(mask) for length in lengths for mask in product("n1", repeat=length)]
    found = list(dict.fromkeys([*usual, *every]))
    weights = [found[0]] * len(found) + [""] * (len(found) // 3) + usual
    return tuple(map(sys.intern, found + weights))
