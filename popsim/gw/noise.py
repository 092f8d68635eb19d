"""Noisy observables of a binary, and posterior samples of its masses given them.

The noise models `consistent` and `gwtc` set each sigma from data already measured, never from true
values, so the likelihood is a product of normals in (ln Mc, ln eta, chi_eff). `paper` is equation 1
of Mandel et al. 2017, whose sigmas depend on the true values.

The default prior is flat in (ln m1, ln m2), so samples need no reweighting. A prior flat in
(Mc, eta) vanishes at equal masses, where its importance weights have infinite variance.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.gw import masses
from popstudy.popsim.gw.masses import to_chirp_eta
from popstudy.popsim.quasi_random import invert_histogram_cdf, invert_truncated_normal_cdf
from popstudy.popsim.samples import Samples

NoiseModel = Literal["consistent", "paper", "gwtc"]
SamplingPrior = Literal["log-masses", "chirp-eta"]
Observable = tuple[Floats, Floats]  # measured values, and their sigmas
MIN_SNR = 8.0
REFERENCE_SNR = 12.0  # sigmas are quoted at this SNR, and scale as 1 / SNR
ETA_SIGMA, SPIN_SIGMA = 0.03, 0.1
GWTC_MIN_HEAVY_MSUN = 15.0
GWTC_CHIRP_SIGMAS = (0.029, 0.076)  # light, heavy
GWTC_ETA_SIGMAS = (0.14, 0.085)  # posteriors are narrower, being truncated at eta = 1/4
PAPER_ETA_RANGE = (0.01, 0.25)
_RATIO_CELLS, _RATIO_HALF_WIDTH_SIGMA = 128, 5.5  # the grid of the mass ratio's posterior


@dataclass(frozen=True, kw_only=True, eq=False)
class NoisyObservables:
    """Measured (ln Mc, ln eta), or (Mc, eta) for the noise `paper`, and optionally chi_eff."""

    snr: Floats
    values: Floats  # (event, parameter)
    sigmas: Floats  # (event, parameter)
    chirp_msun: Floats  # measured

    @staticmethod
    def stack(snr: Floats, *observed: Observable, is_logarithmic: bool = True) -> NoisyObservables:
        """Stack one observable per parameter."""
        values, sigmas = (np.column_stack(columns) for columns in zip(*observed, strict=True))
        chirp_msun = np.exp(values[:, 0]) if is_logarithmic else values[:, 0]
        return NoisyObservables(snr=snr, values=values, sigmas=sigmas, chirp_msun=chirp_msun)

    def take(self, events: Ints) -> NoisyObservables:
        """Select the events at these indices."""
        return NoisyObservables(**{name: values[events] for name, values in vars(self).items()})

    @staticmethod
    def concatenate(parts: list[NoisyObservables]) -> NoisyObservables:
        """Concatenate the events of `parts`."""
        fields = {name: np.concatenate([vars(x)[name] for x in parts]) for name in vars(parts[0])}
        return NoisyObservables(**fields)


def measure_binaries(
    points: Floats, noise: NoiseModel, scale: float, rng: np.random.Generator
) -> NoisyObservables:
    """Measure true (ln m1, ln m2[, chi_eff]), with p(SNR) proportional to SNR^-4."""
    snr = MIN_SNR * (1 - rng.random(len(points))) ** (-1 / 3)
    factor, (ln_chirp, ln_eta) = scale * REFERENCE_SNR / snr, to_chirp_eta(points)
    if noise == "paper":
        true_chirp, true_eta = np.exp(ln_chirp), np.exp(ln_eta)
        chirp = add_noise(true_chirp, true_chirp * _get_chirp_sigma(ln_eta) * factor, rng)
        eta = add_noise(true_eta, true_eta * ETA_SIGMA * factor, rng)
    elif noise == "consistent":
        eta = add_noise(ln_eta, ETA_SIGMA * factor, rng)
        chirp = add_noise(ln_chirp, _get_chirp_sigma(eta[0]) * factor, rng)
    else:  # refine the chirp mass of the events that are first measured as light
        fine, coarse = GWTC_CHIRP_SIGMAS
        first, _ = add_noise(ln_chirp, coarse * factor, rng)
        refined, _ = refine_measurement(ln_chirp, first, coarse * factor, fine * factor, rng)
        light = first < np.log(GWTC_MIN_HEAVY_MSUN)
        chirp = np.where(light, refined, first), np.where(light, fine, coarse) * factor
        eta = add_noise(ln_eta, np.where(light, *GWTC_ETA_SIGMAS) * factor, rng)
    spins = [add_noise(points[:, 2], SPIN_SIGMA * factor, rng)] if points.shape[1] == 3 else []
    return NoisyObservables.stack(snr, chirp, eta, *spins, is_logarithmic=noise != "paper")


def add_noise(true: Floats, sigma: Floats, rng: np.random.Generator) -> Observable:
    """Measure `true` with normal noise."""
    return true + sigma * rng.standard_normal(len(true)), sigma


def refine_measurement(
    true: Floats, first: Floats, coarse: Floats, fine: Floats, rng: np.random.Generator
) -> Observable:
    """Reduce the sigma of `first` from `coarse` to `fine`, by adding a second measurement.

    The likelihood remains normal even if `fine` depends on `first`.
    """
    second, _ = add_noise(true, (fine**-2 - coarse**-2) ** -0.5, rng)
    return second + (first - second) * (fine / coarse) ** 2, fine


def _get_chirp_sigma(ln_eta: Floats) -> Floats:
    """Return the relative error of the chirp mass."""
    return np.select([ln_eta >= np.log(0.1), ln_eta >= np.log(0.05)], [0.01, 0.03], 0.1)


def sample_posteriors(
    observed: NoisyObservables,
    noise: NoiseModel,
    prior: SamplingPrior,
    counts: Ints,
    uniforms: Floats,
) -> Samples:
    """Map a row of `uniforms` per parameter to counts[i] posterior samples of each event i.

    The noise `paper` ignores `prior`, and uses one flat in (Mc, eta).
    """
    values, sigmas = observed.values.T, observed.sigmas.T

    def invert_normal(axis: int, low: float, high: float, shift: Floats | float = 0.0) -> Floats:
        mean = values[axis] + shift
        return invert_truncated_normal_cdf(uniforms[axis], mean, sigmas[axis], low, high, counts)

    if noise != "paper" and prior == "log-masses":
        ln_chirp = invert_normal(0, -np.inf, np.inf)
        ln_ratio = _invert_ratio_posterior(uniforms[1], values[1], sigmas[1], counts)
        log_prior = np.zeros_like(ln_ratio)
    else:
        if noise == "paper":
            ln_chirp = np.log(invert_normal(0, np.finfo(float).eps, np.inf))
            ln_eta = np.log(invert_normal(1, *PAPER_ETA_RANGE))
        else:  # a prior flat in x shifts the normal posterior of ln x by sigma^2
            ln_chirp = invert_normal(0, -np.inf, np.inf, sigmas[0] ** 2)
            ln_eta = invert_normal(1, -np.inf, masses.LN_ETA_MAX, sigmas[1] ** 2)
        ln_ratio = masses.compute_ln_mass_ratio(ln_eta)
        log_prior = masses.compute_log_chirp_eta_prior(ln_chirp, ln_eta)
    spins = [invert_normal(2, -1, 1)] if len(values) == 3 else []
    return Samples(
        values=np.column_stack([*masses.to_component_masses(ln_chirp, ln_ratio), *spins]),
        offsets=np.concatenate([[0], np.cumsum(counts)]),
        log_prior=log_prior,
    )


def _invert_ratio_posterior(
    uniforms: Floats, ln_eta: Floats, sigma: Floats, counts: Ints
) -> Floats:
    """Map `uniforms` to ln(m1 / m2), in proportion to the likelihood of the measured `ln_eta`."""
    half_width = _RATIO_HALF_WIDTH_SIGMA * sigma
    low = masses.compute_ln_mass_ratio(ln_eta + half_width)
    high = masses.compute_ln_mass_ratio(np.minimum(ln_eta, masses.LN_ETA_MAX) - half_width)
    edges = np.ascontiguousarray(np.linspace(low, high, _RATIO_CELLS + 1, axis=1))
    residuals = (masses.compute_ln_eta((edges[:, 1:] + edges[:, :-1]) / 2).T - ln_eta) / sigma
    likelihood = np.exp(((residuals**2).min(axis=0) - residuals**2) / 2)
    return invert_histogram_cdf(uniforms, edges, np.ascontiguousarray(likelihood.T), counts)
