"""The cache in `templates` copies a result only to matches that must give the same."""

import onnx_ir as ir
import pytest
from support import model

import onnx_rules
from onnx_rules.dsl.builtins import FUNCTIONS
from onnx_rules.rewriting import templates

# Three sites of which the same is known. They differ only in what else reads the inner value.
TWINS = """g (float[2] x) => (float[2] p, float[2] q, float[2] r, float[2] b, float[2] other) {
    a = Abs(x) p = Relu(a)  b = Abs(x) q = Relu(b)  c = Abs(x) r = Relu(c) other = Neg(c) }"""


@pytest.fixture
def drafted(monkeypatch):
    sites, draft = [], templates.draft
    monkeypatch.setattr(templates, "draft", lambda *given: sites.append(given) or draft(*given))
    return sites


def fired_at(condition):
    rules = onnx_rules.parse(f"Relu(v) => v * 1 where v = Abs(x) when {condition}")
    return [firing.node for firing in rules.apply(ir.from_proto(model(TWINS))).firings]


def test_equal_matches_are_worked_out_once(drafted):
    assert len(fired_at("rank(v) == 1")) == 3 and len(drafted) == 1


def test_a_rule_that_looks_around_is_worked_out_each_time():
    assert fired_at('name(v) == "b"') == fired_at('inside(v, "b")') == ["q"]
    assert len(fired_at("used_once(v)")) == len(fired_at("unshared()")) == 1


@pytest.mark.parametrize(
    "name", sorted(FUNCTIONS.keys() - {"fold", "accumulate", "graph", "table"})
)
def test_no_built_in_gives_another_result_for_being_cached(name, monkeypatch):
    count = next(count for count in (1, 2) if FUNCTIONS[name].accepts(count))
    conditions = [f"{word}({name}({', '.join(['v'] * count)}))" for word in ("proven", "known")]
    cached = list(map(fired_at, conditions))
    monkeypatch.setattr(templates.Templates, "_key", lambda *_: None)
    assert cached == list(map(fired_at, conditions))
