import hashlib

import onnx
import pytest
from storage import samples

import onnx_rules
from onnx_rules import storage
from onnx_rules.storage.validity import tensors


def sha1(path):
    return hashlib.sha1(path.read_bytes()).hexdigest()


def with_checksums(folder, data, checksum=None):
    path = samples.write(samples.network(), folder / "m.onnx", data)
    proto = onnx.load(path, load_external_data=False)
    for tensor in (tensor for tensor in tensors(proto) if tensor.external_data):
        tensor.external_data.add(key="checksum", value=checksum or sha1(folder / data))
    path.write_bytes(proto.SerializeToString())
    return path


def checksums(proto):
    entries = [{entry.key: entry.value for entry in t.external_data} for t in tensors(proto)]
    return [(found["location"], found.get("checksum")) for found in entries if found]


@pytest.mark.parametrize("changes", [False, True])
@pytest.mark.parametrize("data", ["w.bin", "m.onnx.data"])
@pytest.mark.parametrize("name", ["m.onnx", "out.onnx", "out.json"])
@pytest.mark.newest  # an older onnx moves a function's tensors to the data file too
def test_the_checksum_is_that_of_the_file_written(tmp_path, name, data, changes):
    stored = storage.load(with_checksums(tmp_path, data))
    if changes:
        samples.change_weight(stored, 7)
    assert not any("checksum" in notice for notice in storage.save(stored, tmp_path / name))
    found = checksums(onnx.load(tmp_path / name, load_external_data=False))
    assert found == [(found[0][0], sha1(tmp_path / found[0][0]))] * 2


@pytest.mark.newest  # an older onnx moves a function's tensors to the data file too
def test_a_wrong_checksum_is_reported_and_not_made_right(tmp_path):
    stored = storage.load(with_checksums(tmp_path, "w.bin", "0" * 40))
    (notice,) = storage.save(stored, tmp_path / "out.onnx")
    assert "w.bin may be damaged" in notice
    proto = onnx.load(tmp_path / "out.onnx", load_external_data=False)
    assert checksums(proto) == [("out.onnx.data", "0" * 40)] * 2


def test_a_proto_whose_data_is_not_loaded_keeps_them(tmp_path):
    proto = onnx.load(with_checksums(tmp_path, "w.bin"), load_external_data=False)
    assert checksums(onnx_rules.rewrite(proto, "lower/softmax")) == checksums(proto)
