"""`rewrite list`: the rules of packs and files, one a line, and what target files demand."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING

import click

from . import options, terminal

if TYPE_CHECKING:
    from onnx_rules.dsl.rules import Demands

    from ..loading.ruleset import RuleInfo


@click.command("list")
@click.argument("rules", nargs=-1)
@options.no_python
def command(rules: tuple[str, ...], allow_python: bool) -> None:
    """List the shipped rules and targets, or what RULES holds."""
    from onnx_rules.rules import shipped_targets

    from ..loading.packs import pack_names
    from ..loading.rulebook import read
    from ..loading.ruleset import RuleSet
    from ..loading.target_names import shipped_versions

    for spec in rules or [name for name in pack_names() if "/" not in name]:
        names = list(shipped_targets()) if spec == "targets" else shipped_versions(spec)
        for part in [f"targets/{name}" for name in names] or [spec]:
            book = read(part, allow_python, check_imports=False)
            if book.demands:
                title = f"--target {part.removeprefix('targets/') if names else part}"
                terminal.say(terminal.plain(title), bold=True)
                for line in _demands(book.demands):
                    terminal.say(f"  {terminal.plain(line)}")
            _show_rules(RuleSet(book).describe())


def _demands(demands: Demands) -> Iterator[str]:
    if demands.opsets:
        yield f"accept opset {demands.opsets[0]} to {demands.opsets[-1]}"
    for opsets, rules in demands.moves:
        yield f"accept opset {opsets[0]} to {opsets[-1]} if {rules[0].roots[0].span.brief} ..."
    if demands.folds_constants:
        yield "accept constants"
    if demands.operators:
        names = sorted(f"{domain}.{name}".lstrip(".") for domain, name in demands.operators)
        yield f"accept {', '.join(names)}"
    if demands.fallback_domains:
        domains = sorted(f'"{domain or "ai.onnx"}"' for domain in demands.fallback_domains)
        yield f"fallback domain {', '.join(domains)}"
    limits = (*demands.rejections, *demands.fallbacks, *demands.slow)
    for span, reason in {rule.span: rule.doc for rule in limits}.items():
        yield f"{span.brief}  # {_summary(reason)}" if reason else span.brief
    if demands.runner:
        yield f"runner {demands.runner.name}"


def _show_rules(described: list[RuleInfo]) -> None:
    for pack, group in groupby(described, key=lambda info: info.pack):
        infos = list(group)
        width = max(len(info.name) for info in infos)
        terminal.say(terminal.plain(pack), bold=True)
        for info in infos:
            terminal.say(f"  {info.name:<{width}}  {_summary(info.doc)}".rstrip())
            if info.assumption:
                terminal.say(
                    f"  {'':<{width}}  ({terminal.plain(info.assumption)})", color="yellow"
                )


def _summary(doc: str) -> str:
    return " ".join(doc.split()).partition(". ")[0].removesuffix(".")
