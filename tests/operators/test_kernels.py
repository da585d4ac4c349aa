"""Each kernel against onnxruntime, and what kernels must refuse."""

import math

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import support
from onnx import helper, numpy_helper

from onnx_rules.operators import RECORDS, record_of
from onnx_rules.operators.computation import evaluate

KERNELS = [name for name, record in RECORDS.items() if record.kernel]

pytestmark = pytest.mark.filterwarnings("error")


def f(*values):
    return np.array(values, np.float32)


def i(*values):
    return np.array(values, np.int64)


def case(operator, *inputs, opset=22, outputs=1, **attributes):
    # onnxruntime 1.23 stops at opset 23, and its Erf of NaN is 1.
    is_new = opset > 23 or (operator == "Erf" and np.isnan(inputs[0]).any())
    marks = [pytest.mark.newest] * bool(is_new)
    values = operator, opset, inputs, attributes, outputs
    return pytest.param(*values, id=f"{operator}-{opset}", marks=marks)


X = np.random.default_rng(0).standard_normal((2, 3, 4)).astype(np.float32)
REALS = f(-100, -2.5, -1, -0.5, 0, 0.3, 0.5, 1, 1.5, 100)
SPECIAL = f(-np.inf, np.inf, np.nan, 1)
INTS, DIVISORS = i(-7, -1, 0, 7, 9), i(2, -2).reshape(2, 1)
BOOLS = np.array([True, False])
UNARY = """Exp Log Sqrt Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh Acosh Atanh Reciprocal Erf
    Gelu Sigmoid Softplus Softsign Mish HardSigmoid HardSwish LeakyRelu ThresholdedRelu Elu Celu
    Selu Shrink Neg Abs Sign Floor Ceil Round Relu Identity Softmax LogSoftmax"""
