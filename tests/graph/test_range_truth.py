"""Computed ranges against real runs of random graphs, on inputs at the ends of their ranges."""

import os
import random
import runpy
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as state

from onnx_rules.graph.body import Body
from onnx_rules.graph.ranges import declare_ranges

CHECK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "shapes.py"))
GRAPHS = int(os.environ.get("RANGE_GRAPHS", "150"))
F, I = np.float32, np.int64  # noqa: E741
TYPES = {F: 1, np.float16: 10, np.float64: 11, I: 7, np.int32: 6, np.uint8: 2, np.int8: 3, bool: 9}
FLOATS = (F, np.float16, np.float64)
SHAPE = (2, 3, 4)
FLOAT_ENDS = [
    -3e38,
    -1e20,
    -70000,
    -100,
    -1,
    -0.1,
    -1e-30,
    0,
    1e-30,
    0.5,
    1,
    3,
    89,
    2**24 + 2,
    3e38,
]
INTEGER_ENDS = [-(2**63), -(2**31), -300, -2, -1, 0, 1, 2, 7, 255, 2**24 + 1, 2**31, 2**63 - 1]
CURVES = """Exp Log Sqrt Erf Sigmoid Softplus Softsign HardSigmoid LeakyRelu ThresholdedRelu Elu Celu
Selu Tanh Sinh Cosh Asin Acos Atan Asinh Acosh Atanh Gelu Mish HardSwish Sin Cos Tan Shrink Floor Ceil
Round Reciprocal Relu Softmax LogSoftmax Hardmax LpNormalization""".split()
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp".split()


