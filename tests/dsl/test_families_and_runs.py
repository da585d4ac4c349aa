"""Classes of operators, `*_`, folds, runs of siblings, aliases and passes."""

import shutil

import onnx_ir as ir
import pytest
from support import model, op_types, report_of, rewritten

import onnx_rules
from onnx_rules import RuleError
from onnx_rules.dsl.classes import CLASSES
from onnx_rules.loading.ruleset import book_of
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline
from onnx_rules.rewriting.observer import Observer
from onnx_rules.rules import ROOT


def members(text):
    return [rule.member["Op"] for rule in book_of(onnx_rules.parse(text)).rules]


def test_a_class_stands_for_its_members():
    unary = list(CLASSES["unary"].members)
    assert members("Op(x, **_) => x for Op in unary") == unary
    assert members("Op(x, **_) => x for Op in (Softmax, *unary)") == ["Softmax", *unary]


def test_stored_files_rely_on_the_size_of_each_class():
    sizes = {name: len(of.members) for name, of in CLASSES.items()}
    assert sizes == {
        "elementwise": 71,
        "unary": 42,
        "broadcasting": 23,
        "commutative": 13,
        "reduction": 10,
        "configurable": 108,
    }


def test_a_class_leaves_out_what_cannot_be_called_so():
    found = members("Op(a, b) => Op(b, a) for Op in elementwise")
    assert {"Add", "Max", "PRelu"} <= set(found) and not {"Relu", "Where", "BitShift"} & set(found)


def test_a_lone_name_in_brackets_is_still_a_function():
    text = "def unary(x) = Relu(x)\nf(f(x)) => f(x) for f in (unary)"
    graph = "g (float[3] x) => (float[3] y) { a = Relu(x) y = Relu(a) }"
    assert op_types(rewritten(graph, text)) == ["Relu"]


@pytest.mark.parametrize("operator", ["Gelu", "Mish", "Selu", "Erf", "Sin", "Round"])
def test_transposes_cancel_around_any_unary_operator(operator):
    graph = f"g (float[2,3] x) => (float[2,3] y) {{ a = Transpose(x) b = {operator}(a) y = Transpose(b) }}"
    assert op_types(onnx_rules.rewrite(model(graph, 20))) == [operator]


@pytest.mark.parametrize(
    ("pattern", "node", "opset"),
    [
        ("Conv(*_, **_)", "y = Conv(x, x)", 18),
        ("Conv(*_, **_)", "y = Conv<strides=[2], pads=[1,1]>(x, x, b)", 18),
        ("Conv(x, *_)", "y = Conv(x, x, b)", 18),
        ("Softmax(*_, **_)", "y = Softmax<axis=1>(x)", 11),
        ("ReduceSum(*_, **_)", "y = ReduceSum<axes=[1]>(x)", 11),
        ("MaxPool(*_, **_)", "y, i = MaxPool<kernel_shape=[2]>(x) z = Neg(i)", 18),
    ],
)
def test_a_wildcard_takes_the_inputs_that_are_left(pattern, node, opset):
    graph = f"g (float[2,3,4] x, float[2] b) => (float[?,?,?] y) {{ {node} }}"
    rule = f"rule r: y => Expand(0, Shape(y)) where y = {pattern} when false"
    seen = []

    class Watcher(Observer):
        def declined(self, rule, node, decline):
            seen.append(node.op_type)

    book_of(onnx_rules.parse(rule)).program().run(ir.from_proto(model(graph, opset)), Watcher())
    assert seen == [pattern.partition("(")[0]]


def test_a_wildcard_leaves_attributes_at_their_defaults():
    graph = "g (float[2,3,4] x) => (float[?,?,?] y) { y = Conv<strides=[2]>(x, x) }"
    assert not report_of(graph, "Conv(x, *_) => Conv(x, x, strides=[2], group=1)").fired


