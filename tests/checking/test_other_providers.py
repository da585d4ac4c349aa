"""What another provider does is reported, and refutes nothing."""

import numpy as np
import pytest

import onnx_rules
from onnx_rules.backends.runtime import CannotRun, Provider
from onnx_rules.checking import checker
from onnx_rules.loading.ruleset import book_of


class Careless:
    """Has no Abs, and takes Relu(NaN) to be zero."""

    name, device = "careless", "a test double"

    def session(self, model, fall_back):
        operator = model.graph.node[0].op_type
        if operator == "Abs":
            raise CannotRun("no kernel")
        session = Provider.open("cpu").session(model)
        if operator == "Relu":
            run = session.run
            session.run = lambda feed: [np.nan_to_num(run(feed)[0], posinf=np.inf)]
        return session


@pytest.fixture
def verdict_of(monkeypatch):
    real = Provider.open
    monkeypatch.setattr(checker, "_EFFORT", 2000)
    monkeypatch.setattr(Provider, "open", lambda name: real(name) if name == "cpu" else Careless())
    return lambda text: checker.check(book_of(onnx_rules.parse(text)).rules, "careless")


def test_operators_that_ran_elsewhere_are_named(verdict_of):
    verdict = verdict_of("Abs(x) => Max(x, -x) when dtype(x) == float")
    assert (verdict.verdict, verdict.device) == ("passed", "a test double")
    assert verdict.elsewhere == ["Abs(float)"]
    assert verdict.provider_cases > 0
    assert not verdict.notes


def test_a_difference_is_laid_at_the_provider(verdict_of):
    verdict = verdict_of("Relu(x) => Max(x, 0) when dtype(x) == float")
    assert verdict.verdict == "passed"
    assert verdict.notes == [
        "the results differ on careless, whose Relu(float) departs from the CPU's on "
        "NaN, infinite or extreme values"
    ]


def test_a_provider_hides_no_fault(verdict_of):
    assert verdict_of("Relu(x) => Where(Greater(x, 0), x, 0)").verdict == "refuted"
