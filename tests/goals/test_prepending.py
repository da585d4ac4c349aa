"""`--input` and `--prepend`. Each result is held to NumPy."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from support import model, op_types, run, with_ranges

import onnx_rules
from onnx_rules import GoalError, UsageError, VerificationError
from onnx_rules.goals.interface.prepending import InputSide

NET = """g (float[N,2] k, float[N,3] x, float[N,2] b) => (float[N,2] y)
    <float[3,2] w = {1, 2, -1, 0.5, 3, 0}> { m = MatMul(x, w)  s = Mul(m, k)  y = Add(s, b) }"""
FIXED = """g (float[1,3] x) => (float[1,3] y) <int64[2] flat = {1, 3}> {
    r = Reshape(x, flat)  y = Tanh(r) }"""
IMAGE = (
    """g (float[N,3,H,W] x) => (float[N,3,H,W] y) <float[N,3,H,W] r> { r = Relu(x)  y = Neg(r) }"""
)
W = np.array([[1, 2], [-1, 0.5], [3, 0]], np.float32)
RAW = np.array([[0, 128, 255], [7, 3, 90]], np.uint8)
K, B = np.float32([[1, -1], [2, 0.5]]), np.float32([[0, 1], [2, 3]])
BYTES = {"input": "raw: uint8[N, 3]", "prepend": "x = Cast(raw, to=float) / 255"}
Y = np.float32(RAW / 255) @ W * K + B


def edited(source=NET, **options):
    source = model(source) if isinstance(source, str) else source
    after = onnx_rules.rewrite(source, **{"verify": True} | options)
    onnx.checker.check_model(after, full_check=True)
    return after


def described(values):
    return [f"{v.name}: {onnx.helper.printable_type(v.type)}" for v in values]


def names(values):
    return [value.name for value in values]


def gives(proto, feed, *expected, atol=1e-5):
    for got, want in zip(run(proto, feed), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=atol)


def ranges(proto):
    found = {entry.key: entry.value for entry in proto.metadata_props}
    return json.loads(found.get("onnx_rules.ranges", "{}"))


def test_the_new_input_takes_the_place_of_the_old_one():
    after = edited(**BYTES)
    assert described(after.graph.input) == ["k: FLOAT, Nx2", "raw: UINT8, Nx3", "b: FLOAT, Nx2"]
    gives(after, {"k": K, "raw": RAW, "b": B}, Y)


def test_it_may_have_the_old_name():
    options = {"input": {"x": "uint8[N, 3]"}, "prepend": {"x": "Cast(x, to=float) / 255"}}
    feed = {"k": K, "x": RAW, "b": B}
    after = edited(**options, inputs=feed)
    assert described(after.graph.input)[1] == "x: UINT8, Nx3"
    gives(after, feed, Y)


def test_an_input_that_is_computed_from_itself_keeps_its_declaration():
    after = edited(prepend=["x = x / 255", "k, b = (b, k)"])
    assert sorted(described(after.graph.input)) == sorted(described(model(NET).graph.input))
    gives(after, {"k": B, "x": np.float32(RAW), "b": K}, Y)


def test_several_inputs_from_one_and_one_from_several():
    after = edited(
        input=["hi: float[N, 1]", "both: float[N, 4]", "lo: float[N, 2]"],
        prepend=["k, b = Split(both, axis=1)", "pair = lo / 255", "x = Concat(pair, hi, axis=1)"],
    )
    assert names(after.graph.input) == ["both", "hi", "lo"]
    feed = {"both": np.hstack([K, B]), "lo": RAW[:, :2], "hi": RAW[:, 2:] / 255}
    gives(after, {name: np.float32(array) for name, array in feed.items()}, Y)


def test_an_input_follows_from_the_others():
    after = edited(prepend=["b = k * 2", "k = MatMul(x, w)"])
    assert names(after.graph.input) == ["x"]
    m = np.float32(RAW) @ W
    gives(after, {"x": np.float32(RAW)}, m * m + 2 * m)


def test_appending_reads_new_inputs_too():
    after = edited(
        input=[BYTES["input"], "gain: float"],
        prepend=BYTES["prepend"],
        append=["z = y * gain", "size = Shape(raw)"],
        end_at=["z", "size", "x"],
    )
    assert names(after.graph.input) == ["k", "raw", "b", "gain"]
    feed = {"k": K, "raw": RAW, "b": B, "gain": np.array(2, np.float32)}
    gives(after, feed, 2 * Y, [2, 3], RAW / 255)


def test_a_default_goes_with_its_input():
    text = "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"
    after = edited(text, prepend="w = Neg(x)")
    assert not after.graph.initializer
    gives(after, {"x": K[1]}, -K[1] * K[1])


def test_a_subgraph_reads_what_is_computed():
    text = """g (float[2] x, bool c) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] raw) { raw = Neg(x) },
        else_branch = e () => (float[2] q) { q = Abs(x) }> }"""
    after = edited(text, input="raw: int32[2]", prepend="x = Cast(raw, to=float)")
    gives(after, {"raw": np.int32([1, -2]), "c": np.array(True)}, [-1, 2])


def test_a_name_of_a_size_does_not_keep_its_old_meaning():
    """Here H and W come to mean the sizes before the Resize."""
    after = edited(
        IMAGE,
        input="img: float[B, 3, H, W]",
        prepend="x = Resize(img, sizes=[4, 6], axes=[2, 3])",
        only="remove_dead_code",
    )
    assert described(after.graph.output) == ["y: FLOAT, Bx3x4x6"]
    assert {text.partition(": ")[2] for text in described(after.graph.value_info)} == {
        "FLOAT, Bx3x4x6"
    }
    gives(after, {"img": np.ones((2, 3, 5, 9), np.float32)}, -np.ones((2, 3, 4, 6)))


def test_sizes_that_swap_are_declared_so():
    after = edited(
        IMAGE, input="t: float[N, 3, H, W]", prepend="x = Transpose(t, perm=[0, 1, 3, 2])"
    )
    assert described(after.graph.output) == ["y: FLOAT, Nx3xWxH"]


@pytest.mark.parametrize(
    ("declared", "shapes", "shown"),
    [
        ("uint8[n, 3]", {"x": ["n", 3]}, "nx3"),
        ("uint8[2, 3]", {"x": [2, 3]}, "2x3"),
        ("uint8[1, 3]", {"raw": ["n", 3]}, "nx3"),
        ("uint8[n, c]", {"raw": [2, 3], "x": [2, 3]}, "2x3"),
    ],
)
def test_shapes_go_for_the_old_input_or_the_new(declared, shapes, shown):
    after = edited(FIXED, **BYTES | {"input": f"raw: {declared}"}, shapes=shapes)
    assert described([*after.graph.input, *after.graph.output]) == [
        f"raw: UINT8, {shown}",
        f"y: FLOAT, {shown}",
    ]
    gives(after, {"raw": RAW}, np.tanh(RAW / 255))


@pytest.mark.parametrize("inputs", [None, {"k": K, "raw": RAW[:, :2], "b": B}])
def test_a_cut_gets_a_new_input(inputs):
    options = {"input": "raw: uint8[N, 2]", "prepend": "m = Cast(raw, to=float)"}
    after = edited(start_at="m", **options, inputs=inputs)
    assert names(after.graph.input) == ["raw", "k", "b"]
    gives(after, {"k": K, "raw": RAW[:, :2], "b": B}, RAW[:, :2] * K + B)


def test_the_other_flags_take_the_new_input():
    after = edited(
        input=["raw: float[N, 3]", "top: float"],
        prepend="x = raw / top",
        freeze={"top": 255, "b": B},
        retype={"raw": "uint8"},
        rename={"raw": "x"},
        ranges={"raw": (0, 255)},
        inputs={"k": K, "raw": np.float32(RAW)},
        opset=11,
    )
    assert described(after.graph.input) == ["k: FLOAT, Nx2", "x: UINT8, Nx3"]
    assert ranges(after) == {"x": [0, 255]}
    gives(after, {"k": K, "x": RAW}, Y)


def test_float16_and_a_target_run_on_the_new_inputs():
    feed = {"k": K, "raw": RAW, "b": B}
    gives(edited(**BYTES, float16=True, target="cpu", inputs=feed), feed, Y, atol=0.02)


def test_what_the_opset_lacks_is_prepended_after_the_move():
    with pytest.raises(GoalError, match="--opset moves"):
        edited(prepend="x = Gelu(x)")
    assert op_types(edited(prepend="x = Gelu(x)", opset=20))[0] == "Gelu"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (BYTES, {"k": [-2, 2]}),
        ({"prepend": "x = Clip(x, 0, 1)"}, {"k": [-2, 2]}),
        ({"prepend": "x = x / 4", "ranges": {"x": (0, 4)}}, {"k": [-2, 2], "x": [0, 4]}),
        ({"retype": {"k": "uint8"}}, {"k": [None, 2], "x": [0, 1]}),
    ],
)
def test_declared_ranges_stay_true(options, expected):
    assert ranges(edited(with_ranges(model(NET), x=(0, 1), k=(-2, 2)), **options)) == expected


@pytest.mark.parametrize(
    "options", [{"prepend": "x = x / 4"}, BYTES | {"prepend": "x = Cast(raw, to=float)"}]
)
def test_a_declared_range_has_to_be_proved(options):
    with pytest.raises(GoalError, match=r"declared range 0 to 1.*--range for"):
        edited(with_ranges(model(NET), x=(0, 1)), **options)


def test_verification_sees_a_faulty_splice(monkeypatch):
    finish = InputSide.finish

    def miswired(self, body):
        finish(self, body)
        add = next(node for node in body.graph if node.op_type == "Add")
        add.replace_input_with(1, body.graph.inputs[0])

    monkeypatch.setattr(InputSide, "finish", miswired)
    with pytest.raises(VerificationError, match="differs from the original: in the output y"):
        edited(**BYTES)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (NET, {"prepend": "x = raw"}, r"takes float, and is given uint8; write Cast"),
        (NET, {"input": "raw: uint8[N, 4]"}, r"shape \[N, 3\], and is given \[N, 4\]"),
        (NET, {"input": "raw: uint8[3]"}, r"shape \[N, 3\], and is given \[3\]"),
        (NET, {"input": "raw: uint8[...]"}, "unknown rank"),
        (FIXED, {}, "--shape x=N,3"),
        (NET.replace("[N,2] k", "[2,2] k"), {"input": "raw: uint8[4, 3]"}, "cannot take"),
        (NET, {"prepend": "xx = raw"}, "no input 'xx'; did you mean x"),
        (NET, {"prepend": "m = raw"}, "--start-at makes it one"),
        (NET, {"prepend": "k = Cast(Gather(raw, [0, 1], axis=1), to=float) + y"}, "from itself"),
        (NET, {"input": "k: float[N, 3]", "prepend": "x = k"}, "named 'k' already"),
        (NET, {"start_at": "m"}, "no output depends on x"),
        (NET, {"freeze": {"x": np.float32(RAW)}}, "--freeze takes it off"),
        (NET, {"ranges": {"x": (0, 1)}}, "no input any more"),
        (NET, {"rename": {"x": "z"}}, "no input any more"),
    ],
)
def test_what_does_not_fit_leaves_the_model_as_it_was(text, options, message):
    subject = ir.from_proto(model(text))
    before = ir.to_proto(subject)
    with pytest.raises(GoalError, match=message):
        onnx_rules.rewrite(subject, **BYTES | options)
    assert ir.to_proto(subject) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": "raw uint8"}, "is not like"),
        ({"input": "sample.npz"}, "go by --inputs"),
        ({"input": "raw: unit8[3]"}, "did you mean uint8"),
        ({"input": "raw: uint8[-1, 3]"}, "not a size"),
        ({"input": [BYTES["input"], "spare: float"]}, "reads the new input spare"),
        ({"input": [BYTES["input"]] * 2}, "given twice"),
        ({"prepend": [BYTES["prepend"]] * 2}, "given twice"),
        ({"inputs": {"k": K, "b": B}}, "lack raw"),
        ({"inputs": {"k": K, "b": B, "x": np.float32(RAW)}}, "no input 'x'; it takes k, raw, b"),
    ],
)
def test_wrong_calls(options, message):
    with pytest.raises(UsageError, match=message):
        edited(**BYTES | options)
