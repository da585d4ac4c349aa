"""Finds rule files: the shipped packs, and a user's files and folders."""

import os
from functools import cache
from pathlib import Path
from typing import TypeGuard

from onnx_rules.dsl.diagnostics import nearest
from onnx_rules.rules import ROOT

from ..errors import UsageError


@cache
def _packs() -> dict[str, Path]:
    packs = {}
    for path in rule_files(ROOT):
        packs[path.relative_to(ROOT).with_suffix("").as_posix()] = path
        if path.parent != ROOT:
            packs[path.parent.relative_to(ROOT).as_posix()] = path.parent
    return packs


def pack_names() -> list[str]:
    return sorted(_packs())


def pack_of(path: Path | None) -> str | None:
    """The pack that a shipped rule file is; for one that is only included, that of its folder."""
    path = path and Path(os.path.normpath(path))
    if path and path.name.startswith("_"):
        path = path.parent
    return next((name for name, own in _packs().items() if own == path), None)


def rule_files(folder: Path) -> list[Path]:
    """In order of name. Files that start with `_` or `.` are only there to be included."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() == ".rule")
    listed = (p for p in found if not any(part[0] in "_." for part in p.relative_to(folder).parts))
    return sorted((path for path in listed if path.is_file()), key=lambda path: path.parts)


def is_pack(spec: str | os.PathLike[str]) -> bool:
    """A pack wins over a path of the same name, which is then written as `./name`."""
    return isinstance(spec, str) and spec in _packs()


def is_rule_text(given: object) -> TypeGuard[str]:
    """For an option that takes either rules or their name."""
    return isinstance(given, str) and "=>" in given and not os.path.exists(given)


def locate(spec: str | os.PathLike[str]) -> tuple[list[Path], bool]:
    """The files that a pack or a path stands for, and whether they are shipped."""
    pack = _packs()[str(spec)] if is_pack(spec) else None
    path = pack or Path(spec)
    if os.path.isdir(path) and os.fspath(spec):
        files = rule_files(path)
        if not files:
            raise UsageError(f"{path}: there is no .rule file in this folder")
        return files, pack is not None
    if os.path.isfile(path):
        return [path], pack is not None
    name = os.fspath(spec)
    hint = nearest(name, _packs()) or "`rewrite list` shows the packs"
    if "=>" in name:
        hint = "give rule text to -e, or to onnx_rules.parse"
    raise UsageError(f"{name!r} is neither a pack nor a rule file; {hint}")
