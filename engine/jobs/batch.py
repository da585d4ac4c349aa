"""Rewrites model files, here or through an executor. A model that fails fails alone."""

import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, as_completed
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import onnx_ir as ir

from .. import progress, storage
from ..errors import ModelError, RewriteError, UsageError, plain_error
from ..loading.packs import is_pack, is_rule_text
from ..loading.ruleset import Rules
from ..pipeline.job import EmitPlace
from ..pipeline.options import Keywords, Options
from ..pipeline.pipeline import Pipeline
from ..report import Report
from .batch_plan import (
    StrPath,
    Task,
    check_spared,
    plan,
    plan_others,
    unsearched_links,
    with_emit_folders,
)


@dataclass(frozen=True)
class FileResult:
    """What became of one model. Either `report` or `error` is set."""

    source: Path
    destination: Path | None  # None if nothing was written
    report: Report | None = None
    error: RewriteError | None = None

    @property
    def ok(self) -> bool:
        """Whether the model was rewritten and met its goal."""
        return self.report is not None and not self.report.unreached


def rewrite_files(
    paths: StrPath | Sequence[StrPath],
    output: StrPath | None = None,
    *,
    rules: StrPath | Sequence[StrPath] = (),
    copy_others: bool = False,
    in_place: bool = False,
    dry_run: bool = False,
    executor: Executor | None = None,
    **keywords: Unpack[Keywords],
) -> list[FileResult]:
    """Rewrite model files and folders of them into `output`; one result a model, in order.

    `rules` are packs and paths. The workers of `executor` must see the same files as the caller.
    A wrong call or rule file raises; what is wrong with a model is in its result.
    """
    options = Options.of_call(keywords, _strings(rules))
    for phase in options.then:
        _listed(phase)
    tasks = plan(_strings(paths), output, in_place, dry_run, copy_others)
    tasks = with_emit_folders(tasks, _strings(paths), options.emit)
    rest = plan_others(_strings(paths), output, tasks, copy_others)
    with closing(Pipeline(options)) as pipeline:
        pipeline.log_target_warnings()
        check_spared(pipeline.called_files, [*tasks, *(rest if copy_others else ())])
        pipeline.check_unwanted(readable_models(tasks))
        done = {task: rewrite_file(pipeline, task) for task in tasks if executor is None}
    done |= {} if executor is None else dict(run_on(executor, options, tasks))
    results = [done[task] for task in tasks]
    notice, failures = settle_others(rest, tasks, copy_others)
    links = unsearched_links(_strings(paths), output, copy_others)
    if reports := [result.report for result in results if result.report]:
        reports[-1].notices += filter(None, [links, notice])
    return results + failures


def settle_others(
    rest: Sequence[Task], tasks: Sequence[Task], copies: bool
) -> tuple[str | None, list[FileResult]]:
    if not rest:
        return None, []
    from .others import settle

    notice, failures = settle(rest, tasks, copies)
    return notice, [_failed(*failure) for failure in failures]


def readable_models(tasks: Sequence[Task]) -> Iterator[ir.Model]:
    """What is wrong with the other files is told when their turn comes."""
    for task in tasks:
        with suppress(RewriteError):
            yield storage.load(task.source).model


def rewrite_file(pipeline: Pipeline, task: Task) -> FileResult:
    try:
        stored = replace(storage.load(task.source), parts=pipeline.called)
        with progress.about(task.source.name):
            report = pipeline.run(stored.model, emit=_emit_place(task, stored))
        one_file = report.target is not None and pipeline.has_own_runner
        if task.destination is not None:
            report.notices += storage.save(stored, task.destination, one_file)
    except Exception as error:
        return _failed(task, error)
    return FileResult(task.source, task.destination, report)


def _emit_place(task: Task, stored: storage.StoredModel) -> EmitPlace | None:
    if task.emit is None:
        return None
    return EmitPlace(task.emit, [task.source, task.destination or task.source, *stored.paths])


def run_on(
    executor: Executor, options: Options, tasks: Sequence[Task]
) -> Iterator[tuple[Task, FileResult]]:
    """Yield each task with its result as it ends."""
    options, call = _with_absolute_paths(options), os.urandom(16).hex()
    futures: dict[Future[FileResult], Task] = {}
    try:
        for task in tasks:
            destination = task.destination and task.destination.absolute()
            absolute = Task(task.source.absolute(), destination, task.emit and task.emit.absolute())
            futures[executor.submit(_work, options, call, absolute)] = task
        for future in as_completed(futures):
            task = futures[future]
            try:
                result = future.result()
            except Exception as error:
                cause = str(error) or type(error).__name__
                result = _failed(task, ModelError(f"its worker failed: {cause}"))
            written = result.destination and task.destination
            yield task, replace(result, source=task.source, destination=written)
    finally:
        for future in futures:
            future.cancel()


_worker = threading.local()


def _work(options: Options, call: str, task: Task) -> FileResult:
    """Rules are loaded once a call: they may have changed since a worker's last one."""
    try:
        if getattr(_worker, "call", None) != call:
            if hasattr(_worker, "pipeline"):
                _worker.pipeline.close()
            _worker.pipeline = Pipeline(options)
            _worker.call = call
    except Exception as error:
        return _failed(task, error)
    return rewrite_file(_worker.pipeline, task)


def _failed(task: Task, error: Exception) -> FileResult:
    return FileResult(task.source, None, error=plain_error(error))


def _with_absolute_paths(options: Options) -> Options:
    """A worker may have another working folder."""
    from ..loading.target_names import is_shipped  # it brings all back ends along

    target = options.target
    if target is not None and not is_shipped(target):
        target = os.path.abspath(target)
    return replace(
        options,
        rules=tuple(map(_located, options.rules)),
        then=tuple(
            x if is_rule_text(x) else tuple(map(_located, _listed(x))) for x in options.then
        ),
        target=target,
        working_folder=os.getcwd(),
        runner_python=options.runner_python and _found(options.runner_python),
        inputs=os.path.abspath(options.inputs)
        if isinstance(options.inputs, str)
        else options.inputs,
    )


def _located(spec: StrPath) -> str:
    return str(spec) if is_pack(spec) else os.path.abspath(spec)


def _listed(rules: Rules) -> list[StrPath]:
    """A worker loads the rules anew, so it needs their names."""
    if isinstance(rules, str | os.PathLike):
        return [rules]
    if not isinstance(rules, list | tuple):
        raise UsageError(f"expected names or paths, not a {type(rules).__name__}")
    return [spec for part in rules for spec in _listed(part)]


def _found(program: str) -> str:
    return os.path.abspath(shutil.which(program) or program)


def _strings(items: StrPath | Sequence[StrPath]) -> tuple[str, ...]:
    if isinstance(items, str | os.PathLike):
        return (os.fspath(items),)
    try:
        return tuple(os.fspath(item) for item in items)
    except TypeError as error:
        raise UsageError(f"expected names or paths: {error}") from error
