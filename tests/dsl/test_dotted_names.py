"""`x.shape` is a name and no attribute access, so it is refused wherever no name can be meant."""

import re

import pytest
from click.testing import CliRunner
from support import model, op_types, rewritten

import onnx_rules
from onnx_rules.cli import cli

CUSTOM = 'g (float[2] x) => (float[2] y) { t = x.size<label = "x.shape">(x) y = Abs(t) }'


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("Abs(x) => x when x.shape[0] != 4", "write shape(x)"),
        ("Abs(x) => x when x.Shape != [4]", "write shape(x)"),
        ("Abs(x) => x when len(x.shape) > 2", "write shape(x)"),
        ("Abs(x) => x when x.dtype != float16", "write dtype(x)"),
        ('Abs(x) => x when x.dtype != "float16"', "write dtype(x)"),
        ("Abs(x) => x when x.ndim == 2", "write rank(x)"),
        ("Abs(x) => x when x.dim() == 2", "write rank(x)"),
        ("Abs(x) => x when x.size", "write size(x)"),
        ('Abs(x) => x when x.op_type != "Relu"', "write operator(x)"),
        ("Abs(x) => x when not x.is_sparse", "a built-in function"),
        ("Abs(x) => x when shape(x)[0] != w.size", "write size(w)"),
        ("Abs(x) => x when cfg.widths[0] != 4", "a built-in function"),
        ("Abs(x) => x when n != [4] where n = x.shape", "write shape(x)"),
        ("Abs(x) => x assumes x.size != 0", "write size(x)"),
        ("Abs(x) => x if x.shape else -x", "write shape(x)"),
        ("x * c => x when c != math.pi", "write pi"),
        ("a + b => a when a.shape != b.shape", "write shape(b)"),
        ("Sum(*xs) => xs[0] when all(v.shape != [1] for v in xs)", "write shape(v)"),
        ("def wide(v) = v.shape[-1] != 1\nAbs(x) => x when wide(x)", "write shape(v)"),
        ("def count(s) = len(s)\nAbs(x) => x * count(x.shape)", "write shape(x)"),
        ("Abs(x) => Reshape(x, x.shape)", "write shape(x)"),
        ("Abs(x) => Softmax(x, axis=x.ndim - 1)", "write rank(x)"),
        ("Abs(x) => MatMul(x, x.T)", "write Transpose(x)"),
        ("Reshape(x, x.shape) => x", "write shape(x)"),
        ("reject Abs(x) when x.shape[0] != 4", "write shape(x)"),
        ("op my.Op(x) -> y\n    when x.ndim != 2", "write rank(x)"),
    ],
)
def test_attribute_access_is_refused_with_the_spelling_here(text, advice):
    with pytest.raises(onnx_rules.RuleError, match=re.escape(advice)):
        onnx_rules.parse(text)


@pytest.mark.parametrize(
    "rule",
    [
        "Abs(x) => Relu(x) when operator(x) == x.size",
        "Abs(x) => Relu(x) when operator(x) in [x.size, com.microsoft.Gelu]",
        "Abs(x) => Relu(x) when len(upstream(x, x.size)) == 1",
        "Abs(t) => Relu(t) where t = Op(x, **_) when Op == x.size for Op in (x.size, x.shape)",
        "Abs(t) => Relu(t) where t = x.size(x, label=x.shape)",
        "Abs(t) => Relu(t) where t = x.size(_, label=text) when text == x.shape",
        'Abs(t) => Relu(t) where t = x.size(x, label=text) when text == "x.shape"',
        "op x.size(x, label: string) -> y\n"
        "Abs(t) => Relu(t) where t = x.size(x, label) when label == x.shape",
    ],
)
def test_a_dotted_name_still_names_an_operator_or_a_text(rule):
    after = rewritten(CUSTOM, rule, compare=False, domains=["x"])
    assert op_types(after) == ["size", "Relu"]


@pytest.mark.parametrize(
    "rule",
    [
        "Abs(x) => my.Op(x, label=x.shape)",
        "Abs(x) => my.Op(x, label=text) where text = x.shape",
        "def tagged(v, text) = my.Op(v, label=text)\nAbs(x) => Relu(tagged(x, x.shape))",
    ],
)
def test_a_dotted_name_still_becomes_an_attributes_text(rule):
    after = rewritten("g (float[2] x) => (float[2] y) { y = Abs(x) }", rule, compare=False)
    assert after.graph.node[0].attribute[0].s == b"x.shape"


def test_append_reads_a_tensor_of_that_name_or_else_gives_the_spelling():
    plain = model("g (float[2] x) => (float[2] y) { t = Neg(x) y = Abs(t) }")
    with pytest.raises(onnx_rules.RewriteError, match=r"write shape\(x\)"):
        onnx_rules.rewrite(plain, append="z = y * x.shape[0]")
    plain.graph.node[0].output[0] = plain.graph.node[1].input[0] = "x.shape"
    after = onnx_rules.rewrite(plain, append="z = Relu(x.shape)")
    assert [n.input for n in after.graph.node if n.op_type == "Relu"] == [["x.shape"]]


def test_find_refuses_it_too(tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(model("g (float[2] x) => (float[2] y) { y = Abs(x) }").SerializeToString())
    done = CliRunner().invoke(cli, ["find", "Abs(x) when x.shape[0] != 2", str(path)])
    assert done.exit_code == 2 and "write shape(x)" in done.output
