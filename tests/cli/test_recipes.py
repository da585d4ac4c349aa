"""Each command of the recipes runs, and what it writes is held to the original or to NumPy."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from manual import ROOT, samples
from support import model, op_types, run

from onnx_rules.cli import cli

DETECTOR = """g (float[1,3,8,8] images, float[4] gain) => (float[1,6,16] detections)
    <int64[3] rows = {1, 6, 16}, int64[2] parts = {4, 2}, float[4] gain = {0.25, 0.25, 4, 4},
     int64[2] column = {4, 1}> {
    c = Conv<strides = [2, 2]>(images, w1)  "/body/Relu_output_0" = Relu(c)
    h = Conv("/body/Relu_output_0", w2)  flat = Reshape(h, rows)  b, s = Split<axis = 1>(flat, parts)
    a = Abs(b)  k = Reshape(gain, column)  "/head/Mul_output_0" = Mul(a, k)
    "/head/Sigmoid_output_0" = Sigmoid(s)
    detections = Concat<axis = 1>("/head/Mul_output_0", "/head/Sigmoid_output_0") }"""
ENCODER = """g (int64[B,S] input_ids, int64[B,S] mask) => (float[B,S,3] hidden) <int64[1] last = {-1}> {
    e = Gather(table, input_ids)  s = Sigmoid(e)  a = Mul(e, s)
    u = Unsqueeze(mask, last)  m = Cast<to = 1>(u)  hidden = Mul(a, m) }"""

random = np.random.default_rng(0)
W1, W2, TABLE, PIXELS = (
    random.standard_normal(shape, np.float32) / 2
    for shape in ([5, 3, 2, 2], [6, 5, 1, 1], [256, 3], [1, 3, 8, 8])
)
IMAGE = {"images": PIXELS}
IDS, MASK = np.array([[5, 9, 200, 0]]), np.array([[1, 1, 1, 0]])
TEXT = {"input_ids": IDS, "mask": MASK}


def commands():
    text = "".join(samples(ROOT / "docs/recipes.md", "sh")).replace("\\\n", "")
    every = [shlex.split(command) for command in f"\n{text}".split("\nrewrite ")[1:]]
    # Those on `net.onnx` and `transformer.onnx` need real exports, and run in tests/exporters.
    return [words for words in every if words[0] not in ("net.onnx", "transformer.onnx")]


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """The models that the commands read and write, and how each `compare` ended."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("recipes"))
        weights = {"detector": {"w1": W1, "w2": W2}, "encoder": {"table": TABLE}}
        for name, text in {"detector": DETECTOR, "encoder": ENCODER}.items():
            proto = model(text)
            stored = (onnx.numpy_helper.from_array(a, n) for n, a in weights[name].items())
            proto.graph.initializer.extend(stored)
            onnx.save(proto, f"{name}.onnx")
        np.save("mask.npy", MASK)
        np.save("table.npy", -TABLE)
        np.savez("sample.npz", **IMAGE)
        compared = []
        for words in commands():
            result = CliRunner().invoke(cli, words, catch_exceptions=False)
            compared += [result] * (words[0] == "compare")
            assert words[0] == "compare" or result.exit_code == 0, result.output
        models = {path.stem: onnx.load(path) for path in Path().glob("*.onnx")}
    for proto in models.values():
        onnx.checker.check_model(proto, full_check=True)
    return models | {"compare": compared}


def names(values):
    return [value.name for value in values]


def close(actual, expected, atol=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=atol)


def hidden(table=TABLE):
    return table[IDS] / (1 + np.exp(-table[IDS])) * MASK[..., None]


def overlap(a, b):
    low, high = (
        np.maximum(a[:2] - a[2:] / 2, b[:2] - b[2:] / 2),
        np.minimum(a[:2] + a[2:] / 2, b[:2] + b[2:] / 2),
    )
    shared = np.maximum(high - low, 0).prod()
    return shared / (a[2:].prod() + b[2:].prod() - shared)


