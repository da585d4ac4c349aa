"""A target that takes a node only where its result is no output."""

from support import model, op_types

import onnx_rules

TARGET = """
reject y
    when is_output(y) and times_read(y) == 0
    where y = Tanh(_)

rule behind_identity:
    Tanh(x) => Identity(Tanh(x))
"""


def test_simplify_leaves_the_node_that_keeps_it_from_being_one(tmp_path):
    (tmp_path / "chip.rule").write_text(TARGET)
    text = "g (float[2] x) => (float[2] y, float[2] z) { y = Tanh(x) s = Sin(x) z = Identity(s) }"
    result = onnx_rules.rewrite(model(text), "simplify", target=tmp_path / "chip.rule")
    assert sorted(op_types(result)) == ["Identity", "Sin", "Tanh"]
