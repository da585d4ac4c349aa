"""Every edit is shown to the observer before it is made."""

from contextlib import nullcontext

import onnx_ir as ir
from support import model

from onnx_rules.goals.sizes import Resizing
from onnx_rules.loading.rulebook import read
from onnx_rules.operators import record_of
from onnx_rules.report import Report
from onnx_rules.rewriting.observer import Observer


class Diary(Observer):
    def __init__(self):
        self.seen = []

    def respelling(self, step, body, node):
        self.seen.append((step, node.op_type, len(node.outputs)))
        return nullcontext()

    def removing(self, step, body, values):
        self.seen += [(step, value.name, value.graph is not None) for value in values]


def test_dead_code():
    graph = """g (float[1,1,4] x) => (float[1,1,3] y) <float unread = {1}>
        { y, i = MaxPool<kernel_shape=[2]>(x) dead = Neg(x) }"""
    read("simplify").program().run(ir.from_proto(model(graph)), diary := Diary())
    steps = [("dead", True), ("MaxPool", 2), ("unread", True)]
    assert diary.seen == [("remove_dead_code", *step) for step in steps]


def test_freed_sizes():
    graph = "g (float[2,4] x) => (float[8] y) <int64[1] s = {8}> { y = Reshape(x, s) }"
    resizing = Resizing(ir.from_proto(model(graph)), [("x", ["n", 4])], Report(), record_of)
    resizing.loosen(diary := Diary())
    assert diary.seen == [("free_reshape", "Reshape", 1)]
