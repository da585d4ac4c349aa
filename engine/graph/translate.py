"""Says a call in another version of its operator, where the two are known to agree."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import AttributeType

from onnx_rules.dsl import signatures
from onnx_rules.dsl.signatures import OLDEST_OPSET, Attribute, Port, Signature

from ..operators import record_of
from ..operators.call import MALFORMED, Call
from ..operators.choices import unknown_choices
from ..operators.decline import Cause, Decline
from ..operators.defaults import index_type, is_default
from ..operators.early import EARLY_CHANGES
from ..operators.numbers import Single, type_name
from ..operators.record import Change, Edit
from ..operators.shapes import Fact
from ..operators.unchanged import is_unchanged


@dataclass(frozen=True)
class _Step:
    """The crossing of one change."""

    source: Signature
    target: Signature
    edit: Edit | None
    renamed: dict[str, str]


def translate(call: Call, target: Signature) -> None:
    """Edit the call into `target`'s terms, or decline."""
    if call.signature is target:
        return
    for step in _steps(call.signature, target):
        call.signature = step.source
        unknown = unknown_choices(step.source, call.arguments)
        try:
            if step.edit:
                step.edit(call)
            _cross(call, step)
        except MALFORMED:
            raise call.misfit() from None
        # A value that was unknown already is passed on as it is: a runtime makes the same of it.
        for name, value in (unknown_choices(step.target, call.arguments) | unknown).items():
            if name not in unknown or call.arguments.get(name) != value:
                raise no_such_choice(step.source if name in unknown else step.target, name, value)
    call.signature = target


def no_such_choice(signature: Signature, name: str, value: object) -> Decline:
    return Decline(Cause.OPSET, f"{signature}@{signature.version} has no {name} {value!r}")


def is_plain_move(source: Signature, target: Signature) -> bool:
    """Whether the two versions differ in nothing but the types that they take."""
    return not _steps(source, target)


def check_types(call: Call) -> None:
    """Decline inputs of element types that this version of the operator does not take."""
    fact_of, arguments = call.body.facts.of, call.arguments
    seen: dict[str, ir.DataType] = {}
    for port in call.signature.inputs:
        given = arguments.get(port.name)
        for value in given if type(given) is list else (given,):
            if value is None:
                continue
            fact = fact_of(value)
            dtype = fact.dtype
            if not (port.takes_tensors and port.element_types and dtype in port.element_types):
                check_type(call.signature, port, fact)
            if dtype and port.type_name and seen.setdefault(port.type_name, dtype) is not dtype:
                mixed = f"{type_name(seen[port.type_name])} with {type_name(dtype)}"
                raise Decline(Cause.TYPE, f"{call.signature} cannot mix {mixed}")


def check_type(signature: Signature, port: Port, fact: Fact) -> None:
    if fact.members and not port.takes_sequences:
        what = "a sequence"
    elif fact.shape is not None and not port.takes_tensors:
        what = "a tensor"
    elif fact.dtype and port.element_types is not None and fact.dtype not in port.element_types:
        what = type_name(fact.dtype)
    else:
        return
    raise Decline(Cause.TYPE, f"{port.name} of {signature}@{signature.version} cannot be {what}")


@cache
def _steps(source: Signature, target: Signature) -> tuple[_Step, ...]:
    domain, name = source.domain, source.name
    low, high = sorted([source.version, target.version])
    between = [v for v in signatures.versions(domain, name) if low <= v <= high]
    history = [signatures.signature(domain, name, version) for version in between]
    up, steps = source.version < target.version, []
    for older, newer in pairwise(history):
        assert older and newer
        change = _change_to(newer)
        edit = change.up if up else change.down
        renamed = {a if up else b: b if up else a for a, b in change.renamed.items()}
        if edit or change.earlier_choices or _outline(older) != _outline(newer):
            steps.append(_Step(*((older, newer) if up else (newer, older)), edit, renamed))
    return tuple(steps if up else reversed(steps))


