"""Constants that may hold an old size are refused, and `--constant` settles them either way."""

import re
import shlex

import numpy as np
import onnx
import pytest
import support
from click.testing import CliRunner
from exporting import export, freed, weights

import onnx_rules
from onnx_rules.cli import cli
from onnx_rules.errors import GoalError, UsageError

OLD, NEW = (12, 20), (14, 24)
POOLED = "p = GlobalAveragePool(x)  b = Sigmoid(p)"


def image(body, rank=4, opset=18, **formulas):
    """A function from the height and the width to the model that an exporter writes for them."""

    def build(h, w):
        constants = {name: f(h, w) if callable(f) else f for name, f in formulas.items()}
        return export(f"float[1, 3, {h}, {w}] x", body, rank, opset, **constants)

    return build


def scaled(formula, operator="Mul"):
    return image(f"{POOLED}  y = {operator}(b, c)", c=lambda h, w: np.float64(formula(h, w)))


FOLLOWING = {
    "width and height": scaled(lambda h, w: [w, h]),
    "boxes with a score": scaled(lambda h, w: [w, h, w, h, 1]),
    "reciprocals": scaled(lambda h, w: [1 / w, 1 / h]),
    "halves": scaled(lambda h, w: [w / 2, h / 2], "Sub"),
    "the last index": scaled(lambda h, w: w - 1, "Div"),
    "a sampling grid": scaled(lambda h, w: [2 / (w - 1), 2 / (h - 1)]),
    "a negative offset": scaled(lambda h, w: -(w - 1) / 2, "Add"),
    "the area": scaled(lambda h, w: h * w),
    "the aspect ratio": scaled(lambda h, w: w / h),
    "a root": scaled(lambda h, w: w**-0.5),
    "a logarithm": scaled(lambda h, w: np.log(w), "Div"),
    "an unfolded root": image(
        f"{POOLED}  r = Sqrt(c)  k = Mul(r, gain)  y = Div(b, k)", c=lambda h, w: 1.0 * w, gain=0.7
    ),
    "a bound": image(
        f"{POOLED}  s = Mul(b, far)  y = Clip(s, zero, c)",
        far=99.0,
        zero=0.0,
        c=lambda h, w: w - 1.0,
    ),
    "a feature map's width": image(
        "m = MaxPool<kernel_shape = [4, 4], strides = [2, 2]>(x)  y = Div(m, c)",
        c=lambda h, w: w / 2 - 1,
    ),
    "a Gram matrix": image(
        "f = Reshape(x, flat)  t = Transpose(f)  g = MatMul(f, t)  y = Div(g, c)",
        2,
        flat=[3, -1],
        c=lambda h, w: 3.0 * h * w,
    ),
    "a sum over its root": image(
        "s = ReduceSum(x, last)  y = Div(s, c)", last=[3], c=lambda h, w: w**0.5
    ),
    "the row of an index": image(
        "f = Reshape(x, flat)  i = ArgMax<axis = 1>(f)  r = Div(i, c)  y = Cast<to = 1>(r)",
        2,
        flat=[3, -1],
        c=lambda h, w: w,
    ),
    "a map of one number": image("y = Mul(x, c)", c=lambda h, w: np.full((1, 1, h, w), w**-0.5)),
    "an expanded number": image(
        "e = Expand(c, sizes)  y = Mul(x, e)", c=lambda h, w: 1 / w, sizes=lambda h, w: [h, w]
    ),
    "padding at the end": image("y = Pad(x, c)", c=lambda h, w: [0] * 6 + [16 - h, 32 - w]),
    "padding in front": image("y = Pad(x, c)", c=lambda h, w: [0, 0, 0, 32 - w] + [0] * 4),
    "centred padding": image("y = Pad(x, c)", c=lambda h, w: [0, 0, 0, 16 - w // 2] * 2),
    "padding before a layer": image(
        "p = Pad(x, c)  y = Conv(p, k)", k=weights(2, 3, 3, 3), c=lambda h, w: [0] * 7 + [32 - w]
    ),
    "a block of zeros": image(
        "y = Concat<axis = 3>(x, c)", c=lambda h, w: np.zeros((1, 3, h, 32 - w))
    ),
    "a scale to a fixed size": image(
        'y = Resize<mode = "linear">(x, "", c)', c=lambda h, w: [1, 1, 1, 33 / w]
    ),
}


def offered(model, dims):
    """The two choices that the refusal offers for its first constant, as the library takes them."""
    with pytest.raises(GoalError, match="it is ambiguous whether") as caught:
        freed(model, {"x": dims})
    options = re.findall(r"--constant (.*)", str(caught.value))[:2]
    return [(tuple(shlex.split(option)[0].split("=", 1)),) for option in options]


def assert_agree(expected, result):
    support.assert_equivalent(expected, result, support.random_feed(expected))


@pytest.mark.parametrize("sizes", [("h", "w"), NEW], ids=["freed", "pinned"])
@pytest.mark.parametrize("name", FOLLOWING)
def test_the_offered_formula_makes_a_constant_follow(name, sizes):
    build, dims = FOLLOWING[name], [1, 3, *sizes]
    _, follow = offered(build(*OLD), dims)
    result, _ = freed(build(*OLD), {"x": dims}, constants=follow)
    assert_agree(build(*NEW), result)


@pytest.mark.parametrize("sizes", [("h", "w"), NEW], ids=["freed", "pinned"])
@pytest.mark.parametrize(
    "build",
    [
        scaled(lambda h, w: [20, 12]),
        image("y = Pad(x, c)", c=[0] * 7 + [12]),
        image("y = Pad<pads = [0, 0, 0, 0, 0, 0, 0, 12]>(x)", opset=10),
        image("y = AveragePool<kernel_shape = [1, 10], strides = [1, 10]>(x)"),
    ],
)
def test_a_kept_constant_stays(build, sizes):
    keep = offered(build(*OLD), [1, 3, *sizes])[0]
    assert_agree(build(*NEW), freed(build(*OLD), {"x": [1, 3, *sizes]}, constants=keep)[0])


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("c", image("s = ReduceSum(x, last)  y = Div(s, c)", last=[3], c=20.0)),
        ("c", image("y = Slice(x, zero, c, last)", zero=[0], c=[20], last=[3])),
        ("kernel_shape@y", image("y = MaxPool<kernel_shape = [1, 20]>(x)")),
    ],
)
def test_a_constant_that_is_kept_by_name_is_not_rebuilt(name, build):
    result, _ = freed(build(*OLD), {"x": [1, 3, "h", "w"]}, constants=((name, "keep"),))
    assert_agree(build(*NEW), result)