def test_non_max_suppression(done):
    (detections,) = run(done["detector"], IMAGE)
    boxes, scores, rows = detections[0, :4].T, detections[0, 4:], []
    for kind, row in enumerate(scores):
        for anchor in np.argsort(-row, kind="stable"):
            rivals = (boxes[other] for _, same, other in rows if same == kind)
            if row[anchor] > 0.25 and all(overlap(boxes[anchor], box) <= 0.45 for box in rivals):
                rows.append([0, kind, anchor])
    selected, kept_boxes, kept_scores = run(done["nms"], IMAGE)
    assert selected.tolist() == rows and 2 < len(rows) < (scores > 0.25).sum()
    close(kept_boxes, boxes[selected[:, 2]])
    close(kept_scores, scores[selected[:, 1], selected[:, 2]])
    assert "Concat" not in op_types(done["nms"])


def test_splitting_and_exposing(done):
    (expected,), (features,) = run(done["detector"], IMAGE), run(done["backbone"], IMAGE)
    close(run(done["head"], {"features": features})[0], expected)
    for got, want in zip(
        run(done["debug"], IMAGE), [expected, features, expected[:, 4:]], strict=True
    ):
        close(got, want)


def test_pooling(done):
    embedding, label = run(done["pooled"], TEXT)
    close(embedding, hidden()[:, :3].mean(1))
    assert label.tolist() == embedding.argmax(1).tolist()


def test_preprocessing_and_chaining(done):
    frame = random.integers(0, 256, (1, 8, 8, 3), np.uint8)
    scaled = (frame[..., ::-1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    (expected,) = run(done["detector"], {"images": np.float32(scaled).transpose(0, 3, 1, 2)})
    close(run(done["camera"], {"frame": frame})[0], expected)
    close(run(done["joined"], IMAGE)[0], run(done["detector"], IMAGE)[0])


def test_renaming(done):
    graph = done["renamed"].graph
    assert (names(graph.input), names(graph.output)) == (["mask", "tokens"], ["states"])
    close(run(done["renamed"], {"tokens": IDS, "mask": MASK})[0], hidden())


def test_sizes(done):
    assert onnx.helper.printable_type(done["fixed"].graph.output[0].type) == "FLOAT, 1x4x3"
    (both,) = run(done["batched"], {"images": np.concatenate([-PIXELS, PIXELS])})
    close(both[1:], run(done["detector"], IMAGE)[0])


def test_freezing(done):
    close(run(done["unmasked"], {"input_ids": IDS})[0], hidden())
    close(run(done["retrained"], TEXT)[0], hidden(-TABLE))
    assert names(done["clean"].graph.input) == ["images"]
    assert op_types(done["clean"]).count("Reshape") == 1


def test_types(done):
    pixels = np.abs(PIXELS * 100).astype(np.uint8)
    (expected,) = run(done["detector"], {"images": np.float32(pixels)})
    close(run(done["bytes"], {"images": pixels})[0], expected)
    close(run(done["int32"], {name: np.int32(x) for name, x in TEXT.items()})[0], hidden())
    assert op_types(done["int32"]).count("Cast") == 1  # the mask's, to float
    (half,) = run(done["half"], {"images": np.float16(PIXELS)})
    close(half, run(done["detector"], IMAGE)[0], atol=0.02)
    assert half.dtype == np.float16 and op_types(done["half"]).count("Cast") <= 1  # of `gain`


def test_replacing(done):
    assert "Silu" in op_types(done["plugin"]) and "Sigmoid" not in op_types(done["plugin"])
    assert "LeakyRelu" in op_types(done["leaky"]) and "Relu" not in op_types(done["leaky"])
    logits, scores = (run(done[name], IMAGE)[0][:, 4:] for name in ("logits", "detector"))
    close(1 / (1 + np.exp(-logits)), scores)


def test_an_older_opset(done):
    assert done["older"].opset_import[0].version == 11 and "Sigmoid" not in op_types(done["older"])
    close(run(done["older"], TEXT)[0], hidden())


def test_comparing(done):
    same, different = done["compare"]
    assert (same.exit_code, different.exit_code) == (0, 1), same.output
    assert "/body/Relu_output_0" in different.output


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--end-at yy", 1, "did you mean y"),
        ("--rename x", 2, "not like OLD=NEW"),
        ("--rename x=a --rename x=b", 2, "given twice"),
        ("--retype x=half", 2, "unknown element type"),
        ("--append z=Relu(y", 2, "never closed"),
    ],
)
def test_a_mistake_writes_nothing(rewrite, make, flags, code, message):
    make("m.onnx")
    result = rewrite("m.onnx", "-o", "out.onnx", *flags.split())
    assert result.exit_code == code and message in result.stderr and not Path("out.onnx").exists()
