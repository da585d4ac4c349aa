"""The stage of `--verify`."""

from ..errors import VerificationError
from . import wording
from .evidence import InterfaceCompared, ResultVerified
from .job import Job


def verify(job: Job) -> ResultVerified:
    """Only a tolerance allows for float16's rounding. Without one, the float model is compared."""
    assert job.verifier is not None
    if job.options.tolerance is not None:
        job.float_model = None
    try:
        verified = job.verifier.finish(job.float_model or job.model, job.verified_report())
    except VerificationError as error:
        if assumption := job.report.assumptions.get(wording.INT32):
            raise VerificationError(f"{error}. --int32 {assumption}") from error
        raise
    return ResultVerified(verified, job.found(InterfaceCompared), job.float_model is not None)
