"""Checks the lines that make a rule file a target, such as `accept` and `reject`."""

import os
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from onnx_rules.rules import ROOT

from . import syntax as s
from .diagnostics import mistake
from .rule_checker import check_rule
from .rules import Demands, Rule
from .scope import FileScope, Findings
from .signatures import Signature


def check_demands(
    items: Sequence[s.Item], file: FileScope, findings: Findings, allow_python: bool
) -> Demands:
    for kind, what in ((s.OpsetRange, "the range of opsets"), (s.Runner, "the runner")):
        for again in [item for item in items if isinstance(item, kind)][1:]:
            findings.add(mistake(again.span, f"{what} is given twice", "remove one"))
    parts = []
    for item in items:
        with findings.collecting():
            match item:
                case s.Acceptance(operators=(only,)) if only.name == "constants":
                    parts.append(Demands(folds_constants=True))
                case s.Acceptance():
                    parts.append(Demands(operators=_operators(item, file, findings)))
                case s.OpsetRange():
                    parts.append(Demands(opsets=_opsets(item)))
                case s.OpsetMove():
                    move = _opsets(item.opsets), _rejections(item.needing, file, findings)
                    parts.append(Demands(moves=(move,)))
                case s.FallbackDomains():
                    parts.append(Demands(fallback_domains=_domains(item)))
                case s.Rejection(keyword="slow"):
                    parts.append(Demands(slow=_rejections(item, file, findings)))
                case s.Rejection(keyword="fallback"):
                    parts.append(Demands(fallbacks=_rejections(item, file, findings)))
                case s.Rejection():
                    parts.append(Demands(rejections=_rejections(item, file, findings)))
                case s.Runner():
                    parts.append(Demands(runner=_runner(item, allow_python)))
    return reduce(Demands.then, parts, Demands())


def _operators(
    item: s.Acceptance, file: FileScope, findings: Findings
) -> frozenset[tuple[str, str]]:
    found = set()
    for name in item.operators:
        with findings.collecting():
            operator = file.callee(name)
            if not isinstance(operator, Signature):
                raise mistake(name.span, f"{name.name} is no operator", "list operators alone")
            if name.version is not None:
                mend = "write `accept opset A to B`, or `reject Op when opset > N`"
                raise mistake(name.span, "`accept` takes no version of an operator", mend)
            found.add((operator.domain, operator.name))
    return frozenset(found)


def _opsets(item: s.OpsetRange) -> range:
    if not 0 < item.first <= item.last:
        raise mistake(item.span, "this range holds no opset", "write accept opset 9 to 20")
    return range(item.first, item.last + 1)


def _domains(item: s.FallbackDomains) -> frozenset[str]:
    return frozenset("" if name.value == "ai.onnx" else name.value for name in item.domains)


def _rejections(item: s.Rejection, file: FileScope, findings: Findings) -> tuple[Rule, ...]:
    keywords = ("when", "assumes") if item.keyword == "reject" else ("when",)
    for clause in item.clauses:
        is_guard = isinstance(clause, s.Condition) and clause.keyword in keywords
        if not (is_guard or isinstance(clause, s.Where | s.Family)):
            mend = "it takes `when`, `where` and `for`"
            raise mistake(clause.span, f"this clause means nothing to a `{item.keyword}`", mend)
    found: list[Rule] = []
    for pattern in item.patterns:
        query = s.Rule(item.span, None, pattern, None, item.clauses, item.doc)
        found += check_rule(query, file, findings, lenient=True)
    return tuple(found)


def _runner(item: s.Runner, allow_python: bool) -> Path:
    path = Path(os.path.abspath(item.span.source.folder / item.path.value))
    if not (allow_python or path.resolve().is_relative_to(ROOT.resolve())):
        message = "this runner would run Python code, which --no-python forbids"
        raise mistake(item.span, message, "drop the flag if you trust the file")
    if not os.path.isfile(path):
        raise mistake(item.path.span, f"there is no file {path}", "paths start at the rule file")
    return path
