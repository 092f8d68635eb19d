"""The built-in black-hole mass distributions, for both NumPy and PyTensor.

    p(m1)      ~ shape(m1) S(m1)
    p(q | m1)  ~ q^beta S(q m1), normalised for each m1

S tapers from 0 at m_min to 1 at m_min + delta_m (Talbot & Thrane 2018). For m2 <= m1, the density
in (ln m1, ln m2) factorises into a function of each mass. Masses are in solar masses, and `xp` is
`numpy` or `pytensor.tensor`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.gw.parameters import get_mass_parameters, validate_parameter_names

MAX_PEAK_MSUN = 100.0
# A sharp cutoff has no gradient, so a fitted m_max uses a logistic cutoff of this width in ln m.
SOFT_CUTOFF_WIDTH, HARD_CUTOFF_WIDTH = 0.01, 1e-9
TABLE_NODES = 4096

Values = Mapping[str, Any]


def compute_mass_factors(
    xp: Any,
    population: str,
    ln_m: Any,
    values: Values,
    cutoff_width: Any = HARD_CUTOFF_WIDTH,
    *,
    erf: Callable[[Any], Any],
) -> tuple[Any, Any]:
    """Compute the unnormalised primary and secondary factors at increasing nodes `ln_m`.

    `erf` is the error function of a scalar: `math.erf` for NumPy, or `pytensor.tensor.erf`.
    """
    taper = _compute_taper(xp, xp.exp(ln_m), values["m_min"], values["delta_m"])
    cutoff = 1 / (1 + xp.exp(xp.clip((ln_m - xp.log(values["m_max"])) / cutoff_width, -50, 50)))

    def compute_peak(prefix: str) -> Any:
        """Compute a normal density in mass, normalised from m_min to MAX_PEAK_MSUN, in ln m."""
        mass, mean, scale = xp.exp(ln_m), values[f"{prefix}_mean"], values[f"{prefix}_sd"] * 2**0.5
        total = erf((MAX_PEAK_MSUN - mean) / scale) - erf((values["m_min"] - mean) / scale) + 1e-15
        kernel = xp.exp(-(((mass - mean) / scale) ** 2))
        return mass * kernel * 2 / (math.sqrt(math.pi) * scale * total)

    is_broken = population == "broken-power-law-two-peaks"
    compute_shape = _compute_broken_power_law if is_broken else _compute_power_law
    shape = compute_shape(xp, ln_m, cutoff, values)
    if population != "power-law":
        peaks, fraction = compute_peak("peak"), values["peak_fraction"]
        if is_broken:
            low_fraction = values["low_peak_share"]
            peaks = low_fraction * compute_peak("low_peak") + (1 - low_fraction) * peaks
        shape = (1 - fraction) * shape + fraction * peaks
    secondary = xp.exp((values["beta"] + 1) * ln_m) * taper
    # The trapezoid rule on the same nodes keeps p(m1) exact even where the taper is unresolved.
    # The first node has no interval below it, so it takes the second node's integral.
    areas = (secondary[1:] + secondary[:-1]) * (ln_m[1:] - ln_m[:-1]) / 2
    return shape * taper / xp.concatenate([areas[:1], xp.cumsum(areas)]), secondary


def _compute_taper(xp: Any, mass: Any, m_min: Any, delta_m: Any) -> Any:
    """Compute S = 1 / (1 + exp(1/x - 1/(1 - x))), clipped at 1e-87 to avoid overflow."""
    x = xp.clip((mass - m_min) / (delta_m + 1e-12), 0.005, 0.995)
    return 1 / (1 + xp.exp(1 / x - 1 / (1 - x)))


def _integrate_exponential(xp: Any, exponent: Any, low: Any, high: Any) -> Any:
    """Integrate exp(exponent * x) from `low` to `high`."""
    exponent = xp.where(xp.abs(exponent) < 1e-9, 1e-9, exponent)
    return xp.exp(exponent * low) * xp.expm1(exponent * (high - low)) / exponent


def _compute_power_law(xp: Any, ln_m: Any, cutoff: Any, values: Values) -> Any:
    """Compute m^-alpha from m_min to m_max, as a normalised density in ln m."""
    exponent = 1 - values["alpha"]
    total = _integrate_exponential(xp, exponent, xp.log(values["m_min"]), xp.log(values["m_max"]))
    return xp.exp(exponent * ln_m) * cutoff / total


def _compute_broken_power_law(xp: Any, ln_m: Any, cutoff: Any, values: Values) -> Any:
    ln_break = xp.log(values["m_break"])
    low, high = (xp.log(values[name]) - ln_break for name in ("m_min", "m_max"))
    below, above, joint = 1 - values["alpha_1"], 1 - values["alpha_2"], xp.clip(0.0, low, high)
    total = _integrate_exponential(xp, below, low, joint)
    total += _integrate_exponential(xp, above, joint, high)
    x = ln_m - ln_break
    return xp.exp(xp.where(x < 0, below, above) * x) * cutoff / total


def compute_max_mass(m_max: float, cutoff_width: float) -> float:
    """Compute the upper bound of a population's support."""
    return max(MAX_PEAK_MSUN, m_max * math.exp(6 * cutoff_width))


@dataclass(frozen=True, eq=False)
class MassDistribution:
    """A built-in mass distribution, normalised and tabulated."""

    ln_m: Floats  # (node,)
    primary_factor: Floats  # (node,)
    secondary_factor: Floats  # (node,)
    marginal: Floats  # (node,): the density of ln m1

    def compute_primary_density(self, ln_m1: Floats) -> Floats:
        """Compute the marginal density of ln m1."""
        return self._interpolate(self.marginal, ln_m1)

    def compute_density(self, ln_m1: Floats, ln_m2: Floats) -> Floats:
        """Compute the density in (ln m1, ln m2)."""
        primary = self._interpolate(self.primary_factor, ln_m1)
        return primary * self._interpolate(self.secondary_factor, ln_m2) * (ln_m2 <= ln_m1)

    def _interpolate(self, table: Floats, ln_m: Floats) -> Floats:
        return np.interp(ln_m, self.ln_m, table, left=0, right=0)


def tabulate_mass_distribution(
    population: str = "power-law-peak",
    *,
    cutoff_width: float = HARD_CUTOFF_WIDTH,
    **overrides: float,
) -> MassDistribution:
    """Tabulate a built-in population, with `overrides` replacing its default parameters."""
    parameters = get_mass_parameters(population)
    validate_parameter_names(overrides, parameters, population)
    values = {name: parameter.value for name, parameter in parameters.items()} | overrides
    max_mass = compute_max_mass(values["m_max"], cutoff_width)
    uniform_nodes = np.linspace(math.log(values["m_min"]), math.log(max_mass), TABLE_NODES)
    ln_m = insert_cutoff_nodes(uniform_nodes, values["m_max"])
    primary, secondary = compute_mass_factors(
        np, population, ln_m, values, cutoff_width, erf=math.erf
    )
    cumulative = np.cumsum(np.diff(ln_m) * (secondary[1:] + secondary[:-1]) / 2)
    marginal = primary * np.concatenate([[0], cumulative])
    total = np.trapezoid(marginal, ln_m)
    return MassDistribution(ln_m, primary / total, secondary, marginal / total)


def insert_cutoff_nodes(ln_m: Floats, m_max: float) -> Floats:
    """Insert a node just either side of `m_max`, so that interpolation preserves the step."""
    cutoff, offset = math.log(m_max), 100 * HARD_CUTOFF_WIDTH
    return np.union1d(ln_m[np.abs(ln_m - cutoff) > 2 * offset], [cutoff - offset, cutoff + offset])
