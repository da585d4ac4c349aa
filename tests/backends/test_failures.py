"""Why a model does not load is told by the type of the error, and not by its words."""

import onnx
import pytest

from onnx_rules.backends.failures import MissingKernel
from onnx_rules.backends.runtime import CannotRun, InvalidModel, NotKnown, Provider

FUNCTION = '<domain: "my", opset_import: ["" : 18, "my" : 1]> F(a) => (b) { b = my.Unknown(a) }'
BRANCHES = """c = Constant<value = bool {1}>()
    y = If(c) <then_branch = t() => (float[2] a) { a = my.Unknown(x) },
               else_branch = e() => (float[2] b) { b = Neg(x) }>"""
MISFIT = "y = Transpose<perm = [3, 1]>(x)"


def model(nodes, ir_version=8, opset=18, microsoft=1):
    opsets = f'"" : {opset}, "my" : 1, "com.microsoft" : {microsoft}'
    header = f"<ir_version: {ir_version}, opset_import: [{opsets}]>"
    return onnx.parser.parse_model(f"{header} g(float[2] x) => (y) {{ {nodes} }} {FUNCTION}")


@pytest.mark.parametrize(
    ("proto", "failure", "reason"),
    [
        (model("y = Relu(x)", opset=999), NotKnown, "opset 999 is too new"),
        (model("y = Relu(x)", microsoft=9), NotKnown, "opset 9 of com.microsoft is too new"),
        (model("y = Relu(x)", ir_version=999), NotKnown, "IR version 999 is too new"),
        (model("y = my.Unknown(x)"), NotKnown, "my.Unknown"),
        (model("y = com.microsoft.Unknown(x)"), NotKnown, "com.microsoft.Unknown"),
        (model("y = my.F(x)"), NotKnown, "my.Unknown"),
        (model(BRANCHES), NotKnown, "my.Unknown"),
        (model("y = Relu(x, x)"), InvalidModel, "Relu"),
        (model("y = Gelu(x)"), InvalidModel, "Gelu"),
        # Neither the function that nothing calls nor an operator that is known excuses a fault.
        (model(MISFIT), CannotRun, "Transpose"),
        (model(f"g = com.microsoft.Gelu(x)  {MISFIT}"), CannotRun, "Transpose"),
        (model("d = Cast<to = 11>(x)  y = Erf(d)"), MissingKernel, "Erf"),
    ],
)
@pytest.mark.parametrize("as_file", [False, True])
def test_a_refusal_has_its_type(proto, failure, reason, as_file, tmp_path):
    onnx.save(proto, path := tmp_path / "model.onnx")
    with pytest.raises(CannotRun, match=reason) as caught:
        Provider.open("cpu").session(path if as_file else proto)
    assert caught.type is failure
