"""What `rewrite check` cannot show: that a spelling is reached, and that seams leave nothing."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import support

import onnx_rules
from onnx_rules.loading.ruleset import RuleSet, book_of

BOOK = book_of("respell")


def respelled(text, names, feed=None, opset=18):
    """The model after these rules, which must not change what it computes."""
    BOOK.check_names(names.split())
    rules = [replace(rule, alternative=False) for rule in BOOK.select(names.split(), ()).rules]
    before = support.model(text, opset)
    after = onnx_rules.rewrite(before, RuleSet(replace(BOOK, rules=tuple(rules))))
    support.assert_equivalent(before, after, feed)
    return after


def inner_values(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    made = {name for node in graph.node for name in node.output}
    return [value.type.tensor_type for value in graph.value_info if value.name in made]


def attributes(model):
    return [sorted(a.name for a in node.attribute) for node in model.graph.node]


def test_every_rule_waits_for_a_goal():
    assert {rule.alternative for rule in BOOK.rules} == {True}


@pytest.mark.parametrize("batch", ["2", "N"])
def test_no_high_rank_is_left_between_neighbours(batch):
    text = f"""g (float[{batch},48] x, float[1,1,1,2,2,3] k) => (float[{batch},48] y)
        <int64[6] parted = {{-1, 2, 2, 2, 2, 3}}, int64[2] joined = {{-1, 48}}> {{
        a = Reshape(x, parted)
        b = Transpose<perm=[0,3,1,4,2,5]>(a)
        c = Mul(b, k)
        d = Softmax<axis=2>(c)
        e = Relu(d)
        y = Reshape(e, joined)
    }}"""
    names = "transpose_axis_by_axis binary_at_lower_rank softmax_at_lower_rank unary_at_lower_rank"
    after = respelled(text, f"{names} view_of_view")
    assert max(len(value.shape.dim) for value in inner_values(after)) == 4


MASKED = """g (int64[2,3] m, float[2,1,3] x) => (float[2,1,3] y)
    <int64[1] one = {1}, float zero = {0}, float low = {-inf}> {
    given = Cast<to=9>(m)
    wide = Unsqueeze(given, one)
    small = Less(x, zero)
    large = Not(small)
    kept = And(wide, large)
    y = Where(kept, x, low)
}"""


@pytest.mark.parametrize(
    "names",
    [
        "masked_fill_in_float cast_of_logic cast_of_not cast_of_comparison cast_before_moving",
        "masked_fill_of_number logic_in_float not_in_float comparison_in_float move_mask_in_float",
    ],
)
def test_no_bool_is_left(names):
    feed = {"m": np.int64([[1, 0, 7], [-1, 1, 0]]), "x": np.float32([[[0, 1, 2]], [[3, -1, 4]]])}
    after = respelled(MASKED, f"{names} cast_of_integer_mask cast_of_float_mask", feed)
    assert onnx.TensorProto.BOOL not in {value.elem_type for value in inner_values(after)}


GATHERS = """g (float[3,3] x) => (float[3] a, float[3] b, float[3] c) <int64 i = {1}> {
    a = Gather(x, i)
    b = Gather<axis=0>(x, i)
    c = Gather<axis=1>(x, i)
}"""


def test_defaults_are_left_out_or_written_out():
    assert attributes(respelled(GATHERS, "omit_defaults_of_indexing")) == [[], [], ["axis"]]
    assert attributes(respelled(GATHERS, "write_defaults_of_indexing")) == [["axis"]] * 3


def test_defaults_that_are_given_in_words():
    text = "g (float[1,2,5] x, float[3,2,2] w) => (float[1,3,?] y) {{ y = Conv{}(x, w) }}"
    names = ["auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"]
    assert attributes(respelled(text.format(""), "write_defaults_of_layers")) == [names]
    same = respelled(text.format('<auto_pad="SAME_UPPER">'), "write_defaults_of_layers")
    assert attributes(same) == [[name for name in names if name != "pads"]]
    written = text.format("<kernel_shape=[2], pads=[0,0], strides=[2], group=1>")
    assert attributes(respelled(written, "omit_defaults_of_layers")) == [["strides"]]


def test_a_target_that_rejects_a_written_default_keeps_the_operator(tmp_path):
    text = """g (float[4,1,2] x, float[1,3,2] w, float[1,3,1] r) => (float[1,1,1] h) {
        "", h = GRU<hidden_size=1, layout=0, linear_before_reset=1>(x, w, r)
    }"""
    (tmp_path / "chip.rule").write_text("reject GRU(layout=given?) when present(given)")
    before = support.model(text)
    after = onnx_rules.rewrite(before, target=str(tmp_path / "chip.rule"))
    support.assert_equivalent(before, after)
    assert attributes(after) == [["hidden_size", "linear_before_reset"]]


def test_a_zero_of_another_type_is_not_the_default_of_constant_of_shape():
    text = """g (int64[1] s) => (int64[?] a, float[?] b) {
        a = ConstantOfShape<value=int64[1] {0}>(s)
        b = ConstantOfShape<value=float[1] {0}>(s)
    }"""
    assert attributes(respelled(text, "omit_defaults")) == [["value"], []]


def test_a_default_that_the_opset_lacks_is_no_reason_to_rewrite():
    text = "g (float[2,3] x) => (float[6] y) <int64[1] s = {6}> { y = Reshape(x, s) }"
    rule = """Reshape(x, s, **rest) => Identity(Reshape(x, s))
        when written(with_defaults(rest)) != written(rest)"""
    assert "Identity" in support.op_types(support.rewritten(text, rule, opset=14))
    assert support.op_types(support.rewritten(text, rule, opset=13)) == ["Reshape"]


def test_inputs_tell_the_order_of_commutative_operands():
    text = """g (float[3] x) => (float[3] a, float[3] b) <float c = {2}> {
        a = Add(c, x)
        b = Add(x, c)
    }"""
    rule = "y => x * c where y = x + c when const(c) and const(inputs(y)[0])"
    assert support.op_types(support.rewritten(text, rule, compare=False)) == ["Mul", "Add"]


@pytest.mark.parametrize(("start", "ranges"), [("zero", 1), ("one", 2)])
def test_only_a_range_from_zero_is_reused(start, ranges):
    text = f"""g (int64 n) => (int64[?] y) <int64 zero = {{0}}, int64 one = {{1}}> {{
        first = Range({start}, n, one)
        twice = Add(first, first)
        sizes = Shape(twice)
        length = Gather(sizes, zero)
        second = Range(zero, length, one)
        y = Mul(second, twice)
    }}"""
    after = respelled(text, "range_reused", {"n": np.array(4)})
    assert support.operators(after)["Range"] == ranges
