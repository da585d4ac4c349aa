"""`isinstance` for onnx-ir's classes. They derive from protocols, which makes a miss very slow."""

from functools import partial
from typing import TYPE_CHECKING

import onnx_ir as ir

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    def is_tensor(value: object, /) -> TypeIs[ir.Value]: ...
    def is_attribute(value: object, /) -> TypeIs[ir.Attr]: ...
    def is_graph(value: object, /) -> TypeIs[ir.Graph]: ...

else:
    is_tensor = partial(type.__instancecheck__, ir.Value)
    is_attribute = partial(type.__instancecheck__, ir.Attr)
    is_graph = partial(type.__instancecheck__, ir.Graph)


def graph_in(value: object) -> ir.Graph | None:
    """A subgraph is the attribute of a matched node, or the graph itself where it is new."""
    found = value.value if is_attribute(value) else value
    return found if is_graph(found) else None
