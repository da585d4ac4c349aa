"""Bounds on the work of one rule, far above real use, so that a runaway one stops at once."""

LIST_ITEMS = 1_000_000
INTEGER_BITS = 4096
EVALUATION_STEPS = 1_000_000  # at one node: 1 for a turn of a comprehension, 50 for a `def` call
NODES_PER_REPLACEMENT = 100_000
FOLD_GROWTH = 65_536  # elements that a computed constant may have beyond twice its inputs'
REBUILDS = 1_000  # times in a row that rules may rewrite their own results
BUILT_PER_NODE = 2_000  # nodes that a whole run may build for each that the model had
ROUNDS = 200  # turns between rules and passes


class OverLimit(Exception):
    """Becomes an error at the part of the rule that was being evaluated."""
