"""Freed models agree with the same model exported at another size, or are refused."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import support
from exporting import const, export, freed, shape_of, weights

import onnx_rules
from onnx_rules.errors import GoalError


def heads(b, s):
    """The head size is 4, like the old length."""
    body = """
        q = Reshape(x, split)
        t = Transpose <perm = [0, 2, 1, 3]> (q)
        k = Transpose <perm = [0, 2, 3, 1]> (q)
        scores = MatMul(t, k)
        masked = Add(scores, causal)
        p = Softmax(masked)
        mixed = MatMul(p, t)
        back = Transpose <perm = [0, 2, 1, 3]> (mixed)
        y = Reshape(back, merge)"""
    causal = np.triu(np.full((1, 1, s, s), -1e9), 1)
    return export(
        f"float[{b}, {s}, 8] x", body, 3, split=[b, s, -1, 4], merge=[b, s, 8], causal=causal
    )


def length_first(b, s):
    body = """
        t = Transpose <perm = [1, 0, 2]> (x)
        flat = Reshape(t, rows)
        h = Gemm(flat, w)
        q = Reshape(h, split)
        u = Transpose <perm = [1, 0, 2]> (q)
        p = Softmax <axis = 1> (u)
        y = Reshape(p, merge)"""
    shapes = {"rows": [s * b, 6], "split": [s, b * 2, 3], "merge": [b, 2, s, 3]}
    return export(f"float[{b}, {s}, 6] x", body, 4, w=weights(6, 6), **shapes)


def positions(b, s, opset=18):
    body = "rows = Gather(table, ids)  y = Add(x, rows)"
    return export(f"float[{b}, {s}, 2] x", body, 3, opset, table=weights(9, 2), ids=[range(s)])


def positions_before_range(b, s):
    return positions(b, s, opset=9)


def sliced_table(b, s):
    body = "rows = Slice(table, zero, end, axes)  y = Add(x, rows)"
    lists = {"zero": [0], "end": [s], "axes": [1]}
    return export(f"float[{b}, {s}, 2] x", body, 3, table=weights(1, 9, 2), **lists)


def index_grid(b, s):
    body = "picked = GatherND(x, grid)  both = Mul(ones, picked)  y = Expand(both, target)"
    grid = np.moveaxis(np.indices((b, s)), 0, -1).reshape(b, 1, s, 2)
    ones = np.ones((1, s, 1))
    return export(f"float[{b}, {s}] x", body, 3, grid=grid, ones=ones, target=[b, s, s])


def flat_indices(b, s):
    body = """
        shape = Shape(x)
        length = Gather(shape, one)
        flat = Flatten <axis = 2> (x)
        offsets = Mul(rows, length)
        places = Add(columns, offsets)
        picked = Gather(flat, places)
        target = Shape(places)
        y = Reshape(picked, target)"""
    counts = {"rows": np.arange(b).reshape(b, 1, 1), "columns": [[range(s)]]}
    return export(f"float[{b}, {s}] x", body, 3, one=[1], **counts)


def best_of_each_row(b, s):
    body = """
        best = ArgMax <axis = 1> (x)
        pairs = Concat <axis = 1> (rows, best)
        y = GatherND(x, pairs)"""
    return export(f"float[{b}, {s}] x", body, 1, rows=np.arange(b).reshape(b, 1))


def picked_twice(b, s):
    """The first pick counts the rows, and the second depends on it without counting them."""
    body = """
        flat = Flatten <axis = 2> (x)
        picked = Gather(flat, grid)
        best = ArgMax <axis = 1, keepdims = 0> (picked)
        shape = Shape(x)
        length = Gather(shape, one)
        offsets = Mul(rows, length)
        places = Add(best, offsets)
        y = Gather(flat, places)"""
    counts = {"grid": np.arange(b * s).reshape(b, s), "rows": np.arange(b).reshape(b, 1)}
    return export(f"float[{b}, {s}] x", body, 3, one=[1], **counts)


def doubled(b, s):
    body = "both = Concat <axis = 0> (x, x)  y = Reshape(both, target)"
    return export(f"float[{b}, {s}] x", body, 3, target=[2, b, s])


def class_token(b, s):
    body = "y = Concat <axis = 1> (token, x)"
    return export(f"float[{b}, {s}, 2] x", body, 3, token=np.repeat(weights(1, 1, 2), b, 0))


def sliding_window(b, s):
    """At the old length the window does not show in the mask's contents."""
    body = """
        steps = Range(zero, end, one)
        down = Unsqueeze(steps, last)
        gap = Sub(down, steps)
        near = Less(gap, window)
        mask = Cast <to = 1> (near)
        column = Unsqueeze(x, last)
        pairs = Einsum <equation = "bi,bj->bij"> (x, x)
        y = Mul(pairs, mask)"""
    return export(f"float[{b}, {s}] x", body, 3, zero=0, one=1, end=s, last=[-1], window=5)


