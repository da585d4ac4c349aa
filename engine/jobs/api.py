"""The library's calls."""

from __future__ import annotations

from contextlib import closing
from typing import TypeVar, Unpack

import onnx
import onnx_ir as ir

from .. import storage
from ..errors import RewriteError, UsageError
from ..graph.backup import copy_of, take_graphs
from ..loading.ruleset import Rules, RuleSet, book_of
from ..pipeline.options import Keywords, Options
from ..pipeline.pipeline import Pipeline
from ..pipeline.target_wording import missed_goal
from ..progress import logger
from ..report import Report

_Model = TypeVar("_Model", onnx.ModelProto, ir.Model)


def rewrite(
    model: _Model,
    rules: Rules | None = None,
    **keywords: Unpack[Keywords],
) -> _Model:
    """Rewrite a model with packs, rule files or rule sets; with none and no goal, `simplify`.

    A `ModelProto` stays as it is, and a new one is returned. An `ir.Model` is changed in place,
    unless a goal is missed or verification fails. The keywords are the command's flags.
    """
    if not isinstance(model, onnx.ModelProto | ir.Model):
        kind = type(model).__name__
        raise UsageError(
            f"rewrite takes a ModelProto or an ir.Model, not a {kind}; for files, see rewrite_files"
        )
    options = Options.of_call(keywords)
    with closing(Pipeline(options, [] if rules is None else [rules])) as pipeline:
        pipeline.log_target_warnings()
        return _run(pipeline, model)


def _run(pipeline: Pipeline, model: _Model) -> _Model:
    options = pipeline.options
    if isinstance(model, onnx.ModelProto):
        converted = storage.from_proto(model)
        pipeline.check_unwanted([converted])
        _log_missed_goal(pipeline.run(converted))
        return storage.to_proto(converted)
    pipeline.check_unwanted([model])
    backup = copy_of(model) if options.has_goal or options.edits or options.verify else None
    try:
        _log_missed_goal(pipeline.run(model))
    except RewriteError:
        if backup:
            take_graphs(model, backup)
            model.metadata_props.clear()
            model.metadata_props.update(backup.metadata_props)
        raise
    return model


def _log_missed_goal(report: Report) -> None:
    """With `allow_partial`, the caller gets a model and no report."""
    if report.unreached:
        logger.warning("%s", missed_goal(report))


class RewritePass(ir.passes.InPlacePass):
    """Rules as one of onnx-ir's passes. `report` tells of the latest call."""

    def __init__(self, rules: Rules = "simplify") -> None:
        super().__init__()
        self._rules = RuleSet(book_of(rules))
        self.report: Report | None = None

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self.report = self._rules.apply(model)
        return ir.passes.PassResult(model, modified=bool(self.report.firings))
