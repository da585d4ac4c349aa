import subprocess
import sys

import onnx_ir as ir
import pytest
from support import model, op_types

import onnx_rules

TEXT = "g (float[2,3] x) => (float[2,3] y) { i = Identity(x) y = Softmax(i) }"


def test_a_proto_stays_as_it_was_and_results_repeat(capsys):
    before = model(TEXT)
    data = before.SerializeToString()
    first, second = (
        onnx_rules.rewrite(before, ["simplify", onnx_rules.load("lower/softmax")]) for _ in "ab"
    )
    assert before.SerializeToString() == data
    assert first.SerializeToString() == second.SerializeToString()
    assert op_types(first) == ["ReduceMax", "Sub", "Exp", "ReduceSum", "Div"]
    assert capsys.readouterr() == ("", "")


def test_an_ir_model_is_changed_in_place_and_simplify_is_the_default():
    subject = ir.from_proto(model(TEXT))
    assert onnx_rules.rewrite(subject) is subject
    assert [node.op_type for node in subject.graph] == ["Softmax"]


def test_an_ir_model_that_misses_its_goal_is_as_it_was():
    subject = ir.from_proto(model(TEXT))
    before = ir.to_proto(subject)
    with pytest.raises(onnx_rules.GoalError):
        onnx_rules.rewrite(subject, "simplify", without=["Softmax", "Exp", "Pow"], opset=11)
    assert ir.to_proto(subject) == before


def test_rules_as_a_pass():
    lowering = onnx_rules.RewritePass(onnx_rules.load("lower/softmax"))
    result = ir.passes.Sequential(lowering)(ir.from_proto(model(TEXT)))
    assert result.modified and lowering.report.fired == {"softmax": 1}
    assert not lowering(result.model).modified


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: onnx_rules.rewrite("model.onnx"), "rewrite_files"),
        (lambda: onnx_rules.rewrite(model(TEXT), "lower/softmx"), "did you mean lower/softmax"),
        (lambda: onnx_rules.rewrite(model(TEXT), "Abs(x) => x"), "onnx_rules.parse"),
        (lambda: onnx_rules.rewrite(model(TEXT), provider="cuda"), "need verify=True"),
        (lambda: onnx_rules.rewrite(model(TEXT), 3), "not a int"),
        (lambda: onnx_rules.load("simplify").apply(model(TEXT)), "takes an onnx_ir.Model"),
    ],
)
def test_a_wrong_call_says_what_would_be_right(call, message):
    with pytest.raises(onnx_rules.UsageError, match=message):
        call()


def test_every_public_name_exists():
    assert all(getattr(onnx_rules, name) for name in onnx_rules.__all__)


def test_onnxscript_and_onnxruntime_wait_until_they_are_needed():
    code = f"""
import sys, onnx, onnx_rules
header = '<ir_version: 10, opset_import: ["" : 18]>'
onnx_rules.rewrite(onnx.parser.parse_model(header + {TEXT!r}), ["simplify", "fuse"], without="Softmax")
print(*sorted({{"onnxscript", "onnxruntime", "z3"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == ""
