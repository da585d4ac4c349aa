"""The targets that are written from vendors' tables, and never run."""

from pathlib import Path

import onnx_ir as ir
import onnxruntime
import pytest
import support

import onnx_rules
from onnx_rules.backends.operator_lists import read_operator_list
from onnx_rules.loading.rulebook import read
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

LINES = Path(__file__).with_name("paper_targets.txt").read_text().splitlines()
CASES = {f"line {n}": line.split(" | ") for n, line in enumerate(LINES, 1) if line[0] != "#"}


def report_on(model, target):
    return Pipeline(Options(target=target)).run(ir.from_proto(model))


@pytest.mark.parametrize("case", CASES)
def test_limit(case):
    target, outcome, opset, graph = CASES[case]
    domains = ["com.microsoft"] * ("com.microsoft" in graph)
    before = support.model(f"g {graph}", int(opset), domains=domains)
    if outcome == "on the CPU":
        report = report_on(before, target)
        assert report.fallbacks and not (report.firings or report.unreached)
        return
    if outcome not in ("kept", "changed"):
        with pytest.raises(onnx_rules.GoalError, match=outcome):
            onnx_rules.rewrite(before, target=target)
        return
    after = onnx_rules.rewrite(before, target=target)
    if outcome == "changed":
        assert after.graph.node != before.graph.node
        support.assert_equivalent(before, after)
    again = report_on(after if outcome == "changed" else before, target)
    assert not (again.firings or again.undecided or again.fallbacks)


@pytest.mark.parametrize(
    ("target", "version"),
    [
        ("tensorrt", "TensorRT 10"),
        ("rknn", "not installed"),
        ("webnn", "1.31.1"),
        ("coreml", "1.32"),
    ],
)
def test_the_report_says_that_nothing_ran(target, version):
    model = support.model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    (notice,) = report_on(model, target).notices
    assert "judged on paper, and nothing was run" in notice and version in notice


@pytest.mark.parametrize(
    ("target", "file"),
    [("coreml", "coreml_supported_mlprogram_ops.md"), ("nnapi", "nnapi_supported_ops.md")],
)
def test_phones_take_what_onnxruntime_lists(target, file):
    if not onnxruntime.__version__.startswith("1.32."):
        pytest.skip("the target describes another version")
    listed = read_operator_list(Path(onnxruntime.__file__).parent / "tools/mobile_helpers" / file)
    assert read(f"targets/{target}").demands.operators == listed.operators


def test_files_of_the_same_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.rule").write_text('include "coreml"\naccept Abs\nreject Relu')
    model = support.model("g (float[2] x) => (float[2] y) { a = Abs(x) y = Relu(a) }")
    assert support.op_types(onnx_rules.rewrite(model, target="mine.rule"))[0] == "Abs"
    for name in ("rknn", "nnapi"):
        Path(name).write_text("Abs, Max")
    assert support.op_types(onnx_rules.rewrite(model, target="./rknn")) == ["Abs", "Max"]
    assert support.op_types(onnx_rules.rewrite(model, target="nnapi")) == ["Abs", "Relu"]


@pytest.mark.parametrize(
    ("kind", "zero", "pairs"), [("int8", 0, 2), ("int8", -9, 1), ("uint8", 99, 0)]
)
def test_tensorrt_gets_the_qdq_form(kind, zero, pairs):
    before = support.model(f"""g (float[1,1,4,4] x) => (float[1,8] y)
        <float s = {{0.25}}, {kind} z = {{{zero}}}, int8[2,1,1,1] w = {{3,-5}}, int8 o = {{0}}, int32[2] b = {{7,9}}> {{
        q = QuantizeLinear(x, s, z)
        c = QLinearConv(q, s, z, w, s, o, s, z, b)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)
        f = Flatten(p)
        y = DequantizeLinear(f, s, z) }}""")
    after = onnx_rules.rewrite(before, target="tensorrt")
    support.assert_equivalent(before, after)
    found = support.operators(after)
    assert (found["Conv"], found["QuantizeLinear"]) == (1, pairs) and found[
        "DequantizeLinear"
    ] > pairs
    assert not report_on(after, "tensorrt").firings
