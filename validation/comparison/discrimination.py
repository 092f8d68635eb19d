"""Test whether two models can be distinguished from one catalogue of each.

Any distance between catalogues or their fits is a test statistic, whose null distribution is that
between draws of the first model. Distances are square matrices over replicates, with NaN on the
diagonal and for failed fits. Entries with a replicate in common are dependent, so Monte Carlo
errors bootstrap whole replicates. They are conservative, by about half for a false-positive rate.
"""

from collections.abc import Callable, Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.validation.comparison.matching import compute_displacements

_BOOTSTRAP_DRAWS = 100


class MonteCarloEstimate(NamedTuple):
    """A value and its Monte Carlo error."""

    value: float
    mcse: float


class Ellipses(NamedTuple):
    """One fit's clusters."""

    fractions: Floats  # (cluster,)
    centres: Floats  # (cluster, coordinate)
    shapes: Floats  # (cluster, coordinate, coordinate)


def compute_distance_matrix[Draw](
    first: Sequence[Draw | None],
    second: Sequence[Draw | None],
    distance: Callable[[Draw, Draw], float],
) -> Floats:
    """Return the matrix of a symmetric `distance` between draws of different replicates."""
    table = np.full((len(first), len(first)), np.nan)
    for i, j in (combinations if first is second else permutations)(range(len(first)), 2):
        if (draw := first[i]) is not None and (other := second[j]) is not None:
            table[i, j] = distance(draw, other)
    return np.fmax(table, table.T) if first is second else table


def compute_count_distance(first: Ellipses, second: Ellipses) -> float:
    """Return 1 if the fits have different numbers of clusters, and otherwise 0."""
    return float(len(first.fractions) != len(second.fractions))


def compute_ellipse_distance(first: Ellipses, second: Ellipses) -> float:
    """Return the mean Mahalanobis distance between matched ellipses."""
    shifts = compute_displacements(first.centres, first.shapes, second.centres, second.shapes)
    return _average_finite(shifts)


def compute_density_distances(
    first: Sequence[Ellipses | None], second: Sequence[Ellipses | None], smoothing: Floats
) -> Floats:
    """Return the squared L2 distances between the fits' smoothed mixture densities.

    They do not depend on how a density is divided into ellipses. With a Gaussian kernel of
    covariance `smoothing`, each is the squared maximum mean discrepancy <a, a> + <b, b> - 2 <a, b>:

        <a, b> = sum_ij w_i w_j Normal(m_i - m_j; 0, C_i + C_j + smoothing)
    """
    norms = [
        np.array([_compute_inner_products([fit], [fit], smoothing)[0, 0] for fit in fits])
        for fits in (first, second)
    ]
    table = norms[0][:, None] + norms[1] - 2 * _compute_inner_products(first, second, smoothing)
    np.fill_diagonal(table, np.nan)
    return table


def estimate_mean_distance(table: Floats, rng: np.random.Generator) -> MonteCarloEstimate:
    """Return the mean of a distance matrix, with its bootstrap error."""
    return _bootstrap(_average_finite, [table], rng)


def estimate_power(
    null: Floats, between: Floats, rng: np.random.Generator, *, significance: float = 0.05
) -> MonteCarloEstimate:
    """Return the fraction of the distances `between` above the critical value of `null`.

    The matrices must use different replicates. For a single model, this is the false-positive rate.
    """

    def compute_rejection_rate(null: Floats, between: Floats) -> float:
        if np.isnan(null).all():
            return np.nan
        threshold = np.quantile(null[np.isfinite(null)], 1 - significance, method="higher")
        return _average_finite(np.where(np.isnan(between), np.nan, between > threshold))

    return _bootstrap(compute_rejection_rate, [null, between], rng)


def _compute_inner_products(
    first: Sequence[Ellipses | None], second: Sequence[Ellipses | None], smoothing: Floats
) -> Floats:
    table = np.full((len(first), len(second)), np.nan)
    fits, columns = [fit for fit in second if fit], [j for j, fit in enumerate(second) if fit]
    if not fits:
        return table
    fractions, centres, shapes = map(np.concatenate, zip(*fits, strict=True))
    fit_indices = np.repeat(np.arange(len(fits)), [len(fit.fractions) for fit in fits])
    for row, fit in zip(table, first, strict=True):
        if fit is not None:
            covariances = fit.shapes[:, None] + shapes + smoothing
            offsets = fit.centres[:, None] - centres
            squared = (offsets * np.linalg.solve(covariances, offsets[..., None])[..., 0]).sum(
                axis=-1
            )
            overlaps = np.exp(-squared / 2) / np.sqrt(np.linalg.det(2 * np.pi * covariances))
            row[columns] = np.bincount(fit_indices, fit.fractions @ overlaps * fractions, len(fits))
    return table


def _bootstrap(
    statistic: Callable[..., float], tables: Sequence[Floats], rng: np.random.Generator
) -> MonteCarloEstimate:
    def resample(table: Floats) -> Floats:
        indices = rng.integers(len(table), size=len(table))
        return table[indices][:, indices]

    values = np.array([statistic(*map(resample, tables)) for _ in range(_BOOTSTRAP_DRAWS)])
    return MonteCarloEstimate(
        statistic(*tables), np.sqrt(_average_finite((values - _average_finite(values)) ** 2))
    )


def _average_finite(values: Floats) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if finite.size else np.nan
