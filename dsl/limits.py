"""Bounds on rule files, far above real use, so that a runaway one is refused at once."""

FILE_BYTES = 2_000_000
TABLE_BYTES = 100_000_000
NESTING = 100  # of an expression, and of includes
ERRORS = 200  # reported for one file
FAMILY_MEMBERS = 2_000
RULE_TERMS = 50_000  # in one rule, once its `def`s are written out
EXPANDED_TERMS = 500_000  # in one file, once families and `def`s are written out
