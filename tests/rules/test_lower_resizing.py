"""Resize without Resize and at other opsets, against onnxruntime at many sizes."""

import itertools

import numpy as np
import pytest
import support

import onnx_rules

ORIGINS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
ORIGINS += ["half_pixel_symmetric", "tf_crop_and_resize"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
CROPS = 'coordinate_transformation_mode="tf_crop_and_resize"'
GONE = {"without": ["Resize", "Upsample"]}


def image(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def lowered(text, source=19, **goal):
    before = support.model(f"g {text}", opset=source, ir_version=9)
    return before, onnx_rules.rewrite(before, **goal or GONE)


def gathered_axes(proto):
    gathers = (node for node in proto.graph.node if node.op_type == "Gather")
    return sorted(a.i for node in gathers for a in node.attribute if a.i)


def assert_same(before, after, feeds, atol=0):
    old, new = support.session(before), support.session(after)
    for feed in feeds:
        (want,), (got,) = old.run(None, feed), new.run(None, feed)
        assert got.shape == want.shape and np.allclose(got, want, rtol=0, atol=atol), feed


@pytest.mark.parametrize(
    ("origin", "rounding"), [*zip(ORIGINS * 2, sorted(ROUNDINGS * 3), strict=True)]
)
def test_nearest_picks_the_same_element_at_every_tie(origin, rounding):
    options = f'coordinate_transformation_mode="{origin}", nearest_mode="{rounding}"'
    by_size, by_scale = (
        lowered(
            f"""(float[N] x, {kind}[1] t) => (float[M] y) <float[2] roi = {{-0.25, 0.9}}>
            {{ y = Resize<{options}, extrapolation_value=-7.0>(x, roi, {place}) }}"""
        )
        for kind, place in (("int64", ", t"), ("float", "t"))
    )
    pairs = list(itertools.product([*range(1, 15), 20, 41, 100], range(1, 24)))
    line = np.arange(100, dtype=np.float32)
    assert_same(*by_size, ({"x": line[:n], "t": np.int64([m])} for n, m in pairs))
    assert_same(*by_scale, ({"x": line[:n], "t": np.float32([m / 10])} for n, m in pairs))


@pytest.mark.parametrize(
    "options",
    [
        'mode="linear", coordinate_transformation_mode="align_corners"',
        'mode="linear", antialias=1, keep_aspect_ratio_policy="not_larger"',
        'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1',
        'mode="cubic", antialias=1, keep_aspect_ratio_policy="not_smaller"',
    ],
)
def test_interpolation_follows_sizes_that_arrive_at_run_time(options):
    text = f"""(float[N,2,H,W] x, int64[2] t) => (float[N,2,?,?] y)
        {{ y = Resize<{options}, axes=[3,2]>(x, , , t) }}"""
    sizes = itertools.product([(2, 7, 5), (1, 9, 16)], [(3, 2), (5, 7), (11, 20), (16, 4)])
    feeds = [{"x": image(n, 2, h, w), "t": np.int64(t)} for (n, h, w), t in sizes]
    assert_same(*lowered(text), feeds, 1e-5)
    assert_same(*lowered(text, opset=9), feeds, 1e-5)


def test_known_sizes_leave_no_arithmetic_on_coordinates():
    text = """(float[N,2,6,8] x) => (float[N,2,9,4] y) <float[4] s = {1, 1, 1.5, 0.5}>
        { y = Resize<mode="%s">(x, , s) }"""
    for mode, without, left in [
        ("nearest", [], {"Gather": 2}),
        ("linear", ["MatMul"], {"Gather": 4, "Mul": 4, "Add": 2}),
        ("cubic", [], {"Gather": 8, "Mul": 8, "Add": 6}),
        ("cubic", ["Gather"], {"MatMul": 2}),
        ("nearest", ["Gather"], {"MatMul": 2}),
    ]:
        before, after = lowered(text % mode, without=["Resize", *without])
        assert support.operators(after) == left
        support.assert_equivalent(before, after)


def test_a_region_that_arrives_at_run_time_is_not_dropped():
    text = """(float[4,6] x, float[4] roi) => (float[3,5] y) <int64[2] t = {3, 5}>
        { y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, roi, , t) }"""
    assert_same(*lowered(text), [{"x": image(4, 6), "roi": np.float32([0.3, 0.5, 0.9, 1.2])}])
    with pytest.raises(onnx_rules.GoalError):
        lowered(text, without=["Resize", "Gather"])


def test_the_ones_in_front_of_computed_scales_cost_nothing():
    text = """(float[N,2,H,W] x, float[2] t) => (float[N,2,?,?] y) <float[2] ones = {1, 1}>
        { s = Concat<axis=0>(ones, t) y = Upsample(x, s) }"""
    before, after = lowered(text, 9)
    assert gathered_axes(after) == [2, 3]
    assert_same(before, after, [{"x": image(2, 2, 3, 5), "t": np.float32([2.5, 1.1])}])


def test_scales_of_named_axes_resample_no_others():
    text = """(float[N,2,H,W] x, float[2] t) => (float[N,2,?,?] y) { y = Resize<axes=[3,2]>(x, , t) }"""
    before, after = lowered(text)
    assert gathered_axes(after) == [2, 3]
    assert_same(before, after, [{"x": image(2, 2, 3, 5), "t": np.float32([2.5, 0.7])}])


def test_opset_10_moves_up_with_scales_that_may_shrink():
    text = "(float[H,W] x, float[2] t) => (float[?,?] y) { y = Resize(x, t) }"
    scales = itertools.product([0.3, 0.5, 0.7, 1, 1.2, 1.5, 2], repeat=2)
    feeds = [{"x": image(10, 4), "t": np.float32(t)} for t in scales]
    before, after = lowered(text, 10, opset=13)
    assert "Gather" not in support.operators(after)
    assert_same(before, after, feeds)
    assert_same(*lowered(text, 10), feeds)


@pytest.mark.parametrize(
    ("source", "opset", "options", "rest"),
    [
        (18, 13, 'mode="linear", axes=[2,3]', ", , two"),
        (18, 11, 'axes=[3,2], keep_aspect_ratio_policy="not_larger"', ", , two"),
        (
            19,
            18,
            'mode="cubic", coordinate_transformation_mode="half_pixel_symmetric", axes=[2,3]',
            ", , two",
        ),
        (
            11,
            13,
            'coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor"',
            "no, four",
        ),
    ],
)
def test_a_move_keeps_the_operator_where_it_can(source, opset, options, rest):
    text = f"""(float[N,2,4,4] x) => (float[N,2,?,?] y)
        <int64[2] two = {{6, 10}}, float[4] four = {{1, 1, 2, 3}}, float[0] no = {{}}>
        {{ y = Resize<{options}>(x, {rest}) }}"""
    before, after = lowered(text, source, opset=opset)
    assert support.operators(after)["Resize"] == 1
    support.assert_equivalent(before, after)


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        ("uint8", 'mode="linear", axes=[0,1]', "floating"),
        ("float", 'axes=[-2,-1], keep_aspect_ratio_policy="not_larger"', "undisputed"),
        ("float", f'axes=[1,2], mode="linear", antialias=1, {CROPS}', "fills_amiss"),
    ],
)
def test_what_runtimes_disagree_on_is_refused(kind, options, reason):
    text = f"""({kind}[2,4,4,2] x, float[4] roi) => ({kind}[?,?,?,?] y) <int64[2] t = {{6, 10}}>
        {{ y = Resize<{options}>(x, roi, , t) }}"""
    with pytest.raises(onnx_rules.GoalError, match=reason):
        lowered(text)