def test_a_centred_crop_is_refused_until_both_bounds_are_settled():
    build = image(
        "y = Slice(x, a, b, last)",
        a=lambda h, w: [w // 2 - 4],
        b=lambda h, w: [w // 2 + 4],
        last=[3],
    )
    shapes = {"x": [1, 3, "h", "w"]}
    with pytest.raises(GoalError, match="ambiguous what 6:14 of 20"):
        onnx_rules.rewrite(build(*OLD), shapes=shapes)
    choices = {"a": "w / 2 - 4", "b": "w / 2 + 4"}
    assert_agree(build(*NEW), onnx_rules.rewrite(build(*OLD), shapes=shapes, constants=choices))


def test_the_default_of_an_input_is_asked_about():
    text = "g (float[1,10] x, float c) => (float[1,10] y) <float c = {10}> { y = Mul(x, c) }"
    assert offered(support.model(text), [1, "seq"])[1] == (("c", "seq"),)


def test_a_reshape_takes_its_target_from_an_expression():
    def build(n):
        return export(f"float[1, {n}] x", "y = Reshape(x, c)", 2, c=[n // 4, 4])

    result = onnx_rules.rewrite(build(16), shapes={"x": [1, "n"]}, constants={"c": "[n / 4, 4]"})
    assert_agree(build(24), result)


def test_one_side_of_a_pair_may_change():
    build = FOLLOWING["width and height"]
    _, follow = offered(build(*OLD), [1, 3, 12, "w"])
    assert follow == (("c", "[w, 12]"),)


def attention(width, factor):
    body = """k = Transpose<perm = [0, 2, 1]>(x)  q = Mul(x, c)  s = MatMul(q, k)  p = Softmax(s)
        y = MatMul(p, x)"""
    return lambda n: export(f"float[1, {n}, {width}] x", body, 3, c=factor)


def sequence(body, width=4, **constants):
    return lambda n: export(f"float[1, {n}, {width}] x", body, 3, **constants)


HARD_SWISH = "a = Add(x, three)  b = Clip(a, zero, six)  m = Mul(x, b)  y = Div(m, six)"
COINCIDENCES = {
    "a head's root": (16, attention(16, 0.25)),
    "a head's root that is the length": (4, attention(16, 0.25)),
    "half of a head's scale": (8, attention(64, 64**-0.25)),
    "a mean over the width": (4, sequence("s = ReduceSum(x, a)  y = Div(s, c)", a=[2], c=4.0)),
    "a hard swish": (6, sequence(HARD_SWISH, three=3.0, zero=0.0, six=6.0)),
    "a half": (4, sequence("y = Mul(x, c)", c=0.5)),
    "an exponent": (3, sequence("y = Pow(x, c)", c=3.0)),
    "a bias": (10, sequence("y = Add(x, c)", c=[10, 0.3, 0.7, 0.9])),
    "pixels": (256, sequence("y = Div(x, c)", 3, c=255.0)),
    "a border": (10, sequence("y = Pad(x, c)", c=[0, 1, 0, 0, 1, 0])),
    "a causal window": (
        10,
        sequence(
            "t = Transpose<perm = [0, 2, 1]>(x)  p = Pad(t, c)  y = Conv(p, k)",
            c=[0, 0, 6, 0, 0, 0],
            k=weights(2, 4, 7),
        ),
    ),
}


@pytest.mark.parametrize("name", COINCIDENCES)
def test_a_number_that_the_graph_explains_needs_no_choice(name):
    old, build = COINCIDENCES[name]
    width = build(old).graph.input[0].type.tensor_type.shape.dim[2].dim_value
    assert_agree(build(old + 3), freed(build(old), {"x": [1, "seq", width]})[0])


def test_the_root_of_a_length_is_no_head_size():
    assert offered(attention(8, 0.25)(16), [1, "seq", 8])[1] == (("c", "1 / Sqrt(seq)"),)


def test_uses_of_one_constant_are_settled_apart():
    def build(n):
        body = "a = Mul(x, c)  b = Tanh(a)  y = Div(b, d)" if n != 10 else shared
        return export(f"float[1, {n}] x", body, 2, c=10.0, d=float(n))

    shared = "a = Mul(x, c)  b = Tanh(a)  y = Div(b, c)"
    assert offered(build(10), [1, "seq"])[0] == (("c@a", "keep"),)
    for choices in ({"c@a": "keep", "c@y": "seq"}, {"*": "keep", "c@y": "x_1"}):
        result = onnx_rules.rewrite(
            build(10), shapes={"x": [1, "seq"]}, constants=choices, verify=True
        )
        assert_agree(build(7), result)


def test_padding_to_a_length_lets_a_fixed_table_follow_it():
    def build(n):
        body = "p = Pad(x, c)  y = Add(p, table)"
        return export(f"float[1, {n}] x", body, 2, c=[0, 0, 0, 16 - n], table=weights(16))

    choice = {"c": "[0, 0, 0, 16 - seq]"}
    assert_agree(
        build(7), onnx_rules.rewrite(build(10), shapes={"x": [1, "seq"]}, constants=choice)
    )


def test_a_length_that_is_an_output_follows():
    def build(n):
        return export(f"float[1, {n}] x", "", 1, y=[float(n)])

    _, follow = offered(build(10), [1, "seq"])
    assert_agree(build(7), freed(build(10), {"x": [1, "seq"]}, constants=follow)[0])


@pytest.mark.parametrize(("choice", "count"), [("keep", 9.0), ("seq - 1", 6.0)])
def test_other_ambiguous_numbers_are_settled_too(choice, count):
    def build(n, count):
        return export(f"float[1, {n}] x", "s = ReduceSum(x)  y = Div(s, c)", 2, c=count)

    with pytest.raises(GoalError, match=r"--constant NAME=keep .* the node has c"):
        freed(build(10, 9.0), {"x": [1, "seq"]})
    result, _ = freed(build(10, 9.0), {"x": [1, "seq"]}, constants=(("c", choice),))
    assert_agree(build(7, count), result)


def test_an_input_that_was_edited_by_hand_is_refused_too():
    model = image("y = Mul(x, c)", c=20.0)(*OLD)
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "w"
    assert offered(model, [1, 3, 12, "w"])[1] == (("c", "w"),)


@pytest.mark.parametrize(
    ("shapes", "constants", "error", "message"),
    [
        (["h", "w"], {"c": "[h, w]"}, GoalError, r"gives \[12., 20.\], not \[20., 12.\]"),
        (["h", "w"], {"c": "[wide, h]"}, GoalError, "reads 'wide', which is no size"),
        (["h", "w"], {"c": "[20, 12]"}, GoalError, "reads no size"),
        (["h", "w"], {"size": "keep"}, GoalError, "no constant 'size'"),
        (["h", "w"], {"c": [1, 2]}, UsageError, "takes 'keep' or an expression"),
        (OLD, {"c": "keep"}, GoalError, "changes no fixed size"),
        (None, {"c": "keep"}, UsageError, "needs --shape"),
    ],
)
def test_a_wrong_choice_is_explained(shapes, constants, error, message):
    model = FOLLOWING["width and height"](*OLD)
    with pytest.raises(error, match=message):
        onnx_rules.rewrite(model, shapes=shapes and {"x": [1, 3, *shapes]}, constants=constants)


def test_the_command_refuses_and_then_takes_the_flag(tmp_path):
    build, source, out = FOLLOWING["width and height"], tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(build(*OLD), source)
    command = [str(source), "-o", str(out), "--shape", "x=1,3,h,w"]
    refused = CliRunner().invoke(cli, command)
    assert refused.exit_code == 1 and not out.exists()
    assert "--constant 'c=[w, h]'" in refused.output
    assert CliRunner().invoke(cli, [*command, "--constant", "c=[w, h]"]).exit_code == 0
    assert_agree(build(*NEW), onnx.load(out))
