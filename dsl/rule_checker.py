"""Checks one rule: expands its family and ties its clauses together."""

import itertools
import math
from collections.abc import Iterator, Mapping

from . import limits
from . import patterns as p
from . import syntax as s
from . import terms as t
from .classes import CLASSES
from .coercions import as_list
from .diagnostics import mistake, nearest
from .pattern_checker import PatternChecker
from .rules import Example, Rule, TensorSpec
from .scope import FileScope, Findings, Scope, existing
from .signatures import ELEMENT_TYPES
from .term_checker import TermChecker
from .terms import Kind

Members = Mapping[str, s.Expr]
_LINKS = (Kind.TENSOR, Kind.LIST, Kind.ANY)  # what may be a tensor, or a run of them


def check_rule(
    rule: s.Rule, file: FileScope, findings: Findings, lenient: bool = False
) -> list[Rule]:
    """One checked rule for each member of the family. A `reject` is `lenient`."""
    checked = []
    family = list(_family(rule))
    for members in [one for one in family if _fits(rule, file, one, lenient)] or family:
        findings.begin_rule()
        failures = findings.failures
        checked.append(_check_member(rule, Scope(file, members=members), findings, lenient))
        if findings.failures > failures:
            return []
    return checked


def _family(rule: s.Rule) -> Iterator[Members]:
    families = [clause for clause in rule.clauses if isinstance(clause, s.Family)]
    rows = [_rows(family) for family in families]
    if math.prod(map(len, rows)) > limits.FAMILY_MEMBERS:
        message = f"the family has more members than the limit, {limits.FAMILY_MEMBERS:,}"
        raise mistake(families[-1].span, message, "bind a name and test it with `when` instead")
    for combination in itertools.product(*rows):
        yield {name: value for row in combination for name, value in row.items()}


def _fits(rule: s.Rule, file: FileScope, members: Members, lenient: bool) -> bool:
    """False for an operator of a class that cannot be called as the pattern calls it."""
    if not any(isinstance(member, _OfClass) for member in members.values()):
        return True
    scope, trial = Scope(file, members=members), Findings()
    with trial.collecting():
        scope.add_wheres(rule.clauses)
        PatternChecker(scope, trial, lenient).roots(rule.pattern)
    return not trial.failures


class _OfClass(s.Name):
    """An operator that the author did not list by name."""


def _written_out(member: s.Expr) -> list[s.Expr]:
    if not isinstance(member, s.Star):
        return [member]
    name = member.operand.span.text
    if name not in CLASSES:
        mend = nearest(name, CLASSES) or f"the classes are {', '.join(CLASSES)}"
        raise mistake(member.operand.span, f"{name} is no class of operators", mend)
    return [_OfClass(member.span, operator) for operator in CLASSES[name].members]


def _rows(family: s.Family) -> list[Members]:
    members = family.members
    names = [target.name for target in family.targets]
    if isinstance(members, s.Name) and members.span.text.startswith("("):
        members = s.List(members.span, (members,))
    elif isinstance(members, s.Name) and members.name[0].islower():
        members = s.List(members.span, (s.Star(members.span, members),))
    if not isinstance(members, s.List) or not members.items:
        raise mistake(members.span, "a family lists its members", "write (A, B)")
    rows: list[Members] = []
    for member in itertools.chain.from_iterable(map(_written_out, members.items)):
        parts = member.items if isinstance(member, s.List) and len(names) > 1 else (member,)
        if len(parts) != len(names):
            raise mistake(member.span, f"expected {len(names)} values", f"for {', '.join(names)}")
        rows.append(dict(zip(names, parts, strict=True)))
    return rows


def _check_member(rule: s.Rule, scope: Scope, findings: Findings, lenient: bool) -> Rule:
    scope.add_wheres(rule.clauses)
    left = PatternChecker(scope, findings, lenient)
    failures = findings.failures
    conditions = [clause for clause in rule.clauses if isinstance(clause, s.Condition)]
    roots = left.roots(rule.pattern, any(c.keyword == "when" for c in conditions))
    if findings.failures == failures:
        roots = _connected(roots, left.bound)
    right = TermChecker(scope, findings, left.bound)
    replacement = None
    if rule.replacement:
        tensors = findings.tensors
        as_wanted = tensors.of_each if isinstance(rule.pattern, s.List) else tensors.of
        replacement = as_wanted(_replacement(rule.pattern, right.check(rule.replacement)))
    guards = tuple(right.condition(c.value) for c in conditions if c.keyword == "when")
    within = [condition for condition in conditions if condition.keyword == "within"]
    assumed = [condition for condition in conditions if condition.keyword == "assumes"]
    assumptions = tuple(right.condition(condition.value) for condition in assumed)
    for name, where in scope.wheres.items():
        if name not in left.bound and name not in left.run_names:
            with findings.collecting():
                right.where(where)
    flags = {clause.keyword for clause in rule.clauses if isinstance(clause, s.Flag)}
    cases = [c for c in rule.clauses if isinstance(c, s.Case) and _is_about(c, scope.members)]
    source = rule.span.source
    return Rule(
        name=rule.name or f"{source.path.name if source.path else source.name}:{rule.span.line}",
        doc=rule.doc,
        span=rule.span,
        member={
            name: v.name if isinstance(v, _OfClass) else v.span.brief
            for name, v in scope.members.items()
        },
        roots=roots,
        replacement=replacement,
        replaces_list=isinstance(rule.pattern, s.List),
        guards=guards,
        assumptions=assumptions,
        wordings=tuple(" ".join(c.words.split()) or c.value.span.brief for c in assumed),
        tolerance=_tolerance(within, right),
        tolerance_text=within[0].value.span.brief if within else "",
        repeat="repeat" in flags,
        alternative="alternative" in flags,
        examples=tuple(_example(case, scope, left.bound, findings) for case in cases),
        aliases=tuple(n.name for c in rule.clauses if isinstance(c, s.Alias) for n in c.names),
        declarations=tuple(scope.file.declarations),
    )


