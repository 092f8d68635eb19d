from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from popstudy.clustering.binned.density import BinnedDensity
from popstudy.clustering.methods.binned import fit_binned_gp, fit_water_filling
from popstudy.inference.rates.curves import compute_rate
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.binaries import simulate_binaries
from popstudy.popsim.gw.mergers import simulate_mergers
from popstudy.popsim.readers.source import read_catalogue
from popstudy.studies.migrations import migrate_density


def run(method, catalogue, **options):
    result = method(catalogue, np.random.default_rng(1), **options)
    assert result.converged
    return result


def sort_by_mass(result):
    return np.argsort(result.centres.sum(axis=1))


@pytest.mark.parametrize("method", [fit_water_filling, fit_binned_gp])
def test_binned_methods_recover_three_classes_with_multinomial_errors(method):
    catalogue = simulate_binaries(np.random.default_rng(0), size=400)
    result = run(method, catalogue)
    drawn = np.bincount(catalogue.truth.labels) / 400
    error = np.sqrt(drawn * (1 - drawn) / 400)
    order = sort_by_mass(result)
    assert (np.abs(result.fractions[order] - drawn) < error).all()
    assert result.fraction_draws.std(axis=0)[order] == pytest.approx(error, rel=0.15)
    assert (order[catalogue.truth.labels] == result.labels).mean() > 0.98
    excluded = result.diagnostics.get("under_water", 0)
    assert excluded < 0.03
    assert result.fractions.sum() + excluded == pytest.approx(1)


def test_binned_gp_finds_one_cluster_of_black_holes():
    result = run(
        fit_binned_gp, simulate_binaries(np.random.default_rng(0), size=100, ratio="0:0:1")
    )
    assert result.fractions == pytest.approx([1])
    assert result.membership == pytest.approx(1)


def test_water_filling_reports_an_unreachable_count():
    result = run(
        fit_water_filling, simulate_binaries(np.random.default_rng(0), size=400), clusters=30
    )
    assert result.n_clusters < 30 and "30" in result.notes[0]
    assert not result.diagnostics["under_water_ok"]


def test_binned_gp_gives_binomial_posterior_and_leaves_outside_point_unassigned():
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.normal(-5, 1, 150), rng.normal(5, 1, 50), [40]])
    result = run(fit_binned_gp, Catalogue(points=points), ranges={"x1": [-9, 9]})
    assert result.labels.tolist() == [0] * 150 + [1] * 50 + [-1]
    assert result.fractions == pytest.approx([0.75, 0.25], abs=0.01)
    assert result.fraction_draws[:, 0].std() == pytest.approx(np.sqrt(0.1875 / 200), rel=0.15)
    assert not result.density.deconvolved


def test_binned_gp_separates_channels_by_spin():
    channels = {"classes": ["isolated", "dynamical"], "spin_offset": 0.7}
    catalogue = simulate_binaries(np.random.default_rng(0), size=100, **channels)
    result = run(fit_binned_gp, catalogue, bins=[4, 4, 12])
    assert np.sort(result.centres[:, 2]) == pytest.approx([0, 0.7], abs=0.08)


@pytest.fixture(scope="module")
def selected():
    catalogue = simulate_binaries(np.random.default_rng(0), size=300, selection=1, ratio="20:7:2")
    return catalogue, run(fit_binned_gp, catalogue)


def test_binned_gp_corrects_fractions_for_selection(selected):
    catalogue, result = selected
    for draws, truth in [
        (result.fraction_draws, catalogue.truth.astrophysical_fractions),
        (result.detected_fraction_draws, catalogue.truth.fractions),
    ]:
        draws = draws[:, sort_by_mass(result)]
        assert (np.abs(draws.mean(axis=0) - truth) < 3 * draws.std(axis=0)).all()


def test_binned_density_round_trips_and_takes_a_new_selection(selected, tmp_path):
    catalogue, result = selected
    result.density.to_dataset().to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    density = BinnedDensity.from_dataset(xr.load_dataset(tmp_path / "fit.nc"))
    truth = density.draw(20_000, np.random.default_rng(0))
    assert (truth.points == result.density.draw(20_000, np.random.default_rng(0)).points).all()
    assert np.bincount(truth.labels) / 20_000 == pytest.approx(truth.fractions, abs=0.015)
    assert (density.regions[density.grid.locate(truth.points)] == truth.labels).mean() > 0.98

    log_weights = np.log(density.grid.volumes).repeat(100)
    flat = replace(
        catalogue.selection, points=density.grid.build_lattice(100), log_weights=log_weights
    )
    unbiased = density.with_selection(flat).draw(1, np.random.default_rng(0))
    assert unbiased.fractions == pytest.approx(unbiased.astrophysical_fractions, abs=0.01)
    with pytest.raises(InputError, match="first fit"):
        replace(density, rates=None).with_selection(flat)


