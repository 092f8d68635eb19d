"""The cosmology, spin and mass models that the readers include in the weights."""

import numpy as np
import pytest
from scipy import stats

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw import cosmology
from popstudy.popsim.gw.coordinates import Binaries, Coordinates
from popstudy.popsim.gw.mass_models import tabulate_mass_distribution
from popstudy.popsim.gw.spins import compute_log_chi_eff_density

from .test_posterior_files import DISTANCES, GRID, VOLUMES
from .test_sampling_priors import draw_aligned_spins


def test_cosmology_matches_astropy():
    np.testing.assert_allclose(
        cosmology.compute_luminosity_distance_mpc(GRID), DISTANCES, rtol=1e-6
    )
    np.testing.assert_allclose(cosmology.compute_volume_derivative_gpc3(GRID), VOLUMES, rtol=1e-6)
    np.testing.assert_allclose(cosmology.compute_redshift(DISTANCES), GRID, rtol=1e-6)


@pytest.mark.parametrize("q", [0.1, 0.6, 1.0])
def test_compute_log_chi_eff_density_matches_draws(q):
    rng = np.random.default_rng(4)
    spins = rng.uniform(0, 0.8, (2, 100_000)) * rng.uniform(-1, 1, (2, 100_000))
    edges = np.linspace(-0.8, 0.8, 4001)
    density = np.exp(
        compute_log_chi_eff_density((edges[1:] + edges[:-1]) / 2, np.full(4000, q), 0.8)
    )
    cdf = np.concatenate([[0], np.cumsum(density * np.diff(edges))])
    assert cdf[-1] == pytest.approx(1, abs=2e-3)
    chi_eff = (spins[0] + q * spins[1]) / (1 + q)
    assert stats.kstest(chi_eff, lambda x: np.interp(x, edges, cdf)).pvalue > 0.01


@pytest.mark.parametrize("max_spin", [(0.9, 0.05), (0.05, 0.9), (0.5, 0.0)])
def test_compute_log_chi_eff_density_handles_unequal_limits(max_spin):
    rng, edges = np.random.default_rng(6), np.linspace(-0.6, 0.6, 6001)
    chi_eff = (
        draw_aligned_spins(rng, max_spin[0]) + 0.6 * draw_aligned_spins(rng, max_spin[1])
    ) / 1.6
    centres = (edges[1:] + edges[:-1]) / 2
    density = np.exp(compute_log_chi_eff_density(centres, np.full(6000, 0.6), np.array(max_spin)))
    cdf = np.concatenate([[0], np.cumsum(density * np.diff(edges))])
    assert stats.kstest(chi_eff, lambda x: np.interp(x, edges, cdf)).pvalue > 0.01


@pytest.mark.parametrize("column", ["m1", "ln(chirp_mass)", "log10(m2)", "q", "chi_eff"])
def test_coordinates_transform_applies_fiducial_masses(column):
    """Reweighting uniform draws must recover the fiducial population, for any coordinate."""
    rng = np.random.default_rng(0)
    ln_m2, ln_m1 = np.sort(rng.uniform(np.log(4), np.log(110), (200_000, 2))).T
    binaries = Binaries(m1=np.exp(ln_m1), m2=np.exp(ln_m2), chi_eff=rng.uniform(-1, 1, len(ln_m1)))
    points, log_correction = Coordinates.parse([column]).transform(binaries, None)
    population = tabulate_mass_distribution().compute_density(ln_m1, ln_m2)
    low, high = np.quantile(
        rng.choice(points[:, 0], 5000, p=population / population.sum()), [0.3, 0.7]
    )
    inside = (low < points[:, 0]) & (points[:, 0] < high)
    volume = np.log(110 / 4) ** 2 / 2 * (2 if column == "chi_eff" else 1)
    terms = np.exp(-log_correction) * inside * volume
    assert abs(terms.mean() - (high - low)) < 4 * terms.std() / len(terms) ** 0.5


@pytest.mark.parametrize("columns", ["m1*chi_eff", "chi_eff,2*chi_eff", "m1,q,chi_eff,redshift"])
def test_coordinates_parse_rejects_unknown_prior(columns):
    with pytest.raises(InputError, match="`columns`"):
        Coordinates.parse(columns.split(","))
