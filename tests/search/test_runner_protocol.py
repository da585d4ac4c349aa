"""What a runner may say beyond `run`, and the flags that go with it."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from click.testing import CliRunner
from support import model, op_types

import onnx_rules
from onnx_rules import GoalError, UsageError
from onnx_rules.cli import cli
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

CHAIN = "g (float[2,3] x) => (float[2,3] y) { a = Neg(x) [soft] b = Softsign(a) y = Exp(b) }"
PRELUDE = """
import pathlib, numpy as np, onnx, onnxruntime as ort
def session(path): return ort.InferenceSession(path)
def named(path, *operators): return [n.name or n.output[0] for n in onnx.load(path).graph.node if n.op_type in operators]
def note(text): open(pathlib.Path(__file__).with_name("notes"), "a").write(text + "\\n")
"""
LOADS = """
def load(path, feeds, chip="small"):
    note(f"{chip} {len(named(path, 'Softsign'))}")
    loaded = session(path)
    return lambda feeds: loaded.run(None, feeds)
"""
EXPORTS = """
def export(path, feeds, folder, chip="small"):
    pathlib.Path(folder, "model.bin").write_bytes(pathlib.Path(path).read_bytes())
    return {"inputs": [{"name": "in0", "layout": "channels last"}], "notes": f"for {chip}"}
"""
FALLS_BACK = """
def load(path, feeds):
    loaded = session(path)
    return lambda feeds: loaded.run(None, feeds), named(path, "Softsign", "Det", "Gather")
"""
COMPILES = """
def load(path, feeds):
    if named(path, "Softsign"): raise ValueError("no Softsign")
"""


def runner(folder, *parts):
    (folder / "chip.py").write_text("\n".join([PRELUDE, *parts]))
    return folder / "chip.py"


def report_of(text, target, **options):
    subject = ir.from_proto(model(text))
    return Pipeline(Options(target=str(target), **options)).run(subject), ir.to_proto(subject)


def test_a_model_is_compiled_once_for_all_samples_with_the_options(tmp_path):
    report, _ = report_of(CHAIN, runner(tmp_path, LOADS), target_options=(("chip", "large"),))
    assert "on 2 inputs" in report.target.summary
    assert (tmp_path / "notes").read_text().splitlines() == ["large 0", "large 1"]


def test_a_runner_with_run_may_have_a_helper_called_load_and_a_precision_of_its_own(tmp_path):
    old = "PRECISION = 'f32'\nload = session\ndef run(path, feeds): return load(path).run(None, feeds)"
    pipeline = Pipeline(Options(target=str(runner(tmp_path, old))))
    assert pipeline.run(ir.from_proto(model(CHAIN))).target.ran_right
    assert "float32 is assumed" in pipeline.warnings[0]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"target_options": {"chpi": 1}}, "no option 'chpi'; it takes chip"),
        ({"runner_python": "/no/such/python"}, "cannot start a process"),
        ({"target": "coreml", "emit": "out"}, "--emit keeps the files that a back end ran"),
        ({"target": "cpu", "target_options": {"a": 1}}, "cpu is a provider"),
        ({"target": "rknn", "runner_python": sys.executable}, "not installed in"),
        ({"target": None, "no_fallback": True}, "needs --target"),
    ],
)
def test_wrong_calls(keywords, message, tmp_path, own_process):
    with pytest.raises(UsageError, match=message):
        onnx_rules.rewrite(model(CHAIN), **{"target": runner(tmp_path, LOADS)} | keywords)


def test_another_interpreter_needs_only_numpy_and_may_crash(tmp_path, own_process):
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (site / package.name).symlink_to(package)
    assert subprocess.run([python, "-Ic", "import onnx_rules"], capture_output=True).returncode
    (tmp_path / "chip.py").write_text("""
import os, sys, numpy as np
VERSION = sys.prefix
def run(path, feeds):
    content, (x,) = open(path, "rb").read(), feeds.values()
    if b"Det" in content: os.abort()
    return [np.maximum(x, 0)]
