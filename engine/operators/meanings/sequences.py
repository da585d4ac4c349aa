"""The meanings of the operators on sequences, which are lists of tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..arguments import axis_in, require
from .operands import TermOperands, as_terms, means


def _position(call: TermOperands, operand: int, default: int, slack: int = 0) -> int:
    """From the front. With a `slack` of 1 it may be that after the last member."""
    count = len(call.inputs[0])
    require(not call.has(operand) or call.inputs[operand].size == 1)
    position: int = call.inputs[operand].item() if call.has(operand) else default
    require(-count <= position < count + slack)
    return position + count if position < 0 else position


def _insert(call: TermOperands) -> Any:
    members = call.inputs[0]
    at = _position(call, 2, len(members), slack=1)
    return [*members[:at], call.inputs[1], *members[at:]]


def _erase(call: TermOperands) -> Any:
    members, at = call.inputs[0], _position(call, 1, -1)
    return [*members[:at], *members[at + 1 :]]


def _split(call: TermOperands) -> Any:
    x = call.inputs[0]
    axis = axis_in(call.get("axis"), x.ndim)
    sizes, length = call.inputs[1] if call.has(1) else np.array(1), x.shape[axis]
    require(length and (sizes.sum() == length if sizes.ndim else sizes > 0))
    parts = np.split(x, sizes.cumsum()[:-1] if sizes.ndim else range(sizes, length, sizes), axis)
    return parts if call.has(1) or call.get("keepdims") else [part.squeeze(axis) for part in parts]


def _concat(call: TermOperands) -> Any:
    join = np.stack if call.get("new_axis") else np.concatenate
    return join([as_terms(member, call.pool) for member in call.inputs[0]], call.get("axis"))


means("SequenceEmpty", lambda call: [])
means("SequenceConstruct", lambda call: list(call.inputs))
means("SequenceLength", lambda call: np.array(len(call.inputs[0]), np.int64))
means("SequenceAt", lambda call: call.inputs[0][_position(call, 1, 0)], data=(0,))
means("SequenceInsert", _insert, data=(0, 1))
means("SequenceErase", _erase, data=(0,))
means("SplitToSequence", _split, data=(0,))
means("ConcatFromSequence", _concat)
