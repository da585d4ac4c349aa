"""No optimization changes the last digit of a value that goes on to be truncated."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import numpy_helper
from support import assert_equivalent, model, op_types, operators, run

import onnx_rules
from onnx_rules.loading import rulebook
from onnx_rules.tools.explain import explain

NUMBERS = """<float seven = {7}, float three = {3}, float zero = {0}, float one = {1},
    float two = {2}, float whole = {63}, int64 twice = {2}, bool yes = {1}>"""
SCALED = "product = Mul(x, seven) v = Div(product, three)"  # 63 for 27, and 62.999996 if merged
FEED = {"x": np.array([27], np.float32)}
LOCAL = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def graph(body, result="float[1]", functions=""):
    text = f"g (float[1] x) => ({result} y) {NUMBERS} {{ {body} }} {functions}"
    return model(text, domains=["local"] * bool(functions))


def applied(proto):
    held = ir.from_proto(proto)
    report = onnx_rules.load("simplify").apply(held)
    return ir.to_proto(held), report


def branch(body, result):
    return f"b () => (float[1] {result}) {{ {body} }}"


def loop(body, start):
    head = "b (int64 i, bool go, float[1] s) => (bool on, float[1] next, float[1] each)"
    return f"last, all = Loop(twice, yes, {start}) <body = {head} {{ on = Identity(go) {body} }}>"


@pytest.mark.parametrize(
    ("rest", "result", "right"),
    [
        ("y = Floor(v)", "float[1]", [63]),
        ("n = Neg(v) y = Ceil(n)", "float[1]", [-63]),
        ("y = Cast<to = 7>(v)", "int64[1]", [63]),
        ("y = CastLike(v, twice)", "int64[1]", [63]),
        ("y = Mod<fmod = 1>(v, one)", "float[1]", [0]),
        ("y = Equal(v, whole)", "bool[1]", [True]),
        ("y = Less(v, whole)", "bool[1]", [False]),
        ("d = Sub(v, whole) y = Cast<to = 9>(d)", "bool[1]", [False]),
        ("s = Squeeze(v) r = Range(s, whole, one) y = Shape(r)", "int64[1]", [0]),
        ('r = Resize(x, "", v) y = Shape(r)', "int64[1]", [63]),
        ("c = Concat<axis = 0>(v, x) m = ReduceMax(c) y = Floor(m)", "float[1]", [63]),
        ("w = Constant<value = float[1, 1] {1}>() m = MatMul(v, w) y = Floor(m)", "float[1]", [63]),
        (
            "s = SequenceConstruct(v) c = ConcatFromSequence<axis = 0>(s) y = Floor(c)",
            "float[1]",
            [63],
        ),
    ],
)
def test_a_whole_number_stays_whole(rest, result, right):
    after, report = applied(graph(f"{SCALED} {rest}", result))
    assert run(after, FEED)[0].tolist() == right
    held_back = [skip.rule for skip in report.skipped if "rounding" in skip.reason]
    assert held_back == [
        "merge_factors",
        *(["fold_input_scale_into_product"] if "MatMul" in rest else []),
    ]


@pytest.mark.parametrize(
    ("body", "functions"),
    [
        (
            f"""c = Less(x, whole) r = If(c) <then_branch = {branch(SCALED, "v")},
                else_branch = {branch("n = Neg(x)", "n")}> y = Floor(r)""",
            "",
        ),
        (
            f"""{SCALED} c = Less(x, whole) y = If(c) <then_branch = {branch("f = Floor(v)", "f")},
                else_branch = {branch("n = Neg(x)", "n")}>""",
            "",
        ),
        (f"{SCALED} {loop('next = Floor(s) each = Neg(s)', 'v')} y = Abs(last)", ""),
        (
            loop(f"{SCALED} next = Abs(v) each = Floor(s)", "x")
            + "first = Constant<value_ints = [0]>() y = ReduceMax<keepdims = 0>(all, first)",
            "",
        ),
        (f"{SCALED} y = local.cut(v)", f"{LOCAL} cut (a) => (b) {{ b = Floor(a) }}"),
        (f"{SCALED} m = local.on(v) y = Floor(m)", f"{LOCAL} on (a) => (b) {{ b = Abs(a) }}"),
        (
            "m = local.outer(x) y = Floor(m)",
            f"""{LOCAL} outer (a) => (b) {{ b = local.inner(a) }} {LOCAL} inner (x) => (v) {{
                seven = Constant<value = float {{7}}>() three = Constant<value = float {{3}}>() {SCALED} }}""",
        ),
    ],
    ids="branch_result capture loop_start next_turn into_call through_call out_of_call".split(),
)
def test_across_scopes(body, functions):
    after, _ = applied(graph(body, functions=functions))
    assert run(after, FEED)[0].tolist() == [63]


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"{SCALED} y = Relu(v)", ["Mul", "Relu"]),
        ("p = Mul(x, seven) v = Div(p, two) y = Floor(v)", ["Mul", "Floor"]),
        ("p = Mul(x, one) n = Neg(x) v = Add(p, n) y = Floor(v)", ["Sub", "Floor"]),
        ("f = Floor(x) p = Mul(f, seven) y = Div(p, three)", ["Floor", "Mul"]),
    ],
)
def test_what_is_exact_or_reaches_no_step_is_simplified(body, left):
    after, report = applied(graph(body))
    assert op_types(after) == left
    assert not report.notices


def test_an_activation_of_another_domain_passes_the_last_digit_on():
    text = f"g (float[1] x) => (float[1] y) {NUMBERS} {{ {SCALED} a = com.microsoft.Gelu(v) y = Floor(a) }}"
    after, _ = applied(model(text, domains=["com.microsoft"]))
    assert run(after, FEED)[0].tolist() == [63]


def test_a_shared_function_does_not_expose_its_other_callers():
    body = f"{SCALED} a = local.on(v) b = local.on(x) c = Floor(b) y = Add(a, c)"
    after, _ = applied(graph(body, functions=f"{LOCAL} on (a) => (b) {{ b = Abs(a) }}"))
    assert "Div" not in operators(after)


def layer(rest, result, weight):
    vectors = ", ".join(f"float[2] {name} = {{0.3, 1.7}}" for name in "sbmv")
    proto = model(f"""g (float[1, 4, 3, 3] x) => ({result}[?, ?, ?, ?] y) <{vectors}, float k = {{0.1}}> {{
        c = Conv(x, w) n = BatchNormalization(c, s, b, m, v) {rest} }}""")
    proto.graph.initializer.append(numpy_helper.from_array(weight.astype(np.float32), "w"))
    return proto


TRAINED, BOX = np.random.default_rng(0).normal(size=(2, 4, 3, 3)), np.ones((2, 4, 3, 3))


@pytest.mark.parametrize(
    ("rest", "result", "weight", "folds"),
    [
        ("y = ArgMax<axis = 1>(n)", "int64", BOX, True),
        ("a = ArgMax<axis = 1>(n) y = Cast<to = 6>(a)", "int32", BOX, True),
        ("y = Greater(n, k)", "bool", BOX, True),
        ("q = QuantizeLinear(n, k) y = Cast<to = 6>(q)", "int32", BOX, True),
        ("y = Round(n)", "float", TRAINED, True),
        ("y = Round(n)", "float", BOX, False),
    ],
)
def test_batch_normalization_folds_unless_exact_sums_are_truncated(rest, result, weight, folds):
    after, _ = applied(layer(rest, result, weight))
    assert ("BatchNormalization" not in operators(after)) == folds


def test_explain_gives_the_reason():
    found = explain(ir.from_proto(graph(f"{SCALED} y = Floor(v)")), rulebook.read("simplify"))
    (misses,) = (entry.misses for entry in found if entry.rule == "merge_factors")
    assert "change the rounding, and Floor at y" in misses[0].reason


def test_a_rule_of_the_user_fires_with_a_notice():
    held = ir.from_proto(graph(f"{SCALED} y = Floor(v)"))
    report = onnx_rules.parse("rule by_inverse: x / c => x * (1 / c) when const(c)").apply(held)
    assert "Div" not in operators(ir.to_proto(held))
    assert report.notices == [
        "by_inverse may change the rounding, and Floor at y can make a whole step of that"
    ]


@pytest.mark.parametrize(
    ("body", "stays"),
    [
        ("l = Log(two) a = Log(x) q = Div(a, l) y = Floor(q)", {"Log": 2}),
        (
            "p = Mul(two, two) e = Mul(p, two) a = Log(e) l = Log(two) q = Div(a, l) f = Floor(q) y = Add(x, f)",
            {"Log": 2},
        ),
        ("a = Log(seven) l = Log(two) q = Div(a, l) f = Floor(q) y = Add(x, f)", {"Log": 0}),
        ("p = Pow(three, two) m = Mul(x, p) y = Floor(m)", {"Pow": 0}),
        ("l = Log(two) a = Log(x) b = Less(a, l) y = Cast<to = 1>(b)", {"Log": 2}),
        ("l = Log(two) y = Div(x, l)", {"Log": 0}),
    ],
)
def test_a_constant_folds_unless_its_last_digit_matters(body, stays):
    before = graph(body)
    after, report = applied(before)
    assert {name: operators(after)[name] for name in stays} == stays
    assert any(skip.rule == "fold_constants" for skip in report.skipped) == any(stays.values())
    assert_equivalent(before, after, {"x": np.array([8], np.float32)}, 1e-6, 0)


def test_a_range_that_drifts_is_left_to_the_runtime():
    before = model("""g (float[1] x) => (float[?] y)
        <float start = {0}, float limit = {1.05}, float step = {0.1}, float ten = {10}> {
        r = Range(start, limit, step) t = Mul(r, ten) c = Ceil(t) y = Add(x, c) }""")
    assert_equivalent(before, applied(before)[0], FEED, 0, 0)


def test_a_goal_folds_all_the_same_and_says_so(tmp_path):
    onnx.save(graph("l = Log(two) m = Mul(x, l) y = Floor(m)"), tmp_path / "in.onnx")
    (result,) = onnx_rules.rewrite_files(tmp_path / "in.onnx", tmp_path / "out.onnx", without="Log")
    after = onnx.load(result.destination)
    assert op_types(after) == ["Mul", "Floor"]
    assert numpy_helper.to_array(after.graph.initializer[-1]) == np.float32(np.log(2))
    assert result.report.notices[0].startswith("fold_constants may change the rounding, and Floor")


@pytest.mark.parametrize(("through", "left"), [(11, 1), (10, 2)], ids=["double", "float16"])
def test_a_round_trip_that_loses_nothing_goes_before_a_truncation(through, left):
    text = f"g (float[4] x) => (int32[4] y) {{ a = Cast<to = {through}>(x) b = Cast<to = 1>(a) y = Cast<to = 6>(b) }}"
    assert len(onnx_rules.rewrite(model(text)).graph.node) == left
