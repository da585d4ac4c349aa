"""Runs rules over a whole model: its main graph, then its functions, callers first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Protocol

import onnx_ir as ir

from onnx_rules.dsl.rules import Declaration, Phase, Rule
from onnx_rules.dsl.terms import Apply, Literal, walk

from ..collector import collector_paused
from ..graph.body import Body, set_ir_version
from ..graph.calls import Calls
from ..graph.functions import (
    CallSite,
    called_functions,
    callers_first,
    copy_for,
    function_body,
    separate_calls,
)
from ..graph.implied_sizes import implied_sizes
from ..graph.mending import mend
from ..graph.names import unshadow
from ..graph.order import sort_if_needed
from ..graph.overridable import blocking_weights
from ..graph.places import Places, Scope
from ..graph.quantization import following_annotations
from ..graph.reading import NEWEST_OPSET
from ..graph.traversal import (
    all_nodes,
    count_operators,
    is_flat,
    model_nodes,
    root_graphs,
    subgraphs,
)
from ..phrases import listed
from ..report import Report
from .assumptions import Scrutiny, is_vouched_for
from .build.outlining import DOMAIN as KEPT_FUNCTIONS
from .declared import Declarations
from .lineage import Lineage
from .match.index import RuleIndex
from .objection import Objection
from .observer import Observer
from .overlaps import Overlaps
from .worklist import CompiledPhase, Pass, Rewriter, RunState

_FIRST_IR_WITH_FUNCTIONS = 8
_Look = Callable[[Rewriter], None]


class Objective(Protocol):
    """What a run needs of a goal."""

    def begin(self, model: ir.Model, run: RunState) -> None: ...
    def respell(self, rewriter: Rewriter) -> None: ...
    def reach(self, rewriter: Rewriter) -> bool: ...

    def objection(self, node: ir.Node, body: Body) -> Objection | None: ...


class Program:
    """Rules and passes, ready to run on any number of models."""

    def __init__(
        self,
        rules: Sequence[Rule],
        passes: Sequence[Pass] = (),
        goal: Objective | None = None,
        keep_functions: bool = False,
        declarations: Sequence[Declaration] = (),
        scrutiny: Scrutiny = Scrutiny.PROVE,
        phases: Sequence[Phase] = (),
        scope: Scope | None = None,
    ) -> None:
        """Without `phases` all rules and passes run together. The goal joins the last phase."""
        of_rules = (declaration for rule in rules for declaration in rule.declarations)
        self.declared = Declarations(dict.fromkeys([*of_rules, *declarations]))
        chosen = set(rules)
        self.phases = [
            CompiledPhase(
                RuleIndex([rule for rule in phase.rules if rule in chosen]),
                [step for step in passes if step.name in phase.passes],
            )
            for phase in phases
        ] or [CompiledPhase(RuleIndex(rules), passes)]
        self.scope = scope or Scope()
        self._rules = rules
        self.passes = passes
        self.simplifies = any(not step.last for step in passes)
        self.goal = goal
        self.keep_functions = keep_functions
        self.scrutiny = scrutiny
        self.may_prove = goal is not None or any(rule.assumptions for rule in rules)

    def run(
        self, model: ir.Model, observer: Observer | None = None, settled: _Look = lambda _: None
    ) -> Report:
        """Rewrite a model in place. `settled` sees each body once nothing more changes in it."""
        with collector_paused():
            nodes = _prepare(model)
            report = Report(operators_before=count_operators(nodes))
            domains, functions = {node.domain for node in nodes}, set(model.functions)
            unused = functions - called_functions(model, model.graph)
            run = RunState(report, Lineage(len(nodes)), observer or Observer(), self.keep_functions)
            run.scrutiny, run.scope = self.scrutiny, self.scope
            if functions and self._globs:
                separate_calls(model, self._globs)
            if self.goal:
                self.goal.begin(model, run)
            with following_annotations(model, report.notices):
                for phase in self.phases:
                    self._run_phase(phase, model, run, settled)
            _drop_functions(model, keep=set() if self.goal or self.simplifies else unused)
            nodes = model_nodes(model)
            mend(model, nodes, report.notices)
            report.operators_after = count_operators(nodes)
            if self.goal:  # some back ends refuse even the import of a domain that they lack
                domains.update(model.opset_imports.keys() - {"ai.onnx"})
            if domains - {""}:
                _drop_imports(model, domains - {"", *(node.domain for node in nodes)})
            _note_versions(model, report)
            if any(step.name == "fold_constants" for step in self.passes):
                _note_weights(model, report)
            has_remarks = run.unreached or run.skipped or run.undecided or run.fallbacks
            for node in nodes if has_remarks else ():
                report.fallbacks += [run.fallbacks[node]] if node in run.fallbacks else []
                report.undecided += [run.undecided[node]] if node in run.undecided else []
                report.unreached += [run.unreached[node]] if node in run.unreached else []
                report.skipped += run.skipped.get(node, {}).values()
        return report

    def _run_phase(
        self, phase: CompiledPhase, model: ir.Model, run: RunState, settled: _Look
    ) -> None:
        if run.phase is not None:  # to a later phase, what is there now is the original
            nodes = model_nodes(model)
            run.lineage = Lineage(len(nodes))
            for node in nodes:
                run.report.skipped += run.skipped.pop(node, {}).values()
        wants_all, rules = run.observer.wants_overlaps, phase.index.rules
        may_overlap = len(rules) > 1 and (wants_all or not all(map(is_vouched_for, rules)))
        run.phase, run.overlaps = phase, Overlaps(phase.index, wants_all) if may_overlap else None
        _ModelWalk(self, phase, model, run, settled).rewrite()
        firsts = {(x.winner.name, x.loser.name): x for x in reversed(list(run.overlaps or ()))}
        run.report.notices += [] if wants_all else [x.notice for x in firsts.values()]

    @cached_property
    def _globs(self) -> list[str]:
        """Those that the options and the user's rules ask about."""
        own = (rule for rule in self._rules if not is_vouched_for(rule))
        terms = walk(*(term for rule in own for term in (*rule.guards, rule.replacement) if term))
        asked = (x.arguments[1] for x in terms if isinstance(x, Apply) and x.function == "inside")
        written = {x.value for x in asked if isinstance(x, Literal) and isinstance(x.value, str)}
        return sorted({*self.scope.inside, *self.scope.outside, *written})


