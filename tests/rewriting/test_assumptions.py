"""A shipped rule applies only where its `assumes` is proved, and an exact rule comes first."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import support

import onnx_rules
from onnx_rules import GoalError
from onnx_rules.rules import ROOT

NAN, INF = np.nan, np.inf
MOD = "g (float[4] x) => (float[4] y) <float b = {%s}> { y = Mod<fmod = 1>(x, b) }"
ZERO = "<float zero = {0}>"


def f32(*numbers):
    return np.array(numbers, np.float32)


def assert_same(before, after, feed):
    for wanted, got in zip(support.run(before, feed), support.run(after, feed), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_a_refusal_names_the_input_and_the_flag_that_settles_it():
    model = support.model(MOD % 0.7)
    with pytest.raises(GoalError, match=r"mod_of_floats: it assumes .* --range x=LOW:HIGH"):
        onnx_rules.rewrite(model, without=["Mod"])
    with pytest.raises(GoalError, match="--range x=LOW:HIGH"):
        onnx_rules.rewrite(support.with_ranges(model, x=(0, 1e6)), without=["Mod"])
    after = onnx_rules.rewrite(support.with_ranges(model, x=(-100, 100)), without=["Mod"])
    assert_same(model, after, {"x": f32(-100, 0.7, 3, 99.5)})


def test_an_exact_way_needs_no_range():
    model = support.model(MOD % 1)
    after = onnx_rules.rewrite(model, without=["Mod"])
    assert_same(model, after, {"x": f32(-1e30, 5000.25, -0.75, INF)})


def test_a_shipped_pack_leaves_the_node_and_says_why():
    report = onnx_rules.load("lower").apply(ir.from_proto(support.model(MOD % 0.7)))
    assert "mod_of_floats" not in report.fired
    assert any("it assumes abs(a / b) < 4096, but" in skip.reason for skip in report.skipped)


def test_the_users_own_copy_of_a_rule_is_trusted(tmp_path):
    for source in ROOT.rglob("*.rule"):
        copy = tmp_path / source.relative_to(ROOT)
        copy.parent.mkdir(exist_ok=True, parents=True)
        copy.write_text(source.read_text())
    rules = onnx_rules.load(tmp_path / "lower/elementwise.rule")
    assert "Mod" not in support.op_types(onnx_rules.rewrite(support.model(MOD % 0.7), rules))


def test_a_users_rule_that_changes_a_value_changes_its_range():
    text = """g (float[4] x) => (float[4] y, float[4] z) <float b = {0.7}>
    { s = Sin(x) t = Neg(s) z = Mod<fmod = 1>(t, b) u = Abs(t) y = Mod<fmod = 1>(u, b) }"""
    assert "Mod" not in support.op_types(onnx_rules.rewrite(support.model(text), without=["Mod"]))
    with pytest.raises(GoalError, match="mod_of_floats"):
        onnx_rules.rewrite(support.model(text), onnx_rules.parse("Sin(x) => x"), without=["Mod"])


def test_the_range_of_an_argument_reaches_into_a_function():
    text = """g (float[4] x) => (float[4] y) { s = %s(x) y = local.wrap(s) }
    <domain: "local", opset_import: ["" : 18]>
    wrap (a) => (r) { b = Constant<value_float = 0.7>() r = Mod<fmod = 1>(a, b) }"""
    bounded, unbounded = (support.model(text % name, domains=["local"]) for name in ("Tanh", "Neg"))
    assert_same(bounded, onnx_rules.rewrite(bounded, without=["Mod"]), {"x": f32(-9, 0, 0.8, 9)})
    with pytest.raises(GoalError, match="--range x=LOW:HIGH"):
        onnx_rules.rewrite(unbounded, without=["Mod"])


@pytest.mark.parametrize("target", ["coreml", "nnapi"])
@pytest.mark.parametrize("test", ["IsNaN(x)", "IsInf(x)", "Equal(x, x)"])
def test_an_input_that_the_model_tests_is_not_taken_to_be_finite(test, target):
    text = f"g (float[4] x) => (float[4] y) {ZERO} {{ c = {test} y = Where(c, zero, x) }}"
    with pytest.raises(GoalError) as refusal:
        onnx_rules.rewrite(support.model(text), target=target)
    assert "or NaN" in str(refusal.value) and "--range" not in str(refusal.value)


@pytest.mark.parametrize(
    "body",
    [
        "c = Greater(n, zero) v = Div(x, n) y = Where(c, v, zero)",
        "c = Equal(n, zero) v = Div(x, n) y = Where(c, x, v)",
        "c = Greater(n, zero) v = Log(n) y = Where(c, v, x)",
        "c = Less(n, zero) v = Sqrt(n) y = Where(c, zero, v)",
    ],
)
def test_a_guard_keeps_out_what_is_not_finite(body):
    model = support.model(f"g (float[4] x, float[4] n) => (float[4] y) {ZERO} {{ {body} }}")
    after = onnx_rules.rewrite(model, target="nnapi")
    assert_same(model, after, {"x": f32(6, 0, 4, 1), "n": f32(3, 0, 0, -2)})


@pytest.mark.parametrize("other", ["b", "five"])
def test_large_integers_are_compared_exactly(other):
    text = f"""g (int32[4] a, int32[4] b) => (float[4] y) <int32 five = {{5}}>
    {{ same = Equal(a, {other}) y = Cast<to = 1>(same) }}"""
    feed = {"a": np.int32([2**24, 2**24 + 1, 5, -(2**31)]), "b": np.int32([2**24 + 1] * 3 + [0])}
    model = support.model(text)
    assert_same(model, onnx_rules.rewrite(model, target="coreml"), feed)


def test_the_order_of_large_integers_needs_a_range():
    model = support.model("g (int32[4] a, int32[4] b) => (bool[4] y) { y = Less(a, b) }")
    with pytest.raises(GoalError, match=r"--range [ab]=LOW:HIGH"):
        onnx_rules.rewrite(model, target="coreml")
    after = onnx_rules.rewrite(support.with_ranges(model, a=(0, 9)), target="coreml")
    assert_same(model, after, {"a": np.int32([0, 9, 9, 9]), "b": np.int32([0, 10, 2**31 - 1, -5])})


@pytest.mark.parametrize("goal", [{"without": ["Resize"]}, {"opset": 10}])
def test_a_nan_in_a_resize_reaches_only_its_neighbours(goal):
    model = support.model("""g (float[1, 1, 4, 4] x) => (float[1, 1, 8, 8] y)
    <float[4] s = {1, 1, 2, 2}> { y = Resize<mode = "linear">(x, , s) }""")
    after = onnx_rules.rewrite(model, **goal)
    for place in range(16):
        x = np.arange(16, dtype=np.float32)
        x[place] = NAN if place % 2 else INF
        assert_same(model, after, {"x": x.reshape(1, 1, 4, 4)})


@pytest.mark.parametrize("step", ["Floor(v)", "Cast<to = 7>(v)", "Greater(v, two)"])
def test_an_approximation_stays_away_from_a_step(step):
    text = "g (float[4] x) => (y) <float two = {2}> { l = Log(x) v = Mul(l, two) y = %s }"
    onnx_rules.rewrite(support.model(text % "Neg(v)"), without=["Log"])
    with pytest.raises(GoalError, match="log_by_pow: it approximates"):
        onnx_rules.rewrite(support.model(text % step), without=["Log"])


def test_a_division_in_front_of_a_floor_does_not_become_a_product(tmp_path):
    (target := tmp_path / "target.rule").write_text("reject Div")
    text = "g (float[4] x) => (float[4] y) <float b = {41}> { v = Div(x, b) y = %s(v) }"
    after = onnx_rules.rewrite(support.model(text % "Neg"), target=target)
    assert "Div" not in support.op_types(after)
    with pytest.raises(GoalError, match="Div at"):
        onnx_rules.rewrite(support.model(text % "Floor"), target=target)


@pytest.mark.parametrize(
    ("operator", "call"),
    [
        ("Resize", 'Resize<mode = "%s">(x, , scales)'),
        ("GridSample", 'GridSample<mode = "%s">(x, grid)'),
    ],
)
def test_an_interpolation_in_front_of_a_floor_is_not_lowered(operator, call):
    text = """g (float[1, 1, 7, 7] x) => (y)
    <float[4] scales = {1, 1, 3, 3}, float[1, 1, 1, 2] grid = {0.1, 0.3}> { v = %s y = Floor(v) }"""
    before = support.model(text % (call % "nearest"), 20)
    after = onnx_rules.rewrite(before, without=[operator])
    assert_same(before, after, {"x": np.arange(49, dtype=np.float32).reshape(1, 1, 7, 7)})
    with pytest.raises(GoalError, match="Floor at y can make a whole step"):
        onnx_rules.rewrite(support.model(text % (call % "linear"), 20), without=[operator])


def test_a_spectrum_whose_sign_is_tested_is_not_lowered():
    text = """g (float[1, 8, 1] x) => (y) <int64 one = {1}, float zero = {0}>
    { s = DFT(x) imaginary = Gather<axis = 2>(s, one) y = %s(imaginary, zero) }"""
    after = onnx_rules.rewrite(support.model(text % "Max"), without=["DFT"])
    assert "DFT" not in support.op_types(after)
    with pytest.raises(GoalError, match="Less at y can make a whole step"):
        onnx_rules.rewrite(support.model(text % "Less"), without=["DFT"])


def test_a_size_that_depends_on_data_may_be_zero():
    text = """g (float[N, 4, 3] given, bool[N] keep) => (float[?, 4, 3] y)
    <int64[3] to = {0, 2, 6}, float[2] one = {1, 1}, float[2] zero = {0, 0}> {
        x = %s
        s = Shape(x) groups = Reshape(x, to) n = InstanceNormalization(groups, one, zero)
        y = Reshape(n, s)
    }"""
    for source, fuses in [("Relu(given)", True), ("Compress<axis = 0>(given, keep)", False)]:
        before = support.model(text % source, 21)
        after = onnx_rules.rewrite(before, "fuse", only="fuse_group_normalization")
        assert ("GroupNormalization" in support.op_types(after)) == fuses


POSITIONS = """g (int64[1, 3] position_ids) => (float[1, 3] y)
{ p = Cast<to = 1>(position_ids) y = Cos(p) }"""


def test_a_sample_bounds_no_position():
    feed = {"position_ids": np.zeros((1, 3), np.int64)}
    with pytest.raises(GoalError, match="--range position_ids=LOW:HIGH"):
        onnx_rules.rewrite(support.model(POSITIONS), target="ncnn", inputs=feed)


@pytest.mark.parametrize(("last", "rows"), [(255, 256), (256, 4096), (32767, 65536)])
def test_the_table_of_a_cast_holds_the_declared_range(last, rows):
    model = support.with_ranges(support.model(POSITIONS), position_ids=(0, last))
    feed = {"position_ids": np.array([[0, 1, last]])}
    after = onnx_rules.rewrite(model, target="ncnn", inputs=feed)
    assert_same(model, after, feed)
    sizes = [onnx.numpy_helper.to_array(tensor).size for tensor in after.graph.initializer]
    assert max(sizes) == rows
