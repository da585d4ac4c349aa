"""One use of an operator as its kernel sees it, and the table of kernels."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

Array: TypeAlias = np.ndarray[Any, Any]


class UndefinedError(Exception):
    """The call is invalid, or has no one result that every runtime would give."""


def require(condition: Any) -> None:
    if not condition:
        raise UndefinedError


class _Signature(NamedTuple):
    #: For each input, its type variable and the dtypes that it takes.
    inputs: tuple[tuple[str, frozenset[np.dtype[Any]]], ...]
    counts: range
    attributes: frozenset[str]


@functools.cache
def _signature(op_type: str, version: int) -> _Signature | None:
    try:
        schema = onnx.defs.get_schema(op_type, version)
    except onnx.defs.SchemaError:
        return None
    inputs = tuple((x.type_str, frozenset(_dtypes(x.types))) for x in schema.inputs)
    counts = range(schema.min_input, schema.max_input + 1)
    return _Signature(inputs, counts, frozenset(schema.attributes))


def _dtypes(types: Iterable[str]) -> Iterable[np.dtype[Any]]:
    for name in types:
        if name.startswith("tensor(") and name != "tensor(string)":
            number = onnx.TensorProto.DataType.Value(name[len("tensor(") : -1].upper())
            yield onnx.helper.tensor_dtype_to_np_dtype(number)


@dataclass(slots=True)
class Call:
    op_type: str
    version: int
    inputs: Sequence[Array | None]
    attributes: Mapping[str, Any]
    outputs: int
    max_elements: int

    def check_signature(self) -> None:
        """Refuse inputs and attributes that the operator does not take at this opset."""
        signature = _signature(self.op_type, self.version)
        if signature is None:
            raise UndefinedError
        require(len(self.inputs) in signature.counts)
        require(signature.attributes.issuperset(self.attributes))
        bound: dict[str, np.dtype[Any]] = {}
        for position, x in enumerate(self.inputs):
            if x is not None:
                variable, dtypes = signature.inputs[min(position, len(signature.inputs) - 1)]
                require(x.dtype in dtypes and bound.setdefault(variable, x.dtype) == x.dtype)

    def __getitem__(self, position: int) -> Array:
        x = self.optional(position)
        if x is None:
            raise UndefinedError
        return x

    def optional(self, position: int) -> Array | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def arrays(self) -> list[Array]:
        return [self[position] for position in range(len(self.inputs))]

    def attribute(self, name: str, default: Any = None) -> Any:
        value = self.attributes.get(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def integers(self, position: int, name: str = "") -> list[int] | None:
        """A list that is an input, or in older opsets the attribute `name`; None if absent."""
        x = self.optional(position)
        if x is None:
            return list(self.attributes[name]) if name in self.attributes else None
        require(x.ndim == 1 or (x.ndim == 0 and self.op_type == "Unsqueeze"))
        return list(x.ravel().tolist())

    def needed(self, position: int, name: str = "") -> list[int]:
        found = self.integers(position, name)
        if found is None:
            raise UndefinedError
        return found

    def reserve(self, shape: Sequence[int]) -> None:
        """Call before making a result of this shape."""
        require(min(shape, default=0) >= 0 and math.prod(shape) <= self.max_elements)


Kernel: TypeAlias = Callable[[Call], Any]
KERNELS: dict[str, Kernel] = {}


def kernel(operators: str) -> Callable[[Kernel], Kernel]:
    """Register a kernel. It gives one array, or a list for several outputs."""

    def register(function: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(operators.split(), function))
        return function

    return register


def axis_in(axis: int, rank: int) -> int:
    require(-rank <= axis < rank)
    return axis % rank


def is_float(x: Array) -> bool:
    return x.dtype.name in ("float16", "bfloat16", "float32", "float64")


def widened(x: Array) -> Array:
    """Floats as doubles, so that a result is rounded once and depends little on the machine."""
    return x.astype(np.float64, copy=False) if is_float(x) else x
