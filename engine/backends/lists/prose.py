"""Reads the operators that a page names in paragraphs and bulleted lists."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from .documents import Passage
from .entries import Entry, Part, some
from .words import DOUBTFUL, LACKING, MARK, answer, is_known, operator, undecorated

_NEGATION = re.compile(
    r"(?i)\b(not|cannot|un(supported|implemented)|except|missing|lacks?|planned|todo|roadmap)\b"
    r"|n['\u2019]?t (\w+ )?(support|implement)"
)
_AFFIRMATION = re.compile(r"(?i)\b(support|implement)")
_SENTENCE_END = re.compile(r"(?<=\.)\s+|(?<=:)\s*\n|\n(?=[^\n,:]{1,60}:\s)")
_SEPARATOR = re.compile(r"(?:[,;/\s]|\band\b|\bor\b)+")
_NAME = r"(?:[a-z][\w.]{0,40}[.:]:?)?[A-Z]\w*"
_RUN = re.compile(rf"\b{_NAME}(?:(?:,\s*|,?\s+(?:and|or)\s+){_NAME})+")
_REMARK = re.compile(r"\(([^()]*)\)")
_ITEM_REMARK = re.compile(r":\s| [-\u2013\u2014] ")
_CHECKBOX = re.compile(r"\[([ xX])\]")
_FEWEST = 3  # operators in a row, from which a sentence lists them and does not just mention some


def read_prose(path: Path, passages: list[Passage]) -> Iterator[Part]:
    for (place, is_item), group in groupby(passages, lambda p: (p.place, p.is_item)):
        part, members = Part(path, place), list(group)
        denied = place.denies or bool(_NEGATION.search(place.lead))
        found = [list((_item if is_item else _paragraph)(part, p, denied)) for p in members]
        for passage, entries in zip(members, found, strict=True):
            part.entries += entries
            _warn_of_rest(part, passage, entries, is_among_entries=is_item and any(found))
        known = sum(is_known(entry.name) for entry in part.entries)
        part.is_incidental = is_item and known * 2 < len(members)
        yield part


def _item(part: Part, passage: Passage, denied: bool) -> Iterator[Entry]:
    """`[x] Conv: 2-D only`, or a paragraph such as `Pooling: MaxPool, LpPool`."""
    text = passage.text
    if box := _CHECKBOX.match(text):
        text, denied = text[box.end() :], box[1] == " "
    if len(marks := [mark[0] for mark in MARK.finditer(text)]) == 1:
        text, denied = MARK.sub("", text), not answer(marks[0])
    head, remark = [*_ITEM_REMARK.split(undecorated(text).lstrip(": "), 1), ""][:2]
    names = _only_names(head) or ([head] if re.fullmatch(r"[A-Z]\w+[A-Z]\w*", head) else [])
    if not names or _only_names(remark):
        yield from _paragraph(part, passage._replace(text=text), denied)
        return
    for said in (remark.strip(), *_REMARK.findall(head)):
        if LACKING.fullmatch(said) or said.lower() in ("no", "n"):
            denied = True
        elif DOUBTFUL.match(said) and not denied:
            part.warn(passage.line, f"{some(names)} counts as supported, despite {said[:40]!r}")
    yield from (Entry(passage.line, name, not denied) for name in names)


def _paragraph(part: Part, passage: Passage, denied: bool) -> Iterator[Entry]:
    for sentence in _SENTENCE_END.split(undecorated(passage.text)):
        lead, _, rest = sentence.rpartition(": ")
        if sentence.endswith(":"):
            denied = _denies(sentence, denied)
        elif names := _only_names(rest):
            doubted = _doubted(rest)
            for name in names:
                yield Entry(passage.line, name, not _denies(lead, denied) and name not in doubted)
        elif _AFFIRMATION.search(sentence):
            yield from _runs(passage.line, sentence, denied)


def _runs(line: int, sentence: str, denied: bool) -> Iterator[Entry]:
    """As in "It supports A, B and C, but not D or E"."""
    doubted, sentence = _doubted(sentence), _REMARK.sub("", sentence).replace(" ,", ",")
    runs = [run for run in _RUN.finditer(sentence) if _only_names(run[0])]
    for index, run in enumerate(runs):
        before = sentence[runs[index - 1].end() if index else 0 : run.start()]
        after = sentence[run.end() :] if run is runs[-1] else ""
        denied = _denies(before + re.split(r"\b(?:but|except)\b|[,;]", after)[0], denied)
        if len(names := _only_names(run[0])) >= _FEWEST or denied:
            yield from (Entry(line, name, not denied and name not in doubted) for name in names)


def _denies(words: str, otherwise: bool) -> bool:
    return bool(_NEGATION.search(words)) or (otherwise and not _AFFIRMATION.search(words))


def _doubted(text: str) -> set[str]:
    """The names with a remark such as "(planned)", or with a cross behind them."""
    remarked = re.findall(r"\b(\w+) ?(?:\(([^()]*)\)|([^\w\s,;]))", text)
    return {name for name, remark, mark in remarked if DOUBTFUL.match(remark or mark)}


def _only_names(text: str) -> list[str]:
    """None unless the text is nothing but names, of which most are known."""
    bare = MARK.sub("", _REMARK.sub("", text)).strip().removesuffix(".")
    words = [word for word in _SEPARATOR.split(bare) if word]
    is_spaced = re.search(r"\w +\w", re.sub(r" (and|or) ", ",", bare))
    are_names = all(operator(w) and not (is_spaced and w.islower()) for w in words)
    known = sum(map(is_known, words))
    return words if are_names and known * 2 >= len(words) + bool(is_spaced) else []


def _warn_of_rest(part: Part, passage: Passage, read: list[Entry], is_among_entries: bool) -> None:
    taken = {entry.name for entry in read}
    words = re.findall(r"\b[A-Z]\w+", _REMARK.sub("", passage.text))
    left = [word for word in dict.fromkeys(words) if is_known(word) and word not in taken]
    if len(left) >= _FEWEST or (left and is_among_entries and not read):
        part.warn(passage.line, f"this text names {some(left)}, but is not read as a list")
