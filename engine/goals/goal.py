"""What a back end takes, and the least change that gets a model there."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..backends.targets import Target
from ..deadline import NO_DEADLINE, Deadline
from ..errors import GoalError
from ..graph.body import Body, constant_value, opsets_of
from ..graph.constants import Constants
from ..graph.fixed_values import FixedValues
from ..graph.places import Scope
from ..graph.traversal import is_used, label, operator_name, readers
from ..graph.wiring import tried_as_output
from ..operators.decline import Cause, Decline
from ..operators.inference import array_of
from ..report import Unreached
from ..rewriting.assumptions import is_vouched_for
from ..rewriting.objection import Objection
from ..rewriting.observer import Proposal, Site, tried_on
from ..rewriting.worklist import Rewriter, RunState
from .fallbacks import FallbackPlanner
from .moving import awaits_move, begin_move, check_opset, respell
from .planner import NoLowering
from .steps import is_cast
from .tiers import Tiers
from .unwanted import dotted


@dataclass(frozen=True)
class Advised(Unreached):
    """Only a target file objects to the node. A run on its back end has the last word."""

    has_candidates: bool  # whether any lowering rule matched it


@dataclass(frozen=True)
class LacksProof(Unreached):
    """Its lowering has an unproved assumption. No run overrules that, as a sample proves none."""


class Goal:
    def __init__(
        self,
        without: Sequence[str],
        target: Target | None,
        opset: int | None,
        own_rules: Sequence[Rule],
        pack: Callable[[str], Sequence[Rule]],
        deadline: Deadline = NO_DEADLINE,
        scope: Scope | None = None,
    ) -> None:
        """`own_rules` are the user's; `pack` gives a shipped pack when one is needed.

        `scope` limits `without` alone, since an opset and a target are the whole model's.
        """
        self._scope = scope
        self._target, self._deadline = target, deadline
        self._opset = opset
        self._moves = False  # the model at hand
        self._without = frozenset(map(dotted, without))
        self._tiers = Tiers(own_rules, pack, target)
        self._planner: FallbackPlanner | None = None
        self._fixed: tuple[Body, FixedValues] | None = None
        if opset is not None:
            check_opset(opset)

    def begin(self, model: ir.Model, run: RunState) -> None:
        run.veto, run.lowers = self._veto, self._lowers if self._target else None
        runner = self._target and self._target.runner
        run.computes_in_float16 = bool(runner and runner.description.precision == "float16")
        self._moves = self._opset not in (None, opsets_of(model.graph).get("", self._opset))
        if self._target and (self._target.has_reject_lines or self._target.slow):
            run.veto_readers = self._veto_readers
        if unwanted := {f for f in model.functions.values() if self._must_go(f, model)}:
            from onnx_ir.passes.common import InlinePass

            InlinePass(unwanted.__contains__)(model)
        if self._opset is not None:
            begin_move(model, self._opset)

    def respell(self, rewriter: Rewriter) -> None:
        """Move the nodes that the new opset can say as they are, or in another spelling."""
        for node in rewriter.body.nodes() if self._opset is not None else ():
            if node.graph is not None:
                self._respell(node, rewriter)

    def reach(self, rewriter: Rewriter) -> bool:
        """Lower what stands in the way. True if anything changed."""
        body, firings = rewriter.body, rewriter.run.report.firings
        count = len(firings)
        planner = self._planner_for(rewriter)
        plain = Constants(body.model, body.opsets)  # also those that are left to the runtime
        # The last node first: a rule may need a node and what it reads (SequenceAt, its sequence).
        stack = body.nodes()
        casts = deque[ir.Node]()  # these come last, since their neighbours' Casts may cancel them
        while stack or casts:
            has_waited = not stack
            node = casts.popleft() if has_waited else stack.pop()
            if node.graph is None:
                continue
            rewriter.run.unreached.pop(node, None)
            rewriter.run.fallbacks.pop(node, None)
            objection = self._respell(node, rewriter) or self.objection(node, body)
            if not objection or _remove_trivially(node, rewriter, plain):
                continue
            if is_cast(node) and not (has_waited or objection.is_to_value or awaits_move(node)):
                casts.append(node)
                continue
            try:
                stack += planner.lower(node, objection)
            except NoLowering as decline:
                if objection.falls_back:
                    left = Unreached(operator_name(node), label(node), objection.reason)
                    rewriter.run.fallbacks[node] = left
                    continue
                reason = f"{objection.reason}; {decline}"
                if awaits_move(node) and self._opset is None:  # no valid model holds it
                    raise GoalError(f"{node.op_type} at {label(node)}: {reason}") from None
                rewriter.run.unreached[node] = self._unreached(node, reason, decline)
        if len(firings) > count:
            return True
        self._planner = self._fixed = None  # they hold the model
        self._note_undecided(rewriter)
        if self._moves and self._target is None:  # a target says by itself what it lacks
            from .kernels import missing_kernels

            notices = rewriter.run.report.notices
            notices += [n for n in dict.fromkeys(missing_kernels(body)) if n not in notices]
        return False

    def _planner_for(self, rewriter: Rewriter) -> FallbackPlanner:
        if self._planner is None or self._planner.rewriter is not rewriter:
            objection = partial(self.objection, body=rewriter.body)
            has_fallbacks = bool(self._target and self._target.has_fallbacks)
            self._planner = FallbackPlanner(rewriter, objection, self._tiers, has_fallbacks)
        return self._planner

    def _lowers(self, site: Site, rewriter: Rewriter) -> bool:
        """A user's rule chains with the target's. A shipped one only runs where it needs none."""
        if is_vouched_for(site.rule):
            return False
        is_rejected = any(self.objection(node, site.body) for node in site.nodes)
        return is_rejected and self._planner_for(rewriter).adopts(site)

    def _unreached(self, node: ir.Node, reason: str, failure: NoLowering) -> Unreached:
        missed = operator_name(node), label(node), reason
        if failure.lacks_proof:
            return LacksProof(*missed)
        if self._is_advisory(node):
            return Advised(*missed, failure.has_candidates)
        return Unreached(*missed)

    def _note_undecided(self, rewriter: Rewriter) -> None:
        body, target = rewriter.body, self._target
        for node in body.nodes() if target and target.has_reject_lines else ():
            is_open = is_judged(node, body) and node not in rewriter.run.unreached
            if why_undecided := target and is_open and target.why_undecided(node, body):
                rewriter.run.undecided[node] = Unreached(
                    operator_name(node), label(node), why_undecided
                )

    def _respell(self, node: ir.Node, rewriter: Rewriter) -> Objection | None:
        """Why the node cannot move; None if it has, or need not."""
        try:
            if awaits_move(node):
                respell(node, rewriter)
        except Decline as decline:
            return Objection(decline.reason)
        return None

    def objection(self, node: ir.Node, body: Body) -> Objection | None:
        if awaits_move(node):
            return Objection(f"opset {body.opset} cannot say it")
        if self._is_unwanted(node.domain, node.op_type) and self._is_in_scope(node, body):
            return Objection("it is to be removed")
        if self._target is None or not is_judged(node, body):
            return None
        self._deadline.check()  # the planner asks about every node that it considers
        found = self._target.objection(node, body)
        return None if found and self._is_left_to_fold(node, body) else found

    def _is_in_scope(self, node: ir.Node, body: Body) -> bool:
        return not self._scope or node.graph is None or self._scope.holds(node, body.places)

    def _is_left_to_fold(self, node: ir.Node, body: Body) -> bool:
        """Whether the back end will make constants of results that we have not computed."""
        if not (self._target and self._target.folds_constants):
            return False
        if self._fixed is None or self._fixed[0] is not body:
            self._fixed = body, FixedValues(body.facts)
        fixed, result = self._fixed[1], node.outputs[0]
        return not fixed.is_computed(result) and result in fixed

    def _is_advisory(self, node: ir.Node) -> bool:
        is_firm = awaits_move(node) or self._is_unwanted(node.domain, node.op_type)
        return not is_firm and self._target is not None and self._target.is_advisory

    def _must_go(self, function: ir.Function, model: ir.Model) -> bool:
        if self._is_unwanted(function.domain, function.name):
            return True
        if self._target is None:
            return False
        call = ir.Node(function.domain, function.name, [], overload=function.overload)
        return self._target.rejects_outright(call, Body(model))

    def _is_unwanted(self, domain: str, name: str) -> bool:
        return name in self._without or f"{domain or 'ai.onnx'}.{name}" in self._without

    def _veto(self, nodes: Sequence[ir.Node], body: Body) -> None:
        for node in nodes:
            if objection := self.objection(node, body):
                reason = f"it would build {operator_name(node)}: {objection.reason}"
                raise Decline(Cause.GOAL, reason)

    def _veto_readers(self, proposal: Proposal) -> None:
        after = dict.fromkeys(node for value in proposal.old for node in readers(value))
        taken = [node for node in after if not self.objection(node, proposal.body)]
        slow = self._target.slow if self._target and proposal.only_optimizes else None
        fast = [node for node in after if slow and not slow.objection(node, proposal.body)]
        with tried_on(proposal.old, proposal.new):
            self._veto(taken, proposal.body)
            for node in (*proposal.nodes, *fast) if slow else ():
                if slow and (objection := slow.objection(node, proposal.body)):
                    raise Decline(Cause.GOAL, f"it would be slower on {objection.reason}")
        for old, new in zip(proposal.old, proposal.new, strict=True):
            self._veto_as_output(old, new, taken, proposal.body)

    def _veto_as_output(
        self, old: ir.Value, new: ir.Value, taken: Sequence[ir.Node], body: Body
    ) -> None:
        """Keep the last node before an output if the target rejects its operand as an output."""
        last, maker = old.producer(), new.producer()
        if not (old.is_graph_output() and last and maker and new in last.inputs):
            return
        if not self.objection(maker, body):
            with tried_on([old], [new]), tried_as_output(new, last):
                self._veto([maker, *taken], body)


def is_judged(node: ir.Node, body: Body) -> bool:
    """Whether the goal looks at this node. For a function's call, it looks at the body instead."""
    is_constant = node.op_type == "Constant" and not node.domain
    return not is_constant and node.op_identifier() not in body.model.functions


