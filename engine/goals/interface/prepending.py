"""Adds the inputs of `--input`, and lets what `--prepend` computes take the place of old ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from onnx_rules.dsl.appendix import Appendix

from ...errors import GoalError, UsageError
from ...graph.body import Body
from ...graph.names import Namespace
from ...graph.order import sort_if_needed
from ...graph.ranges.declared import declare_ranges, declared_ranges, store_ranges
from ...graph.traversal import all_nodes, ancestors, reads
from ...graph.value_info import trust_names
from ...operators.decline import Cause, Decline
from ..sizes import declared
from . import fitting
from .building import compute
from .chaining import Linker
from .describing import identifier, shape_of
from .naming import make_room, tensors
from .request import Request


class InputSide:
    """Making one adds the new inputs. Then call `prepend` for each expression, and `finish`."""

    def __init__(self, model: ir.Model, request: Request, replaced: Sequence[str]) -> None:
        self._model, graph = model, model.graph
        self._order = [str(value.name) for value in graph.inputs]
        self._new = request.new_inputs
        inputs = dict(zip(self._order, graph.inputs, strict=True))
        for name in (name for name in replaced if name not in inputs):
            raise GoalError(f"no output depends on {name} after the cut, so it cannot be computed")
        old = {name: inputs[name] for name in replaced}
        self._shapes = {name: declared.stated(value) for name, value in old.items()}
        ranges = declared_ranges(model)
        self._ranges = {name: ranges.pop(name) for name in old if name in ranges}
        store_ranges(model, ranges)
        names = make_room(graph, set(self._new), keep=old.values())
        for name in (name for name in self._new if name in old):
            old[name].name = names.values.fresh(f"{name}/computed")
        #: For each input that is replaced, the name of the tensor that stands for it.
        self.computed = {name: str(value.name) for name, value in old.items()}
        graph.inputs.extend(_new_input(name, request, old.get(name)) for name in self._new)
        # They may prove that a computed input stays in its range.
        declarable = {value.name for value in graph.inputs} - request.retype.keys()
        try:
            declare_ranges(model, {n: r for n, r in request.ranges.items() if n in declarable})
        except UsageError as error:
            raise GoalError(str(error)) from None

    def prepend(self, body: Body, appendix: Appendix, linker: Linker) -> None:
        graph, known = body.graph, tensors(body.graph)
        old = {name: known[self.computed[name]] for name in appendix.names if name in self.computed}

        def check(results: Mapping[str, ir.Value]) -> None:
            for name, formal in old.items():
                self._require_fit(body, results[self.computed[name]], formal, name)

        names = tuple(self.computed.get(name, name) for name in appendix.names)
        results = compute(body, replace(appendix, names=names), linker, check, at_start=True)
        for name, formal in old.items():
            value = results[self.computed[name]]
            if any(formal in reads(node) for node in ancestors([value])):
                raise GoalError(f"{name} would be computed from itself")
            value.type, value.shape = formal.type, formal.shape
            formal.replace_all_uses_with(value, replace_graph_outputs=True)
            graph.inputs.remove(formal)
            graph.initializers.pop(str(formal.name), None)
        sort_if_needed(graph, all_nodes(graph))

    def _require_fit(self, body: Body, value: ir.Value, formal: ir.Value, name: str) -> None:
        place = f"the input {name}"
        fitting.require_type(body, value, formal, place)
        if found := fitting.other_shape(body, value, formal, place):
            flag = f"--shape {name}={','.join(map(str, found))}"
            advice = "write Resize or Reshape"
            advice += "" if name in self._new else f", or change the model with {flag}"
            raise Decline(Cause.MISFIT, f"{fitting.misfit(formal, found, place)}; {advice}")
        if name in self._ranges:
            fitting.require_range(body, value, self._ranges[name], place)

    def finish(self, body: Body) -> None:
        self._place_inputs()
        self._restate_shapes(body)

    def _place_inputs(self) -> None:
        """A new input stands where the first old one stood that is computed from it."""
        graph, known = self._model.graph, tensors(self._model.graph)
        ordered: list[ir.Value] = []
        for name in self._order:
            if name in self.computed:
                nodes = ancestors([known[self.computed[name]]])
                read = {value for node in nodes for value in reads(node)}
                ordered += [known[new] for new in self._new if known[new] in read]
            elif name in known and known[name].is_graph_input():
                ordered.append(known[name])
        inputs = list(graph.inputs)
        graph.inputs.clear()
        graph.inputs.extend(dict.fromkeys([*ordered, *inputs]))

    def _restate_shapes(self, body: Body) -> None:
        """The names of the old inputs' sizes give way to those of the new inputs.

        A runtime takes sizes of one name to be equal, so a name must not keep its old meaning.
        """
        graph, known = body.graph, tensors(body.graph)
        values = [known[name] for name in self.computed.values()]
        behind = declared.downstream(graph, values)
        used = {size for value in behind for size in _size_names(value)}
        of_new = {size for name in self._new for size in _size_names(known[name])}
        of_kept = {s for v in graph.inputs if v.name not in self._new for s in _size_names(v)}
        unused = Namespace([*used, *of_new, *of_kept])
        meanings: dict[str, set[int | str]] = {size: set() for size in used & of_new - of_kept}
        for value, before in zip(values, self._shapes.values(), strict=True):
            for old, new in zip(before or (), shape_of(body, value) or (), strict=False):
                if isinstance(old, str):
                    meanings.setdefault(old, set()).add(new)
        names = {
            old: new.pop() if len(new) == 1 else unused.fresh(identifier(old))
            for old, new in sorted(meanings.items())
        }
        if any(old != new for old, new in names.items()):
            declared.restate(graph, body.facts, values, names)


def _size_names(value: ir.Value) -> list[str]:
    return [size for size in declared.stated(value) or () if isinstance(size, str)]


def _new_input(name: str, request: Request, namesake: ir.Value | None) -> ir.Value:
    """As `--input` declares it, or else like the old input. `--shape` pins its symbolic sizes."""
    if stated := request.inputs.get(name):
        value, sizes = ir.Value(name=name, type=ir.TensorType(stated.dtype)), stated.shape
    else:
        assert namesake is not None
        value, sizes = ir.Value(name=name, type=namesake.type), declared.stated(namesake)
    wanted = dict(request.shapes).get(name)
    if stated and sizes and wanted and len(wanted) == len(sizes):
        pairs = zip(sizes, wanted, strict=True)
        sizes = tuple(old if isinstance(old, int) else new for old, new in pairs)
    if sizes is not None:
        declared.state(value, sizes)
        trust_names(value, sizes if stated else ())
    return value
