"""Random shape arithmetic, as exporters write it, simplified and run at sizes from 0 up."""

import itertools
import random

import numpy as np
import onnxruntime as ort
import pytest
import support
from onnxruntime.capi import onnxruntime_pybind11_state as state

import onnx_rules

REFUSALS = (state.Fail, state.InvalidArgument, state.RuntimeException)
INPUTS = "float[N, M] x, float[K, 1, M] y, float[N, 2, K] z, float[2, 3] w, float[3, N] u"
FAR = 2**63 - 1


class Program:
    """Text of a graph, with the rank of each tensor."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.opset = self.rng.choice([11, 13, 14, 18, 21])
        self.lines, self.reshapes = [], []
        self.ranks = {"x": 2, "y": 3, "z": 3, "w": 2, "u": 2}
        steps = [self.reshape] * 4 + [self.expand, self.slice] * 2
        steps += [self.transpose, self.unsqueeze, self.flatten, self.add, self.pad, self.fill]
        if seed % 3 == 0:
            steps = [self.reshape] * 4 + [self.unsqueeze, self.flatten]
        last = self.tensor()
        for _ in range(self.rng.randint(2, 6)):
            data = last if self.rng.random() < 0.7 else self.tensor()
            last, rank = self.rng.choice(steps)(data, self.ranks[data])
            self.ranks[last] = rank
        extra = self.size(self.tensor())
        self.results = [self.node("Neg", last), self.node("Neg", self.tensor()), extra]

    def node(self, operator, *inputs):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {operator}({', '.join(inputs)})")
        return name

    def ints(self, *numbers):
        listed = ", ".join(map(str, numbers))
        return self.node(f"Constant<value = int64[{len(numbers)}] {{{listed}}}>")

    def scalar(self, number):
        return self.node(f"Constant<value = int64 {{{number}}}>")

    def tensor(self):
        return self.rng.choice(list(self.ranks))

    def with_axis(self, value, axis):
        if self.opset < 13:
            return self.node(f"Unsqueeze<axes = [{axis}]>", value)
        return self.node("Unsqueeze", value, self.ints(axis))

    def dim(self, data, axis):
        """One size as a list of one, in some exporter's way."""
        way = self.rng.randrange(4)
        if way == 0 and self.opset >= 15:
            return self.node(f"Shape<start = {axis}, end = {axis + 1}>", data)
        shape = self.node("Shape", data)
        if way == 1:
            part = self.node("Cast<to = 6>", shape)
            part = self.node("Slice", part, self.ints(axis), self.ints(axis + 1))
            return self.node("Cast<to = 7>", part)
        return self.with_axis(self.node("Gather", shape, self.scalar(axis)), 0)

    def size(self, data):
        size = self.dim(data, self.rng.randrange(self.ranks[data]))
        while self.rng.random() < 0.35:
            operator = self.rng.choice(["Add", "Sub", "Mul", "Div", "Max", "Min"])
            other = self.tensor()
            constant = operator == "Div" or self.rng.random() < 0.6
            by = self.ints(self.rng.randint(1, 3)) if constant else self.dim(other, 0)
            if operator in ("Max", "Min") and self.opset < 12:
                continue
            size = self.node(operator, size, by)
        return size

    def joined(self, parts):
        return self.node("Concat<axis = 0>", *parts)

    def reshape(self, data, rank):
        rng = self.rng
        parts = [self.dim(data, axis) for axis in range(rank)]
        if rng.random() < 0.4:
            rng.shuffle(parts)
        if rank > 1 and rng.random() < 0.5:
            at = rng.randrange(rank - 1)
            parts[at : at + 2] = [self.node("Mul", *parts[at : at + 2])]
        if rank < 4 and rng.random() < 0.4:
            parts.insert(rng.randint(0, len(parts)), self.ints(1))
        for chance, number in ((0.15, 0), (0.3, -1), (0.1, None)):
            if rng.random() < chance:
                entry = self.size(self.tensor()) if number is None else self.ints(number)
                parts[rng.randrange(len(parts))] = entry
        literal = self.opset >= 14 and rng.random() < 0.4
        target = self.joined(parts)
        result = self.node("Reshape<allowzero = 1>" if literal else "Reshape", data, target)
        self.reshapes += [target, result]
        return result, len(parts)

    def expand(self, data, rank):
        parts = [
            self.rng.choice([self.dim(data, axis), self.ints(-1), self.size(self.tensor())])
            if self.rng.random() < 0.8
            else self.ints(self.rng.randint(1, 2))
            for axis in range(rank)
        ]
        if rank < 4 and self.rng.random() < 0.3:
            parts.insert(0, self.size(self.tensor()))
        target = self.joined(parts)
        ones = self.node("ConstantOfShape<value = int64[1] {1}>", self.node("Shape", target))
        kept = self.node("Equal", target, self.node("Mul", ones, self.scalar(-1)))
        return self.node("Expand", data, self.node("Where", kept, ones, target)), len(parts)

    def slice(self, data, rank):
        axis = self.rng.randrange(rank)
        start = self.ints(self.rng.choice([0, 0, 0, 1, -1, -FAR]))
        step = self.rng.choice([1, 1, 1, 2, -1])
        # onnxruntime's kernel and its own shape inference disagree on going back to FAR.
        far = self.ints(self.rng.choice([FAR if step > 0 else -FAR, -FAR, -1, 2]))
        end = self.rng.choice([far, self.dim(data, axis), self.size(self.tensor())])
        return self.node("Slice", data, start, end, self.ints(axis), self.ints(step)), rank

    def transpose(self, data, rank):
        return self.node(f"Transpose<perm = {self.rng.sample(range(rank), rank)}>", data), rank

    def unsqueeze(self, data, rank):
        return self.with_axis(data, self.rng.randint(-rank - 1, rank)), rank + 1

    def flatten(self, data, rank):
        return self.node(f"Flatten<axis = {self.rng.randint(0, rank)}>", data), 2

    def add(self, data, rank):
        other = self.tensor()
        return self.node("Add", data, other), max(rank, self.ranks[other])

    def pad(self, data, rank):
        parts = [self.ints(0)] * (2 * rank)
        parts[self.rng.randrange(2 * rank)] = self.size(self.tensor())
        return self.node("Pad", data, self.joined(parts)), rank

    def fill(self, data, rank):
        ones = self.node("ConstantOfShape<value = float[1] {2}>", self.node("Shape", data))
        return ones, rank

    def flat(self):
        """With each Reshape's target and result as further outputs."""
        outputs = ", ".join(dict.fromkeys([*self.results, *self.reshapes]))
        return support.model(f"g ({INPUTS}) => ({outputs}) {{ {self.text} }}", self.opset)

    def wrapped(self):
        """In the main graph, in a function, or with its second half in a branch."""
        results, way = ", ".join(self.results), self.rng.randrange(4)
        head = f"g ({INPUTS}, bool flag) => "
        if way == 0:
            function = f'<domain: "local", opset_import: ["" : {self.opset}]> f (x, y, z, w, u)'
            text = f"{head} (a, b, c) {{ a, b, c = local.f(x, y, z, w, u) }}"
            text += f"{function} => ({results}) {{ {self.text} }}"
            return support.model(text, self.opset, domains=["local"])
        if way == 1:
            half = min(len(self.lines) // 2, *(int(name[1:]) for name in self.results))
            branch = f"b () => ({results}) {{ {' '.join(self.lines[half:])} }}"
            choice = f"If(flag) <then_branch = {branch}, else_branch = {branch}>"
            text = f"{head} (a, b, c) {{ {' '.join(self.lines[:half])} a, b, c = {choice} }}"
            return support.model(text, self.opset)
        return support.model(f"{head} ({results}) {{ {self.text} }}", self.opset)

    @property
    def text(self):
        return "\n".join(self.lines)


def session(proto):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])


