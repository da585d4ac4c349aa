"""A model of another float type becomes float, if a target or `--retype` calls for it."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from planted import planted
from support import model, operators, run

from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

ENDS = {"x": "float", "y": "float"}
X = np.random.default_rng(1).standard_normal((3, 8)).astype(np.float32)
FUNCTION = '} <domain: "local", opset_import: ["" : 18]> f'

# What follows `a = MatMul(x, w)`. TYPE is the model's type, CODE its number, and ONE a tensor of it.
TAILS = {
    "plain": "r = Relu(a) b = MatMul(r, w) c = Add(b, x) y = Softmax(c)",
    "attributes": """s = Shape(a) z = ConstantOfShape<value=ONE>(s) n = Cast<to=CODE>(s)
        m = ReduceSum(n) k = Constant<value=ONE>() b = Add(a, z) c = Div(b, m) y = Mul(c, k)""",
    "loop": """n = Constant<value_int=2>()
        y = Loop(n, "", a) <body = b(int64 i, bool c, TYPE[3,8] s) => (bool d, TYPE[3,8] t) {
            d = Identity(c) m = MatMul(s, w) t = Tanh(m) }>""",
    "sequence": """n = Constant<value_int=4>() s = SplitToSequence<axis=1>(a, n)
        y = ConcatFromSequence<axis=1>(s)""",
    "sequence in a loop": """n = Constant<value_int=1>() e = SequenceEmpty<dtype=CODE>()
        l = Loop(n, "", e) <body = b(int64 i, bool c, seq(TYPE[3,8]) s) => (bool d, seq(TYPE[3,8]) t) {
            d = Identity(c) m = Tanh(a) t = SequenceInsert(s, m) }>
        y = ConcatFromSequence<axis=0>(l)""",
    "function": f"b = local.f(a) y = local.f(b) {FUNCTION}(v) => (r) {{ k = Constant<value=ONE>() r = Add(v, k)",
    "attribute of a call": f"""y = local.f<k=ONE>(a) {FUNCTION}<k>(v) => (r) {{
        k = Constant<value: tensor = @k>() r = Add(v, k)""",
    "threshold on the input": "k = Constant<value=ONE>() g = Greater(x, k) y = Where(g, k, a)",
    "onnxruntime's": "y = com.microsoft.FusedMatMul<alpha=0.5>(a, w)",
}


def typed(tail, name, weights=None, opset=18):
    dtype = ir.DataType[name.upper()]
    one = np.ones((), dtype.numpy())
    literal = f"TYPE[1] {{{one.view(np.uint16) if one.itemsize == 2 else 1}}}"
    text = f"g(TYPE[3,8] x) => (TYPE[3,8] y) {{ a = MatMul(x, w) {tail} }}".replace("ONE", literal)
    text = text.replace("TYPE", name).replace("CODE", str(dtype.value))
    proto = model(text, opset, domains=["local", "com.microsoft"])
    if weights is None:  # numbers that every type holds
        weights = np.random.default_rng(0).permutation(64).reshape(8, 8) / 128 - 0.25
        weights *= 1 + 1e-3 * (name == "double")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(dtype.numpy()), "w"))
    return proto


def mentions(proto, name):
    return bool(re.search(rf"\b{name}\b", onnx.printer.to_text(proto)))


def retyped(proto, **options):
    loaded = ir.from_proto(proto)
    report = Pipeline(Options.of_call({"retype": ENDS} | options)).run(loaded)
    return ir.to_proto(loaded), report


@pytest.mark.parametrize("name", ["float16", "bfloat16", "double"])
@pytest.mark.parametrize("tail", TAILS)
def test_nothing_of_a_rejected_type_is_left(tail, name, tmp_path):
    (tmp_path / "chip.rule").write_text(f"reject v when dtype(v) == {name}")
    after, _ = retyped(typed(TAILS[tail], name), target=tmp_path / "chip.rule")
    onnx.checker.check_model(after, full_check=True)
    assert not mentions(after, name)
    want = run(typed(TAILS[tail], "float"), {"x": X})[0]
    np.testing.assert_allclose(
        run(after, {"x": X})[0], want, atol=5e-3 if name == "double" else 1e-6
    )


@pytest.mark.parametrize("name", ["float16", "double"])
def test_the_model_follows_its_ends_to_float(name):
    after, report = retyped(typed(TAILS["plain"], name), verify=True, rename={"x": "features"})
    assert not mentions(after, name) and "Cast" not in operators(after)
    assert "float16" not in report.assumptions.get("retype", "")
    assert ("compute_in_float" in report.assumptions) == (name == "double")


def test_the_precision_inside_a_node_follows():
    before = typed("y = RMSNormalization<stash_type=CODE>(a, a)", "float16", opset=23)
    assert retyped(before)[0].graph.node[-1].attribute[0].i == onnx.TensorProto.FLOAT


@pytest.mark.parametrize("options", [{"retype": {"x": "float"}}, {"float16": True}])
def test_float16_stays_if_an_end_keeps_it_or_the_user_asks_for_it(options):
    after, report = retyped(typed(TAILS["plain"], "float16"), **options)
    assert [tensor.data_type for tensor in after.graph.initializer] == [onnx.TensorProto.FLOAT16]
    assert "x fits float16" in report.assumptions["retype"]


@pytest.mark.parametrize(
    "tail",
    [
        "m = ReduceMean(x) y = Sub(x, m)",
        "e = Exp(a) s = ReduceSum(e) y = Div(e, s)",
        "k = Constant<value=double {1e-300}>() r = Relu(a) b = Add(r, k) y = Log(b)",
    ],
)
def test_doubles_that_may_be_needed_stay(tail):
    after, report = retyped(typed(tail, "double"))
    assert "compute_in_float" not in report.fired and mentions(after, "double")
    assert any("still computes in double" in notice for notice in report.notices)


def test_doubles_stay_if_a_float_model_is_measured_to_differ():
    """The weights are large and cancel, as those of a Gaussian process do."""
    weights = np.random.default_rng(0).standard_normal((8, 8))
    weights[:2] += [[1e7], [-1e7]]
    tail = "k = Constant<value_ints=[0, 0, 2, 3, 4, 5, 6, 7]>() g = Gather<axis=1>(a, k) y = MatMul(g, w)"
    after, report = retyped(typed(tail, "double", weights))
    assert mentions(after, "double")
    assert any("a float model differs" in notice for notice in report.notices)


def test_a_back_end_is_not_held_to_more_digits_than_the_original_has(tmp_path):
    before = typed(TAILS["plain"].replace("Softmax", "Sin"), "float16", 20 * np.eye(8) / 7)
    after, _ = retyped(before, target=planted(tmp_path, "pass"))
    assert not mentions(after, "float16")
