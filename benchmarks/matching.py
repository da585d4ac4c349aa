"""CPU time of applying rules, beside onnxscript.rewriter: `python benchmarks/matching.py`.

The graph is a chain of ten-node blocks that each end in a LogSoftmax, which one rule lowers. The
other rules start at operators that the graph is full of and fail further in, as most rules of a
library do. Loading the model and the rules is not timed.
"""

import itertools
import time

import onnx
import onnx_ir as ir
from onnxscript.rewriter import pattern

import onnx_rules

BLOCK = """a{i} = MatMul(x{i}, w)  b{i} = Add(a{i}, k)  c{i} = Relu(b{i})  d{i} = Mul(c{i}, k)
    e{i} = Tanh(d{i})  f{i} = Add(e{i}, x{i})  g{i} = Sigmoid(f{i})  h{i} = Mul(g{i}, f{i})
    s{i} = Sub(h{i}, k)  x{next} = LogSoftmax<axis = -1>(s{i})
"""
INNER = "Abs Ceil Cos Erf Exp Floor Log Neg Sin Sqrt".split()
ARITY = {"Add": 2, "Mul": 2, "Sub": 2, "Relu": 1, "Tanh": 1}
DECOYS = [(root, a, b) for a, b, root in itertools.product(INNER, INNER, ARITY)]


def chain(blocks: int) -> onnx.ModelProto:
    body = "".join(BLOCK.format(i=i, next=i + 1) for i in range(blocks))
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        chain (float[N,2] x0) => (float[N,2] x{blocks})
        <float[2,2] w = {{1, 2, 3, 4}}, float[2] k = {{5, 6}}> {{ {body} }}""")


def with_onnx_rules(decoys):
    lines = [f"{root}({a}({b}(x)){', y' * (ARITY[root] - 1)}) => x" for root, a, b in decoys]
    lines.append("LogSoftmax(x, axis) => s - Log(ReduceSum(Exp(s), [axis]))")
    lines.append("    where s = x - ReduceMax(x, [axis])")
    return onnx_rules.parse("\n".join(lines)).apply


def with_onnxscript(decoys):
    def decoy(root, a, b):
        def unary(op, x):
            return getattr(op, root)(getattr(op, a)(getattr(op, b)(x)))

        def binary(op, x, y):
            return getattr(op, root)(getattr(op, a)(getattr(op, b)(x)), y)

        target = unary if ARITY[root] == 1 else binary
        return pattern.RewriteRule(target, lambda op, x, **_: op.Identity(x))

    def lowering(op, x, axis):
        axes = op.Constant(value_ints=[axis.as_int()])
        shifted = op.Sub(x, op.ReduceMax(x, axes))
        return op.Sub(shifted, op.Log(op.ReduceSum(op.Exp(shifted), axes)))

    real = pattern.RewriteRule(lambda op, x, axis: op.LogSoftmax(x, axis=axis), lowering)
    return pattern.RewriteRuleSet([*itertools.starmap(decoy, decoys), real]).apply_to_model


def best_time(apply, blocks: int, runs: int = 3) -> float:
    proto, times = chain(blocks), []
    for _ in range(runs):
        model = ir.from_proto(proto)
        start = time.process_time()
        apply(model)
        times.append(time.process_time() - start)
        assert sum(node.op_type == "ReduceMax" for node in model.graph) == blocks
    return min(times)


def main() -> None:
    print("nodes\trules\tonnx-rules\tonnxscript\ttimes as fast")
    for blocks, decoys in [(1000, 0), (1000, 10), (1000, 100), (1000, 500), (10_000, 10)]:
        ours = best_time(with_onnx_rules(DECOYS[:decoys]), blocks)
        row = f"{blocks * 10}\t{decoys + 1}\t{ours:.2f} s"
        if blocks * decoys <= 100_000 and blocks <= 1000:
            theirs = best_time(with_onnxscript(DECOYS[:decoys]), blocks)
            row += f"\t{theirs:.2f} s\t{theirs / ours:.1f}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
