"""The source `gaussians`: Gaussian mixtures with known parameters."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field, FiniteFloat

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.class_ratios import parse_ratio, validate_ratio
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.measurements.validation import UPPER_LIMIT
from popstudy.popsim.truth import Truth

_Matrix = list[list[FiniteFloat]]


@dataclass(frozen=True)
class GaussianInstrument:
    """A measurement model with normal errors, rounding, and upper limits on low x1."""

    error: float = 0.0  # each object's error is 0.5 to 1.5 times this
    rounding: float = 0.0
    censored: float = 0.0
    limit_scatter: float = 0.0

    def observe(self, truth: Truth, rng: np.random.Generator) -> Catalogue:
        """Measure `truth.points`."""
        assert truth.points is not None
        points, errors, limits = truth.points.copy(), None, np.zeros(truth.points.shape, np.int8)
        if self.error:
            errors = self.error * rng.uniform(0.5, 1.5, points.shape)
            points = rng.normal(points, errors)
        values = points[:, 0].copy()
        if self.rounding:
            points = np.round(points / self.rounding) * self.rounding
        if self.censored:
            thresholds = self.limit_scatter * rng.standard_normal(len(points))
            thresholds += np.quantile(values - thresholds, self.censored)
            is_censored = values < thresholds
            points[is_censored, 0], limits[is_censored, 0] = thresholds[is_censored], UPPER_LIMIT
        return Catalogue(
            points=points,
            errors=errors,
            limits=limits,
            resolution=np.full(points.shape, self.rounding),
            truth=truth,
            measurement=self,
        )


def simulate_gaussians(
    rng: np.random.Generator,
    *,
    size: Annotated[int, Field(ge=1, le=10_000_000, description="Number of objects.")] = 200,
    ratio: Annotated[
        str | None,
        AfterValidator(validate_ratio),
        Field(description="Class proportions, such as '1:3'. Default: 1:1, or equal for `means`."),
    ] = None,
    separation: Annotated[
        FiniteFloat, Field(ge=0, description="Distance between neighbouring means, along x1.")
    ] = 6.0,
    dimensions: Annotated[int, Field(ge=1, le=100, description="Number of coordinates.")] = 2,
    means: Annotated[
        _Matrix | None,
        Field(description="One row per class; overrides `separation`, `dimensions`."),
    ] = None,
    covariances: Annotated[
        list[_Matrix] | None, Field(description="One matrix per class. Default: the identity.")
    ] = None,
    error: Annotated[
        FiniteFloat, Field(ge=0, description="Mean error; each is 0.5 to 1.5 times this.")
    ] = 0.0,
    rounding: Annotated[
        FiniteFloat, Field(ge=0, description="The step that every value is rounded to.")
    ] = 0.0,
    censored: Annotated[
        float, Field(ge=0, lt=1, description="Fraction of x1 values reported as upper limits.")
    ] = 0.0,
    limit_scatter: Annotated[
        FiniteFloat, Field(ge=0, description="Standard deviation of the detection thresholds.")
    ] = 0.0,
    thinning: Annotated[
        float, Field(ge=1, le=100, description="Completeness at high x1 over that at low x1.")
    ] = 1.0,
) -> Catalogue:
    """A Gaussian mixture, by default of unit-variance components spaced along x1.

    With `thinning`, completeness rises exponentially in x1, from one sigma below the lowest mean to
    one sigma above the highest. Weights are the inverse completeness, `size` counts the objects
    after thinning, and the true fractions are those before it.

    Examples
    --------
    >>> popstudy.simulate("gaussians", seed=0, size=100, censored=0.3, thinning=10)
    <Catalogue of 100 objects in (x1, x2), with limits, weights, truth>
    """
    if means is None:
        fractions = parse_ratio(ratio or "1:1")
        centres = np.zeros((len(fractions), dimensions))
        centres[:, 0] = separation * np.arange(len(fractions))
    else:
        if len({len(row) for row in means}) != 1 or not means[0]:
            raise InputError(f"`means` must be rows of equal length, one per class, not {means}.")
        centres = np.array(means, dtype=float)
        names = _make_class_names(range(len(means)))
        fractions = parse_ratio(ratio or ":".join("1" * len(means)), names)
    present = np.flatnonzero(fractions)
    factors = (
        None if covariances is None else _compute_cholesky(covariances, *centres.shape)[present]
    )
    centres, fractions = centres[present], fractions[present]
    if thinning == 1:
        labels, points, weights = *_draw_mixture(fractions, centres, factors, size, rng), None
    else:
        labels, points, weights = _draw_thinned(fractions, centres, factors, size, thinning, rng)
    classes = _make_class_names(present)
    truth = Truth(labels=labels, classes=classes, fractions=fractions, points=points)
    if not (error or rounding or censored):
        return Catalogue(points=points, weights=weights, truth=truth)
    instrument = GaussianInstrument(error, rounding, censored, limit_scatter)
    return replace(instrument.observe(truth, rng), weights=weights)


def _draw_mixture(
    fractions: Floats, centres: Floats, factors: Floats | None, size: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    labels = rng.choice(len(fractions), size, p=fractions)
    points = rng.standard_normal((size, centres.shape[1]))
    for label, factor in enumerate(() if factors is None else factors):
        points[labels == label] = points[labels == label] @ factor.T
    return labels, points + centres[labels]


def _draw_thinned(
    fractions: Floats,
    centres: Floats,
    factors: Floats | None,
    size: int,
    thinning: float,
    rng: np.random.Generator,
) -> tuple[Ints, Floats, Floats]:
    sigmas = 1 if factors is None else factors[:, 0, 0]
    bounds = (centres[:, 0] - sigmas).min(), (centres[:, 0] + sigmas).max()
    batches: list[tuple[Ints, Floats, Floats]] = []
    while sum(len(batch[0]) for batch in batches) < size:
        labels, points = _draw_mixture(fractions, centres, factors, size, rng)
        weights = thinning ** np.interp(points[:, 0], bounds, (1, 0))
        detected = rng.random(size) * weights < 1
        batches.append((labels[detected], points[detected], weights[detected]))
    labels, points, weights = (np.concatenate(x)[:size] for x in zip(*batches, strict=True))
    return labels, points, weights


def _make_class_names(indices: Iterable[int]) -> tuple[str, ...]:
    return tuple(f"class {index + 1}" for index in indices)


def _compute_cholesky(covariances: list[_Matrix], class_count: int, dimensions: int) -> Floats:
    with suppress(ValueError, np.linalg.LinAlgError):
        matrices, shape = np.array(covariances, dtype=float), (class_count, dimensions, dimensions)
        if matrices.shape == shape and np.allclose(matrices, matrices.mT, atol=0):
            return np.linalg.cholesky(matrices)
    raise InputError(
        f"`covariances` needs {class_count} symmetric, positive-definite matrices of "
        f"{dimensions} x {dimensions}, one for each class, but got {covariances}."
    )
