"""`--tune`, on back ends whose times are planted."""

import onnx_ir as ir
import pytest
from support import assert_equivalent, model, op_types

import onnx_rules
from onnx_rules import UsageError
from onnx_rules.backends import runner_calls
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline
from onnx_rules.search.timing import TimeComparison

# A Softmax and a Mish in their parts, and an Identity.
TEXT = """g (float[2,3] x) => (float[2,3] y) <int64[1] one = {1}> {
    m = ReduceMax<axes = [1]>(x) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, one) p = Div(e, s)
    i = Identity(p) a = Softplus(i) t = Tanh(a) y = Mul(i, t) }"""
RUNNER = """
import onnx, onnxruntime as ort
{declared}
def load(path, feeds):
    operators = [node.op_type for node in onnx.load(path).graph.node]
    session = ort.InferenceSession(path)
    def run(feeds):
        outputs = session.run(None, feeds)
        spent.append(sum({costs}.get(op, 1) for op in operators) / 1000)
        return [x + 1 for x in outputs] if {wrong!r} in operators else outputs
    return run
spent = []
"""


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    """A node takes a millisecond on the back end, unless `costs` says otherwise."""
    path = tmp_path / "chip.py"

    def planted_time(run):
        run()
        return runner_calls._module(str(path)).spent[-1]

    def tune(costs=None, wrong="", declared="", **options):
        path.write_text(RUNNER.format(costs=costs or {}, wrong=wrong, declared=declared))
        subject = ir.from_proto(before := model(TEXT, 17))
        report = Pipeline(Options(target=str(path), tune=True, **options)).run(subject)
        assert_equivalent(before, after := ir.to_proto(subject))
        return op_types(after), report

    monkeypatch.setattr(runner_calls, "fastest_run", planted_time)
    return tune


def test_the_fastest_recipe_is_kept_and_verified(tuned):
    operators, report = tuned(verify=True)
    assert operators == ["Softmax", "Mish"] and report.verification.verdict == "verified"
    assert (report.tuned.before_ms, report.tuned.after_ms) == pytest.approx((9, 2))
    assert report.tuned.recipes == ("simplify", "fuse", "fuse at opset 23")


def test_a_slow_fusion_is_left_out_and_the_others_stay(tuned):
    operators, report = tuned({"Softmax": 6, "Softplus": 4})
    assert "Softmax" not in operators and "Mish" in operators
    assert report.tuned.recipes[-1] == "without fuse/softmax"


def test_a_fast_recipe_that_is_wrong_loses(tuned):
    assert tuned(wrong="Mish")[0] == ["Softmax", "Softplus", "Tanh", "Mul"]


def test_the_opset_and_the_rules_that_the_user_fixed_stay_so(tuned):
    skip = tuple(rule.name for rule in onnx_rules.load("fuse/softmax").describe())
    operators, _ = tuned(opset=17, skip=skip)
    assert not {"Softmax", "Mish", "Identity"} & set(operators)


def test_a_gain_within_the_noise_changes_nothing(tuned):
    operators, report = tuned({"Softplus": 1000, "Mish": 1002})
    assert len(operators) == 9 and not report.firings and not report.tuned.recipes


def test_a_simulator_is_not_tuned_on(tuned):
    operators, report = tuned(declared="SIMULATED = True")
    assert len(operators) == 9 and report.tuned is None and "simulator" in report.notices[0]


def test_noisy_rounds_win_nothing():
    steady, noisy = [(1.0, 0.9)] * 7, [(1.0, x) for x in (0.6, 0.7, 0.8, 0.9, 1.1, 1.2, 1.4)]
    assert TimeComparison(steady, 0.03).is_won and not TimeComparison(noisy, 0.03).is_won


def test_a_target_on_paper_cannot_be_tuned():
    with pytest.raises(UsageError, match="--tune times a model on its back end"):
        onnx_rules.rewrite(model(TEXT, 17), target="coreml", tune=True)


def test_a_provider_is_timed():
    report = Pipeline(Options(target="cpu", tune=True)).run(ir.from_proto(model(TEXT, 17)))
    assert report.tuned.tried >= 3 and 0 < report.tuned.after_ms <= report.tuned.before_ms


def test_the_time_limit_holds(tmp_path, own_process):
    slow = "import time, onnxruntime as o\ndef run(p, f): time.sleep(0.3); return o.InferenceSession(p).run(None, f)"
    (tmp_path / "chip.py").write_text(slow)
    options = Options(target=str(tmp_path / "chip.py"), tune=True, time_limit=10)
    report = Pipeline(options).run(ir.from_proto(model(TEXT, 17)))
    assert report.target.ran_right and "within the time limit" in report.notices[0]


@pytest.mark.parametrize(
    ("line", "operators"),
    [("slow Softmax", {"Exp", "Mish"}), ("slow Mish(Softmax)", {"Softmax", "Tanh"})],
)
def test_no_fusion_builds_what_a_target_file_calls_slow(line, operators, tmp_path):
    (tmp_path / "chip.rule").write_text(line)
    packs, target = ["simplify", "fuse"], tmp_path / "chip.rule"
    assert operators <= set(
        op_types(onnx_rules.rewrite(model(TEXT, 17), packs, target=target, opset=18))
    )
    kept = model("g (float[2] x) => (float[2] y) { s = Softmax(x) y = Mish(s) }")
    assert op_types(onnx_rules.rewrite(kept, packs, target=target)) == ["Softmax", "Mish"]
