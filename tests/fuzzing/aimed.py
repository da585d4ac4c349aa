"""Random graphs with the constructs on which a rewrite is most likely to go silently wrong."""

import numpy as np
from onnx import TensorProto as T
from onnx import helper

from .maker import ALL_STEPS, NUMBERS, Maker, Value, need

# Of these, a product with a whole number lands on or just beside another.
INEXACT = [3, 3, 3, 7, 7, 7, 5, 6, 10, 11, 13, 0.1, 0.3, 0.7]


class AimedMaker(Maker):
    def __init__(self, seed, focus=None):
        """`focus` names the one aimed step to use."""
        super().__init__(seed)
        self.opset = self.randint(9, 23)
        aimed = [getattr(AimedMaker, focus)] * 2 if focus else self.sample(AIMED_STEPS, 2)
        self.steps = aimed * 3 + self.sample(ALL_STEPS, 4)
        self.functions, self.declared = [], []

    def size_name(self, size):
        return self.choice("NM") if self.random() < 0.4 else size

    def model(self):
        model = super().model()
        # A later step often hides a wrong value. As an output it also keeps rules from firing.
        hidden = [v for v in self.values[2:] if v.name not in {o.name for o in model.graph.output}]
        shown = [value for value in dict(hidden).items() if self.random() < 0.6]
        model.graph.output.extend(helper.make_value_info(*value) for value in shown)
        model.functions.extend(self.functions)
        model.graph.value_info.extend(self.declared)
        model.opset_import.extend(
            helper.make_opsetid(name, 1) for name in ("local", "com.microsoft")
        )
        return model

    def opaque(self, op, inputs, like, **arguments):
        """A node whose result onnx need not infer."""
        result = Value(self.name(), like)
        names = [value.name for value in inputs]
        self.nodes.append(helper.make_node(op, names, [result.name], **arguments))
        return result

    def typed(self, x, to):
        return self.node("Cast", x, to=to)

    def length(self, x):
        """The length of some axis, as an int64 scalar."""
        need(x.rank)
        return self.node("Gather", self.node("Shape", x), indices=self.randrange(x.rank))

    def added(self, x, scalar):
        return self.node("Add", x, self.typed(scalar, T.FLOAT))

    def scaled(self, x):
        """Two or three steps that could be merged, some of them inside a body."""
        for op in self.choice(
            ["Mul Div", "Mul Div", "Div Mul", "Mul Mul", "Add Sub", "Mul Div Add"]
        ).split():
            x = self.node(op, x, self.numbers([], INEXACT))
        return x

    def carried(self, x, make):
        """`make` of `x`, which keeps the type: here, or in a branch, a loop or a function."""
        way = self.choice(["here", "here", "branch", "loop", "function"])
        if way == "here":
            return make(x)
        outer, before, self.nodes = self.nodes, set(self.constants), []
        inner = x if way == "branch" else Value(self.name(), x.type)
        try:
            result = make(inner)
        finally:
            nodes, self.nodes = self.nodes, outer
        if way == "function":
            own = [self.constants.pop(name) for name in list(self.constants) if name not in before]
            stored = [helper.make_node("Constant", [], [t.name], value=t) for t in own]
            name, opsets = self.name(), [helper.make_opsetid("", self.opset)]
            parts = [inner.name], [result.name], stored + nodes, opsets
            self.functions.append(helper.make_function("local", name, *parts))
            return self.opaque(name, [x], x.type, domain="local")
        outputs = [helper.make_value_info(*result)]
        if way == "branch":
            other = helper.make_value_info(self.name(), x.type)
            negation = [helper.make_node("Neg", [x.name], [other.name])]
            branches = {
                "then_branch": helper.make_graph(nodes, "then", [], outputs),
                "else_branch": helper.make_graph(negation, "else", [], [other]),
            }
            return self.opaque("If", [self.flag], x.type, **branches)
        turn, go, on = (
            helper.make_tensor_value_info(self.name(), t, []) for t in (T.INT64, T.BOOL, T.BOOL)
        )
        nodes.append(helper.make_node("Identity", [go.name], [on.name]))
        body = helper.make_graph(
            nodes, "body", [turn, go, helper.make_value_info(*inner)], [on, *outputs]
        )
        trips = self.constant(self.randrange(3), np.int64)
        return self.opaque("Loop", [trips, self.constant(True, bool), x], x.type, body=body)

    def stepped(self, x):
        way = self.choice("Floor Floor Ceil Cast Cast Round Mod Equal Less".split())
        if way == "Cast":
            return self.typed(self.typed(self.node("Clip", x, min=-1e6, max=1e6), T.INT32), T.FLOAT)
        if way == "Mod":
            return self.node("Mod", x, self.constant(1), fmod=1)
        if way in ("Equal", "Less"):
            return self.typed(self.node(way, x, self.numbers([], [7, 21, 63, 3, 9, 1])), T.FLOAT)
        return self.node(way, x)

    def truncation(self, x):
        x = self.carried(self.choice([x, self.values[0], self.values[1]]), self.scaled)
        x = self.choice(
            [self.transpose, self.flatten, self.concat, self.reduce, *[lambda v: v] * 4]
        )(x)
        return self.carried(x, self.stepped)

    def size_through_floats(self, x):
        n = self.node("Mul", self.length(x), self.numbers([], [1, 3, 7, 9, 10], np.int64))
        real = self.carried(self.typed(n, T.FLOAT), self.scaled)
        if self.random() < 0.6:
            return self.added(x, self.typed(self.choice([real, self.stepped(real)]), T.INT64))
        bounds = (
            self.numbers([], [0, 1, 0.1]),
            self.node("Min", real, self.constant(300)),
            self.numbers([], [1, 1, 0.1, 0.7]),
        )
        return self.added(x, self.node("Size", self.node("Range", *bounds)))

    def counted(self, x):
        """The length of a Range of sizes, in either direction."""
        ends = self.sample(
            [
                self.length(x),
                self.length(self.values[0]),
                self.numbers([], [0, 1, 5, -2], np.int64),
            ],
            2,
        )
        steps = self.node("Range", *ends, self.numbers([], [1, 2, 3, -1, -2], np.int64))
        return self.added(x, self.length(steps))

    def narrowed_product(self, x):
        """What a product of sizes loses in int32, where it wraps at the largest size."""
        need(None in x.shape)
        n = self.node("Gather", self.node("Shape", x), indices=x.shape.index(None))
        square = self.node("Mul", n, n)
        wide = self.node("Mul", self.node("Mul", square, square), self.constant(900000, np.int64))
        lost = self.node("Sub", wide, self.typed(self.typed(wide, T.INT32), T.INT64))
        return self.added(x, self.node("Div", lost, self.constant(2**26, np.int64)))

    def constant_curve(self, x):
        """What is folded, on its way to a step."""
        c = self.numbers([], [2, 3, 8, 10, 27, 100, 1000, 0.1])
        way = self.randrange(3)
        if way == 0:
            c = self.node(
                "Div", self.node("Log", c), self.node("Log", self.numbers([], [2, 3, 10]))
            )
        elif way == 1:
            c = self.node("Exp", self.node("Log", c))
        else:
            c = self.node(
                "ReduceSum",
                self.numbers([self.choice([10, 30])], self.choice([[0.1], [0.7]])),
                keepdims=0,
            )
        return self.stepped(self.node("Mul", x, c))

    def contraction(self, x):
        """An Einsum over axes that have other names, and agree only if one is 1."""
        need(x.rank == 2)
        other = self.choice([self.twin(x), self.node("Transpose", x)])
        equation = self.choice(["ij,kj->ik", "ij,jk->ik", "ij,ij->i", "ij,ij->", "ij,ji->j"])
        rank = len(equation.partition(">")[2])
        like = helper.make_tensor_type_proto(T.FLOAT, [None] * rank)
        need(self.opset >= 12)
        return self.opaque("Einsum", [x, other], like, equation=equation)

    def training(self, x):
        need(x.rank > 1 and x.shape[1] and self.opset >= 14)
        vectors = [self.numbers(x.shape[1:2], [number]) for number in (1, 0, 0, 1)]
        return self.node(
            "BatchNormalization",
            x,
            *vectors,
            training_mode=1,
            momentum=0.5,
            epsilon=0.25,
            outputs=3,
        )[0]

    def stale(self, x):
        """An operator of another domain, declared at the size that the inputs once had."""
        need(None in x.shape and x.rank > 1)
        y = self.opaque("Trilu", [x], x.type, domain="com.microsoft")
        self.declared.append(
            helper.make_tensor_value_info(y.name, T.FLOAT, [n or 3 for n in x.shape])
        )
        return self.added(y, self.length(y))

    def resize(self, x):
        need(x.rank == 4 and self.opset >= 13)
        modes = {
            "mode": self.choice(["nearest", "nearest", "linear"]),
            "nearest_mode": self.choice("round_prefer_floor round_prefer_ceil floor ceil".split()),
            "coordinate_transformation_mode": self.choice(
                "half_pixel asymmetric align_corners pytorch_half_pixel".split()
            ),
        }
        scales = self.constant([1, 1, *self.choices([1, 2, 1.5, 0.5], k=2)])
        return self.node("Resize", x, self.constant([]), scales, **modes)

    def scatter(self, x):
        axis = self.axis(x.rank)
        need(all(x.shape))
        places = self.numbers(x.shape, [0], np.int64)
        reduction = self.choice(["add", "mul", "max", "min"][: 2 if self.opset < 18 else 4])
        return self.node(
            "ScatterElements",
            x,
            places,
            self.numbers(x.shape, [1, -1]),
            axis=axis,
            reduction=reduction,
        )

    def with_modes(self, x):
        """Attributes that choose among behaviours, and defaults that changed."""
        axis, coin = self.axis(x.rank), self.randrange(2)
        pads = [self.randrange(2) for _ in range(2 * x.rank)]
        window = {"kernel_shape": [2] * (x.rank - 2), "strides": [2] * (x.rank - 2)}
        op, inputs, arguments = self.choice([
            ("Pad", [], {"pads": pads, "mode": self.choice(["reflect", "edge", "wrap"][: 2 + (self.opset >= 19)])}),
            ("Gelu", [], {"approximate": self.choice(["none", "tanh"])}),
            ("Mod", [self.numbers([], NUMBERS)], {"fmod": 1}),
            ("ArgMax", [], {"axis": axis, "select_last_index": coin}),
            (self.choice(["Hardmax", "LogSoftmax"]), [], self.choice([{}, {"axis": axis}])),
            ("CumSum", [self.constant(axis, np.int64)], {"exclusive": coin, "reverse": self.randrange(2)}),
            ("Trilu", [], {"upper": coin}),
            ("DepthToSpace", [], {"blocksize": 2, "mode": self.choice(["DCR", "CRD"])}),
            ("MaxPool", [], window | self.choice([{"ceil_mode": 1}, {"auto_pad": "SAME_LOWER"}])),
        ])  # fmt: skip
        need(x.rank > 2 or op != "MaxPool")
        result = self.node(op, x, *inputs, **arguments)
        return self.typed(result, T.FLOAT) if op == "ArgMax" else result

    def unsorted_axes(self, x):
        axes = self.sample(range(x.rank + 2), 2)
        x = self.node("Abs", self.node("Unsqueeze", x, axes=axes))
        return self.node("Squeeze", x, axes=self.spelled(self.sample(axes, 2), x.rank))


AIMED_STEPS = [
    getattr(AimedMaker, step)
    for step in """truncation truncation truncation size_through_floats size_through_floats counted
    narrowed_product constant_curve contraction training stale resize scatter with_modes with_modes
    unsorted_axes""".split()
]
