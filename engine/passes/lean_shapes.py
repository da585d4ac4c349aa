"""Ways to write the target of a Reshape or an Expand that lean on the data's own shape.

Each gives the same result on every run on which the original does not fail, empty tensors included.
"""

from ..operators.shapes import Dim, Symbolic, dims
from ..operators.shapes.fact import Elements, Shape


def reshape_target(old: Shape | None, new: Shape, given: Elements | None) -> Elements:
    """A target for `allowzero=0`, with None where no number will do. `given` is the present one."""
    target: list[Dim | None] = []
    for axis, size in enumerate(new):
        if isinstance(size, int) and size > 0:
            target.append(size)
        else:
            target.append(0 if old is not None and size in old[axis : axis + 1] else None)
    open_axes = [axis for axis, entry in enumerate(target) if entry is None]
    # A -1 has a meaning only if no other size is 0, which one in `given` already takes for granted.
    inferred = given.index(-1) if given and -1 in given else None
    for axis in sorted(open_axes, key=lambda axis: axis != inferred):
        doubtful = range(len(new)) if inferred is None else [inferred]
        if all(other == axis or dims.at_least(new[other], 1) for other in doubtful):
            target[axis] = -1
            break
    return tuple(target)


def copies_alike(first: Shape | None, second: Shape | None, given: Elements | None) -> bool:
    """Whether each entry of a target that may be 0 copies the same size from either shape."""

    def alike(axis: int, entry: Dim | None) -> bool:
        if entry is not None and dims.equal(entry, 0) is False:
            return True
        if first is None or second is None or axis >= min(len(first), len(second)):
            return False
        copied = first[axis], second[axis]
        if copied[0] == copied[1]:
            return True
        return isinstance(entry, Symbolic) and all(dims.vanishes_with(x, entry) for x in copied)

    return given is not None and all(alike(*pair) for pair in enumerate(given))


def expand_target(old: Shape, new: Shape) -> Shape:
    """1 wherever the data has a symbolic size already."""
    padded = (1,) * (len(new) - len(old)) + old
    return tuple(
        1 if not isinstance(size, int) and dims.stays_in_broadcast(had, size) else size
        for had, size in zip(padded, new, strict=True)
    )
