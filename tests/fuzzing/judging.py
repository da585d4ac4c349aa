"""Rewrites a random graph in several ways, and compares each result with it on onnxruntime."""

import enum
import random
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import support

import onnx_rules

from .aimed import AimedMaker

# The sizes of N and M in each run. Many graphs do not run at size 0.
SIZES = (3, 3), (1, 5), (9, 1), (0, 2)
TOLERANCE = 1e-4  # of an output's largest magnitude


class Verdict(enum.Enum):
    RIGHT = "right"
    REFUSED = "refused, with the reason"
    NO_KERNEL = "onnxruntime has no kernel at that opset"
    ANNOUNCED = "differs, with a notice on rounding"
    WRONG = "WRONG VALUES"
    BROKEN = "INVALID, OR DOES NOT RUN"
    RAISES = "RAISES"

    @property
    def is_fault(self):
        return self in (Verdict.WRONG, Verdict.BROKEN, Verdict.RAISES)


class Outcome(NamedTuple):
    seed: int
    job: dict
    verdict: Verdict
    detail: str = ""


def feeds(model, seed):
    """Whole numbers, so that exact arithmetic lands on the steps."""
    rng = np.random.default_rng(seed)
    dims = model.graph.input[0].type.tensor_type.shape.dim
    for turn, (n, m) in enumerate(SIZES):
        shape = [{"N": n, "M": m}.get(dim.dim_param, dim.dim_value) for dim in dims]
        data = {name: rng.integers(-40, 100, shape).astype(np.float32) for name in "xy"}
        yield {**data, "flag": np.array(turn != 1)}


def jobs(model, seed):
    rng = random.Random(seed)
    operators = sorted({node.op_type for node in model.graph.node if not node.domain} or {"Add"})
    yield {"rules": rng.choice([["simplify"], ["simplify", "fuse"]])}
    yield {"without": [rng.choice(operators)]}
    yield {"opset": rng.randint(9, 23)}


def runs_of(model, seed):
    """The feeds on which the original runs to finite results, with those."""
    has_einsum = "Einsum" in support.operators(model)
    for feed in feeds(model, seed):
        if has_einsum and not feed["x"].size:  # onnxruntime divides by zero, and the process dies
            continue
        try:
            results = support.run(model, feed)
        except Exception:
            continue
        if all(np.isfinite(result).all() for result in results):
            yield feed, results


def agree(got, want):
    slack = TOLERANCE * abs(want).max(initial=1)
    return (got.shape, got.dtype) == (want.shape, want.dtype) and np.allclose(got, want, 0, slack)


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def judge(before, runs, job):
    """The verdict, and what else there is to say."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.onnx"), Path(folder, "out.onnx")
        onnx.save(before, source)
        try:
            (result,) = onnx_rules.rewrite_files(source, target, **job)
        except Exception as error:
            return Verdict.RAISES, repr(error)
        if result.error and not isinstance(result.error, onnx_rules.GoalError):
            return Verdict.RAISES, repr(result.error)
        if not result.ok:
            return Verdict.REFUSED, ""
        after = onnx.load(target)
    try:
        if is_valid(before):
            onnx.checker.check_model(after, full_check=True)
        found = [(support.run(after, feed), wanted) for feed, wanted in runs]
    except Exception as error:
        lacks_kernel = "opset" in job and "NOT_IMPLEMENTED" in str(error)
        return Verdict.NO_KERNEL if lacks_kernel else Verdict.BROKEN, str(error)
    if all(agree(*pair) for results in found for pair in zip(*results, strict=True)):
        return Verdict.RIGHT, ""
    notices = [notice for notice in result.report.notices if "rounding" in notice]
    is_announced = notices and "rules" not in job
    return Verdict.ANNOUNCED if is_announced else Verdict.WRONG, "; ".join(notices)


def outcomes(seed, focus=None):
    """Empty if the graph runs at none of the sizes."""
    model = AimedMaker(seed, focus).model()
    runs = list(runs_of(model, seed))
    return [Outcome(seed, job, *judge(model, runs, job)) for job in jobs(model, seed) if runs]
