"""Right rules pass and wrong ones are refuted, from the rule's text alone."""

from pathlib import Path

import pytest

import onnx_rules
from onnx_rules.backends.runtime import in_this_process
from onnx_rules.checking import checker
from onnx_rules.checking.checker import check, families
from onnx_rules.loading.ruleset import book_of


def each_rule_of(*names):
    texts = [(Path(__file__).parent / name).read_text() for name in names]
    rules = [family for text in texts for family in families(book_of(onnx_rules.parse(text)).rules)]
    return pytest.mark.parametrize("family", rules, ids=lambda family: family[0].name)


def verdict_of(text):
    return check(book_of(onnx_rules.parse(text)).rules)


@pytest.fixture(autouse=True)
def runtime_as_in_a_worker():
    with in_this_process():
        yield


@pytest.fixture
def brief(monkeypatch):
    """For tests of what is reported, which need no long search."""
    monkeypatch.setattr(checker, "_EFFORT", 2000)
    monkeypatch.setattr("onnx_rules.checking.search._EFFORT_TO_FIRE", 2000)
    monkeypatch.setattr("onnx_rules.checking.search._COMPLETIONS", 30)


@each_rule_of("right.rules", "second_drafts.rules")
def test_a_right_rule_passes(family, monkeypatch):
    monkeypatch.setattr(checker, "_EFFORT", 6000)
    verdict = check(family)
    assert verdict.verdict == "passed", str(verdict)
    assert verdict.cases >= 5


@each_rule_of("wrong.rules", "first_drafts.rules")
def test_a_wrong_rule_is_refuted(family, monkeypatch):
    monkeypatch.setattr("onnx_rules.checking.shrink._MODEL_ATTEMPTS", 3)
    verdict = check(family)
    assert verdict.verdict == "refuted", str(verdict)
    assert verdict.counterexample.model


def test_every_opset_at_which_an_operator_changed_is_tried():
    verdict = verdict_of("ReduceL1(x, axes) => ReduceSum(Abs(x), axes=axes)")
    assert {7, 11, 13, 18} <= set(verdict.opsets)
    assert {"float", "float16", "double", "int32"} <= set(verdict.types)


def test_a_verdict_depends_on_nothing_but_the_rule(brief):
    rule = "rule r: Abs(x) => Relu(x) + Relu(-x)"
    first = verdict_of(rule)
    verdict_of("Neg(Neg(x)) => x")
    assert verdict_of(f"\n\n{rule}") == first


def test_a_counterexample_is_shrunk():
    record = verdict_of("Not(Less(a, b)) => GreaterOrEqual(a, b)").counterexample.record
    assert sorted(map(str, record["inputs"].values())) == ["0.0", "nan"]
    assert (record["expected"], record["actual"]) == ([True], [False])


def test_a_family_names_the_member_at_fault(brief):
    assert "for Op = Exp" in verdict_of("Op(Op(x)) => Op(x) for Op in (Abs, Exp)").reason


def test_a_fault_of_a_kernel_is_reported_as_such():
    verdict = verdict_of(
        "LogSoftmax(x) => d - Log(ReduceSum(Exp(d), axes=[-1]))\n"
        "where d = x - ReduceMax(x, axes=[-1]) when dtype(x) == double"
    )
    assert verdict.verdict == "passed"
    assert "LogSoftmax(double)" in verdict.notes[0]


def test_an_alternative_that_never_fired_is_named(brief):
    verdict = verdict_of("x * 1 | Not(Not(x)) => x when floating(x)")
    assert verdict.details[-1] == "never reached: the alternative `Not(Not(x))`"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("Conv(x, w, b?, **rest) => Conv(x * 1, w, b, **rest)", []),
        ("ConvTranspose(x, w, b?, **rest) => ConvTranspose(x * 1, w, b, **rest)", []),
        ("AveragePool(x, **rest) => AveragePool(x * 1, **rest)", []),
        ("Abs(x) => Abs(-x) if len(x) % 50 == 7 or opset < 11 else Max(x, -x)", []),
        (
            "Gemm(a, b, c?, transB, **rest) => Gemm(a * 1, b, c, **rest)\n"
            "when transB == 0 and present(c)",
            [
                "`Gemm(a, b, c?, transB, **rest)` without its input `C`",
                "`Gemm(a, b, c?, transB, **rest)` with `transB` off its default",
            ],
        ),
        (
            "Abs(x) => x if rank(x) < 0 else Abs(-x) when floating(x)",
            ["the branch where `rank(x) < 0` is true"],
        ),
        ("Op(x) => Abs(-x) if Op == Abs else Cos(-x) for Op in (Abs, Cos) when floating(x)", []),
    ],
)
def test_what_was_never_reached_is_reported(rule, expected, monkeypatch):
    monkeypatch.setattr(checker, "_EFFORT", 6000)
    verdict = check(book_of(onnx_rules.parse(rule)).rules, share=0.99)
    assert verdict.verdict == "passed", str(verdict)
    assert [gap.words for gap in verdict.unreached] == expected


