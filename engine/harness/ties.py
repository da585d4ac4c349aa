"""Near ties: where a label, a threshold or a whole number may differ because of rounding before it.

Each function returns the absolute error that ties explain. It is infinite where any value will do.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..operators import Trait
from .arrays import Array, floating, wide
from .interpreter import Kernel
from .snapshot import Step

#: Their last output holds the positions of the largest or the smallest elements.
RANKING = frozenset(("ArgMax", "ArgMin", "TopK"))
#: Elementwise operators whose result changes in steps.
STEPPING = frozenset(
    "Floor Ceil Round Sign Equal Less LessOrEqual Greater GreaterOrEqual QuantizeLinear "
    "ThresholdedRelu Shrink".split()
)
#: Those whose result a near tie of their operands may change.
DECIDING = RANKING | STEPPING | {"Hardmax"}
_ROUNDS = frozenset(("Floor", "Ceil", "Round"))
#: However large the tolerance, a number that is further from the next whole step is not at a tie.
NEAR = 0.25
_HAS_SLOPE = frozenset(("ThresholdedRelu", "Shrink"))


def of_ranking(step: Step, data: Array, error: Array, positions: Array) -> Array:
    """A position may differ where its element and the next or previous one could change places."""
    settings = {attribute.name: attribute.value for attribute in step.attributes}
    is_top_k = step.operator == "TopK"
    if not np.any(error) or not positions.size or not settings.get("sorted", 1):
        return np.zeros(())
    axis = settings.get("axis", -1 if is_top_k else 0)
    sign = -1 if step.operator == "ArgMin" or not settings.get("largest", 1) else 1
    keys = np.moveaxis(-sign * wide(data), axis, -1)
    count = positions.shape[axis] if is_top_k else 1
    order = np.argsort(keys, -1)[..., : count + 1]
    errors = np.moveaxis(np.broadcast_to(error, data.shape), axis, -1)
    best, errors = (np.take_along_axis(array, order, -1) for array in (keys, errors))
    is_close = np.diff(best) <= errors[..., 1:] + errors[..., :-1]
    never = np.zeros((*is_close.shape[:-1], 1), bool)
    is_tied = np.concatenate([is_close, never], -1) | np.concatenate([never, is_close], -1)
    is_tied = np.moveaxis(is_tied[..., :count], -1, axis)
    return np.where(is_tied.reshape(positions.shape), np.inf, 0.0)


def of_hardmax(kernel: Kernel, step: Step, data: Array, error: Array, result: Array) -> Array:
    """Lower the winner and raise the others by their errors, and see which elements change."""
    moved = wide(data) + np.where(wide(result) > 0, -error, error)
    return np.where(kernel(step, [moved.astype(data.dtype)])[0] != result, np.inf, 0.0)


def of_one_hot(step: Step, slack: Array, indices: Array) -> Array:
    """The whole row of an index at a near tie."""
    axis = next((a.value for a in step.attributes if a.name == "axis"), -1)
    return np.expand_dims(np.broadcast_to(np.where(slack > 0, np.inf, 0.0), indices.shape), axis)


def rounds_to_whole(step: Step, result: Array) -> bool:
    return step.operator in _ROUNDS or (step.has(Trait.CASTS) and result.dtype != bool)


def of_steps(
    kernel: Kernel, step: Step, arguments: list[Any], errors: list[Array], result: Array
) -> Array:
    """Move each operand up and down by its error, and see how far the result moves."""
    slack = np.zeros(result.shape)
    if step.operator == "Equal" and floating(arguments[0]):  # moving would step over the other
        margin = errors[0] + errors[1]
        gap = np.abs(wide(arguments[0]) - wide(arguments[1]))
        return np.where((margin > 0) & (gap <= margin), np.inf, slack)
    for place, (operand, error) in enumerate(zip(arguments[:2], errors, strict=False)):
        if not floating(operand):
            slack = np.maximum(slack, np.where(error > 0, np.inf, 0.0))
            continue
        for sign in (1, -1) if np.any(error) else ():
            moved = list(arguments)
            moved[place] = np.asarray(wide(operand) + sign * error).astype(operand.dtype)
            slack = np.fmax(slack, np.abs(wide(kernel(step, moved)[0]) - wide(result)))
        slack = np.where(np.isinf(error), np.inf, slack)
    if step.operator in _HAS_SLOPE:  # only the jump is a tie
        return np.where(slack > 2 * errors[0], slack, 0.0)
    return np.where(slack > 0, np.inf, 0.0) if result.dtype == bool else slack


def of_choice(
    kernel: Kernel, step: Step, arguments: list[Any], place: int, slack: Array
) -> list[Array]:
    """The elements that an index or a condition picks, where that is itself at a near tie."""
    if step.has(Trait.GATHERS):  # the other index must show, even if its element is an equal one
        numbered = np.arange(arguments[0].size).reshape(arguments[0].shape)
        arguments = [numbered, *arguments[1:]]
    chooser, other = arguments[place], list(arguments)
    other[place] = np.where(slack > 0, chooser == 0, chooser).astype(chooser.dtype)
    pairs = zip(kernel(step, arguments), kernel(step, other), strict=True)
    return [np.where(a.shape == b.shape and a != b, np.inf, 0.0) for a, b in pairs]
