"""Reads what `--shape` asks of a model, and does it in the right order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from numbers import Integral

import onnx_ir as ir

from onnx_rules.dsl.diagnostics import nearest

from ...errors import GoalError, UsageError
from ...graph.body import Body
from ...graph.facts import FindRecord
from ...graph.order import sort_if_needed
from ...graph.traversal import all_nodes
from ...graph.value_info import trust_names
from ...report import Firing, Report
from ...rewriting.lineage import Lineage
from ...rewriting.observer import Observer
from ...rewriting.worklist import RunState
from . import declared, stale, trial
from .choices import ConstantChoices
from .declared import Stated, show, stated
from .freeing import free
from .sizes import Sizes

Wanted = dict[ir.Value, Stated]

_LARGEST = 2**31 - 1  # shape inference holds up to here


class Resizing:
    """Call `loosen`, then `settle`. Only after `settle` may the model reject its old sizes."""

    def __init__(
        self,
        model: ir.Model,
        shapes: Sequence[tuple[str, Sequence[int | str]]],
        report: Report,
        find_record: FindRecord,
        choices: ConstantChoices | None = None,
    ) -> None:
        self._find_record, self._choices = find_record, choices or ConstantChoices()
        self._model, self._report = model, report
        self._wanted: Wanted = {}
        for name, dims in shapes:
            value = _input(model.graph, name)
            self._wanted[value] = _dims(value, dims)
            trust_names(value, dims)
        sort_if_needed(model.graph, all_nodes(model.graph))
        self._part_namesakes()
        ambiguous = self._unmask()
        changes = [
            (old, new)
            for value, dims in self._wanted.items()
            for old, new in zip(stated(value) or (), dims, strict=False)
            if isinstance(old, int) and old != new
        ]
        #: Whether inference alone cannot tell that the result runs.
        self.needs_trial = bool(changes) or ambiguous is not None
        #: The old sizes of the names that the result is to be tried at other sizes of.
        self.to_vary = (ambiguous or {}) | {
            new: old for old, new in changes if isinstance(new, str)
        }
        #: Whether a fixed dimension gets another number, so that no input fits both models.
        self.moves = any(isinstance(new, int) for _, new in changes)

    def loosen(self, observer: Observer | None) -> None:
        """Pin and rename the symbolic dimensions, and free the fixed ones that change."""
        self._assign()
        run = RunState(self._report, Lineage(0), observer or Observer())
        free(self._model, self._wanted, run, self._find_record, self._choices)

    def settle(self) -> None:
        """Pin what was freed only to get another number."""
        if self.moves:
            self._assign()

    def _part_namesakes(self) -> None:
        """A name that is to become two different sizes was only a word for "unknown"."""
        pairs = {
            pair
            for value, dims in self._wanted.items()
            for pair in zip(stated(value) or (), dims, strict=False)
        }
        counts = Counter(old for old, _ in pairs if isinstance(old, str))
        if names := {name for name, count in counts.items() if count > 1}:
            declared.unname(self._model.graph, names)
            listed = " and ".join(sorted(names))
            self._report.notices.append(f"{listed} named axes that differ, and was dropped")

    def _unmask(self) -> dict[str, int] | None:
        """Declare as fixed the dimensions that the graph was made for one size of, to free them."""
        sizes = Sizes(self._model, {}, self._find_record)
        problems = trial.misfits(sizes, {})
        #: The nodes whose misfit is not this job's doing. A stale Reshape is never excused.
        self._faulty = {node for node in problems if node.op_type != "Reshape"}
        stale_reshapes = [text for node, text in problems.items() if node not in self._faulty]
        pins_anew = any(
            dims != stated(value) and all(isinstance(dim, int) for dim in dims)
            for value, dims in self._wanted.items()
        )
        if stale_reshapes and not pins_anew:
            raise GoalError(
                f"the model does not take the sizes that it declares: {stale_reshapes[0]}"
            )
        fixed, ambiguous = stale.examine(sizes, self._wanted, self._report)
        for value, (before, after) in fixed.items():
            declared.state(value, before)
            self._wanted.setdefault(value, after)
        return ambiguous

    def _assign(self) -> None:
        """Give the symbolic dimensions their numbers and names. Namesakes follow."""
        names = self._renames()
        shapes: dict[ir.Value, Stated] = {}
        for value in self._model.graph.inputs:
            before, dims = stated(value), self._wanted.get(value)
            if dims is None:
                after = before and tuple(
                    names.get(d, d) if isinstance(d, str) else d for d in before
                )
            else:
                pairs = zip(before or dims, dims, strict=True)
                after = tuple(old if isinstance(old, int) else new for old, new in pairs)
            if after is not None and after != before:
                shapes[value] = after
        if not shapes:
            return
        for value, shape in shapes.items():
            declared.state(value, shape)
            self._report.firings.append(Firing("set_shape", str(value.name)))
        for node, problem in trial.misfits(Sizes(self._model, {}, self._find_record), {}).items():
            if node not in self._faulty:
                listed = ", ".join(f"{v.name}={show(shape)}" for v, shape in shapes.items())
                raise GoalError(f"the model cannot take {listed}: {problem}")
        facts = Body(self._model, declared=self._find_record).facts
        declared.restate(self._model.graph, facts, shapes, names)

    def _renames(self) -> dict[str, int | str]:
        return {
            old: new
            for value, dims in self._wanted.items()
            for old, new in zip(stated(value) or (), dims, strict=False)
            if isinstance(old, str) and new is not None
        }


def _input(graph: ir.Graph, name: str) -> ir.Value:
    inputs = {str(value.name): value for value in graph.inputs if not value.is_initializer()}
    if name not in inputs:
        if name in graph.initializers:
            raise GoalError(f"{name!r} holds a stored tensor, so its shape cannot be set")
        hint = nearest(str(name), list(inputs)) or f"it takes {', '.join(inputs) or 'none'}"
        raise GoalError(f"the model has no input {name!r}; {hint}")
    if not isinstance(inputs[name].type, ir.TensorType):
        raise GoalError(f"the input {name} is not a tensor, so its shape cannot be set")
    return inputs[name]


def _dims(value: ir.Value, given: Sequence[object]) -> tuple[int | str, ...]:
    dims: list[int | str] = []
    for dim in given:
        if isinstance(dim, Integral) and not isinstance(dim, bool) and 0 <= int(dim) <= _LARGEST:
            dims.append(int(dim))
        elif isinstance(dim, str) and declared.is_name(dim):
            dims.append(dim)
        else:
            raise UsageError(f"{dim!r} in the shape of {value.name} is neither a size nor a name")
    before = stated(value)
    if before is not None and len(before) != len(dims):
        raise GoalError(
            f"the input {value.name} has rank {len(before)}, as {show(before)}, "
            f"and {show(dims)} has rank {len(dims)}"
        )
    return tuple(dims)
