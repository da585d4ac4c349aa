"""What `check --prove` proves, what it refutes, and what it must leave alone."""

from pathlib import Path

import pytest

import onnx_rules
from onnx_rules.backends.runtime import in_this_process
from onnx_rules.checking import search
from onnx_rules.checking.checker import NoProof, check, families, searched
from onnx_rules.loading.ruleset import book_of
from onnx_rules.proving import solver
from onnx_rules.proving.prover import prove

SHORT = 0.05  # of the usual search


def rules_in(name):
    path = Path(__file__).with_name(name)
    found = families(book_of(onnx_rules.parse(path.read_text())).rules)
    return [pytest.param(family, id=family[0].name) for family in found]


@in_this_process()
def verdict_of(text):
    return check(book_of(onnx_rules.parse(text)).rules, share=SHORT, prover=prove)


@in_this_process()
def proved_alone(family):
    """The proof, whatever the tests have found."""
    return prove([searched(rule, len(family), SHORT) for rule in family])


@pytest.mark.parametrize(
    ("text", "shapes", "arithmetic"),
    [
        ("x * 1 | x + 0 => x", "all", "exact"),
        ("Op(Op(x)) => Op(x) for Op in (Relu, Floor)", "all", "exact"),
        ("Not(And(Not(a), Not(b))) => Or(a, b)", "all", "exact"),
        ("Clip(x, 0, 6) => Min(Relu(x), 6) when floating(x)", "all", "exact"),
        ("Relu(x * c) => Relu(x) * c when min(c) > 0 and finite(c) and dtype(x) == float", "all", None),
        ("ThresholdedRelu(x, alpha) => Where(x > alpha, x, 0) when dtype(x) == float", "all", "exact"),
        ("x * x => Pow(x, 2) when floating(x)", "all", "real"),
        ("Abs(x) => x assumes x >= 0", "all", "exact"),
        ("Sigmoid(x) => 1 / (1 + Exp(-x))", "all", "real"),
        ("Softplus(x) => Log(1 + Exp(x)) when dtype(x) == float assumes abs(x) < 10", "all", "real"),
        ("Elu(x, alpha) => Where(Less(x, 0), alpha * (Exp(x) - 1), x)", "all", "real"),
        ("Softsign(x) => x when dtype(x) == float assumes abs(x) < 0.1 within 0.01", "all", "real"),
        # The replacement lacks an operand, so its shape is right only by the guard.
        ("x * k => x when k == 1 and fits(k, x)", "bounded", "exact"),
        ("Relu(x) => Concat(Relu(x[:, :1]), Relu(x[:, 1:]), axis=1) when rank(x) > 1", "bounded", "exact"),
        ("Sum(*xs) => sum(xs) when len(xs) > 2", "bounded", "real"),
        ("Transpose(Transpose(x, perm=p), perm=q) => Transpose(x, perm=[p[i] for i in q])", "bounded", "exact"),
        ("Relu(Gather(x, i, axis)) => Gather(Relu(x), i, axis) when dtype(x) == float", "bounded", "exact"),
        ("MatMul(x, w) * k => MatMul(x, w * k) when finite(k) and rank(k) == 0 and floating(x)", "bounded", "real"),
    ],
)  # fmt: skip
def test_proved(text, shapes, arithmetic):
    verdict = verdict_of(text)
    assert verdict.verdict == "passed" and verdict.proof, str(verdict)
    assert verdict.proof.shapes == shapes
    assert verdict.proof.arithmetic == arithmetic or arithmetic is None


def test_the_verdict_says_what_was_symbolic_and_what_was_sampled():
    verdict = verdict_of("Gemm(a, b, alpha, transA) => Gemm(a, b, transA) * alpha when floating(a)")
    proof = verdict.record()["proof"]
    assert (proof["symbolic"], proof["sampled"]) == (["a", "alpha", "b"], ["transA"])
    assert "float" in proof["types"] and proof["max_rank"] == 2
    assert str(verdict).startswith("proved ")
    assert "in real arithmetic, for every value of a, alpha and b, in " in str(verdict)


@pytest.mark.parametrize("family", rules_in("rare.rules"))
@in_this_process()
def test_a_fault_at_one_value_is_found_and_shown_on_the_runtime(family):
    with pytest.raises(NoProof) as failure:
        proved_alone(family)
    assert failure.value.outcome.fault.feed is not None


def test_the_solver_refutes_what_the_tests_pass():
    text = "Abs(x) => Where(Equal(x * 7, 864192), 0, Abs(x)) when dtype(x) == int32"
    with in_this_process():
        assert check(book_of(onnx_rules.parse(text)).rules, share=SHORT).verdict == "passed"
    verdict = verdict_of(text)
    assert (verdict.verdict, verdict.proof) == ("refuted", None)
    assert "123456" in str(verdict.counterexample.record["inputs"])


@pytest.mark.parametrize("family", rules_in("unprovable.rules"))
def test_a_wrong_rule_has_no_proof_even_without_the_tests(family):
    with pytest.raises(NoProof):
        proved_alone(family)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Det(x) => Det(x * 1)", "Det has no meaning"),
        ("Relu(x) => Max(x, 0) if rank(x) < 30 else x", "the branch where `rank(x) < 30` is false"),
        ("Relu(x) => x when x == 0 or rank(x) == 30", "`rank(x) == 30` holds"),
        ("AveragePool(x, kernel_shape=[1], **_) => x when shape(x)[2] == 1", "with another `"),
        ("Gelu(x) => x * Sigmoid(1.702 * x) within 0.03 assumes finite(x)", "the solver"),
    ],
)
def test_tested_only(text, reason):
    verdict = verdict_of(text)
    assert (verdict.verdict, verdict.word, verdict.proof) == ("passed", "tested", None)
    assert reason in verdict.unproved


def test_running_out_of_steps_proves_nothing(monkeypatch):
    monkeypatch.setattr(solver, "_STEPS_PER_RULE", 1)
    verdict = verdict_of("Abs(x) => Max(x, -x) when floating(x)")
    assert (verdict.word, verdict.unproved) == ("tested", "the solver ran out of steps")


def test_a_contradictory_assumption_proves_nothing(monkeypatch):
    monkeypatch.setattr(search, "_EFFORT_TO_FIRE", 2000)
    verdict = verdict_of("Abs(x) => x * 2 assumes x > 1 and x < 0 and size(x) > 0")
    assert (verdict.verdict, verdict.proof) == ("unchecked", None)
