"""Summaries over replicates, with their Monte Carlo standard errors (MCSE).

Arrays end in a replicate axis, with NaN where a replicate has no value. Leading axes are arbitrary,
so one call serves every cell of a study.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from popstudy.popsim.arrays import Bools, Floats, Ints

CONFIDENCE = 0.95  # of every Monte Carlo interval that is reported


@dataclass(frozen=True, kw_only=True, eq=False)
class Summary:
    """A measure's value. Each replicate's `influence` on it allows paired comparisons."""

    value: Floats
    mcse: Floats
    n: Ints
    influence: Floats | None = None  # (..., replicate): sums to 0; NaN if the replicate is unused


def estimate_mean(values: Floats) -> Summary:
    """Return the mean of the finite values."""
    used = np.isfinite(values)
    n = used.sum(axis=-1)
    value = np.where(used, values, 0).sum(axis=-1) / n
    influence = np.where(used, values - value[..., None], np.nan) / n[..., None]
    return Summary(value=value, mcse=_compute_mcse(influence, n), n=n, influence=influence)


def estimate_proportion(hits: Bools, among: Bools) -> Summary:
    """Return the proportion of `hits` in `among`, with the error sqrt(p (1 - p) / n)."""
    mean = estimate_mean(np.where(among, hits, np.nan))
    return replace(mean, mcse=np.sqrt(mean.value * (1 - mean.value) / mean.n))


def estimate_median(values: Floats) -> Summary:
    """Return the median, with an error from the order statistics 1.96 binomial errors away."""
    used = np.isfinite(values)
    n = used.sum(axis=-1)
    ordered = np.sort(np.where(used, values, np.nan), axis=-1)

    def compute_quantile(probability: Floats | float) -> Floats:
        position = np.nan_to_num(np.clip(probability, 0, 1) * (n - 1)).clip(0)[..., None]
        below, above = (
            np.take_along_axis(ordered, index.astype(int), -1)
            for index in (np.floor(position), np.ceil(position))
        )
        return (below + (above - below) * (position % 1))[..., 0]

    value, half_width = compute_quantile(0.5), np.minimum(0.98 / np.sqrt(n), 0.5)
    width = compute_quantile(0.5 + half_width) - compute_quantile(0.5 - half_width)
    sparsity = np.where(n > 1, width / (2 * half_width), np.nan)
    signs = np.where(used, np.sign(values - value[..., None]), np.nan)
    influence = signs * (sparsity / (2 * n))[..., None]
    return Summary(value=value, mcse=sparsity / (2 * np.sqrt(n)), n=n, influence=influence)


def estimate_paired_difference(summary: Summary, reference: int) -> Summary:
    """Return each method's value minus that of `reference`, an index along the last axis.

    Noise from common catalogues cancels in the influences. A replicate that only one method has
    still counts, unpaired.
    """
    assert summary.influence is not None
    influence, baseline = summary.influence, summary.influence[..., [reference], :]
    n = np.minimum(summary.n, summary.n[..., [reference]])
    n[..., reference] = 0
    mcse = _compute_mcse(np.nan_to_num(influence) - np.nan_to_num(baseline), n)
    return Summary(value=summary.value - summary.value[..., [reference]], mcse=mcse, n=n)


def adjust_mcse(mcse: Floats, n: Ints) -> Floats:
    """Return the MCSE with two pseudo-trials added, one unit to either side.

    Without them, methods that agreed in all of a few trials would appear to agree exactly.
    """
    return np.hypot(mcse, np.sqrt(2) / (n + 2))


def compute_interval(value: Floats, mcse: Floats, n: Ints, *, exact: bool) -> tuple[Floats, Floats]:
    """Return the Clopper-Pearson interval for a proportion if `exact`, and otherwise Student's."""
    tail = (1 - CONFIDENCE) / 2
    if exact:
        # The inverse is slow, and many cells have equal counts.
        pairs, inverse = np.unique(np.rint(value * n) + 1j * n, return_inverse=True)
        hits, misses = pairs.real, pairs.imag - pairs.real
        return (
            np.where(hits == 0, 0.0, special.betaincinv(hits, misses + 1, tail))[inverse],
            np.where(misses == 0, 1.0, special.betaincinv(hits + 1, misses, 1 - tail))[inverse],
        )
    sizes, inverse = np.unique(n, return_inverse=True)
    half_width = special.stdtrit(sizes - 1, 1 - tail)[inverse] * mcse
    return value - half_width, value + half_width


def _compute_mcse(influence: Floats, n: Ints) -> Floats:
    return np.sqrt(np.nansum(influence**2, axis=-1) * n / np.where(n > 1, n - 1, np.nan))
