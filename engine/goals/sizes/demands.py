"""Works out the one size that a graph takes for a dimension that its inputs call symbolic."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

import onnx_ir as ir

from ...graph.traversal import all_nodes, label, operator_name, reads, subgraphs
from ...operators.inference import NotKnownError, numbers
from ...operators.shapes import Dim, Symbolic, dims
from ...operators.shapes.polynomial import terms_of
from ...operators.sizing import Rebuild, Sizing, is_stored
from ...operators.ties import is_summed_over, ties
from . import bodies, reshapes
from .declared import downstream, stated
from .sizes import BakedError, Sizes, is_vague

_INDEX_TYPES = ir.DataType.INT32, ir.DataType.INT64


class SizeRequirements:
    """`asked` has the symbolic dimensions of the inputs that are to get a number or a name."""

    def __init__(self, sizes: Sizes, asked: Mapping[Dim, int | str]) -> None:
        self._sizes, self._asked = sizes, asked
        self._pins = {dim: size for dim, size in asked.items() if isinstance(size, int)}
        #: For each dimension below, the node or the value that shows its size.
        self.witnesses: dict[Dim, str] = {}
        self._contradictions: set[Dim] = set()  # inferred less declared, where the two differ
        #: The sizes at which declared shapes that inference contradicts would be true.
        self.declared = self._read_declarations()
        #: The sizes that some node needs.
        self.held: dict[Dim, int] = {}
        #: Whether a fixed Reshape takes something whose shape inference cannot follow.
        self.has_blind_spot = False
        #: Whether a constant count may be more than a pinned dimension holds.
        self.may_overrun = False
        graph = sizes.model.graph
        self._affected = downstream(graph, graph.inputs)
        self._hints: dict[Dim, int] = {}  # from targets with a -1, which alone prove nothing
        self._open: list[tuple[ir.Node, Dim]] = []
        for node in graph:
            self._visit(node, surely_runs=True)
        for node, gap in self._open:
            left = _put(_put(gap, self.held), self._pins)
            if names := sorted(str(dim) for dim in asked if _has(left, dim)):
                listed = " and ".join(names)
                raise BakedError(node, f"the target is fixed, and does not say what {listed} was")

    def _read_declarations(self) -> dict[Dim, int]:
        sizes, found = self._sizes, defaultdict[Dim, set[int]](set)
        for value in (value for node in all_nodes(sizes.model.graph) for value in node.outputs):
            for said, size in zip(stated(value) or (), sizes.new.shape(value) or (), strict=False):
                if said is not None and isinstance(said, int) != isinstance(size, int):
                    gap = size - (said if isinstance(said, int) else sizes.symbol(said))
                    self._contradictions.add(gap)
                    for dim, old in _root(gap).items():
                        found[dim].add(old)
                        self.witnesses.setdefault(dim, f"the declared shape of {value.name}")
        return {dim: min(old) for dim, old in found.items() if dim in self._asked and len(old) == 1}

    def _visit(self, node: ir.Node, surely_runs: bool) -> None:
        sizing = self._sizes.sizing(node)
        rebuild = sizing.rebuild if sizing else None
        with suppress(NotKnownError, IndexError):
            if rebuild is Rebuild.RESHAPE:
                self._reshape(node, surely_runs)
            for gap in self._gaps(node, rebuild) if surely_runs else ():
                if _put(gap, self._pins) != 0:
                    gap = _put(gap, self.held)
                    self._note(node, _root(gap) or self._as_declared(gap))
            self.may_overrun |= (
                bool(self._pins) and sizing is not None and self._overruns(node, sizing)
            )
        # A branch that the sizes choose may be there for one size alone.
        is_chosen = rebuild is Rebuild.BRANCHES and node.inputs[0] not in self._sizes.fed
        for inner in (inner for body in subgraphs(node) for inner in body):
            self._visit(inner, surely_runs and sizing is not None and not is_chosen)

    def _overruns(self, node: ir.Node, sizing: Sizing) -> bool:
        site = self._sizes.site(node)
        if self._affected.isdisjoint(reads(node)):
            return False
        if sizing.rebuild is Rebuild.LOOP:
            return is_stored(site, 0)
        if sizing.lengths:
            return is_stored(site, sizing.lengths(site).input)
        counts = ((n, _put(site.shape()[axis], self._pins)) for n, axis in sizing.counts(site))
        return any(isinstance(n, int) and isinstance(size, int) and n > size for n, size in counts)

    def _gaps(self, node: ir.Node, rebuild: Rebuild | None) -> Iterator[Dim]:
        """Differences of sizes that the node needs to be equal."""
        sizes, site = self._sizes, self._sizes.site(node)
        for tie in ties(site):
            met = [(member, site.shape(member.input)[member.axis]) for member in tie]
            for member, number in met:
                if not isinstance(number, int) or (member.broadcasts and number == 1):
                    continue
                fact = site.input(member.input)
                is_bias = len(fact.shape or ()) == 1 and fact.dtype not in _INDEX_TYPES
                for other, size in met:
                    if isinstance(size, int) or (other.broadcasts and self._pins.get(size) == 1):
                        continue
                    # A weight or a bias fixes a width by design, whatever the input calls it.
                    if size not in self._asked or not (is_bias or is_summed_over(site, member)):
                        yield size - number
        if rebuild is Rebuild.SCAN:
            yield from (size - start for _, start, size in bodies.changing_states(sizes, node))
        elif node.op_type == "Split" and (parts := site.maybe_list("split")):
            yield site.shape()[site.get("axis")] - sum(numbers(parts))
        elif rebuild is Rebuild.SQUEEZE:
            yield from (site.shape()[axis] - 1 for axis in numbers(site.maybe_list("axes") or ()))

    def _reshape(self, node: ir.Node, surely_runs: bool) -> None:
        site = self._sizes.site(node)
        shape, target = site.input(0).shape, site.input(1).elements or (0,)
        if (shape is None or any(map(is_vague, shape))) and node.inputs[0] in self._affected:
            self.has_blind_spot |= all(isinstance(entry, int) and entry > 0 for entry in target)
        entries = reshapes.entries_of(self._sizes, node)
        if shape is None or entries is None or None in entries:
            return
        # What the target says in the place of a dimension is what that was, if all else agrees.
        in_place = {
            dim: entry
            for dim, entry in zip(shape, entries, strict=False)
            if dim in self._asked and dim not in self.held and isinstance(entry, int) and entry > 0
        }
        if -1 in entries:
            self._hints = in_place | self._hints
            for gap in self._contradictions if in_place else ():
                if _put(gap, in_place) == 0:
                    self._note(node, {d: size for d, size in in_place.items() if _has(gap, d)})
            return
        whole = dims.product(entry for entry in entries if entry is not None)
        gap = _put(dims.product(shape) - whole, self.held)
        if isinstance(gap, int) or is_vague(gap) or _put(gap, self._pins) == 0:
            return
        guesses = [self._as_declared(gap)]
        if surely_runs:
            hinted = {dim: size for dim, size in self._hints.items() if _has(gap, dim)}
            guesses += [_root(gap), in_place, dict(list(in_place.items())[:1]), hinted]
        for guess in filter(None, guesses):
            if _put(_put(gap, guess), self._pins) == 0:
                self._note(node, guess)
                return
        if surely_runs and isinstance(whole, int):
            self._open.append((node, gap))

    def _as_declared(self, gap: Dim) -> dict[Dim, int]:
        """The declared sizes, if they are those that close a gap."""
        if not self.declared or _put(gap, self.declared) != 0:
            return {}
        return {dim: size for dim, size in self.declared.items() if _has(gap, dim)}

    def _note(self, node: ir.Node, solved: Mapping[Dim, int]) -> None:
        for dim, size in solved.items():
            if dim in self._asked and dim not in self.held:
                self.held[dim] = size
                self.witnesses[dim] = f"node {label(node)} ({operator_name(node)})"


def _put(size: Dim, numbers: Mapping[Dim, int]) -> Dim:
    if not numbers or not isinstance(size, Symbolic):
        return size
    return dims.substitution(lambda atom: numbers.get(dims.size_of(atom)))(size)


def _has(size: Dim, dim: Dim) -> bool:
    return _put(size, {dim: 1}) != size


def _root(gap: Dim) -> dict[Dim, int]:
    """The size at which a multiple of one dimension, plus a number, is 0."""
    terms = dict(terms_of(gap))
    offset = terms.pop((), 0)
    if len(terms) != 1:
        return {}
    ((atoms, factor),) = terms.items()
    is_plain = len(atoms) == 1 and not atoms[0].operands
    fits = is_plain and offset % factor == 0 and -offset // factor > 0
    return {dims.size_of(atoms[0]): -offset // factor} if fits else {}
