"""Choose a catalogue's grid, from defaults or from the user's `bins` and `ranges`."""

from collections.abc import Mapping, Sequence
from math import ceil, prod

import numpy as np

from popstudy.inference.binned_gp.prior import LENGTH_MEDIAN
from popstudy.inference.grid import Grid
from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.popsim.gw import coordinates as gw
from popstudy.popsim.measurements.validation import LOWER_LIMIT, UPPER_LIMIT

MAX_DIMENSIONS, MAX_AXIS_BINS, MAX_CELLS = 3, 64, 4096
DEFAULT_BINS = 15  # Mandel et al. 2017
MIN_GROUP_SIZE = 3  # fewer distant objects than this are outliers
_MAX_OUTLIER_FRACTION = 0.01  # in each tail
_MIN_SPANNED_BINS = 3
_MAX_REDSHIFT_QUANTILE = 0.999  # of the found injections; the remainder would take half the bins

type Ranges = Mapping[str, Sequence[float]]


def build_grid(
    catalogue: Catalogue, *, bins: int | Sequence[int] | None = None, ranges: Ranges | None = None
) -> Grid:
    """Return the grid for a catalogue. Mergers must be in natural coordinates (`GridTransform`).

    A merger's range may be in any transform of its coordinate, such as m1 for ln_m1.
    """
    names = catalogue.coordinates
    if len(names) > MAX_DIMENSIONS:
        raise InputError(
            f"Expected at most {MAX_DIMENSIONS} coordinates for a binned density, but got "
            f"{len(names)}. Select fewer `columns`, or a gmm method."
        )
    # Rate curves need a finer model. The paper's serves points, and two masses without rates.
    quantities = [_get_quantity(catalogue, name) for name in names]
    has_rates = catalogue.selection is not None and catalogue.selection.rate_unit is not None
    matern = all(quantities) and (has_rates or not catalogue.ordered)
    defaults = [gw.AXIS_DEFAULTS[quantity] for quantity in quantities if matern]
    bins = bins or [default.bin_counts[len(names) - 1] for default in defaults] or DEFAULT_BINS
    shape = (bins,) * len(names) if isinstance(bins, int) else tuple(bins)
    if len(shape) != len(names) or max(shape) > MAX_AXIS_BINS or prod(shape) > MAX_CELLS:
        raise InputError(
            f"`bins` must be one number, or one for each of {', '.join(names)}, with at most "
            f"{MAX_AXIS_BINS} per axis and {MAX_CELLS} in total, but got {list(shape)}."
        )
    requested = _parse_ranges(catalogue, ranges or {})
    bounds = np.array([requested.get(name) or _choose_range(catalogue, name) for name in names])
    if catalogue.ordered:
        axes = [axis for axis in (0, 1) if names[axis] in requested] or [0, 1]
        if shape[0] != shape[1] or (
            names[0] in requested and not np.allclose(bounds[axes], bounds[0])
        ):
            raise InputError(
                f"{names[0]} >= {names[1]}, so they need the same `bins` and `ranges`, but got "
                f"{shape[:2]} and {bounds[:2].tolist()}."
            )
        bounds[:2] = bounds[axes, 0].min(), bounds[axes, 1].max()
    lengths = [default.correlation_length for default in defaults]
    smoothness = (lengths / (LENGTH_MEDIAN * np.ptp(bounds, axis=1))).tolist() if matern else []
    grid = Grid(
        coordinates=names,
        shape=shape,
        ranges=bounds * 1.0,
        ordered=catalogue.ordered,
        smoothness=tuple(smoothness),
        matern=matern,
    )
    for name in requested:
        _validate_resolution(catalogue, grid, names.index(name))
    return grid


def _get_quantity(catalogue: Catalogue, name: str) -> str:
    """Return the merger quantity whose natural coordinate is `name`, or "" for other objects."""
    quantity = gw.QUANTITY_BY_COORDINATE.get(name, "") if catalogue.samples is not None else ""
    low, high = gw.QUANTITY_BOUNDS.get(quantity, (-np.inf, np.inf))
    median = np.median(catalogue.points[:, catalogue.coordinates.index(name)])
    return quantity if low <= median <= high else ""


def _parse_ranges(catalogue: Catalogue, ranges: Ranges) -> dict[str, tuple[float, float]]:
    """Convert `ranges` to the catalogue's coordinates, clipped to their physical bounds."""
    names, parsed = catalogue.coordinates, {}
    for key, requested in ranges.items():
        bounds, name = np.array(requested, dtype=float), key
        if not (np.isfinite(bounds).all() and bounds[0] < bounds[1]):
            raise InputError(f"`ranges` must be finite [low, high], but got {key}={requested}.")
        if key not in names and catalogue.samples and (transform := gw.find_transform(key)):
            name = gw.NATURAL_COORDINATES[transform.quantity]
            bounds = np.sort(transform.to_natural(bounds))
        if name not in names:
            raise make_unknown_name_error("coordinate in `ranges`", key, names)
        if name in parsed:
            raise InputError(f"`ranges` sets {name} twice, once as {key}. Remove one of them.")
        physical = gw.QUANTITY_BOUNDS.get(_get_quantity(catalogue, name), (-np.inf, np.inf))
        low, high = np.clip(bounds, *physical)
        if low == high:
            raise InputError(f"`ranges` has {key}={requested}, but it must overlap {physical}.")
        parsed[name] = (float(low), float(high))
    return parsed


