"""What `op`, `assumes` and `within` state, and what the engine makes of it."""

import onnx_ir as ir
import pytest
from support import model, op_types, report_of

import onnx_rules
from onnx_rules import RuleError, VerificationError
from onnx_rules.checking.checker import check
from onnx_rules.loading.ruleset import book_of

BEHIND = "g (float[N,4] x) => (float[?,?] y) {{ a = my.Op{} y = Relu(a) }}"


def holds(declaration, condition, call="(x)"):
    rules = f"{declaration}\nRelu(a) => Abs(a) when {condition}"
    return bool(report_of(BEHIND.format(call), rules, domains=["my"]).fired)


@pytest.mark.parametrize(
    ("clauses", "call", "condition"),
    [
        ("gives y like x", "(x)", "dtype(a) == float and shape(a)[1] == 4"),
        ("gives y like Concat(x, x, axis=1)", "(x)", "shape(a)[1] == 8"),
        ("gives y: float16, [shape(x)[0], n]", "<n=7>(x)", "dtype(a) == float16 and shape(a)[1] == 7"),
        ("gives y: dtype(x), [none, twice] where twice = 2 * n", "(x)", "shape(a)[1] == 6 and not known(len(a))"),
        ("gives y: int64", "(x)", "dtype(a) == int64 and not known(rank(a))"),
        ("gives y like b if present(b) else Flatten(x, axis=0)", "(x)", "len(a) == 1"),
    ],
)  # fmt: skip
def test_inference_goes_on_behind_a_declared_operator(clauses, call, condition):
    signature = "op my.Op(x, b?, n: int = 3) -> y"
    assert holds(f"{signature}\n    {clauses}", condition, call)
    assert not holds(signature, condition, call)


def test_an_attribute_that_is_not_declared_may_change_the_result():
    assert not holds("op my.Op(x) -> y\ngives y like x", "rank(a) == 2", "<flatten=1>(x)")


def test_a_users_declaration_wins_over_one_that_a_pack_includes():
    graph = "g (float[4] x) => (float[?] y) { a = com.microsoft.Gelu(x) y = Relu(a) }"
    own = "op com.microsoft.Gelu(x) -> y gives y: float, [7]\nRelu(a) => Abs(a) when len(a) == 7"
    rules = [onnx_rules.parse(own), "lower/onnxruntime"]
    program = book_of(rules).select(["<text>:2"], ()).program()
    assert program.run(ir.from_proto(model(graph, domains=["com.microsoft"]))).fired


def test_declarations_alone_inform_other_rules_and_freed_sizes():
    graph = (
        """g (float[2,4] x) => (float[8] y) <int64[1] s = {8}> { a = my.Op(x) y = Reshape(a, s) }"""
    )
    rules = onnx_rules.parse("op my.Op(x) -> y gives y like x")
    freed = onnx_rules.rewrite(model(graph, domains=["my"]), rules, shapes={"x": ["n", 4]})
    assert [t.int64_data or t.raw_data for t in freed.graph.initializer] == [b"\xff" * 8]


@pytest.mark.parametrize(("clause", "count"), [("pure", 1), ("", 2)])
def test_only_a_pure_operator_is_computed_once(clause, count):
    graph = "g (float[4] x) => (float[4] y) { a = my.Op(x) b = my.Op(x) y = Add(a, b) }"
    rules = ["simplify", onnx_rules.parse(f"op my.Op(x) -> y\n{clause}")]
    assert op_types(onnx_rules.rewrite(model(graph, domains=["my"]), rules)).count("Op") == count


@pytest.mark.parametrize("clause", ["gives y like MatMul(a, b)", "when shape(a)[1] == len(b)"])
def test_operands_that_do_not_fit_are_not_built(clause):
    graph = "g (float[2,3] a, float[3,2] b) => (float[2,2] y) { y = MatMul(a, b) }"
    declaration = f"op my.Product(a, b) -> y\n    {clause}\n"
    assert report_of(graph, declaration + "MatMul(a, b) => my.Product(a, b)").fired
    (skip,) = report_of(graph, declaration + "MatMul(a, b) => my.Product(a, a)").skipped
    assert "do not fit" in skip.reason


