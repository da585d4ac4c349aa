"""Warns of a rule that can never fire because an earlier one takes all its matches."""

from collections.abc import Iterable, Sequence

from . import patterns as p
from .diagnostics import Diagnostic
from .rules import Rule
from .terms import ListOf, Literal, Term, Variable, walk

_RIVALS = 200  # earlier rules compared for each root operator, which keeps loading linear


def shadowed(rules: Iterable[Rule]) -> list[Diagnostic]:
    warnings: dict[Diagnostic, None] = {}
    unconditional: dict[object, list[Rule]] = {}
    for rule in (rule for rule in rules if not rule.matches_any_value):
        rivals = unconditional.setdefault(p.head_nodes(rule.roots[0])[0].signature, [])
        for earlier in () if rule.alternative else rivals:
            if _covers_all(earlier.roots, rule.roots, {}):
                message = f"{rule.name} never fires: {earlier.name} takes all its matches first"
                mend = "put it first, or mark it `alternative` if it is for another target"
                warnings[Diagnostic(rule.span, message, mend, "warning")] = None
                break
        if not (rule.guards or rule.assumptions or _may_wrap(rule)) and len(rivals) < _RIVALS:
            rivals.append(rule)
    return list(warnings)


def _may_wrap(rule: Rule) -> bool:
    """If its replacement reads the matched value, that stays for later rules."""
    named = (part for root in rule.roots for part in (root, *p.head_nodes(root)))
    own = {name for part in named for name in p.names(part)}
    parts = walk(rule.replacement) if rule.replacement and own else ()
    return any(isinstance(part, Variable) and part.name in own for part in parts)


def _covers_all(
    general: Sequence[p.Pattern], special: Sequence[p.Pattern], seen: dict[str, object]
) -> bool:
    pairs = zip(general, special, strict=False)
    return len(general) == len(special) and all(_covers(a, b, seen) for a, b in pairs)


def _covers(general: p.Pattern, special: p.Pattern, seen: dict[str, object]) -> bool:
    """True only if `general` surely matches whatever `special` does."""
    match general, special:
        case p.Maybe(), p.Maybe():
            return _covers(general.pattern, special.pattern, seen)
        case p.Maybe(), _:
            return _covers(general.pattern, special, seen)
        case p.Run(source=None, each=None), p.Run():
            return general.name is None or seen.setdefault(general.name, special) is special
        case _, p.Maybe() | p.Run():
            return False
        case p.Anything(), _:
            return True
        case p.Bind() | p.Named(), _:
            identity = special.name if isinstance(special, p.Bind | p.Named) else special
            if general.name in seen:
                return seen[general.name] == identity
            seen[general.name] = identity
            return isinstance(general, p.Bind) or _covers(general.pattern, special, seen)
        case _, p.Named():
            return _covers(general, special.pattern, seen)
        case p.Equals(), p.Equals():
            value = _literal(general.value)
            exact = general.approximate or not special.approximate
            return exact and not general.typed and value == _literal(special.value)
        case p.Node(), p.Node():
            return _covers_node(general, special, seen)
    return False


def _covers_node(general: p.Node, special: p.Node, seen: dict[str, object]) -> bool:
    ours, theirs = dict(general.arguments), dict(special.arguments)
    if general.signature is not special.signature or special.outputs:
        return False
    attributes = general.signature.attributes
    if special.rest and not general.rest:
        return False
    if any(name not in ours and not (general.rest and name in attributes) for name in theirs):
        return False
    for name, pattern in ours.items():
        has_default = name in attributes and attributes[name].default is not None
        if name in theirs:
            if not _covers(pattern, theirs[name], seen):
                return False
        elif not (has_default and _covers(pattern, p.Anything(pattern.span), seen)):
            return False
    return _covers_all(general.variadic, special.variadic, seen)


def _literal(term: Term) -> object:
    """The value if it is written out, else something equal to nothing else."""
    if isinstance(term, ListOf):
        return [_literal(item) for item in term.items]
    return term.value if isinstance(term, Literal) else object()
