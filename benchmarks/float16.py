"""`--float16` beside onnxruntime's converter: `python benchmarks/float16.py CORPUS [NAME...]`.

CORPUS comes from corpus.py. `rewrite` sees the first feed. Both results are judged on both feeds,
node by node, so that every float16 value is rounded. Prints the rows of a Markdown table.
"""

import argparse
import os
import tempfile
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

import onnx_rules
from onnx_rules import storage
from onnx_rules.backends.runtime import CannotRun
from onnx_rules.float16 import FLOAT, HALF
from onnx_rules.goals.retyping import Units
from onnx_rules.graph.backup import copy_of
from onnx_rules.graph.traversal import model_nodes
from onnx_rules.harness.stepwise import NodeExecutor
from onnx_rules.harness.tolerance import FLOAT16

MODELS = "magika ocr-cls ocr-rec silero-vad minilm bert-dynamo resnet50-dynamo smollm2-dynamo piper"
LAYERS = {"Attention", "Conv", "ConvTranspose", "Gemm", "MatMul"}


def ours(folder: Path, result: Path) -> None:
    source, inputs = folder / "model.onnx", folder / "feeds-0.npz"
    (done,) = onnx_rules.rewrite_files(source, result, float16=True, inputs=inputs)
    if done.error:
        raise done.error


def peer(folder: Path, result: Path) -> None:
    model = convert_float_to_float16(onnx.load(folder / "model.onnx"), keep_io_types=True)
    onnx.save(model, result)


def figures(result: Path, folder: Path, runs: list) -> str:
    model = copy_of(storage.load(result).model)  # sorted, which the peer's is not
    steps = NodeExecutor(model)
    try:
        error = max(FLOAT16.deviation(expected, steps.outputs(feed)) for feed, expected in runs)
    except CannotRun:
        return "does not run | | "
    halves = Units(model, HALF, FLOAT).values
    layers = [node.outputs[0] in halves for node in model_nodes(model) if node.op_type in LAYERS]
    size = result.stat().st_size / (folder / "model.onnx").stat().st_size
    return f"{error:.1e} | {size:.2f} | {np.mean(layers):.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("names", nargs="*", default=MODELS.split())
    arguments = parser.parse_args()
    for name in arguments.names:
        folder, cells = arguments.corpus / name, [name]
        original = NodeExecutor(copy_of(storage.load(folder / "model.onnx").model))
        feeds = [dict(np.load(path)) for path in sorted(folder.glob("feeds-*.npz"))]
        runs = [(feed, original.outputs(feed)) for feed in feeds]
        for convert in (ours, peer):
            with tempfile.TemporaryDirectory() as scratch:
                convert(folder, result := Path(scratch, "half.onnx"))
                cells.append(figures(result, folder, runs))
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