def test_binned_gp_separates_real_neutron_star_binaries(data):
    names = ["gwtc3_bbh_69events.nc", "GW190814.hdf5", "GW200105_pyEFPE.h5"]
    names += ["GW170817_lowspin.npz", "GW190425_lowspin.npz"]
    catalogue = read_catalogue([data / "gw" / name for name in names])
    labels = run(fit_binned_gp, catalogue).labels
    stars = np.isin(catalogue.columns["name"], ["GW170817", "GW190425"])
    assert ((labels == labels[stars][0]) == stars).all()


def test_binned_gp_recovers_the_published_merger_rate(data):
    events, injections = data / "gw/gwtc3_bbh_69events.nc", data / "gw/GWTC3_injections.h5"
    result = run(fit_binned_gp, read_catalogue(events, injections=injections))
    assert 17.9 < np.median(result.rate_draws.sum(axis=1)) < 44
    assert result.diagnostics["unconstrained_bins"] > 0


def test_binned_gp_centres_describe_the_astrophysical_population(selected):
    catalogue, result = selected
    unselected = simulate_binaries(np.random.default_rng(1), size=2000, ratio="0:0:1", samples=1)
    detected = catalogue.truth.points[catalogue.truth.labels == 2].mean(axis=0)
    population, centre = (
        unselected.truth.points.mean(axis=0),
        result.centres[sort_by_mass(result)[-1]],
    )
    assert (np.abs(centre - population) < np.abs(centre - detected)).all()


def test_from_dataset_reads_a_migrated_version_0_1_density(selected):
    dataset = selected[1].density.to_dataset().drop_vars("rate_per_density").copy(deep=True)
    dataset.attrs = {"ordered": 1, "deconvolved": 1}
    dataset["rates"][..., 7] = 0
    density = BinnedDensity.from_dataset(migrate_density(dataset, {"density": "BinnedDensity"}))
    assert np.flatnonzero(np.isnan(density.rates[0, 0])).tolist() == [7]
    assert density.draw(5, np.random.default_rng(0)).astrophysical_fractions is not None


def test_binned_gp_does_not_warn_on_a_large_mock():
    result = run(fit_binned_gp, simulate_binaries(np.random.default_rng(0), size=4000, samples=200))
    assert result.diagnostics["share_outside"] > 0.01
    assert result.diagnostics["log_likelihood_variance"] > 1
    assert result.diagnostics["log_likelihood_ratio_variance"] < 1
    assert not [note for note in result.notes if "outside" in note or "noise" in note]


def test_binned_gp_recovers_kappa_and_rate():
    catalogue = simulate_mergers(
        np.random.default_rng(1), size=200, kappa=0, columns="redshift", samples=300
    )
    result = run(fit_binned_gp, catalogue)
    for name in ("kappa", "rate"):
        draws = result.estimates.draws[name]
        assert abs(draws.mean() - catalogue.truth.parameters[name]) < 3 * draws.std()
    assert np.quantile(result.estimates.draws["kappa"], 0.99) < 2.9  # the fiducial kappa
    stored = BinnedDensity.from_dataset(result.density.to_dataset())
    assert compute_rate(stored) == pytest.approx(result.rate_draws.sum(axis=1))


NORMAL = np.random.default_rng(0).normal(size=500)


@pytest.mark.parametrize(
    "points",
    [np.round(NORMAL), np.maximum(NORMAL, -0.7), NORMAL[:20].repeat(25), np.append(NORMAL, 40)],
    ids=["rounded", "clipped", "repeated", "outlier"],
)
def test_binned_gp_makes_no_cluster_from_ties_or_outliers(points):
    result = run(fit_binned_gp, Catalogue(points=points))
    assert result.n_clusters == 1
    assert (result.labels == -1).tolist() == (points > 30).tolist()
    assert result.notes


def test_binned_gp_uses_limits_and_weights():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(0, 1, 2000), rng.normal(8, 1, 2000))
    completeness = np.where(values < 4, 0.1, 0.4) * rng.uniform(0.5, 1, len(values))
    detected = rng.random(len(values)) < completeness
    catalogue = Catalogue(
        points=np.maximum(values[detected], -0.3),
        limits=(values[detected] < -0.3).astype(int),
        weights=1 / completeness[detected],
    )
    result = run(fit_binned_gp, catalogue)
    draws = result.fraction_draws[:, 0]
    assert abs(draws.mean() - 0.5) < 3 * draws.std() < 0.1
    assert np.sort(result.centres[:, 0]) == pytest.approx([0, 8], abs=0.4)


def test_binned_gp_detects_a_correlation_and_notes_its_bias():
    rng = np.random.default_rng(0)
    result = run(
        fit_binned_gp, simulate_mergers(rng, size=150, columns=["q", "chi_eff"], chi_eff_slope=-1)
    )
    assert np.quantile(result.estimates.draws["correlation_q_chi_eff"], 0.95) < 0
    assert any(note.startswith("correlation_q_chi_eff") for note in result.notes)
