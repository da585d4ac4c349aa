"""A job from end to end: load the rules once, then reshape, rewrite and verify each model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import onnx_ir as ir

from ..backends.old_faults import attention_notices
from ..errors import GoalError
from ..goals.moving import awaits_move
from ..graph.backup import copy_of, take_graphs
from ..graph.mending import loadable_copy, name_apart
from ..graph.traversal import count_operators, model_nodes
from ..loading.rulebook import Rulebook, join, read, read_rule_text
from ..loading.ruleset import Rules, book_of
from ..progress import logger
from ..report import Report, Unreached
from .driver import Course
from .options import Options

if TYPE_CHECKING:
    from ..goals.sizes import Resizing
    from ..verify import Verifier

_Inputs: TypeAlias = Mapping[str, np.ndarray] | None
_Shapes: TypeAlias = Sequence[tuple[str, Sequence[int | str]]]

_LISTED_NODES = 3  # for each operator and reason, in the error of a missed goal


class Pipeline:
    def __init__(self, options: Options, given: Sequence[Rules] | None = None) -> None:
        """The rules that are `given` stand in for the job's packs, paths and texts."""
        self.options = options
        self._request = None
        if options.edits_interface:
            from .interface_stage import request_of

            self._request = request_of(options)
        offered = join(_load(options) if given is None else list(map(book_of, given)))
        if not (options.rules or options.texts or given) and (
            options.edits or not options.has_goal
        ):
            offered = read("simplify")
        elif options.shapes or options.freeze or options.freeze_weights:
            # These fold what follows from the new sizes and values.
            offered = join([offered, read("simplify/passes")])
        target = None
        if options.target is not None:
            from ..loading.target_names import open_target

            target = open_target(options.target, options.allow_python)
            target.check_opset(options.opset)
        if options.only or options.skip:
            packs = [*["lower", "simplify"] * options.has_goal, *["respell", "fuse"] * bool(target)]
            own = Rulebook(target.rules if target else ())
            shipped = (read(name) for name in packs)
            join([offered, own, *shipped]).check_names([*options.only, *options.skip])
        self.rules = offered.select(options.only, options.skip)
        self._target_warnings = target.warnings if target else ()
        self.warnings = [*offered.warnings, *self._target_warnings]
        if offered.demands:
            self.warnings.append("`accept`, `reject` and `runner` lines count only with --target")
        self._course = Course(options, self.rules, target)
        self._target = target
        self._runner = target and target.runner
        #: Unlike onnxruntime, such a back end may not read external data.
        self.has_own_runner = bool(target and target.is_advisory)

    def check_unwanted(self, models: Iterable[ir.Model]) -> None:
        """A name in `--without` that neither a rule nor one of the models knows is a wrong call."""
        self._course.check_unwanted(models)

    def log_target_warnings(self) -> None:
        """A library's caller has no other way to learn what was guessed of a list."""
        for warning in self._target_warnings:
            logger.warning("%s", warning)

    def close(self) -> None:
        """End the back end's process. Another run would start it again."""
        if self._runner:
            self._runner.close()

    def run(self, model: ir.Model, inputs: _Inputs = None) -> Report:
        """Rewrite in place. An error means that nothing should be written."""
        if self._request is None:
            return self._run(model, self.options.shapes, inputs)
        from .interface_stage import Editing

        options, course, checked = self.options, self._course, None
        given = options.inputs if inputs is None else inputs
        editing = Editing(model, self._request, course.declared, course.opset_for(model))
        editing.run(keeps_copies=options.verify or given is not None)
        if options.verify or given is not None:
            from .interface_checks import check

            checked = check(editing.stages, options, given)
        editing.stages.clear()
        report = self._run(model, editing.shapes, checked.feed if checked else None)
        if checked and report.verification:
            report.verification = checked.added_to(report.verification)
        return _after(editing.report, report)

    def _run(self, model: ir.Model, shapes: _Shapes, inputs: _Inputs) -> Report:
        options, opset = self.options, self._course.opset_for(model)
        renamed = name_apart(model_nodes(model)) if options.verify else []  # or it could not be run
        backup = copy_of(model) if options.allow_partial and opset is not None else None
        report, verifier = self._rewrite(self._course, model, shapes, inputs)
        if report.unreached and not options.allow_partial:
            raise GoalError(_missed(report))
        if backup and any(map(awaits_move, model_nodes(model))):
            # A model has one opset, and under the new one these nodes would mean something else.
            take_graphs(model, backup)
            unreached = report.unreached
            report, verifier = self._rewrite(self._course.keeping_opset(), model, shapes, inputs)
            report.unreached = list(dict.fromkeys([*unreached, *report.unreached]))
            report.notices.append(
                f"the model keeps its opset, as not all of it can move to {opset}"
            )
        report.notices += renamed
        if report.operators_after["Attention"] > report.operators_before["Attention"]:
            report.notices += attention_notices(model_nodes(model))
        # With a tolerance, the verifier judges outputs alone, and so can judge float16 too.
        if options.float16 and options.tolerance is not None:
            self._halve(model, inputs, report)
        if verifier and options.int32:
            from .int32_stage import verify_narrowed

            report.verification = verify_narrowed(verifier, model, report)
        elif verifier:
            report.verification = verifier.finish(model, report)
        if options.float16 and options.tolerance is None:
            self._halve(model, inputs, report)
        return report

    def _halve(self, model: ir.Model, inputs: _Inputs, report: Report) -> None:
        from .float16_stage import halve

        given = self.options.inputs if inputs is None else inputs
        try:
            halve(model, self.options, self._target, self._course.declared, given, report)
        except GoalError as error:
            if not self.options.allow_partial:
                raise
            report.unreached.append(Unreached("float", "the whole model", str(error)))

    def _rewrite(
        self, course: Course, model: ir.Model, shapes: _Shapes, inputs: _Inputs
    ) -> tuple[Report, Verifier | None]:
        if not shapes:
            verifier = self._verifier(model, inputs)
            return course.run(model, verifier, inputs), verifier
        from ..goals.sizes import Resizing

        options, first = self.options, Report(operators_before=count_operators(model_nodes(model)))
        resizing = Resizing(model, shapes, first, course.declared)
        original = loadable_copy(model) if resizing.needs_trial else None
        verifier = self._resize(resizing, model, inputs, first)
        resized = (
            [loadable_copy(model)]
            if original and (options.has_goal or options.rules or options.texts)
            else []
        )
        report = _after(first, course.run(model, verifier, inputs))
        if original and (options.allow_partial or not report.unreached):
            from .shape_trial import try_new_sizes

            try_new_sizes(original, [model, *resized], resizing.to_vary, report)
        return report, verifier

    def _resize(
        self, resizing: Resizing, model: ir.Model, inputs: _Inputs, report: Report
    ) -> Verifier | None:
        if not (resizing.moves and self.options.verify):
            verifier = self._verifier(model, inputs)
            resizing.loosen(verifier)
        else:
            from ..verify import Verifier

            # No input fits both the original and the result, but the freed model takes either.
            at_old_sizes = Verifier(model, self.options.provider, tolerance=self.options.tolerance)
            resizing.loosen(at_old_sizes)
            freed = at_old_sizes.finish(model, report)
            report.notices.append(
                f"before it was pinned again, the freed model was {freed.verdict}: {freed.summary}"
            )
            verifier = self._verifier(model, inputs)
        resizing.settle()
        return verifier

    def _verifier(self, model: ir.Model, inputs: _Inputs) -> Verifier | None:
        if not self.options.verify:
            return None
        from ..verify import Verifier

        options = self.options
        return Verifier(
            model, options.provider, options.inputs if inputs is None else inputs, options.tolerance
        )


