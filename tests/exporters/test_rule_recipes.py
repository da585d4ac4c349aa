"""The recipes that need rules, on both of PyTorch's exporters and held to PyTorch."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from manual import ROOT, samples, write_files
from support import op_types, operators, run
from torch import nn

import onnx_rules
from onnx_rules.cli import cli

PAGE = ROOT / "docs/recipes.md"
both_exporters = pytest.mark.parametrize("dynamo", [True, False])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.act = nn.Conv2d(4, 4, 3, padding=1), nn.ReLU()

    def forward(self, x):
        return x + self.act(self.conv(x)) * 0.5


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Sequential(nn.Conv2d(8, 5, 1), nn.ReLU(), nn.AvgPool2d(2))

    def forward(self, images):
        features = x = self.stem(images)
        for block in self.blocks:
            x = block(x)
        return self.head(torch.cat([x, features], 1)), features


class Attention(nn.Module):
    def __init__(self, fused, masked):
        super().__init__()
        self.qkv, self.fused, self.masked = nn.Linear(12, 36), fused, masked

    def forward(self, x, mask):
        q, k, v = self.qkv(x).unflatten(-1, (3, 3, 4)).permute(2, 0, 3, 1, 4).unbind()
        if self.fused:
            allowed = mask == 0 if self.masked else None
            return nn.functional.scaled_dot_product_attention(q, k, v, allowed) + mask.max()
        scores = q @ k.transpose(2, 3) / 2
        return (scores + mask if self.masked else scores).softmax(-1) @ v + mask.max()


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(PAGE, tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def net(dynamo):
    module, images = Net().eval(), torch.randn(1, 3, 10, 10)
    names = {"input_names": ["images"], "output_names": ["scores", "features"]}
    torch.onnx.export(module, (images,), "net.onnx", dynamo=dynamo, verbose=False, **names)
    return module, images


def written(name):
    """Run the command of the page that writes this file."""
    lines = "".join(samples(PAGE, "sh")).splitlines()
    (command,) = (line for line in lines if f"-o {name}" in line)
    result = CliRunner().invoke(cli, shlex.split(command)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    onnx.checker.check_model(name, full_check=True)
    return onnx.load(name)


def assert_computes(proto, module, images, atol=1e-5):
    for got, wanted in zip(run(proto, {"images": images.numpy()}), module(images), strict=True):
        np.testing.assert_allclose(got, wanted.detach(), atol=atol)


@both_exporters
def test_quantize_pairs_from_a_table(net):
    module, images = net
    result, table = written("quantized.onnx"), json.loads(Path("ranges.json").read_text())

    def rounded(x, name):
        low, high = table[name]
        scale = (high - low) / 255
        return torch.fake_quantize_per_tensor_affine(x, scale, round(-low / scale), 0, 255)

    module.stem.register_forward_pre_hook(lambda _, given: rounded(given[0], "images"))
    module.stem.register_forward_hook(lambda _, given, y: rounded(y, "features"))
    assert operators(result)["QuantizeLinear"] == operators(result)["DequantizeLinear"] == 2
    assert_computes(result, module, images)


@both_exporters
def test_a_change_only_inside_one_module(net):
    module, images = net
    mixed = written("mixed.onnx")
    types = {tensor.name: tensor.data_type for tensor in mixed.graph.initializer}
    assert types["head.0.weight"] == onnx.TensorProto.FLOAT
    assert types["blocks.0.conv.weight"] == onnx.TensorProto.FLOAT16
    assert_computes(mixed, module, images, atol=1e-2)
    module.head[1] = nn.LeakyReLU(0.1)
    assert_computes(written("leaky_head.onnx"), module, images)


@both_exporters
def test_each_instance_as_a_plug_in(net):
    result = written("plugins.onnx")
    calls = [node.input[1:] for node in result.graph.node if node.op_type == "Block"]
    assert calls == [[f"blocks.{n}.conv.weight", f"blocks.{n}.conv.bias"] for n in (0, 1)]
    assert operators(result)["Conv"] == 2
    meaning = "my.plugins.Block(x, w, b) => x + Relu(Conv(x, w, b, pads=[1, 1, 1, 1])) * 0.5"
    assert_computes(onnx_rules.rewrite(result, onnx_rules.parse(meaning)), *net)


@both_exporters
def test_channels_last_with_transposes_only_at_the_ends(net):
    result = written("nhwc.onnx")
    ends = {value.name for value in (*result.graph.input, *result.graph.output)}
    transposes = [node for node in result.graph.node if node.op_type == "Transpose"]
    assert len(transposes) == 3 and all(ends & {*n.input, *n.output} for n in transposes)
    assert {n.op_type for n in result.graph.node if n.domain} == {"Conv", "MaxPool", "AveragePool"}
    meaning = """include "nhwc.rule"
npu.Conv(x, w, b, **rest) => last(Conv(first(x), w, b, **rest))
npu.MaxPool(x, **rest) => last(MaxPool(first(x), **rest))
npu.AveragePool(x, **rest) => last(AveragePool(first(x), **rest))"""
    restored = onnx_rules.rewrite(result, onnx_rules.parse(meaning), skip="channels_last")
    assert_computes(restored, *net)


@both_exporters
@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("fused", [True, False])
def test_attention_head_by_head(dynamo, fused, masked):
    module, x = Attention(fused, masked).eval(), torch.randn(2, 5, 12)
    mask = torch.zeros(2, 1, 1, 5)
    mask[0, ..., 3:] = -1e9
    options = {"input_names": ["x", "mask"], "opset_version": 18, "verbose": False}
    torch.onnx.export(module, (x, mask), "transformer.onnx", dynamo=dynamo, **options)
    result = written("heads.onnx")
    assert op_types(result).count("Softmax") == 3
    (got,) = run(result, {"x": x.numpy(), "mask": mask.numpy()})
    np.testing.assert_allclose(got, module(x, mask).detach(), atol=1e-5)
