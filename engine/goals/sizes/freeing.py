"""Walks a model with its freed dimensions symbolic, and rebuilds what holds their old sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain

import onnx_ir as ir

from onnx_rules.dsl.signatures import signature

from ...errors import GoalError
from ...graph.facts import FindRecord
from ...graph.traversal import all_nodes, is_used, readers, subgraphs, with_nested
from ...graph.value_info import trust_names
from ...operators.shapes import Dim
from ...operators.sizing import Rebuild
from ...operators.ties import Member, is_summed_over, ties
from ...report import Firing
from ...rewriting.worklist import Rewriter, RunState
from . import (
    ambiguity,
    bodies,
    declared,
    edits,
    fixed_lengths,
    followers,
    indices,
    lengths,
    pools,
    reshapes,
    slices,
    trial,
)
from .choices import KEEP, ConstantChoices, ConstantUse, constant_uses
from .declared import Stated, show, stated
from .edits import Edit
from .leftovers import Leftover, LeftoverError
from .old_numbers import NumberSearch, unexpanded
from .sizes import AmbiguousNumberError, BakedError, Sizes, is_vague, operand
from .stretching import AxisUse, Stretcher

_EDITS_PER_INPUT = 16  # each frees one axis, so more than this means that edits have no effect

_FOLLOWERS: dict[Rebuild | None, Callable[[Sizes, ir.Node], list[Edit]]] = {
    Rebuild.RESHAPE: reshapes.reshape,
    Rebuild.FLATTEN: reshapes.flatten,
    Rebuild.CONCAT: reshapes.concat,
    Rebuild.SQUEEZE: followers.squeeze,
    Rebuild.SLICE: slices.slice_,
    Rebuild.TARGET: followers.target,
    Rebuild.POSITION: lengths.position,
    Rebuild.DEPTH: lengths.depth,
    Rebuild.MEAN: followers.mean,
    Rebuild.LENGTHS: lengths.row_lengths,
    Rebuild.WINDOW: pools.window,
}
# These nodes would also run as they are, so the user may keep their constants.
_OPTIONAL = {Rebuild.SLICE, Rebuild.DEPTH, Rebuild.MEAN, Rebuild.LENGTHS, Rebuild.WINDOW}
# These may have to stretch what comes before the node.
_STRETCHERS: dict[Rebuild | None, Callable[[Sizes, Stretcher, ir.Node], list[Edit]]] = {
    Rebuild.EXPAND: followers.expand,
    Rebuild.INDICES: indices.follow,
    Rebuild.LOOP: bodies.loop,
    Rebuild.SCAN: bodies.states,
}


def free(
    model: ir.Model,
    wanted: Mapping[ir.Value, Stated],
    run: RunState,
    find_record: FindRecord,
    choices: ConstantChoices,
) -> None:
    """Make symbolic each fixed dimension of the inputs that is to get a name or another number."""
    old_sizes: dict[str, int] = {}
    shapes: dict[ir.Value, Stated] = {}
    for value, dims in wanted.items():
        before = stated(value) or ()
        shapes[value] = tuple(map(_loosened, before, dims))
        for old, new in zip(before, shapes[value], strict=True):
            freed = isinstance(old, int) and isinstance(new, str)
            if freed and old_sizes.setdefault(str(new), int(old or 0)) != old:
                raise GoalError(f"{new} cannot stand for both {old_sizes[str(new)]} and {old}")
    if not old_sizes:
        if choices:
            raise GoalError("--constant has nothing to settle, as --shape changes no fixed size")
        return
    names, report = " and ".join(old_sizes), run.report
    if 0 in old_sizes.values():
        raise GoalError(f"cannot free {names}: an empty tensor shows nothing of other sizes")
    if model.functions:
        inline(model)
        report.notices.append("the model's functions were inlined, to free the sizes in them")
    companions = _companions(model.graph, shapes)
    for value, shape in shapes.items():
        if shape != stated(value):
            declared.state(value, shape)
            report.firings.append(Firing("free_shape", str(value.name)))
    if choices:
        sizes = Sizes(model, old_sizes, find_record)
        choices.apply(sizes, Rewriter(sizes.body, run))
    sizes = Sizes(model, old_sizes, find_record)
    inputs = {node: tuple(node.inputs) for node in sizes.body.nodes()}
    walk = _Walk(sizes, run, choices)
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
    if unsettled := [found for found in _leftovers(sizes, inputs) if not choices.keeps(found.use)]:
        raise LeftoverError(names, unsettled)
    if companions:
        listed = ", ".join(str(value.name) for value in companions)
        report.notices.append(notice.format(f"{listed} {'have' if len(companions) > 1 else 'has'}"))
    were = ", ".join(f"{name} = {old}" for name, old in old_sizes.items())
    report.assumptions["free_shape"] = f"no other constant was computed from {were}"


def _leftovers(sizes: Sizes, inputs: Mapping[ir.Node, Sequence[ir.Value | None]]) -> list[Leftover]:
    """`inputs` are what the model's own nodes read at first, whose names the user knows."""
    numbers, found = NumberSearch(sizes), dict[ConstantUse, Leftover]()
    for node in sizes.body.nodes():
        for leftover in chain(numbers.visit(node), fixed_lengths.find(sizes, node)):
            use = leftover.use
            for old, new in zip(inputs.get(use.node, ()), use.node.inputs, strict=False):
                if old and new and old is not new and use.constant in (new, unexpanded(new)):
                    use = ConstantUse(use.node, old)
            own = (*inputs.get(use.node, ()), *use.node.outputs, *use.node.attributes)
            if use.node in inputs and use.constant in own:
                found[use] = leftover._replace(use=use)
    return list(found.values())


