"""`propagate_layout`, within `simplify`."""

import numpy as np
import pytest
import support
from passes.channels_last import ChannelsLast

import onnx_rules
from onnx_rules.graph.min_cut import SINK, SOURCE, FlowNetwork

LAST, FIRST = "Transpose<perm = [0, 2, 3, 1]>", "Transpose<perm = [0, 3, 1, 2]>"
SCALES = "float s = {0.05}, int8 z = {1}"


def graph(lines, constants="", inputs="", outputs="float[?,?,?,?] y", opset=18):
    """The lines read `t`, which is `x` with its channels last."""
    return support.model(
        f"g (float[N,2,3,4] x {inputs}) => ({outputs}) <{constants}> {{ t = {LAST}(x) {lines} }}",
        opset,
    )


def simplified(before, **options):
    after = onnx_rules.rewrite(before, "simplify", **options)
    support.assert_equivalent(before, after)
    return " ".join(support.op_types(after))


def pair(value):
    return f"{value}q = QuantizeLinear({value}, s, z) {value}d = DequantizeLinear({value}q, s, z)"


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_compute_the_same_with_no_more_nodes(seed):
    maker = ChannelsLast(seed)
    before = maker.model()
    after = onnx_rules.rewrite(before, "simplify", only=["propagate_layout"] if seed % 2 else [])
    support.assert_equivalent(before, after, maker.feed, atol=1e-4)
    old, new = support.operators(before), support.operators(after)
    assert new.total() <= old.total() and new["Transpose"] <= old["Transpose"]


CANCELLED = {
    "squeeze_and_excitation": (
        """m = ReduceMean<keepdims = 0>(t, hw) e = MatMul(m, w) r = Reshape(e, to) g = Sigmoid(r)
           v = Mul(t, g)""",
        "int64[2] hw = {1, 2}, float[2,2] w = {1, 2, 3, 4}, int64[4] to = {-1, 1, 1, 2}",
    ),
    "scales_for_each_channel": (
        "q = QuantizeLinear<axis = 3>(t, s, z) v = DequantizeLinear<axis = -1>(q, s, z)",
        "float[2] s = {0.1, 0.03}, int8[2] z = {1, -2}",
    ),
    "quantized_bias": (
        "b = DequantizeLinear<axis = 0>(q, s) v = Add(t, b)",
        "float[2] s = {0.1, 0.03}, int8[2] q = {1, -2}",
    ),
    "pad_of_named_axes": ('v = Pad(t, p, "", a)', "int64[2] p = {1, 2}, int64[1] a = {-2}"),
    "resize": ('v = Resize<mode = "cubic">(t, "", k)', "float[4] k = {1, 2, 1.5, 1}"),
    "resize_of_named_axes": ('v = Resize<axes = [2, 1]>(t, "", "", k)', "int64[2] k = {5, 7}"),
    "top_k": ("a, i = TopK<axis = 2>(t, k) f = Cast<to = 1>(i) v = Add(a, f)", "int64[1] k = {2}"),
    "arg_max": ("i = ArgMax<axis = 3>(t) f = Cast<to = 1>(i) v = Mul(t, f)", ""),
    "norm": ("v = LpNormalization(t)", ""),
    "lower_rank_between": (
        "m = Gather<axis = 1>(t, i) r = Softmax(m) v = Unsqueeze(r, a)",
        "int64 i = {1}, int64[1] a = {1}",
    ),
}


@pytest.mark.parametrize("name", CANCELLED)
def test_transposes_cancel_around(name):
    lines, constants = CANCELLED[name]
    before = graph(f"{lines} y = {FIRST}(v)", constants)
    assert "Transpose" not in simplified(before, verify=True)


def test_blocked_scales_are_permuted_too():
    lines = f"""q = QuantizeLinear<axis = 2, block_size = 2>(u, s)
        d = DequantizeLinear<axis = 2, block_size = 2>(q, s) y = {FIRST}(d)"""
    before = support.model(
        f"""g (float[1,2,1,4] x) => (float[1,2,1,4] y) <float[1,1,2,2] s = {{0.1, 0.2, 0.3, 0.4}}>
            {{ u = {LAST}(x) {lines} }}""",
        21,
    )
    assert simplified(before) == "QuantizeLinear DequantizeLinear"


