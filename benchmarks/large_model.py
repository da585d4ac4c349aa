"""Peak memory of lowering Softmax in a large model, beside loading and saving it with onnx.

    python benchmarks/large_model.py [--gigabytes 3] [--folder DIR]

Needs Linux, three times the model's size on disk, and memory for onnx to hold the model.
"""

import argparse
import filecmp
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

WIDTH = 4096
LAYER_BYTES = WIDTH * WIDTH * 4
LIMIT_MB = 400
PEER = (
    "import onnx, sys; onnx.save(onnx.load(sys.argv[1]), sys.argv[2],"
    " save_as_external_data=True, location='peer.data')"
)


def build(path, layers):
    """MatMul and Softmax, `layers` times, with the weights in one data file."""
    import numpy as np
    import onnx

    body = "\n".join(f"h{i} = MatMul(x{i}, w{i}) x{i + 1} = Softmax(h{i})" for i in range(layers))
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 18]>'
        f"large (float[1,{WIDTH}] x0) => (float[1,{WIDTH}] x{layers}) {{ {body} }}"
    )
    rng = np.random.default_rng(0)
    with open(f"{path}.data", "wb") as data:
        for i in range(layers):
            weight = model.graph.initializer.add(
                name=f"w{i}", data_type=1, dims=[WIDTH, WIDTH], data_location="EXTERNAL"
            )
            entries = {
                "location": f"{path.name}.data",
                "offset": data.tell(),
                "length": LAYER_BYTES,
            }
            for key, value in entries.items():
                weight.external_data.add(key=key, value=str(value))
            rng.random((WIDTH, WIDTH), dtype=np.float32).tofile(data)
    path.write_bytes(model.SerializeToString())


def peak_mb(label, command):
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit(f"{label} failed")
    peak = usage.ru_maxrss * 1024 / 1e6
    print(
        f"{label}: peak {peak:.0f} MB, {usage.ru_utime + usage.ru_stime:.1f} s of CPU", flush=True
    )
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3)
    parser.add_argument("--folder", help="where the scratch files go")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        source, ours, peer = (Path(folder, f"{name}.onnx") for name in ("in", "ours", "peer"))
        layers = max(1, round(args.gigabytes * 1e9 / LAYER_BYTES))
        # Apart, since a child's peak memory starts from its parent's.
        builder = multiprocessing.Process(target=build, args=(source, layers))
        builder.start()
        builder.join()
        print(f"model: {layers * LAYER_BYTES / 1e9:.2f} GB of external data", flush=True)
        rewrite = Path(sys.executable).with_name("rewrite")
        peak = peak_mb("rewrite", [rewrite, source, "-o", ours, "-r", "lower/softmax"])
        if not filecmp.cmp(f"{source}.data", f"{ours}.data", shallow=False):
            sys.exit("the weights have changed")
        peer_peak = peak_mb("onnx.load and onnx.save", [sys.executable, "-c", PEER, source, peer])
    print(f"memory ratio: {peak / peer_peak:.3f}")
    if peak > LIMIT_MB:
        sys.exit(f"the peak is above {LIMIT_MB} MB")


if __name__ == "__main__":
    main()
