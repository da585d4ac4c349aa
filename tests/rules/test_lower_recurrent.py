"""RNN, GRU and LSTM without those operators, against onnxruntime."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import assert_equivalent, model, operators, run

import onnx_rules

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
ALPHA = {"LeakyRelu", "Elu", "HardSigmoid", "ThresholdedRelu", "Affine", "ScaledTanh"}
BETA = {"HardSigmoid", "Affine", "ScaledTanh"}
ACTIVATIONS = sorted({"Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", *ALPHA})
BATCH, FEATURES, HIDDEN = 3, 2, 4


def layer(op, steps=3, given=(), wanted=("y",), free=False, opset=17, **attributes):
    """A model and its feed. The optional inputs that are not `given` are left out."""
    rng = np.random.default_rng(0)
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    rows, state = GATES[op] * HIDDEN, (ways, BATCH, HIDDEN)
    shapes = {
        "x": (steps, BATCH, FEATURES),
        "w": (ways, rows, FEATURES),
        "r": (ways, rows, HIDDEN),
        "b": (ways, 2 * rows),
        "lengths": (BATCH,),
        "h": state,
        **({"c": state, "p": (ways, 3 * HIDDEN)} if op == "LSTM" else {}),
    }
    arrays = {name: rng.uniform(-0.7, 0.7, size).astype("f") for name, size in shapes.items()}
    arrays["lengths"] = np.array([steps, 0, max(steps - 1, 1)], np.int32)
    names = [name if name in ("x", "w", "r", *given) else "" for name in shapes]
    feed = {name: arrays[name] for name in names if name in ("x", "lengths", "h", "c")}
    declared = {name: list(array.shape) for name, array in feed.items()}
    for name in feed if free else ():
        declared[name][name != "lengths"] = "N"
    declared["x"][0] = "T" if free == "both" else steps
    outputs = [name if name in wanted else "" for name in ("y", "y_h", "y_c")[: 2 + (op == "LSTM")]]
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, hidden_size=HIDDEN, **attributes)],
        "g",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(a.dtype), declared[name]
            )
            for name, a in feed.items()
        ],
        [
            helper.make_tensor_value_info(
                name, onnx.TensorProto.FLOAT, [None] * (3 + (name == "y"))
            )
            for name in outputs
            if name
        ],
        [
            numpy_helper.from_array(arrays[name], name)
            for name in names
            if name and name not in feed
        ],
    )
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, ir_version=8, opset_imports=imports), feed


def drawn(op, seed):
    pick = random.Random(f"{op} {seed}")
    direction = pick.choice(["forward", "reverse", "bidirectional"])
    settings = {"direction": direction, "opset": pick.choice([9, 11, 14, 22])}
    if pick.random() < 0.6:
        count = FUNCTIONS[op] * (1 + (direction == "bidirectional"))
        names = pick.choices(ACTIVATIONS, k=count)
        names = names[:1] * count if op == "RNN" else names
        settings["activations"] = names
        for key, takers in (("activation_alpha", ALPHA), ("activation_beta", BETA)):
            if numbers := [pick.uniform(0.1, 0.6) for name in names if name in takers]:
                settings[key] = numbers
    if pick.random() < 0.4:
        settings["clip"] = 0.3
    if switch := {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(op):
        settings[switch] = pick.randrange(2)
    given = [name for name in ("b", "lengths", "h", "c", "p") if pick.random() < 0.6]
    wanted = pick.choice([["y"], ["y_h"], ["y", "y_h", "y_c"], ["y_h", "y_c"]])
    free = pick.choice([False, "batch", "both"])
    return layer(op, pick.choice([1, 4]), given, wanted, free, **settings), free


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("op", GATES)
def test_any_mix_of_options_gives_the_same(op, seed):
    (before, feed), free = drawn(op, seed)
    after = onnx_rules.rewrite(before, without=op)
    assert op not in operators(after) and ("Scan" in operators(after)) == (free == "both")
    assert_equivalent(before, after, feed)


@pytest.mark.parametrize("free", [False, "both"])
def test_the_batch_may_come_first(free):
    """onnxruntime has no such layout, so it runs the transposed inputs in the usual one."""
    everything = {"given": ["b", "lengths", "h", "c"], "wanted": ["y", "y_h", "y_c"]}
    usual, feed = layer("LSTM", 4, **everything, free=free, direction="bidirectional")
    before, _ = layer("LSTM", 4, **everything, free=free, direction="bidirectional", layout=1)
    for value in before.graph.input:
        dims = value.type.tensor_type.shape.dim
        if len(dims) == 3:
            dims.insert(0, dims.pop(1))
    swapped = {name: a.swapaxes(0, 1) if a.ndim == 3 else a for name, a in feed.items()}
    y, h, c = run(onnx_rules.rewrite(before, without="LSTM"), swapped)
    got = y.transpose(1, 2, 0, 3), h.swapaxes(0, 1), c.swapaxes(0, 1)
    for ours, theirs in zip(got, run(usual, feed), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("steps", "free", "without", "left"),
    [
        (17, "batch", "GRU", {"Scan"}),
        (17, "batch", "GRU,Scan,Loop", set()),
        (17, "batch", "GRU,Shape,Expand", set()),
        (3, "both", "GRU,Scan", {"Loop"}),
        (3, "both", "GRU,Sigmoid", {"Scan"}),
    ],
)
def test_what_else_is_unwanted_chooses_the_way(steps, free, without, left):
    before, feed = layer("GRU", steps, ["b"], free=free, direction="reverse")
    after = onnx_rules.rewrite(before, without=without.split(","), verify=True)
    assert operators(after).keys() & {"Scan", "Loop", *without.split(",")} == left
    assert_equivalent(before, after, feed)


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("LSTM", {"steps": 5000}),
        ("LSTM", {"free": "both"}),
        ("GRU", {"activations": ["Sigmoid", "ThresholdedRelu"]}),
        ("RNN", {"activations": ["LeakyRelu"]}),
        ("RNN", {"activations": ["Swish"]}),
    ],
)
def test_too_many_steps_and_disputed_defaults_are_refused(op, settings):
    with pytest.raises(onnx_rules.GoalError, match=op):
        onnx_rules.rewrite(layer(op, **settings)[0], without=[op, "Scan", "Loop"])


def test_a_list_of_few_operators_takes_the_steps_written_out(tmp_path):
    listed = "Add Concat MatMul Mul Reshape Sigmoid Slice Tanh"
    (tmp_path / "ops.txt").write_text(listed)
    before, feed = layer("LSTM", 40, ["b", "h", "c"], ["y", "y_c"])
    after = onnx_rules.rewrite(before, target=tmp_path / "ops.txt")
    assert operators(after).keys() <= set(listed.split())
    assert_equivalent(before, after, feed)


@pytest.mark.parametrize(
    ("fill", "left"), [(0, {"LSTM"}), (1, {"LSTM", "Shape", "Concat", "ConstantOfShape", "Split"})]
)
def test_simplify_drops_the_zero_states_of_stacked_layers(fill, left):
    before = model(f"""g (float[T,N,1] x, float[1,4,1] w) => (float[1,N,1] y)
        <int64[1] one = {{1}}, int64[1] two = {{2}}> {{
        batch = Shape<start = 1, end = 2>(x)
        sizes = Concat<axis = 0>(two, batch, one)
        states = ConstantOfShape<value = float[1] {{{fill}}}>(sizes)
        first, second = Split<num_outputs = 2>(states)
        "", h = LSTM<hidden_size = 1>(x, w, w, , , first, first)
        "", y = LSTM<hidden_size = 1>(h, w, w, , , second, second)
    }}""")
    after = onnx_rules.rewrite(before)
    assert operators(after).keys() == left
    assert_equivalent(before, after)


def quantized_lstm(steps, per_column, signed, **settings):
    """An LSTM as onnxruntime's `quantize_dynamic` writes it, and its feed."""
    proto, feed = layer("LSTM", steps, wanted=("y", "y_h", "y_c"), **settings)
    graph, [node] = proto.graph, proto.graph.node
    for tensor in [tensor for tensor in graph.initializer if tensor.name in ("w", "r")]:
        weights = numpy_helper.to_array(tensor).transpose(0, 2, 1)
        scale = np.abs(weights).max(1 if per_column else (1, 2)) / 63
        zero = np.full(scale.shape, 0 if signed else 70, np.int8 if signed else np.uint8)
        counts = np.round(weights / scale.reshape(len(scale), 1, -1)) + zero.flat[0]
        tensor.CopyFrom(numpy_helper.from_array(counts.astype(zero.dtype), tensor.name))
        for name, array in ((f"{tensor.name}_scale", scale), (f"{tensor.name}_zero", zero)):
            graph.initializer.append(numpy_helper.from_array(array, name))
            node.input.append(name)
    node.op_type, node.domain = "DynamicQuantizeLSTM", "com.microsoft"
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto, feed


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize("per_column", [True, False])
@pytest.mark.parametrize(
    ("steps", "settings"),
    [
        (3, {}),
        (4, {"direction": "bidirectional", "given": ("b", "h", "c", "p"), "clip": 0.8}),
        (20, {"direction": "reverse", "given": ("b",), "free": "both"}),
    ],
)
def test_a_quantized_lstm_rounds_as_onnxruntime_does(steps, settings, per_column, signed):
    before, feed = quantized_lstm(steps, per_column, signed, **settings)
    after = onnx_rules.rewrite(before, without=["DynamicQuantizeLSTM"])
    assert_equivalent(before, after, feed)
    assert operators(after)["Scan"] == (steps > 16)


def test_a_quantized_lstm_of_several_lengths_is_refused():
    before, _ = quantized_lstm(3, per_column=False, signed=True, given=("lengths",))
    with pytest.raises(onnx_rules.GoalError, match="lengths"):
        onnx_rules.rewrite(before, without=["DynamicQuantizeLSTM"])
