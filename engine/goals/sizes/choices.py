"""`--constant`: the user's word on whether a constant stays as it is or follows the freed sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnx_rules.dsl.diagnostics import nearest
from onnx_rules.dsl.source import Source

from ...errors import GoalError, UsageError
from ...graph.traversal import readers
from ...operators.decline import Decline
from ...operators.kinds import is_tensor
from ...phrases import listed
from ...rewriting.build.evaluator import Evaluator
from ...rewriting.worklist import Rewriter
from .edits import SizeBuilder
from .formulas import axis_names
from .sizes import Sizes

if TYPE_CHECKING:
    from onnx_rules.dsl.appendix import Appendix

KEEP = "keep"
STEP = "free_constant"


class ConstantUse(NamedTuple):
    """A constant that a node reads, or one of its attributes."""

    node: ir.Node
    constant: ir.Value | str

    @property
    def name(self) -> str:
        return self.constant if isinstance(self.constant, str) else str(self.constant.name)

    @property
    def full_name(self) -> str:
        """Tells this use from the others by the node's result."""
        return f"{self.name}@{next((v.name for v in self.node.outputs if v.name), '')}"

    @property
    def short_name(self) -> str:
        """The shortest name for this use alone."""
        if isinstance(self.constant, str):
            return self.full_name
        is_alone = self.constant in self.node.outputs or set(readers(self.constant)) == {self.node}
        return self.name if is_alone else self.full_name


class ConstantChoices:
    """Each key names uses of constants. The first that is written out wins, then the first glob."""

    def __init__(self, given: Sequence[tuple[str, str]] = ()) -> None:
        self._choices = {key: _parsed(key, text) for key, text in given}

    def __bool__(self) -> bool:
        return bool(self._choices)

    def keeps(self, use: ConstantUse) -> bool:
        key = self._key(use)
        return key is not None and self._choices[key] is None

    def keeps_by_name(self, use: ConstantUse) -> bool:
        """A glob keeps only what is ambiguous, and a name also what would be rebuilt."""
        return self.keeps(use) and self._key(use) in (use.name, use.full_name)

    def apply(self, sizes: Sizes, rewriter: Rewriter) -> None:
        """Compute at run time the constants that have an expression."""
        uses = [use for node in sizes.body.nodes() for use in constant_uses(sizes, node)]
        names = [name for use in uses for name in (use.name, use.full_name)]
        for given in self._choices:
            if given not in names and not any(fnmatchcase(name, given) for name in names):
                hint = nearest(given, names) or "a refusal of --shape names those in question"
                raise GoalError(f"the model has no constant {given!r}; {hint}")
        built: dict[tuple[str, object], ir.Value] = {}
        for use in reversed(uses):
            key = self._key(use)
            if key is None or (expression := self._choices[key]) is None or not use.node.graph:
                continue
            old = use.constant
            if isinstance(old, str):
                raise GoalError(f"{use.full_name} is an attribute, so it can only be kept")
            if (key, old) not in built:
                built[key, old] = _built(sizes, use, old, expression)
            _put(rewriter, use.node, old, built[key, old])

    def _key(self, use: ConstantUse) -> str | None:
        names = use.full_name, use.name
        exact = (name for name in names if name in self._choices)
        globs = (key for key in self._choices if any(fnmatchcase(name, key) for name in names))
        return next(exact, None) or next(globs, None)


def constant_uses(sizes: Sizes, node: ir.Node) -> Iterator[ConstantUse]:
    """A constant that is an output of the graph counts as read by the node that makes it."""
    outputs = (value for value in node.outputs if value.is_graph_output())
    for value in dict.fromkeys([*node.inputs, *outputs]):
        if value is not None and sizes.stored(value) is not None:
            yield ConstantUse(node, value)
    if node.op_type != "Constant":
        yield from (ConstantUse(node, name) for name in node.attributes)


def _parsed(key: str, text: object) -> Appendix | None:
    from onnx_rules.dsl.appendix import check_appendix  # other runs need no parser

    if not (isinstance(key, str) and isinstance(text, str)):
        raise UsageError(f"the constant {key!r} takes {KEEP!r} or an expression as text")
    if text.strip() == KEEP:
        return None
    return check_appendix(Source.of(f"constant = {text}", "--constant"))


def _put(rewriter: Rewriter, node: ir.Node, old: ir.Value, new: ir.Value) -> None:
    if old not in node.inputs:
        if not rewriter.replace(STEP, old, new):
            raise GoalError(f"the output {old.name} cannot be computed at run time")
        return
    inputs = [new if value is old else value for value in node.inputs]
    rewriter.respell(STEP, node, inputs, list(node.attributes.values()), len(node.outputs))


def _built(sizes: Sizes, use: ConstantUse, old: ir.Value, expression: Appendix) -> ir.Value:
    """The expression in the constant's type, computed at the start of the main graph."""
    wanted, dtype, axes = np.asarray(sizes.stored(old)), sizes.new.dtype(old), axis_names(sizes)
    assert dtype is not None
    if not expression.reads:
        raise GoalError(f"the expression for {use.name} reads no size; there are {listed(axes, 8)}")
    for name in (name for name in expression.reads if name not in axes):
        hint = nearest(name, axes) or f"there are {listed(axes, 8)}"
        raise GoalError(f"the expression for {use.name} reads {name!r}, which is no size; {hint}")
    working = dtype if dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
    builder = _ListBuilder(sizes, use.node, ir.DataType.INT64 if dtype.is_integer() else working)
    try:
        scalars = {name: builder.scalar(axes[name], builder.dtype) for name in expression.reads}
        new = builder.tensor(Evaluator(builder, scalars).value(expression.term), builder.dtype)
        shape = sizes.new.shape(new)
        if shape != wanted.shape and shape in ((), (wanted.size,)):
            operator = "Reshape" if shape or wanted.size == 1 else "Expand"
            new = builder.op(operator, new, list(wanted.shape))
        new = builder.cast(new, dtype)
    except Decline as decline:
        builder.discard()
        raise GoalError(f"the expression for {use.name} cannot be built: {decline}") from None
    sizes.body.add(builder.keep_only([new]), use.name, at_start=True)
    found = sizes.contents(new)
    if found is None or found.shape != wanted.shape or not _agree(found, wanted):
        gives = "no constant" if found is None else _shown(found)
        raise GoalError(
            f"at the old sizes the expression for {use.name} gives {gives}, not {_shown(wanted)}"
        )
    return new


def _agree(found: np.ndarray, wanted: np.ndarray) -> bool:
    if wanted.dtype.kind in "iub":
        return bool(np.array_equal(found, wanted))
    return bool(np.allclose(found.astype(float), wanted.astype(float), rtol=1e-3, atol=0))


def _shown(array: np.ndarray) -> str:
    return np.array2string(array, threshold=8, separator=", ", precision=6).replace("\n", "")


class _ListBuilder(SizeBuilder):
    """Also makes a vector of a list whose items are computed at run time."""

    def __init__(self, sizes: Sizes, reader: ir.Node, dtype: ir.DataType) -> None:
        super().__init__(sizes, reader)
        self.dtype = dtype

    def tensor(self, value: Any, dtype: ir.DataType | None = None) -> ir.Value:
        if type(value) is not list or not any(map(is_tensor, value)):
            return super().tensor(value, dtype)
        dtype = dtype or self.dtype
        items = (self.cast(self.tensor(item, dtype), dtype) for item in value)
        vectors = [self.op("Reshape", item, [1]) for item in items]
        return self.tensor(self.op("Concat", *vectors, axis=0))
