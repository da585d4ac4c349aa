"""A Pygments lexer made from the TextMate grammar, so that the two cannot drift apart.

Pygments imports every installed lexer to guess a language, so this module imports no onnx.
"""

import json
from pathlib import Path
from typing import Any

from pygments import token  # type: ignore[import-untyped]
from pygments.lexer import RegexLexer, bygroups  # type: ignore[import-untyped]

_TOKENS = {
    "comment.line.number-sign": token.Comment.Single,
    "constant.language": token.Keyword.Constant,
    "constant.numeric": token.Number,
    "entity.name.function": token.Name.Function,
    "entity.name.namespace": token.Name.Namespace,
    "entity.name.type": token.Name.Class,
    "keyword.control": token.Keyword,
    "keyword.control.import": token.Keyword.Namespace,
    "keyword.operator": token.Operator,
    "keyword.operator.word": token.Operator.Word,
    "punctuation.other": token.Punctuation,
    "storage.modifier": token.Keyword.Declaration,
    "storage.type": token.Keyword.Declaration,
    "string.quoted": token.String,
    "support.function": token.Name.Builtin,
    "support.type": token.Keyword.Type,
    "variable.other": token.Name,
}


def _action(pattern: dict[str, Any]) -> Any:
    if "captures" in pattern:
        return bygroups(*map(_action, pattern["captures"].values()))
    return _TOKENS[pattern["name"].removesuffix(".onnx-rules")]


def _patterns() -> list[tuple[str, Any]]:
    grammar = json.loads(Path(__file__).with_name("rule.tmLanguage.json").read_bytes())
    return [(pattern["match"], _action(pattern)) for pattern in grammar["patterns"]]


class RuleLexer(RegexLexer):  # type: ignore[misc]
    """Rule files of onnx-rules."""

    name = "ONNX rules"
    aliases = ["onnx-rules", "rule"]  # noqa: RUF012
    filenames = ["*.rule"]  # noqa: RUF012
    tokens = {"root": [(r"\s+", token.Whitespace), *_patterns()]}  # noqa: RUF012
