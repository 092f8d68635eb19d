import json
import subprocess
import sys
from dataclasses import replace
from html import unescape
from pathlib import Path

import arviz
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from popstudy import Catalogue, Clustering, InputError, fit, simulate
from popstudy.inference.estimates import Estimates
from popstudy.popsim.readers.source import read_catalogue
from popstudy.studies.fit.storage import load_fit, open_fit
from popstudy.studies.migrations import migrate_density
from popstudy.studies.presentation.document import Paragraph
from popstudy.studies.registry import get_default_method

STORED = Path(__file__).parents[2] / "stored"
FORMAT_2 = STORED / "format-2"  # a fit of 12 mock mergers; never regenerate it
QUICK_OPTIONS = {"components": 2, "draws": 40}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(200, 2)) + 10 * (np.arange(200) < 60)[:, None]
    names = ["=1+1", *(f"object {i}" for i in range(1, 200))]
    return pd.DataFrame({"name": names, "[b]$x": points[:, 0], "y": points[:, 1]})


@pytest.fixture(scope="module")
def fitted(table, tmp_path_factory):
    return fit(table, method="gmm-bic", options=QUICK_OPTIONS, out=tmp_path_factory.mktemp("fit"))


def test_fit_chooses_the_default_method_for_the_catalogue(table):
    result = fit(table, options={"draws": 0})
    assert (result.method, result.clustering.n_clusters) == ("gmm-modes", 2)
    assert get_default_method(simulate("binaries", size=5, samples=20)) == "binned-gp"


def test_to_json_summarises_the_clusters(fitted):
    summary = json.loads(json.dumps(fitted.to_json(), allow_nan=False))
    assert (summary["size"], summary["method"], summary["n_clusters"]) == (200, "gmm-bic", 2)
    for cluster, fraction in zip(summary["clusters"], (0.7, 0.3), strict=True):
        assert cluster["fraction_low"] < cluster["fraction"] < cluster["fraction_high"]
        assert cluster["fraction"] == pytest.approx(fraction)
    for text in (str(fitted), fitted._repr_html_()):
        assert "detected population" in text and "[b]$x" in text


def test_fit_reports_evidence_for_any_method(fitted):
    evidence = fitted.to_json()["evidence"]
    (valley,) = evidence["valleys"]
    assert evidence["gap_p_value"] == valley["p_value"] < 0.001 and valley["depth"] > 0.9
    assert valley["position_low"][0] <= valley["position"][0] <= valley["position_high"][0]
    assert valley["position"] == pytest.approx([5, 5], abs=2)
    means = [component["mean"] for component in evidence["components"]]
    assert np.array(means) == pytest.approx(np.array([[0, 0], [10, 10]]), abs=0.4)
    assert evidence["delta_bic"]["2"] == 0 and "dip_p_value" not in evidence
    html = (fitted.folder / "report.html").read_text()
    document = fitted.build_document()
    assert evidence["n_separated"] == 2 and evidence["conclusion"] in unescape(html)
    assert Paragraph(evidence["conclusion"], "strong") in document.blocks
    assert list(document.tables) == ["clusters", "tests", "valleys", "components", "bic"]
    assert "Schwarz1978" in html
    assert "p ≤ 0.05" in html and "<dt>Significant</dt>" not in html


def test_fit_reports_overlapping_components_of_one_cluster(data):
    result = fit(data / "catalogues/harris_mwgc.fits", columns="[Fe/H]", options={"draws": 0})
    evidence = result.evidence
    assert result.clustering.n_clusters == 1 and evidence["valleys"] == []
    means = [component["mean"][0] for component in evidence["components"]]
    assert means == pytest.approx([-1.52, -0.52], abs=0.1)
    assert evidence["mixture_p_value"] <= 0.05 and evidence["ashman_d"] > 2
    assert len(result.build_document().tables["components"].text) == 2
    assert result.to_json()["input"] == {"files": ["harris_mwgc.fits"], "columns": "[Fe/H]"}


def test_build_document_warns_of_non_convergence(fitted):
    clustering = replace(fitted.clustering, converged=False, diagnostics={"r_hat": np.nan})
    failed = replace(fitted, clustering=clustering)
    assert failed.build_document().blocks[1].emphasis == "warning" and failed.exit_code == 3
    assert failed.to_json()["diagnostics"] == {"r_hat": None}


