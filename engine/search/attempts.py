"""One rewriting of the original model, under what the search has learned and chosen so far."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import onnx_ir as ir

from onnx_rules.dsl.rules import Demands, Rule

from ..goals.goal import Advised, LacksProof
from ..graph.backup import copy_of
from ..graph.traversal import label, model_nodes
from ..harness.arrays import Values
from ..report import Report, Unreached
from ..rewriting.observer import Observer
from .cases import TestCase
from .free_sizes import name_sizes
from .learning import LearnedRejection
from .oracle import Passed
from .origins import OriginRecorder


@dataclass(frozen=True)
class Settings:
    """Everything that an attempt depends on, apart from the original and the user's options."""

    learned: tuple[LearnedRejection, ...] = ()
    #: Rules that made a failing piece run, and so are tried first.
    preferred: tuple[Rule, ...] = ()
    opset: int | None = None
    #: The simplifications and fusions that are left out.
    skipped: frozenset[str] = frozenset()
    #: `simplify` runs although nobody asked for it, and folds constants even if they grow.
    simplifies: bool = False
    #: Packs that `--tune` adds.
    packs: tuple[str, ...] = ()
    #: The target file's `accept` and `reject` lines are not applied.
    ignores_target_file: bool = False
    #: The free sizes of the inputs get plain names, and one name where they must be equal.
    names_sizes: bool = False

    def with_lines(self, *learned: LearnedRejection) -> Settings:
        return replace(self, learned=tuple(dict.fromkeys([*self.learned, *learned])))

    @property
    def demands(self) -> Demands:
        """What the learned lines say."""
        return reduce(Demands.then, (line.demands for line in self.learned), Demands())


#: Rewrites a model in place.
Rewrite = Callable[[ir.Model, Settings, Observer], Report]


@dataclass(eq=False)
class Attempt:
    settings: Settings
    model: ir.Model
    report: Report
    #: The back end's worst answer, once it has run right on all samples.
    passed: Passed | None = None

    @classmethod
    def of(cls, original: ir.Model, settings: Settings, rewrite: Rewrite) -> Attempt:
        model = copy_of(original)
        report = rewrite(model, settings, OriginRecorder())
        if settings.names_sizes:
            name_sizes(model)
        return cls(settings, model, report)

    @property
    def misses_goal(self) -> bool:
        """Whether a hard constraint of the goal is violated."""
        return not all(isinstance(item, Advised) for item in self.report.unreached)

    @property
    def lacks_proof(self) -> Unreached | None:
        """A node that would be lowered if an assumption were proved."""
        return next((item for item in self.report.unreached if isinstance(item, LacksProof)), None)

    def on(self, feed: Values) -> TestCase:
        """The rewritten model with these inputs."""
        return self._cases.setdefault(id(feed), TestCase(self.model, feed))

    def obstacle(self, old: ir.Node) -> Unreached | None:
        """Why a rejected node of an earlier attempt is still in this one; None if it is gone."""
        key = old.op_type, [value.name for value in old.outputs]
        same = (
            n for n in model_nodes(self.model) if (n.op_type, [v.name for v in n.outputs]) == key
        )
        labels = set(map(label, same))
        return next((item for item in self.report.unreached if item.node in labels), None)

    @cached_property
    def _cases(self) -> dict[int, TestCase]:
        return {}
