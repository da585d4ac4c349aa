"""Time and peak memory of every feature: `python benchmarks/features.py [FEATURE...]`.

Each feature runs as a command and, where it has one, as a call of the library on a `ModelProto`,
in a process of its own. The models have 1,000 and 10,000 nodes, or 50 and 500 MB of weights. A time
is the CPU seconds of the process and its children, less those for a model of one small block, which
are mostly start-up. The exit code is 1 if ten times the size takes over 15 times as long.

Needs Linux and onnxruntime.
"""

import argparse
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

STEEP = 15
FLOOR = 0.2  # seconds; start-up varies by that much

# Something to simplify, to fuse and to lower, and integers to narrow.
BLOCK = """
    t# = Transpose<perm=[0,2,1]>(v#)  u# = Transpose<perm=[0,2,1]>(t#)
    m# = MatMul(u#, w#)  a# = Add(m#, bias)
    mean# = ReduceMean(a#, last)  d# = Sub(a#, mean#)  p# = Pow(d#, two)
    var# = ReduceMean(p#, last)  e# = Add(var#, epsilon)  r# = Sqrt(e#)  n# = Div(d#, r#)
    s# = Softmax(n#)  dims# = Shape(v#)  f# = Reshape(s#, dims#)
    j# = Add(k#, one)  k+ = Mod(j#, four)  g# = Gather(table, k+)
    h# = Mul(f#, gain)  o# = Add(h#, g#)  v+ = Add(o#, v0)
"""
BLOCK_NODES = 20
HEAVY_BLOCKS = 25
LIBRARY = (
    "import onnx, onnx_rules, sys; onnx_rules.rewrite(onnx.load(sys.argv[1]), **eval(sys.argv[2]))"
)


class Size(NamedTuple):
    blocks: int
    width: int


class Feature(NamedTuple):
    """The command's arguments, with MODEL and OUT for paths, and the library's keywords."""

    arguments: list[str]
    keywords: dict[str, Any] | None = None


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def applying(*flags: str, **keywords: Any) -> Feature:
    return Feature(["MODEL", "-o", "OUT.onnx", *flags], keywords or None)


def with_megabytes(count: int) -> Size:
    return Size(HEAVY_BLOCKS, math.isqrt(count * 10**6 // (4 * HEAVY_BLOCKS)))


SMALLEST = Size(1, 8)
AXES = {
    "nodes": (Size(1000 // BLOCK_NODES, 8), Size(10_000 // BLOCK_NODES, 8)),
    "weights": (with_megabytes(50), with_megabytes(500)),
}
FEATURES = {
    "simplify": applying("-r", "simplify", rules="simplify"),
    "fuse": applying("-r", "fuse", rules="fuse"),
    "lower": applying("-r", "lower", rules="lower"),
    "without": applying("--without", "Softmax", without=["Softmax"]),
    "opset": applying("--opset", "13", opset=13),
    "shape": applying("--shape", "v0=2,4,WIDTH", shapes={"v0": [2, 4, "WIDTH"]}),
    "freeze": applying("--freeze", "gain=0.5", freeze={"gain": 0.5}),
    "interface": applying(
        *("--expose", "s0", "--append", "z = Tanh(y)", "--retype", "k0=int32", "--rename", "v0=x"),
        expose=["s0"],
        append=["z = Tanh(y)"],
        retype={"k0": "int32"},
        rename={"v0": "x"},
    ),
    "int32": applying("--int32", "--range", "k0=0:3", int32=True, ranges={"k0": (0, 3)}),
    "float16": applying("--float16", float16=True),
    "verify": applying("--verify", verify=True),
    "paper-target": applying("--target", "tensorrt", target="tensorrt"),
    "running-target": applying("--target", "cpu", target="cpu"),
    "report": applying("--report", "OUT.html"),
    "compare": Feature(["compare", "MODEL", "MODEL"]),
    "find": Feature(["find", "Softmax(Div(a, b))", "MODEL"]),
    "explain": Feature(["explain", "MODEL"]),
}


def build(path: Path, size: Size) -> None:
    import numpy as np
    import onnx

    blocks, width = size
    body = "".join(BLOCK.replace("#", str(i)).replace("+", str(i + 1)) for i in range(blocks))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        g (float[B,4,{width}] v0, int64[4] k0, float gain) => (float[B,4,{width}] y)
        <int64[1] last = {{-1}}, int64 one = {{1}}, int64 four = {{4}}, float two = {{2}},
         float epsilon = {{0.001}}> {{ {body} y = Tanh(v{blocks}) }}""")
    shapes = {"bias": [width], "table": [4, width]} | {f"w{i}": [width] * 2 for i in range(blocks)}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = (rng.random(shape, np.float32) - 0.5) / math.sqrt(width)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)


def model_of(size: Size, folder: Path) -> Path:
    path = folder / f"{size.blocks}x{size.width}.onnx"
    if not path.exists():  # apart, since a child's peak memory starts from its parent's
        builder = multiprocessing.Process(target=build, args=(path, size))
        builder.start()
        builder.join()
    return path


def command_line(feature: Feature, by: str, size: Size, folder: Path) -> list[str]:
    model, width = str(model_of(size, folder)), str(size.width)
    if by == "library":
        keywords = repr(feature.keywords).replace("'WIDTH'", width)
        return [sys.executable, "-c", LIBRARY, model, keywords]
    paths = {"MODEL": model, **{f"OUT.{x}": str(folder / f"out.{x}") for x in ("onnx", "html")}}
    arguments = (paths.get(word, word.replace("WIDTH", width)) for word in feature.arguments)
    return [str(Path(sys.executable).with_name("rewrite")), *arguments]


def measure(command: list[str]) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(command, stdout=log, stderr=log)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        if child.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def row(name: str, by: str, axes: list[str], folder: Path) -> bool:
    """Print one line for each axis. Returns whether a time grows too steeply."""

    def cost(size: Size) -> Cost:
        return measure(command_line(FEATURES[name], by, size, folder))

    start = min(cost(SMALLEST).seconds for _ in range(2))  # the first may fill the packs' cache
    steep = False
    for axis in axes:
        costs = [cost(size) for size in AXES[axis]]
        small, large = (max(cost.seconds - start, 0) for cost in costs)
        growth = large / max(small, FLOOR)
        steep |= growth > STEEP
        times = (f"{seconds:.2f}" for seconds in (start, small, large))
        peaks = (f"{cost.megabytes:.0f}" for cost in costs)
        print(name, by, axis, *times, f"{growth:.1f}", *peaks, sep="\t", flush=True)
    return steep


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=", ".join(FEATURES))
    parser.add_argument("--by", choices=["command", "library"])
    parser.add_argument("--axis", choices=AXES)
    parser.add_argument("--folder", type=Path, help="keep the models here, for the next run")
    options = parser.parse_args()
    print("feature\tby\taxis\tstart-up s\tsmall s\tlarge s\tgrowth\tsmall MB\tlarge MB", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        steep = [
            row(name, by, [options.axis] if options.axis else list(AXES), folder)
            for name in options.features or FEATURES
            for by in ([options.by] if options.by else ["command", "library"])
            if by == "command" or FEATURES[name].keywords
        ]
    return int(any(steep))


if __name__ == "__main__":
    sys.exit(main())
