"""What the interface flags ask for, checked as far as can be without a model."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.diagnostics import nearest
from onnx_rules.dsl.signatures import ELEMENT_TYPES
from onnx_rules.dsl.source import Source

from ... import storage
from ...errors import ModelError, UsageError
from ...operators.numbers import type_name
from ..sizes.declared import Stated, is_name

if TYPE_CHECKING:
    from onnx_rules.dsl.appendix import Appendix


Shapes = Sequence[tuple[str, Sequence[int | str]]]

_DECLARATION = re.compile(r"\s*(.+?)\s*:\s*(\w+)\s*(?:\[([^][]*)\])?\s*", re.DOTALL)


class NewInput(NamedTuple):
    dtype: ir.DataType
    shape: Stated | None


@dataclass(frozen=True)
class Request:
    """All names are the original's, or those that `inputs`, `prepend` and `append` give."""

    start_at: Sequence[str]
    end_at: Sequence[str]
    expose: Sequence[str]
    inputs: Mapping[str, NewInput]
    prepend: Sequence[Appendix]
    append: Sequence[Appendix]
    freeze: Sequence[tuple[str, Any]]
    freeze_weights: bool
    shapes: Shapes
    ranges: Mapping[str, tuple[float, float]]
    retype: Mapping[str, ir.DataType]
    rename: Mapping[str, str]
    models: Mapping[str, storage.StoredModel]  # by the path in `model(...)`

    def __post_init__(self) -> None:
        for names in (self.start_at, self.end_at, self.expose, self.rename.values()):
            _check_names(names)
        _check_names([*self.prepended, *self.appended])
        _check_names([*self.inputs, *self.appended])
        for name in (name for name in self.inputs if name not in self.read):
            raise UsageError(f"no --prepend or --append reads the new input {name}")

    @property
    def cuts(self) -> bool:
        return bool(self.start_at or self.end_at)

    @property
    def extends(self) -> bool:
        """Whether it puts anything in front of the model, or another model behind it."""
        return bool(self.inputs or self.prepend or self.models)

    @property
    def appended(self) -> list[str]:
        return [name for appendix in self.append for name in appendix.names if name]

    @property
    def prepended(self) -> list[str]:
        return [name for appendix in self.prepend for name in appendix.names if name]

    @property
    def read(self) -> list[str]:
        """The names in all the expressions."""
        return [name for appendix in (*self.prepend, *self.append) for name in appendix.reads]

    @property
    def new_inputs(self) -> list[str]:
        """Those of `--input`, and each x of an `x = f(x)`, which is declared like the old one."""
        kept = (name for one in self.prepend for name in one.names if name in one.reads)
        return list(dict.fromkeys([*self.inputs, *kept]))


@dataclass(frozen=True)
class ModelCall:
    """One `model(...)(...)`: the model on its own, and what the chain calls each of its ends."""

    path: str
    model: ir.Model
    inputs: Mapping[str, str | None]
    outputs: Mapping[str, str | None]


@dataclass(frozen=True)
class InterfaceEdit:
    """Copies of a model. Apart from `renamed` and `added`, a name means the same tensor in each."""

    before: ir.Model
    pinned: (
        ir.Model
    )  # it has the inputs to make feeds for: `before`'s frozen and sized, or `after`'s
    after: ir.Model
    renamed: Mapping[str, str] = field(default_factory=dict)  # old to new
    added: Sequence[str] = ()  # the inputs that `after` alone has
    #: For inputs of `before`, the tensor of `after` that is computed in their place.
    computed: Mapping[str, str] = field(default_factory=dict)
    calls: Sequence[ModelCall] = ()


def _check_names(names: Iterable[object]) -> None:
    for name, count in Counter(map(_name, names)).items():
        if count > 1:
            raise UsageError(f"the name {name!r} is given twice")


def _name(given: object) -> str:
    # A lone surrogate, which a shell's stray byte becomes, cannot be written to a model.
    if not (isinstance(given, str) and given) or given.encode(errors="ignore").decode() != given:
        raise UsageError(f"{given!r} is not a name")
    return given


def appendices(texts: Sequence[str], keyword: str) -> list[Appendix]:
    if not texts:
        return []
    from onnx_rules.dsl.appendix import check_appendix  # other runs need no parser

    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"`{keyword}` takes text such as 'y = Relu(x)'")
    return [check_appendix(Source.of(text, f"--{keyword}")) for text in texts]


def new_inputs(texts: Sequence[str]) -> dict[str, NewInput]:
    """From `NAME: TYPE[SIZE, ...]`, as in a rule's `example`."""
    found = []
    for text in texts:
        match = _DECLARATION.fullmatch(text) if isinstance(text, str) else None
        if match is None:
            advice = "; the inputs to run on go by --inputs" if str(text).endswith(".npz") else ""
            raise UsageError(f"--input {text!r} is not like 'img: uint8[1, H, W, 3]'{advice}")
        name, dtype, listed = match.groups("")
        name = name[1:-1] if name[0] == name[-1] and name[0] in "\"'" else name
        sizes = [size.strip() for size in listed.split(",")] if listed.strip() else []
        shape = None if sizes == ["..."] else tuple(_size(size, name) for size in sizes)
        found.append((name, NewInput(_any_element_type(dtype), shape)))
    _check_names(name for name, _ in found)
    return dict(found)


def _size(text: str, name: str) -> int | str | None:
    if re.fullmatch("[0-9]{1,10}", text) and int(text) < 2**31:
        return int(text)
    if text != "?" and not is_name(text):
        raise UsageError(f"{text!r} in the shape of {name} is not a size, a name or ?")
    return None if text == "?" else text


def called_models(expressions: Iterable[Appendix], folder: str) -> dict[str, storage.StoredModel]:
    """Paths start at `folder`."""
    models = {}
    for path in dict.fromkeys(path for appendix in expressions for path in appendix.models):
        try:
            models[path] = storage.load(os.path.join(folder, path))
        except (ModelError, ValueError) as error:
            raise UsageError(f"{path}: {error}") from None
    return models


def element_type(given: Any) -> ir.DataType:
    """A type of numbers, for `--retype`."""
    dtype = _any_element_type(given)
    if not is_number(dtype):
        raise UsageError(f"a tensor cannot be retyped to {type_name(dtype)}")
    return dtype


def _any_element_type(given: Any) -> ir.DataType:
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
    return dtype


def is_number(dtype: ir.DataType) -> bool:
    return dtype.is_floating_point() or dtype.is_integer() or dtype == ir.DataType.BOOL