def feeds():
    for n, m, k in itertools.product((0, 1, 2, 3), repeat=3):
        shapes = {"x": (n, m), "y": (k, 1, m), "z": (n, 2, k), "w": (2, 3), "u": (3, n)}
        yield {
            name: np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)
            for name, shape in shapes.items()
        }


def is_defined(program, values):
    """ONNX gives a -1 no meaning beside a size of 0, though onnxruntime may pick one."""
    pairs = zip(program.reshapes[::2], program.reshapes[1::2], strict=True)
    return not any(
        0 in np.delete(values[result].shape, values[target] == -1)
        for target, result in pairs
        if -1 in values[target]
    )


def compare(seed):
    """The number of runs that agree, and of nodes removed."""
    program = Program(seed)
    flat, before = program.flat(), program.wrapped()
    after = onnx_rules.rewrite(before, "simplify")
    removed = support.operators(before).total() - support.operators(after).total()
    assert removed >= 0
    try:
        original = session(flat)
    except REFUSALS:
        return 0, 0
    simplified, runs = None, 0
    for feed in feeds():
        try:
            found = original.run(None, feed)
        except REFUSALS:
            continue
        values = dict(zip((value.name for value in flat.graph.output), found, strict=True))
        if is_defined(program, values):
            simplified = simplified or session(after)
            results = simplified.run(None, feed | {"flag": np.array(runs % 2 == 0)})
            for got, name in zip(results, program.results, strict=True):
                np.testing.assert_array_equal(got, values[name], f"seed {seed}", strict=True)
            runs += 1
    return runs, removed


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_results_stay_the_same_at_every_size(first):
    runs, removed = map(sum, zip(*map(compare, range(first, first + 50)), strict=True))
    assert runs > 1000
    assert removed > 500
