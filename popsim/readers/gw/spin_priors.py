"""Evaluate a file's spin prior, as a ratio to the fiducial spin model.

The fiducial model is isotropic, with magnitudes uniform up to each prior's own maximum, since
reweighting cannot recover spins that were never sampled.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Floats
from popstudy.popsim.gw.spins import MAX_SPIN
from popstudy.popsim.readers.gw.bilby_priors import BilbyPrior, Priors, UnsupportedPriorError

MAX_LOW_SPIN = 0.05  # of the "low-spin" analyses of neutron stars
_SUPPORTED = [f.format(i) for i in (1, 2) for f in ("spin_{}z", "a_{}", "tilt_{}", "cos_tilt_{}")]
_UNSUPPORTED = ("chi_eff", "chi_diff", "chi_p", "spin_1x", "spin_2x")


@dataclass(frozen=True, eq=False)
class SpinPrior:
    """The prior on both spins, or on one."""

    max_spins: Floats
    description: str = ""
    log_ratio: Floats | float = 0.0  # per sample: ln(prior / fiducial model), up to a constant
    allows_chi_eff: bool = True  # false if a parameter that determines chi_eff was fixed


def select_spin_priors(priors: Priors) -> dict[str, BilbyPrior]:
    """Return the priors on spin parameters, renaming chi_1 and chi_2 to spin_1z and spin_2z."""
    aliases = {"chi_1": "spin_1z", "chi_2": "spin_2z"}
    priors = {aliases.get(name, name): prior for name, prior in priors.items()}
    return {name: priors[name] for name in (*_SUPPORTED, *_UNSUPPORTED) if name in priors}


def infer_default_spin_prior(chi_eff: Floats | None) -> SpinPrior:
    """Return the fiducial model, recognising a low-spin analysis by its range of `chi_eff`."""
    is_low_spin = chi_eff is not None and np.abs(chi_eff).max() <= MAX_LOW_SPIN
    return SpinPrior(np.full(2, MAX_LOW_SPIN if is_low_spin else MAX_SPIN))


def evaluate_spin_prior(priors: Priors, table: pd.DataFrame) -> SpinPrior:
    """Evaluate the result of `select_spin_priors` at the samples in `table`."""
    for name in _UNSUPPORTED:
        if name in priors and not priors[name].is_fixed:
            raise UnsupportedPriorError(f"The file's prior on {name} cannot be divided out.")
    first, second = (_evaluate_component(priors, table, i) for i in (1, 2))
    max_spins = np.append(first.max_spins, second.max_spins)
    return SpinPrior(
        max_spins,
        f"spins {' and '.join(dict.fromkeys([first.description, second.description]))}",
        log_ratio=first.log_ratio + second.log_ratio,
        allows_chi_eff=first.allows_chi_eff and second.allows_chi_eff and bool(max_spins.any()),
    )


def _evaluate_component(priors: Priors, table: pd.DataFrame, i: int) -> SpinPrior:
    def get_samples(name: str) -> Floats:
        if name not in table:
            raise UnsupportedPriorError(f"The file has a prior on {name}, but no samples of it.")
        return table[name].to_numpy()

    is_aligned = f"spin_{i}z" in priors
    name = f"spin_{i}z" if is_aligned else f"a_{i}"
    prior = priors.get(name, BilbyPrior("Uniform"))
    if prior.is_fixed:
        return SpinPrior(np.zeros(1), "fixed", allows_chi_eff=prior.arguments.get("peak") == 0)
    if prior.kind == "AlignedSpin":
        return _evaluate_aligned_spin(prior)
    max_spin = max(prior.arguments.get("maximum", MAX_SPIN), -prior.arguments.get("minimum", 0))
    max_spins, magnitude = np.array([max_spin]), f"{prior.kind} up to {max_spin:g}"
    if is_aligned:
        values = get_samples(name)
        # An isotropic spin of uniform magnitude has aligned-component density -ln|s / max_spin|.
        fiducial = -np.log(np.clip(np.abs(values) / max_spin, 1e-12, 1 - 1e-12))
        log_density = prior.compute_log_density(values)
        return SpinPrior(max_spins, f"aligned, {magnitude}", log_density - np.log(fiducial))
    log_ratio = 0.0 if prior.kind == "Uniform" else prior.compute_log_density(get_samples(name))
    tilt_name = f"cos_tilt_{i}" if f"cos_tilt_{i}" in priors else f"tilt_{i}"
    isotropic = BilbyPrior("Uniform" if tilt_name.startswith("cos") else "Sine")
    tilt = priors.get(tilt_name, isotropic)
    direction = "at a fixed tilt" if tilt.is_fixed else "isotropic"
    if not tilt.is_fixed and tilt.kind != isotropic.kind:
        direction, tilts = f"{tilt.kind} in {tilt_name[:-2]}", get_samples(tilt_name)
        log_ratio = log_ratio + tilt.compute_log_density(tilts)
        log_ratio -= isotropic.compute_log_density(tilts)
    return SpinPrior(max_spins, f"{direction}, {magnitude}", log_ratio, not tilt.is_fixed)


def _evaluate_aligned_spin(prior: BilbyPrior) -> SpinPrior:
    """Accept bilby's AlignedSpin if it is the projection of the fiducial model, as by default."""
    magnitude = prior.nested.get("a_prior", BilbyPrior("Uniform", prior.arguments))
    cosine = prior.nested.get("z_prior", BilbyPrior("Uniform"))
    starts_at_zero = "a_prior" not in prior.nested or magnitude.arguments.get("minimum", 0) == 0
    bounds = cosine.arguments.get("minimum", -1), cosine.arguments.get("maximum", 1)
    is_uniform = magnitude.kind == cosine.kind == "Uniform"
    if not (is_uniform and starts_at_zero and bounds in ((-1, 1), (0, 1))):
        raise UnsupportedPriorError(
            "The file's prior AlignedSpin can be divided out only if a_prior is uniform from zero "
            "and z_prior is isotropic."
        )
    max_spin = magnitude.arguments.get("maximum", 1.0)
    return SpinPrior(np.array([max_spin]), f"aligned, up to {max_spin:g}")