BINARY = "Add Sub Mul Div Min Max Equal Less LessOrEqual Greater GreaterOrEqual"
REDUCTIONS = [name for name in KERNELS if name.startswith("Reduce")]
SEVEN = numpy_helper.from_array(i(7))
IMAGE = np.random.default_rng(1).standard_normal((1, 2, 5, 6)).astype(np.float32)
AGREED = [
    *(
        case("Resize", IMAGE, None, *target, mode=mode, coordinate_transformation_mode=places)
        for target in ([f(1, 1, 2, 0.5)], [None, i(1, 2, 8, 4)])
        for mode in ("nearest", "linear", "cubic")
        for places in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    ),
    *(
        case("Resize", IMAGE, None, f(1.7, 2), axes=[2, 3], nearest_mode=rounding)
        for rounding in ("round_prefer_ceil", "floor", "ceil")
    ),
    case("Resize", IMAGE, f(), f(1, 1, 0.7, 1.3), mode="cubic", cubic_coeff_a=-0.5, opset=11),
    case("Einsum", X, X[0], equation="bij, kj -> bki"),
    case("Einsum", X[0, 0], X[1, 0], equation="i,j->ij"),
    case("LayerNormalization", X, X[0, 0], X[1, 1]),
    case("LayerNormalization", X, X[0], axis=1, epsilon=0.1),
    *(case(op, REALS) for op in UNARY.split()),
    *(case(op, SPECIAL) for op in ("Exp", "Tanh", "Relu", "Sigmoid", "Erf", "IsNaN", "IsInf")),
    *(case(op, REALS, SPECIAL[:, None]) for op in (*BINARY.split(), "Sum", "Mean", "Pow")),
    *(case(op, INTS, DIVISORS) for op in (*BINARY.split(), "Mod")),
    *(case(f"Bitwise{op}", INTS, DIVISORS) for op in ("And", "Or", "Xor")),
    *(case(op, BOOLS, BOOLS[:, None]) for op in ("And", "Or", "Xor")),
    *(case(op, abs(X), i(0, -1), keepdims=0) for op in REDUCTIONS),
    *(case(op, abs(X), axes=[1], opset=11) for op in REDUCTIONS),
    *(case(f"Reduce{op}", INTS) for op in ("Sum", "Prod", "Mean", "Max", "L1")),
    *(case("Cast", REALS, to=to) for to in (3, 6, 7, 9, 10, 11)),
    *(case("Cast", INTS * 100, to=to) for to in (1, 2, 3, 9, 10)),
    *(case("Pad", X, i(0, 1, 2, 1, 0, 1), mode=mode) for mode in ("edge", "reflect", "wrap")),
    *(case("ScatterND", X[0], i([1], [1]), X[1, :2], reduction=r) for r in ("add", "max")),
    *(
        case("DepthToSpace", np.resize(X, (1, 8, 1, 3)), blocksize=2, mode=m)
        for m in ("DCR", "CRD")
    ),
    case("SpaceToDepth", X.reshape(1, 3, 2, 4), blocksize=2),
    case("Add", X.astype(np.float16), X[0].astype(np.float16)),
    case("Gelu", REALS, approximate="tanh"),
    case("Swish", REALS, alpha=0.5, opset=24),
    case("Softmax", X, opset=11),
    case("IsInf", SPECIAL, detect_negative=0),
    case("Not", BOOLS),
    case("BitwiseNot", INTS),
    case("BitShift", np.uint8([200, 1]), np.uint8([1, 7]), direction="LEFT"),
    case("Mod", INTS, DIVISORS, fmod=1),
    case("Mod", REALS, f(-0.7), fmod=1),
    case("Pow", INTS, i(3)),
    case("PRelu", X, X[0, 0]),
    case("Where", BOOLS[:, None], INTS, DIVISORS),
    case("Clip", REALS, None, np.float32(1)),
    case("Clip", REALS, np.float32(2), np.float32(1)),
    case("Clip", REALS, min=-1.0, opset=7),
    case("CastLike", REALS, INTS),
    case("ReduceSum", X, i(), noop_with_empty_axes=1),
    case("ArgMax", i([1, 3, 3], [2, 2, 0]), axis=1, select_last_index=1),
    case("ArgMin", X, keepdims=0),
    case("CumSum", X, np.int64(-2), exclusive=1, reverse=1),
    case("CumProd", X, np.int64(1), exclusive=1, opset=26),
    case("MatMul", X, X[0, 0]),
    case("MatMul", INTS, INTS),
    case("Gemm", X[0], X[1], X[0, 0], transA=1, alpha=0.5, beta=2.0),
    case("Shape", X, start=-2),
    case("Size", X),
    case("Reshape", X, i(0, -1)),
    case("Reshape", X[:0], i(3, 0), allowzero=1),
    case("Flatten", X, axis=-1),
    case("Squeeze", X[:1, :1]),
    case("Squeeze", X[:1, :1], axes=[1], opset=11),
    case("Unsqueeze", X, i(-1, 0)),
    case("Transpose", X, perm=[1, 2, 0]),
    case("Concat", X, X[:, :1], axis=-2),
    case("Split", INTS, num_outputs=2, outputs=2),
    case("Split", X, split=[1, 3], axis=2, opset=11, outputs=2),
    case("Slice", X, i(-100, 9), i(-200, -(2**63)), i(1, 2), i(-1, -2)),
    case("Slice", X, starts=[1], ends=[2**62], opset=9),
    case("Gather", X, i([-1, 0]), axis=1),
    case("GatherElements", X[0], i([-1, 0]), axis=1),
    case("GatherND", X, i([[1]], [[-1]]), batch_dims=1),
    case("ScatterND", X, i([1, -1]), X[0, :1]),
    case("ScatterElements", X[0], i([2, 0]), f([5, 6]), axis=1),
    case("Pad", X, i(-1, 2), np.float32(3), i(-1)),
    case("Pad", X[0], pads=[1, 0, 0, 2], value=1.5, opset=7),
    case("Tile", X, i(2, 0, 1)),
    case("Tile", X, i(2, 1, 3)),
    case("Expand", X[:, :1], i(2, 1, 3, 1)),
    case("Trilu", X, np.int64(-1), upper=0),
    case("Compress", X, BOOLS, axis=1),
    case("NonZero", X > 0),
    case("ConstantOfShape", i(2, 1), value=SEVEN),
    case("ConstantOfShape", i()),
    case("EyeLike", X[0], k=1, dtype=7),
    case("Range", *i(10, -3, -4)),
    case("Range", *f(0.5, 3, 0.25)),
    case("OneHot", i([-1, 0], [5, 1]), np.int64(3), f(2, 7), axis=1),
]
REFUSED = [
    case("Conv", X, X),
    case("Add", X, X, opset=30),
    case("Add", X, REALS),
    case("Add", REALS[:5], INTS),
    case("Add", X, None),
    case("Gelu", X, opset=13),
    case("ReduceSum", X, axes=[0], opset=13),
    case("Resize", IMAGE, None, f(1, 1, 1.1, 1)),
    case("Resize", IMAGE, None, f(1, 1, 0.5, 0.5), mode="linear", antialias=1),
    case("Resize", IMAGE, None, f(1, 1, 1e6, 1e6)),
    case("Einsum", X, X, equation="...i,...i"),
    case("LayerNormalization", X, X[0, 0], outputs=3),
    case("Div", INTS, INTS),
    case("Div", i(-(2**63)), i(-1)),
    case("Mod", INTS, i(0)),
    case("Pow", INTS, i(-1)),
    case("Pow", INTS, i(40)),
    case("Cast", SPECIAL, to=7),
    case("Cast", f(2**63), to=7),
    case("Cast", f(-1), to=2),
    case("Cast", X, to=8),
    case("Cast", X, to=19),
    case("ReduceMax", SPECIAL),
    case("Gather", X, i(2)),
    case("Reshape", X, i(-2, 2)),
    case("ScatterND", X[0], i([1], [-2]), X[1, :2]),
    case("Range", *i(0, 5, 0)),
    case("Range", *i(0, 10**12, 1)),
    case("Expand", X, i(10**12, 1, 1, 1)),
    case("Tile", X, i(10**12, 1, 1)),
    case("Pad", INTS, i(10**12, 0)),
    case("ConstantOfShape", i(10**6, 10**6)),
    case("OneHot", INTS, np.int64(10**12), f(0, 1)),
]
FIELDS = ("operator", "opset", "inputs", "attributes", "outputs")


