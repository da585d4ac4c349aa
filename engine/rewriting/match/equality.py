"""When an argument equals what a pattern says of it."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import onnx_ir as ir

from onnx_rules.dsl.signatures import Port

from ...graph.facts import Facts
from ...operators import Trait, record_of
from ...operators.call import Call
from ...operators.computation import Array
from ...operators.decline import Decline
from ...operators.defaults import names_axes, plain_axes
from ...operators.kinds import is_tensor
from ...operators.numbers import as_array
from ..build.builtins import fits
from ..build.values import Rest, compare, definite, is_near, now, read, same_tensor, unknown

# Inputs whose shape, and not only whose contents, shows in the result. A first input's does too.
_SHAPING = frozenset(["indices", "W", "w", "grid", "updates", "shape", "K", "V"])


class Place(NamedTuple):
    """The parameter that a value was given for."""

    call: Call
    name: str

    @property
    def is_input(self) -> bool:
        return isinstance(self.call.signature.parameters.get(self.name), Port)


def same(earlier: Any, value: Any, place: Place | None, facts: Facts) -> bool:
    """Whether a name that is used twice stands for one value."""
    if isinstance(earlier, Rest) and isinstance(value, Rest):
        a, b = ({**rest.defaults, **rest.given} for rest in (earlier, value))
        return a.keys() == b.keys() and all(same(a[key], b[key], None, facts) for key in a)
    if earlier is None or value is None:
        return earlier is value
    tensors = is_tensor(earlier) and is_tensor(value)
    if tensors and same_tensor(earlier, value, facts):
        return True
    try:
        if place and names_axes(*place):
            return _same_axes(earlier, value, place, facts)
        if type(earlier) is list and type(value) is list:
            pairs = zip(earlier, value, strict=False)
            return len(earlier) == len(value) and all(same(*pair, None, facts) for pair in pairs)
        if tensors:
            return False
        earlier, value = read(earlier, facts), read(value, facts)
        return (type(earlier) is list) == (type(value) is list) and compare(
            "==", earlier, value, facts
        )
    except Decline:
        return False


def equals(value: Any, wanted: Any, approximate: bool, place: Place | None, facts: Facts) -> bool:
    """Declines if that is not known."""
    value, wanted = now(value), now(wanted)
    if value is None or wanted is None or is_tensor(wanted):
        return same(wanted, value, place, facts)
    if place and names_axes(*place):
        return _same_axes(wanted, value, place, facts)
    is_number = isinstance(wanted, int | float)
    if is_tensor(value) and is_number:
        return _is_filled_with(value, wanted, approximate, facts) and _adds_no_shape(
            value, place, facts
        )
    found = read(value, facts)
    if place and type(found) is float and is_tensor(whole := place.call.get(place.name)):
        # An item of a constant, which is compared in that constant's type.
        value = place.call.body.literal(found, facts.dtype(whole) or ir.DataType.DOUBLE)
    if (type(wanted) is list) != (type(found) is list):
        return False
    return is_near(value, wanted, facts) if approximate else compare("==", value, wanted, facts)


def equals_typed(value: Any, wanted: ir.Value, place: Place | None, facts: Facts) -> bool:
    """As `equals` with the numbers of a constant, whose type the value must have too."""
    has_type = not is_tensor(value) or facts.dtype(value) == facts.dtype(wanted)
    return has_type and equals(value, definite(wanted, facts), False, place, facts)


def _same_axes(wanted: Any, value: Any, place: Place, facts: Facts) -> bool:
    wanted, found = (plain_axes(*place, definite(axes, facts)) for axes in (wanted, value))
    return bool(wanted == found or [wanted] == found)


def _is_filled_with(value: ir.Value, wanted: float, approximate: bool, facts: Facts) -> bool:
    dtype = facts.dtype(value)
    if dtype is None or not facts.is_constant(value):
        return False
    try:
        rounded = _rounded(wanted, dtype)
    except Decline:
        return False
    array = facts.constant(value)
    if array is None or array.size == 0:
        return False
    if approximate:
        return is_near(value, wanted, facts)
    return bool(array.flat[0] == rounded and (array == rounded).all())


@lru_cache(maxsize=256, typed=True)
def _rounded(number: float, dtype: ir.DataType) -> Array:
    return as_array(number, dtype)


def _is_uniform(value: ir.Value, facts: Facts) -> bool:
    array = facts.constant(value)
    return array is not None and array.size > 0 and bool((array == array.flat[0]).all())


def _adds_no_shape(constant: ir.Value, place: Place | None, facts: Facts) -> bool:
    """Whether the result has the shape that a scalar in the constant's place would give it."""
    shape = facts.shape(constant)
    if not shape or place is None:
        return True
    operator = place.call.signature
    record = record_of(operator.name, operator.domain)
    if not operator.has_schema:
        return all(size == 1 for size in shape)
    if record.has(Trait.BROADCASTING):
        others = [value for value in place.call.inputs() if value is not None]
        others.remove(constant)
        if len(others) > 1:  # two numbers must not vouch for each other
            others = [other for other in others if not _is_uniform(other, facts)]
        return any(fits(shape, partial(_shape, other, facts)) for other in others)
    if not place.is_input:
        return True
    if place.name in ("shape", "K") and operator.name in ("Reshape", "TopK"):
        return shape == (1,)
    is_matrix = record.has(Trait.MATRIX) and place.name == "B"
    return not (is_matrix or place.name in _SHAPING or place.name == operator.inputs[0].name)


def _shape(value: ir.Value, facts: Facts) -> tuple[Any, ...]:
    shape = facts.shape(value)
    if shape is None:
        raise unknown("the constant may enlarge a value whose rank is unknown")
    return shape
