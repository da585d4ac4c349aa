"""Each construct of a pattern: where it matches, and where it must not."""

import pytest
from support import model, op_types, report_of, rewritten

import onnx_rules


def graph(body, inputs="float[2,3] x", constants="", output="float[2,3] y"):
    return f"g ({inputs}) => ({output}) {f'<{constants}>' if constants else ''} {{ {body} }}"


def fires(pattern, text, clauses="", **header):
    """Whether the pattern matches; the guard stops the rule from changing anything."""
    rules = f"{pattern} => my.Marker() {clauses}"
    return bool(report_of(text, rules, **header).firings)


XY = "float[2,3] x, float[2,3] z"
HALF = {"inputs": "float16[2,3] x", "output": "float16[2,3] y"}
INTS = {"inputs": "int64[2,3] x", "output": "int64[2,3] y"}
REDUCED = {"output": "float[?,?] y"}


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("a + b", graph("y = Add(x, z)", XY), True),
        ("a - b", graph("y = Add(x, z)", XY), False),
        ("-a", graph("y = Neg(x)"), True),
        ("a * a", graph("y = Mul(x, x)"), True),
        ("a * a", graph("y = Mul(x, z)", XY), False),
        ("_ / _", graph("y = Div(x, z)", XY), True),
        ("Relu(a) + b", graph("r = Relu(x) y = Add(z, r)", XY), True),
        ("Relu(a) - b", graph("r = Relu(x) y = Sub(z, r)", XY), False),
        ("Max(Relu(a), *others)", graph("r = Relu(x) y = Max(z, x, r)", XY), True),
        ("Abs(Relu(a) | Tanh(a))", graph("r = Tanh(x) y = Abs(r)"), True),
        ("Abs(Relu(a) | Tanh(a))", graph("r = Exp(x) y = Abs(r)"), False),
        ("Relu(a) | Tanh(a)", graph("y = Tanh(x)"), True),
        ("Sum(a, b)", graph("y = Sum(x, x, x)"), False),
        ("Sum(a, b, c?)", graph("y = Sum(x, x)"), True),
        # What is not mentioned is absent or at its default.
        ("LeakyRelu(a)", graph("y = LeakyRelu<alpha = 0.01>(x)"), True),
        ("LeakyRelu(a)", graph("y = LeakyRelu<alpha = 0.2>(x)"), False),
        ("LeakyRelu(a, **_)", graph("y = LeakyRelu<alpha = 0.2>(x)"), True),
        ("LeakyRelu(a, alpha=0.2)", graph("y = LeakyRelu<alpha = 0.2>(x)"), True),
        ("LeakyRelu(a, alpha=0.01)", graph("y = LeakyRelu(x)"), True),
        ("LeakyRelu(a, alpha=0.1 | 0.2)", graph("y = LeakyRelu<alpha = 0.2>(x)"), True),
        ("Clip(a)", graph("y = Clip(x, k)", constants="float k = {1}"), False),
        ("Clip(a, lo, none)", graph("y = Clip(x, k)", constants="float k = {1}"), True),
        ("Clip(a, 0?, 6)", graph('y = Clip(x, "", k)', constants="float k = {6}"), True),
        ("Gemm(a, b, c)", graph("y = Gemm(x, w)", "float[2,3] x, float[3,3] w"), False),
        ("Gemm(a, b, c?)", graph("y = Gemm(x, w)", "float[2,3] x, float[3,3] w"), True),
        ("Transpose(a, perm=[1, 0])", graph("y = Transpose(x)", **REDUCED), True),
        ("Transpose(a)", graph("y = Transpose<perm = [1, 0]>(x)", **REDUCED), True),
        ("Transpose(a, perm=[1, 0])", graph("y = Transpose(x)", "float[] x", **REDUCED), False),
        ("Transpose(a, perm=[*front, 0])", graph("y = Transpose(x)", **REDUCED), True),
        # Axes compare by the dimension that they name.
        ("Softmax(a, axis=-1)", graph("y = Softmax<axis = 1>(x)"), True),
        ("Softmax(a)", graph("y = Softmax<axis = 1>(x)"), True),
        ("Softmax(a, axis=-1)", graph("y = Softmax<axis = 0>(x)"), False),
        ("Softmax(a, axis=-1)", graph("y = Softmax<axis = 1>(x)", "float[] x"), False),
        ("Softmax(a, axis=rank(a) - 1)", graph("y = Softmax(x)"), True),
        ("ReduceSum(a, axes=[1, 0])", graph("y = ReduceSum(x)", **REDUCED), True),
        ("ReduceSum(a, axes=[axis])", graph("y = ReduceSum(x)", **REDUCED), False),
        (
            "Softmax(Softmax(a, axis), axis)",
            graph("s = Softmax<axis = 1>(x) y = Softmax<axis = -1>(s)"),
            True,
        ),
        # Numbers.
        ("a * 2", graph("y = Mul(k, x)", constants="float k = {2}"), True),
        ("a * 2", graph("y = Mul(x, k)", constants="float[3] k = {2, 2, 2}"), True),
        ("a * 2", graph("y = Mul(x, k)", constants="float[3] k = {2, 2, 3}"), False),
        ("a * 2", graph("y = Mul(x, k)", "float[3] x", "float[2,1] k = {2, 2}"), False),
        ("a * 2", graph("y = Mul(x, k)", "float[2,N] x", "float[3] k = {2, 2, 2}"), False),
        ("a * 2", graph("y = Mul(x, k)", "float[] x", "float[1] k = {2}"), False),
        ("a * 2", graph("y = Mul(x, k)", "float[] x", "float k = {2}"), True),
        ("a * 2", graph("y = Mul(x, k)", "float[2,3] x, float k", "float k = {2}"), False),
        ("a * 2", graph("k = Constant<value_float = 2.0>() y = Mul(x, k)"), True),
        ("a * 2", graph("k = Add(o, o) y = Mul(x, k)", constants="float o = {1}"), True),
        ("a * -0.1", graph("y = Mul(x, k)", constants="float k = {-0.1}"), True),
        ("a / sqrt(2)", graph("y = Div(x, k)", constants="float k = {1.41421356}"), True),
        ("a * 0.7978846", graph("y = Mul(x, k)", constants="float k = {0.79788}"), False),
        ("a * ~0.7978846", graph("y = Mul(x, k)", constants="float k = {0.79788}"), True),
        ("a * ~0.7978846", graph("y = Mul(x, k)", constants="float k = {0.7978}"), False),
        ("a * 0.5", graph("y = Mul(x, k)", constants="int64 k = {0}", **INTS), False),
        ("a + 1e-12", graph("y = Add(x, k)", constants="float16 k = {0}", **HALF), False),
        (
            "Gather(a, 0)",
            graph("y = Gather(x, k)", constants="int64[1] k = {0}", **REDUCED),
            False,
        ),
        # Other outputs.
        ("Dropout(a)", graph("y, mask = Dropout(x)"), True),
        ("Dropout(a)", graph("y, m = Dropout(x)", output="float[2,3] y, bool[2,3] m"), False),
    ],
)
def test_what_a_pattern_matches(pattern, text, expected):
    assert fires(pattern, text) == expected


