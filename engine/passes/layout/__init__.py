"""Permutes the axes of whole regions, so that the Transposes around them cancel.

A model from TensorFlow or JAX has its channels last, and a Transpose on each side of each Conv.
The operators between two Convs could work in either order of axes. `regions` finds them, `borders`
chooses the nodes to permute as a minimum cut, and `permuting` rebuilds those. What an operator
needs for that is the `axis_map` of its record.
"""

from __future__ import annotations

from ...operators.axis_maps import Axes
from ...rewriting.worklist import Rewriter
from .borders import Border
from .permuting import PermutedRegion
from .regions import AxisMaps, find_regions

NAME = "propagate_layout"
# The rules whose work it does, for `--only` and `--skip`.
ALIASES = (
    "pad_between_transposes",
    "reduce_without_transpose",
    "sink_transposed_operands",
    "sink_transposes_below_concat",
    "softmax_between_transposes",
    "transpose_other_operand",
)

# These bound the work on one region to a multiple of its size.
_MOST_ORDERS = 3
_MOST_DRAFTS = 4


def run(rewriter: Rewriter) -> None:
    for region in find_regions(rewriter.body):
        nodes = {node: found for node, found in region.nodes.items() if node.graph is not None}
        for order, _ in region.votes.most_common(_MOST_ORDERS):
            if nodes and _permute(rewriter, nodes, order):
                break


def _permute(rewriter: Rewriter, nodes: AxisMaps, order: Axes) -> bool:
    """A node that a goal refuses in the new order is pinned, and the choice is made again."""
    border = Border(rewriter.body, nodes, order)
    for _ in range(_MOST_DRAFTS):
        if not (chosen := border.best_choice()):
            break
        draft = PermutedRegion(rewriter, border, chosen)
        if not (refused := draft.build()):
            draft.splice(NAME)
            return True
        draft.discard()
        border.pinned.update(refused)
    return False
