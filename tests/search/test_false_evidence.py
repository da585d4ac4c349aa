"""The search learns nothing from a failure that is not the back end's way with a node."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from planted import planted
from support import model, op_types

import onnx_rules
from onnx_rules import GoalError
from onnx_rules.backends.runners import FileRunner, RunnerSettings

CHAIN = "g (float[2,3] x) => (float[2,3] y) { a = Relu(x) b = Softplus(a) y = Neg(b) }"
# The CPU plays CUDA. FAULT says what goes wrong with a model that holds a Softplus.
STAND_IN = """
import os, onnxruntime as ort
real, Fail, state = ort.InferenceSession, ort.capi.onnxruntime_pybind11_state.Fail, set()
CUDA = "CUDAExecutionProvider"

class Session:
    def __init__(self, source, options, providers, **rest):
        data = source if isinstance(source, bytes) else open(source, "rb").read()
        self.on_cuda, self.faulty = providers[0][0] == CUDA, b"Softplus" in data
        self.fail_if_broken()
        if self.on_cuda and self.faulty and os.environ["FAULT"] == "full" and "was full" not in state:
            state.add("was full")
            raise Fail("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED")
        self.inner = real(source, None, ["CPUExecutionProvider"])

    def fail_if_broken(self):
        if self.on_cuda and "broken" in state:
            raise Fail("CUDA failure 700: an illegal memory access was encountered")

    def run(self, names, feed):
        if self.on_cuda and self.faulty and os.environ["FAULT"] == "sticky":
            state.add("broken")
        self.fail_if_broken()
        return self.inner.run(names, feed)

    def get_providers(self): return [CUDA, "CPUExecutionProvider"]
    def get_provider_graph_assignment_info(self): return []
    def get_outputs(self): return self.inner.get_outputs()

ort.InferenceSession, ort.preload_dlls = Session, lambda: None
ort.get_available_providers = lambda: [CUDA, "CPUExecutionProvider"]
"""


def command(folder, *words, **environment):
    program = [sys.executable, "-c", "from onnx_rules.cli import main; main()", *words]
    return subprocess.run(
        program, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )


def test_a_failure_that_does_not_repeat(tmp_path):
    mark = tmp_path / "failed"
    once = f"if op == 'Softplus' and not os.path.exists('{mark}'): open('{mark}', 'w').close(); raise OSError('busy')"
    after = onnx_rules.rewrite(model(CHAIN), target=planted(tmp_path, once))
    assert mark.exists() and op_types(after) == ["Relu", "Softplus", "Neg"]


def test_a_runner_that_is_always_wrong_passes_at_no_opset(tmp_path):
    (tmp_path / "chip.py").write_text("def run(path, feeds): return [0 * feeds['x']]")
    with pytest.raises(GoalError, match="even on a model of one Relu"):
        onnx_rules.rewrite(model(CHAIN), target=tmp_path / "chip.py")


def test_inputs_that_the_model_does_not_take(tmp_path):
    onnx.save(model(CHAIN), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", x=np.ones((3, 5), "f"))
    done = command(
        tmp_path, "diagnose", "m.onnx", "--target", planted(tmp_path, "pass"), "--inputs", "x.npz"
    )
    assert done.returncode == 1 and "does not take these inputs" in done.stderr and not done.stdout


def test_a_runner_gets_arrays_that_it_may_write_to(tmp_path, own_process):
    (tmp_path / "chip.py").write_text("def run(path, feeds): feeds['x'] += 1; return [feeds['x']]")
    x = np.frombuffer(bytes(1 << 17), np.float32)
    runner = FileRunner("chip", tmp_path / "chip.py", RunnerSettings())
    assert runner.run(tmp_path, {"x": x}, 60).outputs[0].tolist() == [1] * len(x)


@pytest.mark.parametrize(("fault", "stays"), [("sticky", False), ("full", True)])
def test_faults_of_a_cuda_device(fault, stays, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(STAND_IN)
    onnx.save(model(CHAIN), tmp_path / "m.onnx")
    done = command(
        tmp_path,
        "m.onnx",
        "-o",
        "o.onnx",
        "--target",
        "cuda",
        PYTHONPATH=str(tmp_path / "site"),
        FAULT=fault,
    )
    assert done.returncode == 0, done.stderr
    assert ("Softplus" in op_types(onnx.load(tmp_path / "o.onnx"))) == stays
