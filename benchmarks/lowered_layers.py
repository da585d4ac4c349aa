"""Lowers what onnxruntime's quantizers and optimizers write, and compares the outputs.

    python benchmarks/lowered_layers.py CORPUS FOLDER [NAME...]

CORPUS comes from corpus.py. FOLDER keeps the variants that are made of its models. A deviation is
the largest difference on two sets of inputs, as a share of the output's largest magnitude. Exits 1
if an operator is left, or if a result deviates by more than `ROUNDING`. Where values are quantized
on the way, a rounding error can become a whole step, so the limit is what quantizing itself did.
"""

import logging
import os
import sys
from functools import partial
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.fusion_options import FusionOptions
from simplified_runtime import LEVELS, session

import onnx_rules

ROUNDING = 1e-4
INTEGER = {"QLinearConv", "QLinearMatMul", "MatMulInteger", "ConvInteger"}
QUANTIZING = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}


def feeds_of(folder):
    return [dict(np.load(path)) for path in sorted(folder.glob("feeds-*.npz"))]


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def dynamic(source, result, feeds):
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, result, extra_options=options)


def static(form, source, result, feeds):
    onnx.save(onnx_rules.rewrite(onnx.load(source), "simplify", opset=13), result)
    # A transformer adds a mask to its scores, whose range would leave them no step.
    layers = ["MatMul"] if "attention_mask" in feeds[0] else None
    quantization.quantize_static(
        result,
        result,
        Samples(feeds),
        form,
        layers,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def four_bits(source, result, feeds):
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, result)


def transformer(source, result, feeds, multi_head=False):
    options = FusionOptions("bert")
    options.use_multi_head_attention = multi_head
    fused = optimizer.optimize_model(str(source), opt_level=0, optimization_options=options)
    fused.save_model_to_file(str(result))


def extended(source, result, feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(result)
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


qdq = partial(static, quantization.QuantFormat.QDQ)
qlinear = partial(static, quantization.QuantFormat.QOperator)
# The model, and what is done to it.
VARIANTS = {
    "minilm-dynamic": ("minilm", [dynamic]),
    "minilm-dynamic-extended": ("minilm", [dynamic, extended]),
    "minilm-qdq": ("minilm", [qdq]),
    "minilm-qlinear": ("minilm", [qlinear]),
    "minilm-4-bit": ("minilm", [four_bits]),
    "minilm-optimized": ("minilm", [transformer]),
    "minilm-multi-head": ("minilm", [partial(transformer, multi_head=True)]),
    "minilm-optimized-dynamic": ("minilm", [transformer, dynamic]),
    "ocr-cls-extended": ("ocr-cls", [extended]),
    "resnet50-extended": ("resnet50-script", [extended]),
    "resnet50-qlinear": ("resnet50-script", [qlinear]),
}


def outputs(path, feeds):
    runner = session(path, LEVELS["as written"])
    return [runner.run(None, feed)[0] for feed in feeds]


def deviation(got, wanted):
    return max(abs(a - b).max() / abs(b).max() for a, b in zip(got, wanted, strict=True))


def operators(model):
    """By name, whether it is a standard operator of the model's opset."""
    (opset,) = (entry.version for entry in model.opset_import if not entry.domain)
    return {n.op_type: not n.domain and onnx.defs.has(n.op_type, opset) for n in model.graph.node}


def measure(name, corpus, folder):
    origin, steps = VARIANTS[name]
    original, feeds = corpus / origin / "model.onnx", feeds_of(corpus / origin)
    variant, lowered = folder / f"{name}.onnx", folder / "lowered.onnx"
    for index, step in enumerate(() if variant.exists() else steps):
        step(variant if index else original, variant, feeds)
    wanted, model = outputs(variant, feeds), onnx.load(variant)
    own, held = deviation(wanted, outputs(original, feeds)), operators(model)
    layers = {op for op, is_standard in held.items() if not is_standard or op in INTEGER}
    rounds = any("Quantize" in op or op.startswith("QLinear") for op in held)
    goals = {"layers": layers} if layers else {}
    if rounds or "MatMulNBits" in held:
        goals["all quantization"] = layers | QUANTIZING
    for goal, unwanted in goals.items():
        result = onnx_rules.rewrite(model, without=sorted(unwanted))
        onnx.save(result, lowered)
        onnx.checker.check_model(lowered)
        found = deviation(outputs(lowered, feeds), wanted)
        sizes = " to ".join(f"{path.stat().st_size / 1e6:.1f}" for path in (variant, lowered))
        print(
            f"| {name} | {goal} | {sizes} | {found:.0e} | {own:.0e} | {' '.join(sorted(layers))} |"
        )
        yield found <= (own if rounds else ROUNDING) and unwanted.isdisjoint(operators(result))


def main(corpus, folder, names):
    logging.disable(logging.WARNING)
    folder.mkdir(parents=True, exist_ok=True)
    print("| Model | Without | MB | Deviation | The variant's own | Layers |")
    print("|---|---|--:|--:|--:|---|")
    verdicts = [ok for name in names or VARIANTS for ok in measure(name, corpus, folder)]
    return not all(verdicts)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
