"""The stage in which a model follows its inputs and outputs to float, after `--retype`."""

from __future__ import annotations

import importlib.util

import onnx_ir as ir

from ..backends.failures import CannotRun
from ..graph.backup import copy_of
from ..graph.traversal import label
from ..report import Report
from .element_types import veto_of
from .evidence import KeptDouble
from .job import Job


def compute_in_float(job: Job) -> KeptDouble | None:
    """The types that a target rejects are only noted, as each attempt replaces those itself."""
    from ..goals import single_precision
    from ..goals.single_precision import DOUBLE, rejected_types, types_behind

    model, options, kept = job.model, job.options, None
    new_names = dict(options.rename)
    names = {new_names.get(name, name) for name, _ in options.retype}
    called_for = types_behind(model, names) if names else []
    rejected = (
        rejected_types(model, veto_of(job.programs.for_model(model))) if options.target else []
    )
    for old in called_for:
        if old == ir.DataType.FLOAT16 and options.float16 and old not in rejected:
            continue  # the user wants float16 inside, and float at the ends
        if old == DOUBLE and (old in rejected or (kept := _why_double(job))):
            continue
        single_precision.compute_in_float(model, old, job.programs.declared, job.report)
        if old != DOUBLE:
            job.widened = old
            _drop_assumptions(job, old, names)
    job.widened = next((old for old in reversed(rejected) if old != DOUBLE), job.widened)
    return kept


def _why_double(job: Job) -> KeptDouble | None:
    """Nothing forces a loss of digits here, so the whole model must bear it, also when it runs."""
    from ..goals import single_precision

    declared = job.programs.declared
    if node := single_precision.node_that_needs_double(job.model, declared):
        return KeptDouble(f"{node.op_type} at {label(node)} may need its digits or its range")
    if importlib.util.find_spec("onnxruntime") is None:
        return KeptDouble("onnxruntime is not installed to compare it with a float model")
    narrowed = copy_of(job.model)
    single_precision.compute_in_float(narrowed, single_precision.DOUBLE, declared, Report())
    try:
        how = _difference(job, narrowed)
    except CannotRun as error:
        return KeptDouble(f"it cannot be compared with a float model: {error}")
    return KeptDouble(f"a float model differs: {how}") if how else None


def _difference(job: Job, narrowed: ir.Model) -> str | None:
    """onnxruntime lacks many double kernels. Then there is no result that could be lost."""
    from ..harness.tolerance import ROUNDING

    original, result = job.new_reference(job.model), job.new_reference(narrowed).executor
    tolerance = ROUNDING.with_share(job.options.tolerance)
    names = [str(value.name) for value in job.model.graph.outputs]
    try:
        result.load()
        for sample in () if original.load_error else original.samples():
            expected, actual = original.scaled(sample, tolerance), result.run(sample.feed)
            if how := tolerance.first_difference(names, expected, actual):
                return how
        return None
    finally:
        original.executor.unload()
        result.unload()


def _drop_assumptions(job: Job, old: ir.DataType, names: set[str]) -> None:
    """The inputs need not fit the old type, now that they are no longer cast to it."""
    from ..goals.interface.building import assumption_of
    from ..goals.single_precision import FLOAT, types_behind

    assumptions = job.report.assumptions
    if "retype" in assumptions and old not in types_behind(job.model, names):
        void = {assumption_of(name, FLOAT, old) for name, _ in job.options.retype}
        if rest := [part for part in assumptions.pop("retype").split("; ") if part not in void]:
            assumptions["retype"] = "; ".join(rest)