def test_sizes_come_from_the_numbers_of_the_rule():
    (rule,) = book_of(onnx_rules.parse("Not(x) => Not(Not(Not(x))) when size(x) != 45")).rules
    shapes = [x.case.leaves[0].sample.shape for x in checker.searched(rule, 1).passed]
    assert {44, 45, 46, 91} <= {size for shape in shapes for size in shape}
    assert any(len(set(shape)) == len(shape) > 2 and min(shape) > 1 for shape in shapes)
    assert any(len(set(shape)) == 1 and len(shape) > 1 and min(shape) > 1 for shape in shapes)


def test_a_rule_that_unrolls_an_axis_is_spared_the_longest_sizes(brief):
    verdict = verdict_of(
        "Not(x) => Concat(*[Not(Not(Not(Slice(x, [i], [i + 1])))) for i in range(len(x))], axis=0)\n"
        "when 0 < len(x) < 60000"
    )
    assert verdict.verdict == "passed", str(verdict)


@pytest.mark.parametrize(
    ("clauses", "expected", "reason"),
    [
        ("example x: float[2, 3]", "passed", ""),
        ("example x: float16[N, ?], opset = 11 never x: float[3]", "passed", ""),
        ("example x: float[2]", "refuted", "`example x: float[2]` does not fire"),
        ("example x: float[...]", "refuted", "does not fire"),
        ("never x: float[4, 4]", "refuted", "`never x: float[4, 4]` fires"),
        ("example x: bool[2, 2]", "unchecked", "gives no valid model"),
        ("never x: bool[2, 2]", "unchecked", "gives no valid model"),
    ],
)
def test_examples_must_fire_and_nevers_must_not(clauses, expected, reason, brief):
    verdict = verdict_of(f"Abs(Abs(x)) => Abs(x) when rank(x) == 2 {clauses}")
    assert verdict.verdict == expected
    assert reason in verdict.reason


def test_an_example_reaches_what_chance_does_not(brief):
    rule = "x * k => x * k * 1 when sum(k) == 12345 and size(k) == 2"
    alone = verdict_of(rule)
    assert alone.verdict == "unchecked"
    assert "example" in alone.reason
    helped = verdict_of(f"{rule} example k: const int64[2] = [12340, 5]")
    assert helped.verdict == "passed"
    assert len(helped.opsets) > 1


def test_cases_vary_around_an_example(brief):
    verdict = verdict_of(
        "(x / k) * k => x when k == [3, 777] and fits(k, x) assumes finite(x)\n"
        "example x: float[2], k: const float[2] = [3, 777]"
    )
    assert verdict.verdict == "refuted"
    assert "int" in verdict.counterexample.record["model"]


def test_an_example_may_be_a_model(tmp_path, brief):
    (tmp_path / "case.onnxtxt").write_text(
        '<ir_version: 8, opset_import: ["" : 13]>'
        "g(float[N, 91, 5] x) => (float[N, 91, 5] y) { y = Abs(x) }"
    )
    rule = 'Abs(x) => {} when shape(x)[1:] == [7 * 13, 5] example "case.onnxtxt"'
    for replacement, expected in (("Max(x, -x)", "passed"), ("x * 1", "refuted")):
        (tmp_path / "my.rule").write_text(rule.format(replacement))
        assert check(book_of(tmp_path / "my.rule").rules).verdict == expected


@pytest.mark.parametrize(
    ("guard", "expected"), [("shape(y) == shape(x)", "passed"), ("rank(y) == rank(x)", "refuted")]
)
def test_a_model_has_near_misses(guard, expected, tmp_path, brief):
    (tmp_path / "case.onnxtxt").write_text(
        '<ir_version: 8, opset_import: ["" : 13]> g(float[7, 11] x) => (float[7, 11] y)'
        "<int64[1] flat = {77}, int64[2] back = {7, 11}>"
        "{ a = Reshape(x, flat)  y = Reshape(a, back) }"
    )
    (tmp_path / "my.rule").write_text(
        "y => x where y = Reshape(Reshape(x, _), _)\n"
        f'when size(x) == 7 * 11 and {guard} example "case.onnxtxt"'
    )
    assert check(book_of(tmp_path / "my.rule").rules).verdict == expected


