"""What becomes of shape arithmetic. test_random_programs.py looks for wrong results."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import support
from passes.harness import left, simplified, with_weights

from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

HEADER = """g (float[B, S, 6] x, float[K] v) => (float[%s] y)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3},
 int64[1] six = {6}, int64[1] minus = {-1}, int64[1] far = {9223372036854775807},
 int64 first = {0}, int64 second = {1}>
{ h = Relu(x) shape = Shape(h) k = Shape(v)
  b0 = Gather(shape, first) s0 = Gather(shape, second)
  b = Unsqueeze(b0, zero) s = Unsqueeze(s0, zero)
"""


def model(body, rank, opset=18):
    return support.model(HEADER % ", ".join("?" * rank) + body + "}", opset)


def feed(batch, length):
    x = np.arange(batch * length * 6, dtype=np.float32).reshape(batch, length, 6)
    return {"x": x, "v": np.ones(2, np.float32)}


FULL, EMPTY = [feed(2, 3), feed(1, 1)], [feed(0, 3), feed(2, 0), feed(0, 0)]


@pytest.mark.parametrize(
    ("operator", "entries", "target", "feeds"),
    [
        ("Reshape", "b, s, two, three", [0, 0, 2, 3], FULL + EMPTY),
        ("Reshape<allowzero = 1>", "b, s, two, three", [0, 0, 2, 3], FULL + EMPTY),
        ("Reshape", "b, s, minus, three", [0, 0, 2, 3], FULL),
        ("Reshape<allowzero = 1>", "both, six", [-1, 6], FULL + EMPTY),
        ("Reshape", "b, minus", [0, -1], [*FULL, feed(2, 0)]),
        ("Expand", "two, b, s, six", [2, 1, 1, 6], FULL + EMPTY),
    ],
)
def test_a_target_becomes_constant(operator, entries, target, feeds):
    body = f"both = Mul(b, s) t = Concat<axis = 0>({entries}) y = {operator}(h, t)"
    after = simplified(model(body, len(target)), *feeds)
    assert len(after.graph.node) == 2
    assert [onnx.numpy_helper.to_array(t).tolist() for t in after.graph.initializer] == [target]


def test_no_minus_one_is_put_beside_a_size_that_may_be_zero():
    body = "w = Mul(s, six) t = Concat<axis = 0>(b, w) y = Reshape<allowzero = 1>(h, t)"
    assert "Shape" in left(model(body, 2), *FULL, *EMPTY)


@pytest.mark.parametrize(
    "body",
    [
        "r = Reshape(h, shape)",
        "t = Concat<axis = 0>(one, s, one) r = Expand(h, t)",
        "r = Slice(h, zero, s, one)",
        "u = Unsqueeze(h, two) f = Flatten<axis = 2>(u) r = Reshape<allowzero = 1>(f, shape)",
    ],
)
def test_what_keeps_the_shape_goes(body):
    assert left(model(body + " y = Neg(r)", 3), *FULL, *EMPTY) == "Neg Relu"


def test_a_view_stays_if_the_next_copies_an_empty_size_from_it():
    text = """g (float[2, N, M] x) => (float[?, ?, ?] y) {
        n = Shape<start = 1, end = 2>(x) m = Shape<start = 2>(x) two = Shape<end = 1>(x)
        first = Concat<axis = 0>(n, m, two) r = Reshape<allowzero = 1>(x, first)
        one = Div(two, two) second = Concat<axis = 0>(n, m, one, two)
        q = Reshape(r, second) y = ReduceMax<axes = [2], keepdims = 0>(q) }"""
    feeds = [{"x": np.ones((2, n, m), "f")} for n in (0, 3) for m in (0, 3)]
    assert "Reshape" in left(text, *feeds, opset=17)


def test_a_reversal_keeps_the_shape_but_stays():
    body = "back = Neg(far) y = Slice(h, minus, back, one, minus)"
    assert left(model(body, 3), *FULL) == "Relu Slice"


def test_what_can_only_fail_or_do_nothing_goes():
    body = """big = Mul(six, six) part = Slice(h, zero, big, zero)
        r = Expand(part, shape) y = Neg(r)"""
    assert left(model(body, 3), *FULL, *EMPTY) == "Neg Relu"


def test_equal_sizes_are_computed_once_and_from_the_input():
    body = """e = Exp(h) again = Shape(e) s1 = Gather(again, second) r = Range(first, s0, second)
        q = Range(first, s1, second) y = Add(r, q)"""
    before = model(body, 1)
    before.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    assert left(before, *FULL, *EMPTY) == "Add Gather Range Shape"


@pytest.mark.parametrize(
    ("opset", "expected"), [(13, "Concat Gather Pad Shape"), (18, "Concat Pad Shape")]
)
def test_pads_are_rebuilt(opset, expected):
    body = """t = Concat<axis = 0>(zero, zero, s, zero, zero, zero)
        pairs = Concat<axis = 0>(minus, two) r = Reshape(t, pairs) c = Transpose(r)
        f = Reshape(c, minus) i = Cast<to = 6>(f) pads = Cast<to = 7>(i) y = Pad(x, pads)"""
    assert left(model(body, 3, opset), *FULL, *EMPTY) == expected


def test_unnamed_dimensions_are_not_equal():
    text = """g (float[?] x, float[?] z) => (float[?] y)
        { s = Shape(z) y = Expand(x, s) }"""
    assert left(text, {"x": np.ones(1, "f"), "z": np.ones(3, "f")}) == "Expand Shape"


def test_a_size_that_changes_in_a_loop_is_not_that_of_its_start():
    text = """g (float[N] x) => (float[?] y, int64[?, 1] sizes, int64[1] start)
        <int64 n = {3}, bool go = {1}> { start = Shape(x)
        y, sizes = Loop(n, go, x) <body = b (int64 i, bool c, float[?] a)
            => (bool d, float[?] r, int64[1] s)
            { d = Identity(c) s = Shape(a) r = Concat<axis = 0>(a, x) }> }"""
    assert left(text) == "Concat Identity Loop Shape Shape"


def layers(count, shape, middle="n = Softmax<axis = 2>(a)", opset=18):
    """A MatMul, a bias and `middle`, `count` times, each with a residual."""
    layer = f"p = MatMul(x, w) a = Add(bias, p) {middle} y = Add(n, x)"
    body = " ".join(
        re.sub(r"\b[panx]\b", rf"\g<0>{i}", layer).replace(" y =", f" x{i + 1} =")
        for i in range(count)
    )
    rng = np.random.default_rng(0)
    weights = {"w": rng.standard_normal((4, 4), "f"), "bias": rng.standard_normal(4, "f")}
    text = f"g (float[{shape}] x0) => (float[{shape}] x{count}) {{ {body} }}"
    return with_weights(text, opset, **weights)


@pytest.mark.parametrize(
    ("middle", "opset"),
    [
        ("n = Softmax<axis = 2>(a)", 9),
        ("n = Softmax<axis = 2>(a)", 18),
        ("n = ReduceMean<axes = [2]>(a)", 13),
        ("n = LayerNormalization(a, bias)", 18),
    ],
)
def test_rows_are_joined_where_that_leaves_fewer_nodes(middle, opset):
    counts = support.operators(simplified(layers(3, "2, 3, 4", middle, opset)))
    assert (counts["Gemm"], counts["Reshape"], counts["MatMul"]) == (3, 2, 0)


@pytest.mark.parametrize(
    "before",
    [
        layers(2, "2, 3, 4"),
        layers(3, "N, 3, 4"),
        layers(3, "2, 3, 4", "n = Softmax<axis = 1>(a)"),
        layers(3, "2, 3, 4", "n = Softmax(a)", opset=11),
        layers(3, "2, 3, 4", "n = ReduceMean<axes = [1]>(a)", opset=13),
    ],
    ids=["no gain", "dynamic", "other axis", "old default axis", "mean of rows"],
)
def test_rows_stay_apart(before):
    assert "Gemm" not in left(before)


@pytest.mark.parametrize(
    ("options", "joins"),
    [
        ({"rules": ("simplify",)}, False),
        ({"rules": ("simplify",), "skip": ("join_rows",)}, False),
        ({"rules": ("simplify",), "only": ("join_rows",)}, True),
        ({"rules": ("simplify", "fuse")}, True),
        ({"rules": ("fuse", "simplify"), "skip": ("join_rows",)}, False),
        ({"rules": ("simplify", "fuse"), "without": ("Softsign",)}, True),
        ({"rules": ("simplify", "fuse"), "without": ("Gemm",)}, False),
    ],
)
def test_rows_are_joined_by_fuse_or_by_name(options, joins):
    report = Pipeline(Options(**options)).run(
        ir.from_proto(layers(3, "2, 3, 4", "n = Relu(a)", 18))
    )
    assert ("join_rows" in report.fired) == joins
