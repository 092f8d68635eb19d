"""The prior: ln(density) = intercept + f, with a flat intercept and a Gaussian process f.

    cov(f_j, f_k) = sigma^2 * product over axes of k(distance / length)

The paper's kernel is k(r) = exp(-r^2 / 2). It has a single scale, so on a fine grid one narrow peak
produces spikes everywhere. Rate curves use the Matérn k(r) = (1 + sqrt(3) r) exp(-sqrt(3) r).

Distances and lengths are in units of the axis's range, so the prior does not depend on the bins.
Each axis has a length, times its `Grid.smoothness`. The two axes of an ordered grid share one.
"""

from functools import lru_cache

import numpy as np

from popstudy.inference.grid import Grid
from popstudy.popsim.arrays import Floats, Ints

SIGMA_SCALE = 3.0  # sigma ~ HalfNormal
LENGTH_MEDIAN = 2 / 15  # length ~ LogNormal: two bins of the paper's grid
LENGTH_LOG_SD = 0.5
MATERN_LENGTH_LOG_SD = 0.2  # this kernel already mixes scales; shorter lengths give spiky draws
# The correlation's roots are tabulated at these ln(length): six prior sigmas either side.
LOG_LENGTHS = np.log(LENGTH_MEDIAN) + np.linspace(-3, 3, 601)


def get_length_indices(grid: Grid) -> Ints:
    """Return the index of the length that each axis uses."""
    return np.maximum(np.arange(len(grid.shape)) - grid.ordered, 0)


def get_length_log_sd(grid: Grid) -> float:
    """Return the prior standard deviation of ln(length)."""
    return MATERN_LENGTH_LOG_SD if grid.matern else LENGTH_LOG_SD


def get_smoothness(grid: Grid) -> Floats:
    """Return the factor on each axis's length."""
    return np.array(grid.smoothness or (1.0,) * len(grid.shape))


def evaluate_kernel(r: Floats, matern: bool) -> tuple[Floats, Floats]:
    """Return k(r) for r >= 0, and d ln k / d ln(length)."""
    if not matern:
        return np.exp(-0.5 * r**2), r**2
    r = np.sqrt(3) * r
    return (1 + r) * np.exp(-r), r**2 / (1 + r)


def compute_correlation(count: int, length: float | Floats, matern: bool = False) -> Floats:
    """Return the (..., bin, bin) correlation along an axis of `count` bins."""
    distances = np.subtract.outer(np.arange(count), np.arange(count)) / count
    return evaluate_kernel(np.multiply.outer(1 / length, np.abs(distances)), matern)[0]


@lru_cache(maxsize=4)
def tabulate_correlation_roots(
    shape: tuple[int, ...], factors: tuple[float, ...], matern: bool
) -> Floats:
    """Return each correlation's symmetric square root, as zero-padded (axis, length, entry).

    Unlike a Cholesky factor, the symmetric root does not move features as the length changes.
    """
    table = np.zeros((len(shape), len(LOG_LENGTHS), max(shape) ** 2))
    for axis, (count, factor) in enumerate(zip(shape, factors, strict=True)):
        values, vectors = np.linalg.eigh(
            compute_correlation(count, factor * np.exp(LOG_LENGTHS), matern)
        )
        roots = (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT
        table[axis, :, : count**2] = roots.reshape(len(roots), -1)
    return table
