"""Checked rules: what the language hands to the engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx_ir import DataType

from .diagnostics import Diagnostic
from .patterns import Pattern
from .signatures import PythonFunction
from .source import Span
from .terms import Term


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
    tolerance: float | None
    repeat: bool
    alternative: bool
    examples: tuple[Example, ...]  # without those that set a family variable to another member

    @property
    def caveat(self) -> str:
        """The `assumes` and `within` clauses; empty for an exact rule."""
        clauses = [f"assumes {assumption.span.brief}" for assumption in self.assumptions]
        if self.tolerance is not None:
            clauses.append(f"within {self.tolerance:g}")
        return "; ".join(clauses)


@dataclass(frozen=True)
class RuleFile:
    """A file and all that it includes."""

    rules: tuple[Rule, ...]
    imports: tuple[tuple[PythonFunction, Span], ...]
    warnings: tuple[Diagnostic, ...]
