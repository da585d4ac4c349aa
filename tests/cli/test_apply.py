import json
import os
from pathlib import Path

import onnx
import pytest
import support

from onnx_rules.cli.apply import command
from onnx_rules.pipeline.options import Keywords, Options
from onnx_rules.pipeline.pipeline import Pipeline
from onnx_rules.report import Report, Unreached

LOWER = ("-r", "lower/softmax")
NEGATE = ("-e", "rule negate: Neg(x) => Mul(x, -1)")


def test_one_model(rewrite, make):
    before = make("mon modèle.onnx")
    done = rewrite("mon modèle.onnx", "-o", "out.onnx", *LOWER)
    after = onnx.load("out.onnx")
    count = support.operators(after).total()
    assert done.exit_code == 0
    assert done.stdout.startswith(f"mon modèle.onnx -> out.onnx: 1 -> {count} nodes\n      1  ")
    assert "not verified" in done.stdout
    assert "Softmax" not in support.operators(after)
    support.assert_equivalent(before, after)


def test_json_has_the_documented_fields(rewrite, make):
    make("m.onnx", "y = Neg(x)")
    record = json.loads(rewrite("apply", "m.onnx", "--dry-run", "--json", *NEGATE).stdout)
    assert record == {
        "source": "m.onnx",
        "destination": None,
        "ok": True,
        "error": None,
        "nodes_before": 1,
        "nodes_after": 1,
        "fired": {"negate": 1},
        "assumptions": {},
        "notices": [],
        "skipped": [],
        "unreached": [],
        "verification": None,
    }
    assert os.listdir() == ["m.onnx"]
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
    assert all(f"`{field}`" in manual for field in record)


def test_only_and_skip(rewrite, make):
    make("m.onnx", "t = Neg(x) y = Softmax(t)")

    def fired(*args):
        done = rewrite("m.onnx", "--dry-run", "--json", *LOWER, *NEGATE, *args)
        return set(json.loads(done.stdout)["fired"])

    assert fired("--only", "negate") == {"negate"}
    assert fired("--skip", "negate") == fired() - {"negate"} != set()


def test_in_place_sorts_and_rewrites(rewrite, make):
    make("m.onnxtxt", "y = Neg(t) t = Abs(x)")
    assert rewrite("m.onnxtxt", "--in-place", *NEGATE).exit_code == 0
    assert list(support.operators(support.model(Path("m.onnxtxt").read_text()))) == ["Abs", "Mul"]


def test_a_cycle_is_one_line_and_writes_nothing(rewrite, make):
    make("m.onnx", "t = Add(x, y) y = Neg(t)")
    done = rewrite("m.onnx", "-o", "out.onnx", *NEGATE)
    (line,) = done.stderr.splitlines()
    assert (done.exit_code, os.listdir()) == (1, ["m.onnx"])
    assert line.startswith("m.onnx: ") and "cycl" in line


def test_assumptions_are_shown(rewrite, make):
    make("m.onnx", "y = Abs(x)")
    done = rewrite("m.onnx", "--dry-run", "-e", "rule positive: Abs(x) => Relu(x)\n assumes x > 0")
    assert "positive: assumes x > 0" in done.stdout


def test_verification(rewrite, make):
    make("m.onnx", "y = Neg(x)")
    assert "  verified: " in rewrite("m.onnx", "--dry-run", "--verify", *NEGATE).stdout
    wrong = rewrite("m.onnx", "-o", "out.onnx", "--verify", "-e", "Neg(x) => Abs(x)")
    assert (wrong.exit_code, os.listdir()) == (1, ["m.onnx"])


def test_each_flag_is_a_keyword_of_the_library():
    of_files = {"paths", "output", "copy_others", "in_place", "dry_run", "jobs", "as_json", "page"}
    flags = {parameter.name for parameter in command.params} - of_files
    fields = set(Options.__dataclass_fields__) - {"working_folder"}  # which only workers are told
    assert flags == fields == {"rules", "texts", *Keywords.__annotations__}


def test_goal_options_reach_the_job(rewrite, make, monkeypatch):
    jobs = []

    def run(pipeline, model, emit):
        jobs.append(pipeline.options)
        return Report(unreached=[Unreached("Sin", "wave", "no rule lowers it")])

    monkeypatch.setattr(Pipeline, "run", run)
    make("m.onnx")
    options = "--without Sin,Cos --without Tan --opset 13 --shape x=batch,4 --allow-partial"
    done = rewrite("m.onnx", "-o", "out.onnx", *LOWER, *options.split())
    goal = {"without": ("Sin", "Cos", "Tan"), "opset": 13, "shapes": (("x", ("batch", 4)),)}
    assert jobs == [Options(rules=("lower/softmax",), allow_partial=True, **goal)]
    assert done.exit_code == 1 and Path("out.onnx").exists()
    assert "still has Sin at wave: no rule lowers it" in done.stdout


def test_a_missed_goal_is_written_only_if_allowed(rewrite, make):
    make("m.onnx", "y = Sin(x)")
    call = ("m.onnx", "-o", "out.onnx", "--without", "Sin,Cos,Tan")
    assert (rewrite(*call).exit_code, os.listdir()) == (1, ["m.onnx"])
    done = rewrite(*call, "--allow-partial")
    assert (done.exit_code, sorted(os.listdir())) == (1, ["m.onnx", "out.onnx"])
    assert "still has Sin" in done.stdout


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["-r", "no/such/pack"], "no/such/pack"),
        (["-e", "Neg(x) => Nge(x)"], "Nge"),
        ([*NEGATE, "--only", "absent"], "absent"),
        (["-r", "code.rule", "--no-python"], "code.py"),
        (["--in-place"], "not both"),
        (["--shape", "x=1,-2"], "is not like"),
        (["--without", "Gelu,"], "empty"),
        (["--inputs", "feeds.npz"], "need --verify"),
        (["-j", "0"], "-j"),
    ],
)
def test_a_wrong_call_exits_2_and_writes_nothing(rewrite, make, args, cause):
    make("m.onnx")
    Path("code.rule").write_text('from "code.py" import f\nNeg(x) => Mul(x, f())')
    Path("code.py").write_text("open('ran', 'w').close()\ndef f(): return -1")
    done = rewrite("m.onnx", "-o", "out.onnx", *args)
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr
    assert sorted(os.listdir()) == ["code.py", "code.rule", "m.onnx"]


def test_list_and_show(rewrite):
    listed = rewrite("list", "lower/softmax").stdout.splitlines()
    name = listed[1].split()[0]
    assert listed[0] == "lower/softmax"
    assert name in rewrite("list").stdout
    shown = rewrite("show", name).stdout
    assert f"rule {name}:" in shown and "def " in shown
    unknown = rewrite("show", name + "x")
    assert unknown.exit_code == 2 and name in unknown.stderr.partition("Did you mean")[2]
    Path("my.rule").write_text("rule mine: Neg(Neg(x)) => x")
    assert "Neg(Neg(x)) => x" in rewrite("show", "my.rule").stdout
    assert rewrite("show", "mine", "-r", "my.rule").stdout == rewrite("show", "my.rule").stdout
