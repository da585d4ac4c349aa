"""The stage of `--emit`: keeps the files that the back end ran, and describes how to feed them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from ..backends.failures import CannotRun
from ..backends.scratch import temporary_folder
from ..deadline import Deadline
from ..errors import GoalError, ModelError
from ..report import Emitted, EmittedTensor
from ..storage import atomic, write_scratch
from ..storage.regions import NamedFile, Region
from .evidence import NothingEmitted, Rewritten
from .job import EmitPlace, Job

if TYPE_CHECKING:
    from ..search.driver import RanRight

_DESCRIPTION = "interface.json"
_ONNX_FILE = "checked.onnx"  # for a back end that loads ONNX itself


def emit(job: Job) -> Emitted | NothingEmitted:
    from ..search.driver import RanRight

    rewritten = job.found(Rewritten)
    assert rewritten is not None and job.emit is not None
    if not isinstance(result := rewritten.search, RanRight):
        return NothingEmitted()
    with temporary_folder() as staged:
        said = _export(result, staged, job.options.time_limit)
        if said is None:
            write_scratch(result.attempt.model, staged).replace(staged / _ONNX_FILE)
            said = {"notes": "The back end loads this ONNX file itself."}
        graph = result.attempt.model.graph
        inputs = [value for value in graph.inputs if not value.is_initializer()]
        files = sorted(path.relative_to(staged) for path in staged.rglob("*") if path.is_file())
        if not files:
            raise GoalError("the runner's `export` wrote no file")
        emitted = Emitted(
            str(job.emit.folder),
            tuple(map(str, files)),
            _tensors(inputs, said.get("inputs", ())),
            _tensors(graph.outputs, said.get("outputs", ())),
            str(said.get("notes", "")),
        )
        description = {key: value for key, value in asdict(emitted).items() if key != "folder"}
        (staged / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n", "utf-8")
        _publish(staged, [*files, Path(_DESCRIPTION)], job.emit)
    return emitted


def _export(result: RanRight, folder: Path, seconds: float) -> dict[str, Any] | None:
    """The build that is exported has just been judged, even if the search tried others since."""
    acceptance, oracle = result.acceptance, result.acceptance.oracle
    oracle.deadline = Deadline(seconds)
    if failed := acceptance.failure_of(result.attempt):
        raise GoalError(f"the model ran right once, but not for --emit ({failed[1]})")
    try:
        return oracle.export(result.attempt.on(acceptance.samples[0].feed), folder)
    except CannotRun as error:
        raise GoalError(f"the model runs right, but the runner's `export` fails: {error}") from None


def _tensors(
    values: Sequence[ir.Value], said: Sequence[Mapping[str, Any]]
) -> tuple[EmittedTensor, ...]:
    """Each is as in the ONNX model, except for what the runner says of it."""
    tensors = []
    for position, value in enumerate(values):
        own = said[position] if position < len(said) else {}
        shape = own.get("shape", value.shape)
        tensors.append(
            EmittedTensor(
                onnx_name=str(value.name),
                name=str(own.get("name", value.name)),
                position=int(own.get("position", position)),
                type=str(own.get("type", value.dtype.numpy().name if value.dtype else "")),
                shape=None if shape is None else tuple(map(_size, shape)),
                layout=str(own.get("layout", "as in ONNX")),
            )
        )
    return tuple(tensors)


def _size(size: Any) -> int | str:
    return str(size.value or "?") if isinstance(size, ir.SymbolicDim) else int(size)


def _publish(staged: Path, files: Sequence[Path], place: EmitPlace) -> None:
    protected = {path.resolve() for path in place.protected}
    for name in files:
        if (place.folder / name).resolve() in protected:
            raise ModelError(f"--emit would replace {place.folder / name}; give another folder")
    try:
        for name in files:
            (place.folder / name).parent.mkdir(parents=True, exist_ok=True)
            source = NamedFile.at(staged / name)
            atomic.write([Region(source, 0, source.size)], place.folder / name)
    except OSError as error:
        raise ModelError(f"cannot write in {place.folder}: {error.strerror}") from None
