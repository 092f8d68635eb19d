"""Draw values consistent with each object's interval, limit and errors."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.measurements.model import Measurements
from popstudy.popsim.samples import Samples

_LIMIT_MARGIN = 0.5  # how far a limit's samples extend beyond the data, as a fraction of its range


class _MeasuredCatalogue(Protocol):
    """The parts of `Catalogue` that `sample_likelihoods` reads."""

    @property
    def samples(self) -> Samples | None: ...
    @property
    def measurements(self) -> Measurements: ...


def dither_measurements(model: Measurements, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """Return each distinct object's point, with rounded values dithered, and the object's index.

    Rows are sorted, so the catalogue's order affects no draw. A categorical coordinate is replaced
    by Gaussian noise of the same mean and variance, which has no structure. Limits are unchanged.
    """
    objects = model.distinct
    bounds = np.hstack([model.lower, model.upper, model.points])
    objects = objects[np.lexsort(bounds[objects].T)]
    points, rounded, censored = (model.points[objects], model.rounded, model.censored)
    for axis, column in enumerate(points.T):
        if model.categorical[axis]:
            column[:] = rng.normal(column.mean(), column.std(), len(column))
        elif rounded[:, axis].any():
            rows = ~censored[objects, axis]
            lower, upper = (bound[objects[rows], axis] for bound in (model.lower, model.upper))
            column[rows] = _draw_in_intervals(lower, upper, rng)
    return points, objects


def sample_likelihoods(
    catalogue: _MeasuredCatalogue,
    count: int,
    rng: np.random.Generator,
    extent: ArrayLike | None = None,
) -> Samples:
    """Draw `count` samples of each object's likelihood, or one if it is exact, under a flat prior.

    Posterior samples, if any, are returned unchanged. Duplicates are included. Limits are sampled
    over the (coordinate, 2) `extent`, which by default extends half the points' range beyond them.
    """
    from scipy.special import ndtri

    from popstudy.popsim.quasi_random import draw_sobol_uniforms  # imports numba

    if catalogue.samples is not None:
        return catalogue.samples
    model, points = catalogue.measurements, catalogue.measurements.points
    if extent is None:
        margin = _LIMIT_MARGIN * np.ptp(points, axis=0)
        extent = np.column_stack([points.min(axis=0) - margin, points.max(axis=0) + margin])
    extent_low, extent_high = np.asarray(extent, dtype=float).T
    lower = np.where(np.isinf(model.lower), np.minimum(extent_low, model.upper), model.lower)
    upper = np.where(np.isinf(model.upper), np.maximum(extent_high, lower), model.upper)
    is_uncertain = (upper > lower).any(axis=1)
    if model.errors is not None:
        is_uncertain |= model.errors.any(axis=(1, 2))
    counts = np.where(is_uncertain, count, 1)
    object_indices = np.repeat(np.arange(len(points)), counts)
    # Quasi-random draws reduce the noise in a mean, which would bias its logarithm.
    uniforms = draw_sobol_uniforms(counts, 2 * points.shape[1], rng).T
    offset_uniforms, error_uniforms = np.split(uniforms, 2, axis=1)
    values = lower[object_indices] + (upper - lower)[object_indices] * offset_uniforms
    if model.errors is not None:
        values += scale_error_deviates(model, object_indices, ndtri(error_uniforms))
    offsets = np.r_[0, np.cumsum(counts)]
    return Samples(values=values, offsets=offsets, log_prior=np.zeros(len(values)))


def scale_error_deviates(model: Measurements, objects: Ints, normal: Floats) -> Floats:
    """Convert standard normal deviates to (true - measured) offsets for each of `objects`."""
    assert model.errors is not None
    if model.correlations is not None:
        variances, axes = np.linalg.eigh(model.correlations)
        roots = axes * np.sqrt(np.maximum(variances, 0))[:, None]
        normal = np.einsum("iab,ib->ia", roots[objects], normal)
    errors = model.errors[objects]
    return normal * np.where(normal < 0, errors[..., 0], errors[..., 1])


def _draw_in_intervals(lower: Floats, upper: Floats, rng: np.random.Generator) -> Floats:
    """Draw a value in each interval, from a density whose gradient follows the adjacent counts.

    Uniform densities would leave steps that a large sample resolves. The gradient is limited as in
    van Leer's monotonised scheme, so that it creates no new mode.
    """
    widths = upper - lower
    uniform_draws = np.sort(lower + widths * rng.random(len(lower)))
    edges = lower + widths * np.arange(-1, 3)[:, None]
    counts = np.diff(np.searchsorted(uniform_draws, edges), axis=0)
    left, right = np.diff(np.log(counts + 1.0), axis=0)
    max_gradients = np.minimum(2 * np.minimum(abs(left), abs(right)), abs(left + right) / 2)
    gradients = np.where(left * right > 0, np.sign(left) * max_gradients, 1e-9)
    return lower + widths * np.log1p(rng.random(len(lower)) * np.expm1(gradients)) / gradients
