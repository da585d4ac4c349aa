"""Symbolic arithmetic against the same arithmetic on numbers."""

import itertools
import operator
import random
import runpy
from pathlib import Path

from onnx_rules.operators.shapes import dims

value_of = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "shapes.py"))["value_of"]
N, M = dims.named("N"), dims.named("M")
POINTS = list(itertools.product((0, 1, 2, 3, 8), repeat=2))
ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
FUNCTIONS = [*((f, f) for f in ARITHMETIC), (dims.minimum, min), (dims.maximum, max)]


def expression(rng, depth):
    """A random dimension, and its value at each point."""
    if not depth:
        leaf = rng.choice([N, M, N, M, -2, 1, 2, 3, 4])
        return leaf, [{N: n, M: m}.get(leaf, leaf) for n, m in POINTS]
    (a, xs), (b, ys) = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    symbolic, plain = rng.choice(FUNCTIONS)
    if plain in (operator.floordiv, operator.mod) and 0 in ys:
        return a, xs
    return symbolic(a, b), list(map(plain, xs, ys))


def test_random_expressions_keep_their_values_and_order():
    rng, decided = random.Random(0), 0
    for _ in range(1500):
        (a, xs), (b, ys) = expression(rng, 4), expression(rng, 2)
        assert [value_of(a, {N: n, M: m}) for n, m in POINTS] == xs, a
        for question, plain in ((dims.less, operator.lt), (dims.equal, operator.eq)):
            if (answer := question(a, b)) is not None:
                decided += 1
                assert set(map(plain, xs, ys)) == {answer}, (a, b)
    assert decided > 500


def test_forms_are_canonical():
    assert (N + 1) * (N - 1) - N * N == -1
    assert (6 * N * M + 3 * M) // (2 * N + 1) == 3 * M
    assert ((N + 1) // 2 + 1) // 2 == (N + 3) // 4
    assert len({dims.broadcast(N, M), dims.broadcast(dims.broadcast(M, N), M)}) == 1
    assert str(2 * N * M - N - 1) == "2*M*N - N - 1"


def test_zero_is_a_size():
    assert dims.less(0, N) is None
    assert dims.less(N, 0) is False
    assert dims.broadcast(0, 1) == dims.broadcast(N, 0) == 0
    assert dims.broadcast(N, M) != dims.maximum(N, M)
