"""Checked rules: what the language hands to the engine."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx_ir import DataType

from .diagnostics import Diagnostic
from .patterns import Bind, Pattern
from .signatures import PythonFunction, Signature
from .source import Span
from .terms import Literal, Term


@dataclass(frozen=True)
class TensorSpec:
    """`w: const float[4, N, ?] = VALUE` in an example. Dimensions are None for `[...]`."""

    dtype: DataType
    dimensions: tuple[int | str | None, ...] | None
    constant: bool
    value: Term | None


@dataclass(frozen=True)
class Example:
    """An `example` or a `never`: settings, or a model in ONNX text."""

    span: Span
    must_fire: bool
    tensors: Mapping[str, TensorSpec]
    values: Mapping[str, Term]  # they use no variable of the rule
    opset: int | None
    file: Path | None


@dataclass(frozen=True, eq=False)
class Declaration:
    """What an `op` states of its results. Its terms read the parameters as variables."""

    signature: Signature
    is_shipped: bool
    pure: bool
    guards: tuple[Term, ...]  # the operands do not fit where one is false
    results: Mapping[str, tuple[Term, Term | None]]  # by output: the element type and the shape


@dataclass(frozen=True, eq=False)
class Rule:
    """One member of a family, or a rule that has no `for`."""

    name: str
    doc: str
    span: Span
    member: Mapping[str, str]  # the family's variables, as text
    roots: tuple[Pattern, ...]  # one for each value, or run of values, that is replaced
    replacement: Term | None  # None for a query
    replaces_list: bool  # the pattern is `(P, Q)`, so the replacement is a list
    guards: tuple[Term, ...]
    assumptions: tuple[Term, ...]
    wordings: tuple[str, ...]  # what each assumption says: its words, or else its formula
    tolerance: Term | None
    tolerance_text: str
    repeat: bool
    alternative: bool
    examples: tuple[Example, ...]  # without those that set a family variable to another member
    aliases: tuple[str, ...]
    declarations: tuple[Declaration, ...]  # those that its file can see

    @property
    def names(self) -> tuple[str, ...]:
        """Those that select it."""
        return self.name, *self.aliases

    @property
    def matches_any_value(self) -> bool:
        """Whether its pattern is a bare name."""
        return isinstance(self.roots[0], Bind)

    @property
    def caveat(self) -> str:
        """The `assumes` and `within` clauses; empty for an exact rule."""
        clauses = [f"assumes {wording}" for wording in self.wordings]
        if isinstance(self.tolerance, Literal):
            clauses.append(f"within {self.tolerance.value:g}")
        elif self.tolerance:
            clauses.append(f"within {self.tolerance_text}")
        return "; ".join(clauses)


@dataclass(frozen=True)
class Demands:
    """What a target file says beside its rules."""

    operators: frozenset[tuple[str, str]] | None = None  # domain and name; None takes all
    opsets: range | None = None
    rejections: tuple[Rule, ...] = ()  # without replacements; `doc` is the reason
    runner: Path | None = None
    fallbacks: tuple[Rule, ...] = ()  # like `rejections`, for nodes that run on the CPU instead
    fallback_domains: frozenset[str] = frozenset()  # their unlisted operators run on the CPU
    slow: tuple[Rule, ...] = ()  # like `rejections`, for nodes that no optimization may build
    #: Ranges of opsets, each for the models in which one of its patterns matches.
    moves: tuple[tuple[range, tuple[Rule, ...]], ...] = ()
    folds_constants: bool = False  # the back end computes what depends on no input

    def __bool__(self) -> bool:
        return self != Demands()

    def then(self, later: "Demands") -> "Demands":
        """Lists add up. A later opset range or runner takes an earlier one's place."""
        listed = [part.operators for part in (self, later) if part.operators is not None]
        return Demands(
            frozenset().union(*listed) if listed else None,
            later.opsets or self.opsets,
            tuple(dict.fromkeys([*self.rejections, *later.rejections])),
            later.runner or self.runner,
            tuple(dict.fromkeys([*self.fallbacks, *later.fallbacks])),
            self.fallback_domains | later.fallback_domains,
            tuple(dict.fromkeys([*self.slow, *later.slow])),
            tuple(dict.fromkeys([*self.moves, *later.moves])),
            self.folds_constants or later.folds_constants,
        )


@dataclass(frozen=True)
class Phase:
    """Rules and passes that run together, once those of the phase before have come to rest."""

    name: str = ""
    rules: tuple[Rule, ...] = ()
    passes: frozenset[str] = frozenset()


def in_sequence(parts: Iterable[Sequence[Phase]]) -> tuple[Phase, ...]:
    """One text after another: each one's first phase continues the last one so far."""
    runs: list[list[Phase]] = [[]]
    for first, *later in parts:
        runs[-1].append(first)
        runs += [[phase] for phase in later]
    return tuple(
        Phase(
            run[0].name if run else "",
            tuple(dict.fromkeys(rule for phase in run for rule in phase.rules)),
            frozenset[str]().union(*(phase.passes for phase in run)),
        )
        for run in runs
    )


@dataclass(frozen=True)
class RuleFile:
    """A file and all that it includes."""

    rules: tuple[Rule, ...]
    imports: tuple[tuple[PythonFunction, Span], ...]
    warnings: tuple[Diagnostic, ...]
    declarations: tuple[Declaration, ...]
    passes: tuple[tuple[Span, bool], ...]  # each one's name, and whether it is an `alternative`
    demands: Demands
    phases: tuple[Phase, ...]
