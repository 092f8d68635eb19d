"""Array type aliases, and validation of arrays from users."""

import reprlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from popstudy.popsim.exceptions import InputError

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def take_rows(table: NDArray[Any] | None, rows: Ints) -> Any:
    """Return `table[rows]`, or None if `table` is None."""
    return None if table is None else table[rows]


def set_fields(instance: object, **values: object) -> None:
    """Set fields of a frozen dataclass from its `__post_init__`."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)


def to_real_array(values: ArrayLike, name: str) -> Floats:
    """Convert `values` to a float array, with NaN for masked cells. `name` labels errors."""
    try:
        if np.iscomplexobj(values):
            raise TypeError
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(float), np.nan)
        return np.asarray(values, dtype=float)
    except TypeError, ValueError:
        raise InputError(
            f"{name} must hold real numbers in rows of equal length, but got "
            f"{reprlib.repr(values)}."
        ) from None


def as_table(values: ArrayLike, name: str) -> Floats:
    """Convert `values` to a finite (row, coordinate) array. A 1-D array is one coordinate."""
    table = to_real_array(values, name)
    if table.ndim not in (1, 2) or not np.isfinite(table).all():
        raise InputError(
            f"{name} must be a 1-D or 2-D array of finite numbers, but has shape {table.shape} "
            f"and {np.count_nonzero(~np.isfinite(table))} non-finite values."
        )
    return np.ascontiguousarray(table[:, None] if table.ndim == 1 else table)


def as_column(values: ArrayLike, size: int, name: str) -> Floats:
    """Convert `values` to a float array of shape (size,) with no NaN."""
    column = to_real_array(values, name)
    if column.shape != (size,):
        raise InputError(f"{name} must have shape ({size},), but got shape {column.shape}.")
    if np.isnan(column).any():
        raise InputError(f"{name} must not contain NaN, but has {np.isnan(column).sum()}.")
    return column
