"""Constant folding, and what it costs the file."""

import tracemalloc

import numpy as np
import onnx
import pytest
import support
from passes.harness import PASSES, apply, left, simplified, with_weights

from onnx_rules import storage

WEIGHT = np.random.default_rng(0).standard_normal((256, 256)).astype(np.float32)
ROW = "g (float[1, 256] x) => (float[1, ?] y)"


def test_a_weight_is_stored_as_it_is_used():
    text = ROW + "{ t = Transpose(w) c = Cast<to = 1>(t) y = MatMul(x, c) }"
    after = simplified(with_weights(text, w=WEIGHT.astype(np.float64)))
    assert support.operators(after) == {"MatMul": 1}
    assert after.ByteSize() < 1.01 * WEIGHT.nbytes


def test_a_weight_that_stays_is_not_copied():
    text = ROW + "{ h = MatMul(x, w) t = Transpose(w) y = MatMul(h, t) }"
    assert left(with_weights(text, w=WEIGHT)) == "MatMul MatMul Transpose"


def test_the_slices_of_a_weight_take_its_place_together():
    text = f"""{ROW} <int64[1] a = {{0}}, int64[1] b = {{128}}, int64[1] c = {{256}},
        int64[1] axis = {{1}}> {{
        p = Slice(w, a, b, axis) q = Slice(w, b, c, axis)
        u = MatMul(x, p) v = MatMul(x, q) y = Mul(u, v) }}"""
    assert left(with_weights(text, w=WEIGHT)) == "MatMul MatMul Mul"


@pytest.mark.parametrize(
    "making",
    ["w = ConstantOfShape<value = float[1] {2}>(s)", "w = Expand(one, s)", "w = Tile(one, s)"],
)
def test_a_large_fill_stays_but_a_small_part_of_it_is_folded(making):
    text = f"""{ROW} <int64[2] s = {{256, 256}}, float[1, 1] one = {{1}}, int64 first = {{0}}> {{
        {making} h = MatMul(x, w) row = Gather(w, first) y = Add(h, row) }}"""
    after = simplified(text)
    assert support.operators(after).keys() == {"Add", "MatMul", making[4:].split("(")[0][:15]}
    assert after.ByteSize() < 2000


def test_many_small_growths_do_not_add_up():
    fills = "".join(
        f"c{i} = ConstantOfShape<value = float[1] {{{i}}}>(s) x{i + 1} = Add(x{i}, c{i}) "
        for i in range(100)
    )
    before = support.model(
        f"g (float[1] x0) => (float[?] x100) <int64[1] s = {{4000}}> {{{fills}}}"
    )
    after, _ = apply(before)
    support.assert_equivalent(before, after)
    assert support.operators(after)["ConstantOfShape"] < 100
    assert after.ByteSize() - before.ByteSize() < 70_000


@pytest.mark.parametrize(
    "widening", ["f = DequantizeLinear(w, scale)", "c = Cast<to = 1>(w) f = Mul(c, scale)"]
)
def test_quantized_weights_stay_quantized(widening):
    text = f"{ROW} <float scale = {{0.1}}> {{ {widening} y = MatMul(x, f) }}"
    after = simplified(with_weights(text, w=(WEIGHT[:, :4] * 20).astype(np.int8)))
    assert {t.name: t.data_type for t in after.graph.initializer}["w"] == onnx.TensorProto.INT8


def test_an_initializer_that_can_be_fed_is_no_constant():
    text = "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}>"
    assert left(text + "{ n = Neg(w) y = Add(x, n) }") == "Add Neg"


def test_what_has_no_defined_result_stays():
    text = """g (int64[1] x) => (int64[1] y) <int64[1] a = {1}, int64[1] b = {0}, float[1] n = {1}>
        { q = Div(a, b) y = Add(x, q) }"""
    assert left(text, compare=False) == "Add Div"


def test_float16_that_overflows_on_the_way_stays():
    text = "g (float16[1] x) => (float16[1] y) { s = Mul(w, w) q = Div(s, w) y = Add(x, q) }"
    assert left(with_weights(text, w=np.float16([300]))) == "Add Div Mul"
    assert left(with_weights(text, w=np.float16([3]))) == "Add"


def test_constant_outputs_keep_their_names():
    text = """g (float[2, 3] x) => (float[1] a, float[1] b, int64[2] s, int64[2] t)
        <float[1] w = {2}> { a = Neg(w) b = Neg(w) s = Shape(x) t = Shape(x) }"""
    assert set(left(text).split()) <= {"Identity"}


@pytest.mark.parametrize("opset", [7, 9])
def test_before_ir_version_4_new_initializers_are_inputs(opset):
    text = """g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}>
        { c = Constant<value = float[1] {3}>() n = Neg(w) h = Add(x, n) y = Mul(h, c) }"""
    after = simplified(text, opset=opset, ir_version=3)
    assert [node.op_type for node in after.graph.node] == ["Constant", "Add", "Mul"]
    assert [value.name for value in after.graph.input] == ["x", "n"]


def test_a_function_folds_what_does_not_depend_on_its_attributes():
    text = """g (float[2] x) => (float[2] y) { h = local.f<k = 1.0>(x) y = local.f<k = 2.0>(h) }
        <domain: "local", opset_import: ["" : 18]> f <k> (x) => (y) {
            k = Constant<value_float: float = @k>() one = Constant<value_float = 1.0>()
            a = Neg(k) b = Neg(one) h = Mul(x, a) y = Add(h, b) }"""
    assert left(text, domains=["local"]) == "Add Mul Neg f f"


def test_one_weight_at_a_time_is_in_memory(tmp_path):
    count, weight = 12, np.tile(WEIGHT, (4, 4))
    layers = " ".join(f"t{i} = Transpose(w{i}) x{i + 1} = MatMul(x{i}, t{i})" for i in range(count))
    text = f"g (float[1, 1024] x0) => (float[1, 1024] x{count}) {{ {layers} }}"
    weights = {f"w{i}": weight + i for i in range(count)}
    onnx.save(with_weights(text, **weights), tmp_path / "model.onnx")
    model = storage.load(tmp_path / "model.onnx").model
    tracemalloc.start()
    report = PASSES.apply(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.operators_after == {"MatMul": count}
    assert peak < 3 * weight.nbytes
