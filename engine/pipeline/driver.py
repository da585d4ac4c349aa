"""The rules and the goal of a job, and how they are run on one model: once, or in a search."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..backends.objection import Judge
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
from .options import Job

if TYPE_CHECKING:
    from ..search.attempts import Settings


class Course:
    def __init__(self, job: Job, rules: Rulebook, target: Target | None) -> None:
        if target:
            target = replace(target, rules=Rulebook(target.rules).select((), job.skip).rules)
        self._job, self._rules, self._target = job, rules, target
        self._pack = cache(self._read_pack)
        self._program_for = cache(lambda opset: self._program(rules, target, opset))
        self.declared = self._program_for(job.opset).declared

    def check_unwanted(self, models: Iterable[ir.Model]) -> None:
        def rules() -> list[Rule]:
            return [*self._rules.rules, *self._pack("lower")]

        check_unwanted(self._job.without, rules, models)

    def keeping_opset(self) -> Course:
        target = self._target and replace(self._target, opsets=None)
        return Course(replace(self._job, opset=None), self._rules, target)

    def opset_for(self, model: ir.Model) -> int | None:
        """The opset to move to, if any."""
        if self._job.opset is not None or self._target is None:
            return self._job.opset
        nearest = self._target.opset_for(opsets_of(model.graph).get(""))
        can_go_higher = OLDEST_OPSET in (self._target.opsets or ())
        return nearest and (max(nearest, OLDEST_OPSET) if can_go_higher else nearest)

    def run(
        self, model: ir.Model, observer: Observer | None, inputs: Mapping[str, Any] | None
    ) -> Report:
        """Rewrite in place."""
        job, target = self._job, self._target
        if target is None or target.runner is None:
            report = self._run(self._program_for(self.opset_for(model)), model, observer)
            report.notices += [target.notice] if target and target.notice else []
            return report
        from ..search.driver import fit
        from ..search.oracle import Bench, Deadline
        from ..search.workarounds import Means

        opsets = [n for n in target.opsets or range(NEWEST_OPSET + 1) if n >= OLDEST_OPSET]
        free = [n for n in opsets if n <= NEWEST_OPSET and job.opset is None]
        bench = Bench(target.runner, job.time_limit, job.tolerance)
        rewrite = partial(self._rewrite, deadline=[Deadline(bench)])
        means = Means(rewrite, self._spellings, self._optional, free)
        found = fit(model, target, means, bench, job.inputs if inputs is None else inputs)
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
        deadline: Sequence[Judge] = (),
    ) -> Report:
        target, job = self._target, self._job
        assert target is not None
        opset = settings.opset or (job.opset if settings.is_bare else self.opset_for(model))
        judges = () if settings.is_bare and target.is_advice else target.judges
        target = replace(target, judges=(*deadline, *judges), rules=target.rules + settings.proven)
        target = target.rejecting(settings.rejections)
        more = [read("simplify").select((), job.skip)] if settings.simplifies else []
        rules = join([self._rules, *more]).select((), list(settings.skipped))
        return self._run(self._program(rules, target, opset), model, observer)

    def _run(self, program: Program, model: ir.Model, observer: Observer | None) -> Report:
        report = program.run(model, observer)
        if self._job.int32:  # in each attempt of a search, so that the back end runs the result
            from .int32_stage import narrow_after

            narrow_after(program, model, report)
        return report

    def _program(self, rules: Rulebook, target: Target | None, opset: int | None) -> Program:
        job = self._job
        weighs = target is not None and target.looks_closely
        own = [rule for rule in rules.rules if not (weighs and only_optimizes(rule))]
        goal = None
        if job.has_goal:
            from ..goals.goal import Goal

            goal = Goal(job.without, target, opset, own, self._pack)
        return rules.program(goal, job.only, job.keep_functions)

    def _read_pack(self, name: str) -> Sequence[Rule]:
        return read(name, as_pack=True).select(self._job.only, self._job.skip).rules

    def _spellings(self) -> list[Rule]:
        return [*(self._target.rules if self._target else ()), *self._pack("respell")]

    @cached_property
    def _optional(self) -> frozenset[str]:
        names = (rule.name for rule in self._rules.rules if only_optimizes(rule))
        return frozenset([*names, *(step.name for step in self._rules.passes)])
