"""Estimate the size at which a noisy curve meets its goal, with a profile-likelihood interval.

Each measure is converted to a shortfall that decreases with the size N, such as 1 - recovery or an
interval's width. Near the crossing it is fitted by a floor plus a decay:

    a proportion:       floor + (1 - floor) exp(-h g)   or   floor + (1 - floor) / (1 + h g)
    any other measure:  floor + h / g

where g = (N / crossing)^exponent. The first form describes the probability of missing a rare class
and approximates a test's type II error rate; the second has a heavy tail. A floor above the maximum
shortfall means that the goal is never met.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, xlogy

from popstudy.popsim.arrays import Bools, Floats

# For a 95% interval. The usual 3.84 undercovers, because the sizes are chosen adaptively.
DEVIANCE_THRESHOLD = 5.0
MAX_SIZE_RATIO = 12  # of a fitted size to the crossing; a slow curve needs distant sizes
EXPONENTS = np.geomspace(0.03, 2000, 40)
# In units of the maximum shortfall: the floors that meet the goal, and those that do not.
LOW_FLOORS = np.array([0, 0.25, 0.45, 0.6, 0.72, 0.82, 0.9, 0.97])
HIGH_FLOORS = np.array([1, 1.1, 1.25, 1.5, 2, 3, 5, 8])


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    """A measure at one size. `value` is NaN if too few trials gave it."""

    size: int
    value: float
    mcse: float
    trials: int


@dataclass(frozen=True, kw_only=True)
class Goal:
    """The value that a measure must reach."""

    value: float
    is_minimum: bool  # whether the measure, which is then at most 1, must be at least `value`
    is_proportion: bool

    def compute_shortfall(self, value: float) -> float:
        """Compute the distance of `value` from the measure's ideal value."""
        return 1 - value if self.is_minimum else value

    @property
    def max_shortfall(self) -> float:
        """The largest shortfall that meets the goal."""
        return self.compute_shortfall(self.value)

    def is_met_by(self, point: CurvePoint) -> bool:
        """Return whether the point's value meets the goal, ignoring its error."""
        return self.compute_shortfall(point.value) <= self.max_shortfall


class SizeInterval(NamedTuple):
    """An estimated size and its interval. Each is infinite if the goal may never be met."""

    size: float
    low: float
    high: float


def estimate_crossing(points: Sequence[CurvePoint], goal: Goal, guess: float) -> SizeInterval:
    """Estimate the size that meets `goal`, from the points around the size `guess`."""
    points = _select_points(points, guess)
    ln_sizes = np.log([point.size for point in points])
    coarse_grid = np.linspace(ln_sizes.min() - 2, ln_sizes.max() + 2, 61)
    plateau_deviance = _compute_deviance(points, goal, coarse_grid, EXPONENTS, HIGH_FLOORS).min()

    # Unlike Newton's method, a grid tolerates proportions of 0 and 1. Each pass refines the last.
    next_centres = np.union1d(coarse_grid, np.log(guess) + np.linspace(-0.3, 0.3, 41))
    exponents, dof = EXPONENTS, len(points) - 3
    for _ in range(3):
        centres = next_centres
        by_floor = _compute_deviance(points, goal, centres, exponents, LOW_FLOORS)
        deviance = by_floor.min(axis=0)
        minimum = min(deviance.min(), plateau_deviance)
        # A significant lack of fit widens the interval, as in a quasi-likelihood.
        dispersion = minimum / dof if dof > 0 and chdtrc(dof, minimum) < 0.05 else 1
        threshold = DEVIANCE_THRESHOLD * dispersion
        plausible = deviance <= deviance.min() + 3 * threshold
        next_centres = np.linspace(*_find_bounds(centres, plausible.any(axis=1)), 61)
        exponents = np.geomspace(*_find_bounds(exponents, plausible.any(axis=0)), 24)

    profile = deviance.min(axis=1)
    accepted = centres[profile <= minimum + threshold]
    if not len(accepted):
        return SizeInterval(np.inf, np.inf, np.inf)
    is_unbounded = plateau_deviance <= minimum + threshold or accepted[-1] >= coarse_grid[-1]
    # A likelihood-weighted mean, because the maximum is unstable along flat ridges.
    weights = np.exp((profile.min() - by_floor) / 2).sum(axis=(0, 2))
    size = np.exp(np.average(centres, weights=weights).clip(accepted[0], accepted[-1]))
    return SizeInterval(
        size=np.inf if plateau_deviance < profile.min() else size,
        low=np.exp(accepted[0]),
        high=np.inf if is_unbounded else np.exp(accepted[-1]),
    )


