"""`--int32` narrows what fits, and leaves exact what may not."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from support import model, op_types, operators, run

import onnx_rules
from onnx_rules import storage
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

END = 2**63 - 1
IDS = np.array([3, 0, 2, 1])
LARGE = np.array([1_000_000, -999_999, 7, 0])
EMBED = """g (int64[N] x) => (float[N] y) <float[5] table = {1, 2, 4, 8, 16}, int64 one = {1}> {
    next = Add(x, one)  y = Gather(table, next) }"""


def narrowed(text, x=IDS, opset=18, **options):
    """The result, which must give the very same for `x`, and its report."""
    before = model(text, opset, domains=["f"])
    subject = ir.from_proto(model(text, opset, domains=["f"]))
    options.setdefault("ranges", {"x": (-1_000_000, 1_000_000)})
    report = Pipeline(Options.of_call({"int32": True, **options})).run(subject)
    after = storage.to_proto(subject)
    onnx.checker.check_model(after, full_check=True)
    if "retype" not in options:
        for got, want in zip(run(after, {"x": x}), run(before, {"x": x}), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    return after, report


def wide(proto):
    """The operators of the main graph that read or give int64, but for Cast."""
    graph = onnx.shape_inference.infer_shapes(proto).graph
    infos = (*graph.input, *graph.output, *graph.value_info)
    names = {v.name for v in infos if v.type.tensor_type.elem_type == onnx.TensorProto.INT64}
    names |= {t.name for t in graph.initializer if t.data_type == onnx.TensorProto.INT64}
    return [n.op_type for n in graph.node if names & {*n.input, *n.output} and n.op_type != "Cast"]


def test_the_interface_stays_and_nothing_is_assumed():
    after, report = narrowed(EMBED, verify=True)
    assert op_types(after) == ["Cast", "Add", "Gather"] and not wide(after)
    assert not report.assumptions
    assert report.verification.verdict == "verified"


def test_retyped_ends_need_no_cast():
    text = "g (int64[N] x) => (int64[N] y) <int64 k = {3}> { y = Mul(x, k) }"
    after, _ = narrowed(text, retype={"x": "int32", "y": "int32"}, verify=True)
    assert op_types(after) == ["Mul"]
    np.testing.assert_array_equal(
        run(after, {"x": np.int32(IDS)})[0], np.int32(3 * IDS), strict=True
    )


def test_values_within_the_range_are_exact_and_others_are_refused():
    text = "g (int64[N] x) => (int64[N] y) <int64 k = {1000}> { a = Mul(x, k)  y = Sub(a, x) }"
    ranges = {"x": (-(2**21), 2**21)}
    assert not wide(narrowed(text, np.array([2**21, -(2**21)]), ranges=ranges)[0])
    with pytest.raises(onnx_rules.UsageError, match="outside its declared range"):
        narrowed(text, verify=True, inputs={"x": np.array([2**22])}, ranges=ranges)


@pytest.mark.parametrize(
    ("kind", "nodes", "x"),
    [
        ("int64", "h = Div(x, k)  y = Mod(h, k)", 1_700_000_000_000),  # a timestamp
        (
            "int32",
            "w = Cast<to = 7>(x)  p = Mul(w, k)  y = Div(p, k)",
            2_880_000,
        ),  # widened on purpose
        ("float", "w = Cast<to = 7>(x)  y = Add(w, k)", 3e12),
        ("int64", "c = Equal(x, k)  y = Cast<to = 7>(c)", 2**32 + 1000),  # a hash
    ],
)
def test_an_input_without_a_range_stays_wide_and_the_flag_is_named(kind, nodes, x):
    text = f"g ({kind}[N] x) => (int64[N] y) <int64 k = {{1000}}> {{ {nodes} }}"
    _, report = narrowed(text, np.array([x], kind.replace("float", "float32")), ranges={})
    assert "--range x=LOW:HIGH" in report.skipped[0].reason


def test_ids_that_index_a_table_need_no_range():
    text = """g (int64[N] x) => (float[N,1] y, int64[N] z) <float[4,1] table = {1, 2, 4, 8}> {
        y = Gather(table, x)  z = Add(x, x) }"""
    assert not wide(narrowed(text, ranges={})[0])


def test_a_missed_goal_names_the_range(tmp_path):
    (tmp_path / "b.rule").write_text("reject Add(a, b) when dtype(a) == int64")
    with pytest.raises(onnx_rules.GoalError, match="--range x=LOW:HIGH"):
        narrowed(EMBED, target=tmp_path / "b.rule", ranges={}, only=("remove_dead_code",))


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("y = Add(x, huge)", ["Add"]),
        ("y = Mul(x, x)", ["Mul"]),
        ("a = Mul(x, prime)  b = Mod(a, prime)  y = Sub(b, x)", ["Mul", "Mod"]),
        ("a = Mul(x, prime)  b = Div(a, prime)  y = Neg(b)", ["Mul", "Div"]),
        ("y = Pow(x, two)", ["Pow"]),
        ("c = Less(x, two)  y = Where(c, x, huge)", ["Where"]),
        (
            "s = Shape(x)  a = ConstantOfShape<value = int64[1] {5000000000}>(s)  y = Max(a, x)",
            None,
        ),
        ("a = Mul(x, prime)  b = Cast<to = 7>(a)  y = Abs(b)", ["Mul", "Abs"]),
    ],
)
def test_what_may_overflow_stays(nodes, left):
    constants = "<int64 huge = {5000000000}, int64 prime = {1000003}, int64 two = {2}>"
    after, report = narrowed(f"g (int64[N] x) => (int64[N] y) {constants} {{ {nodes} }}", LARGE)
    assert left is None or wide(after) == left
    assert any(skip.rule == "int32" for skip in report.skipped)


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [(1, END, 1), (-2, -END - 1, -1), (END, 0, -1), (2, END, -1), (2, 2**40, -1), (1, 4, END)],
)
def test_the_far_ends_of_a_slice_are_shortened(start, end, step):
    text = f"""g (float[N] x) => (float[?] y, int64[1] z)
        <int64[1] s = {{{start}}}, int64[1] e = {{{end}}}, int64[1] t = {{{step}}}> {{
        y = Slice(x, s, e, "", t)  n = Shape(x)  z = Max(n, e) }}"""
    after, _ = narrowed(text, np.float32(IDS))
    assert "Slice" in op_types(after) and "Slice" not in wide(after)


def test_sizes_on_their_way_to_reshape_get_no_cast():
    text = """g (float[N,M] x) => (float[M,N] y) <int64[2] order = {1, 0}> {
        s = Shape(x)  t = Gather(s, order)  y = Reshape(x, t) }"""
    after, _ = narrowed(text, np.ones((2, 3), np.float32))
    assert "Cast" not in op_types(after)


def test_positions_from_a_mask_and_a_range():
    text = """g (int64[N] x) => (int64[N] y) <int64 zero = {0}, int64 one = {1}> {
        c = Greater(x, zero)  m = Cast<to = 7>(c)  sums = CumSum(m, zero)  p = Mul(sums, m)
        n = Size(x)  r = Range(zero, n, one)  y = Add(p, r) }"""
    after, report = narrowed(text)
    assert wide(after) == ["Size", "Add"] and "--shape" in report.skipped[0].reason
    assert not wide(narrowed(text, shapes={"x": [4]})[0])


def test_a_range_up_to_a_known_size_loads():
    text = """g (int64[4] x) => (int64[?] y, int64[1] z) <int64 zero = {0}, int64 one = {1}> {
        s = Shape(x)  t = Add(s, s)  n = Squeeze(t)  r = Range(zero, n, one)  y = Neg(r)  z = Abs(s) }"""
    after, _ = narrowed(text, only=("remove_dead_code",))
    assert wide(after) == ["Shape", "Squeeze"]


def test_a_kernel_that_onnxruntime_lacks():
    text = """g (int64[N] x) => (int64[N,4] y) <int64 depth = {4}, int64[2] v = {0, 5}> {
        a = Abs(x)  y = OneHot(a, depth, v) }"""
    after, report = narrowed(text)
    assert wide(after) == ["OneHot"] and "has no kernel" in report.skipped[0].reason


@pytest.mark.parametrize(("step", "stays"), [("Add(s, s)", True), ("Max(s, x)", False)])
def test_a_loop_narrows_unless_what_it_carries_grows(step, stays):
    text = f"""g (int64[4] x) => (int64[4] y) <int64 n = {{40}}> {{ y = Loop(n, "", x) <body =
        b (int64 i, bool go, int64[4] s) => (bool on, int64[4] t) {{ on = Identity(go) t = {step} }}> }}"""
    after, _ = narrowed(text)
    assert ("Cast" not in operators(after)) == stays


def test_a_function_narrows_only_if_all_its_calls_fit():
    text = """g (int64[4] x) => (int64[4] y) <int64 k = {%d}> {
        a = f.Twice(x)  b = Add(a, k)  c = f.Flip(b)  y = f.Flip(c) }
    <domain: "f", opset_import: ["" : 18]> Twice (p) => (q) { q = Add(p, p) }
    <domain: "f", opset_import: ["" : 18]> Flip (p) => (q) { q = Neg(p) }"""
    assert not wide(narrowed(text % 5)[0])
    assert wide(narrowed(text % 2**40)[0]) == ["Add", "Flip", "Flip"]


def test_a_goal_is_kept_and_may_be_reached_by_it(tmp_path):
    assert "Cast" not in op_types(narrowed(EMBED, without="Cast")[0])
    (tmp_path / "a.rule").write_text("reject Add(a, b) when dtype(a) == int32")
    assert wide(narrowed(EMBED, target=tmp_path / "a.rule")[0]) == ["Add"]
    (tmp_path / "b.rule").write_text("reject v when dtype(v) == int64")
    unlowered = {"target": tmp_path / "b.rule", "only": ("remove_dead_code",)}
    with pytest.raises(onnx_rules.GoalError):
        narrowed(EMBED, int32=False, **unlowered)
    assert not wide(narrowed(EMBED, verify=True, **unlowered)[0])


def test_a_back_end_runs_the_narrowed_model(tmp_path):
    (tmp_path / "chip.py").write_text(
        "import onnx, onnxruntime\n"
        "def run(path, feeds):\n"
        "    assert all(t.data_type != 7 for t in onnx.load(path).graph.initializer)\n"
        "    return onnxruntime.InferenceSession(path).run(None, feeds)\n"
    )
    after, report = narrowed(EMBED, target=tmp_path / "chip.py", inputs={"x": IDS}, verify=True)
    assert report.target.ran_right and not report.target.learned and not wide(after)
