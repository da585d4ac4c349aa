"""`rewrite compare`: do two models agree, and where do they first part?"""

from .comparing import compare_models
from .outcome import Outcome

__all__ = ["Outcome", "compare_models"]
