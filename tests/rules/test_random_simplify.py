"""`simplify` keeps random graphs valid and equal, and never makes them larger.

`PYTHONPATH=tests python tests/rules/test_random_simplify.py FIRST LAST` tries other seeds.
"""

import sys
from collections import Counter
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import support
from fuzzing.maker import Maker

import onnx_rules

SEEDS = range(400)


def feeds(model, seed):
    rng = np.random.default_rng(seed)
    dims = model.graph.input[0].type.tensor_type.shape.dim
    for flag, n, m in ((True, 3, 2), (False, 1, 5), (seed % 2 == 0, 0, 2)):
        shape = [{"N": n, "M": m}.get(dim.dim_param, dim.dim_value) for dim in dims]
        data = {name: (rng.integers(-12, 13, shape) / 4).astype(np.float32) for name in "xy"}
        yield {**data, "flag": np.array(flag)}


def results_of(model, feed):
    """None where the original does not run: many graphs do not at size 0."""
    try:
        return support.run(model, feed)
    except Exception:
        return None


@cache
def simplified(seed):
    before = Maker(seed).model()
    model = ir.from_proto(before)
    report = onnx_rules.load("simplify").apply(model)
    return before, ir.to_proto(model), {firing.rule for firing in report.firings}


def compare(seed):
    """The number of feeds that were compared."""
    before, after, _ = simplified(seed)
    onnx.checker.check_model(after, full_check=True)
    for side in ("input", "output"):
        old, new = ([value.name for value in getattr(m.graph, side)] for m in (before, after))
        assert new == old
    assert support.operators(after).total() <= support.operators(before).total()
    runs = [(feed, want) for feed in feeds(before, seed) if (want := results_of(before, feed))]
    for feed, wanted in runs:
        for got, want in zip(support.run(after, feed), wanted, strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    return len(runs)


@pytest.mark.parametrize("first", SEEDS[::50])
def test_random_graphs_stay_valid_and_equal(first):
    compared = Counter()
    for seed in range(first, first + 50):
        try:
            compared[compare(seed) > 0] += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert compared[True] >= 45


def test_random_graphs_reach_many_rules():
    assert len(set().union(*(simplified(seed)[2] for seed in SEEDS))) >= 40


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            compare(seed)
        except Exception as error:
            print(seed, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
