"""Compares a model before and after its interface changed, on what the two share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..backends.runtime import CannotRun
from ..errors import UsageError, VerificationError
from ..goals.interface.cutting import drop_unused, end_at
from ..goals.interface.naming import listed, tensors
from ..goals.interface.request import InterfaceEdit
from ..graph.mending import loadable_copy
from ..harness.arrays import Array, Values, is_float, wide
from ..harness.executor import Executor
from ..harness.inputs import feeds
from ..harness.inputs.generator import Sample
from ..harness.reference import Reference
from ..harness.snapshot import array_of
from ..harness.tolerance import ROUNDING
from ..operators.numbers import limits, type_name


class _BeforeEdit(Executor):
    """Takes a feed for `InterfaceEdit.pinned`, from which `prepare` makes the original's."""

    def __init__(self, model: ir.Model, provider: str, prepare: Callable[[Values], Values]) -> None:
        super().__init__(model, "cpu", provider)
        self._prepare, self._names = prepare, {value.name for value in model.graph.inputs}

    def run(
        self, feed: Values, memory: int | None = None, seconds: float | None = None
    ) -> list[Any]:
        own = {name: x for name, x in self._prepare(feed).items() if name in self._names}
        return super().run(own, memory, seconds)


class SharedParts:
    """Feeds the edited model what the original computes at its inputs, and compares the outputs."""

    def __init__(self, edit: InterfaceEdit, provider: str) -> None:
        self._edit, self._provider = edit, provider
        old = {new: name for name, new in edit.renamed.items()}
        graph, self._tensors = edit.after.graph, tensors(edit.before.graph)
        # By the original's names.
        self._inputs = {old.get(str(v.name), str(v.name)): v for v in graph.inputs}
        self._outputs = [old.get(str(v.name), str(v.name)) for v in graph.outputs]
        fed, pinned = tensors(edit.pinned.graph), edit.pinned.graph.inputs
        stored = ((value, fed[str(value.name)].const_value) for value in edit.before.graph.inputs)
        self._frozen = {
            str(value.name): tensor
            for value, tensor in stored
            if tensor is not None and tensor is not value.const_value
        }
        plain = {value.name for value in pinned if not value.is_initializer()}
        self._needed = [name for name, v in self._inputs.items() if not v.is_initializer()]
        self._starts = [name for name in self._needed if name not in plain]
        #: The outputs that the original computes too, and those that it does not.
        self.shared = [name for name in self._outputs if name in self._tensors]
        self.new = [name for name in self._outputs if name not in self._tensors]

    def read(self, given: feeds.Given) -> Values:
        """The user's inputs. Those that only a dropped part takes may be missing."""
        arrays = feeds.read_arrays(given)
        at_cut = {name: arrays.pop(name) for name in self._starts if name in arrays}
        graph = self._edit.pinned.graph
        spare = {value.name for value in graph.inputs} - set(self._needed)
        at_cut = feeds.read_feed(at_cut, self._edit.after.graph, self._inputs) if at_cut else {}
        return feeds.read_feed(arrays, graph, spare) | at_cut

    def carry(self, feed: Values) -> Values:
        """Turn the user's inputs into the edited model's.

        The original computes any that are missing.
        """
        for name in (name for name in feed if name in self._inputs):
            if misfit := self._misfit(name, feed[name]):
                raise VerificationError(f"the given input {name} {misfit}")
        missing = [name for name in self._starts if name not in feed]
        if not missing:
            return self._carried(feed)
        model = self._tapped(missing, is_pruned=True)
        if lacking := _lacking(model, feed.keys() | self._frozen.keys()):
            raise UsageError(f"the inputs lack {listed(missing)}, or else {listed(lacking)}")
        try:
            computed = self._load(model).run(feed)
        except CannotRun as error:
            problem = f"the original does not compute {listed(missing)} from the given inputs"
            raise VerificationError(f"{problem}: {error}") from error
        return self._carried(feed | dict(zip(missing, computed, strict=True)))

    def compare(self, given: Sequence[Values], tolerance: float | None) -> list[Values]:
        """Compare on `given`, or on generated feeds, and return the edited model's feeds.

        Raises `CannotRun` if the original gives nothing to compare with.
        """
        taps = list(dict.fromkeys([*self._starts, *self.shared]))
        samples = self._samples(taps or [str(self._edit.before.graph.outputs[0].name)], given)
        carried, after = [], self._edit.after
        try:
            edited = Executor(loadable_copy(after), "cpu", self._provider).load()
            for sample in samples:
                computed = dict(zip(taps, sample.expected, strict=False))
                carried.append(self._carried(sample.feed | {n: computed[n] for n in self._starts}))
                actual = dict(
                    zip(self._outputs, edited.run(carried[-1], sample.memory), strict=True)
                )
                self._judge(computed, actual, tolerance)
        except CannotRun as error:
            raise VerificationError(f"the original runs, the edited model not: {error}") from error
        return carried

    def _samples(self, taps: list[str], given: Sequence[Values]) -> list[Sample]:
        """Run the whole original, or else just the part of it that these tensors need."""
        problems: list[str] = []
        for is_pruned in (False, True):
            model = self._tapped(taps, is_pruned)
            try:
                original = self._load(model)
                if given and not _lacking(model, given[0].keys() | self._frozen.keys()):
                    return [Sample(feed, original.run(feed)) for feed in given]
                if not given or problems:
                    return Reference(original, inputs_of=self._edit.pinned).samples()
                problems.append("the inputs lack some")
            except CannotRun as error:
                problems.append(str(error))
        raise CannotRun(f"the original does not run ({problems[-1]})")

    def _tapped(self, names: list[str], is_pruned: bool) -> ir.Model:
        model = loadable_copy(self._edit.before)
        end_at(model.graph, list(map(tensors(model.graph).__getitem__, names)))
        if is_pruned:
            drop_unused(model)
        return model

    def _load(self, model: ir.Model) -> Executor:
        return _BeforeEdit(model, self._provider, self._for_original).load()

    def _for_original(self, feed: Values) -> Values:
        """Add the frozen values, and keep to numbers that a retyped input can hold too."""
        own = feed | {name: array_of(tensor) for name, tensor in self._frozen.items()}
        for name in feed.keys() & self._inputs.keys():
            if dtype := self._new_type(name, self._inputs[name]):
                own[name] = _converted(feed[name], dtype).astype(feed[name].dtype)
        return own

    def _carried(self, feed: Values) -> Values:
        carried = Values()
        for name, value in self._inputs.items():
            if name in feed:
                dtype = self._new_type(name, value)
                carried[str(value.name)] = _converted(feed[name], dtype) if dtype else feed[name]
        return carried

    def _new_type(self, name: str, value: ir.Value) -> ir.DataType | None:
        old = self._tensors[name]
        is_end = old.is_graph_input() or old.is_graph_output()
        return value.dtype if is_end and old.dtype != value.dtype else None

    def _misfit(self, name: str, array: Any) -> str:
        dtype = self._new_type(name, self._inputs[name])
        return _misfit(array, dtype, may_cut=False) if dtype else ""

    def _judge(self, computed: Values, actual: Values, tolerance: float | None) -> None:
        outputs = dict(zip(self._outputs, self._edit.after.graph.outputs, strict=True))
        for name in self.shared:
            want = computed[name]
            if dtype := self._new_type(name, outputs[name]):
                if misfit := _misfit(want, dtype, may_cut=True):
                    raise VerificationError(f"the original's output {name} {misfit}")
                # onnxruntime leaves out the rounding before a Cast from float16 to a wider type.
                if want.dtype == np.float16 and dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE):
                    actual[name] = _converted(actual[name], ir.DataType.FLOAT16)
                else:
                    want = _converted(want, dtype)
            if how := ROUNDING.with_share(tolerance).first_difference(
                [name], [want], [actual[name]]
            ):
                raise VerificationError(f"the edited model differs from the original: {how}")


