"""Inputs that both models take, each under its own names and in its own types."""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from ..backends.runtime import CannotRun
from ..errors import UsageError
from ..harness.arrays import Values
from ..harness.inputs import feeds
from ..harness.reference import Reference
from .interface import Pairs, fed
from .sides import Side

_MOST_DIRECTED = 16


def given_feeds(path: str, a: ir.Graph, b: ir.Graph, pairs: Pairs) -> tuple[Values, Values]:
    """An array may go by the name that either model has for it."""
    arrays = feeds.read_npz(path)
    names = {value.name for graph in (a, b) for value in graph.inputs}
    if unknown := [name for name in arrays if name not in names]:
        raise UsageError(f"neither model has an input {unknown[0]!r}")

    def feed(graph: ir.Graph, partner: dict[ir.Value, ir.Value]) -> Values:
        sources = {v: v if v.name in arrays else partner.get(v, v) for v in graph.inputs}
        own = {str(v.name): arrays[s.name] for v, s in sources.items() if s.name in arrays}
        return feeds.read_feed(own, graph)

    return feed(a, dict(pairs)), feed(b, {other: one for one, other in pairs})


def generated_feeds(
    a: Side, b: Side, pairs: Pairs
) -> tuple[list[Values], list[Values], int | None]:
    """Those for A, those for B, and a limit on a run's memory. Raises `CannotRun`.

    They are made for the model that has all the inputs.
    """
    if len(pairs) == len(fed(b.model.graph)):
        return _generated(a, dict(pairs))
    if len(pairs) == len(fed(a.model.graph)):
        for_b, for_a, memory = _generated(b, {other: one for one, other in pairs})
        return for_a, for_b, memory
    raise CannotRun("each has inputs that the other lacks; give --inputs")


def _generated(
    leader: Side, partner: dict[ir.Value, ir.Value]
) -> tuple[list[Values], list[Values], int | None]:
    renamed = [ir.Value(name=v.name, type=p.type, shape=p.shape) for v, p in partner.items()]
    reference = Reference(leader.executor, also_for=ir.Graph(renamed, [], nodes=[]))
    if reference.inputs is None:
        raise CannotRun("they take inputs of different sizes")
    try:
        samples = [*reference.samples(), *islice(reference.directed(), _MOST_DIRECTED)]
    except CannotRun as error:
        raise CannotRun(
            f"{leader.letter} does not run on generated inputs (give --inputs): {error}"
        ) from None
    own, others = [sample.feed for sample in samples], []
    for feed in own:
        others.append({str(p.name): _like(feed[str(v.name)], p) for v, p in partner.items()})
        # Back again, so that both get the numbers that the narrower type holds.
        feed.update({str(v.name): _like(others[-1][str(p.name)], v) for v, p in partner.items()})
    return own, others, samples[0].memory


@np.errstate(all="ignore")
def _like(data: Any, declared: ir.Value) -> Any:
    if not isinstance(data, np.ndarray) or not isinstance(declared.type, ir.TensorType):
        return data
    dtype = declared.type.dtype.numpy()
    if "O" in (data.dtype.kind, dtype.kind):
        return data
    return np.asarray(np.abs(data) if dtype.kind == "u" else data).astype(dtype, copy=False)
