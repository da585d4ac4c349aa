"""The shipped target files against the real back ends, whichever OpenCV is installed.

`.ci/run` installs them and runs these; `make test` does not.
"""

import re
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from back_ends import installed_targets
from onnx.reference import ReferenceEvaluator
from support import model, run, with_ranges

from onnx_rules.backends.failures import CannotRun
from onnx_rules.backends.rejections import Rejections
from onnx_rules.graph.body import Body
from onnx_rules.loading import target_names
from onnx_rules.loading.rulebook import read
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

LINE = re.compile(r"^([a-z0-9 -]+) (cured|refused|misread) ?(\d*): (.*?) \| (.*)$", re.M)
RANGE = re.compile(r"(\w+) in ([\d.]+):([\d.]+)")
FAILING = re.compile(r" failing at (-?\d+)")
FILES = sorted(Path(__file__).with_name("limits").glob("*.txt"))
TABLE = [case for file in FILES for case in LINE.findall(file.read_text())]
INSTALLED = installed_targets()
CASES = [
    pytest.param(name, *case, id="-".join([name, *re.findall(r"= [a-z.]*([A-Z]\w+)", case[-1])]))
    for names, *case in TABLE
    for name in names.split()
    if name in INSTALLED
]


def ranges_of(inputs):
    return {name: (float(low), float(high)) for name, low, high in RANGE.findall(inputs)}


def built(opset, inputs, nodes):
    """The model and values for its inputs."""
    ranges = ranges_of(inputs)
    inputs = FAILING.sub("", RANGE.sub(r"\1", inputs))
    domains = set(re.findall(r"= ([a-z.]+)\.[A-Z]", nodes))
    outputs = "y, later" if "later =" in nodes else "y"
    proto = model(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", int(opset or 18), domains=domains)
    graph, feed, rng = proto.graph, {}, np.random.default_rng(0)
    for value in graph.input:
        declared = ir.serde.deserialize_value_info_proto(value, None)
        shape, dtype = declared.shape.numpy(), declared.dtype.numpy()
        drawn = rng.normal(size=shape) if dtype.kind == "f" else rng.integers(2, 5, shape)
        drawn = np.clip(drawn, *ranges.get(value.name, (-np.inf, np.inf)))
        if value.name.isupper():
            graph.initializer.append(onnx.numpy_helper.from_array(drawn.astype(dtype), value.name))
        feed[value.name] = np.asarray(drawn, dtype)
    for tensor in graph.initializer:
        graph.input.remove(next(value for value in graph.input if value.name == tensor.name))
        del feed[tensor.name]
    return onnx.shape_inference.infer_shapes(proto), feed


def agrees(target, proto, feed, expected, folder, may_use_cpu=False):
    onnx.save(proto, folder / "m.onnx")
    try:
        outputs, on_cpu = target.runner.run(folder / "m.onnx", feed, 60)
    except CannotRun:
        return False
    if on_cpu and not may_use_cpu:
        return False
    got, *_ = run(proto, feed) if outputs is None else outputs  # it may only compile
    if target.runner.description.precision == "float16":
        return got.size == expected.size and np.allclose(got.ravel(), expected.ravel(), 1e-2, 1e-2)
    return got.size == expected.size and np.allclose(got.ravel(), expected.ravel(), 1e-3, 1e-4)


@cache
def on_paper(name):
    """Without its runner, so that no search can make up for the file."""
    with mock.patch.object(target_names, "open_target", return_value=INSTALLED[name].on_paper("")):
        return Pipeline(Options(target=name, allow_partial=True))


@pytest.mark.parametrize(("name", "outcome", "opset", "inputs", "nodes"), CASES)
def test_the_back_end_fails_on_it_and_the_file_alone_cures_it(
    name, outcome, opset, inputs, nodes, tmp_path
):
    proto, feed = built(opset, inputs, nodes)
    is_misread = outcome == "misread"  # it builds, and the runner cannot tell that it is wrong
    expected, *_ = ReferenceEvaluator(proto).run(None, feed) if is_misread else run(proto, feed)
    output = proto.graph.output[0]
    if not output.type.tensor_type.HasField("shape"):  # OpenCV 4 would fail on that instead
        element = onnx.helper.np_dtype_to_tensor_dtype(expected.dtype)
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, expected.shape))
    failing, wanted = feed, expected
    if number := FAILING.search(inputs):
        failing = feed | {"x": np.full_like(feed["x"], int(number[1]))}
        wanted, *_ = run(proto, failing)
    may_use_cpu = name == "rknn"  # it has CPU layers for Cast, Div and the comparisons
    on_cpu_too = may_use_cpu and bool(number)
    assert is_misread or not agrees(INSTALLED[name], proto, failing, wanted, tmp_path, on_cpu_too)

    if ranges := ranges_of(inputs):
        assert on_paper(name).run(ir.from_proto(proto)).unreached
        proto = with_ranges(proto, **ranges)
    fitted = ir.from_proto(proto)
    report = on_paper(name).run(fitted)
    if outcome == "refused":
        assert report.unreached
    else:
        assert not report.unreached and (report.firings or not is_misread)
        assert agrees(INSTALLED[name], ir.to_proto(fitted), feed, expected, tmp_path, may_use_cpu)


@pytest.mark.parametrize("name", INSTALLED)
def test_each_reason_has_a_model(name):
    models = [ir.from_proto(built(*case)[0]) for names, _, *case in TABLE if name in names.split()]
    models.append(ir.from_proto(built("", "float[2] x", "y = Erfc(x)")[0]))  # no reference runs it
    rules = read(f"targets/{name}").demands.rejections
    shown = {
        rule.doc
        for rule in rules
        if any(Rejections(name, [rule]).objection(n, Body(m)) for m in models for n in m.graph)
    }
    assert {rule.doc for rule in rules} - shown == set()
