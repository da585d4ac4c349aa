"""`--target webgpu`, on lavapipe or on a GPU."""

import os

import numpy as np
import pytest
from support import model, op_types, random_feed, run

import onnx_rules
from onnx_rules.backends.runtime import Provider


@pytest.mark.skipif("VK_DRIVER_FILES" not in os.environ, reason="needs .ci/lavapipe's environment")
def test_a_model_that_webgpu_refuses_runs_there_without_the_cpu():
    body = "r = Relu(x) a = Selu(r) b = Sub(a, x) c = Softsign(b) y = LogSoftmax(c)"
    before = model(f"g (float[N,5] x) => (float[N,5] y) {{ {body} }}")
    webgpu = Provider.open("webgpu")
    assert not webgpu.accepts(before)
    after = onnx_rules.rewrite(before, target="webgpu")
    assert op_types(after)[0] == "Relu"
    feed = random_feed(before)
    (got,) = webgpu.session(after, fall_back=False).run(feed)
    np.testing.assert_allclose(got, run(before, feed)[0], rtol=1e-4, atol=1e-5)
