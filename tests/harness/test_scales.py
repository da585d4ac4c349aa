"""An error is measured against the elements that were computed in the same way."""

import numpy as np
import onnx_ir as ir
import pytest
from planted import planted
from support import model, op_types, run

import onnx_rules
from onnx_rules import GoalError, UsageError, VerificationError
from onnx_rules.harness.scales import ScaleAnalysis
from onnx_rules.harness.tolerance import BACK_END

X = np.float32([[1, 2, 3, 2.9999], [4, 3, 2, 1], [0.5, -2, 1.25, 0]])
CONSTANTS = """<float side = {640}, float[4] uneven = {640, 640, 1, 1}, float[4] barred = {0, 0, 0, -1e9},
    int64[1] two = {2}, float three = {3}, float low = {-1e9}, bool yes = {1}, float[4] names = {10, 20, 30, 40},
    float[4] twins = {10, 20, 10, 40}, int64[1] last = {-1}, int64 four = {4}, float[2] bits = {0, 1}>"""
MASK = "l = Less(s, three) c = Cast<to=1>(l)"
BOXES = "s = Sigmoid(x) b = Mul(s, side) p = Softmax(x)"


def difference(nodes, change, tolerance=BACK_END, functions=""):
    """What the tolerance says of the output on `X`, once `change` has edited it in place."""
    kind = (
        "int64"
        if "y = ArgMax" in nodes or ", y = TopK" in nodes
        else "bool"
        if "y = Less" in nodes
        else "float"
    )
    proto = model(
        f"g (float[3,4] x) => ({kind}[] y) {CONSTANTS} {{ {nodes} }} {functions}", domains=["f"]
    )
    (expected,) = run(proto, {"x": X})
    actual = expected.copy()
    change(actual)
    (scaled,) = ScaleAnalysis(ir.from_proto(proto), tolerance).scaled({"x": X}, [expected])
    assert (tolerance.deviation(scaled, actual) > tolerance.tie_share) == bool(
        tolerance.difference(scaled, actual)
    )
    return tolerance.difference(scaled, actual)


def adding(index, amount):
    return lambda y: np.add.at(y, index, amount)


@pytest.mark.parametrize(
    ("nodes", "large", "small"),
    [
        (f"{BOXES} y = Concat<axis=1>(b, p)", (0, 0), (0, 5)),
        (f"{BOXES} c = Concat<axis=1>(b, p) y = Transpose(c)", (0, 0), (5, 0)),
        ("s = Sigmoid(x) y = Mul(s, uneven)", (0, 0), (0, 2)),
        ("s = Tanh(x) y = Add(s, barred)", (0, 3), (0, 0)),
        ("s = Tanh(x) c = Less(x, three) y = Where(c, s, low)", (0, 2), (0, 0)),
        (f"{BOXES} y = f.Join(b, p)", (0, 0), (0, 5)),
        (
            f"""{BOXES} y = If(yes) <then_branch = t () => (float[] j) {{ j = Concat<axis=1>(b, p) }},
                else_branch = e () => (float[] k) {{ k = Neg(x) }}>""",
            (0, 0),
            (0, 5),
        ),
    ],
)
def test_small_values_are_judged_at_their_own_scale(nodes, large, small):
    join = '<domain: "f", opset_import: ["" : 18]> Join (a, b) => (c) { c = Concat<axis=1>(a, b) }'
    assert not difference(nodes, adding(large, 0.1), functions=join)
    assert not difference(nodes, adding(small, 1e-4), functions=join)
    assert difference(nodes, adding(small, 0.1), functions=join)


def test_whole_numbers_in_floats_must_be_equal():
    nodes = "a = ArgMax<axis=1>(x) c = Cast<to=1>(a) n = Add(c, side) m = Mul(n, side) y = Concat<axis=1>(m, x)"
    assert difference(nodes, adding((1, 0), 1))
    assert not difference(nodes, adding((1, 0), 1), BACK_END.with_share(1e-3))


