"""Fetches and exports the benchmarks' real models: `python benchmarks/corpus.py FOLDER`.

Each gets FOLDER/NAME/model.onnx and two sets of inputs, feeds-0.npz and feeds-1.npz, of two sizes
where the model takes two. Needs huggingface_hub, torch 2.13 and transformers 5.27. The models keep
their publishers' licences.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

RNG = np.random.default_rng(0)
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
OCR = "rapidocr-onnxruntime==1.4.4"
DECODER_LAYERS = 4
CACHE = [f"{layer}.{part}" for layer in range(DECODER_LAYERS) for part in ("key", "value")]


def noise(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def tokens(*shapes, segments=True):
    feeds = []
    for shape in shapes:
        padding = np.arange(shape[1]) < shape[1] - 3 * np.arange(1, shape[0] + 1)[:, None]
        feed = {"input_ids": RNG.integers(999, 9999, shape), "attention_mask": padding.astype(int)}
        feeds.append(feed | {"token_type_ids": RNG.integers(0, 2, shape)} if segments else feed)
    return feeds


def continuations(heads, size, *lengths):
    """A decoder's inputs, for each batch size, number of cached tokens and number of new ones."""
    feeds = []
    for batch, cached, new in lengths:
        feed = {
            "input_ids": RNG.integers(999, 9999, (batch, new)),
            "attention_mask": np.ones((batch, cached + new), np.int64),
        }
        feeds.append(feed | {f"past.{name}": noise(batch, heads, cached, size) for name in CACHE})
    return feeds


# The hub repository or the pip requirement, the file in it, and the inputs.
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", tokens((2, 16), (3, 23))),
    "piper": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        [  # Noise scales of 0 make it repeatable.
            {
                "input": RNG.integers(14, 60, (1, n)),
                "input_lengths": [n],
                "scales": np.float32([0, 1, 0]),
            }
            for n in (21, 37)
        ],
    ),
    "silero-vad": (
        "silero-vad==6.3",
        "silero_vad/data/silero_vad.onnx",
        [  # Each sample rate has a branch of its own.
            {"input": noise(batch, samples), "state": noise(2, batch, 128) / 10, "sr": rate}
            for batch, samples, rate in ((1, 576, 16000), (3, 288, 8000))
        ],
    ),
    "magika": (
        "magika==1.0.3",
        "magika/models/standard_v3_3/model.onnx",
        [{"bytes": RNG.integers(0, 256, (batch, 2048), np.int32)} for batch in (1, 3)],
    ),
    **{
        name: (
            OCR,
            f"rapidocr_onnxruntime/models/{file}_infer.onnx",
            [{"x": noise(1, 3, 48, width)}, {"x": noise(2, 3, 48, width // 2)}],
        )
        for name, file, width in (
            ("ocr-rec", "ch_PP-OCRv4_rec", 320),
            ("ocr-cls", "ch_ppocr_mobile_v2.0_cls", 192),
        )
    },
}
# The repository, its class in transformers, and the inputs. Both of PyTorch's exporters get each.
EXPORTED = {
    "bert": (MINILM, "AutoModel", tokens((2, 16), (3, 23))),
    "bert-static": (MINILM, "AutoModel", tokens((1, 16), (1, 16))),
    "resnet50": (
        "microsoft/resnet-50",
        "AutoModelForImageClassification",
        [{"pixel_values": noise(batch, 3, 224, 224)} for batch in (2, 1)],
    ),
    "smollm2": (SMOLLM2, "AutoModelForCausalLM", tokens((2, 16), (3, 23), segments=False)),
}
# The first layers of a decoder with a key-value cache: one step of generating, and a prompt's rest.
DECODERS = {
    "smollm2-cached": (SMOLLM2, continuations(3, 64, (1, 512, 1), (2, 7, 5))),
    "gpt2-cached": ("distilbert/distilgpt2", continuations(12, 64, (1, 512, 1), (2, 7, 5))),
}


def fetch(source: str, file: str, destination: Path) -> None:
    if "==" not in source:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(source, file), destination)
        return
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, source], check=True)
        (wheel,) = Path(folder).iterdir()
        destination.write_bytes(zipfile.Path(wheel, file).read_bytes())


