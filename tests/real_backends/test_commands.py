"""The command, from a model that the real tract or OpenCV rejects to one that runs there."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support import model, op_types, random_feed, run

import onnx_rules.rules
from onnx_rules.backends.failures import CannotRun
from onnx_rules.cli import cli
from onnx_rules.loading.target_names import open_target

# By back end: the nodes, and the operator that it fails at.
REJECTED = {
    "tract": ("a = Relu(x) b = LpPool<kernel_shape = [1, 1]>(a) y = Tanh(b)", "LpPool"),
    "opencv": ("a = Relu(x) b = LayerNormalization(a, scale) y = Tanh(b)", "LayerNormalization"),
}


@pytest.fixture(params=REJECTED)
def name(request, tmp_path, monkeypatch):
    """The back end's name, with its rejected model in `m.onnx`."""
    monkeypatch.chdir(tmp_path)
    text = "g (float[1,2,3,4] x) => (float[1,2,3,4] y) <float[1,4] scale = {1, 2, 3, 4}>"
    onnx.save(model(f"{text} {{ {REJECTED[request.param][0]} }}"), "m.onnx")
    return request.param


def rewrite(*arguments):
    return CliRunner().invoke(cli, [*arguments, "--json"], catch_exceptions=False)


def assert_runs_right(name, path):
    original = onnx.load("m.onnx")
    feed = random_feed(original, seed=7)
    [got] = open_target(name).runner.run(Path(path).absolute(), feed, 60).outputs
    np.testing.assert_allclose(got, run(original, feed)[0], atol=1e-5)
    kept = op_types(onnx.load(path))
    assert (kept[0], kept[-1]) == ("Relu", "Tanh")


def test_the_shipped_file_needs_no_search(name):
    done = rewrite("m.onnx", "-o", "out.onnx", "--target", name)
    told = json.loads(done.stdout)["target"]
    assert done.exit_code == 0 and told["ran_right"] and not told["learned"]
    assert_runs_right(name, "out.onnx")


def test_the_search_finds_a_way_with_the_runner_alone(name):
    runner = Path(onnx_rules.rules.__file__).with_name("targets") / f"run_{name}.py"
    done = rewrite("m.onnx", "-o", "out.onnx", "--target", str(runner))
    told = json.loads(done.stdout)["target"]
    assert done.exit_code == 0 and told["ran_right"]
    assert any(line.startswith(f"reject {REJECTED[name][1]}") for line in told["learned"])
    assert_runs_right(name, "out.onnx")


def test_diagnose_saves_a_smaller_model_that_fails_too(name):
    done = rewrite("diagnose", "m.onnx", "--target", name, "--save", "bugs")
    [fault] = map(json.loads, done.stdout.splitlines())
    assert (done.exit_code, fault["node"], fault["kind"]) == (1, "b", "error")
    saved = Path(fault["saved"]).absolute()
    assert op_types(onnx.load(saved / "model.onnx")) == [REJECTED[name][1]]
    with pytest.raises(CannotRun):
        open_target(name).runner.run(saved / "model.onnx", dict(np.load(saved / "inputs.npz")), 60)


def test_tract_loads_a_result_with_free_sizes_as_it_is_written(tmp_path):
    text = "g (float[a,3] x, float[b,2] z) => (float[c,5] y) { y = Concat<axis = 1>(x, z) }"
    onnx.save(before := model(text), source := tmp_path / "m.onnx")
    runner, feed = open_target("tract").runner, random_feed(before, symbolic=7)
    with pytest.raises(CannotRun, match="unify"):
        runner.run(source, feed, 60)
    result = tmp_path / "out.onnx"
    assert rewrite(str(source), "-o", str(result), "--target", "tract").exit_code == 0
    np.testing.assert_array_equal(runner.run(result, feed, 60).outputs, run(before, feed))
