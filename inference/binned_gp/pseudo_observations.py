"""Approximate the likelihood by Gaussian pseudo-observations ("sites") of ln(density).

They are fitted by expectation propagation (EP). They only define the sampler's coordinates (see
`whitening`), so they need not be accurate.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import wrightomega

from popstudy.inference.binned_gp import prior
from popstudy.inference.grid import Grid
from popstudy.popsim.arrays import Floats, Ints

MIN_SITES, MAX_SITES = 31, 127  # a gradient's cost is cubic in their number
MIN_MATERN_SITES = 63  # under the Matérn kernel, a site constrains its neighbours less
_MIN_SITE_PRECISION = 0.5  # an exactly measured object contributes about 1
_ITERATIONS, _DAMPING = 12, 0.4
_INTERCEPT_VARIANCE = 1e3  # approximates the intercept's flat prior
_QUADRATURE_NODES = np.linspace(-6, 6, 49)


class PseudoObservations(NamedTuple):
    """Gaussian observations of ln(density) in some bins."""

    bins: Ints
    values: Floats
    precisions: Floats


def fit_pseudo_observations(
    weights: sparse.csr_array, exposure: Floats, grid: Grid
) -> PseudoObservations:
    """Fit sites in the most informative bins. Each row of `weights` must sum to 1."""
    counts, squares = weights.sum(axis=0), weights.power(2)
    neighbour_counts = np.append(counts, 0)[grid.find_neighbours(corners=True)].sum(axis=1)
    bins = np.argsort(-counts - 0.01 * neighbour_counts, kind="stable")
    bins = bins[exposure[bins] > 0][: 2 * MAX_SITES]
    density = (counts + 0.03) / np.where(exposure > 0, exposure, np.inf)
    values, precisions = np.log(density[bins]), counts[bins] + 0.1

    axes, log_sd = prior.get_length_indices(grid), prior.get_length_log_sd(grid)
    positions = grid.indices[bins] / grid.shape / prior.get_smoothness(grid)
    distances = np.abs(positions.T[:, :, None] - positions.T[:, None])  # (axis, site, site)
    log_hyper = np.log([prior.SIGMA_SCALE, *[prior.LENGTH_MEDIAN] * (axes.max() + 1)])
    for _ in range(_ITERATIONS):
        scaled_distances = distances / np.exp(log_hyper[1 + axes, None, None])
        factors, d_log_factors = prior.evaluate_kernel(scaled_distances, grid.matern)
        covariance = np.exp(2 * log_hyper[0]) * factors.prod(axis=0)
        inverse = np.linalg.inv(covariance + _INTERCEPT_VARIANCE + np.diag(1 / precisions))
        alpha = inverse @ (values - values.mean())
        d_lengths = [covariance * d_log_factors[axes == k].sum(axis=0) for k in np.unique(axes)]
        d_covariance = np.stack([2 * covariance, *d_lengths])
        log_hyper += _compute_scoring_step(log_hyper, d_covariance, inverse, alpha, log_sd)

        # Distribute the objects among bins, and temper the counts of those that are ambiguous.
        density[bins] = np.exp(values - alpha / precisions)
        scale = 1 / (weights @ density)
        expected = (density * (scale @ weights))[bins]
        expected_squares = (density**2 * (scale**2 @ squares))[bins]
        temper = np.sqrt((expected_squares + 0.1) / (expected + 0.1))

        # Form each site's cavity distribution, and match moments with its Poisson count included.
        mean = values - alpha / inverse.diagonal()
        variance = np.maximum(1 / inverse.diagonal() - 1 / precisions, 1e-9)
        tilted = _compute_tilted_moments(mean, variance, temper * expected, temper * exposure[bins])
        new_precisions = np.maximum(1 / tilted[1] - 1 / variance, 1e-3)
        natural = tilted[0] * new_precisions + (tilted[0] - mean) / variance
        natural = _DAMPING * precisions * values + (1 - _DAMPING) * natural
        precisions = _DAMPING * precisions + (1 - _DAMPING) * new_precisions
        values = natural / precisions

    min_count = MIN_MATERN_SITES if grid.matern else MIN_SITES
    count = np.clip((precisions > _MIN_SITE_PRECISION).sum(), min_count, MAX_SITES)
    best = np.argsort(-precisions, kind="stable")[: count | 7]  # rows of 8n vectorise best
    return PseudoObservations(bins[best], values[best], precisions[best])


def _compute_scoring_step(
    log_hyper: Floats, d_covariance: Floats, inverse: Floats, alpha: Floats, log_sd: float
) -> Floats:
    """Return a Fisher scoring step in (ln sigma, ln lengths), from the covariance's derivatives."""
    products = inverse @ d_covariance
    gradient = 0.5 * (d_covariance @ alpha @ alpha - np.trace(products, axis1=1, axis2=2))
    information = 0.5 * np.einsum("aij,bji->ab", products, products)
    ratio = np.exp(2 * log_hyper[0]) / prior.SIGMA_SCALE**2
    precision = np.full(len(log_hyper) - 1, log_sd**-2)
    gradient += [1 - ratio, *(np.log(prior.LENGTH_MEDIAN) - log_hyper[1:]) * precision]
    information += np.diag([2 * ratio + 1, *precision])
    return np.clip(np.linalg.solve(information, gradient), -0.3, 0.3)


def _compute_tilted_moments(
    mean: Floats, variance: Floats, counts: Floats, exposure: Floats
) -> tuple[Floats, Floats]:
    """Return the mean and variance of N(f | mean, variance) exp(counts f - exposure e^f)."""
    shifted = mean + counts * variance
    excess = wrightomega(shifted + np.log(exposure * variance))  # `shifted` minus the mode
    f = (shifted - excess)[:, None] + np.sqrt(variance / (1 + excess))[:, None] * _QUADRATURE_NODES
    log_p = -0.5 * (f - shifted[:, None]) ** 2 / variance[:, None] - exposure[:, None] * np.exp(f)
    p = np.exp(log_p - log_p.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    tilted_mean = (p * f).sum(axis=1)
    return tilted_mean, (p * (f - tilted_mean[:, None]) ** 2).sum(axis=1)
