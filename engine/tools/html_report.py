"""One self-contained page about a run. It has no scripts and loads nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from html import escape
from typing import TYPE_CHECKING

from ..errors import ModelError
from ..report import Report, plain
from .drawing import draw

if TYPE_CHECKING:
    from ..compare import ComparisonResult
    from ..jobs.batch import FileResult

_LISTED = 50  # skipped or unreached nodes for one model
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>onnx-rules report</title>
<style>
:root { color-scheme: light dark; --line: #8886; --good: #1a7f37; --bad: #cf222e; --mind: #b07500; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
section { border-top: 2px solid var(--line); margin-top: 2rem; }
h2, td, p, summary { overflow-wrap: anywhere; }
table { border-collapse: collapse; }
th, td { border-bottom: 1px solid var(--line); padding: .15rem 1.2rem .15rem 0; text-align: left; }
.columns { display: flex; flex-wrap: wrap; gap: 0 3rem; align-items: start; }
.columns > div:last-child { flex: 1 1 30rem; min-width: 0; }
.good { color: var(--good); } .bad { color: var(--bad); white-space: pre-wrap; }
.mind { color: var(--mind); }
summary { cursor: pointer; } .site { display: flex; overflow-x: auto; gap: 1rem; }
figure { margin: .5rem 0; text-align: center; } figcaption { opacity: .7; }
svg text { font: 12px monospace; text-anchor: middle; fill: CanvasText; }
svg path { fill: none; stroke: #888; } svg rect { fill: Canvas; stroke: var(--line); }
svg .operator rect { fill: color-mix(in srgb, #3b82f6 20%, Canvas); stroke: #3b82f6; }
</style>
<h1>onnx-rules report</h1>
"""


def html_report(results: Sequence[FileResult]) -> str:
    ordered = sorted(results, key=lambda result: result.source)
    rows = (
        f'<tr><td><a href="#model{number}">{_text(result.source)}</a>'
        f"<td>{_nodes(result.report)}<td>{_verdict(result, brief=True)}"
        for number, result in enumerate(ordered)
    )
    overview = f"<table><tr><th>Model<th>Nodes<th>Result{''.join(rows)}</table>"
    return _HEAD + overview + "\n".join(map(_section, range(len(ordered)), ordered)) + "</html>\n"


def html_comparison(a: str, b: str, outcome: ComparisonResult) -> str:
    tone = {"agree": "good", "differ": "bad"}.get(outcome.verdict, "mind")
    lines = [(tone, f"{outcome.verdict}: {outcome.summary}")]
    lines += [("bad", str(line)) for line in (outcome.parting, *outcome.interface) if line]
    lines += [("mind", note) for note in outcome.notes]
    outputs = [
        (o.name, "" if o.deviation is None else f"{o.deviation:.1e}", o.difference or "agrees")
        for o in outcome.outputs
    ]
    totals = ("all", *(counts.total() for counts in outcome.operators))
    parts = [
        f"<h2>A is {_text(a)}, B is {_text(b)}</h2>",
        *(f'<p class="{tone}">{_text(line)}</p>' for tone, line in lines),
        (
            f"<h3>Outputs</h3>{_table(('Output', 'Deviation', 'Result'), outputs)}"
            if outputs
            else ""
        ),
        f"<h3>Operators</h3>{_table(('Operator', 'A', 'B'), [totals, *outcome.counts])}",
    ]
    return f"{_HEAD}{''.join(parts)}</html>\n"


def _text(value: object) -> str:
    return escape(plain(value))


def _error(error: object) -> str:
    """A ModelError is one line, which may hold names. The others are laid out in lines."""
    lines = [error] if isinstance(error, ModelError) else str(error).split("\n")
    return "\n".join(map(_text, lines))


def _nodes(report: Report | None) -> str:
    return f"{report.nodes_before} \u2192 {report.nodes_after}" if report else ""


