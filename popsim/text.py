"""Text formatting shared by error messages, notes and reports."""

from collections.abc import Iterable
from difflib import SequenceMatcher


def format_list(items: Iterable[object], *, max_count: int = 30, similar_to: str = "") -> str:
    """Join `items` with commas, truncated to `max_count`. Return "none" if there are none.

    A truncated list shows the items most similar to `similar_to`, or else the first ones.

    Examples
    --------
    >>> from popstudy.popsim.text import format_list
    >>> format_list("abcde", max_count=2)
    'a, b and 3 more'
    """
    texts = [str(item) for item in items]
    if len(texts) <= max_count:
        return ", ".join(texts) or "none"
    if similar_to:
        texts.sort(key=lambda text: -SequenceMatcher(None, similar_to, text).ratio())
    return f"{', '.join(texts[:max_count])} and {len(texts) - max_count:,} more"
