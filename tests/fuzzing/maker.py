"""Random graphs of ordinary layers, views and arithmetic, grown one step at a time."""

import math
import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import helper, numpy_helper

END = 2**63 - 1
NUMBERS = [-2, -1, -0.5, 0.25, 0.5, 1, 2, 4]  # exact in binary, so that sums rarely round


class Value(NamedTuple):
    name: str
    type: onnx.TypeProto

    @property
    def shape(self):
        """None stands for a size that is not a number."""
        dims = self.type.tensor_type.shape.dim
        return [dim.dim_value if dim.HasField("dim_value") else None for dim in dims]

    @property
    def rank(self):
        return len(self.shape)


class MisfitError(Exception):
    """The step that was drawn does not suit the value."""


def need(condition):
    if not condition:
        raise MisfitError


class Maker(random.Random):
    """Each step takes a float value and adds a few nodes that give another."""

    def __init__(self, seed):
        super().__init__(seed)
        self.opset = self.choice([9, 11, 12, 13, 15, 18, 21, 23])
        self.nodes, self.constants, self.values, self.count = [], {}, [], 0
        self.steps = self.choice(THEMES) * 4 + self.sample(ALL_STEPS, 3)

    def model(self):
        sizes = [self.choice([1, 1, 2, 2, 3, 4, 4, 6]) for _ in range(self.choice([2, 2, 3, 4, 4]))]
        shape = [self.size_name(size) for size in sizes]
        inputs = [helper.make_tensor_value_info(name, T.FLOAT, shape) for name in "xy"]
        self.values = [Value(value.name, value.type) for value in inputs]
        self.flag = Value("flag", helper.make_tensor_type_proto(T.BOOL, []))
        self.grow(self.randint(3, 10))
        made = self.values[2:]
        outputs = {value.name: value for value in [made[-1], *self.sample(made, self.randrange(2))]}
        graph = helper.make_graph(
            self.nodes,
            "random",
            [*inputs, helper.make_value_info(*self.flag)],
            [helper.make_value_info(*value) for value in outputs.values()],
            list(self.constants.values()),
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def size_name(self, size):
        return self.choice("NM") if self.random() < 0.15 else size

    def grow(self, count):
        goal = len(self.values) + count
        while len(self.values) < goal:
            x = self.values[-1] if self.random() < 0.85 else self.choice(self.values)
            before = len(self.nodes), len(self.values)
            try:
                result = self.choice(self.steps)(self, x)
                need(result.rank <= 6 and math.prod(size or 3 for size in result.shape) < 3000)
                self.values.append(result)
            except (MisfitError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
                del self.nodes[before[0] :], self.values[before[1] :]

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def constant(self, data, dtype=np.float32):
        tensor = numpy_helper.from_array(np.asarray(data, dtype), self.name())
        self.constants[tensor.name] = tensor
        return Value(tensor.name, helper.make_tensor_type_proto(tensor.data_type, tensor.dims))

    def numbers(self, shape, among=NUMBERS, dtype=np.float32):
        return self.constant(np.reshape(self.choices(among, k=math.prod(shape)), shape), dtype)

    def node(self, op, *inputs, outputs=1, **arguments):
        """A keyword becomes an attribute or an input, as the opset has it."""
        need(onnx.defs.has(op, self.opset))
        schema = onnx.defs.get_schema(op, self.opset)
        inputs = list(inputs)
        for port in schema.inputs:
            if port.name in arguments:
                dtype = np.float32 if port.name in ("min", "max") else np.int64
                inputs.append(self.constant(arguments.pop(port.name), dtype))
        need(arguments.keys() <= schema.attributes.keys())
        names = [self.name() for _ in range(outputs)]
        node = helper.make_node(op, [value.name for value in inputs], names, **arguments)
        data = {name: self.constants[name] for name in node.input if name in self.constants}
        types = onnx.shape_inference.infer_node_outputs(schema, node, dict(inputs), data)
        need(all(name in types and types[name].tensor_type.HasField("shape") for name in names))
        self.nodes.append(node)
        results = [Value(name, types[name]) for name in names]
        return results[0] if outputs == 1 else results

    def axis(self, rank):
        need(rank)
        return self.spelled([self.randrange(rank)], rank)[0]

    def spelled(self, axes, rank):
        return [axis - rank * (self.opset >= 11 and self.random() < 0.4) for axis in axes]

    def operand(self, x, among=NUMBERS):
        """A constant that broadcasts with `x`, and at times enlarges it."""
        ones, sizes = [1] * x.rank, [size or 1 for size in x.shape]
        channels = [*sizes[1:2], *ones[2:]]
        larger = [2 if size == 1 else 1 for size in x.shape]
        shapes = [[], [], [1], channels, channels, sizes[-1:], sizes, [1, *ones], larger]
        return self.numbers(self.choice(shapes), among)

    def twin(self, x):
        """A value of the same declared shape."""
        return self.choice([v for v in self.values if v.type == x.type and is_named(v)] or [x])

    def unary(self, x):
        return self.node(self.choice(["Relu", "Neg", "Abs", "Identity", "Dropout", "Sigmoid"]), x)

    def arithmetic(self, x):
        op = self.choice(["Add", "Sub", "Mul", "Div"])
        neutral = [int(op in ("Mul", "Div"))]
        c = self.operand(x, self.choice([NUMBERS, NUMBERS, NUMBERS, neutral]))
        return self.node(op, *([c, x] if op != "Div" and self.random() < 0.3 else [x, c]))

    def swish(self, x):
        return self.node("Mul", x, self.node("Sigmoid", x))

    def add_turned(self, x):
        need(None not in x.shape + self.values[0].shape)
        return self.node("Add", x, self.node("Transpose", self.values[0]))

    def binary(self, x):
        return self.node(self.choice(["Add", "Sub", "Mul"]), *self.sample([x, self.twin(x)], 2))

    def clip(self, x):
        if self.random() < 0.6:
            return self.node(self.choice(["Min", "Max"]), x, self.operand(x))
        low, high = sorted(float(number) for number in self.choices(NUMBERS, k=2))
        return self.node("Clip", x, min=low, **self.choice([{}, {"max": high}]))

    def cast(self, x):
        x = self.node("Clip", x, min=-100.0, max=100.0)
        for to in self.choices([T.DOUBLE, T.FLOAT, T.INT32, T.INT64, T.INT8, T.BOOL], k=3):
            x = self.node("Cast", x, to=to)
        return self.node("Cast", x, to=T.FLOAT)

    def where(self, x):
        fixed = self.constant(self.random() < 0.5, bool)
        condition = self.choice([fixed, self.node("Less", x, self.operand(x))])
        for _ in range(self.randrange(3)):
            condition = self.node("Not", condition)
        other = self.choice([self.twin(x), self.operand(x)])
        return self.node("Where", condition, *self.sample([x, other], 2))

    def expand(self, x):
        target = [self.choice([1, 3 if size == 1 else size or 1]) for size in x.shape]
        return self.node("Expand", x, shape=[*self.choice([[], [], [1], [2]]), *target])

    def expand_like(self, x):
        shape = self.node("Shape", x)
        small = self.node("ReduceMax", x, axes=[self.axis(x.rank)])
        full = self.name()
        self.nodes.append(helper.make_node("Expand", [small.name, shape.name], [full]))
        other = self.choice([x, small, self.numbers([])])
        return self.node("Sub", *self.sample([Value(full, x.type), other], 2))

    def transpose(self, x):
        need(x.rank)
        perm = self.sample(range(x.rank), x.rank)
        result = self.node("Transpose", x, **({"perm": perm} if self.random() < 0.9 else {}))
        if self.random() < 0.5:
            return result
        for _ in range(self.randint(1, 2)):
            between = self.choice("unary arithmetic softmax clip pad swish add_turned".split())
            result = getattr(self, between)(result)
        need(result.rank == x.rank)
        return self.node("Transpose", result, perm=np.argsort(perm).tolist())

    def transposed_pair(self, x):
        need(x.rank)
        perm = self.sample(range(x.rank), x.rank)
        pair = [self.node("Transpose", value, perm=perm) for value in (x, self.twin(x))]
        if self.random() < 0.5:
            return self.node("Concat", *pair, axis=self.axis(x.rank))
        return self.node("Sub", *pair)

    def softmax(self, x):
        return self.node("Softmax", x, axis=self.axis(x.rank))

    def reshape(self, x):
        kept = self.randint(0, x.rank)
        rest = x.shape[kept:]
        tails = [[-1], [1, -1], [-1, 1]]
        if all(rest):
            tails += [rest[::-1], [math.prod(rest)], [*rest, 1]]
        front = [self.choice([0, size or 0]) for size in x.shape[:kept]]
        return self.node("Reshape", x, shape=[*front, *self.choice(tails)])

    def flatten(self, x):
        return self.node("Flatten", x, axis=self.randint(0, x.rank))

    def squeeze(self, x):
        units = [axis for axis, size in enumerate(x.shape) if size == 1]
        need(units)
        axes = self.sample(units, self.randint(1, len(units)))
        return self.node("Squeeze", x, axes=self.spelled(sorted(axes), x.rank))

    def unsqueeze(self, x):
        rank = x.rank + self.randint(1, 2)
        axes = sorted(self.sample(range(rank), rank - x.rank))
        return self.node("Unsqueeze", x, axes=self.spelled(axes, rank))

    def reduce(self, x):
        op = self.choice(["ReduceSum", "ReduceMax"])
        return self.node(op, x, axes=[self.axis(x.rank)], keepdims=self.randrange(2))

    def slice(self, x):
        start, end = self.choice([0, 0, 0, 1, 1, 2, -1, -9]), self.choice([END, END, 1, 2, 3, -1])
        bounds = {"starts": [start], "ends": [end]}
        if self.random() < 0.2:
            backwards = {"starts": [-1], "ends": [-END], "steps": [-1]}
            bounds = self.choice([backwards, {**bounds, "steps": [2]}])
        return self.node("Slice", x, axes=[self.axis(x.rank)], **bounds)

    def gather(self, x):
        axis = self.axis(x.rank)
        size = x.shape[axis]
        need(size)
        positions = range(-size * (self.opset >= 11), size)
        run = list(range(self.randrange(size), size))
        indices = self.choice([self.choice(positions), self.choices(positions, k=3), run])
        return self.node("Gather", x, indices=indices, axis=axis)

    def concat(self, x):
        parts = [x, *(self.twin(x) for _ in range(self.randrange(3)))]
        return self.node("Concat", *self.sample(parts, len(parts)), axis=self.axis(x.rank))

    def cut_and_join(self, x):
        axis = self.axis(x.rank)
        size = x.shape[axis]
        need(size)
        cuts = [0, *sorted(self.choices(range(size + 1), k=self.randint(1, 3))), size]
        spans = [(cuts[index], end) for index, end in enumerate(cuts[1:])]
        if self.random() < 0.5:
            sizes = [end - start for start, end in spans]
            parts = self.node("Split", x, split=sizes, axis=axis, outputs=len(sizes))
        else:
            parts = [self.node("Slice", x, starts=[a], ends=[b], axes=[axis]) for a, b in spans]
        order = self.choice([parts, parts, parts[::-1], parts[:-1]])
        return self.node("Concat", *order, axis=axis)

    def pad(self, x):
        need(x.rank)
        crop = -all((size or 0) > 2 for size in x.shape[2:])
        amounts = self.choice([[0], [0, 1, 2], [0, 1, 2], [0, crop]])
        first = 2 if -1 in amounts else self.choice([0, 2, 2, 2])
        pads = [self.choice(amounts) * (axis % x.rank >= first) for axis in range(2 * x.rank)]
        return self.node("Pad", x, pads=pads, mode=self.choice(["constant"] * 3 + ["edge"]))

    def conv(self, x):
        need(x.rank in (3, 4) and x.shape[1] and 0 not in x.shape)
        op, channels = self.choice(["Conv", "Conv", "ConvTranspose"]), x.shape[1]
        group = self.choice([g for g in (1, 1, 2, channels) if channels % g == 0])
        each = self.randint(1, 2)
        kernel = [self.randint(1, min(size or 1, 3)) for size in x.shape[2:]]
        front = [group * each, channels // group] if op == "Conv" else [channels, each]
        bias = [self.numbers([group * each])] * self.randrange(2)
        pads = [self.randrange(size) for size in kernel] + [0] * len(kernel)
        padding = self.choice([{}, {"pads": pads}, {"auto_pad": "SAME_UPPER"}])
        return self.node(op, x, self.numbers(front + kernel), *bias, group=group, **padding)

    def pool(self, x):
        need(x.rank in (3, 4) and 0 not in x.shape)
        kernel = [self.randint(1, min(size or 1, 3)) for size in x.shape[2:]]
        pads = [self.randrange(size) * self.randrange(2) for size in kernel * 2]
        counted = self.randrange(2)
        return self.node(
            "AveragePool", x, kernel_shape=kernel, pads=pads, count_include_pad=counted
        )

    def batch_norm(self, x):
        need(x.rank > 1 and x.shape[1])
        shape = x.shape[1:2]
        vectors = [*(self.numbers(shape) for _ in range(3)), self.numbers(shape, [0, 0.75, 3.75])]
        return self.node("BatchNormalization", x, *vectors, epsilon=0.25)

    def product(self, x):
        need(x.rank and x.shape[-1])
        shape = [x.shape[-1], self.randint(1, 4)]
        if x.rank != 2 or self.random() < 0.5:
            return self.node("MatMul", x, self.numbers(shape))
        swapped = self.randrange(2)
        w = self.numbers(shape[::-1] if swapped else shape)
        c = [self.numbers(self.choice([[], shape[1:], [x.shape[0] or 1, 1]]))]
        c *= self.opset < 11 or self.randrange(2)
        alpha, beta = self.choices([1.0, 1.0, 0.5], k=2)
        return self.node("Gemm", x, w, *c, transB=swapped, alpha=alpha, beta=beta)

    def product_of_rows(self, x):
        need(x.rank > 2 and all(x.shape[1:]))
        rows = self.product(self.node("Reshape", x, shape=[-1, x.shape[-1]]))
        middle = self.choice([x.shape[1:-1], x.shape[1:-1][::-1]])
        return self.node("Reshape", rows, shape=[-1, *middle, rows.shape[-1]])

    def three_products(self, x):
        need(x.rank and x.shape[-1])
        products = [self.node("MatMul", x, self.numbers([x.shape[-1], n])) for n in (1, 2, 3)]
        layers = [self.node("Add", y, self.numbers(y.shape[-1:])) for y in products]
        return self.node("Concat", *self.sample(layers, 3), axis=x.rank - 1)

    def branch(self, x):
        """An If whose branches read outer values. They are flattened, to have one rank."""
        outer, bodies = (self.nodes, self.values), {}
        need(self.opset >= 11 and self.count < 40)
        vector = helper.make_tensor_type_proto(T.FLOAT, [None])
        for name in ("then_branch", "else_branch"):
            self.nodes, self.values = [], [*outer[1], x]
            self.grow(self.randrange(3))
            flat = self.name()
            inputs = [self.values[-1].name, self.constant([-1], np.int64).name]
            nodes = [*self.nodes, helper.make_node("Reshape", inputs, [flat])]
            bodies[name] = helper.make_graph(
                nodes, name, [], [helper.make_value_info(flat, vector)]
            )
        self.nodes, self.values = outer
        condition = self.choice([self.flag, self.flag, self.constant(self.random() < 0.5, bool)])
        result = Value(self.name(), vector)
        self.nodes.append(helper.make_node("If", [condition.name], [result.name], **bodies))
        return result


def is_named(value):
    """Two sizes without a name need not be equal."""
    return all(dim.WhichOneof("value") for dim in value.type.tensor_type.shape.dim)


THEMES = [
    [getattr(Maker, step) for step in theme.split()]
    for theme in (
        "unary arithmetic arithmetic binary clip clip cast where",
        "reshape flatten squeeze unsqueeze unsqueeze transpose reduce gather",
        "transpose transpose transposed_pair unary arithmetic binary",
        "slice slice gather concat cut_and_join squeeze",
        "pad pad pool conv conv batch_norm arithmetic arithmetic",
        "product product arithmetic arithmetic batch_norm transpose flatten reshape",
        "product_of_rows three_products product arithmetic unsqueeze",
        "expand expand_like binary arithmetic where",
        "branch unary arithmetic transpose unsqueeze",
    )
]
ALL_STEPS = list(dict.fromkeys(step for theme in THEMES for step in theme))
