import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from popstudy.validation.check_evaluation import (
    MeasureValues,
    estimate_required_replicates,
    evaluate_check,
)
from popstudy.validation.checks import Check
from popstudy.validation.scoring.scores import score_trials

COVERAGE = Check(measure="coverage", min=0.9, tolerance=0.1)


def make_proportions(hits, n):
    value = np.asarray(hits) / n
    return MeasureValues(
        value=value, mcse=np.sqrt(value * (1 - value) / n), n=np.full(value.shape, n)
    )


def test_evaluate_check_has_documented_error_rates(make_trials):
    """Each cell is one study of three classes. The second method covers 75%."""
    studies, narrow = 4000, stats.norm.ppf(0.875) / stats.norm.ppf(0.95)
    trials = make_trials(np.random.default_rng(6), cells=studies, se_factors=(1, narrow))
    scores = score_trials(trials, measures=["coverage"])
    measured = MeasureValues(**{name: scores[name].to_numpy() for name in ("value", "mcse", "n")})
    failed, passed = (
        flags.reshape(studies, 2, 3) for flags in evaluate_check(COVERAGE, measured, test_count=3)
    )
    fails, passes = failed.any(axis=-1).mean(axis=0), passed.all(axis=-1).mean(axis=0)
    print(f"covering 90% and 75%: {passes} of studies pass and {fails} fail")
    assert passes[0] >= 0.95
    assert fails[0] <= 0.01 + 3 * np.sqrt(0.01 * 0.99 / studies)
    assert fails[1] >= 0.95


@pytest.mark.parametrize("n", [1, 7, 50, 200])
def test_evaluate_check_uses_exact_binomial_test(n):
    hits = np.arange(n + 1)
    failed, passed = evaluate_check(COVERAGE, make_proportions(hits, n), test_count=3)
    assert (failed == (stats.binom.cdf(hits, n, 0.9) <= 0.01 / 3)).all()
    assert (passed == (~failed & (stats.binom.sf(hits - 1, n, 0.8) <= 0.05))).all()


def test_evaluate_check_near_is_two_sided():
    near = Check(measure="coverage", near=0.9, tolerance=0.05)
    failed, passed = evaluate_check(near, make_proportions([850, 900, 950], 1000), test_count=2)
    assert (failed.tolist(), passed.tolist()) == ([True, False, True], [False, True, False])


def test_evaluate_check_fails_zero_bound_on_one_failure():
    never = Check(measure="failure_rate", max=0, tolerance=0.05)
    failed, passed = evaluate_check(never, make_proportions([0, 1], 100), test_count=1)
    assert (failed.tolist(), passed.tolist()) == ([False, True], [True, False])


def test_evaluate_check_keeps_false_positive_rate_in_small_studies():
    studies, n = 40_000, 12
    errors = np.random.default_rng(7).normal(size=(studies, n))
    measured = MeasureValues(value=errors.mean(1), mcse=stats.sem(errors, 1), n=np.full(studies, n))
    failed, _ = evaluate_check(Check(measure="bias", near=0, tolerance=1), measured, test_count=2)
    assert failed.mean() == pytest.approx(0.01, abs=3 * np.sqrt(0.01 / studies))


@pytest.mark.parametrize(("measure", "value"), [("stability_ari", 1), ("recovery_minus_a", 0)])
def test_evaluate_check_is_inconclusive_for_few_identical_values(measure, value):
    same = MeasureValues(value=np.full(2, value), mcse=np.zeros(2), n=np.array([20, 200]))
    _, passed = evaluate_check(Check(measure=measure, min=value - 0.05), same, test_count=1)
    assert passed.tolist() == [False, True]


def test_estimate_required_replicates_is_conclusive():
    rng, n = np.random.default_rng(8), 30
    strict = Check(measure="recovery", min=0.8)
    truth = rng.uniform(0.5, 1, 3000)
    hits = rng.binomial(n, truth)
    inconclusive = ~np.logical_or(*evaluate_check(strict, make_proportions(hits, n), test_count=1))
    truth, hits = truth[inconclusive], hits[inconclusive]
    total = estimate_required_replicates(
        strict, make_proportions(hits, n), np.full(len(hits), n), test_count=1
    )
    later = make_proportions(hits + rng.binomial(total - n, truth), total)
    assert np.logical_or(*evaluate_check(strict, later, test_count=1)).mean() == pytest.approx(
        0.9, abs=0.04
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"measure": "coverag", "min": 0.9}, "'coverag'.*'coverage'"),
        ({"measure": "coverage", "minimum": 0.9}, "'minimum'.*measure, method"),
        ({"measure": "coverage"}, "needs `min`"),
        ({"measure": "coverage", "min": 90}, "0 to 1.*90"),
        ({"measure": "coverage", "min": 0.9, "max": 0.8}, "`min` = 0.9.*`max` = 0.8"),
        ({"measure": "bias", "near": 0}, "`tolerance`"),
        ({"measure": "failure_rate", "max": 0}, "`tolerance`"),
        ({"measure": "recovery", "min": 0.9, "target": "a"}, "`target` = 'a'"),
    ],
)
def test_check_rejects_invalid_entries(entry, message):
    with pytest.raises(ValidationError, match=message):
        Check(**entry)
