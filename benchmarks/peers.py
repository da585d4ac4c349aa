"""Nodes, CPU time and peak memory beside other simplifiers: `python benchmarks/peers.py CORPUS`.

CORPUS comes from corpus.py. Needs Linux, onnxruntime, onnxslim, onnxsim and onnxoptimizer. Each
tool goes from file to file with its defaults, in a process of its own, so imports count. A result
is right if its outputs on both feeds are within 1e-4 of the original's largest magnitude.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
PEERS = {
    "onnxscript": "import onnx_ir, onnxscript.optimizer as tool;"
    "onnx_ir.save(tool.optimize(onnx_ir.load(source)), result)",
    "onnxslim": "import onnx, onnxslim; onnx.save(onnxslim.slim(source), result)",
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(source)[0], result)",
    "onnxoptimizer": "import onnx, onnxoptimizer as tool;"
    "onnx.save(tool.optimize(onnx.load(source)), result)",
}
OURS = "onnx-rules"


@dataclass
class Outcome:
    seconds: float
    megabytes: int
    nodes: int | None  # None if the tool failed or its result is wrong

    def __str__(self) -> str:
        return f"{self.nodes or 'fails'}, {self.seconds:.1f} s, {self.megabytes} MB"


def command(tool: str, source: Path, result: Path) -> list[str]:
    if tool == OURS:
        rewrite = str(Path(sys.executable).with_name("rewrite"))
        return [rewrite, str(source), "-o", str(result), "-r", "simplify", "-r", "fuse"]
    return [
        sys.executable,
        "-c",
        f"source, result = {str(source)!r}, {str(result)!r};{PEERS[tool]}",
    ]


def inspect(path: Path, folder: Path, expected: Path) -> None:
    """Print the node count if the outputs are as expected. The first call sets what is expected."""
    import numpy as np

    from onnx_rules import storage
    from onnx_rules.backends.runtime import Provider
    from onnx_rules.graph.traversal import count_operators, model_nodes

    session = Provider.open("cpu").session(path)
    outputs = [
        y for feed in sorted(folder.glob("feeds-*.npz")) for y in session.run(dict(np.load(feed)))
    ]
    if not expected.exists():
        np.savez(expected, *outputs)
    for got, wanted in zip(outputs, np.load(expected).values(), strict=True):
        assert got.shape == wanted.shape
        assert np.abs(got - wanted).max() <= 1e-4 * (np.abs(wanted).max() or 1)
    print(count_operators(model_nodes(storage.load(path).model)).total())


def node_count(path: Path, folder: Path, expected: Path) -> int | None:
    # A child inherits its parent's peak memory, so this process must never load a model.
    arguments = [sys.executable, __file__, "--inspect", str(path), str(folder), str(expected)]
    done = subprocess.run(arguments, capture_output=True, text=True)
    return None if done.returncode else json.loads(done.stdout)


def timed(tool: str, folder: Path, result: Path) -> tuple[bool, float, int]:
    """Whether it ended well, its CPU seconds and its peak megabytes."""
    result.unlink(missing_ok=True)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen(command(tool, folder / "model.onnx", result), **quiet)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    megabytes = round(usage.ru_maxrss * 1024 / 1e6)
    return not child.returncode, usage.ru_utime + usage.ru_stime, megabytes


def measure(tool: str, folder: Path, scratch: Path) -> Outcome:
    result = scratch / "result.onnx"
    ended_well, seconds, megabytes = timed(tool, folder, result)
    nodes = node_count(result, folder, scratch / "expected.npz") if ended_well else None
    return Outcome(seconds, megabytes, nodes)


def race(peer: str, folders: list[Path]) -> None:
    seconds = dict.fromkeys((OURS, peer), 0.0)
    with tempfile.TemporaryDirectory() as scratch:
        for folder, tool in itertools.product(folders, seconds):
            seconds[tool] += timed(tool, folder, Path(scratch, "result.onnx"))[1]
    show_times(seconds, peer)


def show_times(seconds: dict[str, float], peer: str) -> None:
    ours, theirs = seconds[OURS], seconds[peer]
    print(f"CPU: {ours:.0f} s against {theirs:.0f} s for {peer}: {theirs / ours:.1f}x", flush=True)


def main(corpus: Path, names: list[str], repeats: int) -> None:
    tools = [OURS, *PEERS]
    names = names or sorted(path.parent.name for path in corpus.glob("*/model.onnx"))
    print("| Model | MB | Nodes |", " | ".join(tools), "|\n" + "|---" * (3 + len(tools)) + "|")
    rows = []
    for name in names:
        source = corpus / name / "model.onnx"
        with tempfile.TemporaryDirectory() as scratch:
            nodes = node_count(source, source.parent, Path(scratch, "expected.npz"))
            rows.append({tool: measure(tool, source.parent, Path(scratch)) for tool in tools})
        cells = [name, round(source.stat().st_size / 1e6), nodes, *rows[-1].values()]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    seconds = {tool: sum(row[tool].seconds for row in rows) for tool in tools}
    best = sum(min(row[peer].nodes or sys.maxsize for peer in PEERS) for row in rows)
    ours = sum(row[OURS].nodes or sys.maxsize for row in rows)
    print(
        f"\nnodes: {ours}, {ours / best:.2f} of the {best} that the best peer leaves on each model"
    )
    for peer in PEERS:
        show_times(seconds, peer)
    for _ in range(repeats):
        race(min(PEERS, key=seconds.__getitem__), [corpus / name for name in names])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inspect"]:
        inspect(*map(Path, sys.argv[2:]))
    else:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("corpus", type=Path)
        parser.add_argument("names", nargs="*")
        parser.add_argument("--repeats", type=int, default=2, help="more runs of the fastest peer")
        main(**vars(parser.parse_args()))
