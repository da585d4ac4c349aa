"""What most tests need: a model from text, and a run of it as written."""

import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

import onnx_rules
from onnx_rules.graph.ranges import declare_ranges
from onnx_rules.graph.value_info import trust_names


def model(text, opset=18, ir_version=10, domains=()):
    """Parse ONNX text; the header is added unless the text has one."""
    if "opset_import" not in text.split("{")[0]:
        imports = ", ".join([f'"" : {opset}', *(f'"{domain}" : 1' for domain in domains)])
        text = f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{text}"
    return onnx.parser.parse_model(text)


def with_ranges(proto, **ranges):
    """A copy whose metadata declares these ranges of inputs."""
    loaded = ir.from_proto(proto)
    declare_ranges(loaded, ranges)
    return ir.to_proto(loaded)


def with_equal_names(proto):
    """The model as `--shape` leaves it when it names each size as the model does."""
    loaded = ir.from_proto(proto)
    for value in loaded.graph.inputs:
        trust_names(value, map(str, value.shape or ()))
    return loaded


def session(proto):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])


def run(proto, feed):
    return session(proto).run(None, feed)


def random_feed(proto, seed=0, symbolic=3):
    rng = np.random.default_rng(seed)
    defaults = {tensor.name for tensor in proto.graph.initializer}
    feed = {}
    for value in proto.graph.input:
        if value.name in defaults:
            continue
        kind = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [d.dim_value if d.HasField("dim_value") else symbolic for d in kind.shape.dim]
        data = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2, shape)
        feed[value.name] = np.asarray(data).astype(dtype)
    return feed


def operators(proto):
    """Count operators through subgraphs and functions, without Constant."""

    def walk(nodes):
        for node in nodes:
            if node.op_type != "Constant":
                yield node.op_type
            for attribute in node.attribute:
                for graph in (attribute.g, *attribute.graphs):
                    yield from walk(graph.node)

    return Counter(op for body in (proto.graph, *proto.functions) for op in walk(body.node))


def assert_equivalent(before, after, feed=None, rtol=1e-4, atol=1e-5):
    """`after` is valid, has the same outputs by name, and computes the same."""
    onnx.checker.check_model(after, full_check=True)
    assert [v.name for v in after.graph.output] == [v.name for v in before.graph.output]
    feed = random_feed(before) if feed is None else feed
    for got, want in zip(run(after, feed), run(before, feed), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)


def rewritten(text, rules, feed=None, *, compare=True, **header):
    """Apply rule text to a model in ONNX text; unless told not to, it must compute the same."""
    before = model(text, **header) if isinstance(text, str) else text
    after = onnx_rules.rewrite(before, onnx_rules.parse(rules))
    if compare:
        assert_equivalent(before, after, feed)
    return after


def report_of(text, rules, **header):
    return onnx_rules.parse(rules).apply(ir.from_proto(model(text, **header)))


def op_types(proto):
    return [node.op_type for node in proto.graph.node]


def gone(pid):
    """Whether the process ends within ten seconds. This reads /proc."""
    for _ in range(1000):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False
