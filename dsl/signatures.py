"""What an operator takes and gives, from onnx's schemas or from an `op` declaration."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from onnx_ir import AttributeType, DataType

from .classes import CLASSES
from .schemas import LANGUAGE_OPSET as LANGUAGE_OPSET
from .schemas import Schema, history

OLDEST_OPSET = 7  # onnxruntime loads nothing older

ELEMENT_TYPES: Mapping[str, DataType] = {
    **{dtype.name.lower(): dtype for dtype in DataType if dtype != DataType.UNDEFINED},
    "float32": DataType.FLOAT,
    "float64": DataType.DOUBLE,
}


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    optional: bool = False
    variadic: bool = False
    type_name: str = ""  # ports with the same one have the same element type
    element_types: frozenset[DataType] | None = None  # None: anything
    takes_sequences: bool = True
    takes_tensors: bool = True
    takes_optionals: bool = True


@dataclass(frozen=True)
class Attribute:
    name: str
    type: AttributeType
    required: bool = False
    default: Any = None


@dataclass(frozen=True, eq=False)
class Signature:
    """One version of one operator. Those from schemas are shared, so `is` compares them."""

    domain: str
    name: str
    version: int
    inputs: tuple[Port, ...] = field(repr=False)
    attributes: Mapping[str, Attribute] = field(repr=False)
    outputs: tuple[Port, ...] = field(repr=False)
    has_schema: bool = True
    takes_any_attribute: bool = False  # an undeclared operator of another domain
    deprecated: bool = False
    means: PythonFunction | None = None

    def __str__(self) -> str:
        return f"{self.domain}.{self.name}" if self.domain else self.name

    @cached_property
    def parameters(self) -> Mapping[str, Port | Attribute]:
        return {**{port.name: port for port in self.inputs}, **self.attributes}

    @cached_property
    def variadic(self) -> Port | None:
        return self.inputs[-1] if self.inputs and self.inputs[-1].variadic else None

    @cached_property
    def required_attributes(self) -> tuple[str, ...]:
        return tuple(name for name, attribute in self.attributes.items() if attribute.required)

    @cached_property
    def typed_like_result(self) -> tuple[Port, ...]:
        """The inputs that have the element type of the first output."""
        result = self.outputs[0].type_name
        return tuple(port for port in self.inputs if result and port.type_name == result)

    @property
    def commutative(self) -> bool:
        """Before opset 7 only the second operand could be broadcast."""
        is_member = not self.domain and self.name in CLASSES["commutative"].members
        return is_member and "broadcast" not in self.attributes


@dataclass(frozen=True)
class PythonFunction:
    """A name imported by `from "file.py" import`. Only the engine runs it."""

    path: str
    name: str


def operator_names(domain: str = "") -> list[str]:
    return sorted(name for owner, name in history() if owner == domain)


def versions(domain: str, name: str) -> list[int]:
    """The opsets at which the operator came or changed; none if onnx does not know it."""
    return [schema["version"] for schema in history().get((domain, name), [])]


@cache
def signature(domain: str, name: str, opset: int = LANGUAGE_OPSET) -> Signature | None:
    """The operator as an opset defines it."""
    known = [version for version in versions(domain, name) if version <= opset]
    return _from_schema(domain, name, len(known) - 1) if known else None


@cache
def undeclared(domain: str, name: str, version: int = 1) -> Signature:
    inputs, outputs = (Port(side, optional=True, variadic=True) for side in ("inputs", "outputs"))
    return Signature(
        domain, name, version, (inputs,), {}, (outputs,), has_schema=False, takes_any_attribute=True
    )


@cache
def _from_schema(domain: str, name: str, index: int) -> Signature:
    schema = history()[domain, name][index]
    return Signature(
        domain,
        name,
        schema["version"],
        tuple(_port(schema, *formal) for formal in schema["inputs"]),
        {
            key: Attribute(key, AttributeType[kind], required, default)
            for key, kind, required, default in schema["attributes"]
        },
        tuple(_port(schema, *formal) for formal in schema["outputs"]),
        deprecated=schema["deprecated"],
    )


def _port(
    schema: Schema, name: str, variable: str, optional: bool, variadic: bool, homogeneous: bool
) -> Port:
    held: dict[str, str] = schema["types"][variable]
    names = " ".join(held.values()).split()
    types = frozenset(ELEMENT_TYPES[name] for name in names if name in ELEMENT_TYPES)
    is_sequence = ["seq" in holder for holder in held]
    return Port(
        name,
        optional,
        variadic,
        variable if homogeneous else "",
        types or None,
        any(is_sequence),
        not all(is_sequence),
        any("optional" in holder for holder in held),
    )
