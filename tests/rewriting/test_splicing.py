"""What a rewrite keeps: names, the interface, metadata, and validity in every scope."""

import onnx
import onnx_ir as ir
import pytest
from support import assert_equivalent, model, op_types, operators, report_of, rewritten

import onnx_rules

ABS = "Abs(x) => Max(x, -x)"
DOUBLE_NEGATION = "--x => x"


def test_the_result_keeps_the_names_and_helpers_are_named_under_it():
    before = model("g (float[2,3] x) => (float[2,3] y) { [head] p = Softmax(x) [tail] y = Neg(p) }")
    before.graph.node[0].doc_string = "documented"
    before.graph.node[0].metadata_props.add(key="scope", value="classifier")
    before.metadata_props.add(key="licence", value="MIT")
    before.producer_name, before.doc_string = "maker", "about"
    after = onnx_rules.rewrite(before, "lower/softmax")
    helpers = [f"head/{op}" for op in ("ReduceMax", "Sub", "Exp", "ReduceSum")]
    assert [node.name for node in after.graph.node] == [*helpers, "head", "tail"]
    result = after.graph.node[4]
    assert (result.output, result.doc_string) == (["p"], "documented")
    assert result.metadata_props == before.graph.node[0].metadata_props
    for field in ("metadata_props", "producer_name", "doc_string", "ir_version", "opset_import"):
        assert getattr(after, field) == getattr(before, field)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)


def test_new_names_avoid_those_of_every_scope():
    text = """g (float[2] x, bool c) => (float[2] y, float[2] z) {
        z = If(c) <then_branch = a () => (float[2] p) { "y/Neg_output" = Sin(x) p = Abs("y/Neg_output") },
                   else_branch = b () => (float[2] p) { p = Abs(x) }>
        y = Abs(x) }"""
    assert "Abs" not in operators(rewritten(text, ABS))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(float[2] y) { a = Neg(x) y = Neg(a) }", ["Identity"]),
        ("(float[2] y) { r = Relu(x) a = Neg(r) y = Neg(a) }", ["Relu"]),
        ("(float[2] y, float[2] r) { r = Relu(x) a = Neg(r) y = Neg(a) }", ["Relu", "Identity"]),
        (
            "(float[2] y, float[2] z) { r = Relu(x) a = Neg(r) y = Neg(a) z = Neg(a) }",
            ["Relu", "Identity"],
        ),
        ("(float[2] y) <float[2] k = {1, 2}> { a = Neg(k) y = Neg(a) }", ["Identity"]),
    ],
)
def test_an_output_keeps_its_name(text, expected):
    assert op_types(rewritten(f"g (float[2] x) => {text}", DOUBLE_NEGATION)) == expected


def test_an_identity_that_an_output_needs_stays_without_a_loop():
    assert not report_of(
        "g (float[2] x) => (float[2] y) { y = Identity(x) }", "Identity(x) => x"
    ).firings


@pytest.mark.parametrize(("opset", "ir_version"), [(8, 3), (18, 10)])
def test_an_output_that_becomes_constant_is_still_made(opset, ir_version):
    text = "g (float[2] x) => (int64[1] y) { y = Shape(x) }"
    after = rewritten(text, "Shape(x) => shape(x)", opset=opset, ir_version=ir_version)
    assert "Shape" not in op_types(after)


def test_before_ir_version_4_new_initializers_are_inputs_and_dead_ones_go():
    text = "g (float[2] x, float k) => (float[2] y) <float k = {4}> { y = Div(x, k) }"
    after = rewritten(text, "x / k => x * (1 / k) when const(k)", opset=8, ir_version=3)
    assert [v.name for v in after.graph.input] == ["x", after.graph.initializer[0].name]
    assert after.ir_version == 3


def test_only_what_the_rewrite_leaves_unused_goes():
    text = """g (float[2] x, float spare) => (float[2] y) <float one = {1}, float idle = {2}>
        { dead = Exp(x) k = Abs(one) y = Mul(x, k) }"""
    after = rewritten(text, "x * 1 => x")
    assert op_types(after) == ["Exp", "Identity"]
    assert [tensor.name for tensor in after.graph.initializer] == ["idle"]


LOOP = """g (float[2] x) => (float[2] y, float[3,2] z) <int64 n = {3}, bool t = {1}, float one = {1}> {
    outer = Neg(x)
    y, z = Loop(n, t, x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] u, float[2] v) {
        d = Identity(c) m = Mul(s, one) u = Abs(m) v = Neg(outer) }> }"""


def test_rules_apply_in_bodies_and_see_outer_values():
    after = rewritten(LOOP, f"{ABS}\n{DOUBLE_NEGATION}\nx * 1 => x")
    assert operators(after) == {"Loop": 1, "Identity": 2, "Max": 1, "Neg": 1}


