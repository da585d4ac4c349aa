"""What exporters write, moved to the opsets that cannot say it."""

import numpy as np
import pytest
import support

import onnx_rules

# The source opset, and a graph.
PATTERNS = {
    "heads folded into the batch": (
        20,
        """(float[B,2,S,4] x) => (float[?,?,4] y) <int64[1] two = {2}, int64[1] four = {4}> {
            b = Shape<end=1>(x)
            s = Shape<start=2, end=3>(x)
            n = Mul(b, two)
            target = Concat<axis=0>(n, s, four)
            y = Reshape<allowzero=1>(x, target)
        }""",
    ),
    "position embeddings cut to the length": (
        20,
        """(float[B,S] x, float[1,8] table) => (float[B,S] y)
        <int64[1] zero = {0}, int64[1] one = {1}> {
            s = Shape<start=-1>(x)
            cut = Slice(table, zero, s, one)
            y = Add(x, cut)
        }""",
    ),
    "positions and a running count": (
        20,
        """(int64[B,S] x) => (int64[B,S] y) <int64 zero = {0}, int64 one = {1}> {
            shape = Shape(x)
            s = Gather(shape, one)
            positions = Range(zero, s, one)
            f = Cast<to=1>(x)
            running = CumSum(f, one)
            count = Cast<to=7>(running)
            y = Add(positions, count)
        }""",
    ),
    "every other element, backwards": (
        13,
        """(float[B,S] x) => (float[B,?] y)
        <int64[1] start = {-1}, int64[1] end = {-9223372036854775807}, int64[1] axis = {1},
            int64[1] step = {-2}> { y = Slice(x, start, end, axis, step) }""",
    ),
    "chunks of a dynamic axis": (
        18,
        "(float[B,S] x) => (float[B,?] y, float[B,?] z) { y, z = Split<axis=1, num_outputs=2>(x) }",
    ),
    "padding of one axis by a size": (
        18,
        """(float[B,S] x) => (float[B,?] y) <int64[1] axes = {-1}, float fill = {2.5}> {
            pads = Shape(x)
            y = Pad(x, pads, fill, axes)
        }""",
    ),
    "rows written at run time": (
        16,
        """(float[B,S,2] x, int64[1,2] i, float[1,2] u) => (float[B,S,2] y)
        { y = ScatterND(x, i, u) }""",
    ),
    "elements written at run time": (
        16,
        """(float[B,S] x, int64[B,1] i, float[B,1] u) => (float[B,S] y)
        { y = ScatterElements<axis=-1>(x, i, u) }""",
    ),
    "a causal mask": (17, "(float[B,S,S] x) => (float[B,S,S] y) { y = Trilu<upper=0>(x) }"),
    "upsampling to a size": (
        18,
        """(float[1,1,2,3] x) => (float[1,1,4,9] y) <int64[4] sizes = {1,1,4,9}>
        { y = Resize(x, "", "", sizes) }""",
    ),
    "linear upsampling": (
        13,
        """(float[B,1,S,3] x) => (float[B,1,?,?] y) <float[4] s = {1,1,2,1.5}>
        { y = Resize<mode="linear", coordinate_transformation_mode="asymmetric">(x, "", s) }""",
    ),
    "pools that round up": (
        19,
        """(float[B,2,8,8] x) => (float[B,2,?,?] y) {
            m = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)
            y = AveragePool<kernel_shape=[2,2], strides=[2,2], dilations=[2,1], ceil_mode=1>(m)
        }""",
    ),
    "a decoder's attention": (
        23,
        """(float[B,4,S,4] x, float[B,2,S,4] k, float[B,S,2] c) => (float[B,4,S,4] y) {
            q = RotaryEmbedding(x, c, c)
            y = Attention<is_causal=1>(q, k, k)
        }""",
    ),
}


def moved(model, opset):
    result = onnx_rules.rewrite(model, opset=opset)
    assert [entry.version for entry in result.opset_import] == [opset]
    return result


@pytest.mark.parametrize("opset", [12, 10, 9])
@pytest.mark.parametrize("name", PATTERNS)
def test_moving_down(name, opset):
    source, text = PATTERNS[name]
    model = support.model(f"g {text}", source)
    result = moved(model, opset)
    for size in (2, 5):
        support.assert_equivalent(model, result, support.random_feed(model, symbolic=size))


@pytest.mark.parametrize("opset", [10, 11, 18])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_deprecated_operators_move_up(mode, opset):
    model = support.model(
        f"""g (float[1,1,2,3] x, float[4] scales, int64[1,1,1,2] i, float[1,1,1,2] u)
            => (float[?,?,?,?] y) {{
            s = Scatter<axis=2>(x, i, u)
            y = Upsample<mode="{mode}">(s, scales)
        }}""",
        9,
        ir_version=4,
    )
    feed = support.random_feed(model) | {"scales": np.array([1, 1, 2, 1.7], np.float32)}
    support.assert_equivalent(model, moved(model, opset), feed)


@pytest.mark.parametrize("length", ["3", "?"])
def test_a_zero_in_a_run_time_target_stays_a_size(length):
    model = support.model(
        f"""g (float[A,B] x, int64[{length}] target) => (float[?,?,?] y)
        {{ y = Reshape<allowzero=1>(x, target) }}""",
        14,
    )
    result = moved(model, 13)
    for shape, target in [
        ((2, 6), (3, 2, 2)),
        ((2, 6), (3, -1, 1)),
        ((0, 6), (3, 0, 2)),
        ((2, 0), (0, 5, 0)),
    ]:
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        support.assert_equivalent(model, result, {"x": x, "target": np.array(target)})


def test_a_target_that_copies_its_zeros_costs_no_nodes():
    model = support.model(
        """g (float[B,S,8] x) => (float[B,S,2,4] y) <int64[2] heads = {2,4}> {
            front = Shape<end=2>(x)
            target = Concat<axis=0>(front, heads)
            y = Reshape<allowzero=1>(x, target)
        }""",
        20,
    )
    counts = support.operators(moved(model, 13))
    assert counts["Reshape"] == 1 and "Expand" not in counts