def _verdict(result: FileResult, brief: bool) -> str:
    if result.report is None:
        return f'<span class="bad">{"failed" if brief else _error(result.error)}</span>'
    report, good = result.report, '<span class="good">{}</span>'.format
    parts = []
    if (run := report.target) and run.ran_right:
        summary = "" if brief else f": {_text(run.summary)}"
        verb = "compiles" if run.only_compiled else "runs"
        parts.append(good(f"{verb} on {_text(run.name)}{summary}"))
    if report.float16:
        parts.append(good("measured in float16" if brief else _text(report.float16.summary)))
    if verification := report.verification:
        verdict = verification.verdict + ("" if brief else f": {_text(verification.summary)}")
        parts.append(good(verdict) if verification.verdict == "verified" else verdict)
    missed = ['<span class="bad">misses its goal</span>'] if report.unreached else []
    return "; ".join([*missed, *(parts or ["not verified"])])


def _section(number: int, result: FileResult) -> str:
    parts = [f"<h2>{_text(result.source)}</h2><p>{_verdict(result, brief=False)}</p>"]
    if report := result.report:
        notes = [f"{rule}: {text}" for rule, text in report.assumptions.items()] + report.notices
        parts += (f'<p class="mind">{_text(note)}</p>' for note in notes)
        if report.target and report.target.learned:
            parts.append(f"<pre>{'<br>'.join(map(_text, report.target.learned))}</pre>")
        parts.append(
            f'<div class="columns"><div>{_operators(report)}</div><div>{_rules(report)}</div></div>'
        )
        unreached = [(u.operator, u.node, u.reason) for u in report.unreached]
        parts.append(_listing("In the way of the goal", ("Operator", "Node", "Reason"), unreached))
        kept = list(map(astuple, report.float16.kept if report.float16 else ()))
        parts.append(_listing("Kept in float", ("Operator", "Node", "Reason"), kept))
        skipped = [(skip.rule, skip.node, skip.reason) for skip in report.skipped]
        parts.append(_listing("Matched and not applied", ("Rule", "Node", "Reason"), skipped))
    return f'<section id="model{number}">{"".join(parts)}</section>'


def _operators(report: Report) -> str:
    before, after = report.operators_before, report.operators_after
    names = sorted(before | after, key=lambda name: (-abs(after[name] - before[name]), name))
    rows = [("all", before.total(), after.total()), *((n, before[n], after[n]) for n in names)]
    return "<h3>Operators</h3>" + _table(("Operator", "Before", "After"), rows)


def _rules(report: Report) -> str:
    parts = ["<h3>Rules that fired</h3>" if report.firings else "<h3>No rule fired</h3>"]
    for index, (rule, count) in enumerate(report.fired.most_common()):
        title = f"<b>{_text(rule)}</b> \u00d7 {count}"
        sketch = report._sketches.get(rule)
        if sketch is None:
            parts.append(f"<div>{title}</div>")
            continue
        figures = (
            f"<figure><figcaption>{side}</figcaption>{draw(boxes, f'{rule}, {side}')}</figure>"
            for side, boxes in (("before", sketch.before), ("after", sketch.after))
        )
        parts.append(
            f"<details{' open' if index == 0 else ''}>"
            f"<summary>{title}, first at {_text(sketch.node)}"
            f'</summary><div class="site">{"".join(figures)}</div></details>'
        )
    return "".join(parts)


def _listing(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    if not rows:
        return ""
    more = f"<p>and {len(rows) - _LISTED} more</p>" if len(rows) > _LISTED else ""
    table = _table(header, rows[:_LISTED])
    return f"<details><summary>{title}: {len(rows)}</summary>{table}{more}</details>"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ("<tr>" + "".join(f"<td>{_text(cell)}" for cell in row) for row in rows)
    return f"<table><tr>{''.join(f'<th>{title}' for title in header)}{''.join(lines)}</table>"
