"""Located messages about rule text."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from onnx_rules.errors import UsageError

from .source import Span

_SHOWN_COLUMNS = 160


@dataclass(frozen=True)
class Diagnostic:
    span: Span
    message: str
    mend: str = ""
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        line, column = self.span.source.position(self.span.start)
        lines = [f"{self.span.source.name}:{line}:{column}: {self.severity}: {self.message}"]
        lines += [f"    {text}" for text in underline(self.span)]
        if self.mend:
            lines.append(f"    {self.mend}")
        return "\n".join(map(printable, lines))


class RuleError(UsageError):
    """Mistakes in rule text, each with its place."""

    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = tuple(diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


def mistake(span: Span, message: str, mend: str = "") -> RuleError:
    return RuleError([Diagnostic(span, message, mend)])


def underline(span: Span) -> tuple[str, str]:
    """The first line of a span, and carets to print under it."""
    line, column = span.source.position(span.start)
    text = span.source.line(line).replace("\t", " ")
    skipped = column - _SHOWN_COLUMNS // 2 if column > _SHOWN_COLUMNS else 0
    text, column = text[skipped : skipped + _SHOWN_COLUMNS], column - 1 - skipped
    width = max(1, min(span.end - span.start, len(text) - column))
    return text, " " * column + "^" * width


def printable(text: str) -> str:
    """Keep control characters from reaching a terminal."""
    return "".join(c if c.isprintable() else "\ufffd" for c in text)


def nearest(name: str, known: Iterable[str]) -> str:
    """A question that offers the closest known name, or nothing."""
    by_lower = {candidate.lower(): candidate for candidate in sorted(known)}
    close = difflib.get_close_matches(name.lower()[:100], by_lower, n=1)
    return f"did you mean {by_lower[close[0]]}?" if close else ""
