"""Infers a model at given sizes, to see whether its nodes fit together there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx_ir as ir

from ...errors import GoalError
from ...graph.traversal import label, operator_name
from .declared import show
from .sizes import Sizes, View


def misfits(sizes: Sizes, numbers: Mapping[str, int]) -> dict[ir.Node, str]:
    """What is wrong at each node. A branch may never be taken, so it has no say."""
    view, found = sizes.at(numbers) if numbers else View(sizes.new), {}
    for node in sizes.model.graph:
        if problem := _problem(sizes, view, node):
            found[node] = f"at node {label(node)} ({operator_name(node)}), {problem}"
    return found


def _problem(sizes: Sizes, view: View, node: ir.Node) -> str:
    if any(view.facts.of(value).invalid for value in node.outputs):
        shapes = [view.facts.shape(value) for value in node.inputs if value is not None]
        listed = ", ".join("?" if shape is None else show(shape) for shape in shapes)
        return f"inputs of the shapes {listed} do not fit"
    if node.op_type == "Gather" and not node.domain and len(node.inputs) == 2:
        data, indices = node.inputs
        shape = data and view.facts.shape(data)
        if shape and indices and indices not in sizes.fed:
            rows, picks = shape[node.attributes.get_int("axis", 0)], view.contents(indices)
            if isinstance(rows, int) and picks is not None and picks.max(initial=-1) >= rows:
                return f"the index {picks.max()} is past the end of {rows} rows"
    return ""


def require_other_sizes(sizes: Sizes) -> None:
    """Each freed name must be able to take some other size."""
    old = sizes.old_sizes
    faulty, untried = misfits(sizes, old), set(old)
    problems: dict[str, str] = {}
    for numbers in other_sizes(old):
        changed = {name for name in untried if numbers[name] != old[name]}
        if not changed:
            continue
        found = [text for node, text in misfits(sizes, numbers).items() if node not in faulty]
        if not found:
            untried -= changed
        listed = ", ".join(f"{name} = {numbers[name]}" for name in old)
        problems |= {name: f"with {listed}, {text}" for name in changed for text in found[:1]}
    for name in (name for name in old if name in untried):
        raise GoalError(problems[name])


def other_sizes(old: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Sizes may have to be multiples of something, stay under a limit, or move together."""
    yield {name: size + 1 + index for index, (name, size) in enumerate(old.items())}
    yield {name: 2 * size for name, size in old.items()}
    for name, size in old.items():
        for other in (size // 2, size - 1, 2 * size, size + 1):
            if other > 1:  # a size of 1 broadcasts, and so fits where no other does
                yield {**old, name: other}
