import importlib.metadata
import logging
from types import SimpleNamespace

import onnx
import pytest
import support

import onnx_rules
from onnx_rules import progress

CAPPED = """g (float[1,2,3,4] q, float[1,2,4,3] k, float[1,2,3,4] v, float[3,3] mask) => (float[1,2,3,4] y)
<float cap = {3}> { s = MatMul(q, k) d = Div(s, cap) t = Tanh(d) c = Mul(t, cap) l = Add(c, mask)
w = Softmax(l) y = MatMul(w, v) }"""


@pytest.mark.parametrize(
    ("version", "faults"),
    [("1.23.0", ["grouped", "softcap"]), ("1.26.0", ["softcap"]), ("1.27.0", [])],
)
def test_an_onnxruntime_that_gets_attention_wrong_is_named(version, faults, tmp_path, monkeypatch):
    installed = [SimpleNamespace(version=version)]
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: installed)
    onnx.save(support.model(CAPPED, 23), tmp_path / "m.onnx")
    (result,) = onnx_rules.rewrite_files(tmp_path / "m.onnx", rules="fuse", dry_run=True)
    assert result.report.operators_after.keys() - {"ReduceMax", "Mul", "Sub"} == {
        "Attention",
        "Transpose",
    }
    assert all(f in notice for f, notice in zip(faults, result.report.notices, strict=True))


@pytest.mark.parametrize("quiet", [0, 1000])
def test_only_a_long_job_tells_how_far_it_is(quiet, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    text = "g (float[2] x) => (float[2] y) { a = Neg(x) b = Neg(a) y = Sin(b) }"
    onnx.save(support.model(text), tmp_path / "m.onnx")
    with caplog.at_level(logging.INFO, "onnx_rules"):
        onnx_rules.rewrite_files(tmp_path / "m.onnx", verify=True, dry_run=True)
    told = {"m.onnx: 1 rewrites so far", "m.onnx: verifying: piece 1 of 1"} & set(caplog.messages)
    assert len(told) == (0 if quiet else 2)
