"""A job from end to end: load the rules once, then reshape, rewrite and verify each model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..backends.targets import open_target
from ..errors import GoalError
from ..goals import Goal
from ..goals.moving import awaits_move
from ..graph.backup import Backup
from ..graph.mending import mend, name_apart
from ..graph.traversal import count_operators, model_nodes
from ..passes import PASSES
from ..report import Report, Unreached
from ..rewriting.driver import Program
from .job import Job
from .rulebook import Rulebook, join, read, read_rule_text
from .ruleset import Rules, book_of

if TYPE_CHECKING:
    from ..checking.models import Verifier
    from ..goals.sizes import Resizing

_Inputs: TypeAlias = Mapping[str, np.ndarray] | None

_LISTED_NODES = 3  # for each operator and reason, in the error of a missed goal


class Pipeline:
    def __init__(self, job: Job, given: Sequence[Rules] | None = None) -> None:
        """The rules that are `given` stand in for the job's packs, paths and texts."""
        self.job = job
        offered = join(_load(job) if given is None else list(map(book_of, given)))
        if not (job.rules or job.texts or given) and (job.shapes or not job.has_goal):
            offered = read("simplify")
        elif job.shapes:  # these fold the arithmetic on the new sizes
            offered = join([offered, Rulebook(passes=tuple(PASSES.values()))])
        if job.only or job.skip:
            for_goal = [read("lower"), read("simplify")] if job.has_goal else []
            join([offered, *for_goal]).check_names([*job.only, *job.skip])
        self.rules = offered.select(job.only, job.skip)
        self._target = None if job.target is None else open_target(job.target)
        self.warnings = [*offered.warnings, *(self._target.warnings if self._target else ())]
        self._program = self._program_for(job.opset)

    def run(self, model: ir.Model, inputs: _Inputs = None) -> Report:
        """Rewrite in place. An error means that nothing should be written."""
        job = self.job
        renamed = name_apart(model_nodes(model)) if job.verify else []  # or it could not be run
        backup = Backup(model) if job.allow_partial and job.opset is not None else None
        report, verifier = self._rewrite(self._program, model, inputs)
        if report.unreached and not job.allow_partial:
            raise GoalError(_missed(report.unreached))
        if backup and any(map(awaits_move, model_nodes(model))):
            # A model has one opset, and under the new one these nodes would mean something else.
            backup.restore()
            unreached = report.unreached
            report, verifier = self._rewrite(self._program_for(None), model, inputs)
            report.unreached = list(dict.fromkeys([*unreached, *report.unreached]))
            report.notices.append(
                f"the model keeps its opset, as not all of it can move to {job.opset}"
            )
        report.notices += renamed
        if verifier:
            report.verification = verifier.finish(model, report)
        return report

    def _rewrite(
        self, program: Program, model: ir.Model, inputs: _Inputs
    ) -> tuple[Report, Verifier | None]:
        if not self.job.shapes:
            verifier = self._verifier(model, inputs)
            return program.run(model, verifier), verifier
        from ..goals.sizes import Resizing

        job, first = self.job, Report(operators_before=count_operators(model_nodes(model)))
        resizing = Resizing(model, job.shapes, first, self._program.declared)
        original = _copy(model) if resizing.needs_trial else None
        verifier = self._resize(resizing, model, inputs, first)
        resized = [_copy(model)] if original and (job.has_goal or job.rules or job.texts) else []
        report = program.run(model, verifier)
        report.operators_before = first.operators_before
        report.firings[:0] = first.firings
        report.notices[:0] = first.notices
        report.assumptions = first.assumptions | report.assumptions
        if original and (job.allow_partial or not report.unreached):
            from .trying import try_new_sizes

            try_new_sizes(original, [model, *resized], resizing.to_vary, report)
        return report, verifier

    def _resize(
        self, resizing: Resizing, model: ir.Model, inputs: _Inputs, report: Report
    ) -> Verifier | None:
        if not (resizing.moves and self.job.verify):
            verifier = self._verifier(model, inputs)
            resizing.loosen(verifier)
        else:
            from ..checking.models import Verifier

            # No input fits both the original and the result, but the freed model takes either.
            at_old_sizes = Verifier(model, self.job.provider, tolerance=self.job.tolerance)
            resizing.loosen(at_old_sizes)
            freed = at_old_sizes.finish(model, report)
            report.notices.append(
                f"before it was pinned again, the freed model was {freed.verdict}: {freed.summary}"
            )
            verifier = self._verifier(model, inputs)
        resizing.settle()
        return verifier

    def _program_for(self, opset: int | None) -> Program:
        job, rules = self.job, self.rules.rules
        goal = Goal(job.without, self._target, opset, rules, self._pack) if job.has_goal else None
        return self.rules.program(goal, job.only, job.keep_functions)

    def _pack(self, name: str) -> Sequence[Rule]:
        return read(name).select(self.job.only, self.job.skip).rules

    def _verifier(self, model: ir.Model, inputs: _Inputs) -> Verifier | None:
        if not self.job.verify:
            return None
        from ..checking.models import Verifier

        job = self.job
        return Verifier(
            model, job.provider, job.inputs if inputs is None else inputs, job.tolerance
        )


def _copy(model: ir.Model) -> ir.Model:
    """One that onnxruntime can load, if it can load what the model computes."""
    copy = Backup(model).copy
    mend(copy, model_nodes(copy), [])
    return copy


def _load(job: Job) -> list[Rulebook]:
    books = [read(spec, job.allow_python) for spec in job.rules]
    for number, text in enumerate(job.texts, 1):
        name = "-e" if len(job.texts) == 1 else f"-e{number}"
        books.append(read_rule_text(text, name, job.allow_python))
    return books


def _missed(unreached: Sequence[Unreached]) -> str:
    groups: dict[tuple[str, str], list[str]] = {}
    for item in unreached:
        groups.setdefault((item.operator, item.reason), []).append(item.node)
    lines = [f"the goal is out of reach at {len(unreached)} node{'s' * (len(unreached) > 1)}:"]
    for (operator, reason), nodes in groups.items():
        more = f" and {len(nodes) - _LISTED_NODES} more" if len(nodes) > _LISTED_NODES else ""
        lines.append(f"  {operator} at {', '.join(nodes[:_LISTED_NODES])}{more}: {reason}")
    return "\n".join(lines)
