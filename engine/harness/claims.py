"""Evaluates a rule's `assumes` and `within` clauses on the values of a real run."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl import terms as t
from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.signatures import LANGUAGE_OPSET, Signature

from ..backends.runtime import CannotRun
from ..graph.places import name_of
from ..operators.decline import Decline
from ..rewriting.build.evaluator import value_of

#: What one of a rule's names stood for in a run, tensors as arrays. It raises `CannotRun` for a
#: tensor that was not computed.
Concrete = Callable[[str], Any]
_NAME = "#name"  # after one of the rule's names, it asks for the name of that tensor


def concrete(bindings: Mapping[str, Any], read: Callable[[ir.Value], Any]) -> Concrete:
    """A site's bindings in the run that `read` looks into."""

    def value(bound: Any) -> Any:
        if isinstance(bound, list):
            return list(map(value, bound))
        return read(bound) if isinstance(bound, ir.Value) else bound

    def lookup(name: str) -> Any:
        if not name.endswith(_NAME):
            return value(bindings.get(name))
        bound = bindings.get(name.removesuffix(_NAME))
        return name_of(bound) if isinstance(bound, ir.Value) else None

    return lookup


def _value(term: t.Term, bound: Concrete, opset: int = LANGUAGE_OPSET) -> Any:
    asked = variables(term) if _asks_for_names(term) else ()
    names = {name: text for name in asked if isinstance(text := bound(name + _NAME), str)}
    return value_of(term, {name: bound(name) for name in variables(term)}, opset, names)


@lru_cache(maxsize=1024)
def _asks_for_names(term: t.Term) -> bool:
    return any(isinstance(part, t.Apply) and part.function == "name" for part in t.walk(term))


def tolerance(rule: Rule, bound: Concrete) -> float:
    """The rule's `within` at one site, or its largest element; 0 if it is exact or has no value."""
    if (term := rule.tolerance) is None:
        return 0.0
    try:
        value = _value(term, bound)
        elements = np.asarray(value, np.float64)
    except (Decline, CannotRun, TypeError, ValueError):
        return 0.0
    return float(elements[np.isfinite(elements)].max(initial=0))


def hold(terms: Iterable[t.Term], bound: Concrete, opset: int = LANGUAGE_OPSET) -> bool | None:
    """Whether all these assumptions are met; None if that is unknown."""
    verdict: bool | None = True
    for term in terms:
        try:
            if not _value(term, bound, opset):
                return False
        except (Decline, CannotRun):
            verdict = None
    return verdict


@lru_cache(maxsize=1024)
def variables(term: t.Term) -> frozenset[str]:
    return frozenset(part.name for part in t.walk(term) if isinstance(part, t.Variable))


def terms_in(rule: Rule) -> list[t.Term]:
    written = [part.value for part in p.walk(*rule.roots) if isinstance(part, p.Equals)]
    replacement = [rule.replacement] if rule.replacement else []
    return list(t.walk(*written, *replacement, *rule.guards, *rule.assumptions))


def signatures_in(rule: Rule) -> list[Signature]:
    """The operators that it matches or builds."""
    parts = (*p.walk(*rule.roots), *terms_in(rule))
    return list(dict.fromkeys(x.signature for x in parts if isinstance(x, p.Node | t.Build)))
