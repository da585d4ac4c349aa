"""What `rewrite apply` prints about each model, for people or as JSON."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING

from ..errors import ModelError
from ..phrases import counted, listed
from ..report import Emitted, Kept, Report
from .terminal import complain, plain, say, say_json, show_progress

if TYPE_CHECKING:
    from ..jobs.batch import FileResult

_SHOWN = 5  # groups of skipped or unreached nodes


def show(result: FileResult, as_json: bool) -> None:
    if as_json:
        say_json(_record(result))
    elif result.report is not None:
        _show_report(result, result.report)
    if result.error is not None:
        cause = plain(result.error) if isinstance(result.error, ModelError) else str(result.error)
        complain(f"{plain(result.source)}: {cause}")


def show_total(results: Sequence[FileResult]) -> None:
    failed = sum(not result.ok for result in results)
    written = sum(result.destination is not None for result in results)
    say(f"\n{len(results)} models: {written} written, {failed} failed", bold=True)


def _show_report(result: FileResult, report: Report) -> None:
    where = {None: " (dry run)", result.source: ""}.get(
        result.destination, f" -> {result.destination}"
    )
    say(
        plain(f"{result.source}{where}: {report.nodes_before} -> {report.nodes_after} nodes"),
        bold=True,
    )
    for rule, count in report.fired.most_common():
        say(plain(f"  {count:>5}  {rule}"))
    if not report.firings:
        say("  no rule fired")
    for rule, assumption in report.assumptions.items():
        say(plain(f"  {rule}: {assumption}"), color="yellow")
    for notice in report.notices:
        say(plain(f"  note: {notice}"), color="yellow")
    for line in _grouped("skipped", [(s.rule, s.node, s.reason) for s in report.skipped]):
        say(line)
    for line in _grouped("still has", [(u.operator, u.node, u.reason) for u in report.unreached]):
        say(line, color="red")
    for line in _grouped(
        "the CPU runs", [(u.operator, u.node, u.reason) for u in report.fallbacks]
    ):
        say(line, color="yellow")
    for line in _grouped("unsure of", [(u.operator, u.node, u.reason) for u in report.undecided]):
        say(line, color="yellow")
    if half := report.float16:
        for line in _kept(half.kept):
            say(line)
        say(plain(f"  {half.summary}"), color="green")
    if run := report.target:
        if run.learned:
            say("  learned, as a target file:")
            say("\n".join(f"    {plain(line)}" for line in run.learned))
        where = " ".join(filter(None, [run.name, run.version]))
        say(plain(f"  on {where}: {run.summary}"), color="green" if run.ran_right else "red")
        if run.on_cpu:
            nodes, names = counted(len(run.on_cpu), "node"), listed(run.on_cpu, _SHOWN)
            say(plain(f"  it leaves {nodes} to the CPU: {names}"), color="yellow")
    if report.tuned:
        say(f"  tuned: {report.tuned.summary}", color="green")
    if report.emitted:
        say("\n".join(map(plain, _emitted(report.emitted))))
    if report.verification is None:
        if not (run or half):
            say("  not verified; --verify compares it with the original")
    else:
        verdict, summary = report.verification.verdict, report.verification.summary
        say(plain(f"  {verdict}: {summary}"), color="green" if verdict == "verified" else "yellow")


def _emitted(emitted: Emitted) -> Iterator[str]:
    files = listed(emitted.files, _SHOWN)
    yield f"  emitted {files} in {emitted.folder}; interface.json there says how to feed it"
    for role, tensors in (("input", emitted.inputs), ("output", emitted.outputs)):
        for tensor in tensors[:_SHOWN]:
            was = "" if tensor.name == tensor.onnx_name else f" (was {tensor.onnx_name})"
            shape = "" if tensor.shape is None else f"[{','.join(map(str, tensor.shape))}]"
            kind = f"{tensor.type}{shape}, layout {tensor.layout}"
            yield f"    {role} {tensor.position}: {tensor.name}{was}, {kind}"
        if tensors[_SHOWN:]:
            yield f"    and {counted(len(tensors) - _SHOWN, f'more {role}')}"
    if emitted.notes:
        yield f"    {emitted.notes}"


def _grouped(title: str, entries: list[tuple[str, str, str]]) -> Iterator[str]:
    """One line for each subject and reason, with the first of its nodes."""
    groups = defaultdict(list)
    for subject, node, reason in entries:
        groups[subject, reason].append(node)
    largest = sorted(groups.items(), key=lambda group: -len(group[1]))
    for (subject, reason), nodes in largest[:_SHOWN]:
        others = f" and {len(nodes) - 1} more" if nodes[1:] else ""
        yield plain(f"  {title} {subject} at {nodes[0] or 'an unnamed node'}{others}: {reason}")
    if rest := sum(len(nodes) for _, nodes in largest[_SHOWN:]):
        yield f"  {title} {rest} more; --json lists them"


def _kept(kept: Sequence[Kept]) -> Iterator[str]:
    """One line for each reason, with its operators and the first of its nodes."""
    groups = defaultdict(list)
    for item in kept:
        groups[item.reason].append(item)
    for reason, items in groups.items():
        counts = Counter(item.operator for item in items).most_common()
        first = [f"{count} {operator}" for operator, count in counts[:_SHOWN]]
        operators = ", ".join(first + (["..."] if len(counts) > _SHOWN else []))
        yield plain(f"  kept in float {operators}, first at {items[0].node}: {reason}")


def _record(result: FileResult) -> dict[str, object]:
    record: dict[str, object] = {
        "source": str(result.source),
        "destination": result.destination and str(result.destination),
        "ok": result.ok,
        "error": result.error and str(result.error),
    }
    if (report := result.report) is None:
        return record
    record |= {
        "nodes_before": report.nodes_before,
        "nodes_after": report.nodes_after,
        "fired": dict(report.fired),
        "assumptions": report.assumptions,
        "notices": report.notices,
        "skipped": [asdict(skip) for skip in report.skipped],
        "unreached": [asdict(node) for node in report.unreached],
        "verification": report.verification and asdict(report.verification),
    }
    if report.fallbacks:
        record["fallbacks"] = [asdict(node) for node in report.fallbacks]
    if report.undecided:
        record["undecided"] = [asdict(node) for node in report.undecided]
    if report.float16:
        record["float16"] = asdict(report.float16)
    if report.target:
        record["target"] = asdict(report.target)
    if report.tuned:
        record["tuned"] = asdict(report.tuned)
    if report.emitted:
        record["emitted"] = asdict(report.emitted)
    return record


@contextmanager
def progress(total: int, as_json: bool) -> Iterator[Callable[[FileResult], None]]:
    """Give a function that shows a result; on a terminal, above a progress bar."""
    if as_json or not sys.stderr.isatty():
        yield lambda result: show(result, as_json)
        return
    from rich import progress as bars
    from rich.console import Console

    bar = bars.Progress(
        bars.SpinnerColumn(),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    counter = bar.add_task("", total=total)

    def advance(result: FileResult) -> None:
        bar.stop()
        show(result, as_json)
        bar.advance(counter)
        bar.start()

    def above(line: str) -> None:
        bar.console.print(line, markup=False, highlight=False, emoji=False)

    show_progress(above)
    try:
        with bar:
            yield advance
    finally:
        show_progress()
