"""Rewrite-time values: guards, and what replacements compute."""

import numpy as np
import onnx
import pytest
from support import op_types, report_of, rewritten

SUBJECT = """
g (float[2,N,?,?] x, float[] any, int64[2] fed) => (float[?] y)
<float[3] k = {0.1, 0.1, 0.1}, int64[3] n = {3, 1, 2}>
{ s = Shape(x) y = my.Probe<alpha = 0.2, mode = "on">(x, any, fed, k, n, s) }
"""


def verdict(condition):
    """True, False, or None for unknown: then neither it nor its negation holds."""
    pattern = "my.Probe(x, any, fed, k, n, s, gone?, alpha=alpha, mode=mode)"
    holds, fails = (
        bool(report_of(SUBJECT, f"{pattern} => my.Done() when {guard}", domains=["my"]).firings)
        for guard in (condition, f"not ({condition})")
    )
    assert not (holds and fails)
    return True if holds else False if fails else None


@pytest.mark.parametrize(
    "condition",
    [
        "opset == 18 and rank(x) == 4 and size(k) == 3 and len(fed) == 2",
        "dtype(x) == float and dtype(n) in [int32, int64] and dtype(x) != float16",
        "shape(x)[0] == 2 and shape(x)[1] == shape(x)[1] and shape(x)[1] >= 0",
        "const(k) and not const(x) and const(alpha) and not const(s)",
        "known(rank(x)) and not known(rank(any)) and not known(shape(x)) and known(n)",
        "present(x) and not present(gone) and gone == none",
        "s[0] == 2 and s[1] == shape(x)[1] and s == shape(x)",
        "k == 0.1 and k > 0 and n != 0 and not n == 1 and [1, 2] < 3",
        "alpha == 0.2 and 0.1 < alpha <= 0.2 and mode == 'on' and mode in ('on', 'off')",
        "finite(k) and not finite(inf) and finite(fed)",
        "range(3) == [0, 1, 2] and range(5, 0, -2) == [5, 3, 1] and sorted(n) == [1, 2, 3]",
        "[a * b for a, b in zip(n, [1, 2, 3]) if a > 1] == [3, 6]",
        "[i for i, v in enumerate(n) for _ in range(v)] == [0, 0, 0, 1, 2, 2]",
        "all(v > 0 for v in n) and any([false, true]) and not any([])",
        "min(n) == 1 and max(4, 5) == 5 and sum(n) == 6 and prod(n) == 6 and abs(-2) == 2",
        "sqrt(4) == 2 and abs(k) < 1 and log(exp(0)) == 0 and int(2.5) == 2 and float(1) == 1",
        "7 // 2 == 3 and -7 % 3 == 2 and 2 ** 3 == 8 and 1 / 2 == 0.5 and -2 ** 2 == -4",
        "n[1:] == [1, 2] and n[::-1] == reversed(n) and n[-1] == 2 and [*n, 0] == [3, 1, 2, 0]",
        "(1 if rank(x) > 9 else 2) == 2 and (0 or 5) == 5 and 4 not in n and index(n, 2) == 2",
        "k * 10 == 1 and values(k + k) == [2 * v for v in k]",
        "floating(x) and integral(n) and lossless(int32, double) and not lossless(int32, float)",
        "lowest(int8) == -128 and highest(float16) == 65504 and 3.14 < pi < 3.15",
        "fits(1, any) and fits([[1], [1]], [[1, 2], [3, 4]]) and not fits(x, k)",
        "rank(any) == 1 or true",
        "not (rank(any) == 1 and false)",
        "proven(rank(x) == 4) and not proven(rank(any) == 4)",
    ],
)
def test_what_holds(condition):
    assert verdict(condition) is True


@pytest.mark.parametrize(
    "condition",
    [
        "rank(any) == 1",
        "rank(any) != 1",
        "x > 0",
        "fed[0] == 1",
        "finite(x)",
        "shape(x)[1] == 1",
        "shape(x)[2] == shape(x)[3]",
        "rank(any) == 1 and true",
        "rank(any) == 1 or false",
        "all(d > 1 for d in shape(x))",
        "n[7] == 1",
        "1 // 0 == 1",
    ],
)
def test_what_is_unknown_never_holds(condition):
    assert verdict(condition) is None


def unary(dtype="float", op="Abs"):
    return f"g ({dtype}[2,3] x) => ({dtype}[2,3] y) {{ y = {op}(x) }}"


