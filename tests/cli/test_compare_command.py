import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import model

BODY = "a = Relu(x) b = Mul(a, k) c = Tanh(b) y = Add(c, x)"


def graph(body=BODY, x="float[N,4] x", y="float[N,4] y", k="float k = {2}"):
    return f"g ({x}) => ({y}) <{k}> {{ {body} }}"


@pytest.fixture
def compare(rewrite):
    def call(a, b, *flags, opset=18):
        onnx.save(model(a, domains=["my"]), "a.onnx")
        onnx.save(model(b, opset, domains=["my"]), "b.onnx")
        done = rewrite("compare", "a.onnx", "b.onnx", "--json", *flags)
        found = json.loads(done.stdout)
        assert done.exit_code == (not found["ok"])
        return found

    return call


def test_other_spellings_opsets_and_size_names_agree(compare):
    other = graph(BODY.replace("Mul(a, k)", "Add(a, a)"), "float[batch,4] x", "float[?,?] y")
    found = compare(graph(), other, opset=13)
    assert found["verdict"] == "agree" and found["outputs"][0]["deviation"] == 0
    assert found["operators"]["Mul"] == [1, 0] and found["operators"]["Add"] == [1, 2]
    assert "A has opset 18, and B 13" in found["notices"]


def test_it_names_the_first_tensor_that_differs(compare, rewrite):
    found = compare(graph(), graph(BODY.replace("Mul", "Div")))
    assert found["verdict"] == "differ" and found["outputs"][0]["deviation"] > 0.01
    assert (found["parting"]["tensor"], found["parting"]["operators"]) == ("b", ["Mul", "Div"])
    said = rewrite("compare", "a.onnx", "b.onnx", "--report", "r.html").output
    assert "they part at b, from Mul at b in A and Div at b in B" in said
    assert "they part at b" in Path("r.html").read_text()


def test_a_tolerance_allows_a_changed_constant(compare):
    other = graph(k="float k = {2.01}")
    assert compare(graph(), other)["parting"]["constants"] == ["k"]
    assert compare(graph(), other, "--tolerance", "0.01")["ok"]


def test_a_name_that_means_something_else_is_passed_over(compare):
    other = graph("a = Mul(x, k) b = Relu(a) c = Sigmoid(b) y = Add(c, x)")
    assert compare(graph(), other)["parting"]["tensor"] == "c"


def test_a_difference_is_found_in_a_rare_branch(compare):
    body = """c = Equal(n, k) y = If(c) <then_branch = t() => (float[N,4] p) { q = Abs(x) p = Neg(q) },
                                          else_branch = e() => (float[N,4] r) { r = Neg(x) }>"""
    one = graph(body, "float[N,4] x, int64 n", k="int64 k = {12345}")
    assert compare(one, one.replace("Abs", "Relu"))["parting"]["tensor"] == "q"


def test_other_names_and_types_are_paired(compare):
    body = f"x = Cast<to = 1>(pixels) {BODY} out = Cast<to = 10>(y)"
    other = graph(body, "float16[N,4] pixels", "float16[N,4] out")
    np.savez("x.npz", x=np.ones((2, 4)))
    for flags in ((), ("--inputs", "x.npz")):
        found = compare(graph(), other, *flags)
        assert found["verdict"] == "differ" and found["outputs"][0]["difference"] is None
        assert "the input x is called pixels in B" in found["interface"]
        assert "the output y is float in A and float16 in B" in found["interface"]


def test_sizes_that_both_take_are_used(compare):
    found = compare(graph(), graph(x="float[7,4] x"))
    assert found["interface"] and found["outputs"][0]["difference"] is None
    found = compare(graph(x="float[6,4] x"), graph(x="float[7,4] x"))
    assert found["verdict"] == "differ" and "different sizes" in found["summary"]


def test_an_extra_input_and_output_leave_the_rest_compared(compare):
    other = graph(x="float[N,4] x, float k", y="float[N,4] y, float[N,4] a", k="float j = {1}")
    found = compare(graph(), other)
    assert [line.split(" (")[0] for line in found["interface"]] == [
        "only B has the input k",
        "only B has the output a",
    ]
    np.savez("x.npz", x=np.ones((2, 4)), k=2.0)
    assert found["outputs"][0]["difference"]
    assert compare(graph(), other, "--inputs", "x.npz")["outputs"][0]["difference"] is None


def test_an_overflow_in_float16_is_not_hidden(compare):
    body = "b = Mul(a, k) c = Mul(b, k) d = Div(c, k) e = Div(d, k)"
    one = graph(f"a = Identity(x) {body} y = Identity(e)", k="float k = {1024}")
    two = graph(f"a = Cast<to = 10>(x) {body} y = Cast<to = 1>(e)", k="float16 k = {25600}")  # 1024
    found = compare(one, two, "--tolerance", "0.01")
    assert found["parting"]["tensor"] == "c" and found["outputs"][0]["deviation"] is None


def test_random_operators_draw_alike(compare):
    one = graph("r = RandomNormalLike(x) s = RandomUniformLike(x) y = Sub(r, s)")
    assert compare(one, graph("s = RandomUniformLike(x) r = RandomNormalLike(x) y = Sub(r, s)"))[
        "ok"
    ]
    assert compare(one, one.replace("Sub", "Add"))["parting"]["tensor"] == "y"


def test_draws_that_cannot_be_fixed_show_no_difference(compare):
    one = graph("y = Multinomial<sample_size = 4>(x)", y="int32[N,4] y")
    assert compare(one, one.replace("{2}", "{3}"))["verdict"] == "not compared"


def test_models_that_do_not_load(compare):
    foreign = graph("y = my.Op(x)")
    assert compare(graph(), foreign)["summary"].startswith("A loads and B does not")
    assert compare(foreign, graph())["summary"].startswith("B loads and A does not")
    assert compare(foreign, graph("y = my.Other(x)"))["verdict"] == "not compared"
    assert compare(foreign, foreign)["ok"]


def test_bad_files_and_calls(rewrite, make):
    make("a.onnx")
    Path("junk.onnx").write_bytes(b"\xff" * 50)
    np.savez("x.npz", z=np.ones(1))
    done = rewrite("compare", "a.onnx", "junk.onnx", "--json")
    assert done.exit_code == 1 and "junk.onnx" in json.loads(done.stdout)["error"]
    for flags in (["none.onnx"], ["a.onnx", "--inputs", "x.npz"], ["a.onnx", "--tolerance", "-1"]):
        assert rewrite("compare", "a.onnx", *flags).exit_code == 2
