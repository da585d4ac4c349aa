"""`check` makes cases for rules that ask about places, wrap a value or match a run of inputs."""

import pytest

import onnx_rules
from onnx_rules.checking.checker import check
from onnx_rules.loading.ruleset import book_of

SINK = "Concat(*[Transpose(x, perm) for x in xs], axis) => Transpose(Concat(*xs, axis={}), perm)"
QUANTIZE = """y => DequantizeLinear(QuantizeLinear(y, scale, zero), scale, zero)
    where low, high = table("t.json")[name(y)], scale = (high - low) / 255, zero = uint8({})
    when name(y) in table("t.json") and dtype(y) == float
    assumes low <= y <= high
    within scale"""


@pytest.mark.parametrize(
    ("rule", "right", "wrong"),
    [
        ('y => Max(x, {}) where y = Relu(x) when "/head/" in name(y)', "0", "1"),
        (
            'y => Max(x, {}) where y = Relu(x) when inside(y, "b*.[ac]") and not inside(y, "*.stem")'
            ' and metadata(y, "k") == "v"',
            "0",
            "1",
        ),
        ("y => y * {} where y = Relu(_)", "1", "2"),
        (SINK, "perm[axis]", "axis"),
        (QUANTIZE, "round(-low / scale)", "0"),
    ],
    ids=["name", "inside", "wrap", "run", "table"],
)
def test_the_right_rule_passes_and_its_twin_is_refuted(rule, right, wrong, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.json").write_text('{"a/b": [-1, 3], "c": [-4, 2]}')
    for part, verdict in ((right, "passed"), (wrong, "refuted")):
        rules = book_of(onnx_rules.parse(rule.format(part))).rules
        assert check(rules).verdict == verdict
