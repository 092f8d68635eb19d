import numpy as np
import pytest
from scipy import stats

from popstudy import read_catalogue
from popstudy.clustering.modes.evidence import compute_evidence
from popstudy.clustering.modes.gap_test import gap_test
from popstudy.inference.unimodality.dip import compute_dip, compute_dip_p_value
from popstudy.inference.unimodality.likelihood_ratio import compute_mixture_p_value
from popstudy.inference.unimodality.null_model import UnimodalFit
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.synthetic.shapes import simulate_shapes

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def get_evidence(catalogue, rng):
    return compute_evidence(catalogue.points, gap_test(catalogue, None, rng), rng, 0.9)


def test_compute_dip_matches_known_values():
    assert compute_dip(np.arange(50.0)) == pytest.approx(1 / 100)
    assert compute_dip(np.r_[np.arange(50.0), 1e9 + np.arange(50.0)]) == pytest.approx(1 / 4)


def test_compute_dip_matches_diptest(rng):
    diptest = pytest.importorskip("diptest")
    for size in (5, 30, 400):
        values = np.sort(rng.normal(3.0 * (rng.random(size) < 0.4)))
        assert compute_dip(values) == pytest.approx(diptest.dipstat(values))


def test_compute_dip_p_value_is_uniform_under_the_null(rng):
    p_values = [compute_dip_p_value(rng.random(30), rng) for _ in range(100)]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize("truth", [stats.skewnorm(4), stats.lognorm(0.7), stats.johnsonsu(1, 1.5)])
def test_unimodal_fit_matches_scipy(rng, truth):
    values = truth.rvs(500, random_state=rng)
    values = (values - values.mean()) / values.std()
    result = UnimodalFit.fit(values)
    with np.errstate(invalid="ignore"):
        reference = truth.dist(*truth.dist.fit(values))
    assert result.log_likelihood == pytest.approx(reference.logpdf(values).sum(), abs=1.5)
    assert stats.kstest(result.draw(1000, rng), reference.cdf).pvalue > 0.001


@pytest.mark.parametrize("shape", ["skew-normal", "log-normal", "student-t"])
def test_compute_mixture_p_value_accepts_skew_and_heavy_tails(rng, shape):
    mocks = [simulate_shapes(rng, shape=shape, size=300, dimensions=1).points for _ in range(20)]
    assert sum(compute_mixture_p_value(points, rng, 39) <= 0.05 for points in mocks) <= 3


def test_compute_evidence_measures_overlapping_components(rng):
    true_values = np.r_[rng.normal(0, 1, 1400), rng.normal(2.2, 0.5, 200)]
    errors = np.full(1600, 0.4)
    values = rng.normal(true_values, errors)
    result = get_evidence(Catalogue(points=values, errors=errors), rng)
    assert result.mixture_p_value < 0.05 < result.gap_p_value
    assert result.delta_bic[2] == 0 < result.delta_bic[1]
    (near, far), sigmas = (
        [component.mean[0] for component in result.components],
        result.mixture.covariances,
    )
    assert result.ashman_d == pytest.approx(np.sqrt(2) * (far - near) / np.sqrt(sigmas.sum()))
    # Equal errors add their variance to each Gaussian's.
    convolved = get_evidence(Catalogue(points=values), rng).mixture.covariances
    np.testing.assert_allclose(sigmas + 0.4**2, convolved, atol=0.04)


@pytest.mark.parametrize("dimensions", [1, 2])
def test_compute_evidence_recovers_valley_position_and_depth(rng, dimensions):
    points = rng.normal(size=(4000, dimensions))
    points[:2000, 0] += 4
    (valley,) = get_evidence(Catalogue(points=10 * points + 100), rng).valleys
    assert valley.significant
    np.testing.assert_allclose(valley.position, [120, 100][:dimensions], atol=1.5)
    assert valley.depth == pytest.approx(1 - 2 * np.exp(-2), abs=0.1)
    np.testing.assert_allclose(np.sort(valley.ends[:, 0]), [100, 140], atol=3)


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (10, 12)])
def test_compute_evidence_is_insignificant_for_tiny_catalogues(rng, shape):
    points = rng.normal(size=shape)
    points[:, -1] = 0
    result = get_evidence(Catalogue(points=points), rng)
    assert min(result.gap_p_value, result.clump_p_value, result.mixture_p_value) > 0.05


def test_compute_evidence_finds_the_radius_valley(data, rng):
    where = "0.7 < gdir_prad < 6 and koi_period < 100"
    path = data / "catalogues/cks_planet.csv"
    result = get_evidence(read_catalogue(path, columns="log10(gdir_prad)", where=where), rng)
    (valley,) = result.valleys
    assert valley.significant and result.dip_p_value < 0.001
    assert 10 ** valley.position[0] == pytest.approx(1.85, abs=0.1)


def test_compute_evidence_finds_two_globular_cluster_components(data, rng):
    result = get_evidence(
        read_catalogue(data / "catalogues/harris_mwgc.fits", columns="[Fe/H]"), rng
    )
    assert result.mixture_p_value < 0.05 < result.gap_p_value
    np.testing.assert_allclose(
        [component.mean[0] for component in result.components], [-1.52, -0.52], atol=0.05
    )