def _validate_resolution(catalogue: Catalogue, grid: Grid, axis: int) -> None:
    """Reject a range so wide that the objects occupy only one or two of many bins."""
    name, (low, high), width = grid.coordinates[axis], grid.ranges[axis], grid.widths[axis]
    values = (catalogue.points if catalogue.samples is None else catalogue.samples.values)[:, axis]
    if 0 < np.ptp(values) / width < min(_MIN_SPANNED_BINS, grid.shape[axis] / 5):
        remedy = "Narrow `ranges`, or raise `bins`."
        if (quantity := _get_quantity(catalogue, name)) not in ("", name):
            remedy = f"For solar masses, write {quantity}=[{low:g},{high:g}] in `ranges`."
        raise InputError(
            f"The grid cannot resolve the data: {name} spans {values.min():.3g} to "
            f"{values.max():.3g}, but bins from {low:g} to {high:g} are {width:.3g} wide. {remedy}"
        )


def _choose_range(catalogue: Catalogue, name: str) -> tuple[float, float]:
    """Return the coordinate's default range: physical, and covered by any injections."""
    axis, quantity = catalogue.coordinates.index(name), _get_quantity(catalogue, name)
    if quantity in ("q", "chi_eff"):
        return gw.QUANTITY_BOUNDS[quantity]
    if not quantity or catalogue.samples is None:
        return _choose_data_range(catalogue, axis)
    low, high = np.quantile(catalogue.samples.values[:, axis], [0, 1])
    if name in catalogue.ranges:
        low, high = _choose_data_range(catalogue, axis)
    if (selection := catalogue.selection) is not None:
        first, last = np.quantile(selection.points[:, axis], [0, 1])
        overlaps = name in catalogue.ranges and first < high and low < last
        low, high = (max(low, first), min(high, last)) if overlaps else (first, last)
        if quantity in gw.MASS_NAMES and selection.rate_unit:
            quantities = map(gw.QUANTITY_BY_COORDINATE.get, catalogue.coordinates)
            ln_masses = catalogue.points[:, [other in gw.MASS_NAMES for other in quantities]]
            if ln_masses.min() > np.log(gw.MAX_NEUTRON_STAR_MSUN):
                low = max(low, np.log(gw.MIN_BLACK_HOLE_MSUN))
        if quantity == "redshift":
            high = np.quantile(selection.points[:, axis], _MAX_REDSHIFT_QUANTILE)
    if low == high:
        return _choose_data_range(catalogue, axis)
    return (0.0 if quantity == "redshift" else float(low)), float(high)


def _choose_data_range(catalogue: Catalogue, axis: int) -> tuple[float, float]:
    """Return any conventional range, widened for objects clearly beyond it, or else the data's."""
    values = catalogue.points[:, axis]
    conventional = catalogue.ranges.get(catalogue.coordinates[axis])
    if conventional is None:
        low, high = _pad_range(values[~_flag_outliers(values)])
        if catalogue.limits is None:
            return low, high
        # Extend the range for censored objects, which would otherwise pile up in the edge bin.
        flags = catalogue.limits[:, axis]
        below, above = (flags == UPPER_LIMIT).mean(), (flags == LOWER_LIMIT).mean()
        return low - below * (high - low), high + above * (high - low)
    minima = maxima = values
    if catalogue.samples is not None:
        samples, starts = catalogue.samples.values[:, axis], catalogue.samples.offsets[:-1]
        minima, maxima = np.minimum.reduceat(samples, starts), np.maximum.reduceat(samples, starts)
    elif catalogue.errors is not None:
        minima, maxima = (values + sign * 3 * catalogue.errors[:, axis] for sign in (-1, 1))
    (low, high), padded = conventional, _pad_range(values)
    return padded[0] if (maxima < low).any() else low, padded[1] if (minima > high).any() else high


def _pad_range(values: Floats) -> tuple[float, float]:
    margin = 0.05 * np.ptp(values) or 0.5
    return float(values.min() - margin), float(values.max() + margin)


def _flag_outliers(values: Floats) -> Bools:
    """Flag the few values so distant that a grid which included them would resolve nothing.

    Distances are in units of the trimmed sample's range. For a normal sample, one or two values are
    flagged beyond about 6 standard deviations, and a group beyond about 12.
    """
    tail_count = ceil(_MAX_OUTLIER_FRACTION * len(values))
    trimmed, outliers = np.sort(values)[tail_count:-tail_count], np.zeros(len(values), bool)
    if len(trimmed) < 8 or trimmed[0] == trimmed[-1]:
        return outliers
    threshold = 0.5 + 5 / np.sqrt(len(values))
    for excess in (trimmed[0] - values, values - trimmed[-1]):
        distances = excess / (trimmed[-1] - trimmed[0])
        extreme = distances > threshold + 1.5
        moderate = (distances > threshold) & ~extreme
        outliers |= extreme | (moderate & (moderate.sum() < MIN_GROUP_SIZE))
    return outliers
