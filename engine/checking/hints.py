"""What a rule's own text says about the cases that are worth trying."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache, cached_property, lru_cache, partial
from typing import Any, cast

from onnx_ir import DataType

from onnx_rules.dsl import patterns as p
from onnx_rules.dsl import terms as t
from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.signatures import LANGUAGE_OPSET, Signature, signature, versions
from onnx_rules.dsl.source import Span

from ..errors import RewriteError
from ..goals import moving
from ..harness.claims import hold, signatures_in, terms_in, variables
from ..harness.kernels import OLDEST_OPSET
from ..operators import Trait, having
from ..operators.decline import Decline
from ..rewriting.build.evaluator import value_of
from .case import TYPES
from .sizes import LONGEST_AXIS

_PLAIN_OPSET = 23
_LEAST_SIZE = 5  # smaller ones come up by themselves
_POSITIONS = frozenset(("Shape", "Size", "Range", "ArgMax", "ArgMin", "NonZero", "TopK", "CumSum"))
# These look at a tensor without reading its elements.
_OUTSIDE = frozenset(
    """rank shape size len fits dtype floating integral lossless lowest highest present used_once
    unshared""".split()
)


@dataclass(frozen=True)
class GuardHint:
    """A guard's `name == value`, or `shape(name) in values`, and so on."""

    value: t.Term
    among: bool
    is_required: bool  # it holds wherever the rule fires, unlike one side of an `or`


