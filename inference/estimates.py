"""The result of a method that estimates named parameters or tests named hypotheses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np

from popstudy.inference.density import Density
from popstudy.popsim.arrays import Floats, set_fields
from popstudy.popsim.exceptions import InputError

_PARAMETER_FIELDS = ("draws", "values", "errors", "intervals")


class InvalidResultError(InputError):
    """A method's result is malformed, as opposed to the method rejecting its input."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimates:
    """Estimates of named parameters, and the p-values of named tests.

    A study scores each parameter against the entry of the same name in `Truth.parameters`. A
    parameter may be an array, whose elements are then scored as ``mu[0]``, ``mu[1]`` and so on.

    Parameters
    ----------
    draws : mapping of str to array_like, optional
        Posterior or bootstrap draws, along the first axis, with chains concatenated. They give the
        estimate (their mean), its error, its interval and the rank of the truth.
    values : mapping of str to float or array_like, optional
        Point estimates. They replace the mean of the draws.
    errors : mapping of str to float or array_like, optional
        Standard errors. Without draws or intervals, they give normal intervals.
    intervals : mapping of str to (low, high), optional
        Intervals at the study's level, which a method receives if it has the option `level`.
    p_values : mapping of str to float, optional
        The results of tests. A study scores them by `rejection_rate`.
    converged : bool, default True
        False makes the trial count as failed.
    diagnostics : mapping of str to float, optional
        Diagnostics of the fit, such as R-hat. A study stores them.
    notes : sequence of str, optional
        Messages for the user.
    density : Density, optional
        The fitted population, from which mock catalogues can be drawn.

    Examples
    --------
    >>> estimates = popstudy.Estimates(values={"mu": 2.1}, errors={"mu": 0.2})
    >>> estimates.interval("mu", 0.9).round(2)
    array([1.77, 2.43])
    >>> test = popstudy.Estimates(p_values={"bimodal": 0.03})
    """

    draws: Mapping[str, Any] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    errors: Mapping[str, Any] = field(default_factory=dict)
    intervals: Mapping[str, Any] = field(default_factory=dict)
    p_values: Mapping[str, float] = field(default_factory=dict)
    converged: bool = True
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    density: Density | None = None

    def __post_init__(self) -> None:
        set_fields(self, **{key: _to_arrays(key, getattr(self, key)) for key in _PARAMETER_FIELDS})
        set_fields(
            self,
            p_values=validate_scalars("p_values", self.p_values),
            converged=bool(self.converged),
            diagnostics=validate_scalars("diagnostics", self.diagnostics),
            notes=normalise_notes(self.notes),
        )
        for name in self.names:
            self._validate_shapes(name)
        if self.converged:  # a failed fit may contain any values
            self._validate_values()

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the estimated parameters."""
        return tuple({**self.draws, **self.values, **self.errors, **self.intervals})

    def value(self, name: str) -> Floats:
        """Return a parameter's point estimate.

        Parameters
        ----------
        name : str
            One of `names`.

        Returns
        -------
        ndarray
            Its entry in `values`, else the mean of its draws, else its interval's midpoint.
        """
        if name in self.values:
            return np.asarray(self.values[name])
        return np.asarray((self.draws if name in self.draws else self.intervals)[name].mean(axis=0))

    def error(self, name: str) -> Floats | None:
        """Return a parameter's standard error.

        Parameters
        ----------
        name : str
            One of `names`.

        Returns
        -------
        ndarray or None
            Its entry in `errors`, else the standard deviation of its draws, if it has any.
        """
        if name in self.errors:
            return np.asarray(self.errors[name])
        return np.asarray(self.draws[name].std(axis=0)) if name in self.draws else None

    def interval(self, name: str, level: float = 0.9) -> Floats | None:
        """Return a parameter's central interval.

        Parameters
        ----------
        name : str
            One of `names`.
        level : float, default 0.9
            The interval's probability. An entry in `intervals` is returned at any level.

        Returns
        -------
        ndarray or None
            The lower and upper bounds along the first axis, from `intervals`, else `draws`, else
            `errors`. None if there is only a point estimate.
        """
        tails = [(1 - level) / 2, (1 + level) / 2]
        if name in self.intervals:
            return np.asarray(self.intervals[name])
        if name in self.draws:
            return np.asarray(np.quantile(self.draws[name], tails, axis=0))
        if name in self.errors:
            sigmas = map(NormalDist().inv_cdf, tails)
            return np.array([self.value(name) + z * self.errors[name] for z in sigmas])
        return None

    def summary(self, level: float = 0.9) -> dict[str, dict[str, float]]:
        """Return every parameter's median and interval.

        Parameters
        ----------
        level : float, default 0.9
            The probability of the intervals.

        Returns
        -------
        dict
            ``{name: {"median": ..., "low": ..., "high": ...}}``, with an entry for each element of
            an array. Without draws, the median is the point estimate. Unknown bounds are NaN.
        """
        rows = {}
        for name in self.names:
            median = np.median(self.draws[name], axis=0) if name in self.draws else self.value(name)
            bounds = self.interval(name, level)
            low, high = np.full((2, *median.shape), np.nan) if bounds is None else bounds
            columns = (np.ravel(column).tolist() for column in (median, low, high))
            for element, *row in zip(list_element_names(name, median.shape), *columns, strict=True):
                rows[element] = dict(zip(("median", "low", "high"), row, strict=True))
        return rows

    def _validate_shapes(self, name: str) -> None:
        fields = [key for key in _PARAMETER_FIELDS if name in getattr(self, key)]
        shapes = {key: getattr(self, key)[name].shape for key in fields}
        if shapes.get("draws", (1,))[:1] in [(), (0,)]:
            raise InvalidResultError(
                f"draws[{name!r}] needs a first axis of draws, but has shape {shapes['draws']}. "
                "Pass a point estimate in `values`."
            )
        if (shape := shapes.get("intervals", (2,)))[:1] != (2,):
            raise InvalidResultError(f"intervals[{name!r}] must be (low, high), not shape {shape}.")
        if fields == ["errors"]:
            raise InvalidResultError(f"errors[{name!r}] has no estimate. Add one to `values`.")
        if len({shapes[key][key in ("draws", "intervals") :] for key in fields}) > 1:
            raise InvalidResultError(f"The shapes of {name!r} must agree, but got {shapes}.")

    def _validate_values(self) -> None:
        for key in _PARAMETER_FIELDS:
            for name, array in getattr(self, key).items():
                # An interval may be unbounded on one side, as an upper limit is.
                if (
                    invalid := np.isnan(array) if key == "intervals" else ~np.isfinite(array)
                ).any():
                    raise InvalidResultError(
                        f"{key}[{name!r}] must be finite, but contains {array[invalid][0]}. If the "
                        "fit failed, pass converged=False."
                    )
        for name, error in self.errors.items():
            if (error < 0).any():
                raise InvalidResultError(f"errors[{name!r}] must be >= 0, but got {error.min():g}.")
        for name, (low, high) in self.intervals.items():
            if not np.isfinite(self.value(name)).all():
                raise InvalidResultError(f"intervals[{name!r}] is unbounded, so it needs `values`.")
            if (low > high).any():
                raise InvalidResultError(
                    f"intervals[{name!r}] needs low <= high, not {low}, {high}."
                )
        for name, p_value in self.p_values.items():
            if not 0 <= p_value <= 1:
                raise InvalidResultError(f"p_values[{name!r}] must be from 0 to 1, not {p_value}.")

    def __repr__(self) -> str:
        tests = [f"{name}: p = {p_value:.2g}" for name, p_value in self.p_values.items()]
        state = [] if self.converged else ["unconverged"]
        return f"<Estimates of {', '.join([*self.names, *tests, *state]) or 'nothing'}>"


def list_element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Return `mu` for a scalar, and `mu[0]`, `mu[1]`, ... or `cov[0, 1]` for an array."""
    return [f"{name}{list(index)}" for index in np.ndindex(shape)] if shape else [name]


