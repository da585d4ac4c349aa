import json
import os

import numpy as np
import onnx
import pytest
import support
from onnx import helper
from storage import samples

import onnx_rules
from onnx_rules import storage
from onnx_rules.errors import ModelError, UsageError
from onnx_rules.storage import write

pytestmark = pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
TEXT = [".json", ".onnxjson", ".txtpb", ".textproto", ".prototxt", ".pbtxt", ".onnxtxt", ".onnxtext"]  # fmt: skip


def rewrite(*args, **options):
    (result,) = onnx_rules.rewrite_files(*args, rules="lower/softmax", **options)
    assert result.ok, result.error
    return result.report


@pytest.mark.parametrize("data", [None, "w.bin"])
@pytest.mark.parametrize("suffix", [*TEXT, ".pb", ".bin", ".JSON", ""])
@pytest.mark.newest  # an older printer rounds floats
def test_the_suffix_picks_the_format_as_in_onnx(tmp_path, suffix, data):
    source, path = samples.write(samples.network(), tmp_path / "in.onnx", data), tmp_path / f"m{suffix}"  # fmt: skip
    storage.save(storage.load(source), path)
    assert (path.read_bytes()[0] == 8) == (suffix not in TEXT)
    support.assert_equivalent(samples.network(), onnx.load(path), rtol=0, atol=0)
    rewrite(path, in_place=True)
    assert "Softmax" not in support.operators(onnx.load(path))
    support.assert_equivalent(samples.network(), onnx.load(path))


@pytest.mark.parametrize("suffix", [*TEXT, ".ort"])
def test_a_binary_model_loads_under_any_name(tmp_path, suffix):
    source = samples.write(samples.network(), tmp_path / f"m{suffix}", "w.bin")
    rewrite(source, tmp_path / "out.onnx")
    support.assert_equivalent(samples.network(), onnx.load(tmp_path / "out.onnx"))


@pytest.mark.parametrize("suffix", [".json", ".textproto"])
def test_extreme_floats_are_written_so_that_onnx_reads_them(tmp_path, suffix):
    largest = float(np.finfo(np.float32).max)
    values = [largest, -largest, np.inf, np.nan, -0.0, 1e-45]
    proto = samples.holding(helper.make_tensor("w", onnx.TensorProto.FLOAT, [6], values))
    proto.doc_string = "at most 3.4028235e+38"
    path = tmp_path / f"m{suffix}"
    assert storage.save(storage.load(samples.write(proto, tmp_path / "m.onnx")), path) == []
    assert onnx.load(path).SerializeToString() == proto.SerializeToString()


def test_weights_too_large_for_text_go_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "TEXT_LIMIT", 10_000)
    report = rewrite(samples.write(samples.network(), tmp_path / "in.onnx"), tmp_path / "m.json")
    assert report.notices == ["the result is too large for text, so it has external data"]
    assert (tmp_path / "m.json.data").stat().st_size == 4 * samples.WIDTH**2 * 4
    support.assert_equivalent(samples.network(), onnx.load(tmp_path / "m.json"))


def test_ort_is_neither_written_nor_read(tmp_path):
    source = samples.write(samples.network(), tmp_path / "m.ort")
    for call in ({"output": tmp_path / "x.ORT"}, {"output": f"{tmp_path}/o/"}, {"in_place": True}):
        with pytest.raises(UsageError, match="convert_onnx_models_to_ort"):
            rewrite(source, **call)
    rewrite(source, dry_run=True)
    assert os.listdir(tmp_path) == ["m.ort"]
    options = support.ort.SessionOptions()
    options.optimized_model_filepath = str(source)
    options.graph_optimization_level = support.ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    relu = support.model("g (float x) => (float y) { y = Relu(x) }")
    support.ort.InferenceSession(relu.SerializeToString(), options)
    with pytest.raises(ModelError, match="onnxruntime's own format"):
        storage.load(source)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("config.json", b'{"hidden_size": 4}', 'not valid ONNX JSON.*no field named "hidden_size"'),
        ("m.json", b"{}", "no graph"),
        ("m.json", b"[1, 2]", "not valid ONNX JSON"),
        ("m.json", b"3", "not valid ONNX JSON"),
        ("m.json", b"[" * 100_000, "not valid ONNX JSON"),
        ("m.json", b"\xff\xfe", "not valid ONNX JSON"),
        ("config.pbtxt", b'platform: "onnx"', "not valid protobuf text.*platform"),
        ("m.pbtxt", b"graph { node { attribute { g {" * 999, "not valid protobuf text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_text_is_no_model(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ModelError, match=cause):
        storage.load(tmp_path / name)


def test_a_folder_yields_only_onnx_names_and_spares_the_data_of_the_others(tmp_path):
    path = samples.write(samples.network(), tmp_path / "m.onnx", "m.onnx.data")
    onnx.save(onnx.load(path, load_external_data=False), tmp_path / "twin.json")
    (tmp_path / "config.json").write_text(json.dumps({"ir_version": "?"}))
    os.mkfifo(tmp_path / "pipe.json")
    rewrite(tmp_path, in_place=True)
    stored = storage.load(path)
    samples.change_weight(stored, 7)
    storage.save(stored, path)
    support.assert_equivalent(samples.network(), onnx.load(tmp_path / "twin.json"), rtol=0, atol=0)


def test_a_neighbour_in_text_without_external_data_is_not_parsed(tmp_path, monkeypatch):
    path = samples.write(samples.network(), tmp_path / "m.onnx", "m.onnx.data")
    onnx.save(samples.network(), tmp_path / "other.textproto")
    monkeypatch.setattr(storage.text, "parse", lambda *_: pytest.fail("it was parsed"))
    stored = storage.load(path)
    samples.change_weight(stored, 7)
    assert storage.save(stored, path) == []


def test_in_place_turns_no_binary_model_into_text_that_holds_less(tmp_path):
    proto = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    )
    path = tmp_path / "m.onnxtxt"
    proto.graph.node[0].doc_string = "the only copy of this remark"
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(ModelError, match="rename it"):
        storage.save(storage.load(path), path)
    assert path.read_bytes() == proto.SerializeToString()