""")
    relu = "g (float[2,2] x) => (float[2,2] y) { y = Relu(x) }"
    report, _ = report_of(relu, tmp_path / "chip.py", runner_python=str(python))
    assert report.target.ran_right and report.target.version == str(tmp_path / "env")
    with pytest.raises(GoalError, match=r"crash: chip\.py crashed with SIGABRT"):
        determinant = "g (float[2,2] x) => (float y) { y = Det(x) }"
        report_of(determinant, tmp_path / "chip.py", runner_python=str(python))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("print('layer Det is unknown'); raise RuntimeError('status 1')", "status 1, after printing: layer Det is unknown"),
        ("subprocess.run(['sh', '-c', 'echo bad Det >&2; kill -SEGV $$'], capture_output=True, check=True)", "crash: sh crashed with SIGSEGV: bad Det"),
    ],
)  # fmt: skip
def test_a_refusal_keeps_what_the_back_end_printed(code, message, tmp_path, own_process):
    fails = f"import subprocess\ndef run(path, feeds):\n    if named(path, 'Det'): {code}\n    return session(path).run(None, feeds)"
    with pytest.raises(GoalError, match=message):
        report_of("g (float[2,2] x) => (float y) { y = Det(x) }", runner(tmp_path, fails))


def test_after_a_runner_that_only_compiles_the_values_are_compared_on_onnxruntime(tmp_path):
    report, after = report_of(CHAIN, runner(tmp_path, COMPILES))
    assert "Softsign" not in op_types(after) and report.target.only_compiled
    assert "was not run there; on onnxruntime it agrees" in report.target.summary
    with pytest.raises(GoalError, match="differs on onnxruntime too"):
        report_of(CHAIN, tmp_path / "chip.py", texts=("Softsign(x) => Tanh(x)",))


def test_compiling_does_not_overrule_the_target_file(tmp_path):
    runner(tmp_path, COMPILES)
    (tmp_path / "chip.rule").write_text('reject Det\nrunner "chip.py"')
    with pytest.raises(GoalError, match="Det at y"):
        report_of("g (float[2,2] x) => (float y) { y = Det(x) }", tmp_path / "chip.rule")


def test_a_node_on_the_cpu_is_avoided_where_that_is_cheap_and_otherwise_listed(tmp_path):
    text = "g (float[2,2] x) => (float y) { [soft] a = Softsign(x) [hard] y = Det(a) }"
    report, after = report_of(text, runner(tmp_path, FALLS_BACK))
    assert op_types(after) == ["Abs", "Add", "Div", "Det"] and report.target.on_cpu == ("hard",)
    with pytest.raises(GoalError, match=r"Det at hard: .*fallback(.|\n)*leave out --no-fallback"):
        report_of(text, tmp_path / "chip.py", no_fallback=True)
    assert not report_of(CHAIN, tmp_path / "chip.py", no_fallback=True)[0].target.on_cpu


def test_a_lookup_on_the_cpu_does_not_become_a_large_product(tmp_path):
    table = ", ".join(map(str, range(200)))
    text = f"g (int64[3] i) => (float[3,1] y) <float[200,1] t = {{{table}}}> {{ [look] y = Gather(t, i) }}"
    report, after = report_of(text, runner(tmp_path, FALLS_BACK))
    assert op_types(after) == ["Gather"] and report.target.on_cpu == ("look",)


def test_no_piece_has_an_input_that_the_runner_rules_out(tmp_path):
    text = """g (float[2,3] x) => (float[2,3] y) {
        s = ReduceSum<keepdims = 0>(x) a = Softsign(s) y = Mul(x, a) }"""
    picky = """
def supports_io(dtype, rank): return rank > 0
def run(path, feeds):
    note(str(min(x.ndim for x in feeds.values())))
    if named(path, "Softsign"): raise ValueError("no Softsign")
    return session(path).run(None, feeds)
"""
    assert "Softsign" not in op_types(report_of(text, runner(tmp_path, picky))[1])
    assert "0" not in (tmp_path / "notes").read_text().split()


def test_emit_keeps_the_file_that_ran_and_says_how_to_feed_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model(CHAIN), "m.onnx")
    runner(tmp_path, LOADS, EXPORTS)
    words = "m.onnx -o o.onnx --target chip.py --emit built --target-option chip=large"
    done = CliRunner().invoke(cli, words.split())
    assert done.exit_code == 0 and "input 0: in0 (was x), float32[2,3]" in done.stdout
    assert onnx.load("built/model.bin") == onnx.load("o.onnx")
    described = json.loads(Path("built/interface.json").read_text())
    assert described["files"] == ["model.bin"] and described["notes"] == "for large"
    assert described["inputs"][0]["layout"] == "channels last"
    assert described["outputs"] == [
        {"onnx_name": "y", "name": "y", "position": 0, "type": "float32", "shape": [2, 3], "layout": "as in ONNX"}
    ]  # fmt: skip
    assert Path("notes").read_text().count("large 1") == 1


def test_each_model_of_a_folder_emits_into_its_own_and_a_failure_emits_nothing(tmp_path):
    (tmp_path / "in" / "deep").mkdir(parents=True)
    onnx.save(model(CHAIN), tmp_path / "in" / "a.onnx")
    onnx.save(model(CHAIN), tmp_path / "in" / "deep" / "a.onnx")
    onnx.save(model("g (float[2,2] x) => (float y) { y = Det(x) }"), tmp_path / "in" / "bad.onnx")
    target, built = runner(tmp_path, FALLS_BACK), tmp_path / "built"
    onnx_rules.rewrite_files(
        tmp_path / "in", tmp_path / "out", target=target, no_fallback=True, emit=built
    )
    emitted = sorted(str(path.relative_to(built)) for path in built.rglob("*.onnx"))
    assert emitted == ["a/checked.onnx", "deep/a/checked.onnx"]


def test_emit_never_replaces_an_input(tmp_path):
    onnx.save(model(CHAIN), source := tmp_path / "checked.onnx")
    before = source.read_bytes()
    (result,) = onnx_rules.rewrite_files(
        source, tmp_path / "o.onnx", target=runner(tmp_path, FALLS_BACK), emit=tmp_path
    )
    assert "would replace" in str(result.error) and source.read_bytes() == before


@pytest.mark.parametrize(("rows", "is_lowered"), [(2000, True), (3000, False)])
def test_in_float16_no_large_index_becomes_a_float(rows, is_lowered, tmp_path):
    runner(tmp_path, "PRECISION = 'float16'", LOADS)
    (tmp_path / "chip.rule").write_text('reject Gather, GatherElements, GatherND\nrunner "chip.py"')
    text = f"g (float[{rows},2] x, int64[3] i) => (float[3,2] y) {{ y = Gather(x, i) }}"
    _, after = report_of(text, tmp_path / "chip.rule", ranges=(("i", (0, rows - 1)),))
    assert ("Gather" not in op_types(after)) == is_lowered
