"""Does what the interface flags ask of one model, in their order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import onnx_ir as ir

from onnx_rules.dsl.appendix import Appendix
from onnx_rules.dsl.diagnostics import printable, underline

from ..errors import GoalError
from ..goals.freezing import freeze, freeze_weights
from ..goals.interface import branches, building, cutting, naming, resolving
from ..goals.interface.chaining import Linker, OtherModels
from ..goals.interface.describing import describe
from ..goals.interface.prepending import InputSide
from ..goals.interface.request import InterfaceEdit, ModelCall, Request, Shapes
from ..goals.sizes import Resizing
from ..goals.sizes.declared import stated
from ..goals.sizes.sizes import Sizes
from ..goals.sizes.trial import misfits
from ..graph.backup import copy_of
from ..graph.body import Body
from ..graph.facts import FindRecord
from ..graph.order import sort_if_needed
from ..graph.quantization import following_annotations
from ..graph.ranges.declared import declared_ranges, store_ranges
from ..graph.traversal import all_nodes, ancestors, is_used, reads
from ..operators.decline import Cause, Decline
from ..report import Firing, Report
from . import interface_opsets

_T = TypeVar("_T")


class InterfaceEditor:
    """Call `run`. After it, `shapes` is what is left of `--shape`, by the new names.

    `resize` does to a model all that `--shape` does. `edits` is useful only with `keeps_copies`.
    """

    def __init__(
        self,
        model: ir.Model,
        request: Request,
        declared: FindRecord,
        opset: int | None,
        report: Report,
        resize: Callable[[ir.Model, Shapes], None],
        keeps_copies: bool,
    ) -> None:
        self._model, self._request, self._declared, self._opset = model, request, declared, opset
        self.report, self._resize, self._keeps_copies = report, resize, keeps_copies
        models = {path: stored.model for path, stored in request.models.items()}
        follow = partial(interface_opsets.follow, report=report)
        self._others = OtherModels(models, resize, follow, report.notices)
        self.shapes = request.shapes
        self._unpinned: set[str] = set()  # inputs ahead of the cut whose fixed sizes are to change
        self._calls: list[ModelCall] = []
        self.edits: list[InterfaceEdit] = []

    def run(self) -> None:
        """Each edit can be compared with the model before it, and may name what that one made."""
        model, request = self._model, self._request
        sort_if_needed(model.graph, all_nodes(model.graph))
        made = {*request.start_at, *request.new_inputs}
        early = [pair for pair in request.freeze if pair[0] not in made]
        late = [pair for pair in request.freeze if pair[0] in made]
        chooses = request.cuts or request.expose
        if early or request.freeze_weights or chooses or request.append or request.extends:
            before = self._copy()
            self.report.firings += freeze(model, early)
            self.report.firings += freeze_weights(model) if request.freeze_weights else []
            before = self._enter_branches(before)
            self._change_ends(before, has_changed=bool(early or request.freeze_weights or chooses))
        else:
            resolving.check_names(self._body(), request)
        if late or request.retype or request.rename:
            before = self.edits[-1].after if self.edits else self._copy()
            self.report.firings += freeze(model, late)
            pinned = self._copy() if late else before
            self._retype_and_rename()
            self.edits.append(InterfaceEdit(before, pinned, self._copy(), request.rename))
        store_ranges(model, declared_ranges(model))  # without the inputs that are gone
        inputs = {value.name for value in model.graph.inputs}
        renamed = ((request.rename.get(name, name), dims) for name, dims in self.shapes)
        self.shapes = tuple((name, dims) for name, dims in renamed if name in inputs)

    def _enter_branches(self, before: ir.Model) -> ir.Model:
        """Inline the branches that hold named tensors. Gives the model before the next edit."""
        model, known = self._model, naming.tensors(self._model.graph)
        names = resolving.named_tensors(self._request)
        if known.keys() >= set(names):
            return before
        self._pin(self._shapes_of_old_inputs())
        pinned = self._copy()
        with following_annotations(model, self.report.notices):
            self.report.firings += branches.inline_holders(model, names, self._declared)
        self.edits.append(InterfaceEdit(before, pinned, self._copy()))
        return self.edits[-1].after

    def _change_ends(self, before: ir.Model, has_changed: bool) -> None:
        """`has_changed` tells whether the model differs from `before` once it is cut."""
        model, request = self._model, self._request
        replaced = resolving.check_names(self._body(), request)
        old = [str(value.name) for value in model.graph.outputs]
        ends = list(request.end_at or old)
        appended = request.appended if set(ends).isdisjoint(request.appended) else ()
        ends += [name for name in (*request.expose, *appended) if name not in ends]
        self._pin_ahead_of_cut()
        pinned = self._copy()
        self._cut(ends, replaced)
        if not request.extends:
            self._append()
            self._end_at(ends, old)
            self.edits.append(InterfaceEdit(before, pinned, self._copy()))
            return
        if has_changed:
            self.edits.append(InterfaceEdit(before, pinned, self._copy()))
        self._resize_old_inputs()
        before = self._copy()
        computed = self._extend(replaced)
        self._end_at(ends, old)
        after, added = self._copy(), request.new_inputs
        self.edits.append(InterfaceEdit(before, after, after, {}, added, computed, self._calls))

    def _pin_ahead_of_cut(self) -> None:
        """The sizes that `--shape` gives to old inputs decide those of the new ones."""
        request, known = self._request, naming.tensors(self._model.graph)
        starts = [known[name] for name in request.start_at]
        ahead = {value for node in ancestors(starts) for value in reads(node)} - set(starts)
        shapes = [
            (name, dims) for name, dims in self._shapes_of_old_inputs() if known[name] in ahead
        ]
        self._unpinned = {name for name, _ in shapes}.difference(self._pin(shapes))

    def _pin(self, shapes: Shapes) -> list[str]:
        """Set those of the shapes that change no fixed size, and give their inputs."""
        known = naming.tensors(self._model.graph)
        pins = [(name, dims) for name, dims in shapes if _pins(known[name], dims)]
        if pins:
            resizing = Resizing(self._model, pins, self.report, self._declared)
            resizing.loosen(None)
            resizing.settle()
        return [name for name, _ in pins]

    def _cut(self, ends: Sequence[str], replaced: Sequence[str]) -> None:
        """For now, all that the expressions read is an output too."""
        model, request = self._model, self._request
        known, new = naming.tensors(model.graph), request.new_inputs
        read = (name for name in request.read if name not in replaced)
        needed = dict.fromkeys(n for n in (*ends, *read) if n in known and n not in new)
        for name in (name for name in new if name in known and known[name].is_graph_output()):
            raise GoalError(f"{name} is an output too, so the new input needs another name")
        with following_annotations(model, self.report.notices):
            starts = [known[name] for name in request.start_at]
            describe(self._body(), starts, request.retype)
            cutting.end_at(
                model.graph, [known[name] for name in needed] or list(model.graph.outputs)
            )
            cutting.start_at(self._body(), starts)
            if request.cuts:  # before a move, which what is cut off might stand in the way of
                cutting.drop_unused(model, keep=[*request.start_at, *request.read])

    def _resize_old_inputs(self) -> None:
        """What is put at the model's ends has to fit the sizes that `--shape` gives it."""
        if shapes := self._shapes_of_old_inputs():
            self._resize(self._model, shapes)
            self.shapes = [pair for pair in self.shapes if pair not in shapes]

    def _shapes_of_old_inputs(self) -> Shapes:
        old = {value.name for value in self._model.graph.inputs} - set(self._request.inputs)
        return [(name, dims) for name, dims in self.shapes if name in old]

    def _extend(self, replaced: Sequence[str]) -> dict[str, str]:
        """Prepend and append. Gives the tensor that stands for each input that is replaced."""
        model, request = self._model, self._request
        interface_opsets.prepare_for(model, self._others.by_path, self.report)
        faulty = misfits(Sizes(model, {}, self._declared), {})
        side = InputSide(model, request, replaced)
        for appendix in request.prepend:
            self._compute("prepend", appendix, side.prepend)
        side.finish(self._body())
        self._append()
        for node, problem in misfits(Sizes(model, {}, self._declared), {}).items():
            if node not in faulty:
                raise GoalError(f"a model is given sizes that it cannot take: {problem}")
        return side.computed

    def _append(self) -> None:
        for appendix in self._request.append:
            self._compute("append", appendix, building.append)

    def _compute(
        self, step: str, appendix: Appendix, build: Callable[[Body, Appendix, Linker], None]
    ) -> None:
        def attempt(body: Body) -> list[ModelCall]:
            linker = Linker(self._others, [*self._request.prepended, *self._request.appended])
            with following_annotations(self._model, self.report.notices):
                build(body, appendix, linker)
            return linker.calls()

        names = [name for name in appendix.names if name]
        with _explained(f"cannot {step} {naming.listed(names)}"):
            self._calls += self._build(attempt)
        self.report.firings += [Firing(step, name) for name in names]

    def _end_at(self, ends: Sequence[str], old: Sequence[str]) -> None:
        model, request = self._model, self._request
        with following_annotations(model, self.report.notices):
            known = naming.tensors(model.graph)
            cutting.end_at(model.graph, [known[name] for name in ends])
            added = [known[n] for n in ends if n not in old and not known[n].is_graph_input()]
            describe(self._body(), added, request.retype)
            if request.cuts:
                cutting.drop_unused(model, keep=request.start_at)
        for step in ("start_at", "end_at", "expose"):
            self.report.firings += [Firing(step, name) for name in getattr(request, step)]
        self._note_loose_ends([*(known[name] for name in request.start_at), *added])

    def _note_loose_ends(self, new: Sequence[ir.Value]) -> None:
        graph, request, notices = self._model.graph, self._request, self.report.notices
        starts = [name for name in request.start_at if name not in request.prepended]
        fed = {str(value.name): value for value in graph.inputs if not value.is_initializer()}
        for name in sorted(self._unpinned - fed.keys()):
            advice = f"give --shape for {naming.listed(request.start_at)} instead"
            raise GoalError(f"{name} is cut off, so its fixed sizes cannot be changed; {advice}")
        others = [name for name in fed if name not in (*starts, *request.new_inputs)]
        if request.start_at and others:
            notices.append(f"kept among the inputs, as still needed: {naming.listed(others)}")
        if idle := [name for name in starts if not is_used(fed[name])]:
            problem = f"no output depends on {naming.listed(idle)}"
            if others and len(idle) == len(request.start_at):
                raise GoalError(f"{problem}, so the model cannot start there")
            notices.append(problem)
        shapeless = (v for v in new if v.shape is None and isinstance(v.type, ir.TensorType))
        if names := [str(v.name) for v in shapeless if v.name not in dict(self.shapes)]:
            notices.append(
                f"the rank of {naming.listed(names)} is unknown; onnx's checker wants one"
            )

    def _retype_and_rename(self) -> None:
        model, request, assumed = self._model, self._request, []
        ranges = declared_ranges(model)
        store_ranges(model, {})  # until they are said in the new types and names
        for name, dtype in request.retype.items():
            with _explained(f"cannot retype {name}"):
                assumed.append(self._build(partial(building.retype, name=name, dtype=dtype)))
            self.report.firings.append(Firing("retype", name))
        if any(assumed):
            self.report.assumptions["retype"] = "; ".join(filter(None, assumed))
        with following_annotations(model, self.report.notices):
            naming.rename(model.graph, request.rename)
        self.report.firings += [Firing("rename", name) for name in request.rename]
        for name in ranges.keys() & request.retype.keys():
            ranges[name] = building.retyped_range(name, ranges[name], request.retype[name])
        store_ranges(model, {request.rename.get(name, name): ends for name, ends in ranges.items()})

    def _build(self, build: Callable[[Body], _T]) -> _T:
        """Build new nodes. If the model's opset lacks them, move it to the goal's opset first."""
        body = self._body()
        try:
            return build(body)
        except Decline:
            if self._opset is None or self._opset <= body.opset:
                raise
        interface_opsets.move(self._model, self._opset, self.report)
        interface_opsets.prepare_for(self._model, self._others.by_path, self.report)
        return build(self._body())

    def _copy(self) -> ir.Model:
        return copy_of(self._model) if self._keeps_copies else self._model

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
