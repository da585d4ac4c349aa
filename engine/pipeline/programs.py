"""Turns a run's rules and goal into the `Program` of each attempt."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..deadline import NO_DEADLINE, Deadline
from ..goals.moving import OLDEST_OPSET
from ..goals.unwanted import check_unwanted
from ..graph.body import opsets_of
from ..graph.places import Scope
from ..graph.reading import NEWEST_OPSET
from ..loading.packs import pack_of
from ..loading.rulebook import Rulebook, join, read
from ..passes import folding
from ..rewriting.driver import Program
from ..rewriting.rounding import only_optimizes
from .options import Options

if TYPE_CHECKING:
    from ..backends.targets import Target
    from ..search.attempts import Settings


class Programs:
    """It serves all the models of a run, so that packs are loaded and indexed once."""

    def __init__(self, options: Options, rules: Rulebook, target: Target | None) -> None:
        if target:
            target = replace(target, rules=Rulebook(target.rules).select((), options.skip).rules)
        self._options, self._rules, self.target = options, rules, target
        self.scope = Scope(options.inside, options.outside)
        self.runs_target = bool(target and target.runner)
        self._pack = cache(self._read_pack)
        self._for_opset = cache(lambda opset: self._program(rules, target, opset, NO_DEADLINE))
        self.declared = self._for_opset(options.opset).declared

    def check_unwanted(self, models: Iterable[ir.Model]) -> None:
        def rules() -> list[Rule]:
            return [*self._rules.rules, *self._pack("lower")]

        check_unwanted(self._options.without, rules, models)

    def keeping_opset(self) -> Programs:
        target = self.target and replace(self.target, opsets=None, moves=())
        return Programs(replace(self._options, opset=None), self._rules, target)

    def opset_for(self, model: ir.Model) -> int | None:
        """The opset to move the model to, if any."""
        if self._options.opset is not None or self.target is None:
            return self._options.opset
        nearest = self.target.narrowed_for(model).opset_for(opsets_of(model.graph).get(""))
        can_go_higher = OLDEST_OPSET in (self.target.opsets or ())
        return nearest and (max(nearest, OLDEST_OPSET) if can_go_higher else nearest)

    def for_model(self, model: ir.Model) -> Program:
        return self._for_opset(self.opset_for(model))

    def for_attempt(self, model: ir.Model, settings: Settings, deadline: Deadline) -> Program:
        """With what the search on a back end has learned and chosen so far."""
        target, options = self.target, self._options
        assert target is not None
        opset = options.opset if settings.ignores_target_file else self.opset_for(model)
        checks = () if settings.ignores_target_file and target.is_advisory else target.checks
        target = replace(target, checks=checks, rules=target.rules + settings.preferred)
        rules = self._rules_under(settings).select((), list(settings.skipped))
        learned = settings.demands
        target = target.rejecting(learned.rejections).rejecting(learned.fallbacks, falls_back=True)
        return self._program(rules, target, settings.opset or opset, deadline)

    def spellings(self) -> list[Rule]:
        """The rules that say a node in another way."""
        return [*(self.target.rules if self.target else ()), *self._pack("respell")]

    def optimizations(self, settings: Settings) -> dict[str, str]:
        """The simplifications and fusions, which a search may leave out, each with its pack."""
        book = self._rules_under(settings)
        rules = (rule for rule in book.rules if only_optimizes(rule))
        packs = {rule.name: pack_of(rule.span.source.path) or "" for rule in rules}
        return packs | {step.name: step.pack for step in book.passes}

    @property
    def searchable_opsets(self) -> list[int]:
        if self._options.opset is not None:
            return []
        accepted = (self.target and self.target.opsets) or range(NEWEST_OPSET + 1)
        return [opset for opset in accepted if OLDEST_OPSET <= opset <= NEWEST_OPSET]

    def _rules_under(self, settings: Settings) -> Rulebook:
        packs = ("simplify", *settings.packs) if settings.simplifies else settings.packs
        book = join([self._rules, *(read(name).select((), self._options.skip) for name in packs)])
        if not settings.simplifies:
            return book
        passes = (
            replace(step, run=folding.run_despite_growth) if step.name == folding.NAME else step
            for step in book.passes
        )
        return replace(book, passes=tuple(passes))

    def _program(
        self, rules: Rulebook, target: Target | None, opset: int | None, deadline: Deadline
    ) -> Program:
        options, goal = self._options, None
        if options.has_goal:
            from ..goals.goal import Goal

            # For such a target the planner weighs the optimizations itself, among other steps.
            is_weighed = target is not None and target.has_reject_lines
            own = [rule for rule in rules.rules if not (is_weighed and only_optimizes(rule))]
            goal = Goal(options.without, target, opset, own, self._pack, deadline, self.scope)
        return rules.program(goal, options.only, options.keep_functions, self.scope)

    def _read_pack(self, name: str) -> Sequence[Rule]:
        return read(name).select(self._options.only, self._options.skip).rules
