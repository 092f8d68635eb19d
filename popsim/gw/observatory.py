"""Draw the mergers detected in a population, and simulate their posteriors.

Five observables have normal noise: the SNR, ln(orientation), the redshifted ln Mc, ln eta and
chi_eff. Each sigma scales as 1 / SNR and depends only on measured values, so the likelihood is a
product of normals. The sigmas match those of GWTC-3's events.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.catalogue import Catalogue, Samples, Selection
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw import cosmology, noise
from popstudy.popsim.gw.catalogue import build_catalogue, build_selection
from popstudy.popsim.gw.coordinates import Binaries, Coordinates
from popstudy.popsim.gw.detection import ORIENTATION_SD, HorizonDetection, get_injections
from popstudy.popsim.gw.masses import MASS_COORDINATES, MASS_RANGES, to_chirp_eta
from popstudy.popsim.gw.redshift import FIDUCIAL_REDSHIFT_MODEL, MAX_REDSHIFT, RedshiftModel
from popstudy.popsim.quasi_random import draw_sobol_uniforms, invert_truncated_normal_cdf
from popstudy.popsim.truth import Truth

POOL_SIZE, POOL_SEED = 2**18, 1  # independent of the injections that catalogues carry
MIN_EFFECTIVE_POOL_SIZE = 30
METROPOLIS_STEPS, PROPOSAL_SIGMAS = 30, np.array([0.02, 0.02, 0.1])  # in ln m1, ln m2 and ln z

# Sigmas at the reference SNR, interpolated in a coarse measurement of the redshifted chirp mass.
CHIRP_NODES_MSUN = (9.0, 13.0, 26.0, 42.0)
CHIRP_SIGMAS = (0.004, 0.01, 0.04, 0.09)
ETA_SIGMAS = (0.16, 0.16, 0.085, 0.085)
SPIN_SIGMAS = (0.08, 0.08, 0.1, 0.15)
COARSE_CHIRP_SIGMA, ORIENTATION_SIGMA = 0.12, 0.33
DISTANCE_PRIOR_POWER = 3  # the sampling prior is uniform in volume, as in real analyses

Mergers = tuple[Floats, Floats, Floats]  # source-frame (ln m1, ln m2), redshift and chi_eff


class DetectedPopulation:
    """The distribution of detected mergers, represented by a pool of weighted injections.

    `density` is unnormalised, in (ln m1, ln m2). `values` has rate, kappa and the spin parameters.
    """

    def __init__(
        self,
        detection: HorizonDetection,
        density: Callable[..., Floats],
        values: Mapping[str, float],
    ) -> None:
        self._detection, self._density, self._values = detection, density, values
        pool = get_injections(detection, POOL_SIZE, False, POOL_SEED)
        assert pool.redshift is not None
        self._pool = pool.ln_masses, pool.redshift
        densities = density(*pool.ln_masses.T)
        residual_evolution = RedshiftModel(values["kappa"] - FIDUCIAL_REDSHIFT_MODEL.kappa)
        yields = densities * pool.weights * residual_evolution.compute_rate_factor(pool.redshift)
        if not yields.sum() ** 2 > MIN_EFFECTIVE_POOL_SIZE * (yields**2).sum():
            raise InputError(
                "The population's density is not finite, is zero, or is too narrow to simulate. "
                f"Check its parameters: {dict(values)}."
            )
        self._yields = values["rate"] * yields / (densities @ pool.areas)
        self.detections_per_year = float(self._yields.sum())
        # The effective sample size per injection.
        self.efficiency = float(self.detections_per_year**2 / (self._yields**2).sum() / POOL_SIZE)

    def draw(self, size: int, rng: np.random.Generator) -> Mergers:
        """Resample `size` mergers from the pool, and decorrelate them by Metropolis steps."""
        rows = rng.choice(POOL_SIZE, size, p=self._yields / self.detections_per_year)
        points = np.column_stack([self._pool[0][rows], np.log(self._pool[1][rows])])
        densities = self._compute_density(points)
        for _ in range(METROPOLIS_STEPS):
            proposals = points + PROPOSAL_SIGMAS * rng.standard_normal(points.shape)
            proposed = self._compute_density(proposals)
            accepted = rng.random(size) * densities < proposed
            points[accepted], densities[accepted] = proposals[accepted], proposed[accepted]
        q, values = np.exp(points[:, 1] - points[:, 0]), self._values
        mean = values["chi_eff_mean"] + values["chi_eff_slope"] * (q - 1)
        chi_eff = invert_truncated_normal_cdf(rng.random(size), mean, values["chi_eff_sd"], -1, 1)
        return points[:, :2], np.exp(points[:, 2]), chi_eff

    def _compute_density(self, points: Floats) -> Floats:
        """Compute the unnormalised density of detections in (ln m1, ln m2, ln z)."""
        ln_masses, redshift = points[:, :2], np.exp(points[:, 2])
        log_exposure = RedshiftModel(self._values["kappa"]).compute_log_exposure(redshift)
        p_det = self._detection.compute_probability(ln_masses, redshift)
        density = self._density(*ln_masses.T) * (np.exp(log_exposure) * redshift) * p_det
        return density * (redshift <= MAX_REDSHIFT)


@dataclass(frozen=True)
class Observatory:
    """A detection model, the number of samples per event, and the catalogue's coordinates."""

    detection: HorizonDetection
    samples: int
    columns: tuple[str, ...] = MASS_COORDINATES

    def measure(self, mergers: Mergers, truth: Truth, rng: np.random.Generator) -> Catalogue:
        """Measure detected `mergers`, and add their true points to `truth`."""
        samples, snr = _sample_posteriors(self.detection, mergers, self.samples, rng)
        values, log_jacobian, latent = self._transform(samples.values[:, :2], *samples.values.T[2:])
        coordinates, log_prior = _parse_columns(self.columns), samples.log_prior + log_jacobian
        has_masses = self.columns[:2] == MASS_COORDINATES
        return build_catalogue(
            replace(samples, values=values, log_prior=log_prior, latent=latent),
            points=np.median(values.reshape(len(snr), self.samples, -1), axis=1),
            coordinates=tuple(coordinates.expressions),
            definitions=coordinates.definitions,
            truth=replace(truth, points=self._transform(*mergers)[0]),
            measurement=self if self.columns == MASS_COORDINATES else None,
            columns={"snr": snr, "true_redshift": mergers[1], "true_chi_eff": mergers[2]},
            ranges=MASS_RANGES if has_masses else {},
            ordered=has_masses,
            statistics=FIDUCIAL_REDSHIFT_MODEL.to_statistics(),
            notes=coordinates.notes,
        )

    def observe(self, truth: Truth, rng: np.random.Generator) -> Catalogue:
        """Measure detected mergers with the masses `truth.points`, for mocks of a fit."""
        assert truth.points is not None
        redshift = self.detection.draw_redshifts(truth.points, rng)
        return self.measure((truth.points, redshift, np.zeros(len(redshift))), truth, rng)

    def build_selection(self, count: int, years: float) -> Selection:
        """Build a selection of `count` injections, for an exposure of `years`."""
        injections = get_injections(self.detection, count, _parse_columns(self.columns).has_spin)
        points, log_jacobian, latent = self._transform(
            injections.ln_masses, injections.redshift, injections.chi_eff
        )
        unit = f"Gpc^-3 yr^-1 at z = {FIDUCIAL_REDSHIFT_MODEL.reference_redshift:g}"
        return build_selection(
            injections, points, log_jacobian, years=years, rate_unit=unit, latent=latent
        )

    def _transform(
        self, ln_masses: Floats, redshift: Floats | None, chi_eff: Floats | None
    ) -> tuple[Floats, Floats, dict[str, Any]]:
        """Return the points in `columns`, the term this adds to a log-density, and the latents."""
        coordinates = _parse_columns(self.columns)
        latent = {} if coordinates.uses("redshift") else {"redshift": redshift}
        if self.columns == MASS_COORDINATES:
            return np.ascontiguousarray(ln_masses), np.zeros(len(ln_masses)), latent
        m1, m2 = np.exp(ln_masses.T)
        binaries = Binaries(m1=m1, m2=m2, redshift=redshift, chi_eff=chi_eff)
        return *coordinates.transform(binaries, None), latent


