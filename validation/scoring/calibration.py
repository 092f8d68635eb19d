"""Test whether ranks are uniform, as those of a calibrated posterior must be.

Following Säilynoja, Bürkner & Vehtari (2022), the ECDF must stay inside binomial bands that are
widened to hold simultaneously. `scipy.stats` is avoided, because it is slow to import and to call.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.exceptions import InputError

GRID = np.linspace(0, 1, 51)
MIN_EXACT_P_VALUE = 1e-8  # rounding corrupts a smaller one, so an upper bound is returned instead


@dataclass(frozen=True, eq=False)
class Uniformity:
    """The ECDF of `n` values, and the simultaneous band of a uniform sample's."""

    grid: Floats  # from 0 to 1
    ecdf: Floats
    low: Floats
    high: Floats
    n: int

    @classmethod
    def from_counts(cls, counts: Ints, grid: Floats, n: int, level: float) -> Uniformity:
        """Compare cumulative `counts` on `grid` with a band of simultaneous coverage `level`."""
        if n == 0:
            raise InputError("A test of uniformity needs at least 1 value, but got 0.")
        low, high = _compute_band(n, tuple(grid), level)
        return cls(grid, counts / n, low / n, high / n, n)

    @property
    def within_band(self) -> bool:
        """Whether the ECDF is inside the band everywhere."""
        return bool(((self.low <= self.ecdf) & (self.ecdf <= self.high)).all())

    @property
    def p_value(self) -> float:
        """The probability that a uniform sample deviates at least this far, anywhere."""
        return _compute_p_value(np.rint(self.ecdf * self.n).astype(int), self.grid, self.n)


def assess_uniformity(values: ArrayLike, *, level: float = 0.95) -> Uniformity:
    """Test continuous `values` in [0, 1]. NaN counts as above every grid point, like a miss."""
    return Uniformity.from_counts(_count_cumulative(values), GRID, np.size(values), level)


def compute_uniformity_p_value(values: ArrayLike) -> float:
    """Return the p-value of `assess_uniformity`, without the cost of its band."""
    return _compute_p_value(_count_cumulative(values), GRID, np.size(values))


def compute_count_limits(n: int, grid: Floats, tail: float) -> tuple[Ints, Ints]:
    """Return the binomial counts with at most `tail` beyond them, at each point of `grid`."""
    return _invert_binomial_cdf(tail, n, grid), n - _invert_binomial_cdf(tail, n, 1 - grid)


def _count_cumulative(values: ArrayLike) -> Ints:
    counts = np.searchsorted(np.sort(np.ravel(values)), GRID, side="right")
    counts[0] = 0  # a quantile of exactly 0 comes from finite draws, and belongs to the first step
    return counts


def _compute_p_value(counts: Ints, grid: Floats, n: int) -> float:
    tail = np.minimum(special.bdtr(counts, n, grid), special.bdtr(n - counts, n, 1 - grid)).min()
    if (bonferroni := 2 * len(grid) * tail) < MIN_EXACT_P_VALUE:
        return float(bonferroni)
    # Slightly beyond the observed tail, so that this sample is among those outside the band.
    return float(np.clip(1 - _compute_band_coverage(n, grid, min(tail * (1 + 1e-9), 0.5)), 0, 1))


@lru_cache(maxsize=64)
def _compute_band(n: int, points: tuple[float, ...], level: float) -> tuple[Ints, Ints]:
    """Return the narrowest equal-tailed limits on the counts with simultaneous coverage `level`."""
    grid = np.array(points)
    low, high = (1 - level) / (2 * len(grid)), 1 - level  # bisect from Bonferroni's tail
    for _ in range(10):
        tail = np.sqrt(low * high)
        low, high = (tail, high) if _compute_band_coverage(n, grid, tail) >= level else (low, tail)
    return compute_count_limits(n, grid, low)


def _invert_binomial_cdf(tail: float, n: int, probabilities: Floats) -> Ints:
    low, high = np.zeros(len(probabilities), int), np.full(len(probabilities), n)
    for _ in range(int(n).bit_length()):
        middle = (low + high) // 2
        exceeds = special.bdtr(middle, n, probabilities) >= tail
        low, high = np.where(exceeds, low, middle + 1), np.where(exceeds, middle, high)
    return high


def _compute_band_coverage(n: int, grid: Floats, tail: float) -> float:
    """Return the exact probability that n uniform values' counts stay within the `tail` limits.

    They are a Poisson process conditioned on its total, so each step is one convolution.
    """
    low, high = compute_count_limits(n, grid, tail)
    probabilities = np.ones(1)  # of each count from low[i] to high[i], having stayed inside
    for i, width in enumerate(np.diff(grid)):
        steps = np.arange(low[i + 1] - high[i], high[i + 1] - low[i] + 1)
        probabilities = np.convolve(_compute_poisson_pmf(steps, n * width), probabilities, "valid")
    return float(probabilities[0] / _compute_poisson_pmf(np.array(n), n))


def _compute_poisson_pmf(counts: Ints, mean: float) -> Floats:
    # The gamma function's poles give negative counts a probability of zero.
    return np.asarray(np.exp(counts * np.log(mean) - mean - special.gammaln(counts + 1)))