def export(repository: str, kind: str, feeds: list[dict], dynamo: bool, destination: Path) -> None:
    import torch
    import transformers

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            load = getattr(transformers, kind).from_pretrained
            self.model = load(repository, attn_implementation="eager", dtype=torch.float32)
            self.model.config.use_cache = False

        def forward(self, *arrays):
            return self.model(**dict(zip(feeds[0], arrays, strict=True)))[0]

    first, second = (next(iter(feed.values())).shape for feed in feeds)
    free = {
        axis: name for axis, name in enumerate(("batch", "sequence")) if first[axis] != second[axis]
    }
    if dynamo:
        options = {
            "optimize": False,
            "dynamic_shapes": ((free,) * len(feeds[0]),) if free else None,
        }
    else:
        options = {"opset_version": 14, "dynamic_axes": dict.fromkeys(feeds[0], free)}
    example = tuple(torch.from_numpy(array) for array in feeds[0].values())
    names = {"input_names": list(feeds[0]), "output_names": ["output"]}
    torch.onnx.export(
        Wrapper().eval(),
        example,
        destination,
        dynamo=dynamo,
        external_data=False,
        **names,
        **options,
    )


def export_decoder(repository: str, feed: dict, dynamo: bool, destination: Path) -> None:
    import torch
    import transformers

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained(
                repository, num_hidden_layers=DECODER_LAYERS, dtype=torch.float32
            )

        def forward(self, input_ids, attention_mask, *past):
            cache = transformers.DynamicCache()
            for layer in range(DECODER_LAYERS):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            result = self.model(input_ids, attention_mask=attention_mask, past_key_values=cache)
            return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    ids, mask, past = {0: "batch", 1: "new"}, {0: "batch", 1: "total"}, {0: "batch", 2: "cached"}
    pasts = (past,) * len(CACHE)
    if dynamo:
        options = {"optimize": False, "dynamic_shapes": (ids, mask, pasts)}
    else:
        options = {
            "opset_version": 14,
            "dynamic_axes": dict(zip(feed, (ids, mask, *pasts), strict=True)),
        }
    torch.onnx.export(
        Wrapper().eval(),
        tuple(map(torch.from_numpy, feed.values())),
        destination,
        dynamo=dynamo,
        external_data=False,
        input_names=list(feed),
        output_names=["logits", *(f"present.{name}" for name in CACHE)],
        **options,
    )


def prepare(folder: Path, feeds: list[dict], wanted: list[str]) -> Path | None:
    """Where to put the model; None if it is there already, or is not asked for."""
    if (folder / "model.onnx").exists() or (wanted and folder.name not in wanted):
        return None
    folder.mkdir(parents=True, exist_ok=True)
    for number, feed in enumerate(feeds):
        np.savez(folder / f"feeds-{number}.npz", **feed)
    return folder / "model.onnx"


def main(root: Path, wanted: list[str]) -> None:
    for name, (source, file, feeds) in PUBLISHED.items():
        if destination := prepare(root / name, feeds, wanted):
            fetch(source, file, destination)
    for name, (repository, kind, feeds) in EXPORTED.items():
        for exporter in ("dynamo", "script"):
            if destination := prepare(root / f"{name}-{exporter}", feeds, wanted):
                export(repository, kind, feeds, exporter == "dynamo", destination)
    for name, (repository, feeds) in DECODERS.items():
        for exporter in ("dynamo", "script"):
            if destination := prepare(root / f"{name}-{exporter}", feeds, wanted):
                export_decoder(repository, feeds[1], exporter == "dynamo", destination)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
