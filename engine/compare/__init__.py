"""`rewrite compare`: do two models agree, and where do they first part?"""

from .comparing import compare_models
from .outcome import ComparisonResult

__all__ = ["ComparisonResult", "compare_models"]
