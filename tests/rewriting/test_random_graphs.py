"""Rewriting keeps random graphs valid and equal: shared values, subgraphs, outputs used inside."""

import itertools
import random

import pytest
from support import assert_equivalent, model, operators, random_feed

import onnx_rules

RULES = onnx_rules.parse("""
    --x => x
    Identity(x) => x
    x * 1 => x
    Op(Op(x)) => Op(x) for Op in (Relu, Abs)
    Abs(n) => Abs(x) where n = -x when used_once(n)
    a + -b => a - b
    Softsign(x) => x / (1 + Abs(x))
    Transpose(Transpose(x, perm=p), perm=q) => Transpose(x, perm=[p[i] for i in q])
    Transpose(x, perm=[0, 1]) => x
    Sum(a, b, *rest) => Sum(a + b, *rest) repeat
    Sum(a) => a
    (Sin(x), Cos(x)) => (s, c) where s, c = Split(Sin(Concat(x, x + pi / 2, axis=0)), axis=0)
""")
UNARY = "Neg Neg Identity Relu Abs Softsign Transpose Transpose Softmax Sin Cos".split()
TYPE = "float[3,3]"


def statements(rng, names, visible, depth, count):
    """Lines of ONNX text, and the values that they define."""
    lines, own = [], []
    for _ in range(count):
        pool = [*visible, *own]

        def pick(pool=pool):
            return rng.choice(pool[-3:] if rng.random() < 0.7 else pool)

        name, draw = next(names), rng.random()
        if draw < 0.12 and depth < 2:
            lines.append(f"{name} = {control_flow(rng, names, pool, depth + 1, pick)}")
        elif draw < 0.2 and depth == 0:
            lines.append(f"{name} = local.F({pick()}, {pick()})")
        elif draw < 0.3:
            lines.append(f"{name} = Mul({pick()}, one)")
        elif draw < 0.5:
            op, count = rng.choice([("Add", 2), ("Sum", rng.randint(1, 4))])
            lines.append(f"{name} = {op}({', '.join(pick() for _ in range(count))})")
        else:
            lines.append(f"{name} = {rng.choice(UNARY)}({pick()})")
        own.append(name)
    return " ".join(lines), own


def control_flow(rng, names, pool, depth, pick):
    if rng.random() < 0.5:
        branches = []
        for key in ("then_branch", "else_branch"):
            text, own = statements(rng, names, pool, depth, rng.randint(1, 4))
            branches.append(f"{key} = b () => ({TYPE} {rng.choice(own)}) {{ {text} }}")
        return f"If(flag) <{', '.join(branches)}>"
    turn, go, again, state = itertools.islice(names, 4)
    text, own = statements(rng, names, [*pool, state], depth, rng.randint(1, 4))
    signature = f"(int64 {turn}, bool {go}, {TYPE} {state}) => (bool {again}, {TYPE} {own[-1]})"
    return f"Loop(two, yes, {pick()}) <body = b {signature} {{ {again} = Identity({go}) {text} }}>"


def random_model(seed):
    rng, names = random.Random(seed), (f"v{i}" for i in itertools.count())
    opset = rng.choice([11, 13, 18, 21])
    text, own = statements(rng, names, ["x", "z"], 0, rng.randint(3, 25))
    outputs = dict.fromkeys([own[-1], *rng.sample(own, 2)])
    body, results = statements(rng, names, ["p", "q"], 2, 5)
    return model(f"""<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>
        g ({TYPE} x, {TYPE} z, bool flag) => ({", ".join(f"{TYPE} {name}" for name in outputs)})
        <float one = {{1}}, int64 two = {{2}}, bool yes = {{1}}> {{ {text} }}
        <domain: "local", opset_import: ["" : {opset}]>
        F (p, q) => ({results[-1]}) {{ one = Constant<value = float {{1}}>() {body} }}""")


@pytest.mark.parametrize("batch", range(6))
def test_rewriting_keeps_random_graphs_valid_and_equal(batch):
    changed = 0
    for seed in range(batch * 25, batch * 25 + 25):
        before = random_model(seed)
        after = onnx_rules.rewrite(before, [RULES, "lower/softmax"])
        changed += operators(after) != operators(before)
        for flag in (False, True):
            feed = random_feed(before, seed)
            feed["flag"][()] = flag
            assert_equivalent(before, after, feed, atol=1e-4)
    assert changed > 20
