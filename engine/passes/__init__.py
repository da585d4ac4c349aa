"""Simplifications that no rule can say. A rule file asks for one with `pass NAME`."""

from ..rewriting.worklist import Pass
from . import (
    branches,
    constants,
    dead_code,
    duplicates,
    folding,
    known_sizes,
    layout,
    made_up_sizes,
    quantized_parts,
    rebuilding,
    rows,
    views,
)

# Duplicates go before folding, which then stores what equal chains compute once.
_IN_ORDER = (
    dead_code,
    branches,
    known_sizes,
    constants,
    duplicates,
    folding,
    views,
    rebuilding,
)
_LAST = (layout, rows, made_up_sizes, quantized_parts)
PASSES = {
    module.NAME: Pass(
        module.NAME,
        str(module.__doc__).partition("\n")[0],
        module.run,
        module in _LAST,
        getattr(module, "ALIASES", ()),
    )
    for module in (*_IN_ORDER, *_LAST)
}
