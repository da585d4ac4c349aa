"""Computes terms on numbers, with NumPy, to compare them with onnxruntime and with the solver."""

import functools
import math
import operator

import numpy as np

from onnx_rules.operators.meanings.terms import walk

SMOOTH = {name: getattr(np, name) for name in ("exp", "log", "sin", "cos")}
SMOOTH |= {f"a{x}": getattr(np, f"arc{x}") for x in "sin cos tan sinh cosh tanh".split()}
SMOOTH["erf"] = math.erf


def folding(function):
    return lambda *xs: functools.reduce(function, xs)


def divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


OPERATIONS = {
    **dict.fromkeys(("add", "sum"), folding(np.add)),
    **dict.fromkeys(("mul", "product"), folding(np.multiply)),
    **dict.fromkeys(("inexact", "unordered", "cast"), lambda x, *_: x),
    "div": divide,
    "neg": np.negative,
    "abs": np.abs,
    "not": np.invert,
    "and": folding(np.bitwise_and),
    "xor": np.bitwise_xor,
    "left": np.left_shift,
    "right": np.right_shift,
    "max": folding(np.maximum),
    "min": folding(np.minimum),
    "less": operator.lt,
    "equal": operator.eq,
    "is_nan": np.isnan,
    "is_finite": np.isfinite,
    "where": np.where,
    "floor": np.floor,
    "round": np.rint,
    "sqrt": np.sqrt,
}


def opaque(name, *xs):
    """What the solver does not know."""
    match name.split():
        case ["fmod"]:
            return np.fmod(*xs)
        case ["Pow"]:
            # np.power takes the root for an exponent of 0.5, which is NaN for -inf.
            return np.float_power(*map(np.float64, xs))
        case ["Shrink"]:
            x, bias, bound = xs
            return np.trunc(x + bias if x < -bound else x - bias if x > bound else 0)
        case [("power" | "root") as kind, p]:
            return np.float64(xs[0]) ** (int(p) if kind == "power" else 1 / int(p))
        case ["TopK", largest, _, _, part, rank]:
            row = xs if part == "value" else xs[1:]
            order = sorted(range(len(row)), key=row.__getitem__, reverse=largest == "1")
            return row[order[int(rank)]] if part == "value" else order[int(rank)]


@np.errstate(all="ignore")
def computed(roots, values):
    """The number of each term, given those of the variables."""
    values = dict(values)
    for term in walk(*roots, known=values):
        xs = [values[arg] for arg in term.args]
        if term.op == "constant":
            result = term.value
        elif term.op == "smooth":
            result = SMOOTH[term.value](np.float64(xs[0]))
        else:
            result = opaque(term.value, *xs) if term.op == "opaque" else OPERATIONS[term.op](*xs)
        values[term] = np.asarray(result).astype(term.sort.dtype)[()]
    return [values[root] for root in roots]
