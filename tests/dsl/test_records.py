"""Records, the fields of `**rest`, and tables from JSON."""

import json
import re

import numpy as np
import pytest
from support import model, op_types, report_of, rewritten, run

import onnx_rules
from onnx_rules.loading.ruleset import book_of

ABS = "g (float[2] x) => (float[2] y) { y = Abs(x) }"
CONV = """g (float[1,1,4,4] x) => (float[1,1,2,2] y) <float[1,1,1,1] w = {3}> {
    y = Conv<strides = [2, 2]>(x, w) }"""


def factor(rules):
    after = rewritten(ABS, rules, compare=False)
    return run(after, {"x": np.ones(2, np.float32)})[0][0]


@pytest.mark.parametrize(
    "rules",
    [
        "Abs(x) => x * r.k where r = {k: 3}",
        "Abs(x) => r.x * r.k where r = {x, k}, k = 3",
        'Abs(x) => x * r["k"] where r = {k: 3} when "k" in r and "j" not in r',
        "Abs(x) => x * {**{k: 1, j: 2}, k: 3}.k",
        "Abs(x) => x * r.inner.k where r = {inner: {k: 3}}",
        "Abs(x) => x * sum([row.k for row in [{k: 1}, {k: 2}]])",
        "Abs(x) => x * [{k: 3}][0].k",
        "def scaled(job) = job.x * job.size\nAbs(x) => scaled({x, size: 3})",
        "def job(x) = {\n    x,\n    shape: 3,\n}\nAbs(x) => j.x * j.shape where j = job(x)",
        "Abs(x) => x * r.k where r = {k: 3, unused: 1 / 0}",
        "Abs(x) => x * fold(r={k: 0}, {k: r.k + i} for i in range(3)).k",
    ],
)
def test_a_field_is_read(rules):
    assert factor(rules) == 3


def test_the_fields_of_an_included_file_are_known(tmp_path):
    (tmp_path / "_lib.rule").write_text("def setting() = {k: 3}\ndef times(x, r) = x * r.j")
    text = 'include "_lib.rule"\nAbs(x) => times(x, {j: s.k}) where s = setting()'
    (tmp_path / "a.rule").write_text(text)
    after = onnx_rules.rewrite(model(ABS), tmp_path / "a.rule")
    assert run(after, {"x": np.ones(2, np.float32)})[0][0] == 3


@pytest.mark.parametrize(
    ("guard", "fires"),
    [
        ("rest.strides == [2, 2]", True),
        ("rest.strides == [1, 1]", False),
        ("rest.group == 1 and rest.dilations == [1, 1] and rest.pads == 0", True),
        ('"strides" in rest and "axis" not in rest', True),
        ("strided(rest)", True),
    ],
)
def test_one_attribute_of_the_rest_is_read_with_its_default(guard, fires):
    rules = f"""def strided(r) = r.strides != [1, 1]
Conv(x, w, **rest) => Conv(x[:, :, ::2, ::2], w, **{{**rest, strides: none}}) when {guard}"""
    assert op_types(rewritten(CONV, rules)) == (["Slice", "Conv"] if fires else ["Conv"])


def test_a_record_is_passed_as_attributes():
    rules = "Conv(x, w, **rest) => Conv(x, w, **r) where r = {strides: rest.strides, group: 1}"
    assert report_of(CONV, rules).firings
    rewritten(CONV, rules)


def test_a_def_in_a_pattern_takes_a_record_of_patterns():
    text = "g (float[2] a, float[2] b) => (float[2] y) { n = Neg(a) d = Sub(n, b) y = Mul(d, n) }"
    rules = """def gap(p) = p.left - p.right
def weighted(p) = gap(p) * p.left
weighted({left: -a, right: b}) => (a + b) * a"""
    assert op_types(rewritten(text, rules)) == ["Add", "Mul"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("Abs(x) => x * r.scael where r = {scale: 3}", "did you mean scale"),
        ("def f(r) = r.scael\nAbs(x) => x * f({scale: 3})", "did you mean scale"),
        ("Conv(x, w, **rest) => x when rest.stride == [1]", "did you mean strides"),
        ("Abs(x) => x * {k: 1, k: 2}.k", "k is given twice"),
        ("Abs(x) => Relu(x).shape", "write shape(x)"),
        ("Abs(x) => {k: x}", "not a record"),
        ("Abs(x) => x * {k: 1.k", "never closed"),
    ],
)
def test_mistakes_are_found_at_load(rules, message):
    with pytest.raises(onnx_rules.RuleError, match=re.escape(message)):
        onnx_rules.parse(rules)


