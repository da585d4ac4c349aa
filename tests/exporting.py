"""Static models as an exporter writes them, and `--shape` on them."""

import numpy as np
import onnx
import onnx_ir as ir
import support

from onnx_rules.pipeline.options import Options
from onnx_rules.pipeline.pipeline import Pipeline

TYPES = {"f": "float", "i": "int64", "b": "bool"}


def const(name, array):
    array = np.asarray(array)
    numbers = array.astype(int) if array.dtype == bool else array
    listed = ", ".join(map(str, numbers.ravel().tolist()))
    shape = list(array.shape) if array.ndim else ""
    return f"{name} = Constant <value = {TYPES[array.dtype.kind]}{shape} {{{listed}}}> ()\n"


def weights(*shape):
    return np.random.default_rng(0).standard_normal(shape).round(3)


def export(inputs, body, rank, opset=18, **constants):
    """A static model with every shape declared, as an exporter would write it."""
    text = "".join(const(name, array) for name, array in constants.items()) + body
    unknown = ", ".join("?" * rank)
    model = support.model(f"g ({inputs}) => (float[{unknown}] y) {{ {text} }}", opset=opset)
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def freed(proto, shapes, **options):
    model = ir.from_proto(proto)
    job = Options(shapes=tuple((name, tuple(dims)) for name, dims in shapes.items()), **options)
    report = Pipeline(job).run(model)
    return ir.to_proto(model), report


def shape_of(proto):
    return [dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim]
