"""Random networks under `--shape` are right or refused, and mostly right."""

from collections import Counter

from fuzzing.judging import Verdict
from fuzzing.two_sizes import outcomes


def test_a_network_becomes_the_one_built_at_another_size():
    found = [outcome for seed in range(50) for outcome in outcomes(seed)]
    assert [outcome for outcome in found if outcome.verdict.is_fault] == []
    assert Counter(outcome.verdict for outcome in found)[Verdict.RIGHT] >= 37
