"""A study file's `[[check]]` entry, which bounds a measure. See `check_evaluation.py`."""

from collections.abc import Collection, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.validation.scoring.measures import Factor, get_measure, split_difference


class Check(BaseModel):
    """A bound that must hold for every cell, method and target that it selects.

    Parameters
    ----------
    measure : str
        The measure to bound, such as "coverage".
    method : str, optional
        A method's label. By default, every method.
    target : str, optional
        A class, a parameter or a test. "mu" also selects "mu[0]". By default, all.
    at : dict, optional
        Factors' values, such as ``{"size": [80, 400]}``. By default, every cell.
    min, max : float, optional
        The bounds. `calibration_p_value` needs none; its `min` is the false-positive rate.
    near : float, optional
        The same as equal `min` and `max`.
    tolerance : float, default 0
        How far beyond its bound a value may lie and still pass.

    Examples
    --------
    >>> print(popstudy.Check(measure="coverage", near=0.9, tolerance=0.05))
    coverage ≈ 0.9 (tolerance 0.05)
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    measure: str
    method: str | None = Field(default=None, description="A method's label; by default, all")
    target: str | None = Field(default=None, description="A class, parameter or test; else all")
    at: dict[str, Any] = Field(default={}, description="Factors' values, as {size = [80, 400]}")
    min: float | None = None
    max: float | None = None
    near: float | None = Field(default=None, description="The same as equal `min` and `max`")
    tolerance: float = Field(default=0.0, ge=0, description="The margin allowed beyond a bound")

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, entry: Any) -> Any:
        for key in entry if isinstance(entry, Mapping) else ():
            if key not in cls.model_fields:
                error = make_unknown_name_error("key", key, cls.model_fields)
                raise InputError(f"{error} A factor's value goes in `at`, as at = {{size = 400}}.")
        return entry

    @field_validator("measure")
    @classmethod
    def _validate_measure(cls, name: str) -> str:
        get_measure(name)
        return name

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        measure = get_measure(self.measure)
        if measure.is_p_value:
            if split_difference(self.measure)[1] is not None:
                raise InputError(
                    f"{self.measure} is undefined: p-values have no paired difference."
                )
            if (self.max, self.near) != (None, None):
                raise InputError(f"A check of {self.measure} takes only `min`, or no bound.")
            if self.min is not None and not 0 < self.min < 1:
                raise InputError(
                    f"`min` is a false-positive rate such as 0.01, but got {self.min}."
                )
            return self
        bounds = [bound for bound in (self.low, self.high) if bound is not None]
        if not bounds or (self.near is not None and (self.min, self.max) != (None, None)):
            raise InputError(
                f"A check of {self.measure} needs `min`, `max` or both, or else `near`."
            )
        if bounds != sorted(bounds):
            raise InputError(f"`min` = {self.min} cannot exceed `max` = {self.max}.")
        if measure.is_proportion and not all(0 <= bound <= 1 for bound in bounds):
            raise InputError(f"Bounds on {self.measure} must be from 0 to 1, but got {bounds}.")
        is_extreme = measure.is_proportion and (self.low == 1 or self.high == 0)
        if (self.low == self.high or is_extreme) and self.tolerance == 0:
            raise InputError(f"To show that {self.measure} is exact needs a `tolerance` above 0.")
        if self.target is not None and measure.target_kind is None:
            raise InputError(f"{self.measure} has no targets: remove `target` = {self.target!r}.")
        if self.measure == "nsim":
            raise InputError(
                "nsim has no Monte Carlo error. Set `measure` to failure_rate instead."
            )
        return self

    @property
    def low(self) -> float | None:
        """The lower bound, if there is one."""
        return self.min if self.near is None else self.near

    @property
    def high(self) -> float | None:
        """The upper bound, if there is one."""
        return self.max if self.near is None else self.near

    def methods_among(self, labels: Collection[str]) -> list[str]:
        """Return the `labels` that the check selects. `gmm` also selects a sweep's `gmm[k=5]`."""
        reference = split_difference(self.measure)[1]
        if reference is not None and reference not in labels:
            raise make_unknown_name_error("method in a check", reference, labels)
        return [
            name
            for name in select_names("method in a check", self.method, labels)
            if name != reference
        ]

    def values_among(self, factors: Mapping[str, Collection[Any]]) -> dict[str, list[Any]]:
        """Return the values that `at` selects from `factors`, keyed by option or dimension."""
        selected = {}
        for key, requested in self.at.items():
            factor = Factor.from_name(key)
            name = next((n for n in (key, factor.option, factor.dimension) if n in factors), None)
            if name is None:
                raise make_unknown_name_error("factor in a check", key, factors)
            selected[name] = requested if isinstance(requested, list) and requested else [requested]
            for value in selected[name]:
                if value not in list(factors[name]):
                    raise make_unknown_name_error(
                        f"value of {key} in a check", str(value), map(str, factors[name])
                    )
        return selected

    def __str__(self) -> str:
        if get_measure(self.measure).is_p_value:
            return self.measure + (f" (false-positive rate {self.min:g})" if self.min else "")
        bounds = {"≥": self.min, "≤": self.max, "≈": self.near}
        text = " and ".join(f"{sign} {at:g}" for sign, at in bounds.items() if at is not None)
        tolerance = f" (tolerance {self.tolerance:g})" if self.tolerance else ""
        return f"{self.measure} {text}{tolerance}"


def select_names(kind: str, requested: str | None, names: Collection[str]) -> list[str]:
    """Return all `names`, or those that match `requested` with or without a bracketed suffix."""
    selected = [name for name in names if requested in (None, name, name.partition("[")[0])]
    if requested is not None and not selected:
        raise make_unknown_name_error(kind, requested, names)
    return selected
