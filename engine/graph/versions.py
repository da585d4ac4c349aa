"""Changes a model's IR version, and with it how initializers are listed."""

import onnx_ir as ir


def set_ir_version(model: ir.Model, version: int) -> None:
    """Before version 4 every initializer is also an input; from 4 on that makes it overridable."""
    if model.ir_version < 4 <= version:
        inputs = model.graph.inputs
        inputs[:] = [value for value in inputs if not value.is_initializer()]
    model.ir_version = version
