"""Which models run right on which back ends: `python benchmarks/backends.py FOLDER`.

FOLDER comes from architectures.py or corpus.py. Needs onnxsim and the back ends; `opencv` is the
version that is installed. Each model is tried as it is, after onnxsim and after `rewrite --target`,
both with its input shapes pinned. It runs right if, on inputs that `rewrite` has not seen, each
output is within 2e-3 of the largest magnitude that the original gives on onnxruntime; within 2e-2
on a back end that computes in float16, and within 5e-2 for a quantized model. On QNN no node may
fall back to the CPU. After a back end that only compiles, onnxruntime gives the values.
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

from onnx_rules.backends.runners import RunnerSettings
from onnx_rules.backends.runtime import CannotRun, Provider
from onnx_rules.loading.target_names import open_target

BACK_ENDS = "tract opencv openvino ncnn rknn qnn litert tvm tensorrt-rtx".split()
TOOLS = ["original", "onnxsim", "rewrite"]
SECONDS, QUANTIZED_SHARE = 600, 5e-2
ONNXSIM = """import ast, sys, onnx, onnxsim
source, result, shapes = sys.argv[1:]
onnx.save(onnxsim.simplify(source, overwrite_input_shapes=ast.literal_eval(shapes))[0], result)"""


class Subject:
    """A model, the sample that `rewrite` sees, and the inputs that it is judged on."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.source, self._scratch = (folder / "model.onnx").resolve(), scratch
        graph = onnx.load(self.source, load_external_data=False).graph
        self.is_quantized = any(node.op_type == "QuantizeLinear" for node in graph.node)
        self.sample, self.unseen = (dict(np.load(folder / f"feeds-{n}.npz")) for n in (0, 1))
        sizes = (size for value in graph.input for size in value.type.tensor_type.shape.dim)
        self.shapes = {}
        if not all(size.dim_value > 0 for size in sizes):
            if self.sample.keys() & {"input_ids", "pixel_values"}:  # ncnn has no other batch size
                self.sample = {name: array[:1] for name, array in self.sample.items()}
            self.shapes = {name: list(x.shape) for name, x in self.sample.items() if x.ndim}
            self.unseen = {
                name: np.flip(x, -1).copy() if x.size > 3 else x for name, x in self.sample.items()
            }
        self.expected = Provider.open("cpu").session(self.source).run(self.unseen)

    def new_path(self) -> Path:
        """In a folder of its own, as a runner may take a model's whole folder."""
        return Path(tempfile.mkdtemp(dir=self._scratch), "model.onnx")

    def original(self) -> Path:
        (path := self.new_path()).symlink_to(self.source)
        return path

    def onnxsim(self) -> Path:
        command = [sys.executable, "-c", ONNXSIM, self.source, path := self.new_path()]
        subprocess.run([*command, repr(self.shapes)], capture_output=True)
        return path

    def rewrite(self, back_end: str, python: str | None) -> Path:
        """A scalar input is a setting, such as a sample rate, and is frozen."""
        np.savez(inputs := self._scratch / "sample.npz", **self.sample)
        command = [Path(sys.executable).with_name("rewrite"), self.source, "--inputs", inputs]
        command += ["-o", path := self.new_path(), "--target", back_end]
        command += [f"--shape={k}={','.join(map(str, sizes))}" for k, sizes in self.shapes.items()]
        command += [f"--freeze={name}={x}" for name, x in self.sample.items() if not x.ndim]
        command += ["--runner-python", python] if python else []
        command += ["--no-fallback"] if back_end == "qnn" else []
        command += [f"--tolerance={QUANTIZED_SHARE}"] if self.is_quantized else []
        subprocess.run(command, capture_output=True)
        return path

    def runs_right(self, target, path: Path) -> bool:
        if not path.exists():
            return False
        inputs = onnx.load(path, load_external_data=False).graph.input
        feed = {v.name: self.unseen[v.name] for v in inputs if v.name in self.unseen}
        try:
            outputs, on_cpu = target.runner.run(path, feed, SECONDS)
            outputs = Provider.open("cpu").session(path).run(feed) if outputs is None else outputs
        except CannotRun:
            return False
        share = 2e-2 if target.runner.description.precision == "float16" else 2e-3
        share = QUANTIZED_SHARE if self.is_quantized else share
        return not (on_cpu and target.name == "qnn") and agree(outputs, self.expected, share)


def agree(actual: list, expected: list, share: float) -> bool:
    return [np.size(x) for x in actual] == [np.size(x) for x in expected] and all(
        np.abs(np.ravel(got) - want.ravel().astype(float)).max() <= share * np.abs(want).max()
        for got, want in zip(actual, expected, strict=True)
    )


def row(subject: Subject, targets: dict, options: argparse.Namespace, tally: Counter) -> list[str]:
    paths = {tool: getattr(subject, tool)() for tool in options.tools if tool != "rewrite"}
    cells = []
    for name, target in targets.items():
        took = ""
        if "rewrite" in options.tools:
            started = time.monotonic()
            paths["rewrite"] = subject.rewrite(name, dict(options.python).get(name))
            took = f" {time.monotonic() - started:.0f} s"
        right = {tool: subject.runs_right(target, path) for tool, path in paths.items()}
        tally.update((name, tool) for tool in right if right[tool])
        if took and paths["rewrite"].exists() and not right["rewrite"]:
            tally[name, "written, yet wrong"] += 1
            took += " WRONG"
        cells.append(" ".join("✓" if is_right else "✗" for is_right in right.values()) + took)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", help="by default, all in the folder")
    parser.add_argument("--back-ends", nargs="+", default=BACK_ENDS)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument(
        "--python",
        nargs=2,
        action="append",
        default=[],
        metavar=("BACK_END", "PATH"),
        help="the interpreter that has this back end",
    )
    options, tally = parser.parse_args(), Counter()
    targets = {
        name: open_target(name, settings=RunnerSettings(dict(options.python).get(name)))
        for name in options.back_ends
    }
    if missing := [target.notice for target in targets.values() if target.runner is None]:
        sys.exit(missing[0])
    titles = (f"{name} {target.runner.description.version}" for name, target in targets.items())
    print(f"| Model | {' | '.join(titles)} |\n|---|{'---|' * len(targets)}")
    models = options.models or sorted(p.parent.name for p in options.folder.glob("*/model.onnx"))
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            cells = row(Subject(options.folder / model, Path(scratch)), targets, options, tally)
        print(f"| {model} | {' | '.join(cells)} |", flush=True)
    for count in (*options.tools, "written, yet wrong"):
        counts = " | ".join(str(tally[name, count]) for name in targets)
        print(f"| Of {len(models)}: {count} | {counts} |")


if __name__ == "__main__":
    main()