KEPT = {
    "resize_that_would_scale_channels": ('v = Resize(t, "", k)', "float[4] k = {1, 1, 1, 2}", 18),
    "softmax_over_trailing_axes": ("v = Softmax<axis = 3>(t)", "", 11),
    "first_maximum_of_several_axes": ("v = Hardmax<axis = 1>(t)", "", 11),
    "layer_normalization_in_parts": (
        """m = ReduceMean<axes = [-1]>(t) c = Sub(t, m) p = Pow(c, two) w = ReduceMean<axes = [-1]>(p)
           e = Add(w, two) r = Sqrt(e) v = Div(c, r)""",
        "float two = {2}",
        13,
    ),
    "sum_whose_last_digit_matters": (
        "r = ReduceSum<axes = [1, 3]>(t) f = Floor(r) v = Mul(t, f)",
        "",
        11,
    ),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_transpose_stays_before(name):
    lines, constants, opset = KEPT[name]
    before = graph(f"{lines} y = {FIRST}(v)", constants, opset=opset)
    after = onnx_rules.rewrite(before, "simplify")
    (first, *_) = (node for node in before.graph.node if "t" in node.input)
    (kept, *_) = (node for node in after.graph.node if node.op_type == first.op_type)
    assert (kept.input[0], kept.attribute) == ("t", first.attribute)


def test_only_the_part_of_a_region_that_gains_is_permuted():
    lines = f"v = Softmax(t) y = {FIRST}(v) c = Concat<axis = 1>(v, a) w = Concat<axis = 2>(c, b)"
    before = graph(
        lines,
        inputs=", float[N,1,4,2] a, float[N,4,1,2] b",
        outputs="float[N,2,3,4] y, float[N,4,5,2] w",
    )
    assert simplified(before) == "Softmax Transpose Concat Concat"


def test_a_transpose_moves_to_the_smaller_tensor_only():
    repeats = "int64[4] k = {1, 2, 2, 1}"
    assert simplified(graph("y = Tile(t, k)", repeats)) == "Transpose Tile"
    assert simplified(graph("y = ReduceMax(t, k)", "int64[1] k = {1}")) == "ReduceMax Transpose"


def test_a_transpose_of_an_input_is_shared():
    before = graph(
        f"v = Add(t, a) y = {FIRST}(v) b = {FIRST}(a) w = GlobalMaxPool(b)",
        inputs=", float[N,3,4,2] a",
        outputs="float[N,2,3,4] y, float[N,2,1,1] w",
    )
    assert simplified(before) == "Transpose Add GlobalMaxPool"


def test_pairs_around_each_transpose_become_one():
    lines = f"{pair('t')} v = Add(td, td) {pair('v')} w = {FIRST}(vd) {pair('w')} y = Relu(wd)"
    assert simplified(graph(lines, SCALES)).split() == [
        *("QuantizeLinear", "DequantizeLinear", "Add"),
        *("QuantizeLinear", "DequantizeLinear", "Relu"),
    ]


def test_a_new_transpose_between_quantized_operators_gets_its_own_pair():
    others = " ".join(f"{name}t = {LAST}({name})" for name in "abc")
    before = graph(
        f"{others} v = Concat<axis = 1>(t, at, bt, ct) {pair('v')} y = MatMul(vd, w)",
        f"{SCALES}, float[2,1] w = {{1, 2}}",
        "".join(f", float[N,2,3,4] {name}" for name in "abc"),
    )
    quantized = "QuantizeLinear DequantizeLinear"
    assert simplified(before) == f"Concat {quantized} Transpose {quantized} MatMul"


def test_a_subgraph_that_reads_an_inner_value_gets_it_as_it_was():
    branch = f"b () => (float[?,?,?,?] o) {{ p = {FIRST}(v) r = Softmax(p) o = {LAST}(r) }}"
    lines = (
        f"v = Softmax(t) y = {FIRST}(v) w = If<then_branch = {branch}, else_branch = {branch}>(c)"
    )
    before = graph(lines, inputs=", bool c", outputs="float[N,2,3,4] y, float[N,3,4,2] w")
    after = onnx_rules.rewrite(before, "simplify", verify=True)
    support.assert_equivalent(before, after)
    assert support.op_types(after) == ["Softmax", "If"]


def test_a_function_is_verified():
    before = support.model(
        f"""g (float[N,2,3,4] x) => (float[N,2,3,4] y) {{ y = local.f(x) }}
        <domain: "local", opset_import: ["" : 18]>
        f (a) => (b) {{ t = {LAST}(a) s = Softmax(t) v = Add(s, t) b = {FIRST}(v) }}""",
        domains=["local"],
    )
    after = onnx_rules.rewrite(before, "simplify", verify=True)
    assert support.operators(after)["Transpose"] == 0


def test_what_a_target_rejects_stays_and_the_rest_is_permuted(tmp_path):
    target = tmp_path / "target.rule"
    target.write_text("reject Softmax(x, axis)\n    when axis % rank(x) != rank(x) - 1\n")
    lines = f"u = {LAST}(a) c = Concat<axis = 1>(t, u) v = Softmax(c) y = {FIRST}(v)"
    before = graph(lines, inputs=", float[N,2,3,4] a")
    assert simplified(before) == "Concat Softmax"
    assert simplified(before, target=target) == "Concat Transpose Softmax Transpose"


def test_the_names_of_the_rules_that_it_replaced_select_it():
    before = graph(f"v = Softmax(t) y = {FIRST}(v)")
    assert simplified(before, only=["softmax_between_transposes"]) == "Softmax"
    assert "Transpose" in simplified(before, skip=["softmax_between_transposes"])


@pytest.mark.parametrize("seed", range(20))
def test_the_cut_is_the_cheapest(seed):
    rng, network, inner = np.random.default_rng(seed), FlowNetwork(), range(6)
    vertices = [SOURCE, SINK, *inner]
    edges = [(vertices[a], vertices[b], int(c)) for a, b, c in rng.integers(0, 8, (24, 3))]
    for edge in edges:
        network.add(*edge)

    def capacity(side):
        return sum(room for tail, head, room in edges if tail in side and head not in side)

    sides = ({SOURCE, *(v for v in inner if mask >> v & 1)} for mask in range(64))
    assert capacity(network.source_side()) == min(map(capacity, sides))