def test_a_fold_builds_a_chain():
    graph = "g (float[3] a, float[3] b, float[3] c) => (float[3] y) { y = Max(a, b, c) }"
    rule = "Max(first, *others) => fold(y=first, Where(Less(y, x), x, y) for x in others)"
    assert op_types(rewritten(graph, rule)) == ["Less", "Where"] * 2


@pytest.mark.parametrize(
    "condition",
    [
        "fold(n=0, 10 * n + d for d in [1, 2, 3]) == 123",
        "fold(n=7, n + d for d in []) == 7",
        "fold(xs=[], [a * b, *xs] for a in [1, 2] for b in [3, 4] if b > a + 1) == [8, 4, 3]",
        "digits([4, 2]) == 42",
    ],
)
def test_a_fold_computes(condition):
    rules = (
        f"def digits(ds) = fold(n=0, 10 * n + d for d in ds)\nRelu(x) => Max(x, 0) when {condition}"
    )
    assert op_types(rewritten("g (float[3] x) => (float[3] y) { y = Relu(x) }", rules)) == ["Max"]


def sliced(bounds, length):
    stored = sorted({0, *(n for pair in bounds for n in pair)})
    constants = ", ".join(f"int64[1] c{n} = {{{n}}}" for n in stored)
    nodes = " ".join(f"y{i} = Slice(x, c{a}, c{b}, c0)" for i, (a, b) in enumerate(bounds))
    outputs = ", ".join(f"float[?,2] y{i}" for i in range(len(bounds)))
    return model(f"g (float[{length},2] x) => ({outputs}) <{constants}> {{ {nodes} }}")


@pytest.mark.parametrize(
    ("bounds", "length", "left"),
    [
        ([(0, 2), (2, 9)], 5, ["Split"]),
        ([(n, n + 1) for n in (3, 0, 6, 1, 5, 2, 4)], 7, ["Split"]),
        ([(n, n + 1) for n in range(1500)], 1500, ["Split"]),
        ([(0, 2), (0, 3), (3, 5), (1, 4)], 5, ["Slice", "Slice", "Split"]),
        ([(0, 2), (3, 5)], 5, ["Slice", "Slice"]),
        ([(0, 2), (2, 4)], 5, ["Slice", "Slice"]),
    ],
    ids=["two", "seven", "many", "among others", "gap", "short"],
)
def test_any_number_of_slices_merges(bounds, length, left):
    text = f'include "{ROOT}/simplify/slices.rule"'
    assert sorted(op_types(rewritten(sliced(bounds, length), text))) == left


def test_a_run_binds_tensors_of_each_sibling():
    rule = """
    (MatMul(x, first), *[MatMul(x, w) for w in others if const(w)])
    => Split(MatMul(x, Concat(first, *others, axis=1)), split=[shape(w)[1] for w in [first, *others]], axis=-1)
        when const(first) and len(others) > 0
    """
    graph = """g (float[3,2] x, float[2,2] v) => (float[3,1] p, float[3,2] q, float[3,1] r, float[3,2] s)
        <float[2,1] a = {1,2}, float[2,2] b = {3,4,5,6}, float[2,1] c = {7,8}>
        { p = MatMul(x, a) q = MatMul(x, b) r = MatMul(x, c) s = MatMul(x, v) }"""
    assert sorted(op_types(rewritten(graph, rule))) == ["MatMul", "MatMul", "Split"]


def simplified(proto, *rules, **options):
    return Pipeline(Options(rules, **options)).run(ir.from_proto(proto)).fired


@pytest.mark.parametrize("name", ["first", "second"])
def test_an_alias_selects_and_skips(name):
    texts = (
        "rule own:\n    Neg(x) => 0 - x\n    alias first, second",
        "rule other: Abs(x) => Max(x, 0)",
    )
    both = model("g (float[2] x) => (float[2] y) { a = Abs(x) y = Neg(a) }")
    assert simplified(both, texts=texts, only=(name,)) == {"own": 1}
    assert simplified(both, texts=texts, skip=(name,)) == {"other": 1}