@pytest.mark.parametrize(("guard", "expected"), [("finite(w)", "passed"), ("const(w)", "refuted")])
def test_a_weight_may_be_infinite(guard, expected, brief):
    verdict = verdict_of(
        "MatMul(a - b, w) => MatMul(a, w) - MatMul(b, w)\n"
        f"when {guard} and floating(w) and shape(a) == shape(b) assumes finite(a) and finite(b)"
    )
    assert verdict.verdict == expected


def test_a_guard_in_a_definition_steers_the_search(brief):
    verdict = verdict_of("def odd(v) = shape(v) == [7, 1, 9]\nAbs(Abs(x)) => Abs(x) when odd(x)")
    assert verdict.verdict == "passed"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("Softsign(x) => x * (1 / (1 + Abs(x)))", "passed"),
        ("Softsign(x) => x / (1.01 + Abs(x))", "refuted"),
    ],
)
@pytest.mark.parametrize("trips", [0, 3])
def test_an_example_may_hold_a_loop(rule, expected, trips, tmp_path, brief):
    (tmp_path / "case.onnxtxt").write_text(
        f"""<ir_version: 8, opset_import: ["" : 18]>
        g(float[7, 11] x) => (float[7, 11] y, float[N, 7, 11] all) <int64 n = {{{trips}}}> {{
            v, all = Loop(n, "", x) <body = b(int64 i, bool c, float[7, 11] a)
                => (bool d, float[7, 11] w, float[7, 11] u) {{
                d = Identity(c)  s = Softsign(a)  w = Add(s, x)  u = Floor(w) }}>
            y = Softsign(v) }}"""
    )
    (tmp_path / "my.rule").write_text(f'{rule} when size(x) == 7 * 11 example "case.onnxtxt"')
    assert check(book_of(tmp_path / "my.rule").rules).verdict == expected


def test_a_replacement_may_hold_a_loop(tmp_path, brief):
    (tmp_path / "f.py").write_text(
        "from onnxscript import opset18 as op, script\n@script()\ndef thrice(x):\n"
        "    y = op.Identity(x)\n    for i in range(3):\n        y = op.Neg(y)\n    return y\n"
    )
    for factor, expected in ((-1, "passed"), (1, "refuted")):
        rule = f'from "f.py" import thrice\nx * {factor} => thrice(x) when floating(x)'
        (tmp_path / "my.rule").write_text(rule)
        assert check(book_of(tmp_path / "my.rule").rules).verdict == expected


def test_an_example_may_hold_strings(brief):
    verdict = verdict_of(
        'Identity(Identity(x)) => Identity(x) example x: const string[2] = ["a", "b"]'
    )
    assert (verdict.verdict, "string" in verdict.types) == ("passed", True)


@pytest.mark.parametrize(("factor", "expected"), [("gain", "passed"), ("2", "refuted")])
def test_a_declared_operator_is_compared_with_its_meaning(factor, expected, tmp_path, brief):
    (tmp_path / "ops.py").write_text(
        "def scaled(x, b, gain): return x * gain if b is None else x * gain + b"
    )
    (tmp_path / "my.rule").write_text(
        'from "ops.py" import scaled\n'
        "op my.Scaled(x, b?, gain: float = 2.0) -> y means scaled\n"
        f"my.Scaled(x, b?, gain) => x * {factor} + (b if present(b) else 0)"
    )
    assert check(book_of(tmp_path / "my.rule").rules).verdict == expected


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("my.Unknown(x) => x", "`means`"),
        ("Relu(x) => my.Unknown(x)", "cannot load"),
        ("Relu(x) => x when rank(x) < 0", "rank(x) < 0"),
        ("Sqrt(x) => x assumes x > 1 and x < 1", "`assumes`"),
        ("Op(Op(x)) => Op(x) for Op in (Abs, Relu) when Op == Abs", "for Op = Relu"),
        ("RandomNormalLike(x) => RandomUniformLike(x) when size(x) > 0", "random"),
    ],
)
def test_what_was_not_compared_is_unchecked(rule, reason, brief):
    verdict = verdict_of(rule)
    assert verdict.verdict == "unchecked", str(verdict)
    assert reason in verdict.reason


@pytest.mark.parametrize(("factor", "expected"), [(2, "passed"), (3, "refuted")])
def test_seeded_draws_are_compared(factor, expected, brief):
    rule = f"RandomUniformLike(x, high=2.0, seed=s) => RandomUniformLike(x, seed=s) * {factor}"
    assert verdict_of(f"{rule} example x: float[4], s = 1.0, opset = 18").verdict == expected


