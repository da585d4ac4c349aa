"""Small operands of elementwise rules take every value, and the verdict says which did."""

import numpy as np
import pytest

import onnx_rules
from onnx_rules.backends.runtime import in_this_process
from onnx_rules.checking import checker, search
from onnx_rules.harness import random_values
from onnx_rules.loading.ruleset import book_of


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    """Too short a search to meet a rare value by chance."""
    monkeypatch.setattr(checker, "_LEAST_EFFORT", 600)
    monkeypatch.setattr(checker, "_EFFORT", 600)
    monkeypatch.setattr("onnx_rules.checking.shrink._MODEL_ATTEMPTS", 0)
    with in_this_process():
        yield


def verdict_of(text):
    return checker.check(book_of(onnx_rules.parse(text)).rules)


def at(name, number):
    """A condition that holds for one value, which the rule's text does not give away."""
    return f"Equal(Cast({name}, to=float), {number * 8 + 3} / 8 - 3 / 8)"


@pytest.mark.parametrize(
    ("dtype", "count"), [("bool", 2), ("int8", 256), ("uint16", 65536), ("float16", 63491)]
)
def test_every_value_of_a_type(dtype, count):
    values = random_values.every(np.dtype(dtype))
    assert len({value.tobytes() for value in values}) == len(values) == count


@pytest.mark.parametrize(
    ("rule", "inputs"),
    [
        (f"Abs(x) => x + Cast({at('x', 12345)}, to=uint16) when dtype(x) == uint16", {"x": 12345}),
        (f"Neg(x) => Where({at('x', 1357)}, x, x * -1) when dtype(x) == float16", {"x": 1357}),
        (
            f"Max(a, b) => Where(And({at('a', 77)}, {at('b', 57)}), b, Max(b, a))"
            " when dtype(a) == uint8",
            {"a": 77, "b": 57},
        ),
        (
            f"a - b => a - b + Cast({at('b', -4321)}, to=int16) when dtype(a) == int16",
            {"b": -4321},
        ),
        (f"Clip(x, k) => Where({at('k', 91)}, x, Max(x, k)) when dtype(x) == uint8", {"k": 91}),
        (f"a / b => a / (b - Where({at('b', 91)}, b, 0)) when dtype(a) == uint8", {"b": 91}),
        (
            "Round(x) => Floor(x + 0.5) when dtype(x) == float16 assumes x > 0 and x < 1 / 2",
            {"x": 0.5 - 2**-12},
        ),
    ],
)
def test_one_wrong_value_refutes(rule, inputs):
    verdict = verdict_of(rule)
    assert verdict.verdict == "refuted", str(verdict)
    for name, value in inputs.items():
        assert value in np.ravel(verdict.counterexample.record["inputs"][name])


def test_a_constant_takes_every_value():
    verdict = verdict_of(
        "Max(x, k) => x if max(k) == 7 * 13 else Max(k, x * 1) when const(k) and dtype(x) == int8"
    )
    assert verdict.verdict == "refuted"
    assert "91" in verdict.counterexample.record["model"]


@pytest.mark.parametrize(("scale", "expected"), [("float16", "refuted"), ("float", "passed")])
def test_rounding_does_not_excuse_another_integer(scale, expected):
    verdict = verdict_of(
        "QuantizeLinear(DequantizeLinear(x, s, z), s, z) => x\n"
        f"when s == 1 and size(s) == 1 and dtype(s) == {scale} and dtype(x) == int16\n"
        f"example x: int16[2], s: const {scale} = 1, z: const int16 = 0"
    )
    assert verdict.verdict == expected


@pytest.mark.parametrize(("limit", "expected"), [(1357, "passed"), (1358, "refuted")])
def test_only_what_is_assumed_counts(limit, expected):
    verdict = verdict_of(
        "def small(v, a, b) = abs(v) < a - b\n"
        "Neg(x) => Where(GreaterOrEqual(Abs(x), 23 * 59), x, x * -1)\n"
        f"when dtype(x) == float16 assumes small(x, {limit + 500}, 500)"
    )
    assert (verdict.verdict, bool(verdict.exhausted)) == (expected, expected == "passed")


def test_the_verdict_says_what_was_exhausted():
    verdict = verdict_of("a - b => a + b * -1 when dtype(a) in [int8, int16, int32]")
    assert sorted(verdict.details) == [
        "exhausted: every pair of a and b: int8",
        "exhausted: every value of a, against samples of b: int16",
        "exhausted: every value of b, against samples of a: int16",
    ]
    claim = {"operands": {"a": "int16"}, "sampled": {"b": "int16"}, "member": ""}
    assert claim in verdict.record()["exhausted"]


def test_what_holds_for_one_member_is_said_of_it_alone():
    verdict = verdict_of("Op(Op(x)) => x for Op in (Not, Neg) when dtype(x) in [bool, int8]")
    assert verdict.details == [
        "exhausted: for Op = Not, every value of x: bool",
        "exhausted: for Op = Neg, every value of x: int8",
    ]


@pytest.mark.parametrize(
    "rule",
    [
        "Neg(Neg(x)) => x when dtype(x) == int32",
        "ReduceMax(Abs(Abs(x))) => ReduceMax(Abs(x)) when dtype(x) == int8",
        # No element can be told to be outside an assumption about the whole tensor.
        "Abs(x) => x when dtype(x) == int8 assumes min(x) >= 0",
    ],
)
def test_nothing_else_is_claimed(rule):
    verdict = verdict_of(rule)
    assert (verdict.verdict, verdict.record()["exhausted"]) == ("passed", [])


def test_nothing_is_claimed_once_the_effort_is_spent(monkeypatch):
    monkeypatch.setattr(search, "_EXHAUSTING", 1)
    assert not verdict_of("Neg(Neg(x)) => x").exhausted