def _change_to(newer: Signature) -> Change:
    """Declines a version of a standard operator that nobody has compared with the one before."""
    name, version = newer.name, newer.version
    if change := record_of(name, newer.domain).changes.get(version):
        return change
    if not newer.domain and (name, version) in EARLY_CHANGES:
        return EARLY_CHANGES[name, version]
    if newer.domain or is_unchanged(name, version):
        return Change()
    if version <= OLDEST_OPSET:
        raise Decline(Cause.OPSET, f"{name} has another meaning before opset {version}")
    raise Decline(Cause.UNKNOWN, f"{name} changed in opset {version}, which is too new to know")


def _outline(signature: Signature) -> object:
    ports = [(port.name, port.optional) for port in signature.inputs]
    return ports, signature.attributes, len(signature.outputs)


def _cross(call: Call, step: _Step) -> None:
    """Carry over what the two schemas show. An edit marks a default as settled with None."""
    source, target = step.source, step.target
    given = call.arguments
    crossed: dict[str, Any] = {}
    moved: list[tuple[Port, Any]] = []
    for name in dict.fromkeys([*given, *source.attributes]):
        old, new = source.parameters.get(name), target.parameters.get(step.renamed.get(name, name))
        value = given.get(name)
        if name not in given and isinstance(old, Attribute) and _needs_spelling(old, new):
            value = call.get(name)
        if value is None:
            continue
        if new is None:
            if not is_default(call, name):
                raise Decline(Cause.OPSET, f"{target}@{target.version} has no {name}")
        elif old is None or type(old) is type(new):
            crossed[new.name] = value
        elif isinstance(new, Port):
            moved.append((new, value))
        else:
            crossed[new.name] = _as_attribute(call, name, new)
    if call.outputs > len(target.outputs) and not target.outputs[-1].variadic:
        raise Decline(Cause.OPSET, f"{target}@{target.version} has fewer outputs")
    call.signature, call.arguments = target, crossed
    for port, value in moved:
        crossed[port.name] = _as_input(call, port, value)
    for name, parameter in target.parameters.items():
        required = not parameter.optional if isinstance(parameter, Port) else parameter.required
        if required and name not in crossed:
            raise Decline(Cause.OPSET, f"{target}@{target.version} needs {name}")


def _needs_spelling(old: Attribute, new: Port | Attribute | None) -> bool:
    """Whether an absent attribute would mean something else on the other side."""
    if new is None or old.default is None:
        return False
    return bool(old.default != (new.default if isinstance(new, Attribute) else 0))


def _as_input(call: Call, port: Port, value: Any) -> ir.Value:
    if port.type_name == call.signature.inputs[0].type_name:
        dtype = call.dtype()
        with np.errstate(over="ignore"):
            return call.body.constant(np.array(float(value)).astype(dtype.numpy()))
    if port.element_types and ir.DataType.INT64 in port.element_types:
        return call.body.literal(
            [value] if port.name == "K" else value, index_type(call, port.name)
        )
    return call.body.literal(value, ir.DataType.FLOAT)


def _as_attribute(call: Call, name: str, attribute: Attribute) -> Any:
    try:
        value = call.numbers(name)
    except Decline as decline:
        raise Decline(Cause.OPSET, f"{decline}, and the older operator needs one") from None
    items = np.ravel(value).tolist()
    if attribute.type in (AttributeType.FLOAT, AttributeType.FLOATS):
        with np.errstate(over="ignore"):
            if not np.array_equal(np.float32(items), items, equal_nan=True):
                raise Decline(Cause.OPSET, f"{name} needs more precision than an attribute has")
        items = list(map(Single, items))
    if attribute.type in (AttributeType.INTS, AttributeType.FLOATS):
        return items
    if len(items) != 1:
        raise Decline(Cause.OPSET, f"the older {call.signature} takes one number as {name}")
    return items[0]