def filled(b, s):
    body = """
        twos = ConstantOfShape <value = float[1] {2}> (target)
        y = Concat <axis = 2> (x, twos)"""
    return export(f"float[{b}, {s}, 3] x", body, 3, target=[b, s, 1])


def tiled(b, s):
    body = "top = ReduceMax(x, axes)  wide = Tile(top, times)  y = Sub(x, wide)"
    return export(f"float[{b}, {s}] x", body, 2, axes=[1], times=[1, s])


def mean_by_hand(b, s):
    body = "total = ReduceSum(x, axes)  y = Div(total, count)"
    return export(f"float[{b}, {s}] x", body, 2, axes=[1], count=float(s))


def all_but_the_first(b, s):
    body = "y = Slice(x, start, end, axes)"
    return export(f"float[{b}, {s}] x", body, 2, start=[1], end=[s], axes=[1])


def recurrent(b, s):
    body = """
        t = Transpose <perm = [1, 0, 2]> (x)
        y = RNN <hidden_size = 2> (t, w, r, , , start)"""
    tensors = {"w": weights(1, 2, 3), "r": weights(1, 2, 2), "start": np.zeros((1, b, 2))}
    return export(f"float[{b}, {s}, 3] x", body, 4, **tensors)


def resized(b, s):
    body = """
        small = MaxPool <kernel_shape = [2], strides = [2]> (x)
        large = Resize(small, , , sizes)
        y = Add(x, large)"""
    return export(f"float[{b}, 3, {s}] x", body, 3, sizes=[b, 3, s])


def in_a_branch(b, s):
    body = f"""
        total = ReduceSum <keepdims = 0> (x)
        positive = Greater(total, zero)
        y = If (positive) <
            then_branch = a () => (float[{b}, {s}, 2, 3] p) {{ p = Reshape(x, target) }},
            else_branch = b () => (float[{b}, {s}, 2, 3] q) {{ n = Neg(x)  q = Reshape(n, target) }}
        >"""
    return export(f"float[{b}, {s}, 6] x", body, 4, zero=0.0, target=[b, s, 2, 3])


def in_a_function(b, s):
    return support.model(
        f"""g (float[{b}, {s}, 6] x) => (float[{b}, {s}, 2, 3] y) {{ y = my.split(x) }}
        <domain: "my", opset_import: ["" : 18]>
        split (x) => (y) {{ {const("target", [b, s, 2, 3])} y = Reshape(x, target) }}""",
        domains=["my"],
    )


EXPORTS = [
    heads, length_first, positions, positions_before_range, sliced_table, index_grid, flat_indices,
    best_of_each_row, class_token, sliding_window, filled, tiled, mean_by_hand, all_but_the_first,
    picked_twice, doubled, recurrent, resized, in_a_branch, in_a_function,
]  # fmt: skip


def assert_declared_shapes_hold(proto, feed, sizes):
    """onnxruntime's optimizer believes them."""
    probe = onnx.ModelProto()
    probe.CopyFrom(proto)
    made = {name for node in proto.graph.node for name in node.output}
    probe.graph.output.extend(value for value in proto.graph.value_info if value.name in made)
    for value, array in zip(probe.graph.output, support.run(probe, feed), strict=True):
        for dim, size in zip(value.type.tensor_type.shape.dim, array.shape, strict=False):
            assert (dim.dim_value or sizes.get(dim.dim_param, size)) == size, value.name


@pytest.mark.parametrize("make", EXPORTS, ids=lambda make: make.__name__)
@pytest.mark.parametrize(
    ("old", "names", "new"),
    [
        ((1, 4), (1, "seq"), (1, 7)),
        ((1, 4), ("batch", 4), (3, 4)),
        ((1, 4), ("batch", "seq"), (3, 7)),
        ((2, 4), ("batch", "seq"), (3, 7)),
    ],
    ids=["length", "batch", "both", "both-from-two"],
)
def test_a_freed_model_is_the_export_at_any_size(make, old, names, new):
    labels = dict(zip((11, 13), names, strict=True))
    dims = [labels.get(size, size) for size in shape_of(make(11, 13))]
    result, report = freed(make(*old), {"x": dims})
    assert "free_shape" in report.assumptions
    for sizes in (old, new):
        feed = support.random_feed(make(*sizes))
        support.assert_equivalent(make(*sizes), result, feed)
        assert_declared_shapes_hold(result, feed, dict(zip(names, sizes, strict=True)))