def _loosened(old: int | str | None, new: int | str | None) -> int | str | None:
    moves = isinstance(old, int) and isinstance(new, int) and old != new
    return f"{old}->{new}" if moves else new


def inline(model: ir.Model) -> None:
    """Each call of a function may need other sizes."""
    from onnx_ir.passes.common import InlinePass

    for function in model.functions.values():
        _adopt_opsets(function, model)
    try:
        InlinePass()(model)
    except (ir.passes.PassError, ir.passes.PreconditionError, ValueError) as error:
        raise GoalError(f"the model's functions cannot be inlined: {error}") from error


def _adopt_opsets(function: ir.Function, model: ir.Model) -> None:
    """A function may import another opset, in which its operators are the same."""
    for domain, own in list(function.opset_imports.items()):
        wanted = model.opset_imports.get(domain, own)
        names = {node.op_type for node in all_nodes(function) if node.domain == domain}
        if all(signature(domain, name, own) == signature(domain, name, wanted) for name in names):
            function.opset_imports[domain] = wanted


def _companions(graph: ir.Graph, shapes: Mapping[ir.Value, Stated]) -> dict[ir.Value, Stated]:
    """The inputs that were not named and have the old shape of one that is freed."""
    becomes: dict[Stated | None, set[Stated]] = {}
    for value, shape in shapes.items():
        if shape != stated(value):
            becomes.setdefault(stated(value), set()).add(shape)
    others = (v for v in graph.inputs if v not in shapes and not v.is_initializer())
    return {v: next(iter(new)) for v in others if len(new := becomes.get(stated(v), ())) == 1}


class _Walk:
    def __init__(self, sizes: Sizes, run: RunState, choices: ConstantChoices) -> None:
        self._sizes, self._rewriter = sizes, Rewriter(sizes.body, run)
        self._choices = choices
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
            trust_names(value, self._sizes.old_sizes)
            self._rewriter.note("free_shape", str(value.name))
        self.run()

    def _walk(self, at: int) -> None:
        while at < len(self._stops):
            nodes = [node for node in self._stops[at] if node.graph is not None]
            plans = chain(map(self._visit, nodes), map(self._leave, reversed(nodes)))
            planned = next(filter(None, plans), None)
            at = self._apply(planned, at) if planned else at + 1

    def _visit(self, node: ir.Node) -> list[Edit]:
        sizes, sizing = self._sizes, self._sizes.sizing(node)
        inherited = {}
        for value in filter(None, reversed(node.inputs)):
            inherited.update(sizes.merged.get(value, {}))
        for value in node.outputs:
            shape = sizes.new.shape(value) or () if inherited else ()
            sizes.merged[value] = {dim: inherited[dim] for dim in shape if dim in inherited}
        if reason := ambiguity.obstacle(sizes, node):
            raise BakedError(node, reason)
        if sizing is None or not node.inputs:
            return []
        may_be_kept = self._choices and sizing.rebuild in _OPTIONAL
        if may_be_kept and any(map(self._choices.keeps_by_name, constant_uses(sizes, node))):
            return self._untie(node)
        if follow := _FOLLOWERS.get(sizing.rebuild):
            with self._unless_kept(node):
                return follow(sizes, node) or self._untie(node)
        stretch = _STRETCHERS.get(sizing.rebuild)
        return (stretch and stretch(sizes, self._stretcher, node)) or self._untie(node)

    @contextmanager
    def _unless_kept(self, node: ir.Node) -> Iterator[None]:
        """Let an ambiguous number pass if the user keeps it, and else say how to settle it."""
        try:
            yield
        except AmbiguousNumberError as error:
            uses = list(constant_uses(self._sizes, node))
            if not any(map(self._choices.keeps, uses)):
                names = ", ".join(use.short_name for use in uses)
                mend = f"settle it with --constant NAME={KEEP} or --constant NAME=EXPR"
                raise GoalError(f"{error}\n  {mend}; the node has {names}") from None

    def _leave(self, node: ir.Node) -> list[Edit]:
        """What can be told of a node only once its bodies are rebuilt."""
        sizing = self._sizes.sizing(node)
        if sizing and sizing.rebuild is Rebuild.BRANCHES:
            return bodies.branches(self._sizes, self._stretcher, node)
        return []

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
                if leader is None or extent.is_free or is_vague(extent.size):
                    continue
                if member.broadcasts and extent.size == 1:
                    use = AxisUse(node, member.input, member.axis)
                    is_noise = leader.old == 1 and use.value in sizes.drawn
                    if is_noise and (planned := self._stretcher.plan_noise(use, leader.size)):
                        return planned
                    continue
                if extent.old != leader.old:
                    if member.broadcasts or leader.old == 1:
                        raise BakedError(node, f"{leader.size} is broadcast to {extent.size}")
                    continue  # such as a condition that is shorter than what it picks from
                return self._stretch(node, member, leader.size)
        return []

    def _stretch(self, node: ir.Node, member: Member, size: Dim) -> list[Edit]:
        sizes, value = self._sizes, operand(node, member.input)
        shown = f"{value.name} of shape {show(sizes.new.shape(value) or ())}"
        if value not in sizes.fed and is_summed_over(sizes.site(node), member):
            raise BakedError(node, f"the weight {shown} fixes a size that would now vary")
        try:
            return self._stretcher.plan(AxisUse(node, member.input, member.axis), size)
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
            if node.graph is not None:
                with self._unless_kept(node):
                    ambiguity.check(self._sizes, node, affected)
        for value, pattern in self._stretcher.patterns.items():
            if is_used(value) and (reason := pattern.ambiguity(self._sizes.old_sizes)):
                raise BakedError(readers(value)[0], reason)
