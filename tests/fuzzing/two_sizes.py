"""One random network, built at two sizes: `--shape` must turn the first into the second, or refuse.

`outcomes(seed)` is all that a test or a benchmark needs. Each layer takes and gives a float tensor
of [batch, length, WIDTH], and writes the sizes that it sees into constants, as an exporter does.
"""

import copy
import random
from contextlib import suppress

import numpy as np
import onnx
import support
from fuzzing.judging import Outcome, Verdict

import onnx_rules
from onnx_rules.errors import GoalError

WIDTH = 4  # also an old length and an old batch, so that sizes coincide
TYPES = {"float64": "float", "int64": "int64", "int32": "int32", "bool": "bool"}


class Network:
    """No choice depends on the sizes, so one seed gives one network."""

    def __init__(self, seed, batch, length):
        self.random, self._weights = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice([13, 14, 17, 18, 21])
        self.b, self.s, self.lines, self._count = batch, length, [], 0

    def name(self):
        self._count += 1
        return f"v{self._count}"

    def op(self, operator, *inputs, outputs=1, **attributes):
        """An input that is no name becomes a Constant."""
        given = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        names = [self.name() for _ in range(outputs)]
        listed = ", ".join(f"{key} = {value}" for key, value in attributes.items())
        self.lines.append(
            f"{', '.join(names)} = {operator} {listed and f'<{listed}>'} ({', '.join(given)})"
        )
        return names[0] if outputs == 1 else names

    def constant(self, data):
        array = np.asarray(data)
        numbers = (array.astype(int) if array.dtype == bool else array).ravel().tolist()
        shape = list(array.shape) if array.ndim else ""
        tensor = f"{TYPES[array.dtype.name]}{shape} {{{', '.join(map(str, numbers))}}}"
        return self.op("Constant", value=tensor)

    def weights(self, *shape):
        return self._weights.uniform(-1, 1, shape).round(3)

    def reduce(self, kind, x, axes, keepdims=1):
        if kind == "Sum" or self.opset >= 18:
            return self.op(f"Reduce{kind}", x, axes, keepdims=keepdims)
        return self.op(f"Reduce{kind}", x, axes=axes, keepdims=keepdims)

    def filled(self, number, *shape):
        """In one of the ways that exporters write it."""
        way = self.random.randrange(3)
        if way == 0:
            return self.constant(np.full(shape, float(number)))
        if way == 1:
            return self.op("Expand", float(number), list(shape))
        return self.op("ConstantOfShape", list(shape), value=f"float[1] {{{number}}}")

    def graph(self, inputs, build, kinds):
        """A subgraph. `build` takes the names of its inputs, and gives those of its outputs."""
        outer, self.lines = self.lines, []
        names = [self.name() for _ in inputs]
        results = build(*names)
        body, self.lines = "\n".join(self.lines), outer
        ins, outs = (
            ", ".join(map(" ".join, zip(*side, strict=True)))
            for side in ((inputs, names), (kinds, results))
        )
        return f"{self.name()} ({ins}) => ({outs}) {{ {body} }}"

    def swap(self, x, *order):
        return self.op("Transpose", x, perm=list(order))

    def type(self, *shape):
        return f"float{list(shape or (self.b, self.s, WIDTH))}"


def dense(n, x):
    rows = n.op("Reshape", x, [n.random.choice([n.b * n.s, -1]), WIDTH])
    h = n.op("Tanh", n.op("Gemm", rows, n.weights(WIDTH, WIDTH), n.weights(WIDTH)))
    return n.op("Reshape", h, [n.b, n.s, WIDTH])


def attention(n, x):
    q = n.swap(n.op("Reshape", x, [n.b, n.s, 2, n.random.choice([2, -1])]), 0, 2, 1, 3)
    scores, way = n.op("MatMul", q, n.swap(q, 0, 1, 3, 2)), n.random.randrange(4)
    if way == 0:
        scores = n.op("Add", scores, np.triu(np.full((n.s, n.s), -1e4), 1))
    elif way == 1:
        scores = n.op("Where", np.tri(n.s, dtype=bool)[None, None], scores, -1e4)
    elif way == 2:
        steps = n.op("Range", 0, n.s, 1)
        seen = n.op("LessOrEqual", steps, n.op("Unsqueeze", steps, [1]))
        scores = n.op("Where", seen, scores, -1e4)
    else:
        scores = n.op("Add", scores, n.filled(0, n.b, 1, 1, n.s))
    mixed = n.op("MatMul", n.op("Softmax", scores), q)
    return n.op("Reshape", n.swap(mixed, 0, 2, 1, 3), [n.b, n.s, WIDTH])


def positions(n, x):
    table = n.weights(160, WIDTH)
    if n.random.random() < 0.5:
        return n.op("Add", x, n.op("Slice", table, [0], [n.s], [0]))
    steps = n.random.choice([n.op("Range", 0, n.s, 1), np.arange(n.s)])
    return n.op("Add", x, n.op("Gather", table, steps))


