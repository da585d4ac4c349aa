"""The ranges that the analysis finds, where it starts from, and declared ranges."""

import math

import numpy as np
import onnx_ir as ir
import pytest
import support

from onnx_rules import ModelError, UsageError
from onnx_rules.graph.body import Body
from onnx_rules.graph.ranges import declare_ranges, declared_ranges
from onnx_rules.graph.ranges.declared import METADATA_KEY

HEADER = """
g (float[N, 4] x, float[N, 4] pixels, int64[N, 4] n, int64[N, 4] ids, int64[N, 4] mask, bool flag)
=> (y) <int64 zero = {0}, int64 one = {1}, int64 day = {24}, float f0 = {0}, float f1 = {1},
 float lowest = {-3.4028235e38}, float[3, 2] table = {1, 2, 3, 4, 5, 6}, float[3] row = {7, 8, 9},
 int64[1] last = {-1}, int64 huge = {4611686018427387904}>
{
"""
EVERY_INT64 = "-9.22337e+18 to 9.22337e+18"
LOOP = """y = Loop(day, flag, %s) <body = b (int64 i, bool c, a) => (d, r) {
    d = Identity(c) r = %s }>"""
CASES = {
    "y = Identity(x)": "any finite number",
    "y = Identity(mask)": "0 to 255",
    "m = Cast<to = 1>(mask) t = Sub(f1, m) y = Mul(t, lowest)": "-3.40282e+38 to 0",
    "y = Add(pixels, f1)": "1 to 256",
    "y = Mul(x, x)": "0 or more",
    "y = Div(x, pixels)": "any finite number or -inf or inf or NaN",
    "t = Min(x, f0) u = Add(t, lowest) y = Add(u, lowest)": "-3.40282e+38 or less or -inf",
    "t = IsNaN(x) y = Identity(x)": "any finite number or -inf or inf or NaN",
    "a = Abs(x) i = Constant<value_float = inf>() t = Less(a, i) y = Relu(x)": "0 or more or inf or NaN",
    "t = Equal(x, x) y = Where(t, x, f0)": "any finite number or -inf or inf",
    "t = Less(x, f0) y = Where(t, f0, x)": "0 or more",
    "t = Gather(table, ids) y = Identity(ids)": "0 to 2",
    "t = Gather(row, ids) y = Identity(ids)": "-3 to 2",
    "y = Gather(row, n)": "7 to 9",
    "y = Mod(n, day)": "0 to 23",
    "y = Mod<fmod = 1>(n, day)": "-23 to 23",
    "y = Div(mask, day)": "0 to 10",
    "y = Add(n, one)": EVERY_INT64,
    "y = Mul(mask, huge)": EVERY_INT64,
    "y = Cast<to = 3>(mask)": "-128 to 127",
    "y = CumSum(mask, one)": "0 to 1020",
    "y = ReduceSum(mask, last)": "0 to 1020",
    "y = ArgMax<axis = 1>(x)": "0 to 3",
    "s = Shape(x) y = Gather(s, zero)": "0 to 2.14748e+09",
    "s = Shape(x) t = Gather(s, one) y = Range(one, t, one)": "1 to 3",
    "q = SplitToSequence(pixels) y = SequenceAt(q, zero)": "0 to 255",
    "y = Softmax(x)": "0 to 1",
    "t = NonZero(x) u = Cast<to = 1>(t) y = ReduceMean(u)": "any finite number or -inf or inf or NaN",
    "y = If(flag) <then_branch = t () => (a) { a = Neg(pixels) },"
    " else_branch = e () => (b) { b = Identity(f1) }>": "-255 to 1",
    LOOP % ("zero", "Max(a, i)"): "0 to 23",
    LOOP % ("f0", "Add(a, f1)"): "0 or more",
}


def analysed(text, **ranges):
    model = ir.from_proto(support.model(text, domains=["local"]))
    declare_ranges(model, ranges)
    return Body(model).ranges.of(model.graph.outputs[0])


@pytest.mark.parametrize("body", CASES)
def test_the_range_of(body):
    assert str(analysed(HEADER + body + "}", pixels=(0, 255))) == CASES[body]


