"""The runners of the back ends whose converters are written in Python."""

import numpy as np
import onnx
import pytest
from back_ends import installed_targets
from support import model, run

from onnx_rules.backends.failures import Raised

RUNNERS = {name: t.runner for name, t in installed_targets().items() if name in ("litert", "tvm")}


def saved(text, folder):
    proto = onnx.shape_inference.infer_shapes(model(text, 18))
    onnx.save(proto, folder / "m.onnx")
    return proto, folder / "m.onnx"


@pytest.mark.parametrize("name", RUNNERS)
def test_a_failure_is_one_short_line_that_names_the_node(name, tmp_path):
    text = """g (float[2,3] x) => (float[4,6] y) <float[2] s = {2, 2}> {
        r = Relu(x) [enlarge] y = Resize(r, , s) }"""
    _, path = saved(text, tmp_path)
    with pytest.raises(Raised, match=r"at the Resize enlarge: .*(rank-3/4/5|resize1d)") as failure:
        RUNNERS[name].run(path, {"x": np.ones((2, 3), np.float32)}, 60)
    assert len(str(failure.value)) < 300


@pytest.mark.skipif("litert" not in RUNNERS, reason="LiteRT is not installed")
def test_an_lstm_on_litert_starts_each_run_anew(tmp_path):
    text = """g (float[3,1,1] x) => (float[3,1,1,1] y)
        <float[1,4,1] w = {1, 2, 1, 2}, float[1,4,1] r = {2, 1, 2, 1}>
        { y = LSTM<hidden_size = 1>(x, w, r) }"""
    proto, path = saved(text, tmp_path)
    feed = {"x": np.ones((3, 1, 1), np.float32)}
    for is_loaded in (False, True):
        outputs = RUNNERS["litert"].run(path, feed, 60, is_loaded).outputs
        np.testing.assert_allclose(outputs, run(proto, feed), 1e-4)
