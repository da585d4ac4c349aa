"""Inside PyTorch's exporter and onnxsim. `.ci/run` installs both and runs these; `make test` does not."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxsim
import pytest
import torch
from onnx_ir.passes import common
from support import assert_equivalent, operators, run

import onnx_rules


@pytest.fixture
def module():
    torch.manual_seed(0)
    norm = torch.nn.BatchNorm2d(4)
    for values in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
        values.uniform_(0.5, 2)
    layers = [torch.nn.Conv2d(3, 4, 3), norm, torch.nn.GELU(), torch.nn.Flatten()]
    layers += [torch.nn.Linear(144, 5), torch.nn.LayerNorm(5), torch.nn.LogSoftmax(-1)]
    return torch.nn.Sequential(*layers).eval()


def export(module):
    example = torch.randn(2, 3, 8, 8)
    options = {"dynamic_shapes": ({0: "batch"},), "input_names": ["x"], "optimize": False}
    return torch.onnx.export(module, (example,), dynamo=True, verbose=False, **options)


@pytest.mark.parametrize(
    ("options", "gone"),
    [
        ({"rules": ["simplify", "fuse"], "verify": True}, {"BatchNormalization"}),
        ({"without": ["LogSoftmax", "Gelu"]}, {"LogSoftmax", "Gelu"}),
        ({"rules": "simplify", "opset": 13}, {"Gelu", "LayerNormalization", "BatchNormalization"}),
    ],
)
def test_an_export_is_rewritten_in_place_and_the_weights_are_untouched(
    module, tmp_path, options, gone
):
    weights = {name: values.clone() for name, values in module.state_dict().items()}
    program = export(module)
    assert gone <= {node.op_type for node in program.model.graph}
    onnx_rules.rewrite(program.model, **options)
    program.save(tmp_path / "model.onnx")
    saved = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert not gone & operators(saved).keys()
    assert all(torch.equal(weights[name], values) for name, values in module.state_dict().items())
    x = torch.randn(3, 3, 8, 8)
    np.testing.assert_allclose(
        run(saved, {"x": x.numpy()})[0], module(x).detach(), rtol=1e-4, atol=1e-5
    )


def test_among_onnx_irs_passes(module):
    model = export(module).model
    before = ir.to_proto(model)
    lowering = onnx_rules.RewritePass(["simplify", "lower/softmax"])
    result = ir.passes.Sequential(common.InlinePass(), lowering, common.CheckerPass())(model)
    after = ir.to_proto(result.model)
    assert result.modified and "LogSoftmax" not in operators(after)
    assert_equivalent(before, after)


def test_as_onnxsims_custom_rewriter(module):
    before = export(module).model_proto
    after, _ = onnxsim.simplify(
        before, custom_rewriter=lambda m: onnx_rules.rewrite(m, "lower/softmax")
    )
    assert "LogSoftmax" not in operators(after)
    assert_equivalent(before, after)
