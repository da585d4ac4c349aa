"""The first seeds of `benchmarks/differential.py`."""

from collections import Counter

import pytest
from fuzzing import extremes
from fuzzing.judging import Verdict, outcomes

from onnx_rules.goals import int32
from onnx_rules.rewriting import worklist


@pytest.mark.parametrize("first", [0, 20])
def test_no_rewrite_changes_a_result(first):
    found = [outcome for seed in range(first, first + 20) for outcome in outcomes(seed)]
    assert [outcome for outcome in found if outcome.verdict.is_fault] == []
    assert Counter(outcome.verdict for outcome in found)[Verdict.RIGHT] >= 36


def test_types_and_targets_keep_the_results_on_extreme_inputs():
    found = [outcome for seed in range(25) for outcome in extremes.outcomes(seed)]
    assert [outcome for outcome in found if outcome.verdict.is_fault] == []
    assert Counter(outcome.verdict for outcome in found)[Verdict.RIGHT] >= 55


def test_narrowing_without_a_proof_is_found(monkeypatch):
    monkeypatch.setattr(int32._Trial, "_misfit", lambda self, unit: "")
    found = (outcome for seed in range(25) for outcome in extremes.outcomes(seed))
    assert any(outcome.verdict is Verdict.WRONG for outcome in found)


def test_a_planted_fault_is_found(monkeypatch):
    monkeypatch.setattr(worklist, "check_rounding", lambda site, scrutiny: None)

    found = (outcome for seed in range(20) for outcome in outcomes(seed, "truncation"))
    assert any(outcome.verdict is Verdict.WRONG for outcome in found)
