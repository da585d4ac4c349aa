"""Operators with bodies. Their shapes are inferred through those, by `graph.control`."""

from __future__ import annotations

from ..call import Call
from ..edits import either_way, never, refuse
from ..inference import Inference
from ..kinds import graph_in
from ..record import Change, Trait, define
from ..shapes import dims
from ..sizing import ANY_SIZE, Rebuild, Sizing
from ..ties import Labelled, tied


def _same_branch_shapes(call: Call) -> None:
    branches = (graph_in(call.arguments[name]) for name in ("then_branch", "else_branch"))
    for first, second in zip(*(b.outputs for b in branches if b is not None), strict=False):
        a, b = call.body.facts.shape(first), call.body.facts.shape(second)
        if a is None or b is None:
            continue
        if len(a) != len(b) or False in map(dims.equal, a, b):
            refuse(call, "needs branches of one shape before opset 11")


def _carries_state(call: Call) -> None:
    if "v_initial" not in call.arguments:
        refuse(call, "needs a carried value before opset 11")


def _scan_axes_from_front(call: Call) -> None:
    axes = [*(call.get("scan_input_axes") or ()), *(call.get("scan_output_axes") or ())]
    if min(axes, default=0) < 0:
        refuse(call, "takes no negative axes before opset 11")


def _scanned_together(site: Inference, ranks: list[int]) -> Labelled:
    count = site.get("num_scan_inputs", 0)
    axes = site.get("scan_input_axes") or (0,) * count
    return tied("length", *enumerate(axes, len(ranks) - count))


define(
    "If",
    Trait.HAS_BODIES,
    sizing=Sizing(Rebuild.BRANCHES),
    changes={11: Change(down=_same_branch_shapes)},
)
define(
    "Loop", Trait.HAS_BODIES, sizing=Sizing(Rebuild.LOOP), changes={11: Change(down=_carries_state)}
)
define(
    "Scan",
    Trait.HAS_BODIES,
    sizing=Sizing(Rebuild.SCAN),
    ties=_scanned_together,
    changes={
        9: either_way(never("has a batch axis in opset 8")),
        11: Change(down=_scan_axes_from_front),
    },
)
define("SequenceMap", Trait.HAS_BODIES, sizing=ANY_SIZE)