def fit_curve(points: Sequence[CurvePoint], goal: Goal, size: float) -> tuple[Floats, Floats]:
    """Return sizes and values along the best-fitting curve that meets `goal` at `size`."""
    points = _select_points([point for point in points if np.isfinite(point.value)], size)
    centre, exponents = np.log([size]), np.geomspace(EXPONENTS[0], EXPONENTS[-1], 200)
    deviance = _compute_deviance(points, goal, centre, exponents, LOW_FLOORS)[:, 0]
    form, index = np.unravel_index(deviance.argmin(), deviance.shape)
    bounds = [size, *(point.size for point in points)]
    sizes = np.geomspace(min(bounds), max(bounds), 200)
    curves = list(_predict_shortfalls(sizes, goal, centre, exponents[[index]], LOW_FLOORS))
    shortfall = curves[form][0, 0]
    return sizes, 1 - shortfall if goal.is_minimum else shortfall


def _select_points(points: Sequence[CurvePoint], size: float) -> list[CurvePoint]:
    """Select the three points nearest to `size`, and all others within `MAX_SIZE_RATIO` of it."""
    ranked = sorted(points, key=lambda point: abs(np.log(point.size / size)))
    low, high = size / MAX_SIZE_RATIO, size * MAX_SIZE_RATIO
    return ranked[:3] + [point for point in ranked[3:] if low <= point.size <= high]


def _find_bounds(grid: Floats, mask: Bools) -> tuple[float, float]:
    """Return the range of `grid[mask]`, extended by two grid points on each side."""
    first, last = np.flatnonzero(mask)[[0, -1]]
    return grid[max(first - 2, 0)], grid[min(last + 2, len(grid) - 1)]


def _compute_deviance(
    points: Sequence[CurvePoint], goal: Goal, centres: Floats, exponents: Floats, floors: Floats
) -> Floats:
    """Compute the deviance as (floor and form, centre, exponent).

    A centre is ln(crossing). With a high floor there is no crossing, and it only locates the decay.
    """
    sizes, observed, errors, trials = np.array(
        [(p.size, goal.compute_shortfall(p.value), p.mcse, p.trials) for p in points]
    ).T
    curves = _predict_shortfalls(sizes, goal, centres, exponents, floors)
    if goal.is_proportion:
        saturated = (xlogy(observed, observed) + xlogy(1 - observed, 1 - observed)) @ trials
        log_likelihoods = [
            np.log(curve) @ (observed * trials) + np.log(1 - curve) @ ((1 - observed) * trials)
            for curve in curves
        ]
        return 2 * (saturated - np.array(log_likelihoods))
    # Each point's error is itself noisy, so relative errors are floored at their RMS value.
    scale = np.maximum(observed, goal.max_shortfall)
    relative_errors = np.nan_to_num(errors / scale * np.sqrt(trials))
    rms_error = max(np.sqrt(np.average(relative_errors**2, weights=trials)), 1e-4)
    weights = trials / (np.maximum(relative_errors, rms_error) * scale) ** 2
    return np.array([(curve - observed) ** 2 @ weights for curve in curves])


def _predict_shortfalls(
    sizes: Floats, goal: Goal, centres: Floats, exponents: Floats, floors: Floats
) -> Iterator[Floats]:
    """Yield the model's shortfall as (centre, exponent, size), for each floor and form."""
    growth = np.exp((exponents[:, None] * (np.log(sizes) - centres[:, None, None])).clip(-30, 30))
    limit = goal.max_shortfall
    for floor in floors * limit:
        if goal.is_proportion:
            yield from _predict_proportions(growth, min(floor, (1 + limit) / 2), limit)
        else:
            yield floor + (limit - floor if floor < limit else floor) / growth


def _predict_proportions(growth: Floats, floor: float, limit: float) -> Iterator[Floats]:
    """Yield the shortfall of a proportion, in each of its two forms."""
    at_centre = (limit - floor) / (1 - floor) if floor < limit else 0.1
    exponential = np.exp(np.maximum(np.log(at_centre) * growth, -40))
    for decay in exponential, 1 / (1 + (1 / at_centre - 1) * growth):
        yield np.minimum(floor + (1 - floor) * decay, 1 - 1e-12)
