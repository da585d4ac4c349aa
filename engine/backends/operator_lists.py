"""Reads a list of supported operators, as a user writes one or a vendor publishes it."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import onnx_ir as ir

from onnx_rules.dsl.diagnostics import nearest, printable
from onnx_rules.dsl.signatures import operator_names
from onnx_rules.dsl.source import Source

from ..errors import UsageError
from ..graph.body import Body
from ..phrases import counted
from ..rewriting.objection import Objection
from .lists.documents import Passage, Table, outline
from .lists.entries import Entry, Part, some
from .lists.lines import read_lines
from .lists.prose import read_prose
from .lists.tables import read_table
from .lists.words import Operator, is_known, is_standard, operator

_HAS_TABLES = re.compile(r"^(?![ \t]*#).*(\||<table\b)", re.M | re.I)
_HAS_MARKUP = re.compile(r"^(#+|[-*+]) |<(ul|ol|p)>", re.M)
_OTHER_FRAMEWORK = re.compile(
    r"(?i)(?!.*(onnx|export))[\d. ]*(supported )?"
    r"(pytorch|torch|caffe2?|tensorflow|tf|tflite|darknet|keras|paddle(paddle)?|mxnet|nnef)\b"
)
_WITH_DIMENSIONS = re.compile(r"(\w+)([123])[dD]")
_MOST_HINTS = 300  # unknown names that are looked up, as each takes a millisecond


@dataclass
class OperatorList:
    name: str
    operators: set[Operator] = field(default_factory=set)
    #: Of the operators that are listed for some opsets only, or as `MaxPool1d` and `MaxPool2d`.
    opsets: dict[Operator, list[range]] = field(default_factory=dict)
    dimensions: dict[Operator, set[int]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    summary: str = ""

    def has(self, domain: str, name: str) -> bool:
        return (domain, name) in self.operators or (None, name) in self.operators

    def objection(self, node: ir.Node, body: Body) -> Objection | None:
        key = node.domain, node.op_type
        if not self.has(*key):
            return Objection(f"{self.name} does not list it")
        opset = body.opsets.get(node.domain, 1)
        if key in self.opsets and not any(opset in listed for listed in self.opsets[key]):
            return Objection(f"{self.name} does not list it for opset {opset}")
        if key in self.dimensions and node.inputs and node.inputs[0] is not None:
            shape = body.facts.shape(node.inputs[0])
            if shape is not None and len(shape) - 2 not in self.dimensions[key]:
                return Objection(f"{self.name} does not list it in {len(shape) - 2}-D")
        return None


def read_operator_list(path: Path) -> OperatorList:
    found = OperatorList(path.name)
    parts = _of_onnx(_parts(path, Source.read(path).text))
    _enter(found, parts)
    _warn_of_rivals(parts)
    found.warnings = [warning for part in parts for warning in part.warnings]
    if not any(domain is not None for domain, _ in found.operators):
        mend = "give names by line or comma, or a Markdown table"
        raise UsageError(f"{path}: this lists no supported ONNX operator; {mend}")
    found.summary = _summary(found, parts)
    return found


def _parts(path: Path, text: str) -> list[Part]:
    if _HAS_TABLES.search(text):
        return _of_page(path, text)
    try:
        return read_lines(path, text)
    except UsageError:
        is_page = path.suffix.lower() in (".md", ".html") or _HAS_MARKUP.search(text)
        if is_page and _count(parts := _of_page(path, text)):
            return parts
        raise


def _of_page(path: Path, text: str) -> list[Part]:
    """Paragraphs and bullets count only where no table is about operators."""
    blocks = outline(text)
    tables = [p for block in blocks if isinstance(block, Table) for p in read_table(path, block)]
    passages = [block for block in blocks if isinstance(block, Passage)]
    prose = [part for part in read_prose(path, passages) if not part.is_incidental]
    if _count(prose) > _count(tables) and not _count([p for p in tables if not p.is_incidental]):
        return [*prose, *(part for part in tables if not part.is_incidental)]
    listed = {operator(e.name): e.supported for part in tables for e in part.entries}
    for part in _of_onnx(prose) if tables else ():
        unread = [e for e in part.entries if listed.get(operator(e.name), False) != e.supported]
        if unread := [entry for entry in unread if is_known(entry.name)]:
            names = some([entry.name for entry in unread])
            tables[0].warn(unread[0].line, f"only the tables count, not what this says of {names}")
    return tables


def _count(parts: list[Part]) -> int:
    return sum(entry.supported and is_known(entry.name) for part in parts for entry in part.entries)


def _of_onnx(parts: list[Part]) -> list[Part]:
    """Without the sections on other frameworks, if there is one on ONNX."""
    frameworks = [_framework_heading(part) for part in parts]
    ours = [p for p, title in zip(parts, frameworks, strict=True) if "onnx" in title.lower()]
    if not _count(ours):
        return parts
    kept = []
    skipped: dict[str, int] = {}  # the first line, by heading
    for part, title in zip(parts, frameworks, strict=True):
        if not _OTHER_FRAMEWORK.match(title):
            kept.append(part)
        elif part.entries:
            skipped.setdefault(repr(title), part.entries[0].line)
    if skipped:
        ours[0].warn(min(skipped.values()), f"not read, as not about ONNX: {some(list(skipped))}")
    return kept


def _framework_heading(part: Part) -> str:
    titles = reversed(part.place.headings)
    return next((t for t in titles if "onnx" in t.lower() or _OTHER_FRAMEWORK.match(t)), "")


def _enter(found: OperatorList, parts: list[Part]) -> None:
    entries = [(part, e, key) for part in parts for e in part.entries if (key := operator(e.name))]
    named = {key for _, _, key in entries}
    stems = Counter(m[1] for _, name in named if (m := _WITH_DIMENSIONS.fullmatch(name)))
    opsets: dict[Operator, list[tuple[range, ...]]] = defaultdict(list)
    hints = _MOST_HINTS
    for part, entry, key in (item for item in entries if item[1].supported):
        found.operators.add(key)
        opsets[key].append(entry.opsets)
        if key[0] is not None or (
            part.is_table and _enter_variant(found, part, entry, named, stems)
        ):
            continue
        if (hints := hints - 1) >= 0 and (hint := nearest(entry.name, operator_names())):
            part.warn(entry.line, f"onnx has no {entry.name}; {hint}")
    found.opsets = {
        key: [r for rs in each for r in rs] for key, each in opsets.items() if all(each)
    }
    both = [(p, e) for p, e, key in entries if not e.supported and key in found.operators]
    if both:
        names = some([entry.name for _, entry in both])
        both[0][0].warn(both[0][1].line, f"listed as supported elsewhere, which counts: {names}")


def _enter_variant(
    found: OperatorList, part: Part, entry: Entry, named: set[Operator], stems: Counter[str]
) -> bool:
    """A link, or a sibling, shows that `Conv2d` is meant as Conv, and `ReduceL` as L1 and L2."""
    if spatial := _WITH_DIMENSIONS.fullmatch(entry.name):
        is_meant = entry.is_linked or stems[spatial[1]] > 1
        meant = [operator(spatial[1])] if is_meant else []
    else:
        meant = [operator(f"{entry.name}{digit}") for digit in "12"] if entry.is_linked else []
    keys = [key for key in meant if key and is_standard(key) and key not in named]
    if new := [key[1] for key in keys if key not in found.operators]:
        limit = ", in the dimensions that are listed" if spatial else ""
        part.warn(entry.line, f"{entry.name} is read as {' and '.join(new)}{limit}")
    for key in keys:
        found.operators.discard((None, entry.name))
        found.operators.add(key)
        if spatial:
            found.dimensions.setdefault(key, set()).add(int(spatial[2]))
    return bool(keys)


def _warn_of_rivals(parts: list[Part]) -> None:
    """Tables that name much the same operators may be those of different devices."""
    tables = [(p, {e.name for e in p.entries if e.supported}) for p in parts if p.is_table]
    for (_, first), (part, second) in pairwise(tables):
        if first != second and len(first & second) * 2 > max(len(first), len(second)):
            mend = "if they are for different devices, keep one"
            part.warn(part.entries[0].line, f"this table and the one before it both count; {mend}")


def _summary(found: OperatorList, parts: list[Part]) -> str:
    standard = sum(map(is_standard, found.operators))
    others = len(found.operators) - standard
    text = f"read {counted(standard, 'operator')} of ONNX"
    if others:
        text += f" and {counted(others, 'other name')}"
    columns = some([repr(part.column) for part in parts if part.column])
    text += f" as supported from {found.name}"
    return printable(f"{text}, by the column {columns}" if columns else text)
