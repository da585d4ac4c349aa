"""How the cost of rewriting grows with the graph: `python benchmarks/growth.py [KIND...]`.

Each kind of graph is simplified and fused at one size and at ten times that, in this process.
It prints the CPU seconds of both, and exits with 1 if the second are over 15 times the first.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterable

import onnx

import onnx_rules

HEAD = 'opset_import: ["" : 18, "local" : 1]'
STEEP = 15
FLOOR = 0.1  # seconds; anything quicker is mostly noise
FLAGS = ("verify", "int32", "float16")
KINDS: dict[str, tuple[Callable[[int], str], int]] = {}


def kind(size: int) -> Callable[[Callable[[int], str]], None]:
    return lambda make: KINDS.update({make.__name__: (make, size)})


def model(
    lines: Iterable[str],
    inputs: str = "float[B,4] x",
    outputs: str = "float[?,?] y",
    stored: Iterable[str] = (),
    ir_version: int = 8,
) -> str:
    graph = f"g ({inputs}) => ({outputs}) <{', '.join(stored)}> {{ {' '.join(lines)} }}"
    return f"<ir_version: {ir_version}, {HEAD}> {graph}"


def each(template: str, count: int) -> list[str]:
    return [template.replace("#", str(i)).replace("+", str(i + 1)) for i in range(count)]


def listed(template: str, count: int) -> str:
    return ", ".join(each(template, count))


def chain_of(step: str, count: int, stored: Iterable[str] = ()) -> str:
    return model(["v0 = Tanh(x)", *each(step, count), f"y = Tanh(v{count})"], stored=stored)


def fan_of(step: str, count: int, stored: Iterable[str] = (), inputs: str = "float[B,4] x") -> str:
    return model([*each(step, count), f"y = Sum({listed('s#', count)})"], inputs, stored=stored)


def tree_of(leaf: str, depth: int) -> str:
    """Each function calls the one before it twice."""
    bodies = [leaf, *each("t = local.f#(a) b = local.f#(t)", depth)]
    functions = (
        f'<domain: "local", {HEAD}> f{i} (a) => (b) {{ {b} }}' for i, b in enumerate(bodies)
    )
    return " ".join([model([f"y = local.f{depth}(x)"]), *functions])


@kind(1500)
def layers(n: int) -> str:
    return chain_of("a# = Transpose(v#) b# = Relu(a#) c# = Transpose(b#) v+ = Softmax(c#)", n // 4)


@kind(1500)
def channels_last_residuals(n: int) -> str:
    step = "a# = Transpose(v#) b# = Trilu(a#) c# = Transpose(b#) v+ = Add(v#, c#)"
    return chain_of(step, n // 4)


@kind(300)
def nested_concats(n: int) -> str:
    return chain_of("v+ = Concat<axis=0>(v#, x)", n)


@kind(300)
def doubling_concats(n: int) -> str:
    return chain_of("v+ = Concat<axis=0>(v#, v#)", n // 100 * 2)


@kind(300)
def concat_of_concats(n: int) -> str:
    lines = [*each("c# = Concat<axis=0>(x#, x)", n), f"y = Concat<axis=0>({listed('c#', n)})"]
    return model(lines, f"float[B,4] x, {listed('float[B,4] x#', n)}")


@kind(100)
def slices_of_a_concat(n: int) -> str:
    lines = [f"c = Concat<axis=0>({listed('x#', n)})", *each("y# = Slice(c, k#, k+, k0)", n)]
    stored = each("int64[1] k# = {#}", n + 1)
    return model(lines, listed("float[1,4] x#", n), listed("float[1,4] y#", n), stored)


@kind(300)
def sibling_slices(n: int) -> str:
    stored = each("int64[1] k# = {#}", n + 1)
    return fan_of("s# = Slice(x, k#, k+, k0)", n, stored, f"float[{n},4] x")


@kind(100)
def prefixes(n: int) -> str:
    lines = each("y# = Slice(x, k0, k+, k0)", n)
    stored = each("int64[1] k# = {#}", n + 1)
    return model(lines, f"float[{n + 1},4] x", listed("float[?,4] y#", n), stored)


@kind(600)
def sibling_linears(n: int) -> str:
    stored = each("float[2,2] w# = {#,1,2,3}, float[2] b# = {#,1}", n // 2)
    return fan_of("m# = MatMul(x, w#) s# = Add(m#, b#)", n // 2, stored, "float[B,3,2] x")


@kind(600)
def siblings_that_cannot_join(n: int) -> str:
    inputs = f"float[B,3,2] x, {listed('float[2,2] w#, float[2] b#', n // 2)}"
    return fan_of("m# = MatMul(x, w#) s# = Add(m#, b#)", n // 2, inputs=inputs)


@kind(1500)
def many_outputs(n: int) -> str:
    ends = (listed(f"float[B,4] {side}#", n // 2) for side in "xy")
    return model(each("m# = Softmax(x#) y# = Identity(m#)", n // 2), *ends)


@kind(1500)
def equal_nodes(n: int) -> str:
    return fan_of("s# = Softmax(x)", n)


@kind(1500)
def equal_outputs(n: int) -> str:
    return model(each("y# = Softmax(x)", n), outputs=listed("float[B,4] y#", n))


@kind(1500)
def one_constant_everywhere(n: int) -> str:
    return chain_of("a# = Mul(v#, one) v+ = Sin(a#)", n // 2, ["float one = {1}"])


@kind(1500)
def equal_constants(n: int) -> str:
    return chain_of("k# = Constant<value_float=3.0>() a# = Mul(v#, k#) v+ = Sin(a#)", n // 3)


@kind(1500)
def weights_listed_as_inputs(n: int) -> str:
    lines = ["v0 = Tanh(x)", *each("a# = Neg(k#) b# = Mul(v#, a#) v+ = Sin(b#)", n // 3)]
    inputs = f"float[B,4] x, {listed('float[1] k#', n // 3)}"
    return model(lines, inputs, f"float[B,4] v{n // 3}", each("float[1] k# = {+.5}", n // 3), 3)


@kind(600)
def reshapes_by_shape(n: int) -> str:
    return chain_of("s# = Shape(v#) a# = Sin(v#) v+ = Reshape(a#, s#)", n // 3)


@kind(300)
def chained_indices(n: int) -> str:
    lines = [*each("v+ = Gather(table, v#)", n), f"y = Range(v0, v{n}, one)"]
    return model(lines, "int64 v0", "int64[?] y", ["int64[3] table = {1,2,0}", "int64 one = {1}"])


@kind(300)
def wide_concat_of_indices(n: int) -> str:
    lines = [*each("s# = ArgMax(x#)", n), f"y = Concat<axis=0>({listed('s#', n)})"]
    return model(lines, listed("float[2,4] x#", n), "int64[?,4] y")


@kind(600)
def known_branches(n: int) -> str:
    branch = "g () => (float[B,4] t#) { t# = %s(v#) }"
    step = f"v+ = If(yes) <then_branch={branch % 'Sin'}, else_branch={branch % 'Cos'}>"
    return chain_of(step, n // 3, ["bool yes = {1}"])


@kind(600)
def many_functions(n: int) -> str:
    function = f'<domain: "local", {HEAD}> f# (a) => (b) {{ t = Sin(a) b = Identity(t) }}'
    return " ".join([chain_of("v+ = local.f#(v#)", n // 3), *each(function, n // 3)])


@kind(10)
def tree_of_calls(n: int) -> str:
    return tree_of("t = Softmax(a) b = Identity(t)", n)


@kind(10)
def tree_of_calls_with_new_sizes(n: int) -> str:
    return tree_of("m = IsNaN(a) c = ReduceMax<keepdims=0>(m) b = Compress<axis=0>(a, c)", n)


def seconds(text: str, flags: dict[str, bool]) -> float:
    given, start = onnx.parser.parse_model(text), time.process_time()
    onnx_rules.rewrite(given, ["simplify", "fuse"], **flags)
    return time.process_time() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--scale", type=float, default=1, help="of every size")
    for flag in FLAGS:
        parser.add_argument(f"--{flag}", action="store_true")
    options = parser.parse_args()
    flags = {flag: getattr(options, flag) for flag in FLAGS}
    seconds(chain_of("v+ = Identity(v#)", 2), flags)  # loads the packs
    steep = False
    for name in options.kinds or KINDS:
        make, size = KINDS[name]
        size = round(size * options.scale)
        small, large = (seconds(make(n), flags) for n in (size, 10 * size))
        steep |= large > STEEP * max(small, FLOOR)
        print(f"{name}: {small:.2f} s at {size}, {large:.2f} s at {10 * size}", flush=True)
    return int(steep)


if __name__ == "__main__":
    sys.exit(main())
