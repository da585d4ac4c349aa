"""The built-in functions and constants: how each is called and what it gives."""

import math
from dataclasses import dataclass
from typing import Any

from .signatures import ELEMENT_TYPES
from .terms import Kind


@dataclass(frozen=True)
class Builtin:
    parameters: str  # `b?` may be left out; `*b` takes any number
    kind: Kind
    doc: str

    def accepts(self, count: int) -> bool:
        names = self.parameters.split(", ")
        least = sum("?" not in name and "*" not in name for name in names)
        return least <= count and (count <= len(names) or "*" in self.parameters)


FUNCTIONS = {
    "rank": Builtin("v", Kind.NUMBER, "The number of dimensions."),
    "shape": Builtin("v", Kind.LIST, "The dimensions; some may be symbolic."),
    "named_shape": Builtin(
        "v", Kind.LIST, "`shape(v)` if [sizes of one name](simplify.md#size-names) were equal."
    ),
    "size": Builtin("v", Kind.NUMBER, "The number of elements; of a subgraph, that of its nodes."),
    "dtype": Builtin("v", Kind.TYPE, "The element type."),
    "name": Builtin("v", Kind.STRING, "The tensor's name."),
    "inside": Builtin("v, glob", Kind.TRUTH, "Whether its node lies in such a [module](#places)."),
    "metadata": Builtin("v, key", Kind.ANY, "That entry of its node or its own, or `none`."),
    "module_inputs": Builtin(
        "v, glob", Kind.LIST, "What the [module](#places) whose one result is `v` reads."
    ),
    "table": Builtin('"file.json"', Kind.RECORD, "A [table of numbers](#records-and-tables)."),
    "const": Builtin("v", Kind.TRUTH, "Whether the value is a constant."),
    "known": Builtin("e", Kind.TRUTH, "Whether `e` has a definite value at rewrite time."),
    "proven": Builtin("c", Kind.TRUTH, "True if `c` is known to hold, else false; never unknown."),
    "present": Builtin("v", Kind.TRUTH, "Whether an optional input, output or attribute is there."),
    "used_once": Builtin("v", Kind.TRUTH, "Whether no second node or graph output reads it."),
    "times_read": Builtin("v", Kind.NUMBER, "How many inputs of nodes it is."),
    "is_input": Builtin("v", Kind.TRUTH, "Whether it is an input of its graph, and no constant."),
    "is_output": Builtin("v", Kind.TRUTH, "Whether it is an output of its graph."),
    "read_by": Builtin("v", Kind.LIST, "The operators of the nodes that read it, each once."),
    "alike": Builtin("v, w", Kind.TRUTH, "Whether one operator with equal attributes makes both."),
    "unshared": Builtin(
        "*vs", Kind.TRUTH, "Whether only the match reads these; with none given, its inner values."
    ),
    "inputs": Builtin("v", Kind.LIST, "The inputs of the node that computes it, or of a subgraph."),
    "outputs": Builtin("g", Kind.LIST, "The outputs of a subgraph."),
    "operator": Builtin("v", Kind.ANY, "The operator of the node that computes it, or `none`."),
    "upstream": Builtin("v, name", Kind.LIST, "The results of that operator which `v` depends on."),
    "downstream": Builtin(
        "v, names",
        Kind.LIST,
        "The results of the readers of `v`, and of those behind such operators or classes.",
    ),
    "written": Builtin("rest", Kind.LIST, "The names of those of `**rest` that are written out."),
    "with_defaults": Builtin("rest", Kind.ANY, "`**rest` with every known default written out."),
    "without_defaults": Builtin("rest", Kind.ANY, "`**rest` with every default left out."),
    "finite": Builtin("v", Kind.TRUTH, "Whether no element is infinite or NaN."),
    "whole": Builtin("v", Kind.TRUTH, "Whether every element is a finite whole number."),
    "values": Builtin("v", Kind.LIST, "All elements, as a flat list."),
    "fits": Builtin(
        "v, w", Kind.TRUTH, "Whether broadcasting with `v` leaves `w`'s shape as it is."
    ),
    "floating": Builtin("t", Kind.TRUTH, "Whether a type, or a value's type, is floating-point."),
    "integral": Builtin("t", Kind.TRUTH, "Whether a type, or a value's type, is an integer type."),
    "lossless": Builtin("t, u", Kind.TRUTH, "Whether type `u` holds every value of type `t`."),
    "lowest": Builtin("t", Kind.NUMBER, "The lowest finite number of a type, or of a value's."),
    "highest": Builtin("t", Kind.NUMBER, "The highest finite number of a type, or of a value's."),
    "len": Builtin("items", Kind.NUMBER, "The length of a list, or of a tensor's first axis."),
    "range": Builtin("a, b?, step?", Kind.LIST, "As in Python, as a list."),
    "zip": Builtin("a, *others", Kind.LIST, "As in Python, as a list."),
    "enumerate": Builtin("items, start?", Kind.LIST, "As in Python, as a list."),
    "reversed": Builtin("items", Kind.LIST, "As in Python, as a list."),
    "sorted": Builtin("items", Kind.LIST, "As in Python."),
    "index": Builtin("items, item", Kind.NUMBER, "The position of the first equal item."),
    "fold": Builtin(
        "y=START, NEXT for ...", Kind.ANY, "`y` is START, then NEXT of the `y` so far at each turn."
    ),
    "accumulate": Builtin(
        "y=START, NEXT for ...", Kind.LIST, "Every `y` of that `fold`. A NEXT of `none` ends it."
    ),
    "graph": Builtin("[inputs], results", Kind.GRAPH, "A [subgraph](#subgraphs)."),
    "call": Builtin("g, inputs", Kind.LIST, "The results of a subgraph, written out in place."),
    "all": Builtin("items", Kind.TRUTH, "As in Python."),
    "any": Builtin("items", Kind.TRUTH, "As in Python."),
    "min": Builtin("a, *others", Kind.NUMBER, "The least of a list, a constant or the arguments."),
    "max": Builtin(
        "a, *others", Kind.NUMBER, "The greatest of a list, a constant or the arguments."
    ),
    "sum": Builtin("items", Kind.ANY, "The sum of a list or a constant."),
    "prod": Builtin("items", Kind.ANY, "The product of a list or a constant."),
    "abs": Builtin("v", Kind.ANY, "The magnitude of a number, or of each element."),
    "sqrt": Builtin("v", Kind.ANY, "The square root of a number, or of each element."),
    "exp": Builtin("v", Kind.ANY, "The exponential of a number, or of each element."),
    "log": Builtin("v", Kind.ANY, "The natural logarithm of a number, or of each element."),
    "round": Builtin(
        "v", Kind.ANY, "The nearest whole number, or that of each element; ties to even."
    ),
    "int": Builtin("n", Kind.NUMBER, "A number or a one-element constant, cut to an integer."),
    "float": Builtin("n", Kind.NUMBER, "A number or a one-element constant, as a plain number."),
}

# `int8(0)` is a constant of that type. `float(n)` is a plain number, so that one is `float32(0)`.
TYPED_CONSTANTS = {name: dtype for name, dtype in ELEMENT_TYPES.items() if name not in FUNCTIONS}
TYPED_CONSTANT = Builtin("v", Kind.TENSOR, "A constant of this type, or a tensor cast to it.")

# In a pattern these compare; they never bind.
LITERALS: dict[str, tuple[Kind, Any]] = {
    "true": (Kind.TRUTH, True),
    "false": (Kind.TRUTH, False),
    "none": (Kind.NONE, None),
    "inf": (Kind.NUMBER, math.inf),
    **{name: (Kind.TYPE, dtype) for name, dtype in ELEMENT_TYPES.items()},
}

# A rule's own names shadow these.
CONSTANTS = {"pi": math.pi, "nan": math.nan}
