"""`model("other.onnx")(...)`. Each chain is held to its models, run one after the other."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from support import model, op_types, operators, run, with_ranges

import onnx_rules
from onnx_rules import GoalError, UsageError, VerificationError
from onnx_rules.pipeline import interface_opsets
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

# Softmax means something else before opset 13, and both models use the same names.
FIRST = """g (float[N,2,3] x) => (float[N,2,3] y) <float[3] w = {1, 2, 3}> {
    [n] a = Mul(x, w)  y = Softmax<axis=1>(a) }"""
SECOND = """g (float[N,2,3] x) => (float[N,2,3] y) <float[3] w = {-4, 0, 5}> {
    [n] a = Add(x, w)  y = Softmax<axis=1>(a) }"""
PAIR = """g (float[N,2,3] "in.1", float[3] b, float gain) => (float[N,2,3] s, float[N,2,3] d)
    <float gain = {2}> { t = Add("in.1", b)  s = Mul(t, gain)  d = Sub("in.1", b) }"""
BATCH_OF_ONE = """g (float[1,2,3] x) => (float[1,2] y) <int64[2] flat = {1, 6},
    float[6,2] w = {1, 2, 3, 4, 5, 6, -1, -2, -3, 0, 1, 0}> { r = Reshape(x, flat)  y = MatMul(r, w) }"""
X = np.random.default_rng(0).standard_normal((4, 2, 3), np.float32)
CALL = 'z = model("b.onnx")(y)'


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, path="b.onnx", **header):
    proto = model(text, **header) if isinstance(text, str) else text
    onnx.save(proto, path)
    return proto


def chained(first=FIRST, append=CALL, **options):
    first = model(first) if isinstance(first, str) else first
    after = onnx_rules.rewrite(first, append=append, **{"verify": True} | options)
    onnx.checker.check_model(after, full_check=True)
    return after


def in_turn(x, *protos):
    for proto in protos:
        (x,) = run(proto, {proto.graph.input[0].name: x})
    return x


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def shapes(values):
    return [onnx.helper.printable_type(value.type).partition(", ")[2] for value in values]


@pytest.mark.parametrize(
    ("own", "other", "goal", "result"),
    [(18, 18, None, 18), (11, 18, None, 18), (18, 11, None, 18), (7, 8, None, 9), (11, 18, 12, 12)],
)
def test_opsets_are_reconciled(own, other, goal, result):
    first, second = model(FIRST, own, 6), saved(SECOND, opset=other, ir_version=8)
    after = chained(first, end_at="z", opset=goal)
    assert after.opset_import[0].version == result
    close(in_turn(X, after), in_turn(X, first, second))


def test_a_model_that_cannot_move_up_brings_the_other_down():
    saved(SECOND)
    first = model("g (float[N,2,3] x) => (float[N,2,3] y) { y = GivenTensorFill(x) }", 9, 4)
    after = onnx_rules.rewrite(first, append='z = model("b.onnx")(x)')
    assert after.opset_import[0].version == 9 and "GivenTensorFill" in op_types(after)
    close(in_turn(X, onnx_rules.rewrite(after, end_at="z")), in_turn(X, model(SECOND)))


@pytest.mark.parametrize(("own", "other"), [(3, 3), (3, 7), (7, 3)])
def test_weights_that_are_listed_as_inputs_add_none(own, other):
    def at(text, version):
        return model(text.replace("x)", "x, float[3] w)", 1) if version == 3 else text, 8, version)

    first, second = at(FIRST, own), saved(at(SECOND, other))
    after = chained(first, end_at="z")
    stored = {tensor.name for tensor in after.graph.initializer} if after.ir_version == 3 else ()
    assert [value.name for value in after.graph.input if value.name not in stored] == ["x"]
    close(in_turn(X, after), in_turn(X, first, second))


def test_a_model_goes_in_front():
    first, second = model(FIRST), saved(SECOND, opset=11)
    after = chained(append=(), input="raw: float[B, 2, 3]", prepend='x = model("b.onnx")(raw)')
    assert shapes(after.graph.output) == ["Bx2x3"]
    close(in_turn(X, after), in_turn(X, second, first))


@pytest.mark.parametrize(
    ("call", "gain"),
    [
        ("(x, w)", 2),
        ('(b=w, "in.1"=x)', 2),
        ("(x, [1, 2, 3], gain=3)", 3),
        ("(*[x, w], gain=ReduceMax(w, keepdims=0))", 3),
    ],
)
def test_inputs_go_by_position_or_name_and_outputs_unpack(call, gain):
    saved(PAIR)
    _, s, d = run(chained(append=f's, d = model("b.onnx"){call}'), {"x": X})
    close(s, np.add(X, [1, 2, 3]) * gain)
    close(d, X - [1, 2, 3])


def test_an_output_that_is_not_wanted_is_not_computed():
    saved(PAIR)
    after = chained(append='z = -d where _, d = model("b.onnx")(x, w)', end_at="z", rules=[])
    assert sorted(op_types(after)) == ["Neg", "Sub"]


def test_a_new_input_feeds_the_other_model():
    saved(PAIR)
    after = chained(append='z, _ = model("b.onnx")(x, b)', input="b: float[3]", end_at="z")
    close(run(after, {"x": X, "b": X[0, 0]})[0], (X + X[0, 0]) * 2)


def test_nothing_of_the_first_model_need_stay():
    second = saved(SECOND)
    after = chained(append='z = model("b.onnx")(k)', input="k: float[N, 2, 3]", end_at="z")
    close(in_turn(X, after), in_turn(X, second))


def test_a_model_reads_an_input_that_is_computed_later():
    second = saved(SECOND)
    text = "g (float[N,2,3] p, float[N,2,3] q) => (float[N,2,3] y) { y = Sub(p, q) }"
    prepend = ['p = model("b.onnx")(q)', "q = Neg(raw)"]
    after = chained(text, (), input="raw: float[N, 2, 3]", prepend=prepend)
    close(in_turn(X, after), in_turn(-X, second) + X)


def test_an_output_may_be_an_input_or_a_weight():
    saved("g (float[N,2,3] x) => (float[N,2,3] x, float[2] w) <float[2] w = {1, 2}> { }")
    _, same, stored = run(chained(append='p, q = model("b.onnx")(x)'), {"x": X})
    close(same, X)
    close(stored, [1, 2])


def wide(seed):
    proto = model("""g (float[N,80] x) => (float[N,80] y) <float[1] c = {0.5}> {
        m = MatMul(x, w)  a = Add(m, c)  y = Tanh(a) }""")
    weight = np.random.default_rng(seed).standard_normal((80, 80), np.float32) / 9
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return proto


ROWS = np.random.default_rng(2).standard_normal((3, 80), np.float32)


@pytest.mark.parametrize(
    "append",
    [
        'z = model("b.onnx")(model("b.onnx")(y))',
        ['b = model("b.onnx")(y)', 'z = model("b.onnx")(b)'],
    ],
)
def test_a_model_that_is_called_twice_is_stored_once(append):
    first, second = wide(0), saved(wide(1))
    after = chained(first, append, end_at="z", only="remove_dead_code")
    assert sum(len(tensor.dims) == 2 for tensor in after.graph.initializer) == 2
    close(in_turn(ROWS, after), in_turn(ROWS, first, second, second))


def test_the_ends_of_a_chain_are_renamed():
    first, second = model(FIRST), saved(SECOND)
    after = chained(end_at=["z", "y"], rename={"z": "y", "y": "b/a"}, target="cpu")
    close(run(after, {"x": X})[0], in_turn(X, first, second))


def test_a_quantization_annotation_follows_its_tensor():
    second = model(SECOND.replace("5}>", "5}, float scale = {0.5}>"))
    annotation = second.graph.quantization_annotation.add(tensor_name="a")
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="scale")
    saved(second)
    (kept,) = chained().graph.quantization_annotation
    assert (kept.tensor_name, kept.quant_parameter_tensor_names[0].value) == ("b/a", "b/scale")


def test_a_chain_can_be_chained():
    first, second = model(FIRST), saved(SECOND)
    both = saved(chained(end_at="z"))
    after = chained(both, 'last = model("b.onnx")(z)', end_at="last")
    close(in_turn(X, after), in_turn(X, first, second, first, second))


def with_function(body, opset=18):
    return model(f"""<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>
        g (float[N,2,3] x) => (float[N,2,3] y) {{ y = local.Outer(x) }}
        <domain: "local", opset_import: ["local" : 1]> Outer (a) => (b) {{ b = local.F(a) }}
        <domain: "local", opset_import: ["" : {opset}]> F (a) => (b) {{ b = {body}(a) }}""")


def test_functions_of_one_name_stay_apart():
    first, second = with_function("Neg"), saved(with_function("Softmax<axis=1>", 11))
    after = chained(first, 'z = model("b.onnx")(model("b.onnx")(y))', end_at="z")
    close(in_turn(X, after), in_turn(X, first, second, second))


def test_a_function_does_not_capture_the_operator_of_the_other_model():
    opaque = model("g (float[N,2,3] x) => (float[N,2,3] y) { y = local.F(x) }", domains=["local"])
    for first, second in ((opaque, with_function("Neg")), (with_function("Neg"), opaque)):
        saved(second)
        after = chained(first, verify=False, only="remove_dead_code")
        assert operators(after)["F"] == 1 and "F" not in {f.name for f in after.functions}


def test_subgraphs_keep_their_scopes():
    text = """g (float[N,2,3] x) => (float[N,2,3] y) <float zero = {0}> {
        s = ReduceSum<keepdims=0>(x)  c = Greater(s, zero)
        y = If(c) <then_branch = t () => (float[N,2,3] z) <float[1] w = {3}> { z = Mul(x, w) },
                   else_branch = e () => (float[N,2,3] a) { a = Softmax<axis=1>(x) }> }"""
    second = saved(text, opset=11)
    after = chained(append='z = model("b.onnx")(a)', end_at="z")
    for x in (abs(X), -abs(X)):
        close(in_turn(x, after), in_turn(x * np.float32([1, 2, 3]), second))


def test_sizes_of_one_name_are_not_taken_to_be_equal():
    """N is the batch in one model, and half of all elements in the other."""
    saved("g (float[N,2] x) => (float[N,2] y) <float[N,2] a> { a = Exp(x)  y = Neg(a) }")
    after = chained(append='z = model("b.onnx")(Reshape(y, [-1, 2]))', only="remove_dead_code")
    assert "Nx2" not in shapes([*after.graph.output, *after.graph.value_info])
    y, z = run(after, {"x": X})
    close(z, -np.exp(y.reshape(-1, 2)))


def classical(version, node):
    header = f'<ir_version: 8, opset_import: ["ai.onnx.ml" : {version}]>'
    return model(f"{header} g (int64[N] x) => (int64[N] y) {{ y = ai.onnx.ml.{node}(x) }}")


def test_other_domains_move_where_their_operators_stay_the_same():
    node = "LabelEncoder<keys_int64s=[1, 2], values_int64s=[2, 7]>"
    saved(classical(4, node))
    after = chained(classical(2, node), end_at="z")
    assert in_turn(np.array([1, 2]), after).tolist() == [7, -1]
    with pytest.raises(GoalError, match=r"ai\.onnx\.ml at two versions"):
        chained(classical(1, "LabelEncoder"))


@pytest.mark.parametrize("sizes", [None, {"x": [4, 2, 3]}])
def test_the_other_model_takes_the_batch_of_the_first(sizes):
    first, second = model(FIRST), saved(BATCH_OF_ONE)
    after = chained(end_at="z", shapes=sizes)
    assert shapes(after.graph.output) == ["4x2" if sizes else "Nx2"]
    close(in_turn(X, after), np.vstack([in_turn(x[None], first, second) for x in X]))


def test_shape_comes_before_the_sizes_are_compared():
    first = "g (float[1,2,L] x) => (float[1,2,L] y) { y = Relu(x) }"
    second = saved(BATCH_OF_ONE)
    with pytest.raises(GoalError, match=r"shape \[1, 2, 3\], and is given \[1, 2, L\]"):
        chained(first)
    after = chained(first, end_at="z", shapes={"x": [1, 2, 3]})
    close(in_turn(X[:1], after), in_turn(np.maximum(X[:1], 0), second))


def test_a_range_of_the_other_model_has_to_be_proved():
    saved(with_ranges(model(SECOND), x=(0, 1)))
    assert not chained().metadata_props
    with pytest.raises(GoalError, match="declared range 0 to 1"):
        chained(append='z = model("b.onnx")(a)')


def test_verification_names_the_other_model():
    saved(SECOND)
    options = Options.of_call({"append": CALL, "end_at": "z", "verify": True})
    found = Pipeline(options).run(ir.from_proto(model(FIRST))).verification
    assert found.verdict == "verified" and "gives the values of b.onnx" in found.summary


@pytest.mark.parametrize(
    ("own", "other", "message"),
    [(18, 11, "b.onnx gives other values"), (11, 18, "differs from the original")],
)
def test_verification_sees_a_faulty_move(own, other, message, monkeypatch):
    def relabel(subject, opset, report):
        subject.opset_imports[""] = opset

    monkeypatch.setattr(interface_opsets, "move", relabel)
    saved(SECOND, opset=other)
    with pytest.raises(VerificationError, match=message):
        chained(model(FIRST, own), end_at="z")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("z = M(x, w)", r"gives 2 outputs \(s, d\); name them"),
        ("p, q, r = M(x, w)", "gives 2 outputs"),
        ("p, q = M(x)", "is not given b"),
        ("p, q = M(x, w, 2)", "and is given 3"),
        ("p, q = M(x, bb=w)", "no input 'bb'; did you mean b"),
        ('p, q = M(x, "in.1"=x)', "given twice"),
        ("p, q = M(w, w)", r"shape \[N, 2, 3\], and is given \[3\]"),
        ("p, q = M(x, [1, 2])", "cannot be changed to take that"),
        ("p, q = M(Cast(x, to=double), w)", "takes float, and is given double"),
    ],
)
def test_a_call_that_does_not_fit_leaves_the_model_as_it_was(call, message):
    saved(PAIR, opset=20)
    subject = ir.from_proto(model(FIRST))
    before = ir.to_proto(subject)
    with pytest.raises(GoalError, match=message):
        onnx_rules.rewrite(subject, append=call.replace("M", 'model("b.onnx")', 1))
    assert ir.to_proto(subject) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"append": 'z = model("none.onnx")(y)'}, "none.onnx: the file is missing"),
        ({"append": 'z = model("b.onnx")'}, "needs its inputs"),
        ({"append": "z = Relu(y)(y)"}, "only model"),
        ({"append": 'z = model("b.onnx")(x=y, y)'}, "follows a named one"),
    ],
)
def test_wrong_calls(options, message):
    with pytest.raises(UsageError, match=message):
        chained(**options)


def test_a_rule_cannot_call_a_model():
    with pytest.raises(UsageError, match="use --append or --prepend"):
        onnx_rules.parse('Relu(x) => model("b.onnx")(x)')


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def with_external_data(proto, path, location):
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location=location)


def gives_the_chain(path):
    (z,) = ort.InferenceSession(path).run(["z"], {"x": ROWS})
    close(z, in_turn(ROWS, wide(0), wide(1)))


@pytest.mark.parametrize("external", ["a", "b", "ab"])
@pytest.mark.parametrize("place", [{"output": "out.onnx"}, {"in_place": True}])
def test_the_result_has_its_own_external_data(external, place):
    """The other model's data has the name that the result's would get."""
    result = place.get("output", "a.onnx")
    for seed, (name, data) in enumerate({"a": "a.bin", "b": f"{result}.data"}.items()):
        if name in external:
            with_external_data(wide(seed), f"{name}.onnx", data)
        else:
            saved(wide(seed), f"{name}.onnx")
    other = {
        path: data for path, data in contents().items() if path.name not in ("a.onnx", "a.bin")
    }
    assert onnx_rules.rewrite_files("a.onnx", append=CALL, **place)[0].ok
    assert other.items() <= contents().items() and len(contents()) > len(other) + 1
    for path in other:
        path.unlink()
    gives_the_chain(result)


@pytest.mark.parametrize(
    "place",
    [
        {"paths": "a.onnx", "output": "b.onnx"},
        {"paths": "a.onnx", "output": "b.bin"},
        {"paths": "b.onnx", "in_place": True},
        {"paths": ".", "in_place": True},
    ],
)
def test_the_files_of_the_other_model_are_never_replaced(place):
    saved(wide(0), "a.onnx")
    with_external_data(wide(1), "b.onnx", "b.bin")
    before = contents()
    with pytest.raises(UsageError, match="never replaced"):
        onnx_rules.rewrite_files(**place, append=CALL)
    assert contents() == before


def test_each_model_of_a_folder_is_chained():
    saved(wide(1))
    with_external_data(wide(0), "zoo/p.onnx", "p.bin")
    saved(wide(0), "zoo/q.onnx")
    with ThreadPoolExecutor(1) as pool:
        assert all(r.ok for r in onnx_rules.rewrite_files("zoo", "out", append=CALL, executor=pool))
    gives_the_chain("out/p.onnx")
    gives_the_chain("out/q.onnx")
