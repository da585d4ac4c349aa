"""Exports small models of common architectures: `python benchmarks/architectures.py FOLDER`.

Each gets FOLDER/NAME/model.onnx, with fixed sizes and a batch of 1, and two sets of inputs,
feeds-0.npz and feeds-1.npz. The weights are random, so nothing is downloaded. A name ends in the
exporter of PyTorch that wrote it. Needs torch 2.13, transformers 5.27 and onnxruntime.

The target files were written with the `DEVELOPMENT` models at hand, and without the `HELD_OUT`
ones. Move a model from the second group to the first once a target file has learned from it.
"""

import argparse
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from torch import nn
from torch.nn import functional

VOCABULARY, TOKENS = 120, 12
ENCODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}
LANGUAGE = ENCODER | {"vocab_size": VOCABULARY, "max_position_embeddings": 40}
DECODER = LANGUAGE | {"use_cache": False, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
PATCHES = ENCODER | {"image_size": 32, "patch_size": 8}
SEQ2SEQ = {
    "d_model": 32,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
}
TOKEN_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
WHISPER = SEQ2SEQ | TOKEN_IDS | {"vocab_size": VOCABULARY, "num_mel_bins": 16}
WHISPER |= {"max_source_positions": 20, "max_target_positions": 24, "use_cache": False}
WAVEFORM = ENCODER | {"conv_dim": (16, 16), "conv_kernel": (10, 3), "conv_stride": (5, 2)}
WAVEFORM |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
RESIDUAL = {"embedding_size": 8, "hidden_sizes": [16, 24, 32, 40], "depths": [1, 1, 1, 1]}


class Architecture(NamedTuple):
    build: Callable[[], nn.Module]
    #: By input: the shape of a float tensor, or a function of a random generator.
    inputs: dict
    quantized: bool = False


class Pretrained(nn.Module):
    """A class of transformers, called with inputs by name, that returns the named outputs."""

    def __init__(self, kind, inputs, outputs, config):
        super().__init__()
        kind = getattr(transformers, kind)
        config = {name: value() if callable(value) else value for name, value in config.items()}
        self.inner, self.inputs, self.outputs = kind(kind.config_class(**config)), inputs, outputs

    def forward(self, *arrays):
        result = self.inner(**dict(zip(self.inputs, arrays, strict=True)))
        return tuple(result[name] for name in self.outputs)


def hub(kind, inputs, outputs="logits", **config):
    return Architecture(partial(Pretrained, kind, list(inputs), outputs.split(), config), inputs)


def ids(rng):
    return rng.integers(3, VOCABULARY, (1, TOKENS))


def padding(rng):
    return (np.arange(TOKENS)[None] < rng.integers(TOKENS // 2, TOKENS)).astype(np.int64)


def pixels(height, width=None):
    return {"pixel_values": (1, 3, height, width or height)}


SENTENCE = {"input_ids": ids, "attention_mask": padding}


def convolution(given, made, size=3, stride=1, groups=1, activation=nn.ReLU):
    layer = nn.Conv2d(given, made, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(made), activation())


class SuperResolution(nn.Module):
    def __init__(self):
        super().__init__()
        body = nn.Conv2d(3, 16, 3, padding=1), nn.PReLU(16), nn.Conv2d(16, 27, 3, padding=1)
        self.body = nn.Sequential(nn.PixelUnshuffle(1), *body, nn.PixelShuffle(3))

    def forward(self, image):
        coarse = functional.interpolate(image, scale_factor=3.0, mode="bicubic")
        return (self.body(image) + coarse).clamp(-4, 4)


class ShuffleNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 24, stride=2), nn.MaxPool2d(3, 2, ceil_mode=True))
        depthwise = convolution(12, 12, groups=12, activation=nn.Hardswish)
        self.branch = nn.Sequential(convolution(12, 12, 1), depthwise)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(216, 10))

    def forward(self, image):
        x = self.stem(image)
        for _ in range(2):
            kept, changed = x.chunk(2, 1)
            x = torch.cat([kept, self.branch(changed)], 1)
            x = x.unflatten(1, (2, 12)).transpose(1, 2).flatten(1, 2)
        return self.head(x)


class Vocoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv1d(10, 16, 7, padding=3), nn.Conv1d(8, 1, 7, padding=3)
        self.upsample = nn.ConvTranspose1d(16, 8, 8, 4, 2)
        self.dilated = nn.ModuleList(nn.Conv1d(8, 8, 3, padding=d, dilation=d) for d in (1, 3))

    def forward(self, mel):
        x = self.upsample(functional.leaky_relu(self.first(mel), 0.1))
        for layer in self.dilated:
            x = x + layer(x + torch.sin(x) ** 2)
        return torch.tanh(self.last(x) / 4)


