"""Walks a model with its freed dimensions symbolic, and rebuilds what holds their old sizes."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from ...errors import GoalError
from ...graph.facts import FindRecord
from ...graph.traversal import is_used, readers, subgraphs, with_nested
from ...operators import Trait, record_of
from ...operators.shapes import Dim
from ...operators.ties import Member, is_summed_over, ties
from ...report import Firing, Report
from ...rewriting.worklist import Rewriter, Run
from . import declared, doubts, edits, followers, indices, reshapes, slices, trial
from .declared import Stated, show, stated
from .edits import Edit
from .sizes import BakedError, Sizes, is_vague, operand
from .stretching import Stretcher, Use

_EDITS_PER_INPUT = 16  # each frees one axis, so more than this means that edits have no effect

_FOLLOWERS = {
    "Reshape": reshapes.reshape,
    "Flatten": reshapes.flatten,
    "Concat": reshapes.concat,
    "Slice": slices.slice_,
    "Resize": followers.resize,
    "Squeeze": followers.squeeze,
    "Div": followers.mean,
    "Mul": followers.mean,
}


def free(
    model: ir.Model,
    shapes: Mapping[ir.Value, Stated],
    old_sizes: Mapping[str, int],
    run: Run,
    find_record: FindRecord,
) -> None:
    """Give inputs new `shapes`, where `old_sizes` says what number each name replaces."""
    names, report = " and ".join(old_sizes), run.report
    if 0 in old_sizes.values():
        raise GoalError(f"cannot free {names}: an empty tensor shows nothing of other sizes")
    _inline(model, report)
    companions = _companions(model.graph, shapes)
    for value, shape in shapes.items():
        if shape != stated(value):
            declared.state(value, shape)
            report.firings.append(Firing("free_shape", str(value.name)))
    walk = _Walk(Sizes(model, old_sizes, find_record), run)
    try:
        try:
            walk.run()
            notice = "{} the old shape, and could be freed too"
        except GoalError:
            if not companions:
                raise
            walk.free_too(companions)
            notice = "{} the same shape, and had to be freed too"
    except GoalError as error:
        raise GoalError(f"cannot free {names}: {error}") from None
    if companions:
        listed = ", ".join(str(value.name) for value in companions)
        report.notices.append(notice.format(f"{listed} {'have' if len(companions) > 1 else 'has'}"))
    were = ", ".join(f"{name} = {old}" for name, old in old_sizes.items())
    report.assumptions["free_shape"] = f"no other constant was computed from {were}"


def _inline(model: ir.Model, report: Report) -> None:
    """Each call of a function may need other sizes."""
    if model.functions:
        from onnx_ir.passes.common import InlinePass

        try:
            InlinePass()(model)
        except (ir.passes.PassError, ir.passes.PreconditionError, ValueError) as error:
            raise GoalError(f"the model's functions cannot be inlined: {error}") from error
        report.notices.append("the model's functions were inlined, to free the sizes in them")


def _companions(graph: ir.Graph, shapes: Mapping[ir.Value, Stated]) -> dict[ir.Value, Stated]:
    """The inputs that were not named and have the old shape of one that is freed."""
    becomes: dict[Stated | None, set[Stated]] = {}
    for value, shape in shapes.items():
        if shape != stated(value):
            becomes.setdefault(stated(value), set()).add(shape)
    others = (v for v in graph.inputs if v not in shapes and not v.is_initializer())
    return {v: next(iter(new)) for v in others if len(new := becomes.get(stated(v), ())) == 1}


class _Walk:
    def __init__(self, sizes: Sizes, run: Run) -> None:
        self._sizes, self._rewriter = sizes, Rewriter(sizes.body, run)
        self._graph = sizes.model.graph
        self._stretcher = Stretcher(sizes)
        # A node and those of its subgraphs make one stop.
        self._stops = [with_nested(node) for node in self._graph]
        self._stop_of = {node: at for at, stop in enumerate(self._stops) for node in stop}
        self._edits: dict[tuple[ir.Node, int], int] = {}
        for node in self._stop_of:  # before any declaration or constant changes
            for value in node.outputs:
                sizes.old_shape(value)

    def run(self) -> None:
        sizes = self._sizes
        sizes.reread_inputs()
        freed = [value for value in self._graph.inputs if sizes.is_free(value)]
        declared.blank(self._graph, freed)
        sizes.reread_inputs()
        self._walk(0)
        while planned := self._for_outputs():
            self._walk(self._apply(planned, len(self._stops)))
        if sizes.body.unsorted:
            self._graph.sort()
        sizes.reread_inputs()
        self._check(declared.downstream(self._graph, freed))
        trial.require_other_sizes(sizes)
        declared.blank(self._graph, freed)
        declared.restate(self._graph, sizes.new, freed, {})

    def free_too(self, shapes: Mapping[ir.Value, Stated]) -> None:
        for value, shape in shapes.items():
            declared.state(value, shape)
            self._rewriter.note("free_shape", str(value.name))
        self.run()

    def _walk(self, at: int) -> None:
        while at < len(self._stops):
            nodes = (node for node in self._stops[at] if node.graph is not None)
            planned = next(filter(None, map(self._visit, nodes)), None)
            at = self._apply(planned, at) if planned else at + 1

    def _visit(self, node: ir.Node) -> list[Edit]:
        sizes, operator = self._sizes, "" if node.domain else node.op_type
        inherited = {}
        for value in filter(None, reversed(node.inputs)):
            inherited.update(sizes.merged.get(value, {}))
        for value in node.outputs:
            shape = sizes.new.shape(value) or () if inherited else ()
            sizes.merged[value] = {dim: inherited[dim] for dim in shape if dim in inherited}
        if not operator or not node.inputs:
            return []
        if record_of(node).has(Trait.GATHERS | Trait.SCATTERS):
            planned = indices.follow(sizes, self._stretcher, node)
        elif operator == "Expand":
            planned = followers.expand(sizes, self._stretcher, node)
        else:
            planned = _FOLLOWERS[operator](sizes, node) if operator in _FOLLOWERS else []
        return planned or self._untie(node)

    def _untie(self, node: ir.Node) -> list[Edit]:
        """Let a fixed dimension follow the freed one that it must equal."""
        sizes = self._sizes
        if not any(map(sizes.is_free, node.inputs)):
            return []
        extents = list(map(sizes.extents, node.inputs))
        for tie in ties(sizes.site(node)):
            members = {m: extents[m.input][m.axis] for m in tie if extents[m.input]}
            leader = next((extent for extent in members.values() if extent.is_free), None)
            for member, extent in members.items():
                spreads = member.broadcasts and extent.size == 1
                if leader is None or extent.is_free or spreads or is_vague(extent.size):
                    continue
                if extent.old != leader.old:
                    raise BakedError(node, f"{leader.size} is broadcast to {extent.size}")
                return self._stretch(node, member, leader.size)
        return []

    def _stretch(self, node: ir.Node, member: Member, size: Dim) -> list[Edit]:
        sizes, value = self._sizes, operand(node, member.input)
        shown = f"{value.name} of shape {show(sizes.new.shape(value) or ())}"
        if value not in sizes.fed and is_summed_over(sizes.site(node), member):
            raise BakedError(node, f"the weight {shown} fixes a size that would now vary")
        try:
            return self._stretcher.plan(Use(node, member.input, member.axis), size)
        except BakedError as error:
            if error.node is node:
                raise
            raise BakedError(node, f"{shown} must follow {size}, but {error}") from None

    def _for_outputs(self) -> list[Edit]:
        """Nothing downstream asks an output to grow, so one that has an old size is tried."""
        sizes = self._sizes
        for value in (value for value in self._graph.outputs if value.producer()):
            extents = sizes.extents(value)
            for axis, extent in enumerate(extents):
                names = sizes.was(extent.size) if extent.size != 1 else []
                if names and (planned := self._for_output(value, axis, names)):
                    return planned
        return []

    def _for_output(self, value: ir.Value, axis: int, names: list[str]) -> list[Edit]:
        sizes = self._sizes
        rank = len(sizes.extents(value))
        shapes = (sizes.new.shape(given) or () for given in self._graph.inputs)
        in_place = {shape[axis] for shape in shapes if len(shape) == rank}
        fitting: list[Dim] = [sizes.symbol(name) for name in names]
        fitting = [size for size in fitting if size in in_place] or fitting
        try:
            planned = self._stretcher.plan_result(value, axis, fitting[0])
        except BakedError:
            return []
        if any(edit.step == "free_slice" and edit.node.inputs[0] in sizes.fed for edit in planned):
            return []  # a crop of features
        if len(fitting) > 1:
            raise BakedError(planned[0].node, f"a size may stand for {' or '.join(names)}")
        return planned

    def _apply(self, planned: list[Edit], at: int) -> int:
        """Returns the stop to go on from."""
        for edit in {(edit.node, edit.index): edit for edit in planned}.values():
            if edit.node.graph is None:
                continue
            place = edit.node, edit.index
            self._edits[place] = self._edits.get(place, 0) + 1
            if self._edits[place] > _EDITS_PER_INPUT:
                raise BakedError(edit.node, "the size of the result does not follow its inputs")
            edits.apply(edit, self._sizes, self._rewriter)
            at = min(at, self._forget(edit.node))
        return at

    def _forget(self, edited: ir.Node) -> int:
        """Drop what was inferred from a node. Returns the first stop that this concerns."""
        facts, first = self._sizes.new, len(self._stops)
        nodes, seen = [edited], {edited}
        for node in nodes:
            at = self._stop_of.get(node)
            first = min(first, first if at is None else at)
            values = [*node.outputs, *(v for body in subgraphs(node) for v in body.inputs)]
            later = [] if at is None else list(self._stops[at])
            for value in values:
                # Nothing is inferred yet beyond the values that the walk has passed.
                if at is None or value in self._sizes.merged or value.producer() is None:
                    later += readers(value)
                facts.forget(value)
                self._sizes.merged.pop(value, None)
            nodes += (other for other in dict.fromkeys(later) if other not in seen)
            seen.update(later)
        return first

    def _check(self, affected: set[ir.Value]) -> None:
        for node in self._stop_of:
            if node.graph is not None and not node.domain:
                doubts.check(self._sizes, node, affected)
        for value, pattern in self._stretcher.patterns.items():
            if is_used(value) and (reason := pattern.doubt(self._sizes.old_sizes)):
                raise BakedError(readers(value)[0], reason)