def _connected(roots: tuple[p.Pattern, ...], bound: Mapping[str, t.Term]) -> tuple[p.Pattern, ...]:
    """Require that the matcher can walk from the first value to all the others."""
    if isinstance(roots[-1], p.Siblings):  # they may be none, so they connect no others
        _connected(roots[:-1], bound)
    if len(set(roots)) < len(roots):
        raise mistake(roots[-1].span, "the same value is replaced twice", "list it once")
    links = [{name for part in p.walk(root) for name in p.names(part)} for root in roots]
    links = [
        {name for name in names & bound.keys() if bound[name].kind in _LINKS} for names in links
    ]
    reached, waiting = links[0], list(range(1, len(roots)))
    while waiting:
        index = next((index for index in waiting if links[index] & reached), None)
        if index is None:
            message = "this value is not connected to the others"
            raise mistake(roots[waiting[0]].span, message, "let them share a tensor")
        waiting.remove(index)
        reached |= links[index]
    return roots


def _replacement(pattern: s.Expr, term: t.Term) -> t.Term:
    if not isinstance(pattern, s.List):
        if term.kind in (Kind.STRING, Kind.TYPE, Kind.NONE, Kind.RECORD):
            message = f"a replacement is a tensor, not {term.kind.value}"
            raise mistake(term.span, message, "give the value that takes the pattern's place")
        return term
    count = sum(not isinstance(item, s.Star) for item in pattern.items)
    fixed = isinstance(term, t.ListOf) and not any(isinstance(i, t.Spread) for i in term.items)
    if isinstance(term, t.ListOf) and fixed and count == len(pattern.items) != len(term.items):
        message = f"the pattern has {count} values and the replacement {len(term.items)}"
        raise mistake(term.span, message, "give one for each")
    if isinstance(term, t.Variable) and term.kind is Kind.TENSOR and count > 1:
        raise mistake(term.span, f"the pattern has {count} values", "write (a, b)")
    return as_list(term, count)


def _tolerance(clauses: list[s.Condition], terms: TermChecker) -> t.Term | None:
    if not clauses:
        return None
    value = clauses[-1].value
    if len(clauses) > 1:
        raise mistake(clauses[-1].span, "`within` is given twice", "remove one")
    term = terms.check(value)
    is_number = term.kind in (Kind.NUMBER, Kind.TENSOR, Kind.ANY)
    if not is_number or (
        isinstance(term, t.Literal) and term.value is not None and not 0 < term.value < 1e300
    ):
        raise mistake(value.span, "`within` takes a positive number", "such as 1e-3")
    return term


def _is_about(case: s.Case, members: Members) -> bool:
    keywords = (setting for setting in case.settings if isinstance(setting, s.Keyword))
    pairs = ((members.get(str(k.name), k.value), k.value) for k in keywords)
    return all(a.name == b.span.text if isinstance(a, _OfClass) else a == b for a, b in pairs)


def _example(
    case: s.Case, scope: Scope, bound: Mapping[str, t.Term], findings: Findings
) -> Example:
    values = TermChecker(Scope(scope.file), findings, {})
    tensors: dict[str, TensorSpec] = {}
    settings: dict[str, t.Term] = {}
    opset = None
    for setting in case.settings:
        name = str(setting.name)
        fields = [variable for variable in bound if variable.endswith(f".{name}")]
        if len(fields) == 1 and not (name in bound or name in scope.members or name == "opset"):
            name = fields[0]
        if name == "opset":
            if not (isinstance(setting.value, s.Number) and isinstance(setting.value.value, int)):
                raise mistake(setting.span, "opset takes a whole number", "write opset = 13")
            opset = setting.value.value
        elif name in scope.members:
            continue
        elif name not in bound:
            mend = nearest(name, bound) or "an example sets the pattern's names, or opset"
            raise mistake(setting.span, f"the pattern does not bind {name}", mend)
        elif isinstance(setting, s.Keyword):
            settings[name] = values.check(setting.value)
        else:
            tensors[name] = _tensor(setting, values)
    file = existing(case.file) if case.file else None
    return Example(case.span, case.keyword == "example", tensors, settings, opset, file)


def _tensor(setting: s.TensorSetting, values: TermChecker) -> TensorSpec:
    name = setting.element_type.name
    if name not in ELEMENT_TYPES:
        mend = nearest(name, ELEMENT_TYPES) or "such as float or int64"
        raise mistake(setting.element_type.span, f"unknown element type {name}", mend)
    value = values.check(setting.value) if setting.value else None
    return TensorSpec(ELEMENT_TYPES[name], setting.dimensions, setting.constant, value)
