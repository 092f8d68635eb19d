"""The behaviour of gmm-modes on voids, overdensities and outliers."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from popstudy import read_catalogue
from popstudy.clustering.methods.gmm import fit_gmm_modes
from popstudy.clustering.modes.overdensities import find_overdensities
from popstudy.clustering.modes.search import build_mode_tree
from popstudy.clustering.modes.tubes import FittedPoints, find_saddles
from popstudy.inference.mixture.model import Mixture
from popstudy.popsim.catalogue import Catalogue

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit_modes(points, rng, **options):
    return fit_gmm_modes(Catalogue(points=points), rng, **{"draws": 0} | options)


def draw_circle(rng, size, radius, scatter):
    angle = rng.uniform(0, 2 * np.pi, size)
    return rng.normal(radius * np.column_stack([np.cos(angle), np.sin(angle)]), scatter)


def draw_fitted_points(rng, weights, means, sigmas):
    """Draw 5000 points, and return them with their mixture."""
    weights, means, sigmas = (np.array(item, float) for item in (weights, means, sigmas))
    mixture = Mixture(weights=weights, means=means, covariances=np.eye(2) * sigmas[:, None] ** 2)
    components = rng.choice(len(weights), 5000, p=weights)
    return FittedPoints(points=rng.normal(means[components], sigmas[components]), mixture=mixture)


def test_find_overdensities_ignores_a_mode_among_neighbouring_populations(rng):
    """As exoplanets lie in period and mass: small planets, then hot and cold giants above them."""
    fitted = draw_fitted_points(
        rng,
        weights=[0.11, 0.24, 0.32, 0.1, 0.09, 0.14],
        means=[[1, -1.6], [1, -1.87], [1.1, -1.8], [0.8, -0.8], [0.5, -0.1], [3, 0.4]],
        sigmas=[[0.34, 0.12], [0.59, 0.2], [0.59, 0.54], [0.4, 1.15], [0.2, 0.3], [0.7, 0.5]],
    )
    assert not [
        item for item in find_overdensities(fitted) if 0 in item.components and item.p_value < 0.05
    ]


def test_find_overdensities_ignores_another_population_in_the_shells(rng):
    mixture = Mixture(
        weights=np.array([0.2, 0.3, 0.5]),
        means=np.array([[0], [0], [4.5]]),
        covariances=np.reshape([0.35, 1.5, 0.5], (3, 1, 1)) ** 2,
    )
    fitted = FittedPoints(points=mixture.draw(3000, rng)[0], mixture=mixture)
    assert not [item for item in find_overdensities(fitted) if item.p_value < 0.05]


def test_build_mode_tree_finds_a_valley_under_a_bridging_gaussian(rng):
    fitted = draw_fitted_points(
        rng,
        weights=[0.8, 0.1, 0.1],
        means=[[0, 0], [0, 0.8], [0.3, 1.3]],
        sigmas=[[1, 0.25], [0.25, 1], [0.2, 0.25]],
    )
    # Every path between the peaks crosses this line.
    line = np.column_stack([np.linspace(-3, 3, 200), np.full(200, 0.75)])
    assert fitted.log_densities[2] - fitted.mixture.compute_log_density(line).max() > np.log(3)
    edges = build_mode_tree(fitted, np.zeros(3, int), np.ones((1, 1)))
    assert min(edge.p_value for edge in edges) < 1e-6


@pytest.mark.parametrize("dimensions", [1, 2])
def test_gmm_modes_does_not_count_a_flat_bridge(rng, dimensions):
    counts = []
    for _ in range(30):
        positions = np.r_[rng.normal(0, 1, 900), rng.normal(7, 0.8, 400), rng.uniform(0, 7, 700)]
        points = np.column_stack([positions, rng.normal(size=(2000, dimensions - 1))])
        counts.append(fit_modes(points, rng).n_clusters)
    assert min(counts) == 2
    assert np.sum(np.array(counts) > 2) <= binom.ppf(0.99, 30, 0.05)


def test_find_saddles_gives_a_stationary_point_and_dual_normal():
    mixture = Mixture(
        weights=np.array([0.6, 0.4]),
        means=np.array([[0.0, 0.0], [4.0, 3.0]]),
        covariances=np.array([np.diag([3.0, 0.3]), np.diag([0.4, 2.0])]),
    )
    (saddle,) = find_saddles(mixture, np.arange(2))
    steps = 1e-5 * np.eye(2)
    above, below = (mixture.compute_log_density(saddle.position + sign * steps) for sign in (1, -1))
    np.testing.assert_allclose((above - below) / 2e-5, 0, atol=0.15)
    assert saddle.normal @ saddle.tangent == pytest.approx(1)
    positions = mixture.compute_log_density(saddle.position + np.outer([-0.3, 0.3], saddle.tangent))
    assert (positions > saddle.log_density).all()


def test_gmm_modes_separates_a_core_and_ring_despite_outliers(rng):
    outliers = draw_circle(rng, 10, 9, 1)
    result = fit_modes(
        np.vstack([draw_circle(rng, 400, 3, 0.15), draw_circle(rng, 300, 0, 0.4), outliers]), rng
    )
    np.testing.assert_array_equal(result.labels, np.repeat([0, 1, -1], [400, 300, 10]))
    assert result.kinds == ("separate", "separate")
    assert "(10)" in result.notes[-1]


def test_gmm_modes_finds_twenty_populations(rng):
    centres = 8.0 * np.argwhere(np.ones((5, 4)))
    assert fit_modes(rng.normal(np.repeat(centres, 50, axis=0)), rng).n_clusters == 20


def test_gmm_modes_distinguishes_a_small_population_from_outliers(rng):
    groups = [(300, [3, 3], 0.3), (12, [2.3, 0.6], [0.3, 0.05]), (3, [-1.5, 0.3], 0.05)]
    result = fit_modes(
        np.vstack([rng.normal(centre, width, (size, 2)) for size, centre, width in groups]), rng
    )
    np.testing.assert_array_equal(result.labels, np.repeat([0, 1, -1], [300, 12, 3]))


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_gmm_modes_does_not_absorb_a_distant_group(rng, dimensions):
    points = rng.normal(size=(505, dimensions))
    points[500:, 0] += 50
    labels = fit_modes(points, rng).labels
    assert (labels[:500] == 0).all() and (labels[500:] != 0).all()


def test_gmm_modes_finds_a_narrow_void_in_a_uniform_line(rng):
    values = rng.random(2000)
    values = values[np.abs(values - 0.3) > 0.01]
    np.testing.assert_array_equal(fit_modes(values, rng).labels, values < 0.3)


def test_gmm_modes_assigns_no_object_across_another_mode(rng):
    values = np.r_[rng.normal(0, 0.3, 2000), rng.normal(2, 0.2, 1000), rng.normal(1, 3, 60)]
    result = fit_modes(values, rng)
    assert result.n_clusters == 2
    assert set(result.labels[values < 0]) <= {0, -1}
    assert set(result.labels[values > 2]) <= {1, -1}


def test_gmm_modes_recovers_fractions_of_overlapping_gaussians(rng):
    # A cut at the valley would give the smaller one 18.5%.
    result = fit_modes(np.r_[rng.normal(0, 1, 16_000), rng.normal(3.6, 1, 4000)], rng)
    np.testing.assert_allclose(result.fractions, [0.8, 0.2], atol=0.006)


def test_gmm_modes_weights_change_fractions_but_not_boundaries(rng):
    values = np.r_[rng.uniform(0, 1, 400), rng.uniform(1.2, 2, 400)]
    weights = np.exp(-3 * values)
    result = fit_gmm_modes(Catalogue(points=values, weights=weights), rng, draws=0)
    np.testing.assert_array_equal(result.labels, values > 1.1)
    assert result.fractions[0] == pytest.approx(weights[:400].sum() / weights.sum(), abs=0.005)


def test_gmm_modes_finds_an_overdensity(rng):
    points = np.vstack([rng.normal(0, 1, (4800, 3)), rng.normal(0.4, 0.06, (200, 3))])
    result = fit_modes(points, rng, draws=50)
    assert result.kinds == ("background", "clump")
    low, high = result.interval(0.95)[1]
    assert 0.03 < low < 0.04 < high < 0.05
    np.testing.assert_allclose(result.centres[1], 0.4, atol=0.02)
    assert result.density.draw(5000, rng).labels.mean() == pytest.approx(0.04, abs=0.015)


def test_gmm_modes_finds_two_overdensities_on_one_background(rng):
    overdensities = rng.normal(np.repeat([[-4, 0], [4, 0]], 200, axis=0), 0.3)
    result = fit_modes(np.vstack([rng.uniform(-10, 10, (600, 2)), overdensities]), rng)
    assert result.kinds == ("background", "clump", "clump")
    np.testing.assert_allclose(result.fractions, [0.6, 0.2, 0.2], atol=0.02)


def test_gmm_modes_finds_a_rare_group_in_a_subsampled_catalogue(rng):
    points = np.vstack([rng.normal(size=(100_000, 2)), rng.normal(12, 0.5, (15, 2))])
    assert np.bincount(fit_modes(points, rng).labels + 1)[2] == 15


def test_gmm_modes_finds_the_mass_gap_of_a_synthesis(data, rng):
    path = data / "binaries/cosmic_rapid.csv"
    kinds, labels = pd.read_csv(path).kind, fit_gmm_modes(read_catalogue(path), rng, draws=0).labels
    (mixed,) = set(labels[~kinds.isin(["BHBH", "NSNS"])])
    assert (labels == mixed).sum() == 12
    assert not set(labels[kinds == "BHBH"]) & set(labels[kinds != "BHBH"])


def test_gmm_modes_finds_an_open_cluster_in_gaia(data, rng):
    path = data / "catalogues/gaia_ngc103.csv.gz"
    result = fit_gmm_modes(read_catalogue(path, columns="pmRA,pmDE,Plx"), rng, draws=0)
    assert result.kinds == ("background", "clump")
    np.testing.assert_allclose(result.centres[1], [-2.81, -1.07, 0.29], atol=0.03)
    assert 247 <= result.membership[:, 1].sum() <= 285  # the range that ASteCA gives


@pytest.mark.parametrize("size", ["pl_bmassj", "pl_radj"])
def test_gmm_modes_separates_hot_giant_planets(data, size):
    path = data / "catalogues/exoplanet_archive.csv.gz"
    planets = read_catalogue(path, columns=f"log10(pl_orbper),log10({size})")
    for seed in range(2):
        result = fit_gmm_modes(planets, np.random.default_rng(seed), draws=0)
        assert result.kinds == ("separate",) * 3


def test_gmm_modes_keeps_hot_giants_out_of_the_small_planets(data):
    path = data / "catalogues/exoplanet_archive.csv.gz"
    planets = read_catalogue(path, columns="log10(pl_eqt),log10(pl_bmassj)")
    hot_giants = (planets.points > [3, 0]).all(axis=1) & (planets.limits == 0).all(axis=1)
    for seed in range(5):
        labels = fit_gmm_modes(planets, np.random.default_rng(seed), draws=0).labels
        assert set(labels[hot_giants]) <= {1, -1}
