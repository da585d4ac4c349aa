"""From a match to a replacement that is safe to splice in, and the splice itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from onnx_rules.dsl.patterns import Output
from onnx_rules.dsl.rules import Rule
from onnx_rules.dsl.signatures import signature

from ..graph.body import Body, is_loose_constant
from ..graph.purity import is_pure
from ..graph.traversal import all_nodes, ancestors, is_used, readers, reads
from ..operators.decline import Cause, Decline
from ..operators.kinds import is_tensor
from ..operators.numbers import type_name
from ..operators.shapes import Fact, dims
from .assumptions import Scrutiny, check_assumptions, is_vouched_for
from .build.assumed_sizes import assuming_sizes
from .build.builder import Builder
from .build.evaluator import Evaluator
from .build.values import describe, unknown_about
from .match.matching import Match
from .observer import Site
from .wrapping import splice_around


def check_conditions(
    rule: Rule, evaluator: Evaluator, scrutiny: Scrutiny = Scrutiny.PROVE
) -> Evaluator:
    """Gives the evaluator for the replacement, which like the guards knows what is assumed."""
    informed = assuming_sizes(rule, evaluator)
    for guard in rule.guards:
        if not informed.holds(guard):
            raise Decline(Cause.GUARD, "the condition is false", guard.span)
    check_assumptions(rule, evaluator, scrutiny)
    return informed


def check_match(query: Rule, match: Match, body: Body) -> None:
    """Declines unless the conditions hold. It leaves no trace."""
    builder = Builder(body)
    try:
        check_conditions(query, Evaluator(builder, match.bindings, match.nodes, match.replaced))
    finally:
        builder.discard()


def draft(
    rule: Rule,
    match: Match,
    node: ir.Node,
    body: Body,
    keep_functions: bool,
    on_looking_around: Callable[[], None] | None = None,
    scrutiny: Scrutiny = Scrutiny.PROVE,
    make_evaluator: Callable[..., Evaluator] | None = None,
) -> Site:
    """Build the replacement outside the graph, or decline and leave no trace."""
    assert rule.replacement is not None
    builder = Builder(body)
    evaluator = (make_evaluator or Evaluator)(
        builder, match.bindings, match.nodes, match.replaced, keep_functions, on_looking_around
    )
    try:
        evaluator = check_conditions(rule, evaluator, scrutiny)
        old, new = paired_results(match, evaluator.value(rule.replacement), builder, rule)
        site = Site(rule, body, node, match.nodes, match.bindings, old, new, builder.keep_only(new))
        site.wraps = _wraps(site)
        _check(site)
    except BaseException as error:
        builder.discard()
        if isinstance(error, Decline):
            error.span = error.span or rule.replacement.span
        raise
    return site


def splice(site: Site, stem: str) -> list[ir.Node]:
    """Put a draft in the graph, and return the nodes that this leaves unused and removes."""
    if site.wraps and (_reads_replaced(site) or site.old[0].producer() is None):
        return splice_around(site, stem)
    body = site.body
    heirs: dict[ir.Value, ir.Value] = {}
    for old, new in zip(site.old, site.new, strict=True):
        producer = new.producer()
        if producer is not None and producer.graph is None and new not in heirs:
            heirs[new] = old
            new.name = old.name
    _pass_on_node_names(heirs, body)
    _trim_outputs(site)
    if site.nodes:
        body.insert(site.node, site.nodes, stem)
    body.unsorted |= _spans_nodes(site.rule)
    for old, new in zip(site.old, site.new, strict=True):
        body.replace(old, new, takes_name=heirs.get(new) is old)
    return body.remove_unused([*site.new, *site.old])


def paired_results(
    match: Match, result: Any, builder: Builder, rule: Rule
) -> tuple[list[ir.Value], list[ir.Value]]:
    results = result if rule.replaces_list else [result]
    results = results if type(results) is list else [results]
    wanted = [value for value in match.replaced if value is not None]
    # Outputs that nothing reads are not built, unless that goes for the whole node.
    used = {v for v in wanted if v.graph is None or is_used(v)} or {
        value for value in wanted[:1] if not any(map(is_used, _siblings(value)))
    }
    old, new = [], []
    for index, value in enumerate(match.replaced):
        if value not in used:
            continue
        if index >= len(results):
            raise Decline(Cause.VALUE, f"the replacement has no value for {describe(value)}")
        dtype = None
        if not is_tensor(results[index]) and not (dtype := builder.body.facts.dtype(value)):
            raise unknown_about(value, "the element type of {} is unknown")
        replacement = builder.tensor(results[index], dtype)
        if replacement is not value:
            old.append(value)
            new.append(replacement)
    return old, new


def _siblings(value: ir.Value) -> tuple[ir.Value, ...]:
    producer = value.producer()
    return tuple(producer.outputs) if producer else ()


def _wraps(site: Site) -> bool:
    if site.rule.matches_any_value:
        return True
    return not (is_vouched_for(site.rule) or _spans_nodes(site.rule)) and _reads_replaced(site)


def _reads_replaced(site: Site) -> bool:
    return any(value in site.old for node in site.nodes for value in reads(node))


def _check(site: Site) -> None:
    body, facts = site.body, site.body.facts
    pairs = list(zip(site.old, site.new, strict=True))
    for old, new in pairs:
        if difference := _difference(facts.of(old), facts.of(new)):
            raise Decline(Cause.DIFFERENT, f"the replacement {difference}")
    if not site.nodes and not any(body.can_replace(old, new) for old, new in pairs):
        raise Decline(Cause.STRUCTURE, "it would change nothing")
    if body.function is not None and body.opset < 9:
        _check_constants(site)
    # With one node replaced, all that the match binds is upstream of it or its own output.
    upstream = ancestors(site.new, _common_sources(site)) if _spans_nodes(site.rule) else site.nodes
    if site.wraps:
        _check_wrapped(site)
        upstream = [*{*ancestors(site.new, site.old)} - {*site.nodes}] if _reads_far(site) else []
    if not set(site.old).isdisjoint([*site.new, *(v for node in upstream for v in reads(node))]):
        raise Decline(Cause.STRUCTURE, "the replacement reads a value that it replaces")
    if len(site.matched) > 1 or len(site.node.outputs) > 1:
        _check_draws(site)


def _reads_far(site: Site) -> bool:
    """Whether a new node reads a computed value from outside the match."""
    matched = site.matched if site.old[0].producer() else ()
    near = {*site.old, *(value for node in matched for value in (*node.inputs, *node.outputs))}
    near.update(value for node in all_nodes(site.nodes) for value in node.outputs)
    used = (*site.new, *(value for node in site.nodes for value in reads(node)))
    return any(value not in near and value.producer() for value in used)


def _check_wrapped(site: Site) -> None:
    for value in site.old:
        if value.producer() is None and value.is_graph_output():
            raise Decline(Cause.VALUE, f"{describe(value)} is an output that no node computes")
    if site.old[0].producer() is None and _reads_far(site):
        raise Decline(Cause.VALUE, "what stands for an input cannot read a computed value")


def _check_constants(site: Site) -> None:
    """A function has no initializers, and an early Constant holds only floats."""
    for value in (*site.new, *(value for node in site.nodes for value in reads(node))):
        dtype = site.body.facts.dtype(value) if is_loose_constant(value) else None
        if dtype and not dtype.is_floating_point():
            reason = f"a function holds no {type_name(dtype)} constant before opset 9"
            raise Decline(Cause.OPSET, reason)


def _spans_nodes(rule: Rule) -> bool:
    """Whether the rule replaces values of several nodes, used or not."""
    roots = rule.roots
    return len(roots) > 1 and len({r.node if isinstance(r, Output) else r for r in roots}) > 1


def _common_sources(site: Site) -> set[ir.Value]:
    """Values that every replaced value is made from. None of them can depend on one."""
    sources, matched = [], set(site.matched)
    for old in site.old:
        found: set[ir.Value] = set()
        stack = [old]
        while stack:
            node = stack.pop().producer()
            if node is not None and node in matched:
                fresh = [value for value in node.inputs if value and value not in found]
                found.update(fresh)
                stack += fresh
        sources.append(found)
    return set.intersection(*sources)


def _check_draws(site: Site) -> None:
    """A random node that is built again draws more often if it stays, or moves into a body."""
    facts = site.body.facts
    if all(is_pure(node, facts) for node in site.nodes):
        return
    rebuilt = {node.op_type for node in site.nodes}
    for node in site.matched:
        if node.op_type in rebuilt and not is_pure(node, facts) and _stays(node, site):
            raise Decline(Cause.STRUCTURE, f"{node.op_type} would run twice, and may be random")


def _stays(node: ir.Node, site: Site) -> bool:
    return node.graph is not site.node.graph or any(
        value.is_graph_output()
        or any(user not in site.matched or _stays(user, site) for user in readers(value))
        for value in node.outputs
        if value not in site.old
    )


def _difference(old: Fact, new: Fact) -> str:
    if (old.members and new.dtype) or (old.dtype and new.members):
        return "is a sequence, and the original a tensor" if new.members else "is no sequence"
    if old.dtype and new.dtype and old.dtype != new.dtype:
        return f"is {type_name(new.dtype)}, and the original {type_name(old.dtype)}"
    if old.shape is None or new.shape is None or old.shape == new.shape:
        return ""
    pairs = zip(old.shape, new.shape, strict=False)
    if len(old.shape) != len(new.shape) or any(dims.equal(*pair) is False for pair in pairs):
        return f"has the shape {describe(new.shape)}, and the original {describe(old.shape)}"
    return ""


def _pass_on_node_names(heirs: dict[ir.Value, ir.Value], body: Body) -> None:
    """The node that yields a result takes the name of the one that did."""
    given: set[ir.Node] = set()
    for new, old in heirs.items():
        heir, node = new.producer(), old.producer()
        assert heir is not None and node is not None
        if heir.name is not None or node in given:
            continue
        given.add(node)
        heir.name, heir.doc_string = node.name, node.doc_string
        if node.metadata_props:
            heir.metadata_props.update(node.metadata_props)
        if node.name and len(node.outputs) > 1:  # it may stay
            node.name = body.names.nodes.fresh(f"{node.name}/{node.op_type}")


def _trim_outputs(site: Site) -> None:
    """Leave out the optional outputs at the end of a new node that nothing reads."""
    for node in site.nodes:
        if len(node.outputs) > 1 and (
            operator := signature(node.domain, node.op_type, site.body.opset_of(node))
        ):
            count = len(node.outputs)
            while 1 < count <= len(operator.outputs) and operator.outputs[count - 1].optional:
                if node.outputs[count - 1].uses() or node.outputs[count - 1] in site.new:
                    break
                count -= 1
            if node.op_type != "BatchNormalization":  # its mode depends on how many it has
                node.resize_outputs(count)
