"""The learned posterior and the test of fit, on arrays, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.infer.compression import Compression, Standardiser
from popstudy.studies.infer.held_out import ChoiceTrials
from popstudy.studies.infer.posterior import LearnedPosterior
from popstudy.studies.infer.predictive_check import compute_predictive_p_value, is_outlier
from popstudy.studies.infer.summaries import compute_standard_summaries

TRAIN_COUNT, TEST_COUNT = 1000, 300
UNBOUNDED = np.array([[-np.inf], [np.inf]])


def summarise_samples(samples, **fields):
    rows = [compute_standard_summaries(Catalogue(points=sample, **fields)) for sample in samples]
    return np.array([list(row.values()) for row in rows])


def fit_and_draw(summaries, true, support, groups=None):
    groups = np.zeros(len(true), int) if groups is None else groups
    posterior = LearnedPosterior(
        summaries[:TRAIN_COUNT], true[:TRAIN_COUNT], groups[:TRAIN_COUNT], support
    )
    return posterior.draw(summaries[TRAIN_COUNT:], 500, np.random.default_rng(0))


def assert_matches_exact(draws, true, exact_width):
    low, high = np.quantile(draws, [0.05, 0.95], axis=1)
    assert np.mean((low < true) & (true < high)) == pytest.approx(
        0.9, abs=3 * (0.09 / TEST_COUNT) ** 0.5
    )
    assert 0.9 < np.mean((high - low) / exact_width) < 1.2


def test_learned_posterior_matches_a_normal_mean_with_unequal_errors():
    rng = np.random.default_rng(1)
    true, errors = rng.normal(0, 10, (TRAIN_COUNT + TEST_COUNT, 1)), np.geomspace(0.2, 5, 40)
    summaries = summarise_samples(rng.normal(true, errors), errors=errors)
    draws = fit_and_draw(summaries, true, UNBOUNDED).parameters[..., 0]
    assert_matches_exact(draws, true[TRAIN_COUNT:, 0], 3.29 * (0.01 + np.sum(errors**-2.0)) ** -0.5)


def test_learned_posterior_matches_a_skewed_positive_rate():
    rng = np.random.default_rng(2)
    true = rng.gamma(2, size=(TRAIN_COUNT + TEST_COUNT, 1))
    intervals = rng.exponential(1 / true, (len(true), 20))
    draws = fit_and_draw(summarise_samples(intervals), true, np.array([[0], [np.inf]])).parameters[
        ..., 0
    ]
    exact = np.ptp(stats.gamma(22).ppf([0.05, 0.95])) / (1 + intervals[TRAIN_COUNT:].sum(axis=1))
    assert_matches_exact(draws, true[TRAIN_COUNT:, 0], exact)
    assert draws.min() > 0


def test_learned_posterior_preserves_correlations():
    rng = np.random.default_rng(3)
    true = rng.normal(size=(TRAIN_COUNT + TEST_COUNT, 2))
    observed = rng.normal(true.sum(axis=1, keepdims=True), 0.5)
    draws = fit_and_draw(observed, true, UNBOUNDED.repeat(2, axis=1)).parameters
    correlations = [np.corrcoef(sample.T)[0, 1] for sample in draws]
    assert np.mean(correlations) == pytest.approx(-1 / (1 + 0.5**2), abs=0.04)


def test_learned_posterior_matches_exact_choice_probabilities():
    """Two of the models are identical, and forty noise summaries allow overfitting."""
    rng = np.random.default_rng(4)
    means, groups = np.array([0, 0, 1.5, 30]), rng.integers(4, size=TRAIN_COUNT + TEST_COUNT)
    summaries = rng.normal(size=(len(groups), 41))
    summaries[:, 0] += means[groups]
    draws = fit_and_draw(summaries, np.empty((len(groups), 0)), np.empty((2, 0)), groups)
    exact = special.softmax(-0.5 * (summaries[TRAIN_COUNT:, :1] - means) ** 2, axis=1)
    assert abs(draws.probabilities - exact).mean() < 0.05
    scores = ChoiceTrials.from_probabilities(
        draws.probabilities, groups[TRAIN_COUNT:], rng
    ).compute_scores()
    assert scores["calibration_p_value"][0] > 0.01
    overconfident = special.softmax(
        4 * np.log(exact + 1e-300) + rng.normal(size=exact.shape), axis=1
    )
    assert (
        ChoiceTrials.from_probabilities(overconfident, groups[TRAIN_COUNT:], rng).compute_scores()[
            "calibration_p_value"
        ][0]
        < 0.01
    )


def test_predictive_p_value_keeps_its_level_and_rejects_another_shape():
    rng = np.random.default_rng(5)
    true = rng.normal(size=(300, 1))
    simulated = summarise_samples(rng.normal(true, 1, (300, 60)))
    compression = Compression.fit(simulated, true, np.zeros(300, int))
    pool = summarise_samples(rng.normal(0, 1, (400, 60)))
    p_values = []
    for _ in range(200):
        real, *replicas = pool[rng.choice(len(pool), 40, replace=False)]
        p_values.append(compute_predictive_p_value(real, np.array(replicas), compression))
    assert np.mean(np.array(p_values) <= 0.05) <= 0.05 + 3 * (0.05 * 0.95 / 200) ** 0.5

    skewed, far = summarise_samples([rng.exponential(size=60) - 1, rng.normal(8, 1, 60)])
    assert compute_predictive_p_value(skewed, pool[:199], compression) <= 0.02
    assert is_outlier(far, simulated, compression)
    assert not is_outlier(pool[0], simulated, compression)


def test_standardiser_inverts_its_transform():
    rng = np.random.default_rng(6)
    table = np.column_stack([rng.lognormal(0, 2, 200), rng.standard_t(3, 200), np.ones(200)])
    standardiser = Standardiser.fit(table)
    assert standardiser.is_log.tolist() == [True, False, False]
    assert standardiser.invert(standardiser.transform(table)) == pytest.approx(table)


def test_standard_summaries_treat_weights_as_repeated_rows():
    values, weights = np.random.default_rng(7).normal(size=(50, 2)), np.arange(50) % 3 + 1
    weighted = compute_standard_summaries(Catalogue(points=values, weights=weights))
    repeated = compute_standard_summaries(Catalogue(points=values.repeat(weights, axis=0)))
    for name in weighted:
        assert weighted[name] == pytest.approx(
            repeated[name], abs=0.3 if "quantile" in name else 1e-9
        )
