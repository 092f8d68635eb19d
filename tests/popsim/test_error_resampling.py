import numpy as np
import pytest
from scipy import stats

from popstudy.popsim.catalogue import Catalogue, Samples
from popstudy.popsim.error_resampling import ResampledErrorModel, draw_with_incompleteness
from popstudy.popsim.synthetic.gaussians import simulate_gaussians
from popstudy.popsim.truth import Truth


def make_truth(points):
    return Truth(labels=np.zeros(len(points), int), classes=("all",), fractions=[1], points=points)


def make_donor(values, log_prior=None, **fields):
    log_prior = np.zeros(len(values)) if log_prior is None else log_prior
    samples = Samples(values=values, offsets=np.array([0, len(values)]), log_prior=log_prior)
    return Catalogue(points=values.mean(axis=0, keepdims=True), samples=samples, **fields)


def compute_ranks(catalogue):
    samples = catalogue.samples
    weights, objects = np.exp(-samples.log_prior), samples.owners
    below = samples.values[:, 0] < catalogue.truth.points[objects, 0]
    return np.bincount(objects, weights * below) / np.bincount(objects, weights)


def test_observe_takes_errors_from_nearby_donors():
    rng = np.random.default_rng(0)
    sides = np.repeat([0.0, 100.0], 50)
    donors = Catalogue(points=rng.normal(sides), errors=0.1 + sides / 100)
    true = rng.normal(np.tile(sides, 30))[:, None]
    mock = ResampledErrorModel(donors=donors, scale=2).observe(make_truth(true), rng)
    assert mock.errors == pytest.approx(np.where(true > 50, 2.2, 0.2))
    assert stats.kstest(((mock.points - true) / mock.errors).ravel(), "norm").pvalue > 0.001


@pytest.mark.parametrize(("scale", "added"), [(1, 0), (1.25, 0.75)])
def test_observe_does_not_add_existing_scatter_twice(scale, added):
    rng, donors = np.random.default_rng(1), Catalogue(points=[0.0], errors=[1.0])
    model = ResampledErrorModel(donors=donors, scale=scale, noiseless=False)
    mock = model.observe(make_truth(np.zeros((5000, 1))), rng)
    assert mock.points.std() == pytest.approx(added, rel=4 / 10_000**0.5)
    assert (mock.errors == scale).all() and mock.truth.points is None


@pytest.mark.parametrize("scale", [1, 0.3])
def test_observe_translates_a_skewed_posterior_exactly(scale):
    rng = np.random.default_rng(2)
    values = rng.gamma(2, size=(800, 1))
    donors = make_donor(values, log_prior=-0.4 * values[:, 0])
    mock = ResampledErrorModel(donors=donors, scale=scale).observe(
        make_truth(rng.random((1500, 1))), rng
    )
    assert stats.kstest(compute_ranks(mock), "uniform").pvalue > 0.001
    assert mock.errors == pytest.approx(scale * values.std())


def test_observe_keeps_ordered_posteriors_exact_at_the_diagonal():
    rng = np.random.default_rng(3)
    true_points = np.column_stack([rng.uniform(0, 12, 3000), np.zeros(3000)])
    donors = make_donor(np.column_stack([rng.normal(5, 1, 500), np.zeros(500)]), ordered=True)
    mock = ResampledErrorModel(donors=donors).observe(make_truth(true_points), rng)
    assert mock.ordered and (mock.samples.values[:, 0] >= 0).all()
    assert stats.kstest(compute_ranks(mock)[mock.points[:, 0] < 2], "uniform").pvalue > 0.001


def test_observe_rounds_and_censors_like_the_donors():
    rng = np.random.default_rng(7)
    donors = simulate_gaussians(rng, size=3000, rounding=0.5, censored=0.3, limit_scatter=2)
    mock = ResampledErrorModel(donors=donors).observe(simulate_gaussians(rng, size=3000).truth, rng)
    censored, real = mock.limits[:, 0] == 1, donors.limits[:, 0] == 1
    assert censored.mean() == pytest.approx(0.3, abs=0.04)
    assert stats.ks_2samp(mock.points[censored, 0], donors.points[real, 0]).pvalue > 0.001
    assert (mock.points[~censored] % 0.5 == 0).all()
    assert np.abs(mock.points - mock.truth.points)[~censored].max() <= 0.25


def test_draw_with_incompleteness_matches_the_donors():
    rng = np.random.default_rng(8)
    donors = simulate_gaussians(rng, size=3000, thinning=10)
    truth, weights = draw_with_incompleteness(
        donors, lambda n: simulate_gaussians(rng, size=n).truth, 3000, rng
    )
    assert stats.ks_2samp(truth.points[:, 0], donors.points[:, 0]).pvalue > 0.001
    assert np.average(truth.labels, weights=weights) == pytest.approx(0.5, abs=0.04)


def test_observe_with_donors_keeps_limits_and_duplicates():
    rng = np.random.default_rng(9)
    donors = simulate_gaussians(rng, size=50, error=0.1, censored=0.2).take(np.arange(100) % 50)
    remeasured = ResampledErrorModel(donors=donors).observe_with_donors(
        np.arange(100), make_truth(donors.points), rng
    )
    np.testing.assert_array_equal(remeasured.points == donors.points, donors.limits == 1)
    assert len(remeasured.measurements.distinct) == 50
