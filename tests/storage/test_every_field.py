"""Each field of onnx.proto is kept or refused. A field that onnx gains fails here until it is."""

from pathlib import Path

import onnx
import pytest
from google.protobuf.message import Message

import onnx_rules
from onnx_rules import storage
from onnx_rules.errors import ModelError
from onnx_rules.storage.validity import tensors

REFUSED = {
    "ModelProto.training_info": lambda m: m.training_info.add(),
    "GraphProto.sparse_initializer": lambda m: m.graph.sparse_initializer.add(),
    "AttributeProto.sparse_tensor": lambda m: m.graph.node[3].attribute.add(
        name="new", type="SPARSE_TENSOR", sparse_tensor={}
    ),
    "AttributeProto.sparse_tensors": lambda m: m.graph.node[3].attribute.add(
        name="new", type="SPARSE_TENSORS", sparse_tensors=[{}]
    ),
}
EXTERNAL = {"TensorProto.data_location", "TensorProto.external_data"}


def sample():
    return onnx.load(Path(__file__).with_name("every_field.textproto"))


def name_of(field):
    return field.full_name.removeprefix("onnx.")


def fields_set(message):
    for field, value in message.ListFields():
        yield name_of(field)
        if field.message_type:
            for item in [value] if isinstance(value, Message) else value:
                yield from fields_set(item)


def test_every_field_is_classified():
    fields, messages = set(), [onnx.ModelProto.DESCRIPTOR]
    for message in messages:
        for field in message.fields:
            fields.add(name_of(field))
            if field.message_type not in (None, *messages) and name_of(field) not in REFUSED:
                messages.append(field.message_type)
    assert fields == {*fields_set(sample()), *REFUSED, *EXTERNAL}


@pytest.mark.parametrize("field", REFUSED)
def test_what_cannot_be_kept_is_refused(field):
    proto = sample()
    REFUSED[field](proto)
    assert field in fields_set(proto)
    with pytest.raises(ModelError, match=r"training_info|sparse"):
        onnx_rules.rewrite(proto)


def without_the_copy(proto):
    del proto.graph.node[0]
    node = proto.graph.node[0]
    node.input[0] = node.device_configurations[0].sharding_spec[0].tensor_name = "x"


def as_a_division(proto):
    proto.graph.node[1].op_type = "Div"


CHANGES = {
    "Cos(Cos(x)) => x": lambda proto: None,
    "simplify": without_the_copy,
    "Sub(a, b) => Div(a, b)": as_a_division,
}


def in_order(proto):
    for node in proto.graph.node:
        for placed in node.device_configurations:
            placed.sharding_spec.sort(key=lambda spec: spec.tensor_name)
    return str(proto)


@pytest.mark.parametrize("rules", CHANGES)
@pytest.mark.parametrize("way", ["proto", ".onnx", ".json", ".textproto", "large", "external"])
def test_only_what_the_rules_change_changes(tmp_path, monkeypatch, way, rules):
    before, expected = sample(), sample()
    CHANGES[rules](expected)
    if rules != "simplify":
        (tmp_path / "one.rule").write_text(rules)
        rules = tmp_path / "one.rule"
    if way == "proto":
        assert in_order(onnx_rules.rewrite(before, rules)) == in_order(expected)
        return
    if way == "large":  # every tensor is handled as a large one
        monkeypatch.setattr(storage.read, "LARGE", 1)
        monkeypatch.setattr(storage.layout, "LARGE", 1)
    suffix = way if way.startswith(".") else ".onnx"
    source, target = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    external = {"save_as_external_data": way == "external", "convert_attribute": True}
    onnx.save(before, source, size_threshold=0, **external)
    (result,) = onnx_rules.rewrite_files(source, target, rules=rules)
    assert result.ok, result.error
    stored = onnx.load(target, load_external_data=False)
    assert (set(fields_set(stored)) >= EXTERNAL) == (way == "external")
    after = onnx.load(target)
    for tensor in tensors(after):
        tensor.ClearField("data_location")  # onnx.load sets it
    assert in_order(after) == in_order(expected)


def test_devices_stay_under_an_ir_version_that_predates_them():
    proto = sample()
    proto.ir_version = 10
    assert onnx_rules.rewrite(proto, onnx_rules.parse("Cos(Cos(x)) => x")) == proto


def test_annotations_move_to_the_graph_of_their_tensor():
    proto = sample()
    inner = next(a.g for a in proto.graph.node[3].attribute if a.name == "g")
    for role, name in (("SCALE_TENSOR", "step"), ("ZERO_POINT_TENSOR", "raw")):
        annotation = inner.quantization_annotation.add(tensor_name="x")
        annotation.quant_parameter_tensor_names.add(key=role, value=name)
    graph = onnx_rules.rewrite(proto).graph
    (annotation,) = [a for a in graph.quantization_annotation if a.tensor_name == "x"]
    stored = {tensor.name: tensor for tensor in graph.initializer}
    scale, zero = (stored[entry.value] for entry in annotation.quant_parameter_tensor_names)
    assert (scale.float_data, zero.raw_data) == ([0.125], b"ab")
