"""`rewrite diagnose`: what a back end fails on."""

from pathlib import Path
from typing import Any

import click

from ..phrases import counted
from ..pipeline.options import Options
from . import exits, options, terminal


@click.command("diagnose")
@click.argument("model")
@click.option("--target", required=True, metavar="NAME_OR_FILE", help="The back end.")
@options.target_options
@options.runner_python
@options.no_fallback
@options.save(help="Save each smallest failing model there.")
@options.inputs
@options.tolerance
@options.time_limit
@options.no_python
@options.as_json
def command(model: str, folder: Path | None, as_json: bool, **settings: Any) -> None:
    """Name each node of MODEL that a back end fails on, and change nothing."""
    from ..pipeline.pipeline import target_of
    from ..tools.diagnose import Examination, save
    from .reading import read_model

    given = Options(**settings)
    opened = target_of(given)
    assert opened is not None
    for warning in opened.warnings:
        terminal.warn(warning)
    examination, count = Examination(read_model(Path(model)), opened), 0
    findings = examination.findings(given)
    for count, finding in enumerate(findings, 1):
        saved = None
        if folder is not None:
            exits.begin_writing()
            saved = save(finding, folder, count)
        if as_json:
            record = {
                "operator": finding.operator,
                "node": finding.node,
                "after": finding.predecessors,
            }
            terminal.say_json(record | finding.failure._asdict() | {"saved": saved and str(saved)})
            continue
        place = f" at {finding.node}" if finding.node else ""
        after = f", after {', '.join(finding.predecessors[-3:])}" if finding.predecessors else ""
        terminal.say(terminal.plain(f"{finding.operator}{place}{after}"), bold=True)
        terminal.say(terminal.plain(f"  {finding.failure}"))
        if saved:
            terminal.say(terminal.plain(f"  saved in {saved}"))
    for notice in examination.notices:
        terminal.warn(notice)
    if not as_json:
        clean = "runs the model right" if examination.ran else "rejects nothing"
        outcome = f"fails at {counted(count, 'place')}" if count else clean
        terminal.say(terminal.plain(f"{opened.name} {outcome}"))
    if count:
        click.get_current_context().exit(1)
