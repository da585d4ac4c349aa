"""What reads like NumPy computes what NumPy does."""

import numpy as np
import onnx
import pytest
from support import model, op_types, report_of, rewritten, run

import onnx_rules

X = np.random.default_rng(0).standard_normal((3, 4, 4)).astype(np.float32)
EXPRESSIONS = [
    "x @ x",
    "x @ x @ x + 1",
    "x ** 2",
    "2 ** x",
    "-(x**2)",
    "x * (x > 0)",
    "x * (1 - (x <= 0))",
    "x[1:] - x[:-1]",
    "x[0]",
    "x[-1][1]",
    "x[:, 1:3]",
    "x[:, :, ::-1]",
    "x[..., 2::-2]",
    "x[..., -9:9]",
    "x[1, ..., 2]",
    "x[::2, -1]",
    "x[:, [2, 1, 0]]",
    "x[:, 1, [3, -1]]",
    "x[[0, 0]]",
    "x[none]",
    "x[:, none, 1, ..., none]",
    "x[..., none, [0, 1], :]",
    "x[:, 3:1]",
    "x[:, -1:-9:-1]",
    "x[0, 0][1:3]",
]


def built(expression, source, opset=18):
    """The value of the expression, as the input of an operator."""
    shapes = {"fixed": "3,4,4", "free": "A,B,B"}
    if source == "constant":
        proto = model("g (float u) => (float v) { v = Identity(u) }", opset)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(X, "x"))
        feed = {"u": np.zeros((), np.float32)}
    else:
        proto = model(f"g (float[{shapes[source]}] x) => (float[A,B,B] v) {{ v = Neg(x) }}", opset)
        feed = {"x": X}
    after = onnx_rules.rewrite(proto, append=f"z = Identity({expression})", only="remove_dead_code")
    return run(after, feed)[-1]


@pytest.mark.parametrize("source", ["fixed", "free", "constant"])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_agrees_with_numpy(expression, source):
    wanted = eval(expression, {"x": X, "none": None})
    got = built(expression, source)
    assert got.shape == wanted.shape and got.dtype == np.float32
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("source", ["fixed", "constant"])
@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("x > 0", X > 0),
        ("0.5 <= x", X >= 0.5),
        ("x != x[:1, ...]", X[:1] != X),
        ("-1 < x < 1", abs(X) < 1),
        ("x < -1 or not x < 1", abs(X) > 1),
        ("rank(x) == 3 and x > 0", X > 0),
        ("x > 0 if rank(x) == 3 else x < 0", X > 0),
        ("Where(m, x, 0) where m = x > 0", np.maximum(X, 0)),
        ("Concat(x > 0, x < 0, axis=0)", np.concatenate([X > 0, X < 0])),
        ("int8(x * 3)", (X * 3).astype(np.int8)),
        ("float16(x > 0)", (X > 0).astype(np.float16)),
        ("uint8([1, 2])", np.array([1, 2], np.uint8)),
        ("float32(2)", np.float32(2)),
        ("x[:, -9::-1]", X[:, -9::-1]),
        ("x[:, :2147483647:-1]", X[:, :2147483647:-1][:, :0]),
    ],
)
def test_comparisons_and_types_give_tensors(expression, wanted, source):
    head, _, clause = expression.partition(" where ")
    got = built(f"{head}) where {clause[:4]}({clause[4:]}" if clause else head, source)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("opset", [9, 11, 18])
def test_slices_are_built_at_every_opset(opset):
    np.testing.assert_array_equal(built("x[:, none, 1:3, 0]", "free", opset), X[:, None, 1:3, 0])


def test_bounds_may_be_known_only_at_run_time():
    text = "g (float[6] x, int32 n) => (float[?] y) { y = my.Head(x, n) }"
    after = rewritten(text, "my.Head(x, n) => x[1:n]", compare=False, domains=["my"])
    x = np.arange(6, dtype=np.float32)
    np.testing.assert_array_equal(run(after, {"x": x, "n": np.array(4, np.int32)})[0], x[1:4])


