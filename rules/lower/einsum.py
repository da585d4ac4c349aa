"""Builds the nodes of an Einsum equation."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx_rules import builds_nodes

# A letter of the equation, or an axis of its ellipsis, counted from the back.
Label = str | int


@dataclass(frozen=True)
class Operand:
    value: Any
    labels: list[Label]


@builds_nodes
def einsum(op: Any, equation: str, values: list[Any]) -> Any:
    parsed = _parse(equation, [op.shape(value) for value in values])
    if parsed is None:
        return None
    terms, output = parsed
    operands = [_diagonals(op, Operand(*pair)) for pair in zip(values, terms, strict=True)]
    result, *waiting = operands
    while waiting:
        other, *waiting = waiting
        needed = {*output, *(label for later in waiting for label in later.labels)}
        result = _contract(op, result, other, needed)
    return _arranged(op, _keep_only(op, result, set(output)), output)


def _parse(equation: str, shapes: list[Any]) -> tuple[list[list[Label]], list[Label]] | None:
    """The labels of each operand and of the result; None if a rank is missing or does not fit."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    texts = inputs.split(",")
    if len(texts) != len(shapes):
        return None
    spans = []
    for text, shape in zip(texts, shapes, strict=True):
        if "..." in text and shape is None:
            return None
        spans.append(0 if shape is None else len(shape) - len(text.replace("...", "")))
        if spans[-1] < 0 or (spans[-1] and "..." not in text):
            return None
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms, result = list(map(_labels, texts, spans)), _labels(output, max(spans))
    given = {label for term in terms for label in term}
    return (terms, result) if len(given & set(result)) == len(result) else None


def _labels(text: str, span: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    return [*before, *range(-span if ellipsis else 0, 0), *after]


def _sizes(op: Any, x: Operand) -> dict[Label, int | None]:
    return dict(zip(x.labels, op.shape(x.value) or [None] * len(x.labels), strict=True))


def _transposed(op: Any, value: Any, perm: list[int]) -> Any:
    return value if perm == sorted(perm) else op.Transpose(value, perm=perm)


def _arranged(op: Any, x: Operand, order: list[Any]) -> Any:
    """The operand with its axes in this order, and of size 1 for the labels that it lacks."""
    value = _transposed(op, x.value, [x.labels.index(k) for k in order if k in x.labels])
    missing = [axis for axis, label in enumerate(order) if label not in x.labels]
    return op.Unsqueeze(value, axes=missing) if missing else value


def _keep_only(op: Any, x: Operand, needed: set[Label]) -> Operand:
    axes = [axis for axis, label in enumerate(x.labels) if label not in needed]
    if not axes:
        return x
    return Operand(
        op.ReduceSum(x.value, axes=axes, keepdims=0), [k for k in x.labels if k in needed]
    )


def _diagonals(op: Any, x: Operand) -> Operand:
    """Resolve repeated labels: a flattened n by n matrix has its diagonal at every n + 1 places."""
    label = next((k for k in x.labels if x.labels.count(k) > 1), None)
    if label is None:
        return x
    pair = [axis for axis, other in enumerate(x.labels) if other == label][:2]
    others = [axis for axis in range(len(x.labels)) if axis not in pair]
    square = _transposed(op, x.value, others + pair)
    known = _sizes(op, x)[label]
    n = op.Gather(op.Shape(square), [len(others)]) if known is None else np.array([known])
    flat = op.Reshape(square, op.Concat([0] * len(others), op.Mul(n, n), axis=0))
    diagonal = op.Slice(flat, [0], op.Mul(n, n), [len(others)], op.Add(n, 1))
    return _diagonals(op, Operand(diagonal, [*(x.labels[axis] for axis in others), label]))


def _contract(op: Any, a: Operand, b: Operand, needed: set[Label]) -> Operand:
    """The product of two operands, summed over the labels that nothing else needs."""
    # An axis of size 1 broadcasts, which the inner axis of a MatMul does not.
    ours, theirs = _sizes(op, a), _sizes(op, b)
    shared = {k for k in ours.keys() & theirs.keys() if (ours[k] == 1) == (theirs[k] == 1)}
    a, b = (_keep_only(op, x, needed | shared) for x in (a, b))
    summed = [label for label in a.labels if label not in needed]
    labels = list(dict.fromkeys(a.labels + b.labels))
    if not summed:
        return Operand(op.Mul(_arranged(op, a, labels), _arranged(op, b, labels)), labels)
    for label in summed:
        if not op.same_size(a.value, a.labels.index(label), b.value, b.labels.index(label)):
            a, b = _stretched(op, a, b, label), _stretched(op, b, a, label)
    sizes = [ours[label] or theirs[label] or 0 for label in summed]
    if len(summed) > 1 and all(sizes):
        a, b = (_merged(op, x, summed, math.prod(sizes)) for x in (a, b))
    return _keep_only(op, _matmul(op, a, b, summed[-1]), needed)


def _stretched(op: Any, x: Operand, other: Operand, label: Label) -> Operand:
    """An axis that may be 1 at run time, broadcast to the other operand's."""
    if _sizes(op, x)[label] is not None:
        return x
    size, ones = _sizes(op, other)[label], [1] * len(x.labels[x.labels.index(label) + 1 :])
    if size is not None:
        return Operand(op.Expand(x.value, [size, *ones]), x.labels)
    length = op.Gather(op.Shape(other.value), [other.labels.index(label)])
    return Operand(
        op.Expand(x.value, op.Concat(length, ones, axis=0) if ones else length), x.labels
    )


def _merged(op: Any, x: Operand, group: list[Label], size: int) -> Operand:
    """Several axes as one, which goes by the last of their labels."""
    others = [label for label in x.labels if label not in group]
    value = op.Reshape(_arranged(op, x, others + group), [0] * len(others) + [size])
    return Operand(value, [*others, group[-1]])


def _matmul(op: Any, a: Operand, b: Operand, inner: Label) -> Operand:
    """Sum over one label. All axes but a row's and a column's broadcast, so none is reshaped."""
    row = next((k for k in reversed(a.labels) if k not in b.labels), None)
    column = next((k for k in reversed(b.labels) if k not in a.labels), None)
    batch = [k for k in dict.fromkeys(a.labels + b.labels) if k not in (row, inner, column)]

    def reach(x: Operand) -> list[Label]:
        first = next((axis for axis, k in enumerate(batch) if k in x.labels), len(batch))
        return batch[first:]

    value = op.MatMul(
        _arranged(op, a, [*reach(a), row, inner]), _arranged(op, b, [*reach(b), inner, column])
    )
    labels = [*batch, row, column]
    if spare := [axis for axis, label in enumerate(labels) if label is None]:
        value = op.Squeeze(value, axes=spare)
    return Operand(value, [label for label in labels if label is not None])