@pytest.mark.parametrize("opset", [7, 11, 13, 18, 23])
def test_one_rule_matches_and_builds_at_every_opset(opset):
    total = "ReduceSum<axes = [1]>(x)" if opset < 13 else "ReduceSum(x, a)"
    text = graph(f"y = {total}", constants="int64[1] a = {1}", output="float[2,1] y")
    after = rewritten(text, "ReduceSum(x, axes=[-1]) => ReduceMean(x, [-1]) * 3", opset=opset)
    assert op_types(after) == ["ReduceMean", "Mul"]


@pytest.mark.parametrize(("axis", "expected"), [(2, True), (-1, True), (1, False)])
def test_softmax_before_13_is_todays_only_on_its_last_axis(axis, expected):
    text = graph(f"y = Softmax<axis = {axis}>(x)", "float[2,3,4] x", output="float[2,3,4] y")
    assert fires("Softmax(a, axis)", text, opset=11) == expected
    assert fires("Softmax@11(a, axis)", text, opset=13) == expected


def test_an_omitted_attribute_has_the_default_of_its_own_opset():
    text = graph("y = Softmax(x)", "float[2,3,4] x", output="float[2,3,4] y")
    assert fires("Softmax@11(a, axis=1)", text, opset=11)


def test_omitted_inputs_have_the_defaults_that_the_spec_gives_in_words():
    text = graph("y = Slice(x, s, e)", constants="int64[1] s = {0}, int64[1] e = {2}")
    assert fires("Slice(a, starts, ends, axes, steps)", text, "when axes == [0] and steps == [1]")


