from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from popstudy.clustering.methods.gmm import (
    fit_gmm_bic,
    fit_gmm_calibrated,
    fit_gmm_ks,
    fit_gmm_modes,
    fit_gmm_xd,
)
from popstudy.clustering.mixtures.density import MixtureDensity, Partition
from popstudy.inference.mixture.model import Mixture
from popstudy.popsim.catalogue import Catalogue, Samples
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.source import read_catalogue
from popstudy.popsim.synthetic.gaussians import simulate_gaussians

METHODS = {
    "bic": fit_gmm_bic,
    "ks": partial(fit_gmm_ks, starts=6, max_components=3, threshold=0.5),
    "calibrated": partial(fit_gmm_calibrated, simulations=99, significance=0.01, max_components=4),
    "xd": fit_gmm_xd,
    "modes": fit_gmm_modes,
}
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def draw_two_groups(rng, size=200, dimension=2, sigmas=8.0, fraction=0.3):
    labels = (rng.random(size) < fraction).astype(int)
    offsets = sigmas / np.sqrt(dimension) * labels[:, None]
    return rng.normal(size=(size, dimension)) + offsets, labels


def cluster(method, points, errors=None, **options):
    catalogue = Catalogue(points=points, errors=errors)
    return method(catalogue, np.random.default_rng(0), **{"draws": 10} | options)


@every_method
@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_gmm_methods_find_two_groups_largest_first(method, dimension):
    points, labels = draw_two_groups(np.random.default_rng(1), dimension=dimension)
    result = cluster(method, points, np.full(points.shape, 0.01))
    np.testing.assert_array_equal(result.labels, labels)
    np.testing.assert_allclose(result.fractions, np.bincount(labels) / len(labels), atol=1e-3)
    np.testing.assert_allclose(result.centres[1], points[labels == 1].mean(axis=0), atol=0.02)
    np.testing.assert_allclose(result.shapes[1], np.cov(points[labels == 1].T, ddof=0), atol=0.05)
    assert result.converged


@every_method
def test_gmm_methods_are_independent_of_row_order_and_units(method):
    rng = np.random.default_rng(2)
    points, errors = draw_two_groups(rng, sigmas=4)[0], rng.uniform(0.1, 0.3, (200, 2))
    order, units = rng.permutation(200), np.array([1e-20, 1e30])
    reference = cluster(method, points, errors)
    changed = cluster(method, (points[order] + 100) * units, errors[order] * units)
    np.testing.assert_allclose(changed.membership, reference.membership[order], atol=1e-6)
    np.testing.assert_allclose(changed.fraction_draws, reference.fraction_draws, atol=1e-6)
    np.testing.assert_allclose(changed.centres / units - 100, reference.centres, atol=1e-6)


BASE = draw_two_groups(np.random.default_rng(3), size=120)[0]
DEGENERATE = {
    "one object": BASE[:1],
    "two objects": BASE[:2],
    "fewer objects than columns": BASE[:6].T,
    "all equal": np.ones((30, 2)),
    "two values": np.repeat(BASE[:2], 20, axis=0),
    "repeated rows": np.repeat(BASE[:40], 3, axis=0),
    "constant column": BASE * [1, 0],
    "equal columns": BASE[:, [0, 0]],
    "far outlier": np.vstack([BASE, [1e12, -1e12]]),
    "placeholders": np.vstack([BASE, [[9.99e37, 0], [1, 9.99e37]]]),
    "Cauchy": np.random.default_rng(4).standard_cauchy((150, 2)) ** 3,
}


@every_method
@pytest.mark.parametrize("points", DEGENERATE.values(), ids=DEGENERATE)
def test_gmm_methods_handle_degenerate_catalogues(method, points):
    result = cluster(method, points, np.full(points.shape, 0.1))
    np.testing.assert_allclose(result.membership[result.labels >= 0].sum(axis=1), 1)
    np.testing.assert_allclose(result.fraction_draws.sum(axis=1), 1)
    assert np.isfinite(result.centres).all() and np.isfinite(result.shapes).all()
    assert np.isfinite(result.density.draw(20, np.random.default_rng(0)).points).all()


