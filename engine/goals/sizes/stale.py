"""Input dimensions that are symbolic in name only, as after an edit by hand."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import onnx_ir as ir

from ...errors import GoalError
from ...graph.backup import copy_of
from ...graph.facts import FindRecord
from ...operators.shapes import Dim
from ...report import Report
from ...rewriting.lineage import Lineage
from ...rewriting.observer import Observer
from ...rewriting.worklist import RunState
from . import declared
from .choices import ConstantChoices
from .declared import Stated, stated
from .demands import SizeRequirements
from .freeing import free, inline
from .leftovers import LeftoverError
from .sizes import BakedError, Sizes

# Steps that also find something to do in a model that takes any size, and was meant as it is.
_NO_EVIDENCE = {"free_shape", "free_slice", "free_rows", "free_squeeze", "free_mean", "free_random"}


class StaleShapes(NamedTuple):
    #: The shapes that inputs had before they were made symbolic, and those that they are to get.
    fixed: dict[ir.Value, tuple[Stated, Stated]]
    #: Where only a run can tell whether a size is held: the names to vary, and from what.
    ambiguous: dict[str, int] | None = None


def examine(sizes: Sizes, wanted: Mapping[ir.Value, Stated], report: Report) -> StaleShapes:
    """`sizes` sees the model as it declares itself."""
    model, find_record = sizes.model, sizes.new.declared
    if model.functions:
        probe = copy_of(model)
        with suppress(GoalError):
            inline(probe)
        sizes = Sizes(probe, {}, find_record)
    pairs = zip(model.graph.inputs, sizes.model.graph.inputs, strict=True)
    shapes = {value: sizes.new.shape(twin) or () for value, twin in pairs}
    asked: dict[Dim, int | str] = {
        dim: new
        for value, dims in wanted.items()
        for dim, new in zip(shapes[value], dims, strict=False)
        if not isinstance(dim, int) and new is not None
    }
    if not asked:
        return StaleShapes({})
    try:
        demands = SizeRequirements(sizes, asked)
    except BakedError as error:
        raise GoalError(f"the model cannot take other sizes: {error}") from None
    were = demands.declared | demands.held
    changed = [dim for dim, size in were.items() if asked[dim] != size]
    fixed = _fixed(shapes, were, asked)
    if changed and (demands.held or _has_stale_constants(model, fixed, find_record)):
        for dim in changed:
            name = asked[dim] if str(dim).startswith("?") else dim
            report.notices.append(
                f"{name} was declared symbolic, but the graph was made for {were[dim]}: "
                f"see {demands.witnesses[dim]}"
            )
        return StaleShapes(fixed)
    if not (changed or demands.has_blind_spot or demands.may_overrun):
        return StaleShapes({})
    leading = {shapes[value][0]: 1 for value in wanted if shapes[value]}
    olds = (leading if demands.has_blind_spot else {}) | were
    return StaleShapes(
        {}, {n: old for d, old in olds.items() if isinstance(n := asked.get(d), str)}
    )


def _fixed(
    shapes: Mapping[ir.Value, tuple[Dim, ...]],
    were: Mapping[Dim, int],
    asked: Mapping[Dim, int | str],
) -> dict[ir.Value, tuple[Stated, Stated]]:
    found = {}
    for value, shape in shapes.items():
        if not were.keys().isdisjoint(shape):
            pairs = list(zip(shape, stated(value) or (), strict=True))
            before = tuple(were.get(dim, said) for dim, said in pairs)
            found[value] = before, tuple(asked.get(dim, said) for dim, said in pairs)
    return found


def _has_stale_constants(
    model: ir.Model, fixed: Mapping[ir.Value, tuple[Stated, Stated]], find_record: FindRecord
) -> bool:
    """Whether freeing a copy from the old sizes finds constants to rebuild."""
    copy, report, shapes = copy_of(model), Report(), {}
    for value, twin in zip(model.graph.inputs, copy.graph.inputs, strict=True):
        if value in fixed:
            before, after = fixed[value]
            declared.state(twin, before)
            pairs = zip(before, after, strict=True)
            shapes[twin] = tuple(new if isinstance(old, int) else old for old, new in pairs)
    try:
        free(copy, shapes, RunState(report, Lineage(0), Observer()), find_record, ConstantChoices())
    except LeftoverError:
        return True
    except GoalError:
        return False
    return not _NO_EVIDENCE.issuperset(report.fired)
