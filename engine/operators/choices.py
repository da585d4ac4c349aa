"""The values that an attribute may have, where the specification lists them.

Runtimes reject any other, or each take it for something else. So no rule, kernel or shape rule
gets to see one, and their last case can only be the last value.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from onnx_rules.dsl.signatures import Signature

from .record import record_of

_SWITCHES = """
    align_corners allowzero antialias ceil_mode center_point_box count_include_pad detect_negative
    detect_positive exclude_outside exclusive fmod input_forget interleaved inverse is_causal
    keepdims largest layout new_axis noop_with_empty_axes onesided periodic reverse saturate
    select_last_index sorted storage_order training_mode upper
"""
# These mean the same in every operator that has them. The others are in the operator's record.
_COMMON: Mapping[str, tuple[object, ...]] = {
    **dict.fromkeys(_SWITCHES.split(), (0, 1)),
    "auto_pad": ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""),  # empty is NOTSET to runtimes
    "direction": ("forward", "reverse", "bidirectional"),
    "round_mode": ("up", "down", "nearest"),
}


@cache
def choices(signature: Signature) -> Mapping[str, tuple[object, ...]]:
    """By attribute, for this version of the operator."""
    if signature.domain or not signature.has_schema:
        return {}
    record = record_of(signature.name)
    found = {**_COMMON, **record.choices}
    for opset in sorted(record.changes, reverse=True):
        if opset > signature.version:
            found |= record.changes[opset].earlier_choices
    return {name: values for name, values in found.items() if name in signature.attributes}


def unknown_choices(signature: Signature, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that are none of their attribute's choices."""
    return {
        name: arguments[name]
        for name, values in choices(signature).items()
        if name in arguments and arguments[name] not in values
    }
