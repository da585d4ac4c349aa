"""Lowerings whose hard cases the search of `check` is unlikely to draw."""

import numpy as np
import pytest
import support

import onnx_rules

RANDOM = np.random.default_rng(0)


def assert_moves(text, source, opset, *feeds, gone, atol=1e-5):
    before = support.model(f"g {text}", opset=source)
    after = onnx_rules.rewrite(before, opset=opset)
    assert not support.operators(after).keys() & gone.split()
    for feed in feeds:
        if any(array.dtype.kind == "f" for array in feed.values()):
            support.assert_equivalent(before, after, feed, atol=atol)
        else:  # a comparison as floats would miss the low bits
            np.testing.assert_equal(support.run(after, feed), support.run(before, feed))
    return after


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def integers(kind):
    limits = np.iinfo(kind)
    ends = np.array([limits.min, limits.max, 0, 1, limits.max // 2 + 1], kind)
    return np.concatenate([ends, RANDOM.integers(limits.min, limits.max, 60, kind)])


@pytest.mark.parametrize("kind", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_every_bit_of_a_wide_integer_is_kept(kind):
    number = int(np.iinfo(kind).max) - 0x52 if kind[0] == "u" else -0x53
    text = f"""({kind}[N,1] a, {kind}[N] b, {kind}[N] n)
        => ({kind}[N,N] p, {kind}[N] q, {kind}[N,N] left, {kind}[N,N] right) <{kind} c = {{{number}}}> {{
        p = BitwiseXor(a, b)
        flipped = BitwiseNot(b)
        q = BitwiseOr(c, flipped)
        left = BitShift<direction="LEFT">(a, n)
        right = BitShift<direction="RIGHT">(a, n)
    }}"""
    feed = {"a": integers(kind)[:, None], "b": integers(kind), "n": np.arange(65).astype(kind)}
    assert_moves(text, 28, 10, feed, gone="BitwiseXor BitwiseNot BitwiseOr BitShift")


def test_masks_and_small_constants_take_few_nodes():
    text = """(bool[3] p, bool[3] q, int64[3] x) => (int64[3] y, int64[3] z) <int64 low = {7}>
        { a = Cast<to=7>(p) b = Cast<to=7>(q) y = BitwiseAnd(a, b) z = BitwiseAnd(low, x) }"""
    feed = {
        "p": np.array([1, 1, 0], bool),
        "q": np.array([1, 0, 0], bool),
        "x": np.int64([-9, 9, 0]),
    }
    after = assert_moves(text, 18, 17, feed, gone="BitwiseAnd")
    assert support.operators(after) == {"And": 1, "Cast": 1, "Mod": 1}


@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 2), ("max", 0), ("max", 3)])
def test_boxes_of_any_size_keep_their_half_pixel(mode, ratio):
    text = f"""(float[2,C,H,W] x, float[R,4] boxes, int64[R] images) => (float[R,C,3,2] y) {{
        y = RoiAlign<mode="{mode}", sampling_ratio={ratio}, output_height=3, output_width=2,
            spatial_scale=0.5>(x, boxes, images) }}"""
    corners = RANDOM.uniform(-4, 30, (400, 2))
    corners[::2] = corners[::2].round()  # so that samples fall on the very edge
    sizes = RANDOM.choice([-1, 0, 0.3, 1, 2, 4, 6, 7.7, 12, 18], (400, 2))
    boxes = np.hstack([corners, corners + sizes]).astype(np.float32)
    feed = {"x": floats(2, 3, 16, 18), "boxes": boxes, "images": RANDOM.integers(0, 2, 400)}
    nothing = {**feed, "boxes": boxes[:0], "images": feed["images"][:0]}
    assert_moves(text, 16, 11, feed, nothing, gone="", atol=1e-4)


def test_col2im_takes_an_image_size_at_run_time():
    text = """(float[N,12,L] x, int64[2] size) => (float[N,2,?,?] y) <int64[2] block = {3, 2}>
        { y = Col2Im<strides=[2,3], pads=[1,0,1,1], dilations=[1,2]>(x, size, block) }"""
    sizes = [((5, 7), 6), ((8, 3), 4)]
    feeds = [{"x": floats(2, 12, windows), "size": np.int64(size)} for size, windows in sizes]
    assert_moves(text, 18, 11, *feeds, gone="Col2Im")


@pytest.mark.parametrize("opset", [11, 17])
def test_deform_conv_takes_images_of_any_size(opset):
    text = """(float[N,4,H,W] x, float[6,2,3,3] w, float[N,36,H,W] shifts, float[6] b,
        float[N,18,H,W] mask) => (float[N,6,H,W] y)
        { y = DeformConv<group=2, offset_group=2, pads=[1,1,1,1]>(x, w, shifts, b, mask) }"""
    feeds = [
        {"x": floats(n, 4, *size), "shifts": 2 * floats(n, 36, *size), "mask": floats(n, 18, *size)}
        | {"w": floats(6, 2, 3, 3), "b": floats(6)}
        for n, *size in [(2, 5, 7), (1, 1, 3)]
    ]
    assert_moves(text, 19, opset, *feeds, gone="DeformConv", atol=1e-4)


@pytest.mark.parametrize(
    ("operator", "reduction", "width"), [("ND", "add", 1), ("Elements", "max", 3)]
)
def test_a_large_scatter_is_sorted_and_not_compared(operator, reduction, width):
    text = f"""(float[N,3] x, int64[E,{width}] at, float[E,3] new) => (float[N,3] y)
        {{ y = Scatter{operator}<reduction="{reduction}">(x, at, new) }}"""
    feeds = [
        {"x": floats(n, 3), "at": RANDOM.integers(-n, n, (e, width)), "new": floats(e, 3)}
        for n, e in [(200_000, 20_000), (2, 300), (4, 0)]
    ]
    assert_moves(text, 18, 11, *feeds, gone="", atol=1e-4)


def test_an_optional_goes_only_if_it_is_known_to_be_filled():
    body = (
        "=> (float[2] y, bool z) { o = %s(x) y = OptionalGetElement(o) z = OptionalHasElement(o) }"
    )
    gone = "Optional OptionalGetElement OptionalHasElement"
    assert_moves(f"(float[2] x) {body % 'Optional'}", 18, 13, {"x": floats(2)}, gone=gone)
    with pytest.raises(onnx_rules.GoalError):
        assert_moves(f"(optional(float[2]) x) {body % 'Identity'}", 18, 13, gone=gone)
