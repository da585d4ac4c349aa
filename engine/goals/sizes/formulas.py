"""Recognizes numbers that an exporter may have computed from a size, and writes their formulas.

The formulas are in the language of `--constant`, so that a refusal can offer one.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...operators.shapes import Dim, dims
from ...operators.shapes.polynomial import Atom, terms_of
from .declared import is_name, stated
from .sizes import SMALL, Extent, Sizes

_PRINTED_DIGITS = 4, 5, 6  # to which a number may have been rounded in a source file
_OPERATORS = {"min": "Min", "max": "Max", "broadcast": "Max", "mod": "Mod"}


class Form(NamedTuple):
    """A function of one size. `{}` in the texts stands for the size."""

    of: Callable[[int], float]
    text: str
    reciprocal: str


WHOLE = Form(float, "{}", "1 / {}")
LAST = Form(lambda n: n - 1, "{} - 1", "1 / ({} - 1)")
ROOT = Form(math.sqrt, "Sqrt({})", "1 / Sqrt({})")
FOURTH_ROOT = Form(lambda n: n**0.25, "Sqrt(Sqrt({}))", "1 / Sqrt(Sqrt({}))")
HALF = Form(lambda n: n / 2, "{} / 2", "2 / {}")
CENTRE = Form(lambda n: (n - 1) / 2, "({} - 1) / 2", "2 / ({} - 1)")
DOUBLE = Form(lambda n: 2 * n, "2 * {}", "0.5 / {}")
LOGARITHM = Form(math.log, "Log({})", "1 / Log({})")
ANGLES = tuple(
    Form(lambda n, turn=turn: n / turn, f"{{}} / {turn:.9g}", f"{turn:.9g} / {{}}")  # type: ignore[misc]
    for turn in (math.pi, 2 * math.pi)
)


class Candidate(NamedTuple):
    """A form of a size, or of the ratio of two."""

    form: Form
    extent: Extent
    over: Extent = Extent(1, 1)

    @property
    def number(self) -> float:
        assert isinstance(self.extent.old, int) and isinstance(self.over.old, int)
        return self.form.of(self.extent.old) / self.over.old


def candidates(extents: Iterable[Extent], forms: Sequence[Form]) -> list[Candidate]:
    """Leaves out what is too common to say anything of a size: 1/2, 1, 2 and the root of 2."""
    usable = [e for e in extents if isinstance(e.old, int) and e.old > SMALL]
    found = (Candidate(form, extent) for form in forms for extent in usable)
    return [c for c in found if not is_commonplace(c.number)]


def is_commonplace(number: float) -> bool:
    common = 0.5, 1, 2, math.sqrt(2), math.sqrt(0.5)
    return not 0 < abs(number) < math.inf or any(math.isclose(abs(number), x) for x in common)


def equals(number: float, exact: float, dtype: np.dtype) -> bool:
    """Whether `number` is `exact` as a constant of that type would hold it."""
    if dtype.kind in "iu":
        return number == exact
    tolerance = 1e-6 if dtype.itemsize > 2 else 2**-10 if dtype == np.float16 else 2**-7
    if not math.isclose(number, exact, rel_tol=max(tolerance, 1e-3)):
        return False
    spellings = (exact, *(float(f"{exact:.{digits}g}") for digits in _PRINTED_DIGITS))
    return any(math.isclose(number, x, rel_tol=tolerance) for x in spellings)


class Formulas:
    """Writes sizes in terms of the inputs' axes."""

    def __init__(self, sizes: Sizes, integral: bool) -> None:
        self._integral = integral
        self._names: dict[Dim, str] = {}
        for name, size in axis_names(sizes).items():
            self._names.setdefault(size, name if name.isidentifier() else f'"{name}"')

    def of(self, candidate: Candidate, number: float) -> str:
        """The formula for a number that is the candidate or its reciprocal, with either sign."""
        size, form = self.size(candidate.extent.size, bracket=True), candidate.form
        is_direct = abs(abs(number) - candidate.number) <= abs(abs(number) - 1 / candidate.number)
        if candidate.over.old != 1:
            pair = size, self.size(candidate.over.size, bracket=True)
            text = " / ".join(pair if is_direct else pair[::-1])
        else:
            text = (form.text if is_direct else form.reciprocal).format(size)
        return f"-({text})" if number < 0 else text

    def size(self, size: Dim, bracket: bool = False) -> str:
        """A size that does not follow from the inputs' is written as `?`."""
        terms = []
        for atoms, factor in sorted(terms_of(size).items(), key=lambda t: (t[1] < 0, not t[0])):
            factors = [] if abs(factor) == 1 and atoms else [str(abs(factor))]
            product = " * ".join([*factors, *map(self._atom, atoms)])
            terms.append(f"- {product}" if factor < 0 else f"+ {product}")
        text = " ".join(terms).removeprefix("+ ")
        return f"({text})" if bracket and " " in text else text

    def _atom(self, atom: Atom) -> str:
        if atom.label == "floordiv" and atom.operands:
            quotient = " / ".join(self.size(x, bracket=True) for x in atom.operands)
            return f"({quotient})" if self._integral else f"Floor({quotient})"
        if atom.label in _OPERATORS and atom.operands:
            return f"{_OPERATORS[atom.label]}({', '.join(map(self.size, atom.operands))})"
        if atom.operands:  # the other functions give their first operand, unless it is 0
            return self.size(atom.operands[0], bracket=True)
        return self._names.get(dims.size_of(atom), "?")


def axis_names(sizes: Sizes) -> dict[str, Dim]:
    """What an expression may call the inputs' sizes: their names, and `x_2` for axis 2 of `x`."""
    named: dict[str, Dim] = {}
    placed: dict[str, Dim] = {}
    for value in sizes.model.graph.inputs:
        shape = () if value.is_initializer() else sizes.new.shape(value) or ()
        for axis, (size, said) in enumerate(zip(shape, stated(value) or (), strict=False)):
            placed.setdefault(re.sub(r"\W+", "_", f"{value.name}_{axis}"), size)
            if isinstance(said, str) and is_name(said):
                named.setdefault(said, size)
    return named | {name: size for name, size in placed.items() if name not in named}
