"""`explain`, `find` and `show MODEL`."""

import json
from pathlib import Path

import onnx
import pytest
import support

TRAPS = sorted((Path(__file__).parents[1] / "traps").glob("*.onnxtxt"))
MODEL = """g (float[2,3] x, float[] any, float k) => (float[2] y, float[] z, float[2,3] w, bool[2,3] m)
<float k = {1}, float two = {2}, int64[1] axes = {1}> {
    [scale] s = Mul(x, two)
    [total] y = ReduceSum<keepdims = 0>(s, axes)
    [soft] z = Softmax(any)
    [shift] a = Add(x, k)
    [drop] w, m = Dropout(a)
}"""


@pytest.fixture(autouse=True)
def subject(in_scratch_folder):
    onnx.save(support.model(MODEL), "m.onnx")


@pytest.mark.parametrize(
    ("rule", "part", "reason"),
    [
        (
            "ReduceSum(x, axes) => x",
            "ReduceSum(x, axes)",
            "keepdims is 0; the pattern leaves it at its default, 1",
        ),
        ("Softmax(x) => x when rank(x) == 2", "rank(x)", "the rank of x is unknown"),
        ("ReduceSum(Relu(x), axes, **_) => x", "Relu(x)", "Mul stands here, not Relu"),
        ("ReduceSum(x, [0], **_) => x", "[0]", "this is [1]"),
        ("x * 3 => x", "3", "this is 2.0"),
        ("x + 1 => x", "1", "this is an input"),
        ("x * x => x", "x", "another value elsewhere in the pattern"),
        ("x * c => x when const(c) and c > 5", "c > 5", "this is false: c is 2.0"),
        ("Dropout(x) => x", "Dropout(x)", "output 1 is used, and the pattern does not name it"),
        ("Softmax@11(x, axis=0) => x", "0", "this is -1"),
        ("x * 2 => Gelu(x)", "Gelu(x)", "opset 18 has no Gelu"),
        ("x * 2 => x + x alternative", "x * 2 => x + x alternative", "waits for a goal"),
    ],
)
def test_explain_points_at_the_part_that_failed(rewrite, rule, part, reason):
    result = rewrite("explain", "m.onnx", "-e", rule)
    *_, message, line, carets = result.output.rstrip().splitlines()
    assert reason in message
    assert line[carets.index("^") : len(carets)] == part


def test_explain_counts_what_fired_and_can_look_at_one_node(rewrite):
    rules = "-e", "rule double: x * 2 => x + x", "-e", "rule other: Gelu(x) => x"
    lines = rewrite("explain", "m.onnx", *rules).output.splitlines()
    assert lines == ["double: fired at 1, missed at 0", "", "other: the model has no Gelu"]
    assert (
        "double: this node is no Mul"
        in rewrite("explain", "m.onnx", *rules, "--node", "soft").output
    )
    result = rewrite("explain", "m.onnx", *rules, "--node", "sofft")
    assert result.exit_code == 2 and "did you mean soft?" in result.stderr


def test_find_prints_file_node_and_bindings(rewrite):
    result = rewrite("find", "ReduceSum(p, axes, keepdims) where p = v * c when const(c)", ".")
    assert (result.exit_code, result.output) == (
        0,
        "m.onnx: total: p = s, v = x, c = two, axes = axes, keepdims = 0\n",
    )
    record = json.loads(rewrite("find", "Softmax(x, axis)", "m.onnx", "--json").output)
    assert record == {"source": "m.onnx", "node": "soft", "bindings": {"x": "any", "axis": "-1"}}


def test_find_exits_1_for_nothing_and_2_for_a_wrong_pattern(rewrite):
    assert rewrite("find", "Softmax(x) when rank(x) > 0", "m.onnx").exit_code == 1
    result = rewrite("find", "Sofmax(x)", "m.onnx")
    assert result.exit_code == 2 and "did you mean Softmax?" in result.stderr


def test_find_goes_on_after_a_bad_model(rewrite):
    Path("a.onnx").touch()
    result = rewrite("find", "Softmax(x)", ".")
    assert result.exit_code == 1 and "a.onnx" in result.stderr and "soft" in result.stdout


def test_show_prints_a_part_of_a_model(rewrite):
    assert (
        rewrite("show", "m.onnx", "--node", "total").output
        == "ReduceSum(Mul(x, 2.0), axes=[1], keepdims=0)\n"
    )
    assert (
        rewrite("show", "m.onnx", "--node", "y", "--depth", "1").output
        == "ReduceSum(x, axes=[1], keepdims=0)\n"
    )


@pytest.mark.parametrize("path", TRAPS[::2], ids=lambda path: path.stem)
def test_a_shown_pattern_matches_where_it_came_from(rewrite, path):
    for node in onnx.parser.parse_model(path.read_text()).graph.node:
        name = node.output[0]
        pattern = rewrite("show", str(path), "--node", name, "--depth", "4").output
        found = rewrite("find", pattern, str(path), "--json").stdout.splitlines()
        assert name in [json.loads(line)["node"] for line in found], pattern


@pytest.mark.parametrize(
    "call",
    ["list a.rule", "list .", "list b.rule", "show a.rule", "show own -r b.rule", "fmt a.rule"],
)
def test_looking_at_a_rule_file_runs_none_of_its_python(rewrite, call):
    Path("h.py").write_text(f"open({str(Path('ran').absolute())!r}, 'w').close()\nf = run = bool")
    Path("a.rule").write_text('from "h.py" import f\nrule own: Neg(x) => x * -1 when f(rank(x))')
    Path("b.rule").write_text('include "a.rule"\nrunner "h.py"')
    result = rewrite(*call.split())
    assert (result.exit_code, Path("ran").exists()) == (0, False)
    assert "a.rule" in result.stdout
