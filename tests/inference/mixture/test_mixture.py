from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from sklearn.mixture import GaussianMixture

from popstudy.inference.mixture import em
from popstudy.inference.mixture.data import RIDGE, StandardisedPoints
from popstudy.inference.mixture.ks_search import (
    compute_calibrated_p_value,
    deduplicate_fits,
    select_most_probable,
)
from popstudy.inference.mixture.model import Mixture, fit_mixture, fit_single_gaussian
from popstudy.inference.mixture.search import iter_best_fits, select_by_bic

NO_CENSORING_OR_WEIGHTS = np.zeros((0, 0), np.int8), np.zeros(0)


def draw_mixture(rng, components, dimension, scale=2.0):
    return Mixture(
        weights=rng.dirichlet(np.full(components, 5.0)),
        means=rng.normal(0, scale, (components, dimension)),
        covariances=draw_covariances(rng, components, dimension),
    )


def draw_covariances(rng, count, dimension):
    roots = rng.normal(size=(count, dimension, dimension + 3))
    return roots @ roots.transpose(0, 2, 1) / (dimension + 3)


def wrap_points(points, noise=None):
    return StandardisedPoints(
        columns=np.ascontiguousarray(points.T),
        noise=None if noise is None else np.ascontiguousarray(np.moveaxis(noise, 0, -1)),
        origin=np.zeros(points.shape[1]),
        scale=np.ones(points.shape[1]),
    )


def pack_rows(mixture):
    flat = mixture.covariances.reshape(len(mixture), -1)
    return np.column_stack([mixture.weights, mixture.means, flat])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dimension", [1, 2, 3, 5])
def test_em_step_matches_scikit_learn(dimension):
    rng = np.random.default_rng(dimension)
    start = draw_mixture(rng, 3, dimension)
    points = start.draw(2500, rng)[0] * 1.2
    reference = GaussianMixture(
        3,
        max_iter=1,
        reg_covar=0,
        weights_init=start.weights,
        means_init=start.means,
        precisions_init=np.linalg.inv(start.covariances),
    ).fit(points)
    rows, _, log_likelihood = em.step(*wrap_points(points).kernel_arguments, pack_rows(start), 0.0)
    expected = Mixture(
        weights=reference.weights_, means=reference.means_, covariances=reference.covariances_
    )
    assert log_likelihood == pytest.approx(reference.lower_bound_ * len(points), rel=1e-11)
    np.testing.assert_allclose(rows, pack_rows(expected), rtol=1e-9)
    np.testing.assert_allclose(
        expected.compute_log_density(points), reference.score_samples(points)
    )
    np.testing.assert_allclose(
        expected.compute_responsibilities(points), reference.predict_proba(points), atol=1e-9
    )


@given(
    seed=st.integers(0, 2**32),
    size=st.integers(2, 80),
    components=st.integers(1, 4),
    dimension=st.integers(1, 3),
    noisy=st.booleans(),
    rounded=st.booleans(),
)
def test_em_never_decreases_objective(seed, size, components, dimension, noisy, rounded):
    rng = np.random.default_rng(seed)
    points = rng.standard_t(2, (size, dimension)).round(0 if rounded else 12)
    standardised = wrap_points(points, draw_covariances(rng, size, dimension) if noisy else None)
    start = draw_mixture(rng, components, dimension)
    rows, unaccelerated = pack_rows(start), []
    for _ in range(15):
        rows, objective, _ = em.step(*standardised.kernel_arguments, rows, RIDGE)
        unaccelerated.append(objective)
    accelerated = [
        fit_mixture(standardised, start, tolerance=0.0, cycles=cycles).objective
        for cycles in range(15)
    ]
    assert np.diff(unaccelerated).min() > -1e-7
    assert np.diff(accelerated).min() >= 0


def test_fit_mixture_outperforms_unaccelerated_em():
    rng = np.random.default_rng(0)
    standardised = wrap_points(
        rng.normal(size=(2000, 2)) + [1.5, 0] * rng.integers(2, size=(2000, 1))
    )
    start = draw_mixture(rng, 2, 2, scale=0.5)
    rows = pack_rows(start)
    for _ in range(300):
        rows, unaccelerated, _ = em.step(*standardised.kernel_arguments, rows, RIDGE)
    assert fit_mixture(standardised, start, tolerance=0.0, cycles=30).objective > unaccelerated
    assert not fit_mixture(standardised, start, cycles=2).converged


@pytest.mark.parametrize("row", [[-0.5, 0, 0, 1, 0, 0, 1], [1, 0, 0, 1, 2, 2, 1]])
def test_em_step_rejects_invalid_mixture(row):
    standardised = wrap_points(np.eye(2), np.full((2, 1, 1), 9.0) * np.eye(2))
    assert em.step(*standardised.kernel_arguments, np.array([row], float), RIDGE)[1] == -np.inf


