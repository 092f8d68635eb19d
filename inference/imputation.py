"""Remove duplicates, rounding ties and limits, which would otherwise appear as structure."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.model import draw_censored_values
from popstudy.inference.mixture.search import select_by_bic
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.measurements.sampling import dither_measurements
from popstudy.popsim.measurements.validation import LOWER_LIMIT, UPPER_LIMIT

_MAX_COMPONENTS, _MAX_FITTED_ROWS = 8, 5000  # of the mixture that imputes censored values


@dataclass(frozen=True, kw_only=True, eq=False)
class ImputedPoints:
    """Points without ties that represent the distinct objects of the `original` catalogue."""

    original: Catalogue
    points: Floats  # (row, coordinate)
    object_indices: Ints  # (row,): the object that each row represents
    rows: Ints  # (object,): its row, or the nearest row if it was truncated
    limits: Ints | None = None  # (row, coordinate), if limits were kept
    notes: tuple[str, ...] = ()

    @cached_property
    def catalogue(self) -> Catalogue:
        """The rows as a catalogue, with their objects' errors, weights and columns."""
        if self.points is self.original.points:
            return self.original
        distinct = self.original.take(self.object_indices)
        return replace(distinct, points=self.points, limits=self.limits, resolution=None)


def impute_measurements(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    censoring: Literal["truncate", "extrapolate", "keep"] = "truncate",
) -> ImputedPoints:
    """Return each distinct object once, with rounded values dithered within their intervals.

    Dropping censored objects would put a step in the density, so `censoring` handles them:

    - "extrapolate" draws their values from a mixture fitted with the censored likelihood.
    - "truncate" then drops draws beyond the uncensored values, which show only that mixture.
    - "keep" leaves limits, and posterior samples, to a model that has a likelihood for them.
    """
    keeps_limits = censoring == "keep"
    if (keeps_limits and catalogue.samples is not None) or catalogue.measurements.is_plain:
        rows, notes = (
            np.arange(len(catalogue)),
            () if keeps_limits else catalogue.measurements.notes,
        )
        return ImputedPoints(
            original=catalogue, points=catalogue.points, object_indices=rows, rows=rows, notes=notes
        )
    measurements, limits = catalogue.measurements, None
    rows = np.empty(len(catalogue), int)
    if keeps_limits:
        points, objects = dither_measurements(measurements, rng)
        open_below, open_above = (
            np.isinf(bounds[objects]) & ~measurements.categorical
            for bounds in (measurements.lower, measurements.upper)
        )
        # A missing value becomes an upper limit at the coordinate's maximum.
        points = np.where(open_below & open_above, points.max(axis=0), points)
        limits = np.select([open_below, open_above], [UPPER_LIMIT, LOWER_LIMIT], 0)
    else:
        data = StandardisedPoints.from_catalogue(catalogue, rng)
        assert data.object_indices is not None
        points, retained = data.points, np.ones(data.size, bool)
        if data.censoring is not None:
            subsample = data.take(np.arange(0, data.size, -(-data.size // _MAX_FITTED_ROWS)))
            mixture = select_by_bic(subsample, _MAX_COMPONENTS, rng).mixture
            points = draw_censored_values(data, mixture, rng)
            for column, flags in zip(points.T, data.censoring, strict=True):
                inside = (column >= column[flags == 0].min()) & (column <= column[flags == 0].max())
                retained &= inside | (censoring == "extrapolate")
        if not retained.any():
            raise InputError(f"Expected uncensored objects, but all {data.size} have `limits`.")
        if not retained.all():
            from scipy.spatial import KDTree

            nearest = KDTree(points[retained]).query(points[~retained])[1]
            rows[data.object_indices[~retained]] = nearest
        points, objects = data.origin + data.scale * points[retained], data.object_indices[retained]
    rows[objects] = np.arange(len(objects))
    return ImputedPoints(
        original=catalogue,
        points=points,
        object_indices=objects,
        rows=rows[measurements.originals],
        limits=limits,
        notes=measurements.notes,
    )
