"""The built-in functions of the language, for arguments that are formulas.

Each gives `NotImplemented` for the arguments that the engine's own function can take.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from ..operators.decline import Cause, Decline
from ..operators.kinds import is_tensor
from ..operators.meanings import terms
from ..operators.meanings.operands import each
from ..operators.meanings.terms import DOUBLE, NoMeaning, Term, cast
from ..rewriting.build.values import COMPARISONS, MIRRORED, decide, now, number
from . import numbers
from .numbers import Extreme, Number, Symbol, relation, term_of

if TYPE_CHECKING:
    from .execution import SymbolicEvaluator

#: These look at no number, so they may be given any.
STRUCTURAL = frozenset(
    "present len index_of slice_of field zip enumerate reversed rank shape size fits typed".split()
)


def _number(e: SymbolicEvaluator, value: Any) -> Any:
    """A plain number or a `Number`. A constant of one element counts."""
    if isinstance(value, Number):
        return value
    if (array := e.elements(value)) is None:
        if e.is_open(value):
            raise NoMeaning("something that is not fixed is used as a number")
        return number(value, e.facts)
    e.depends_on_shapes()
    if array.size != 1:
        raise Decline(Cause.VALUE, "a tensor of several elements is not a number")
    return Number(array.item())


def _arithmetic(symbol: str, e: SymbolicEvaluator, *operands: Any) -> Any:
    if not any(isinstance(operand, Symbol) for operand in operands):
        return NotImplemented
    if not all(isinstance(operand, Number | int | float) for operand in operands):
        return e.builder.op({"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}[symbol], *operands)
    given = [term_of(operand, e.pool) for operand in operands]
    if symbol == "/" and e.path.all_hold([terms.equal(given[1], 0)], of_tensor=False):
        raise Decline(Cause.VALUE, "division by zero")
    return Number(numbers.computed(symbol, given))


def _power(e: SymbolicEvaluator, base: Any, exponent: Any) -> Any:
    is_node = any(is_tensor(x) and e.is_open(x) for x in (base, exponent))
    return e.builder.op("Pow", base, exponent) if is_node else NotImplemented


def _comparison(symbol: str, e: SymbolicEvaluator, a: Any, b: Any) -> Any:
    a, b = now(a), now(b)
    if a is None or b is None:
        return e.plain(symbol, *(x if x is None else 0 for x in (a, b)))
    if (a is b and is_tensor(a) and symbol in ("==", "!=")) or not e.is_open([a, b]):
        return NotImplemented
    if (is_tensor(b) and not is_tensor(a)) or isinstance(b, Extreme):
        symbol, a, b = MIRRORED.get(symbol, symbol), b, a
    if isinstance(a, Extreme):
        return _bound(symbol, e, a, b)
    if is_tensor(a):
        return e.path.all_hold(_compared_elements(symbol, e, a, b))
    if type(a) is list and type(b) is list:
        if symbol != "==" or not all(isinstance(x, Number | int | float) for x in (*a, *b)):
            raise NoMeaning("lists of numbers that are not fixed are compared")
        pairs = zip(a, b, strict=False)
        return len(a) == len(b) and e.path.all_hold(
            [numbers.compared("==", *x, e.pool) for x in pairs]
        )
    if type(a) is list or type(b) is list:
        sides = ((item, b) for item in a) if type(a) is list else ((a, item) for item in b)
        return decide((partial(e.apply, symbol, *pair) for pair in sides), False)
    return e.path.all_hold([numbers.compared(symbol, a, b, e.pool)], of_tensor=False)


def _bound(symbol: str, e: SymbolicEvaluator, extreme: Extreme, other: Any) -> bool:
    """`min(c) > 0` says that each element is, and `max(c) < 0` likewise."""
    if symbol not in (("<", "<=") if extreme.is_max else (">", ">=")):
        e.depends_on_shapes()
    bound = term_of(other, e.pool)
    return e.path.all_hold([relation(symbol, x, bound) for x in extreme.elements.flat])


def _compared_elements(symbol: str, e: SymbolicEvaluator, tensor: Any, other: Any) -> list[Term]:
    a = e.contents(tensor)
    if is_tensor(other):
        b = e.contents(other)
        e.depends_on_shapes()
        # The engine reads these as lists, which are not compared element by element.
        if a.ndim and b.ndim and not (a.size == 1 and a.shape == b.shape):
            raise NoMeaning("two tensors that are not fixed are compared")
        return list(each(partial(relation, symbol), a, b).flat)
    bound = term_of(other, e.pool)
    if a.size and a.flat[0].sort.is_float:
        bound = numbers.rounded_to(a.flat[0].sort, bound)
    return [relation(symbol, x, bound) for x in a.flat]


def _contains(e: SymbolicEvaluator, item: Any, items: Any) -> Any:
    if not e.is_open([item, items]) or type(items) is not list:
        return NotImplemented
    return decide((partial(e.apply, "==", item, other) for other in items), True)


def _property(test: Callable[[Term], Term], name: str, e: SymbolicEvaluator, value: Any) -> Any:
    value = now(value)
    if isinstance(value, Number):
        return e.path.all_hold([test(value.term)], of_tensor=False)
    if not e.is_open(value):
        return NotImplemented
    if type(value) is list:
        return all(e.apply(name, item) for item in value)
    if is_tensor(value) and not e.plain("floating", value):
        return True
    return e.path.all_hold(list(map(test, e.contents(value).flat)))


def _is_whole(x: Term) -> Term:
    return (
        terms.is_finite(x) & terms.equal(terms.floor(x), x)
        if x.sort.is_float
        else terms.is_finite(x)
    )


def _abs(e: SymbolicEvaluator, value: Any) -> Any:
    if isinstance(value := now(value), Number):
        return Number(numbers.magnitude(value.term))
    if (array := e.elements(value)) is None:
        return NotImplemented
    if not array.ndim:
        return Number(numbers.magnitude(array.item()))
    return e.derived(each(numbers.magnitude, array), value)


def _sqrt(e: SymbolicEvaluator, value: Any) -> Any:
    if not isinstance(value, Number):
        return NotImplemented
    if e.path.all_hold([terms.less(value.term, 0)], of_tensor=False):
        raise Decline(Cause.VALUE, "the root of a negative number")
    return Number(terms.sqrt(cast(value.term, DOUBLE)))


def _extreme(is_max: bool, e: SymbolicEvaluator, *values: Any) -> Any:
    if not e.is_open(list(values)):
        return NotImplemented
    if len(values) == 1 and (array := e.elements(now(values[0]))) is not None:
        if not array.size:
            raise Decline(Cause.VALUE, "an empty tensor has no extreme")
        if e.path.is_general:
            return Extreme(is_max, array)
        return Number(terms.extreme("max" if is_max else "min", array.flat))

    def better(a: Term, b: Term) -> Term:
        """As in Python, the first stays unless the second beats it."""
        if a.sort.is_float != b.sort.is_float and "constant" not in (a.op, b.op):
            raise NoMeaning("an extreme of integers and floats that are not fixed")
        a, b = numbers.common(a, b)
        return terms.where(terms.less(a, b) if is_max else terms.less(b, a), b, a)

    return Number(reduce(better, _flat(e, list(values))))


def _flat(e: SymbolicEvaluator, value: Any) -> list[Term]:
    if type(value := now(value)) is list:
        return [term for item in value for term in _flat(e, item)]
    if is_tensor(value):
        e.depends_on_shapes()
        return list(e.contents(value).flat)
    return [term_of(value, e.pool)]


def _values(e: SymbolicEvaluator, value: Any) -> Any:
    if (array := e.elements(now(value))) is None:
        return NotImplemented
    e.depends_on_shapes()
    return list(map(Number, array.flat))


def _float(e: SymbolicEvaluator, value: Any) -> Any:
    if not e.is_open(value):
        return NotImplemented
    term = _number(e, value).term
    return Number(term if term.sort.is_float else cast(term, DOUBLE))


def _int(e: SymbolicEvaluator, value: Any) -> Any:
    if not e.is_open(value):
        return NotImplemented
    if (found := _number(e, value)).term.sort.is_float:
        raise NoMeaning("a float that is not fixed is cut to an integer at rewrite time")
    return found


def _const(e: SymbolicEvaluator, value: Any) -> Any:
    if type(value := now(value)) is list:
        return all(not isinstance(item, Decline) and e.apply("const", item) for item in value)
    if not e.is_open(value):
        return NotImplemented
    return not is_tensor(value) or e.is_constant(value)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{symbol: partial(_arithmetic, symbol) for symbol in numbers.ARITHMETIC},
    **{symbol: partial(_comparison, symbol) for symbol in COMPARISONS},
    "**": _power,
    "in": _contains,
    "not in": lambda e, item, items: not e.apply("in", item, items),
    "finite": partial(_property, terms.is_finite, "finite"),
    "whole": partial(_property, _is_whole, "whole"),
    "abs": _abs,
    "sqrt": _sqrt,
    "min": partial(_extreme, False),
    "max": partial(_extreme, True),
    "values": _values,
    "float": _float,
    "int": _int,
    "const": _const,
}
