"""Small pieces of English that many messages share."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    """As in "1 node" and "3 nodes"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(names: Iterable[object], most: int = 3) -> str:
    """As in "a, b, c and 4 more"."""
    every = list(map(str, names))
    first = ", ".join(every[:most])
    return f"{first} and {len(every) - most} more" if len(every) > most else first
