"""Declares a model's free sizes in other ways, for back ends that fail on the declarations alone.

Only declared shapes change here, and never a node.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import count

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.signatures import LANGUAGE_OPSET, OLDEST_OPSET

from ..graph.backup import copy_of
from ..graph.body import Body
from ..graph.traversal import ancestors, model_nodes
from ..harness.arrays import Values
from ..operators.shapes import Dim
from ..operators.ties import ties
from ..rewriting.declared import Declarations

_PLAIN_NAME = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)


def has_free_size(value: ir.Value) -> bool:
    return value.shape is None or not all(map(_is_fixed, value.shape))


def sizes_to_pin(model: ir.Model, feed: Values) -> dict[ir.Value, tuple[int, ...]]:
    """The inputs that have a free size, with the shapes that they are fed in."""
    fed = ((value, feed.get(str(value.name))) for value in model.graph.inputs)
    return {
        value: array.shape
        for value, array in fed
        if isinstance(array, np.ndarray) and array.ndim and has_free_size(value)
    }


def shape_flags(model: ir.Model, feed: Values) -> str:
    """The options that pin the model to the sizes of this feed. Empty if it has no free size."""
    return " ".join(
        "--shape " + shlex.quote(f"{value.name}={','.join(map(str, sizes))}")
        for value, sizes in sizes_to_pin(model, feed).items()
    )


def pin_sizes(model: ir.Model, feed: Values) -> None:
    for value, sizes in sizes_to_pin(model, feed).items():
        value.shape = ir.Shape(sizes)
    _restate_results(model, {})


def name_sizes(model: ir.Model) -> None:
    """Give each free axis of an input a plain name, and one name to those that must be equal.

    A back end that computes with symbolic sizes cannot follow an unnamed one, and takes two names
    for two sizes.
    """
    body = Body(model, declared=Declarations())
    groups = _Groups()
    axes = [
        (value, axis, size)
        for value in model.graph.inputs
        if value.shape is not None
        for axis, size in enumerate(body.facts.shape(value) or ())
        if not _is_fixed(value.shape[axis])
    ]
    written = {(value, axis): _plain_name(value, axis) for value, axis, _ in axes}
    for value, axis, size in axes:
        groups.join(size, written[value, axis] or size)
    for one, other in _equal_sizes(body):
        groups.join(one, other)
    names: dict[object, str] = {}
    for name in filter(None, written.values()):
        names.setdefault(groups.find(name), name)
    unused = (name for n in count() if (name := f"size_{n}") not in written.values())
    for value, axis, size in axes:
        if groups.find(size) not in names:
            names[groups.find(size)] = next(unused)
        sizes = list(value.shape or ())
        value.shape = ir.Shape([*sizes[:axis], names[groups.find(size)], *sizes[axis + 1 :]])
    _restate_results(model, {name: names[groups.find(name)] for name in written.values() if name})


def would_rename(model: ir.Model) -> bool:
    """Whether `name_sizes` changes a declaration of the model."""

    def declared(of: ir.Model) -> list[str]:
        results = (value for node in model_nodes(of) for value in node.outputs)
        return [str(value.shape) for value in (*of.graph.inputs, *results)]

    named = copy_of(model)
    name_sizes(named)
    return declared(named) != declared(model)


class _Groups:
    """Disjoint sets of sizes and of their names."""

    def __init__(self) -> None:
        self._parents: dict[object, object] = {}

    def find(self, member: object) -> object:
        while member in self._parents:
            member = self._parents[member]
        return member

    def join(self, one: object, other: object) -> None:
        one, other = self.find(one), self.find(other)
        if one != other:
            self._parents[other] = one


def _equal_sizes(body: Body) -> Iterator[tuple[Dim, Dim]]:
    """Pairs of free sizes that some node of the main graph takes only if they are equal."""
    if not OLDEST_OPSET <= body.opset <= LANGUAGE_OPSET:
        return
    for node in ancestors(body.graph.outputs):
        if node.graph is not body.graph or node.domain:
            continue
        site = body.facts.site(node)
        for tie in ties(site):
            sizes = [site.shape(m.input)[m.axis] for m in tie if not m.broadcasts]
            free = [size for size in sizes if not isinstance(size, int)]
            yield from ((free[0], size) for size in free[1:])


def _restate_results(model: ir.Model, renamed: Mapping[str, str]) -> None:
    """Keep only the names that the inputs have, so that no result contradicts them."""
    for node in model_nodes(model):
        for value in node.outputs:
            if value.shape is not None and has_free_size(value):
                value.shape = ir.Shape(
                    [size if _is_fixed(size) else renamed.get(str(size)) for size in value.shape]
                )


def _is_fixed(size: int | ir.SymbolicDim) -> bool:
    return isinstance(size, int) and size >= 0


def _plain_name(value: ir.Value, axis: int) -> str | None:
    assert value.shape is not None
    size = value.shape[axis]
    name = size.value if isinstance(size, ir.SymbolicDim) else None
    return name if name and _PLAIN_NAME.fullmatch(name) else None
