import ml_dtypes
import numpy as np
import pytest

from onnx_rules.harness.difference import compare


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [
        (np.float64, 1e-10, 1e-8),
        (np.float32, 1e-5, 1e-3),
        (np.float16, 2e-3, 3e-2),
        (ml_dtypes.bfloat16, 2e-2, 2e-1),
    ],
)
def test_the_tolerance_goes_with_the_type(dtype, near, far):
    def off_by(share):
        return np.array([0.0, 100 * (1 + share)]).astype(dtype)

    assert compare(off_by(0), off_by(near)) is None
    assert compare(off_by(0), off_by(far)).index == (1,)


def test_the_worst_element_is_named():
    found = compare(np.float32([[1, 2], [3, 4]]), np.float32([[1.5, 2], [9, 4]]))
    assert str(found) == "element [1, 0] is 9.0, not 3.0 (2 of 4 elements differ)"


def test_nan_and_infinities_must_stand_in_the_same_places():
    specials = [np.nan, np.inf, -np.inf, 3e38]
    for i, a in enumerate(specials):
        for j, b in enumerate(specials):
            assert (compare(np.float32([a]), np.float32([b])) is None) == (i == j)


def test_shapes_types_and_integers_are_exact():
    assert "shape is [1], not []" in str(compare(np.array(1), np.array([1])))
    assert "type is int32" in str(compare(np.int64([1]), np.int32([1])))
    assert compare(np.int64([2**62]), np.int64([2**62 + 1]))
    assert compare(np.array(["a"], object), np.array(["b"], object))
    assert compare(np.zeros((0, 2)), np.zeros((0, 2))) is None


def test_floor_and_slack():
    a, b = np.float32([1e-6]), np.float32([2e-6])
    assert compare(a, b) is None
    assert compare(a, b, floor=0.0)
    assert compare(a, b, floor=0.0, slack=2e-6) is None
