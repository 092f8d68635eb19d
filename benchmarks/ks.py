"""One two-dimensional KS statistic against ndtest, and its scaling to a million points.

ndtest is not on PyPI. Set NDTEST to a clone of github.com/syrte/ndtest.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Comparison, MissingPeerError, measure_cpu_seconds
from popstudy.inference.ks.statistic import ks_statistic

SIZE = 905
PAIR_COUNT = 30  # all different, so that the branch predictor cannot learn one


def compare() -> Iterator[Comparison]:
    directory = Path(os.environ.get("NDTEST", ""))
    if not (directory / "ndtest.py").is_file():
        raise MissingPeerError("Set NDTEST to a clone of github.com/syrte/ndtest.")
    sys.path.insert(0, str(directory))
    from ndtest import avgmaxdist

    pairs = np.random.default_rng(0).normal(size=(PAIR_COUNT, 2, SIZE, 2))
    columns = np.ascontiguousarray(pairs.swapaxes(2, 3))
    ours, our_values = measure_cpu_seconds(
        lambda: [ks_statistic(*pair, inclusive=True) for pair in pairs]
    )
    theirs, their_values = measure_cpu_seconds(lambda: [avgmaxdist(*a, *b) for a, b in columns])
    difference = np.abs(np.subtract(our_values, their_values)).max()
    scaling = ", ".join(f"{measure_ns_per_n_log_n(10**power):.1f}" for power in (3, 4, 5, 6))
    yield Comparison(
        work=f"One 2-D KS statistic, {SIZE} against {SIZE}, sorting included",
        peer="ndtest",
        ours=ours / PAIR_COUNT,
        theirs=theirs / PAIR_COUNT,
        agreement=f"{PAIR_COUNT} statistics differ by at most {difference:.0e}. From a thousand "
        f"to a million points each, ours takes {scaling} ns times n log2 n",
        agrees=difference < 1e-12,
    )


def measure_ns_per_n_log_n(size: int) -> float:
    pairs = np.random.default_rng(size).normal(size=(max(100_000 // size, 1), 2, size, 2))
    seconds, _ = measure_cpu_seconds(lambda: [ks_statistic(*pair) for pair in pairs])
    return 1e9 * seconds / (len(pairs) * size * np.log2(size))
