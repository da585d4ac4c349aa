"""A pytest plug-in that makes a test of each rule in a `.rule` file.

pytest imports it in every run, so it imports the checker only when it meets such a file.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..errors import RewriteError

if TYPE_CHECKING:
    from onnx_rules.dsl.rules import Rule

    from ..checking.checker import Prover


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("onnx-rules")
    group.addoption(
        "--prove", action="store_true", help="also try to prove each rule that passes, with z3"
    )
    group.addoption(
        "--provider",
        default="cpu",
        metavar="NAME",
        help="the onnxruntime provider that rules are checked on (default: cpu)",
    )


def pytest_report_header(config: pytest.Config) -> str | None:
    """Name the device, and stop at once if the provider does not work."""
    if (name := config.getoption("provider")) == "cpu":
        return None
    return f"onnx-rules: provider {name} on {_device(name)}"


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> RuleFileCollector | None:
    return (
        RuleFileCollector.from_parent(parent, path=file_path)
        if file_path.suffix == ".rule"
        else None
    )


class RuleFileCollector(pytest.File):
    def collect(self) -> Iterator[RuleTest]:
        from ..checking.checker import families
        from ..loading.rulebook import read

        try:
            rules = read(self.path).rules
        except RewriteError as error:
            raise self.CollectError(str(error)) from None
        for family in families(rules):
            # An included rule is a test of its own file.
            path = family[0].span.source.path
            if path and path.samefile(self.path):
                yield RuleTest.from_parent(self, name=family[0].name, family=family)


class RuleTest(pytest.Item):
    def __init__(self, *, family: Sequence[Rule], **others: Any) -> None:
        super().__init__(**others)
        self._family = family

    def runtest(self) -> None:
        from ..checking.checker import check

        try:
            prover = _prover() if self.config.getoption("prove") else None
            verdict = check(self._family, self.config.getoption("provider"), prover=prover)
        except RewriteError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if verdict.verdict != "passed":
            pytest.fail(str(verdict), pytrace=False)
        self.add_report_section("call", "verdict", str(verdict))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._family[0].span.line - 1, f"rule {self.name}"


def _prover() -> Prover:
    from ..proving.prover import prove

    return prove


def _device(name: str) -> str:
    from ..backends.runtime import Provider

    try:
        return Provider.open(name).device
    except RewriteError as error:
        raise pytest.UsageError(str(error)) from None