def recurrent(n, x):
    kind, gates = n.random.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    w, r = (n.weights(1, gates * WIDTH, WIDTH) for _ in range(2))
    lengths = n.random.choice(["", np.full(n.b, n.s, np.int32)])
    learned = np.repeat(n.weights(1, 1, WIDTH), n.b, 1)
    state = n.random.choice(["", n.filled(0, 1, n.b, WIDTH), learned])
    direction = n.random.choice(['"forward"', '"reverse"'])
    inputs = [n.swap(x, 1, 0, 2), w, r, "", lengths, state]
    while isinstance(inputs[-1], str) and not inputs[-1]:
        inputs.pop()
    y = n.op(kind, *inputs, hidden_size=WIDTH, direction=direction)
    return n.swap(n.op("Squeeze", y, [1]), 1, 0, 2)


def reversed_rows(n, x):
    return n.op("ReverseSequence", x, np.full(n.b, n.s), batch_axis=0, time_axis=1)


def scan(n, x):
    def step(state, element):
        new = n.op("Tanh", n.op("Add", n.op("MatMul", state, n.weights(WIDTH, WIDTH)), element))
        return [new, n.op("Identity", new)]

    rows = [n.type(n.b, WIDTH)] * 2
    axes = {"scan_input_axes": [1], "scan_output_axes": [1]}
    start, body = n.filled(0, n.b, WIDTH), n.graph(rows, step, rows)
    return n.op("Scan", start, x, outputs=2, num_scan_inputs=1, body=body, **axes)[1]


def loop(n, x):
    def step(index, go, state):
        new = n.op("Tanh", n.op("Add", state, n.op("Gather", x, index, axis=1)))
        return [n.op("Identity", go), new, n.op("Identity", new)]

    row = n.type(n.b, WIDTH)
    start, body = n.filled(0, n.b, WIDTH), n.graph(["int64", "bool", row], step, ["bool", row, row])
    return n.swap(n.op("Loop", n.s, True, start, outputs=2, body=body)[1], 1, 0, 2)


def iterate(n, x):
    def step(index, go, state):
        return [n.op("Identity", go), n.op("Sin", n.op("Add", state, x))]

    start = n.filled(1, n.b, n.s, WIDTH)
    body = n.graph(["int64", "bool", n.type()], step, ["bool", n.type()])
    return n.op("Loop", n.random.choice([2, 3, 4]), True, start, body=body)


def branch(n, x):
    total = n.op("ReduceSum", n.op("Abs", x), keepdims=0)
    condition = n.op(n.random.choice(["Less", "Greater"]), total, -1.0)
    first = n.graph([], lambda: [dense(n, x)], [n.type()])
    second = n.graph([], lambda: [n.filled(0.5, n.b, n.s, WIDTH)], [n.type()])
    return n.op("If", condition, then_branch=first, else_branch=second)


def excite(n, x):
    kind, stride = n.random.choice(["MaxPool", "AveragePool"]), n.random.choice([1, n.s])
    pooled = n.swap(n.op(kind, n.swap(x, 0, 2, 1), kernel_shape=[n.s], strides=[stride]), 0, 2, 1)
    spread = [pooled, n.op("Tile", pooled, [1, n.s, 1]), n.op("Expand", pooled, [n.b, n.s, WIDTH])]
    return n.op("Mul", x, n.op("Sigmoid", n.random.choice(spread)))


def pool_and_resize(n, x):
    small = n.op("MaxPool", n.swap(x, 0, 2, 1), kernel_shape=[2], strides=[2])
    return n.op("Add", x, n.swap(n.op("Resize", small, "", "", [n.b, WIDTH, n.s]), 0, 2, 1))


def upsample(n, x):
    given = n.random.choice([[[1.0, 1.0, 2.0]], ["", [n.b, WIDTH, 2 * n.s]]])
    n.s *= 2
    return n.swap(n.op("Resize", n.swap(x, 0, 2, 1), "", *given), 0, 2, 1)


def convolve(n, x):
    padded = n.op("Pad", n.swap(x, 0, 2, 1), [0, 0, 2, 0, 0, 0])
    return n.swap(n.op("Conv", padded, n.weights(WIDTH, WIDTH, 3)), 0, 2, 1)


def pad_to_double(n, x):
    padded = n.op("Pad", x, [0, 0, 0, 0, n.s, 0])
    n.s *= 2
    return padded


def shift(n, x):
    rest = n.op("Slice", x, [1], [n.s], [1])
    return n.op("Concat", rest, n.filled(0, n.b, 1, WIDTH), axis=1)


def class_token(n, x):
    n.s += 1
    return n.op("Concat", np.repeat(n.weights(1, 1, WIDTH), n.b, 0), x, axis=1)


def rotate(n, x):
    axis = n.random.choice([1, 2, 2])
    parts = n.op("Split", x, [1, (n.s if axis == 1 else WIDTH) - 1], outputs=2, axis=axis)
    return n.op("Concat", *parts[::-1], axis=axis)


def centre(n, x):
    count = n.s - n.random.choice([0, 0, 0, 1])
    return n.op("Sub", x, n.op("Div", n.reduce("Sum", x, [1]), float(count)))