def validate_scalars(key: str, mapping: Mapping[str, Any]) -> dict[str, float]:
    """Convert the result's field `key`, which must have one number for each name, to floats."""
    arrays = _to_arrays(key, mapping)
    for name, array in arrays.items():
        if array.size != 1:
            raise InvalidResultError(f"{key}[{name!r}] must be 1 number, but got {array.size}.")
    return {name: array.item() for name, array in arrays.items()}


def normalise_notes(notes: str | Iterable[str]) -> tuple[str, ...]:
    """Return a result's notes as a tuple without duplicates."""
    return (notes,) if isinstance(notes, str) else tuple(dict.fromkeys(map(str, notes)))


def to_float_array(name: str, value: Any) -> Floats:
    """Convert `value` to an array of floats, or raise an error that names it."""
    try:
        return np.asarray(value, dtype=float)
    except TypeError, ValueError:
        message = f"{name} must be numbers in a regular array, but got {value!r:.60}."
        raise InvalidResultError(message) from None


def _to_arrays(key: str, mapping: Any) -> dict[str, Floats]:
    if not hasattr(mapping, "items"):
        raise InvalidResultError(f"`{key}` must be a dictionary by name, but got {mapping!r:.60}.")
    return {str(name): to_float_array(f"{key}[{name!r}]", value) for name, value in mapping.items()}
