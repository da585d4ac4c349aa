"""Back ends that fail on free sizes: the search renames them, or asks for `--shape`."""

import logging

import numpy as np
import onnx_ir as ir
import pytest
from planted import planted, refuses
from support import assert_equivalent, model

import onnx_rules
from onnx_rules import GoalError
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

DIMS = "types[node.input[{}]].shape.dim[0]"
IS_FREE = f"not {DIMS.format(0)}.dim_value"
NAMES_DIFFER = f"op == 'Concat' and {DIMS.format(0)} != {DIMS.format(1)}"
IS_UNNAMED = (
    "any(d.dim_value <= 0 and not d.dim_param.isidentifier() "
    "for v in model.graph.input for d in v.type.tensor_type.shape.dim)"
)
FEED = {name: np.ones((3, 2), np.float32) for name in "xzw"}


def first_axes(proto):
    return [v.type.tensor_type.shape.dim[0].dim_param for v in proto.graph.input]


@pytest.mark.parametrize(
    ("sizes", "named"),
    [
        (("a", "b", "c"), ["a", "a", "c"]),
        (("?", "b", '"?"'), ["b", "b", "size_0"]),
        (("-1", "-1", "size_0"), ["size_1", "size_1", "size_0"]),
    ],
)
def test_sizes_get_one_name_only_where_a_node_makes_them_equal(tmp_path, sizes, named):
    inputs = ", ".join(f"float[{size},2] {name}" for size, name in zip(sizes, "xzw", strict=True))
    before = model(f"""g ({inputs}) => (float[?,4] y, float[?,2] sum) {{
        y = Concat<axis = 1>(x, z) sum = Add(x, w) }}""")
    target = planted(tmp_path, refuses(NAMES_DIFFER), refuses(IS_UNNAMED))
    after = onnx_rules.rewrite(before, target=target, inputs=FEED)
    assert first_axes(after) == named
    assert_equivalent(before, after, FEED | {"w": np.ones((1, 2), np.float32)})


def test_a_model_that_runs_only_at_fixed_sizes_asks_for_them_at_once(tmp_path, caplog):
    before = model("g (float[N,2] x, float[2] b) => (float[N,2] y) { a = Sin(x) y = Add(a, b) }")
    target = planted(tmp_path, refuses(f"op not in ('Relu', 'Add', 'Neg') and {IS_FREE}"))
    feed = {"x": FEED["x"], "b": np.ones(2, np.float32)}
    with (
        caplog.at_level(logging.INFO, "onnx_rules"),
        pytest.raises(GoalError, match=r"it runs at fixed sizes, so add --shape x=3,2$"),
    ):
        onnx_rules.rewrite(before, target=target, inputs=feed)
    assert "it runs with --shape x=3,2;" in caplog.messages[1]
    assert onnx_rules.rewrite(before, target=target, inputs=feed, shapes={"x": [3, 2]})


def test_a_piece_is_not_blamed_for_a_size_that_its_cut_made_free(tmp_path):
    """The back end follows a size that depends on data, but takes no input of a free size."""
    before = model("""g (float[4] x, bool[4] keep) => (float[?] y) {
        a = Compress(x, keep) b = Softsign(a) y = Tanh(b) }""")
    has_free_input = "not model.graph.input[0].type.tensor_type.shape.dim[0].dim_value"
    target = planted(
        tmp_path,
        f"if {has_free_input}: raise ValueError('an input lacks its size')",
        refuses("op == 'Softsign'"),
    )
    feed = {"x": np.float32([1, 2, 3, 4]), "keep": np.ones(4, bool)}
    report = Pipeline(Options(target=str(target), inputs=feed)).run(ir.from_proto(before))
    lines = [line for line in report.target.learned if not line.startswith("runner")]
    assert lines == ["# error: RuntimeError: Softsign is not supported", "reject Softsign"]


def test_no_piece_ends_in_a_size_that_the_back_end_cannot_return(tmp_path):
    before = model("""g (float[N,2] x) => (float[N,2] y) {
        sizes = Shape(x) a = Reshape(x, sizes) b = Tanh(a) y = Softsign(b) }""")
    returns_size = "op == 'Shape' and node.output[0] in [v.name for v in model.graph.output]"
    target = planted(
        tmp_path,
        f"if {returns_size}: raise RuntimeError('a size is symbolic')",
        "if op == 'Softsign': raise RuntimeError('cannot compile')",
    )
    report = Pipeline(Options(target=str(target))).run(ir.from_proto(before))
    assert [line for line in report.target.learned if "reject" in line] == ["reject Softsign"]


def test_arithmetic_on_free_sizes_is_simplified_away_before_any_search(tmp_path):
    before = model("""g (float[N,2,3] x) => (float[N,6] y) <int64[1] zero = {0}, int64[1] six = {6}> {
        sizes = Shape(x) n = Gather(sizes, zero) flat = Concat<axis = 0>(n, six) y = Reshape(x, flat) }""")
    target = planted(tmp_path, refuses(f"op == 'Shape' and {IS_FREE}"))
    report = Pipeline(Options(target=str(target))).run(ir.from_proto(before))
    assert report.target.ran_right and not report.target.learned
    assert "Shape" not in report.operators_after