class CenterNet(nn.Module):
    """Finds the peaks of a heat map, and gathers a size for each of the best."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(convolution(3, 16, stride=2), convolution(16, 16, stride=2))
        self.heat, self.size = nn.Conv2d(16, 1, 1), nn.Conv2d(16, 2, 1)

    def forward(self, image):
        features = self.body(image)
        scores, places = self.heat(features).flatten(2).topk(3)
        return scores.sigmoid(), self.size(features).flatten(2).gather(2, places.expand(1, 2, 3))


class StyleTransfer(nn.Module):
    def __init__(self):
        super().__init__()

        def block(given, made, stride):
            layer = nn.Conv2d(given, made, 3, stride, 1, padding_mode="reflect")
            return nn.Sequential(layer, nn.InstanceNorm2d(made, affine=True), nn.ReLU())

        self.down, self.middle = block(3, 16, 2), block(16, 16, 1)
        self.up = nn.ConvTranspose2d(16, 3, 3, 2, 1, output_padding=1)

    def forward(self, image):
        x = self.down(image)
        return torch.tanh(self.up(x + self.middle(x)))


class PointNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.turn = nn.Linear(3, 9)
        layers = nn.Conv1d(3, 16, 1), nn.BatchNorm1d(16), nn.ReLU(), nn.Conv1d(16, 32, 1)
        self.each, self.head = nn.Sequential(*layers), nn.Linear(32, 8)

    def forward(self, points):
        turned = points.bmm(self.turn(points).amax(1).view(1, 3, 3))
        return functional.normalize(self.head(self.each(turned.transpose(1, 2)).amax(2)))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, 16), nn.Linear(24, 7)
        self.layer = nn.GRU(16, 12, batch_first=True, bidirectional=True)

    def forward(self, tokens):
        return self.head(self.layer(self.embed(tokens))[0]).softmax(-1)


def classifier():
    layers = convolution(3, 16, stride=2), convolution(16, 16, groups=16), convolution(16, 24, 1)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(96, 10))


def config(kind, **settings):
    return lambda: getattr(transformers, kind)(**settings)


HIDDEN = "last_hidden_state"
DEVELOPMENT = {
    "deberta-script": hub(
        "DebertaV2Model",
        SENTENCE,
        HIDDEN,
        **LANGUAGE,
        relative_attention=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
    ),
    "roberta-dynamo": hub("RobertaForTokenClassification", SENTENCE, **LANGUAGE, num_labels=5),
    "modernbert-dynamo": hub(
        "ModernBertModel",
        SENTENCE,
        HIDDEN,
        **DECODER,
        cls_token_id=1,
        sep_token_id=2,
        local_attention=4,
    ),
    "gpt2-script": hub("GPT2LMHeadModel", SENTENCE, **DECODER),
    "gemma2-dynamo": hub(
        "Gemma2ForCausalLM",
        SENTENCE,
        **DECODER,
        num_key_value_heads=1,
        head_dim=16,
        sliding_window=4,
    ),
    "whisper-dynamo": hub(
        "WhisperForConditionalGeneration",
        {"input_features": (1, 16, 40), "decoder_input_ids": ids},
        **WHISPER,
    ),
    "wavlm-script": hub("WavLMModel", {"input_values": (1, 320)}, HIDDEN, **WAVEFORM),
    "dinov2-script": hub("Dinov2Model", pixels(40, 48), HIDDEN, **PATCHES),
    "detr-script": hub(
        "DetrForObjectDetection",
        pixels(64, 96),
        "logits pred_boxes",
        **SEQ2SEQ,
        num_queries=6,
        backbone_config=config("ResNetConfig", **RESIDUAL, out_indices=[4]),
    ),
    "depth-anything-dynamo": hub(
        "DepthAnythingForDepthEstimation",
        pixels(32),
        "predicted_depth",
        patch_size=8,
        reassemble_hidden_size=32,
        neck_hidden_sizes=[8, 8, 16, 16],
        fusion_hidden_size=8,
        head_hidden_size=8,
        backbone_config=config(
            "Dinov2Config",
            **PATCHES | {"num_hidden_layers": 4},
            out_indices=[1, 2, 3, 4],
            reshape_hidden_states=False,
        ),
    ),
    "mobilevit-script": hub(
        "MobileViTForImageClassification",
        pixels(64),
        hidden_sizes=[16, 16, 16],
        neck_hidden_sizes=[8, 8, 16, 16, 24, 24, 32],
        num_attention_heads=2,
        expand_ratio=2.0,
        num_labels=10,
    ),
    "super-resolution-dynamo": Architecture(SuperResolution, {"image": (1, 3, 12, 16)}),
    "shufflenet-script": Architecture(ShuffleNet, {"image": (1, 3, 48, 48)}),
    "vocoder-dynamo": Architecture(Vocoder, {"mel": (1, 10, 14)}),
    "centernet-script": Architecture(CenterNet, {"image": (1, 3, 24, 32)}),
    "classifier-int8-script": Architecture(classifier, {"image": (1, 3, 32, 32)}, quantized=True),
}
HELD_OUT = {
    "mpnet-script": hub("MPNetModel", SENTENCE, HIDDEN, **LANGUAGE),
    "albert-dynamo": hub("AlbertForMaskedLM", SENTENCE, **LANGUAGE, embedding_size=16),
    "bloom-dynamo": hub("BloomForCausalLM", SENTENCE, **DECODER),
    "phi-script": hub("PhiForCausalLM", SENTENCE, **DECODER),
    "marian-dynamo": hub(
        "MarianMTModel",
        SENTENCE | {"decoder_input_ids": ids},
        **SEQ2SEQ | TOKEN_IDS,
        vocab_size=VOCABULARY,
        max_position_embeddings=40,
        use_cache=False,
    ),
    "conformer-script": hub(
        "Wav2Vec2ConformerModel",
        {"input_values": (1, 320)},
        HIDDEN,
        **WAVEFORM,
        conv_depthwise_kernel_size=7,
        max_source_positions=64,
    ),
    "beit-dynamo": hub(
        "BeitForImageClassification",
        pixels(32),
        **PATCHES,
        use_relative_position_bias=True,
        num_labels=10,
    ),
    "poolformer-script": hub(
        "PoolFormerForImageClassification",
        pixels(64),
        depths=[1, 1, 1, 1],
        hidden_sizes=[8, 16, 24, 32],
        num_labels=10,
    ),
    "deeplab-dynamo": hub(
        "MobileNetV2ForSemanticSegmentation",
        pixels(65),
        depth_multiplier=0.25,
        output_stride=8,
        num_labels=5,
    ),
    "style-transfer-script": Architecture(StyleTransfer, {"image": (1, 3, 24, 32)}),
    "pointnet-dynamo": Architecture(PointNet, {"points": (1, 40, 3)}),
    "tagger-script": Architecture(Tagger, {"tokens": ids}),
}
GROUPS = {"development": DEVELOPMENT, "held-out": HELD_OUT}


def randomize(model: nn.Module) -> None:
    """Freshly made layers have zeros and ones, which would hide a mistake in using them."""
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point() or "inv_freq" in name:
            continue
        if tensor.ndim > 1:
            tensor.normal_(std=0.6 if "embed" in name and tensor.ndim == 2 else _fan_in(tensor))
        else:
            is_offset = name.endswith(("bias", "running_mean"))
            tensor.normal_(mean=0 if is_offset else 1, std=0.1)


def _fan_in(weight: torch.Tensor) -> float:
    return 1.1 / weight[0].numel() ** 0.5


def draw(inputs: dict, seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    return {
        name: kind(rng) if callable(kind) else rng.standard_normal(kind, np.float32)
        for name, kind in inputs.items()
    }


def quantize(path: Path, inputs: dict) -> None:
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        feeds = (draw(inputs, seed) for seed in range(10, 18))

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(path, path, Calibration(), per_channel=True)


@torch.no_grad()
def export(name: str, architecture: Architecture, folder: Path) -> None:
    torch.manual_seed(1)
    model = architecture.build().eval()
    randomize(model)
    for seed in (0, 1):
        np.savez(folder / f"feeds-{seed}.npz", **(feed := draw(architecture.inputs, seed)))
    exporter = {"dynamo": False, "opset_version": 17} if name.endswith("-script") else {}
    arguments, path = tuple(map(torch.from_numpy, feed.values())), folder / "model.onnx"
    torch.onnx.export(
        model, arguments, path, input_names=[*feed], external_data=False, verbose=False, **exporter
    )
    if architecture.quantized:
        quantize(path, architecture.inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    options = parser.parse_args()
    for name, architecture in (item for group in options.groups for item in GROUPS[group].items()):
        if not (options.folder / name).exists():
            unfinished = options.folder / ".unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            export(name, architecture, unfinished)
            unfinished.rename(options.folder / name)
            print(name, flush=True)


if __name__ == "__main__":
    main()
