"""What a run did to one model, as plain data."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from .sketch import Sketch


@dataclass(frozen=True, slots=True)
class Firing:
    """One application of a rule or a pass."""

    rule: str
    node: str


@dataclass(frozen=True)
class Skip:
    """A rule that matched at a node and was not applied."""

    rule: str
    node: str
    reason: str


@dataclass(frozen=True)
class Unreached:
    """A node that still stands in the way of a goal."""

    operator: str
    node: str
    reason: str


@dataclass(frozen=True)
class Verification:
    """How a result was compared with its original. A difference raises instead."""

    whole_model: bool  # false if only the rewritten pieces could be compared
    provider: str
    device: str
    summary: str
    #: "inconclusive" if nothing differed, but the comparison could have missed a difference.
    verdict: Literal["verified", "inconclusive"] = "verified"


@dataclass(frozen=True)
class TargetRun:
    """What came of running a result on the back end itself."""

    name: str
    version: str
    ran_right: bool
    summary: str
    learned: tuple[str, ...]  # the lines of a target file
    #: The back end only compiled the model, and the values were compared on onnxruntime.
    only_compiled: bool = False
    on_cpu: tuple[str, ...] = ()  # the nodes that fell back, as the back end names them
    next_step: str = ""  # if it did not run right


@dataclass(frozen=True)
class Tuned:
    """What `--tune` measured. The times are those of one run, on the first sample."""

    before_ms: float
    after_ms: float
    recipes: tuple[str, ...]  # those that won, in order
    tried: int

    @property
    def summary(self) -> str:
        timed = f"{self.tried} timed"
        if not self.recipes:
            return f"no recipe beats {self.before_ms:.3g} ms by more than the noise ({timed})"
        times = f"{self.before_ms:.3g} ms -> {self.after_ms:.3g} ms"
        return f"{times}, by {', then '.join(self.recipes)} ({timed})"


@dataclass(frozen=True)
class EmittedTensor:
    """An input or an output of the back end's own file."""

    onnx_name: str
    name: str
    position: int
    type: str
    shape: tuple[int | str, ...] | None
    layout: str


@dataclass(frozen=True)
class Emitted:
    """What `--emit` wrote, and how to feed it."""

    folder: str
    files: tuple[str, ...]
    inputs: tuple[EmittedTensor, ...]
    outputs: tuple[EmittedTensor, ...]
    notes: str


@dataclass(frozen=True)
class Kept:
    """A node that stays in float."""

    operator: str
    node: str
    reason: str


@dataclass(frozen=True)
class Float16:
    """What was measured of a conversion, with each float16 value rounded."""

    deviation: float  # of the worst output element, as a share of its scale
    tolerance: float
    inputs: str  # in words
    kept: tuple[Kept, ...]

    @property
    def summary(self) -> str:
        off = f"the outputs deviate by at most {self.deviation:.1e} of their scales"
        return f"in true float16 {off} ({self.tolerance:g} is allowed), on {self.inputs}"


@dataclass
class Report:
    """Says what fired where. Counts go through subgraphs and functions, without Constant."""

    firings: list[Firing] = field(default_factory=list)
    operators_before: Counter[str] = field(default_factory=Counter)
    operators_after: Counter[str] = field(default_factory=Counter)
    # By rule or step that fired: its `assumes` and `within` clauses, or what it guessed.
    assumptions: dict[str, str] = field(default_factory=dict)
    skipped: list[Skip] = field(default_factory=list)
    unreached: list[Unreached] = field(default_factory=list)
    # Nodes that a target may or may not take, as a `reject` line asks for something unknown.
    undecided: list[Unreached] = field(default_factory=list)
    # Nodes that a target file says will run on the CPU, and that no cheap rewrite avoids.
    fallbacks: list[Unreached] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    verification: Verification | None = None
    target: TargetRun | None = None  # None if nothing was run
    float16: Float16 | None = None
    tuned: Tuned | None = None
    emitted: Emitted | None = None
    _sketches: dict[str, Sketch] = field(default_factory=dict, repr=False)  # one site a rule

    @property
    def fired(self) -> Counter[str]:
        """How often each rule fired."""
        return Counter(firing.rule for firing in self.firings)

    @property
    def nodes_before(self) -> int:
        return self.operators_before.total()

    @property
    def nodes_after(self) -> int:
        return self.operators_after.total()


def extend(report: Report, later: Report) -> None:
    """Add the report of a later run on the same model."""
    report.operators_before = report.operators_before or later.operators_before
    report.operators_after = later.operators_after
    report.firings += later.firings
    report.assumptions |= later.assumptions
    report.skipped += later.skipped
    report.notices += [notice for notice in later.notices if notice not in report.notices]
    report.unreached, report.undecided = later.unreached, later.undecided
    report.fallbacks = later.fallbacks
    report.float16 = later.float16 or report.float16
    report._sketches = later._sketches | report._sketches


def plain(text: object) -> str:
    """`text` on one line, with whatever a terminal or a browser would act on spelled out."""
    line = str(text)
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)
