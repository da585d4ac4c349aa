"""Control flow is run here and not by onnxruntime, so the two must agree."""

import numpy as np
import pytest
import support

from onnx_rules import storage
from onnx_rules.backends.runtime import Provider
from onnx_rules.harness.interpreter import Environment, Interpreter
from onnx_rules.harness.kernels import KernelRunner
from onnx_rules.verify.pieces import History

MODELS = {
    "if": """g(float[3] x, bool c) => (float[3] y) {
        y = If(c) <then_branch = t() => (float[3] a) { a = Abs(x) },
                   else_branch = e() => (float[3] b) <float k = {2}> { b = Mul(x, k) }> }""",
    "loop that ends early": """g(float[3] x) => (float[3] y, float[N, 3] all)
        <int64 n = {9}, int64 last = {2}, bool t = {1}> {
        y, all = Loop(n, t, x) <body = b(int64 i, bool c, float[3] v)
            => (bool d, float[3] w, float[3] u) {
            d = Less(i, last)  w = Add(v, x)  u = Neg(v) }> }""",
    "loop without a condition": """g(float[3] x) => (float[3] y) <int64 n = {4}> {
        y = Loop(n, "", x) <body = b(int64 i, bool c, float[3] v) => (bool d, float[3] w) {
            d = Identity(c)  w = Add(v, x) }> }""",
    "loop of no trips": """g(float[3] x) => (float[3] y, float[N, 3] all) <int64 n = {0}> {
        y, all = Loop(n, "", x) <body = b(int64 i, bool c, float[3] v)
            => (bool d, float[3] w, float[3] u) { d = Identity(c)  w = Add(v, x)  u = Neg(v) }> }""",
    "scan backwards": """g(float[2] s, float[2, 5] x) => (float[2] y, float[2, 5] all) {
        y, all = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [1],
            scan_input_directions = [1], scan_output_directions = [1],
            body = b(float[2] v, float[2] row) => (float[2] w, float[2] u) {
            w = Sub(row, v)  u = Neg(w) }> }""",
    "sequence map": """g(float[3] x, float[3] z) => (float[6] y) {
        s = SequenceConstruct(x, z)
        m = SequenceMap(s, z) <body = b(float[3] p, float[3] q) => (float[3] r) { r = Sub(p, q) }>
        y = ConcatFromSequence<axis = 0>(m) }""",
    "function": """g(float[3] x, float top) => (float[3] y, float[3] z) {
        y = my.F<slope = 0.5>(x)  z = my.F(x, top) }
        <domain: "my", opset_import: ["" : 18]> F<slope: float = 0.25>(a, high) => (c) {
            b = LeakyRelu<alpha: float = @slope>(a)  c = Clip(b, "", high) }""",
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_onnxruntime(name, seed):
    proto = support.model(MODELS[name], domains=["my"])
    feed = support.random_feed(proto, seed)
    expected = support.run(proto, feed)
    history = History(storage.from_proto(proto))
    scope = Environment().inner({value: feed[value.name] for value in history.original.inputs})
    interpreter = Interpreter(KernelRunner(Provider.open("cpu")).run, history.constants)
    for got, want in zip(interpreter.run(history.original, scope), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
