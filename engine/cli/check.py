"""`rewrite check`: test rules against the runtime."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import RewriteError, UsageError
from . import options, terminal
from .process import usable_cores

if TYPE_CHECKING:
    from ..check import Verdict
    from ..dsl.rules import Rule

_COLORS = {"passed": "green", "refuted": "red", "unchecked": "yellow"}
_RULES_PER_PROCESS = 6  # fewer do not repay its start


@click.command("check")
@click.argument("rules", nargs=-1, required=True)
@click.option("--only", multiple=True, metavar="NAME", help="Check this rule. May be repeated.")
@options.provider
@click.option(
    "--save",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Write each counterexample there, as RULE.onnx and RULE.npz.",
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many processes to use.  [default: as many as help]",
)
@options.no_python
@options.as_json
def command(
    rules: tuple[str, ...],
    only: tuple[str, ...],
    provider: str,
    save: Path | None,
    jobs: int | None,
    no_python: bool,
    as_json: bool,
) -> None:
    """Test RULES on models made from their own patterns.

    RULES is a shipped pack, a .rule file or a folder of them.
    """
    from ..verify.runtime import Provider

    places = _selected([family[0].name for family in _families(rules, not no_python)], only)
    device = Provider.open(provider)
    jobs = jobs or max(min(usable_cores(), len(places) // _RULES_PER_PROCESS), 1)
    counts: Counter[str] = Counter()
    for verdict in _verdicts(rules, not no_python, places, provider, jobs):
        counts[verdict.verdict] += 1
        found = verdict.counterexample
        saved = found.save(save, verdict.rule) if found and save else None
        if as_json:
            terminal.say_json(verdict.record())
        else:
            _print(verdict, saved)
    if not as_json:
        totals = ", ".join(f"{counts[kind]} {kind}" for kind in _COLORS if counts[kind])
        terminal.say(f"{totals}, on the provider {device.name} ({device.device})", bold=True)
    if counts["passed"] < len(places):
        raise click.exceptions.Exit(1)


@cache
def _families(specs: tuple[str, ...], allow_python: bool) -> list[list[Rule]]:
    from .. import load
    from ..check import families

    loaded = (load(spec, allow_python=allow_python)._rules for spec in specs)
    return [family for rules in loaded for family in families(rules)]


def _selected(names: list[str], only: tuple[str, ...]) -> list[int]:
    for name in only:
        if name not in names:
            close = difflib.get_close_matches(name, names)
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise UsageError(f"no rule is named {name!r}.{hint}")
    if not names:
        raise UsageError("there is no rule to check")
    return [place for place, name in enumerate(names) if name in only or not only]


def _verdicts(
    specs: tuple[str, ...], allow_python: bool, places: list[int], provider: str, jobs: int
) -> Iterator[Verdict]:
    calls = [(specs, allow_python, place, provider) for place in places]
    if jobs == 1:
        yield from (_raised(_check(*call)) for call in calls)
        return
    from ..check import Verdict
    from ..verify.runtime import Provider
    from .workers import Workers

    device = Provider.open(provider)
    with Workers(jobs) as workers:
        futures = [workers.submit(_check, *call) for call in calls]
        for place, future in zip(places, futures, strict=True):
            try:
                yield _raised(future.result())
            except ChildProcessError as error:
                name = _families(specs, allow_python)[place][0].name
                yield Verdict(name, "unchecked", device.name, device.device, str(error))


def _check(
    specs: tuple[str, ...], allow_python: bool, place: int, provider: str
) -> Verdict | UsageError:
    """An error comes back as a value, because a worker that raises is taken to have crashed."""
    from ..check import check

    try:
        return check(_families(specs, allow_python)[place], provider)
    except RewriteError as error:
        return UsageError(str(error))


def _raised(result: Verdict | UsageError) -> Verdict:
    if isinstance(result, UsageError):
        raise result
    return result


def _print(verdict: Verdict, saved: Path | None) -> None:
    kind = click.style(f"{verdict.verdict:<9}", fg=_COLORS[verdict.verdict])
    click.echo(f"{kind} {terminal.plain(verdict.rule)}: {terminal.plain(verdict.summary)}")
    for line in verdict.details + ([f"saved as {saved}"] if saved else []):
        terminal.say(f"    {terminal.plain(line)}")
