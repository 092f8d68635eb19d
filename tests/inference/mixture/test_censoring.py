from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.model import (
    compute_expected_points,
    draw_censored_values,
    fit_mixture,
    fit_single_gaussian,
)
from popstudy.inference.mixture.search import select_by_bic
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.synthetic.gaussians import simulate_gaussians

TILTED = {"means": [[0, 0]], "covariances": [[[1, 0.7], [0.7, 1]]]}


def test_fit_single_gaussian_matches_scipy_on_censored_data():
    rng = np.random.default_rng(0)
    values = rng.normal(3, 2, 400)
    low, high = rng.uniform(0, 3, 400), 6
    limits, recorded = 1 * (values < low) - (values > high), np.clip(values, low, high)
    standardised = StandardisedPoints.from_catalogue(Catalogue(points=recorded, limits=limits), rng)
    best = fit_single_gaussian(standardised)
    mixture = best.mixture.rescale(standardised.origin, standardised.scale)
    kinds = {"uncensored": 0, "left": 1, "right": -1}
    data = stats.CensoredData(**{name: recorded[limits == kind] for name, kind in kinds.items()})
    expected = stats.norm.fit(data)
    assert (mixture.means[0, 0], mixture.covariances[0, 0, 0] ** 0.5) == pytest.approx(
        expected, abs=2e-3
    )
    distribution = stats.norm(*expected)
    terms = np.choose(
        limits + 1,
        [
            distribution.logsf(recorded),
            distribution.logpdf(recorded),
            distribution.logcdf(recorded),
        ],
    )
    assert best.log_likelihood == pytest.approx(terms.sum(), abs=0.01)


def test_fit_single_gaussian_maximises_censored_noisy_likelihood():
    rng = np.random.default_rng(1)
    catalogue = simulate_gaussians(
        rng, size=200, error=0.5, censored=0.4, limit_scatter=1, **TILTED
    )
    (x, y), (ex, ey), censored = catalogue.points.T, catalogue.errors.T, catalogue.limits[:, 0] == 1

    def compute_cost(parameters):
        mx, my, vx, vy, vxy = parameters
        slope = vxy / (vy + ey**2)
        conditional = stats.norm(mx + slope * (y - my), np.sqrt(vx + ex**2 - slope * vxy))
        along_x = np.where(censored, conditional.logcdf(x), conditional.logpdf(x))
        return -(along_x + stats.norm.logpdf(y, my, np.sqrt(vy + ey**2))).sum()

    best = fit_single_gaussian(StandardisedPoints.from_catalogue(catalogue, rng, deconvolve=True))
    reference = optimize.minimize(
        compute_cost,
        [0, 0, 1, 1, 0.7],
        method="SLSQP",
        bounds=[(-1, 1)] * 2 + [(0.8, 2)] * 2 + [(0, 0.79)],
    )
    assert best.log_likelihood == pytest.approx(-reference.fun, abs=0.01)


def test_population_weights_moments_but_not_responsibilities():
    rng = np.random.default_rng(2)
    standardised = StandardisedPoints.from_points(
        simulate_gaussians(rng, size=300, separation=3).points
    )
    weights = rng.lognormal(standardised.points[:, 0])
    unweighted = select_by_bic(standardised, 2, rng).mixture
    weighted = fit_mixture(replace(standardised, weights=weights), unweighted, tolerance=1e-9)
    members = weighted.mixture.compute_responsibilities(standardised.points).T * weights
    np.testing.assert_allclose(weighted.mixture.rows, unweighted.rows, atol=0.01)
    np.testing.assert_allclose(weighted.population.weights, members.sum(axis=1) / weights.sum())
    expected = [np.average(standardised.points, 0, row) for row in members]
    np.testing.assert_allclose(weighted.population.means, expected, atol=1e-9)


def test_fit_mixture_treats_zero_noise_as_exact_with_limits():
    rng = np.random.default_rng(3)
    catalogue = simulate_gaussians(rng, size=2500, separation=3, censored=0.45, limit_scatter=2)
    standardised = StandardisedPoints.from_catalogue(catalogue, rng)
    standardised = replace(standardised, weights=rng.lognormal(standardised.points[:, 1]))
    start = select_by_bic(standardised, 2, rng).mixture
    exact, noisy = (
        fit_mixture(replace(standardised, noise=noise), start, cycles=2)
        for noise in (None, np.zeros((2, 2, standardised.size)))
    )
    assert exact.log_likelihood == pytest.approx(noisy.log_likelihood, abs=1e-6)
    responsibilities = compute_expected_points(standardised, exact.mixture)[0]
    expected = np.average(responsibilities, axis=0, weights=standardised.weights)
    np.testing.assert_allclose(exact.population.weights, expected)


def test_draw_censored_values_follows_population():
    rng = np.random.default_rng(3)
    catalogue = simulate_gaussians(rng, size=3000, censored=0.4, limit_scatter=1, **TILTED)
    standardised = StandardisedPoints.from_catalogue(catalogue, rng)
    mixture, censored = fit_single_gaussian(standardised).mixture, standardised.censoring[0] == 1
    drawn, true = (
        draw_censored_values(standardised, mixture, rng),
        standardised.standardise(catalogue.truth.points[standardised.object_indices]),
    )
    assert (drawn[censored, 0] < standardised.points[censored, 0]).all()
    assert stats.ks_2samp(drawn[censored, 0], true[censored, 0]).pvalue > 0.001
    residuals = (compute_expected_points(standardised, mixture)[1] - true)[censored, 0]
    # The fit's own error is about as large as that of this mean.
    assert abs(residuals.mean()) < 3 * residuals.std() * np.sqrt(2 / censored.sum())


def test_bootstrap_m_out_of_n_has_full_sample_variance():
    rng = np.random.default_rng(5)
    standardised = StandardisedPoints.from_points(
        rng.normal(size=6000), np.full((6000, 1, 1), 0.25)
    )
    means = fit_single_gaussian(standardised).bootstrap(200, rng).means
    assert np.std(means) == pytest.approx(
        standardised.columns.std() / np.sqrt(6000), rel=3 / np.sqrt(400)
    )
