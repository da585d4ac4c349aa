"""Reads the JSON file of `table("file.json")`."""

import json
from collections.abc import Iterator
from typing import Any

from . import limits, syntax
from .diagnostics import mistake
from .scope import existing


def read_table(path: syntax.String) -> dict[str, Any]:
    """Text reads as None, so that a rule file cannot copy other files' secrets into a model."""
    file = existing(path)
    if file.stat().st_size > limits.TABLE_BYTES:
        raise mistake(path.span, f"{file} is over the limit of {limits.TABLE_BYTES:,} bytes")
    try:
        table = json.loads(file.read_bytes(), object_pairs_hook=_entries)
    except (OSError, RecursionError, ValueError) as error:
        raise mistake(path.span, f"{file} cannot be read as JSON: {error}") from None
    if not isinstance(table, dict):
        message = f"{file} holds no JSON object"
        raise mistake(path.span, message, 'write {"a tensor\'s name": [LOW, HIGH], ...}')
    return table


def keys_in(value: Any) -> Iterator[str]:
    """The keys of a table and of the objects in it."""
    pending = [value]
    while pending:
        part = pending.pop()
        if isinstance(part, dict):
            yield from part
            pending += part.values()
        elif isinstance(part, list):
            pending += part


def _entries(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, given in pairs:
        value = _without_text(given)
        if found.setdefault(key, value) is not value and found[key] != value:
            raise ValueError(f"it has two different entries for {key!r}")
    return found


def _without_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_text(item) for item in value]
    return None if isinstance(value, str) else value
