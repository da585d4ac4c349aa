import numpy as np
import onnx
import onnx_ir as ir
import pytest
import support

import onnx_rules
from onnx_rules import storage
from onnx_rules.errors import UsageError, VerificationError
from onnx_rules.graph.body import Body
from onnx_rules.harness import executor
from onnx_rules.harness.inputs import feeds
from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline
from onnx_rules.report import Report
from onnx_rules.verify import Verifier

RIGHT = "rule right: Softsign(x) => x / (1 + Abs(x))\n"
WRONG = "rule wrong: Softsign(x) => x / (1.01 + Abs(x))\n"
GELU = "rule rough: Gelu(x) => x * Sigmoid(1.702 * x) within {}"
PLAIN = "g(float[N, 4] x) => (float[N, 4] y) { [here] y = Softsign(x) }"


def verify(model, rules, inputs=None, **options):
    """The verification of a run in which something fired."""
    proto = support.model(model, 20, domains=["my"]) if isinstance(model, str) else model
    rule_set = onnx_rules.parse(rules) if isinstance(rules, str) else onnx_rules.load(rules)
    pipeline = Pipeline(Options(verify=True, **options), [rule_set])
    report = pipeline.run(storage.from_proto(proto), inputs)
    assert report.firings
    return report.verification


PLACES = {
    "main graph": PLAIN,
    "hidden by the output": """g(float[N, 4] x) => (int64[N, 1] y) {
        [here] s = Softsign(x)  y = ArgMax<axis=1>(s) }""",
    "tiny values": """g(float[N, 4] x) => (float[N, 4] y) <float k = {1e-9}> {
        t = Mul(x, k)  [here] y = Softsign(t) }""",
    "beside a mask": """g(float[N, 2] x) => (float[N, 2] y) <float[2] k = {0, -3e38}> {
        [here] s = Softsign(x)  y = Add(s, k) }""",
    "branch not taken": """g(float[N, 4] x) => (float[N, 4] y) <bool c = {0}> {
        y = If(c) <then_branch = t() => (float[N, 4] a) { [here] a = Softsign(x) },
                   else_branch = e() => (float[N, 4] b) { b = Neg(x) }> }""",
    "loop": """g(float[N] x) => (float[N] y, float[3, N] all) <int64 n = {3}> {
        y, all = Loop(n, "", x) <body = b(int64 i, bool c, float[N] v)
            => (bool d, float[N] w, float[N] u) {
            d = Identity(c)  s = Add(v, x)  [here] w = Softsign(s)  u = Neg(w) }> }""",
    "scan": """g(float[2] s, float[2, N] x) => (float[2] y, float[2, N] all) {
        y, all = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
            body = b(float[2] v, float[2] row) => (float[2] w, float[2] u) {
            t = Add(v, row)  [here] w = Softsign(t)  u = Neg(w) }> }""",
    "function": """g(float[N] x) => (float[N] y) { y = my.F<slope = 0.5>(x) }
        <domain: "my", opset_import: ["" : 20]> F<slope>(a) => (c) {
            b = LeakyRelu<alpha: float = @slope>(a)  [here] c = Softsign(b) }""",
    "random model": """g(float[N, 4] x) => (float[N, 4] y) {
        r = RandomNormalLike(x)  [here] y = Softsign(r) }""",
    "unknown operator": """g(float[N, 4] x) => (float[N, 4] y) <float[N, 4] u> {
        u = my.Unknown(x)  [here] y = Softsign(u) }""",
    "no input fits": """g(float[N] x) => (float[1237] y) <int64[1] s = {1237}> {
        even = Concat<axis = 0>(x, x)  r = Reshape(even, s)  [here] y = Softsign(r) }""",
}
IN_PIECES = {
    "unknown operator": "cannot be loaded",
    "no input fits": "does not run on generated inputs",
}


@pytest.mark.parametrize("place", PLACES)
def test_a_right_rule_passes(place):
    verification = verify(PLACES[place], RIGHT)
    assert verification.whole_model == (place not in IN_PIECES)
    assert "1 of 1 rewritten pieces" in verification.summary
    assert IN_PIECES.get(place, "the whole model") in verification.summary
    assert (verification.provider, verification.device) == ("cpu", "the CPU")


@pytest.mark.parametrize("place", PLACES)
def test_a_wrong_rule_is_named_with_its_node(place):
    with pytest.raises(VerificationError, match="rule wrong at node here changes the result"):
        verify(PLACES[place], WRONG)


