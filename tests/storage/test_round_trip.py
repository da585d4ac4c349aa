import shutil
import tracemalloc

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import support
from onnx import TensorProto, helper, numpy_helper
from storage import samples

import onnx_rules
from onnx_rules import storage
from onnx_rules.errors import ModelError
from onnx_rules.storage import write

KNOWN_TYPES = list(map(ir.DataType, onnx.TensorProto.DataType.values()))


def copied(proto, folder, name="out.onnx"):
    storage.save(storage.load(samples.write(proto, folder / "in.onnx")), folder / name)
    return onnx.load(folder / name)


def test_an_untouched_model_comes_back_the_same(tmp_path):
    proto = samples.network()
    for node in (*proto.graph.node, *proto.functions[0].node):
        node.doc_string = "a node"
        helper.set_metadata_props(node, {"from": "line 3"})
    small = numpy_helper.from_array(np.ones(2, np.float32), "small")
    proto.graph.initializer.append(small)
    proto.graph.value_info.append(helper.make_tensor_value_info("small", TensorProto.FLOAT, [2]))
    proto.functions[0].value_info.append(helper.make_tensor_value_info("v", TensorProto.FLOAT, [2]))
    for part in (
        proto,
        proto.graph,
        proto.graph.input[0],
        proto.functions[0],
        *proto.graph.initializer,
    ):
        part.doc_string = "described"
        helper.set_metadata_props(part, {"key": "value"})
    for graph in (proto.graph, proto.functions[0], *(a.g for a in proto.graph.node[3].attribute)):
        for node in graph.node:
            if not node.domain:
                node.ClearField("domain")
    assert copied(proto, tmp_path) == proto


def test_map_types_survive(tmp_path):
    proto = support.model(
        """g (float[1,2] x) => (seq(map(int64, float)) y) {
            y = ai.onnx.ml.ZipMap <classlabels_int64s = [3, 4]> (x) }""",
        domains=["ai.onnx.ml"],
    )
    assert copied(proto, tmp_path).graph.output == proto.graph.output