def keep_the_best(n, x):
    best = n.op("ArgMax", n.op("Add", x, n.op("CumSum", x, 1)), axis=1, keepdims=0)
    return n.op("Mul", x, n.op("OneHot", best, n.s, [0.5, 1.0], axis=1))


def noise(n, x):
    """Its numbers depend on its seed and its shape alone."""
    kind = n.random.choice(["RandomNormal", "RandomUniform"])
    drawn = n.op(kind, shape=[n.b, n.s, WIDTH], seed=f"{n.random.randrange(99)}.0")
    return n.op("Add", x, n.op("Mul", drawn, 0.5))


def sort(n, x):
    return n.op("TopK", x, [n.s], outputs=2, axis=1)[0]


def pool_over_time(n, x):
    kind = n.random.choice(["MaxPool", "AveragePool", "LpPool"])
    width = n.random.choice([1, 2, WIDTH])
    pooled = n.op(kind, n.op("Unsqueeze", x, [1]), kernel_shape=[n.s, width], strides=[1, width])
    return n.op("Flatten", pooled)


def last_step(n, x):
    return n.op("Gather", x, n.random.choice([-1, -1, 0, n.s - 1]), axis=1)


def flatten(n, x):
    return n.op("Reshape", x, [n.b, n.random.choice([-1, n.s * WIDTH])])


def mean(n, x):
    return n.reduce("Mean", x, [1], keepdims=0)


LAYERS = [
    dense, attention, positions, recurrent, recurrent, reversed_rows, scan, loop, iterate, branch,
    excite, pool_and_resize, upsample, convolve, pad_to_double, shift, class_token, rotate, centre,
    keep_the_best, noise, sort,
]  # fmt: skip
HEADS = [pool_over_time, last_step, flatten, mean, None, None]


def build(seed, batch, length):
    """The model with every shape declared, and the names of its layers."""
    n, x = Network(seed, batch, length), "x"
    layers = n.random.choices(LAYERS, k=n.random.randint(1, 3))
    layers += filter(None, [n.random.choice(HEADS)])
    for layer in layers:
        x = layer(n, x)
    unknown = "?, ?" if layers[-1] in HEADS else "?, ?, ?"
    text = f"""<ir_version: 10, opset_import: ["" : {n.opset}]>
        g (float[{batch}, {length}, {WIDTH}] x) => (float[{unknown}] y) {{
        {" ".join(n.lines)} y = Identity({x}) }}"""
    model = onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text), data_prop=True)
    return model, [layer.__name__ for layer in layers]


def outcomes(seed):
    return [Outcome(seed, *_judged(seed))]


def _judged(seed):
    chance = random.Random(f"sizes {seed}")
    old = chance.choice([1, 1, 2, 4]), chance.choice([4, 5, 8])
    changes = chance.choice([(True, False), (False, True), (True, True)])
    others = chance.choice([3, 5]), chance.choice([6, 7, 10])
    new = [b if changed else a for a, b, changed in zip(old, others, changes, strict=True)]
    names = [n if c else a for a, n, c in zip(old, ("batch", "seq"), changes, strict=True)]
    asked = chance.choice([names, new])
    (first, layers), (second, _) = build(seed, *old), build(seed, *new)
    job = {"layers": layers, "old": old, "asked": asked}
    # Each entry is a size, and the models of which the result must agree with one there.
    checks = [(new, [second]), *([(old, [first])] if asked is names else [])]
    if chance.random() < 0.35 and new[1] >= old[1]:
        # Only declared shapes show that a length in a constant was once that of the input.
        keeps_declarations = changes[1] or chance.random() < 0.5
        first, job = _edited_by_hand(first, names, keeps_declarations), job | {"edited": True}
        # Where the edited model takes a length or a batch, it may have been meant as it is.
        checks[0][1].extend([_edited_by_hand(build(seed, new[0], old[1])[0], names, False), first])
    try:
        result = onnx_rules.rewrite(first, shapes={"x": [*asked, WIDTH]})
    except GoalError as error:
        return job, Verdict.REFUSED, str(error)
    for sizes, models in checks:
        x = np.random.default_rng(seed).standard_normal((*sizes, WIDTH), np.float32)
        wanted = [_run(models[0], x)]
        for model in models[1:]:
            with suppress(Exception):  # the errors of onnx and onnxruntime share no narrower base
                wanted.append(_run(model, x))
        try:
            onnx.checker.check_model(result, full_check=True)
            got = _run(result, x)
        except Exception as error:
            return job, Verdict.BROKEN, str(error)
        if not any(got.shape == y.shape and np.allclose(got, y, 1e-3, 1e-4) for y in wanted):
            return job, Verdict.WRONG, f"at {list(sizes)}"
    return job, Verdict.RIGHT


def _edited_by_hand(model, dims, keeps_declarations):
    """The input's sizes become names, and all that was computed from them stays."""
    edited = copy.deepcopy(model)
    for dim, name in zip(edited.graph.input[0].type.tensor_type.shape.dim, dims, strict=False):
        if isinstance(name, str):
            dim.dim_param = name
    if not keeps_declarations:
        del edited.graph.value_info[:]
    return edited


def _run(model, x):
    return support.run(model, {"x": x})[0]