def test_fit_mixture_deconvolution_matches_general_optimiser():
    rng = np.random.default_rng(2)
    truth = draw_mixture(rng, 2, 2, scale=3)
    noise = draw_covariances(rng, 300, 2) / 3
    errors = (np.linalg.cholesky(noise) @ rng.normal(size=(300, 2, 1)))[..., 0]
    points = truth.draw(300, rng)[0] + errors

    def compute_log_likelihood(parameters):
        total = 0
        weights = parameters[0], 1 - parameters[0]
        for weight, (x, y, a, b, c) in zip(weights, parameters[1:].reshape(2, 5), strict=True):
            covariance, offsets = (
                np.array([[a * a, a * b], [a * b, b * b + c * c]]),
                points - [x, y],
            )
            squares = np.einsum("ia,iab,ib->i", offsets, np.linalg.inv(covariance + noise), offsets)
            total += weight * np.exp(-squares / 2) / np.sqrt(np.linalg.det(covariance + noise))
        return np.log(total / (2 * np.pi)).sum()

    start = np.r_[0.5, truth.means[0], 1, 0, 1, truth.means[1], 1, 0, 1]
    bounds = [(0.01, 0.99)] + [(None, None)] * 10
    best = optimize.minimize(lambda p: -compute_log_likelihood(p), start, bounds=bounds, tol=1e-12)
    fit = fit_mixture(wrap_points(points, noise), truth, tolerance=1e-8, ridge=0.0)
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-4)
    assert fit.mixture.compute_log_density(points, noise).sum() == pytest.approx(fit.log_likelihood)


def test_em_step_treats_zero_noise_as_exact():
    rng = np.random.default_rng(3)
    start = draw_mixture(rng, 2, 3)
    columns = wrap_points(start.draw(1500, rng)[0]).columns
    exact = em.step(columns, None, *NO_CENSORING_OR_WEIGHTS, pack_rows(start), RIDGE)
    noisy = em.step(
        columns, np.zeros((3, 3, 1500)), *NO_CENSORING_OR_WEIGHTS, pack_rows(start), RIDGE
    )
    np.testing.assert_allclose(noisy[0], exact[0], rtol=1e-9)
    assert noisy[1] == pytest.approx(exact[1])


@pytest.mark.parametrize("name", ["galaxies", "diabetes"])
def test_select_by_bic_reaches_published_likelihoods(data, name):
    expected = pd.read_csv(data / "reference/gmm_expected.csv", index_col="dataset").loc[name]
    points = pd.read_csv(data / f"reference/{name}.csv").select_dtypes("number").to_numpy(float)
    rng = np.random.default_rng(0)
    best = select_by_bic(StandardisedPoints.from_points(points * expected.scale), 12, rng)
    rounding = 2e-4
    assert len(best.mixture) == expected.k
    assert best.log_likelihood >= expected.mclust_loglik - rounding
    assert best.log_likelihood == pytest.approx(expected.measured_sklearn_loglik, abs=rounding)
    assert best.bic + 2 * best.log_likelihood == pytest.approx(expected.df * np.log(expected.n))


def test_mixture_draw_follows_density():
    rng = np.random.default_rng(4)
    mixture = draw_mixture(rng, 3, 2)
    projected = mixture.draw(20_000, rng)[0] @ [1, 2]
    normals = stats.norm(mixture.means @ [1, 2], np.sqrt(mixture.covariances @ [1, 2] @ [1, 2]))
    assert (
        stats.kstest(projected, lambda x: normals.cdf(x[:, None]) @ mixture.weights).pvalue > 0.01
    )


def test_deduplicate_fits_ignores_component_order():
    rng = np.random.default_rng(5)
    mixture = draw_mixture(rng, 3, 2)
    fit = fit_mixture(wrap_points(mixture.draw(500, rng)[0]), mixture)
    reordered = replace(fit, mixture=fit.mixture.take(np.array([2, 0, 1])))
    shifted = replace(fit, mixture=fit.mixture.rescale(np.ones(2), np.ones(2)))
    assert deduplicate_fits([fit, reordered, shifted]) == [fit, shifted]


def test_compute_calibrated_p_value_is_uniform_unlike_paper_probability():
    rng, trials = np.random.default_rng(6), 150
    truth = Mixture(
        weights=np.array([0.6, 0.4]),
        means=np.array([[0.0, 0.0], [3.0, 1.0]]),
        covariances=np.array([np.eye(2), [[1.0, 0.5], [0.5, 1.0]]]),
    )
    datasets = [
        StandardisedPoints.from_catalogue(truth.draw(150, rng)[0], rng) for _ in range(trials)
    ]
    fits = [list(iter_best_fits(standardised, 2, rng))[-1] for standardised in datasets]
    calibrated = np.array([compute_calibrated_p_value(fit, 19, rng) for fit in fits])
    for level in (0.1, 0.5):
        error = np.sqrt(level * (1 - level) / trials)
        assert np.mean(calibrated <= level) == pytest.approx(level, abs=3 * error)
    assert np.mean([select_most_probable([fit], 10, rng).probability <= 0.5 for fit in fits]) < 0.15
    assert (
        compute_calibrated_p_value(fit_single_gaussian(wrap_points(rng.random((2000, 2)))), 19, rng)
        == 0.05
    )
