"""Which real models run right on which back ends: `python benchmarks/backends.py CORPUS`.

CORPUS comes from corpus.py. Needs onnxsim and the extras of the back ends; `opencv` is the version
that is installed. Each model is tried as it is, after onnxsim and after `rewrite --target`, both
with its input shapes pinned. It runs right if, on inputs that `rewrite` has not seen, its outputs
are within 2e-3 of the largest magnitudes that the original gives on onnxruntime.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from onnx_rules.backends.runtime import CannotRun, Provider
from onnx_rules.harness.tolerance import BACK_END
from onnx_rules.loading.target_names import open_target

MODELS = "ocr-cls ocr-rec magika silero-vad minilm bert-dynamo resnet50-dynamo piper".split()
BACK_ENDS = "tract opencv openvino ncnn".split()
SECONDS = 600
ONNXSIM = """import ast, sys, onnx, onnxsim
source, result, shapes = sys.argv[1:]
onnx.save(onnxsim.simplify(source, overwrite_input_shapes=ast.literal_eval(shapes))[0], result)"""


def sample_of(folder: Path) -> dict[str, np.ndarray]:
    """With a batch of 1, as ncnn has no other."""
    feed = dict(np.load(folder / "feeds-0.npz"))
    is_batched = feed.keys() & {"input_ids", "pixel_values"}
    return {name: array[:1] if is_batched else array for name, array in feed.items()}


def rewrite(source: Path, result: Path, back_end: str, sample: dict[str, np.ndarray]) -> bool:
    """A scalar input is a setting, such as a sample rate, and is frozen."""
    np.savez(inputs := result.with_suffix(".npz"), **sample)
    flags = [
        f"--shape={name}={','.join(map(str, x.shape))}" if x.ndim else f"--freeze={name}={x}"
        for name, x in sample.items()
    ]
    command = [Path(sys.executable).with_name("rewrite"), source, "-o", result, *flags]
    command += ["--target", back_end, "--inputs", inputs]
    return not subprocess.run(command, capture_output=True).returncode


def runs_right(runner, path: Path, feed: dict[str, np.ndarray], expected: list) -> bool:
    if not path.exists():
        return False
    graph = onnx.load(path, load_external_data=False).graph
    given = {value.name: feed[value.name] for value in graph.input if value.name in feed}
    try:
        actual = runner.run(path, given, SECONDS)
    except CannotRun:
        return False
    names = [value.name for value in graph.output]
    return not BACK_END.with_share(2e-3).first_difference(names, expected, actual)


def row(folder: Path, targets: dict, scratch: Path, tally: Counter) -> list[str]:
    sample = sample_of(folder)
    unseen = {name: np.flip(x, -1).copy() if x.size > 3 else x for name, x in sample.items()}
    (scratch / "original").mkdir()  # a runner may take a model's whole folder
    (source := scratch / "original" / "model.onnx").symlink_to((folder / "model.onnx").resolve())
    expected = Provider.open("cpu").session(source).run(unseen)
    shapes = {name: list(x.shape) for name, x in sample.items() if x.ndim}
    simplified = Path(tempfile.mkdtemp(dir=scratch), "model.onnx")
    onnxsim = [sys.executable, "-c", ONNXSIM, source, simplified, repr(shapes)]
    subprocess.run(onnxsim, capture_output=True)
    cells = []
    for name, target in targets.items():
        ours, started = Path(tempfile.mkdtemp(dir=scratch), "model.onnx"), time.monotonic()
        written = rewrite(folder / "model.onnx", ours, name, sample)
        seconds = time.monotonic() - started
        paths = {"original": source, "onnxsim": simplified, "rewrite": ours}
        right = {k: runs_right(target.runner, path, unseen, expected) for k, path in paths.items()}
        tally.update(tool for tool in right if right[tool])
        tally["written, yet wrong"] += written and not right["rewrite"]
        cells.append(f"{' '.join('✗✓'[ok] for ok in right.values())} {seconds:.0f} s")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--back-ends", nargs="+", default=BACK_ENDS)
    options, tally = parser.parse_args(), Counter()
    targets = {name: open_target(name) for name in options.back_ends}
    if missing := [target.notice for target in targets.values() if target.runner is None]:
        sys.exit(missing[0])
    titles = (f"{name} {target.runner.version}" for name, target in targets.items())
    print(f"| Model | {' | '.join(titles)} |\n|---|{'---|' * len(targets)}")
    for model in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            cells = row(options.corpus / model, targets, Path(scratch), tally)
        print(f"| {model} | {' | '.join(cells)} |", flush=True)
    print(f"\nOf {len(options.models) * len(targets)}: {dict(tally)}")


if __name__ == "__main__":
    main()
