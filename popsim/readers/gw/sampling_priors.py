"""Evaluate an event's sampling prior on masses and distance, as a density in (ln m1, ln m2, z).

The Jacobians are simple in logarithms. Redshifting only shifts ln m, and the map from
(ln M, ln q) to (ln m1, ln m2) preserves area whether M is the primary, total or chirp mass.
"""

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.gw import cosmology
from popstudy.popsim.gw.coordinates import Binaries
from popstudy.popsim.readers.gw.bilby_priors import BilbyPrior, Priors, UnsupportedPriorError

_MASSES = ("mass_1", "mass_2", "chirp_mass", "total_mass")
_RATIOS = ("mass_ratio", "symmetric_mass_ratio")
MASS_PARAMETERS = (*_MASSES, *(f"{name}_source" for name in _MASSES), *_RATIOS)
DISTANCE_PARAMETERS = ("redshift", "comoving_distance", "luminosity_distance")


def compute_log_mass_prior(priors: Priors, binaries: Binaries) -> tuple[Floats, str]:
    """Return the log-density in (ln m1, ln m2), and its description."""
    sampled = [name for name in MASS_PARAMETERS if name in priors]
    stems = {name.removesuffix("_source") for name in sampled}
    if len(sampled) != 2 or not (stems == {"mass_1", "mass_2"} or len(stems & set(_RATIOS)) == 1):
        raise UnsupportedPriorError(
            f"The file has priors on {', '.join(sampled)}, but expected priors on both component "
            "masses, or on one mass and a mass ratio."
        )
    m1, m2 = binaries.m1, binaries.m2
    q, redshift_factor = m2 / m1, 1 if binaries.redshift is None else 1 + binaries.redshift
    masses = {"mass_1": m1, "mass_2": m2, "total_mass": m1 + m2, "chirp_mass": binaries.chirp_mass}
    values = {f"{name}_source": mass for name, mass in masses.items()}
    values |= {name: mass * redshift_factor for name, mass in masses.items()}
    values |= {"mass_ratio": q, "symmetric_mass_ratio": q / (1 + q) ** 2}
    terms = (priors[key].compute_log_density(values[key]) + np.log(values[key]) for key in sampled)
    log_density = np.asarray(sum(terms))
    if "symmetric_mass_ratio" in sampled:
        log_density += np.log(np.maximum(1 - q, 1e-9) / (1 + q))  # d ln eta / d ln q
    kinds = {priors[name].kind for name in sampled}
    is_flat = all(kind.startswith("UniformInComponents") for kind in kinds)
    if is_flat or (kinds == {"Uniform"} and stems == {"mass_1", "mass_2"}):
        is_source = sampled[0].endswith("_source") or binaries.redshift is None
        return log_density, f"flat in {'source' if is_source else 'detector'}-frame masses"
    return log_density, " and ".join(f"{priors[name].kind} {name}" for name in sampled)


def compute_log_redshift_prior(prior: BilbyPrior, name: str, z: Floats) -> tuple[Floats, str]:
    """Return the log-density in `z` of a prior on the distance `name`, and its description."""
    if prior.is_fixed:
        if np.ptp(z) > 1e-6 * z.mean():
            raise UnsupportedPriorError(
                f"The file's prior fixes {name}, but the sampled distances vary. bilby records "
                "this after marginalising over distance, and discards the true prior."
            )
        return np.zeros(len(z)), "at a fixed distance"
    if prior.kind in ("UniformSourceFrame", "UniformComovingVolume"):
        log_density = np.log(cosmology.compute_volume_derivative_gpc3(z))
        if prior.kind == "UniformComovingVolume":
            return log_density, "uniform in comoving volume"
        return log_density - np.log1p(z), "uniform in comoving volume and source time"
    if name == "redshift":
        return prior.compute_log_density(z), f"{prior.kind} redshift"
    if name == "comoving_distance":
        log_density = prior.compute_log_density(cosmology.compute_comoving_distance_mpc(z))
        log_density += np.log(cosmology.compute_comoving_derivative_mpc(z))
        return log_density, f"{prior.kind} {name}"
    log_density = prior.compute_log_density(cosmology.compute_luminosity_distance_mpc(z))
    log_density += np.log(cosmology.compute_luminosity_derivative_mpc(z))
    is_euclidean = prior.kind == "PowerLaw" and prior.arguments["alpha"] == 2
    return log_density, "Euclidean in distance" if is_euclidean else f"{prior.kind} distance"
