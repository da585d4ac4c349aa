"""Generated inputs have the sizes that the graph needs, and the values that it looks for."""

import ml_dtypes
import numpy as np
import pytest
import support

import onnx_rules
from onnx_rules import storage
from onnx_rules.errors import UsageError, VerificationError
from onnx_rules.harness.inputs import feeds, generator
from onnx_rules.harness.inputs.sizes import SizeSolver
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1},
    float[2,3,5,5] w = {%s}""" % ",".join(["1"] * 150)  # noqa: UP031


def graph(inputs, nodes, constants=""):
    constants = ", ".join(filter(None, [CONSTANTS, constants]))
    text = f"g({inputs}) => (float[] y) <{constants}> {{ {nodes} }}"
    return support.model(text, 21, domains=["my", "com.microsoft"])


def verify(proto, rule="Softsign(x) => x / (1 + Abs(x))", inputs=None):
    report = Pipeline(Options(verify=True), [onnx_rules.parse(rule)]).run(
        storage.from_proto(proto), inputs
    )
    assert report.firings
    return report.verification


CACHE = "float[B, new] x, float[B, old] cache, float[B, all] bias"
JOINED = "k = Concat<axis=1>(cache, x)"
POSITIONS = f"{JOINED}  s = Shape(k)  n = Gather(s, one)  i = Range(zero, n, one)"
SIZED = {
    "a sum": (CACHE, f"{JOINED}  v = Add(k, bias)"),
    "a sum that is sliced": (CACHE, f"{JOINED}  n = Shape<start=1>(k)  b = Slice(bias, first, n, second)  v = Add(k, b)"),
    "a sum that is indexed": (CACHE, f"{POSITIONS}  v = Gather<axis=1>(bias, i)"),
    "a sum that is indexed by tuples": (CACHE, f"{POSITIONS}  j = Unsqueeze(i, second)  t = Transpose(bias)  v = GatherND(t, j)"),
    "a product": ("float[H, W] x, float[L] z", "f = Reshape(x, flat)  v = Add(f, z)", "int64[1] flat = {-1}"),
    "a large number": ("float[N] x", "v = Reshape(x, s)", "int64[2] s = {3, 4001}"),
    "a multiple": ("float[1, N] x", "v = Reshape(x, s)", "int64[2] s = {-1, 1237}"),
    "channels and a window": ("float[N, C, H, W] x", "v = Conv<dilations=[9, 30]>(x, w)"),
    "patches": ("float[1, 3, H, W] x, float[1, 162] z", "c = Conv<strides=[5, 5]>(x, w)  f = Flatten(c)  v = Add(f, z)"),
    "halved and doubled": ("float[1, 1, H, W] x", "p = MaxPool<kernel_shape=[10, 6], strides=[10, 6]>(x)  u = Tile(p, r)  v = Concat<axis=1>(u, x)", "int64[4] r = {1, 1, 10, 6}"),
    "blocks": ("float[1, C, 2, 2] x", "v = DepthToSpace<blocksize=5>(x)"),
    "a fixed index": ("float[1, N] x", "v = Gather<axis=1>(x, far)", "int64 far = {3000}"),
    "nameless": ("float[?, ?] x, float[5, ?, 2] z", "t = Unsqueeze(x, first)  v = Concat<axis=0>(t, z)"),
}  # fmt: skip


@pytest.mark.parametrize("kind", SIZED)
def test_the_first_sizes_fit(kind):
    inputs, nodes, *constants = SIZED[kind]
    proto = graph(inputs, f"{nodes}  y = Softsign(v)", *constants)
    model = storage.from_proto(proto)
    declared = feeds.shared_inputs(model.graph, model.graph)
    shapes = next(SizeSolver(model, declared).options())
    [y] = support.run(proto, next(feeds.generate(declared, shapes, (0, 1), 0)))
    assert 0 < y.size < 20_000


def test_a_sum_is_guessed_where_the_facts_do_not_see_it():
    nodes = f"{JOINED}  g = com.microsoft.Gelu(k)  v = Add(g, bias)  y = Softsign(v)"
    assert verify(graph(CACHE, nodes)).whole_model


def test_sizes_that_take_too_much_memory_are_not_tried():
    nodes = "r = Reshape(x, s)  t = Transpose(x)  m = MatMul(t, x)  a = Add(m, r)  y = Softsign(a)"
    model = storage.from_proto(graph("float[1, N] x", nodes, "int64[1] s = {100000}"))
    sizes = SizeSolver(model, feeds.shared_inputs(model.graph, model.graph))
    assert max(shapes[0][1] for shapes in sizes.options()) <= 8192 and sizes.capped


def test_a_run_that_fills_the_memory_is_stopped(monkeypatch):
    monkeypatch.setattr(generator, "_RUN_BYTES", 1 << 26)
    nodes = "m = Abs(n)  p = Add(m, one)  s = Mul(p, big)  c = ConstantOfShape(s)  t = ReduceSum(c)  v = Softsign(x)  y = Add(v, t)"
    verification = verify(graph("float[2] x, int64[1] n", nodes, "int64 big = {200000000}"))
    assert "out of memory" in verification.summary


def test_a_lone_float_stays_away_from_zero():
    model = storage.from_proto(graph("float factor", "y = Neg(factor)"))
    declared = feeds.shared_inputs(model.graph, model.graph)
    drawn = [next(feeds.generate(declared, ((),), (-3, 3), seed))["factor"] for seed in range(20)]
    assert min(map(abs, drawn)) == 1 and min(drawn) < 0 < max(drawn)


def branching(inputs, condition, constants=""):
    nodes = f"""{condition}  [fork] y = If(c) <then_branch = t() => (float[] a) {{ a = Neg(x) }},
        else_branch = e() => (float[] b) {{ b = Abs(x) }}>"""
    return graph(inputs, nodes, constants)


X = "float[N] x"
CONDITIONS = {
    "an integer": (f"{X}, int64 mode", "c = Equal(mode, k)", "int64 k = {4711}"),
    "a rate": (f"{X}, int64 sr", "c = Equal(k, sr)", "int64 k = {16000}"),
    "a bool": (f"{X}, bool[1] flag", "c = Not(flag)"),
    "a cast": (f"{X}, int32 n", "c = Cast<to=9>(n)"),
    "a string": (f"{X}, string mode", "c = Equal(mode, k)", 'string k = {"fast"}'),
    "a scaled float": (f"{X}, float t", "m = Mul(t, h)  c = Equal(m, k)", "float k = {900}, float h = {0.5}"),
    "a reduction": (X, "s = ReduceSum<keepdims=0>(x)  c = Less(s, k)", "float k = {-5000}"),
    "a range": (f"{X}, float t", "p = Greater(t, k)  q = Less(t, l)  c = And(p, q)", "float k = {50}, float l = {53}"),
    "two inputs": (f"{X}, int64 m, int64 n", "p = Equal(m, k)  q = Greater(n, k)  c = And(p, q)", "int64 k = {999}"),
    "each other": (f"{X}, int64 m, int64 n", "c = Equal(m, n)"),
    "a size": (X, "n = Size(x)  c = Greater(n, k)", "int64 k = {3000}"),
    "a size of one": (X, "n = Shape(x)  c = Equal(n, second)"),
}  # fmt: skip


@pytest.mark.parametrize("kind", CONDITIONS)
def test_both_branches_run(kind):
    verification = verify(branching(*CONDITIONS[kind]), "Abs(x) => Max(x, -x)")
    assert verification.verdict == "verified" and "never ran" not in verification.summary


@pytest.mark.parametrize("outcome", [0, 1])
def test_a_condition_that_a_rule_fixes_is_caught(outcome):
    with pytest.raises(VerificationError, match="changes the result"):
        verify(branching(*CONDITIONS["an integer"]), f"Equal(m, 4711) => Cast({outcome}, to=bool)")


def test_a_branch_within_a_branch_gets_its_own_sizes():
    nodes = """c = Equal(m, k)  y = If(c) <else_branch = e() => (float[] b) { b = Abs(x) },
        then_branch = t() => (float[] a) { d = Less(n, zero)  a = If(d) <
            then_branch = u() => (float[] p) { p = Reshape(x, s) },
            else_branch = v() => (float[] q) { q = Neg(x) }> }>"""
    proto = graph(f"{X}, int64 m, int64 n", nodes, "int64 k = {777}, int64[1] s = {345}")
    assert "never ran" not in verify(proto, "Abs(x) => Max(x, -x)").summary


def test_a_comparison_inside_a_function_is_found():
    text = """g(float[N] x, int64 mode) => (float[N] y) { y = my.F(x, mode) }
        <domain: "my", opset_import: ["" : 21]> F(x, m) => (y) { k = Constant<value_int = 4711>()  c = Equal(m, k)
        y = If(c) <then_branch = t() => (float[N] a) { a = Neg(x) }, else_branch = e() => (float[N] b) { b = Abs(x) }> }"""
    proto = support.model(text, 21, domains=["my"])
    assert "never ran" not in verify(proto, "Abs(x) => Max(x, -x)").summary


def test_a_branch_that_never_ran_is_named():
    proto, rule = branching(X, "s = ReduceMax<keepdims=0>(x)  c = IsNaN(s)"), "Abs(x) => Max(x, -x)"
    assert "; the then branch of fork never ran" in verify(proto, rule).summary
    given = {"x": np.float32([np.nan, 1])}
    assert "; the else branch of fork never ran" in verify(proto, rule, given).summary


@pytest.mark.parametrize(
    ("kind", "comparison", "wrong"),
    [
        ("int64", "Equal", "Equal(x, k) => Less(x, 0)"),
        ("float", "Greater", "Greater(x, k) => GreaterOrEqual(x, k)"),
        ("float", "Greater", "Greater(x, k) => Less(x, x)"),
    ],
)
def test_tensors_hold_the_values_that_they_are_compared_with(kind, comparison, wrong):
    proto = graph(
        f"{kind}[N, 4] x", f"c = {comparison}(x, k)  y = Cast<to=1>(c)", f"{kind} k = {{50256}}"
    )
    with pytest.raises(VerificationError, match=r"on generated inputs: .*elements differ"):
        verify(proto, wrong)


@pytest.mark.parametrize(
    "nodes", ["m = Neg(x)", "m = Mul(x, minus)", "a = Abs(x)  m = ReduceMax(a)"]
)
def test_a_comparison_is_traced_back_to_the_input(nodes):
    proto = graph(
        X, f"{nodes}  c = Greater(m, k)  y = Cast<to=1>(c)", "float k = {90}, float minus = {-2}"
    )
    with pytest.raises(VerificationError, match="changes the result"):
        verify(proto, "Greater(m, k) => Less(m, m)")


def test_aimed_values_that_break_an_assumption_are_not_held_against_a_rule():
    proto = graph(X, "c = Less(x, k)  s = Softsign(x)  y = Where(c, x, s)", "float k = {-80}")
    rule = "Softsign(x) => Max(x, -9) / (1 + Abs(x)) assumes x > -9"
    assert verify(proto, rule).verdict == "verified"


@pytest.mark.parametrize("kind", ["int4", "uint4"])
def test_four_bit_pieces_are_compared(kind):
    proto = graph(f"{kind}[N, 3] x", "y = DequantizeLinear(x, s)", "float s = {0.5}")
    rule = "DequantizeLinear(x, s) => Cast(x, to=float) * s{}"
    given = {"x": np.array([[1, 7, 0]], np.int8)}
    for inputs in (None, given, {"x": given["x"].astype(getattr(ml_dtypes, kind))}):
        assert "whole model and 1 of 1" in verify(proto, rule.format(""), inputs).summary
    with pytest.raises(VerificationError, match="changes the result"):
        verify(proto, rule.format(" * s"))
    with pytest.raises(UsageError, match=f"values that {kind} does not hold"):
        verify(proto, rule.format(""), {"x": given["x"] * 9})
