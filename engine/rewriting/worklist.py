"""Applies rules and passes to one body until nothing changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.signatures import signature
from onnx_rules.dsl.terms import surely_built

from .. import progress
from ..errors import TerminationError
from ..graph.body import Body
from ..graph.places import Scope
from ..graph.sensitivity import why_sensitive
from ..graph.traversal import label, readers, release
from ..graph.wiring import WIDE, use_count, with_operator
from ..operators import record_of
from ..operators.decline import Cause, Decline
from ..report import Firing, Report, Skip, Unreached
from ..sketch import Sketch, boxes
from . import limits
from .assumptions import Scrutiny, is_vouched_for
from .draft import splice
from .lineage import Lineage
from .match.index import RuleIndex
from .match.matching import Match, Matching
from .observer import Observer, Proposal, Site
from .overlaps import Overlaps
from .rounding import check_rounding, magnifier, only_optimizes
from .templates import Templates

_Part = tuple[Sequence[ir.Node], Sequence[ir.Value]]  # some nodes and their results
# A false guard is a rule saying no; the report is for what stood in a rule's way.
_UNREMARKABLE = (Cause.GUARD, Cause.STRUCTURE)
WRAPPED = "a rule wraps a value once, and nothing that a wrapping rule or a pass has built"
_VARIADIC = frozenset(("Concat", "Max", "Mean", "Min", "Sum"))


@dataclass(frozen=True)
class Pass:
    """One sweep over a sorted body. It takes turns with the rules until nothing changes."""

    name: str
    doc: str
    run: Callable[[Rewriter], None]
    # It waits until the rules and the other passes have nothing left to do.
    last: bool = False
    aliases: tuple[str, ...] = ()
    pack: str = field(default="", compare=False)  # or the file that asked for it
    alternative: bool = False  # it runs only if `--only` names it

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.aliases


@dataclass(frozen=True)
class CompiledPhase:
    """One phase, ready to run."""

    index: RuleIndex
    passes: Sequence[Pass]


@dataclass
class RunState:
    """What the bodies of one model share."""

    report: Report
    lineage: Lineage
    observer: Observer
    keep_functions: bool = False
    scrutiny: Scrutiny = Scrutiny.PROVE
    scope: Scope = field(default_factory=Scope)
    phase: CompiledPhase | None = None  # the one that is running
    overlaps: Overlaps | None = None
    # The passes that have given their one notice.
    noticed: set[str] = field(default_factory=set)
    # Declines nodes that would undo a goal.
    veto: Callable[[Sequence[ir.Node], Body], None] | None = None
    # Declines a replacement that the nodes after it would be rejected with.
    veto_readers: Callable[[Proposal], None] | None = None
    # Whether the goal will lower the nodes of a replacement that it objects to.
    lowers: Callable[[Site, Rewriter], bool] | None = None
    computes_in_float16: bool = False  # the target does, whatever types the model has
    set_aside: set[Rule] = field(default_factory=set)  # the user's rules that a notice names
    fallbacks: dict[ir.Node, Unreached] = field(default_factory=dict)
    undecided: dict[ir.Node, Unreached] = field(default_factory=dict)
    skipped: dict[ir.Node, dict[str, Skip]] = field(default_factory=dict)
    unreached: dict[ir.Node, Unreached] = field(default_factory=dict)
    rounding: set[str] = field(default_factory=set)  # the steps that have a notice on that


class Rewriter:
    """Every change to a body goes through here, to be observed and reported."""

    def __init__(self, body: Body, run: RunState) -> None:
        self.body = body
        self.run = run
        self._matching = Matching(body, prunes=True)
        self._templates = Templates(body, run.keep_functions, run.observer)
        self._unsayable: set[Rule] = set()
        self._scope = Scope()  # a goal's own edits are not limited to one

    def settle(self, index: RuleIndex, passes: Sequence[Pass] = ()) -> None:
        """Rewrite to a fixed point."""
        self._scope = self.run.scope
        try:
            with self.body.rewiring.in_bulk():
                self._settle(index, passes)
        finally:
            self._scope = Scope()

    def may_change(self, node: ir.Node | None) -> bool:
        """Whether `--inside` and `--outside` allow it. None stands for an initializer's node."""
        return not self._scope or (node is not None and self._scope.holds(node, self.body.places))

    def _settle(self, index: RuleIndex, passes: Sequence[Pass]) -> None:
        firings = self.run.report.firings
        pending = self.body.nodes()
        waiting: dict[ir.Node, None] = {}
        idle_turns = 0
        while idle_turns <= limits.ROUNDS:
            count, size = len(firings), len(self.body.graph)
            by_passes = self._sweep(step for step in passes if not step.last)
            self._drain(index, [*pending, *self.body.touched], waiting)
            if len(firings) == count:
                by_passes = self._sweep(step for step in passes if step.last)
                if not by_passes:
                    return
            # Guards read more than a node's inputs, so any change may let these fire.
            pending = [node for node in waiting if node.graph is not None]
            waiting.clear()
            # The lineage ends a loop of rules, but knows nothing of what passes build.
            idle_turns += by_passes and len(self.body.graph) >= size
        names = sorted({firing.rule for firing in firings[-20:]})
        raise TerminationError(
            f"rewriting does not end: {', '.join(names)} keep undoing each other"
        )

    def drafts(
        self,
        rule: Rule,
        index: RuleIndex,
        node: ir.Node,
        holding: ir.Node | None = None,
        *,
        may_wrap: bool = False,
    ) -> Iterator[Site | Decline]:
        """What becomes of each match at a node, or of those `holding` another node.

        A draft that is not applied must be released.
        """
        for match in index.matcher(rule).matches(self._matching, node):
            if holding is not None and holding not in match.nodes:
                continue
            if self.why_barred(rule, match, self._scope):
                continue
            try:
                site = self._templates.draft(rule, match, node, self.run.scrutiny)
            except Decline as decline:
                yield decline
                continue
            if not site.wraps or (may_wrap and self.may_wrap(rule, site.old)):
                yield site
            else:
                release(site.nodes)

    def why_barred(self, rule: Rule, match: Match, scope: Scope) -> str:
        """Why the rule is not even tried on a match; empty if it is."""
        if rule.matches_any_value:
            if not self.may_wrap(rule, list(filter(None, match.replaced))):
                return WRAPPED
        elif not rule.repeat and self.run.lineage.is_own_work(rule, match.nodes):
            return "the rule built this itself, and has no `repeat`"
        for node in _affected(match) if scope else ():
            if not scope.holds(node, self.body.places):
                return f"--inside or --outside excludes {label(node)}"
        return ""

    def may_wrap(self, rule: Rule, values: Sequence[ir.Value]) -> bool:
        return self.run.lineage.wrapped.allows(rule, values, self.body)

    def apply(self, site: Site) -> None:
        run, rule, node = self.run, site.rule, site.node
        run.observer.rewriting(site)
        self.note(rule.name, label(node))
        if rule.name not in run.report._sketches:
            self._sketch(rule.name, node, (site.matched, site.old), (site.nodes, site.new))
        if rule.assumptions or rule.tolerance is not None:
            self.note_assumption(rule.name, rule.caveat)
        self.note_rounding(rule.name, magnifier(site))
        stem, width = run.lineage.stem(node), len(node.inputs)
        upstream = [value for part in site.matched[1:] for value in part.inputs if value]
        self._update_ranges(site)
        run.lineage.wrapped.record(site)
        removed = splice(site, stem)
        run.lineage.record(site, stem, width, removed)
        for value in upstream:
            if use_count(value) == 1:
                self.body.touched += readers(value)

    def _update_ranges(self, site: Site) -> None:
        if not _keeps_values(site.rule):
            self.body.ranges.forget_after(site.old)
        elif self.run.veto:  # the parts of a lowered Softmax, say, do not show what it gives
            self.share_ranges(site)
            self.body.ranges.settle_equals(site.new)

    def share_ranges(self, site: Site) -> None:
        """Let the results of a draft have the ranges of the values that they would replace."""
        if _keeps_values(site.rule):
            built = set(site.nodes)
            for old, new in zip(site.old, site.new, strict=True):
                if new.producer() in built:
                    self.body.ranges.note_equal(new, old)

    def replace(self, step: str, old: ir.Value, new: ir.Value, *, takes_name: bool = False) -> bool:
        """For passes: let `new` stand for `old`, and remove what that leaves unused."""
        if not (
            takes_name or (self.may_change(old.producer()) and self.body.can_replace(old, new))
        ):
            return False
        self.run.observer.changing(step, self.body, old, new)
        producer = old.producer()
        self.note(step, label(producer) if producer else str(old.name))
        if producer and step not in self.run.report._sketches:
            maker = new.producer()
            self._sketch(
                step,
                producer,
                ([producer], [old]),
                ([maker] if maker and takes_name else [], [new]),
            )
        self.body.replace(old, new, takes_name=takes_name)
        self.body.remove_unused([new, old])
        return True

    def respell(
        self,
        step: str,
        node: ir.Node,
        inputs: Sequence[ir.Value | None],
        attributes: Sequence[ir.Attr],
        outputs: int,
        operator: str | None = None,
        *,
        moves: bool = False,
    ) -> None:
        """Edit a node in place, keeping its results. If it `moves`, it takes the body's opset."""
        old = [value for value in node.inputs if value is not None]
        with self.run.observer.respelling(step, self.body, node):
            changed = self.body.respell(node, inputs, attributes, outputs)
            node.op_type, node.version = operator or node.op_type, None if moves else node.version
        self.body.remove_unused(old)
        if changed or operator:
            self.note(step, label(node))

    def remove_unused(self, step: str, values: Sequence[ir.Value]) -> None:
        """Remove what makes or stores these values if nothing reads them, and so on upstream."""
        self.run.observer.removing(step, self.body, values)
        stored = [value for value in values if value.is_initializer()]
        for node in self.body.remove_unused(values):
            self.note(step, label(node))
        for value in (value for value in stored if not value.is_initializer()):
            self.note(step, str(value.name))

    def note(self, step: str, node: str) -> None:
        firings = self.run.report.firings
        firings.append(Firing(step, node))
        progress.pulse("{:,} rewrites so far", len(firings))

    def note_assumption(self, step: str, text: str) -> None:
        assumptions = self.run.report.assumptions
        if text not in assumptions.setdefault(step, text):  # a family's members may differ
            assumptions[step] += f"; {text}"

    def note_rounding(self, step: str, end: ir.Node | None) -> None:
        """Tell once of a step that was asked for, although `end` may magnify its rounding."""
        if end is not None and step not in self.run.rounding:
            self.run.rounding.add(step)
            self.run.report.notices.append(
                f"{step} may change the rounding, and {why_sensitive(end)}"
            )

    def sort(self) -> None:
        if self.body.unsorted:
            self.body.graph.sort()
            self.body.unsorted = False

    def _sketch(self, step: str, node: ir.Node, before: _Part, after: _Part) -> None:
        names = [value.name for value in before[1]]
        sketch = Sketch(label(node), boxes(*before, names), boxes(*after, names))
        self.run.report._sketches[step] = sketch

    def _sweep(self, passes: Iterable[Pass]) -> bool:
        """True if a pass changed something."""
        count = len(self.run.report.firings)
        for step in passes:
            self.sort()
            step.run(self)
        return len(self.run.report.firings) > count

    def _drain(self, index: RuleIndex, nodes: list[ir.Node], waiting: dict[ir.Node, None]) -> None:
        """Look at the nodes in order, and after each rewrite at what it touched.

        Wide nodes wait, the narrower first. One that is looked at after each change among its
        inputs, or that swallows a chain link by link, would cost the square of its width.
        """
        touched = self.body.touched
        touched.clear()
        roots = index.operators
        stack = list(dict.fromkeys(with_operator(nodes, roots)))[::-1]
        queued = set(stack)
        widest, later = WIDE, list[ir.Node]()
        while stack or later:
            if not stack:
                widest, stack, later = 2 * widest, later[::-1], []
            node = stack.pop()
            if len(node.inputs) > widest or (node.op_type in _VARIADIC and _width(node) > widest):
                later.append(node)
                continue
            queued.remove(node)
            rules = index.candidates(node) if node.graph is not None else ()
            if not rules:
                continue
            waiting[node] = None
            progress.pulse("{:,} nodes still to look at", len(stack))
            if self._rewrite(rules, index, node):
                for neighbour in reversed(touched):
                    if neighbour not in queued and neighbour.op_type in roots:
                        queued.add(neighbour)
                        stack.append(neighbour)
                touched.clear()

    def _rewrite(self, rules: Sequence[Rule], index: RuleIndex, node: ir.Node) -> bool:
        self.run.skipped.pop(node, None)
        for rule in rules:
            if rule in self._unsayable or not index.may_match(rule, node):
                continue
            for outcome in self.drafts(rule, index, node, may_wrap=True):
                decline = outcome if isinstance(outcome, Decline) else self._vetoed(outcome)
                if decline is None:
                    assert isinstance(outcome, Site)
                    if self.run.overlaps is not None:
                        self.run.overlaps.before(outcome, partial(self._applies, index, node))
                    self.apply(outcome)
                    return True
                self.run.observer.declined(rule, node, decline)
                if decline.cause is Cause.OPSET and self._give_up(rule, node):
                    break
                if decline.cause not in _UNREMARKABLE:
                    skip = Skip(rule.name, label(node), decline.reason)
                    self.run.skipped.setdefault(node, {}).setdefault(rule.name, skip)
        return False

    def _applies(self, index: RuleIndex, holding: ir.Node, rule: Rule, node: ir.Node) -> bool:
        for outcome in (
            self.drafts(rule, index, node, holding) if index.may_match(rule, node) else ()
        ):
            if isinstance(outcome, Site):
                release(outcome.nodes)
                return True
        return False

    def _give_up(self, rule: Rule, node: ir.Node) -> bool:
        """A rule that needs an operator which the opset lacks is reported once, and left out."""
        opset = self.body.opset
        needed = surely_built(rule.replacement) if rule.replacement else ()
        standard = {op.name for op in needed if op.has_schema and not op.domain}
        # A kernel may compute the node away, and CastLike may become a Cast.
        missing = [
            op for op in standard if not signature("", op, opset) and not record_of(op).kernel
        ]
        if missing:
            self._unsayable.add(rule)
            reason = f"opset {opset} has no {min(missing)}"
            self.run.report.skipped.append(Skip(rule.name, label(node), reason))
        return bool(missing)

    def _vetoed(self, site: Site) -> Decline | None:
        try:
            check_rounding(site, self.run.scrutiny)
            if self.run.veto and not (self.run.lowers and self.run.lowers(site, self)):
                self.run.veto(site.nodes, self.body)
            if self.run.veto_readers:
                optional = only_optimizes(site.rule)
                self.run.veto_readers(Proposal(self.body, site.old, site.new, site.nodes, optional))
        except Decline as decline:
            release(site.nodes)
            if decline.cause is Cause.GOAL and not is_vouched_for(site.rule):
                self._note_set_aside(site, decline)
            return decline
        return None

    def _note_set_aside(self, site: Site, decline: Decline) -> None:
        """A skip would be lost with its node, if the goal then replaces that."""
        if site.rule not in self.run.set_aside:
            self.run.set_aside.add(site.rule)
            notice = f"{site.rule.name} was set aside at {label(site.node)}, as {decline.reason}"
            self.run.report.notices.append(notice)


def _affected(match: Match) -> Iterator[ir.Node]:
    """The nodes of a match but for constants, and all readers of an input that it replaces."""
    yield from (
        node for node in match.nodes if node.op_type != "Constant" or node is match.nodes[0]
    )
    for value in match.replaced:
        yield from readers(value) if value and value.producer() is None else ()


def _keeps_values(rule: Rule) -> bool:
    return rule.tolerance is None and is_vouched_for(rule)


def _width(node: ir.Node) -> int:
    """Its inputs, with those of its likes among their producers."""
    makers = {value.producer() for value in node.inputs if value is not None}
    alike = (maker for maker in makers if maker and maker.op_type == node.op_type)
    return len(node.inputs) + sum(len(maker.inputs) for maker in alike)
