"""Names, modules and metadata in guards, and `--inside` and `--outside`."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from support import assert_equivalent, model, op_types, operators, run

import onnx_rules

CHAIN = """g (float[2] x) => (float[2] y) {
    ["/backbone/layer1/layer1.0/act/Relu"] a = Relu(x)
    ["/backbone/Relu"] b = Relu(a)
    ["/head/Relu"] c = Relu(b)
    ["last"] y = Relu(c) }"""
SCOPES = [["backbone", "backbone.layer1.0", "backbone.layer1.0.act"], ["backbone"], ["head"], []]
CLASSES = [["my.Backbone", "my.Block", "torch.nn.ReLU"], ["my.Backbone"], ["my.Head"], []]
TO_ELU = "Relu(x) => Elu(x)"


def with_metadata():
    """As torch's newer exporter writes it."""
    proto = model(CHAIN)
    for number, node in enumerate(proto.graph.node):
        node.name = f"node_relu_{number}"
        scopes, classes = ["", *SCOPES[number], "relu"], ["Net", *CLASSES[number], "aten.relu"]
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
        node.metadata_props.add(key="pkg.torch.onnx.class_hierarchy", value=repr(classes))
    return proto


def changed(proto, rules, **options):
    after = onnx_rules.rewrite(proto, onnx_rules.parse(rules), **options)
    return "".join(node.output[0] for node in after.graph.node if node.op_type != "Relu")


@pytest.mark.parametrize("make", [lambda: model(CHAIN), with_metadata])
@pytest.mark.parametrize(
    ("glob", "results"),
    [
        ("backbone", "ab"),
        ("backbone.*", "ab"),
        ("backbone.layer1.0", "a"),
        ("*.act", "a"),
        ("head", "c"),
        ("[bh]*", "abc"),
    ],
)
def test_a_module_is_found_from_either_exporter(make, glob, results):
    guarded = f'y => Elu(x) where y = Relu(x) when inside(y, "{glob}")'
    assert changed(make(), guarded) == changed(make(), TO_ELU, inside=glob) == results
    assert changed(make(), TO_ELU, outside=glob) == "".join(n for n in "abcy" if n not in results)


def test_classes_node_names_and_both_flags():
    assert changed(with_metadata(), TO_ELU, inside=["Block", "my.Head"]) == "ac"
    assert changed(model(CHAIN), TO_ELU, inside=["/head/*", "last"]) == "cy"
    assert changed(model(CHAIN), TO_ELU, inside="backbone", outside="*.act") == "b"


@pytest.mark.parametrize(
    ("guard", "results"),
    [
        ('name(y) == "b"', "b"),
        ('name(x) in ["x", "c"]', "ay"),
        ('"Head" in metadata(y, "pkg.torch.onnx.class_hierarchy")', "c"),
        ('not present(metadata(y, "other"))', "abcy"),
        ("is_input(x)", "a"),
    ],
)
def test_guards_read_names_and_metadata(guard, results):
    assert changed(with_metadata(), f"y => Elu(x) where y = Relu(x) when {guard}") == results


@pytest.mark.parametrize("make", [lambda: model(CHAIN), with_metadata])
def test_what_a_rule_builds_lies_in_the_same_module(make):
    rules = (
        'Relu(x) => Max(Neg(Neg(x)), 0)\nphase\ny => Abs(x) where y = Neg(x) when inside(y, "head")'
    )
    assert operators(onnx_rules.rewrite(make(), onnx_rules.parse(rules)))["Abs"] == 2


def test_a_match_must_lie_inside_as_a_whole():
    after = onnx_rules.rewrite(
        model(CHAIN), onnx_rules.parse("Relu(Relu(x)) => Relu(x)"), inside=["*.act", "head"]
    )
    assert len(after.graph.node) == 4


def test_the_passes_keep_to_the_scope():
    text = """g (float[2] x) => (float[2] y) <float[2] k = {1, 2}> {
        ["/a/Neg"] p = Neg(k) ["/a/Abs"] q = Abs(x) ["/a/Abs_1"] r = Abs(x) ["/a/Exp"] dead = Exp(x)
        ["/b/Sqrt"] s = Sqrt(k) ["/b/Sum"] y = Sum(p, q, r, s) }"""
    after = onnx_rules.rewrite(model(text), outside="a", verify=True)
    assert op_types(after) == ["Neg", "Abs", "Abs", "Exp", "Sum"]
    assert op_types(onnx_rules.rewrite(model(text), inside="a")) == ["Abs", "Sqrt", "Sum"]


