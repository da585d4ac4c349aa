"""Flags that meet in one command give what they give one after the other."""

import time

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from planted import planted, refuses
from support import model, op_types, random_feed, run

import onnx_rules
from onnx_rules.harness.inputs.generator import SampleGenerator
from onnx_rules.pipeline import job
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline


def layers():
    proto = model("""g (float[4,64] x) => (float[4,64] y) {
        a = MatMul(x, w) b = LayerNormalization(a, g) y = MatMul(b, v) }""")
    rng = np.random.default_rng(0)
    weights = {
        "w": rng.normal(size=(64, 64)) / 8,
        "v": rng.normal(size=(64, 64)) / 8,
        "g": rng.uniform(0.5, 1.5, 64),
    }
    for name, array in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    return proto


def test_the_search_works_around_a_fault_that_only_float16_has(tmp_path):
    fault = refuses("op == 'LayerNormalization' and types[node.input[0]].elem_type == 10")
    before = layers()
    subject = ir.from_proto(layers())
    options = Options(target=str(planted(tmp_path, fault)), float16=True, verify=True)
    report = Pipeline(options).run(subject)
    after, feed = ir.to_proto(subject), random_feed(before)
    assert after.ByteSize() < 0.6 * before.ByteSize()
    assert report.target.ran_right and report.verification.verdict == "verified"
    assert any("float16" in line for line in report.target.learned if line.startswith("reject"))
    np.testing.assert_allclose(run(after, feed), run(before, feed), atol=2e-2)


def test_a_back_end_without_float16_gets_the_float_model_if_that_is_allowed(tmp_path):
    subject = ir.from_proto(layers())
    target = str(planted(tmp_path, refuses("op == 'Cast'")))
    report = Pipeline(Options(target=target, float16=True, allow_partial=True)).run(subject)
    assert op_types(ir.to_proto(subject)) == op_types(layers()) and report.target.ran_right
    assert "not in float16" in report.unreached[0].reason and report.float16 is None


def test_casts_that_the_result_will_not_have_miss_no_goal(tmp_path):
    (tmp_path / "ops.txt").write_text("MatMul LayerNormalization")
    halves = {"x": "float16", "y": "float16"}
    after = onnx_rules.rewrite(layers(), float16=True, retype=halves, target=tmp_path / "ops.txt")
    assert op_types(after) == op_types(layers())
    assert {tensor.data_type for tensor in after.graph.initializer} == {onnx.TensorProto.FLOAT16}


def test_inputs_are_generated_once(monkeypatch):
    calls, usual = [], SampleGenerator.usual
    monkeypatch.setattr(SampleGenerator, "usual", lambda *given: calls.append(1) or usual(*given))
    onnx_rules.rewrite(layers(), target="cpu", float16=True, verify=True)
    assert len(calls) == 1


def test_a_tolerance_does_not_reorder_the_stages(monkeypatch):
    seen, add = [], job.wording.add_to_report
    monkeypatch.setattr(
        job.wording, "add_to_report", lambda e, r: seen.append(type(e)) or add(e, r)
    )
    for tolerance in (None, 0.01):
        onnx_rules.rewrite(layers(), float16=True, verify=True, tolerance=tolerance)
    assert seen and seen[: len(seen) // 2] == seen[len(seen) // 2 :]


def test_the_time_limit_covers_the_conversion(monkeypatch):
    from onnx_rules.float16.conversion import Exclusions

    start = Exclusions.__init__
    monkeypatch.setattr(Exclusions, "__init__", lambda *given: time.sleep(1) or start(*given))
    with pytest.raises(onnx_rules.GoalError, match="time limit of 1 seconds"):
        onnx_rules.rewrite(layers(), target="cpu", float16=True, time_limit=1)


def test_files_take_the_keywords_of_a_model(tmp_path):
    onnx.save(
        model("g (float[2] x) => (float[2] y) { a = Neg(x) b = Neg(a) y = Abs(b) }"),
        tmp_path / "m.onnx",
    )
    (result,) = onnx_rules.rewrite_files(
        tmp_path / "m.onnx", dry_run=True, keep_functions=True, only="remove_dead_code"
    )
    assert result.ok and result.report.nodes_after == 3
    with pytest.raises(TypeError, match="'flot16'"):
        onnx_rules.rewrite_files(tmp_path / "m.onnx", dry_run=True, flot16=True)
