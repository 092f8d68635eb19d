"""Quasi-random sampling: randomised Sobol points, and inverse CDFs to apply to them."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.jit import compile_kernel

_SOBOL_BITS = 30


def draw_sobol_uniforms(counts: Ints, dimensions: int, rng: np.random.Generator) -> Floats:
    """Draw one digitally shifted Sobol sequence per count, as (dimension, sum of counts).

    Each sequence has its own random shift, so each point is uniform on the unit cube, and every
    prefix of a sequence has low discrepancy.
    """
    shifts = (rng.random((dimensions, len(counts))) * 2**_SOBOL_BITS).astype(np.int32)
    points = _generate_sobol_points(dimensions, int(counts.max(initial=1) - 1).bit_length())
    return _apply_digital_shifts(points, shifts, counts)


@lru_cache(maxsize=8)
def _generate_sobol_points(dimensions: int, log2_count: int) -> Ints:
    """Return scrambled Sobol points as integers, of shape (dimension, 2^log2_count)."""
    from scipy.stats import qmc

    points = qmc.Sobol(dimensions, bits=_SOBOL_BITS, seed=0).random_base2(log2_count)
    return np.ascontiguousarray(points.T * 2**_SOBOL_BITS, dtype=np.int32)


@compile_kernel
def _apply_digital_shifts(points: Ints, shifts: Ints, counts: Ints) -> Floats:
    uniforms = np.empty((len(points), counts.sum()))
    for axis in range(len(points)):
        row = 0
        for group in range(len(counts)):
            for point in points[axis, : counts[group]]:
                uniforms[axis, row] = ((point ^ shifts[axis, group]) + 0.5) / 2**_SOBOL_BITS
                row += 1
    return uniforms


def invert_truncated_normal_cdf(
    uniforms: Floats,
    mean: ArrayLike,
    sigma: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    counts: Ints | None = None,
) -> Floats:
    """Map `uniforms` to a normal distribution truncated to [low, high].

    With `counts`, the i-th parameters apply to counts[i] consecutive uniforms.
    """
    from scipy.special import ndtr, ndtri

    mean, sigma, low, high = np.broadcast_arrays(mean, sigma, low, high)
    # The CDF is precise only in the lower tail, so reflect intervals that lie above the mean.
    sigma = np.where(low > mean, -sigma, sigma)
    start, stop = ndtr((low - mean) / sigma), ndtr((high - mean) / sigma)
    if counts is not None:
        mean, sigma, low, high, start, stop = (
            np.repeat(values, counts) for values in (mean, sigma, low, high, start, stop)
        )
    probabilities = np.maximum(start + uniforms * (stop - start), np.finfo(float).tiny)
    return np.clip(mean + sigma * ndtri(probabilities), low, high)


@compile_kernel
def invert_histogram_cdf(uniforms: Floats, edges: Floats, masses: Floats, counts: Ints) -> Floats:
    """Map `uniforms` to histograms. Row i of `edges` and `masses` applies to counts[i] of them."""
    values = np.empty(len(uniforms))
    size = masses.shape[1]
    cdf = np.zeros(size + 1)
    first_cell = np.empty(size + 1, np.int64)  # guide table for the search
    row = 0
    for group in range(len(counts)):
        for cell in range(size):
            cdf[cell + 1] = cdf[cell] + masses[group, cell]
        cell = 0
        for quantile in range(size + 1):
            while cell < size - 1 and cdf[cell + 1] <= cdf[size] * quantile / size:
                cell += 1
            first_cell[quantile] = cell
        for _ in range(counts[group]):
            probability = uniforms[row] * cdf[size]
            cell = first_cell[int(uniforms[row] * size)]
            while cell < size - 1 and cdf[cell + 1] < probability:
                cell += 1
            fraction = (probability - cdf[cell]) / masses[group, cell]
            values[row] = edges[group, cell] + fraction * (
                edges[group, cell + 1] - edges[group, cell]
            )
            row += 1
    return values