@pytest.mark.parametrize(("rounding", "expected"), [("ceil", "passed"), ("floor", "refuted")])
def test_a_rule_for_later_opsets_is_checked_on_a_move(rounding, expected, brief):
    verdict = verdict_of(f"""
        Resize@10(x, s, mode="nearest")
        => Resize(x, none, s, coordinate_transformation_mode="asymmetric", nearest_mode="{rounding}")
        when opset > 10 and s <= 1
        example x: float[1, 1, 7, 7], s: const float[4] = [1, 1, 0.6, 0.6], opset = 10
    """)
    assert verdict.verdict == expected, str(verdict)


@pytest.mark.parametrize(("result", "expected"), [("Log(1 + x)", "passed"), ("Log(x)", "refuted")])
def test_the_reference_stands_in_for_what_the_runtime_lacks(result, expected, brief):
    verdict = verdict_of(f"Log1p(x) => {result} assumes x > 1")
    assert verdict.verdict == expected
    assert "cannot load Log1p" in verdict.notes[0]


def test_the_reference_does_not_stand_in_for_an_older_meaning(brief):
    rule = "Hardmax@11(x, axis) => Hardmax@11(x * 1, axis) when dtype(x) == double and opset < 13"
    assert verdict_of(rule).verdict == "unchecked"


def test_operators_that_share_no_opset_are_checked_on_a_move(brief):
    rule = "Scatter@9(x, i, u, axis) => ScatterElements(x, i, {}, axis)"
    right, wrong = verdict_of(rule.format("u")), verdict_of(rule.format("-u"))
    assert (right.verdict, wrong.verdict) == ("passed", "refuted")
    assert {9, 11} <= set(right.opsets)
    assert wrong.reason.startswith("on a move to opset 11")


def test_a_kernel_that_would_crash_gets_all_its_outputs(brief):
    rule = "y => x where y, m?, v? = BatchNormalization(x, _, _, _, _, training_mode=1)"
    assert verdict_of(rule).verdict == "refuted"


@pytest.mark.parametrize(
    "rule",
    [
        "Conv(x, w, group=g) => Conv(x, w * 1, group=g - g)",
        "Upsample@9(x, s) => Upsample@9(x, [1.0]) when rank(x) > 1 and opset == 9",
    ],
)
def test_a_replacement_that_would_crash_a_kernel_is_refuted(rule, brief):
    assert verdict_of(rule).verdict == "refuted"


def test_a_replacement_may_not_crop_by_negative_pads(brief):
    verdict = verdict_of("""
        ConvTranspose(x, w, output_padding=[1], strides=[2])
        => ConvTranspose(x, w, pads=[0, -1], strides=[2])
    """)
    assert verdict.verdict == "refuted" and "negative" in verdict.reason, str(verdict)


@pytest.mark.parametrize(
    ("guard", "expected"), [("", "refuted"), ("when known(rank(x))", "passed")]
)
def test_a_never_may_have_an_input_that_is_no_tensor(guard, expected, tmp_path, brief):
    (tmp_path / "case.onnxtxt").write_text(
        '<ir_version: 10, opset_import: ["" : 18]>\n'
        "g(seq(float[]) x) => (seq(float[]) y) { a = Identity(x)  y = Identity(a) }"
    )
    rule = f'Identity(Identity(x)) => Identity(x) {guard} never "case.onnxtxt"'
    (tmp_path / "my.rule").write_text(rule)
    assert check(book_of(tmp_path / "my.rule").rules).verdict == expected


def test_a_tiny_weight_does_not_excuse_a_wrong_product(brief):
    verdict = verdict_of("""
        MatMul(x, w) => MatMul(x, w * 2)
        when const(w) and 0 < min(abs(w)) and min(abs(w)) < 1e-38
        example x: float[3, 2], w: const float[2, 2] = [[1e-40, 0.5], [0.25, 2.0]]
    """)
    assert verdict.verdict == "refuted", str(verdict)


@pytest.mark.parametrize(
    "operator, inputs",
    [
        ("InstanceNormalization", "a: float16[4, 2, 0], b: float16[2], c: float16[2]"),
        ("MatMulInteger", "a: int8[4, 0, 0], b: int8[0, 2], c: int8[]"),
    ],
)
def test_an_empty_input_does_not_reach_a_kernel_that_crashes_on_it(operator, inputs, brief):
    node = f"{operator}(a, b, c)"
    verdict = verdict_of(f"-{node} => {node} * -1 example {inputs}")
    assert verdict.verdict == "passed", str(verdict)
