"""The files of `--emit`, loaded in a fresh process and fed as their description says."""

import json
import subprocess
import sys

import numpy as np
import pytest
from back_ends import installed_targets, interpreter_of
from support import model, random_feed, run

import onnx_rules

TEXT = """g (float[1,2,4,6] image, float[1,3,1,1] shift) => (float[1,3,4,6] y)
    <float[3,2,1,1] w = {0.5, -1, 2, 0.25, -0.75, 1.5}> {
    a = Conv<kernel_shape = [1, 1]>(image, w) b = Add(a, shift) y = Tanh(b) }"""
PROGRAM = """
import json, numpy as np
described, given = json.load(open("interface.json")), np.load("../feed.npz")
feed = {{t["name"]: given[t["onnx_name"]].astype(t["type"]).reshape(t["shape"]) for t in described["inputs"]}}
[output] = described["outputs"]
{}
np.save("../y.npy", np.moveaxis(y, -1, 1) if output["layout"] == "channels last" else y)
"""
# Each sets `y`. RKNN's simulator loads no file, and an engine runs only on a GPU.
LOADERS = {
    "ncnn": """
import ncnn
net = ncnn.Net()
net.opt.use_fp16_storage = net.opt.use_bf16_storage = False
net.load_param("model.ncnn.param"), net.load_model("model.ncnn.bin")
with net.create_extractor() as extractor:
    for name, x in feed.items(): extractor.input(name, ncnn.Mat(x).clone())
    y = np.array(extractor.extract(output["name"])[1])""",
    "tvm": """
import tvm
from tvm import relax
main = relax.VirtualMachine(tvm.runtime.load_module("model.so"), tvm.cpu())["main"]
y = main(*map(tvm.runtime.tensor, feed.values())).numpy()""",
    "qnn": """
import onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
options, devices = ort.SessionOptions(), [d for d in ort.get_ep_devices() if d.ep_name == qnn.EP_NAME]
options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "57"})
[y] = ort.InferenceSession("model_ctx.onnx", options).run(None, feed)""",
    "litert": """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter("model.tflite")
interpreter.allocate_tensors()
for t in described["inputs"]:
    interpreter.set_tensor(interpreter.get_input_details()[t["position"]]["index"], feed[t["name"]])
interpreter.invoke()
y = interpreter.get_tensor(interpreter.get_output_details()[output["position"]]["index"])""",
}
UNLOADABLE = {"rknn": ("model.rknn", b"RKNN"), "tensorrt-rtx": ("model.engine", b"trt")}


@pytest.mark.parametrize("name", sorted(installed_targets().keys() & (LOADERS | UNLOADABLE).keys()))
def test_the_emitted_files_give_the_outputs_of_the_original(name, tmp_path):
    original, folder, python = model(TEXT, 17), tmp_path / "built", interpreter_of(name)
    onnx_rules.rewrite(original, target=name, runner_python=python, emit=folder)
    described = json.loads((folder / "interface.json").read_text())
    assert [tensor["onnx_name"] for tensor in described["inputs"]] == ["image", "shift"]
    if name in UNLOADABLE:
        file, mark = UNLOADABLE[name]
        assert described["files"] == [file] and mark in (folder / file).read_bytes()[:16]
        return
    np.savez(tmp_path / "feed.npz", **(feed := random_feed(original, seed=3)))
    program = PROGRAM.format(LOADERS[name])
    subprocess.run([python or sys.executable, "-c", program], cwd=folder, check=True)
    [expected] = run(original, feed)
    actual = np.load(tmp_path / "y.npy").reshape(expected.shape)
    np.testing.assert_allclose(actual, expected, atol=1e-2 if name == "qnn" else 1e-5)
