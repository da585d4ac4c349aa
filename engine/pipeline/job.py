"""One model on its way through the stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import onnx_ir as ir

from ..deadline import Deadline
from ..graph.mending import loadable_copy, name_apart
from ..graph.traversal import model_nodes
from ..report import Report
from ..rewriting.driver import Program
from ..rewriting.observer import Observer
from . import wording
from .evidence import FLOAT16, Evidence
from .options import Options
from .programs import Programs

if TYPE_CHECKING:
    from ..harness.inputs.feeds import Given
    from ..harness.reference import Reference
    from ..verify import Verifier

_Evidence = TypeVar("_Evidence", bound=Evidence)


class EmitPlace(NamedTuple):
    """Where `--emit` writes the files of one model, and the files that it must not replace."""

    folder: Path
    protected: Sequence[Path] = ()


class Stage(NamedTuple):
    run: Callable[[Job], Evidence | None]
    when: Callable[[Options], bool] = lambda options: True


@dataclass
class Job:
    options: Options
    programs: Programs
    deadline: Deadline
    model: ir.Model
    report: Report
    #: The user's inputs and `--shape`, under the names that the model has now.
    inputs: Given | None
    shapes: Sequence[tuple[str, Sequence[int | str]]]
    resources: ExitStack  # what lasts until the model is done
    emit: EmitPlace | None = None
    evidence: list[Evidence] = field(default_factory=list)

    #: The model after the edits of its interface and shapes; then a stand-in, if that does not run.
    references: list[Reference] = field(default_factory=list)
    verifier: Verifier | None = None
    unverified_firings: int = 0  # how many of the report's came before the verifier
    float_model: ir.Model | None = None  # for the verifier, the result before float16

    #: The type of 16 bits that the original computes in, if the result computes in float.
    widened: ir.DataType | None = None

    #: The rules and the goal of the present attempt, and who sees them applied.
    program: Program = field(default_factory=lambda: Program(()))
    observer: Observer | None = None

    def run(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            if stage.when(self.options) and (evidence := stage.run(self)):
                self.evidence.append(evidence)
                wording.add_to_report(evidence, self.report)

    def found(self, kind: type[_Evidence]) -> _Evidence | None:
        """The evidence of an earlier stage."""
        return next((item for item in self.evidence if isinstance(item, kind)), None)

    def keep_original(self) -> None:
        """Copy the model before it is rewritten, if a later stage compares with it."""
        options = self.options
        if options.float16 or self.programs.runs_target or (options.verify and not self.verifier):
            self.references.append(self.new_reference(self.model))
        if options.verify and not self.verifier:
            self.start_verifier(self.references[0])

    def start_verifier(self, reference: Reference | None = None) -> Verifier:
        from ..verify import Verifier

        options = self.options
        self.report.notices += name_apart(model_nodes(self.model))  # or it could not be run
        self.unverified_firings = len(self.report.firings)
        self.verifier = Verifier(
            self.model, options.provider, self.inputs, options.tolerance, reference
        )
        return self.verifier

    def verified_report(self) -> Report:
        """The report, with only the firings that the verifier answers for."""
        firings = self.report.firings[self.unverified_firings :]
        if self.float_model:
            firings = [firing for firing in firings if firing.rule != FLOAT16]
        return replace(self.report, firings=firings)

    def reference_for(self, rewritten: ir.Model) -> Reference:
        """The original. If onnxruntime runs only the rewritten model, that stands in for it."""
        if len(self.references) == 1 and not self.references[0].runs:
            stand_in = self.new_reference(rewritten)
            self.references.append(stand_in if stand_in.runs else self.references[0])
        return self.references[-1]

    def new_reference(self, model: ir.Model) -> Reference:
        from ..harness.executor import Executor
        from ..harness.reference import Reference

        return Reference(Executor(loadable_copy(model), "cpu", self.options.provider), self.inputs)
