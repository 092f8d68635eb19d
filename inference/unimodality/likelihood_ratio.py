"""A likelihood-ratio test of two Gaussians against one skewed or heavy-tailed population.

The ratio is computed along the two Gaussians' linear discriminant, and is calibrated by a
parametric bootstrap that repeats the choice of that direction.
"""

from collections.abc import Iterator

import numpy as np

from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.model import Mixture, MixtureFit, fit_mixture
from popstudy.inference.sequential_test import compute_sequential_p_value
from popstudy.inference.unimodality.null_model import UnimodalFit
from popstudy.popsim.arrays import Floats

DEFAULT_SIMULATIONS = 399
_MAX_EXCEEDANCES = 20  # the p-value then has a relative error of 22%
# The null ratio is largest for a Gaussian, where it hardly depends on the sample size, and falls
# with the size for any other shape. A smaller simulated sample is therefore conservative.
_MAX_SIMULATED_POINTS = 200
_MAX_OBSERVED_POINTS = 20_000
_MIN_DECISIVE_EXCESS = 12  # in ln L over the first simulations: the others are then skipped
_MAX_PRINCIPAL_AXES = 6
_MIN_MEMBERS = 5
_RIDGE = 0.05  # prevents a component from collapsing onto a few points


def compute_mixture_p_value(
    points: Floats, rng: np.random.Generator, simulations: int = DEFAULT_SIMULATIONS
) -> float:
    """Return the p-value of (object, coordinate) `points` without ties; 1 if ln(ratio) <= 0."""
    if len(points) > _MAX_OBSERVED_POINTS:
        points = rng.choice(points, _MAX_OBSERVED_POINTS, replace=False)
    points = _whiten_points(points)[:, :_MAX_PRINCIPAL_AXES]
    size, dimension = points.shape
    if dimension == 0 or size < 2 * (_MIN_MEMBERS + dimension):
        return 1.0
    observed, null_fit = _compute_log_ratio(points)
    if observed <= 0:
        return 1.0
    mock_size = min(size, max(_MAX_SIMULATED_POINTS, 50 * dimension))

    def simulate_exceedances() -> Iterator[bool]:
        ratios: list[float] = []
        for index in range(simulations):
            if index == _MAX_EXCEEDANCES and observed > max(*ratios, 0) + _MIN_DECISIVE_EXCESS:
                yield from [False] * (simulations - index)
                return
            mock = rng.standard_normal((mock_size, dimension))
            mock[:, 0] = null_fit.draw(mock_size, rng)
            ratios.append(_compute_log_ratio(_whiten_points(mock))[0])
            yield ratios[-1] >= observed

    return compute_sequential_p_value(simulate_exceedances(), max_exceedances=_MAX_EXCEEDANCES)


def compute_ashman_d(pair: Mixture) -> float:
    """Return two Gaussians' separation in pooled sigmas (Ashman, Bird & Zepf 1994)."""
    offset = pair.means[1] - pair.means[0]
    return float(np.sqrt(offset @ np.linalg.solve(pair.covariances.mean(axis=0), offset)))


def _compute_log_ratio(points: Floats) -> tuple[float, UnimodalFit]:
    """Return ln L of two Gaussians minus ln L of the unimodal fit, and that fit."""
    values = points[:, 0]
    if points.shape[1] > 1 and (pair := _fit_two_gaussians(points)) is not None:
        means, pooled = pair.mixture.means, pair.mixture.covariances.mean(axis=0)
        direction = np.linalg.solve(pooled, means[1] - means[0])
        values = points @ direction / max(float(np.linalg.norm(direction)), 1e-300)
    null_fit, pair = UnimodalFit.fit(values), _fit_two_gaussians(values[:, None])
    return (-np.inf if pair is None else pair.log_likelihood - null_fit.log_likelihood), null_fit


def _fit_two_gaussians(points: Floats) -> MixtureFit | None:
    """Return the best pair with enough members each, initialised by splits along each axis."""
    size, dimension = points.shape
    data, fits = StandardisedPoints.from_standardised(points), []
    for axis in np.eye(dimension):
        for weight in (0.1, 0.5, 0.9):
            initial = Mixture(
                weights=np.array([weight, 1 - weight]),
                means=np.outer([weight - 1, weight], axis) * np.sqrt(0.6 / weight / (1 - weight)),
                covariances=np.array(2 * [np.eye(dimension) - 0.6 * np.outer(axis, axis)]),
            )
            fits.append(fit_mixture(data, initial, tolerance=0.01, cycles=30, ridge=_RIDGE))
    min_count = _MIN_MEMBERS + dimension - 1
    valid = [fit for fit in fits if fit.is_valid and fit.mixture.weights.min() * size >= min_count]
    return max(valid, key=lambda fit: fit.objective, default=None)


def _whiten_points(points: Floats) -> Floats:
    """Transform `points` to unit covariance, in as many coordinates as they span."""
    centred = points - points.mean(axis=0)
    scales = np.abs(centred).max(axis=0)
    scores, singular_values, _ = np.linalg.svd(centred / np.where(scales > 0, scales, 1), False)
    return np.sqrt(len(points)) * scores[:, singular_values > 1e-7 * singular_values.max()]