def test_without_keeps_to_the_scope_and_an_opset_does_not():
    text = CHAIN.replace("= Relu", "= Softsign")
    after = onnx_rules.rewrite(model(text), without="Softsign", inside="head", opset=22)
    assert operators(after)["Softsign"] == 3 and after.opset_import[0].version == 22
    assert_equivalent(model(text), after)


def test_a_glob_that_matches_nothing_is_refused():
    with pytest.raises(onnx_rules.GoalError, match=r"did you mean backbone\.layer1\.0\?"):
        onnx_rules.rewrite(model(CHAIN), outside="layer1.0")


FUNCTION = """g (float[2] x, bool c) => (float[2] y) {
    ["/a/F"] p = my.F(x) ["/b/F"] q = my.F(p)
    ["/b/If"] y = If(c) <then_branch = t () => (float[2] u) { u = Relu(q) },
        else_branch = e () => (float[2] v) { v = Abs(q) }> }
<domain: "my", opset_import: ["" : 18]> F (x) => (y) { y = Relu(x) }"""


@pytest.mark.parametrize(
    ("rules", "options"),
    [
        ("Relu(x) => x + 1", {"inside": "b"}),
        ("Relu(x) => x + 1", {"outside": "a"}),
        ('y => x + 1 where y = Relu(x) when inside(y, "b")', {}),
    ],
)
def test_a_function_and_a_branch_lie_where_they_are_called(rules, options):
    after = onnx_rules.rewrite(model(FUNCTION, domains=["my"]), onnx_rules.parse(rules), **options)
    onnx.checker.check_model(after, full_check=True)
    feed = {"x": np.array([-5, 5], np.float32), "c": np.array(True)}
    np.testing.assert_array_equal(run(after, feed)[0], [2, 7])


def test_only_the_scope_is_converted_to_float16():
    text = """g (float[4,4] x) => (float[4,4] y) {
        ["/a/MatMul"] p = MatMul(x, u) ["/b/MatMul"] y = MatMul(p, v) }"""
    proto = model(text)
    weights = np.random.default_rng(0).standard_normal((2, 4, 4)).astype(np.float32)
    proto.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights, "uv"))
    after = onnx_rules.rewrite(proto, float16=True, outside="b", ranges={"x": (-4, 4)})
    types = {tensor.name: tensor.data_type for tensor in after.graph.initializer}
    assert types == {"u": onnx.TensorProto.FLOAT16, "v": onnx.TensorProto.FLOAT}


BLOCKS = """g (float[2] x, float[2] m) => (float[2] y) <float[2] w = {1, 2}, float[2] u = {3, 4}> {
    ["/b.0/fc/Mul"] a = Mul(w, x) ["Neg_7"] n = Neg(m) ["/b.0/Add"] b = Sum(a, n, x)
    ["/b.1/fc/Mul"] c = Mul(u, b) ["/b.1/Neg"] d = Neg(m) ["/b.1/Add"] e = Sum(c, d, b)
    ["/Relu"] y = Relu(e) }"""
PLUG_IN = 'y => my.Block(*module_inputs(y, "b.*")) when inside(y, "b.*")'


def test_each_instance_of_a_module_becomes_one_node():
    after = onnx_rules.rewrite(model(BLOCKS), onnx_rules.parse(PLUG_IN))
    calls = [(node.op_type, *node.input, *node.output) for node in after.graph.node]
    assert calls == [
        ("Block", "x", "m", "w", "b"),
        ("Block", "b", "m", "u", "e"),
        ("Relu", "e", "y"),
    ]


def test_a_module_with_two_results_is_left_alone():
    proto = model(BLOCKS.replace("y = Relu(e)", "y = Add(e, c)"))
    report = onnx_rules.parse(PLUG_IN).apply(ir.from_proto(proto))
    assert len(report.firings) == 1 and "b.1 has several results" in report.skipped[0].reason
