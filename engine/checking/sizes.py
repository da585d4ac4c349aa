"""Draws the sizes of a case, and finds the sizes at which a rule is likely to go wrong."""

from __future__ import annotations

from collections.abc import Container, Sequence

from onnx_ir import DataType

from .choices import Choices, Numbers

LONGEST_AXIS = 70_000
LARGEST_SETTING = 5000  # for a stride, a padding and the like
SIZES = (2, 1, 3, 4, 3, 2, 3, 4, 5, 2, 3, 6, 4, 1, 17)
# Sizes that all differ show a mixed-up axis, and equal ones let a mixed-up guard hold. Only sizes
# with factors can be split into groups or heads.
SIZE_STYLES = ("free", "distinct", "equal", "composite", "free", "distinct", "free", "free")
_COMPOSITE = (6, 4, 6, 2, 12, 8)
_MOST_DISTINCT = 9
# Up to these, a type holds every whole number.
_TYPE_LIMITS = {
    DataType.INT8: 127,
    DataType.UINT8: 255,
    DataType.BFLOAT16: 256,
    DataType.FLOAT16: 2048,
    DataType.INT16: 32_767,
    DataType.UINT16: 65_535,
}


class SizeChooser:
    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self._drawn: dict[str, int] = {}

    @property
    def style(self) -> str:
        return self._choices.pick("sizes", SIZE_STYLES)

    def draw(self, label: str, options: Sequence[int] = SIZES) -> int:
        """One of the options, unless the case's style asks for something else."""
        pick = self._choices.pick
        if self.style == "free":
            return pick(label, options)
        if self.style == "equal":
            return pick("common size", (3, 2, 4))
        if self.style == "composite":
            return pick(label, _COMPOSITE)
        if label not in self._drawn:
            usual = range(2, _MOST_DISTINCT + 1)
            unused = [n for n in usual if n not in self._drawn.values()] or usual
            self._drawn[label] = pick(label, unused[:3])
        return self._drawn[label]


def largest_in(group: Numbers) -> int:
    return LONGEST_AXIS if group.are_sizes or group.only_select else LARGEST_SETTING


def type_limits(types: Container[object]) -> list[int]:
    return [limit for dtype, limit in _TYPE_LIMITS.items() if dtype in types]


def sizes_around(n: int) -> tuple[int, ...]:
    """Those that show the most come first: just beyond the number, then far beyond it and odd."""
    return n + 1, 2 * n + 1, n, 2 * n - 1, n - 1