def test_a_slice_of_a_shape_is_built_where_it_is_not_known():
    text = "g (float[N,M,2] x) => (float[N,?] y) { y = Flatten(x) }"
    rules = "Flatten(x) => Reshape(x, Concat(Shape(x)[:1], [-1], axis=0))"
    assert op_types(rewritten(text, rules)) == ["Shape", "Slice", "Concat", "Reshape"]


def test_a_def_takes_a_comparison_as_a_tensor():
    rules = """def choose(c, a, b) = Where(c, a, b)
def positive(c, a) = choose(c, a, 0)
Relu(x) => positive(x > 0, x)"""
    text = "g (float[5] x) => (float[5] y) { y = Relu(x) }"
    assert op_types(rewritten(text, rules)) == ["Greater", "Where"]


def test_a_guard_still_asks_every_element():
    text = "g (float[2] x) => (float[2] y) <float[2] c = {1, -1}> { y = Mul(x, c) }"
    rules = "x * c => Where(positive, x, -x) where positive = c > 0 when const(c) and {}"
    assert op_types(rewritten(text, rules.format("positive"))) == ["Mul"]
    assert op_types(rewritten(text, rules.format("not positive"))) == ["Neg", "Where"]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("x[:, :, 0]", "too few axes"),
        ("x[:, 2]", "no index 2"),
        ("x[[0, 1], [0, 1]]", "brackets of its own"),
        ("x[:, ::0]", "a step cannot be 0"),
        ("x[:, 0.5:]", "whole number"),
        ("x[-3::-1, :]", "before its first element"),
        ("x[Greater(x, 0), ...]", "a mask is no index"),
        ("x + float32(int8(300))", "int8 cannot hold 300"),
    ],
)
def test_what_cannot_be_built_is_reported(expression, reason):
    report = report_of(
        "g (float[N,2] x) => (float[N,2] y) { y = Abs(x) }", f"Abs(x) => {expression}"
    )
    assert not report.firings and reason in report.skipped[0].reason


@pytest.mark.parametrize(
    ("nodes", "rules"),
    [
        ("y = Pow(x, two)", "x ** 2 => x * x"),
        ("y = MatMul(x, x)", "a @ b => Gemm(a, b)"),
        ("m = Greater(x, zero) y = Where(m, x, zero)", "Where(x > 0, x, 0) => Relu(x)"),
        (
            "e = Equal(x, zero) m = Not(e) y = Where(m, x, zero)",
            "Where(x != 0, x, 0) => Identity(x)",
        ),
        (
            "p = Greater(x, zero) q = Less(x, two) m = And(q, p) y = Where(m, x, x)",
            "Where(x > 0 and x < 2, x, x) => Identity(x)",
        ),
        ("y = Add(x, zero)", "x + float32(0) => Identity(x)"),
    ],
)
def test_patterns_read_the_same(nodes, rules):
    text = (
        f"g (float[2,2] x) => (float[2,2] y) <float two = {{2}}, float zero = {{0}}> {{ {nodes} }}"
    )
    assert len(report_of(text, rules).firings) == 1
    rewritten(text, rules)


def test_a_typed_constant_in_a_pattern_asks_for_its_type():
    text = "g (int8[2] x) => (int8[2] y) <int8[2] zero = {0, 0}> { y = Add(x, zero) }"
    assert report_of(text, "x + int8(0) => x").firings
    assert not report_of(text, "x + uint8(0) => x").firings


def test_a_version_is_no_matrix_product():
    text = "g (float[2,2] x) => (float[2,2] y) { y = Softmax(x) }"
    for spelling in ("Softmax@11", "Softmax @ 11"):
        assert report_of(text, f"{spelling}(x, axis) => x@x", opset=11).firings


def test_a_subscript_in_a_pattern_says_what_to_write():
    with pytest.raises(onnx_rules.RuleError, match=r"write Slice\("):
        onnx_rules.parse("Relu(x[:, 1:]) => x")
