"""Reads the tensor names in the values of options.

A comma separates names, and `=` separates a name from its value, but ONNX allows both inside a
name. So the text is matched against the names that the models have. A name in double quotes,
with JSON's escapes, is always one name.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import click

from ..errors import ModelError
from ..jobs.batch_plan import find_models

_QUOTED = r'"(?:[^"\\]|\\.)*"'
# A name that no model has, such as one from --append, ends at the last `=` before a comma or quote.
_ASSIGNED = r'[^=]*(?:=[^=,"]*)*'
_KNOWN = "onnx_rules.tensor_names"  # a key of click's `Context.meta`


def names_in(text: str, known: Collection[str]) -> Iterator[str]:
    """Reads `NAME,...`. If a model has `a`, `b` and `a,b`, the text `a,b` is the first two."""
    whole = (name for name in known if not _is_list(name, known))
    for match in re.finditer(rf"{_name_pattern(whole, '[^,]*')},", f"{text},", re.DOTALL):
        yield _name_of(match)


def _is_list(name: str, known: Collection[str]) -> bool:
    return "," in name and all(part.strip() in known for part in name.split(","))


def assignment_in(text: str, known: Collection[str]) -> tuple[str, str]:
    """Reads `NAME=VALUE`. Without `=`, both are empty."""
    match = re.match(rf"{_name_pattern(known, _ASSIGNED)}=", text, re.DOTALL)
    return (_name_of(match), text[match.end() :]) if match else ("", "")


def pairs_in(text: str, known: Collection[str]) -> Iterator[tuple[str, str]]:
    """Reads `NAME=WORD,...`, where a WORD may be a new name, and so may be quoted as well."""
    while True:
        name, rest = assignment_in(text, known)
        # The word ends at a comma only if another assignment follows.
        match = re.match(rf"{_name_pattern((), '.*?')}(?:,(?=.*=)|\Z)", rest, re.DOTALL)
        assert match
        yield name, _name_of(match)
        if not (text := rest[match.end() :]):
            return


def _name_pattern(known: Iterable[str], bare: str) -> str:
    longest_first = "|".join(map(re.escape, sorted(known, key=len, reverse=True))) or "(?!)"
    return rf"(?:\s*?(?P<known>{longest_first})\s*|\s*(?P<quoted>{_QUOTED})\s*|(?P<bare>{bare}))"


def _name_of(match: re.Match[str]) -> str:
    if match["quoted"] is None:
        return match["known"] or match["bare"].strip()
    try:
        return str(json.loads(match["quoted"], strict=False))
    except json.JSONDecodeError:
        raise click.BadParameter(f"{match['quoted']} has a backslash that is no escape") from None


def known_in(text: str, context: click.Context) -> set[str]:
    """The tensor names of the command's models that occur in the text, if that can matter."""
    if re.fullmatch(r'[^,="\s]*(=[^=]*)?', text):  # one plain name, with or without a value
        return set()
    if _KNOWN not in context.meta:
        from ..storage import tensor_names

        context.meta[_KNOWN] = names = set[str]()
        for path in find_models(context.params["paths"]):
            with suppress(ModelError):  # it is reported when the model's turn comes
                names |= tensor_names(path)
    return {name for name in context.meta[_KNOWN] if name in text}


def add_pair(pairs: dict[str, str], name: str, value: str, text: str, like: str) -> None:
    """`text` is the argument that the pair was read from, and `like` the form it should have."""
    if not (name and value):
        raise click.BadParameter(f"{text!r} is not like {like}")
    if name in pairs:
        raise click.BadParameter(f"{name!r} is given twice")
    pairs[name] = value
