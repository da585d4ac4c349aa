"""The library reads the large tensors of a `ModelProto` in place."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import model

import onnx_rules
from onnx_rules import storage
from onnx_rules.errors import ModelError
from onnx_rules.storage.validity import tensors

DATA = np.arange(10_000, dtype=np.float32)
PEAK = """
import numpy as np, onnx, onnx_rules
def peak():
    return int(next(x for x in open("/proc/self/status") if "VmHWM" in x).split()[1]) >> 10
body = " ".join(f"x{i + 1} = Add(x{i}, w{i}) " for i in range(50))
text = f'<ir_version: 8, opset_import: ["" : 18]> g (float[N] x0) => (float[N] x50) {{ {body} }}'
given = onnx.parser.parse_model(text)
rules = onnx_rules.parse("Add(a, b) => Sum(a, b)")
for i in range(50):
    given.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1 << 19, "f"), f"w{i}"))
before = peak()
result = onnx_rules.rewrite(given, rules)
print(peak() - before)
"""


def with_large_tensors():
    """An initializer, a Constant in a typed field, and a Constant in a branch."""
    proto = model("""g (float[10000] x, bool c) => (float[10000] y) {
        k = Constant<value=float {0}>() a = Add(x, w) b = Mul(a, k)
        y = If(c) <then_branch = t () => (float[10000] p) {
                j = Constant<value=float {0}>() p = Sub(b, j) },
            else_branch = e () => (float[10000] q) { q = Sin(b) }> }""")
    weight = onnx.numpy_helper.from_array(DATA, "w")
    weight.doc_string = "a weight"
    weight.metadata_props.add(key="from", value="training")
    proto.graph.initializer.append(weight)
    typed = onnx.helper.make_tensor("own name", onnx.TensorProto.FLOAT, DATA.shape, DATA + 1)
    proto.graph.node[0].attribute[0].t.CopyFrom(typed)
    inner = proto.graph.node[3].attribute[0].g.node[0]
    inner.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(DATA + 2))
    return proto


def test_large_tensors_come_back_as_they_were():
    given = with_large_tensors()
    assert list(tensors(storage.to_proto(storage.from_proto(given)))) == list(tensors(given))


def test_the_result_shares_nothing_with_the_given_model():
    given = with_large_tensors()
    result = onnx_rules.rewrite(given, "simplify", verify=True)
    stored = {tensor.name: tensor for tensor in result.graph.initializer}
    assert stored["k"].float_data == list(DATA + 1), "renamed, and in its own encoding"
    for tensor in tensors(result):
        tensor.Clear()
    assert given == with_large_tensors()


def test_an_unknown_field_of_a_large_tensor_is_refused():
    given = with_large_tensors()
    given.graph.initializer[0].MergeFromString(b"\xf8\x07\x01")
    before = given.SerializeToString()
    with pytest.raises(ModelError, match="has fields that onnx"):
        onnx_rules.rewrite(given)
    assert given.SerializeToString() == before


def test_a_name_that_is_not_utf_8_is_refused():
    given = with_large_tensors()
    given.graph.initializer[0].MergeFromString(b"\x42\x01\xff")
    with pytest.raises(ModelError):
        onnx_rules.rewrite(given)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_100_megabytes_of_weights_need_little_more_than_the_result():
    done = subprocess.run([sys.executable, "-c", PEAK], capture_output=True, text=True, check=True)
    assert int(done.stdout) < 130
