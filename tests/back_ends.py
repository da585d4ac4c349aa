"""Which real back ends the tests can reach."""

import os

from onnx_rules.backends.runners import RunnerSettings
from onnx_rules.loading.target_names import open_target

NAMES = "opencv tract openvino ncnn qnn tvm tensorrt-rtx rknn litert".split()


def interpreter_of(name):
    """RKNN_PYTHON and LITERT_PYTHON name the interpreters of those that cannot share ours."""
    return os.environ.get(f"{name.upper()}_PYTHON")


def installed_targets():
    """BACK_ENDS lists those that must be there. Without it, they are whichever are installed."""
    required = os.environ.get("BACK_ENDS", "").split()
    targets = [
        open_target(name, settings=RunnerSettings(interpreter_of(name)))
        for name in required or NAMES
    ]
    assert not required or all(target.runner for target in targets), [t.notice for t in targets]
    return {target.name: target for target in targets if target.runner}
