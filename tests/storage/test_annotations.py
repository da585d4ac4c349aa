"""What a model says about its tensors and nodes stays true through a rewrite."""

from copy import deepcopy

import onnx
import onnx_ir as ir
import pytest
import support
from onnx import helper

import onnx_rules
from onnx_rules.storage.validity import bodies


@pytest.fixture(params=["file", "proto", "ir"])
def rewrite(request, tmp_path):
    def through(proto, **options):
        if request.param == "proto":
            return onnx_rules.rewrite(proto, **options)
        if request.param == "ir":
            return ir.to_proto(onnx_rules.rewrite(ir.from_proto(deepcopy(proto)), **options))
        onnx.save(proto, tmp_path / "in.onnx")
        (result,) = onnx_rules.rewrite_files(tmp_path / "in.onnx", tmp_path / "out.onnx", **options)
        assert result.ok, result.error
        return onnx.load(tmp_path / "out.onnx")

    return through


def annotate(graph, **scales):
    for name, scale in scales.items():
        annotation = graph.quantization_annotation.add(tensor_name=name)
        annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=scale)


def scales(graph, outer=None):
    """Each annotated tensor's scale, or the scale's name if it is computed. No name may dangle."""
    known = {**(outer or {}), **{value.name: value.name for value in graph.input}}
    known |= {name: name for node in graph.node for name in node.output}
    known |= {t.name: onnx.numpy_helper.to_array(t).tolist() for t in graph.initializer}
    found = {}
    for annotation in graph.quantization_annotation:
        assert annotation.tensor_name in known and annotation.tensor_name not in found
        found[annotation.tensor_name] = known[annotation.quant_parameter_tensor_names[0].value]
    for attribute in (a for node in graph.node for a in node.attribute if a.HasField("g")):
        found |= scales(attribute.g, known)
    return found


@pytest.mark.parametrize(
    ("body", "given", "expected"),
    [
        ("a = Identity(x)  y = Relu(a)", {"y": "half"}, {"y": 0.5}),
        ("a = Identity(x)  y = Relu(a)", {"a": "half"}, {"x": 0.5}),
        ("a = Relu(x)  y = Identity(a)", {"a": "half"}, {"y": 0.5}),
        ("y = Relu(x)", {"half": "two"}, {"half": 2}),
        ("s = Add(half, two)  y = Mul(x, s)", {"y": "s"}, {"y": 2.5}),
        ("s = Add(half, two)  y = Relu(x)", {"y": "s"}, {"y": "s"}),
        ("s = Constant<value_float=0.5>()  a = Mul(x, half)  y = Pow(a, s)", {"y": "s"}, {"y": 0.5}),
        ("m = ReduceMax(x)  s = Identity(m)  y = Relu(x)", {"y": "s"}, {"y": "m"}),
        ("m = Abs(x)  y = Identity(m)", {"x": "m"}, {"x": "y"}),
        ("a = Mul(x, w)  y = Pow(a, v)", {"w": "half", "v": "two"}, {"w": 0.5, "v": 2}),
        ("a = Mul(x, w)  y = Pow(a, v)", {"v": "two"}, {"w": 2}),
        ("y = Relu(x)", {"x": "half", "y": "nothing"}, {"x": 0.5}),
    ],
)  # fmt: skip
def test_annotations_follow_their_tensors(rewrite, body, given, expected):
    before = support.model(
        f"""g (float[2] x) => (float[2] y)
        <float half = {{0.5}}, float two = {{2}}, float w = {{3}}, float v = {{3}}> {{ {body} }}"""
    )
    annotate(before.graph, **given)
    after = rewrite(before)
    assert scales(after.graph) == expected
    support.assert_equivalent(before, after)
    assert scales(rewrite(after).graph) == expected


def branching(condition):
    return support.model(
        f"""g (float[2] x, bool c) => (float[2] y) <float outer = {{0.5}}, bool yes = {{1}}> {{
            y = If({condition}) <
                then_branch = t () => (float[2] r) <float inner = {{2}}, float w = {{3}}> {{
                    a = Mul(x, w)  b = Tanh(a)  r = Sin(b) }},
                else_branch = e () => (float[2] n) {{ n = Neg(x) }}> }}"""
    )


