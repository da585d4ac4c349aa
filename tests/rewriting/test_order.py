"""Which rule wins, and that rewriting ends."""

import pytest
from support import op_types, report_of, rewritten

import onnx_rules
from onnx_rules.rewriting import limits

RELU = "g (float[2] x) => (float[2] y) { [act] y = Relu(x) }"


def test_the_first_rule_that_applies_wins_and_results_are_rewritten_again():
    rules = """
    rule declines: Relu(x) => x when rank(x) == 5
    rule first: Relu(x) => Max(x, 0)
    rule second: Relu(x) => Clip(x, 0) when true
    rule then: Max(x, 0) => Where(Less(x, 0), 0, x)
    """
    report = report_of(RELU, rules)
    assert [(firing.rule, firing.node) for firing in report.firings] == [
        ("first", "act"),
        ("then", "act"),
    ]
    assert (report.nodes_before, report.nodes_after) == (1, 2)


def test_a_rule_does_not_match_its_own_work():
    assert op_types(rewritten(RELU, "Relu(x) => Relu(Max(x, -1))")) == ["Max", "Relu"]


def test_repeat_recurses_over_a_list_of_any_length(monkeypatch):
    monkeypatch.setattr(limits, "REBUILDS", 10)
    text = f"g (float[2] x) => (float[2] y) {{ y = Sum({', '.join('x' * 60)}) }}"
    rule = "Sum(a, b, *rest) => Sum(a + b, *rest)"
    assert len(report_of(text, rule).firings) == 1
    assert len(report_of(text, rule + " repeat").firings) == 59


def test_a_long_chain_of_merges_is_no_endless_loop():
    body = " ".join(f"v{i + 1} = Relu(v{i})" for i in range(3000))
    assert op_types(
        rewritten(f"g (float[2] v0) => (float[2] v3000) {{ {body} }}", "Relu(Relu(x)) => Relu(x)")
    ) == ["Relu"]


def test_a_guard_that_a_later_rewrite_satisfies_is_tried_again():
    text = "g (float[2] x) => (float[2] y, float[2] z) { n = Neg(x) y = Abs(n) z = Neg(n) }"
    rules = "Abs(n) => Abs(x) where n = -x when used_once(n)\n--x => x"
    assert op_types(rewritten(text, rules)) == ["Abs", "Identity"]


def test_facts_that_a_rewrite_reveals_are_used():
    text = "g (float[2] x) => (float[2] y) { m = my.Mystery(x) s = Sin(m) y = Softsign(s) }"
    rules = "Softsign(x) => x / (1 + Abs(x))\nmy.Mystery(x) => Tanh(x)"
    assert len(report_of(text, rules, domains=["my"]).firings) == 2


@pytest.mark.parametrize(
    ("rules", "names"),
    [
        ("rule there: Relu(x) => Max(x, 0)\nrule back: Max(x, 0) => Relu(x)", "back, there"),
        ("rule grow: Relu(x) => Relu(Abs(x)) repeat", "rule grow"),
        ("rule split: Relu(x) => Max(Relu(Sin(x)), Relu(Cos(x))) repeat", "rule split"),
    ],
)
def test_endless_rules_stop_with_their_names(rules, names):
    with pytest.raises(onnx_rules.TerminationError, match=names):
        report_of(RELU, rules)


def test_a_repeated_layer_is_not_mistaken_for_one_that_differs():
    """What a rule built is copied to equal matches, so each near miss here must be seen."""
    text = """g (float[2,2] x, float[2,2] z, float[2,3] w, double[2,2] d) => (float[2,2] a, float[2,2] b,
        float[2,2] c, float[2,2] e, float[2,3] f, double[2,2] h, float[2,2] i, float[2,2] j)
        <float[2,2] k = {1, 2, 3, 4}, float[2,2] m = {4, 3, 2, 1}> {
        a = Sub(x, z) b = Sub(z, x) c = Sub(x, x) e = Sub(x, k) i = Sub(x, m) f = Sub(w, w) h = Sub(d, d)
        p = LeakyRelu<alpha = 0.1>(x) q = LeakyRelu<alpha = 0.2>(p) j = LeakyRelu<alpha = 0.1>(q) }"""
    rules = """
    a - b => Reshape(a + b * -1, shape(a))
    LeakyRelu(x, alpha) => Max(x, x * alpha)
    """
    assert not {"Sub", "LeakyRelu"} & set(op_types(rewritten(text, rules)))


def test_copies_do_not_share_sizes_that_depend_on_data():
    text = "g (float[4] x, float[4] z) => (int64[1,?] y) { a = my.Find(x) b = my.Find(z) y = Sub(a, b) }"
    rules = "rule find: my.Find(x) => NonZero(x)\nrule alike: a - b => a when shape(a) == shape(b)"
    assert report_of(text, rules, domains=["my"]).fired == {"find": 2}
