"""From a rule to its verdict: search each member for a counterexample, shrink it, and report."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from onnx_rules.dsl.rules import Rule

from ..backends.runtime import Provider
from ..harness.arrays import Array
from ..harness.kernels import type_name
from .coverage import gaps
from .evidence import counterexample
from .providers import ProviderRun
from .search import CaseSearch
from .shrink import shrink
from .trial import Trial, TrialResult
from .verdict import Exhausted, Proof, Verdict

_EFFORT = 32_000  # for a rule, in runs of a kernel; a count, so that a busy machine changes nothing
_LEAST_EFFORT = 5000  # for a member of a family


class NoProof(Exception):
    """Why a prover has none for the rule of this search. `outcome` is a counterexample, if any."""

    def __init__(self, search: CaseSearch, reason: str, outcome: TrialResult | None = None) -> None:
        super().__init__(reason)
        self.search, self.outcome = search, outcome


#: It gets the tests of each member of a rule that has passed them, and may raise `NoProof`.
Prover = Callable[[Sequence[CaseSearch]], Proof]


def families(rules: Iterable[Rule]) -> list[list[Rule]]:
    """The members of each rule, in order."""
    found: dict[object, list[Rule]] = {}
    for rule in rules:
        found.setdefault(rule.span, []).append(rule)
    return list(found.values())


def check(
    family: Sequence[Rule], provider: str = "cpu", share: float = 1.0, prover: Prover | None = None
) -> Verdict:
    """One verdict for a rule and all its members, after that share of the usual search."""
    device = Provider.open(provider)
    verdict = partial(Verdict, rule=family[0].name, provider=device.name, device=device.device)
    searches = []
    for rule in family:
        searches.append(search := searched(rule, len(family), share))
        if search.refuted:
            return _refutation(verdict, search, search.refuted)
    if reason := next(filter(None, map(_why_unchecked, searches)), ""):
        return verdict(verdict="unchecked", reason=reason)
    try:
        verdict = partial(verdict, proof=prover(searches) if prover else None)
    except NoProof as failure:
        if failure.outcome:
            return _refutation(verdict, failure.search, failure.outcome)
        verdict = partial(verdict, unproved=_about(failure.search, str(failure)))
    cases = [outcome for search in searches for outcome in search.passed]
    there = ProviderRun(device)
    for search in searches if device.name != "cpu" else ():
        there.add(search.trial, search.passed, len(family))
    return verdict(
        verdict="passed",
        cases=len(cases),
        types=sorted({name for search in searches for name in _types(search)}),
        opsets=sorted({n for case in cases if case.case for n in (case.case.opset, case.opset)}),
        provider_cases=len(cases) if device.name == "cpu" else there.cases,
        elsewhere=sorted(there.elsewhere),
        notes=[*_notes(searches), *there.notes],
        exhausted=_exhausted(searches),
        unreached=gaps([(search.trial.coverage, search.corpus.reaching) for search in searches]),
    )


def _refutation(verdict: Callable[..., Verdict], search: CaseSearch, found: TrialResult) -> Verdict:
    outcome = shrink(search.trial, found)
    assert outcome.fault
    moved = f"on a move to opset {outcome.moved_to}, " if outcome.moved_to else ""
    return verdict(
        verdict="error" if outcome.fault.is_error else "refuted",
        reason=_about(search, moved + outcome.fault.reason),
        counterexample=counterexample(outcome, search.trial.kernels),
        notes=_stand_ins([search]),
    )


def searched(rule: Rule, members: int, share: float = 1.0) -> CaseSearch:
    """If the runtime loads no original, onnx's reference implementation stands in for it."""
    effort = int(share * max(_EFFORT // members, _LEAST_EFFORT))
    search = CaseSearch(Trial(rule), effort, exhausts=share >= 1)
    search.run()
    if not (search.passed or search.refuted) and search.trial.refused:
        search = CaseSearch(Trial(rule, set(search.trial.refused)), effort, exhausts=share >= 1)
        search.run()
    return search


def _stand_ins(searches: Sequence[CaseSearch]) -> list[str]:
    names = ", ".join(
        sorted({name for search in searches for name in search.trial.kernels.lacking})
    )
    note = f"onnxruntime cannot load {names} here, so onnx's reference implementation computed it"
    return [note] if names else []


def _exhausted(searches: Sequence[CaseSearch]) -> list[Exhausted]:
    """What holds for every member is said once."""
    first, *others = each = [search.exhausted for search in searches]
    common = [claim for claim in first if all(claim in claims for claims in others)]
    return common + [
        replace(claim, member=search.trial.member)
        for search, claims in zip(searches, each, strict=True)
        for claim in claims
        if claim not in common
    ]


def _about(search: CaseSearch, text: str) -> str:
    return f"for {search.trial.member}, {text}" if search.trial.member else text


def _why_unchecked(search: CaseSearch) -> str:
    if search.unusable_example:
        return _about(search, search.unusable_example)
    if search.passed:
        return ""
    hint = "Add an `example` that onnxruntime can run"
    if any(not s.has_schema and not s.means for s in search.trial.hints.signatures):
        hint += ", or give its `op` a `means`"
    return _about(search, f"no case could be compared: {search.obstacle.rstrip('.')}. {hint}")


def _types(search: CaseSearch) -> set[str]:
    return {type_name(a.dtype) for outcome in search.passed for a in _data(outcome)}


def _data(outcome: TrialResult) -> list[Array]:
    """The inputs, without those that are only shapes and axes; else the constants."""
    assert outcome.case and outcome.plans
    inputs = [leaf.sample for leaf in outcome.case.inputs if not leaf.fixed]
    return inputs or list(outcome.plans[0].constants.values())[:1]


def _notes(searches: Sequence[CaseSearch]) -> list[str]:
    notes = _stand_ins(searches)
    if faulty_kernels := sorted(
        {kernel for search in searches for kernel in search.trial.judge.faulty_kernels}
    ):
        notes.append(
            "a kernel's fault, not the rule's: onnxruntime and onnx's reference implementation "
            f"disagree on some inputs of {', '.join(faulty_kernels)}"
        )
    return notes