class RandomGraph:
    """Every value has the shape `SHAPE`, whose first axis is dynamic."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.nodes, self.constants, self.declared, self.inputs = [], [], {}, {}
        self.values = {dtype: [] for dtype in TYPES}
        for dtype in (F, F, F, I, I, np.int32, np.uint8, self.rng.choice(FLOATS), bool):
            self.add_input(dtype)
        for _ in range(25):
            self.add_step()

    def ends(self, dtype):
        if dtype is bool:
            return [0, 1]
        if dtype in FLOATS:
            return [end for end in FLOAT_ENDS if abs(end) <= float(np.finfo(dtype).max)]
        return [end for end in INTEGER_ENDS if np.iinfo(dtype).min <= end <= np.iinfo(dtype).max]

    def add_input(self, dtype):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = dtype
        self.values[dtype].append(name)
        if self.rng.random() < 0.8:
            self.declared[name] = tuple(sorted(self.rng.choices(self.ends(dtype), k=2)))

    def constant(self, numbers, dtype):
        name = f"c{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.array(numbers, dtype), name))
        return name

    def node(self, operator, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def operand(self, dtype):
        if self.rng.random() < 0.3:
            others = [np.inf, -np.inf, np.nan] if dtype in FLOATS else []
            return self.constant(self.rng.choice(self.ends(dtype) * 3 + others), dtype)
        return self.rng.choice(self.values[dtype])

    def spread(self, value):
        return self.node("Expand", value, self.node("Shape", "x0"))

    def add_step(self):
        rng = self.rng
        dtype = rng.choice([F, F, F, I, *(t for t in TYPES if self.values[t] and t is not bool)])
        x, y = rng.choice(self.values[dtype]), self.operand(dtype)
        kinds = [self.arithmetic] * 3 + [self.cast, self.select, self.move]
        if dtype in (F, I, np.int32):
            kinds += [self.reduce, self.loop]
        if dtype in (F, np.float16):
            kinds += [self.curve] * 3
        kinds += [self.layer] if dtype is F else [self.integer] if dtype in (I, np.int32) else []
        result, dtype = rng.choice(kinds)(x, y, dtype)
        self.values[dtype].append(result)

    def arithmetic(self, x, y, dtype):
        names = ["Add", "Sub", "Mul", "Max", "Min"] + ["Div", "Pow", "Mod"] * (dtype in FLOATS)
        name = self.rng.choice([*names, "Abs", "Clip"])
        if name == "Clip":
            bounds = [self.constant(end, dtype) for end in self.rng.choices(self.ends(dtype), k=2)]
            return self.node(name, x, *bounds[: self.rng.randint(0, 2)]), dtype
        if name == "Pow" and self.rng.random() < 0.6:
            y = self.constant(self.rng.choice([2, 3, -1, -2, 0.5, -0.5]), dtype)
        operands = [x] if name == "Abs" else self.rng.sample([x, y], 2)
        return self.node(name, *operands, **({"fmod": 1} if name == "Mod" else {})), dtype

    def integer(self, x, y, dtype):
        name = self.rng.choice(
            ["Div", "Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Neg", "Sign"]
        )
        if name in ("Div", "Mod"):  # a divisor of 0 or -1 may end the process
            sign = self.constant(self.rng.choice([1, -1]), dtype)
            y = self.node("Mul", self.node("Max", y, self.constant(2, dtype)), sign)
        return self.node(name, *([x] if name in ("Neg", "Sign") else [x, y])), dtype

    def curve(self, x, y, dtype):
        return self.node(self.rng.choice([*CURVES, "Sign", "Neg"]), x), dtype

    def cast(self, x, y, dtype):
        target = self.rng.choice(list(TYPES))
        return self.node("Cast", x, to=TYPES[target]), target

    def select(self, x, y, dtype):
        names = ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"]
        condition = self.node(self.rng.choice(names), *self.rng.sample([x, y], 2))
        if dtype in FLOATS and self.rng.random() < 0.3:
            condition = self.node(self.rng.choice(["IsNaN", "IsInf"]), x)
        if self.rng.random() < 0.3:
            condition = self.node("Not", condition)
        sides = self.rng.sample([x, self.operand(dtype)], 2)
        return self.node("Where", condition, *sides), dtype

    def move(self, x, y, dtype):
        kind = self.rng.randrange(4)
        if kind == 0:
            return self.node("Gather", x, self.constant([2, 0, 0], I), axis=1), dtype
        if kind == 1:
            return self.node("Pad", x, self.constant([0, 0, 1, 0, 0, -1], I)), dtype
        if kind == 2:
            return self.spread(self.node("ArgMax", x, axis=self.rng.randrange(3))), I
        size = self.node("Gather", self.node("Shape", x), self.constant(self.rng.randrange(3), I))
        steps = self.node("Range", self.constant(-1, I), size, self.constant(1, I))
        return self.spread(self.node(self.rng.choice(["ReduceMax", "ReduceSum"]), steps)), I

    def reduce(self, x, y, dtype):
        axis = self.rng.randrange(3)
        if self.rng.random() < 0.2:
            exclusive = self.rng.randrange(2)
            return self.node("CumSum", x, self.constant(axis, I), exclusive=exclusive), dtype
        name = self.rng.choice(REDUCTIONS if dtype is F else REDUCTIONS[:6])
        return self.spread(self.node(f"Reduce{name}", x, self.constant([axis], I))), dtype

    def layer(self, x, y, dtype):
        def weights(*shape):
            return self.constant(
                np.reshape(self.rng.choices([-2, 0.3, 1], k=np.prod(shape)), shape), F
            )

        window = {"kernel_shape": [3], "pads": [1, 1]}
        makers = [
            lambda: self.node("MatMul", x, weights(4, 4)),
            lambda: self.node("Conv", x, weights(3, 3, 3), weights(3), **window),
            lambda: self.node("MaxPool", x, **window),
            lambda: self.node("AveragePool", x, **window),
            lambda: self.node("LayerNormalization", x, weights(4)),
            lambda: self.node("PRelu", x, weights(4)),
            lambda: self.node(
                "BatchNormalization",
                x,
                *(weights(3) for _ in range(3)),
                self.constant([1, 2, 0], F),
            ),
        ]
        return self.rng.choice(makers)(), dtype

    def loop(self, x, y, dtype):
        tag = f"b{len(self.nodes)}"
        step = helper.make_node(self.rng.choice(["Add", "Max", "Min"]), [f"{tag}a", y], [f"{tag}r"])
        goes_on = helper.make_node("Identity", [f"{tag}c"], [f"{tag}d"])
        kinds = {"i": (7, []), "c": (9, []), "d": (9, [])}

        def formals(letters):
            return [
                helper.make_tensor_value_info(
                    tag + letter, *kinds.get(letter, (TYPES[dtype], None))
                )
                for letter in letters
            ]

        body = helper.make_graph([step, goes_on], tag, formals("ica"), formals("dr"))
        return self.node("Loop", self.constant(6, I), "", x, body=body), dtype

    def proto(self):
        inputs = [
            helper.make_tensor_value_info(name, TYPES[dtype], ["N", *SHAPE[1:]])
            for name, dtype in self.inputs.items()
        ]
        graph = helper.make_graph(self.nodes, "g", inputs, [], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)

    def feed(self):
        """An input without a declared range is of ordinary size if it is a float."""
        found = {}
        for name, dtype in self.inputs.items():
            ends = self.ends(dtype)
            low, high = self.declared.get(name, (-3, 3) if dtype in FLOATS else (ends[0], ends[-1]))
            inside = [low, high, *(end for end in ends if low <= end <= high)]
            if dtype in FLOATS:
                inside += [self.rng.uniform(max(low, -9), min(high, 9)) for _ in range(3)]
            inside = [number for number in inside if low <= number <= high]
            pool = self.rng.choice([inside, inside, [low], [high]])
            found[name] = np.array(self.rng.choices(pool, k=24), dtype).reshape(SHAPE)
        return found


@pytest.mark.parametrize("part", range(3))
def test_ranges_hold_the_values_of_real_runs(part):
    false, checked, bounded = [], 0, 0
    for seed in range(part, GRAPHS, 3):
        graph = RandomGraph(seed)
        proto = graph.proto()
        model = ir.from_proto(proto)
        declare_ranges(model, graph.declared)
        ranges = Body(model).ranges
        found = {node.outputs[0].name: (node, ranges.of(node.outputs[0])) for node in model.graph}
        try:
            observe = CHECK["observer"](proto)
        except (state.NotImplemented, state.InvalidGraph):
            continue
        for _ in range(6):
            run = observe(graph.feed())
            wrong = [name for name, (_, interval) in found.items() if not interval.holds(run[name])]
            if wrong:
                node, interval = found[wrong[0]]
                operands = [str(ranges.of(value)) for value in node.inputs if value]
                false.append(
                    (seed, node.op_type, operands, str(interval), np.unique(run[wrong[0]]))
                )
                break
        checked += len(found)
        bounded += sum(interval.lies_within(-1e9, 1e9) for _, interval in found.values())
    assert not false, "\n".join(map(str, false))
    assert checked > 5 * GRAPHS and bounded > checked / 3
