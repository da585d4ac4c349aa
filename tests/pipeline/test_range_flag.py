"""`--range`: it is kept in the model, and generated inputs follow it."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from click.testing import CliRunner
from support import model

import onnx_rules
from onnx_rules.cli import cli
from onnx_rules.graph.ranges import declare_ranges
from onnx_rules.harness.executor import Executor
from onnx_rules.harness.reference import Reference

TEXT = """g (int64[2,N] position_ids, float[2,N] x) => (float[2,N] y) <float k = {99}> {
    c = Cast<to=1>(position_ids) b = Greater(x, k) y = Where(b, c, x) }"""


def stored(proto):
    return json.loads({p.key: p.value for p in proto.metadata_props}["onnx_rules.ranges"])


def command(tmp_path, *flags):
    onnx.save(model(TEXT), tmp_path / "m.onnx")
    return CliRunner().invoke(
        cli, [str(tmp_path / "m.onnx"), "-o", str(tmp_path / "o.onnx"), *flags]
    )


def test_ranges_are_written_and_follow_a_new_name(tmp_path):
    flags = "--range", f"position_ids=0:{2**53 + 1}", "--range", "x=-0.5:", "--rename", "x=image"
    assert command(tmp_path, *flags).exit_code == 0
    written = onnx.load(tmp_path / "o.onnx")
    assert stored(written) == {"position_ids": [0, 2**53 + 1], "image": [-0.5, None]}
    again = onnx_rules.rewrite(written, rename={"image": "position_ids", "position_ids": "p"})
    assert stored(again) == {"p": [0, 2**53 + 1], "position_ids": [-0.5, None]}


@pytest.mark.parametrize(
    ("given", "code", "message"),
    [
        ("x=1", 2, "is not like"),
        ("x=a:b", 2, "is not like"),
        ("x=2:1", 2, "the lower one first"),
        ("x=nan:1", 2, "two numbers"),
        ("z=0:1", 1, "no input 'z'"),
        ("position_ids=0:0.5", 1, "int64 cannot hold"),
    ],
)
def test_a_wrong_range(given, code, message, tmp_path):
    done = command(tmp_path, "--range", given)
    assert done.exit_code == code and message in done.output
    assert not (tmp_path / "o.onnx").exists()


def test_generated_inputs_stay_in_the_range_and_reach_its_ends():
    subject = ir.from_proto(model(TEXT))
    declare_ranges(subject, {"position_ids": (0, 4095), "x": (10, 20)})
    reference = Reference(Executor(subject))
    feeds = [sample.feed for sample in (*reference.samples(), *reference.directed())]
    for name, ends in {"position_ids": (0, 4095), "x": (10, 20)}.items():
        values = np.concatenate([feed[name].ravel() for feed in feeds])
        assert (values.min(), values.max()) == ends


def test_generated_inputs_undo_a_normalization_behind_a_transpose():
    text = """g (float[1,6,5,3] x) => (float[1,1,6,5] y)
        <float[3,1,1] mean = {100, 200, 300}, float k = {0.5}, float[1,3,1,1] w = {1, 1, 1}> {
        t = Transpose<perm=[0,3,1,2]>(x) c = Sub(t, mean) z = Mul(c, k) y = Conv(z, w) }"""
    x = Reference(Executor(ir.from_proto(model(text)))).samples()[0].feed["x"]
    assert 3 < np.abs(x - [100, 200, 300]).max() <= 6


def test_inputs_too_large_to_generate():
    huge = model("g (float[100000,100000] x) => (float[100000,100000] y) { y = Neg(x) }")
    with pytest.raises(onnx_rules.GoalError, match="too large to generate"):
        onnx_rules.rewrite(huge, float16=True)