@lru_cache(maxsize=16)
def _parse_columns(columns: tuple[str, ...]) -> Coordinates:
    return Coordinates.parse(list(columns))


def _sample_posteriors(
    detection: HorizonDetection, mergers: Mergers, count: int, rng: np.random.Generator
) -> tuple[Samples, Floats]:
    """Return `count` samples of (ln m1, ln m2, z, chi_eff) per merger, and the measured SNRs.

    The prior is a density in the masses and chi_eff, divided by the fiducial redshift model.
    """
    ln_masses, true_redshift, chi_eff = mergers
    ln_orientation, snr = detection.draw_snr(ln_masses, true_redshift, rng)
    scale = noise.REFERENCE_SNR / snr
    ln_chirp, ln_eta = to_chirp_eta(ln_masses + np.log1p(true_redshift)[:, None])
    coarse = noise.add_noise(ln_chirp, COARSE_CHIRP_SIGMA * scale, rng)
    chirp_sigma, eta_sigma, spin_sigma = (
        scale * np.exp(np.interp(coarse[0], np.log(CHIRP_NODES_MSUN), np.log(sigmas)))
        for sigmas in (CHIRP_SIGMAS, ETA_SIGMAS, SPIN_SIGMAS)
    )
    observed = noise.NoisyObservables.stack(
        snr,
        noise.refine_measurement(ln_chirp, *coarse, chirp_sigma, rng),
        noise.add_noise(ln_eta, eta_sigma, rng),
        noise.add_noise(chi_eff, spin_sigma, rng),
    )
    orientation = noise.add_noise(ln_orientation, ORIENTATION_SIGMA * scale, rng)

    counts = np.full(len(snr), count)
    uniforms = draw_sobol_uniforms(counts, 5, rng)  # mass ratio, chirp mass, orientation, SNR, spin
    mass_spin_uniforms = uniforms[[1, 0, 4]]
    redshifted = noise.sample_posteriors(observed, "gwtc", "log-masses", counts, mass_spin_uniforms)
    true_snr = invert_truncated_normal_cdf(uniforms[3], snr, 1, 1e-3, np.inf, counts)
    ln_median_mpc = detection.compute_log_range_mpc(redshifted.values) - np.log(true_snr)
    redshift, log_prior = _sample_redshifts(uniforms[2], ln_median_mpc, orientation, counts)
    source_frame = redshifted.values[:, :2] - np.log1p(redshift)[:, None]
    values = np.column_stack([source_frame, redshift, redshifted.values[:, 2]])
    log_prior += np.log(true_snr)
    log_prior -= FIDUCIAL_REDSHIFT_MODEL.compute_log_exposure(redshift)
    return Samples(values=values, offsets=redshifted.offsets, log_prior=log_prior), snr


