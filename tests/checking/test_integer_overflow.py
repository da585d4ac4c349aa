"""A replacement may not overflow integers, or lose their digits, where the original does not."""

import numpy as np
import pytest
from support import model, run

import onnx_rules
from onnx_rules.backends.runtime import in_this_process
from onnx_rules.checking import checker
from onnx_rules.loading.ruleset import book_of

WRONG = [
    "Less(a, b) => Less(a - b, 0) when dtype(a) == int32",
    "Less(a, b) => Less(a - b, 0) when dtype(a) == int64",
    "Less(a, b) => Greater(-a, -b) when dtype(a) == int64",
    "LessOrEqual(a, b) => Less(a, b + 1) when dtype(a) == int64",
    "Equal(a, b) => Equal(Cast(a, to=double), Cast(b, to=double)) when dtype(a) == int64",
    "Equal(a, b) => Equal(Cast(a, to=float), Cast(b, to=float)) when dtype(a) == int32",
    "Equal(a, b) => Equal(Cast(a, to=int32), Cast(b, to=int32)) when dtype(a) == int64",
    "Equal(a, 0) => Less(Abs(a), 1) when dtype(a) == int64",
    "Equal(a, 0) => Equal(a * a, 0) when dtype(a) == int32",
    "Max(a, b) => (a + b + Abs(a - b)) / 2 when dtype(a) == int32",
    "Max(a, b) => a + Max(b - a, 0) when dtype(a) == uint32",
    "Min(a, b) => -Max(-a, -b) when dtype(a) == int64",
    "a + (b - a) / 2 => (a + b) / 2 when dtype(a) == int64 assumes 0 <= a and a <= b",
    "Identity(a) => a * 3 / 3 when dtype(a) == int64",
    "a + b => Cast(Cast(a, to=double) + Cast(b, to=double), to=int64) when dtype(a) == int64",
    "ReduceMin(x, axes) => -ReduceMax(-x, axes) when dtype(x) == int32 and size(x) > 0",
    "ArgMax(x, **rest) => ArgMax(Cast(x, to=float), **rest) when dtype(x) == int32",
    "Transpose(x, perm) => Cast(Transpose(Cast(x, to=double), perm), to=int64) "
    "when dtype(x) == int64",
    "Pow(x, 2) => Cast(Pow(Cast(x, to=double), 2), to=int64) when dtype(x) == int64",
    "CumSum(x, axis) => CumSum(2 * x, axis) / 2 when dtype(x) == int64",
]
RIGHT = [
    # The replacement wraps around, and back again.
    "Equal(a, b) => Equal(a - b, 0) when dtype(a) in [int32, int64]",
    "a + (b + c) => (a + b) + c when dtype(a) in [int32, int64]",
    "a - b => a + -b when dtype(a) in [int32, int64]",
    # They differ only where the original overflows.
    "a * 3 / 3 => a when dtype(a) in [int32, int64]",
    "Less(a - b, 0) => Less(a, b) when dtype(a) in [int32, int64]",
    "Less(Abs(a), 1) => Equal(a, 0) when dtype(a) in [int32, int64]",
    # The original itself computes in double.
    "Pow(x, float32(1)) => x when dtype(x) == int64",
    # The wider type, or the assumption, leaves room.
    "Less(a, b) => Less(Cast(a, to=int64) - Cast(b, to=int64), 0) when dtype(a) == int32",
    "Less(a, b) => Less(a - b, 0) when dtype(a) in [int32, int64] "
    "assumes abs(a) < 2 ** 30 and abs(b) < 2 ** 30",
]


@pytest.mark.parametrize("rule", [*WRONG, *RIGHT])
def test_verdict(rule, monkeypatch):
    monkeypatch.setattr("onnx_rules.checking.shrink._MODEL_ATTEMPTS", 3)
    if rule in RIGHT:
        monkeypatch.setattr(checker, "_EFFORT", 3000)
    with in_this_process():
        verdict = checker.check(book_of(onnx_rules.parse(rule)).rules)
    assert verdict.verdict == ("passed" if rule in RIGHT else "refuted"), str(verdict)


@pytest.mark.parametrize(
    ("power", "x", "ranges"),
    [("Pow(x, two)", [2**31 - 1, -3], None), ("Pow(two, x)", [0, 50], {"x": (0, 50)})],
)
def test_a_power_of_int64_keeps_its_digits_before_opset_12(power, x, ranges):
    before = model(f"g (int64[2] x) => (int64[2] y) <int64 two = {{2}}> {{ y = {power} }}")
    after = onnx_rules.rewrite(before, opset=11, ranges=ranges)
    feed = {"x": np.array(x)}
    assert run(after, feed)[0].tolist() == run(before, feed)[0].tolist()


def test_a_power_of_int64_that_may_lose_digits_asks_for_a_range():
    before = model("g (int64[2] x) => (int64[2] y) <int64 three = {3}> { y = Pow(three, x) }")
    with pytest.raises(onnx_rules.RewriteError, match="--range x"):
        onnx_rules.rewrite(before, opset=11)
