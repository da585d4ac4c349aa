"""The `dynamic` pack: what its rules gain at sizes that the original rejects."""

import numpy as np
import onnx_ir as ir
import pytest
import support

import onnx_rules


def expanding(constant, shape="[B, S]"):
    return support.model(f"""
        g (int64{shape} x) => (int64[?, ?] y) <{constant}> {{
            target = Shape(x)
            wide = Expand(c, target)
            y = Add(x, wide)
        }}""")


@pytest.mark.parametrize(
    ("numbers", "rule", "longer"),
    [
        ("0, 1, 2, 3, 4, 5", "arange_to_range", np.arange(9)),
        ("7, 7, 7, 7, 7, 7", "uniform_to_scalar", np.full(9, 7)),
    ],
)
def test_an_expanded_constant_follows_its_target(numbers, rule, longer):
    before = expanding(f"int64[1, 6] c = {{{numbers}}}")
    model = ir.from_proto(before)
    report = onnx_rules.load("dynamic").apply(model)
    assert list(report.assumptions) == [rule]
    after = ir.to_proto(model)
    support.assert_equivalent(before, after, {"x": np.ones((2, 6), np.int64)})
    (result,) = support.run(after, {"x": np.zeros((2, 9), np.int64)})
    np.testing.assert_array_equal(result, [longer, longer])


@pytest.mark.parametrize("numbers", ["0, 1, 2, 3, 4, 5", "7, 7, 7, 7, 7, 7"])
def test_a_target_known_to_be_one_is_left_alone(numbers):
    model = ir.from_proto(expanding(f"int64[1, 6] c = {{{numbers}}}", "[B, 1]"))
    assert not onnx_rules.load("dynamic").apply(model).firings


def test_other_numbers_are_left_alone():
    model = ir.from_proto(expanding("int64[1, 6] c = {0, 1, 2, 3, 5, 4}"))
    assert not onnx_rules.load("dynamic").apply(model).firings
