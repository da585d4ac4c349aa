"""Planning for a target that may leave a node to the CPU rather than fail on it."""

from collections.abc import Callable

import onnx_ir as ir

from ..rewriting.objection import Objection
from ..rewriting.observer import Site
from ..rewriting.worklist import Rewriter
from .planner import NoLowering, Planner
from .tiers import Tiers

# A node that falls back to the CPU costs two copies and a wait for the device, which is taken
# to be worth this many more nodes.
_NODES_PER_FALLBACK = 64


class FallbackPlanner:
    """Chooses how hard to look for a lowering, by whether a node would fail or only fall back."""

    def __init__(
        self,
        rewriter: Rewriter,
        objection: Callable[[ir.Node], Objection | None],
        tiers: Tiers,
        has_fallbacks: bool,
    ) -> None:
        def failure(node: ir.Node) -> Objection | None:
            found = objection(node)
            return None if found and found.falls_back else found

        self.rewriter = rewriter
        self._strict = Planner(rewriter, objection, tiers)
        self._cheap = Planner(rewriter, objection, tiers.by_cost, _NODES_PER_FALLBACK)
        self._with_fallbacks = Planner(rewriter, failure, tiers) if has_fallbacks else None

    def lower(self, node: ir.Node, objection: Objection) -> list[ir.Node]:
        """A chain that ends in nodes that fall back is the last resort for one that would fail."""
        if objection.falls_back:
            return self._cheap.lower(node, objection)
        try:
            return self._strict.lower(node, objection)
        except NoLowering:
            if self._with_fallbacks is None:
                raise
        return self._with_fallbacks.lower(node, objection)

    def adopts(self, site: Site) -> bool:
        return self._strict.adopts(site)