@pytest.mark.parametrize("condition", ["c", "yes"])
def test_annotations_in_a_branch_stay_also_when_it_is_inlined(rewrite, condition):
    before = branching(condition)
    annotate(before.graph.node[0].attribute[0].g, a="outer", b="inner", w="inner")
    after = rewrite(before)
    assert ("If" in support.op_types(after)) == (condition == "c")
    found = scales(after.graph)
    assert (found.pop("a"), found.pop("b"), *found.values()) == (0.5, 2, 2)
    support.assert_equivalent(before, after)


def test_an_annotation_that_goes_with_its_tensor_is_reported():
    proto = support.model(
        "g (float[2] x) => (float[2] y) <float s = {2}> { a = Neg(x)  y = Abs(a) }"
    )
    annotate(proto.graph, a="s")
    model = ir.from_proto(proto)
    (notice,) = onnx_rules.parse("Abs(Neg(x)) => Abs(x)").apply(model).notices
    assert "1 of 1 quantization annotations" in notice
    graph = ir.to_proto(model).graph
    assert not graph.quantization_annotation and not graph.initializer


def test_sharding_follows_the_tensors_and_new_nodes_keep_the_stage(rewrite):
    before = support.model(
        "g (float[2,4] x) => (float[2,4] y) { a = Identity(x)  y = Softsign(a) }", ir_version=11
    )
    before.configuration.add(name="pair", num_devices=2)
    placed = before.graph.node[1].device_configurations.add(
        configuration_id="pair", pipeline_stage=1
    )
    for device, name in enumerate("ay"):
        placed.sharding_spec.add(tensor_name=name, device=[device])
    after = rewrite(before, rules="simplify", without="Softsign")
    assert len(after.graph.node) > 1
    for node in after.graph.node:
        (placed,) = node.device_configurations
        assert (placed.configuration_id, placed.pipeline_stage) == ("pair", 1)
        expected = {"x": [0]} if "x" in node.input else {}
        expected |= {"y": [1]} if "y" in node.output else {}
        assert {spec.tensor_name: spec.device for spec in placed.sharding_spec} == expected


def test_a_folded_value_keeps_its_description(rewrite):
    before = support.model(
        "g (float[2] x) => (float[2] y) <float h = {0.5}> { s = Exp(h)  y = Mul(x, s) }"
    )
    before.graph.value_info.append(helper.make_tensor_value_info("s", 1, [], doc_string="gain"))
    after = rewrite(before)
    assert support.op_types(after) == ["Mul"]
    assert list(after.graph.value_info) == list(before.graph.value_info)


def test_minus_one_is_not_held_against_a_size_that_becomes_known(rewrite):
    before = support.model(
        """g (float[2,6] x, float[-1] free, bool c) => (float[-1,3] y, float[-1] z)
        <int64[1] a = {-1}, int64[1] b = {3}, float[-1,3] r> {
            t = Concat<axis=0>(a, b)  r = Reshape(x, t)  z = Relu(free)
            y = If(c) <then_branch = t () => (float[-1,3] p) { p = Relu(r) },
                       else_branch = e () => (float[-1,3] q) { q = Neg(r) }> }""",
        opset=11,
    )
    before.graph.output[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    after = rewrite(before)
    onnx.checker.check_model(after, full_check=True)
    assert "Concat" not in support.op_types(after)
    assert after.graph.input == before.graph.input
    assert after.graph.output[0].type.tensor_type.shape.dim[0].denotation == "DATA_BATCH"


def test_repeated_node_names_are_told_apart_in_each_graph(rewrite):
    proto = branching("c")
    proto.graph.node.add(op_type="Cos", input=["y"], output=["z"])
    proto.graph.output[0].name = "z"
    for body in bodies(proto):
        for node in body.node:
            node.name = "layer"
    after = rewrite(proto)
    assert [body.node[0].name for body in bodies(after)] == ["layer"] * 3
    assert len(support.run(after, support.random_feed(after))) == 1


def test_a_model_with_repeated_node_names_can_be_verified(tmp_path):
    proto = support.model("g (float[2] x) => (float[2] y) { [n] a = Tanh(x)  [n] y = Softsign(a) }")
    onnx.save(proto, path := tmp_path / "m.onnx")
    (result,) = onnx_rules.rewrite_files(path, without="Softsign", verify=True, dry_run=True)
    assert result.report.verification.whole_model
    assert sum("renamed 1 node" in notice for notice in result.report.notices) == 1
