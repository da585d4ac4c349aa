"""What is called verified, what inconclusive, and what fails."""

import json

import numpy as np
import onnx
import pytest
import support
from click.testing import CliRunner

import onnx_rules
from onnx_rules import storage
from onnx_rules.cli import cli
from onnx_rules.errors import UsageError, VerificationError
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

RIGHT = "Softsign(x) => x / (1 + Abs(x))"
UNSTABLE = """g(float[N, 999] x) => (float[N, 999] y) <float k = {1e6}> {
    s = Sigmoid(x)  m = Mul(s, k)  f = Floor(m)  y = Sub(m, f) }"""


def model(nodes, opset=20):
    return support.model(f"g(float[N] x) => (float[N] y) {{ {nodes} }}", opset, domains=["my"])


def verify(proto, rule=RIGHT, **options):
    pipeline = Pipeline(Options(verify=True, **options), [onnx_rules.parse(rule)])
    return pipeline.run(storage.from_proto(proto)).verification


def test_unstable_outputs_are_inconclusive_and_written(tmp_path):
    onnx.save(support.model(UNSTABLE), path := tmp_path / "m.onnx")
    call = ["apply", str(path), "-e", "Sigmoid(x) => 1 / (1 + Exp(-x))", "--verify"]
    done = CliRunner().invoke(cli, [*call, "-o", str(tmp_path / "out.onnx")])
    assert done.exit_code == 0 and (tmp_path / "out.onnx").exists()
    assert "  inconclusive: " in done.stdout and "--tolerance" in done.stdout
    record = json.loads(CliRunner().invoke(cli, [*call, "--dry-run", "--json"]).stdout)
    assert record["ok"] and record["verification"]["verdict"] == "inconclusive"


def test_rounding_that_grows_only_a_little_is_verified():
    text = """g(float[N, 999] x) => (float[N, 999] y) <float k = {20000}> {
        s = Sigmoid(x)  m = Mul(s, k)  y = Sin(m) }"""
    verification = verify(support.model(text), "Sigmoid(x) => 1 / (1 + Exp(-x))")
    assert verification.verdict == "verified" and "moves as far" in verification.summary


@pytest.mark.parametrize(
    "nodes", ["y = Neg(x)", "y = Softsign(x)", "r = RandomNormalLike(x)  y = Softsign(r)"]
)
def test_a_result_that_the_runtime_cannot_load_fails(nodes, monkeypatch):
    run = onnx_rules.rewriting.driver.Program.run

    def into_the_future(program, model, *rest):
        report = run(program, model, *rest)
        model.ir_version = 999
        return report

    monkeypatch.setattr(onnx_rules.rewriting.driver.Program, "run", into_the_future)
    with pytest.raises(VerificationError, match="IR version 999 is too new"):
        verify(model(nodes))


def test_a_model_that_never_loads_is_not_verified_for_being_left_alone():
    with pytest.raises(VerificationError, match=r"cannot verify: .*my\.Unknown"):
        verify(model("y = my.Unknown(x)"))


OUT_OF_RANGE = (
    """k = Constant<value_floats = [9.0]>()  a = Max(x, k)  i = Cast<to = 7>(a)  r = Gather(k, i)"""
)


def test_a_change_that_nothing_compared_fails():
    failing = model(f"{OUT_OF_RANGE}  y = Neg(r)", 13)
    assert verify(failing).verdict == "inconclusive"
    with pytest.raises(VerificationError, match="cannot verify: the original does not run"):
        verify(failing, opset=14)


def test_a_rule_that_was_compared_at_some_nodes_only_is_inconclusive():
    nodes = """s = Shape(x)  a = Reshape(x, s)  u = my.Unknown(a)  [here] y = Reshape(u, odd)"""
    proto = support.model(
        f"g(float[N] x) => (float[1237] y) <int64[1] odd = {{1237}}> {{ {nodes} }}",
        20,
        domains=["my"],
    )
    verification = verify(proto, "rule r: Reshape(x, s, allowzero=0) => Reshape(x, s, allowzero=1)")
    assert verification.verdict == "inconclusive"
    assert "nothing compared rule r at node here" in verification.summary


def test_a_crash_of_the_runtime_is_a_message():
    text = """g(int32[2] x) => (int32[2] y) <int32 least = {-2147483648}, int32 one = {1}> {
        zero = Sub(x, x)  d = Sub(zero, one)  t = Neg(d)  u = Neg(t)  y = Div(least, u) }"""
    verification = verify(support.model(text), "Neg(Neg(x)) => x")
    # Only some processors trap on this division.
    assert verification.whole_model or "onnxruntime crashed with SIGFPE" in verification.summary


SCALES = """g(float[N] x) => (float[N] large, float[N] small, int64[N] whole) <float k = {1000}> {
    s = Softsign(x)  large = Mul(s, k)  t = Tanh(x)  small = Div(t, k)  g = Sigmoid(x)  m = Mul(g, k)  whole = Cast<to = 7>(m) }"""


@pytest.mark.parametrize(
    ("rule", "output"),
    [
        ("Softsign(x) => 1.02 * x / (1 + Abs(x))", "large"),
        ("Tanh(x) => 1.02 * Sinh(x) / Cosh(x)", "small"),
        ("Sigmoid(x) => 1.02 / (1 + Exp(-x))", "whole"),
    ],
)
def test_a_tolerance_holds_each_output_to_its_own_magnitude(rule, output):
    verification = verify(support.model(SCALES), rule, tolerance=0.03)
    assert verification.verdict == "verified" and "the outputs alone" in verification.summary
    with pytest.raises(
        VerificationError, match=rf"more than 0\.01 .* output {output},.* gap is 0\.0[12]"
    ):
        verify(support.model(SCALES), rule, tolerance=0.01)


def test_a_tolerance_excuses_neither_nan_nor_noise_nor_a_missing_run():
    with pytest.raises(VerificationError, match="is nan"):
        verify(model("y = Abs(x)"), "Abs(x) => Sqrt(x)", tolerance=1e300)
    with pytest.raises(VerificationError, match="differs"):
        verify(support.model(UNSTABLE), "Sigmoid(x) => 1 / (1 + Exp(-x))", tolerance=0.01)
    with pytest.raises(VerificationError, match="a tolerance judges the outputs"):
        verify(
            model(f"{OUT_OF_RANGE}  y = Softsign(r)"),
            tolerance=0.1,
        )


@pytest.mark.parametrize("tolerance", [-1, float("nan"), float("inf"), "0.1", True])
def test_a_tolerance_that_makes_no_sense(tolerance):
    with pytest.raises(UsageError, match="finite number"):
        onnx_rules.rewrite(model("y = Neg(x)"), verify=True, tolerance=tolerance)


def test_the_tolerance_reaches_files(tmp_path):
    onnx.save(model("y = Softsign(x)"), path := tmp_path / "m.onnx")
    (rule := tmp_path / "a.rule").write_text("Softsign(x) => x / (1.01 + Abs(x))")
    options = {"rules": rule, "dry_run": True, "verify": True, "inputs": {"x": np.ones(2)}}
    results = [onnx_rules.rewrite_files(path, tolerance=t, **options)[0] for t in (0.006, 0.004)]
    assert [result.ok for result in results] == [True, False]
    with pytest.raises(UsageError, match="need verify=True"):
        onnx_rules.rewrite_files(path, dry_run=True, tolerance=0.1)
    call = ["apply", str(path), "-r", str(rule), "--dry-run", "--tolerance", "0.1"]
    assert [CliRunner().invoke(cli, call + more).exit_code for more in (["--verify"], [])] == [0, 2]
