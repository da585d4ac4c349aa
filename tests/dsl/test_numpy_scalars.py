"""A NumPy scalar from a Python function keeps its type wherever the operator leaves a choice."""

import numpy as np
import pytest
from support import model, run

import onnx_rules

X = np.array([-2.25, 2.25], np.float32)


@pytest.fixture
def result_of(tmp_path):
    def apply(python, replacement):
        header = "import numpy as np\nfrom onnx_rules import builds_nodes\n"
        (tmp_path / "f.py").write_text(header + python)
        (tmp_path / "f.rule").write_text(f'from "f.py" import f\nRelu(x) => {replacement}')
        before = model("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset=21)
        after = onnx_rules.rewrite(before, onnx_rules.load(tmp_path / "f.rule"))
        return run(after, {"x": X})[0].tolist()

    return apply


@pytest.mark.parametrize(
    "zero", ["np.int8(0)", "np.array(0, np.int8)", "[np.int8(0)]", "[np.array(0, np.int8)]"]
)
@pytest.mark.parametrize("again", [", z", ""])
def test_a_zero_point_given_to_op_stays_signed(result_of, zero, again):
    body = f"op.DequantizeLinear(op.QuantizeLinear(x, s, z), s{again})"
    python = f"f = builds_nodes(lambda op, x, s=np.float32(0.75), z={zero}: {body})"
    assert result_of(python, "f(x)") == [-2.25, 2.25]


@pytest.mark.parametrize(
    ("returned", "zero"),
    [
        ("np.int8(0)", "f()"),
        ("np.int8(1)", "f() - 1"),
        ("(np.float32(1), np.int8(0))", "f()[1]"),
        ("[np.int8(0)]", "f()"),
        ("np.int8(0) if given is None else given * np.int8(given.dtype == np.int8)", "f(f())"),
        ("np.int8(5)", "Cast(0, to=dtype(f()))"),
    ],
)
def test_a_zero_point_that_is_returned_stays_signed(result_of, returned, zero):
    replacement = f"DequantizeLinear(QuantizeLinear(x, 0.75, {zero}), 0.75)"
    assert result_of(f"def f(given=None): return {returned}", replacement) == [-2.25, 2.25]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("op.Cast(op.CastLike(x, np.int32(0)), to=1)", [-2, 2]),
        ("op.Cast(op.Div(op.ConstantOfShape([2], value=np.float16(1)), 4), to=1)", [0.25, 0.25]),
        ("op.Mul(x, 1 / np.sqrt(4))", [-1.125, 1.125]),
        ("op.Mul(x, op.Sqrt(np.float64(4)))", [-4.5, 4.5]),
        ("op.Add(x, np.prod([1, 2]))", [-0.25, 4.25]),
        ("op.Concat(op.Reshape(x, [np.int32(2)]), axis=np.int8(0))", [-2.25, 2.25]),
    ],
)
def test_a_scalar_yields_only_to_a_type_that_the_operator_demands(result_of, body, expected):
    assert result_of(f"f = builds_nodes(lambda op, x: {body})", "f(x)") == expected


def test_a_returned_scalar_is_still_a_number(result_of):
    replacement = "x * len(range(f())) * (f() / 2) when f() == 3 and [1, 2, 3, 4][f()] == 4"
    assert result_of("def f(): return np.int64(3)", replacement) == [-10.125, 10.125]
