"""What the proved cases of a rule have covered, for its verdict."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import islice

import onnx_ir as ir

from onnx_rules.dsl import patterns as p

from ..checking.coverage import Feature
from ..checking.verdict import Proof
from ..harness.kernels import type_name
from .matches import NotedMatch
from .original import Original
from .reach import Mark


@dataclass
class ProofScope:
    """What the proved cases of a family have covered."""

    is_exact: bool = True
    cases: int = 0
    types: set[str] = field(default_factory=set)
    symbolic: set[str] = field(default_factory=set)
    sampled: set[str] = field(default_factory=set)
    shapes: set[tuple[int, ...]] = field(default_factory=set)
    marks: set[Mark] = field(default_factory=set)
    features: set[Feature] = field(default_factory=set)

    def note(self, noted: NotedMatch, original: Original) -> None:
        for value, variables in original.inputs.items():
            self.symbolic.add(_name(value, original))
            self.shapes.add(variables.shape)
            self.types |= {type_name(term.sort.dtype) for term in islice(variables.flat, 1)}
        self.symbolic |= {name for _, name in original.settings}
        self.sampled |= {_name(value, original) for value in original.sampled}
        for note in noted.of(p.Node):
            assert note.call and isinstance(note.pattern, p.Node)
            fixed = {name for name, x in note.pattern.arguments if isinstance(x, p.Equals)}
            given = note.call.arguments.keys() & note.call.signature.attributes.keys()
            self.sampled |= {x for x in given - fixed if (note.found, x) not in original.settings}

    def proof(self, is_general: bool, is_approximate: bool) -> Proof:
        sizes = [size for shape in self.shapes for size in shape]
        return Proof(
            shapes="all" if is_general else "bounded",
            arithmetic="exact" if self.is_exact else "real",
            types=sorted(self.types),
            symbolic=sorted(self.symbolic),
            sampled=[] if is_general else sorted(self.sampled),
            cases=self.cases,
            max_rank=None if is_general else max(map(len, self.shapes), default=0),
            max_size=None if is_general else max(sizes, default=0),
            approximate=is_approximate,
        )


def _name(value: ir.Value, original: Original) -> str:
    """The rule's name for a value, or for the run that it is part of."""
    for name, bound in original.bindings.items():
        if "#" not in name and any(x is value for x in (bound if type(bound) is list else [bound])):
            return name
    return "_"
