"""Inferred facts against real runs, with every symbol taking 0, 1 and larger sizes."""

import contextlib
import itertools
import random
import re
import runpy
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import support
from onnx.backend.test.case.node import collect_testcases
from onnxruntime.capi import onnxruntime_pybind11_state as state

CHECK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "shapes.py"))
REFUSALS = (
    state.Fail,
    state.InvalidArgument,
    state.InvalidGraph,
    state.NotImplemented,
    state.RuntimeException,
)
HEADER = """
g (float[N, M] x, float[K] v, float[N, 1, M] image, bool flag) => (y)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] minus = {-1},
 int64[1] far = {9223372036854775807}, int64[1] back = {-9223372036854775807},
 int64 s0 = {0}, int64 s1 = {1}, int64 s2 = {2}, float[1, 1, 3] w = {1, 2, 3}, bool yes = {1},
 float[3] up = {1, 1, 2}, float[3] down = {1, 1, 0.5}>
{ s = Shape(x) n = Gather(s, zero) m = Gather(s, one) k = Shape(v) count = Size(v)
"""
LOOP = """y, z = Loop(count, yes, x) <body = b (int64 i, bool c, a) => (d, r, float[?, ?] e) {
    d = Identity(c) e = Identity(x) r = %s }>"""
UNDEFINED_IF_M_IS_0 = "t = Concat<axis = 0>(m, minus) y = Reshape<allowzero = 1>(x, t)"
# The body, and the shape that it must give `y`; `?` is any unknown.
CASES = {
    "y = Add(x, v)": "N, broadcast(M, K)",
    "y = MatMul(x, v)": "N",
    "y = Flatten<axis = 0>(x)": "1, M*N",
    "y = Reshape(x, minus)": "M*N",
    "t = Concat<axis = 0>(zero, minus) y = Reshape(image, t)": "N, M",
    UNDEFINED_IF_M_IS_0: "M, N",
    "t = Concat<axis = 0>(m, n) y = Reshape(x, t)": "nonzero_or(M, N), nonzero_or(N, M)",
    "t = Concat<axis = 0>(m, n) y = Reshape<allowzero = 1>(x, t)": "M, N",
    "t = Concat<axis = 0>(n, m, minus) y = Reshape(x, t)": "N, M, 1",
    "t = Concat<axis = 0>(n, m, one) y = Reshape(x, t)": "N, M, 1",
    "t = Sub(k, one) y = Reshape(v, t)": "K",
    "y = Slice(x, one, far)": "max(0, N - 1), M",
    "y = Slice(x, zero, minus, one)": "N, max(0, M - 1)",
    "y = Slice(x, minus, far)": "min(1, N), M",
    "y = Slice(x, zero, k)": "min(N, K), M",
    "t = Neg(k) y = Slice(x, t, far)": "?, M",
    "t = Sub(n, one) y = Slice(x, t, far)": None,
    "t = Sub(n, two) y = Slice(x, zero, t)": None,
    "y = Slice(x, zero, far, zero, two)": "floordiv(N + 1, 2), M",
    "y = Slice(x, minus, back, zero, minus)": "N, M",
    "t = Slice(v, zero, two) y = Add(t, v)": "K",
    "y = Range(s1, count, s2)": "floordiv(K, 2)",
    "f = Constant<value_float = 0.0>() t = CastLike(f, count) y = Range(t, count, s1)": "K",
    "t = Concat<axis = 0>(n, minus) e = Equal(t, minus) u = Where(e, one, t) y = Expand(v, u)": (
        "N, K"
    ),
    "t = Cast<to = 6>(s) u = Cast<to = 7>(t) y = ConstantOfShape(u)": "N, M",
    "t = ReduceProd(s) y = ConstantOfShape(t)": "M*N",
    "t = Sub(n, k) u = Div(t, two) r = Mod(t, two) a = Abs(t) y = Greater(a, minus)": "1",
    "t = Concat<axis = 0>(k, one) y = Pad(v, t)": "2*K + 1",
    "y = Tile(x, s)": "N*N, M*M",
    "y, z = Split<num_outputs = 2>(v)": "floordiv(K + 1, 2)",
    "y = ReduceSum<keepdims = 0>(x, minus)": None,
    "y = ReduceMax(x, minus)": "N, 1",
    "y = ArgMax<axis = -1, keepdims = 0>(x)": "N",
    "y = Conv<strides = [2], pads = [1, 1]>(image, w)": "N, 1, floordiv(M + 1, 2)",
    "y = Conv<strides = [2]>(image, w)": "N, 1, floordiv(M + 1, 2) - 1",
    'y = Conv<strides = [2], auto_pad = "SAME_UPPER">(image, w)': "N, 1, floordiv(M + 1, 2)",
    "y = ConvTranspose<strides = [2]>(image, w)": "N, 1, 2*M + 1",
    "y = MaxPool<kernel_shape = [2], strides = [2]>(image)": None,
    "y = MaxPool<kernel_shape = [3], strides = [2], pads = [1, 1]>(image)": None,
    "y = AveragePool<kernel_shape = [3], strides = [2]>(image)": None,
    "y = MaxPool<kernel_shape = [3], strides = [2], ceil_mode = 1>(image)": None,
    "y = MaxPool<kernel_shape = [2], strides = [3], pads = [1, 1], ceil_mode = 1>(image)": None,
    "y = AveragePool<kernel_shape = [9], strides = [7], ceil_mode = 1>(image)": None,
    'y = Resize(image, "", up)': "N, 1, 2*M",
    'y = Resize(image, "", down)': "N, 1, floordiv(M, 2)",
    'y = Einsum<equation = "ij,k">(x, v)': "N, M, K",
    "q = SplitToSequence<axis = 1>(image) y = SequenceAt(q, s0)": "N, 1, M",
    "y = If(flag) <then_branch = t () => (a) { a = Concat<axis = 0>(x, x) },"
    " else_branch = e () => (b) { b = Neg(x) }>": "?, M",
    "y = If(yes) <then_branch = t () => (a) { a = Neg(v) },"
    " else_branch = e () => (b) { b = Neg(x) }>": "K",
    LOOP % "Neg(a)": "N, M",
    LOOP % "Concat<axis = 0>(a, a)": "?, M",
    LOOP % "Transpose(a)": "?, ?",
    "y = Scan(x) <num_scan_inputs = 1, body = b (r) => (o) { o = Neg(r) }>": "N, M",
}