def _tensor(value: ir.Value, body: Body, plain: Constants) -> ir.TensorProtocol | None:
    """What a constant holds, or a value such as the Shape of a fixed-size tensor."""
    facts = body.facts
    if (stored := facts.tensor(value)) is not None:
        return stored
    array = facts.constant(value) if facts.is_constant(value) else array_of(facts.of(value))
    if array is None and facts.constants.sensitive:  # a lowering would round otherwise too
        array = plain.array(value)
    return None if array is None else ir.tensor(array)


def _remove_trivially(node: ir.Node, rewriter: Rewriter, plain: Constants) -> bool:
    """A node needs no rule if nothing reads it, or if it makes constants."""
    body = rewriter.body
    used = [value for value in node.outputs if is_used(value)]
    if not used:
        rewriter.remove_unused("dead_code", node.outputs)
    elif body.function is None or node.op_type != "Constant":
        tensors = [_tensor(value, body, plain) for value in used]
        for value, tensor in zip(used, tensors, strict=True):
            if tensor is not None and not value.is_graph_output():
                if not body.facts.is_constant(value) and array_of(body.facts.of(value)) is None:
                    rewriter.note_rounding("fold_constants", body.sensitivity.step(value) or node)
                rewriter.replace("fold_constants", value, constant_value(tensor))
    return node.graph is None
