"""The rules and the goal of a job, and how they are run on one model: once, or in a search."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..backends.objection import NodeCheck
from ..backends.targets import Target
from ..goals.moving import OLDEST_OPSET
from ..goals.unwanted import check_unwanted
from ..graph.backup import take_graphs
from ..graph.body import opsets_of
from ..graph.reading import NEWEST_OPSET
from ..loading.rulebook import Rulebook, join, read
from ..report import Report
from ..rewriting.driver import Program
from ..rewriting.observer import Observer
from ..rewriting.rounding import only_optimizes
from .options import Options

if TYPE_CHECKING:
    from ..search.attempts import Settings


class Course:
    def __init__(self, options: Options, rules: Rulebook, target: Target | None) -> None:
        if target:
            target = replace(target, rules=Rulebook(target.rules).select((), options.skip).rules)
        self._options, self._rules, self._target = options, rules, target
        self._pack = cache(self._read_pack)
        self._program_for = cache(lambda opset: self._program(rules, target, opset))
        self.declared = self._program_for(options.opset).declared

    def check_unwanted(self, models: Iterable[ir.Model]) -> None:
        def rules() -> list[Rule]:
            return [*self._rules.rules, *self._pack("lower")]

        check_unwanted(self._options.without, rules, models)

    def keeping_opset(self) -> Course:
        target = self._target and replace(self._target, opsets=None)
        return Course(replace(self._options, opset=None), self._rules, target)

    def opset_for(self, model: ir.Model) -> int | None:
        """The opset to move to, if any."""
        if self._options.opset is not None or self._target is None:
            return self._options.opset
        nearest = self._target.opset_for(opsets_of(model.graph).get(""))
        can_go_higher = OLDEST_OPSET in (self._target.opsets or ())
        return nearest and (max(nearest, OLDEST_OPSET) if can_go_higher else nearest)

    def run(
        self, model: ir.Model, observer: Observer | None, inputs: Mapping[str, Any] | None
    ) -> Report:
        """Rewrite in place."""
        options, target = self._options, self._target
        if target is None or target.runner is None:
            report = self._run(self._program_for(self.opset_for(model)), model, observer)
            report.notices += [target.notice] if target and target.notice else []
            return report
        from ..search.driver import fit
        from ..search.oracle import Deadline, Oracle
        from ..search.workarounds import SearchSpace

        opsets = [n for n in target.opsets or range(NEWEST_OPSET + 1) if n >= OLDEST_OPSET]
        free = [n for n in opsets if n <= NEWEST_OPSET and options.opset is None]
        bench = Oracle(target.runner, options.time_limit, options.tolerance)
        rewrite = partial(self._rewrite, deadline=[Deadline(bench)])
        means = SearchSpace(rewrite, self._spellings, self._optional, free)
        found = fit(model, target, means, bench, options.inputs if inputs is None else inputs)
        if observer is None:
            take_graphs(model, found.model)
        else:  # the same again, with the observer looking on
            self._rewrite(model, found.settings, observer)
        return found.report

    def _rewrite(
        self,
        model: ir.Model,
        settings: Settings,
        observer: Observer | None = None,
        deadline: Sequence[NodeCheck] = (),
    ) -> Report:
        target, options = self._target, self._options
        assert target is not None
        opset = settings.opset or (
            options.opset if settings.ignores_target_file else self.opset_for(model)
        )
        checks = () if settings.ignores_target_file and target.is_advisory else target.checks
        target = replace(
            target, checks=(*deadline, *checks), rules=target.rules + settings.preferred
        )
        target = target.rejecting(settings.rejections)
        more = [read("simplify").select((), options.skip)] if settings.simplifies else []
        rules = join([self._rules, *more]).select((), list(settings.skipped))
        return self._run(self._program(rules, target, opset), model, observer)

    def _run(self, program: Program, model: ir.Model, observer: Observer | None) -> Report:
        report = program.run(model, observer)
        if self._options.int32:  # in each attempt of a search, so that the back end runs the result
            from .int32_stage import narrow_after

            narrow_after(program, model, report)
        return report

    def _program(self, rules: Rulebook, target: Target | None, opset: int | None) -> Program:
        options = self._options
        weighs = target is not None and target.has_reject_lines
        own = [rule for rule in rules.rules if not (weighs and only_optimizes(rule))]
        goal = None
        if options.has_goal:
            from ..goals.goal import Goal

            goal = Goal(options.without, target, opset, own, self._pack)
        return rules.program(goal, options.only, options.keep_functions)

    def _read_pack(self, name: str) -> Sequence[Rule]:
        return read(name).select(self._options.only, self._options.skip).rules

    def _spellings(self) -> list[Rule]:
        return [*(self._target.rules if self._target else ()), *self._pack("respell")]

    @cached_property
    def _optional(self) -> frozenset[str]:
        names = (rule.name for rule in self._rules.rules if only_optimizes(rule))
        return frozenset([*names, *(step.name for step in self._rules.passes)])
