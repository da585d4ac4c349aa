"""What the interface flags ask for, checked as far as can be without a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.diagnostics import nearest
from onnx_rules.dsl.signatures import ELEMENT_TYPES
from onnx_rules.dsl.source import Source

from ...errors import UsageError
from ...operators.numbers import type_name

if TYPE_CHECKING:
    from onnx_rules.dsl.appendix import Appendix


@dataclass(frozen=True)
class Request:
    """All names are the original's, or those that `append` gives."""

    start_at: Sequence[str]
    end_at: Sequence[str]
    expose: Sequence[str]
    append: Sequence[Appendix]
    freeze: Sequence[tuple[str, Any]]
    freeze_weights: bool
    shapes: Sequence[tuple[str, Sequence[int | str]]]
    retype: Mapping[str, ir.DataType]
    rename: Mapping[str, str]

    def __post_init__(self) -> None:
        for names in (self.start_at, self.end_at, self.expose, self.appended, self.rename.values()):
            _check_names(names)

    @property
    def cuts(self) -> bool:
        return bool(self.start_at or self.end_at)

    @property
    def appended(self) -> list[str]:
        return [name for appendix in self.append for name in appendix.names if name]


@dataclass(frozen=True)
class InterfaceEdit:
    """Copies of a model. Apart from `renamed`, a name means the same tensor in each."""

    before: ir.Model
    pinned: ir.Model  # `before` with its inputs frozen and sized, to make feeds for
    after: ir.Model
    renamed: Mapping[str, str] = field(default_factory=dict)  # old to new


def _check_names(names: Iterable[object]) -> None:
    for name, count in Counter(map(_name, names)).items():
        if count > 1:
            raise UsageError(f"the name {name!r} is given twice")


def _name(given: object) -> str:
    # A lone surrogate, which a shell's stray byte becomes, cannot be written to a model.
    if not (isinstance(given, str) and given) or given.encode(errors="ignore").decode() != given:
        raise UsageError(f"{given!r} is not a name")
    return given


def appendices(texts: Sequence[str]) -> list[Appendix]:
    if not texts:
        return []
    from onnx_rules.dsl.appendix import check_appendix  # other runs need no parser

    if not all(isinstance(text, str) for text in texts):
        raise UsageError("`append` takes text such as 'label = ArgMax(logits, axis=-1)'")
    return [check_appendix(Source.of(text, "--append")) for text in texts]


def element_type(given: Any) -> ir.DataType:
    """From a type's name, a NumPy type, or onnx's number."""
    try:
        if isinstance(given, str):
            dtype = ELEMENT_TYPES[given.lower()]
        elif isinstance(given, int):
            dtype = ir.DataType(given)
        else:
            dtype = ir.DataType.from_numpy(np.dtype("" if given is None else given))
    except (KeyError, TypeError, ValueError):
        hint = nearest(str(given), ELEMENT_TYPES) or "give one such as float16, int32 or uint8"
        raise UsageError(f"unknown element type {given!r}; {hint}") from None
    if not is_number(dtype):
        raise UsageError(f"a tensor cannot be retyped to {type_name(dtype)}")
    return dtype


def is_number(dtype: ir.DataType) -> bool:
    return dtype.is_floating_point() or dtype.is_integer() or dtype == ir.DataType.BOOL
