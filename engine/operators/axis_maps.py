"""How the axes of a node's inputs become those of its results.

An operator that has such a map computes the same on permuted inputs, with a permuted result, once
the arguments that refer to axes are renumbered.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeAlias

from .arguments import axis_in, require

if TYPE_CHECKING:
    from .inference import Inference
    from .shapes import Dim
    from .shapes.fact import Shape

Axes: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class AxisMap:
    """A node's axes are numbered like those of its input or result of the highest rank."""

    rank: int
    #: For each input that is permuted, by its position, which of the node's axes it has.
    inputs: Mapping[int, Axes]
    #: Which of them each output has. None if the output lists the sizes of the `measured` axes.
    result: Axes | None
    measured: Axes = ()
    #: Whether an input that lacks axes is aligned with the last ones.
    broadcasts: bool = False
    #: The arguments that name axes, with their values.
    named: Mapping[str, int | Axes] = field(default_factory=dict)
    #: The arguments that have one entry for each axis, or several such runs of entries.
    listed: tuple[str, ...] = ()
    #: Whether the node can work on its axes in this order.
    allows: Callable[[Axes], bool] = lambda order: True
    #: Squeeze or Unsqueeze, if that takes its place, with the `axes` that are `named`.
    becomes: str | None = None


#: Gets the shape of the first output too. It raises as a shape rule does if there is no map.
AxisRule: TypeAlias = Callable[["Inference", "Shape"], AxisMap]


def same_axes(site: Inference, result: Shape, inputs: Iterable[int] = (0,)) -> AxisMap:
    """These inputs have the axes of the result."""
    axes = tuple(range(len(result)))
    found = dict.fromkeys(inputs, axes)
    require(all(len(site.shape(position)) == len(axes) for position in found))
    return AxisMap(len(axes), found, axes)


def broadcast_axes(site: Inference, result: Shape) -> AxisMap:
    """An operand with one element is the same in any order."""
    axes = tuple(range(len(result)))
    data = (0,) if site.node.op_type == "CastLike" else range(len(site.inputs))
    shapes = {position: site.shape(position) for position in data if site.has(position)}
    inputs = {
        position: axes[len(axes) - len(shape) :]
        for position, shape in shapes.items()
        if any(size != 1 for size in shape) or len(shape) == len(axes)
    }
    require(all(len(shape) <= len(axes) for shape in shapes.values()))
    return AxisMap(len(axes), inputs, axes, broadcasts=True)


def along_axis(site: Inference, result: Shape, inputs: Iterable[int] = (0,)) -> AxisMap:
    """The node works along its `axis`, and keeps it."""
    axis = axis_in(site.get("axis"), len(result))
    return replace(same_axes(site, result, inputs), named={"axis": axis})


def by_entries(site: Inference, result: Shape, *arguments: str) -> AxisMap:
    """These arguments have an entry for each axis, unless `axes` says which they are for."""
    axes = site.maybe_list("axes")
    if axes is None:
        return replace(same_axes(site, result), listed=arguments)
    return replace(same_axes(site, result), named={"axes": from_front(axes, len(result))})


def without_axes(rank: int, name: str, axes: int | Axes, *, keeps: bool = False) -> AxisMap:
    """The result lacks the axes that this argument names, unless the node keeps them."""
    every, gone = tuple(range(rank)), (axes,) if isinstance(axes, int) else axes
    result = tuple(axis for axis in every if keeps or axis not in gone)
    return AxisMap(rank, {0: every}, result, named={name: axes})


def with_new_axes(rank: int, axes: Axes) -> AxisMap:
    """The input lacks the result's `axes`."""
    every = tuple(range(rank))
    old = tuple(axis for axis in every if axis not in axes)
    return AxisMap(rank, {0: old}, every, named={"axes": axes})


def from_front(axes: Sequence[Dim | None], rank: int) -> Axes:
    """The axes must be known and distinct."""
    found = tuple(axis_in(axis, rank) for axis in axes if isinstance(axis, int))
    require(found and len(set(found)) == len(axes))
    return found
