"""Cutting, exposing, appending, retyping and renaming. Each result is run beside the original."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from support import model, op_types, run

import onnx_rules
from onnx_rules import GoalError, UsageError, VerificationError
from onnx_rules.goals.interface import cutting
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

NET = """g (float[N,4] x, float[N,2] k) => (float[N,2] y)
    <float[4,2] w = {1, 2, 3, 4, -1, -2, 0.5, 0}> {
    [first] a = Abs(x)  "/m/out:0" = MatMul(a, w)  S = Mul("/m/out:0", k)  y = Tanh(S) }"""
BRANCHED = """g (float[2] x, bool c) => (float[2] y) {
    a = Exp(x)
    y = If(c) <then_branch = t () => (float[2] p) { inner = Neg(a)  p = Add(inner, x) },
               else_branch = e () => (float[2] q) { q = Sqrt(a) }> }"""
W = np.array([[1, 2], [3, 4], [-1, -2], [0.5, 0]], np.float32)
X = np.array([[1, -2, 3, -4], [0, 1, 0, 2], [5, 0, 0, 1]], np.float32) / 8
K = np.array([[1, -1], [2, 0.5], [-1, 3]], np.float32)
M = np.abs(X) @ W


def edited(text=NET, opset=18, ir_version=10, **options):
    after = onnx_rules.rewrite(model(text, opset, ir_version), **{"verify": True} | options)
    onnx.checker.check_model(after, full_check=True)
    return after


def report(text=NET, **options):
    return Pipeline(Options.of_call(options)).run(ir.from_proto(model(text, domains=["my"])))


def ends(proto):
    """Such as `x: FLOAT, Nx4 -> y: FLOAT, Nx2`."""
    sides = (proto.graph.input, proto.graph.output)
    return " -> ".join(
        "; ".join(f"{v.name}: {onnx.helper.printable_type(v.type)}" for v in side) for side in sides
    )


def gives(proto, feed, *expected):
    for got, want in zip(run(proto, feed), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, strict=True)


def test_ending_drops_the_nodes_weights_and_inputs_that_are_left_over():
    after = edited(end_at="a")
    assert ends(after) == "x: FLOAT, Nx4 -> a: FLOAT, Nx4"
    assert op_types(after) == ["Abs"] and not after.graph.initializer


def test_the_names_give_the_order():
    after = edited(start_at=["k", "/m/out:0"], end_at=["y", "S"])
    assert ends(after) == "k: FLOAT, Nx2; /m/out:0: FLOAT, Nx2 -> y: FLOAT, Nx2; S: FLOAT, Nx2"
    gives(after, {"k": K, "/m/out:0": M}, np.tanh(M * K), M * K)


def test_an_input_that_is_still_needed_stays_and_is_named():
    assert ends(edited(start_at="a")) == "a: FLOAT, Nx4; k: FLOAT, Nx2 -> y: FLOAT, Nx2"
    assert report(start_at="a").notices == ["kept among the inputs, as still needed: k"]


@pytest.mark.parametrize("ir_version", [3, 10])
def test_a_weight_can_become_an_input(ir_version):
    text = NET.replace("k)", "k, float[4,2] w)", 1) if ir_version == 3 else NET
    after = edited(text, 8 + ir_version, ir_version, start_at=["w", "a"], end_at="/m/out:0")
    gives(after, {"w": 2 * W, "a": X}, X @ W * 2)


def test_one_result_of_several_is_cut():
    text = "g (float[4] x) => (float[2] y) { a, b = Split<num_outputs=2>(x)  y = Sub(a, b) }"
    feed = {"a": K[0], "x": X[0]}
    gives(edited(text, start_at="a"), feed, K[0] - X[0, 2:])


def test_sizes_that_depend_on_data_share_a_name_only_if_they_are_equal():
    text = """g (float[N] x) => (int64[1,?] y) { a = NonZero(x)  b = Neg(a)  r = Relu(x)
        c = NonZero(r)  y = Concat<axis=1>(a, b, c) }"""
    inputs = ends(edited(text, start_at=["a", "b", "c"])).split(" -> ")[0]
    assert inputs == "a: INT64, 1xa_dim1; b: INT64, 1xa_dim1; c: INT64, 1xc_dim1"


def test_a_subgraph_reads_the_new_input_under_its_new_name():
    after = edited(BRANCHED, start_at="a", rename={"a": "inner", "x": "q", "y": "x"})
    feed = {"inner": K[1], "q": K[0]}
    gives(after, feed | {"c": np.array(True)}, K[0] - K[1])
    gives(after, feed | {"c": np.array(False)}, np.sqrt(K[1]))


def test_names_can_swap():
    after = edited(rename={"x": "k", "k": "x", "y": "w"})
    gives(after, {"k": X, "x": K}, np.tanh(M * K))
    assert after.graph.output[0].name == "w"


def test_an_exposed_tensor_survives_simplifying():
    text = "g (float[2] x) => (float[2] y) { a = Neg(x)  y = Neg(a) }"
    gives(edited(text, expose=["a", "y"]), {"x": K[0]}, K[0], -K[0])


@pytest.mark.parametrize("opset", [11, 18])
def test_appended_outputs_read_quoted_names_and_each_other(opset):
    texts = [
        "label = ArgMax(y, axis=-1, keepdims=0)",
        "top, _ = TopK('/m/out:0' + S, 1)",
        '"a b" = t * t where t = top - ReduceSum(S, axes=[1])',
        "same = a",
    ]
    top = (M + M * K).max(1, keepdims=True)
    square = (top - (M * K).sum(1, keepdims=True)) ** 2
    y = np.tanh(M * K)
    after = edited(opset=opset, append=texts)
    gives(after, {"x": X, "k": K}, y, y.argmax(1), top, square, np.abs(X))
    assert "label: INT64, N; top: FLOAT, Nx1; a b: FLOAT, Nx1" in ends(after)


def test_end_at_chooses_among_what_is_appended():
    append = {"p": 'Pad(a, [0, 1, 0, 0], mode="edge")', "q": "-p"}
    assert ends(edited(append=append, end_at="q")) == "x: FLOAT, Nx4 -> q: FLOAT, Nx5"
    assert [v.name for v in edited(append=append, end_at="S").graph.output] == ["S", "p", "q"]


def test_what_the_opset_lacks_is_appended_after_the_move():
    with pytest.raises(GoalError, match=r"opset 9 has no Round; --opset"):
        edited(opset=9, append="r = Round(S)")
    after = onnx_rules.rewrite(model(NET, 9), append="r = Round(S)", opset=13, verify=True)
    gives(after, {"x": X, "k": K}, np.tanh(M * K), np.round(M * K))


def test_retyping_casts_at_the_ends_and_says_what_it_assumes():
    types = {"x": "uint8", "k": np.float64, "y": onnx.TensorProto.FLOAT16}
    after = edited(retype=types, rename={"x": "image"})
    assert ends(after) == "image: UINT8, Nx4; k: DOUBLE, Nx2 -> y: FLOAT16, Nx2"
    feed = {"image": np.eye(3, 4, dtype=np.uint8), "k": K.astype(float)}
    gives(after, feed, np.tanh(W[:3] * K).astype(np.float16))
    assumed = report(retype=types).assumptions["retype"]
    assert "k fits float" in assumed and "y fits float16" in assumed and "x" not in assumed


def test_a_retyped_input_keeps_its_default_and_its_readers_in_subgraphs():
    text = BRANCHED.replace("=> (float[2] y) {", "=> (float[2] y) <float[2] x = {0, 1}> {")
    after = edited(text, retype={"x": "int32", "c": "int32"})
    gives(after, {"c": np.array(0, np.int32)}, np.sqrt(np.exp(np.float32([0, 1]))))


def test_the_cut_combines_with_shapes_freezing_and_goals():
    options = {"start_at": ["a", "k"], "rename": {"a": "b"}, "without": "Tanh", "target": "cpu"}
    after = edited(shapes={"x": [3, 4]}, freeze={"k": K}, retype={"a": "double"}, **options)
    assert ends(after) == "b: DOUBLE, 3x4 -> y: FLOAT, 3x2" and "Tanh" not in op_types(after)
    after = edited(shapes={"a": [5, 4]}, **options)
    assert ends(after) == "b: FLOAT, 5x4; k: FLOAT, 5x2 -> y: FLOAT, 5x2"


def test_the_cut_combines_with_both_changes_of_type():
    after = edited(
        start_at="a",
        append="z = Gather(y, ArgMax(k, axis=0, keepdims=0) * 0 + 1)",
        rename={"a": "b"},
        opset=13,
        inputs={"x": X, "k": K},
        float16=True,
        int32=True,
    )
    types = {onnx.TensorProto.DataType.Name(t.data_type) for t in after.graph.initializer}
    assert types == {"FLOAT16", "INT32"}
    y, z = run(after, {"b": np.abs(X), "k": K})
    np.testing.assert_allclose([*y, *z], np.tanh(M * K)[[0, 1, 2, 1, 1]], atol=1e-2)


@pytest.mark.parametrize("feed", [{"x": X, "k": K}, {"a": X, "k": K}])
def test_given_inputs_have_the_original_names(feed, tmp_path):
    (tmp_path / "chip.py").write_text(
        "import numpy, onnxruntime\n"
        "def run(path, feeds):\n"
        "    assert feeds['b'].dtype == 'float16' and feeds['b'].shape == (3, 4)\n"
        "    return onnxruntime.InferenceSession(path).run(None, feeds)\n"
    )
    options = {"start_at": "a", "rename": {"a": "b"}, "retype": {"a": "float16"}}
    done = report(inputs=feed, verify=True, target=tmp_path / "chip.py", **options)
    assert done.target.ran_right and done.verification.verdict == "verified"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retype": {"x": "uint8"}, "inputs": {"x": X, "k": K}}, "0.125, which uint8"),
        ({"retype": {"S": "uint8"}, "expose": "S"}, "output S has -"),
        ({"retype": {"a": "float16"}, "end_at": "a", "inputs": {"x": X * 1e6}}, "float16 does not"),
        ({"start_at": "S", "rules": onnx_rules.parse("Tanh(x) => Sigmoid(x)")}, "changes the"),
    ],
)
def test_verification_fails_where_the_two_part(options, message):
    with pytest.raises(VerificationError, match=message):
        edited(**options)


def test_verification_sees_a_faulty_cut(monkeypatch):
    def crossed(body, values, start_at=cutting.start_at):
        start_at(body, values)
        body.graph[-1].replace_input_with(0, body.graph.inputs[0])

    monkeypatch.setattr(cutting, "start_at", crossed)
    with pytest.raises(VerificationError, match="differs from the original: in the output y"):
        edited(start_at="/m/out:0")


def test_a_cut_at_sizes_is_verified_on_the_values_of_the_original():
    text = """g (float[N,6] x) => (float[?,3,2] y) <int64[3] to = {-1, 3, 2}> {
        s = Identity(to)  y = Reshape(x, s) }"""
    verification = report(text, start_at=["x", "s"], verify=True).verification
    assert verification.verdict == "verified" and verification.whole_model


def test_an_unknown_operator_can_be_cut_off():
    text = "g (float[2] x) => (float[2] y) { a = Neg(x)  b = my.Op(a)  y = Abs(b) }"
    assert report(text, end_at="a", verify=True).verification.verdict == "verified"
    with pytest.raises(GoalError, match="--retype b=TYPE"):
        report(text, start_at="b")
    done = report(text, start_at="b", retype={"b": "float"}, shapes={"b": [2]}, verify=True)
    assert done.verification.verdict == "inconclusive"
    assert "the new interface was not compared" in done.verification.summary


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"end_at": "m/out"}, "no tensor 'm/out'; did you mean /m/out:0"),
        ({"start_at": "first"}, "is a node, not a tensor; it computes a"),
        ({"start_at": "S", "end_at": "a"}, "no output depends on S"),
        ({"expose": "zzz"}, "its inputs and outputs are x, k, y"),
        ({"append": "z = Relu(yy)"}, "no tensor 'yy'; did you mean y"),
        ({"append": "a = Relu(y)"}, "named 'a' already"),
        ({"append": "z = y % 2"}, "only operators"),
        ({"append": "z = MatMul(y, w)"}, "do not fit together"),
        ({"rename": {"a": "b"}}, "no input or output 'a'"),
        ({"rename": {"x": "y"}}, "would be named 'y'"),
        ({"rename": {"x": "z"}, "shapes": {"z": [1, 4]}}, "no input 'z'"),
        ({"retype": {"y": "int32"}, "end_at": "a"}, "no input or output 'y'"),
        ({"retype": {"y": "float8e5m2"}}, "cannot retype y"),
        ({"start_at": "a", "shapes": {"x": [1, "M"]}}, "give --shape for a instead"),
    ],
)
def test_a_model_that_cannot_be_edited_stays_as_it_was(options, message):
    subject = ir.from_proto(model(NET))
    before = ir.to_proto(subject)
    with pytest.raises(GoalError, match=message):
        onnx_rules.rewrite(subject, **options)
    assert ir.to_proto(subject) == before


def test_a_tensor_in_a_branch_is_out_of_reach():
    with pytest.raises(GoalError, match="inside the If at y"):
        edited(BRANCHED, expose="inner")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"end_at": ["a", "a"]}, "given twice"),
        ({"rename": {"x": "z", "k": "z"}}, "given twice"),
        ({"rename": {"x": ""}}, "not a name"),
        ({"rename": ["x"]}, "must be a mapping"),
        ({"retype": {"x": "flaot16"}}, "did you mean float16"),
        ({"retype": {"x": "string"}}, "cannot be retyped"),
        ({"append": "Relu(y)"}, "expected NAME = EXPR"),
        ({"append": "z = Relu(/m/out:0)"}, "may need quotes"),
        ({"append": "z = Rleu(y)"}, "did you mean Relu"),
        ({"start_at": "a", "inputs": {"k": K}}, "lack a, or else x"),
    ],
)
def test_wrong_calls(options, message):
    with pytest.raises(UsageError, match=message):
        edited(**options)


LISTED = """g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> {
    n = Neg(w)  y = Mul(x, n) }"""


def test_frozen_weights_fold():
    after = edited(LISTED, freeze_weights=True)
    assert ends(after) == "x: FLOAT, 2 -> y: FLOAT, 2" and op_types(after) == ["Mul"]
    gives(after, {"x": K[0]}, np.float32([-1, 2]))


def test_simplify_hints_at_weights_only_if_they_block_folding():
    assert "--freeze-weights" in report(LISTED).notices[0]
    assert not report(LISTED.replace("Neg(w)", "Add(x, w)")).notices
