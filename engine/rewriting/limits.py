"""Bounds on the work of one rule, far above real use, so that a runaway one stops at once."""

LIST_ITEMS = 1_000_000  # with those of the lists inside it
MATCHING_STEPS = 100_000  # nodes and layouts that one pattern may try at one node
# The search for a run among the same siblings is given up once both of these are reached.
RUN_SEARCHES, RUN_CANDIDATES = 8, 5_000
INTEGER_BITS = 4096
EVALUATION_STEPS = 1_000_000  # at one node: 1 for a turn of a comprehension, 50 for a `def` call
NODES_PER_REPLACEMENT = 100_000
FOLD_GROWTH = 65_536  # elements that a computed constant may have beyond twice its inputs'
FOLDED_ELEMENTS = 50_000_000  # that one replacement may compute beyond 50 times those it reads
REBUILDS = 1_000  # times in a row that rules may rewrite their own results
BUILT_PER_NODE = 2_000  # nodes that a whole run may build for each that the model had
WRITTEN_OUT = 500_000  # further nodes, for a run that rewrites loops or recurrent layers
ROUNDS = 200  # turns between rules and passes


class OverLimit(Exception):
    """Becomes an error at the part of the rule that was being evaluated."""


def check_list(items: int) -> None:
    if items > LIST_ITEMS:
        raise OverLimit(f"lists are limited to {LIST_ITEMS:,} items")
