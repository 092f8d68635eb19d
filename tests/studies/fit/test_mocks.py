from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import popstudy
from popstudy.clustering.binned.density import BinnedDensity
from popstudy.clustering.result import Clustering
from popstudy.inference.binned_gp.transform import GridTransform
from popstudy.inference.grid import Grid
from popstudy.inference.likelihood.exposure import compute_exposure
from popstudy.popsim.gw.binaries import simulate_binaries
from popstudy.popsim.gw.mergers import simulate_mergers
from popstudy.popsim.synthetic.gaussians import simulate_gaussians
from popstudy.studies.fit.mocks import MockGenerator, from_fit


@pytest.fixture(scope="module")
def noisy_catalogue():
    return simulate_gaussians(
        np.random.default_rng(0), size=1500, ratio="3:1", separation=12, error=1
    )


@pytest.fixture(scope="module")
def directories(noisy_catalogue, tmp_path_factory):
    directories = {method: tmp_path_factory.mktemp(method) for method in ("gmm-bic", "gmm-xd")}
    for method, directory in directories.items():
        popstudy.fit(
            noisy_catalogue,
            method=method,
            options={"draws": 30, "max_components": 2},
            out=directory,
        )
    return directories


@pytest.mark.parametrize("method", ["gmm-bic", "gmm-xd"])
def test_from_fit_matches_the_catalogue_with_or_without_deconvolution(
    noisy_catalogue, directories, method
):
    mock = from_fit(np.random.default_rng(1), path=directories[method])
    assert len(mock) == len(noisy_catalogue)
    assert stats.ks_2samp(mock.errors[:, 0], noisy_catalogue.errors[:, 0]).pvalue > 0.001
    # Errors added twice, or not at all, would change the variance by half.
    assert mock.points[:, 1].var() == pytest.approx(noisy_catalogue.points[:, 1].var(), rel=0.17)


def test_from_fit_draws_new_fractions_in_each_replicate(directories):
    rng = np.random.default_rng(2)
    fractions = [
        from_fit(rng, path=directories["gmm-bic"], size=1).truth.fractions[0] for _ in range(200)
    ]
    assert np.std(fractions) == pytest.approx((0.75 * 0.25 / 1500) ** 0.5, rel=0.45)


def test_from_fit_shrinks_errors_only_after_deconvolution(directories):
    rng = np.random.default_rng(3)
    mock = from_fit(rng, path=directories["gmm-xd"], size=5000, error_scale=0.1)
    assert mock.points[:, 1].var() == pytest.approx(1, abs=0.4)
    with pytest.raises(popstudy.InputError, match="gmm-xd"):
        from_fit(rng, path=directories["gmm-bic"], error_scale=0.1)


def test_forecast_accepts_a_fit_as_its_source(directories, client):
    study = {
        "replicates": 8,
        "catalogue": {"source": "fit", "path": directories["gmm-xd"], "error_scale": 0.5},
        "method": [{"name": "kmeans", "clusters": 2, "starts": 2}],
    }
    (need,) = popstudy.forecast(study, target="interval_width=0.1", client=client).needs
    assert need.answer.size == pytest.approx(0.75 * 0.25 * (2 * 1.645 / 0.1) ** 2, rel=0.15)


def test_smoothed_bootstrap_preserves_moments_and_skew():
    rng = np.random.default_rng(4)
    points = np.vstack(
        [
            rng.gamma(2, size=(3000, 2)) @ [[1, 0.5], [0, 1]],
            rng.normal(50, 1e-6, (20, 2)),
            [[99, 99]],
        ]
    )
    labels = np.array([0] * 3000 + [1] * 20 + [-1])
    catalogue = popstudy.Catalogue(points=points)
    mock = MockGenerator.from_clustering(catalogue, Clustering.from_labels(points, labels))(
        rng, size=50_000
    )
    members = mock.points[mock.truth.labels == 0]
    assert np.cov(members.T) == pytest.approx(np.cov(points[:3000].T), rel=0.15)
    assert stats.skew(members[:, 0]) > 0.7 * stats.skew(points[:3000, 0])
    assert mock.points[mock.truth.labels == 1] == pytest.approx(50)
    assert mock.points.max() == pytest.approx(50)


def test_from_fit_applies_future_injections(data, monkeypatch, tmp_path):
    catalogue = replace(
        simulate_binaries(np.random.default_rng(5), size=30, samples=20), measurement=None
    )
    grid = Grid(
        coordinates=catalogue.coordinates, shape=(2, 2), ranges=np.log([[5, 80]] * 2), ordered=True
    )
    rates = np.array([[[1.0, 0, 1]]])
    density = BinnedDensity(
        grid=grid,
        detected_fractions=rates / 2,
        rates=rates,
        sigma=np.ones((1, 1)),
        lengths=np.ones((1, 1, 2)),
        regions=np.array([0, 0, 1]),
        fraction_outside=np.zeros(1),
        effective_samples=np.ones(1),
        deconvolved=True,
    )
    monkeypatch.setattr(
        "popstudy.studies.fit.storage.load_fit", lambda directory: (catalogue, density)
    )
    injections = data / "gw" / "GWTC3_injections.h5"
    mock = from_fit(np.random.default_rng(6), path=tmp_path, injections=injections)
    masses, weights = np.exp(mock.selection.points), np.exp(mock.selection.log_weights)
    light, heavy = (
        weights[((low < masses) & (masses < 4 * low)).all(axis=1)].sum() for low in (5, 20)
    )
    assert mock.truth.astrophysical_fractions == pytest.approx([0.5, 0.5])
    assert mock.truth.fractions[1] == pytest.approx(heavy / (light + heavy))


@pytest.mark.parametrize("column", ["ln_m1", "m1"])
def test_mock_posteriors_are_calibrated_under_the_astrophysical_population(column):
    """A fit multiplies each likelihood by the rate alone, so ranks must be uniform under that."""
    rng = np.random.default_rng(7)
    real = simulate_mergers(rng, size=20, samples=200, columns=column, injections=20_000)
    transform = GridTransform.from_catalogue(real)
    grid = Grid(coordinates=("ln_m1",), shape=(30,), ranges=np.log([[5, 100]]))
    exposure = compute_exposure(grid, transform.transform_catalogue(real).selection).values
    rates = np.exp(-1.5 * grid.centres[:, 0])
    density = BinnedDensity(
        grid=grid,
        frame=transform,
        detected_fractions=(rates * exposure / (rates @ exposure))[None, None],
        rates=rates[None, None],
        sigma=np.ones((1, 1)),
        lengths=np.ones((1, 1, 1)),
        regions=np.zeros(30, int),
        fraction_outside=np.zeros(1),
        effective_samples=np.ones(1),
        deconvolved=True,
    )
    mock = MockGenerator(catalogue=replace(real, measurement=None), population=density)(
        rng, size=1000
    )
    samples = transform.transform_catalogue(mock).samples
    weights = rates[grid.locate(samples.values)] * np.exp(-samples.log_prior)
    below = samples.values[:, 0] < transform.to_grid(mock.truth.points)[samples.owners, 0]
    ranks = np.bincount(samples.owners, weights * below) / np.bincount(samples.owners, weights)
    assert stats.kstest(ranks, "uniform").pvalue > 0.001
    assert len(mock.selection.points) == 50 * len(real.selection.points)