def test_fit_reports_rates_with_both_kinds_of_fraction():
    def cluster_with_rates(catalogue, rng):
        rates = np.array([[10.0, 30.0], [20.0, 60.0], [30.0, 90.0]])
        draws = {"rate_draws": rates, "detected_fraction_draws": np.full((3, 2), 0.5)}
        return Clustering.from_labels(catalogue.points, np.arange(len(catalogue)) % 2, **draws)

    result = fit(
        simulate("binaries", size=6, samples=20, selection=1), method=cluster_with_rates, level=0.5
    )
    summary = result.to_json()
    assert [summary[f"rate{suffix}"] for suffix in ("_low", "", "_high")] == [60, 80, 100]
    assert summary["clusters"][1]["rate"] == 60
    clusters = result.build_document().tables["clusters"]
    assert result.population == "astrophysical population" and result.population in clusters.caption
    assert {"fraction", "detected fraction", "rate"} <= set(clusters.text)


def test_write_fit_saves_memberships_draws_and_density(fitted):
    members = pd.read_csv(fitted.folder / "memberships.csv")
    assert members["name"][0] == "'=1+1"
    assert list(members["cluster"]) == [2] * 60 + [1] * 140
    posterior = arviz.from_netcdf(fitted.folder / "posterior.nc").posterior
    np.testing.assert_array_equal(posterior["fraction"][0], fitted.clustering.fraction_draws)
    catalogue, density = load_fit(fitted.folder)
    np.testing.assert_array_equal(catalogue.points, fitted.catalogue.points)
    first, second = (
        source.draw(9, np.random.default_rng(1)) for source in (density, fitted.clustering.density)
    )
    np.testing.assert_array_equal(first.points, second.points)


def test_open_fit_round_trips(fitted):
    opened = open_fit(fitted.folder)
    assert opened.to_json() == fitted.to_json()
    np.testing.assert_array_equal(opened.clustering.membership, fitted.clustering.membership)


@pytest.mark.parametrize("directory", [STORED / "format-1/fit", FORMAT_2])
def test_open_fit_reads_stored_formats(directory):
    stored, opened = json.loads((directory / "fit.json").read_text()), open_fit(directory).to_json()
    for old, new in zip(stored.pop("clusters"), opened["clusters"], strict=True):
        assert old.items() <= new.items()
    assert stored.keys() - opened.keys() == {"fit_format", "version", "density", "files"}
    assert all(opened.get(key, value) == value for key, value in stored.items())


def test_open_fit_gives_the_rates_of_a_stored_binned_fit():
    opened = open_fit(FORMAT_2)
    curve, total = opened.marginal("m1"), opened.rate()
    assert np.median(total) == pytest.approx(opened.to_json()["rate"])
    np.testing.assert_allclose((curve * (curve.m1_high - curve.m1_low)).sum("m1"), total)
    np.testing.assert_allclose(opened.rate("m1 > 20") + opened.rate("m1 <= 20"), total)


def test_fit_prints_saves_and_opens_estimates(table, tmp_path):
    def estimate_parameters(catalogue, rng):
        return Estimates(
            draws={"mu": np.arange(101.0), "m/s": np.ones((7, 2))},
            values={"rate": 3.0},
            errors={"rate": 1.0},
            p_values={"flat": 0.03},
        )

    result = fit(table, method=estimate_parameters, out=tmp_path)
    parameters = result.to_json()["parameters"]
    assert parameters["mu"] == pytest.approx({"median": 50, "low": 5, "high": 95})
    assert parameters["rate"]["high"] == pytest.approx(4.645, abs=1e-3)
    assert "m/s[1]" in str(result)
    assert open_fit(tmp_path).to_json() == result.to_json()
    assert arviz.from_netcdf(tmp_path / "posterior.nc").posterior["mu"].mean() == 50


