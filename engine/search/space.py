"""What the search may change, and how it makes an attempt and judges it on all samples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from onnx_rules.dsl.rules import Rule

from ..backends.failures import CannotRun, MissingKernel, NotKnown
from ..backends.runners import ProviderRunner
from ..errors import GoalError, TerminationError
from .attempts import Attempt, Rewrite, Settings
from .oracle import Failure, Oracle
from .samples import Expectation


@dataclass(frozen=True)
class SearchSpace:
    original: ir.Model
    rewrite: Rewrite
    #: Applies only the rules and the goal. It also works on a piece, whose inputs are its own.
    respell: Rewrite
    #: Rules that say a node in another way.
    spellings: Callable[[], Sequence[Rule]]
    #: The simplifications and fusions that run under some settings: for each name, its pack.
    optimizations: Callable[[Settings], Mapping[str, str]]
    opsets: Sequence[int]

    def attempt(self, settings: Settings) -> Attempt | None:
        """None if the rewriting fails. An attempt that is returned may still miss the goal."""
        try:
            return Attempt.of(self.original, settings, self.rewrite)
        except (GoalError, TerminationError):
            return None

    def feasible(self, settings: Settings) -> Attempt | None:
        """The attempt, unless it violates a hard constraint."""
        attempt = self.attempt(settings)
        return None if attempt is None or attempt.misses_goal else attempt

    @property
    def least_change(self) -> Settings:
        """Neither optimizations nor the target file's changes."""
        skipped = frozenset(self.optimizations(Settings()))
        return Settings(skipped=skipped, ignores_target_file=True)


@dataclass(frozen=True)
class Acceptance:
    """The test that a whole model must pass."""

    oracle: Oracle
    samples: Sequence[Expectation]

    def failure_of(
        self, attempt: Attempt, confirms: bool = True
    ) -> tuple[Expectation, Failure] | None:
        """The first sample that it fails on. If there is none, `attempt.passed` is set."""
        answers = []
        for sample in self.samples:
            answer = self.oracle.test_whole(attempt.on(sample.feed), sample.expected, confirms)
            if isinstance(answer, Failure):
                return sample, answer
            answers.append(answer)
        attempt.passed = max(answers, key=lambda answer: answer.deviation)
        return None

    def fault_of_rewrite(self, attempt: Attempt, sample: Expectation) -> str | None:
        """How the attempt goes wrong even on onnxruntime, which clears the back end."""
        if sample.expected is None:
            return None
        case = attempt.on(sample.feed)
        try:
            actual = self.oracle.outputs_on_cpu(case)
        except (NotKnown, MissingKernel):  # the back end may know more than onnxruntime
            return None
        except CannotRun as error:
            if isinstance(self.oracle.runner, ProviderRunner):  # then it is the back end's failure
                return None
            return f"the result does not run on onnxruntime either: {error}"
        how = self.oracle.tolerance.first_difference(case.output_names, sample.expected, actual)
        return how and f"the result differs on onnxruntime too: {how}"
