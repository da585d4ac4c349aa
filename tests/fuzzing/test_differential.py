"""The first seeds of `benchmarks/differential.py`."""

from collections import Counter

import pytest
from fuzzing import judging
from fuzzing.aimed import AimedMaker
from fuzzing.judging import Verdict, outcomes

from onnx_rules.rewriting import worklist


@pytest.mark.parametrize("first", [0, 20, 40])
def test_no_rewrite_changes_a_result(first):
    found = [outcome for seed in range(first, first + 20) for outcome in outcomes(seed)]
    assert [outcome for outcome in found if outcome.verdict.is_fault] == []
    assert Counter(outcome.verdict for outcome in found)[Verdict.RIGHT] >= 36


def test_a_planted_fault_is_found(monkeypatch):
    monkeypatch.setattr(worklist, "check_rounding", lambda site: None)

    def verdict(seed):
        model = AimedMaker(seed).model()
        return judging.judge(model, list(judging.runs_of(model, seed)), {"rules": "simplify"})[0]

    assert any(verdict(seed) is Verdict.WRONG for seed in range(60))
