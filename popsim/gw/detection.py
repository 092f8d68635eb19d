"""Detection models, and the injection sets that describe their selection effects.

Detection depends on noisy data, not on true values (Essick & Fishbach 2024). Every injection is
kept and weighted by its detection probability, since accepting them at random would add noise and
leave almost none at low masses. Injections serve an integral, so they have a fixed seed.
"""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Protocol

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.gw import cosmology
from popstudy.popsim.gw.masses import to_chirp_eta
from popstudy.popsim.gw.noise import NoiseModel, NoisyObservables, measure_binaries
from popstudy.popsim.gw.parameters import MAX_MASS_MSUN, MIN_MASS_MSUN
from popstudy.popsim.gw.redshift import FIDUCIAL_REDSHIFT_MODEL, MAX_REDSHIFT
from popstudy.popsim.quasi_random import (
    draw_sobol_uniforms,
    invert_histogram_cdf,
    invert_truncated_normal_cdf,
)

SATURATION_MSUN = 30.0
# The constants of `HorizonDetection` are fitted to GWTC-3's injections.
NEUTRON_STAR_RANGE_MPC = {"O3": 120.0, "O4": 160.0, "O5": 330.0}  # only their ratios matter
THRESHOLD_SNR = 9.0
ORIENTATION_SD = 0.44  # of the logarithm of the orientation factor
O3_RANGE_MPC, CHIRP_POWER = 696.0, 5 / 6  # the distance of unit SNR is this range times Mc^(5/6)
CUTOFF_MSUN, CUTOFF_SHARPNESS, CUTOFF_POWER = 534.0, 2.48, 1.97  # heavy mergers leave the band
INJECTED_SPIN_SD = 0.4
_CELL_COUNT = 256


@dataclass(frozen=True, kw_only=True, eq=False)
class InjectionSet:
    """Injections whose `weights`, times a rate density, sum to the expected detections per year."""

    ln_masses: Floats  # (injection, 2), in the source frame
    areas: Floats  # in (ln m1, ln m2), that each injection represents
    weights: Floats  # for a density in (ln m1, ln m2[, chi_eff]) and the fiducial redshift model
    redshift: Floats | None = None
    chi_eff: Floats | None = None


class DetectionModel(Protocol):
    """A hashable model of which binaries are detected."""

    def simulate_injections(
        self, count: int, *, spins: bool = False, seed: int = 0
    ) -> InjectionSet:
        """Simulate `count` injections, with chi_eff if `spins`."""


@lru_cache(maxsize=6)
def get_injections(model: DetectionModel, count: int, spins: bool, seed: int = 0) -> InjectionSet:
    """Return the cached result of `model.simulate_injections`."""
    return model.simulate_injections(count, spins=spins, seed=seed)


@dataclass(frozen=True)
class ChirpMassDetection:
    """Detection with probability min(1, (measured Mc / 30 solar masses)^exponent)."""

    exponent: float
    noise: NoiseModel
    noise_scale: float

    def measure(self, points: Floats, rng: np.random.Generator) -> tuple[NoisyObservables, Floats]:
        """Measure true `points`. Return the observables and their detection probabilities."""
        observed = measure_binaries(points, self.noise, self.noise_scale, rng)
        return observed, np.clip(observed.chirp_msun / SATURATION_MSUN, 1e-6, 1) ** self.exponent

    def simulate_injections(
        self, count: int, *, spins: bool = False, seed: int = 0
    ) -> InjectionSet:
        """Simulate injections over the default grid, and a factor of two beyond it."""
        ln_masses, areas, uniforms = _draw_injection_masses(count, (0.5, 362.0), int(spins), seed)
        chi_eff = 2 * uniforms[0] - 1 if spins else None
        points = ln_masses if chi_eff is None else np.column_stack([ln_masses, chi_eff])
        weights = self.measure(points, np.random.default_rng(seed))[1] * areas * (1 + spins)
        return InjectionSet(ln_masses=ln_masses, areas=areas, weights=weights, chi_eff=chi_eff)


