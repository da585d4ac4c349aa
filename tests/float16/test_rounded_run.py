import numpy as np
import onnx_ir as ir
import pytest
from support import model, random_feed

from onnx_rules.backends.runtime import Session
from onnx_rules.float16 import rounded_run
from onnx_rules.float16.rounded_run import RoundedRun

LAYERS = " ".join(
    f"a{i} = Mul(x{i}, k) l{i}, r{i} = Split<axis=1, num_outputs=2>(a{i}) "
    f"c{i} = Concat<axis=1>(r{i}, l{i}) d{i} = Clip(c{i}, , k) x{i + 1} = Add(d{i}, x0)"
    for i in range(30)
)
TEXT = f"""g (float[3,8] x0) => (float[3,8] y, float[3,8] x7)
    <float k = {{0.7123}}, bool yes = {{1}}> {{ {LAYERS}
        b = If(yes) <then_branch = t () => (float[3,8] p) {{ p = Sin(x30) }},
            else_branch = e () => (float[3,8] q) {{ q = Cos(x2) }}>
        h = Cast<to=10>(b) e = Exp(h) s = Sqrt(e) f = Cast<to=1>(s) y = Add(f, x9) }}"""


def outputs(part):
    proto = model(TEXT)
    loaded = ir.from_proto(proto)
    run = RoundedRun(loaded)
    nodes, feed = list(loaded.graph)[:150][part], random_feed(proto)
    run.rounding = {}
    run.outputs(random_feed(proto, seed=1))  # what is kept of earlier runs must change nothing
    run.outputs(feed)
    run.rounding = {node: [v for v in (*node.inputs, *node.outputs) if v] for node in nodes}
    return run.outputs(feed)


@pytest.mark.parametrize("part", [slice(0), slice(20, 21), slice(30, 110), slice(None, None, 3)])
def test_groups_give_what_single_nodes_give_in_far_fewer_calls(part, monkeypatch):
    calls, run = [], Session.run
    monkeypatch.setattr(Session, "run", lambda *arguments: calls.append(1) or run(*arguments))
    grouped = outputs(part)
    assert len(calls) < 3 * 15
    monkeypatch.setattr(rounded_run, "_GROUP_NODES", 1)
    for got, expected in zip(grouped, outputs(part), strict=True):
        np.testing.assert_array_equal(got, expected)
