"""What rule files hold, once loaded: the inside of a `RuleSet`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TYPE_CHECKING

from onnx_rules.dsl.diagnostics import Diagnostic, RuleError, nearest
from onnx_rules.dsl.rules import Declaration, Demands, Phase, Rule, RuleFile, in_sequence
from onnx_rules.dsl.shipped import shipped_file
from onnx_rules.dsl.source import Source

from ..errors import UsageError
from ..graph.places import Scope
from ..passes import PASSES
from ..rewriting.driver import Objective, Program
from ..rewriting.python_functions import resolve
from ..rewriting.worklist import Pass
from . import packs

if TYPE_CHECKING:
    from onnx_rules.dsl.loader import Loader


@dataclass(frozen=True)
class Rulebook:
    rules: tuple[Rule, ...] = ()
    passes: tuple[Pass, ...] = ()
    warnings: tuple[str, ...] = ()
    declarations: tuple[Declaration, ...] = ()
    demands: Demands = field(default_factory=Demands)
    #: When each of the rules and passes runs. Empty if they all run together.
    phases: tuple[Phase, ...] = ()

    def program(
        self,
        goal: Objective | None = None,
        only: Sequence[str] = (),
        keep_functions: bool = False,
        scope: Scope | None = None,
    ) -> Program:
        """An `alternative` runs unasked only if `only` names it."""
        rules = [r for r in self.rules if not r.alternative or not set(only).isdisjoint(r.names)]
        passes = [step for step in self.passes if not step.alternative or step.name in only]
        return Program(
            rules, passes, goal, keep_functions, self.declarations, phases=self.phases, scope=scope
        )

    def in_phases(self) -> tuple[Phase, ...]:
        return self.phases or (Phase("", self.rules, frozenset(step.name for step in self.passes)),)

    def select(self, only: Sequence[str], skip: Sequence[str]) -> Rulebook:
        def wanted(*names: str) -> bool:
            return set(skip).isdisjoint(names) and not (only and set(only).isdisjoint(names))

        rules = tuple(rule for rule in self.rules if wanted(*rule.names))
        return replace(self, rules=rules, passes=tuple(p for p in self.passes if wanted(*p.names)))

    def check_names(self, names: Iterable[str]) -> None:
        known = [
            *(name for rule in self.rules for name in rule.names),
            *(name for step in self.passes for name in step.names),
        ]
        for name in names:
            if name not in known:
                hint = nearest(name, known) or "`rewrite list` shows the names"
                raise UsageError(f"none of these rules is named {name!r}; {hint}")


def join(books: Sequence[Rulebook]) -> Rulebook:
    """Rules keep their order. Passes have one of their own."""
    asked = (step for book in reversed(books) for step in book.passes)
    passes = {step.name: step for step in sorted(asked, key=lambda step: not step.alternative)}
    return Rulebook(
        tuple(dict.fromkeys(rule for book in books for rule in book.rules)),
        tuple(passes[name] for name in PASSES if name in passes),
        tuple(dict.fromkeys(warning for book in books for warning in book.warnings)),
        tuple(dict.fromkeys(stated for book in books for stated in book.declarations)),
        reduce(Demands.then, (book.demands for book in books), Demands()),
        in_sequence(map(Rulebook.in_phases, books)) if any(book.phases for book in books) else (),
    )


def as_later_phase(book: Rulebook, name: str) -> Rulebook:
    """For `join`: it then starts when all before it has come to rest."""
    return replace(book, phases=in_sequence([(Phase(), Phase(name)), book.in_phases()]))


def read(
    spec: str | os.PathLike[str], allow_python: bool = True, *, check_imports: bool = True
) -> Rulebook:
    """A shipped pack, a `.rule` file or a folder of them.

    Checking that the imported functions exist runs their files. A command that only looks at the
    rules turns `check_imports` off, and then no Python of theirs runs.
    """
    files, is_shipped = packs.locate(spec)
    checked = shipped_file if is_shipped else _loader(allow_python).file
    books: list[Rulebook] = []
    mistakes: list[Diagnostic] = []
    for path in files:
        try:
            books.append(_book(checked(path), check_imports and not is_shipped))
        except RuleError as error:
            mistakes += error.diagnostics
    if mistakes:
        raise RuleError(list(dict.fromkeys(mistakes)))
    book = join(books)
    # Each cached file has a copy of its own of what it includes.
    firsts = {_place(rule): rule.span for rule in reversed(book.rules)}
    return replace(book, rules=tuple(r for r in book.rules if firsts[_place(r)] is r.span))


def _place(rule: Rule) -> tuple[str, int]:
    return os.path.normpath(rule.span.source.name), rule.span.start


def read_rule_text(text: str, name: str, allow_python: bool) -> Rulebook:
    if not isinstance(text, str):
        raise UsageError(f"rule text is a string, not a {type(text).__name__}")
    return join([_book(_loader(allow_python).text(Source.of(text, name)), check_imports=True)])


def _loader(allow_python: bool) -> Loader:
    from onnx_rules.dsl.loader import Loader  # a run of shipped packs alone needs no parser

    return Loader(allow_python)


def _book(file: RuleFile, check_imports: bool) -> Rulebook:
    """A shipped pack's Python waits until a rule needs it, as it may import onnxscript."""
    mistakes: dict[str, Diagnostic] = {}  # a file that fails to load does so for each name
    for function, span in file.imports if check_imports else ():
        try:
            resolve(function)
        except UsageError as error:
            mistakes.setdefault(str(error), Diagnostic(span, str(error)))
    for span in (span for span, _ in file.passes if span.text not in PASSES):
        mend = nearest(span.text, PASSES) or f"the passes are {', '.join(PASSES)}"
        mistakes[span.text] = Diagnostic(span, f"there is no pass {span.text}", mend)
    if mistakes:
        raise RuleError(list(mistakes.values()))
    passes = (
        replace(
            PASSES[span.text],
            pack=packs.pack_of(span.source.folder) or span.source.name,
            alternative=alternative,
        )
        for span, alternative in file.passes
    )
    warnings = tuple(map(str, file.warnings))
    phases = file.phases if len(file.phases) > 1 else ()
    return Rulebook(file.rules, tuple(passes), warnings, file.declarations, file.demands, phases)