@pytest.mark.parametrize(
    ("nodes", "tied", "clear"),
    [
        ("y = ArgMax<axis=1, keepdims=0>(s)", 0, 1),
        ("v, y = TopK(s, two)", (0, 1), (1, 1)),
        ("y = Less(s, three)", (0, 3), (1, 3)),
        ("y = Floor(s)", (0, 3), (2, 2)),
        ("a = ArgMax<axis=1, keepdims=0>(s) y = Gather(names, a)", 0, 1),
        ("a = ArgMax<axis=1>(s) c = Cast<to=1>(a) y = Concat<axis=1>(s, c)", (0, 4), (1, 4)),
        ("y = Hardmax(s)", (0, 3), (0, 1)),
        ("y = ThresholdedRelu<alpha=3.0>(s)", (0, 3), (1, 0)),
        ("a = ArgMax<axis=1, keepdims=0>(s) y = OneHot(a, four, bits)", (0, 3), (1, 3)),
        ("q = Equal(s, three) y = Cast<to=1>(q)", (0, 3), (0, 1)),
        (f"{MASK} y = ReduceSum(c, last)", (0, 0), (2, 0)),
        (f"{MASK} m = Mul(c, side) i = Cast<to=7>(m) y = Cast<to=1>(i)", (0, 3), (1, 3)),
        ("a = ArgMax<axis=1, keepdims=0>(s) y = Gather(twins, a)", 0, 1),
    ],
)
def test_a_label_or_a_threshold_may_differ_only_at_a_near_tie(nodes, tied, clear):
    def other(index):
        def change(y):
            y[index] = ~y[index] if y.dtype == bool else y[index] + 1

        return change

    computed = f"e = Exp(x) s = Log(e) {nodes}"
    assert not difference(computed, other(tied))
    assert difference(computed, other(clear))
    assert difference(f"s = Identity(x) {nodes}", other(tied))  # an input has no rounding error


def test_a_count_may_differ_by_no_more_than_its_near_ties():
    nodes = f"e = Exp(x) s = Log(e) {MASK} y = ReduceSum(c, last)"
    assert not difference(nodes, adding((0, 0), 2))
    assert difference(nodes, adding((0, 0), 3))


def test_a_back_end_that_gets_only_the_scores_wrong_is_found_out(tmp_path):
    text = (
        f"g (float[20,4] x) => (float[20,8] y) {CONSTANTS} {{ {BOXES} y = Concat<axis=1>(b, p) }}"
    )
    target = planted(tmp_path, "if op == 'Softmax': node.op_type = 'Sigmoid'")
    after = onnx_rules.rewrite(model(text), target=target)
    assert "Softmax" not in {node.op_type for node in after.graph.node}


@pytest.mark.parametrize(
    "noise",
    [
        "n = RandomNormalLike<scale=0.01>(x)",
        "n = RandomUniform<shape=[2,8]>()",
        "p = Sigmoid(x) n = Bernoulli(p)",
        "m = Multinomial<sample_size=8>(x) n = Cast<to=1>(m)",
        "r = Constant<value_float=0.5>() t = Constant<value=bool{1}>() n = Dropout(x, r, t)",
    ],
)
def test_random_outputs_are_compared(noise, tmp_path):
    before = model(f"g (float[2,8] x) => (float[2,8] y) {{ {noise} d = Add(x, n) y = Erf(d) }}")
    after = onnx_rules.rewrite(before, target=planted(tmp_path, "pass"), verify=True)
    assert op_types(after) == op_types(before)
    wrong = planted(tmp_path, "if op == 'Erf': node.op_type = 'Tanh'", name="wrong.py")
    with pytest.raises(GoalError, match="wrong value"):
        onnx_rules.rewrite(before, target=wrong, skip="erf")
    with pytest.raises(VerificationError, match="differs"):
        onnx_rules.rewrite(
            before, onnx_rules.parse("Erf(x) => Tanh(x)"), verify=True, tolerance=0.01
        )


@pytest.mark.parametrize("options", [{"target": "cpu"}, {"verify": True}, {"float16": True}])
@pytest.mark.parametrize("x", [np.full(3, np.nan, "f"), np.zeros(0, "f")])
def test_nan_alone_or_nothing_is_no_pass(options, x):
    before = model("g (float[N] x) => (float[N] y) { y = Tanh(x) }")
    with pytest.raises((GoalError, VerificationError), match="nothing but NaN, or no elements"):
        onnx_rules.rewrite(before, inputs={"x": x}, **options)


@pytest.mark.parametrize(
    ("kind", "x"),
    [("int32", np.int64([2**32 + 1])), ("float16", np.float32([1e5])), ("uint8", np.uint16([256]))],
)
def test_inputs_that_their_type_does_not_hold_are_refused(kind, x):
    before = model(f"g ({kind}[1] x) => ({kind}[1] y) {{ y = Identity(x) }}")
    with pytest.raises(UsageError, match="does not hold"):
        onnx_rules.rewrite(before, verify=True, inputs={"x": x})
