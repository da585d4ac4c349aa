"""What the tests of the `fuse` pack share."""

from collections import Counter
from pathlib import Path

import onnx
import onnx_ir as ir
import pytest
import support

import onnx_rules
from onnx_rules import rules

EXAMPLES = Path(rules.__file__).parent / "fuse" / "examples"
BOTH = ["simplify", "fuse"]
either_call = pytest.mark.parametrize("packs", [["fuse"], BOTH], ids=["alone", "with simplify"])


def fused(before, packs=BOTH, **goal):
    """The operators of the result, which must compute the same with no more nodes.

    Those that prepare an Attention's mask for fully masked rows are not counted.
    Sizes of one name are stated to be equal, as the operands of these layers are separate inputs.
    """
    after = ir.to_proto(onnx_rules.rewrite(support.with_equal_names(before), packs, **goal))
    half = before.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    tolerances = {"rtol": 4e-3, "atol": 4e-3} if half else {}
    for size in (1, 3):
        feed = support.random_feed(before, symbolic=size)
        support.assert_equivalent(before, after, feed, **tolerances)
    found = support.operators(after)
    if found["Attention"] and found["ReduceMax"]:
        found -= Counter(["ReduceMax", "Sub"] if half else ["ReduceMax", "Mul", "Sub"])
    assert found.total() <= support.operators(before).total()
    return found


def edited(text, *changes):
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


def example(name):
    return (EXAMPLES / f"{name}.onnxtxt").read_text()
