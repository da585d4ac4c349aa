"""Every `assumes` that must be proved can be, given small ranges and fixed sizes."""

from random import Random

import pytest

from onnx_rules.backends.runtime import in_this_process
from onnx_rules.checking.checker import families
from onnx_rules.checking.choices import Choices
from onnx_rules.checking.trial import Trial
from onnx_rules.graph.ranges import declare_ranges
from onnx_rules.loading.packs import pack_names
from onnx_rules.loading.ruleset import book_of
from onnx_rules.rewriting.assumptions import is_vouched_for
from onnx_rules.rewriting.driver import Program

PACKS = [name for name in pack_names() if "/" not in name]
FAMILIES = {family[0].name: family for pack in PACKS for family in families(book_of(pack).rules)}
ASSUMING = [
    name for name, [rule, *_] in FAMILIES.items() if rule.assumptions and is_vouched_for(rule)
]


def fires_with_ranges(rule, case):
    model = case.model(True)
    inputs = [value for value in model.graph.inputs if value.dtype and not value.is_initializer()]
    declare_ranges(model, {value.name: (1, 1) for value in inputs})
    return rule.name in Program([rule]).run(model).fired


@pytest.mark.parametrize("name", ASSUMING)
def test_some_case_proves_the_assumptions(name):
    rule, reasons = FAMILIES[name][0], set()
    with in_this_process():
        trial = Trial(rule)
        for seed in range(300):
            result = trial.rewrite(Choices({}, Random(seed) if seed else None, 0.3))
            if result.sites and fires_with_ranges(rule, result.case):
                return
            reasons.add(result.obstacle)
    pytest.fail(f"it was never proved: {reasons}")
