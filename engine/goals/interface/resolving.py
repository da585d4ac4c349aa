"""Checks the names of a request against a model, before anything is cut or built."""

from __future__ import annotations

from collections.abc import Collection

from ...errors import GoalError
from ...graph.body import Body
from . import naming
from .branches import why_out_of_reach
from .request import Request


def named_tensors(request: Request) -> list[str]:
    """The names in the request that must be tensors of the model."""
    own = {*request.inputs, *request.prepended, *request.appended}
    named = [*request.start_at, *request.expose, *request.end_at, *request.read]
    return [name for name in dict.fromkeys(named) if name not in own or name in request.start_at]


def check_names(body: Body, request: Request) -> list[str]:
    """Gives the inputs that `--prepend` computes. What `--freeze` takes early is frozen by now."""
    graph, frozen = body.graph, dict(request.freeze)
    known = naming.tensors(graph)
    for name in (name for name in named_tensors(request) if name not in known):
        if reason := why_out_of_reach(body, name, frozen):
            raise GoalError(reason)
    naming.require_tensors(graph, request.start_at)
    inputs = dict.fromkeys([*(str(value.name) for value in graph.inputs), *request.start_at])
    replaced = [name for name in request.prepended if name in inputs]
    new = [name for name in request.inputs if name not in replaced]
    _require_unused(new, known)
    for appendix in request.prepend:
        for name in (name for name in appendix.names if name and name not in inputs):
            if name in known:
                flag = "--freeze" if name in frozen else "--start-at"
                advice = "takes it off the inputs" if name in frozen else "makes it one"
                raise GoalError(f"--prepend computes inputs, and {name} is none; {flag} {advice}")
            if name not in request.read or name in request.new_inputs:
                naming.pick(name, inputs, "input")
        naming.require_tensors(graph, appendix.reads, new)
        new += filter(None, appendix.names)
    naming.require_tensors(graph, request.expose, new)
    for appendix in request.append:
        naming.require_tensors(graph, appendix.reads, new)
        _require_unused(appendix.names, known)
        new += filter(None, appendix.names)
    naming.require_tensors(graph, request.end_at, new)
    for name, _ in request.shapes:
        if name in frozen:
            raise GoalError(f"{name!r} is frozen, so its shape cannot be set")
        naming.pick(name, {**inputs, **request.inputs}, "input")
    gone = set(replaced).difference(request.new_inputs)
    for name in sorted(gone.intersection([*request.ranges, *request.retype, *request.rename])):
        raise GoalError(f"--prepend computes {name}, so it is no input any more; name a new one")
    return replaced


def _require_unused(names: Collection[str], known: Collection[str]) -> None:
    for name in (name for name in names if name in known):
        advice = "choose another, which --rename can change in the end"
        raise GoalError(f"the model has a tensor named {name!r} already; {advice}")