@pytest.mark.parametrize("place", ["main graph", "loop", "scan", "function", "random model"])
def test_pieces_run_on_the_values_that_reach_them(place):
    """The rule is wrong in general, and right after an Abs."""
    model = PLACES[place].replace("[here]", "q = Abs(@@) [here]")
    argument = model.split("Softsign(")[1][0]
    model = model.replace("@@", argument).replace(f"Softsign({argument})", "Softsign(q)")
    assert "1 of 1" in verify(model, "Softsign(x) => x / (1 + x)").summary


def test_the_first_wrong_rule_is_named_even_inside_a_replacement():
    model = "g(float[N] x) => (float[N] y) { [a] s = Softsign(x)  [b] y = Sigmoid(s) }"
    rules = RIGHT + "rule first: Abs(x) => Relu(x)\nrule second: Sigmoid(x) => Tanh(x)"
    with pytest.raises(VerificationError, match=r"^rule first at node a/"):
        verify(model, rules)


def test_a_rule_that_is_wrong_at_one_size_only():
    model = "g(float[N, M] x) => (float[N, M] y) { y = Abs(x) }"
    with pytest.raises(VerificationError, match="the shape is"):
        verify(model, "Abs(x) => Slice(Max(x, -x), starts=[0], ends=[2], axes=[0])")


def test_a_replacement_that_the_runtime_lacks_fails():
    model = "g(double[N] x) => (double[N] y) { [here] y = Tanh(x) }"
    with pytest.raises(VerificationError, match=r"the result does not.* rule r at node here"):
        verify(model, "rule r: Tanh(x) => Erf(x)")


AMPLIFIED = """g(float[N, 64] x) => (float[N, 64] y, int64[N, 64] z) <float k = {500}> {
    e = Gelu(x)  y = Mul(e, k)  z = Cast<to = 7>(y) }"""


def test_an_approximation_is_allowed_for_and_held_to_its_bound():
    assert "approximation in rough" in verify(AMPLIFIED, GELU.format(0.03)).summary
    with pytest.raises(VerificationError, match=r"rule rough .* within 0.001"):
        verify(AMPLIFIED, GELU.format(0.001))


def test_an_approximation_does_not_excuse_another_rule():
    model = "g(float[N] x) => (float[N] y) { e = Gelu(x)  y = Softsign(e) }"
    with pytest.raises(VerificationError, match="rule wrong"):
        verify(model, WRONG + GELU.format(0.03))


def test_rounding_that_the_model_amplifies_is_no_difference():
    model = """g(float[N, 999] x) => (float[N, 999] y) <float k = {1e6}> {
        s = Sigmoid(x)  m = Mul(s, k)  f = Floor(m)  y = Sub(m, f) }"""
    assert "moves as far" in verify(model, "Sigmoid(x) => 1 / (1 + Exp(-x))").summary


def test_a_small_change_that_the_model_amplifies_is_one():
    model = """g(float[N, 9] x) => (float[N, 9] y) <float e = {1e-12}> {
        r = Relu(x)  [guard] s = Add(r, e)  y = Log(s) }"""
    with pytest.raises(VerificationError, match=r"in the output y.* rule drop at node guard"):
        verify(model, "rule drop: x + 1e-12 => x")


def test_cancellation_inside_a_piece_is_rounding():
    model = """g(float[N, 50] x) => (float[N, 50] y) <float k = {5000}, float s = {0.3}> {
        b = Add(x, k)  c = Sub(k, x)  d = Sub(b, c)  m = Mul(d, s)  y = Add(m, k) }"""
    assert verify(model, "(a - b) * s => a * s - b * s").whole_model


@pytest.mark.parametrize("place", ["main graph", "branch not taken", "unknown operator"])
@pytest.mark.parametrize("assumption", ["x > 0", "x > 50"])
def test_generated_inputs_stay_inside_assumptions(place, assumption):
    rule = f"Softsign(x) => x / ({{}} + x) assumes {assumption}"
    assert "1 of 1" in verify(PLACES[place], rule.format(1)).summary
    with pytest.raises(VerificationError, match="at node here"):
        verify(PLACES[place], rule.format(2))


def test_values_that_break_an_assumption_fail():
    rule = "Softsign(x) => x / (1 + x) assumes x > 0"
    with pytest.raises(VerificationError, match=r"given inputs.*assumes x > 0"):
        verify(PLAIN, rule, {"x": np.full((1, 4), -0.5)})
    always = "g(float[N] x) => (float[N] y) { e = Exp(x)  n = Neg(e)  y = Softsign(n) }"
    with pytest.raises(VerificationError, match="assumes x > 0"):
        verify(always, rule)