def test_unknown_operators_new_opsets_and_binary_strings_load_quietly(tmp_path, capfd):
    proto = support.model("g (float x) => (float y) { y = odd.Thing(x) }", 999, domains=["odd"])
    proto.graph.node[0].attribute.append(helper.make_attribute("blob", b"\xff\xfe"))
    assert copied(proto, tmp_path) == proto
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize(
    "kind",
    ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT64", "UINT32", "BOOL", "INT4", "COMPLEX64"],
)
def test_every_encoding_is_read_and_kept(tmp_path, kind, raw):
    number = getattr(TensorProto, kind)
    array = (np.arange(9999) % 7).astype(helper.tensor_dtype_to_np_dtype(number))
    tensor = (
        numpy_helper.from_array(array, "w")
        if raw
        else helper.make_tensor("w", number, [9999], array)
    )
    stored = storage.load(samples.write(samples.holding(tensor), tmp_path / "in.onnx"))
    loaded = stored.model.graph.initializers["w"].const_value
    assert isinstance(loaded, ir.LazyTensor)
    np.testing.assert_array_equal(loaded.numpy(), array, strict=True)
    assert storage.digest(loaded) == storage.digest(ir.tensor(array))
    assert storage.sample(loaded) == storage.sample(ir.tensor(array))
    storage.save(stored, tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.initializer[0] == tensor


@pytest.mark.parametrize("size", [5, 300_001])
@pytest.mark.parametrize("form", ["raw", "typed", "external", "new", "spilled"])
@pytest.mark.parametrize(
    "kind", [kind for kind in KNOWN_TYPES if kind.name not in ("UNDEFINED", "STRING") and kind.bitwidth < 8], ids=str
)  # fmt: skip
def test_every_type_narrower_than_a_byte(tmp_path, kind, form, size):
    bits = (np.arange(size) % 61 % 2**kind.bitwidth).astype(np.uint8)
    array = bits.view(kind.numpy())
    tensor = numpy_helper.from_array(array, "w")
    if form == "typed":
        tensor.int32_data.extend(bits.tolist() if kind.bitwidth == 6 else tensor.raw_data)
        tensor.ClearField("raw_data")
    data = "w.bin" if form == "external" else None
    stored = storage.load(samples.write(samples.holding(tensor), tmp_path / "in.onnx", data))
    value = stored.model.graph.initializers["w"]
    assert storage.digest(value.const_value) == storage.digest(ir.tensor(array))
    np.testing.assert_array_equal(value.const_value.numpy().view(np.uint8), bits)
    if form in ("new", "spilled"):
        value.const_value = ir.tensor(array) if form == "new" else storage.spill(array)
    onnx_rules.rewrite(stored.model)
    storage.save(stored, tmp_path / "out.onnx")
    for proto in (onnx.load(tmp_path / "out.onnx"), storage.to_proto(stored.model)):
        (written,) = proto.graph.initializer
        assert written.data_type == kind
        np.testing.assert_array_equal(numpy_helper.to_array(written).view(np.uint8), bits)


@pytest.mark.parametrize("data", [None, "weights.bin"])
def test_weights_are_never_held(tmp_path, monkeypatch, data):
    monkeypatch.setattr(samples, "WIDTH", 1500)
    source = samples.write(samples.network(), tmp_path / "in.onnx", data)
    tracemalloc.start()
    try:
        stored = storage.load(source)
        storage.digest(stored.model.graph.initializers["w"].const_value)
        storage.save(stored, tmp_path / "out.onnx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1500 * 1500 * 4 / 2


@pytest.mark.newest  # an older onnx moves a function's tensors to the data file too
def test_external_data_stays_external_and_stands_alone(tmp_path):
    proto = samples.network()
    source = samples.write(proto, tmp_path / "dossier été" / "in.ONNX", "poids é.bin")
    assert storage.save(storage.load(source), tmp_path / "out" / "m.onnx") == []
    shutil.rmtree(source.parent)
    assert sorted(samples.contents(tmp_path / "out")) == ["m.onnx", "m.onnx.data"]
    assert (tmp_path / "out" / "m.onnx.data").stat().st_size == 2 * samples.WIDTH**2 * 4
    support.assert_equivalent(proto, onnx.load(tmp_path / "out" / "m.onnx"))


def test_tied_external_weights_are_written_once(tmp_path):
    source = samples.write(samples.holding(samples.weight("w")), tmp_path / "in.onnx", "w.bin")
    proto = onnx.load(source, load_external_data=False)
    proto.graph.initializer.append(proto.graph.initializer[0])
    proto.graph.initializer[1].name = "tied"
    source.write_bytes(proto.SerializeToString())
    storage.save(storage.load(source), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").read_bytes() == (tmp_path / "w.bin").read_bytes()


def test_a_result_past_the_limit_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "PROTOBUF_LIMIT", 10_000)
    proto = samples.network()
    stored = storage.load(samples.write(proto, tmp_path / "in.onnx"))
    (notice,) = storage.save(stored, tmp_path / "out.onnx")
    assert "external data" in notice
    for path in (tmp_path / "out.onnx", storage.write_scratch(stored.model, tmp_path)):
        assert path.stat().st_size < 10_000
        support.assert_equivalent(proto, onnx.load(path))


@pytest.mark.newest  # an older onnx moves a function's tensors to the data file too
def test_a_scratch_copy_of_any_model_leaves_it_as_it_was(tmp_path):
    proto = samples.network()
    model = ir.load(samples.write(proto, tmp_path / "in" / "m.onnx", "w.bin"))
    before = ir.to_proto(model)
    support.assert_equivalent(proto, onnx.load(storage.write_scratch(model, tmp_path)))
    assert ir.to_proto(model) == before


@pytest.mark.newest  # an older printer rounds floats
def test_text_is_read_and_written(tmp_path):
    proto = samples.network()
    source = samples.write(proto, tmp_path / "in.onnx")
    assert storage.save(storage.load(source), tmp_path / "m.onnxtxt") == []
    assert "Softmax (f)" in (tmp_path / "m.onnxtxt").read_text()
    storage.save(storage.load(tmp_path / "m.onnxtxt"), tmp_path / "back.onnx")
    support.assert_equivalent(proto, onnx.load(tmp_path / "back.onnx"), rtol=0, atol=0)


@pytest.mark.newest  # an older printer rounds floats
def test_text_says_what_it_cannot_hold(tmp_path):
    proto = samples.network()
    proto.graph.node[1].doc_string = "first layer"
    stored = storage.load(samples.write(proto, tmp_path / "in.onnx"))
    assert "doc strings" in storage.save(stored, tmp_path / "m.onnxtxt")[0]
    packed = numpy_helper.from_array(np.ones(4, ir.DataType.INT4.numpy()), "w")
    stored = storage.load(samples.write(samples.holding(packed), tmp_path / "in.onnx"))
    with pytest.raises(ModelError, match="cannot hold this model"):
        storage.save(stored, tmp_path / "m.onnxtxt")


def test_a_long_chain(tmp_path):
    proto = support.model("g (float v0) => (float v20000) {}")
    for i in range(20_000):
        proto.graph.node.add(op_type="Neg", input=[f"v{i}"], output=[f"v{i + 1}"])
    assert copied(proto, tmp_path) == proto
