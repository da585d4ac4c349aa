"""`rewrite compare`: do two models agree, and where do they first part?"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import UsageError, plain_error
from ..pipeline.options import Options
from . import options
from .pages import write_page
from .terminal import plain, say, say_json

if TYPE_CHECKING:
    from ..compare import ComparisonResult


@click.command("compare")
@click.argument("a")
@click.argument("b")
@options.tolerance
@options.inputs
@options.provider
@options.as_json
@options.page
def command(a: str, b: str, as_json: bool, page: str | None, **settings: Any) -> None:
    """Say how model B differs from model A, and where they first part."""
    given = Options(**settings)

    from ..compare import compare_models
    from .reading import read_model

    try:
        models = read_model(Path(a)), read_model(Path(b))
        outcome = compare_models(*models, given.provider, settings["inputs"], given.tolerance)
    except Exception as error:
        if as_json and not isinstance(error, UsageError):
            say_json({"a": a, "b": b, "ok": False, "error": str(plain_error(error))})
        raise
    if as_json:
        say_json({"a": a, "b": b} | _record(outcome))
    else:
        _show(a, b, outcome)
    if page is not None:
        from ..tools.html_report import html_comparison

        write_page(html_comparison(a, b, outcome), Path(page))
    if outcome.verdict != "agree":
        click.get_current_context().exit(1)


def _record(outcome: ComparisonResult) -> dict[str, object]:
    return {
        "ok": outcome.verdict == "agree",
        "error": None,
        "verdict": outcome.verdict,
        "summary": outcome.summary,
        "interface": outcome.interface,
        "notices": outcome.notes,
        "nodes": [counts.total() for counts in outcome.operators],
        "operators": {name: [a, b] for name, a, b in outcome.counts},
        "outputs": [asdict(output) for output in outcome.outputs],
        "parting": outcome.parting and asdict(outcome.parting),
    }


def _show(a: str, b: str, outcome: ComparisonResult) -> None:
    nodes = [counts.total() for counts in outcome.operators]
    say(plain(f"A is {a}, B is {b}: {nodes[0]} -> {nodes[1]} nodes"), bold=True)
    for name, before, after in outcome.counts:
        if before != after:
            say(plain(f"  {before:>5} -> {after:<5} {name}"))
    for note in outcome.notes:
        say(plain(f"  note: {note}"), color="yellow")
    for line in outcome.interface:
        say(plain(f"  {line}"), color="red")
    for output in outcome.outputs:
        say(plain(f"  {output}"), color="red" if output.difference else None)
    if outcome.parting:
        say(plain(f"  {outcome.parting}"), color="red")
    color = {"agree": "green", "differ": "red"}.get(outcome.verdict, "yellow")
    say(plain(f"{outcome.verdict}: {outcome.summary}"), color=color)
