"""A back end that is onnxruntime with faults planted in it."""

import textwrap

RUNNER = """
import os, time
import onnx, onnxruntime as ort

def attribute(node, name):
    return next((onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name), None)

def walk(nodes):
    for node in nodes:
        yield node
        for a in node.attribute:
            yield from walk(a.g.node)

def run(path, feeds):
    model = onnx.load(path)
    opset = model.opset_import[0].version
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {{v.name: v.type.tensor_type for v in (*graph.input, *graph.value_info, *graph.output)}}
    stored = {{t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}}
    rank = lambda name: stored[name].ndim if name in stored else len(types[name].shape.dim)
    nodes = [n for body in (model.graph, *model.functions) for n in walk(body.node)]
    maker = {{name: node.op_type for node in nodes for name in node.output}}
    for node in nodes:
        op = node.op_type
{faults}
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return ort.InferenceSession(model.SerializeToString(), options).run(None, feeds)
"""


def planted(folder, *faults, name="chip.py"):
    """Each fault is a statement about `node`, its `op`, and the model around it."""
    path = folder / name
    path.write_text(RUNNER.format(faults=textwrap.indent("\n".join(faults), " " * 8)))
    return path


def refuses(condition):
    return f"if {condition}: raise RuntimeError(op + ' is not supported')"
