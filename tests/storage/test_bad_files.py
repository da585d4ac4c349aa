import os
import random

import onnx
import pytest
from onnx import TensorProto, helper
from storage import samples

from onnx_rules import storage
from onnx_rules.errors import ModelError, RewriteError
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
WHOLE = samples.network().SerializeToString()


def refused(path, cause):
    with pytest.raises(ModelError, match=cause) as caught:
        storage.load(path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("m.onnx", b"", "empty"),
        ("m.onnx", WHOLE[:9000], "cut short"),
        ("m.onnx", WHOLE[:2], "no graph"),
        ("m.onnx", LFS, "Git LFS pointer"),
        ("m.onnx", b"<!DOCTYPE html>", "not an ONNX model"),
        ("m.onnx", WHOLE + b"\xf8\x07\x01", "fields that onnx .* does not know"),
        ("m.onnxtxt", b"g (float x) => {", "not valid ONNX text.*line: 1"),
        ("m.onnxtxt", b"\xff\x00", "not valid ONNX text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bytes(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    refused(tmp_path / name, cause)


def test_what_is_not_a_file(tmp_path):
    refused(tmp_path / "m.onnx", "missing")
    (tmp_path / "m.onnx").symlink_to("gone")
    refused(tmp_path / "m.onnx", "link to nothing")
    os.mkfifo(tmp_path / "pipe.onnx")
    refused(tmp_path / "pipe.onnx", "not a regular file")


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "gone.bin"}, "'gone.bin' is missing"),
        ({"location": "w.bin", "offset": 1}, "too short"),
        ({"location": "w.bin", "length": 8}, "needs 16 bytes"),
        ({"location": "w.bin", "offset": -1}, "external offset '-1'"),
        ({"location": "lfs.bin"}, "Git LFS pointer"),
        ({"location": "../other.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "{root}/other.bin"}, "outside the model's folder"),
        ({"location": "."}, "not a regular file"),
        ({}, "names no file"),
    ],
)
def test_bad_external_data(tmp_path, entries, cause):
    entries = {key: str(value).format(root=tmp_path) for key, value in entries.items()}
    path = samples.pointing_to(tmp_path / "in" / "m.onnx", **entries)
    (tmp_path / "other.bin").write_bytes(bytes(16))
    (path.parent / "w.bin").write_bytes(bytes(16))
    (path.parent / "lfs.bin").write_bytes(LFS)
    (path.parent / "link.bin").symlink_to("../other.bin")
    refused(path, cause)


DAMAGE = {
    "training_info": lambda m: m.training_info.add(),
    "sparse initializers": lambda m: m.graph.sparse_initializer.add(),
    "imports no opset": lambda m: m.ClearField("opset_import"),
    "opset '' is defined twice": lambda m: m.opset_import.add(domain="", version=11),
    "initializer 'w' is defined twice": lambda m: m.graph.initializer.append(samples.weight("w")),
    "value 'a' is defined twice": lambda m: m.graph.node.add(op_type="Neg", output=["a"]),
    "function .* is defined twice": lambda m: m.functions.append(m.functions[0]),
    "nothing produces 'z'": lambda m: m.graph.node[1].input.append("z"),
    "nothing produces the output 'z'": lambda m: m.graph.output.add(name="z"),
    "'axis' .* has no type": lambda m: m.graph.node[5].attribute.add(name="axis"),
    "tensor 'w' do not fit": lambda m: m.graph.initializer[0].dims.append(2),
    "impossible shape": lambda m: m.graph.initializer[0].dims.append(-1),
    "unknown element type": lambda m: m.graph.initializer.add(name="t", data_type=99),
    "tensor 't' do not fit": lambda m: m.graph.initializer.add(
        name="t", data_type=TensorProto.FLOAT
    ),
    "exactly one value": lambda m: setattr(m.graph.node[0].attribute[0], "name", "value_int"),
    "sparse tensor": lambda m: m.graph.node[1].attribute.add(name="s", type="SPARSE_TENSOR"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_what_would_be_lost_or_guessed_is_refused(tmp_path, cause):
    proto = samples.network()
    DAMAGE[cause](proto)
    refused(samples.write(proto, tmp_path / "m.onnx"), cause)


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(len(data))
        match rng.randrange(8):
            case 0:
                del data[at : at + rng.randint(1, 4)]
            case 1:
                data[at:at] = rng.randbytes(rng.randint(1, 4))
            case 2 | 3:
                data[at] = rng.choice([0, 1, 2, 7, 127, 255])
            case _:
                data[at] ^= 1 << rng.randrange(7)
    return bytes(data)


@pytest.mark.parametrize(
    "form", ["one file", "external", pytest.param("text", marks=pytest.mark.newest)]
)
def test_mutated_bytes_give_a_result_or_a_rewrite_error(tmp_path, monkeypatch, capfd, form):
    # Tiny weights that still count as large, so that most mutations hit the structure.
    monkeypatch.setattr(samples, "WIDTH", 2)
    monkeypatch.setattr(storage.read, "LARGE", 16)
    proto = samples.network()
    proto.graph.node[5].attribute.append(helper.make_attribute("axis", 1))
    path = samples.write(proto, tmp_path / "m.onnx")
    if form == "external":
        tensor = onnx.load(
            samples.pointing_to(path, location="w.bin", offset=0), load_external_data=False
        ).graph.initializer[0]
        tensor.dims[:] = [2, 2]
        proto.graph.initializer[0].CopyFrom(tensor)
        (tmp_path / "w.bin").write_bytes(bytes(16))
        path.write_bytes(proto.SerializeToString())
    elif form == "text":
        storage.save(storage.load(path), path := tmp_path / "m.onnxtxt")
    whole, rng = path.read_bytes(), random.Random(form)
    pipeline, output = Pipeline(Options(rules=("lower/softmax",))), tmp_path / "out" / path.name
    written = 0
    for _ in range(400):
        path.write_bytes(mutated(whole, rng))
        try:
            stored = storage.load(path)
            pipeline.run(stored.model)
            storage.save(stored, output)
        except RewriteError:
            continue
        storage.load(output)
        written += 1
    assert 10 < written < 390
    assert capfd.readouterr() == ("", "")
