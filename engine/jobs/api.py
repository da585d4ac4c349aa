"""The library's calls."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import TypeVar

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from .. import storage
from ..errors import RewriteError, UsageError
from ..graph.backup import copy_of, take_graphs
from ..loading.ruleset import Rules, RuleSet, book_of
from ..pipeline.options import Options
from ..pipeline.pipeline import Pipeline
from ..report import Report

_Model = TypeVar("_Model", onnx.ModelProto, ir.Model)
_Path = str | os.PathLike[str]


def rewrite(
    model: _Model,
    rules: Rules | None = None,
    *,
    without: str | Sequence[str] = (),
    target: _Path | None = None,
    opset: int | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    freeze: Mapping[str, ArrayLike] | None = None,
    freeze_weights: bool = False,
    start_at: str | Sequence[str] = (),
    end_at: str | Sequence[str] = (),
    expose: str | Sequence[str] = (),
    append: str | Sequence[str] | Mapping[str, str] = (),
    retype: Mapping[str, DTypeLike | int] | None = None,
    rename: Mapping[str, str] | None = None,
    keep_functions: bool = False,
    float16: bool = False,
    int32: bool = False,
    verify: bool = False,
    provider: str = "cpu",
    inputs: _Path | Mapping[str, np.ndarray] | None = None,
    tolerance: float | None = None,
    time_limit: float = Options.time_limit,
) -> _Model:
    """Rewrite a model with packs, rule files or rule sets; with none and no goal, `simplify`.

    A `ModelProto` stays as it is, and a new one is returned. An `ir.Model` is changed in place,
    unless a goal is missed or verification fails.
    """
    if not isinstance(model, onnx.ModelProto | ir.Model):
        kind = type(model).__name__
        raise UsageError(
            f"rewrite takes a ModelProto or an ir.Model, not a {kind}; for files, see rewrite_files"
        )
    options = Options.of_call(locals())
    with closing(Pipeline(options, [] if rules is None else [rules])) as pipeline:
        pipeline.log_target_warnings()
        return _run(pipeline, model)


def _run(pipeline: Pipeline, model: _Model) -> _Model:
    options = pipeline.options
    if isinstance(model, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        converted = storage.from_proto(copy)
        pipeline.check_unwanted([converted])
        pipeline.run(converted)
        return storage.to_proto(converted)
    pipeline.check_unwanted([model])
    backup = copy_of(model) if options.has_goal or options.edits or options.verify else None
    try:
        pipeline.run(model)
    except RewriteError:
        if backup:
            take_graphs(model, backup)
        raise
    return model


class RewritePass(ir.passes.InPlacePass):
    """Rules as one of onnx-ir's passes. `report` tells of the latest call."""

    def __init__(self, rules: Rules = "simplify") -> None:
        super().__init__()
        self._rules = RuleSet(book_of(rules))
        self.report: Report | None = None

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self.report = self._rules.apply(model)
        return ir.passes.PassResult(model, modified=bool(self.report.firings))
