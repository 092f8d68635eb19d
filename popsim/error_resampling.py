"""A measurement model for a real catalogue: each mock object takes a nearby donor's errors.

A mock posterior is the donor's likelihood, translated so that a random draw from it falls on the
new true value. It is exact if the likelihood's shape is constant over the translation.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from popstudy.popsim.arrays import Bools, Floats, Ints, take_rows
from popstudy.popsim.catalogue import Catalogue, Samples
from popstudy.popsim.measurements.model import Measurements
from popstudy.popsim.measurements.sampling import dither_measurements, scale_error_deviates
from popstudy.popsim.measurements.validation import LOWER_LIMIT, UPPER_LIMIT
from popstudy.popsim.truth import Truth

MAX_NEIGHBOURS = 10
MAX_DONOR_SAMPLES = 2000
# Objects drawn per detection: a margin on the ratio that the weights imply, and a cap.
OVERSAMPLING_MARGIN, MAX_OVERSAMPLING = 1.5, 50


@dataclass(frozen=True, kw_only=True, eq=False)
class ResampledErrorModel:
    """A measurement model that resamples the errors, rounding and limits of `donors`."""

    donors: Catalogue
    scale: float = 1.0  # multiplies every uncertainty
    # False if the values to observe already include the donors' scatter, which is not added again.
    noiseless: bool = True

    def observe(self, truth: Truth, rng: np.random.Generator) -> Catalogue:
        """Measure each object with the errors of a randomly chosen nearby donor."""
        assert truth.points is not None
        model = self.donors.measurements
        nearest = _find_nearest_donors(self.donors, truth.points, rng)
        indices = nearest[
            np.arange(len(nearest)), rng.integers(nearest.shape[1], size=len(nearest))
        ]
        mock = self._add_errors(indices, truth, rng)
        if model.is_plain or mock.samples is not None:
            return mock
        points, steps = _round_like(mock.points, model, indices)
        points, limits = _censor_like(points, model, rng)
        return replace(mock, points=points, resolution=steps, limits=limits)

    def observe_with_donors(
        self, indices: Ints, truth: Truth, rng: np.random.Generator
    ) -> Catalogue:
        """Measure object i with the errors, interval and weight of donor indices[i].

        Where the donor has a limit, the object's value is that limit and is not perturbed.
        """
        assert truth.points is not None
        model, mock = self.donors.measurements, self._add_errors(indices, truth, rng)
        mock = replace(mock, weights=take_rows(self.donors.weights, indices))
        if model.is_plain or mock.samples is not None:
            return mock
        # Shift the duplicates of a row together, or they would resemble a tight cluster.
        shifts = np.empty(model.points.shape)
        shifts[model.originals[indices]] = mock.points - truth.points
        shifts = np.where(model.censored[indices], 0, shifts[model.originals[indices]])
        half_widths = np.stack([model.points - model.lower, model.upper - model.points], -1)
        resolution = np.where(model.rounded[..., None], half_widths, 0)[indices]
        points, limits = truth.points + shifts, model.limits[indices]
        return replace(mock, points=points, resolution=resolution, limits=limits)

    def _add_errors(self, indices: Ints, truth: Truth, rng: np.random.Generator) -> Catalogue:
        assert truth.points is not None
        donors, points = self.donors, truth.points
        scatter = self.scale if self.noiseless else np.sqrt(self.scale**2 - 1)
        fields: dict[str, Any] = {}
        if donors.samples is not None:
            samples = self._translate_samples(indices, points, scatter, rng)
            points, errors = samples.moments()
            fields = {"errors": errors, "samples": samples}
        elif donors.errors is not None and donors.errors.any():
            normal = rng.standard_normal(points.shape)
            points = points - scatter * scale_error_deviates(donors.measurements, indices, -normal)
            points = sort_first_two_coordinates(points) if donors.ordered else points
            fields = {
                "errors": self.scale * donors.errors[indices],
                "asymmetries": take_rows(donors.asymmetries, indices),
                "correlations": take_rows(donors.correlations, indices),
            }
        truth = truth if self.noiseless else replace(truth, points=None)
        return replace(make_catalogue_like(donors, points), **fields, truth=truth, measurement=self)

    def _translate_samples(
        self, indices: Ints, points: Floats, scatter: float, rng: np.random.Generator
    ) -> Samples:
        samples, ordered, values, log_priors = self.donors.samples, self.donors.ordered, [], []
        assert samples is not None
        for donor, point in zip(indices, points, strict=True):
            start, stop = samples.offsets[donor : donor + 2]
            rows = slice(start, stop, -((start - stop) // MAX_DONOR_SAMPLES))
            offsets = samples.values[rows] - self.donors.points[donor]
            log_prior = samples.log_prior[rows]
            drawn = np.argmax(rng.gumbel(size=len(log_prior)) - log_prior)  # weighted by 1 / prior
            shifted = point + self.scale * offsets - scatter * offsets[drawn]
            # The population is zero beyond the diagonal, so the likelihood is not needed there.
            allowed = shifted[:, 0] >= shifted[:, 1] if ordered else np.ones(len(shifted), bool)
            allowed[drawn] |= not allowed.any()
            values.append(shifted[allowed])
            log_priors.append(log_prior[allowed])
        all_values = np.concatenate(values)
        return Samples(
            values=sort_first_two_coordinates(all_values) if ordered else all_values,
            offsets=np.cumsum([0, *map(len, values)]),
            log_prior=np.concatenate(log_priors),
        )


def draw_with_incompleteness(
    donors: Catalogue, draw: Callable[[int], Truth], size: int, rng: np.random.Generator
) -> tuple[Truth, Floats | None]:
    """Draw `size` objects subject to the donors' incompleteness, and return them with weights.

    `draw(n)` returns n objects of the complete population. Each is detected with a probability
    inversely proportional to the weights of nearby donors, and takes the weight of one of them.
    """
    if donors.weights is None:
        return draw(size), None
    weight_ratio = float(donors.weights.mean() / donors.weights.min())
    truth = draw(int(min(OVERSAMPLING_MARGIN * weight_ratio, MAX_OVERSAMPLING) * size))
    assert truth.points is not None
    weights = donors.weights[_find_nearest_donors(donors, truth.points, rng)]
    detected = np.argsort(rng.random(len(weights)) * weights.mean(axis=1))[:size]
    detected = rng.permutation(detected)
    return truth.take(detected), weights[detected, rng.integers(weights.shape[1], size=size)]


def _find_nearest_donors(donors: Catalogue, points: Floats, rng: np.random.Generator) -> Ints:
    """Return each point's nearest uncensored donors, in standardised coordinates."""
    from scipy.spatial import KDTree

    model, donor_points = donors.measurements, donors.points
    objects: Ints = np.arange(len(donors))
    if not model.is_plain:
        donor_points, objects = dither_measurements(model, rng)
        if (uncensored := ~model.censored[objects].any(axis=1)).any():
            donor_points, objects = donor_points[uncensored], objects[uncensored]
    scales = donor_points.std(axis=0)
    scales[scales == 0] = 1
    # Use few neighbours in a small catalogue, so that a rare class keeps its errors.
    count = int(np.clip(np.sqrt(len(donor_points)) / 3, 1, MAX_NEIGHBOURS))
    return objects[KDTree(donor_points / scales).query(points / scales, range(1, count + 1))[1]]


