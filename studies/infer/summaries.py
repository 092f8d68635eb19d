"""Reduce a catalogue to summary statistics. Trials import this, so it imports no runner."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from popstudy.inference.estimates import Estimates
from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.error_resampling import ResampledErrorModel
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.text import format_list
from popstudy.popsim.truth import Truth

PERCENTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)
DIAGONAL_PERCENTILES = (2, 10, 30, 50, 70, 90, 98)
MAX_DIMENSIONS_WITH_DIAGONALS = 3  # with more, each pair of coordinates has only its correlation
MAX_USER_SUMMARIES = 200
MIN_OBJECTS = 2
USER_PREFIX = "your "
LOG_COUNT = "logarithm of the number of objects"


def summarise_trial(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    axes: list[int],
    coordinates: list[str],
    names: list[str],
    user_function: Callable[..., Any] | None = None,
    donors: Any = None,
) -> Estimates:
    """Return the summaries in `names` as numbered diagnostics. `infer` runs this as its method."""
    if len(catalogue) < MIN_OBJECTS:
        raise InputError(f"The source detected fewer than {MIN_OBJECTS} objects.")
    observed = observe_catalogue(catalogue, rng, axes, coordinates, donors)
    summaries = compute_summaries(observed, user_function)
    if missing := [name for name in names if name not in summaries]:
        raise InputError(f"A simulation lacks the real catalogue's summary {missing[0]!r}.")
    return Estimates(diagnostics={str(i): summaries[name] for i, name in enumerate(names)})


def observe_catalogue(
    catalogue: Catalogue,
    rng: np.random.Generator,
    axes: Sequence[int],
    coordinates: Sequence[str],
    donors: Catalogue | None = None,
) -> Catalogue:
    """Select `axes`, name them `coordinates`, and add errors resampled from `donors`."""
    measured, columns = catalogue, list(axes)
    if donors is not None:
        truth = Truth(points=catalogue.points[:, columns])
        measured = ResampledErrorModel(donors=donors).observe(truth, rng)
        columns = list(range(len(columns)))
    # The truth is omitted: the real catalogue has none, so a user's summaries must not use it.
    return Catalogue(
        points=measured.points[:, columns],
        coordinates=tuple(coordinates),
        errors=None if measured.errors is None else measured.errors[:, columns],
        limits=None if measured.limits is None else measured.limits[:, columns],
        weights=catalogue.weights,
        columns=catalogue.columns,
    )


def compute_summaries(
    catalogue: Catalogue, user_function: Callable[..., Any] | None
) -> dict[str, float]:
    """Compute the standard summaries, the user's (named with `USER_PREFIX`) and `LOG_COUNT`."""
    summaries = compute_standard_summaries(catalogue)
    if user_function is not None:
        user_summaries = _compute_user_summaries(user_function, catalogue)
        summaries |= {USER_PREFIX + name: value for name, value in user_summaries.items()}
    return summaries | {LOG_COUNT: float(np.log(len(catalogue)))}


