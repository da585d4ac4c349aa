"""The stage of `--verify`."""

from .evidence import InterfaceCompared, ResultVerified
from .job import Job


def verify(job: Job) -> ResultVerified:
    """Only a tolerance allows for float16's rounding. Without one, the float model is compared."""
    assert job.verifier is not None
    if job.options.tolerance is not None:
        job.float_model = None
    verified = job.verifier.finish(job.float_model or job.model, job.verified_report(), job.widened)
    return ResultVerified(verified, job.found(InterfaceCompared), job.float_model is not None)
