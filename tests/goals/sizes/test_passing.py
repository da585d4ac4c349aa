"""How a changed size passes each kind of operator, and what stops it."""

import numpy as np
import onnx
import pytest
import support
from exporting import export, freed, shape_of, weights

import onnx_rules
from onnx_rules.errors import GoalError

RNN = {"w": weights(1, 2, 3), "r": weights(1, 2, 2)}


def full_lengths(b, s):
    body = "n = Cast <to = 6> (lengths)  steps, y = RNN <hidden_size = 2> (x, w, r, , n)"
    return export(f"float[{s}, {b}, 3] x", body, 3, lengths=[s] * b, **RNN)


def pool_over_one_axis(b, s):
    body = f"y = AveragePool <kernel_shape = [{s}, 2], strides = [1, 2]> (x)"
    return export(f"float[{b}, 2, {s}, 6] x", body, 4)


def pool_of_cubes(b, s):
    return export(f"float[{b}, 2, {s}] x", f"y = LpPool <kernel_shape = [{s}], p = 3> (x)", 3)


def last_of_equal_pools(b, s):
    """At the old length of 4 the second window covers all that is left, by chance."""
    pool = "MaxPool <kernel_shape = [2], strides = [2]>"
    return export(f"float[{b}, 2, {s}] x", f"h = {pool} (x)  p = {pool} (h)  y = Flatten(p)", 2)


def scanned_beside_a_count(b, s):
    body = f"""y, all = Scan (start, x, steps) <num_scan_inputs = 2, body =
        step (float[{b}] state, float[{b}] row, float at) => (float[{b}] next, float[{b}] copy) {{
            weighed = Mul(row, at)  next = Add(state, weighed)  copy = Identity(next) }}>"""
    return export(f"float[{s}, {b}] x", body, 1, start=np.zeros(b), steps=np.arange(s) * 1.0)


def every_row_kept(b, s):
    return export(f"float[{b}, {s}] x", "y = Compress <axis = 0> (x, c)", 2, c=[True] * b)


def unpooled(b, s):
    body = """
        rows = Transpose <perm = [0, 2, 1]> (x)
        small, places = MaxPool <kernel_shape = [2], strides = [2]> (rows)
        y = MaxUnpool <kernel_shape = [2], strides = [2]> (small, places, target)"""
    return export(f"float[{b}, 6, {s}] x", body, 3, target=[b, s, 6])


def cropped(b, s):
    return export(f"float[{b}, {s}, 6] x", "y = CenterCropPad(x, target)", 3, target=[b, s, 3])


def grid(b, s):
    body = "t = ReduceMean(x, last)  theta = Mul(t, scales)  y = AffineGrid(theta, target)"
    constants = {"last": [2], "scales": weights(3), "target": [b, 1, 3, 5]}
    return export(f"float[{b}, 2, {s}] x", body, 4, opset=20, **constants)


EXPORTS = [
    full_lengths, pool_over_one_axis, pool_of_cubes, last_of_equal_pools, scanned_beside_a_count,
    every_row_kept, unpooled, cropped, grid,
]  # fmt: skip


@pytest.mark.parametrize("make", EXPORTS, ids=lambda make: make.__name__)
@pytest.mark.parametrize(("old", "asked"), [((1, 4), ("N", "T")), ((2, 4), (3, 9))])
def test_the_result_is_the_export_at_the_new_size(make, old, asked):
    labels = dict(zip((11, 13), asked, strict=True))
    result, _ = freed(make(*old), {"x": [labels.get(n, n) for n in shape_of(make(11, 13))]})
    support.assert_equivalent(make(3, 9), result)


@pytest.mark.parametrize(
    "noise",
    [
        "n = RandomNormal <shape = [1, 40]> ()",
        "n = RandomUniformLike(half)",
        "n = Bernoulli(half)",
        "p = Constant <value_float = 0.5> ()  on = Cast <to = 9> (p)  n = Dropout(half, p, on)",
        "u = RandomUniform <shape = [1, 40]> ()  n = Mul(u, half)",
    ],
)
def test_each_row_gets_noise_of_its_own(noise):
    model = export("float[1, 40] x", f"{noise} y = Add(x, n)", 2, half=np.full((1, 40), 0.5))
    result, _ = freed(model, {"x": ["N", 40]})
    (rows,) = support.run(result, {"x": np.zeros((3, 40), np.float32)})
    assert len(np.unique(rows, axis=0)) == 3


def test_noise_without_an_axis_for_the_rows_stays_shared():
    model = export("float[1, 4] x", "n = RandomNormal <shape = [4]> ()  y = Add(x, n)", 2)
    result, _ = freed(model, {"x": ["N", 4]})
    (rows,) = support.run(result, {"x": np.zeros((3, 4), np.float32)})
    assert len(np.unique(rows, axis=0)) == 1


