"""What a check found, as plain data. Importing this module imports no onnx."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..errors import UsageError


@dataclass(frozen=True)
class Counterexample:
    lines: Sequence[str]
    record: Mapping[str, Any]
    model: bytes  # an ONNX file
    inputs: bytes  # an .npz file

    def save(self, folder: Path, rule: str) -> Path:
        """Write the model, and beside it the inputs as `--inputs` takes them."""
        path = folder / (re.sub(r"\W+", "_", rule) + ".onnx")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.model)
            path.with_suffix(".npz").write_bytes(self.inputs)
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}") from None
        return path


@dataclass(frozen=True)
class Exhausted:
    """Operands that took every combination of their values. Each has its name and its type."""

    operands: Mapping[str, str]
    sampled: Mapping[str, str]  # the others, which took only some values meanwhile
    member: str = ""  # of a family, unless this holds for all

    def covers(self, other: "Exhausted") -> bool:
        alike = {**self.operands, **self.sampled} == {**other.operands, **other.sampled}
        return alike and self.operands.keys() >= other.operands.keys()

    @property
    def words(self) -> str:
        noun = {1: "value", 2: "pair"}.get(len(self.operands), "combination")
        member = self.member and f"for {self.member}, "
        others = f", against samples of {_listed(self.sampled)}" if self.sampled else ""
        return f"{member}every {noun} of {_listed(self.operands)}{others}"

    @property
    def types(self) -> str:
        """Of the operands in the order of `words`, or the one that all have."""
        types = [*self.operands.values(), *self.sampled.values()]
        return types[0] if len(set(types)) == 1 else f"({', '.join(types)})"


@dataclass(frozen=True)
class Gap:
    """A part of a rule that no compared case has reached."""

    kind: str  # "attribute", "input", "alternative" or "branch"
    text: str  # of the node in the pattern, the alternative or the condition
    file: str
    line: int
    name: str | None = None  # of the attribute or the input
    value: bool | None = None  # that the condition, or the presence of the input, never had

    @property
    def words(self) -> str:
        if self.kind == "attribute":
            return f"`{self.text}` with `{self.name}` off its default"
        if self.kind == "input":
            return f"`{self.text}` {'with' if self.value else 'without'} its input `{self.name}`"
        if self.kind == "branch":
            return f"the branch where `{self.text}` is {'true' if self.value else 'false'}"
        return f"the alternative `{self.text}`"


@dataclass(frozen=True)
class Proof:
    """What has been proved of a rule, and of every member of its family."""

    shapes: Literal["all", "bounded"]
    arithmetic: Literal["exact", "real"]
    types: Sequence[str]
    symbolic: Sequence[str]  # the operands and float attributes that took every value
    sampled: Sequence[str]  # the other arguments, which took only the values of the cases
    cases: int
    max_rank: int | None  # of the operands in those cases, if the shapes are bounded
    max_size: int | None
    approximate: bool  # the pattern has a `~`, and the proof is for the number as it is written

    @property
    def lines(self) -> list[str]:
        how = "bit for bit" if self.arithmetic == "exact" else "in real arithmetic"
        what = f"for every value of {_listed(self.symbolic)}" if self.symbolic else "for no operand"
        where = "at all shapes"
        if self.shapes == "bounded":
            others = f" and values of {_listed(self.sampled)}" if self.sampled else ""
            where = (
                f"in {self.cases} cases with sampled shapes (ranks up to {self.max_rank}, sizes up "
                f"to {self.max_size}){others}"
            )
        lines = [f"proof: {how}, {what}, {where}; {', '.join(self.types)}"]
        if self.approximate:
            lines.append("the proof takes each number after a `~` as it is written")
        return lines


def _listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


@dataclass(frozen=True)
class Verdict:
    rule: str
    verdict: Literal["passed", "refuted", "unchecked", "error"]
    provider: str
    device: str
    reason: str = ""  # why it is not passed
    cases: int = 0
    types: Sequence[str] = ()
    opsets: Sequence[int] = ()
    provider_cases: int = 0  # those of which some node ran on the provider
    elsewhere: Sequence[str] = ()  # the operators that ran on the CPU instead
    notes: Sequence[str] = ()
    counterexample: Counterexample | None = None
    exhausted: Sequence[Exhausted] = ()
    unreached: Sequence[Gap] = ()
    proof: Proof | None = None
    unproved: str = ""  # why there is none, if one was asked for

    def __str__(self) -> str:
        return "\n".join([f"{self.word} {self.rule}: {self.summary}", *indented(self.details)])

    @property
    def word(self) -> str:
        """The verdict for people. Where a proof was asked for, it tells whether there is one."""
        return "proved" if self.proof else "tested" if self.unproved else self.verdict

    @property
    def summary(self) -> str:
        if self.verdict != "passed":
            return self.reason
        opsets = ", ".join(map(str, self.opsets))
        where = "" if self.provider == "cpu" else f" ({self.provider_cases} on {self.provider})"
        return f"{self.cases} cases{where}; {', '.join(self.types)}; opsets {opsets}"

    @property
    def details(self) -> list[str]:
        lines = list(self.counterexample.lines) if self.counterexample else []
        lines += self.proof.lines if self.proof else []
        lines += [f"no proof: {self.unproved}"] if self.unproved else []
        types: dict[str, list[str]] = {}
        for claim in self.exhausted:
            types.setdefault(claim.words, []).append(claim.types)
        lines += [f"exhausted: {words}: {', '.join(sorted(of))}" for words, of in types.items()]
        lines += [f"never reached: {gap.words}" for gap in self.unreached]
        if self.elsewhere:
            lines.append(f"ran on the CPU, not on {self.provider}: {', '.join(self.elsewhere)}")
        return lines + [f"note: {note}" for note in self.notes]

    def record(self) -> dict[str, Any]:
        found = self.counterexample
        return {
            **vars(self),
            "counterexample": found and found.record,
            "proof": self.proof and vars(self.proof),
            "exhausted": [vars(claim) for claim in self.exhausted],
            "unreached": [vars(gap) for gap in self.unreached],
        }


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]
