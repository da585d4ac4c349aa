"""The target file for ncnn leads whole chains of masks, integers and bytes to floats."""

import numpy as np
import onnx
import pytest
import support

import onnx_rules

IDS = {"ids": np.array([[5, 300, 9, 1, 1]])}
X = {"x": np.linspace(-2, 3, 12, dtype=np.float32).reshape(2, 6)}
CASES = {
    "padding mask": (
        """g (int64[1,5] ids) => (float[1,1,5] y)
        <int64 pad = {1}, int64[1] at = {1}, float zero = {0}, float low = {-1000}> {
        padded = Equal(ids, pad)
        kept = Not(padded)
        wide = Unsqueeze(kept, at)
        y = Where(wide, zero, low)
    }""",
        IDS,
    ),
    "computed positions": (
        """g (int64[1,5] ids) => (float[1,5,1] y)
        <int64 one = {1}, float[8,1] table = {3, 1, 4, 1, 5, 9, 2, 6}> {
        padded = Equal(ids, one)
        kept = Not(padded)
        counted = Cast<to=7>(kept)
        running = CumSum(counted, one)
        places = Mul(running, counted)
        y = Gather<axis=0>(table, places)
    }""",
        IDS,
    ),
    "quantized product": (
        """g (float[2,6] x) => (float[2,1] y) <int8[6,1] w = {3, -1, 4, -1, 5, -9}> {
        q, scale, zero = DynamicQuantizeLinear(x)
        product = MatMulInteger(q, w, zero)
        number = Cast<to=1>(product)
        y = Mul(number, scale)
    }""",
        X,
    ),
}


@pytest.mark.parametrize(("text", "feed"), CASES.values(), ids=CASES)
def test_only_floats_are_computed(text, feed):
    ranges = {"ids": (0, 30_000)} if "ids" in feed else {}
    before = support.with_ranges(support.model(text, 18), **ranges)
    after = onnx_rules.rewrite(before, target="ncnn", inputs=feed)
    support.assert_equivalent(before, after, feed)
    graph = onnx.shape_inference.infer_shapes(after).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    others = {node.op_type for node in graph.node if types.get(node.output[0], 1) != 1}
    assert others <= {"Clip", "Reshape"}  # of a lookup's indices
    assert "Cast" not in {node.op_type for node in graph.node}
