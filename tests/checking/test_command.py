"""`rewrite check` and the pytest plug-in, as a user runs them."""

import json

import numpy as np
import onnx
import pytest
import support
from click.testing import CliRunner

import onnx_rules
from onnx_rules.cli import cli

pytest_plugins = ["pytester"]

RULES = """
rule right: Not(Not(x)) => x
rule wrong: Sqrt(x * x) => x
"""
CRASHING = """
from "ops.py" import leave
op my.Leave(x) -> y means leave
rule crashes: my.Leave(x) => x
"""


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "my.rule").write_text(RULES)
    return tmp_path / "my.rule"


def rewrite_check(*arguments):
    return CliRunner().invoke(cli, ["check", "-j", "1", *map(str, arguments)])


def test_json_has_a_line_for_each_rule_even_after_a_crash(rules, tmp_path):
    (tmp_path / "ops.py").write_text("import os\ndef leave(x): os._exit(3)")
    rules.write_text(CRASHING + RULES)
    result = rewrite_check(rules, "--json", "--save", tmp_path / "found")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    verdicts = [(record["rule"], record["verdict"]) for record in records]
    assert verdicts == [("crashes", "unchecked"), ("right", "passed"), ("wrong", "refuted")]
    assert result.exit_code == 1

    model, feed = onnx.load(tmp_path / "found/wrong.onnx"), np.load(tmp_path / "found/wrong.npz")
    onnx.checker.check_model(model, full_check=True)
    rewritten = onnx_rules.rewrite(model, onnx_rules.parse(RULES))
    assert np.any(support.run(model, dict(feed))[0] != support.run(rewritten, dict(feed))[0])


def test_an_exception_in_python_is_an_error_and_no_refutation(rules, tmp_path):
    (tmp_path / "f.py").write_text("def inverse(n): return 1 / n")
    failing = "rule fails: Abs(x) => Abs(-x) when inverse(rank(x)) > 0"
    rules.write_text(f'from "f.py" import inverse\n{failing}\n{RULES}')
    result = rewrite_check(rules, "--json")
    first, *others = map(json.loads, result.stdout.splitlines())
    assert [record["verdict"] for record in (first, *others)] == ["error", "passed", "refuted"]
    assert "inverse raised ZeroDivisionError" in first["reason"]
    assert result.exit_code == 2


def test_json_says_what_was_never_reached(rules):
    rules.write_text("\nNot(Not(x)) => Not(x) if rank(x) < 0 else x")
    (gap,) = json.loads(rewrite_check(rules, "--json").stdout)["unreached"]
    place = {"file": str(rules), "line": 2}
    assert gap == {"kind": "branch", "text": "rank(x) < 0", "name": None, "value": True, **place}


def test_only_picks_a_rule(rules):
    result = rewrite_check(rules, "--only", "right")
    assert result.exit_code == 0
    assert result.stdout.splitlines()[-1] == "1 passed; provider cpu, on the CPU"


def test_an_unknown_name_is_a_wrong_call(rules):
    result = rewrite_check(rules, "--only", "rigth")
    assert result.exit_code == 2
    assert "Did you mean right?" in result.stderr


def test_the_plugin_makes_a_test_of_each_rule(pytester):
    pytester.makefile(".rule", mine=RULES, more='include "mine.rule"', broken="Rleu(x) => x")
    result = pytester.runpytest_inprocess("--continue-on-collection-errors")
    result.assert_outcomes(passed=1, failed=1, errors=1)
    result.stdout.fnmatch_lines(["*Rleu*", "refuted wrong:*", "*rewritten = *"])


def test_the_plugin_refuses_an_unknown_provider(pytester):
    result = pytester.runpytest_inprocess("--provider", "abacus")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