def test_before_ir_version_4_an_initializer_that_is_an_input_is_constant():
    text = graph("y = Mul(x, k)", "float[2,3] x, float k", "float k = {2}")
    assert fires("a * 2", text, opset=8, ir_version=3)


def test_a_guard_backtracks_into_the_other_order():
    text = graph("y = Mul(k, x)", constants="float k = {4}")
    after = rewritten(text, "a * c => a / (1 / c) when const(c)")
    assert op_types(after) == ["Div"]


def test_a_where_name_in_the_pattern_is_one_value():
    rule = "e / (1 + e) => Sigmoid(a) where e = Exp(a)"
    tail = "d = Add(f, one) y = Div(e, d)"
    one = "float one = {1}"
    assert op_types(
        rewritten(graph(f"e = Exp(x) {tail}".replace("(f", "(e"), constants=one), rule)
    ) == ["Sigmoid"]
    assert not report_of(graph(f"e = Exp(x) f = Exp(x) {tail}", constants=one), rule).firings


def test_a_def_works_on_both_sides_and_builds_its_first_alternative():
    rules = """
    def swish(x) = x * Sigmoid(x) | x / (1 + Exp(-x))
    Abs(swish(Tanh(a))) => Relu(swish(Tanh(a))) + Relu(-swish(Tanh(a)))
    """
    body = "t = Tanh(x) n = Neg(t) e = Exp(n) d = Add(e, one) s = Div(t, d) y = Abs(s)"
    after = rewritten(graph(body, constants="float one = {1}"), rules)
    assert op_types(after) == ["Tanh", "Sigmoid", "Mul", "Relu", "Neg", "Relu", "Add"]


def test_a_def_can_compare_with_its_parameters_and_name_its_parts():
    rules = """
    def centred(x, axis) = x - m where m = ReduceMean(x, axes=[axis + 0])
    centred(Softmax(a, axis), axis) => Softmax(a, axis) - 1 / shape(a)[axis]
    """
    body = "s = Softmax<axis = 1>(x) m = ReduceMean<axes = [-1]>(s) y = Sub(s, m)"
    assert op_types(rewritten(graph(body), rules, opset=13)) == ["Softmax", "Sub"]


def test_a_family_may_vary_several_things():
    rule = "Op(a, k) => a for Op, k in ((Add, 0), (Mul, 1))"
    body = "p = Add(x, zero) q = Mul(p, one) r = Add(q, one) y = Abs(r)"
    after = rewritten(graph(body, constants="float zero = {0}, float one = {1}"), rule)
    assert op_types(after) == ["Add", "Abs"]


def test_several_runs_find_an_input_in_the_middle():
    rule = "Concat(*a, Concat(*b, axis), *c, axis) => Concat(*a, *b, *c, axis)"
    body = "i = Concat<axis = 0>(x, z) y = Concat<axis = -2>(z, i, x)"
    after = rewritten(graph(body, XY, output="float[8,3] y"), rule)
    assert list(after.graph.node[0].input) == ["z", "x", "z", "x"]


def test_rest_passes_attributes_on_even_where_defaults_differ():
    after = rewritten(
        graph("y = LeakyRelu(x)"), "LeakyRelu(a, **rest) => Elu(a, **rest)", compare=False
    )
    assert after.graph.node[0].attribute[0].f == pytest.approx(0.01)


def test_several_values_are_replaced_at_once():
    rule = """
    (MatMul(x, a), MatMul(x, b)) => (p, q)
    where p, q = Split(MatMul(x, Concat(a, b, axis=1)), split=[shape(a)[1], shape(b)[1]], axis=-1)
    """
    body = "m = MatMul(x, a) y = Relu(m) late = Neg(b) z = MatMul(x, late)"
    text = graph(
        body, "float[2,3] x, float[3,3] a, float[3,1] b", output="float[2,3] y, float[2,1] z"
    )
    assert op_types(rewritten(text, rule)).count("MatMul") == 1


def test_a_match_that_would_make_a_cycle_is_skipped():
    rule = "(MatMul(x, a), MatMul(x, b)) => (p, q) where p, q = Split(MatMul(x, Concat(a, b, axis=1)), axis=1)"
    text = graph(
        "m = MatMul(x, a) y = MatMul(x, m)", "float[3,3] x, float[3,3] a", output="float[3,3] y"
    )
    assert not report_of(text, rule).firings


