"""Dead code, duplicates and known branches."""

import numpy as np
import onnx
import pytest
import support
from passes.harness import PASSES, left, simplified, with_weights

from onnx_rules import storage
from onnx_rules.storage.regions import Region

X = np.float32([1, -2])
BOTH_WAYS = [{"x": X, "flag": np.array(flag)} for flag in (True, False)]
BRANCHING = "g (float[2] x, bool flag) => (float[2] y)"


def test_dead_nodes_and_initializers_go_but_inputs_stay():
    after = simplified(
        """g (float[2] x, float[1] default) => (float[2] y)
        <float[1] w = {1}, float[1] unused = {2}, float[1] default = {3}>
        { a = Add(x, w) b = RandomNormalLike(a) y = Neg(x) }"""
    )
    assert support.operators(after) == {"Neg": 1}
    assert [tensor.name for tensor in after.graph.initializer] == ["default"]


def test_unused_optional_outputs_go_unless_they_set_the_mode():
    after = simplified(
        """g (float[2, 1, 4] x, float[1] s) => (float[2, 1, 4] y) {
        p, where = MaxPool<kernel_shape = [1]>(x)
        y, m, v = BatchNormalization<training_mode = 1>(p, s, s, s, s) }""",
        compare=False,
    )
    assert [len(node.output) for node in after.graph.node] == [1, 3]


def test_an_if_does_not_compute_its_unused_outputs():
    text = f"""{BRANCHING} {{ unused, y = If(flag) <
        then_branch = t () => (float[2] a, float[2] b) {{ a = Exp(x) b = Neg(x) }},
        else_branch = e () => (float[2] a, float[2] b) {{ a = Sin(x) b = Abs(a) }}> }}"""
    assert left(text, *BOTH_WAYS) == "Abs If Neg Sin"


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ("Add(x, z)", "Add(z, x)", True),
        ("Sub(x, z)", "Sub(z, x)", False),
        ("Max(x, z)", "Max(z, x)", False),
        ("Elu<alpha = 0.5>(x)", "Elu<alpha = 0.5>(x)", True),
        ("Elu<alpha = 0.0>(x)", "Elu<alpha = -0.0>(x)", False),
        ('Clip(x, "", "")', "Clip(x)", True),
        ("RandomUniformLike(x)", "RandomUniformLike(x)", False),
        ("custom.Op(x)", "custom.Op(x)", False),
    ],
)
def test_duplicates(first, second, merged):
    text = (
        f"g (float[2] x, float[2] z) => (float[2] y) {{ a = {first} b = {second} y = Div(a, b) }}"
    )
    assert len(left(text, domains=["custom"], compare=merged).split()) == 3 - merged


def test_a_branch_reuses_what_is_computed_before_it_and_nothing_else():
    text = f"""{BRANCHING} {{ before = Exp(x) r = If(flag) <
        then_branch = t () => (float[2] a) {{ e = Exp(x) s = Sin(x) a = Add(e, s) }},
        else_branch = e () => (float[2] a) {{ s = Sin(x) a = Neg(s) }}>
        after = Sin(x) y = Sum(before, r, after) }}"""
    assert left(text, *BOTH_WAYS) == "Add Exp If Neg Sin Sin Sin Sum"


def test_a_reused_value_is_not_hidden_by_a_loops_input():
    text = """g (float[2] x) => (float[2] y) <int64 n = {2}, bool go = {1}> {
        e = Exp(x)
        y = Loop(n, go, e) <body = b (int64 i, bool c, float[2] e) => (bool d, float[2] r)
        { d = Identity(c) again = Exp(x) r = Add(e, again) }> }"""
    assert left(text) == "Add Exp Identity Loop"


def test_equal_constants_are_stored_once_across_scopes():
    text = f"""{BRANCHING} {{ y = If(flag) <
        then_branch = t () => (float[2] a) <float[2] w = {{1, 2}}> {{ a = Add(x, w) }},
        else_branch = e () => (float[2] a) <float[2] w = {{1, 2}}> {{
            c = Constant<value_floats = [1.0, 2.0]>() h = Mul(x, w) a = Sub(h, c) }}> }}"""
    after = simplified(text, *BOTH_WAYS)
    assert len(after.graph.initializer) == 1
    assert not any(branch.g.initializer for branch in after.graph.node[0].attribute)


def test_weights_are_read_only_if_they_may_be_equal(tmp_path, monkeypatch):
    base = np.zeros(100_000, np.float32)
    signed = base.copy()
    signed[777] = -0.0
    weights = {"a": base, "b": base, "signed": signed} | {f"w{i}": base + i for i in range(1, 9)}
    text = f"g (float[1] x) => (float[?] y) {{ y = Sum(x, {', '.join(weights)}) }}"
    onnx.save(with_weights(text, **weights), tmp_path / "model.onnx")
    model = storage.load(tmp_path / "model.onnx").model
    read, sizes = Region.read, []
    monkeypatch.setattr(Region, "read", lambda *a: sizes.append(len(data := read(*a))) or data)
    PASSES.apply(model)
    assert model.graph.initializers.keys() == weights.keys() - {"b"}
    assert sum(sizes) < 3.1 * base.nbytes


def test_nested_known_branches_are_inlined_with_unique_names():
    text = """g (float[2] x) => (float[2] y, float[2] z, float[2] u, float[2] v) <bool yes = {1}> {
        y, z, u = If(yes) <
        then_branch = t () => (float[2] a, float[2] b, float[2] w) <float[2] w = {1, 2}> {
            h = Add(x, w) no = Not(yes) b = Identity(x)
            a = If(no) <then_branch = p () => (float[2] r) { r = Exp(h) },
                        else_branch = q () => (float[2] r) { r = Neg(h) }> },
        else_branch = e () => (float[2] a, float[2] b, float[2] c)
            { a = Sin(x) b = Cos(x) c = Tan(x) }>
        h = Abs(x) v = Mul(h, y) }"""
    assert set(left(text).split()) == {"Abs", "Add", "Identity", "Mul", "Neg"}


@pytest.mark.parametrize(("size", "expected"), [(1, "Neg Squeeze"), (3, "Identity Neg")])
def test_pytorchs_squeeze_of_a_known_size(size, expected):
    text = f"""g (float[N, {size}] x) => (float[{"N" if size == 1 else "N, 3"}] y)
        <int64[1] one = {{1}}> {{
        s = Shape(x) d = Gather(s, one) c = Equal(d, one)
        r = If(c) <then_branch = t () => (a) {{ a = Squeeze(x, one) }},
                   else_branch = e () => (a) {{ a = Identity(x) }}> y = Neg(r) }}"""
    before = support.model(text)
    after = simplified(before, compare=False)
    assert " ".join(sorted(support.operators(after))) == expected
    feed = support.random_feed(before)
    np.testing.assert_array_equal(support.run(after, feed)[0].ravel(), -feed["x"].ravel())


def test_an_opset_newer_than_onnx_is_left_alone():
    text = """g (float[2] x) => (float[2] y) <float[1] w = {1}>
        { a = Neg(w) b = Add(x, a) c = Add(x, a) y = Mul(b, c) }"""
    assert left(text, opset=99, compare=False) == "Add Add Mul Neg"
