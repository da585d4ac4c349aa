"""Run time of simplified or fused models on onnxruntime, as a ratio to their originals'.

    python benchmarks/simplified_runtime.py FOLDER... [--rules PACK]... [--opset N] [--seconds 4]

Each folder holds `model.onnx` and `feeds-0.npz`. The two models take turns on one thread, and the
figure is the median ratio of their CPU times, with its 95% interval. Exits 1 if a model is slower
beyond that interval and the noise.
"""

import argparse
import math
import os
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime as ort

import onnx_rules

LEVELS = {
    "as written": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "optimized": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
FEWEST_PAIRS = 21
# The interval of a model that keeps all its nodes reaches this far above 1.
NOISE = 0.03


def session(path, level):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    ort.set_seed(0)
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def cpu_time(runner, feed):
    start = time.thread_time()
    runner.run(None, feed)
    return time.thread_time() - start


def ratios(original, simplified, feed, seconds):
    """Sorted. Which model of a pair goes first alternates."""
    for runner in (original, simplified) * 2:
        runner.run(None, feed)
    found, spent = [], 0.0
    while len(found) < FEWEST_PAIRS or spent < seconds:
        order = (original, simplified) if len(found) % 2 else (simplified, original)
        times = {runner: cpu_time(runner, feed) for runner in order}
        found.append(times[simplified] / times[original])
        spent += sum(times.values())
    return sorted(found)


def median_with_interval(ordered):
    middle, reach = len(ordered) // 2, math.ceil(math.sqrt(len(ordered)))
    return ordered[middle], ordered[middle - reach], ordered[middle + reach]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--rules", action="append", help="the default is simplify")
    parser.add_argument("--opset", type=int, help="move there first; Attention needs 23")
    parser.add_argument("--seconds", type=float, default=4, help="of CPU time for each figure")
    options = parser.parse_args()
    print("model", "nodes", "after", *LEVELS, sep="\t")
    slower = False
    for folder in options.folders:
        source, feed = folder / "model.onnx", dict(np.load(folder / "feeds-0.npz"))
        with tempfile.TemporaryDirectory() as scratch:
            target = Path(scratch, "model.onnx")
            rules = options.rules or "simplify"
            (result,) = onnx_rules.rewrite_files(source, target, rules=rules, opset=options.opset)
            if result.report is None:
                sys.exit(f"{source}: {result.error}")
            counts = result.report.operators_before, result.report.operators_after
            cells = []
            for level in LEVELS.values():
                found = ratios(
                    session(source, level), session(target, level), feed, options.seconds
                )
                median, low, high = median_with_interval(found)
                cells.append(f"{median:.2f} ({low:.2f}-{high:.2f})")
                slower |= low > 1 + NOISE
        print(folder.name, *(count.total() for count in counts), *cells, sep="\t", flush=True)
    return int(slower)


if __name__ == "__main__":
    sys.exit(main())
