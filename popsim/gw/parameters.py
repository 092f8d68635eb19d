"""The parameters of the built-in populations, with their defaults, limits and priors."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal

from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.popsim.gw.redshift import (
    RedshiftModel,
)

MassModelName = Literal["power-law", "power-law-peak", "broken-power-law-two-peaks"]

MIN_MASS_MSUN, MAX_MASS_MSUN = 1.0, 300.0  # the range of the mock injections
UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Parameter:
    """A population parameter. The source defaults to `value`, and a fit to `prior` if it is set."""

    description: str
    value: float
    limits: tuple[float, float]
    prior: str | None = None


KAPPA = Parameter(
    "Index of R(z) ~ (1 + z)^kappa.", RedshiftModel.kappa, (-10, 10), "uniform(-6, 6)"
)
SPIN_PARAMETERS = {
    "chi_eff_mean": Parameter("The mean of chi_eff at q = 1.", 0.06, (-1, 1)),
    "chi_eff_sd": Parameter("The width of chi_eff.", 0.11, (1e-3, 10)),
    "chi_eff_slope": Parameter("The change in the mean of chi_eff with q.", 0.0, (-2, 2)),
}
_ALPHA = Parameter("p(m1) falls as m1^-alpha.", 3.4, (-20, 20), "uniform(-4, 12)")
_SHARED = {
    "beta": Parameter("p(q | m1) grows as q^beta.", 1.08, (-10, 20), "uniform(-2, 7)"),
    "m_min": Parameter("Minimum mass.", 5.08, (MIN_MASS_MSUN, 50), "uniform(2, 6.5)"),
    "delta_m": Parameter("Taper length above m_min.", 4.83, (0, 50), "uniform(0.01, 10)"),
    "m_max": Parameter("Maximum mass of the power law.", 100.0, (10, 280)),
}
_PEAK = {
    "peak_fraction": Parameter("Untapered fraction in peaks.", 0.039, (0, 1), "uniform(0, 1)"),
    "peak_mean": Parameter("The peak's mass.", 33.7, (2, 100), "uniform(20, 50)"),
    "peak_sd": Parameter("The peak's width.", 3.56, (0.05, 100), "uniform(1, 10)"),
}
MASS_MODEL_PARAMETERS: Mapping[str, Mapping[str, Parameter]] = {
    "power-law": {"alpha": _ALPHA, **_SHARED},
    "power-law-peak": {"alpha": _ALPHA, **_SHARED, **_PEAK},
    "broken-power-law-two-peaks": {
        "alpha_1": replace(_ALPHA, description="Index alpha below m_break.", value=1.7),
        "alpha_2": replace(_ALPHA, description="Index alpha above m_break.", value=4.5),
        "m_break": Parameter("Mass at which the index changes.", 35.6, (2, 280), "uniform(20, 50)"),
        **_SHARED,
        **_PEAK,
        "peak_fraction": replace(_PEAK["peak_fraction"], value=0.64),
        "low_peak_share": Parameter("Low peak's fraction of both.", 0.92, (0, 1), "uniform(0, 1)"),
        "low_peak_mean": Parameter("The low peak's mass.", 9.8, (2, 100), "uniform(6.5, 15)"),
        "low_peak_sd": Parameter("The low peak's width.", 0.7, (0.05, 100), "uniform(0.3, 3)"),
    },
}


def get_mass_parameters(name: str) -> Mapping[str, Parameter]:
    """Return the parameters of a built-in mass model."""
    if name not in MASS_MODEL_PARAMETERS:
        raise make_unknown_name_error(
            "population", name, [*MASS_MODEL_PARAMETERS, "file.py:function"]
        )
    return MASS_MODEL_PARAMETERS[name]


def validate_parameter_names(names: Iterable[str], allowed: Iterable[str], population: str) -> None:
    """Raise `InputError` for any of `names` that is not a parameter of `population`."""
    allowed = list(allowed)
    for name in names:
        if name not in allowed:
            raise make_unknown_name_error(f"parameter of {population}:", name, allowed)


def is_finite_number(value: object) -> bool:
    """Return whether `value` is a finite real number, and not a bool."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def validate_parameter_value(name: str, value: float, limits: tuple[float, float]) -> float:
    """Return `value` as a float, or raise `InputError` if it is outside `limits`."""
    if not limits[0] <= value <= limits[1]:
        raise InputError(f"{name} = {value:g} must lie between {limits[0]:g} and {limits[1]:g}.")
    return float(value)


def validate_mass_range(m_min: float, m_max: float) -> None:
    """Raise `InputError` unless `m_max` is over 10% above `m_min`."""
    if m_max <= 1.1 * m_min:
        raise InputError(
            f"m_max (down to {m_max:g}) must stay over 10% above m_min (up to {m_min:g})."
        )
