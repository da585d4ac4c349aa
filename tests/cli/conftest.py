from pathlib import Path

import onnx
import pytest
import support
from click.testing import CliRunner

from onnx_rules.cli import cli


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rewrite():
    """Run the command in this process."""
    runner = CliRunner()
    runner.mix_stderr = False  # click does so by itself from 8.2 on
    return lambda *args: runner.invoke(cli, args, catch_exceptions=False)


@pytest.fixture
def make():
    """Write a model with this body, and give it back."""

    def write(path, body="y = Softmax(x)", width=4):
        proto = support.model(f"g (float[2,{width}] x) => (float[2,{width}] y) {{ {body} }}")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(proto, path, format="onnxtxt" if path.endswith("txt") else "protobuf")
        return proto

    return write
