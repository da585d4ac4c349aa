import runpy

import pytest

from onnx_rules.backends.failures import Raised
from onnx_rules.backends.runners import FileRunner


@pytest.fixture(autouse=True)
def runner_in_this_process(request, monkeypatch):
    """Starting a process takes most of a test's time, so only tests of that start one."""

    def run(self, model, feeds, seconds):
        try:
            return runpy.run_path(self._file)["run"](str(model), dict(feeds))
        except Exception as error:
            raise Raised(f"{type(error).__name__}: {error}") from None

    if "own_process" not in request.fixturenames:
        monkeypatch.setattr(FileRunner, "run", run)
        monkeypatch.setattr(FileRunner, "version", "")


@pytest.fixture
def own_process():
    """The runner gets a process of its own, as in use."""
