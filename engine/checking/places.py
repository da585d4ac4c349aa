"""Gives a case the names, modules and metadata that its rule asks about."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import onnx_ir as ir

from onnx_rules.dsl import terms as t
from onnx_rules.dsl.rules import Rule

from ..graph.places import place_in
from ..graph.traversal import defined
from ..harness.claims import terms_in, variables
from .case import RuleCase
from .choices import Choices

_TABLE_KEYS = 64  # that are tried as names


class _Questions:
    """What one rule asks about places, and the texts that may answer it."""

    def __init__(self, rule: Rule) -> None:
        terms = [*terms_in(rule), *t.walk(*filter(None, [rule.tolerance]))]
        calls = [term for term in terms if isinstance(term, t.Apply)]
        literals = [term.value for term in terms if isinstance(term, t.Literal)]
        texts = sorted({text for text in literals if isinstance(text, str) and text})
        keys = [
            key
            for table in literals
            if isinstance(table, dict)
            for key in islice(table, _TABLE_KEYS)
        ]
        self.texts = [*keys, *texts, *(["/".join(texts)] if texts[1:] else [])]
        asked = [call.arguments[0] for call in calls if call.function == "name"]
        #: The names whose tensors are asked about; None if they reach the question through others.
        self.named = {name for subject in asked for name in variables(subject) or [None]}
        self.globs, self.keys = (
            sorted(
                {text for call in calls if call.function == name for text in _texts(call, texts)}
            )
            for name in ("inside", "metadata")
        )


_questions = lru_cache(maxsize=256)(_Questions)


def placed(case: RuleCase, rule: Rule, tensors: Mapping[str, str], choices: Choices) -> RuleCase:
    """`tensors` has the case's name for each of the rule's."""
    asks = _questions(rule)
    if not (asks.named or asks.globs or asks.keys):
        return case
    names: dict[str, str] = {}
    for own in sorted(name for name in tensors if not asks.named.isdisjoint((name, None))):
        free = [text for text in asks.texts if text not in (*names.values(), *tensors.values())]
        names[tensors[own]] = choices.pick(f"name of {own}", [*free, tensors[own]])
    spans = (
        slice(None),
        slice(0),
        slice(-1, None),
        slice(-1),
    )  # all nodes, none, the last, the others
    modules = {_matching(glob): choices.pick(f"inside {glob}", spans) for glob in asks.globs}
    entries = {key: choices.pick(f"metadata {key}", [*asks.texts, ""]) for key in asks.keys}

    def model(concrete: bool) -> ir.Model:
        made = case.model(concrete)
        nodes = list(made.graph)
        for value in defined(made.graph):
            value.name = names.get(str(value.name), value.name)
        for node in nodes:
            node.metadata_props.update({key: text for key, text in entries.items() if text})
            if modules:
                place_in(node, [name for name, span in modules.items() if node in nodes[span]])
        return made

    leaves = [replace(leaf, name=names.get(leaf.name, leaf.name)) for leaf in case.leaves]
    origins = {names.get(name, name): node for name, node in case.origins.items()}
    return replace(case, leaves=leaves, model=model, key=None, origins=origins)


def _texts(call: t.Apply, otherwise: list[str]) -> list[str]:
    given = call.arguments[1]
    return (
        [given.value]
        if isinstance(given, t.Literal) and isinstance(given.value, str)
        else otherwise
    )


def _matching(glob: str) -> str:
    """A name that the glob matches."""
    return re.sub(r"\[!.*?\]|[*?]", "m", re.sub(r"\[([^!]).*?\]", r"\1", glob))
