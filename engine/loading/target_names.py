"""Opens what `--target` names: a shipped target, a provider, a target file, a runner or a list."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from pathlib import Path

from onnx_rules.dsl.diagnostics import RuleError
from onnx_rules.dsl.source import Source
from onnx_rules.rules import shipped_targets

from ..backends.failures import NotInstalled
from ..backends.operator_lists import read_operator_list
from ..backends.provider_target import ProviderCheck
from ..backends.rejections import Rejections
from ..backends.runners import FileRunner, ProviderRunner, RunnerSettings
from ..backends.runtime import Provider
from ..backends.targets import Listing, Target
from ..errors import UsageError
from .rulebook import Rulebook, read

_PROVIDERS = ("cpu", "cuda", "webgpu")
_NO_SETTINGS = RunnerSettings()
_RULE_SYNTAX = re.compile(r"=>|^\s*(?:accept|reject|fallback|slow|runner|include)\b", re.M)


def open_target(
    spec: str, allow_python: bool = True, settings: RunnerSettings = _NO_SETTINGS
) -> Target:
    """A provider or a shipped target wins over a file of its name, which is then `./name`."""
    target = _open(spec, allow_python, settings)
    if not isinstance(target.runner, FileRunner) and settings != _NO_SETTINGS:
        flag = "--runner-python" if settings.python else "--target-option"
        why = target.notice if target.runner is None else f"{spec} is a provider of onnxruntime"
        raise UsageError(f"{flag} is for a target whose runner runs; {why}")
    return target


def _open(spec: str, allow_python: bool, settings: RunnerSettings) -> Target:
    if spec in _PROVIDERS:
        provider = Provider.open(spec)
        return Target(spec, (ProviderCheck(provider),), runner=ProviderRunner(provider))
    path = Path(spec)
    if versions := shipped_versions(spec):
        return _shipped(versions, settings)
    if not os.path.exists(spec):
        names = ", ".join([*dict.fromkeys(map(_family, shipped_targets())), *_PROVIDERS])
        raise UsageError(f"the target {spec!r} is neither a file nor one of {names}")
    if path.suffix.lower() == ".py":
        return _of_runner(path, allow_python, settings)
    if path.suffix.lower() == ".rule":
        try:
            book = read(path, allow_python)
            return _of_file(path.name, book, f"include {_quoted(path)}", settings)
        except RuleError as error:
            if _RULE_SYNTAX.search(Source.read(path).text):
                raise
            advice = f"if {path} is a list of operators, rename it to {path.with_suffix('.txt')}"
            raise UsageError(f"{error}\n{advice}") from None
    found = read_operator_list(path)
    return Target(path.name, (found,), warnings=tuple(found.warnings), notice=found.summary)


def is_shipped(spec: str) -> bool:
    return spec in _PROVIDERS or bool(shipped_versions(spec))


def _family(name: str) -> str:
    return name.rstrip("0123456789")


def shipped_versions(spec: str) -> list[str]:
    """The shipped targets that a name may stand for, as `opencv` for `opencv4` and `opencv5`."""
    return [name for name in shipped_targets() if spec in (name, _family(name))]


def _shipped(names: list[str], settings: RunnerSettings) -> Target:
    """The one that is installed, or else the newest."""
    books = ((name, read(f"targets/{name}")) for name in reversed(names))
    targets = (_of_file(name, book, f'include "{name}"', settings) for name, book in books)
    newest = next(targets)
    if not read(f"targets/{newest.name}").demands.runner:
        return replace(
            newest, notice=f"judged on paper, and nothing was run: {_title(newest.name)}"
        )
    if newest.runner is None or newest.name == _family(newest.name):
        return newest
    installed = _family(newest.name) + newest.runner.description.version.partition(".")[0]
    for target in (newest, *targets):
        if target.name == installed:
            return replace(target, runner=newest.runner)  # its process has started
    return newest.on_paper(f"version {newest.runner.description.version} is installed")


def _title(name: str) -> str:
    """A shipped target's first line, which names the version that it describes."""
    return Source.read(shipped_targets()[name]).line(1).strip("# .")


def _of_file(name: str, book: Rulebook, heading: str, settings: RunnerSettings) -> Target:
    demands = book.demands
    if not demands:
        raise UsageError(f"{name} has no `accept`, `reject` or `runner` line; rules go to -r")
    target = Target(name, (), book.rules, demands.opsets, heading=heading, warnings=book.warnings)
    moves = tuple((opsets, Rejections(name, rules)) for opsets, rules in demands.moves)
    target = replace(target, moves=moves, folds_constants=demands.folds_constants)
    if (listed := demands.operators) is not None:
        target = replace(target, checks=(Listing(name, listed, demands.fallback_domains),))
    rejections = tuple(rule for rule in demands.rejections if not rule.assumptions)
    target = target.rejecting(rejections).rejecting(demands.fallbacks, falls_back=True)
    if limits := [rule for rule in demands.rejections if rule.assumptions]:
        target = replace(target, range_limits=Rejections(name, limits))
    if demands.slow:
        target = replace(target, slow=Rejections(name, demands.slow))
    if demands.runner is None:
        return replace(target, notice=f"nothing was run: {name} has no runner")
    runner = FileRunner(name, demands.runner, settings)
    try:
        warnings = runner.description.warnings
    except NotInstalled as error:
        if not _is_shipped_runner(demands.runner):
            raise UsageError(
                f"{demands.runner} fails to load: {error}; install that module or correct the "
                f"import, or remove the `runner` line to let {name} alone decide"
            ) from None
        where = f" in {settings.python}" if settings.python else ""
        return target.on_paper(f"its back end is not installed{where} ({error})")
    return replace(target, runner=runner, is_advisory=True, warnings=target.warnings + warnings)


def _is_shipped_runner(path: Path) -> bool:
    """Only there is a missing module known to be an absent back end, and not a mistyped name."""
    return path.resolve().parent in {file.resolve().parent for file in shipped_targets().values()}


def _of_runner(path: Path, allow_python: bool, settings: RunnerSettings) -> Target:
    if not allow_python:
        raise UsageError(f"the target {path} would run Python code, which --no-python forbids")
    runner = FileRunner(path.name, path, settings)
    try:
        warnings = runner.description.warnings
    except NotInstalled as error:
        raise UsageError(f"{path} fails to load: {error}") from None
    heading = f"runner {_quoted(path)}"
    return Target(path.name, runner=runner, is_advisory=True, heading=heading, warnings=warnings)


def _quoted(path: Path) -> str:
    return json.dumps(os.path.abspath(path), ensure_ascii=False)
