"""`rewrite explain`: why rules did not fire."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..phrases import listed
from ..pipeline.options import Options
from . import options
from .reading import read_model
from .terminal import plain, say, warn

if TYPE_CHECKING:
    from ..tools.explain import Explanation

_MISSES, _NODES, _IDLE_RULES = 3, 3, 5  # how many of each are shown


@click.command("explain")
@click.argument("model")
@options.rules
@options.texts
@options.then
@options.inside
@options.outside
@options.only
@click.option("--node", metavar="NAME", help="Look at this node alone.")
@options.no_python
def command(model: str, node: str | None, **settings: Any) -> None:
    """Say why rules did not fire.

    The rules run in memory. For what is then left, each rule's nearest misses are shown.
    """
    from ..graph.places import Scope
    from ..pipeline.pipeline import Pipeline
    from ..tools.explain import explain

    pipeline = Pipeline(Options(**settings))
    for warning in pipeline.warnings:
        warn(warning)
    scope = Scope(pipeline.options.inside, pipeline.options.outside)
    found = explain(read_model(Path(model)), pipeline.rules, node, scope)
    idle = [
        explanation for explanation in found if not explanation.fired and not explanation.misses
    ]
    for explanation in found:
        if explanation not in idle:
            _show(explanation)
    where = "this node is no" if node else "the model has no"
    if len(idle) > _IDLE_RULES:
        say(f"{len(idle)} other rules are about other operators")
    for explanation in idle if len(idle) <= _IDLE_RULES else ():
        say(plain(f"{explanation.rule}: {where} {' or '.join(explanation.operators)}"))


def _show(explanation: Explanation) -> None:
    from onnx_rules.dsl.diagnostics import underline

    missed = sum(len(miss.nodes) for miss in explanation.misses)
    phases = f" (phase {', '.join(explanation.phases)})" if explanation.phases else ""
    title = f"{explanation.rule}{phases}: fired at {explanation.fired}, missed at {missed}"
    say(plain(title), bold=True)
    for miss in explanation.misses[:_MISSES]:
        line, column = miss.span.source.position(miss.span.start)
        say(plain(f"  at {listed(miss.nodes, _NODES)}"))
        say(plain(f"  {miss.span.source.name}:{line}:{column}: {miss.reason}"), color="yellow")
        for text in underline(miss.span):
            say(plain(f"      {text}"))
    if farther := sum(len(miss.nodes) for miss in explanation.misses[_MISSES:]):
        say(f"  and {farther} that got less far; --node shows one")
    say()
