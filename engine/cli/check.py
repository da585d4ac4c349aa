"""`rewrite check`: test rules against the runtime.

A kernel may end its process on odd arguments, so rules are always checked in workers. This
process only prints, and never imports onnx.
"""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..checking.verdict import Verdict
from ..errors import UsageError
from . import exits, options, terminal
from .process import usable_cores
from .workers import Workers

if TYPE_CHECKING:
    from onnx_rules.dsl.rules import Rule

    from ..checking.checker import Prover

_COLORS = dict.fromkeys(("proved", "tested", "passed"), "green") | {
    "refuted": "red",
    "unchecked": "yellow",
    "error": "red",
}


@dataclass(frozen=True)
class _Request:
    specs: tuple[str, ...]
    allow_python: bool
    provider: str
    prove: bool


@click.command("check")
@click.argument("rules", nargs=-1, required=True)
@click.option("--only", multiple=True, metavar="NAME", help="Check this rule. May be repeated.")
@click.option("--prove", is_flag=True, help="Also try to prove each rule that passes, with z3.")
@options.provider
@options.save(metavar="FOLDER", help="Write each counterexample there, as RULE.onnx and RULE.npz.")
@options.jobs(help="The most processes to use.  [default: one for each core]")
@options.no_python
@options.as_json
def command(
    rules: tuple[str, ...],
    only: tuple[str, ...],
    prove: bool,
    provider: str,
    folder: Path | None,
    jobs: int | None,
    allow_python: bool,
    as_json: bool,
) -> None:
    """Test RULES on models made from their own patterns.

    RULES is a shipped pack, a .rule file or a folder of them.
    """
    verdicts: list[Verdict] = []
    for verdict in _verdicts(_Request(rules, allow_python, provider, prove), only, jobs):
        verdicts.append(verdict)
        saved = None
        if verdict.counterexample and folder:
            exits.begin_writing()
            saved = verdict.counterexample.save(folder, verdict.rule)
        if as_json:
            terminal.say_json(verdict.record())
        else:
            _print(verdict, saved)
    counts = Counter[str](verdict.word for verdict in verdicts)
    if not as_json:
        totals = ", ".join(f"{counts[kind]} {kind}" for kind in _COLORS if counts[kind])
        terminal.say(
            f"{totals}; provider {verdicts[0].provider}, on {verdicts[0].device}", bold=True
        )
    if counts["error"]:
        raise click.exceptions.Exit(exits.exit_code(UsageError(), click.get_current_context()))
    if any(verdict.verdict != "passed" for verdict in verdicts):
        raise click.exceptions.Exit(1)


def _verdicts(request: _Request, only: tuple[str, ...], jobs: int | None) -> Iterator[Verdict]:
    with Workers(jobs or usable_cores()) as workers:
        names, provider, device = workers.submit(_survey, request).result()
        places = _selected(names, only)
        futures = [workers.submit(_check, request, place) for place in places]
        for place, future in zip(places, futures, strict=True):
            try:
                yield future.result()
            except ChildProcessError:
                try:  # a kernel that crashes then fails one case, and not the whole check
                    yield workers.submit(_check, request, place, apart=True).result()
                except ChildProcessError as error:
                    yield Verdict(names[place][0], "unchecked", provider, device, str(error))


def _selected(names: list[tuple[str, ...]], only: tuple[str, ...]) -> list[int]:
    """`names` has each rule's name, then its aliases."""
    known = [name for own in names for name in own]
    for name in only:
        if name not in known:
            close = difflib.get_close_matches(name, known)
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise UsageError(f"no rule is named {name!r}.{hint}")
    if not names:
        raise UsageError("there is no rule to check")
    return [place for place, own in enumerate(names) if set(own) & set(only) or not only]


def _print(verdict: Verdict, saved: Path | None) -> None:
    kind = click.style(f"{verdict.word:<9}", fg=_COLORS[verdict.word])
    click.echo(f"{kind} {terminal.plain(verdict.rule)}: {terminal.plain(verdict.summary)}")
    for line in verdict.details + ([f"saved as {saved}"] if saved else []):
        terminal.say(f"    {terminal.plain(line)}")


def _survey(request: _Request) -> tuple[list[tuple[str, ...]], str, str]:
    from ..backends.runtime import Provider, in_this_process

    names = [family[0].names for family in _families(request)]
    _prover(request)  # so that a missing solver is reported before any rule is checked
    with in_this_process():
        provider = Provider.open(request.provider)
    return names, provider.name, provider.device


def _check(request: _Request, place: int, apart: bool = False) -> Verdict:
    from ..backends.runtime import in_this_process
    from ..checking.checker import check

    with nullcontext() if apart else in_this_process():
        return check(_families(request)[place], request.provider, prover=_prover(request))


def _prover(request: _Request) -> Prover | None:
    if not request.prove:
        return None
    from ..proving.prover import prove

    return prove


@cache
def _families(request: _Request) -> list[list[Rule]]:
    from ..checking.checker import families
    from ..loading.rulebook import read

    loaded = (read(spec, request.allow_python).rules for spec in request.specs)
    return [family for rules in loaded for family in families(rules)]
