"""Test inferred facts against real runs: `python benchmarks/shapes.py CORPUS_DIR [NAME...]`.

CORPUS_DIR holds NAME/model.onnx and NAME/feeds-*.npz. Every dtype, dimension, element and
equality of symbols that is inferred for a value of the main graph is compared with onnxruntime's.
"""

import math
import operator
import os
import sys
import time
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from onnx_rules.graph.facts import Facts
from onnx_rules.operators.shapes import Symbolic

MEANINGS = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
    "broadcast": lambda *sizes: next((size for size in sizes if size != 1), 1),
    "nonzero_or": lambda a, b: a or b,
    "value": lambda a: a,
}


def infer(model):
    """The facts of the main graph's inputs and computed values, by name."""
    facts = Facts(model, model.opset_imports)
    values = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]
    return {value.name: facts.of(value) for value in values if value.name}


def observer(proto):
    """A function from a feed to all values of the main graph. Changes `proto`."""
    del proto.graph.output[:], proto.graph.value_info[:]
    names = [name for node in proto.graph.node for name in node.output if name]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = ort.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda feed: feed | dict(zip(names, session.run(names, feed), strict=True))


def value_of(dim, seen):
    """The number that `dim` is in a run; a KeyError if the run does not show it."""
    if not isinstance(dim, Symbolic):
        return dim

    def of_atom(atom):
        if not atom.operands:
            return seen[Symbolic({(atom,): 1})]
        return MEANINGS[atom.label](*(value_of(x, seen) for x in atom.operands))

    return sum(k * math.prod(map(of_atom, monomial)) for monomial, k in dim.terms.items())


def falsehoods(facts, run):
    """Yield a line for each fact that a run refutes."""
    claims = []
    for name, array in run.items():
        fact = facts[name]
        if not isinstance(array, np.ndarray):
            if fact.dtype or fact.shape is not None:
                yield f"{name}: not a tensor"
        elif fact.invalid:
            yield f"{name}: called invalid"
        elif fact.dtype not in (None, ir.DataType.from_numpy(array.dtype)):
            yield f"{name}: {fact.dtype}, but {array.dtype}"
        else:
            for said, real in ((fact.shape, array.shape), (fact.elements, array.flat)):
                if said is not None and len(said) != len(real):
                    yield f"{name}: {said}, but shape {array.shape}"
                elif said is not None:
                    pairs = zip(said, real, strict=True)
                    claims += [(name, dim, int(n)) for dim, n in pairs if dim is not None]
    seen = {dim: number for _, dim, number in reversed(claims)}
    for name, dim, number in claims:
        try:
            expected = value_of(dim, seen)
        except KeyError:
            expected = seen[dim]
        if expected != number:
            yield f"{name}: {dim} is {expected}, but {number}"


def main(corpus, *names):
    print(f"{'model':20} {'values':>7} {'ranks':>7} {'by inputs':>9} {'µs/value':>9} {'false':>6}")
    failed = False
    for name in names or sorted(path.parent.name for path in Path(corpus).glob("*/model.onnx")):
        proto = onnx.load(Path(corpus, name, "model.onnx"))
        model = ir.from_proto(proto)
        start = time.process_time()
        facts = infer(model)
        cost = (time.process_time() - start) / len(facts) * 1e6
        observe = observer(proto)
        feeds = sorted(Path(corpus, name).glob("feeds-*.npz"))
        false = [x for feed in feeds for x in falsehoods(facts, observe(dict(np.load(feed))))]
        shapes = [fact.shape for fact in facts.values() if fact.shape is not None]
        closed = sum(
            not any(atom.age for dim in shape if isinstance(dim, Symbolic) for atom in dim.atoms())
            for shape in shapes
        )
        print(f"{name:20} {len(facts):7} {len(shapes):7} {closed:9} {cost:9.1f} {len(false):6}")
        for line in false[:5]:
            print("   ", line)
        failed |= bool(false) or not feeds
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
