"""The `fallback` lines of a target file: nodes that run, but on the CPU."""

import onnx_ir as ir
import pytest
import support

import onnx_rules
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

LISTED = 'accept Abs, Add, Div, Relu, Tanh, Mul\nfallback domain "ai.onnx"\n'
LSTM = """g (float[12,1,2] x, float[1,8,2] w) => (float[12,1,1,2] y) {
    y = LSTM<hidden_size=2>(x, w, w) }"""


@pytest.fixture
def fitted(tmp_path):
    def fit(lines, nodes, **options):
        (tmp_path / "t.rule").write_text(lines)
        text = f"g (float[2,3] x) => (float[2,3] y) {{ {nodes} }}"
        model = ir.from_proto(support.model(text, domains=["my"]))
        report = Pipeline(Options(target=str(tmp_path / "t.rule"), **options)).run(model)
        return [node.op_type for node in model.graph], [f.operator for f in report.fallbacks]

    return fit


def test_a_short_lowering_avoids_the_cpu_and_other_nodes_are_listed(fitted):
    found = fitted(LISTED, "a = Softsign(x) y = RandomUniformLike(a)")
    assert found == (["Abs", "Add", "Div", "RandomUniformLike"], ["RandomUniformLike"])


def test_an_approximation_is_not_worth_it(fitted):
    lines = f"{LISTED}rule near: Erf(x) => Tanh(x)\n    within 0.1"
    assert fitted(lines, "y = Erf(x)") == (["Erf"], ["Erf"])
    assert fitted(lines, "y = Erf(x)", no_fallback=True) == (["Tanh"], [])


@pytest.mark.parametrize(
    ("lines", "nodes", "options"),
    [
        (LISTED, "y = RandomUniformLike(x)", {"no_fallback": True}),
        (
            "fallback RandomUniformLike(x) when rank(x) == 2",
            "y = RandomUniformLike(x)",
            {"no_fallback": True},
        ),
        (f"{LISTED}reject RandomUniformLike", "y = RandomUniformLike(x)", {}),
        (LISTED, "y = my.Op(x)", {}),
    ],
)
def test_what_is_still_refused(fitted, lines, nodes, options):
    with pytest.raises(onnx_rules.GoalError):
        fitted(lines, nodes, **options)


def test_a_rejected_node_may_become_nodes_that_fall_back(fitted):
    lines = "reject Softsign\nfallback v when rank(v) == 2"
    operators, on_cpu = fitted(lines, "y = Softsign(x)")
    assert "Softsign" not in operators and on_cpu == operators


def test_a_rule_may_still_start_with_a_value_of_that_name():
    text = "g (float[2] x) => (float[2] y) { y = Add(x, x) }"
    after = support.rewritten(text, "fallback + fallback => fallback * 2")
    assert support.op_types(after) == ["Mul"]


def test_an_lstm_is_unrolled_for_the_web_only_on_request():
    before = support.model(LSTM)
    assert support.op_types(onnx_rules.rewrite(before, target="onnxruntime-web")) == ["LSTM"]
    after = onnx_rules.rewrite(before, target="onnxruntime-web", no_fallback=True)
    assert "LSTM" not in support.op_types(after)
    assert max(len(node.input) + len(node.output) for node in after.graph.node) <= 8
    support.assert_equivalent(before, after)