def test_each_guess_is_a_firing_and_an_assumption():
    result, report = freed(heads(1, 4), {"x": ["batch", "seq", 8]})
    assert set(report.assumptions) == {"free_shape", "free_reshape", "free_triangle"}
    assert set(report.assumptions) <= set(report.fired)
    assert "batch = 1, seq = 4" in report.assumptions["free_shape"]
    assert report.nodes_before == 9
    output = result.graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in output] == ["batch", "seq", 8]


def test_one_dimension_is_freed_beside_one_that_is_symbolic():
    model = export("float[N, 4, 6] x", "y = Reshape(x, target)", 4, target=[-1, 4, 2, 3])
    result, _ = freed(model, {"x": ["N", "seq", 6]})
    x = weights(2, 8, 6).astype(np.float32)
    np.testing.assert_array_equal(support.run(result, {"x": x})[0], x.reshape(2, 8, 2, 3))


def test_windows_keep_their_size_where_the_target_counts_them_by_minus_one():
    model = export("float[1, 8] x", "y = Reshape(x, target)", 3, target=[1, -1, 4])
    result, _ = freed(model, {"x": ["batch", "seq"]})
    x = weights(2, 12).astype(np.float32)
    np.testing.assert_array_equal(support.run(result, {"x": x})[0], x.reshape(2, 3, 4))


def test_squeeze_without_axes_keeps_its_rank():
    result, _ = freed(export("float[1, 4, 3] x", "y = Squeeze(x)", 2), {"x": [1, "seq", 3]})
    assert support.run(result, {"x": np.ones((1, 1, 3), np.float32)})[0].shape == (1, 3)


def test_a_shared_constant_stays_for_its_other_reader():
    body = "a = Add(x, steps)  t = Transpose(a)  y = Mul(t, steps)"
    model = export("float[4, 4] x", body, 2, steps=np.arange(4.0))
    result, _ = freed(model, {"x": [4, "seq"]})
    x = weights(4, 6).astype(np.float32)
    expected = (x + np.arange(6)).T * np.arange(4)
    np.testing.assert_allclose(support.run(result, {"x": x})[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("y = Mul(x, mask)", {}),
        (
            "picked = GatherND(mask, grid)  y = Mul(x, picked)",
            {"grid": [[[0, column] for column in range(4)]]},
        ),
    ],
)
def test_inputs_of_the_same_shape_are_freed_too_if_they_must_be(body, constants):
    model = export("float[1, 4] x, float[1, 4] mask", body, 2, **constants)
    result, report = freed(model, {"x": ["batch", "seq"]})
    assert report.notices == ["mask has the same shape, and had to be freed too"]
    x, mask = weights(2, 3, 6).astype(np.float32)
    feed = {"x": x, "mask": mask}
    np.testing.assert_array_equal(support.run(result, feed)[0], x * mask)
    assert_declared_shapes_hold(result, feed, {"batch": 3, "seq": 6})


def test_an_input_that_need_not_be_freed_stays():
    model = export("float[1, 4] x, float[1, 4] bias", "y = Add(x, bias)", 2)
    result, report = freed(model, {"x": ["batch", 4]})
    assert result.graph.input[1] == model.graph.input[1]
    assert report.notices == ["bias has the old shape, and could be freed too"]


def test_an_input_of_another_shape_must_be_named():
    model = export("float[1, 8] x, float[8] z", "y = Add(x, z)", 2)
    with pytest.raises(GoalError, match="axis 0 of the input z must be seq too"):
        freed(model, {"x": [1, "seq"]})