def _sample_redshifts(
    uniforms: Floats, ln_median_mpc: Floats, orientation: noise.Observable, counts: Ints
) -> tuple[Floats, Floats]:
    """Return each sample's redshift, and the orientation's term in its log prior.

    The distance is the orientation times exp(ln_median_mpc). The likelihood of ln(orientation), its
    population and the distance prior combine into one normal, truncated at MAX_REDSHIFT. A prior
    flat in SNR is SNR / distance in distance.
    """
    from scipy.special import ndtr, ndtri

    measured, sigma = orientation
    variance = 1 / (sigma**-2 + ORIENTATION_SD**-2)
    mean = np.repeat(variance * (measured / sigma**2 + DISTANCE_PRIOR_POWER), counts)
    sd = np.repeat(np.sqrt(variance), counts)
    max_ln_mpc = np.log(cosmology.compute_luminosity_distance_mpc(np.array(MAX_REDSHIFT)))
    max_cdf = np.maximum(ndtr((max_ln_mpc - ln_median_mpc - mean) / sd), 1e-200)
    ln_orientation = mean + sd * ndtri(uniforms * max_cdf)
    ln_distance = np.minimum(ln_median_mpc + ln_orientation, max_ln_mpc)
    redshift = np.minimum(cosmology.compute_redshift(np.exp(ln_distance)), MAX_REDSHIFT)
    log_prior = DISTANCE_PRIOR_POWER * ln_orientation - np.log(max_cdf) - ln_distance
    return redshift, log_prior + np.log(cosmology.compute_luminosity_derivative_mpc(redshift))
