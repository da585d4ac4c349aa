"""The search learns nothing from a failure that is not the back end's way with a node."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from planted import planted, refuses
from support import model, op_types

import onnx_rules
from onnx_rules import GoalError
from onnx_rules.backends.runners import FileRunner, RunnerSettings
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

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
        if self.on_cuda and os.environ["FAULT"] == "no library":
            raise Fail("This session contains graph nodes that are assigned to the default CPU EP")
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

def preload_dlls():
    print("Failed to load libcudnn.so.9: no such file" if os.environ["FAULT"] == "no library" else "")

ort.InferenceSession, ort.preload_dlls = Session, preload_dlls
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


def on_cuda(folder, fault):
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(STAND_IN)
    onnx.save(model(CHAIN), folder / "m.onnx")
    words = "m.onnx -o o.onnx --target cuda --json".split()
    return command(folder, *words, PYTHONPATH=str(folder / "site"), FAULT=fault)


@pytest.mark.parametrize(("fault", "stays"), [("sticky", False), ("full", True)])
def test_faults_of_a_cuda_device(fault, stays, tmp_path):
    done = on_cuda(tmp_path, fault)
    assert done.returncode == 0 and json.loads(done.stdout)["ok"], done.stderr
    assert ("Softplus" in op_types(onnx.load(tmp_path / "o.onnx"))) == stays


def test_a_missing_library_of_cuda_is_named(tmp_path):
    done = on_cuda(tmp_path, "no library")
    assert done.returncode == 2 and "libcudnn.so.9" in done.stderr and not done.stdout


def wrapped(folder, fault, after, prelude=""):
    """A planted back end whose `outputs` then pass through a statement."""
    path = planted(folder, fault)
    wrapper = f"{prelude}\nexact = run\ndef run(path, feeds):\n    outputs = exact(path, feeds)\n    {after}\n    return outputs\n"
    path.write_text(f"import numpy as np\n{path.read_text()}\n{wrapper}")
    return path


def learned(text, target, **options):
    report = Pipeline(Options(target=str(target), **options)).run(ir.from_proto(model(text)))
    return [line for line in report.target.learned if line.startswith("reject")]


IN_FLOAT16 = "outputs = exact(path, {k: x.astype('e').astype(x.dtype) for k, x in feeds.items()})"
CHANNELS_LAST = "outputs = [np.moveaxis(x, 1, -1) if x.ndim == 4 else x for x in outputs]"


def test_a_wrong_value_that_does_not_repeat_is_neither_learned_nor_trusted(tmp_path):
    once = "if b'Softplus' in open(path, 'rb').read() and not seen: seen.append(1); return [outputs[0] + 1]"
    with pytest.raises(GoalError, match="only now and then") as caught:
        learned(CHAIN, wrapped(tmp_path, "pass", once, "seen = []"))
    assert "reject" not in str(caught.value)


def test_a_piece_that_fails_once_is_not_blamed(tmp_path):
    text = "g (float[2,3] x) => (float[2,3] y) { a = Softsign(x) b = Tanh(a) c = Exp(b) y = Softplus(c) }"
    once = "if b'Softsign' in open(path, 'rb').read() and not seen: seen.append(1); raise OSError('busy')"
    target = wrapped(tmp_path, refuses("op == 'Softplus'"), once, "seen = []")
    assert learned(text, target) == ["reject Softplus"]


@pytest.mark.parametrize("declaration", ["", "PRECISION = 'float16'"])
def test_rounding_to_float16_is_no_fault_of_a_node(declaration, tmp_path):
    text = "g (float[2,8] x) => (float[2,8] y) <float k = {300}> { a = Mul(x, k) b = Softsign(x) c = Add(a, b) y = Sin(c) }"
    with pytest.raises(GoalError, match=r"rounding alone(.|\n)*--tolerance") as caught:
        learned(text, wrapped(tmp_path, "pass", IN_FLOAT16, declaration))
    assert "reject" not in str(caught.value)
    assert ("PRECISION" in str(caught.value)) == (not declaration)


def test_a_real_fault_is_found_in_float16(tmp_path):
    fault = "if op == 'Softplus': node.op_type = 'Relu'"
    target = wrapped(tmp_path, fault, IN_FLOAT16, "PRECISION = 'float16'")
    assert learned(CHAIN, target) == ["reject Softplus"]


def test_a_piece_that_comes_back_channels_last_is_not_blamed(tmp_path):
    nodes = "a = Softsign(x) b = Tanh(a) c = Softplus(b) d = Neg(c)"
    target = wrapped(tmp_path, refuses("op == 'Softplus'"), CHANNELS_LAST)
    flat = f"g (float[1,3,3,3] x) => (float[1,27] y) {{ {nodes} y = Flatten(d) }}"
    assert learned(flat, target) == ["reject Softplus"]
    with pytest.raises(GoalError, match="returns y channels last") as caught:
        learned("g (float[1,3,4,5] x) => (float[1,3,4,5] y) { y = Softsign(x) }", target)
    assert "reject" not in str(caught.value)


def test_a_rule_that_breaks_the_model_is_no_fault_of_the_back_end(tmp_path):
    broken = ("Softplus(x) => Gather(x, [0, 1, 7], axis=1)",)
    with pytest.raises(GoalError, match="does not run on onnxruntime either") as caught:
        learned(CHAIN, planted(tmp_path, "pass"), texts=broken)
    assert "reject" not in str(caught.value)
