"""onnx's operator schemas as plain records.

The language carries those up to its own opset in `schemas.json`, so that a rule file means the same
under every onnx. Only later versions come from the installed one. `make schemas` writes the file.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import onnx

# `Op` means the operator as this opset defines it. Stored rule files depend on the number.
LANGUAGE_OPSET = 29
INSTALLED_OPSET = onnx.defs.onnx_opset_version()
NEWEST_OPSET = max(LANGUAGE_OPSET, INSTALLED_OPSET)

Schema: TypeAlias = dict[str, Any]
Operator: TypeAlias = tuple[str, str]  # domain, name

_FILE = Path(__file__).with_suffix(".json")
_Option = onnx.defs.OpSchema.FormalParameterOption


@cache
def history() -> dict[Operator, list[Schema]]:
    """Each operator's versions, the oldest first."""
    found: dict[Operator, list[Schema]] = {}
    for schema in carried() + (installed() if INSTALLED_OPSET > LANGUAGE_OPSET else []):
        known = found.setdefault((schema["domain"], schema["name"]), [])
        if not known or known[-1]["version"] < schema["version"]:
            known.append(schema)
    return found


def carried() -> list[Schema]:
    schemas: list[Schema] = json.loads(_FILE.read_bytes())
    return schemas


def installed() -> list[Schema]:
    every = onnx.defs.get_all_schemas_with_history()
    return list(map(_plain, sorted(every, key=lambda s: (s.domain, s.name, s.since_version))))


def ir_version_for(opsets: dict[str, int]) -> int:
    """The oldest IR version that was released with these opsets, by domain; 4 at least."""
    imports = [onnx.helper.make_opsetid(*item) for item in opsets.items()]
    known = onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)
    return max([4, known, *(ir for since, ir in _IR_SINCE.items() if opsets.get("", 0) >= since)])


_IR_SINCE = {25: 13, 28: 14}  # the opsets that the oldest supported onnx does not know


def _plain(schema: onnx.defs.OpSchema) -> Schema:
    ports = [*schema.inputs, *schema.outputs]
    return {
        "domain": schema.domain,
        "name": schema.name,
        "version": schema.since_version,
        "deprecated": schema.deprecated,
        "inputs": list(map(_port, schema.inputs)),
        "attributes": [_attribute(formal) for _, formal in sorted(schema.attributes.items())],
        "outputs": list(map(_port, schema.outputs)),
        "types": {port.type_str: _types(port.types) for port in ports},
    }


def _port(formal: onnx.defs.OpSchema.FormalParameter) -> list[Any]:
    """Name, type variable, and whether it is optional, variadic, and of one type throughout."""
    variadic = formal.option == _Option.Variadic
    optional = formal.option == _Option.Optional or (variadic and formal.min_arity == 0)
    return [formal.name, formal.type_str, optional, variadic, formal.is_homogeneous]


def _types(texts: set[str]) -> dict[str, str]:
    """Element types by what holds them, as in `{"seq tensor": "float int64"}`."""
    found: dict[str, list[str]] = {}
    for text in sorted(texts):
        *holders, element = text.replace(" ", "").rstrip(")").split("(")
        found.setdefault(" ".join(holders), []).append(element)
    return {holder: " ".join(elements) for holder, elements in found.items()}


def _attribute(formal: Any) -> list[Any]:
    """Name, type, whether it is required, and default."""
    given = formal.default_value
    default = _decoded(onnx.helper.get_attribute_value(given)) if given.name else None
    return [formal.name, formal.type.name, formal.required, default]


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode() if isinstance(value, bytes) else value


if __name__ == "__main__":
    if INSTALLED_OPSET != LANGUAGE_OPSET:
        raise SystemExit(f"this needs the onnx whose newest opset is {LANGUAGE_OPSET}")
    lines = (json.dumps(schema, separators=(",", ":")) for schema in installed())
    _FILE.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")
