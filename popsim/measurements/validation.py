"""Validate and normalise a catalogue's declared errors, limits, resolution and weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from popstudy.popsim.arrays import Floats, Ints, as_column, to_real_array
from popstudy.popsim.exceptions import InputError

UPPER_LIMIT, LOWER_LIMIT = 1, -1  # the NASA Exoplanet Archive's convention
_CORRELATION_TOLERANCE = 1e-6


@dataclass(frozen=True, kw_only=True, eq=False)
class DeclaredMeasurements:
    """The fields of `Catalogue` that this package reads. `Catalogue` documents them."""

    points: Floats
    coordinates: tuple[str, ...] = ()
    errors: Floats | None = None
    asymmetries: Floats | None = None
    correlations: Floats | None = None
    limits: Ints | None = None
    resolution: Floats | None = None
    weights: Floats | None = None
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)


def validate_measurement_fields(catalogue: DeclaredMeasurements) -> dict[str, Any]:
    """Return the normalised errors, limits, resolution and weights, by field name."""
    size, dimension = catalogue.points.shape
    fields: dict[str, Any] = {"asymmetries": None, "correlations": None}
    if catalogue.errors is not None:
        fields |= _validate_errors(catalogue.errors, catalogue.asymmetries, (size, dimension))
        if catalogue.correlations is not None:
            fields["correlations"] = _validate_correlations(catalogue.correlations, size, dimension)
    if catalogue.limits is not None:
        fields["limits"] = _validate_limits(catalogue.limits, (size, dimension))
    if catalogue.resolution is not None:
        fields["resolution"] = _validate_resolution(catalogue.resolution, (size, dimension))
    if catalogue.weights is not None:
        weights = fields["weights"] = as_column(catalogue.weights, size, "`weights`")
        if not ((weights > 0) & (weights < np.inf)).all():
            raise InputError(
                f"`weights` must be positive and finite, but span {_format_range(weights)}. "
                "Remove rows of weight 0."
            )
    return fields


def _to_point_shape(values: Any, shape: tuple[int, int], name: str) -> Floats:
    table = to_real_array(values, f"`{name}`")
    table = table[:, None] if table.ndim == 1 else table
    if table.shape != shape:
        raise InputError(f"`{name}` must have the shape of `points`, {shape}, not {table.shape}.")
    return table


def _validate_errors(values: Any, asymmetries: Any, shape: tuple[int, int]) -> dict[str, Any]:
    errors = to_real_array(values, "`errors`")
    if errors.shape == (*shape, 2):
        below, above = np.moveaxis(np.abs(errors), -1, 0)
        errors = (below + above) / 2
        with np.errstate(invalid="ignore"):
            asymmetries = np.nan_to_num((above - below) / (above + below))
    errors = _to_point_shape(errors, shape, "errors")
    if not (np.isfinite(errors) & (errors >= 0)).all():
        raise InputError(f"`errors` must be finite and >= 0, but span {_format_range(errors)}.")
    if asymmetries is not None:
        asymmetries = _to_point_shape(asymmetries, shape, "asymmetries")
        if not (np.abs(asymmetries) <= 1).all():
            raise InputError(f"`asymmetries` must be in [-1, 1], not {_format_range(asymmetries)}.")
    return {"errors": errors, "asymmetries": asymmetries if np.any(asymmetries) else None}


def _validate_correlations(values: Any, size: int, dimension: int) -> Floats:
    matrices, shape = to_real_array(values, "`correlations`"), (size, dimension, dimension)
    if matrices.shape not in (shape, shape[1:]):
        raise InputError(f"`correlations` needs the shape {shape}, not {matrices.shape}.")
    identity = np.eye(dimension)
    try:
        np.linalg.cholesky(matrices + _CORRELATION_TOLERANCE * identity)
        valid = np.allclose(matrices, matrices.mT) and np.allclose(matrices * identity, identity)
    except np.linalg.LinAlgError:
        valid = False
    if not valid:
        raise InputError(
            "`correlations` must be symmetric and positive semi-definite, with a unit diagonal, "
            f"but got {matrices.round(3)}."
        )
    return np.broadcast_to(matrices, shape)


def _validate_limits(values: Any, shape: tuple[int, int]) -> Ints | None:
    limits = _to_point_shape(values, shape, "limits")
    if not np.isin(limits, (UPPER_LIMIT, 0, LOWER_LIMIT)).all():
        raise InputError(
            f"`limits` must be 1 (upper limit), -1 (lower limit) or 0, but got {np.unique(limits)}."
        )
    return limits.astype(np.int8) if limits.any() else None


def _validate_resolution(values: Any, shape: tuple[int, int]) -> Floats | None:
    half_widths = to_real_array(values, "`resolution`")
    if half_widths.shape != (*shape, 2):
        if half_widths.shape not in ((), shape[1:]):
            half_widths = _to_point_shape(half_widths, shape, "resolution")
        half_widths = np.broadcast_to(half_widths[..., None] / 2, (*shape, 2))
    if not (np.isfinite(half_widths) & (half_widths >= 0)).all():
        raise InputError(f"`resolution` must be finite and >= 0, but got {np.unique(values)}.")
    return half_widths if half_widths.any() else None


def _format_range(values: Floats) -> str:
    return f"{values.min():g} to {values.max():g}"
