"""What the words of a list mean: the names of operators, and yes and no."""

import re
from functools import cache

from onnx_rules.dsl.signatures import operator_names

Operator = tuple[str | None, str]  # the domain, or None for any, and the name

_NAME = re.compile(r"(?:([\w.-]+?)(?:::|:|\.))?([A-Za-z]\w*)")
_DECORATION = re.compile(r"\]\([^)]*\)|<[^>]*>|[`*\[\]\"'\u201c\u201d\u2018\u2019\\\u200b]")

_CHECKS = (
    "[\u2705\u2713\u2714\u2611\u221a\U0001f7e2\U0001f49a]"
    "|:(heavy_check_mark|white_check_mark|ballot_box_with_check|green_circle|green_heart):"
)
_CROSSES = (
    "[\u274c\u274e\u2715-\u2718\u26d4\U0001f6ab\U0001f534\U0001f494\U0001f6a7\U0001f477]"
    "|:(x|heavy_multiplication_x|negative_squared_cross_mark|no_entry|no_entry_sign|red_circle"
    "|broken_heart|construction):"
)
MARK = re.compile(f"(?:{_CHECKS}|{_CROSSES})\ufe0f?")
_YES = re.compile(rf"(?i)(y|yes|true|supported|ok|partial(ly)?|limited)\b|1$|{_CHECKS}")
_NO = re.compile(rf"(?i)(n|no|false|unsupported|not)\b|[-0\u2013\u2014\u00d7]$|{_CROSSES}")
# These are answers in a column about support, and may be anything in another.
_LOOSE_YES = re.compile(r"(?i)(implemented|full|fully|done)\b|[\u26a0\U0001f7e1]|:warning:")
_LOOSE_NO = re.compile(r"(?i)(none|missing|unimplemented|planned|todo|wip|help wanted)\b")

DENIAL = re.compile(r"\b(un|not |non-?)(yet )?supported", re.I)
_LACKING = r"(currently )?(un|not |non-?)(yet |currently )?(support(ed)?|implemented)( yet)?"
#: A cell or a remark that says so of the whole operator, and nothing else.
LACKING = re.compile(rf"(?i){_LACKING}[.!]?|暂?不支持。?")
#: A heading that says so of all that is under it.
LACKING_TITLE = re.compile(
    rf"(?i)[\d. ]*((onnx )?(op\w*|layers) )?({_LACKING}|missing|planned)( onnx)?( op\w*| layers)?:?"
)
#: The start of a cell or a remark that may say so.
DOUBTFUL = re.compile(
    rf"(?i){_LACKING}\b|(planned|todo|tbd|wip|coming|in progress|help wanted|removed|not yet)\b"
    rf"|(missing|no support|(not |un)available|cpu fallback|x)\.?$|{_CROSSES}"
)


@cache
def _standard() -> dict[str, tuple[str, str]]:
    """By lower-case name, as vendors misspell the case (`Argmax`)."""
    return {
        name.lower(): (domain, name)
        for domain in ("ai.onnx.ml", "")
        for name in operator_names(domain)
    }


def operator(text: str) -> Operator | None:
    found = _NAME.fullmatch(text)
    if not found or text in ("ai.onnx", "ai.onnx.ml", "com.microsoft"):
        return None
    domain, name = found.groups()
    if domain not in (None, "ai.onnx", "onnx"):
        return domain, name
    return _standard().get(name.lower(), ("" if domain else None, name))


def is_known(text: str) -> bool:
    """Whether it is a standard operator, or is written with a domain."""
    found = operator(text)
    return found is not None and found[0] is not None


def is_standard(found: Operator | None) -> bool:
    return found is not None and _standard().get(found[1].lower()) == found


def undecorated(text: str) -> str:
    return _DECORATION.sub("", text).strip()


def names_in(cell: str) -> list[str]:
    """`Add, Sub` are two; a remark in brackets is none, nor is the sign of a footnote."""
    bare = re.sub(r"\([^()]*\)|[\u2020\u2021]", "", cell).strip()
    return [name.strip() for name in re.split(r"[,/;\n]", bare)]


def answer(cell: str, loosely: bool = False) -> bool | None:
    if is_known(cell):  # the operator Not
        return None
    if _YES.match(cell) or (loosely and _LOOSE_YES.match(cell)):
        return True
    return False if _NO.match(cell) or (loosely and _LOOSE_NO.match(cell)) else None
