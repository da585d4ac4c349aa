"""Keeps a rewrite from changing the last digit of a value that is truncated or compared.

`N * 7 / 3` is a whole number for N = 27, and `N * (7 / 3)` lies just below it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.rules import Rule
from onnx_rules.rules import ROOT

from ..graph.facts import Facts
from ..graph.sensitivity import Sensitivity, why_sensitive
from ..graph.traversal import uses_through
from ..operators import Trait, record_of
from ..operators.computation import Array, is_float
from ..operators.decline import Cause, Decline
from ..operators.numbers import is_lossless
from .assumptions import Scrutiny, is_vouched_for
from .observer import Site

# These rules only optimize, so they give way wherever the last digit matters.
_OPTIMIZING = (ROOT / "simplify", ROOT / "fuse", ROOT / "tune")
_WHOLE_IN_FLOAT16 = 2048
_ROUND_ALIKE = {"Sub": "Add", "Sum": "Add", "Gemm": "MatMul", "Reciprocal": "Div"}
# The operators that may interpolate, with the default of their `mode`.
_SAMPLING_MODES = {
    "Resize": "nearest",
    "Upsample": "nearest",
    "GridSample": "linear",
    "RoiAlign": "avg",
}


def check_rounding(site: Site, scrutiny: Scrutiny = Scrutiny.PROVE) -> None:
    """Declines a shipped rule that could move a result by a whole step."""
    rule, end = site.rule, None
    if only_optimizes(rule):
        end = magnifier(site) or _comparison(site)
    elif scrutiny is not Scrutiny.TRUST and is_vouched_for(rule):
        end = _step_after_lowering(site) or _phase_test(site)
    if end is not None:
        change = "it would change the rounding" if rule.tolerance is None else "it approximates"
        reason = f"{change}, and {why_sensitive(end)}"
        raise Decline(Cause.ROUNDING, reason, (rule.replacement or rule).span)


def check_whole_numbers(site: Site) -> None:
    """For a back end that computes in float16: declines a lowering of large integers to floats.

    The shipped rules count on float's 24 bits. A sample need not hold an integer that shows it.
    """
    if not is_vouched_for(site.rule) or any(record_of(n).has(Trait.CASTS) for n in site.matched):
        return
    facts = site.body.facts
    for node in (node for node in site.nodes if record_of(node).has(Trait.CASTS)):
        ends = [value for value in (node.inputs[0], node.outputs[0]) if value is not None]
        integers = [v for v in ends if (dtype := facts.dtype(v)) and dtype.is_integer()]
        has_float = any((dtype := facts.dtype(v)) and dtype.is_floating_point() for v in ends)
        if has_float and any(
            site.body.ranges.of(v).magnitude > _WHOLE_IN_FLOAT16 for v in integers
        ):
            reason = (
                f"float16 holds integers only up to {_WHOLE_IN_FLOAT16}; --range may bound them"
            )
            raise Decline(Cause.ROUNDING, reason, (site.rule.replacement or site.rule).span)


def _step_after_lowering(site: Site) -> ir.Node | None:
    """A lowering may round otherwise wherever runtimes do so too, as after a trained layer."""
    is_approximate = site.rule.tolerance is not None
    end = None
    if is_approximate or _has_fixed_digits(site):
        end = _end(site, Sensitivity.TRUNCATED) or _end(site, Sensitivity.COMPARED)
    elif _rounds(site):
        end = _end(site, Sensitivity.TRUNCATED)
        if end and _tests_for_zero(end, site.body.facts):
            return None
    if end is None or all(map(site.body.sensitivity.is_learned, site.old)):
        return None
    return end if is_approximate or not _rounds_alike(site) else None


def _phase_test(site: Site) -> ir.Node | None:
    """Where a frequency is real, rounding alone decides the sign of its imaginary part."""
    if site.node.op_type not in ("STFT", "DFT") or site.node.domain:
        return None
    picks = Trait.REARRANGES | Trait.GATHERS
    uses = uses_through(site.node.outputs[0], lambda node: record_of(node).has(picks))
    return next((node for node, _ in uses if record_of(node).has(Trait.JUMPS)), None)


def _rounds(site: Site) -> bool:
    """Whether it replaces an operator whose result is rounded, as against picked or whole."""
    record, dtype = record_of(site.node), site.body.facts.dtype(site.node.outputs[0])
    is_float = dtype is not None and dtype.is_floating_point()
    computes = record.has(Trait.ELEMENTWISE | Trait.REDUCTION | Trait.WEIGHS)
    is_exact = record.has(Trait.EXACT | Trait.JUMPS) or bool(record.truncates)
    return is_float and (_interpolates(site.node) or (computes and not is_exact))


def _interpolates(node: ir.Node) -> bool:
    default = None if node.domain else _SAMPLING_MODES.get(node.op_type)
    return default is not None and node.attributes.get_string("mode", default) != "nearest"


def _tests_for_zero(node: ir.Node, facts: Facts) -> bool:
    """A last digit does not decide that, as in the guard of a division by a norm."""
    constants = (facts.constant(value) for value in node.inputs if value)
    return node.op_type == "Equal" and any(c is not None and not c.any() for c in constants)


def _has_fixed_digits(site: Site) -> bool:
    """Whether it replaces one operation that every runtime rounds alike."""
    record, dtype = record_of(site.node), site.body.facts.dtype(site.node.outputs[0])
    is_float = dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE)
    return is_float and record.has(Trait.ROUNDS_ONCE) and not record.truncates


def only_optimizes(rule: Rule) -> bool:
    return _is_optimizing(rule.span.source.path)


@cache
def _is_optimizing(path: Path | None) -> bool:
    return path is not None and path.resolve().parent in map(Path.resolve, _OPTIMIZING)


def magnifier(site: Site) -> ir.Node | None:
    """The node that truncates a value whose last digit the rewrite may change."""
    end = _end(site, Sensitivity.TRUNCATED)
    if end is None or any(map(site.body.sensitivity.is_trained_layer, site.matched)):
        return None
    return None if _rounds_alike(site) else end


def _comparison(site: Site) -> ir.Node | None:
    """A tie is to be expected of plain arithmetic, and not of a layer or a curve."""
    end = _end(site, Sensitivity.COMPARED)
    plain = Trait.ARITHMETIC | Trait.EXACT
    if end is None or not all(record_of(node).has(plain) for node in site.matched):
        return None
    return None if _rounds_alike(site) else end


def _end(site: Site, sensitivity_kind: Sensitivity) -> ir.Node | None:
    for value in site.old:
        if (end := site.body.sensitivity.of(value, sensitivity_kind)) is not None:
            return end
    return None


def _rounds_alike(site: Site) -> bool:
    """Whether both sides round the same operations, in the same order, of the same digits."""
    facts, terms = site.body.facts, _Terms()
    before, after = (
        _Side(site.matched, facts, terms),
        _Side([*site.matched, *site.nodes], facts, terms),
    )
    pairs = zip(site.old, site.new, strict=True)
    if not all(after.form(new) <= before.form(old) for old, new in pairs):
        return False
    if any(map(facts.is_constant, site.new)) and any(map(before.rounds, site.matched)):
        return False
    read = {value for node in site.matched for value in node.inputs if value is not None}
    built = [node for node in site.nodes if after.rounds(node)]
    fresh = {value for node in built for value in node.inputs if value is not None} - read
    numbers = [*map(facts.constant, fresh), *_attributes(built)]
    if not (digits := _digits(numbers)).size:
        return True
    return bool(
        np.isin(digits, _digits([*map(facts.constant, read), *_attributes(site.matched)])).all()
    )


class _Terms(dict[Hashable, int]):
    """Numbers each term, so that terms which share parts compare in no time."""

    def __missing__(self, term: Hashable) -> int:
        return self.setdefault(term, len(self))


class _Side:
    """What some nodes compute, leaving out constants, integers and all that is exact."""

    def __init__(self, nodes: Sequence[ir.Node], facts: Facts, terms: _Terms) -> None:
        self._nodes, self._facts, self._terms = set(nodes), facts, terms
        self._forms: dict[ir.Value, frozenset[int]] = {}

    def form(self, result: ir.Value) -> frozenset[int]:
        """The terms that an element of the value may be."""
        forms, stack = self._forms, [result]
        while stack:
            value = stack[-1]
            node = value.producer()
            if self._is_whole(value) or self._facts.is_constant(value):
                forms[value] = frozenset()
            elif node is None or node not in self._nodes:
                forms[value] = frozenset([self._terms[value]])
            elif missing := [x for x in node.inputs if x is not None and x not in forms]:
                stack += missing
                continue
            else:
                forms[value] = self._of_node(node)
            stack.pop()
        return forms[result]

    def _of_node(self, node: ir.Node) -> frozenset[int]:
        operands = [self._forms[value] for value in node.inputs if value is not None]
        if not self.rounds(node):
            return frozenset().union(*operands)
        if node.op_type == "Reciprocal":
            operands.insert(0, frozenset())  # the 1 that is divided
        name = _ROUND_ALIKE.get(node.op_type, node.op_type)
        if name == "Add" or record_of(node).has(Trait.COMMUTATIVE):
            operands.sort(key=sorted)
        return frozenset([self._terms[node.domain, name, tuple(operands)]])

    def _is_whole(self, value: ir.Value) -> bool:
        dtype = self._facts.dtype(value)
        return dtype is not None and not dtype.is_floating_point()

    def _narrowest(self, value: ir.Value | None) -> ir.DataType | None:
        """The type that a value had before the Casts that lost nothing of it."""
        if value is None:
            return None
        node, dtype = value.producer(), self._facts.dtype(value)
        if node is None or node not in self._nodes or not record_of(node).has(Trait.CASTS):
            return dtype
        before = self._narrowest(node.inputs[0])
        return before if before and dtype and is_lossless(before, dtype) else dtype

    def rounds(self, node: ir.Node) -> bool:
        record, facts = record_of(node), self._facts
        if self._is_whole(node.outputs[0]):
            return False
        if record.has(Trait.CASTS):
            dtype, source = facts.dtype(node.outputs[0]), self._narrowest(node.inputs[0])
            return not (source and dtype and is_lossless(source, dtype))
        if record.has(Trait.EXACT) or (record.has(Trait.COMMUTATIVE) and len(node.inputs) == 1):
            return False
        if not record.has(Trait.ARITHMETIC) or len(node.inputs) != 2 or node.op_type == "Mean":
            return True
        given = node.inputs if record.has(Trait.COMMUTATIVE) else node.inputs[1:]
        known = (array for x in given if x and (array := facts.constant(x)) is not None)
        return not any(_is_harmless(node.op_type, array) for array in known)


def _is_harmless(operator: str, operand: Array) -> bool:
    if operator in ("Mul", "Div"):
        return not _digits([operand]).size
    return bool((operand == (1 if operator == "Pow" else 0)).all())


def _attributes(nodes: Iterable[ir.Node]) -> list[Array]:
    attributes = [a for node in nodes for a in node.attributes.values() if not a.is_ref()]
    floats = (ir.AttributeType.FLOAT, ir.AttributeType.FLOATS)
    found: list[Array] = [np.array(a.value, np.float32) for a in attributes if a.type in floats]
    return found + [a.value.numpy() for a in attributes if a.type == ir.AttributeType.TENSOR]


def _digits(arrays: Iterable[Array | None]) -> Array:
    """The mantissas in them, but for those of zero and the powers of two."""
    floats = (x.astype(np.float64).ravel() for x in arrays if x is not None and is_float(x))
    found = np.unique(abs(np.frexp(np.concatenate([np.zeros(0), *floats]))[0]))
    return found[(found > 0.5) & (found < 1)]