def test_a_folder_brings_its_passes_wherever_it_is(tmp_path):
    copy = shutil.copytree(ROOT, tmp_path / "rules") / "simplify"
    graph = "g (float[1] x) => (float[1] y) <float[1] a = {2}> { b = Sqrt(a) y = Pow(x, b) }"
    for spec in ("simplify", str(ROOT / "simplify"), str(copy)):
        assert simplified(model(graph), spec)["fold_constants"] == 1
    assert report_of(graph, "pass fold_constants").fired == {"fold_constants": 1}


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"def {word}(x) = Relu(x)\n{word}(x) => x"
            for word in ("pass", "pure", "gives", "alias")
        ),
        *(
            f"Abs(x) => x\n{word} + 0 => {word}"
            for word in ("pass", "pure", "gives", "alias", "like")
        ),
        "op my.A(x) -> y\npure  # a value\n=> x where pure = my.A(x)",
        "def fold(x) = Relu(x)\nAbs(x) => fold(x)",
    ],
)
def test_the_new_words_stay_free_as_names(text):
    assert onnx_rules.parse(text).describe()[-1].text.split()[0] in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Op(x) => x for Op in unray", "unray is no class of operators.*did you mean unary"),
        ("Op(a, b) => a for Op in unary", "too many inputs for Abs"),
        ("Conv(*_, w) => w", r"an input stands after \*_"),
        ("Relu(x) => Conv(*_)", "takes no run of inputs"),
        ("Relu(x) => fold(x, x)", "wrong arguments for fold"),
        ("Relu(x) => fold(y=x, y for i in range(y))", "y is not bound"),
        ("(*[Relu(x) for x in xs], Abs(x)) => xs", "a run of siblings comes last"),
        ("(Abs(x), *[x + a for x in xs]) => xs", "x is no name of the sibling alone"),
        ("(Abs(x), *[x + a for a in x]) => x", "ends in a new name"),
        ("(Abs(x), *[x + a for a in rest]) => (a, *rest)", "a is not bound"),
        ("(Abs(x), *[Neg(a) for a in rest]) => rest", "not connected"),
        ("pass fold_constant", "there is no pass fold_constant.*did you mean fold_constants"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(RuleError, match=f"(?s){message}"):
        onnx_rules.parse(text)


def test_an_output_between_two_runs_is_any_of_them():
    text = """g (float[6] x) => (float[1] a, float[2] b, float[3] c) <int64[3] s = {1, 2, 3}> {
        a, b, c = Split(x, s) }"""
    rule = """(*before, y, *after) => [*before, Slice(x, [start], [start + 2]), *after]
        where *before, y, *after = Split(x, _), start = sum([len(v) for v in before])
        when len(y) == 2"""
    assert sorted(op_types(rewritten(text, rule))) == ["Slice", "Split"]


def test_remaining_inputs_are_passed_on_whichever_are_absent():
    text = """g (float[2,3] x, float high) => (float[2,3] y) {
        a = Clip(x, , high)
        b = Sum(a, x, x)
        y = Abs(b)
    }"""
    after = rewritten(text, "Op(*xs?) => Identity(Op(*xs)) for Op in (Clip, Sum, Abs)")
    inputs = [list(node.input) for node in after.graph.node if node.op_type != "Identity"]
    assert inputs == [["x", "", "high"], ["a", "x", "x"], ["b"]]


def test_remaining_inputs_are_a_list_with_none_for_an_absent_one():
    text = "g (float[2] x, float high) => (float[2] y) { y = Clip(x, , high) }"
    rule = "Clip(x, *bounds?) => Min(x, bounds[1]) when not present(bounds[0])"
    assert op_types(rewritten(text, rule)) == ["Min"]


def test_remaining_inputs_need_a_name_of_their_own():
    with pytest.raises(onnx_rules.RewriteError, match="needs a name of its own"):
        onnx_rules.parse("Relu(*xs?) + Abs(*xs?) => xs[0]")
