"""If, Loop, Scan and sequences, written out or turned into each other."""

import numpy as np
import pytest
from support import assert_equivalent, model, operators, random_feed, rewritten

import onnx_rules

SEQUENCES = "SequenceEmpty SequenceConstruct SequenceInsert SequenceAt ConcatFromSequence".split()


def lowered(text, without, feed=None, opset=17, **options):
    before = model(text, opset)
    after = onnx_rules.rewrite(before, without=without, **options)
    assert not operators(after).keys() & set(without)
    assert_equivalent(before, after, feed and random_feed(before) | feed)
    return after


def loop(step, trips=3, counter="int64"):
    return f"""g (float[N,2] x) => (float[N,2] y, float[?,N,2] rows) <int64 n = {{{trips}}}> {{
        y, rows = Loop(n, , x) <body = b ({counter} i, bool go, float[N,2] v)
            => (bool on, float[N,2] w, float[N,2] row) {{ on = Identity(go) row = Neg(v) {step} }}>
    }}"""


def test_an_inner_loop_may_count_by_the_outer_one_and_read_its_values():
    nested = """doubled = Add(v, v)
        w = Loop(i, , v) <body = inner (int64 j, bool c, float[N,2] u) => (bool d, float[N,2] t) {
            d = Identity(c) scale = Cast<to = 1>(j) part = Mul(x, scale) t = Sum(u, part, doubled) }>"""
    assert operators(lowered(loop(nested, 4), ["Loop"], verify=True))["Sum"] == 0 + 1 + 2 + 3


def test_only_the_branch_that_a_turn_takes_is_copied():
    branching = """one = Constant<value_int = 1>() second = Equal(i, one)
        w = If(second) <then_branch = t () => (float[N,2] a) { a = Exp(v) },
                        else_branch = e () => (float[N,2] b) { b = Sin(v) }>"""
    left = operators(lowered(loop(branching), ["Loop"]))
    assert (left["If"], left["Exp"], left["Sin"]) == (0, 1, 2)


def test_copies_share_the_weights_of_the_body():
    step = "k = Constant<value = float[2,2] {1, 2, 3, 4}>() w = MatMul(v, k)"
    weights = lowered(loop(step, 5), ["Loop"]).graph.initializer
    assert [tensor.dims for tensor in weights].count([2, 2]) == 1


def test_the_counter_may_be_a_vector():
    step = "f = Cast<to = 1>(i) both = Concat<axis = 0>(f, f) w = Add(v, both)"
    lowered(loop(step, counter="int64[1]"), ["Loop"], verify=True)


@pytest.mark.parametrize(
    ("step", "trips", "reason"),
    [
        ("w = Add(v, x)", 10**9, "count <= turn_limit"),
        ("w = RandomUniformLike<seed = 1.0>(v)", 2, "would draw the same numbers"),
    ],
)
def test_what_cannot_be_written_out_is_refused(step, trips, reason):
    with pytest.raises(onnx_rules.GoalError, match=reason):
        onnx_rules.rewrite(model(loop(step, trips)), without=["Loop", "Scan"])


@pytest.mark.parametrize(("start", "go"), [(0.1, True), (1.5, True), (0.1, False)])
def test_a_loop_may_stop_early_or_never_start(start, go):
    text = """g (float x, bool go) => (float y) <int64 n = {3}, float two = {2}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float v) => (bool on, float w) {
            w = Add(v, v) on = Less(w, two) }> }"""
    feed = {"x": np.array(start, "f"), "go": np.array(go)}
    assert operators(lowered(text, ["Loop"], feed))["If"] == 3


def appending(first, step, join, trips="m"):
    return f"""g (float[N,2] x, int64 m) => (float{"[?,?,?]" if "new_axis" in join else "[?,?]"} y)
        <int64 n = {{3}}, int64 back = {{-1}}> {{
        s = {first}
        z, t = Loop({trips}, , x, s) <body = b (int64 i, bool go, float[?,?] v, seq(float[?,?]) old)
            => (bool on, float[?,?] w, seq(float[?,?]) new) {{
            on = Identity(go) {step} new = SequenceInsert(old, w) }}>
        y = ConcatFromSequence<{join}>(t)
    }}"""


@pytest.mark.parametrize(
    ("first", "step", "join", "carries"),
    [
        ("SequenceEmpty()", "w = Sin(v)", "axis = -1, new_axis = 1", False),
        ("SequenceEmpty()", "w = Sin(v)", "axis = 0", False),
        ("SequenceEmpty()", "w = Sin(v)", "axis = 1", False),
        ("SequenceEmpty()", "w = Concat<axis = 0>(v, x)", "axis = 0", True),
        ("SequenceEmpty()", "w = Concat<axis = 1>(v, x)", "axis = -1", True),
        ("SequenceConstruct(x, x)", "w = Sin(v)", "axis = 1, new_axis = 1", True),
    ],
)
def test_a_list_that_a_loop_appends_to(first, step, join, carries):
    after = lowered(appending(first, step, join), SEQUENCES, {"m": np.array(3)})
    (node,) = (node for node in after.graph.node if node.op_type == "Loop")
    assert len(node.input) == 3 + carries


def test_a_list_that_the_loop_also_reads_goes_when_that_is_written_out():
    step = "last = SequenceAt(old, back) w = Add(last, v)"
    lowered(appending("SequenceConstruct(x)", step, "axis = 0", "n"), SEQUENCES)
    with pytest.raises(onnx_rules.GoalError, match="only_appends"):
        onnx_rules.rewrite(
            model(appending("SequenceConstruct(x)", step, "axis = 0")), without=SEQUENCES
        )


def test_names_from_outside_a_subgraph_are_built_outside_it():
    after = rewritten(
        "g (float[3,2] x) => (float[3,2] y) { y = Relu(x) }",
        """Relu(x) => Scan(x, body=graph([row], [Max(row, zero * Sign(row))]), num_scan_inputs=1)
            where zero = ReduceSum(x - x, keepdims=0)""",
    )
    *outer, scan = after.graph.node
    assert [node.op_type for node in outer] == ["Sub", "ReduceSum"]
    assert [node.op_type for node in scan.attribute[0].g.node] == ["Sign", "Mul", "Max"]


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        ("call(graph(x, [x]), [x])[0]", "it is graph"),
        ("call(graph([*a, *b], a), [x])[0]", "one may take a run"),
        ("Abs(graph([a], [a]))", "takes a tensor, not a graph"),
    ],
)
def test_a_malformed_subgraph_is_a_mistake(replacement, message):
    with pytest.raises(onnx_rules.RuleError, match=message):
        onnx_rules.parse(f"Relu(x) => {replacement}")