@dataclass
class _ModelWalk:
    program: Program
    phase: CompiledPhase
    model: ir.Model
    run: RunState
    settled: _Look

    def __post_init__(self) -> None:
        self._calls: dict[ir.OperatorIdentifier, list[CallSite]] = {}
        self._known, self._places = Calls(self.model), Places(self.model)

    def rewrite(self) -> None:
        main = Body(self.model, declared=self.program.declared, calls=self._known)
        if self.program.passes or self.program.goal:  # a few rules alone need few shapes
            main.facts.learn(implied_sizes(main.graph, main.facts))
        if self.program.may_prove:
            main.ranges.start()
        self._add_calls(self._calls_in(self._body(main)))
        done: set[ir.Function] = set()
        while todo := [f for f in callers_first(self.model) if f not in done]:
            for function in todo:
                done.update(self._function(function))

    def _body(self, body: Body) -> Body:
        goal, phase, rewriter = self.program.goal, self.phase, Rewriter(body, self.run)
        body.places = self._places
        if goal:
            goal.respell(rewriter)
        rewriter.settle(phase.index, phase.passes)
        # Each may open a way for the other, as when folding makes an input constant.
        while goal and phase is self.program.phases[-1] and goal.reach(rewriter):
            rewriter.settle(phase.index, phase.passes)
        rewriter.sort()
        if body.edited and not is_flat(body.graph) and any(map(subgraphs, body.graph)):
            unshadow(body.graph, body.names.values, set())
        self.settled(rewriter)
        return body

    def _function(self, function: ir.Function) -> list[ir.Function]:
        """Rewrite it for all its calls at once, then for each kind of call if that gains more."""
        calls = self._calls.pop(function.identifier(), [])
        kinds: dict[object, list[CallSite]] = {}
        for call in calls:
            kinds.setdefault(call.kind, []).append(call)
        with function_body(self.model, function, calls, self.program.declared, self._known) as body:
            inner_calls = self._calls_in(self._body(body))
        copies = self._specialize(function, list(kinds.values())) if len(kinds) > 1 else []
        if not copies:
            self._add_calls(inner_calls)
        return [function, *copies]

    def _specialize(self, function: ir.Function, kinds: list[list[CallSite]]) -> list[ir.Function]:
        firings = self.run.report.firings
        count = len(firings)
        copies, inner_calls = [], []
        for calls in kinds:
            copies.append(copy_for(function, self.model))
            self.run.lineage.copy(all_nodes(function), all_nodes(copies[-1]))
            with function_body(
                self.model, copies[-1], calls, self.program.declared, self._known
            ) as body:
                inner_calls += self._calls_in(self._body(body))
        passes_on = len({(call.node.op_identifier(), call.kind) for call in inner_calls}) > len(
            {call.node.op_identifier() for call in inner_calls}
        )
        grows = sum(len(all_nodes(copy)) for copy in copies) > len(all_nodes(function))
        only_simplifies = self.program.simplifies and not self.program.goal
        stuck = any(node in self.run.unreached for node in all_nodes(function))
        useful = len(firings) > count or stuck or (passes_on and self._may_fire_in(inner_calls))
        if not useful or (grows and only_simplifies):
            del firings[count:]
            for copy in copies:
                del self.model.functions[copy.identifier()]
            return []
        for copy, calls in zip(copies, kinds, strict=True):
            for call in calls:
                call.node.op_type = copy.name
        self._add_calls(inner_calls)
        return copies

    def _may_fire_in(self, calls: list[CallSite]) -> bool:
        """Whether the functions that these calls reach hold anything that rules look at."""
        nodes = [call.node for call in calls]
        reached = called_functions(self.model, nodes)
        inside = (node for key in reached for node in all_nodes(self.model.functions[key]))
        return self.program.goal is not None or any(map(self.phase.index.candidates, inside))

    def _calls_in(self, body: Body) -> list[CallSite]:
        functions = self.model.functions
        nodes = body.nodes() if functions else []
        called = ((node, functions.get(node.op_identifier())) for node in nodes)
        return [
            CallSite.of(node, function, body) for node, function in called if function is not None
        ]

    def _add_calls(self, calls: list[CallSite]) -> None:
        for call in calls:
            self._calls.setdefault(call.node.op_identifier(), []).append(call)


