"""Layout, includes, imports, and files as people save them."""

import numpy as np
import onnx
import pytest
from support import assert_equivalent, model, op_types, operators

import onnx_rules

ABS = "g (float[2,3] x) => (float[2,3] y) { y = Abs(x) }"
RULES = """
# The first line.
# The second.
rule absolute:
    Abs(x)
=> Max(x,
-x)  # a remark (
where unused = 1

when rank(x) == 2

# Not documentation.

Neg(x) => 0 - x
"""


def test_items_names_and_documentation(tmp_path):
    (tmp_path / "my.rule").write_text(RULES)
    first, second = onnx_rules.load(tmp_path / "my.rule").describe()
    assert (first.name, first.doc) == ("absolute", "The first line.\nThe second.")
    assert (second.name, second.doc) == ("my.rule:14", "")


@pytest.mark.parametrize(
    "data",
    [
        RULES.encode("utf-8-sig"),
        RULES.encode("utf-16"),
        RULES.replace("\n", "\r\n").encode(),
        RULES.replace("    ", "\t").encode(),
        "".join(f"      {line}\n" for line in RULES.split("\n")).encode(),
    ],
    ids=["bom", "utf-16", "crlf", "tabs", "indented"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "my.rule").write_bytes(data)
    assert op_types(onnx_rules.rewrite(model(ABS), tmp_path / "my.rule")) == ["Sub", "Max"]


@pytest.mark.parametrize(
    "data", ["# caf\xe9\n".encode("cp1252"), "Abs(x) => x".encode("utf-16-le")]
)
def test_another_encoding_is_named(tmp_path, data):
    (tmp_path / "my.rule").write_bytes(data)
    with pytest.raises(onnx_rules.UsageError, match=r"my\.rule.*save the file as UTF-8"):
        onnx_rules.load(tmp_path / "my.rule")


def test_the_one_line_form_works_as_typed():
    rules = onnx_rules.parse("LogSoftmax(x,axis) => Sub(x,Log(ReduceSum(Exp(x),axes=[axis])))")
    before = model(ABS.replace("Abs", "LogSoftmax"))
    assert_equivalent(before, after := onnx_rules.rewrite(before, rules))
    assert op_types(after) == ["Exp", "ReduceSum", "Log", "Sub"]


def test_an_include_brings_rules_defs_and_ops_once(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/base.rule").write_text(
        "def flip(x) = -x\nop my.Op(x) -> y\nrule n: -x => 0 - x"
    )
    (tmp_path / "lib/more.rule").write_text('include "base.rule"')
    (tmp_path / "top.rule").write_text(
        'include "lib/base.rule"\ninclude "lib/more.rule"\nrule a: Abs(x) | my.Op(x) => Max(x, flip(x))'
    )
    rules = onnx_rules.load(tmp_path / "top.rule")
    assert [info.name for info in rules.describe()] == ["n", "a"]
    assert op_types(onnx_rules.rewrite(model(ABS), rules)) == ["Sub", "Max"]


def test_a_files_own_definition_shadows_a_built_in():
    rules = onnx_rules.parse("def abs(x) = Max(x, -x)\nAbs(abs) => abs(abs)")
    assert op_types(onnx_rules.rewrite(model(ABS), rules)) == ["Neg", "Max"]


FUNCTIONS = """
import numpy as np
import onnx_rules
from onnxscript import opset18 as op, script

@script()
def positive(x):
    return op.Relu(x)

@script(default_opset=op)
def magnitude(x, gain: float = 2.0):
    return (positive(x) + positive(-x)) * gain / 2

@script()
def row_total(x, axes):
    return op.ReduceSum(x, axes)

@script()
def branching(x):
    if op.ReduceMin(x, keepdims=0) >= 0.0:
        y = op.Identity(x)
    else:
        y = op.Max(x, -x)
    return y

@script()
def looping(x, n):
    y = x
    for _ in range(n):
        y = op.Max(y, -y)
    return y

def inverse(perm):
    return np.argsort(perm).tolist()

def broken(x):
    return 1 / 0

@onnx_rules.builds_nodes
def by_rows(op, x):
    if op.shape(x) is None:
        return None
    rows = [op.Slice(x, [i], [i + 1]) for i in range(op.shape(x)[0])]
    return op.Concat(*(op.Max(row, op.Neg(row)) for row in rows), axis=0)
"""


@pytest.fixture(scope="module")
def importing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    (folder / "functions.py").write_text(FUNCTIONS)

    def load(rule, **options):
        names = "magnitude, row_total, branching, looping, inverse, broken, by_rows"
        (folder / "my.rule").write_text(f'from "functions.py" import {names}\n{rule}')
        return onnx_rules.load(folder / "my.rule", **options)

    return load


@pytest.mark.parametrize("opset", [12, 13, 21])
@pytest.mark.parametrize(
    "replacement",
    ["magnitude(x)", "magnitude(x, gain=1.0) * 2", "by_rows(x)", "looping(x, 2)", "branching(x)"],
)
def test_a_function_is_inlined_at_the_models_opset(importing, replacement, opset):
    before = model(ABS, opset=opset)
    after = onnx_rules.rewrite(before, importing(f"Abs(x) => {replacement}"))
    assert_equivalent(before, after)
    assert "Abs" not in operators(after) and not after.functions


def test_inlining_respells_an_input_as_an_attribute(importing):
    before = model("g (float[2,3] x) => (float[2,1] y) { y = ReduceMean<axes = [1]>(x) }", opset=11)
    after = onnx_rules.rewrite(before, importing("ReduceMean(x, axes) => row_total(x, axes) / 3"))
    assert_equivalent(before, after)
    assert list(after.graph.node[0].attribute[0].ints) == [1]


def test_kept_functions_are_shared_between_their_calls(importing):
    before = model(ABS.replace("y = Abs(x)", "a = Abs(x) b = Sin(a) y = Abs(b)"), 13, ir_version=7)
    after = onnx_rules.rewrite(before, importing("Abs(x) => magnitude(x)"), keep_functions=True)
    assert_equivalent(before, after)
    assert op_types(after) == ["magnitude", "Sin", "magnitude"]
    assert (len(after.functions), after.ir_version) == (1, 8)


def test_a_plain_function_computes_a_value(importing):
    before = model(
        "g (float[2,3,4] x) => (float[2,3,4] y) { t = Transpose<perm = [1, 2, 0]>(x) u = Transpose<perm = [2, 0, 1]>(t) y = Neg(u) }"
    )
    rules = importing("Transpose(Transpose(x, perm=p), perm=q) => x when q == inverse(p)")
    assert op_types(onnx_rules.rewrite(before, rules)) == ["Neg"]


def test_a_function_that_raises_is_named_with_its_place(importing):
    with pytest.raises(
        onnx_rules.RuleError, match=r"my\.rule:2:15.*broken raised ZeroDivisionError"
    ):
        onnx_rules.rewrite(model(ABS), importing("Abs(x) => x * broken(1)"))


def test_no_python_refuses_an_import_without_running_it(tmp_path):
    (tmp_path / "f.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef f(): ...")
    (tmp_path / "inner.rule").write_text('from "f.py" import f')
    (tmp_path / "my.rule").write_text('include "inner.rule"')
    with pytest.raises(onnx_rules.RuleError, match="--no-python"):
        onnx_rules.load(tmp_path / "my.rule", allow_python=False)
    assert not (tmp_path / "ran").exists()
    assert onnx_rules.load("lower/softmax_grad", allow_python=False).describe()


def test_strings_stay_text_in_a_matcher(tmp_path):
    text = f"'); open({str(tmp_path / 'ran')!r}, 'w') #\\n\\\"\\\"\\\""
    rules = onnx_rules.parse(f'rule r: my.Op(x, mode="{text}") => x')
    before = model(ABS.replace("Abs", 'my.Op<mode = "a">'), domains=["my"])
    assert onnx_rules.rewrite(before, rules) == onnx.load_from_string(before.SerializeToString())
    assert not (tmp_path / "ran").exists()
    assert "def match(m, node):" in rules.matcher_source("r")


def test_a_rule_that_is_always_shadowed_gets_a_warning_unless_it_is_an_alternative():
    general = "rule all: Abs(x) => Max(x, -x)\n"
    assert (
        "some never fires: all takes"
        in onnx_rules.parse(general + "rule some: Abs(-x) => Abs(x)").warnings[0]
    )
    assert not onnx_rules.parse(general + "Abs(x) => Sqrt(x * x)\n alternative").warnings
    assert not onnx_rules.parse("Abs(-x) => Abs(x)\n" + general).warnings
    assert not onnx_rules.parse("x * x => Pow(x, 2)\nx * y => y * x").warnings


def test_an_alternative_waits_for_a_goal():
    rules = onnx_rules.parse("Abs(x) => Sqrt(x * x)\n alternative")
    assert op_types(onnx_rules.rewrite(model(ABS), rules)) == ["Abs"]
    after = onnx_rules.rewrite(model(ABS), rules, without="Abs")
    assert op_types(after) == ["Mul", "Sqrt"]
    assert_equivalent(model(ABS), after, {"x": np.full((2, 3), -2, np.float32)})
