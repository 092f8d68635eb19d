"""Print measured rates as the rows of a Markdown table."""

from collections.abc import Iterable

import numpy as np


def format_percent(events: Iterable[bool]) -> str:
    """Format the rate of `events` as a percentage, with its Monte Carlo error."""
    flags = np.fromiter(events, bool)
    rate = flags.mean()
    return f"{100 * rate:.1f} ± {100 * np.sqrt(rate * (1 - rate) / len(flags)):.1f}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
