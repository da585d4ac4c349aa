"""What the stages return. It is plain data, which `wording` puts into the report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..report import Emitted

if TYPE_CHECKING:
    import onnx_ir as ir

    from ..backends.targets import Target
    from ..harness.inputs.generator import Sample
    from ..report import Float16
    from ..search.driver import SearchResult
    from ..verify.evidence import Verified

INT32, FLOAT16 = "int32", "float16"  # as steps in a report


@dataclass
class InterfaceCompared:
    """How a model with other inputs or outputs compares with the original."""

    shared_outputs: Sequence[str] = ()
    new_outputs: Sequence[str] = ()  # which the original does not compute
    obstacles: Sequence[str] = ()  # why an edit was not compared
    inputs_from_original: bool = False
    chained_models: Sequence[str] = ()  # which were run on their own too


@dataclass(frozen=True)
class ShapesSet:
    #: Models for the trial at new sizes, if one is needed: the original, and the resized one.
    original: ir.Model | None
    resized: Sequence[ir.Model]
    old_sizes: Mapping[str, int]
    #: The comparison of a model that was freed in order to be pinned at another size.
    freed: Verified | None


@dataclass(frozen=True)
class ShapesNotTried:
    reason: str


@dataclass(frozen=True)
class KeptDouble:
    """The inputs and outputs became float, and the model did not."""

    reason: str


@dataclass(frozen=True)
class Converted:
    """A conversion to float16."""

    measured: Float16 | None  # None if the model has no float tensor
    nodes: Sequence[str] = ()
    samples: Sequence[Sample] = ()  # with the float model's outputs
    has_listed_weights: bool = False
    missed_before: frozenset[str] = frozenset()  # the nodes that missed the goal in float


@dataclass(frozen=True)
class GoalReachedAgain:
    changed: bool


@dataclass(frozen=True)
class Rewritten:
    target: Target | None
    search: SearchResult | None = None
    #: With `--allow-partial`, what was given up: an opset, or float16 for this reason.
    abandoned_opset: int | None = None
    float16_failure: str = ""


@dataclass(frozen=True)
class ResultVerified:
    verified: Verified
    interface: InterfaceCompared | None
    before_float16: bool  # whether it was the float model that was compared


@dataclass(frozen=True)
class NothingEmitted:
    """With `--allow-partial`, the model did not run on the back end."""


Evidence = (
    Emitted
    | NothingEmitted
    | InterfaceCompared
    | ShapesSet
    | ShapesNotTried
    | KeptDouble
    | Converted
    | GoalReachedAgain
    | Rewritten
    | ResultVerified
)