def test_write_fit_replaces_only_an_earlier_fits_files(table, tmp_path):
    (tmp_path / "notes.txt").write_text("user data")
    (tmp_path / "posterior.nc").write_text("user data")
    with pytest.raises(InputError, match=r"posterior\.nc.*--out"):
        fit(table, out=tmp_path)
    (tmp_path / "posterior.nc").unlink()
    fit(table, method="gmm-bic", options=QUICK_OPTIONS, out=tmp_path)
    fit(table, method=lambda catalogue, rng: np.full(len(catalogue), -1), out=tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "user data"
    assert not (tmp_path / "posterior.nc").exists()
    with pytest.raises(InputError, match="no density"):
        load_fit(tmp_path)
    (tmp_path / "fit.json").write_text('{"fit_format": 99}')
    with pytest.raises(InputError, match="fit_format = 99"):
        load_fit(tmp_path)


def test_fit_routes_options_to_the_method_or_the_reader(table):
    result = fit(table, method="kmeans", options={"clusters": 2, "columns": "y"})
    assert (result.clustering.n_clusters, result.catalogue.coordinates) == (2, ("y",))
    with pytest.raises(InputError, match=r"'cluster'.*'clusters'.*kappa"):
        fit(table, method="kmeans", options={"cluster": 2})


def test_read_catalogue_round_trips_a_simulated_netcdf_file(tmp_path):
    mock = simulate("binaries", size=8, samples=30, selection=1, out=tmp_path / "mock.nc")
    loaded = read_catalogue(tmp_path / "mock.nc")
    for name in ("samples", "truth", "selection"):
        np.testing.assert_equal(vars(getattr(loaded, name)), vars(getattr(mock, name)))
    for name in ("points", "errors", "coordinates", "columns", "ranges", "ordered", "statistics"):
        np.testing.assert_equal(getattr(loaded, name), getattr(mock, name))
    heavy = read_catalogue(tmp_path / "mock.nc", where="ln_m1 > 2")
    assert len(heavy.samples.counts) == (mock.points[:, 0] > 2).sum()


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("binaries", {"samples": 30}),
        ("gaussians", {"error": 0.1, "dimensions": 7}),
        ("pulsars", {}),
    ],
)
def test_read_catalogue_reads_a_simulated_table_without_options(tmp_path, source, options):
    mock = simulate(source, size=20, seed=3, out=tmp_path / "mock.csv", **options)
    loaded = read_catalogue(tmp_path / "mock.csv")
    assert (loaded.coordinates, loaded.ordered) == (mock.coordinates, mock.ordered)
    np.testing.assert_allclose(loaded.points, mock.points, atol=1e-12)
    assert mock.errors is None if loaded.errors is None else np.allclose(loaded.errors, mock.errors)


def test_simulate_rejects_other_formats(tmp_path):
    with pytest.raises(InputError, match=r"\.csv.*\.nc"):
        simulate("gaussians", out=tmp_path / "mock.txt")


def test_fit_separates_real_neutron_stars_from_black_holes(data, tmp_path):
    files = [*data.glob("gw/GW[12]*"), data / "gw/gwtc3_bbh_69events.nc"]
    result = fit(sorted(files), out=tmp_path)
    clusters = result.memberships.set_index("name")["cluster"]
    assert len(clusters) == 73 and result.clustering.converged
    assert clusters["GW170817"] == clusters["GW190425"] > 0
    assert clusters["GW170817"] not in set(clusters[4:])
    np.testing.assert_array_equal(
        load_fit(tmp_path)[1].detected_fractions, result.clustering.density.detected_fractions
    )


def test_population_is_weighted_before_and_after_saving(tmp_path):
    points = np.random.default_rng(0).normal(np.repeat([0, 20], 30))
    catalogue = Catalogue(points=points, weights=np.repeat([3, 1], 30))
    fitted = fit(catalogue, method="kmeans", options={"clusters": 2}, out=tmp_path)
    assert max(fitted.clustering.fractions) == pytest.approx(0.75)
    assert fitted.population == open_fit(tmp_path).population == "weighted population"


def test_printing_a_fit_does_not_import_matplotlib(fitted):
    code = (
        "import sys, popstudy; print(popstudy.open_fit(sys.argv[1]), 'matplotlib' in sys.modules)"
    )
    command = [sys.executable, "-c", code, fitted.folder]
    assert subprocess.check_output(command, encoding="utf-8").split()[-1] == "False"


def test_migrate_density_marks_unconstrained_rates_of_format_1():
    rates = xr.DataArray([[[0.0, 1.0], [0.0, 0.0]]], dims=("chain", "draw", "bin"))
    summary = {"density": "BinnedDensity", "rate_unit": "per year"}
    dataset = migrate_density(xr.Dataset({"rates": rates}), summary)
    np.testing.assert_array_equal(dataset["rates"][0], [[np.nan, 1], [np.nan, 0]])
    assert dataset.attrs == {"rate_unit": "per year", "uses_injections": 1}
