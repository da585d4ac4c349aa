"""Reads the fields of records, of `**rest` and of tables."""

from typing import Any

from onnx_rules.dsl.diagnostics import nearest

from ...operators.decline import Cause, Decline
from ...operators.defaults import default
from .values import Rest, describe, now, unless_failed

_HINTED_KEYS = 100  # looking for a similar key in a larger table takes too long


def is_record(value: Any) -> bool:
    return isinstance(value, Rest | dict)


def as_record(value: Any) -> Rest:
    value = now(value)
    if not is_record(value):
        raise Decline(Cause.VALUE, f"{describe(value)} is not a record")
    return value if isinstance(value, Rest) else Rest(value, {})


def has_field(value: Any, name: Any) -> bool:
    """For `**rest`: whether the attribute is written or has a default."""
    record = as_record(value)
    if name in record.given or name in record.defaults:
        return True
    return _is_attribute(record, name) and field_of(record, name) is not None


def field_of(value: Any, name: Any) -> Any:
    """An attribute that is absent has its default, or else is none."""
    record, name = as_record(value), now(name)
    if not isinstance(name, str):
        raise Decline(Cause.VALUE, f"a field has a name, and {describe(name)} is none")
    for fields in (record.given, record.defaults):
        if name in fields:
            return unless_failed(fields[name])
    if record.source and _is_attribute(record, name):
        return default(record.source[1], name)
    hint = nearest(name, record.given) if len(record.given) <= _HINTED_KEYS else ""
    what = "the table has no entry" if isinstance(value, dict) else "there is no field"
    raise Decline(Cause.VALUE, f"{what} {name!r}" + (f"; {hint}" if hint else ""))


def joined(parts: list[tuple[str | None, Any]]) -> Rest:
    """`{name: value, **record}`, in which a later field takes an earlier one's place."""
    given: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    source = None
    for name, value in parts:
        if name is None and value is None:  # the `**rest` of an alternative that did not match
            continue
        part = as_record(value) if name is None else Rest({name: value}, {})
        given = {key: item for key, item in given.items() if key not in part.defaults} | part.given
        defaults = {k: item for k, item in defaults.items() if k not in part.given} | part.defaults
        source = part.source or source
    return Rest(given, defaults, source)


def _is_attribute(record: Rest, name: str) -> bool:
    """Whether `**rest` would hold it, if the node had it."""
    if record.source is None:
        return False
    _, call, mentioned = record.source
    operator = call.signature
    return name not in mentioned and (name in operator.attributes or operator.takes_any_attribute)
