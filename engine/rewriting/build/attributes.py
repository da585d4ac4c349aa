"""The built-ins that tell and change how the attributes in `**rest` are spelled."""

from contextlib import suppress

from ...graph.body import Body
from ...graph.reading import read_call
from ...operators.decline import Decline
from ...operators.defaults import default, is_default
from .values import Rest


def written(rest: Rest) -> list[str]:
    if rest.source is None:
        return sorted(rest.given)
    node, call, mentioned = rest.source
    if not call.signature.has_schema:
        return sorted(name for name in node.attributes if name not in mentioned)
    own = node.attributes.keys() & call.signature.attributes.keys()
    return sorted(name for name in own if name not in mentioned)


def with_defaults(rest: Rest, body: Body) -> Rest:
    """Only attributes that the node's own opset has are added."""
    if rest.source is None:
        return rest
    node, call, mentioned = rest.source
    given = dict(rest.given)
    for name in read_call(node, body, call.signature).signature.attributes:
        if name in given or name in mentioned or name not in call.signature.attributes:
            continue
        if name == "pads" and call.get("auto_pad") not in (None, "NOTSET"):
            continue  # a node cannot have both
        with suppress(Decline):  # a default that depends on something unknown stays out
            if (found := default(call, name)) is not None:
                given[name] = found
    return Rest(given, rest.defaults)


def without_defaults(rest: Rest) -> Rest:
    if rest.source is None:
        return rest
    _, call, _ = rest.source
    given = {name: item for name, item in rest.given.items() if not is_default(call, name)}
    return Rest(given, rest.defaults)
