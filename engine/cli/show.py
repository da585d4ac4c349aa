"""`rewrite show`: a rule and the matcher that it compiles to."""

import difflib
from pathlib import Path

import click

from ..errors import UsageError
from . import options, terminal


@click.command("show")
@click.argument("rule")
@options.rules
@options.no_python
def command(rule: str, rules: tuple[str, ...], no_python: bool) -> None:
    """Print a rule and the matcher that it compiles to.

    RULE is the name of a shipped rule or of one in -r, or a pack or rule file to show whole.
    """
    show_rule(rule, rules, allow_python=not no_python)


def show_rule(name: str, specs: tuple[str, ...], allow_python: bool) -> None:
    from .. import load
    from ..packs import pack_names

    packs = pack_names()
    whole = not specs and (name in packs or (name.endswith(".rule") and Path(name).exists()))
    known = []
    for spec in [name] if whole else specs or [pack for pack in packs if "/" not in pack]:
        rule_set = load(spec, allow_python=allow_python)
        infos = rule_set.describe()
        known += [info.name for info in infos]
        if found := [info for info in infos if whole or info.name == name]:
            for info in found:
                terminal.say(
                    f"# {terminal.plain(info.name)}, in {terminal.plain(info.pack)}", bold=True
                )
                terminal.say(f"{info.text.rstrip()}\n\n{rule_set.matcher_source(info.name)}")
            return
    close = difflib.get_close_matches(name, known)
    hint = f"Did you mean {' or '.join(close)}?" if close else "`rewrite list` names them all."
    raise UsageError(f"no rule is named {name!r}. {hint}")