@pytest.mark.parametrize("dtype", ["float", "float16", "double"])
def test_a_number_takes_its_siblings_type(dtype):
    after = rewritten(unary(dtype), "Abs(x) => x * Where(Less(x, 0), -1, Sqrt(1))")
    assert op_types(after) == ["Less", "Where", "Mul"]
    assert {t.data_type for t in after.graph.initializer} == {
        after.graph.input[0].type.tensor_type.elem_type
    }


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("int64", "0.5"), ("float16", "1e-12"), ("uint8", "-1"), ("float16", "1e6")],
)
def test_a_number_that_the_type_cannot_hold_is_not_built(dtype, number):
    report = report_of(unary(dtype), f"Abs(x) => x + {number}")
    assert not report.firings
    assert "cannot hold" in report.skipped[0].reason


def test_a_part_written_twice_is_built_once():
    assert op_types(rewritten(unary(), "Abs(x) => Sqrt((-x) * Neg(x))")) == ["Neg", "Mul", "Sqrt"]


SCALED = "g (float16[3] x) => (float16[3] y) <float k = {%s}> { c = Cast<to = 10>(k) p = Mul(x, c) y = Mul(p, c) }"
MERGE = "x * a * b => x * (a * b) when const(a) and const(b)"


def test_constant_parts_are_computed_at_once():
    after = rewritten(SCALED % 4, MERGE)
    assert op_types(after) == ["Mul"]
    assert onnx.numpy_helper.to_array(after.graph.initializer[0]) == np.float16(16)


@pytest.mark.parametrize(("factor", "reason"), [(512, "overflows"), (0.0001, "underflows")])
def test_constants_that_leave_the_types_range_stop_the_rule(factor, reason):
    report = report_of(SCALED % factor, MERGE)
    assert not report.firings
    assert reason in report.skipped[0].reason


def test_integer_overflow_stops_the_rule_too():
    text = "g (int8[3] x) => (int8[3] y) <int8 c = {100}> { p = Mul(x, c) y = Mul(p, c) }"
    assert "overflows" in report_of(text, MERGE).skipped[0].reason


def test_a_symbolic_size_is_not_baked_in():
    text = "g (float[N,3] x) => (float[N,3] y) { y = Abs(x) }"
    report = report_of(text, "Abs(x) => Reshape(Relu(x) + Relu(-x), shape(x))")
    assert "not known until run time" in report.skipped[0].reason


def test_a_replacement_that_the_opset_cannot_say_is_reported():
    report = report_of(unary(), "Abs(x) => Gelu(x)", opset=17)
    assert [skip.reason for skip in report.skipped] == ["opset 17 has no Gelu"]
    assert (
        "cannot be int64"
        in report_of(unary("int64"), "Abs(x) => Max(x, -x)", opset=11).skipped[0].reason
    )


@pytest.mark.parametrize(
    ("replacement", "reason"),
    [
        ("Transpose(x)", "has the shape [3, 2]"),
        ("Cast(x, to=double)", "is double"),
        ("x + Transpose(x)", "do not fit together"),
    ],
)
def test_a_replacement_of_another_type_or_shape_is_not_applied(replacement, reason):
    report = report_of(unary(), f"Abs(x) => {replacement}")
    assert not report.firings
    assert reason in report.skipped[0].reason


def test_assumptions_are_reported_and_stop_a_rule_where_known_false():
    rule = "rule r: Abs(x) => Relu(x)\n assumes x > 0\n within 1e-3"
    assert report_of(unary(), rule).assumptions == {"r": "assumes x > 0; within 0.001"}
    negative = "g () => (float[2] y) <float[2] x = {1, -1}> { y = Abs(x) }"
    assert not report_of(negative, rule).firings


def test_a_constant_can_be_an_attribute_and_an_attribute_a_constant():
    text = "g (float[2,3] x) => (float[2,3] y) <float[1] s = {0.25}> { y = PRelu(x, s) }"
    assert op_types(rewritten(text, "PRelu(x, s) => LeakyRelu(x, alpha=s)")) == ["LeakyRelu"]
    after = rewritten(
        unary(op="LeakyRelu<alpha = 0.3>"), "LeakyRelu(x, alpha) => PRelu(x, [alpha])"
    )
    assert op_types(after) == ["PRelu"]
