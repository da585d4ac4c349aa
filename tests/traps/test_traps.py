"""Small models on which a plausible simplification is wrong.

The first comment of each says why. `# feed: {...}` gives one run, where "@N" sizes a symbolic
dimension, and `# check: outputs-differ` says that the outputs are random.
"""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import support

import onnx_rules

TRAPS = sorted(Path(__file__).parent.glob("*.onnxtxt"))


def feeds(model, lines):
    written = [line.removeprefix("# feed:") for line in lines if line.startswith("# feed:")]
    for given in map(json.loads, written or ["{}"]):
        sized = onnx.ModelProto()
        sized.CopyFrom(model)
        for value in sized.graph.input:
            for dim in value.type.tensor_type.shape.dim:
                if f"@{dim.dim_param}" in given:
                    dim.dim_value = given[f"@{dim.dim_param}"]
        feed = support.random_feed(sized)
        for name, element_type in inputs(model):
            if name in given:
                feed[name] = np.array(
                    given[name], onnx.helper.tensor_dtype_to_np_dtype(element_type)
                )
        yield feed


def inputs(model):
    """Before IR version 4 the weights are listed too, though a caller cannot feed them."""
    weights = {tensor.name for tensor in model.graph.initializer if model.ir_version < 4}
    listed = (value for value in model.graph.input if value.name not in weights)
    return [(value.name, value.type.tensor_type.elem_type) for value in listed]


@pytest.mark.parametrize("packs", [["simplify"], ["simplify", "fuse"]], ids="+".join)
@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_trap(path, packs):
    text = path.read_text()
    before = onnx.parser.parse_model(text)
    after = onnx_rules.rewrite(before, packs)
    assert inputs(after) == inputs(before)
    assert support.operators(after).total() <= support.operators(before).total()
    lines = text.splitlines()
    half = any(v.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for v in after.graph.output)
    for feed in feeds(before, lines):
        if "# check: outputs-differ" in lines:
            onnx.checker.check_model(after, full_check=True)
            session = ort.InferenceSession(after.SerializeToString())
            draws = [*session.run(None, feed), *session.run(None, feed)]
            assert not any(np.array_equal(a, b) for a, b in combinations(draws, 2))
        else:
            support.assert_equivalent(before, after, feed, *((4e-3, 2e-3) if half else ()))