def _lacking(model: ir.Model, names: set[str]) -> list[str]:
    fed = (str(value.name) for value in model.graph.inputs if not value.is_initializer())
    return [name for name in fed if name not in names]


@np.errstate(all="ignore")
def _converted(array: Array, dtype: ir.DataType) -> Array:
    """The nearest that the type holds; fractions are cut off for an integer, as Cast does."""
    if dtype.is_integer():
        array = np.where(_is_outside(array, dtype), 0, array)
    return np.asarray(array).astype(dtype.numpy())


@np.errstate(all="ignore")
def _is_outside(array: Array, dtype: ir.DataType) -> Array:
    if dtype == ir.DataType.BOOL:
        return np.zeros(array.shape, bool)
    if dtype.is_floating_point():
        return np.asarray(
            np.isfinite(wide(array)) & ~np.isfinite(wide(array.astype(dtype.numpy())))
        )
    low, high = limits(dtype)
    whole_part = np.trunc(wide(array))
    return np.asarray(~((whole_part >= low) & (whole_part < float(high + 1))))


def _misfit(array: Array, dtype: ir.DataType, may_cut: bool) -> str:
    wrong = _is_outside(array, dtype)
    if not (may_cut or dtype.is_floating_point()) and (
        is_float(array.dtype) or dtype.name == "BOOL"
    ):
        wrong = wrong | (wide(_converted(array, dtype)) != wide(array))
    return f"has {array[wrong][0]}, which {type_name(dtype)} does not hold" if wrong.any() else ""
