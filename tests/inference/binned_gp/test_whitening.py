"""The fused kernel against the same mathematics in dense matrices."""

import numpy as np
import pytest
from scipy import stats

from popstudy.inference.binned_gp.default_grid import build_grid
from popstudy.inference.binned_gp.posterior import build_kernel_data
from popstudy.inference.binned_gp.whitening import compute_log_density, compute_log_weight
from popstudy.inference.likelihood.weights import compute_bin_weights
from popstudy.popsim.catalogue import Catalogue

INTERCEPT_VARIANCE = 1e6  # for the flat prior


@pytest.fixture(params=[[40], [9, 6], [4, 5, 3]], ids=str)
def case(request):
    rng, shape = np.random.default_rng(0), request.param
    points = rng.normal(size=(60, len(shape)))
    catalogue = Catalogue(points=points, errors=rng.choice([0, 0.4], (60, 1)) + 0 * points)
    grid = build_grid(catalogue, bins=shape)
    weights = compute_bin_weights(catalogue, grid, np.ones(len(grid), bool)).matrix
    data = build_kernel_data(weights, grid.volumes, grid)
    white = rng.normal(size=len(grid) + len(data.site_cells))
    return grid, weights, data, (white, 1.7, np.log([0.11, 0.31, 0.17][: len(shape)]))


def compute_covariance(grid, sigma, log_lengths):
    scaled = grid.indices / grid.shape / np.exp(log_lengths)
    squares = np.square(scaled[:, None] - scaled).sum(axis=2)
    return sigma**2 * np.exp(-squares / 2) + INTERCEPT_VARIANCE


def test_compute_log_density_maps_white_noise_to_conditioned_prior(case):
    grid, _, data, (white, *hyper) = case
    mean = compute_log_density(0 * white, *hyper, data)
    root = np.array([compute_log_density(unit, *hyper, data) - mean for unit in np.eye(len(white))])
    prior, sites = compute_covariance(grid, *hyper), data.site_cells
    gain = np.linalg.solve(prior[np.ix_(sites, sites)] + np.diag(data.site_errors**2), prior[sites])
    assert mean == pytest.approx(data.site_values @ gain, abs=1e-3)
    assert root.T @ root == pytest.approx(prior - prior[:, sites] @ gain, abs=1e-3)


def test_compute_log_weight_matches_dense_formula(case):
    grid, weights, data, (white, sigma, log_lengths) = case

    def compute_dense(white, sigma, log_lengths):
        f, sites = compute_log_density(white, sigma, log_lengths, data), data.site_cells
        marginal = compute_covariance(grid, sigma, log_lengths)[np.ix_(sites, sites)]
        marginal += np.diag(data.site_errors**2)
        return (
            np.log(weights @ np.exp(f)).sum()
            - grid.volumes @ np.exp(f)
            + stats.multivariate_normal(cov=marginal).logpdf(data.site_values)
            - stats.norm.logpdf(data.site_values, f[sites], data.site_errors).sum()
        )

    first, second = (white, sigma, log_lengths), (-white, 3.0, log_lengths - 0.4)
    change = compute_log_weight(*first, data)[0] - compute_log_weight(*second, data)[0]
    assert change == pytest.approx(compute_dense(*first) - compute_dense(*second), abs=1e-3)


@pytest.mark.parametrize("argument", range(3))
def test_compute_log_weight_gradient_matches_finite_differences(case, argument):
    *_, data, point = case
    direction = np.random.default_rng(1).normal(size=np.shape(point[argument]))

    def evaluate_shifted(step):
        shifted = [x + step * direction if i == argument else x for i, x in enumerate(point)]
        return compute_log_weight(*shifted, data)[0]

    derivative = np.sum(compute_log_weight(*point, data)[1 + argument] * direction)
    assert derivative == pytest.approx(
        (evaluate_shifted(1e-5) - evaluate_shifted(-1e-5)) / 2e-5, rel=1e-5
    )
