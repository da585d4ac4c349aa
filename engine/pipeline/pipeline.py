"""Resolves the options once, and then takes any number of models through the stages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx_ir as ir

from ..deadline import NO_DEADLINE, Deadline
from ..errors import UsageError
from ..graph.traversal import count_operators, model_nodes
from ..loading.packs import is_rule_text
from ..loading.rulebook import Rulebook, as_later_phase, join, read, read_rule_text
from ..loading.ruleset import Rules, book_of
from ..progress import logger
from ..report import Report
from .interface import request_of
from .job import EmitPlace, Job
from .options import Options
from .programs import Programs
from .stages import STAGES

if TYPE_CHECKING:
    from ..backends.targets import Target


class Pipeline:
    def __init__(self, options: Options, given: Sequence[Rules] | None = None) -> None:
        """The rules that are `given` stand in for the packs, paths and texts of the options."""
        self.options = options
        # A mistake in the request is a wrong call, and no fault of a model.
        #: The models that `model(...)` calls, whose files no result may replace.
        self.called = list(request_of(options).models.values()) if options.edits_interface else []
        if options.constants:
            from ..goals.sizes import ConstantChoices

            ConstantChoices(options.constants)  # likewise
        offered = _offered_rules(options, given)
        self._target = target = target_of(options)
        _check_selection(options, offered, target)
        self.rules = offered.select(options.only, options.skip)
        self.warnings = [*offered.warnings, *(target.warnings if target else ())]
        if offered.demands:
            self.warnings.append("`accept`, `reject` and `runner` lines count only with --target")
        self._programs = Programs(options, self.rules, target)
        #: Unlike onnxruntime, such a back end may not read external data.
        self.has_own_runner = bool(target and target.is_advisory)

    def run(
        self,
        model: ir.Model,
        inputs: Mapping[str, np.ndarray] | None = None,
        emit: EmitPlace | None = None,
    ) -> Report:
        """Rewrite in place. An error means that nothing should be written."""
        options, programs = self.options, self._programs
        deadline = Deadline(options.time_limit) if programs.runs_target else NO_DEADLINE
        report = Report()
        if options.edits_interface or options.shapes:  # otherwise the rules' own count will do
            report.operators_before = count_operators(model_nodes(model))
        given = options.inputs if inputs is None else inputs
        if emit is None and options.emit:
            emit = EmitPlace(Path(options.emit))
        with ExitStack() as resources:
            shapes = options.shapes
            Job(options, programs, deadline, model, report, given, shapes, resources, emit).run(
                STAGES
            )
        return report

    @property
    def called_files(self) -> list[Path]:
        return [path for stored in self.called for path in stored.paths]

    def check_unwanted(self, models: Iterable[ir.Model]) -> None:
        """A name in `--without` that neither a rule nor one of the models knows is a wrong call."""
        self._programs.check_unwanted(models)

    def log_target_warnings(self) -> None:
        """A caller of the library has no other way to learn how an operator list was read."""
        for warning in self._target.warnings if self._target else ():
            logger.warning("%s", warning)

    def close(self) -> None:
        """End the back end's process. Another run would start it again."""
        if self._target and self._target.runner:
            self._target.runner.close()


def _offered_rules(options: Options, given: Sequence[Rules] | None) -> Rulebook:
    """The rules that the options ask for or imply, before `--only` and `--skip`."""
    offered = join(
        _load(options) if given is None else [book_of(part, options.allow_python) for part in given]
    )
    if not (options.rules or options.texts or given) and (options.edits or not options.has_goal):
        offered = read("simplify")
    if options.then:
        offered = join([offered, *_later_phases(options)])
    if options.shapes or options.freeze or options.freeze_weights:
        # These passes fold what follows from the new sizes and values, at the start and the end.
        return join([read("simplify/passes"), offered, read("simplify/passes")])
    return offered


def _later_phases(options: Options) -> Iterator[Rulebook]:
    for number, given in enumerate(options.then, 1):
        name = "--then" if len(options.then) == 1 else f"--then{number}"
        if is_rule_text(given):
            yield as_later_phase(read_rule_text(given, name, options.allow_python), name)
        else:
            name = given if isinstance(given, str) else name
            yield as_later_phase(book_of(given, options.allow_python), name)


def _load(options: Options) -> list[Rulebook]:
    books = [read(spec, options.allow_python) for spec in options.rules]
    for number, text in enumerate(options.texts, 1):
        name = "-e" if len(options.texts) == 1 else f"-e{number}"
        books.append(read_rule_text(text, name, options.allow_python))
    return books


def target_of(options: Options) -> Target | None:
    if options.target is None:
        return None
    from ..backends.runners import RunnerSettings
    from ..loading.target_names import open_target

    settings = RunnerSettings(options.runner_python, options.target_options)
    target = open_target(options.target, options.allow_python, settings)
    target.check_opset(options.opset)
    if options.tune and target.runner is None:
        raise UsageError(f"--tune times a model on its back end; {target.notice}")
    if options.emit and target.runner is None:
        raise UsageError(f"--emit keeps the files that a back end ran; {target.notice}")
    return replace(target, allows_fallback=not options.no_fallback)


def _check_selection(options: Options, offered: Rulebook, target: Target | None) -> None:
    """`--only` and `--skip` may also name the rules that a goal draws on."""
    if not (options.only or options.skip):
        return
    books = [offered]
    if options.has_goal:
        books += [read("lower"), read("simplify")]
    if target:
        books += [Rulebook(target.rules), read("respell"), read("fuse"), read("tune")]
    join(books).check_names([*options.only, *options.skip])
