"""Tensor names with a comma, an equals sign, a quote or a space in them."""

import numpy as np
import onnx
import pytest
import support

from onnx_rules.cli.names import assignment_in, names_in, pairs_in

KNOWN = {"a", "b", "a,b", "a,c", "p, q", "k=v", "k", " s", "t,", '"u"', "f(1,2)=3"}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a, b", ["a", "b"]),
        ("a,b", ["a", "b"]),
        ('"a,b"', ["a,b"]),
        ('b, "a,b",a', ["b", "a,b", "a"]),
        ("a,c", ["a,c"]),
        ("b,a,c, p, q,a", ["b", "a,c", "p, q", "a"]),
        (" s,t,", [" s", "t,"]),
        ('"u",f(1,2)=3', ['"u"', "f(1,2)=3"]),
        (r'"new\"\\"', ['new"\\']),
        ("new,other,", ["new", "other", ""]),
    ],
)
def test_lists(text, names):
    assert list(names_in(text, KNOWN)) == names


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("a=x, b = y", [("a", "x"), ("b", "y")]),
        ("k=v=x", [("k=v", "x")]),
        ('"k"=v=x', [("k", "v=x")]),
        ("a=x=y", [("a", "x=y")]),
        ("a,b=x,y", [("a,b", "x,y")]),
        ("f(1,2)=3=x,a,b=y", [("f(1,2)=3", "x"), ("a,b", "y")]),
        ('a="x,y=z",b=w', [("a", "x,y=z"), ("b", "w")]),
        ("new=1=x,other=y", [("new=1", "x"), ("other", "y")]),
    ],
)
def test_pairs(text, pairs):
    assert list(pairs_in(text, KNOWN)) == pairs


def test_a_value_may_hold_an_equals_sign():
    assert assignment_in("a=lr=0.1.npy", KNOWN) == ("a", "lr=0.1.npy")
    assert assignment_in('k=v="x=y"', KNOWN) == ("k=v", '"x=y"')


def test_every_flag_takes_such_names(rewrite):
    text = """g (float[n] "x,=", float "k=v") => (float[n] y) {
        "a,b" = Add("x,=", "k=v") "c,d" = Neg("a,b") y = Relu("c,d") }"""
    onnx.save(support.model(text), "m.onnx")
    flags = "--freeze k=v=1 --shape x,==2 --end-at a,b,y --expose c,d --retype a,b=double,y=double"
    result = rewrite("m.onnx", "-o", "out.onnx", *flags.split(), "--rename", "x,==i,c,d=e=f")
    assert result.exit_code == 0, result.stderr
    written = onnx.load("out.onnx")
    assert [value.name for value in written.graph.output] == ["a,b", "y", "e=f"]
    outputs = support.run(written, {"i": np.array([1, -3], "f")})
    assert [output.tolist() for output in outputs] == [[2, -2], [0, 2], [-2, 2]]
    assert [output.dtype for output in outputs] == ["d", "d", "f"]

    assert rewrite("m.onnx", "-o", "cut.onnx", "--start-at", "c,d").exit_code == 0
    assert [value.name for value in onnx.load("cut.onnx").graph.input] == ["c,d"]
