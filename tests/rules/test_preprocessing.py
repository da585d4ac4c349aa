"""What `simplify` leaves of the preprocessing that `--prepend` puts before a first layer."""

import numpy as np
import onnx
import pytest
from support import assert_equivalent, model, op_types

import onnx_rules

RANDOM = np.random.default_rng(0)
PLANES = "Transpose({}, perm=[0, 3, 1, 2])"
PIXELS = "Cast(img, to=float)"
NORMALIZED = "({} / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]"
BY_PLANE = "({} - [[[123.7]], [[116.3]], [[103.5]]]) / [[[58.4]], [[57.1]], [[57.4]]]"
RESIZED = 'Resize({}, sizes=[1, 3, 6, 6], mode="linear")'
ORDERS = [
    "{}",
    "Gather({}, [1, 2, 0], axis=-1)",
    "Slice({}, [-1], [-4], [3], [-1])",
    "Concat(b, r, g, axis=3) where r, g, b = Split({}, axis=3)",
    "Concat(*[Unsqueeze(Gather({}, i, axis=3), axes=[3]) for i in [2, 1, 0]], axis=3)",
]


def with_weights(text, **shapes):
    proto = model(text)
    for name, shape in shapes.items():
        weight = RANDOM.standard_normal(shape, np.float32) / 4
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return proto


def conv(attributes="strides=[1, 1]", channels=3):
    text = f"g (float[1,3,6,6] x) => (float[1,6,?,?] y) {{ y = Conv<{attributes}>(x, w, b) }}"
    return with_weights(text, w=[6, channels, 3, 3], b=[6])


def left_of(layer, prepend, shape=(1, 6, 6, 3)):
    """The operators that stay. The result must compute what the unsimplified one does."""
    options = {"input": f"img: uint8{list(shape)}", "prepend": prepend}
    plain = onnx_rules.rewrite(layer, only="remove_dead_code", **options)
    after = onnx_rules.rewrite(layer, **options)
    assert_equivalent(plain, after, {"img": RANDOM.integers(0, 256, shape, np.uint8)})
    return sorted(op_types(after))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "steps", [PLANES.format(NORMALIZED), BY_PLANE.format(PLANES)], ids=["last", "first"]
)
@pytest.mark.parametrize(("pads", "shift"), [(0, []), (1, ["Add"])])
def test_all_but_the_shift_before_padding_folds(order, steps, pads, shift):
    prepend = [f"rgb = {order.format('img')}", f"x = {steps.format('Cast(rgb, to=float)')}"]
    left = left_of(conv(f"pads={[pads] * 4}"), prepend)
    assert [op.replace("Sub", "Add") for op in left if op in ("Add", "Sub")] == shift
    assert [op for op in left if op not in ("Add", "Sub")] == ["Cast", "Conv", "Transpose"]


def test_automatic_padding_keeps_the_shift():
    prepend = f"x = {PLANES.format(NORMALIZED.format(PIXELS))}"
    assert left_of(conv('auto_pad="SAME_UPPER"'), prepend) == ["Add", "Cast", "Conv", "Transpose"]


def test_a_scale_and_an_order_pass_a_resize():
    planes = PLANES.format(f"Gather({PIXELS}, [2, 0, 1], axis=3) / [255, 128, 64]")
    left = left_of(conv(), f"x = {RESIZED.format(planes)}", (1, 9, 5, 3))
    assert left == ["Cast", "Conv", "Resize", "Transpose"]


@pytest.mark.parametrize(("order", "stays"), [(ORDERS[0], []), (ORDERS[1], ["Gather"])])
def test_a_grouped_conv_takes_all_but_an_order_across_its_groups(order, stays):
    prepend = f"x = {PLANES.format(NORMALIZED.format(order.format(PIXELS)))}"
    assert left_of(conv("group=3", 1), prepend) == ["Cast", "Conv", *stays, "Transpose"]


def test_a_gather_that_repeats_a_channel_stays():
    assert "Gather" in left_of(
        conv(), f"x = {PLANES.format(f'Gather({PIXELS}, [0, 0, 1], axis=3)')}"
    )


def test_a_flipped_image_is_no_order_of_channels():
    flipped = f"Slice({PLANES.format(PIXELS)}, [-1], [-99], [3], [-1])"
    assert "Slice" in left_of(conv(), f"x = {flipped}")


@pytest.mark.parametrize(
    ("rows", "nodes", "left"),
    [
        ("2", "y = Gemm<alpha=0.5, beta=2.0, transB=1>(x, w, b)", ["Cast", "Gemm"]),
        ("2", "y = MatMul(x, w)", ["Cast", "Gemm"]),
        ("2,5", "m = MatMul(x, w)  y = Add(m, b)", ["Add", "Cast", "MatMul"]),
    ],
)
def test_a_first_product_takes_all(rows, nodes, left):
    text = f"g (float[{rows},3] x) => (float[{rows},3] y) {{ {nodes} }}"
    prepend = f"x = {NORMALIZED.format(ORDERS[1].format(PIXELS))}"
    shape = (*map(int, rows.split(",")), 3)
    assert left_of(with_weights(text, w=[3, 3], b=[3]), prepend, shape) == left


def test_a_scale_passes_a_flatten():
    text = "g (float[1,2,2] x) => (float[1,3] y) { f = Flatten(x)  y = Gemm(f, w, b) }"
    left = left_of(with_weights(text, w=[4, 3], b=[3]), f"x = {PIXELS} / 127.5 - 1", (1, 2, 2))
    assert left == ["Cast", "Flatten", "Gemm"]


@pytest.mark.parametrize(("layer", "left"), [("Conv", ["Sub"]), ("MatMul", ["Sub", "Div"])])
def test_a_shift_that_cancels_stays(layer, left):
    """All the data lies within a ten-thousandth of 1."""
    text = f"g (float[1,4,4] x) => (float[1,4,4] y) {{ y = {layer}(x, w) }}"
    weights = with_weights(text, w=[4, 4, 1] if layer == "Conv" else [4, 4])
    assert op_types(onnx_rules.rewrite(weights, prepend="x = (x - 1) / 0.0001")) == [*left, layer]


def test_the_scale_of_a_normalization_stays_for_fuse():
    text = """g (float[2,4] x) => (float[2,4] y) <int64[1] last = {-1}> { s = Mul(x, x)
        m = ReduceMean(s, last)  r = Sqrt(m)  n = Div(x, r)  a = Mul(n, k)  y = MatMul(a, w) }"""
    assert op_types(onnx_rules.rewrite(with_weights(text, k=[4], w=[4, 4])))[-2] == "Mul"
