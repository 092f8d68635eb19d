"""The performance measures of Morris, White & Crowther (2019), with their errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from popstudy.popsim.arrays import Bools, Floats
from popstudy.validation.scoring.calibration import compute_uniformity_p_value
from popstudy.validation.scoring.monte_carlo import (
    Summary,
    estimate_mean,
    estimate_median,
    estimate_proportion,
)

MeasureEstimators = dict[str, Callable[[], Summary]]  # measures by name, computed only when called


@dataclass(frozen=True, kw_only=True, eq=False)
class Performance:
    """Estimates of a known truth, as (..., cell, method, replicate). NaN is missing."""

    attempted: Bools  # an attempted trial without an estimate is a miss
    estimate: Floats
    truth: Floats
    se: Floats
    low: Floats
    high: Floats
    quantile: Floats  # of the truth, in the distribution that the method reports
    missing_is_miss: bool  # whether a missing interval is a miss, or is excluded from coverage

    def build_estimators(self, reference: int) -> MeasureEstimators:
        """Return every measure's estimator. Precision is relative to method `reference`."""
        levels = {
            f"coverage_at_{p}": partial(self.compute_coverage_at, p / 100) for p in range(1, 100)
        }
        return {
            "coverage": lambda: self.compute_coverage(self.attempted),
            "coverage_given_estimate": lambda: self.compute_coverage(np.isfinite(self.estimate)),
            "bias_eliminated_coverage": self.compute_bias_eliminated_coverage,
            **levels,
            "calibration_p_value": self.compute_calibration_p_value,
            "power": self.compute_power,
            "interval_width": lambda: estimate_mean(self.high - self.low),
            "bias": lambda: estimate_mean(self.error),
            "relative_bias": lambda: estimate_mean(self.error / self.truth),
            "empirical_se": self.compute_empirical_se,
            "model_se": self.compute_model_se,
            "model_se_error_pct": self.compute_model_se_error_pct,
            "mse": lambda: estimate_mean(self.error**2),
            "rmse": lambda: _take_square_root(estimate_mean(self.error**2)),
            "precision_gain_pct": partial(self.compute_precision_gain_pct, reference),
            "nsim": self.compute_nsim,
            "mean": lambda: estimate_mean(self.estimate),
            "median": lambda: estimate_median(self.estimate),
            "mean_variance": lambda: estimate_mean(self.se**2),
            "median_variance": lambda: estimate_median(self.se**2),
        }

    @cached_property
    def error(self) -> Floats:
        """Each estimate minus its truth."""
        return self.estimate - self.truth

    def select_scored_trials(self, reported: Floats) -> Bools:
        """Return the trials that count. A method that never reports this has none."""
        available, estimated = ~np.isnan(reported), np.isfinite(self.estimate)
        leading = tuple(range(available.ndim - 2))
        omits = (estimated & ~available).any((*leading, -1), keepdims=True)
        never = omits & ~available.any((-3, -1), keepdims=True)
        return self.attempted & (available | ~estimated | self.missing_is_miss) & ~never

    def compute_coverage(self, among: Bools, shift: Floats | float = 0.0) -> Summary:
        """Return the proportion of intervals that contain the truth plus `shift`."""
        covered = (self.low <= self.truth + shift) & (self.truth + shift <= self.high)
        return estimate_proportion(covered, among & self.select_scored_trials(self.high - self.low))

    def compute_bias_eliminated_coverage(self) -> Summary:
        """Return the coverage of the truth plus the bias, which tests the width alone."""
        return self.compute_coverage(
            self.attempted, shift=estimate_mean(self.error).value[..., None]
        )

    def compute_coverage_at(self, level: float) -> Summary:
        """Return the coverage of central intervals at `level`."""
        # Quantiles from a round number of draws may fall exactly on the edge.
        covered = np.abs(2 * self.quantile - 1) <= level + 1e-9
        return estimate_proportion(covered, self.select_scored_trials(self.quantile))

    @cached_property
    def ranks(self) -> Floats:
        """The quantiles that a calibrated method makes uniform, with NaN for other trials.

        Failed fits are excluded. The truth's rank is uniform conditional on the data, so an
        exclusion that depends only on the data does not affect the test.
        """
        is_degenerate = (
            (self.low == self.truth) & (self.high == self.truth) & (self.quantile == 0.5)
        )
        return np.where(self.attempted & ~is_degenerate, self.quantile, np.nan)

    def compute_calibration_p_value(self) -> Summary:
        """Return the p-value of the test that the ranks are uniform."""
        n = np.isfinite(self.ranks).sum(axis=-1)
        value = np.full(n.shape, np.nan)
        for index in zip(*np.nonzero(n), strict=True):
            ranks = self.ranks[index]
            value[index] = compute_uniformity_p_value(ranks[np.isfinite(ranks)])
        return Summary(value=value, mcse=np.full(n.shape, np.nan), n=n)

    def compute_power(self, among: Bools | bool = True) -> Summary:
        """Return the proportion of intervals that exclude zero."""
        excluded = (self.low > 0) | (self.high < 0)
        return estimate_proportion(
            excluded, among & self.select_scored_trials(self.high - self.low)
        )

    def compute_nsim(self) -> Summary:
        """Return the number of estimates."""
        count = np.isfinite(self.estimate).sum(axis=-1)
        unknown = np.full(count.shape, np.nan)
        return Summary(value=count.astype(float), mcse=unknown, n=self.attempted.sum(axis=-1))

    def compute_empirical_se(self) -> Summary:
        """Return the standard deviation of the estimates minus their true values."""
        squares = estimate_mean((self.error - estimate_mean(self.error).value[..., None]) ** 2)
        n = squares.n
        value = np.sqrt(squares.value * n / (n - 1))
        influence = _scale_influence(squares, n / (n - 1) / (2 * value))
        return Summary(value=value, mcse=value / np.sqrt(2 * (n - 1)), n=n, influence=influence)

    def compute_model_se(self) -> Summary:
        """Return the root mean square of the reported standard errors."""
        return _take_square_root(estimate_mean(self.se**2))

    def compute_model_se_error_pct(self) -> Summary:
        """Return the percentage by which the model SE exceeds the empirical SE."""
        model, empirical = self.compute_model_se(), self.compute_empirical_se()
        ratio = 100 * model.value / empirical.value
        mcse = ratio * np.hypot(model.mcse / model.value, empirical.mcse / empirical.value)
        influence = np.nan_to_num(_scale_influence(model, ratio / model.value))
        influence -= _scale_influence(empirical, ratio / empirical.value)
        return Summary(value=ratio - 100, mcse=mcse, n=model.n, influence=influence)

    def compute_precision_gain_pct(self, reference: int) -> Summary:
        """Return the percentage by which the inverse variance exceeds that of `reference`."""
        empirical = self.compute_empirical_se()
        ratio = (empirical.value[..., [reference]] / empirical.value) ** 2
        both = np.isfinite(self.error) & np.isfinite(self.error[..., [reference], :])
        first, second = (
            _scale_influence(estimate_mean(np.where(both, error, np.nan)), np.ones(1))
            for error in (self.error, self.error[..., [reference], :])
        )
        r_squared = np.nansum(first * second, -1) ** 2
        r_squared /= np.nansum(first**2, -1) * np.nansum(second**2, -1)  # the squared correlation
        n = both.sum(axis=-1)
        mcse = 200 * ratio * np.sqrt((1 - r_squared).clip(0) / (n - 1))
        return Summary(value=100 * (ratio - 1), mcse=mcse, n=n)


def _take_square_root(square: Summary) -> Summary:
    value = np.sqrt(square.value)
    derivative = np.where(value > 0, 1 / (2 * value), 0)
    influence = _scale_influence(square, derivative)
    return Summary(value=value, mcse=square.mcse * derivative, n=square.n, influence=influence)


def _scale_influence(summary: Summary, derivative: Floats) -> Floats:
    """Return the influences on a function of the value, by the delta method."""
    assert summary.influence is not None
    return summary.influence * np.where(np.isfinite(derivative), derivative, 0)[..., None]