CAUSAL = """g (float[T, T] x, bool[T] padded) => (y)
<int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}, int64[2] corner = {0, 0},
 int64[2] inner = {0, 1},
 float barred = {-inf}, bool[3, 3] above = {0, 1, 1, 0, 0, 1, 0, 0, 0}, bool yes = {1}> {
    s = Shape(x) t = Gather(s, zero) keys = Range(zero, t, one) queries = Unsqueeze(keys, last)
    all = Expand(yes, s) %s scores = Where(hidden, barred, x) y = Softmax(scores)
}"""


@pytest.mark.parametrize(
    ("mask", "may_hide_a_row"),
    [
        ("hidden = Greater(keys, queries)", False),
        ("hidden = GreaterOrEqual(keys, queries)", True),
        ("hidden = Greater(queries, keys)", True),
        ("hidden = Trilu(all, one)", False),
        ("hidden = Trilu(all)", True),
        ("shown = Trilu<upper = 0>(all) hidden = Not(shown)", False),
        ("hidden = Slice(above, corner, s)", False),
        ("hidden = Slice(above, inner, s)", True),
        ("later = Greater(keys, queries) hidden = Or(later, padded)", True),
    ],
)
def test_a_causal_mask_makes_no_nan(mask, may_hide_a_row):
    assert analysed(CAUSAL % mask).nan == may_hide_a_row


def test_a_range_names_what_leaves_it_open():
    found = analysed(HEADER + "s = Size(x) t = Add(n, s) u = Less(ids, n) y = Where(u, t, one) }")
    assert "x" not in found.inputs and "n" in found.inputs and found.sizes


def test_a_call_is_followed_into_its_function():
    text = """g (float[2] x) => (y) { y = local.twice(x) }
    <domain: "local", opset_import: ["" : 18]> twice (a) => (b) { b = Add(a, a) }"""
    assert analysed(text, x=(-1, 3))[:2] == (-2, 6)


def test_a_long_chain_needs_no_recursion():
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(3000))
    assert analysed(f"g (float[2] v0) => (v3000) {{ {chain} }}", v0=(1, 2))[:2] == (1, 2)


@pytest.mark.parametrize(("operator", "is_read"), [("MatMul", False), ("Add", True)])
def test_large_weights_are_not_read_but_a_mask_is(operator, is_read):
    def load():
        assert is_read
        return ir.tensor(np.full((100, 100), -np.inf, np.float32))

    text = f"g (float[100, 100] x) => (y) <float[1] w = {{0}}> {{ y = {operator}(x, w) }}"
    model = ir.from_proto(support.model(text))
    weight = model.graph.initializers["w"]
    weight.const_value = ir.LazyTensor(load, ir.DataType.FLOAT, ir.Shape([100, 100]))
    assert Body(model).ranges.of(model.graph.outputs[0]).minus_inf == is_read


def test_declared_ranges_are_kept_in_the_metadata():
    model = ir.from_proto(support.model(HEADER + "y = Identity(x) }"))
    declare_ranges(model, {"n": (0, 2**62 + 1), "x": (0.5, math.inf)})
    declare_ranges(model, {"ids": (np.int64(1), 5.0)})
    again = ir.from_proto(ir.to_proto(model))
    assert declared_ranges(again) == {"n": (0, 2**62 + 1), "x": (0.5, math.inf), "ids": (1, 5)}


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"z": (0, 1)}, "no input 'z'"),
        ({"x": (2, 1)}, "is empty"),
        ({"x": (math.nan, 1)}, "NaN"),
        ({"x": (0, 1e39)}, "float cannot hold"),
        ({"n": (0, 0.5)}, "int64 cannot hold"),
        ({"n": (0, 2**63)}, "int64 cannot hold"),
        ({"n": "0:1"}, "two numbers"),
    ],
)
def test_a_wrong_range_is_refused(ranges, message):
    model = ir.from_proto(support.model(HEADER + "y = Identity(x) }"))
    with pytest.raises(UsageError, match=message):
        declare_ranges(model, ranges)
    assert METADATA_KEY not in model.metadata_props


@pytest.mark.parametrize("text", ["{", "[1]", '{"x": [1]}', '{"x": [2, 1]}', '{"n": ["a", 1]}'])
def test_wrong_metadata_is_an_error(text):
    model = ir.from_proto(support.model(HEADER + "y = Identity(x) }"))
    model.metadata_props[METADATA_KEY] = text
    with pytest.raises(ModelError, match=METADATA_KEY):
        declared_ranges(model)