@pytest.fixture
def declared(tmp_path):
    (tmp_path / "meaning.py").write_text("def scaled(x, by):\n    return x * by\n")

    def write(rule):
        header = 'from "meaning.py" import scaled\nop my.Scaled(x, by: float = 2) -> y means scaled'
        (tmp_path / "a.rule").write_text(f"{header}\n{rule}")
        return tmp_path / "a.rule"

    return write


def test_a_declared_operator_is_compared_by_its_meaning(declared):
    lowered = "g(float[N] x) => (float[N] y) { y = my.Scaled(x) }"
    fused = "g(float[N] x) => (float[N] y) { y = Add(x, x) }"
    assert not verify(lowered, declared("my.Scaled(x, by) => x * by")).whole_model
    assert "result cannot be loaded" in verify(fused, declared("x + x => my.Scaled(x)")).summary
    with pytest.raises(VerificationError, match="changes the result"):
        verify(lowered, declared("my.Scaled(x, by) => x / by"))
    with pytest.raises(VerificationError, match="changes the result"):
        verify(fused, declared("x + x => my.Scaled(x, by=3.0)"))


def test_what_cannot_be_compared_is_not_called_verified():
    model = "g(float[N] x) => (float[N] y) { s = Softsign(x)  [here] y = my.Unknown(s) }"
    with pytest.raises(VerificationError, match=r"cannot verify: .* rule blind at node here"):
        verify(model, RIGHT + "rule blind: my.Unknown(x) => Neg(x)")


def test_a_change_that_no_rule_made_is_caught():
    model = storage.from_proto(support.model(PLAIN))
    verifier = Verifier(model)
    model.graph[0].op_type = "Tanh"
    with pytest.raises(VerificationError, match="in the output y"):
        verifier.finish(model, Report())


def test_token_ids_masks_and_lengths_are_generated_to_fit():
    model = """g(int64[B, S] input_ids, int64[B, T] attention_mask, int64[B] lengths)
        => (float[B, S] y, float[B, 1] last) <float[3] table = {1, -2, 3}, int64[1] one = {1}> {
        e = Gather(table, input_ids)  m = Cast<to = 1>(attention_mask)  p = Mul(e, m)
        y = Softsign(p)  n = Sub(lengths, one)  i = Unsqueeze(n, one)
        last = GatherElements<axis = 1>(y, i) }"""
    assert verify(model, RIGHT).whole_model


def test_outputs_that_are_all_nan_prove_nothing():
    model = """g(float[N] x) => (float[N] y) <float k = {-9}> {
        s = Softsign(x)  n = Add(s, k)  y = Sqrt(n) }"""
    assert "nothing but NaN" in verify(model, RIGHT).summary


def test_a_loop_that_generated_inputs_never_end(monkeypatch):
    monkeypatch.setattr(executor, "_LOOP_SECONDS", 0.1)
    model = """g(float x) => (float y) <bool t = {1}> {
        v = Loop("", t, x) <body = b(int64 i, bool c, float a) => (bool d, float w) {
            w = Neg(a)  d = Equal(w, w) }>
        y = Softsign(v) }"""
    assert "still running" in verify(model, RIGHT).summary


def test_sequence_and_map_outputs():
    model = """<ir_version: 10, opset_import: ["" : 20, "ai.onnx.ml" : 3]>
        g(float[N, 2] x) => (seq(float[N, 2]) q, seq(map(int64, float)) m) {
        s = Softsign(x)  q = SequenceConstruct(s, x)
        m = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(s) }"""
    assert verify(
        onnx.parser.parse_model(model), "Softsign(x) => x * (1 / (1 + Abs(x)))"
    ).whole_model


def test_given_inputs_are_used(tmp_path):
    rule = onnx_rules.parse("Softsign(x) => Clip(x, -50, 50) / (1 + Abs(x))")
    onnx_rules.rewrite(support.model(PLAIN), rule, verify=True)
    np.savez(tmp_path / "inputs.npz", x=np.full((1, 4), 100.0))
    with pytest.raises(VerificationError, match="on the given inputs"):
        onnx_rules.rewrite(support.model(PLAIN), rule, verify=True, inputs=tmp_path / "inputs.npz")


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, UsageError, "lack x"),
        ({"x": np.ones((1, 4)), "z": np.ones(1)}, UsageError, "no input 'z'"),
        ({"x": np.array([["a"]])}, UsageError, "takes float32"),
        ({"x": np.ones((1, 5))}, VerificationError, "does not run on the given inputs"),
        ("missing.npz", UsageError, "missing.npz: No such file"),
        (__file__, UsageError, "not an .npz file"),
    ],
)
def test_bad_inputs(inputs, error, message):
    with pytest.raises(error, match=message):
        onnx_rules.rewrite(
            support.model(PLAIN), onnx_rules.parse(RIGHT), verify=True, inputs=inputs
        )