def with_table(folder, content, rules):
    (folder / "t.json").write_bytes(content)
    (folder / "a.rule").write_text(rules)
    return onnx_rules.load(folder / "a.rule", allow_python=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_gives_numbers_by_name(tmp_path, encoding):
    content = json.dumps({"a/b": [1, 2], "c": {"high": 1.5}}).encode(encoding)
    rules = 'Abs(x) => x * t["a/b"][1] * entry.high where t = table("t.json"), entry = t["c"]'
    after = onnx_rules.rewrite(model(ABS), with_table(tmp_path, content, rules))
    assert run(after, {"x": np.ones(2, np.float32)})[0][0] == 3


def test_the_text_in_a_table_cannot_reach_a_model(tmp_path):
    rules = 'Abs(x) => my.Op(x, label=table("t.json")["token"])'
    after = onnx_rules.rewrite(model(ABS), with_table(tmp_path, b'{"token": "secret"}', rules))
    assert op_types(after) == ["Op"] and b"secret" not in after.SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "cannot be read as JSON"),
        (b'{"a": 1,}', "line 1"),
        (b"[1]", "no JSON object"),
        (b'{"a": 1, "a": 2}', "two different entries for 'a'"),
        (b"[" * 100_000, "cannot be read as JSON"),
    ],
    ids=range(5),
)
def test_a_bad_table_is_an_error_at_load(tmp_path, content, message):
    with pytest.raises(onnx_rules.RuleError, match=message):
        with_table(tmp_path, content, 'Abs(x) => x * table("t.json")["a"]')


LEAKY = "def leaky(n) = LeakyRelu(n.x, alpha=n.slope) | Abs(n.x)\n"


@pytest.mark.parametrize(
    "rule",
    [
        "leaky(n) => n.x * 3 when not present(n.slope)",
        "def tripled(m) = m.x * 3\nleaky(n) => tripled(n)",
        "def outer(m) = leaky(m)\nouter(n) => {**n, k: 3}.x * 3",
        "y => inputs(y)[0] * 3 where y = leaky(_)",
    ],
)
def test_a_pattern_binds_a_record(rule):
    assert factor(LEAKY + rule) == 3


@pytest.mark.parametrize(("pattern", "fires"), [("twice(a)", False), ("leaky(a) + leaky(b)", True)])
def test_a_field_is_one_value_and_two_records_are_apart(pattern, fires):
    text = """g (float[2] u, float[2] v) => (float[2] y) {
        p = Abs(u)  q = Abs(v)  y = Add(p, q) }"""
    rules = f"{LEAKY}def twice(n) = leaky(n) + leaky(n)\n{pattern} => Neg(a.x)"
    assert (op_types(rewritten(text, rules, compare=False)) == ["Neg"]) == fires


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("leaky(n) => n.x * n.slop", "n has no field slop"),
        ("leaky(n) + n => n.x", "n is a record whose fields the pattern binds"),
        ("leaky(a) + leaky(b) => a.x example x: float[2]", "the pattern does not bind x"),
    ],
)
def test_a_bound_record_is_not_misused(rule, message):
    with pytest.raises(onnx_rules.RewriteError, match=message):
        onnx_rules.parse(LEAKY + rule)


def test_an_example_sets_a_field():
    (rule,) = book_of(onnx_rules.parse(f"{LEAKY}leaky(n) => n.x example slope = 1.0")).rules
    assert list(rule.examples[0].values) == ["n.slope"]
