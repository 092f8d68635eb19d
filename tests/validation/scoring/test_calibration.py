import numpy as np
import pytest
from scipy import stats

from popstudy import Estimates
from popstudy.studies.trial.estimands import compare_with_truth
from popstudy.validation.scoring.calibration import (
    assess_uniformity,
    compute_uniformity_p_value,
)
from tests.validation.ranks import assess_rank_uniformity


@pytest.mark.parametrize(("n", "draws"), [(100, 19), (300, 999)])
def test_uniformity_band_has_simultaneous_coverage(n, draws):
    rng, trials = np.random.default_rng(1), 4000
    inside = [
        assess_rank_uniformity(rng.integers(0, draws + 1, n), draws=draws).within_band
        for _ in range(trials)
    ]
    # Counts are discrete, so the band may be slightly conservative, but not liberal.
    error = 3 * np.sqrt(0.95 * 0.05 / trials)
    assert 0.95 - error < np.mean(inside) < 0.96 + error


def test_uniformity_p_value_reduces_to_binomial_test():
    result = assess_rank_uniformity([0] * 32 + [1] * 18, draws=1)
    assert result.p_value == pytest.approx(stats.binomtest(32, 50).pvalue)


def test_uniformity_p_value_agrees_with_band():
    rng = np.random.default_rng(2)
    results = [assess_uniformity(rng.random(60) ** 1.3) for _ in range(30)]
    assert {result.within_band for result in results} == {True, False}
    for result in results:
        assert result.p_value > 0.045 if result.within_band else result.p_value <= 0.05


def test_assess_uniformity_detects_overconfidence():
    quantiles = stats.norm.cdf(1.5 * np.random.default_rng(3).normal(size=300))
    assert not assess_uniformity(quantiles).within_band


def test_assess_uniformity_counts_nan_as_miss():
    assert assess_uniformity([0.2, 0.7, np.nan, np.nan]).ecdf[-1] == 0.5


def test_assess_rank_uniformity_rejects_out_of_range_ranks():
    with pytest.raises(ValueError, match="from 0 to 9"):
        assess_rank_uniformity([3, 10], draws=9)


def test_randomised_ranks_are_uniform_with_ties():
    # The truth and three draws come from one distribution of two values.
    rng = np.random.default_rng(0)
    true, *draws = rng.integers(2, size=(4, 20_000))
    ranks = compare_with_truth(Estimates(draws={"k": draws}), "k", true, 0.9, rng.random(20_000))
    assert stats.kstest(ranks["quantile"], "uniform").pvalue > 0.01


def test_compute_uniformity_p_value_has_nominal_size():
    samples = np.random.default_rng(1).random((600, 60))
    rate = np.mean([compute_uniformity_p_value(sample) <= 0.1 for sample in samples])
    assert abs(rate - 0.1) < 3 * np.sqrt(0.1 * 0.9 / 600)
