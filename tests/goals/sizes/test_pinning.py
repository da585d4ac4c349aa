"""Pinning and renaming dimensions, and what a wrong `--shape` is told."""

import numpy as np
import onnx
import pytest
import support
from click.testing import CliRunner

import onnx_rules
from onnx_rules.cli.apply import command
from onnx_rules.errors import GoalError, UsageError

DYNAMIC = """
    g (float[N, S] x, float[N, S] z, float[?, 3] w) => (float[N, S] y, float[N, S, 1] wide) {
        y = Add(x, z)
        shape = Shape(y)
        one = Constant <value = int64[1] {1}> ()
        target = Concat <axis = 0> (shape, one)
        wide = Reshape(y, target)
    }"""


def interface(proto):
    values = (*proto.graph.input, *proto.graph.output)
    return {
        value.name: [dim.dim_value or dim.dim_param for dim in value.type.tensor_type.shape.dim]
        for value in values
    }


@pytest.mark.parametrize("rules", [None, "lower/softmax"])
def test_a_number_pins_a_dimension_and_its_namesakes(rules):
    before = support.model(DYNAMIC)
    after = onnx_rules.rewrite(before, rules, shapes={"x": [2, 5]}, verify=True)
    assert interface(after) == {
        "x": [2, 5], "z": [2, 5], "w": ["", 3], "y": [2, 5], "wide": [2, 5, 1]
    }  # fmt: skip
    assert not {"Shape", "Concat"} & set(support.operators(after))
    support.assert_equivalent(before, after, support.random_feed(after))


def test_a_name_renames_a_symbolic_dimension():
    shapes = {"x": ["S", "N"], "w": ["rows", np.int64(3)]}
    found = interface(onnx_rules.rewrite(support.model(DYNAMIC), shapes=shapes))
    assert (found["z"], found["w"], found["wide"]) == (["S", "N"], ["rows", 3], ["S", "N", 1])


def test_an_input_of_unknown_rank_takes_any_shape():
    before = support.model("g (float[] x) => (int64[?] y) { y = Shape(x) }")
    after = onnx_rules.rewrite(before, shapes={"x": [2, 3]})
    assert interface(after) == {"x": [2, 3], "y": [2]}


@pytest.mark.parametrize(
    ("shapes", "error", "message"),
    [
        ({"nothing": [1]}, GoalError, "no input 'nothing'; it takes x, z, w"),
        ({"x": [1]}, GoalError, r"x has rank 2, as \[N, S\], and \[1\] has rank 1"),
        ({"x": [2, 5], "z": [3, 5]}, GoalError, r"shapes \[2, 5\], \[3, 5\] do not fit"),
        ({"x": [-1, 5]}, UsageError, "-1 in the shape of x is neither a size nor a name"),
        ({"x": [None, 5]}, UsageError, "neither a size nor a name"),
        ({"x": ["2", 5]}, UsageError, "neither a size nor a name"),
    ],
)
def test_a_wrong_shape_is_explained(shapes, error, message):
    with pytest.raises(error, match=message):
        onnx_rules.rewrite(support.model(DYNAMIC), shapes=shapes)


def test_one_name_cannot_free_two_sizes():
    model = support.model("g (float[2, 3] x) => (float[2, 3] y) { y = Relu(x) }")
    with pytest.raises(GoalError, match="n cannot stand for both 2 and 3"):
        onnx_rules.rewrite(model, shapes={"x": ["n", "n"]})


def test_sizes_that_do_not_fit_name_the_node():
    model = support.model("g (float[A] a, float[B] b) => (float[?] y) { y = Add(a, b) }")
    with pytest.raises(GoalError, match=r"at node y \(Add\), .* \[2\], \[3\] do not fit"):
        onnx_rules.rewrite(model, shapes={"a": [2], "b": [3]})


def test_the_command_writes_nothing_where_a_size_is_baked_in(tmp_path):
    source, out = tmp_path / "in.onnx", tmp_path / "out.onnx"
    text = "g (float[4] x) => (float[4] y) <float[4] c = {3, 1, 4, 1}> { y = Add(x, c) }"
    onnx.save(support.model(text), source)
    result = CliRunner().invoke(command, [str(source), "-o", str(out), "--shape", "x=n"])
    assert result.exit_code == 1
    assert "at node y (Add)" in result.output
    assert not out.exists()
