"""Draws the boxes of a sketch as SVG, in layers from top to bottom."""

from collections.abc import Sequence
from html import escape

from ..report import plain
from ..sketch import Box

_LETTER, _PADDING, _HEIGHT, _GAP, _ROW = 7.3, 9, 24, 14, 50  # in pixels, for 12px monospace
_LONGEST = 22


def draw(boxes: Sequence[Box], title: str) -> str:
    layers = _layers(boxes)
    texts = [
        text if len(text := plain(box.text)) <= _LONGEST else f"\u2026{text[1 - _LONGEST :]}"
        for box in boxes
    ]
    widths = [len(text) * _LETTER + 2 * _PADDING for text in texts]
    spans = [sum(widths[i] + _GAP for i in layer) for layer in layers]
    width = max(spans, default=0) + 2 * _ROW
    centres: dict[int, tuple[float, float]] = {}
    for row, layer in enumerate(layers):
        left = (width - spans[row] + _GAP) / 2
        for index in layer:
            centres[index] = left + widths[index] / 2, row * _ROW + _HEIGHT / 2 + 1
            left += widths[index] + _GAP
    parts = [_edge(centres[s], centres[i]) for i, box in enumerate(boxes) for s in box.sources]
    for index, (x, y) in centres.items():
        kind = "operator" if boxes[index].is_operator else "value"
        parts.append(
            f'<g class="{kind}"><title>{escape(plain(boxes[index].text))}</title>'
            f'<rect x="{x - widths[index] / 2:.0f}" y="{y - _HEIGHT / 2:.0f}" '
            f'width="{widths[index]:.0f}" height="{_HEIGHT}" rx="5"/>'
            f'<text x="{x:.0f}" y="{y + 4:.0f}">{escape(texts[index])}</text></g>'
        )
    size = f'width="{width:.0f}" height="{(len(layers) - 1) * _ROW + _HEIGHT + 2}"'
    return f'<svg {size} role="img" aria-label="{escape(plain(title))}">{"".join(parts)}</svg>'


def _layers(boxes: Sequence[Box]) -> list[list[int]]:
    """Each box stands just above the highest one that reads it."""
    heights = [0] * len(boxes)
    for index in reversed(range(len(boxes))):
        for source in boxes[index].sources:
            heights[source] = max(heights[source], heights[index] + 1)
    levels = range(max(heights, default=0), -1, -1)
    return [[index for index, height in enumerate(heights) if height == level] for level in levels]


def _edge(start: tuple[float, float], end: tuple[float, float]) -> str:
    """An edge that skips layers bows out, so as not to run behind their boxes."""
    (x1, y1), (x2, y2) = start, end
    skipped = (y2 - y1) / _ROW - 1
    bow = min(2.2 * _ROW, 60 + 14 * skipped) * (1 if x1 > x2 else -1) if skipped > 0.5 else 0
    y1, y2 = y1 + _HEIGHT / 2, y2 - _HEIGHT / 2
    bends = f"{x1 + bow:.0f} {y1 + 14:.0f} {x2 + bow:.0f} {y2 - 14:.0f}"
    return f'<path d="M{x1:.0f} {y1:.0f} C{bends} {x2:.0f} {y2:.0f}"/>'
