import numpy as np
import pytest
from scipy import stats

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.measurements.sampling import sample_likelihoods
from popstudy.popsim.measurements.weights import draw_fractions


def test_sample_likelihoods_follows_intervals_and_limits():
    catalogue = Catalogue(points=[1.0, 2.0, 3.0], resolution=[0, 0.5, 0], limits=[0, 0, 1])
    samples = sample_likelihoods(catalogue, 500, np.random.default_rng(0), extent=[[-1, 9]])
    exact, rounded, limit = np.split(samples.values[:, 0], samples.offsets[1:-1])
    assert exact.tolist() == [1]
    assert stats.kstest(rounded, stats.uniform(1.75, 0.5).cdf).pvalue > 0.001
    assert stats.kstest(limit, stats.uniform(-1, 4).cdf).pvalue > 0.001


def test_sample_likelihoods_matches_gaussian_errors():
    errors, correlations = [[[1, 2], [-0.5, 0.5]]], [[1, 0.6], [0.6, 1]]
    catalogue = Catalogue(points=[[0, 5]], errors=errors, correlations=correlations)
    values = sample_likelihoods(catalogue, 20_000, np.random.default_rng(1)).values
    quantiles = np.quantile(values, stats.norm.cdf([-1, 0, 1]), axis=0)
    np.testing.assert_allclose(quantiles.T, [[-1, 0, 2], [4.5, 5, 5.5]], atol=0.06)
    shifts, covariances = catalogue.measurements.gaussian_errors()
    np.testing.assert_allclose(values.mean(axis=0) - [0, 5], shifts[0], atol=0.03)
    np.testing.assert_allclose(np.cov(values.T), covariances[0], rtol=0.05)


def test_draw_fractions_gives_jeffreys_interval_without_weights():
    membership = np.eye(2)[[0] * 3 + [1] * 17]
    draws = draw_fractions(membership, None, 5000, np.random.default_rng(2))
    assert stats.kstest(draws[:, 0], stats.beta(3.5, 17.5).cdf).pvalue > 0.001


def test_draw_fractions_covers_with_weights():
    rng, trials, covered = np.random.default_rng(3), 600, []
    for _ in range(trials):
        labels = (rng.random(600) < 0.7).astype(int)
        weights = 10 ** rng.uniform(0.5 - labels / 2, 1 - labels / 2)
        detected = rng.random(600) * weights < 1
        draws = draw_fractions(np.eye(2)[labels[detected]], weights[detected], 400, rng)[:, 0]
        covered.append(np.quantile(draws, 0.05) <= 0.3 <= np.quantile(draws, 0.95))
    assert np.mean(covered) == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / trials))