@pytest.mark.parametrize(
    "name", ["constant column", "equal columns", "far outlier", "placeholders"]
)
def test_gmm_modes_finds_two_populations_in_degenerate_catalogues(name):
    labels = cluster(fit_gmm_modes, DEGENERATE[name]).labels
    np.testing.assert_array_equal(
        labels[:120], draw_two_groups(np.random.default_rng(3), size=120)[1]
    )


def test_gmm_bic_reports_rounding_and_makes_no_clusters_from_it():
    result = cluster(fit_gmm_bic, np.random.default_rng(5).normal(0, 1.5, (2000, 2)).round())
    assert result.n_clusters == 1
    assert "rounded" in result.notes[0]


def test_gmm_modes_makes_no_clusters_from_duplicates_or_pileups():
    points = np.random.default_rng(5).normal(size=(60, 2))
    repeated = cluster(fit_gmm_modes, np.repeat(points, 10, axis=0))
    assert repeated.n_clusters == 1
    assert "540 of the 600" in repeated.notes[0]
    clipped = cluster(fit_gmm_modes, np.maximum(points, [-0.5, -9]))
    assert clipped.n_clusters == 1 and "pile-up" in clipped.notes[0]


def test_gmm_modes_resolves_close_groups_beside_a_distant_one():
    centres = np.repeat([[0, 0], [0, 0], [1e4, 1e4], [1e4 + 10, 1e4]], 50, axis=0)
    result = cluster(fit_gmm_modes, np.random.default_rng(5).normal(centres))
    np.testing.assert_allclose(result.fractions, [0.5, 0.25, 0.25], atol=1e-3)


def test_gmm_bic_rarely_splits_small_catalogues():
    catalogues = np.random.default_rng(6).normal(size=(60, 20, 2))
    assert (
        np.mean([cluster(fit_gmm_bic, points, draws=0).n_clusters > 1 for points in catalogues])
        < 0.15
    )


def test_gmm_methods_report_limits_and_failures():
    points = draw_two_groups(np.random.default_rng(7))[0]
    assert "max_components" in cluster(fit_gmm_bic, points, max_components=2).notes[0]
    assert cluster(fit_gmm_bic, points, components=3).n_clusters == 3
    assert "no errors" in cluster(fit_gmm_xd, points).notes[0]
    for method in (fit_gmm_ks, fit_gmm_calibrated):
        result = cluster(method, points, max_components=1)
        assert result.diagnostics["passed"] == 0 and result.notes
    with pytest.raises(InputError, match="at least 99"):
        cluster(fit_gmm_calibrated, points, significance=0.01, simulations=20)
    with pytest.raises(InputError, match=r"(?i)at least (one|1)"):
        cluster(fit_gmm_bic, np.empty((0, 2)))


def test_gmm_ks_takes_the_smallest_mixture_above_the_threshold():
    result = cluster(fit_gmm_ks, draw_two_groups(np.random.default_rng(8))[0], threshold=0.3)
    probabilities = np.array([result.diagnostics[f"probability_{k}"] for k in range(1, 6)])
    assert result.n_clusters == 1 + np.argmax(probabilities > 0.3) == 2
    assert probabilities[int(result.diagnostics["most_probable_count"]) - 1] == probabilities.max()


@pytest.mark.parametrize(("sigmas", "fraction"), [(4.0, 0.3), (10.0, 0.04)])
def test_gmm_bic_intervals_cover_the_fraction(sigmas, fraction):
    rng, trials = np.random.default_rng(9), 120
    covered = []
    for _ in range(trials):
        catalogue = Catalogue(points=draw_two_groups(rng, 300, sigmas=sigmas, fraction=fraction)[0])
        low, high = fit_gmm_bic(catalogue, rng, components=2, draws=100).interval(0.8)[1]
        covered.append(low <= fraction <= high)
    assert np.mean(covered) == pytest.approx(0.8, abs=3 * np.sqrt(0.8 * 0.2 / trials))


