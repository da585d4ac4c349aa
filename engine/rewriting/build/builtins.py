"""The built-in functions and operators of rewrite-time values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.classes import CLASSES
from onnx_rules.dsl.coercions import ARITHMETIC

from ...operators import numbers
from ...operators.decline import Cause, Decline
from ...operators.kinds import graph_in, is_tensor
from ...operators.shapes import Symbolic, dims
from .. import limits
from . import attributes, place_functions, records, tensor_operators
from .tensor_operators import is_tensor_like, part_of
from .values import (
    COMPARISONS,
    Rest,
    compare,
    decide,
    definite,
    describe,
    is_near,
    items_of,
    now,
    number,
    read,
    truth,
    unknown,
    unknown_about,
)

if TYPE_CHECKING:
    from .evaluator import Evaluator

_READ_WHOLE = 256  # of a larger constant, only the item that is asked for is read
_NODES = {**ARITHMETIC, "negate": "Neg"}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "negate": operator.neg,
}


def _arithmetic(symbol: str, e: Evaluator, *operands: Any) -> Any:
    builds = symbol in _NODES and any(map(is_tensor_like, operands))
    if builds and not (symbol == "**" and all(_is_one_number(e, v) for v in operands)):
        return e.builder.op(_NODES[symbol], *operands)
    if any(type(operand) is list for operand in operands):
        raise Decline(Cause.VALUE, "there is no arithmetic on lists; use a comprehension")
    values = [number(operand, e.facts) for operand in operands]
    has_fraction = symbol in ("/", "**") or any(isinstance(value, float) for value in values)
    if Symbolic in map(type, values) and has_fraction:
        definite(values, e.facts)
    if all(isinstance(value, int) for value in values) and symbol in ("*", "**"):
        a, b = values
        if (
            a.bit_length() + b.bit_length() if symbol == "*" else (a.bit_length() - 1) * b
        ) > limits.INTEGER_BITS:
            raise limits.OverLimit(f"integers are limited to {limits.INTEGER_BITS} bits")
    result = _ARITHMETIC[symbol](*values)
    if isinstance(result, complex):
        raise ValueError("the power is not a real number")
    if isinstance(result, float) and math.isinf(result) and all(map(math.isfinite, values)):
        raise OverflowError("the result overflows")
    types = {value.dtype for value in values if isinstance(value, numbers.TypedNumber)}
    return numbers.with_type(result, *types) if len(types) == 1 else result


def _is_one_number(e: Evaluator, value: Any) -> bool:
    try:
        return isinstance(number(value, e.facts), int | float)
    except Decline:
        return False


def _comparison(symbol: str, e: Evaluator, a: Any, b: Any) -> bool:
    return compare(symbol, a, b, e.facts)


def _contains(e: Evaluator, item: Any, items: Any) -> bool:
    if isinstance(item, str) and isinstance(items, str):
        return item in items
    if records.is_record(items):
        return isinstance(item, str) and records.has_field(items, item)
    outcomes = (partial(compare, "==", item, other, e.facts) for other in items_of(items, e.facts))
    return decide(outcomes, True)


def _needs_nodes(e: Evaluator, value: Any) -> bool:
    """Whether it is a tensor that cannot be read as a list, unlike a constant or a shape vector."""
    if not is_tensor(value) or e.facts.is_constant(value):
        return False
    shape = e.facts.shape(value)
    return shape is not None and len(shape) > 1


def _subscript(e: Evaluator, items: Any, index: Any) -> Any:
    if records.is_record(items):
        return records.field_of(items, index)
    if _needs_nodes(e, items) or (is_tensor(items) and type(index) is list):
        return part_of(e, items, index)
    position = definite(number(index, e.facts), e.facts)
    if (array := _array(e, items)) is not None and array.size > _READ_WHOLE:
        return read(e.builder.body.constant(np.asarray(array[operator.index(position)])), e.facts)
    return now((items if type(items) is list else items_of(items, e.facts))[position])


def _slice(e: Evaluator, items: Any, *bounds: Any) -> Any:
    if _needs_nodes(e, items):
        return part_of(e, items, slice(*bounds))
    ends = (
        None if bound is None else definite(number(bound, e.facts), e.facts) for bound in bounds
    )
    return (items if isinstance(items, str) else items_of(items, e.facts))[slice(*ends)]


def _shape(e: Evaluator, value: Any) -> list[Any]:
    value = now(value)
    if value is None:
        raise Decline(Cause.VALUE, "an absent value has no shape")
    if not is_tensor(value):
        return [len(value), *(_shape(e, value[0]) if value else [])] if type(value) is list else []
    shape = e.facts.shape(value)
    if shape is None:
        raise unknown_about(value, "the rank of {} is unknown")
    return list(shape)


def _dtype(e: Evaluator, value: Any) -> ir.DataType:
    """The element type of a tensor; a type, or its number in an attribute, stands for itself."""
    value = now(value)
    if isinstance(value, numbers.TypedNumber):
        return value.dtype
    if isinstance(value, int):
        return ir.DataType(value)
    if not is_tensor(value):
        raise Decline(Cause.VALUE, f"{describe(value)} has no element type")
    dtype = e.facts.dtype(value)
    if dtype is None:
        raise unknown_about(value, "the element type of {} is unknown")
    return dtype


def _const(e: Evaluator, value: Any) -> bool:
    value = now(value)
    if type(value) is list:
        return all(not isinstance(item, Decline) and _const(e, item) for item in value)
    if is_tensor(value):
        return e.facts.is_constant(value)
    return value is not None and type(value) is not Symbolic


def _used_once(e: Evaluator, value: Any) -> bool:
    return e.surroundings().has_one_user(_tensor(value))


def _times_read(e: Evaluator, value: Any) -> int:
    return e.surroundings().times_read(_tensor(value))


def _is_input(e: Evaluator, value: Any) -> bool:
    e.surroundings()
    return is_tensor(value) and value.is_graph_input() and not e.facts.is_constant(value)


def _is_output(e: Evaluator, value: Any) -> bool:
    e.surroundings()
    return _tensor(value).is_graph_output()


def _read_by(e: Evaluator, value: Any) -> list[str]:
    return e.surroundings().read_by(_tensor(value))


def _alike(e: Evaluator, value: Any, other: Any) -> bool:
    a, b = (e.surroundings().maker(_tensor(item)) for item in (value, other))
    if a is None or b is None or (a.op_identifier(), a.version) != (b.op_identifier(), b.version):
        return False
    written = ({k: (x.value, x.ref_attr_name) for k, x in n.attributes.items()} for n in (a, b))
    return bool(operator.eq(*written))


def _tensor(value: Any) -> ir.Value:
    if not is_tensor(value):
        raise Decline(Cause.VALUE, f"{describe(value)} is not a tensor")
    return value


def _unshared(e: Evaluator, *values: Any) -> bool:
    around = e.surroundings()
    return around.keeps_to_itself(filter(is_tensor, values or around.inner_values()))


def _size(e: Evaluator, value: Any) -> Any:
    graph = graph_in(value)
    return dims.product(_shape(e, value)) if graph is None else sum(1 for _ in graph.all_nodes())


def _operator(e: Evaluator, value: Any) -> str | None:
    return e.surroundings().operator(value) if is_tensor(value) else None


def _outputs(e: Evaluator, value: Any) -> list[ir.Value]:
    if (graph := graph_in(value)) is None:
        raise Decline(Cause.VALUE, f"{describe(value)} is no subgraph of the model")
    return list(graph.outputs)


def _inputs(e: Evaluator, value: Any) -> list[ir.Value | None]:
    if (graph := graph_in(value)) is not None:
        return list(graph.inputs)
    node = e.surroundings().maker(value) if is_tensor(value) else None
    if node is None:
        raise Decline(Cause.VALUE, f"no node computes {describe(value)}")
    return list(node.inputs)


def _upstream(e: Evaluator, value: Any, name: Any) -> list[ir.Value]:
    e.surroundings()  # what lies upstream differs from match to match
    return e.builder.body.upstream(_tensor(value), name)


def _downstream(e: Evaluator, value: Any, names: Any) -> list[ir.Value]:
    groups = (CLASSES[name].members if name in CLASSES else [name] for name in map(now, now(names)))
    return e.surroundings().downstream(_tensor(value), {name for group in groups for name in group})


def _rest(e: Evaluator, value: Any) -> Rest:
    if not isinstance(value, Rest):
        raise Decline(Cause.VALUE, f"{describe(value)} is not what `**` binds")
    e.surroundings()  # nodes with equal attributes may still write them differently
    return value


def _array(e: Evaluator, value: Any) -> np.ndarray | None:
    """The contents of a constant of rank 1 or more, which NumPy handles better than lists do."""
    value = now(value)
    array = e.facts.constant(value) if is_tensor(value) else None
    return array if array is not None and array.ndim else None


def _flat(e: Evaluator, value: Any) -> list[Any]:
    if isinstance(value, Decline):
        return [value]
    items = read(value, e.facts)
    return [leaf for item in items for leaf in _flat(e, item)] if type(items) is list else [items]


def _finite(e: Evaluator, value: Any) -> bool:
    if (array := _array(e, value)) is not None:
        return bool(np.isfinite(array).all())
    if is_tensor(value) and not _dtype(e, value).is_floating_point():
        return True
    return all(type(item) is Symbolic or math.isfinite(now(item)) for item in _flat(e, value))


def _whole(e: Evaluator, value: Any) -> bool:
    if is_tensor(value) and not _dtype(e, value).is_floating_point():
        return True
    if (array := _array(e, value)) is not None:
        return bool((np.isfinite(array) & (np.floor(array) == array)).all())
    return all(type(item) is Symbolic or now(item) % 1 == 0 for item in _flat(e, value))


def _each(scalar: Callable[[Any], Any], vector: Any, e: Evaluator, value: Any) -> Any:
    if (array := _array(e, value)) is not None:
        if scalar is abs and array.dtype.kind == "i" and np.iinfo(array.dtype).min in array:
            array = array.astype(np.float64)  # its own type cannot hold that magnitude
        with np.errstate(all="ignore"):
            result = vector(array)
        if (np.isfinite(array) & ~np.isfinite(result)).any():
            raise OverflowError("the result is not finite")
        return e.builder.body.constant(result)
    found = read(value, e.facts)
    if type(found) is list:
        return [_each(scalar, vector, e, item) for item in found]
    if type(found) is Symbolic and scalar is abs:
        return dims.maximum(found, -found)
    return scalar(definite(found, e.facts))


def _extreme(largest: bool, e: Evaluator, *values: Any) -> Any:
    if len(values) == 1 and (array := _array(e, values[0])) is not None:
        return (array.max() if largest else array.min()).item()
    items = [now(item) for item in _flat(e, list(values))]
    if Symbolic in map(type, items) and all(isinstance(item, int | Symbolic) for item in items):
        return reduce(dims.maximum if largest else dims.minimum, items)
    return (max if largest else min)(definite(items, e.facts))


def _total(symbol: str, empty: int, e: Evaluator, value: Any) -> Any:
    items = value if type(value) is list else _flat(e, value)
    return reduce(partial(_arithmetic, symbol, e), map(now, items)) if items else empty


def _quantifier(decisive: bool, e: Evaluator, value: Any) -> bool:
    items = [value] if type(value) is bool else _flat(e, value)
    return decide((partial(truth, item, e.facts) for item in items), decisive)


def _range(e: Evaluator, *bounds: Any) -> list[int]:
    steps = range(*(definite(number(bound, e.facts), e.facts) for bound in bounds))
    limits.check_list(len(steps[: limits.LIST_ITEMS + 1]))
    e.spend(len(steps) // 10)
    return list(steps)


def _index(e: Evaluator, items: Any, item: Any) -> int:
    for position, other in enumerate(items_of(items, e.facts)):
        if compare("==", other, item, e.facts):
            return position
    raise ValueError(f"{describe(item)} is not in the list")


def _length(e: Evaluator, value: Any) -> Any:
    return _shape(e, value)[0] if is_tensor(value) else len(items_of(value, e.facts))


def _fits(e: Evaluator, small: Any, large: Any) -> bool:
    return fits(_shape(e, small), lambda: _shape(e, large))


def fits(small: Sequence[Any], get_large: Callable[[], Sequence[Any]]) -> bool:
    """Whether broadcasting with shape `small` changes nothing, on a run that does not fail."""
    if not small:
        return True
    large = get_large()
    if len(small) > len(large):
        return False

    def axis_fits(size: Any, other: Any) -> bool:
        if size == 1 or size == other or dims.equal(other, 1) is False:
            return True
        if type(other) is Symbolic and dims.broadcast(other, size) == other:
            return True
        if other == 1 and dims.equal(size, 1) is False:
            return False
        raise unknown(f"whether {size} enlarges {other} is not known until run time")

    pairs = zip(reversed(small), reversed(large), strict=False)
    return decide((partial(axis_fits, *pair) for pair in pairs), False)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{symbol: partial(_arithmetic, symbol) for symbol in _ARITHMETIC},
    **{symbol: partial(_comparison, symbol) for symbol in COMPARISONS},
    "~": lambda e, value, wanted: is_near(value, wanted, e.facts),
    "in": _contains,
    "not in": lambda e, item, items: not _contains(e, item, items),
    "not": lambda e, value: not truth(value, e.facts),
    "@": lambda e, a, b: e.builder.op("MatMul", a, b),
    **{f"elementwise {op}": partial(tensor_operators.comparison, op) for op in COMPARISONS},
    "elementwise not": tensor_operators.negation,
    "index_of": _subscript,
    "slice_of": _slice,
    "tensor index_of": partial(tensor_operators.as_tensor, _subscript),
    "tensor slice_of": partial(tensor_operators.as_tensor, _slice),
    "part_of": part_of,
    "slice": lambda e, *bounds: slice(*bounds),
    "typed": lambda e, value, dtype: tensor_operators.typed(dtype, e, value),
    "field": lambda e, record, name: records.field_of(record, name),
    "opset": lambda e: e.builder.body.opset,
    "rank": lambda e, value: len(_shape(e, value)),
    "shape": _shape,
    "named_shape": lambda e, value: list(map(dims.by_name, _shape(e, value))),
    "size": _size,
    "dtype": _dtype,
    "name": place_functions.name,
    "inside": place_functions.inside,
    "metadata": place_functions.metadata,
    "module_inputs": place_functions.module_inputs,
    "const": _const,
    "present": lambda e, value: value is not None,
    "used_once": _used_once,
    "times_read": _times_read,
    "is_input": _is_input,
    "is_output": _is_output,
    "read_by": _read_by,
    "alike": _alike,
    "unshared": _unshared,
    "inputs": _inputs,
    "outputs": _outputs,
    "operator": _operator,
    "call": lambda e, graph, inputs: e.inliner.call(e.builder, graph, items_of(inputs, e.facts)),
    "upstream": _upstream,
    "downstream": _downstream,
    "written": lambda e, rest: attributes.written(_rest(e, rest)),
    "with_defaults": lambda e, rest: attributes.with_defaults(_rest(e, rest), e.builder.body),
    "without_defaults": lambda e, rest: attributes.without_defaults(_rest(e, rest)),
    "finite": _finite,
    "whole": _whole,
    "values": _flat,
    "fits": _fits,
    "floating": lambda e, value: _dtype(e, value).is_floating_point(),
    "integral": lambda e, value: _dtype(e, value).is_integer(),
    "lossless": lambda e, a, b: numbers.is_lossless(_dtype(e, a), _dtype(e, b)),
    "lowest": lambda e, value: numbers.limits(_dtype(e, value))[0],
    "highest": lambda e, value: numbers.limits(_dtype(e, value))[1],
    "len": _length,
    "range": _range,
    "zip": lambda e, *lists: [
        list(row) for row in zip(*(items_of(items, e.facts) for items in lists), strict=False)
    ],
    "enumerate": lambda e, items, start=0: [
        list(row) for row in enumerate(items_of(items, e.facts), definite(start, e.facts))
    ],
    "reversed": lambda e, items: items_of(items, e.facts)[::-1],
    "sorted": lambda e, items: sorted(definite(items_of(items, e.facts), e.facts)),
    "index": _index,
    "all": partial(_quantifier, False),
    "any": partial(_quantifier, True),
    "min": partial(_extreme, False),
    "max": partial(_extreme, True),
    "sum": partial(_total, "+", 0),
    "prod": partial(_total, "*", 1),
    "abs": partial(_each, abs, np.abs),
    "sqrt": partial(_each, math.sqrt, np.sqrt),
    "exp": partial(_each, math.exp, np.exp),
    "log": partial(_each, math.log, np.log),
    "round": partial(_each, round, np.round),
    "int": lambda e, value: int(definite(number(value, e.facts), e.facts)),
    "float": lambda e, value: float(definite(number(value, e.facts), e.facts)),
}
