"""`*[P for x in xs]` among inputs: every one of them matches P."""

import pytest
from support import op_types, report_of, rewritten

import onnx_rules

SINK = """Concat(*[Transpose(x, perm) for x in xs], axis)
    => Transpose(Concat(*xs, axis=perm[axis]), perm)"""


def joined(*nodes, operator="Concat<axis = 0>"):
    body = " ".join(f"t{i} = {node}" for i, node in enumerate(nodes))
    names = ", ".join(f"t{i}" for i in range(len(nodes)))
    return f"""g (float[2,2,2] a, float[2,2,2] b) => (float[?,2,2] y)
        <float two = {{2}}, float three = {{3}}> {{ {body} y = {operator}({names}) }}"""


A, B = "Transpose<perm = [1,2,0]>(a)", "Transpose<perm = [1,2,0]>(b)"
OTHER = "Transpose<perm = [2,0,1]>(b)"


@pytest.mark.parametrize("nodes", [(A,), (A, B), (A, B, A), (A, B) * 600], ids=len)
def test_every_input_matches(nodes):
    assert op_types(rewritten(joined(*nodes), SINK)) == ["Concat", "Transpose"]


@pytest.mark.parametrize("nodes", [(A, OTHER), (A, "Relu(b)"), ("Relu(b)", A)])
def test_one_input_that_differs_is_no_match(nodes):
    assert not report_of(joined(*nodes), SINK).firings


def test_the_names_after_for_differ_from_input_to_input():
    rules = """Concat(*[Transpose(x, perm) for x, perm in rows], axis)
        => Concat(*[Transpose(Identity(x), perm) for x, perm in rows], axis)"""
    assert op_types(rewritten(joined(A, OTHER), rules)).count("Identity") == 2


def test_a_shared_name_is_chosen_so_that_all_inputs_match():
    rules = "Sum(*[x * k for x in xs]) => Sum(*xs) * k"
    text = joined("Mul(two, a)", "Mul(two, b)", operator="Sum")
    assert op_types(rewritten(text, rules)) == ["Sum", "Mul"]
    assert not report_of(text.replace("two, b", "three, b"), rules).firings


def test_other_inputs_may_stand_around_it_and_a_condition_reads_them():
    rules = """Concat(*[n for n, x in rows if name(x) != name(last)], Abs(last), axis)
        => Concat(-Concat(*[x for n, x in rows], axis), Abs(last), axis)
        where n = -x"""
    assert op_types(rewritten(joined("Neg(a)", "Neg(a)", "Abs(b)"), rules)).count("Neg") == 1
    assert not report_of(joined("Neg(b)", "Abs(b)"), rules).firings
    assert not report_of(joined("Abs(b)"), rules).firings


def test_two_runs_may_use_one_name():
    rules = """Concat(*[-x for x in xs], *[Abs(x) for x in ys], axis)
        => Concat(-Concat(*xs, axis), Abs(Concat(*ys, axis)), axis)"""
    after = rewritten(joined("Neg(a)", "Neg(b)", "Abs(b)", "Abs(a)"), rules)
    assert op_types(after) == ["Concat", "Neg", "Concat", "Abs", "Concat"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("Sum(*[-x for x in xs]) => x", "x is not bound"),
        ("Sum(*[-x for v in xs]) => x", "does not bind v"),
        ("Sum(*[-x for x in [1]]) => x", "ends in a new name"),
    ],
)
def test_mistakes(rules, message):
    with pytest.raises(onnx_rules.RuleError, match=message):
        onnx_rules.parse(rules)