REFUSED_LENGTHS = {
    "folded table": ("y = Add(x, c)", weights(1, 8), "contents do not say how"),
    "fractions of the length": ("y = Add(x, c)", np.arange(8) / 8, "contents do not say how"),
    "countdown": ("y = Add(x, c)", np.arange(8.0)[::-1], "may stand for seq"),
    "uniform average": ("y = Mul(x, c)", np.full(8, 1 / 8), "may follow from seq"),
    "weight": ("y = MatMul(x, c)", np.ones((8, 3)), "the weight c"),
    "split in two ways": ("y = Reshape(x, c)", [2, 4], "ambiguous how"),
    "last index": ("y = Gather <axis = 1> (x, c)", [7], "constant indices reach"),
    "reversal": ("y = Gather <axis = 1> (x, c)", np.arange(8)[::-1], "constant indices reach"),
    "fixed parts": ("y, z = Split <axis = 1> (x, c)", [3, 5], "do not fit"),
    "all of the top": ("y, z = TopK(x, c)", [8], "the number 8"),
    "doubled": ("y = Resize(x, , , c)", [1, 16], "whether the size 16"),
    "second half": (
        "e = Add(c, c)  a = Div(c, c)  y = Slice(x, c, e, a)", [4], "ambiguous what 4:8"
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", REFUSED_LENGTHS)
def test_a_length_that_is_baked_in_or_ambiguous_is_refused(case):
    body, constant, reason = REFUSED_LENGTHS[case]
    with pytest.raises(GoalError, match=f"cannot free seq: .*at node y .*{reason}"):
        freed(export("float[1, 8] x", body, 2, c=constant), {"x": [1, "seq"]})


def test_a_table_of_evenly_spaced_weights_is_still_a_table():
    model = export("float[8, 3] x", "y = Add(x, c)", 2, c=np.arange(24.0).reshape(8, 3))
    with pytest.raises(GoalError, match="contents do not say how"):
        freed(model, {"x": ["seq", 3]})


@pytest.mark.parametrize(
    ("body", "rank", "reason"),
    [
        ("y = Squeeze(x)", 1, "is removed"),
        ("y = Squeeze(x, c)", 1, "is removed"),
        ("y = Gather(x, c)", 2, "is removed"),
        ("y = Softmax <axis = 0> (x)", 2, "works along batch"),
        ("t = Transpose(x)  y = MatMul(x, t)", 2, "paired with itself"),
    ],
)
def test_rows_that_meet_at_a_size_of_one_are_refused(body, rank, reason):
    with pytest.raises(GoalError, match=f"at node y .*{reason}"):
        freed(export("float[1, 8] x", body, rank, c=[0]), {"x": ["batch", 8]})


def test_a_length_of_one_shows_too_little_of_the_positions():
    with pytest.raises(GoalError, match="only the first position of seq"):
        freed(positions(2, 1), {"x": [2, "seq", 2]})


def test_a_batch_in_second_place_is_known_by_its_name():
    model = export("float[3, 1] x", "y = Add(x, c)", 2, c=[[1.0], [5.0], [2.0]])
    result, _ = freed(model, {"x": [3, "batch"]})
    (y,) = support.run(result, {"x": np.zeros((3, 2), np.float32)})
    assert y.tolist() == [[1, 1], [5, 5], [2, 2]]


def test_a_reshape_behind_an_unknown_operator_is_refused():
    text = f"""g (float[1, 8] x) => (float[8] y) {{
        {const("c", [8])} h = my.Op(x)  y = Reshape(h, c) }}"""
    with pytest.raises(GoalError, match="the shape of h is unknown"):
        freed(support.model(text, domains=["my"]), {"x": [1, "seq"]})


def test_a_refused_model_stays_as_it_was():
    body = "r = Reshape(x, target)  y = Add(r, table)"
    proto = export("float[1, 8] x", body, 2, target=[8, 1], table=weights(8, 1))
    model = ir.from_proto(proto)
    before = ir.to_proto(model)
    with pytest.raises(GoalError):
        onnx_rules.rewrite(model, shapes={"x": [1, "seq"]})
    assert ir.to_proto(model) == before


def test_a_fixed_size_moves_to_another_number():
    result, report = freed(heads(1, 4), {"x": [3, 7, 8]}, verify=True)
    assert shape_of(result) == [3, 7, 8]
    assert "Shape" not in support.operators(result)
    support.assert_equivalent(heads(3, 7), result)
    assert report.verification.whole_model
    assert "the freed model was verified: the whole model" in report.notices[0]


@pytest.mark.parametrize("make", [positions, sliced_table])
def test_a_size_beyond_the_position_table_is_refused(make):
    with pytest.raises(GoalError, match=r"cannot take x=\[1, 10, 2\]: at node"):
        freed(make(1, 4), {"x": [1, 10, 2]})


def test_freeing_combines_with_goals_and_verification():
    options = {"without": ("Softmax",), "opset": 14, "verify": True}
    result, report = freed(heads(1, 4), {"x": ["batch", "seq", 8]}, **options)
    assert report.verification.whole_model
    assert "Softmax" not in support.operators(result)
    assert result.opset_import[0].version == 14
    support.assert_equivalent(heads(2, 5), result)
