"""Any choice of units gives a valid model that computes the same. Double loses nothing of float."""

import math
import random

import numpy as np
import onnx_ir as ir
import pytest
from support import assert_equivalent, model, operators

from onnx_rules import storage
from onnx_rules.goals.retyping import Units, fewest_casts, retype

FLOAT, DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
INT64, INT32 = ir.DataType.INT64, ir.DataType.INT32

MODELS = {
    "constants": """g(float[3] x) => (float[3] y, float[3] z, float[3] w, float[3] x)
        <float[3] w = {1, 2, 3}> {
        c = Constant<value_float = 2.0>()
        s = Shape(x)
        zeros = ConstantOfShape(s)
        n = Cast<to = 1>(s)
        two = Constant<value_int = 2>()
        like = CastLike(two, zeros)
        a = Mul(x, c)
        same = Cast<to = 1>(a)
        y = Add(same, w)
        b = Add(y, zeros)
        d = Mul(b, n)
        e = Sub(d, like)
        z = Mul(e, c)
    }""",
    "if": """g(float[3] x, bool c) => (float[3] y) <float[3] w = {1, 2, 3}> {
        a = Mul(x, w)
        r = If(c) <then_branch = t() => (float[3] o) { o = Add(a, w) },
                   else_branch = e() => (float[3] o) <float k = {2}> { m = Mul(x, k) o = Neg(m) }>
        y = Add(r, a)
    }""",
    "loop": """g(float[3] x) => (float[3] y, float[4, 3] all) <int64 n = {4}> {
        last, all = Loop(n, "", x) <body = b(int64 i, bool c, float[3] s) => (bool d, float[3] t, float[3] u) {
            d = Identity(c)
            f = Cast<to = 1>(i)
            t = Add(s, f)
            u = Mul(t, x)
        }>
        y = Neg(last)
    }""",
    "scan": """g(float[3] x, float[4, 3] xs) => (float[3] y, float[4, 3] all) {
        y, all = Scan(x, xs) <num_scan_inputs = 1, body = b(float[3] s, float[3] r) => (float[3] t, float[3] u) {
            t = Add(s, r)
            u = Mul(t, r)
        }>
    }""",
    "sequence": """g(float[4] x) => (float[1] y) <int64 i = {1}> {
        a = Neg(x)
        s = SplitToSequence(a)
        t = Identity(s)
        b = SequenceAt(t, i)
        y = Mul(b, b)
    }""",
    "functions": """g(float[3] x, int64[3] k) => (float[3] y, int64[3] m) <float x0 = {0.5}> {
        a = local.scale<by = 2.0>(x)
        b = local.scale<by = 3.0>(a)
        c = local.twice(b)
        m = local.twice(k)
        d = local.clip(c)
        y = local.clip(d, x0)
    }
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    scale<by>(v) => (r) { f = Constant<value_float: float = @by>() p = Mul(v, f) r = local.shift(p) }
    <domain: "local", opset_import: ["" : 18]>
    shift(v) => (r) { one = Constant<value_float = 1.0>() p = Add(v, one) r = Mul(p, one) }
    <domain: "local", opset_import: ["" : 18]>
    twice(v) => (r) { r = Add(v, v) }
    <domain: "local", opset_import: ["" : 18]>
    clip(v, low) => (r) { r = Clip(v, low) }""",
}


def retyped(proto, choose, old=FLOAT, new=DOUBLE, **options):
    graph = storage.from_proto(type(proto).FromString(proto.SerializeToString()))
    units = Units(graph, old, new, **options)
    retype(units, choose(units))
    return storage.to_proto(graph)


@pytest.mark.parametrize("name", MODELS)
def test_any_choice_computes_the_same(name):
    before = model(MODELS[name], domains=["local"])
    for seed, share in enumerate([1, *[0.5] * 12]):
        draw = random.Random(seed).random
        after = retyped(before, lambda units: [u for u in units if draw() < share])  # noqa: B023
        assert_equivalent(before, after)
        assert list(after.graph.input) == list(before.graph.input)
        assert list(after.graph.output) == list(before.graph.output)


@pytest.mark.parametrize(("name", "casts"), [("if", 2), ("loop", 4), ("scan", 4)])
def test_a_whole_model_needs_casts_only_at_its_ends(name, casts):
    after = retyped(model(MODELS[name]), list)
    assert operators(after)["Cast"] == casts
    assert FLOAT not in {tensor.data_type for tensor in after.graph.initializer}


def test_an_old_model_lists_its_converted_weights_as_inputs():
    text = "g(float[3] x, float[3] w) => (float[3] y) <float[3] w = {1, 2, 3}> { y = Mul(x, w) }"
    before = model(text, opset=8, ir_version=3)
    after = retyped(before, list)
    assert_equivalent(before, after)
    assert after.graph.initializer[0].data_type == DOUBLE


def test_type_variables_can_change_apart():
    before = model("""g(int64[2] i) => (int64[2] y) <int64[2] table = {1, 5000000000}> {
        j = Abs(i)
        y = Gather(table, j)
    }""")
    after = retyped(
        before,
        lambda units: [u for u in units if "table" not in [v.name for v in u.reads]],
        INT64,
        INT32,
        apart=True,
    )
    assert_equivalent(before, after, {"i": np.array([1, 0])})
    assert [node.op_type for node in after.graph.node] == ["Cast", "Abs", "Gather"]


def test_light_nodes_between_kept_ones_stay_too():
    before = model("""g(float[3, 3] x) => (float[3, 3] y) {
        a = MatMul(x, x)
        b = Abs(a)
        c = Neg(b)
        d = Transpose(c)
        e = Relu(d)
        y = MatMul(e, e)
    }""")

    def choose(units):
        kept = [unit for unit in units if unit.node.op_type in ("Abs", "Relu")]
        chosen = fewest_casts(units, kept, lambda u: math.inf if u.node.op_type == "MatMul" else 1)
        assert [unit.node.op_type for unit in chosen] == ["MatMul"] * 2
        return chosen

    after = retyped(before, choose)
    assert_equivalent(before, after)
    assert operators(after)["Cast"] == 4
