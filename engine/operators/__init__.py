"""All that is known of one operator, in one record. Start at `record.py`."""

from . import standard
from .record import RECORDS, Operator, Trait, having, record_of

__all__ = ["RECORDS", "Operator", "Trait", "having", "record_of", "standard"]
