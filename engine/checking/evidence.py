"""Writes a refuted case down: for people, for programs, and as files."""

from __future__ import annotations

import io
import math
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..backends.runtime import CannotRun
from ..harness.arrays import Array, Values
from ..harness.kernels import KernelRunner
from .plan import Plan
from .trial import TrialResult
from .verdict import Counterexample, indented


def counterexample(outcome: TrialResult, kernels: KernelRunner) -> Counterexample:
    assert outcome.case and outcome.fault
    case = outcome.case
    feed = outcome.fault.feed or {leaf.name: leaf.sample for leaf in case.inputs}
    model = ir.to_proto(case.model(False))
    expected = _results(Plan(case.model(False)), feed, kernels)
    actual = _results(outcome.plans[1], feed, kernels) if outcome.plans else []
    lines = [f"at opset {case.opset}:", *indented(_text(model))]
    if outcome.rewritten:
        lines += ["is rewritten to:", *indented(_text(ir.to_proto(outcome.rewritten)))]
    shown = [
        *feed.items(),
        *(("original", a) for a in expected),
        *(("rewritten", a) for a in actual),
    ]
    lines += [f"{name} = {_printed(array)}" for name, array in shown]
    record = {
        "opset": case.opset,
        "model": onnx.printer.to_text(model),
        "inputs": {name: _listed(array.tolist()) for name, array in feed.items()},
        "expected": [_listed(array.tolist()) for array in expected],
        "actual": [_listed(array.tolist()) for array in actual],
    }
    np.savez(inputs := io.BytesIO(), **feed)
    return Counterexample(lines, record, model.SerializeToString(), inputs.getvalue())


def _results(plan: Plan, feed: Values, kernels: KernelRunner) -> list[Array]:
    with np.errstate(all="ignore"), suppress(CannotRun):
        return plan.run(feed, kernels.run).results
    return []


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
