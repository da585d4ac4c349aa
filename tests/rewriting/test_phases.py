"""Phases, and which rule wins where matches overlap."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import onnx
import onnx_ir as ir
import pytest
from click.testing import CliRunner
from support import model, op_types, report_of, rewritten

import onnx_rules
from onnx_rules.cli import cli

GELU = """g (float[4] x) => (float[4] y) <float r = {1.4142135}, float one = {1}, float h = {0.5}> {
    d = Div(x, r) e = Erf(d) a = Add(e, one) m = Mul(x, a) g = Mul(m, h) y = Erf(g) }"""
NO_ERF = "Erf(x) => Tanh(x)"
RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


@pytest.fixture
def gelu(tmp_path):
    onnx.save(model(GELU, opset=20), path := tmp_path / "m.onnx")
    return str(path)


def command(*words):
    done = CliRunner().invoke(cli, words, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def test_a_later_phase_waits_and_an_earlier_one_is_over():
    rules = "Relu(x) => Max(x, 0)\nphase back\nMax(x, 0) => Relu(Identity(x))"
    assert op_types(rewritten(RELU, rules)) == ["Identity", "Relu"]
    with pytest.raises(onnx_rules.TerminationError):
        rewritten(RELU, rules.replace("phase back\n", ""))


def test_then_takes_packs_files_text_and_rule_sets(tmp_path, gelu):
    (file := tmp_path / "later.rule").write_text(NO_ERF)
    for later in (NO_ERF, file, onnx_rules.parse(NO_ERF), ["simplify", [file, "simplify"]]):
        after = onnx_rules.rewrite(model(GELU, opset=20), "fuse", then=later)
        assert op_types(after) == ["Gelu", "Tanh"]
    (done,) = onnx_rules.rewrite_files(gelu, rules="fuse", then=file, dry_run=True)
    assert done.report.fired["fuse_gelu"] == 1
    line = json.loads(command(gelu, "-r", "fuse", "--then", NO_ERF, "--dry-run", "--json"))
    assert "fuse_gelu" in line["fired"] and not line["notices"]


def test_an_earlier_phase_builds_for_the_new_opset_and_the_goal_comes_last():
    after = onnx_rules.rewrite(model(GELU), "fuse", then=NO_ERF, opset=20)
    assert op_types(after) == ["Gelu", "Tanh"]
    rules = onnx_rules.parse("phase own\nSoftsign(x) => my.Op(x)")
    text = RELU.replace("Relu", "Softsign")
    assert op_types(onnx_rules.rewrite(model(text), rules, without="Softsign")) == ["Op"]


def test_an_included_files_phases_and_passes_keep_their_place(tmp_path):
    (tmp_path / "_a.rule").write_text("Relu(x) => Abs(x) + Abs(-x)\nphase\nAbs(-x) => Abs(x)")
    text = 'pass merge_duplicates\ninclude "_a.rule"\nphase last\nx + x => 2 * x'
    (tmp_path / "b.rule").write_text(text)
    assert op_types(onnx_rules.rewrite(model(RELU), tmp_path / "b.rule")) == ["Abs", "Abs", "Add"]
    (tmp_path / "b.rule").write_text(f"{text}\npass merge_duplicates")
    assert op_types(onnx_rules.rewrite(model(RELU), tmp_path / "b.rule")) == ["Abs", "Mul"]


def test_a_rule_of_an_earlier_phase_shadows_none():
    assert not onnx_rules.parse("Relu(x) => Abs(x)\nphase\nRelu(x) => x").warnings


def test_phase_is_still_a_name_for_a_value():
    assert report_of(RELU, "phase => Abs(x) where phase = Relu(x)").firings


def test_a_target_file_has_no_phases():
    with pytest.raises(onnx_rules.RuleError, match="a target file has no phases"):
        onnx_rules.parse("reject Relu\nphase later")


def test_a_rule_that_forestalls_an_earlier_one_is_reported(gelu):
    rules = onnx_rules.RewritePass(["fuse", onnx_rules.parse(NO_ERF)])
    rules(ir.from_proto(model(GELU, opset=20)))
    assert rules.report.notices == [
        "<text>:1 rewrote e before fuse_gelu could fire at g; to let it wait, put it behind "
        "--then or a `phase` line"
    ]
    shown = command("explain", gelu, "-r", "fuse", "-e", NO_ERF)
    assert "fuse_gelu: fired at 0" in shown and "it matched, but -e:1 rewrote e" in shown
    shown = command("explain", gelu, "-r", "fuse", "--then", NO_ERF)
    assert "fuse_gelu (phase 1): fired at 1" in shown and "(phase --then): fired at 1" in shown


def test_nothing_is_reported_if_the_other_rule_fires_all_the_same():
    rules = "Abs(Relu(x)) => Relu(x)\nRelu(x) => Relu(Identity(x)) when is_input(x)"
    report = report_of("g (float[2] x) => (float[2] y) { r = Relu(x) y = Abs(r) }", rules)
    assert len(report.firings) == 2 and not report.notices


def test_explain_names_the_rule_that_comes_first_and_the_scope(gelu):
    shown = command("explain", gelu, "-e", NO_ERF, "-e", "Erf(x) => x", "--outside", "y")
    assert "it matched, but -e1:1 comes first in the order" in shown
    assert "--inside or --outside excludes y" in shown


def test_workers_find_a_later_phase(tmp_path, gelu, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "later.rule").write_text(NO_ERF)
    with ThreadPoolExecutor(1, initializer=os.chdir, initargs=[tmp_path.parent]) as pool:
        then = ["later.rule", "Tanh(x) => Sin(x)"]
        (done,) = onnx_rules.rewrite_files(
            gelu, rules="fuse", then=then, dry_run=True, executor=pool
        )
    assert done.report.operators_after == {"Gelu": 1, "Sin": 1}
    with pytest.raises(onnx_rules.UsageError, match="not a RuleSet"):
        onnx_rules.rewrite_files(gelu, then=onnx_rules.parse(NO_ERF), dry_run=True)
