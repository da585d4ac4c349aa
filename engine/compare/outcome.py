"""What a comparison of two models found, as plain data. The models are called A and B."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class OutputResult:
    name: str  # in A
    #: The largest gap, as a share of its element's scale in A; None if shapes, NaN or texts differ.
    deviation: float | None
    difference: str | None  # None if it is within the tolerance

    def __str__(self) -> str:
        gap = "differs" if self.deviation is None else f"deviates by {self.deviation:.1e}"
        return f"the output {self.name} {gap}" + (f": {self.difference}" if self.difference else "")


@dataclass(frozen=True)
class Divergence:
    """The first tensor that both models name alike and that differs on the way to an output."""

    tensor: str
    operators: tuple[str, str]
    nodes: tuple[str, str]
    difference: str
    #: Those that the two nodes read under one name, and that differ.
    constants: tuple[str, ...]

    def __str__(self) -> str:
        a, b = (f"{op} at {node}" for op, node in zip(self.operators, self.nodes, strict=True))
        constants = "".join(f"; the constant {name} differs" for name in self.constants)
        return (
            f"they part at {self.tensor}, from {a} in A and {b} in B: {self.difference}{constants}"
        )


@dataclass
class ComparisonResult:
    operators: tuple[Counter[str], Counter[str]]
    #: Differences that a caller would meet.
    interface: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    outputs: list[OutputResult] = field(default_factory=list)
    parting: Divergence | None = None
    inputs: str = ""  # what the models ran on, in words
    #: One model does not load or run where the other does.
    failure: str | None = None
    #: Why the outputs could not be compared, where that shows no difference.
    obstacle: str | None = None

    @property
    def verdict(self) -> Literal["agree", "differ", "not compared"]:
        if self.interface or self.failure or any(output.difference for output in self.outputs):
            return "differ"
        return "not compared" if self.obstacle else "agree"

    @property
    def counts(self) -> list[tuple[str, int, int]]:
        """Each operator with its count in A and in B, the largest changes first."""
        a, b = self.operators
        names = sorted(a | b, key=lambda name: (-abs(a[name] - b[name]), name))
        return [(name, a[name], b[name]) for name in names]

    @property
    def summary(self) -> str:
        if self.failure or self.obstacle:
            return self.failure or f"the outputs were not compared, as {self.obstacle}"
        if not self.outputs:
            return "they are the same model, bit for bit"
        wrong = sum(bool(output.difference) for output in self.outputs)
        if wrong:
            return f"{wrong} of {len(self.outputs)} outputs differ on {self.inputs}"
        return f"the outputs agree on {self.inputs}" + (
            ", but the interfaces differ" if self.interface else ""
        )
