"""Does what the interface flags ask of one model, in their order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import onnx_ir as ir

from onnx_rules.dsl.diagnostics import printable, underline

from ..errors import GoalError
from ..goals.freezing import freeze, freeze_weights
from ..goals.goal import Goal
from ..goals.interface import building, cutting, naming
from ..goals.interface.describing import describe
from ..goals.interface.request import InterfaceEdit, Request, appendices, element_type
from ..goals.sizes import Resizing
from ..goals.sizes.declared import stated
from ..graph.backup import copy_of
from ..graph.body import Body
from ..graph.facts import FindRecord
from ..graph.order import sort_if_needed
from ..graph.quantization import following_annotations
from ..graph.traversal import all_nodes, ancestors, is_used, reads
from ..loading.rulebook import read
from ..operators.decline import Cause, Decline
from ..report import Firing, Report, extend
from ..rewriting.driver import Program
from .options import Options

_T = TypeVar("_T")


def request_of(options: Options) -> Request:
    types = {name: element_type(given) for name, given in options.retype}
    return Request(
        options.start_at,
        options.end_at,
        options.expose,
        appendices(options.append),
        options.freeze,
        options.freeze_weights,
        options.shapes,
        types,
        dict(options.rename),
    )


class InterfaceEditor:
    """Call `run`. After it, `shapes` is what is left of `--shape`, by the new names."""

    def __init__(
        self,
        model: ir.Model,
        request: Request,
        declared: FindRecord,
        opset: int | None,
        report: Report,
    ) -> None:
        self._model, self._request, self._declared, self._opset = model, request, declared, opset
        self.report = report
        self.shapes = request.shapes
        self._unpinned: set[str] = set()  # inputs ahead of the cut whose fixed sizes are to change
        self.edits: list[InterfaceEdit] = []

    def run(self, keeps_copies: bool) -> None:
        """Edit in two steps, as a tensor that a cut makes an input may then be frozen or retyped.

        `edits` is useful only with `keeps_copies`.
        """
        model, request = self._model, self._request
        sort_if_needed(model.graph, all_nodes(model.graph))
        self._check_names()
        copy: Callable[[], ir.Model] = partial(copy_of, model) if keeps_copies else lambda: model
        early = [pair for pair in request.freeze if pair[0] not in request.start_at]
        late = [pair for pair in request.freeze if pair[0] in request.start_at]
        if early or request.freeze_weights or request.cuts or request.expose or request.append:
            before = copy()
            self.report.firings += freeze(model, early)
            self.report.firings += freeze_weights(model) if request.freeze_weights else []
            self._pin_ahead_of_cut()
            pinned = copy()
            self._choose_ends()
            self.edits.append(InterfaceEdit(before, pinned, copy()))
        if late or request.retype or request.rename:
            before = self.edits[-1].after if self.edits else copy()
            self.report.firings += freeze(model, late)
            pinned = copy() if late else before
            self._retype_and_rename()
            self.edits.append(InterfaceEdit(before, pinned, copy(), request.rename))
        inputs = {value.name for value in model.graph.inputs}
        renamed = ((request.rename.get(name, name), dims) for name, dims in self.shapes)
        self.shapes = tuple((name, dims) for name, dims in renamed if name in inputs)

    def _check_names(self) -> None:
        graph, request = self._model.graph, self._request
        naming.require_tensors(graph, [*request.start_at, *request.expose])
        known, new = naming.tensors(graph), list[str]()
        for appendix in request.append:
            naming.require_tensors(graph, appendix.reads, new)
            for name in filter(None, appendix.names):
                if name in known:
                    advice = "choose another, which --rename can change in the end"
                    raise GoalError(f"the model has a tensor named {name!r} already; {advice}")
                new.append(name)
        naming.require_tensors(graph, request.end_at, new)
        names = [*(str(value.name) for value in graph.inputs), *request.start_at]
        inputs = {name: known[name] for name in names}
        for name, _ in request.shapes:
            naming.pick(name, inputs, "input")
            if name in dict(request.freeze):
                raise GoalError(f"{name!r} is frozen, so its shape cannot be set")

    def _pin_ahead_of_cut(self) -> None:
        """The sizes that `--shape` gives to old inputs decide those of the new ones."""
        request, known = self._request, naming.tensors(self._model.graph)
        starts = [known[name] for name in request.start_at]
        ahead = {value for node in ancestors(starts) for value in reads(node)} - set(starts)
        shapes = [(name, dims) for name, dims in self.shapes if known[name] in ahead]
        pins = [(name, dims) for name, dims in shapes if _pins(known[name], dims)]
        if pins:
            resizing = Resizing(self._model, pins, self.report, self._declared)
            resizing.loosen(None)
            resizing.settle()
        self._unpinned = {name for name, _ in shapes}.difference(name for name, _ in pins)

    def _choose_ends(self) -> None:
        model, request, graph = self._model, self._request, self._model.graph
        known = naming.tensors(graph)
        old = [str(value.name) for value in graph.outputs]
        ends = list(request.end_at or old)
        appended = request.appended if set(ends).isdisjoint(request.appended) else ()
        ends += [name for name in (*request.expose, *appended) if name not in ends]
        read_later = [name for appendix in request.append for name in appendix.reads]
        needed = dict.fromkeys(name for name in (*ends, *read_later) if name in known)
        with following_annotations(model, self.report.notices):
            starts = [known[name] for name in request.start_at]
            describe(self._body(), starts, request.retype)
            cutting.end_at(graph, [known[name] for name in needed])
            cutting.start_at(self._body(), starts)
            if request.cuts:  # before a move, which what is cut off might stand in the way of
                cutting.drop_unused(model, keep=request.start_at)
        self._append()
        with following_annotations(model, self.report.notices):
            known = naming.tensors(graph)
            cutting.end_at(graph, [known[name] for name in ends])
            added = [known[n] for n in ends if n not in old and not known[n].is_graph_input()]
            describe(self._body(), added, request.retype)
            if request.cuts:
                cutting.drop_unused(model, keep=request.start_at)
        for step in ("start_at", "end_at", "expose"):
            self.report.firings += [Firing(step, name) for name in getattr(request, step)]
        self._note_loose_ends([*(known[name] for name in request.start_at), *added])

    def _note_loose_ends(self, new: Sequence[ir.Value]) -> None:
        graph, starts, notices = self._model.graph, self._request.start_at, self.report.notices
        fed = {str(value.name): value for value in graph.inputs if not value.is_initializer()}
        for name in sorted(self._unpinned - fed.keys()):
            advice = f"give --shape for {naming.listed(starts)} instead"
            raise GoalError(f"{name} is cut off, so its fixed sizes cannot be changed; {advice}")
        others = [name for name in fed if name not in starts]
        if starts and others:
            notices.append(f"kept among the inputs, as still needed: {naming.listed(others)}")
        if idle := [name for name in starts if not is_used(fed[name])]:
            problem = f"no output depends on {naming.listed(idle)}"
            if others and len(idle) == len(starts):
                raise GoalError(f"{problem}, so the model cannot start there")
            notices.append(problem)
        shapeless = (v for v in new if v.shape is None and isinstance(v.type, ir.TensorType))
        if names := [str(v.name) for v in shapeless if v.name not in dict(self.shapes)]:
            notices.append(
                f"the rank of {naming.listed(names)} is unknown; onnx's checker wants one"
            )

    def _append(self) -> None:
        for appendix in self._request.append:
            with _explained(f"cannot append {naming.listed(filter(None, appendix.names))}"):
                self._build(partial(building.append, appendix=appendix))
            self.report.firings += [Firing("append", name) for name in appendix.names if name]

    def _retype_and_rename(self) -> None:
        model, request, assumed = self._model, self._request, []
        for name, dtype in request.retype.items():
            with _explained(f"cannot retype {name}"):
                assumed.append(self._build(partial(building.retype, name=name, dtype=dtype)))
            self.report.firings.append(Firing("retype", name))
        if any(assumed):
            self.report.assumptions["retype"] = "; ".join(filter(None, assumed))
        with following_annotations(model, self.report.notices):
            naming.rename(model.graph, request.rename)
        self.report.firings += [Firing("rename", name) for name in request.rename]

    def _build(self, build: Callable[[Body], _T]) -> _T:
        """Build new nodes. If the model's opset lacks them, move it to the goal's opset first."""
        body = self._body()
        try:
            return build(body)
        except Decline:
            if self._opset is None or self._opset <= body.opset:
                raise
        goal = Goal((), None, self._opset, (), lambda name: read(name).rules)
        moved = Program((), goal=goal).run(self._model)
        for stuck in moved.unreached:
            place = f"{stuck.operator} at {stuck.node}"
            raise GoalError(f"{place} cannot move to opset {self._opset}: {stuck.reason}")
        extend(self.report, moved)
        return build(self._body())

    def _body(self) -> Body:
        return Body(self._model, declared=self._declared)


def _pins(value: ir.Value, dims: Sequence[int | str]) -> bool:
    """Whether no fixed size changes."""
    pairs = zip(stated(value) or (), dims, strict=False)
    return all(old == new or not isinstance(old, int) for old, new in pairs)


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except Decline as decline:
        advice = {
            Cause.OPSET: "; --opset moves the model to a newer one",
            Cause.UNKNOWN: "; at run time only operators compute, such as Shape and Greater",
        }.get(decline.cause, "")
        place = (
            [f"    {printable(line)}" for line in underline(decline.span)] if decline.span else []
        )
        raise GoalError("\n".join([f"{failure}: {decline.reason}{advice}", *place])) from None
