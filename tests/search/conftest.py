import sys

import pytest

from onnx_rules.backends import runner_calls
from onnx_rules.backends.child import Child
from onnx_rules.backends.failures import Raised
from onnx_rules.errors import RewriteError


@pytest.fixture(autouse=True)
def runner_in_this_process(request, monkeypatch):
    """Starting a process takes most of a test's time, so only tests of that start one."""
    in_child = Child.call

    def call(self, function, *arguments, **limits):
        if function.__module__ != runner_calls.__name__:
            return in_child(self, function, *arguments, **limits)
        try:
            return function(*arguments)
        except RewriteError:
            raise
        except Exception as error:
            raise Raised(f"{type(error).__name__}: {error}") from None

    if "own_process" not in request.fixturenames:
        monkeypatch.setattr(Child, "call", call)
        monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def own_process():
    """The runner gets a process of its own, as in use."""