class RuleHints:
    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.parts = {part: index for index, part in enumerate(p.walk(*rule.roots))}
        self.nodes = [part for part in self.parts if isinstance(part, p.Node)]
        self.signatures, self._terms = signatures_in(rule), terms_in(rule)
        self._guards = list(t.walk(*map(written_out, rule.guards)))
        self.constants: dict[tuple[t.Term, int], Any] = {}  # terms without names, by opset
        self._literals = [term.value for term in self._terms if isinstance(term, t.Literal)]

    @cached_property
    def opsets(self) -> list[int]:
        """The opsets to try: a recent one, then each at which an operator or the rule's behaviour
        may change.
        """
        early = OLDEST_OPSET - 1
        written = (node.signature for node in self.nodes)
        if any(s.version <= early and OLDEST_OPSET in versions(s.domain, s.name) for s in written):
            return [early]
        oldest = max(OLDEST_OPSET, self._first_opset)
        found = {max(version, oldest) for version in (oldest, *self._changes)}
        plain = max(_PLAIN_OPSET, oldest)
        tried = [plain, *sorted(found - {plain}, reverse=True)]
        return [opset for opset in tried if self._can_match(opset)] or tried

    @cached_property
    def destinations(self) -> list[int | None]:
        """Opsets without the pattern's operators, where a rule builds only while a model moves.

        None is to stay. It comes first, unless pattern and replacement have no opset in common.
        """
        if later := self._later_opsets:
            return [*later, None]
        result = self.rule.replacement
        if isinstance(result, t.Build) and any(result.signature is n.signature for n in self.nodes):
            return [None]
        built = [term.signature for term in self._terms if isinstance(term, t.Build)]
        found = sorted({max(version, moving.OLDEST_OPSET) for version in self._changes})
        away: list[int | None] = [opset for opset in found if not self._can_match(opset)]
        possible = {opset for opset in found if all(_exists(s, opset) for s in built)}
        if possible and possible <= set(away):
            return [opset for opset in away if opset in possible]
        return [None] * (4 * len(away) or 1) + away + self._last_opsets

    @cached_property
    def _last_opsets(self) -> list[int]:
        """The last opsets that guards such as `opset < 13` admit. Also those before a bound such
        as `opset >= 10` anywhere in the rule, if they lack an attribute that the pattern sets.
        """
        written = [
            (node.signature, name)
            for node in self.nodes
            for name, part in node.arguments
            if isinstance(part, p.Equals) and name in node.signature.attributes
        ]
        lacking = [
            opset
            for opset in _opsets_below(self._terms, ("<", ">="))
            if any(not _exists(operator, opset, name) for operator, name in written)
        ]
        return sorted({*_opsets_below(self._guards, ("<",)), *lacking})

    @cached_property
    def _later_opsets(self) -> list[int]:
        """The opsets that a guard on `opset` asks for, if it rules out the matched version."""
        tests = [guard for guard in t.conjuncts(*self.rule.guards) if not variables(guard)]
        newest = max((node.signature.version for node in self.nodes), default=LANGUAGE_OPSET)
        superseded = all(
            node.signature is not signature(node.signature.domain, node.signature.name)
            for node in self.nodes
        )
        allows = partial(hold, tests, lambda name: None)
        if not superseded or allows(newest) is not False:
            return []
        return [opset for opset in sorted(self._changes) if opset > newest and allows(opset)]

    def _can_match(self, opset: int) -> bool:
        heads = filter(None, map(p.head_nodes, self.rule.roots))
        return all(any(_exists(node.signature, opset) for node in nodes) for nodes in heads)

    @cached_property
    def _first_opset(self) -> int:
        return max(
            min(map(_first_opset, p.head_nodes(root)), default=1) for root in self.rule.roots
        )

    @cached_property
    def _changes(self) -> set[int]:
        names = {signature.name for signature in self.signatures if not signature.domain}
        changes = {version for name in names for version in versions("", name)}
        if any(isinstance(term, t.PythonCall) for term in self._terms):
            changes |= {11, 13, 18}  # what it builds cannot be seen from here
        if any(isinstance(term, t.Apply) and term.function == "opset" for term in self._terms):
            changes |= {int(n) + step for n in self.numbers if 7 <= n < 99 for step in (-1, 0, 1)}
        return {min(version, LANGUAGE_OPSET) for version in changes}

    @cached_property
    def numbers(self) -> list[float]:
        numbers = {value for value in self._literals if type(value) in (int, float)}
        return sorted(number for number in numbers if abs(number) < math.inf)

    @cached_property
    def whole_numbers(self) -> list[int]:
        """Those that could be a size beyond the usual ones, also if computed, as `2 ** 9` is."""
        terms = [term for term in self._terms if isinstance(term, t.Apply)]
        opsets = {part for term in terms if _is_about_opset(term) for part in term.arguments}
        values = [_constant(term) for term in self._terms if term not in opsets]
        numbers = [abs(n) for n in values if isinstance(n, int | float) and abs(n) < math.inf]
        whole = {int(n) for n in numbers if n == int(n) and _LEAST_SIZE <= n <= LONGEST_AXIS}
        return sorted(whole)

    @cached_property
    def casts_positions(self) -> bool:
        """Whether the rule converts values, and computes sizes or positions that it might."""
        built = {term.signature.name for term in self._terms if isinstance(term, t.Build)}
        return bool(built & {"Cast", "CastLike"} and built & _POSITIONS)

    @cached_property
    def size_names(self) -> frozenset[str]:
        """The names in the pattern that stand for one size each, as in `Reshape(x, [n, m])`."""
        lists = [x for node in self.nodes for name, x in node.arguments if name == "shape"]
        items = [item for x in lists if isinstance(x, p.Items) for item in x.items]
        return frozenset(item.name for item in items if isinstance(item, p.Bind))

    @cached_property
    def broadcast_operands(self) -> frozenset[str]:
        """The names that stand for an operand of Add, Where and the like."""
        nodes = (x for x in self.nodes if x.signature.name in having(Trait.BROADCASTING))
        operands = [part for node in nodes for _, part in node.arguments]
        return frozenset(part.name for part in operands if isinstance(part, p.Bind))

    @cached_property
    def required(self) -> set[Span]:
        """The places of the conditions that hold wherever the rule fires."""
        return {term.span for term in t.conjuncts(*map(written_out, self.rule.guards))}

    @cached_property
    def types(self) -> list[DataType]:
        return sorted({value for value in self._literals if isinstance(value, DataType)})

    @cached_property
    def data_types(self) -> Sequence[DataType]:
        """An operator without a schema is tried on floats, unless the rule hints at more."""
        tests = {term.function for term in self._terms if isinstance(term, t.Apply)}
        if "integral" in tests or all(node.signature.has_schema for node in self.nodes):
            return TYPES
        return [dtype for dtype in TYPES if dtype.is_floating_point() or dtype in self.types]

    @cached_property
    def approximate(self) -> bool:
        return any(isinstance(part, p.Equals) and part.approximate for part in self.parts)

    @cached_property
    def read(self) -> set[str]:
        """The names whose elements a guard needs, which takes a constant."""
        found: set[str] = set()
        for term in self._guards:
            if not (isinstance(term, t.Apply) and term.function in _OUTSIDE):
                found |= {part.name for part in t.children(term) if isinstance(part, t.Variable)}
        return found

    @cached_property
    def guard_hints(self) -> dict[tuple[str, str], list[GuardHint]]:
        """The hints by name and by what is compared: `value`, `shape`, `rank` or `size`."""
        found: dict[tuple[str, str], list[GuardHint]] = {}
        for term in self._guards:
            if isinstance(term, t.Apply) and term.function in ("==", "in"):
                left, right = term.arguments
                among = term.function == "in"
                for one, other in [(left, right)] if among else [(left, right), (right, left)]:
                    if (subject := _subject(one)) and _stands_alone(other):
                        hint = GuardHint(other, among, term.span in self.required)
                        found.setdefault(subject, []).append(hint)
        return found


