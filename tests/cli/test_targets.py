"""`--target` with a runner, `diagnose`, `--freeze`, and what `list` and `fmt` make of a target."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from planted import planted, refuses
from support import model, op_types


def test_a_search_shows_its_progress_and_what_it_learned(make, tmp_path):
    make("m.onnx", "a = Softsign(x) y = Relu(a)")
    planted(tmp_path, refuses("op == 'Softsign'"))
    command = [Path(sys.executable).with_name("rewrite"), "m.onnx", "-o", "out.onnx"]
    done = subprocess.run(
        [*command, "--target", "chip.py", "--report", "r.html"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "m.onnx: Softsign at a fails (error: " in done.stderr
    assert "    reject Softsign\n" in done.stdout and "on chip.py: it agrees" in done.stdout
    page = Path("r.html").read_text()
    assert "runs on chip.py" in page and "reject Softsign" in page


def test_a_model_that_does_not_run_is_written_only_if_allowed(rewrite, tmp_path):
    onnx.save(model("g (float[2,2] x) => (float y) { y = Det(x) }"), "m.onnx")
    planted(tmp_path, refuses("op == 'Det'"))
    call = "m.onnx", "-o", "out.onnx", "--target", "chip.py", "--json"
    assert rewrite(*call).exit_code == 1 and not Path("out.onnx").exists()
    done = rewrite(*call, "--allow-partial")
    record = json.loads(done.stdout)
    assert done.exit_code == 1 and Path("out.onnx").exists()
    assert not record["target"]["ran_right"] and record["unreached"][0]["operator"] == "Det"


def test_diagnose_names_every_fault_and_saves_what_repeats_it(rewrite, make, tmp_path):
    body = "a = Erf(x) b = Exp(a) c = Softsign(b) d = Sin(c) e = Cos(d) f = Erf(e) y = Cos(f)"
    make("m.onnx", body)
    before = Path("m.onnx").read_bytes()
    faults = refuses("op == 'Erf' or op == 'Cos' and maker.get(node.input[0]) == 'Sin'")
    runner = planted(tmp_path, faults, "if op == 'Softsign': node.op_type = 'Tanh'")
    done = rewrite("diagnose", "m.onnx", "--target", "chip.py", "--save", "bugs", "--json")
    found = {record["node"]: record for record in map(json.loads, done.stdout.splitlines())}
    assert done.exit_code == 1 and Path("m.onnx").read_bytes() == before
    kinds = {"a": "error", "c": "wrong value", "e": "error", "f": "error"}
    assert {node: record["kind"] for node, record in found.items()} == kinds
    assert found["e"]["after"] == ["Sin at d"] and "Cos is not supported" in found["e"]["message"]
    saved = Path(found["e"]["saved"])
    assert op_types(onnx.load(saved / "model.onnx")) == ["Sin", "Cos"]
    onnx.checker.check_model(saved / "model.onnx", full_check=True)
    with pytest.raises(RuntimeError, match="Cos is not supported"):
        runpy.run_path(str(runner))["run"](
            saved / "model.onnx", dict(np.load(saved / "inputs.npz"))
        )


def test_diagnose_of_a_model_that_runs_and_on_paper(rewrite, make):
    make("m.onnx", "a = Erf(x) y = Relu(a)")
    done = rewrite("diagnose", "m.onnx", "--target", "cpu")
    assert (done.exit_code, done.stdout) == (0, "cpu runs the model right\n")
    Path("chip.rule").write_text("# It has no table for it.\nreject Erf")
    done = rewrite("diagnose", "m.onnx", "--target", "chip.rule")
    assert done.exit_code == 1 and "nothing was run" in done.stderr
    assert done.stdout.startswith("Erf at a\n  rejected: chip.rule: It has no table for it\n")


@pytest.mark.parametrize("value", ["2", "[2, 2]", "2,2.0", "k.npy"])
def test_freeze(value, rewrite):
    onnx.save(model("g (float[2] x, float[2] k) => (float[2] y) { y = Mul(x, k) }"), "m.onnx")
    np.save("k.npy", np.full(2, 2, np.float64))
    assert rewrite("m.onnx", "-o", "out.onnx", "--freeze", f"k={value}").exit_code == 0
    (stored,) = onnx.load("out.onnx").graph.initializer
    assert onnx.numpy_helper.to_array(stored).tolist() == [2, 2]


@pytest.mark.parametrize(
    "flags",
    [("--freeze", "x"), ("--freeze", "x=two"), ("--freeze", "x=no.npy"), ("--time-limit", "0")],
)
def test_a_wrong_flag(flags, rewrite, make):
    make("m.onnx")
    assert rewrite("m.onnx", "-o", "out.onnx", *flags).exit_code == 2


def test_list_and_fmt_know_target_files(rewrite):
    Path("chip.rule").write_text(
        "accept Add,Relu\naccept opset 9 to  20\n# Too deep.\nreject v when rank(v)>4"
    )
    assert rewrite("fmt", "chip.rule").exit_code == 0
    assert Path("chip.rule").read_text() == (
        "accept Add, Relu\naccept opset 9 to 20\n\n# Too deep.\nreject v\n    when rank(v) > 4\n"
    )
    assert "  reject v when rank(v) > 4  # Too deep\n" in rewrite("list", "chip.rule").stdout
    assert {"--target opencv4", "--target opencv5"} <= set(
        rewrite("list", "opencv").stdout.splitlines()
    )


@pytest.mark.parametrize("name", ["targets", "respell"])
def test_a_folder_named_like_a_pack_is_given_as_a_path(name, rewrite, make):
    make("m.onnx", "a = Neg(x) y = Softsign(a)")
    Path(name).mkdir()
    Path(name, "mine.rule").write_text("rule mine: Neg(x) => x * -1")
    Path("chip.rule").write_text("reject Softsign")
    done = rewrite("m.onnx", "--dry-run", "--json", "-r", f"./{name}", "--target", "chip.rule")
    assert json.loads(done.stdout)["fired"] == {"mine": 1, "softsign": 1}
