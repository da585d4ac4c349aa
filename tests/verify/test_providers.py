import os
import sys

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import support

import onnx_rules
from onnx_rules import storage
from onnx_rules.backends import runtime, runtime_calls
from onnx_rules.backends.runtime import CannotRun, Provider
from onnx_rules.errors import UsageError, VerificationError
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

lavapipe = pytest.mark.skipif(
    "lvp_icd" not in os.environ.get("VK_DRIVER_FILES", ""),
    reason="needs the environment that .ci/lavapipe prints",
)


def unary(*operators, kind="float"):
    nodes = "  ".join(f"v{i + 1} = {operator}(v{i})" for i, operator in enumerate(operators))
    return support.model(f"g({kind}[N] v0) => ({kind}[N] v{len(operators)}) {{ {nodes} }}")


def on_webgpu(proto, rule, values=None):
    pipeline = Pipeline(Options(verify=True, provider="webgpu"), [onnx_rules.parse(rule)])
    report = pipeline.run(storage.from_proto(proto), values and {"v0": np.float32(values)})
    assert report.firings
    return report.verification


def test_the_cpu_runs_and_gives_reasons():
    cpu = Provider.open("CPUExecutionProvider")
    assert (cpu.name, cpu.is_gpu) == ("cpu", False)
    session = cpu.session(unary("Neg"))
    assert (session.run({"v0": np.float32([2])})[0].tolist(), session.elsewhere) == ([-2], [])
    with pytest.raises(CannotRun, match=r"^Invalid rank"):
        session.run({"v0": np.float32([[2]])})
    assert cpu.accepts(unary("Erf")) and not cpu.accepts(unary("Erf", kind="double"))


def test_types_that_numpy_lacks_pass_through():
    x = np.array([1.5, -3], ml_dtypes.bfloat16)
    [y] = Provider.open("cpu").session(unary("Identity", kind="bfloat16")).run({"v0": x})
    assert (y.dtype, y.tolist()) == (x.dtype, [1.5, -3])


def test_four_bit_values_pass_through():
    text = "g(int4[3] x) => (int8[3] y, uint4[3] z) { y = Cast<to=3>(x)  a = Abs(y)  z = Cast<to=21>(a) }"
    session = Provider.open("cpu").session(support.model(text, opset=21))
    y, z = session.run({"x": np.array([1, -8, 7], ml_dtypes.int4)})
    assert (y.tolist(), z.dtype, z.tolist()) == ([1, -8, 7], ml_dtypes.uint4, [1, 8, 7])


def test_a_session_outlives_a_crash():
    text = "g(int32[1] a, int32[1] b) => (int32[1] y) { y = Div(a, b) }"
    session = Provider.open("cpu").session(support.model(text))
    with pytest.raises(runtime.Crashed, match="onnxruntime crashed with SIGABRT"):
        runtime._thread.child.call(os.abort)
    assert session.run({"a": np.int32([6]), "b": np.int32([3])})[0].tolist() == [2]


@pytest.mark.parametrize(
    ("name", "module"),
    [("cpu", "onnxruntime"), ("cuda", "onnxruntime"), ("webgpu", "onnxruntime_ep_webgpu")],
)
def test_a_missing_package_names_its_extra(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf"onnx-rules\[{name}\]"):
        runtime_calls._open.__wrapped__(name)


def test_an_unknown_provider_lists_the_others():
    with pytest.raises(UsageError, match=r"no provider 'tpu'.*cpu, cuda"):
        Provider.open("tpu")


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA may start"
)
def test_a_provider_that_is_listed_and_does_not_start_is_refused(monkeypatch):
    listed = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    monkeypatch.setattr(runtime_calls, "_open", runtime_calls._open.__wrapped__)
    with runtime.in_this_process(), pytest.raises(UsageError, match="cuda does not work here"):
        runtime._open.__wrapped__("cuda")


@lavapipe
def test_a_software_adapter_is_called_one():
    provider = Provider.open("webgpu")
    assert provider.device.startswith("a software adapter, llvmpipe")
    assert not provider.is_gpu


@lavapipe
def test_a_fall_back_is_named_or_refused():
    provider = Provider.open("webgpu")
    assert provider.session(unary("Relu", "Selu")).elsewhere == ["Selu"]
    assert provider.accepts(unary("Relu")) and not provider.accepts(unary("Relu", "Selu"))


@lavapipe
def test_a_lowering_is_verified_where_the_provider_lacks_the_original():
    verification = on_webgpu(unary("Softsign", "Selu"), "Softsign(x) => x / (1 + Abs(x))")
    assert (verification.provider, verification.whole_model) == ("webgpu", True)
    assert "software adapter" in verification.summary
    assert "; Selu ran on the CPU" in verification.summary
    with pytest.raises(VerificationError, match="changes the result"):
        on_webgpu(unary("Softsign"), "Softsign(x) => x / (2 + Abs(x))")


@lavapipe
def test_the_providers_way_with_nan_is_not_held_against_a_rule():
    verification = on_webgpu(unary("Relu", "Relu"), "Relu(Relu(x)) => Relu(x)", [1, np.nan])
    assert "by its own doing" in verification.summary


@lavapipe
def test_a_replacement_that_fails_on_the_provider_alone(monkeypatch):
    run = runtime.Session.run

    def with_faulty_abs(session, feed, *limits):
        provider, source, *_ = session._recipe
        faulty = provider != "cpu" and isinstance(source, bytes) and b"Abs" in source
        return [output + np.float32(faulty) for output in run(session, feed, *limits)]

    monkeypatch.setattr(runtime.Session, "run", with_faulty_abs)
    with pytest.raises(VerificationError, match="on webgpu, though not on the CPU"):
        on_webgpu(unary("Softsign"), "Softsign(x) => x / (1 + Abs(x))")
