"""Constants, declarations, functions, replacements and purity."""

import numpy as np
import onnx_ir as ir
import pytest
import support

from onnx_rules.graph.facts import Facts
from onnx_rules.graph.purity import is_pure
from onnx_rules.graph.value_info import trust_names
from onnx_rules.operators.shapes import Fact, dims

N = dims.named("N")


def load(text, **options):
    model = ir.from_proto(support.model(text, **options))
    for value in model.graph.inputs:
        trust_names(value, ["N"])
    return Facts(model, model.opset_imports), ir.convenience.create_value_mapping(model.graph)


def constant(data):
    return ir.Value(const_value=ir.tensor(np.array(data)))


def test_what_is_constant():
    facts, v = load("""g (float[2] x) => (y) <float[1] w = {3}, int64[1] huge = {100000}> {
        c = Constant<value_floats = [1.0, 2.0]>() p = Mul(c, w) s = Shape(x) y = Add(x, p)
        r = RandomUniformLike(w) big = ConstantOfShape(huge) }""")
    assert {name for name in v if facts.is_constant(v[name])} == {"w", "huge", "c", "p"}
    assert facts.constant(v["p"]).tolist() == [3, 6]
    assert not facts.constant(v["w"]).flags.writeable
    assert facts.tensor(v["p"]) is None and facts.tensor(v["c"]).size == 2
    assert facts.of(v["s"]).elements == (2,)


@pytest.mark.parametrize(("ir_version", "shape"), [(3, (1,)), (4, (N,))])
def test_an_initializer_that_is_an_input(ir_version, shape):
    facts, v = load(
        "g (float[N] w) => (y) <float[1] w = {1}> { y = Neg(w) }", ir_version=ir_version
    )
    assert facts.is_constant(v["y"]) == (ir_version == 3)
    assert facts.shape(v["y"]) == shape


def test_large_tensors_stay_unread():
    facts, _ = load("g () => () {}")
    lazy = ir.LazyTensor(lambda: pytest.fail("read"), ir.DataType.INT64, ir.Shape([100, 100]))
    weight = ir.Value(const_value=lazy)
    assert facts.is_constant(weight) and facts.shape(weight) == (100, 100)
    assert not facts.is_constant(ir.node("Neg", [weight]).outputs[0])
    assert facts.constant(ir.node("Size", [weight]).outputs[0]) == 10_000


def test_declarations_prove_nothing_false():
    facts, v = load(
        """g (float["?", "?", -1, N] x) => (float[7] y) <float[N, 2] z> {
        y = Relu(x) z = my.Op(x) }""",
        domains=["my"],
    )
    assert len(set(facts.shape(v["y"]))) == 4
    assert facts.rank(v["z"]) == 2 and not {N, 2} & set(facts.shape(v["z"]))


def test_declared_sizes_count_where_no_input_can_have_changed_them():
    text = """g (float[1] x) => (y) <float[2] w = {1, 2}, float[3] z, float[3] u> {
        z = my.Op(w) u = my.Op(x) y = Add(z, u) }"""
    facts, v = load(text, domains=["my"])
    assert facts.shape(v["z"]) == (3,) != facts.shape(v["u"])


def test_misfits_and_newer_opsets():
    text = "g (float[3] a, float[4] b) => (y) { y = Add(a, b) z = Relu(y) }"
    facts, v = load(text)
    assert facts.of(v["y"]) == Fact(ir.DataType.FLOAT, invalid=True)
    assert facts.of(v["z"]) == Fact(ir.DataType.FLOAT)
    facts, v = load(text, opset=30)
    assert facts.of(v["z"]) == Fact()


FUNCTIONS = """g (float[N, 3] x) => (y) {
    y, p = my.F<order = [1, 0]>(x) z, q = my.F<order = [0, 1]>(x) r = my.Noisy(x) o = my.Other(x) }
    <domain: "my", opset_import: ["" : 18]>
    F <order> (a) => (b, c) { b = Transpose<perm: ints = @order>(a) c = NonZero(a) }
    <domain: "my", opset_import: ["" : 18]>
    Noisy (a) => (b) { b = RandomUniformLike(a) }"""


def test_calls_are_inferred_apart():
    facts, v = load(FUNCTIONS, domains=["my"])
    assert (facts.shape(v["y"]), facts.shape(v["z"])) == ((3, N), (N, 3))
    assert facts.shape(v["p"]) != facts.shape(v["q"])
    function = facts.model.functions["my", "F", ""]
    inside = Facts(facts.model, function.opset_imports, {function.inputs[0]: facts.of(v["x"])})
    assert inside.of(function.outputs[0]) == Fact(ir.DataType.FLOAT)


def test_purity():
    facts, v = load(FUNCTIONS, domains=["my"])
    assert [is_pure(v[name].producer(), facts) for name in "yro"] == [True, False, False]
    facts, v = load("""g (float[2] x, bool c) => (a) <bool no = {0}> {
        a = Dropout(x) b = Dropout(x, "", no) d = Dropout(x, "", c)
        e = If(c) <then_branch = t () => (p) { p = Neg(x) },
                   else_branch = f () => (q) { q = Bernoulli(x) }> }""")
    assert [is_pure(v[name].producer(), facts) for name in "abde"] == [True, True, False, False]


def test_a_body_input_holds_for_every_iteration():
    facts, v = load("""g (float[N, 3] x, int64 n) => (y) { y = Loop(n, "", x) <body =
        b (int64 i, bool c, float[1, 3] a) => (c, r) { r = Concat<axis = 0>(a, x) }> }""")
    rows, columns = facts.shape(v["a"])
    assert rows not in (1, N) and columns == 3
    assert facts.shape(v["r"]) == (rows + N, 3)


def test_a_replacement_is_followed_downstream():
    facts, v = load("""g (float[N] x) => (y) { s = Shape(x) t = Neg(s) y = ConstantOfShape(s) }""")
    assert facts.shape(v["y"]) == (N,) and not facts.is_constant(v["t"])
    facts.replaced(v["s"], new := constant([4]))
    v["s"].replace_all_uses_with(new)
    assert facts.shape(v["y"]) == (4,) and facts.constant(v["t"]).tolist() == [-4]


def test_a_replacement_keeps_symbols_linked():
    facts, v = load("g (float[N] x) => (y) { z = NonZero(x) y = Neg(z) }")
    shape = facts.shape(v["y"])
    facts.replaced(v["z"], new := ir.node("NonZero", [v["x"]]).outputs[0])
    assert facts.shape(new) == facts.shape(v["y"]) == shape


def test_what_a_branch_knows_stays_in_it():
    facts, v = load("""g (float[N] x, bool c) => (y) <int64[1] two = {2}> { y = If(c) <
        then_branch = t () => (p) { r = Reshape(x, two) p = Neg(r) },
        else_branch = e () => (q) { q = Neg(x) }> }""")
    assert facts.shape(v["r"]) == (2,)
    facts.replaced(v["r"], v["x"])
    assert facts.shape(v["x"]) == (N,)


def test_long_chains_and_cycles_end():
    facts, v = load("g (float[N] x) => (y) { y = Add(x, z) z = Neg(y) }")
    assert facts.shape(v["z"]) is None and not facts.is_constant(v["z"])
    value = v["x"]
    for _ in range(100_000):
        value = ir.Node("", "Relu", [value]).outputs[0]
    assert facts.shape(value) == (N,) and not facts.is_constant(value)