@dataclass(frozen=True)
class HorizonDetection:
    """Detection of mergers whose SNR, measured with unit noise, exceeds a threshold.

    The true SNR is orientation * range(redshifted masses) / luminosity distance, where the
    orientation factor is log-normal about 1. Masses are rows of (ln m1, ln m2).
    """

    sensitivity: str

    def compute_log_range_mpc(self, ln_redshifted: Floats) -> Floats:
        """Compute ln of the distance at which a binary of median orientation has unit SNR."""
        gain = NEUTRON_STAR_RANGE_MPC[self.sensitivity] / NEUTRON_STAR_RANGE_MPC["O3"]
        ln_chirp, ln_eta = to_chirp_eta(ln_redshifted)
        ln_total = ln_chirp - 0.6 * ln_eta
        cutoff = np.log1p(np.exp(CUTOFF_SHARPNESS * (ln_total - np.log(CUTOFF_MSUN))))
        return np.log(gain * O3_RANGE_MPC) + CHIRP_POWER * ln_chirp - CUTOFF_POWER * cutoff

    def compute_log_median_snr(self, ln_masses: Floats, redshift: Floats) -> Floats:
        """Compute ln SNR at the median orientation, from source-frame masses."""
        log_range = self.compute_log_range_mpc(ln_masses + np.log1p(redshift)[:, None])
        return log_range - np.log(cosmology.compute_luminosity_distance_mpc(redshift))

    def compute_probability(self, ln_masses: Floats, redshift: Floats) -> Floats:
        """Compute the detection probability, marginalised over orientation and noise."""
        log_snr = self.compute_log_median_snr(ln_masses, redshift)
        return np.exp(np.interp(log_snr, *_tabulate_log_probability()))

    def draw_snr(
        self, ln_masses: Floats, redshift: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Draw ln(orientation) and the measured SNR, conditional on detection."""
        median, count = self.compute_log_median_snr(ln_masses, redshift), len(redshift)
        ln_snr = invert_histogram_cdf(
            rng.random(count), *_bin_true_snr(median), np.ones(count, int)
        )
        snr = invert_truncated_normal_cdf(
            rng.random(count), np.exp(ln_snr), 1, THRESHOLD_SNR, np.inf
        )
        return ln_snr - median, snr

    def draw_redshifts(self, ln_masses: Floats, rng: np.random.Generator) -> Floats:
        """Draw redshifts under the fiducial redshift model, conditional on detection."""
        count, edges = len(ln_masses), np.geomspace(1e-3, MAX_REDSHIFT, _CELL_COUNT + 1)
        centres = (edges[1:] + edges[:-1]) / 2
        p_det = self.compute_probability(ln_masses.repeat(_CELL_COUNT, 0), np.tile(centres, count))
        exposure = np.exp(FIDUCIAL_REDSHIFT_MODEL.compute_log_exposure(centres))
        histograms = (
            np.tile(edges, (count, 1)),
            p_det.reshape(count, -1) * exposure * np.diff(edges),
        )
        return invert_histogram_cdf(rng.random(count), *histograms, np.ones(count, int))

    def simulate_injections(
        self, count: int, *, spins: bool = False, seed: int = 0
    ) -> InjectionSet:
        """Simulate injections over all masses, at redshifts near each one's horizon."""
        from scipy.special import expit, logit

        mass_range = MIN_MASS_MSUN, MAX_MASS_MSUN
        ln_masses, areas, uniforms = _draw_injection_masses(count, mass_range, 1 + spins, seed)
        # ln z is logistic about the horizon, and truncated at MAX_REDSHIFT.
        horizon_mpc = np.exp(self.compute_log_range_mpc(ln_masses)) / THRESHOLD_SNR
        centre, scale = np.log(1.3 * cosmology.compute_redshift(horizon_mpc)), 0.36
        max_cdf = expit((np.log(MAX_REDSHIFT) - centre) / scale)
        cdf = uniforms[0] * max_cdf
        redshift = np.exp(centre + scale * logit(cdf))
        volumes = areas * max_cdf * scale * redshift / (cdf * (1 - cdf))
        exposure = np.exp(FIDUCIAL_REDSHIFT_MODEL.compute_log_exposure(redshift))
        weights = volumes * exposure * self.compute_probability(ln_masses, redshift)
        injections = InjectionSet(
            ln_masses=ln_masses, areas=areas, weights=weights, redshift=redshift
        )
        if not spins:
            return injections
        # chi_eff follows a truncated Cauchy distribution, and does not affect detection.
        angle = np.arctan(1 / INJECTED_SPIN_SD)
        chi_eff = INJECTED_SPIN_SD * np.tan((2 * uniforms[1] - 1) * angle)
        lengths = 2 * angle * (INJECTED_SPIN_SD + chi_eff**2 / INJECTED_SPIN_SD)
        return replace(injections, chi_eff=chi_eff, weights=weights * lengths)


def _draw_injection_masses(
    count: int, range_msun: tuple[float, float], extra_rows: int, seed: int
) -> tuple[Floats, Floats, list[Floats]]:
    """Draw (ln m1, ln m2), densest at low and equal masses, with their areas and extra uniforms."""
    rng, (low, high) = np.random.default_rng(seed), np.log(range_msun)
    first, second, *extra = draw_sobol_uniforms(np.array([count]), 2 + extra_rows, rng)
    offset = (high - low) * first
    ln_ratio = offset * second * (1 + 3 * second) / 4
    areas = (high - low) * offset * (1 + 6 * second) / 4 / count
    return np.column_stack([low + offset, low + offset - ln_ratio]), areas, extra


def _bin_true_snr(median: Floats) -> tuple[Floats, Floats]:
    """Return cell edges in true ln SNR, and P(cell and detection), for each ln(median SNR)."""
    from scipy.special import ndtr

    low = np.maximum(median - 6 * ORIENTATION_SD, np.log(THRESHOLD_SNR / 4))
    high = np.maximum(median, np.log(THRESHOLD_SNR)) + 6 * ORIENTATION_SD
    edges = np.ascontiguousarray(np.linspace(low, high, _CELL_COUNT + 1, axis=1))
    centres = (edges[:, 1:] + edges[:, :-1]) / 2
    offsets = (centres - median[:, None]) / ORIENTATION_SD
    masses = np.exp(-(offsets**2) / 2) / np.sqrt(2 * np.pi) * np.diff(edges) / ORIENTATION_SD
    return edges, masses * ndtr(np.exp(centres) - THRESHOLD_SNR)


@cache
def _tabulate_log_probability() -> tuple[Floats, Floats]:
    medians = np.linspace(-6, 6, 1201)
    return medians, np.log(np.minimum(_bin_true_snr(medians)[1].sum(axis=1), 1))