REFUSED = {
    "uneven lengths": (
        "t = Transpose <perm = [2, 1, 0]> (x)  y = ReverseSequence(t, c)", [4, 3], "the lengths"
    ),
    "places in a whole window": (
        "p, i = MaxPool <kernel_shape = [4]> (x)  y = Cast <to = 1> (i)", 0, "its window"
    ),
    "averaging kernel": ("y = Conv(x, c)", np.full((1, 2, 4), 0.25), "the number 4"),
    "unrolled": (
        "a, b, d, e = Split <axis = 2, num_outputs = 4> (x)  y = Add(a, e)", 0, "the number 4"
    ),
    "last member": ("s = SplitToSequence <axis = 2> (x)  y = SequenceAt(s, c)", 3, "where 3"),
    "listed parts": (
        "s = SplitToSequence <axis = 2> (x, c)  y = ConcatFromSequence <axis = 2> (s)",
        [1, 3],
        "axis 2 of x must stay 4",
    ),
    "padded by its length": ("y = Pad(x, c)", [0, 0, 0, 0, 0, 4], "the number 4"),
    "unbiased": ("a = Constant <value_ints = [2]> ()  s = ReduceSum(x, a)  y = Div(s, c)", 3.0, "3"),
    "transform": (
        "a = Constant <value_ints = [0]> ()  r = Squeeze(x, a)  t = Constant <value_ints = [2]> ()"
        "u = Unsqueeze(r, t)  y = DFT <axis = 1> (u, c)", 4, "the number 4",
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", REFUSED)
def test_a_length_that_cannot_follow_is_refused(case):
    body, constant, reason = REFUSED[case]
    with pytest.raises(GoalError, match=f"cannot free seq: at node .*{reason}"):
        freed(export("float[1, 2, 4] x", body, 3, c=constant), {"x": [1, 2, "seq"]})


CUSTOM = "g (float[1, 4] x) => (float[1, 4] y) { y = my.Op(x) }"


def test_an_unknown_operator_stops_a_size():
    with pytest.raises(GoalError, match=r"at node y \(my.Op\), .*nothing says how N passes"):
        freed(support.model(CUSTOM, domains=["my"]), {"x": ["N", 4]})


def test_a_declaration_says_how_a_size_passes():
    texts = ("op my.Op(x) -> y\n    gives y like x",)
    result, report = freed(support.model(CUSTOM, domains=["my"]), {"x": [3, 4]}, texts=texts)
    assert [dim.dim_value for dim in result.graph.output[0].type.tensor_type.shape.dim] == [3, 4]
    assert "not tried at a new size, as the original does not run" in report.notices[-1]


def test_a_batch_passes_the_scaler_of_an_old_converter():
    text = """g (float[1, 2, 1, 1] x) => (float[1, 2, 1, 1] y) {
        y = ImageScaler <scale = 2.0, bias = [1.0, 2.0]> (x) }"""
    result, _ = freed(support.model(text, opset=8, ir_version=4), {"x": ["N", 2, 1, 1]})
    (y,) = support.run(result, {"x": np.ones((2, 2, 1, 1), np.float32)})
    assert y.ravel().tolist() == [3, 4, 3, 4]


def test_a_function_may_import_an_older_opset():
    text = """g (float[1, 4] x) => (float[1, 4] y) { y = my.f(x) }
        <domain: "my", opset_import: ["" : 14]> f (a) => (b) { b = Relu(a) }"""
    result, _ = freed(support.model(text, opset=15, domains=["my"]), {"x": ["N", 4]})
    assert support.run(result, {"x": -np.ones((2, 4), np.float32)})[0].tolist() == [[0] * 4] * 2


@pytest.mark.parametrize("declared", ["1", "N"])
@pytest.mark.parametrize("asked", ["batch", 2])
def test_denotations_stay(declared, asked):
    model = support.model(f"g (float[{declared}, 3] x) => (float[{declared}, 3] y) {{y = Relu(x)}}")
    for value in (*model.graph.input, *model.graph.output):
        value.type.denotation = "TENSOR"
        for dim, word in zip(value.type.tensor_type.shape.dim, ("BATCH", "CHANNEL"), strict=True):
            dim.denotation = f"DATA_{word}"
    result = onnx_rules.rewrite(model, shapes={"x": [asked, 3]})
    onnx.checker.check_model(result, full_check=True)
    for value in (*result.graph.input, *result.graph.output):
        words = [dim.denotation for dim in value.type.tensor_type.shape.dim]
        assert (value.type.denotation, words) == ("TENSOR", ["DATA_BATCH", "DATA_CHANNEL"])
