"""The timing function and the result type that all benchmarks share."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The cost of the same work on both sides. Lower is better."""

    work: str
    peer: str
    ours: float
    theirs: float
    unit: str = "CPU s"
    agreement: str  # the measured evidence that both sides gave the same answer
    agrees: bool


class MissingPeerError(Exception):
    """The peer is not installed. The message gives the install command."""


def measure_cpu_seconds[Result](
    work: Callable[[], Result], *, repeats: int = 3
) -> tuple[float, Result]:
    """Return the minimum CPU time of `repeats` calls, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return min(times), result