def written_out(term: t.Term, arguments: Mapping[str, t.Term] | None = None) -> t.Term:
    """The term with its `def` calls and `where` names expanded."""

    @cache
    def copy(part: Any) -> Any:
        match part:
            case t.Local() if arguments:
                return arguments.get(part.name, part)
            case t.Shared():
                return copy(part.value)
            case t.DefinitionCall():
                return written_out(part.body, {name: copy(x) for name, x in part.arguments})
            case t.Literal():
                return part
            case t.Apply(function="field", arguments=(owner, t.Literal(value=name))) if (
                entry := _entry(copy(owner), name)
            ):
                return entry
            case t.Term() | t.Loop():
                return type(part)(*(inside(getattr(part, f.name)) for f in fields(part)))

    def inside(part: Any) -> Any:
        if type(part) is tuple:
            return tuple(map(inside, part))
        return copy(part) if isinstance(part, t.Term | t.Loop) else part

    return cast(t.Term, copy(term))


def _entry(record: t.Term, name: str) -> t.Term | None:
    """What a field stands for, if the record is written out."""
    for key, value in reversed(record.entries) if isinstance(record, t.RecordOf) else ():
        if key is None and not isinstance(value, t.RecordOf):
            break
        if found := value if key == name else key is None and _entry(value, name):
            return found
    return None


@lru_cache(maxsize=1024)
def bound_in(pattern: p.Pattern) -> frozenset[str]:
    return frozenset(name for part in p.walk(pattern) for name in p.names(part))


def _opsets_below(terms: Iterable[t.Term], symbols: Container[str]) -> Iterator[int]:
    """The opset before each one that `opset` is compared with, by one of these symbols."""
    for term in terms:
        match term:
            case t.Apply(arguments=(t.Apply(function="opset"), t.Literal(value=int(bound)))):
                if term.function in symbols and moving.OLDEST_OPSET < bound <= LANGUAGE_OPSET:
                    yield bound - 1


def _is_about_opset(term: t.Apply) -> bool:
    return any(isinstance(part, t.Apply) and part.function == "opset" for part in term.arguments)


def _constant(term: t.Term) -> Any:
    """The value of a number, or of arithmetic on numbers alone; else None."""
    if isinstance(term, t.Literal):
        return term.value if type(term.value) in (int, float) else None
    is_arithmetic = isinstance(term, t.Apply) and term.function in ("**", "*", "+", "-", "//")
    if is_arithmetic and all(_constant(part) is not None for part in t.children(term)):
        with suppress(Decline, RewriteError):
            return value_of(term)
    return None


def _subject(term: t.Term) -> tuple[str, str] | None:
    match term:
        case t.Variable(name=name):
            return name, "value"
        case t.Apply(function="shape" | "rank" | "size", arguments=(t.Variable(name=name),)):
            return name, term.function
    return None


def _stands_alone(term: t.Term) -> bool:
    """Whether it needs no variable of a comprehension around it."""
    parts = list(t.walk(term))
    loops = (loop for part in parts if isinstance(part, t.Comprehension) for loop in part.loops)
    own = {name for loop in loops for name in loop.names}
    own |= {part.name for part in parts if isinstance(part, t.Fold)}
    return all(part.name in own for part in parts if isinstance(part, t.Local))


def _exists(written: Signature, opset: int, parameter: str = "") -> bool:
    if written.domain or not written.has_schema:
        return True
    found = signature("", written.name, opset)
    return found is not None and not found.deprecated and parameter in ("", *found.parameters)


def _first_opset(node: p.Node) -> int:
    return 1 if node.signature.domain else min(versions("", node.signature.name), default=1)
