"""The structural lowerings on what single cases of `rewrite check` rarely reach: combinations of
attributes, one result run at several sizes, and building at an older opset."""

import numpy as np
import onnx
import pytest
import support
from onnx.reference import ReferenceEvaluator

import onnx_rules

FLOAT = np.float32


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(FLOAT)


def lowered(model, *operators):
    result = onnx_rules.rewrite(model, without=operators)
    assert not set(operators) & set(support.operators(result))
    return result


def assert_as_specified(before, after, feed):
    """Judged by onnx's reference, for what onnxruntime rejects."""
    onnx.checker.check_model(after, full_check=True)
    wanted = ReferenceEvaluator(before).run(None, feed)
    for got, want in zip(support.run(after, feed), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


DYNAMIC = {
    "Flatten": "(float[A,B,C] x) => (float[?,?] y) { y = Flatten<axis=2>(x) }",
    "Size": "(float[A,B] x) => (int64 y) { y = Size(x) }",
    "Tile": "(float[A,B,C] x) => (float[?,?,?] y) <int64[3] n = {2,1,3}> { y = Tile(x, n) }",
    "Split": "(float[A,B,6] x) => (float[?,?,?] y, float[?,?,?] z) { y, z = Split<axis=2>(x) }",
    "DepthToSpace": "(float[A,8,B,C] x) => (float[?,?,?,?] y) { y = DepthToSpace<blocksize=2>(x) }",
    "GatherND": """(float[A,3,B,C] x, int64[A,B,1] i) => (float[?,?,?,?] y)
        { y = GatherND<batch_dims=1>(x, i) }""",
    "GatherElements": """(float[A,3,B] x, int64[A,C,B] i) => (float[?,?,?] y)
        { y = GatherElements<axis=1>(x, i) }""",
    "Einsum": """(float[A,B,C] x, float[B,C,2] w) => (float[?,?] y)
        { y = Einsum<equation="abc,bcd->da">(x, w) }""",
}


def sized_feed(model, sizes):
    rng, feed = np.random.default_rng(0), {}
    for value in model.graph.input:
        kind = value.type.tensor_type
        shape = [sizes.get(d.dim_param, d.dim_value) for d in kind.shape.dim]
        whole = kind.elem_type == onnx.TensorProto.INT64
        feed[value.name] = rng.integers(-3, 3, shape) if whole else noise(*shape)
    return feed


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("operator", DYNAMIC)
def test_one_result_serves_every_size_and_empty_ones(operator, opset):
    model = support.model(f"g {DYNAMIC[operator]}", opset)
    result = lowered(model, operator)
    for sizes in [(2, 3, 4), (1, 1, 1), (0, 2, 3), (2, 0, 3), (2, 3, 0)]:
        feed = sized_feed(model, dict(zip("ABC", sizes, strict=True)))
        if 0 in sizes:
            for got, want in zip(support.run(result, feed), support.run(model, feed), strict=True):
                np.testing.assert_array_equal(got, want, strict=True)
        else:
            support.assert_equivalent(model, result, feed)


@pytest.mark.parametrize(
    "equation, shapes",
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bsd,dhk->bhsk", [(2, 3, 4), (4, 5, 6)]),
        ("bshk,hkd->bsd", [(2, 3, 4, 5), (4, 5, 6)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...i->...", [(3, 2, 3)]),
        ("iij,jk,kl->li", [(3, 3, 2), (2, 4), (4, 5)]),
        ("iii->i", [(3, 3, 3)]),
        ("ij,ij->", [(3, 1), (3, 4)]),
        ("i,j", [(3,), (4,)]),
        ("i,i", [(3,), (3,)]),
        ("bA", [(2, 3)]),
        (",i->i", [(), (3,)]),
    ],
)
@pytest.mark.parametrize("static", [True, False])
def test_einsum_agrees_with_numpy(equation, shapes, static):
    feed = {f"x{i}": noise(*shape, seed=i) for i, shape in enumerate(shapes)}
    want = np.einsum(equation, *feed.values())

    def declared(name, shape):
        sizes = [str(n) if static or n == 1 else "?" for n in shape]
        return f"float[{','.join(sizes)}] {name}" if sizes else f"float {name}"

    inputs = ", ".join(map(declared, feed, shapes))
    model = support.model(
        f"g ({inputs}) => ({declared('y', want.shape)})"
        f'{{ y = Einsum<equation="{equation}">({", ".join(feed)}) }}'
    )
    (got,) = support.run(lowered(model, "Einsum"), feed)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample_far_outside_the_image(mode, padding, corners):
    model = support.model(
        f"""g (float[N,C,H,W] x, float[N,P,Q,2] g) => (float[N,C,P,Q] y) {{
            y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, g)
        }}""",
        20,
    )
    result = lowered(model, "GridSample")
    for image in [(2, 3, 4, 5), (2, 1, 2, 7)]:
        feed = {"x": noise(*image), "g": noise(2, 6, 7, 2, seed=1) * 2}
        support.assert_equivalent(model, result, feed)


def test_grid_sample_reads_nothing_of_the_image_outside_it():
    model = support.model(
        "g (float[1,1,2,2] x, float[1,1,2,2] g) => (float[1,1,1,2] y) { y = GridSample(x, g) }",
        20,
    )
    grid = np.array([[[[5, 5], [np.nan, 0]]]], FLOAT)
    feed = {"x": np.full((1, 1, 2, 2), np.nan, FLOAT), "g": grid}
    (got,) = support.run(lowered(model, "GridSample"), feed)
    np.testing.assert_array_equal(got.ravel(), [0, np.nan])


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap", "constant"])
def test_pads_that_arrive_at_run_time(mode):
    model = support.model(
        f'g (float[A,B] x, int64[4] p) => (float[?,?] y) {{ y = Pad<mode="{mode}">(x, p) }}', 19
    )
    result, x = lowered(model, "Pad"), noise(3, 4)
    for top, left, bottom, right in [(0, 0, 0, 0), (2, 1, 0, 3), (7, 0, 1, 9), (-1, 2, 1, -2)]:
        kept = x[max(-top, 0) : 3 + min(bottom, 0), max(-left, 0) : 4 + min(right, 0)]
        want = np.pad(kept, np.maximum([[top, bottom], [left, right]], 0), mode)
        (got,) = support.run(result, {"x": x, "p": np.array([top, left, bottom, right])})
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("left, right", [(-1, -1), (1, -1), (0, 0), (2, 1)])
@pytest.mark.parametrize("cache", ["past", "lengths"])
def test_attention_with_windows_caches_and_a_short_mask(causal, left, right, cache):
    extra = {
        "past": ("float[B,2,P,4] pk, float[B,2,P,3] pv", "pk, pv"),
        "lengths": ("int64[B] n", '"", "", n'),
    }[cache]
    model = support.model(
        f"""g (float[B,S,16] q, float[B,T,8] k, float[B,T,6] v, bool[B,1,S,M] m, {extra[0]})
            => (float[B,S,12] y) {{
            y = Attention<q_num_heads=4, kv_num_heads=2, is_causal={causal}, softcap=2.0,
                left_window_size={left}, right_window_size={right}>(q, k, v, m, {extra[1]})
        }}""",
        25,
    )
    feed = {"q": noise(2, 3, 16), "k": noise(2, 5, 8, seed=1), "v": noise(2, 5, 6, seed=2)}
    feed["m"] = noise(2, 1, 3, 4) > -0.5
    if cache == "past":
        feed |= {"pk": noise(2, 2, 2, 4), "pv": noise(2, 2, 2, 3)}
    else:
        feed["n"] = np.array([2, 4])
    assert_as_specified(model, lowered(model, "Attention"), feed)


@pytest.mark.parametrize("opset", [23, 11, 9])
@pytest.mark.parametrize("masked", [-np.inf, np.finfo(FLOAT).min])
def test_a_masked_row_gives_zeros_but_a_nan_is_not_hidden(masked, opset):
    model = support.model(
        """g (float[1,1,3,2] q, float[1,1,3,2] k, float[3,3] m) => (float[1,1,3,2] y)
        { y = Attention(q, k, k, m) }""",
        23,
    )
    q, mask = noise(1, 1, 3, 2), np.zeros((3, 3), FLOAT)
    q[0, 0, 1, 0], mask[0] = np.nan, masked
    result = onnx_rules.rewrite(model, without=["Attention"], opset=opset)
    rows = support.run(result, {"q": q, "k": noise(1, 1, 3, 2), "m": mask})[0][0, 0]
    assert (rows[0] == 0).all() and np.isnan(rows[1]).all() and np.isfinite(rows[2]).all()


def test_plain_attention_has_no_spare_nodes():
    model = support.model(
        "g (float[B,2,S,4] q) => (float[B,2,S,4] y) { y = Attention(q, q, q) }", 23
    )
    counts = support.operators(lowered(model, "Attention"))
    assert counts == {"Transpose": 1, "MatMul": 2, "Mul": 1, "Softmax": 1}


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("width", [0, 4])
@pytest.mark.parametrize("shape", ["B,S,16", "B,2,S,8"])
def test_rotary_embedding(interleaved, width, shape):
    half = (width or 8) // 2
    model = support.model(
        f"""g (float[{shape}] x, float[9,{half}] c, float[9,{half}] s, int64[B,S] p)
            => (float[{shape}] y) {{
            y = RotaryEmbedding<interleaved={interleaved}, rotary_embedding_dim={width},
                num_heads=2>(x, c, s, p)
        }}""",
        23,
    )
    support.assert_equivalent(model, lowered(model, "RotaryEmbedding"))


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize("constant", [True, False])
def test_scatter_combines_repeated_indices(reduction, constant):
    indices = np.array([[0, 1], [2, -1], [0, 1], [0, -1]])
    model = support.model(
        f"""g (float[3,2,N] x, float[4,N] u, int64[4,2] i) => (float[3,2,N] y)
        {{ y = ScatterND<reduction="{reduction}">(x, i, u) }}"""
    )
    feed = {"x": noise(3, 2, 5), "u": noise(4, 5, seed=1), "i": indices}
    if constant:
        model.graph.input.pop()
        model.graph.initializer.append(onnx.numpy_helper.from_array(feed.pop("i"), "i"))
    support.assert_equivalent(model, lowered(model, "ScatterND", "ScatterElements"), feed)


@pytest.mark.parametrize("shape, flip", [((4,), 1), ((2, 3, 4), 0), ((2, 4, 3), 1)])
def test_gemm_of_a_vector_or_a_stack(shape, flip):
    a, b, c = noise(*shape), noise(4, 5), noise(5)
    want = 2 * (a.swapaxes(-1, -2) if flip and a.ndim > 1 else a) @ b + c
    model = support.model(
        f"""g (float{list(shape)} a, float[4,5] b, float[5] c) => (float{list(want.shape)} y)
        {{ y = Gemm<alpha=2.0, transA={flip}>(a, b, c) }}""",
        29,
    )
    (got,) = support.run(onnx_rules.rewrite(model, opset=18), {"a": a, "b": b, "c": c})
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid_of_a_run_time_size(corners):
    model = support.model(
        f"""g (float[2,2,3] theta, int64[4] size) => (float[2,?,?,2] y)
        {{ y = AffineGrid<align_corners={corners}>(theta, size) }}""",
        20,
    )
    result = lowered(model, "AffineGrid")
    for size in [(2, 1, 3, 4), (2, 1, 1, 2)]:
        support.assert_equivalent(model, result, {"theta": noise(2, 2, 3), "size": np.array(size)})


@pytest.mark.parametrize("goal", [{"without": ["SplitToSequence"]}, {"opset": 10}])
def test_a_sequence_goes_with_its_readers(goal):
    model = support.model(
        """g (float[N,5] x) => (float[N,?] y, float[N,?] z)
        <int64 two = {2}, int64 first = {0}, int64 last = {-1}> {
            parts = SplitToSequence<axis=1>(x, two)
            y = SequenceAt(parts, first)
            z = SequenceAt(parts, last)
        }"""
    )
    result = onnx_rules.rewrite(model, **goal)
    assert set(support.operators(result)) == {"Slice"}
    support.assert_equivalent(model, result)


def test_the_whole_pack_ends_and_leaves_only_basic_operators():
    model = support.model(
        """g (float[N,4,2,2] x, float[16,3] w) => (float[?,?] y, float[?,?] z)
        <int64[2] n = {2,1}, int64[4] p = {0,1,0,2}> {
            d = DepthToSpace<blocksize=2>(x)
            f = Flatten(d)
            g = Gemm(f, w)
            t = Tile(g, n)
            e = Pad<mode="reflect">(t, p)
            u = Trilu(e)
            y, z = Split<axis=1, num_outputs=2>(u)
        }"""
    )
    result = onnx_rules.rewrite(model, "lower")
    assert not set(support.operators(model)) & set(support.operators(result))
    support.assert_equivalent(model, result)
