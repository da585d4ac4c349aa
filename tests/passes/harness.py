"""Runs the passes without any rule, and holds each result to what all must satisfy."""

import onnx
import onnx_ir as ir
import support

from onnx_rules import RuleSet
from onnx_rules.loading.rulebook import Rulebook
from onnx_rules.passes import PASSES as ALL

PASSES = RuleSet(Rulebook(passes=tuple(ALL.values())))


def apply(proto):
    model = ir.from_proto(onnx.load_from_string(proto.SerializeToString()))
    report = PASSES.apply(model)
    return ir.to_proto(model), report


def simplified(proto, *feeds, compare=True, **header):
    """Valid, equivalent, no larger in nodes, and a fixed point."""
    before = support.model(proto, **header) if isinstance(proto, str) else proto
    after, _ = apply(before)
    for feed in (feeds or [None]) if compare else ():
        support.assert_equivalent(before, after, feed)
    assert support.operators(after).total() <= support.operators(before).total()
    assert not apply(after)[1].fired
    return after


def left(proto, *feeds, **options):
    """The operators that remain, sorted, as one text."""
    counts = support.operators(simplified(proto, *feeds, **options))
    return " ".join(sorted(counts.elements()))


def with_weights(text, opset=18, **arrays):
    proto = support.model(text, opset)
    for name, array in arrays.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto
