import onnx
import onnx_ir as ir
import pytest
from support import assert_equivalent, model, op_types, operators

import onnx_rules
from onnx_rules.backends.runtime import Provider
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline


def chain(*ops, dtype="float", **header):
    body = " ".join(f"[n{i}] v{i + 1} = {op}(v{i})" for i, op in enumerate(ops))
    return model(f"g ({dtype}[2,3] v0) => ({dtype}[2,3] v{len(ops)}) {{ {body} }}", **header)


def reached(before, rules=None, **goal):
    after = onnx_rules.rewrite(before, rules and onnx_rules.parse(rules), **goal)
    assert_equivalent(before, after)
    return after


def test_only_what_is_in_the_way_changes():
    after = reached(chain("Identity", "Softsign", "Softmax"), without=["Softsign"])
    assert "Softsign" not in op_types(after)
    assert (op_types(after)[0], op_types(after)[-1]) == ("Identity", "Softmax")


def test_a_no_op_or_a_constant_needs_no_lowering():
    text = "g (float[2] x) => (float[2] y) <float k = {2}> { d = Dropout(x) c = Atan(k) y = Mul(d, c) }"
    assert op_types(reached(model(text), without=["Dropout", "Atan"])) == ["Mul"]


def test_the_shape_of_a_fixed_size_tensor_is_a_constant():
    text = "g (float[%s,3] x) => (float[?,3] y) { s = Shape(x) y = ConstantOfShape(s) }"
    assert "Shape" not in op_types(reached(model(text % 2), without="Shape"))
    with pytest.raises(onnx_rules.GoalError, match="Shape at s"):
        onnx_rules.rewrite(model(text % "N"), without="Shape")


WAYS = """
rule by_root: Abs(x) => Sqrt(x * x) alternative
rule by_max: Abs(x) => Max(x, -x) alternative
rule max_by_abs: Max(a, b) => (a + b + Abs(a - b)) / 2 alternative
rule max_by_where: Max(a, b) => Where(Less(a, b), b, a) alternative
"""


def test_of_several_ways_one_is_chosen_that_fits_and_does_not_lead_back(tmp_path):
    (tmp_path / "ops.txt").write_text("Add, Sub, Div, Neg, Less, Where")
    after = reached(chain("Abs"), WAYS, target=tmp_path / "ops.txt")
    assert (
        {"Less", "Where"} <= set(op_types(after)) <= {"Add", "Sub", "Div", "Neg", "Less", "Where"}
    )


def test_the_users_rules_come_before_the_shipped_ones():
    after = reached(chain("Relu"), "Relu(x) => (x + Abs(x)) / 2 alternative", without="Relu")
    assert op_types(after) == ["Abs", "Add", "Div"]


def test_an_approximation_is_the_last_resort_and_is_reported():
    report = Pipeline(Options(without=("Gelu",))).run(ir.from_proto(chain("Gelu", opset=20)))
    assert "Erf" in report.operators_after and not report.assumptions
    report = Pipeline(Options(without=("Gelu", "Erf"))).run(ir.from_proto(chain("Gelu", opset=20)))
    assert any("within" in text for text in report.assumptions.values())


def test_a_goal_vetoes_a_rule_that_would_undo_it():
    after = reached(
        chain("Abs", "Relu"), "Relu(x) => Max(x, 0)\nAbs(x) => Sqrt(x * x)", without="Sqrt"
    )
    assert op_types(after) == ["Abs", "Max"]


def test_what_is_out_of_reach_is_listed_by_operator_node_and_reason():
    before = chain("Softsign", "Det")
    with pytest.raises(onnx_rules.GoalError, match="Det at n1: it is to be removed; no rule"):
        onnx_rules.rewrite(before, without=["Softsign", "Det"])
    report = Pipeline(Options(without=("Softsign", "Det"), allow_partial=True)).run(
        ir.from_proto(before)
    )
    assert [(item.operator, item.node) for item in report.unreached] == [("Det", "n1")]
    assert "Softsign" not in report.operators_after


