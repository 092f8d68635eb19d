"""Test a measure's values against a check's bounds, allowing for Monte Carlo error.

A value fails if it is significantly beyond its bound. Otherwise it passes if it is significantly
within the tolerance, and is inconclusive if not. A measure that is itself a p-value fails if it is
significant, and otherwise passes once it has enough trials to have been able to fail.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.validation.checks import Check
from popstudy.validation.scoring.measures import Measure, get_measure
from popstudy.validation.scoring.monte_carlo import adjust_mcse

FAMILYWISE_ERROR_RATE = 0.01  # of failing, over all of a study's checks
FALSE_PASS_RATE = 0.05  # per value, uncorrected because a study passes only if every value does
MIN_CONCLUSIVE_PROBABILITY = 0.9  # at the recommended number of replicates
MIN_P_VALUE_TRIALS = 30
ROUND_NUMBERS = np.outer(10 ** np.arange(6), [10, 12, 15, 20, 25, 30, 40, 50, 60, 80]).ravel()


@dataclass(frozen=True, eq=False)
class MeasureValues:
    """Values of one measure, with NaN where no trial has one."""

    value: Floats
    mcse: Floats
    n: Ints

    def take(self, rows: Bools) -> MeasureValues:
        """Return the values in `rows`."""
        return MeasureValues(self.value[rows], self.mcse[rows], self.n[rows])


def count_tests(check: Check, values: int) -> int:
    """Return how many one-sided tests the check adds to the family, for this many `values`."""
    if get_measure(check.measure).is_p_value:
        return values if check.min is None else 0  # `min` is a separate error rate
    return values * sum(bound is not None for bound in (check.low, check.high))


def evaluate_check(
    check: Check, measured: MeasureValues, *, test_count: int
) -> tuple[Bools, Bools]:
    """Return which values fail and which pass, with Bonferroni's correction for `test_count`."""
    measure, values = get_measure(check.measure), measured.value
    if measure.is_p_value:
        alpha = FAMILYWISE_ERROR_RATE / test_count if check.min is None else check.min / values.size
        return values < alpha, (values >= alpha) & (measured.n >= MIN_P_VALUE_TRIALS)
    failed, within = np.zeros(values.shape, bool), np.ones(values.shape, bool)
    for bound, side in ((check.low, -1), (check.high, 1)):
        if bound is not None:
            alpha, limit = FAMILYWISE_ERROR_RATE / test_count, bound + side * check.tolerance
            failed |= _compute_p_values(measured, bound, side, measure) <= alpha
            within &= _compute_p_values(measured, limit, -side, measure) <= FALSE_PASS_RATE
    return failed, within & ~failed


def estimate_required_replicates(
    check: Check, measured: MeasureValues, replicates: Ints, *, test_count: int
) -> Ints:
    """Return the first round number of replicates likely to be conclusive for each value, or 0."""
    if get_measure(check.measure).is_p_value:
        sufficient = np.ceil(MIN_P_VALUE_TRIALS * replicates / np.maximum(measured.n, 1))
        return np.where(measured.n > 0, sufficient, 0).astype(int)
    required = np.zeros(len(replicates), int)
    for total in ROUND_NUMBERS:
        rows = (required == 0) & (total > replicates) & np.isfinite(measured.mcse)
        predicted = _predict_values(check, measured.take(rows), total / replicates[rows])
        conclusive = np.logical_or(*evaluate_check(check, predicted, test_count=test_count))
        required[rows] = np.where(conclusive.mean(axis=0) >= MIN_CONCLUSIVE_PROBABILITY, total, 0)
    return required


def _compute_p_values(measured: MeasureValues, bound: float, side: int, measure: Measure) -> Floats:
    """Test for the alternative that the value is above (`side` 1) or below (-1) the `bound`."""
    value, n = measured.value, measured.n
    with np.errstate(all="ignore"):
        if measure.is_proportion:
            successes = np.rint(n * (value if side > 0 else 1 - value))
            null = np.clip(bound if side > 0 else 1 - bound, 0, 1)
            return np.where(
                successes == 0, 1.0, special.betainc(successes, n - successes + 1, null)
            )
        mcse = adjust_mcse(measured.mcse, n) if measure.is_discrete else measured.mcse
        # Identical values have zero variance, so the sign test's p-value is the floor.
        return np.maximum(special.stdtr(n - 1, side * (bound - value) / mcse), 0.5**n)


def _predict_values(check: Check, current: MeasureValues, growth: Floats) -> MeasureValues:
    """Return predictive quantiles, as (quantile, value), for a study enlarged by `growth`."""
    z = special.ndtri((np.arange(50) + 0.5) / 50)[:, None]
    n = np.ceil(current.n * growth).astype(int)
    added = n - current.n
    if get_measure(check.measure).is_proportion:
        p = (current.value * current.n + 0.5) / (current.n + 1)  # Jeffreys prior, for p of 0 and 1
        sd = np.sqrt(added * p * (1 - p) * (n + 1) / (current.n + 2))  # beta-binomial
        value = (current.value * current.n + np.rint(added * p + z * sd).clip(0, added)) / n
    else:
        value = current.value + z * current.mcse * np.sqrt(added / n)
    return MeasureValues(value, current.mcse / np.sqrt(growth), n)
