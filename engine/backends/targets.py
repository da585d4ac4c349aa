"""Back ends, as the question "would you take this node?" and, if they can, "run this"."""

from __future__ import annotations

from dataclasses import dataclass, replace

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..errors import UsageError
from ..graph.body import Body, opsets_of
from ..rewriting.objection import NodeCheck, Objection
from .rejections import Rejections
from .runners import Runner


@dataclass(frozen=True)
class Target:
    name: str
    checks: tuple[NodeCheck, ...] = ()
    rules: tuple[Rule, ...] = ()  # its own ways round
    opsets: range | None = None
    runner: Runner | None = None
    #: Its runner has the last word, so what the judges say is only where a search starts.
    is_advisory: bool = False
    #: The line by which a target file builds on this one.
    heading: str = ""
    warnings: tuple[str, ...] = ()
    notice: str = ""  # for each model's report
    #: If not, a node that would fall back to the CPU is rejected like any other.
    allows_fallback: bool = True
    #: What it runs slowly, and so no simplification or fusion may build.
    slow: NodeCheck | None = None
    #: Narrower ranges of opsets, each for the models with a node that its patterns match.
    moves: tuple[tuple[range, Rejections], ...] = ()
    #: It computes what depends on no input, whichever operators that takes.
    folds_constants: bool = False
    #: The `reject` lines with `assumes`. They judge the finished model, and no run overrules them.
    range_limits: NodeCheck | None = None

    def objection(self, node: ir.Node, body: Body) -> Objection | None:
        """The first reason why the node would fail, or else the first why it would fall back."""
        fallback = None
        for objection in filter(None, (check.objection(node, body) for check in self.checks)):
            if not (objection.falls_back and self.allows_fallback):
                return objection._replace(falls_back=False)
            fallback = fallback or objection
        return fallback

    def why_undecided(self, node: ir.Node, body: Body) -> str:
        undecided = (j.why_undecided(node, body) for j in self.checks if isinstance(j, Rejections))
        return next(filter(None, undecided), "")

    def rejects_outright(self, node: ir.Node, body: Body) -> bool:
        """Whether a `reject` line is about this operator, rather than its values."""
        found = (j.objection(node, body) for j in self.checks if isinstance(j, Rejections))
        return any(objection and not objection.is_to_value for objection in found)

    @property
    def has_reject_lines(self) -> bool:
        """Whether it has `reject` lines, and so may take one spelling of an operator and not
        another.
        """
        return any(isinstance(check, Rejections) for check in self.checks)

    @property
    def has_fallbacks(self) -> bool:
        return self.allows_fallback and any(
            isinstance(check, Rejections | Listing) and check.falls_back for check in self.checks
        )

    def rejecting(self, rules: tuple[Rule, ...], falls_back: bool = False) -> Target:
        checks = (*self.checks, Rejections(self.name, rules, falls_back)) if rules else self.checks
        return replace(self, checks=checks)

    def on_paper(self, why: str) -> Target:
        notice = f"judged on paper, and nothing was run: {why}, so {self.name}'s file alone decided"
        return replace(self, runner=None, is_advisory=False, notice=notice)

    def check_opset(self, opset: int | None) -> None:
        if opset is not None and self.opsets and opset not in self.opsets:
            accepted = f"{self.opsets[0]} to {self.opsets[-1]}"
            raise UsageError(f"{self.name} accepts opset {accepted}, not {opset}")

    def narrowed_for(self, model: ir.Model) -> Target:
        """With the first narrower range of opsets that the model needs and is not in."""
        opset = opsets_of(model.graph).get("")
        for opsets, needing in self.moves:
            if opset not in opsets:
                body = Body(model)
                if any(needing.objection(node, body) for node in body.nodes()):
                    return replace(self, opsets=opsets)
        return self

    def opset_for(self, opset: int | None) -> int | None:
        """The nearest that it accepts, if a model of this opset must move."""
        if opset is None or not self.opsets or opset in self.opsets:
            return None
        return self.opsets[0] if opset < self.opsets[0] else self.opsets[-1]


@dataclass(frozen=True)
class Listing:
    """Rejects the operators that a list lacks."""

    name: str
    operators: frozenset[tuple[str, str]]  # by domain and name
    fallback_domains: frozenset[str] = frozenset()  # their other operators run on the CPU

    @property
    def falls_back(self) -> bool:
        return bool(self.fallback_domains)

    def objection(self, node: ir.Node, body: Body) -> Objection | None:
        if (node.domain, node.op_type) in self.operators:
            return None
        falls_back = node.domain in self.fallback_domains
        return Objection(f"{self.name} does not list it", falls_back=falls_back)
