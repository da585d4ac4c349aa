"""The recipes for preprocessing and for chains, on PyTorch's exports and held to PyTorch."""

import re
import shlex

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from manual import ROOT
from support import op_types, run

from onnx_rules.cli import cli


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def follow(heading):
    """Run the command of that section, and give the model that it writes."""
    page = (ROOT / "docs/recipes.md").read_text(encoding="utf-8")
    command = re.search(rf"^## {heading}\n.*?```sh\n(.*?)```", page, re.S | re.M)[1]
    words = shlex.split(command.replace("\\\n", ""))[1:]
    result = CliRunner().invoke(cli, [*words, "--verify"], catch_exceptions=False)
    assert result.exit_code == 0 and "  verified: " in result.output, result.output
    path = words[words.index("-o") + 1]
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def export(module, shape, path, ends, **options):
    names = {"input_names": ends[:1], "output_names": ends[1:]}
    torch.onnx.export(module.eval(), (torch.randn(shape),), path, verbose=False, **names, **options)


def backbone(padding=1):
    norm = torch.nn.BatchNorm2d(6)
    for values in (norm.running_mean, norm.running_var):
        values.uniform_(0.5, 2)
    return torch.nn.Sequential(torch.nn.Conv2d(3, 6, 3, 2, padding), norm, torch.nn.SiLU())


@pytest.mark.parametrize(("dynamo", "padding", "shift"), [(True, 1, ["Add"]), (False, 0, [])])
def test_preprocessing_in_front(dynamo, padding, shift):
    module = backbone(padding)
    export(module, (1, 3, 8, 8), "detector.onnx", ["images", "detections"], dynamo=dynamo)
    result = follow("Put preprocessing in front")
    kinds = op_types(result)
    assert kinds[: kinds.index("Conv")] == ["Cast", "Resize", "Transpose", *shift]
    frame = torch.randint(0, 256, (1, 21, 13, 3), dtype=torch.uint8)
    rgb = frame.permute(0, 3, 1, 2).flip(1).float()
    small = torch.nn.functional.interpolate(rgb, (8, 8), mode="bilinear") / 255
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = module((small - mean) / deviation).detach().numpy()
    np.testing.assert_allclose(run(result, {"frame": frame.numpy()})[0], expected, atol=1e-5)


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(96, 5)

    def forward(self, features):
        return self.linear(features.reshape(1, 96)).softmax(-1)


def test_two_models_chained():
    """The backbone takes any batch and has external data. The head has batch 1 and opset 11."""
    first, second = backbone(), Head()
    free = {"dynamo": True, "dynamic_shapes": ({0: "batch"},)}
    export(first, (2, 3, 8, 8), "backbone.onnx", ["images", "features"], **free)
    export(second, (1, 6, 4, 4), "head.onnx", ["input", "output"], dynamo=False, opset_version=11)
    result = follow("Chain two models")
    images = torch.randn(3, 3, 8, 8)
    expected = torch.cat([second(first(image[None])) for image in images]).detach().numpy()
    np.testing.assert_allclose(run(result, {"images": images.numpy()})[0], expected, atol=1e-5)
