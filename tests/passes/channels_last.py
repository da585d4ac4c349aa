"""Random graphs with their channels last, and a Transpose on each side of each pool."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

TO_FIRST, TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


class ChannelsLast:
    """Each step reads earlier values of rank 4, and adds one or more."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick([9, 11, 13, 18, 21])
        self.nodes, self.constants = [], []
        shape = [self.pick([1, 2, 3]) for _ in range(4)]
        self.feed = {"x": self.rng.standard_normal(shape).astype(np.float32)}
        self.declared = [size if self.rng.random() < 0.8 else None for size in shape]
        self.values = [("x", shape)]

    def model(self):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_pool] * 8
        for _ in range(self.rng.integers(3, 14)):
            name, shape = self.pick(self.values[-3:])
            if np.prod(shape) < 500:
                self.values.append(self.pick(steps)(name, list(shape), self.pick([0, 1, 2, 3, -1])))
        read = {name for node in self.nodes for name in node.input}
        ends = [n for n, _ in self.values[1:] if n not in read or self.rng.random() < 0.1]
        ends = [self.op("Transpose", n, perm=TO_FIRST) if self.pick([0, 1]) else n for n in ends]
        graph = helper.make_graph(
            self.nodes,
            "g",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, self.declared)],
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, [None] * 4) for n in ends],
            self.constants,
        )
        imports = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def constant(self, data, dtype=np.int64):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(data, dtype), name))
        return name

    def weights(self, shape):
        return self.constant(self.rng.uniform(0.5, 1.5, shape), np.float32)

    def op(self, operator, *inputs, outputs=1, **arguments):
        """An argument becomes an input if the opset has no such attribute."""
        attributes = onnx.defs.get_schema(operator, self.opset).attributes
        inputs += tuple(self.constant(v) for k, v in arguments.items() if k not in attributes)
        names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        given = {key: value for key, value in arguments.items() if key in attributes}
        self.nodes.append(helper.make_node(operator, inputs, names, **given))
        return names[0] if outputs == 1 else names

    def axis(self, axis):
        return axis if self.opset >= 11 else axis % 4

    def step_pool(self, x, shape, axis):
        first = self.op("Transpose", x, perm=TO_FIRST)
        pooled = self.op("AveragePool", first, kernel_shape=[3, 3], pads=[1] * 4)
        return self.op("Transpose", pooled, perm=TO_LAST), shape

    def step_transpose(self, x, shape, axis):
        perm = self.rng.permutation(4).tolist()
        return self.op("Transpose", x, perm=perm), [shape[at] for at in perm]

    def step_swish(self, x, shape, axis):
        return self.op("Mul", x, self.op(self.pick(["Sigmoid", "Tanh"]), x)), shape

    def step_constant(self, x, shape, axis):
        sizes = [self.pick([1, size]) for size in shape[self.rng.integers(5) :]]
        return self.op(self.pick(["Add", "Mul", "PRelu", "Max"]), x, self.weights(sizes)), shape

    def step_residual(self, x, shape, axis):
        fitting = [n for n, s in self.values if all(map(lambda a, b: a in (1, b), s, shape))]
        return self.op(self.pick(["Add", "Sub", "Mul"]), self.pick(fitting), x), shape

    def step_where(self, x, shape, axis):
        positive = self.op("Greater", x, self.weights([]))
        return self.op("Where", positive, x, self.weights(shape[3:])), shape

    def step_concat(self, x, shape, axis):
        other = self.pick([name for name, sizes in self.values if sizes == shape])
        shape[axis] *= 2
        return self.op("Concat", other, x, axis=self.axis(axis)), shape

    def step_split(self, x, shape, axis):
        both, _ = self.step_concat(x, list(shape), axis)
        parts = self.op("Split", both, outputs=2, split=[shape[axis]] * 2, axis=self.axis(axis))
        self.values.append((parts[0], shape))
        return parts[1], shape

    def step_slice(self, x, shape, axis):
        count = axis % 4 + 1
        if self.pick([0, 1]):
            return self.op("Slice", x, starts=[0] * count, ends=[1] * count), [
                *[1] * count,
                *shape[count:],
            ]
        shape[axis] = 1
        return self.op("Slice", x, starts=[-1], ends=[99], axes=[self.axis(axis)]), shape

    def step_pad(self, x, shape, axis):
        pads = self.rng.integers(0, 2, 8).tolist()
        padded = self.op("Pad", x, pads=pads, mode=self.pick(["constant", "edge"]))
        return padded, [size + pads[at] + pads[at + 4] for at, size in enumerate(shape)]

    def step_tile(self, x, shape, axis):
        repeats = self.rng.integers(1, 3, 4)
        return self.op("Tile", x, repeats=repeats), (repeats * shape).tolist()

    def step_expand(self, x, shape, axis):
        largest = self.op("ReduceMax", x, axes=[self.axis(axis)])
        return self.op("Expand", largest, self.op("Shape", x)), shape

    def step_resize(self, x, shape, axis):
        scales, mode = self.constant([1, 2, 3, 1], np.float32), self.pick(["nearest", "linear"])
        result = [shape[0], 2 * shape[1], 3 * shape[2], shape[3]]
        if self.opset < 11:
            return self.op("Upsample", x, scales, mode=mode), result
        empty = self.constant([], np.float32) if self.opset < 13 else ""
        targets = self.pick([[scales], [empty, self.constant(result)]])
        return self.op("Resize", x, empty, *targets, mode=mode), result

    def step_reduce(self, x, shape, axis):
        axes = sorted({axis % 4, self.pick([1, 2, 3])})
        keeps = self.pick([0, 1])
        y = self.op(self.pick(["ReduceMean", "ReduceSum"]), x, axes=axes, keepdims=keeps)
        shape = [1 if at in axes else size for at, size in enumerate(shape)]
        if keeps:
            return y, shape
        y = self.op("Sigmoid", y)
        if self.pick([0, 1]):
            return self.op("Unsqueeze", y, axes=axes), shape
        return self.op("Reshape", y, shape=shape), shape

    def step_gather(self, x, shape, axis):
        picked = self.op("Gather", x, self.constant(0), axis=self.axis(axis))
        if axis == 0:  # an operand of a lower rank that is no constant
            return self.op("Add", x, picked), shape
        shape[axis] = 1
        return self.op("Unsqueeze", picked, axes=[self.axis(axis)]), shape

    def step_along_axis(self, x, shape, axis):
        operator = self.pick(["Softmax", "LogSoftmax", *["CumSum"] * (self.opset >= 11)])
        return self.op(operator, x, axis=self.axis(axis)), shape

    def step_quantize(self, x, shape, axis):
        if self.opset < 13:
            return self.op("Relu", x), shape
        sizes = self.pick([[], [shape[axis]]])
        scale = self.constant(self.rng.uniform(0.02, 0.1, sizes), np.float32)
        zero = self.constant(self.rng.integers(-3, 3, sizes), np.int8)
        integers = self.op("QuantizeLinear", x, scale, zero, axis=axis)
        return self.op("DequantizeLinear", integers, scale, zero, axis=axis), shape
