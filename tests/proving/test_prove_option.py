"""`--prove` on the command line and in the pytest plug-in, and the record of proved rules."""

import json
import runpy

import pytest
from click.testing import CliRunner
from manual import ROOT

import onnx_rules
from onnx_rules.cli import cli
from onnx_rules.loading.ruleset import book_of

pytest_plugins = ["pytester"]

PROVED = "rule de_morgan: Not(And(Not(a), Not(b))) => Or(a, b)\n"
TESTED = "rule long_axis: Not(x) => Xor(x, true) if size(x) < 10 ** 8 else x\n"
RARE = "rule rare: Abs(x) => Where(Equal(x * 7, 864192), 0, Abs(x)) when dtype(x) == int32\n"


def rewrite_check(folder, text, *options):
    (folder / "my.rule").write_text(text)
    return CliRunner().invoke(cli, ["check", str(folder / "my.rule"), "-j", "1", *options])


def test_json_keeps_its_verdicts_and_gains_the_proof(tmp_path):
    result = rewrite_check(tmp_path, PROVED + TESTED + RARE, "--prove", "--json")
    proved, tested, refuted = map(json.loads, result.output.splitlines())
    assert [x["verdict"] for x in (proved, tested, refuted)] == ["passed", "passed", "refuted"]
    assert (proved["proof"]["shapes"], proved["proof"]["arithmetic"]) == ("all", "exact")
    assert tested["proof"] is None and "size(x) < 10 ** 8" in tested["unproved"]
    assert refuted["proof"] is None and result.exit_code == 1


def test_a_rule_that_is_only_tested_has_passed(tmp_path):
    result = rewrite_check(tmp_path, PROVED + TESTED, "--prove")
    assert result.exit_code == 0
    assert "proof: bit for bit, for every value of a and b, at all shapes; bool" in result.output
    assert "1 proved, 1 tested" in result.output


def test_only_proofs_need_the_solver(tmp_path, monkeypatch):
    (tmp_path / "z3.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)  # a worker inherits the path
    result = rewrite_check(tmp_path, PROVED, "--json")
    assert result.exit_code == 0 and json.loads(result.output)["proof"] is None
    result = rewrite_check(tmp_path, PROVED, "--prove")
    assert result.exit_code == 2 and ".[prove]" in result.output


def test_the_plugin_proves_too(pytester):
    pytester.makefile(".rule", mine=PROVED + RARE)
    pytester.runpytest_inprocess("--prove").assert_outcomes(passed=1, failed=1)


@pytest.mark.parametrize(
    ("text", "is_same"),
    [
        ("# Now with a comment.\nrule other:\n    Relu(x) => Max(x,  0)\n    example x: float[2]", True),
        ("Relu(x) => Max(x, 1)", False),
        ("Abs(x) => Max(x, 0)", False),
        ("Relu(x) => Max(x, 0) assumes x > 0", False),
    ],
)  # fmt: skip
def test_a_mark_is_for_what_the_rule_says(text, is_same):
    fingerprint = runpy.run_path(str(ROOT / "docs/prove_rules.py"))["fingerprint"]
    a, b = (fingerprint(book_of(onnx_rules.parse(x)).rules) for x in (text, "Relu(x) => Max(x, 0)"))
    assert (a == b) == is_same