def test_a_partial_move_keeps_the_opset_and_reaches_the_rest():
    text = "g (float[2,3] x) => (bfloat16[2,3] y) { s = Softsign(x) y = Cast<to=16>(s) }"
    subject = ir.from_proto(model(text))
    report = Pipeline(Options(opset=11, without=("Softsign",), allow_partial=True)).run(subject)
    onnx.checker.check_model(ir.to_proto(subject), full_check=True)
    assert subject.opset_imports[""] == 18 and "keeps its opset" in report.notices[0]
    assert [item.operator for item in report.unreached] == ["Cast"]
    assert "Softsign" not in report.operators_after


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"without": "Sofmax"}, "did you mean Softmax"),
        ({"target": "corml"}, "neither a file nor one of coreml"),
        ({"opset": 8}, "from 9 to"),
    ],
)
def test_a_wrong_goal_is_a_usage_error(goal, message):
    with pytest.raises(onnx_rules.UsageError, match=message):
        onnx_rules.rewrite(chain("Abs"), **goal)


def test_a_function_is_named_bare_if_any_of_the_models_has_it(tmp_path):
    calling = model(
        """g(float[2] x) => (float[2] y) { y = local.Block(x) }
        <domain: "local", opset_import: ["" : 18]> Block(a) => (b) { b = Relu(a) }""",
        domains=["local"],
    )
    assert operators(onnx_rules.rewrite(calling, without="Block")) == {"Relu": 1}
    onnx.save(chain("Abs"), tmp_path / "a.onnx")
    onnx.save(calling, tmp_path / "b.onnx")
    results = onnx_rules.rewrite_files(tmp_path, without="Block", dry_run=True)
    assert [dict(result.report.operators_after) for result in results] == [{"Abs": 1}, {"Relu": 1}]
    with pytest.raises(onnx_rules.UsageError, match="did you mean Block"):
        onnx_rules.rewrite_files(tmp_path, without="Blok", dry_run=True)


@pytest.mark.parametrize(
    ("target", "op", "absent"), [("nnapi", "LogSoftmax", "ReduceSum"), ("coreml", "Selu", "Log")]
)
def test_onnxruntimes_lists(target, op, absent):
    assert not {op, absent} & set(op_types(reached(chain(op), target=target)))


def test_a_provider_is_asked_with_types():
    assert op_types(reached(chain("Softsign"), target="cpu")) == ["Softsign"]
    before = chain("Erf", dtype="double")
    assert not Provider.open("cpu").accepts(before)
    assert Provider.open("cpu").accepts(onnx_rules.rewrite(before, target="cpu"))


NESTED = """<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
g (float[2,3] x, bool c) => (float[2,3] y, float[2,1] z) {
    y = If(c) <then_branch = a () => (float[2,3] p) { p = Softmax<axis = 0>(x) },
               else_branch = b () => (float[2,3] q) { m = local.Top<along = [0]>(x) q = Sub(x, m) }>
    z = local.Top<along = [1]>(y) }
<domain: "local", opset_import: ["" : 18]>
Top <along> (v) => (w) { axes = Constant<value_ints: ints = @along>() w = ReduceMax(v, axes) }"""


@pytest.mark.parametrize("opset", [9, 11, 13, 21, 25])
def test_a_move_takes_subgraphs_and_functions_along(opset):
    after = reached(model(NESTED), opset=opset)
    imports = [*after.opset_import, *(o for f in after.functions for o in f.opset_import)]
    assert {o.version for o in imports if not o.domain} == {opset}
    assert ("Softmax" in operators(after)) == (opset >= 13)


def test_a_function_that_is_to_go_is_inlined():
    assert not reached(model(NESTED), without="local.Top").functions


@pytest.mark.parametrize(("opset", "ir_version"), [(9, 4), (13, 7), (21, 10)])
def test_the_ir_version_is_made_to_fit(opset, ir_version):
    assert reached(chain("Abs", opset=17, ir_version=8), opset=opset).ir_version == ir_version


def test_raising_ir_version_3_unlists_the_initializers():
    text = "g (float[2] x, float k) => (float[2] y) <float k = {4}> { m = Mul(x, k) y = Clip<max = 1.0>(m) }"
    after = reached(model(text, opset=8, ir_version=3), opset=13)
    assert [value.name for value in after.graph.input] == ["x"]


def test_an_old_softmax_keeps_its_meaning_when_moved_up():
    text = "g (float[2,3,4] x) => (float[2,3,4] y, float[2,3,4] z) { y = Softmax(x) z = Softmax<axis = 2>(x) }"
    assert operators(reached(model(text, opset=11, ir_version=6), opset=18))["Softmax"] <= 2
