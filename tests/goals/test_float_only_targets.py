"""What a target that computes in floats alone needs of its file and of the planner."""

import numpy as np
import pytest
import support

import onnx_rules
from onnx_rules.rules import ROOT

ONLY_FLOAT = "reject v when dtype(v) in [float16, double] and operator(v) != Cast"


@pytest.fixture
def fit(tmp_path):
    def fitted(lines, text, opset=17, **options):
        (tmp_path / "chip.rule").write_text(lines)
        before = support.model(text, opset)
        return before, onnx_rules.rewrite(before, target=tmp_path / "chip.rule", **options)

    return fitted


def operators(model):
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("double", np.float64)])
def test_a_rejected_precision_becomes_float_inside(fit, name, dtype):
    text = f"g ({name}[4] x) => ({name}[4] y) {{ a = Tanh(x) b = Mul(a, x) y = Sigmoid(b) }}"
    before, after = fit(ONLY_FLOAT, text, verify=True, tolerance=2e-3)
    assert operators(after) == ["Cast", "Tanh", "Mul", "Sigmoid", "Cast"]
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    feed = {"x": np.linspace(-2, 2, 4, dtype=dtype)}
    np.testing.assert_allclose(support.run(after, feed)[0], support.run(before, feed)[0], 2e-3)


@pytest.mark.parametrize("nodes", ["y = Sub(a, b)", "c = Mul(a, b) y = Floor(c)"])
def test_doubles_that_need_their_digits_are_refused(fit, nodes):
    with pytest.raises(onnx_rules.GoalError):
        fit(ONLY_FLOAT, f"g (double[4] a, double[4] b) => (double[4] y) {{ {nodes} }}")


def test_a_type_that_one_operator_lacks_stays_elsewhere(fit):
    text = "g (float16[4] x) => (float16[4] y) { y = Tanh(x) }"
    _, after = fit("reject Mul(a, b) when dtype(a) == float16", text)
    assert operators(after) == ["Tanh"]


@pytest.mark.parametrize(("operator", "opset"), [("Tanh", 19), ("Relu", 17)])
def test_only_a_model_that_needs_another_opset_moves(fit, operator, opset):
    lines = "accept opset 9 to 21\naccept opset 19 to 21 if Tanh(x) when rank(x) == 1"
    _, after = fit(lines, f"g (float[4] x) => (float[4] y) {{ y = {operator}(x) }}")
    assert after.opset_import[0].version == opset


def test_a_back_end_that_folds_constants_is_left_those_that_we_cannot_compute(fit):
    text = """g (int64[2] x) => (int64[2] y) <float[2] w = {-inf, 2}> {
        undefined = Cast<to=7>(w)
        y = Max(x, undefined)
    }"""
    with pytest.raises(onnx_rules.GoalError):
        fit("accept Max", text)
    assert operators(fit("accept Max\naccept constants", text)[1]) == ["Cast", "Max"]


def test_a_long_chain_of_integers_grows_in_proportion(fit):
    lines = f"""include "{(ROOT / "respell/whole_numbers.rule").as_posix()}"
reject Cast
reject y where y = Neg(_) | Max(_, _) when integral(y)
"""
    steps = "".join(f"b{i} = Neg(a{i}) a{i + 1} = Max(a{i}, b{i}) " for i in range(25))
    nodes = f"s = Sign(x) a0 = Cast<to=7>(s) {steps} y = Cast<to=1>(a25)"
    before, after = fit(lines, f"g (float[3] x) => (float[3] y) {{ {nodes} }}")
    assert operators(after) == ["Sign", *["Neg", "Max"] * 25]
    support.assert_equivalent(before, after, {"x": np.float32([-2, 0, 3])})


def test_the_shares_of_the_best_experts_are_finite():
    text = """g (float[3,4] x) => (float[3,2] y)
    <int64[1] k = {2}, int64[1] last = {-1}, float zero = {0}> {
        all = Softmax(x)
        best, experts = TopK(all, k)
        total = ReduceSum(best, last)
        shares = Div(best, total)
        lost = IsNaN(shares)
        y = Where(lost, zero, shares)
    }"""
    for source, is_proved in ((text, True), (text.replace("TopK", "TopK<largest=0>"), False)):
        after = onnx_rules.rewrite(support.model(source, 18), "respell", only="nan_never_replaced")
        assert ("IsNaN" not in operators(after)) == is_proved


IN_INT32 = """# It computes int64 in int32.
reject y
    where y = Mul(_, _)
    assumes abs(y) < 2 ** 31, "the result fits int32"
"""
HASH = "g (int64[N] x) => (int64[N] y) <int64 k = {70000}> { y = Mul(x, k) }"


def test_integers_that_may_not_fit_are_refused_with_the_range_that_settles_it(fit):
    for options in ({}, {"ranges": {"x": (0, 70000)}}):
        with pytest.raises(onnx_rules.GoalError, match=r"computes int64 in int32.*--range x="):
            fit(IN_INT32, HASH, **options)
    assert operators(fit(IN_INT32, HASH, ranges={"x": (0, 30000)})[1]) == ["Mul"]


def test_a_range_that_lies_wholly_beyond_the_limit_is_refused(fit):
    with pytest.raises(onnx_rules.GoalError, match=r"computes int64 in int32.*--start-at"):
        fit(IN_INT32, HASH, ranges={"x": (10**6, 10**7)})


def test_a_constant_beyond_the_limit_is_refused_where_it_meets_an_integer_input(fit):
    lines = "reject Equal(_, k)\n    assumes abs(k) < 2 ** 31\n"
    text = "g (int64[N] x) => (bool[M] y) <int64 k = {4294967301}> { %s }"
    with pytest.raises(onnx_rules.GoalError, match="--start-at"):
        fit(lines, text % "y = Equal(x, k)", ranges={"x": (0, 9)})
    fit(lines, text % "s = Shape(x) y = Equal(s, k)")


@pytest.mark.parametrize(
    "clauses",
    [
        "assumes all(abs(v) < 9 for v in [x])",
        "assumes any([abs(x) < 9, x < -9])",
        "where small = [abs(v) < 9 for v in [x]]\n    assumes small[0]",
    ],
)
def test_a_proof_that_fails_inside_a_list_is_no_proof(fit, clauses):
    lines, text = f"reject Neg(x)\n    {clauses}\n", "g (int64[N] x) => (int64[N] y) { y = Neg(x) }"
    with pytest.raises(onnx_rules.GoalError, match="--range x="):
        fit(lines, text)
    assert operators(fit(lines, text, ranges={"x": (0, 8)})[1]) == ["Neg"]


def test_no_run_overrules_a_range(fit, tmp_path):
    runner = "import onnxruntime\nrun = lambda p, f: onnxruntime.InferenceSession(p).run(None, f)"
    (tmp_path / "run.py").write_text(runner)
    with pytest.raises(onnx_rules.GoalError, match="--range x="):
        fit(f'runner "run.py"\n{IN_INT32}', HASH)


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Shape(x) y = Mul(s, s)",
        "e = Gather(table, x) f = Mul(x, x) c = Cast<to=7>(e) y = Add(c, f)",
        "m = Slice(mask, zero, one) y = Mul(m, m)",
    ],
)
def test_sizes_token_ids_and_masks_are_known_to_fit(fit, nodes):
    constants = "float[3] table = {1, 2, 3}, int64[1] zero = {0}, int64[1] one = {1}"
    fit(IN_INT32, f"g (int64[N] x, int64[N] mask) => (int64[M] y) <{constants}> {{ {nodes} }}")