def _after(first: Report, report: Report) -> Report:
    """`report`, with what an earlier step did ahead of its own."""
    report.operators_before = first.operators_before
    report.firings[:0] = first.firings
    report.notices[:0] = first.notices
    report.assumptions = first.assumptions | report.assumptions
    return report


def _load(options: Options) -> list[Rulebook]:
    books = [read(spec, options.allow_python) for spec in options.rules]
    for number, text in enumerate(options.texts, 1):
        name = "-e" if len(options.texts) == 1 else f"-e{number}"
        books.append(read_rule_text(text, name, options.allow_python))
    return books


def _missed(report: Report) -> str:
    unreached = report.unreached
    groups: dict[tuple[str, str], list[str]] = {}
    for item in unreached:
        groups.setdefault((item.operator, item.reason), []).append(item.node)
    lines = [f"the goal is out of reach at {len(unreached)} node{'s' * (len(unreached) > 1)}:"]
    for (operator, reason), nodes in groups.items():
        more = f" and {len(nodes) - _LISTED_NODES} more" if len(nodes) > _LISTED_NODES else ""
        place = f" at {', '.join(nodes[:_LISTED_NODES])}{more}" * any(nodes)
        lines.append(f"  {operator}{place}: {reason}")
    if report.target and report.target.learned:
        lines += ["learned, as a target file:", *(f"  {line}" for line in report.target.learned)]
    return "\n".join(lines)
