"""A job from end to end: load the rules once, then reshape, rewrite and verify each model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from .driver import Program
from .job import Job
from .report import Report
from .ruleset import RuleSet, check_names, join, load, parse_named, select


class Pipeline:
    def __init__(self, job: Job, rule_sets: Sequence[RuleSet] | None = None) -> None:
        """`rule_sets` stand in for the job's packs, paths and texts."""
        self.job = job
        if rule_sets is None:
            rule_sets = [load(spec, allow_python=job.allow_python) for spec in job.rules]
            for number, text in enumerate(job.texts, 1):
                name = "-e" if len(job.texts) == 1 else f"-e{number}"
                rule_sets.append(parse_named(text, name, job.allow_python))
        if not rule_sets and not job.has_goal:
            rule_sets = [load("simplify")]
        offered = join(rule_sets)
        check_names([*job.only, *job.skip], offered)
        self.rules = select(offered, job.only, job.skip)
        self.warnings = list(offered.warnings)
        self._program = Program(self.rules._rules, self.rules._passes, None, job.keep_functions)

    def run(self, model: ir.Model, inputs: Mapping[str, np.ndarray] | None = None) -> Report:
        """Rewrite in place. An error means that nothing should be written."""
        job = self.job
        verifier = None
        if job.verify:
            from .verify import Verifier

            verifier = Verifier(model, job.provider, job.inputs if inputs is None else inputs)
        report = self._program.run(model, verifier)
        if verifier:
            report.verification = verifier.finish(model, report)
        return report
