"""What a target fails on in a model, and each smallest failing model for a bug report."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..backends.targets import Target
from ..deadline import Deadline, OutOfTime
from ..errors import GoalError, ModelError
from ..goals.goal import is_judged
from ..graph.body import opsets_of
from ..graph.mending import loadable_copy
from ..graph.traversal import label, operator_name
from ..harness.arrays import Values
from ..harness.executor import Executor
from ..harness.inputs.feeds import Given
from ..harness.reference import Reference
from ..phrases import listed
from ..pipeline.options import Options
from ..pipeline.rewriting import oracle_for
from ..rewriting.driver import Program
from ..rewriting.worklist import Rewriter
from ..search.cases import TestCase
from ..search.diagnosis import Diagnosis
from ..search.oracle import Failure, Oracle, Passed
from ..search.reducer import Reducer
from ..search.samples import expectations
from ..storage import write_scratch


@dataclass(frozen=True)
class Finding:
    operator: str
    node: str
    failure: Failure
    predecessors: tuple[str, ...] = ()  # the nodes before it, without which it runs
    piece: TestCase | None = None


@dataclass
class Examination:
    """`notices` are complete once the findings have been taken."""

    model: ir.Model
    target: Target
    notices: list[str] = field(default_factory=list)
    ran: bool = False

    def findings(self, options: Options) -> Iterator[Finding]:
        target = self.target
        if not target.is_advisory:
            yield from self._on_paper()
        try:
            if target.runner:
                oracle = oracle_for(target.runner, options, Deadline(options.time_limit))
                with closing(oracle):
                    yield from self._by_running(oracle, options.inputs)
        except OutOfTime as error:
            raise GoalError(f"the diagnosis is not complete: {error}") from None
        self.notices += [target.notice] if target.notice else []

    def _on_paper(self) -> list[Finding]:
        target, opset = self.target, opsets_of(self.model.graph).get("")
        found: dict[tuple[str, str], Finding] = {}
        undecided = []

        def judge(rewriter: Rewriter) -> None:
            body = rewriter.body
            for node in (node for node in body.nodes() if is_judged(node, body)):
                place = operator_name(node), label(node)
                objection = target.objection(node, body)
                if objection and not objection.falls_back:
                    failure = Failure("rejected", objection.reason)
                    found[place] = Finding(*place, failure, _named(objection.predecessors))
                elif why_undecided := target.why_undecided(node, body):
                    undecided.append(f"at {label(node)}, {why_undecided}")

        Program([]).run(loadable_copy(self.model), settled=judge)
        if undecided:
            self.notices.append(f"{len(undecided)} of its nodes may fail; {undecided[0]}")
        if target.opset_for(opset) is None:
            return list(found.values())
        failure = Failure("rejected", f"{target.name} does not accept opset {opset}")
        return [Finding("the model", "", failure), *found.values()]

    def _by_running(self, oracle: Oracle, inputs: Given | None) -> Iterator[Finding]:
        reference = Reference(Executor(loadable_copy(self.model)), inputs)
        found = expectations(reference, oracle)
        if not found or (found[0].expected is None and inputs is None and self.target.is_advisory):
            problem = "onnxruntime does not run the model on generated inputs; give --inputs"
            raise GoalError(f"{problem} ({reference.failure})")
        if found[0].expected is None and self.target.is_advisory and not reference.load_error:
            raise GoalError(f"the model does not take these inputs: {reference.failure}")
        if found[0].expected is None:
            self.notices.append("onnxruntime does not run the model, so not all was compared")
        diagnosis = Diagnosis(Reducer(oracle))
        for fault in diagnosis.faults(self.model, found):
            node, predecessors = fault.node, _named(fault.nodes[:-1])
            yield Finding(
                operator_name(node), label(node), fault.failure, predecessors, fault.piece
            )
        if isinstance(answer := diagnosis.answer, Failure):
            yield Finding("the model", "", answer)
        elif answer and answer.on_cpu:
            self.notices.append(f"it leaves {listed(answer.on_cpu, 20)} to the CPU")
        self.ran = not (isinstance(answer, Passed) and answer.only_compiled)
        if not self.ran:
            self.notices.append("the back end only compiled the model")
            yield from self._on_paper()
        if diagnosis.untried:
            self.notices.append(f"{diagnosis.untried} nodes could not be run without a failing one")


def _named(nodes: Iterable[ir.Node]) -> tuple[str, ...]:
    return tuple(f"{operator_name(node)} at {label(node)}" for node in nodes)


def save(finding: Finding, parent: Path, number: int) -> Path | None:
    """A folder with the piece, its inputs and the back end's message."""
    if finding.piece is None:
        return None
    folder = parent / f"{number:02}-{re.sub(r'[^A-Za-z0-9_.]', '_', finding.operator)[:60]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_scratch(finding.piece.model, folder).replace(folder / "model.onnx")
        _save_arrays(finding.piece.feed, folder / "inputs.npz")
        (folder / "failure.txt").write_text(f"{finding.failure}\n", encoding="utf-8")
    except OSError as error:
        raise ModelError(f"cannot write in {folder}: {error.strerror}") from None
    return folder


def _save_arrays(feed: Values, path: Path) -> None:
    """`numpy.savez` takes the names as keywords, and so cannot store one called `file`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in feed.items():
            members = (
                {f"{name}.{i}": x for i, x in enumerate(array)}
                if type(array) is list
                else {name: array}
            )
            for key, member in members.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                    np.save(file, member.astype(str) if member.dtype == object else member)