def _prepare(model: ir.Model) -> list[ir.Node]:
    everything = []
    for graph in root_graphs(model):
        nodes = all_nodes(graph)
        sort_if_needed(graph, nodes)
        everything += nodes
    for node in everything:
        if node.version is not None:  # exporters set it; here it marks a node that awaits a move
            node.version = None
    return everything


def _drop_functions(model: ir.Model, keep: set[ir.OperatorIdentifier]) -> None:
    """Remove the functions that nothing calls any more."""
    kept = (node for key in keep for node in all_nodes(model.functions[key]))
    for key in set(model.functions) - keep - called_functions(model, chain(model.graph, kept)):
        del model.functions[key]


def _drop_imports(model: ir.Model, domains: set[str]) -> None:
    for graph in root_graphs(model):
        for domain in domains:
            graph.opset_imports.pop(domain, None)


def _note_versions(model: ir.Model, report: Report) -> None:
    if model.ir_version < _FIRST_IR_WITH_FUNCTIONS and KEPT_FUNCTIONS in model.opset_imports:
        set_ir_version(model, _FIRST_IR_WITH_FUNCTIONS)
        report.notices.append(f"the IR version is now {model.ir_version}, which functions need")
    if (opset := model.opset_imports.get("", 0)) > NEWEST_OPSET:
        report.notices.append(
            f"opset {opset} is newer than the installed onnx knows ({NEWEST_OPSET}), "
            "so standard operators were left alone"
        )


def _note_weights(model: ir.Model, report: Report) -> None:
    if weights := blocking_weights(model):
        names = listed((value.name for value in weights), 1)
        report.notices.append(
            f"weights that are listed as inputs block folding ({names}); "
            "--freeze-weights makes constants of them"
        )
