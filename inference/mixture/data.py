"""The standardised points that mixtures are fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from popstudy.inference.mixture.em import UNKNOWN
from popstudy.popsim.arrays import Floats, Ints, as_table, take_rows
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.measurements.model import Measurements
from popstudy.popsim.measurements.sampling import dither_measurements

# Added to each component's sum of squares, in standard units. It prevents a component from
# collapsing onto a few points, and its effect decreases as 1 / members.
RIDGE = 1e-3
_MAX_MAGNITUDE = 1e100  # its square must not overflow
# Far below any width that a fit resolves, and far above the rounding error of a change of units.
_QUANTISATION_STEP = 2.0**-24
_NO_CENSORING, _NO_WEIGHTS = np.zeros((0, 0), np.int8), np.zeros(0)


@dataclass(frozen=True, kw_only=True, eq=False)
class StandardisedPoints:
    """Sorted, centred and scaled points, so that fits are invariant to row order and units."""

    columns: Floats  # (coordinate, point); for a censored value, its limit
    noise: Floats | None  # (coordinate, coordinate, point): error covariances
    origin: Floats  # (coordinate,)
    scale: Floats  # (coordinate,)
    # (coordinate, point): 1 for an upper limit, -1 for a lower, `UNKNOWN`, or 0 if uncensored.
    censoring: Ints | None = None
    weights: Floats | None = None  # (point,): used only by `MixtureFit.population`
    object_indices: Ints | None = None  # (point,): each point's index in the input
    notes: tuple[str, ...] = ()  # on how tied values were interpreted

    @classmethod
    def from_standardised(cls, points: Floats) -> StandardisedPoints:
        """Wrap exact (point, coordinate) `points` without sorting or rescaling them."""
        columns, scale = np.ascontiguousarray(points.T), np.ones(points.shape[1])
        return cls(columns=columns, noise=None, origin=np.zeros_like(scale), scale=scale)

    @classmethod
    def from_points(cls, points: ArrayLike, noise: Floats | None = None) -> StandardisedPoints:
        """Standardise points without ties. `noise` is (point, coordinate, coordinate)."""
        points = as_table(points, "`points`")
        return cls._from_arrays(points, np.arange(len(points)), noise, None)

    @classmethod
    def from_catalogue(
        cls, catalogue: Catalogue | Floats, rng: np.random.Generator, *, deconvolve: bool = False
    ) -> StandardisedPoints:
        """Standardise a catalogue's distinct objects, dithering rounded values and flagging limits.

        The likelihood includes the limits, and the errors too if `deconvolve` is set. `points`
        holds the limits themselves, so a search for modes needs `impute_measurements` instead.
        """
        catalogue = catalogue if isinstance(catalogue, Catalogue) else Catalogue(points=catalogue)
        _validate_points(catalogue.points)
        measurements = catalogue.measurements
        objects: Ints
        if measurements.is_plain:
            points, objects, censoring = catalogue.points, np.arange(len(catalogue)), None
        else:
            points, objects = dither_measurements(measurements, rng)
            censoring = take_rows(_flag_censored(measurements), objects)
            if censoring is not None and (all_censored := censoring.all(axis=0)).any():
                raise InputError(
                    f"{catalogue.coordinates[all_censored.argmax()]} has limits only, but a fit "
                    "needs at least 1 uncensored value. Remove it from `columns`."
                )
        noise = None
        if deconvolve and (errors := _approximate_likelihoods(catalogue)):
            points, noise = points + errors[0][objects], errors[1][objects]
        data = cls._from_arrays(points, objects, noise, censoring)
        return replace(data, notes=measurements.notes)

    @classmethod
    def _from_arrays(
        cls, points: Floats, objects: Ints, noise: Floats | None, censoring: Ints | None
    ) -> StandardisedPoints:
        _validate_points(points)
        values = list(points.T)
        if censoring is not None:
            censoring = censoring.T
            values = [column[flags == 0] for column, flags in zip(values, censoring, strict=True)]
        origin, scale = np.array([(np.median(axis), _estimate_scale(axis)) for axis in values]).T
        steps = np.round((points - origin) / scale / _QUANTISATION_STEP)
        keys = columns = (steps * _QUANTISATION_STEP).T
        if noise is not None:
            noise = np.moveaxis(noise / scale / scale[:, None], 0, -1)
            keys = np.vstack([np.einsum("aai->ai", noise), columns])
        data = cls(columns=columns, noise=noise, origin=origin, scale=scale, censoring=censoring)
        return replace(data, object_indices=objects).take(np.lexsort(keys))

    @property
    def size(self) -> int:
        """The number of points."""
        return self.columns.shape[1]

    @property
    def dimension(self) -> int:
        """The number of coordinates."""
        return len(self.columns)

    @cached_property
    def points(self) -> Floats:
        """The columns as (point, coordinate)."""
        return np.ascontiguousarray(self.columns.T)

    @cached_property
    def log_jacobian(self) -> float:
        """ln L in standard units minus ln L in original units. Censored values add nothing."""
        counts = self.size if self.censoring is None else (self.censoring == 0).sum(axis=1)
        return float((counts * np.log(self.scale)).sum())

    @property
    def censored_last(self) -> StandardisedPoints:
        """The same data, with the censored rows moved to the end."""
        if self.censoring is None:
            return self
        return self.take(np.argsort(self.censoring.any(axis=0), kind="stable"))

    @cached_property
    def kernel_arguments(self) -> tuple[Floats, Floats | None, Ints, Floats]:
        """The leading arguments of `em.step`, for `censored_last` without weights."""
        data = self.censored_last
        if data.censoring is None:
            return data.columns, data.noise, _NO_CENSORING, _NO_WEIGHTS
        no_noise = np.zeros((self.dimension, self.dimension, data.censoring.any(axis=0).sum()))
        noise = no_noise if data.noise is None else data.noise
        return data.columns, noise, data.censoring, _NO_WEIGHTS

    def standardise(self, points: Floats) -> Floats:
        """Convert other `points` to these standard units."""
        return (points - self.origin) / self.scale

    def to_units_of(self, other: StandardisedPoints) -> StandardisedPoints:
        """Return the same rows with the origin and scale of `other`."""
        factor, shift = self.scale / other.scale, other.standardise(self.origin)
        columns = self.columns * factor[:, None] + shift[:, None]
        noise = None if self.noise is None else self.noise * np.outer(factor, factor)[..., None]
        return replace(self, columns=columns, noise=noise, origin=other.origin, scale=other.scale)

    def compute_squared_distances(self, index: SupportsIndex) -> Floats:
        """Return each point's squared distance from the point at `index`."""
        return ((self.columns - self.columns[:, [int(index)]]) ** 2).sum(axis=0)

    def take(self, rows: Ints) -> StandardisedPoints:
        """Return these rows, in the same units."""
        names = ("columns", "noise", "censoring", "weights", "object_indices")
        arrays = {name: array for name in names if (array := getattr(self, name)) is not None}
        return replace(self, **{name: array.take(rows, axis=-1) for name, array in arrays.items()})


