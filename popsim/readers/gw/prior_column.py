"""Interpret a file's `prior` column: detect its variables, and apply their Jacobian.

gwpopulation_pipe and GWInferno write the density in the variables that their user chose. The
column names usually identify these. Otherwise the values may.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw import cosmology
from popstudy.popsim.gw.coordinates import Binaries
from popstudy.popsim.gw.spins import MAX_SPIN, compute_log_chi_eff_density
from popstudy.popsim.readers.gw.parameters import find_mass_pair
from popstudy.popsim.readers.options import MassFrame, ReadOptions, SecondaryVariable

_NEAREST_COUNT = 40  # injections, which estimate the detection efficiency to about 20%
_MIN_EFFICIENCY, _MAX_EFFICIENCY = 0.2, 2.0  # allowing for detector downtime and that noise


def infer_secondary_from_names(names: Collection[str]) -> SecondaryVariable | None:
    """Return whether the density is in q or in m2, or None if there are columns for both."""
    if "mass_ratio" not in names:
        return "m2"
    return None if any(name.startswith("mass_2") for name in names) else "q"


def infer_secondary_from_efficiency(binaries: Binaries, log_weights: Floats) -> SecondaryVariable:
    """Return whether the injections' density is in q or in m2, which differ by a factor m1.

    A search detects most nearby massive mergers, so only one convention gives an efficiency near 1
    for them. `log_weights` is -ln(generated * prior), under the fiducial spin model.
    """
    is_q = _has_plausible_efficiency(binaries, log_weights)
    if is_q == _has_plausible_efficiency(binaries, log_weights - np.log(binaries.m1)):
        raise InputError(
            "Cannot determine whether the injections' `prior` column is a density in (m1, q) or "
            "(m1, m2). Set injection_prior_in=q or injection_prior_in=m2."
        )
    return "q" if is_q else "m2"


def compute_log_mass_jacobian(
    binaries: Binaries, names: Collection[str], secondary: SecondaryVariable
) -> Floats:
    """Return the term that converts a log-density in a mass and `secondary` to (ln m1, ln m2)."""
    primary = getattr(binaries, _get_primary_name(names))
    return np.log(primary * (binaries.m2 if secondary == "m2" else binaries.m2 / binaries.m1))


def convert_prior_column(
    table: pd.DataFrame, binaries: Binaries, frame: MassFrame, options: ReadOptions, uses_spin: bool
) -> tuple[Floats, str]:
    """Return the samples' tabulated log-prior in (ln m1, ln m2, z), and its description.

    If `uses_spin`, chi_eff is a coordinate, so its contribution to the column must be known.
    """
    tabulated = np.asarray(np.log(table["prior"]) if "prior" in table else table["log_prior"])
    log_spin = None
    if binaries.chi_eff is not None and "a_1" not in table:
        q = binaries.m2 / binaries.m1
        log_spin = compute_log_chi_eff_density(binaries.chi_eff, q, MAX_SPIN)
    factors = _detect_factors(tabulated, binaries, log_spin)
    if log_spin is not None and uses_spin and factors is None:
        raise InputError("Cannot determine whether the `prior` column includes chi_eff. Remove it.")
    secondary = infer_secondary_from_names(table.columns) or options.prior_in
    if secondary is None:
        if factors is None or np.ptp(tabulated) == 0:
            raise InputError(
                "Cannot determine whether the `prior` column is a density in (m1, q) or (m1, m2). "
                "Set prior_in=q or prior_in=m2."
            )
        secondary = "q" if factors[0] else "m2"
    log_prior = tabulated + compute_log_mass_jacobian(binaries, table.columns, secondary)
    axes = [_get_primary_name(table.columns), secondary]
    if binaries.redshift is not None:
        axes.append("z" if frame == "source" else "distance")
        if frame == "detector":
            log_prior += (1 if secondary == "q" else 2) * np.log1p(binaries.redshift)
            log_prior += np.log(cosmology.compute_luminosity_derivative_mpc(binaries.redshift))
    if log_spin is not None and factors is not None and factors[1]:
        log_prior -= log_spin
        axes.append("chi_eff")
    return log_prior, f"the file's prior column, as a {frame}-frame density in ({', '.join(axes)})"


def _get_primary_name(names: Collection[str]) -> str:
    pair = find_mass_pair(names)
    return "chirp_mass" if pair and pair[0].startswith("chirp") else "m1"


def _detect_factors(
    log_prior: Floats, binaries: Binaries, log_spin: Floats | None
) -> list[bool] | None:
    """Return whether the prior has the factors m1 and p(chi_eff | q), or None for another form.

    The standard prior is flat in both masses, so in (m1, m2) it depends only on redshift, and in
    (m1, q) it gains a factor m1. The exponents are fitted by least squares.
    """
    factors = [np.log(binaries.m1)] if log_spin is None else [np.log(binaries.m1), log_spin]
    if binaries.redshift is None:
        polynomial = np.ones((len(log_prior), 1))
    else:
        log_redshift = np.log(binaries.redshift)
        polynomial = np.vander(log_redshift - log_redshift.mean(), 6)
    design = np.column_stack([*factors, polynomial])
    coefficients = np.linalg.lstsq(design, log_prior)[0]
    exponents, residuals = coefficients[: len(factors)], log_prior - design @ coefficients
    is_present = exponents > 0.5
    if np.std(residuals) > 0.01 or np.abs(exponents - is_present).max() > 0.1:
        return None
    return list(is_present)


def _has_plausible_efficiency(binaries: Binaries, log_weights: Floats) -> bool:
    """Return whether weights for a density in (m1, q, z) give an efficiency that tends to 1."""
    assert binaries.redshift is not None
    m1, q = binaries.m1, binaries.m2 / binaries.m1
    m1_low, m1_high = np.quantile(m1, [0.5, 0.9])
    in_box = (m1 >= m1_low) & (m1 <= m1_high)
    q_low, q_high = np.quantile(q[in_box], [0.3, 0.8])
    in_box &= (q >= q_low) & (q <= q_high)
    if in_box.sum() < 4 * _NEAREST_COUNT:
        return False
    order = np.flatnonzero(in_box)[np.argsort(binaries.redshift[in_box])][: 4 * _NEAREST_COUNT]
    z = binaries.redshift[order]
    # The detected fraction of mergers uniform in the box, and in volume out to each injection.
    terms_gpc3 = np.exp(log_weights[order]) * cosmology.compute_volume_derivative_gpc3(z)
    volume_gpc3 = 4e-9 * np.pi / 3 * cosmology.compute_comoving_distance_mpc(z) ** 3
    efficiency = np.cumsum(terms_gpc3) / (volume_gpc3 * (m1_high - m1_low) * (q_high - q_low))
    nearest, farthest = efficiency[_NEAREST_COUNT - 1], efficiency[-1]
    return bool(_MIN_EFFICIENCY < nearest < _MAX_EFFICIENCY and nearest < 2 * farthest)