@pytest.mark.parametrize(
    ("declaration", "node"),
    [
        ("seq(float[N]) a", "v = ConcatFromSequence<axis = 0>(a)"),
        ("optional(float[N]) a", "v = OptionalGetElement(a)"),
        ("bool[N] a", "v = Cast<to = 1>(a)"),
        ("bfloat16[N] a", "v = Cast<to = 1>(a)"),
        ("float[] a", "v = Neg(a)"),
        ("string[N] a", 'v = ai.onnx.ml.LabelEncoder<keys_strings=["a"], values_int64s=[2]>(a)'),
        ("map(int64, float) a", "v = ai.onnx.ml.DictVectorizer<int64_vocabulary = [0]>(a)"),
    ],
)
def test_inputs_of_other_kinds(declaration, node):
    model = f"""<ir_version: 10, opset_import: ["" : 20, "ai.onnx.ml" : 3]>
        g({declaration}) => (float[] y) {{ {node}  f = Cast<to = 1>(v)  y = Softsign(f) }}"""
    assert verify(model, RIGHT).whole_model == (not declaration.startswith("map"))
    with pytest.raises(VerificationError, match="rule wrong"):
        verify(model, WRONG)


OLD = """g(float[N, 3, 4] x) => (float[N, 1, 4] y) {{
    r = {}(x)  i = Identity(r)  [here] y = ReduceSum<axes = [1]>(i) }}"""


@pytest.mark.parametrize("first", ["Neg", "RandomNormalLike"])
def test_a_move_to_another_opset_is_compared_node_by_node(monkeypatch, first):
    model, rule = support.model(OLD.format(first), 11), "Identity(x) => x"
    assert "2 of 2" in verify(model, rule, opset=18).summary
    respell = Body.respell

    def without_axes(body, node, inputs, *rest):
        return respell(body, node, inputs[:1], *rest)

    monkeypatch.setattr(Body, "respell", without_axes)
    with pytest.raises(VerificationError, match="step respell at node here"):
        verify(support.model(OLD.format(first), 11), rule, opset=18)


def test_a_wrong_step_is_named():
    model = storage.from_proto(support.model(PLAIN))
    verifier, [node] = Verifier(model), model.graph
    verifier.changing("shortcut", Body(model), node.outputs[0], node.inputs[0])
    with pytest.raises(VerificationError, match="step shortcut at node here"):
        verifier.finish(model, Report())


def test_a_function_that_a_rule_keeps(tmp_path):
    (tmp_path / "f.py").write_text(
        "from onnxscript import opset18 as op, script\n"
        "@script()\ndef right(x):\n    return x / (op.Abs(x) + 1)\n"
        "@script()\ndef wrong(x):\n    return x / (op.Abs(x) + 2)\n"
    )
    for name in ("right", "wrong"):
        text = f'from "f.py" import {name}\nSoftsign(x) => {name}(x)'
        (tmp_path / f"{name}.rule").write_text(text)
    assert "1 of 1" in verify(PLAIN, tmp_path / "right.rule", keep_functions=True).summary
    with pytest.raises(VerificationError, match="at node here changes"):
        verify(PLAIN, tmp_path / "wrong.rule", keep_functions=True)


@pytest.mark.parametrize(
    ("before", "after", "shared"),
    [
        ("N, M", "5, M", [(5, "M"), (5,)]),
        ("5, 3", "N, M", [(5, 3), (5,)]),
        ("?, ?", "K, K", [("K", "K"), ("N",)]),
        ("5, 3", "6, 3", None),
    ],
)
def test_sizes_that_both_models_accept(before, after, shared):
    def graph(dims):
        text = f"g(float[{dims}] a, float[N] b) => (float[] y) {{ y = Neg(a) }}"
        return storage.from_proto(support.model(text)).graph

    inputs = feeds.shared_inputs(graph(before), graph(after))
    assert (inputs and [x.dims for x in inputs]) == shared


def test_a_pinned_model_is_compared_at_its_own_size():
    model = storage.from_proto(support.model(PLAIN))
    verifier = Verifier(model)
    model.graph.inputs[0].shape = ir.Shape([37, 4])
    assert verifier.finish(model, Report()).whole_model