def _validate_points(points: Floats) -> None:
    if points.size == 0:
        raise InputError(f"Expected at least 1 row and column in `points`, but got {points.shape}.")
    if (magnitude := np.abs(points).max()) > _MAX_MAGNITUDE:
        raise InputError(
            f"Expected |points| <= {_MAX_MAGNITUDE:g}, but got {magnitude:g}. Take logarithms."
        )


def _flag_censored(measurements: Measurements) -> Ints | None:
    below, above = np.isinf(measurements.lower), np.isinf(measurements.upper)
    flags = np.select([below & above, below, above], [UNKNOWN, 1, -1]) * ~measurements.categorical
    return flags.astype(np.int8) if flags.any() else None


def _approximate_likelihoods(catalogue: Catalogue) -> tuple[Floats, Floats] | None:
    """Return each object's likelihood as a Gaussian: its mean minus the point, and covariance."""
    if (samples := catalogue.samples) is not None:
        means, covariances = [], []
        for rows in map(slice, samples.offsets[:-1], samples.offsets[1:], strict=True):
            weights = np.exp(samples.log_prior[rows].min() - samples.log_prior[rows])
            weights /= weights.sum()
            means.append(weights @ samples.values[rows])
            offsets = samples.values[rows] - means[-1]
            covariances.append((offsets.T * weights) @ offsets)
        return np.array(means) - catalogue.points, np.array(covariances)
    if (errors := catalogue.measurements.gaussian_errors()) is None:
        return None
    continuous = ~catalogue.measurements.categorical
    return errors[0] * continuous, errors[1] * continuous * continuous[:, None]


def _estimate_scale(column: Floats) -> float:
    """Estimate sigma from the quartiles, or less if they span a gap between narrow clusters."""
    values, window = np.sort(column), max(len(column) // 5, 10)
    extent = values[-1] - values[0]
    quartile_scale = np.ptp(np.quantile(values, [0.25, 0.75])) / 1.349
    # A Gaussian's densest fifth spans half a sigma.
    cluster_scale = 20 * (values[window:] - values[:-window]).min(initial=np.inf)
    scales = (quartile_scale, cluster_scale, extent)
    positive = [scale for scale in scales if extent / _MAX_MAGNITUDE < scale < np.inf]
    return float(min(positive, default=abs(values[0]) or 1.0))
