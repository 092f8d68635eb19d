"""The two-sample Kolmogorov-Smirnov test in any dimension (Fasano & Franceschini 1987).

Each point in turn is the origin of 2^d orthants. D1 is the largest difference between the two
samples' fractions in an orthant, over origins in the first sample; D2 is the same over origins in
the second; the statistic is (D1 + D2) / 2. It costs O(n log n) in one or two dimensions and
O(n^2) in more.

A point on an orthant's boundary, such as the origin, is in no orthant, as in the R package
fasano.franceschini.test (whose statistic is 2 n1 n2 times ours).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from popstudy.inference.ks import orthants
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.exceptions import InputError

MAX_DIMENSIONS = 20
MAX_POINTS_ABOVE_2D = 100_000
_MAX_BIT_SET_DIMENSIONS = 6
_MAX_ALL_PAIRS_POINTS = 20_000  # in each sample: the counts have 16 bits


@dataclass(frozen=True, kw_only=True, eq=False)
class SortedSample:
    """A sample sorted along every axis, to be compared with many others."""

    values: Floats  # (coordinate, point + 1): each row ascending, then infinity
    order: Ints  # (coordinate, point): each value's point index

    @classmethod
    def from_points(cls, points: ArrayLike) -> SortedSample:
        """Validate and sort (point, coordinate) `points`."""
        columns = np.ascontiguousarray(np.atleast_2d(np.asarray(points, dtype=float).T))
        if columns.ndim != 2 or columns.size == 0 or not np.isfinite(columns).all():
            raise InputError(
                "The KS test needs finite (point, coordinate) arrays with at least 1 row, but got "
                f"shape {np.shape(points)} with {(~np.isfinite(columns)).sum()} non-finite values."
            )
        dimension, size = columns.shape
        if dimension > (MAX_DIMENSIONS if size <= MAX_POINTS_ABOVE_2D else 2):
            raise InputError(
                f"The KS test takes at most {MAX_DIMENSIONS} coordinates, or 2 above "
                f"{MAX_POINTS_ABOVE_2D:,} points, but got {size:,} points in {dimension}. "
                "Select fewer `columns`, or use gmm-bic or gmm-modes."
            )
        sentinels = np.full((dimension, 1), np.inf)
        return cls(values=np.hstack([np.sort(columns), sentinels]), order=np.argsort(columns))

    def compute_distance(self, other: SortedSample, *, inclusive: bool = False) -> float:
        """Return the KS statistic; see `ks_statistic`."""
        if len(self.values) != len(other.values) or (inclusive and len(self.values) > 2):
            raise InputError(
                "Both samples need the same number of coordinates, and at most 2 if `inclusive`, "
                f"but got {len(self.values)} and {len(other.values)}."
            )
        size, other_size = self.order.shape[1], other.order.shape[1]
        order, ranks = orthants.merge_sorted(self.values, self.order, other.values, other.order)
        if len(ranks) == 1:  # on the diagonal of a plane, the quadrants are the half-lines
            order, ranks = np.repeat(order, 2, axis=0), np.repeat(ranks, 2, axis=0)
        if len(ranks) == 2:
            total = orthants.count_quadrants(order, ranks, size, inclusive)
        elif len(ranks) <= _MAX_BIT_SET_DIMENSIONS:
            total = orthants.count_by_bits(order, ranks, size)
        else:
            total = orthants.count_by_points(ranks, size)
        return total / (2 * size * other_size)


def build_pairwise_distance(samples: Sequence[Floats]) -> Callable[[int, int], float]:
    """Return a function of two indices that gives the KS statistic of equal-sized `samples`."""
    size = len(samples[0])
    columns = np.concatenate(samples).T
    if len(columns) <= 2 and size <= _MAX_ALL_PAIRS_POINTS:
        by_x, by_y = np.argsort(columns[0]), np.argsort(columns[-1])
        if np.diff(columns[0, by_x]).all() and np.diff(columns[-1, by_y]).all():
            ranks = np.empty(len(by_y), np.uint32)
            ranks[by_y] = np.arange(len(by_y))
            sample_indices = (by_x // size).astype(np.uint32)
            maxima = orthants.count_all_pairs(ranks[by_x], sample_indices, len(samples))
            table = ((maxima + maxima.T) / (2 * size)).tolist()
            return lambda i, j: table[i][j]
    prepared = [SortedSample.from_points(sample) for sample in samples]
    return lambda i, j: prepared[i].compute_distance(prepared[j])


def ks_statistic(first: ArrayLike, second: ArrayLike, *, inclusive: bool = False) -> float:
    """Compute the two-sample Kolmogorov-Smirnov statistic, in any dimension.

    Parameters
    ----------
    first, second : array_like, shape (point, coordinate)
        The two samples, in the same coordinates. One coordinate may be given as a flat array.
    inclusive : bool, default False
        Follow ndtest, in two dimensions: points on a boundary belong to the lower side, and the
        origin to whichever quadrant makes the difference largest.

    Returns
    -------
    float
        The statistic of Fasano & Franceschini (1987), from 0 to 1.
    """
    return SortedSample.from_points(first).compute_distance(
        SortedSample.from_points(second), inclusive=inclusive
    )


def ks_test(
    first: ArrayLike, second: ArrayLike, rng: np.random.Generator, *, permutations: int = 199
) -> tuple[float, float]:
    """Test whether two samples come from one distribution, by permuting their points.

    Parameters
    ----------
    first, second : array_like, shape (point, coordinate)
        The two samples, in the same coordinates. One coordinate may be given as a flat array.
    rng : numpy.random.Generator
        The source of the permutations.
    permutations : int, default 199
        The number of permutations. The smallest possible p-value is 1 / (permutations + 1).

    Returns
    -------
    statistic, p_value : float
        The statistic is that of `ks_statistic`.
    """
    first, second = np.asarray(first), np.asarray(second)
    observed = ks_statistic(first, second)
    pooled = np.concatenate([first, second])
    exceedances = sum(
        ks_statistic(*np.split(rng.permutation(pooled), [len(first)])) >= observed
        for _ in range(permutations)
    )
    return observed, (1 + exceedances) / (1 + permutations)
