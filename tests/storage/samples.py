"""Models with weights in every place that can hold them."""

import numpy as np
import onnx
import onnx_ir as ir
import support
from onnx import TensorProto, helper, numpy_helper

WIDTH = 40  # a square float matrix of this width is large enough to stay on disk


def weight(name, seed=0):
    values = np.random.default_rng(seed).standard_normal((WIDTH, WIDTH), dtype=np.float32)
    return numpy_helper.from_array(values, name)


def network(seed=0):
    """Weights in an initializer, a Constant, a subgraph and a function, before a Softmax."""
    proto = support.model(
        f"""
        net (float[2,{WIDTH}] x, bool c) => (float[2,{WIDTH}] y) {{
            k = Constant <value = float {{0}}> ()
            a = MatMul(x, w)
            b = MatMul(a, k)
            d = If(c) <
                then_branch = yes () => (float[2,{WIDTH}] t) {{ t = MatMul(b, inner) }},
                else_branch = no () => (float[2,{WIDTH}] e) {{ e = Neg(b) }}>
            f = local.Project(d)
            y = Softmax(f)
        }}
        <domain: "local", opset_import: ["" : 18]>
        Project (v) => (r) {{
            m = Constant <value = float {{0}}> ()
            r = MatMul(v, m)
        }}
        """,
        domains=["local"],
    )
    proto.graph.initializer.append(weight("w", seed))
    proto.graph.node[0].attribute[0].t.CopyFrom(weight("k", seed + 1))
    proto.graph.node[3].attribute[0].g.initializer.append(weight("inner", seed + 2))
    proto.functions[0].node[0].attribute[0].t.CopyFrom(weight("m", seed + 3))
    return proto


def holding(*tensors):
    """A model that returns its initializers."""
    outputs = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors]
    graph = helper.make_graph([], "holder", [], outputs, list(tensors))
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def write(proto, path, data=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    copy = onnx.ModelProto.FromString(proto.SerializeToString())
    external = {"save_as_external_data": True, "location": data} if data else {}
    onnx.save(copy, path, format="protobuf", **external)
    return path


def pointing_to(path, **entries):
    """Write a model whose one tensor, of four floats, has these external data entries."""
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4], data_location="EXTERNAL")
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(holding(tensor).SerializeToString())
    return path


def first_weight(path):
    return onnx.load(path, format="protobuf").graph.initializer[0].raw_data


def change_weight(stored, seed):
    stored.model.graph.initializers["w"].const_value = ir.tensor(
        numpy_helper.to_array(weight("w", seed))
    )


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
