"""Small pieces of English that several texts need."""

from collections.abc import Iterable


def listing(items: Iterable[str]) -> str:
    """Join items as in `a, b and c`. None give an empty text."""
    *first, last = list(items) or [""]
    return f"{', '.join(first)} and {last}" if first else last
