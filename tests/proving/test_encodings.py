"""The solver's reading of each operation on terms, against NumPy's."""

import itertools
import operator
from random import Random

import numpy as np
import pytest
from formulas import computed

from onnx_rules.operators.meanings import terms
from onnx_rules.operators.meanings.terms import BOOL, DOUBLE, FLOAT, HALF, Pool, Sort
from onnx_rules.proving.encoding import AbstractEncoding, Encoding
from onnx_rules.proving.normal_form import Normalizer
from onnx_rules.proving.real_encoding import RealEncoding
from onnx_rules.proving.solver import Solver

INT8, UINT8, INT32 = Sort("i", 8), Sort("u", 8), Sort("i", 32)
NUMBERS = {
    "f": [-np.inf, -4, -0.5, 0, 0.25, 1, np.inf, np.nan],
    "i": [-128, -7, -1, 0, 1, 3, 127],
    "u": [0, 1, 3, 200, 255],
    "b": [False, True],
}
ANY = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": terms.maximum,
    "min": terms.minimum,
    "less": terms.less,
    "equal": terms.equal,
    "abs": lambda a, b: abs(a),
    "where": lambda a, b: terms.where(terms.at_most(a, b), -a, b),
}
ON_FLOATS = {
    "sqrt": lambda a, b: terms.sqrt(a),
    "floor": lambda a, b: terms.floor(a),
    "round": lambda a, b: terms.apply("round", a),
    "is_nan": lambda a, b: terms.is_nan(a),
    "is_finite": lambda a, b: terms.is_finite(a),
    "exp": lambda a, b: terms.smooth("exp", a),
    "log": lambda a, b: terms.smooth("log", a),
}
ON_BITS = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": lambda a, b: ~a}
SHIFTS = {name: lambda a, b, n=name: terms.apply(n, a, b & b.like(7)) for name in ("left", "right")}
CASTS = {
    f"cast to {to.dtype}": lambda a, b, to=to: terms.cast(a, to)
    for to in (BOOL, UINT8, INT32, HALF, DOUBLE)
}
OPERATIONS = [
    pytest.param(sort, function, id=f"{name} of {sort.dtype}")
    for sorts, table in [
        ((HALF, INT8, UINT8), ANY | CASTS),
        ((HALF,), ON_FLOATS),
        ((INT8, BOOL), ON_BITS),
        ((INT8, UINT8), SHIFTS),
    ]
    for sort in sorts
    for name, function in table.items()
]


def points(sort, function):
    """For each pair of operands that has a result: the term, the number it must be, and the operands' own."""
    pool = Pool(10_000)
    for numbers in itertools.product(NUMBERS[sort.kind], repeat=2):
        values = {pool.variable(sort): sort.dtype.type(number) for number in numbers}
        pool.requirements = []
        result = function(*values)
        *defined, number = computed([*(x.condition for x in pool.requirements), result], values)
        if all(defined):
            given = [(x, pool.constant(value, sort)) for x, value in values.items()]
            yield result, pool.constant(number, result.sort), given


def equation(encoding, variable, constant):
    """By its bits where it has some, so that the solver only has to compute."""
    if isinstance(encoding, RealEncoding) or not variable.sort.is_float:
        return encoding.same(variable, constant)
    bits = np.array(constant.value, np.float16).view(np.uint16)
    return f"(= {encoding.variables[variable]} (_ bv{bits} 16))"


def admits_right_results(make, sort, function):
    """Whether the right results are possible, and whether others are."""
    found = list(points(sort, function))
    pairs = [pair for _, _, given in found for pair in given]
    encoding = make([term for pair in (*pairs, *(x[:2] for x in found)) for term in pair])
    lines = [*encoding.lines, *(f"(assert {equation(encoding, *pair)})" for pair in pairs)]
    right = f"(and {' '.join(encoding.same(*x[:2]) for x in found)})"
    answers = (
        Solver().ask([*lines, f"(assert {x})"], isinstance(encoding, RealEncoding), 10)
        for x in (right, f"(not {right})")
    )
    return tuple(answer.kind == "satisfiable" for answer in answers)


@pytest.mark.parametrize(("sort", "function"), OPERATIONS)
def test_bit_for_bit(sort, function):
    is_unknown = function in (ON_FLOATS["exp"], ON_FLOATS["log"])
    assert admits_right_results(Encoding, sort, function) == (True, is_unknown)


@pytest.mark.parametrize("sort", [HALF, INT8])
@pytest.mark.parametrize("name", ["add", "mul", "div"])
def test_the_laws_of_abstract_operations_are_true(name, sort):
    assert admits_right_results(AbstractEncoding, sort, ANY[name])[0]


@pytest.mark.parametrize("name", [*ANY, *ON_FLOATS])
def test_real_numbers(name):
    """These operands give exact results, but for exp and log, of which the solver knows little."""
    found = admits_right_results(
        lambda roots: RealEncoding(roots, 64), DOUBLE, (ANY | ON_FLOATS)[name]
    )
    assert found == (True, name in ("exp", "log", "floor", "round"))


def test_a_float_that_an_integer_cannot_hold_may_become_any():
    pool = Pool(100)
    result = terms.cast(pool.constant(np.nan, FLOAT), INT32)
    for number in (0, 7):
        encoding = Encoding([result, wanted := pool.constant(number, INT32)])
        lines = [*encoding.lines, f"(assert {encoding.same(result, wanted)})"]
        assert Solver().ask(lines, False).kind == "satisfiable"


def test_equal_normal_forms_have_equal_values():
    """On random formulas over a finite variable and two that may be infinite or NaN."""
    pool, random = Pool(100_000), Random(0)
    k, x, y = (pool.variable(DOUBLE) for _ in range(3))
    formulas = [k, x, y, k.like(0), k.like(2), k.like(-1)]
    for _ in range(3000):
        a, b = (random.choice(formulas[: random.choice((6, 40, 200))]) for _ in range(2))
        formulas.append(random.choice([operator.add, operator.sub, operator.mul])(a, b))
    formulas += [a / b for a in formulas[:40] for b in (k, x, k * k, x + y)]
    normalizer = Normalizer(64, {}, lambda term: term is k)
    grid = itertools.product([-2, 0.0, 4], *[[-np.inf, -1, 0.0, 2, np.inf, np.nan]] * 2)
    columns = np.array(
        [computed(formulas, dict(zip((k, x, y), map(np.float64, at), strict=True))) for at in grid]
    ).T
    first = {}
    for formula, column in zip(formulas, columns, strict=True):
        other, expected = first.setdefault(normalizer.form_of(formula), (formula, column))
        # The sign of a zero divisor is not kept.
        loose = np.isinf(column) & np.isinf(expected) & ("div" in (formula.op, other.op))
        np.testing.assert_allclose(column[~loose], expected[~loose], rtol=1e-12)
    assert len(first) < len(set(formulas)) * 0.9
