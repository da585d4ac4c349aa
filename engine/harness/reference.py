"""The model that others are compared with, the inputs to run on, and its outputs on those."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import onnx_ir as ir

from ..backends.runtime import CannotRun
from ..graph.traversal import model_nodes
from ..phrases import listed
from .arrays import Values, arrays_in, is_all_nan
from .draws import with_fixed_draws
from .executor import Executor
from .inputs import feeds
from .inputs.branches import Branch, branches_of
from .inputs.generator import Sample, SampleGenerator
from .random_values import ORDINARY, Interval
from .scales import ScaleAnalysis
from .snapshot import GraphSnapshot
from .tolerance import Tolerance

_MOST_BRANCH_SAMPLES = 4  # for a back end, where each costs a compilation
_DECISION_SAMPLES = 14


def uninformative_outputs(graph: ir.Graph, runs: Sequence[Sequence[Any]]) -> list[str]:
    """The outputs that are empty or all NaN in each of these runs, so that any model would agree.

    An output that is declared to be empty does not count.
    """

    def is_blank(output: Any) -> bool:
        return is_all_nan([output]) or not any(array.size for array in arrays_in(output))

    return [
        str(value.name)
        for index, value in enumerate(graph.outputs)
        if all(is_blank(outputs[index]) for outputs in runs)
        and not isinstance(value.type, ir.OptionalType)
        and 0 not in (value.shape or ())
    ]


def _decides(model: ir.Model) -> bool:
    """Whether it has trees or a classifier of ai.onnx.ml.

    A sample tries only one path through each tree, and a wrong label is often right by chance.
    """
    names = (node.op_type for node in model_nodes(model) if node.domain == "ai.onnx.ml")
    return any(name.startswith("Tree") or name.endswith("Classifier") for name in names)


def no_values(outputs: Sequence[str], origin: str) -> str:
    """Why `uninformative_outputs` cannot be compared, and what to do about it."""
    return (
        f"the original gives nothing but NaN, or no elements, for {listed(outputs)} on {origin}; "
        "give --inputs on which it has values"
    )


class Reference:
    """The one source of inputs. Each set is made once, and the model is run on it once.

    `given` are the user's inputs; without them, inputs are generated. Generated inputs also fit
    the graph `also_for`. They are made for the executor's model, or else for `inputs_of`.
    """

    def __init__(
        self,
        executor: Executor,
        given: feeds.Given | None = None,
        *,
        also_for: ir.Graph | None = None,
        inputs_of: ir.Model | None = None,
    ) -> None:
        self.executor, self.model = executor, inputs_of or executor.model
        self.given = None if given is None else feeds.read_feed(given, self.model.graph)
        feeds.check_ranges(self.given or {}, self.model)
        self.origin = "generated inputs" if given is None else "the given inputs"
        other = self.model.graph if also_for is None else also_for
        #: None if no size fits both graphs.
        self.inputs = feeds.shared_inputs(self.model.graph, other)
        self._scales: dict[Tolerance, ScaleAnalysis] = {}
        self._samples: dict[Interval, list[Sample] | CannotRun] = {}

    @cached_property
    def load_error(self) -> CannotRun | None:
        try:
            self.executor.load()
        except CannotRun as error:
            return error.with_traceback(None)
        return None

    @property
    def failure(self) -> CannotRun | None:
        """Why there are no samples with outputs to compare with; None if there are."""
        if self.load_error:
            return self.load_error
        try:
            self.samples()
        except CannotRun as error:
            return error
        return None

    @property
    def runs(self) -> bool:
        return self.failure is None

    def samples(self, floats: Interval = ORDINARY) -> list[Sample]:
        """The given inputs, or two generated sets. Raises `CannotRun` if the model takes none.

        If the model does not even load, the samples have inputs and no outputs.
        """
        if floats not in self._samples:
            try:
                self._samples[floats] = self._new_samples(floats)
            except CannotRun as error:
                self._samples[floats] = error.with_traceback(None)
        if isinstance(found := self._samples[floats], CannotRun):
            raise found
        return list(found)

    def directed(
        self,
        branches: Sequence[Branch] | None = None,
        ran: Collection[GraphSnapshot] = (),
        floats: Interval = ORDINARY,
    ) -> Iterator[Sample]:
        """Generated samples that aim at branches, and at values that the graph compares with.

        A caller that sees which subgraphs a sample enters adds those to `ran` as it goes.
        """
        branches = self._branches if branches is None else branches
        return self._generator.directed(self.samples(floats), floats, branches, ran)

    @cached_property
    def back_end_samples(self) -> list[Sample]:
        """`samples`, and a few more, so that a back end cannot be right by luck."""
        found = self.samples()
        if self.given is None:
            return [
                *found,
                *islice(self.directed(), min(len(self._branches), _MOST_BRANCH_SAMPLES)),
                *self._generator.further(
                    _DECISION_SAMPLES if _decides(self.model) else 0, ORDINARY
                ),
            ]
        with suppress(CannotRun):
            found += [self._sample(feed) for feed in feeds.variations(self.given)]
        return found

    def scaled(self, sample: Sample, tolerance: Tolerance) -> list[Any]:
        """The sample's outputs, with the scale that each element's error is measured against."""
        if tolerance not in self._scales:
            self._scales[tolerance] = ScaleAnalysis(
                with_fixed_draws(self.executor.model), tolerance
            )
        return self._scales[tolerance].scaled(sample.feed, sample.expected)

    def unchecked_feed(self) -> Values | None:
        """Inputs for a model that does not run on onnxruntime; None if none can be made."""
        if self.given is not None:
            return self.given
        with suppress(CannotRun):
            return SampleGenerator(self.model, self.inputs or [], None).usual(ORDINARY)[0].feed
        return None

    def _new_samples(self, floats: Interval) -> list[Sample]:
        return self._generator.usual(floats) if self.given is None else [self._sample(self.given)]

    def _sample(self, feed: Values) -> Sample:
        return Sample(feed, [] if self.load_error else self.executor.run(feed))

    @cached_property
    def _generator(self) -> SampleGenerator:
        if self.inputs is None:
            raise CannotRun("the two models take inputs of different sizes")
        return SampleGenerator(self.model, self.inputs, None if self.load_error else self.executor)

    @cached_property
    def _branches(self) -> list[Branch]:
        return branches_of(self.model, self.executor.nodes.block)
