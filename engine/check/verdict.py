"""What a check found, as plain data."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx

from ..errors import UsageError
from .plan import Array


@dataclass(frozen=True)
class Counterexample:
    opset: int
    model: onnx.ModelProto
    rewritten: onnx.ModelProto | None  # None where the engine did not apply the rule
    inputs: Mapping[str, Array]
    expected: Sequence[Array]
    actual: Sequence[Array]

    def save(self, folder: Path, rule: str) -> Path:
        """Write the model, and beside it the inputs as `--inputs` takes them."""
        path = folder / (re.sub(r"\W+", "_", rule) + ".onnx")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.model.SerializeToString())
            np.savez(path.with_suffix(".npz"), allow_pickle=True, **self.inputs)
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}") from None
        return path

    def lines(self) -> list[str]:
        lines = [f"at opset {self.opset}:", *_indented(_text(self.model))]
        if self.rewritten:
            lines += ["is rewritten to:", *_indented(_text(self.rewritten))]
        arrays = [*self.inputs.items()]
        arrays += [("original", array) for array in self.expected]
        arrays += [("rewritten", array) for array in self.actual]
        return lines + [f"{name} = {_printed(array)}" for name, array in arrays]

    def record(self) -> dict[str, Any]:
        return {
            "opset": self.opset,
            "model": onnx.printer.to_text(self.model),
            "inputs": {name: _listed(array.tolist()) for name, array in self.inputs.items()},
            "expected": [_listed(array.tolist()) for array in self.expected],
            "actual": [_listed(array.tolist()) for array in self.actual],
        }


@dataclass(frozen=True)
class Verdict:
    rule: str
    verdict: Literal["passed", "refuted", "unchecked"]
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

    def __str__(self) -> str:
        return "\n".join([f"{self.verdict} {self.rule}: {self.summary}", *_indented(self.details)])

    @property
    def summary(self) -> str:
        if self.verdict != "passed":
            return self.reason
        opsets = ", ".join(map(str, self.opsets))
        where = "" if self.provider == "cpu" else f" ({self.provider_cases} on {self.provider})"
        return f"{self.cases} cases{where}; {', '.join(self.types)}; opsets {opsets}"

    @property
    def details(self) -> list[str]:
        lines = self.counterexample.lines() if self.counterexample else []
        if self.elsewhere:
            lines.append(f"ran on the CPU, not on {self.provider}: {', '.join(self.elsewhere)}")
        return lines + [f"note: {note}" for note in self.notes]

    def record(self) -> dict[str, Any]:
        found = self.counterexample
        return {**vars(self), "counterexample": found and found.record()}


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _text(model: onnx.ModelProto) -> list[str]:
    readable = onnx.GraphProto()
    readable.CopyFrom(model.graph)
    del readable.value_info[:], readable.initializer[:]
    for node in readable.node:
        node.ClearField("name")
    head, *body = onnx.printer.to_text(readable).splitlines()
    constants = [
        f"   {tensor.name} = {_printed(onnx.numpy_helper.to_array(tensor))}"
        for tensor in model.graph.initializer
    ]
    return [head, *constants, *body]


def _printed(array: Array) -> str:
    text = np.array2string(array, separator=", ", threshold=60, formatter={"all": str})
    return " ".join(text.split()) if array.size else f"empty, of shape {list(array.shape)}"


def _listed(value: Any) -> Any:
    """JSON has no NaN and no infinities."""
    if isinstance(value, list):
        return [_listed(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
