"""Every shipped rule passes `rewrite check`, on the provider that `--provider` names."""

import pytest

from onnx_rules.backends.runtime import in_this_process
from onnx_rules.checking.checker import check, families
from onnx_rules.loading.packs import pack_names
from onnx_rules.loading.ruleset import book_of

PACKS = [name for name in pack_names() if "/" not in name]
# By name, as a target may include another pack's rules.
RULES = [*{f[0].name: f for pack in PACKS for f in families(book_of(pack).rules)}.values()]
SHORT = 0.09  # of the usual search, unless --whole-search names the rule's pack


def test_there_are_rules_to_check():
    assert "log_softmax" in {family[0].name for family in RULES}


@pytest.mark.parametrize("family", RULES, ids=lambda family: family[0].name)
def test_rule(family, pytestconfig):
    pack = family[0].span.source.folder.name
    share = 1 if pack in pytestconfig.getoption("whole_search").split(",") else SHORT
    with in_this_process():
        verdict = check(family, pytestconfig.getoption("provider"), share)
    assert verdict.verdict == "passed", str(verdict)