def test_gmm_xd_recovers_the_intrinsic_width():
    rng, size = np.random.default_rng(10), 3000
    errors = rng.uniform(0.5, 1.5, (size, 2))
    result = cluster(fit_gmm_xd, rng.normal(0, np.hypot(1, errors)), errors)
    variance_error = 2 * np.sqrt(2 / size)
    np.testing.assert_allclose(result.shapes, [np.eye(2)], atol=3 * variance_error)
    assert result.density.deconvolved


def test_gmm_xd_divides_out_the_sampling_prior():
    rng = np.random.default_rng(11)
    measured = rng.normal(size=(100, 1))
    # A likelihood of width 0.5 times the prior exp(x) is that likelihood moved up by 0.25.
    values = rng.normal(measured + 0.25, 0.5, (100, 2000)).reshape(-1, 1)
    samples = Samples(values=values, offsets=np.arange(101) * 2000, log_prior=values[:, 0])
    result = fit_gmm_xd(Catalogue(points=measured + 0.25, samples=samples), rng, draws=0)
    assert result.centres[0, 0] == pytest.approx(measured.mean(), abs=0.01)
    assert result.shapes[0, 0, 0] == pytest.approx(measured.var() - 0.25, abs=0.02)


def test_mixture_density_draws_from_stored_cut_planes(tmp_path):
    mixture = Mixture(
        weights=np.array([0.3, 0.3, 0.4]),
        means=np.array([[-3.0, 0], [0, 1], [3, 0]]),
        covariances=np.array([np.eye(2), [[4, 1], [1, 2]], np.eye(2)]),
    )
    partition = replace(
        Partition.from_clusters(np.array([0, 0, 1]), np.ones(2)),
        far=np.array([0, 1, 1]),
        offsets=np.array([np.inf, 2.0, np.inf]),
    )
    MixtureDensity(
        weights=mixture.weights[None],
        means=mixture.means[None],
        covariances=mixture.covariances[None],
        partition=partition,
    ).to_dataset().to_netcdf(tmp_path / "density.nc", engine="h5netcdf")
    density = MixtureDensity.from_dataset(xr.load_dataset(tmp_path / "density.nc"))
    truth = density.draw(400_000, np.random.default_rng(12))
    np.testing.assert_allclose(np.bincount(truth.labels) / 400_000, truth.fractions, atol=0.003)
    beyond = stats.norm.sf(2.0, loc=1, scale=np.sqrt(8))  # of x + y in the cut component
    assert truth.fractions == pytest.approx([0.6 - 0.3 * beyond, 0.4 + 0.3 * beyond])


@every_method
def test_gmm_methods_use_limits_and_weights(method):
    rng = np.random.default_rng(13)
    catalogue = simulate_gaussians(
        rng, size=500, separation=8, censored=0.1, limit_scatter=2, thinning=10
    )
    result = method(catalogue, rng, draws=50, max_components=2)
    lower = result.centres[:, 0].argmin()
    assert np.mean((result.labels == lower) == (catalogue.truth.labels == 0)) > 0.99
    assert result.fractions[lower] == pytest.approx(0.5, abs=3 * result.fraction_draws[:, 0].std())


@pytest.mark.parametrize("method", [fit_gmm_xd, fit_gmm_modes])
def test_gmm_methods_deconvolve_correlated_errors(method):
    rng = np.random.default_rng(14)
    g, r, i = rng.normal(0, 0.05, (3, 1500)) + rng.normal(0, [[0.05], [0], [0.05]], (3, 1500))
    colours = read_catalogue({"g": g, "r": r, "i": i}, columns="g-r,r-i", errors="0.05,0.05,0.05")
    shape = method(colours, rng, draws=0).shapes[0]
    np.testing.assert_allclose(shape / 0.05**2, np.eye(2), atol=3 * 3 * np.sqrt(2 / 1500))