RESHAPED = """g (float[N,4] x, float[M,4] w) => (float[?,?] y)
    { s = Shape(w) a = Reshape(x, s) y = Add(a, w) }"""


@pytest.mark.parametrize(
    ("assumption", "condition"),
    [
        ("size(w) > 0", "shape(a) == shape(w)"),
        ("rank(w) == 2 and shape(w) >= 1", "shape(a) == shape(w)"),
        ("filled(w)\ndef filled(t) = finite(t) and size(t) > 0", "shape(a) == shape(w)"),
        ("0 != len(w)", "size(w) >= 4"),
        ("len(w) == 5", "known(shape(a)) and size(a) == 20"),
        ("shape(a) == shape(w)", "len(a) == len(w)"),
    ],
)
def test_an_assumption_informs_shapes(assumption, condition):
    rule = f"a + w => Sum(a, w) when {condition} and not used_once(w)"
    assert report_of(RESHAPED, f"{rule} assumes {assumption}").fired
    assert not report_of(RESHAPED, rule).fired


@pytest.mark.parametrize("assumption", ["size(w) >= 0", "size(w) < 9", "size(w) > 0 or finite(a)"])
def test_an_assumption_that_allows_an_empty_tensor_does_not(assumption):
    rule = f"a + w => Sum(a, w) when size(w) > 0 and not used_once(w) assumes {assumption}"
    assert not report_of(RESHAPED, rule).fired


def test_reports_show_the_words_of_an_assumption():
    rule = 'rule r: Abs(x) => x + 0 assumes x >= 0, "no element is negative" assumes finite(x)'
    report = report_of("g (float[2] x) => (float[2] y) { y = Abs(x) }", rule)
    assert report.assumptions == {"r": "assumes no element is negative; assumes finite(x)"}
    stored = "g () => (float[1] y) <float[1] x = {-1}> { y = Abs(x) }"
    assert "it assumes no element is negative," in report_of(stored, rule).skipped[0].reason


ROUNDING = """rule unrounded: Round(x / step) * step => x + 0 when const(step) and size(step) == 1 and 0 < step < 100
    assumes abs(x) < 1000 within {} example x: float[8], step: const float = 0.5"""


@pytest.mark.parametrize(("bound", "verdict"), [("step / 2", "passed"), ("step / 20", "refuted")])
def test_within_takes_an_expression(bound, verdict):
    rules = onnx_rules.parse(ROUNDING.format(bound) + " when fits(step, x) and dtype(x) == float")
    assert check(book_of(rules).rules).verdict == verdict
    graph = "g (float[64] x) => (float[64] y) <float s = {0.5}> { a = Div(x, s) b = Round(a) y = Mul(b, s) }"
    report = rules.apply(ir.from_proto(model(graph)))
    assert report.assumptions["unrounded"].endswith(f"within {bound}")
    if verdict == "passed":
        assert op_types(onnx_rules.rewrite(model(graph), rules, verify=True)) == ["Add"]
    else:
        with pytest.raises(VerificationError, match="rule unrounded"):
            onnx_rules.rewrite(model(graph), rules, verify=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("op my.Op(x) -> y gives z like x", "my.Op has no output z"),
        ("op my.Op(x) -> y gives y like x gives y like x", "y is defined twice"),
        ("op my.Op(x) -> y gives y like 3", "expected a tensor, not a number"),
        ("op my.Op(x) -> y gives y: float, 3", "expected a list, not a number"),
        ("op my.Op(x) -> y gives y like w", "w is not bound"),
        ("op Relu(x) -> y gives y like x", "onnx defines Relu already"),
        ("op ai.onnx.ml.Scaler(x) -> y", "onnx defines Scaler already"),
        ('Relu(x) => x within "little"', "`within` takes a positive number"),
        ("Relu(x) => x within scale", "scale is not bound"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(RuleError, match=message):
        onnx_rules.parse(text)