def on_runtime(operator, opset, inputs, attributes, outputs):
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    feed = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    node = helper.make_node(operator, names, [f"y{k}" for k in range(outputs)], **attributes)
    formals = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    graph = helper.make_graph(
        [node], "g", formals, [onnx.ValueInfoProto(name=y) for y in node.output]
    )
    opsets = [helper.make_opsetid("", opset)]
    return support.run(helper.make_model(graph, opset_imports=opsets, ir_version=10), feed)


@pytest.mark.parametrize(FIELDS, AGREED)
def test_agrees_with_onnxruntime(operator, opset, inputs, attributes, outputs):
    plain = {k: numpy_helper.to_array(v) if v is SEVEN else v for k, v in attributes.items()}
    results = evaluate(operator, opset, inputs, plain, outputs)
    expected = on_runtime(operator, opset, inputs, attributes, outputs)
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


# onnxruntime does not load the opset that brought these.
NEWEST = {"Expm1": math.expm1, "Log1p": math.log1p}


@pytest.mark.parametrize("operator", NEWEST)
def test_agrees_with_python(operator):
    x = f(-0.9, -1e-10, 0, 1e-20, 0.5, 30)
    expected = f(*map(NEWEST[operator], x.tolist()))
    np.testing.assert_array_equal(evaluate(operator, 29, [x], {})[0], expected, strict=True)


def test_every_kernel_is_compared():
    assert {param.values[0] for param in AGREED} | set(NEWEST) == set(KERNELS)
    assert record_of("Add").kernel and not record_of("RandomNormal").kernel


@pytest.mark.parametrize(FIELDS, REFUSED)
def test_refuses(operator, opset, inputs, attributes, outputs):
    assert evaluate(operator, opset, inputs, attributes, outputs) is None


def test_the_limit_is_inclusive():
    assert evaluate("Neg", 18, [X], {}, max_elements=X.size) is not None
    assert evaluate("Neg", 18, [X], {}, max_elements=X.size - 1) is None


def test_casts_a_tensor_as_read_from_a_file():
    stored = ir.from_proto(numpy_helper.from_array(f(1.5, -2))).numpy()
    assert evaluate("Cast", 18, [stored], {"to": 7})[0].tolist() == [1, -2]
