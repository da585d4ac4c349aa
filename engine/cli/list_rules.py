"""`rewrite list`: the rules of packs and files, one a line."""

from itertools import groupby

import click

from . import options, terminal


@click.command("list")
@click.argument("rules", nargs=-1)
@options.no_python
def command(rules: tuple[str, ...], no_python: bool) -> None:
    """List the shipped rules, or those in RULES."""
    from .. import load
    from ..jobs.packs import pack_names

    specs = rules or [name for name in pack_names() if "/" not in name]
    described = [
        info for spec in specs for info in load(spec, allow_python=not no_python).describe()
    ]
    for pack, group in groupby(described, key=lambda info: info.pack):
        infos = list(group)
        width = max(len(info.name) for info in infos)
        terminal.say(terminal.plain(pack), bold=True)
        for info in infos:
            summary = " ".join(info.doc.split()).partition(". ")[0].removesuffix(".")
            terminal.say(f"  {info.name:<{width}}  {summary}".rstrip())
            if info.assumption:
                terminal.say(
                    f"  {'':<{width}}  ({terminal.plain(info.assumption)})", color="yellow"
                )