def compute_standard_summaries(catalogue: Catalogue) -> dict[str, float]:
    """Compute moments and quantiles of each coordinate and each pair, by their displayed names."""
    weights = np.ones(len(catalogue)) if catalogue.weights is None else catalogue.weights
    weights = weights / weights.sum()
    limits = np.zeros_like(catalogue.points) if catalogue.limits is None else catalogue.limits
    summaries: dict[str, Any] = {}
    z_scores = {}
    for axis, name in enumerate(catalogue.coordinates):
        values = catalogue.points[:, axis]
        mean = weights @ values
        sd = np.sqrt(weights @ (values - mean) ** 2) if np.ptp(values) else 0.0
        z_scores[name] = z = (values - mean) / (sd or 1)
        summaries |= {
            f"mean of {name}": mean,
            f"standard deviation of {name}": sd,
            f"variance of {name}": sd**2,
            f"skewness of {name}": weights @ z**3,
            f"kurtosis of {name}": weights @ z**4,
            f"minimum of {name}": values.min(),
            f"maximum of {name}": values.max(),
            f"fraction of upper limits in {name}": weights @ (limits[:, axis] > 0),
            f"fraction of lower limits in {name}": weights @ (limits[:, axis] < 0),
            **_compute_quantiles(name, values, weights, PERCENTILES),
        }
        if catalogue.errors is not None:
            summaries |= _fit_intrinsic_moments(name, values, catalogue.errors[:, axis], weights)
    for (a, x), (b, y) in combinations(z_scores.items(), 2):
        summaries[f"correlation of {a} and {b}"] = weights @ (x * y)
        if len(z_scores) <= MAX_DIMENSIONS_WITH_DIAGONALS:
            sds = [summaries[f"standard deviation of {name}"] for name in (a, b)]
            summaries |= {
                f"covariance of {a} and {b}": weights @ (x * y) * np.prod(sds),
                f"trend in the variance of {a} with {b}": weights @ (x * x * y),
                f"trend in the variance of {b} with {a}": weights @ (x * y * y),
                **_compute_quantiles(f"scaled {a} + {b}", x + y, weights, DIAGONAL_PERCENTILES),
                **_compute_quantiles(f"scaled {a} - {b}", x - y, weights, DIAGONAL_PERCENTILES),
            }
    return {name: float(value) for name, value in summaries.items()}


def _compute_user_summaries(function: Callable[..., Any], catalogue: Catalogue) -> dict[str, float]:
    """Call a user's function, which returns a mapping or a sequence, and validate its numbers."""
    output = function(catalogue.take(np.arange(len(catalogue))))  # a copy, which it may modify
    summaries: dict[str, float] = {}
    for name, value in (output if isinstance(output, Mapping) else {"summary": output}).items():
        try:
            numbers = np.asarray(value, dtype=float).ravel().tolist()
        except TypeError, ValueError:
            raise InputError(
                f"`summaries` must return numbers, as a dictionary or a list, not {value!r:.60}."
            ) from None
        names = [f"{name} {i + 1}" for i in range(len(numbers))] if len(numbers) != 1 else [name]
        summaries |= dict(zip(map(str, names), numbers, strict=True))
    if not 0 < len(summaries) <= MAX_USER_SUMMARIES:
        raise InputError(
            f"`summaries` returned {len(summaries)} numbers. Return 1 to {MAX_USER_SUMMARIES}."
        )
    if invalid := [name for name, number in summaries.items() if not np.isfinite(number)]:
        raise InputError(
            f"`summaries` gave NaN or infinity for {format_list(invalid, max_count=5)}."
        )
    return summaries


def _fit_intrinsic_moments(
    name: str, values: Floats, errors: Floats, weights: Floats
) -> dict[str, float]:
    """Estimate the mean and the intrinsic variance, with inverse-variance weights."""
    if not errors.any():
        return {}
    floor, mean, intrinsic = 0.01 * np.mean(errors**2), values.mean(), values.var()
    for _ in range(10):  # a fixed-point iteration towards the maximum-likelihood values
        variances = errors**2 + np.max([intrinsic, floor - errors.min() ** 2, 0])
        mean = np.average(values, weights=weights / variances)
        intrinsic = np.average((values - mean) ** 2 - errors**2, weights=weights / variances**2)
    return {
        f"error-weighted mean of {name}": float(mean),
        f"intrinsic variance of {name}": float(intrinsic),
    }


def _compute_quantiles(
    name: str, values: Floats, weights: Floats, percentiles: tuple[int, ...]
) -> dict[str, float]:
    order = np.argsort(values)
    cdf = np.cumsum(weights[order]) - weights[order] / 2
    quantiles = np.interp(np.divide(percentiles, 100), cdf, values[order])
    return {f"{p}% quantile of {name}": q for p, q in zip(percentiles, quantiles, strict=True)}