@pytest.mark.parametrize("outputs", ["y", "y, mean"])
def test_the_replacement_of_an_absent_output_is_not_built(outputs):
    rule = """
    (y, mean) => ((x - m) / Sqrt(ReduceMean((x - m) * (x - m), [-1]) + epsilon) * g, Identity(m))
    where y, mean? = LayerNormalization(x, g, epsilon)
    where m = ReduceMean(x, [-1])
    """
    declared = "float[2,3] y" + ", float[2,1] mean" * ("mean" in outputs)
    after = rewritten(
        graph(f"{outputs} = LayerNormalization(x, g)", "float[2,3] x, float[3] g", output=declared),
        rule,
    )
    assert "LayerNormalization" not in op_types(after)
    assert ("Identity" in op_types(after)) == ("mean" in outputs)


def test_a_run_of_outputs():
    rule = """
    (*ys) => [Slice(x, [sum(split[:i])], [sum(split[:i + 1])], [axis]) for i in range(len(ys))]
    where *ys = Split(x, split, axis)
    """
    text = graph(
        "a, b, y = Split<axis = 1, num_outputs = 3>(x)", output="float[2,1] a, float[2,1] y"
    )
    assert op_types(rewritten(text, rule)) == ["Slice", "Slice"]


def test_an_inner_node_that_something_else_uses_stays():
    text = graph("n = Neg(x) y = Abs(n)", output="float[2,3] y, float[2,3] n")
    assert op_types(rewritten(text, "Abs(-a) => Abs(a)")) == ["Neg", "Abs"]
    for guard in ("used_once(n)", "unshared(n)", "unshared()"):
        assert not report_of(text, f"Abs(n) => Abs(a) where n = -a when {guard}").firings
        assert report_of(
            graph("n = Neg(x) y = Abs(n)"), f"Abs(n) => Abs(a) where n = -a when {guard}"
        ).firings


def test_an_undeclared_operator_takes_attributes_by_keyword():
    before = model(graph('y = my.Act<mode = "relu", gains = [1.0]>(x)'), domains=["my"])
    rules = onnx_rules.parse('my.Act(a, mode="relu", gains=g) => other.lib.Act(a, gains=g, n=2)')
    after = onnx_rules.rewrite(before, rules)
    assert {(o.domain, o.version) for o in after.opset_import} == {("", 18), ("other.lib", 1)}
    assert {a.name: a.floats or a.i for a in after.graph.node[0].attribute} == {
        "gains": [1],
        "n": 2,
    }


def test_a_declared_operator_has_defaults_and_a_version():
    rules = """
    op my.Leaky(x, slope: float = 0.25) -> y
    op your.Leaky@3(x, slope: float) -> y
    my.Leaky(x, slope) => your.Leaky(x, slope)
    """
    after = rewritten(graph("y = my.Leaky(x)"), rules, compare=False, domains=["my"])
    assert after.graph.node[0].attribute[0].f == 0.25
    assert ("your", 3) in {(o.domain, o.version) for o in after.opset_import}


@pytest.mark.parametrize(
    ("written", "asked", "fires"),
    [
        (1, ", noop_with_empty_axes=1)", True),
        (1, ", noop_with_empty_axes=0)", True),
        (1, ")", True),
        (0, ", noop_with_empty_axes=1)", False),
    ],
)
def test_a_reduction_with_axes_shows_its_idle_attribute_when_asked(written, asked, fires):
    text = f"""g (float[2,1] x) => (float[2,1] y) <int64[1] axes = {{1}}> {{
        y = ReduceSum<noop_with_empty_axes = {written}>(x, axes) }}"""
    rule = onnx_rules.parse(f"ReduceSum(x, axes=[1]{asked} => Identity(x)")
    assert op_types(onnx_rules.rewrite(model(text), rule)) == ["Identity" if fires else "ReduceSum"]


@pytest.mark.parametrize("outputs", ["n", "n, mean"])
def test_an_optional_output_of_an_inner_node_may_be_absent(outputs):
    rule = """(-n, mean) => (LayerNormalization(x, -scale), ReduceMean(x, axes=[-1]))
        where n, mean? = LayerNormalization(x, scale)"""
    body = f"{outputs} = LayerNormalization(x, s)  y = Neg(n)"
    text = graph(body, constants="float[3] s = {1, 2, 3}")
    assert op_types(rewritten(text, rule)) == ["LayerNormalization"]