def unordered(text):
    """The order of a symmetric function's operands is not fixed."""
    symmetric = r"(min|max|broadcast)\((.*?)\)"
    return re.sub(symmetric, lambda found: f"{found[1]}{sorted(found[2].split(', '))}", text)


def runs_of(proto, least_m=0):
    """All values of each run that does not fail."""
    try:
        observe = CHECK["observer"](proto)
    except REFUSALS:
        return
    for n, m, k in itertools.product((0, 1, 2, 5), (0, 1, 2, 3, 6)[least_m:], (0, 1, 2, 3)):
        shapes = {"x": (n, m), "v": (k,), "image": (n, 1, m)}
        feed = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
        with contextlib.suppress(*REFUSALS):
            yield observe(feed | {"flag": np.array(k > 1)})


@pytest.mark.parametrize("body", CASES)
def test_facts_hold_at_every_size(body):
    proto = support.model(HEADER + body + "}")
    facts = CHECK["infer"](ir.from_proto(proto))
    # ONNX forbids a -1 beside a 0, and `Facts` says that it claims nothing there.
    runs = list(runs_of(proto, least_m=int(body == UNDEFINED_IF_M_IS_0)))
    assert runs
    for run in runs:
        assert list(CHECK["falsehoods"](facts, run)) == [], (run["s"], run["k"])
    if CASES[body] is not None:
        shown = ["?" if str(dim)[0] == "?" else str(dim) for dim in facts["y"].shape]
        assert unordered(", ".join(shown)) == unordered(CASES[body])


def test_the_check_refutes_false_facts():
    facts = CHECK["infer"](ir.from_proto(support.model(HEADER + "y = Reshape(x, minus) }")))
    run = {"x": np.ones((2, 3), "f"), "y": np.ones(5, "f"), "s": np.array([2, 4]), "v": np.ones(1)}
    assert sorted(line[0] for line in CHECK["falsehoods"](facts, run)) == ["s", "v", "y"]


def variants(case):
    """The case with its integer inputs constant, and its other inputs' sizes fixed or named."""
    for symbolic in (False, True):
        proto = onnx.ModelProto()
        proto.CopyFrom(case.model)
        del proto.graph.input[:], proto.graph.output[:]
        feed = {}
        for value, data in zip(case.model.graph.input, case.data_sets[0][0], strict=True):
            if data.dtype == np.int64:
                proto.graph.initializer.append(onnx.numpy_helper.from_array(data, value.name))
                continue
            feed[value.name] = np.asarray(data)
            proto.graph.input.append(value)
            for axis, dim in enumerate(proto.graph.input[-1].type.tensor_type.shape.dim):
                if symbolic:
                    dim.dim_param = f"{value.name}_{axis}"
        proto.ir_version = max(proto.ir_version, 4)
        yield proto, feed


def test_facts_hold_on_onnx_node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    checked, false = 0, []
    for case in cases:
        inputs, outputs = case.data_sets[0]
        if not all(isinstance(x, np.ndarray | np.generic) for x in (*inputs, *outputs)):
            continue
        if len(case.model.graph.node) > 1:
            continue
        for proto, feed in variants(case):
            run = feed | dict(zip((v.name for v in case.model.graph.output), outputs, strict=True))
            run = {name: np.asarray(data) for name, data in run.items()}
            facts = CHECK["infer"](ir.from_proto(proto))
            false += [(case.name, line) for line in CHECK["falsehoods"](facts, run)]
            checked += all(facts[name].shape is not None for name in run)
    assert false == []
    assert checked > 2000


def test_random_slices_and_reshapes():
    rng, runs = random.Random(0), 0
    prelude = "less = Sub(k, one) neg = Neg(k) twice = Add(n, n) all = Mul(n, m) far_in = Neg(two) "
    indices = "zero one two minus far back n m k less neg far_in".split()
    sizes = "zero one two n m k less twice all".split()
    for _ in range(150):
        start, end = rng.choices(indices, k=2)
        step = rng.choice(["one", "one", "two", "minus"])
        target = ", ".join(rng.choices(sizes, k=rng.randint(1, 3)))
        for body in (
            f"y = Slice(x, {start}, {end}, zero, {step})",
            f"t = Concat<axis = 0>({target}) y = Reshape(x, t)",
        ):
            proto = support.model(HEADER + prelude + body + "}")
            facts = CHECK["infer"](ir.from_proto(proto))
            for run in runs_of(proto):
                runs += 1
                assert list(CHECK["falsehoods"](facts, run)) == [], (body, run["s"], run["k"])
    assert runs > 10_000