def has_uncertainties(catalogue: Catalogue) -> bool:
    """Return whether `catalogue` has posterior samples or non-zero errors."""
    has_errors = catalogue.errors is not None and bool(catalogue.errors.any())
    return has_errors or catalogue.samples is not None


def make_catalogue_like(catalogue: Catalogue, points: Floats) -> Catalogue:
    """Make a catalogue of `points` with the coordinates and selection of `catalogue`."""
    names = ("coordinates", "definitions", "selection", "ranges", "ordered")
    return Catalogue(points=points, **{name: getattr(catalogue, name) for name in names})


def sort_first_two_coordinates(points: Floats) -> Floats:
    """Return `points` with the larger of the first two coordinates first."""
    first, second = points[:, 0], points[:, 1]
    return np.column_stack([np.maximum(first, second), np.minimum(first, second), points[:, 2:]])


def _round_like(points: Floats, donors: Measurements, indices: Ints) -> tuple[Floats, Floats]:
    """Round each point to its donor's grid. Return the points and the grid steps."""
    steps = np.where(donors.rounded, donors.upper - donors.lower, 0)[indices]
    origins = donors.points[indices]
    ticks = np.round((points - origins) / np.where(steps > 0, steps, 1))
    return np.where(steps > 0, origins + ticks * steps, points), steps


def _censor_like(
    points: Floats, donors: Measurements, rng: np.random.Generator
) -> tuple[Floats, Ints]:
    """Censor `points` at thresholds distributed as the donors'. Return the points and limits."""
    points, limits = points.copy(), np.zeros(points.shape, np.int8)
    # Multiplying by `sign` turns a lower limit into an upper one.
    for axis, sign in product(range(points.shape[1]), (UPPER_LIMIT, LOWER_LIMIT)):
        if (is_limit := donors.limits[:, axis] == sign).any():
            thresholds = _draw_thresholds(sign * donors.points[:, axis], is_limit, len(points), rng)
            censored = (sign * points[:, axis] < thresholds) & (limits[:, axis] == 0)
            points[censored, axis], limits[censored, axis] = sign * thresholds[censored], sign
    return points, limits


def _draw_thresholds(
    values: Floats, is_limit: Bools, size: int, rng: np.random.Generator
) -> Floats:
    """Draw detection thresholds from their Kaplan-Meier estimate.

    An upper limit equals its threshold; a measured value is only an upper bound on its threshold.
    This avoids `scipy.stats.ecdf`, whose import would slow the commands that make mocks.
    """
    levels, counts = np.unique(values[is_limit], return_counts=True)
    at_risk = np.searchsorted(np.sort(values), levels, side="right")
    cdf_below = np.cumprod((1 - counts / at_risk)[::-1])[::-1]
    return np.r_[-np.inf, levels][np.searchsorted(cdf_below, rng.random(size), side="right")]
