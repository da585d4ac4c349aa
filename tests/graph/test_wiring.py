"""Wide graphs take other paths through the engine than narrow ones."""

import onnx_ir as ir
import pytest
import support

import onnx_rules
from onnx_rules.graph import calls

N = 80


def listed(template, count=N, between=", "):
    return between.join(
        template.replace("#", str(i)).replace("+", str(i + 1)) for i in range(count)
    )


def simplified(text, rules="simplify"):
    before = support.model(text)
    model = onnx_rules.rewrite(ir.from_proto(support.model(text)), rules, verify=True)
    for node in model.graph:
        assert type(node.inputs) is tuple
        assert all((node, i) in value.uses() for i, value in enumerate(node.inputs) if value)
        assert all(use.node.inputs[use.idx] is out for out in node.outputs for use in out.uses())
    after = ir.to_proto(model)
    support.assert_equivalent(before, after)
    return after


def test_equal_nodes_under_a_wide_reader():
    body = f"{listed('s# = Sin(x)', between=' ')} y = Sum({listed('s#')})"
    after = simplified(f"g (float[B,4] x) => (float[B,4] y) {{ {body} }}")
    assert support.operators(after) == {"Sin": 1, "Sum": 1}


def test_many_outputs_keep_their_names_and_order():
    body = listed("m# = Sin(x#) i# = Identity(m#) y# = Identity(i#)", between=" ")
    after = simplified(f"g ({listed('float[2] x#')}) => ({listed('float[2] y#')}) {{ {body} }}")
    assert support.operators(after) == {"Sin": N}
    assert [value.name for value in after.graph.output] == [f"y{i}" for i in range(N)]


@pytest.mark.parametrize(
    "body",
    [
        f"v0 = Identity(x) {listed('v+ = Concat<axis=0>(v#, x#)', between=' ')} y = Identity(v{N})",
        f"{listed('c# = Concat<axis=0>(x#, x)', between=' ')} y = Concat<axis=0>({listed('c#')})",
    ],
    ids=["chain", "star"],
)
def test_nested_concats_become_one(body):
    inputs = f"float[1,2] x, {listed('float[1,2] x#')}"
    assert support.operators(simplified(f"g ({inputs}) => (float[?,2] y) {{ {body} }}")) == {
        "Concat": 1
    }


def test_concats_that_double_stay_narrow():
    body = listed("v+ = Concat<axis=0>(v#, v#)", 12, " ")
    after = simplified(f"g (float[1] v0) => (float[?] v12) {{ {body} }}")
    assert len(after.graph.node) < 12
    assert max(len(node.input) for node in after.graph.node) <= 32


def test_partners_are_found_far_down_a_long_list_of_readers():
    given = listed("float[2,2] w#, float[2] b#")
    stored = listed("float[2,2] u# = {#,1,2,3}, float[2] a# = {#,1}", 3)
    body = f"""p0 = MatMul(x, u0) t0 = Add(p0, a0) {listed("m# = MatMul(x, w#) s# = Add(m#, b#)", between=" ")}
    p1 = MatMul(x, u1) t1 = Add(p1, a1) p2 = MatMul(x, u2) t2 = Add(p2, a2) y = Max(t0, t1, t2, {listed("s#")})"""
    after = simplified(f"g (float[1,3,2] x, {given}) => (float[1,3,2] y) <{stored}> {{ {body} }}")
    assert support.operators(after)["MatMul"] == N + 1


def tree_of_calls(leaf, depth):
    head = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    bodies = [leaf, *(f"t = local.f{i}(a) b = local.f{i}(t)" for i in range(depth))]
    functions = " ".join(f"{head} f{i} (a) => (b) {{ {body} }}" for i, body in enumerate(bodies))
    graph = f"g (float[3] x) => (int64[1] y) {{ t = local.f{depth}(x) y = Shape(t) }}"
    return ir.from_onnx_text(
        f'<ir_version: 8, opset_import: ["" : 18, "local" : 1]> {graph} {functions}'
    )


def test_a_shape_is_known_behind_a_million_calls():
    model = onnx_rules.rewrite(tree_of_calls("b = Sin(a)", 20))
    assert not model.functions
    assert "Shape" not in [node.op_type for node in model.graph]


def test_calls_with_sizes_of_their_own_are_inferred_only_so_far(monkeypatch):
    monkeypatch.setattr(calls, "_NODES", 100)
    model = onnx_rules.rewrite(tree_of_calls("m = IsNaN(a) b = Compress(a, m)", 25))
    assert [node.op_type for node in model.graph] == ["f25", "Shape"]
