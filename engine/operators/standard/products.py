"""Matrix products."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ..arguments import require
from ..call import Call
from ..computation import Computation, is_float, widened
from ..edits import refuse
from ..inference import Inference, broadcast_shapes, same
from ..record import Change, Trait, define
from ..shapes.fact import Fact, Shape, filled, unknowns
from ..shapes.polynomial import Dim
from ..sizing import ANY_SIZE, fixed_axes
from ..ties import Labelled, Member, from_the_end, tied

_MOST_PRODUCTS = 2**28  # in one Einsum, which takes about a second


def _product_shape(a: Shape, b: Shape) -> Shape:
    require(bool(a and b))
    if len(b) <= 2:
        same(a[-1], b[0])
        return a[:-1] + b[1:]
    same(a[-1], b[-2])
    return broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + b[-1:]


def _matmul_shape(site: Inference) -> Fact:
    a, b = site.inputs
    shape = None if a.shape is None or b.shape is None else _product_shape(a.shape, b.shape)
    return Fact(a.dtype or b.dtype, shape)


def _integer_shape(site: Inference) -> Fact:
    return Fact(ir.DataType.INT32, _product_shape(site.shape(0), site.shape(1)))


def _quantized_shape(site: Inference) -> Fact:
    return Fact(site.inputs[7].dtype, _product_shape(site.shape(0), site.shape(3)))


def _matmul(call: Computation) -> Any:
    a, b = call[0], call[1]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    call.reserve(batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))
    return np.asarray(widened(a) @ widened(b)).astype(a.dtype)


def _matmul_ties(site: Inference, ranks: list[int]) -> Labelled:
    yield from from_the_end(site, ranks[:2], 2)
    yield from tied("inner", (0, -1), (1, -min(ranks[1], 2)))


_product = partial(define, traits=Trait.LAYER | Trait.MATRIX | Trait.MULTIPLIES, sizing=ANY_SIZE)
_product("MatMul", shape=_matmul_shape, kernel=_matmul, ties=_matmul_ties)
define("MatMulInteger", Trait.MATRIX, shape=_integer_shape, sizing=ANY_SIZE, ties=_matmul_ties)
define("QLinearMatMul", shape=_quantized_shape, sizing=ANY_SIZE)


def _gemm_shape(site: Inference) -> Fact:
    a, b = (unknowns(2) if fact.shape is None else fact.shape for fact in site.inputs[:2])
    if site.version >= 29:
        a = site.shape()
    require(len(b) == 2 and (len(a) == 2 or site.version >= 29))
    a = a[:-2] + a[-2:][::-1] if site.get("transA") else a
    shape = _product_shape(a, b[::-1] if site.get("transB") else b)
    if (bias := site.input(2).shape) is not None:
        require(len(bias) <= len(shape))
        for dim, wanted in zip(bias[::-1], shape[::-1], strict=False):
            if dim != 1:
                same(dim, wanted)
    return Fact(site.dtype or site.inputs[1].dtype, shape)


def _gemm(call: Computation) -> Any:
    a = call[0].T if call.get("transA") else call[0]
    b = call[1].T if call.get("transB") else call[1]
    require(a.ndim == b.ndim == 2 and is_float(a))
    call.reserve((a.shape[0], b.shape[1]))
    result = call.get("alpha") * (widened(a) @ widened(b))
    if (bias := call.optional(2)) is not None:
        beta = call.get("beta")
        require(beta or np.isfinite(bias).all())  # A runtime may skip a bias scaled by 0.
        result += beta * widened(bias)
    return result.astype(a.dtype)


def _gemm_ties(site: Inference, ranks: list[int]) -> Labelled:
    a, b = (int(site.get(name) != 0) for name in ("transA", "transB"))
    yield from tied("inner", (0, 1 - a), (1, b))
    yield from tied("rows", (0, a))
    yield "rows", Member(2, -2, True)


def _zero_bias(call: Call) -> None:
    call.arguments.setdefault("C", call.body.literal([0], call.dtype()))


def _matrix_only(call: Call) -> None:
    if call.rank() != 2:
        refuse(call, "takes only matrices before opset 29")


_GEMM_CHANGES = {11: Change(down=_zero_bias), 29: Change(down=_matrix_only)}
_product("Gemm", shape=_gemm_shape, kernel=_gemm, ties=_gemm_ties, changes=_GEMM_CHANGES)


def _einsum_shape(site: Inference) -> Fact:
    left, arrow, right = site.get("equation", "").replace(" ", "").partition("->")
    sizes: dict[str, Dim] = {}
    batch: Shape = ()
    for position, term in enumerate(left.split(",")):
        shape = site.shape(position)
        head, dots, tail = term.partition("...")
        stop = len(shape) - len(tail)
        require(len(head) <= stop if dots else len(head) == stop)
        batch = broadcast_shapes(batch, shape[len(head) : stop])
        for letter, dim in zip(head + tail, shape[: len(head)] + shape[stop:], strict=True):
            (sizes[letter],) = broadcast_shapes((sizes.get(letter, 1),), (dim,))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in sizes if left.count(letter) == 1))
    head, dots, tail = right.partition("...")
    found = (*map(sizes.get, head), *(batch if dots else ()), *map(sizes.get, tail))
    return Fact(site.dtype, filled(found))


def _einsum(call: Computation) -> Any:
    """With the result's letters given, and no `...`."""
    equation = call.get("equation").replace(" ", "")
    terms, result = equation.split("->")
    require(is_float(call[0]) and "." not in equation)
    sizes: dict[str, int] = {}
    for term, x in zip(terms.split(","), call.arrays(), strict=True):
        for letter, size in zip(term, x.shape, strict=True):
            require(sizes.setdefault(letter, size) == size)
    call.reserve([sizes[letter] for letter in result])
    require(math.prod(sizes.values()) <= _MOST_PRODUCTS)
    return np.asarray(np.einsum(equation, *map(widened, call.arrays()))).astype(call[0].dtype)


def _einsum_ties(site: Inference, ranks: list[int]) -> Labelled:
    terms = site.get("equation", "").replace(" ", "").partition("->")[0].split(",")
    for index, (term, rank) in enumerate(zip(terms, ranks, strict=False)):
        head, _, tail = term.partition("...")
        keys = [*head, *range(len(head) + len(tail) - rank, 0), *tail]
        yield from ((key, Member(index, axis, True)) for axis, key in enumerate(keys))


define(
    "Einsum",
    Trait.LAYER | Trait.MULTIPLIES,
    shape=_einsum_shape,
    sizing=ANY_SIZE,
    kernel=_einsum,
    ties=_einsum_ties,
)
define("GroupedMatMul", sizing=fixed_axes(-1))
define("Det", Trait.ONNX_INFERS, sizing=ANY_SIZE)
