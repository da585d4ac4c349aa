"""Compares a model before and after its interface changed, on what the two share."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from ..backends.runtime import CannotRun
from ..errors import UsageError, VerificationError
from ..goals.interface.cutting import drop_unused, end_at
from ..goals.interface.naming import listed, tensors
from ..goals.interface.request import InterfaceEdit, ModelCall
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
        self._prepare = prepare

    def run(
        self, feed: Values, memory: int | None = None, seconds: float | None = None
    ) -> list[Any]:
        return super().run(_only(self._prepare(feed), self), memory, seconds)


class CalledModel:
    """Runs a model of a chain on its own, on what reaches it in the chain.

    `present` are the tensors of the chain. Parts of the model that nothing reads are not in it.
    """

    def __init__(self, call: ModelCall, present: Container[str | None], provider: str) -> None:
        self.path = call.path
        self._arguments = {n: str(at) for n, at in call.inputs.items() if at in present}
        self._results = {n: str(at) for n, at in call.outputs.items() if at in present}
        self._executor = Executor(_tapped(call.model, self._results, True), "cpu", provider)
        #: By their names in the chain.
        self.results = list(self._results.values())
        self.tensors = [*self._arguments.values(), *self.results]

    def load(self) -> None:
        try:
            self._executor.load()
        except CannotRun as error:
            raise CannotRun(f"{self.path} does not load ({error})") from error

    def judge(self, chain: Values, tolerance: float | None) -> None:
        feed = {name: chain[tensor] for name, tensor in self._arguments.items()}
        try:
            expected = self._executor.run(_only(feed, self._executor))
        except CannotRun as error:
            problem = f"{self.path} does not run on what reaches it in the chain: {error}"
            raise VerificationError(problem) from error
        actual = [chain[name] for name in self.results]
        judge = ROUNDING.with_share(tolerance)
        if how := judge.first_difference(list(self._results), expected, actual):
            raise VerificationError(f"in the chain, {self.path} gives other values: {how}")


class SharedParts:
    """Feeds the edited model what the original computes at its inputs, and compares the outputs."""

    def __init__(self, edit: InterfaceEdit, provider: str) -> None:
        self._edit, self._provider = edit, provider
        old = {new: name for name, new in edit.renamed.items()}
        graph, self._tensors = edit.after.graph, tensors(edit.before.graph)
        for name in edit.added:  # it may have the name of the input that it replaces
            self._tensors.pop(name, None)
        # By the original's names.
        self._inputs = {old.get(str(v.name), str(v.name)): v for v in graph.inputs}
        self._outputs = [old.get(str(v.name), str(v.name)) for v in graph.outputs]
        fed, pinned = tensors(edit.pinned.graph), edit.pinned.graph.inputs
        self._frozen = {
            str(value.name): tensor
            for value in edit.before.graph.inputs
            if value.name in fed and value.name not in edit.computed
            if (tensor := fed[str(value.name)].const_value) is not None
            if tensor is not value.const_value
        }
        plain = {value.name for value in pinned if not value.is_initializer()}
        self._needed = [name for name, v in self._inputs.items() if not v.is_initializer()]
        self._starts = [name for name in self._needed if name not in plain]
        #: The outputs that the original computes too, and those that it does not.
        self.shared = [name for name in self._outputs if name in self._tensors]
        self.new = [name for name in self._outputs if name not in self._tensors]
        self._present = tensors(graph)
        # What a chained model reads is compared too, although it may be no output any more.
        ends = (str(value.name) for value in edit.before.graph.outputs) if edit.calls else ()
        self._inner = [name for name in ends if name in self._present and name not in self.shared]
        self._computed = {n: at for n, at in edit.computed.items() if at in self._present}
        self._calls = [CalledModel(call, self._present, provider) for call in edit.calls]
        self._calls = [call for call in self._calls if call.results]
        #: The outputs of the models in a chain, which are compared with those models on their own.
        self.chained = {name: call.path for call in self._calls for name in call.results}

    def take(self, arrays: Values) -> Values:
        """Move out of the user's inputs those for the inputs that this edit makes."""
        own = {n: arrays.pop(n) for n in (*self._starts, *self._edit.added) if n in arrays}
        return feeds.read_feed(own, self._edit.after.graph, self._inputs) if own else {}

    def read(self, arrays: Values) -> Values:
        """The rest of them, for the original. Those that it alone takes may be missing."""
        graph = self._edit.pinned.graph
        return feeds.read_feed(arrays, graph, {value.name for value in graph.inputs})

    def carry(self, feed: Values, computed_later: Container[str]) -> Values:
        """Turn the user's inputs into the edited model's.

        The original computes any that are missing.
        """
        for name in (name for name in feed if name in self._inputs):
            if misfit := self._misfit(name, feed[name]):
                raise VerificationError(f"the given input {name} {misfit}")
        missing = [name for name in self._starts if name not in feed and name not in computed_later]
        if not missing:
            return self._carried(feed)
        model = _tapped(self._edit.before, missing, is_pruned=True)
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
        taps = list(dict.fromkeys([*self._starts, *self.shared, *self._inner]))
        given = [feed for feed in given if set(self._needed) <= {*feed, *self._starts}]
        samples = self._samples(taps or [str(self._edit.before.graph.outputs[0].name)], given)
        for call in self._calls:
            call.load()
        seen = [*self._inner, *(name for call in self._calls for name in call.tensors)]
        seen = [name for name in dict.fromkeys(seen) if name not in self._outputs]
        carried, after = [], loadable_copy(self._edit.after)
        after.graph.outputs.extend(map(tensors(after.graph).__getitem__, seen))
        try:
            edited = Executor(after, "cpu", self._provider).load()
            for sample in samples:
                computed = dict(zip(taps, sample.expected, strict=False))
                carried.append(self._carried(sample.feed | {n: computed[n] for n in self._starts}))
                results = edited.run(carried[-1], sample.memory)
                actual = dict(zip([*self._outputs, *seen], results, strict=True))
                self._judge(computed, actual, tolerance)
                for call in self._calls:
                    call.judge(actual, tolerance)
        except CannotRun as error:
            raise VerificationError(f"the original runs, the edited model not: {error}") from error
        return carried

    def _samples(self, taps: list[str], given: Sequence[Values]) -> list[Sample]:
        """Run the whole original, or else just the part of it that these tensors need."""
        problems: list[str] = []
        for is_pruned in (False, True):
            model = _tapped(self._edit.before, taps, is_pruned)
            try:
                original = self._load(model)
                if given and not _lacking(model, {*given[0], *self._frozen, *self._computed}):
                    return [Sample(feed, original.run(feed)) for feed in given]
                if not given or problems:
                    return Reference(original, inputs_of=self._edit.pinned).samples()
                problems.append("the inputs lack some")
            except CannotRun as error:
                problems.append(str(error))
        raise CannotRun(f"the original does not run ({problems[-1]})")

    def _load(self, model: ir.Model) -> Executor:
        return _BeforeEdit(model, self._provider, self._for_original).load()

    @cached_property
    def _prepended(self) -> Executor:
        """The part of the edited model that computes the original's inputs."""
        model = _tapped(self._edit.after, self._computed.values(), is_pruned=True)
        return Executor(model, "cpu", self._provider)

    def _for_original(self, feed: Values) -> Values:
        """Add the frozen and the computed values, and keep to what a retyped input holds too."""
        own = feed | {name: array_of(tensor) for name, tensor in self._frozen.items()}
        if self._computed:
            own |= zip(
                self._computed, self._prepended.run(_only(feed, self._prepended)), strict=True
            )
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
        old = self._tensors.get(name)
        if old is None or old.dtype is None:
            return None
        is_end = old.is_graph_input() or old.is_graph_output()
        return value.dtype if is_end and old.dtype != value.dtype else None

    def _misfit(self, name: str, array: Any) -> str:
        dtype = self._new_type(name, self._inputs[name])
        return _misfit(array, dtype, may_cut=False) if dtype else ""

    def _judge(self, computed: Values, actual: Values, tolerance: float | None) -> None:
        outputs = dict(zip(self._outputs, self._edit.after.graph.outputs, strict=True))
        for name in (*self.shared, *self._inner):
            want = computed[name]
            if name in outputs and (dtype := self._new_type(name, outputs[name])):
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


def _tapped(model: ir.Model, names: Iterable[str], is_pruned: bool) -> ir.Model:
    """A copy whose outputs are these tensors."""
    copy = loadable_copy(model)
    end_at(copy.graph, list(map(tensors(copy.graph).__getitem__, names)))
    if is_pruned:
        drop_unused(copy)
    return copy


def _only(feed: Values, executor: Executor) -> Values:
    """The part of the feed that this model takes."""
    names = {value.name for value in executor.model.graph.inputs}
    return {name: array for name, array in feed.items() if name in names}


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
