"""The record of an operator, and the table of those of the default domain."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from onnx_rules.dsl.classes import CLASSES

from .axis_maps import AxisRule, broadcast_axes
from .sizing import ANY_SIZE, Sizing

if TYPE_CHECKING:
    from .call import Call
    from .computation import Computation
    from .inference import ShapeRule
    from .meanings.operands import Meaning
    from .ranges.operands import Transfer
    from .ties import Ties


class Trait(enum.Flag):
    NONE = 0

    # The language's classes, which `define` adds by itself.
    ELEMENTWISE = enum.auto()
    UNARY = enum.auto()
    BROADCASTING = enum.auto()
    COMMUTATIVE = enum.auto()
    REDUCTION = enum.auto()
    CONFIGURABLE = enum.auto()

    # What it does.
    RANDOM = enum.auto()
    DECLARED_PURE = enum.auto()  # a standard operator is pure unless it is random
    HAS_BODIES = enum.auto()
    RECURRENT = enum.auto()  # it repeats one step along a sequence
    CASTS = enum.auto()
    MATRIX = enum.auto()  # a product of its first two inputs
    SOFTMAX = enum.auto()  # along `axis`; before opset 13, along all axes from there on
    ALONG_AXIS = enum.auto()  # it treats each run along `axis`, if that is the last, by itself
    BY_ELEMENT = enum.auto()  # elementwise in its first input, if each other is one number
    REARRANGES = enum.auto()  # it picks or repeats elements by their place alone
    VIEW = enum.auto()  # it keeps the elements and their order
    RESIZES = enum.auto()  # it does nothing if it keeps the shape; Slice, if it goes forward
    GATHERS = enum.auto()  # from its first input, by the indices in its second
    SIZE_MATH = enum.auto()  # a whole number that it is given may stand for a size
    PICKS_BY_ORDER = enum.auto()  # the order decides between NaN and a number, or 0 and -0

    # Its arguments and outputs.
    STEERED = enum.auto()  # the inputs after the first say how to treat it
    TARGETED = enum.auto()  # its `sized_by` input has an entry for each axis of the result
    UNORDERED_AXES = enum.auto()
    SPARE_OUTPUTS = enum.auto()  # its first output is the same however many others are asked for
    SIDE_OUTPUT = enum.auto()  # its second output differs between opsets
    SIZED_BY_DATA = enum.auto()  # its size depends on contents that a fact may not hold
    ONNX_INFERS = enum.auto()  # onnx's inference is known to give the shapes that a run gives

    # Rounding and range.
    EXACT = enum.auto()  # it moves or selects elements, and rounds nothing
    JUMPS = enum.auto()  # a rounding error in an operand is lost or becomes a whole step
    DECIDES = enum.auto()  # it compares or quantizes inside, so a rounding error may tip it
    ROUNDS_ONCE = enum.auto()  # IEEE 754 fixes its last digit, so all runtimes agree
    LAYER = enum.auto()  # long sums of products of its first two inputs, in any order
    ARITHMETIC = enum.auto()  # on single elements
    ADDS = enum.auto()  # a rule need not keep the point at which a sum overflows,
    MULTIPLIES = enum.auto()  # or a product
    NORMALIZES = enum.auto()  # it sums squares inside, where an overflow may leave a finite result
    SHORT_CUT = enum.auto()  # its kernels leave out a term, or cancel, on ordinary values
    WEIGHS = enum.auto()  # by coefficients of its own, so it errs relative to the largest term
    RELATIVE = enum.auto()  # its error is relative even near zero, as that of sums and products
    POLE = enum.auto()  # a zero operand gives an infinity that has the zero's sign
    EXPLODES = enum.auto()  # it grows exponentially
    PERIODIC = enum.auto()  # of a large operand, the last digits decide
    UNDERFLOWS = enum.auto()  # operands that are not zero may give one that is


Edit = Callable[["Call"], None]
Choices = Mapping[str, tuple[object, ...]]  # the values that attributes may have


@dataclass(frozen=True)
class Change:
    """What an opset changed in an operator's meaning, beyond what the schemas show.

    Each edit gets a call just before it crosses, and says the same in the other side's terms or
    declines.
    """

    up: Edit | None = None
    down: Edit | None = None
    renamed: Mapping[str, str] = field(default_factory=dict)  # parameters, old to new
    #: Those of the operator's `choices` that were others before it.
    earlier_choices: Choices = field(default_factory=dict)


@dataclass(frozen=True)
class Operator:
    traits: Trait = Trait.NONE
    shape: ShapeRule | None = None
    #: Gives one array, or a list for several outputs.
    kernel: Callable[[Computation], Any] | None = None
    #: Gives the range of each output from those of the inputs. `ranges/` enters these.
    transfer: Transfer | None = None
    #: Gives a formula for each element of its results, for proofs. `meanings/` enters these.
    meaning: Meaning | None = None
    #: Which dimensions of its inputs must be equal.
    ties: Ties | None = None
    #: How a size that `--shape` changes passes it.
    sizing: Sizing | None = None
    #: How the axes of its inputs become those of its results, if they can be permuted together.
    axis_map: AxisRule | None = None
    #: By the opset that brought them. `unchanged.py` lists the versions that brought none.
    changes: Mapping[int, Change] = field(default_factory=dict)
    #: Declines a node that is valid in the opset that the model moves to, and would fail there.
    before_move: Edit | None = None
    #: At the newest opset. `choices.py` has those that operators share.
    choices: Choices = field(default_factory=dict)
    #: Those that the specification gives only in words.
    defaults: Mapping[str, Callable[[Call], Any]] = field(default_factory=dict)
    #: The input that says how large the result is.
    sized_by: int | None = None
    #: The input of which only the type and the shape matter.
    unread: int | None = None
    #: The inputs that it cuts to whole numbers or tests for equality.
    truncates: tuple[int, ...] = ()
    #: The inputs that a runtime overwrites, if the node has more than one output.
    updates: tuple[int, ...] = ()

    def has(self, traits: Trait) -> bool:
        """Whether it has any of them."""
        return bool(self.traits._value_ & traits._value_)  # a tenth of the time of `&` on flags


RECORDS: dict[str, Operator] = {}
_NOTHING_KNOWN = Operator()


def define(names: str, traits: Trait = Trait.NONE, **parts: Any) -> None:
    """Enter the one record of each of these operators. `parts` are fields of `Operator`."""
    for name in names.split():
        assert name not in RECORDS, f"{name} has a record already"
        classes = (Trait[key.upper()].value for key, of in CLASSES.items() if name in of.members)
        own = traits | Trait(sum(classes))
        by_class: dict[str, Any] = {}
        if own & (Trait.ELEMENTWISE | Trait.REDUCTION):
            by_class["sizing"] = ANY_SIZE
        if own & Trait.ELEMENTWISE:
            by_class["axis_map"] = broadcast_axes
        RECORDS[name] = Operator(own, **by_class | parts)


def record_of(operator: ir.Node | str, domain: str = "") -> Operator:
    """An empty record for what has none."""
    if not isinstance(operator, str):
        return record_of(operator.op_type, operator.domain)
    return _NOTHING_KNOWN if domain else RECORDS.get(operator, _NOTHING_KNOWN)


@cache
def having(traits: Trait) -> frozenset[str]:
    """The operators that have any of these traits."""
    return frozenset(name for name, record in RECORDS.items() if record.has(traits))