def test_a_value_that_a_body_reads_is_used():
    text = LOOP.replace("outer = Neg(x)", "outer = Neg(x) w = Abs(outer)").replace(
        "z) <int", "z, float[2] w) <int"
    )
    assert not report_of(text, "Abs(n) => Abs(x) where n = -x when used_once(n)").firings
    assert operators(rewritten(text, "Abs(-x) => Abs(x)"))["Neg"] == 2


def test_a_node_with_a_body_can_be_rebuilt():
    rule = "(*ys) => (*zs) where *ys = Loop(n, true, *state, body) where *zs = Loop(n, none, *state, body)"
    after = rewritten(LOOP, rule)
    assert after.graph.node[-1].input[1] == ""


def test_a_random_node_is_not_drawn_twice():
    text = "g (float[9] x) => (float[9] y, float[9] r) { r = RandomUniformLike(x) y = Abs(r) }"
    assert not report_of(text, "Abs(RandomUniformLike(x)) => RandomUniformLike(x)").firings


FUNCTIONS = """<ir_version: 10, opset_import: ["" : 13, "local" : 1]>
g (float[2,3] x, double[2,3,4] d) => (float[2,3] y, %s z) { y = local.Outer<axis = 0>(x) z = %s }
<domain: "local", opset_import: ["local" : 1]>
Outer <axis: int = 1> (v) => (w) { w = local.Inner<along: int = @axis>(v) }
<domain: "local", opset_import: ["" : 13]>
Inner <along> (v) => (w) { w = LogSoftmax<axis: int = @along>(v) }"""


@pytest.mark.parametrize(
    ("second_call", "functions"),
    [
        (("float[2,3]", "local.Outer<axis = 0>(y)"), 2),
        (("float[2,3]", "local.Outer(y)"), 4),
        (("double[2,3,4]", "local.Inner(d)"), 3),
    ],
)
def test_a_function_is_rewritten_for_what_its_callers_pass(second_call, functions):
    before = model(FUNCTIONS % second_call)
    after = onnx_rules.rewrite(before, "lower/softmax")
    assert_equivalent(before, after)
    assert "LogSoftmax" not in operators(after)
    assert len(after.functions) == functions


def test_a_function_that_no_rule_changes_stays_as_it_was():
    before = model(FUNCTIONS % ("float[2,3]", "local.Outer(y)"))
    after = onnx_rules.rewrite(before, onnx_rules.parse(ABS))
    assert [onnx.printer.to_text(f) for f in after.functions] == [
        onnx.printer.to_text(f) for f in before.functions
    ]


def test_an_input_that_a_caller_leaves_out_is_not_taken_for_present():
    text = """<ir_version: 10, opset_import: ["" : 13, "local" : 1]>
    g (float[4] x, float k) => (float[4] y, float[4] z) { y = local.F(x, k) z = local.F(x) }
    <domain: "local", opset_import: ["" : 13]> F (v, low) => (w) { w = Clip(v, low) }"""
    rule = "Clip(x, low?, none) => Max(x, low) when present(low)"
    assert operators(rewritten(text, rule))["Max"] == 1


def test_unsorted_nodes_work_and_a_cycle_is_an_error():
    after = onnx_rules.rewrite(
        model("g (float[2] x) => (float[2] y) { y = Abs(a) a = Sin(x) }"), onnx_rules.parse(ABS)
    )
    assert op_types(after) == ["Sin", "Neg", "Max"]
    with pytest.raises(onnx_rules.ModelError, match="cycle"):
        onnx_rules.rewrite(model("g (float[2] x) => (float[2] y) { y = Abs(a) a = Sin(y) }"))


def test_an_opset_that_onnx_does_not_know_is_left_alone_with_a_notice():
    report = report_of("g (float[2] x) => (float[2] y) { y = Abs(x) }", ABS, opset=999)
    assert not report.firings
    assert "opset 999 is newer" in report.notices[0]


def test_a_long_chain_meets_no_recursion_limit():
    value = x = ir.val("x", ir.DataType.FLOAT, [2])
    nodes = []
    for _ in range(100_000):
        nodes.append(ir.node("Sin", [value]))
        value = nodes[-1].outputs[0]
    nodes.append(ir.node("Sub", [value, value]))
    graph = ir.Graph([x], nodes[-1].outputs, nodes=nodes, opset_imports={"": 18})
    report = onnx_rules.parse("a - a => [0 for _ in range(size(a))]").apply(
        ir.Model(graph, ir_version=10)
    )
    assert (report.nodes_before, report.nodes_after) == (100_001, 0)


@pytest.mark.parametrize(("opset", "fires"), [(12, False), (13, True)])
def test_no_identity_is_built_for_a_type_that_it_does_not_take_yet(opset, fires):
    text = "g (bfloat16[2] x) => (bfloat16[2] y) { y = my.Same(x) }"
    assert bool(report_of(text, "my.Same(x) => x", opset=opset, domains=["my"]).firings) == fires
