import json
import shutil
import sqlite3
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import popstudy
from popstudy.studies.design.spec import load_study
from popstudy.studies.trial.steps import make_cell_catalogue

SWEEP = "jitter = 2.0\n[sweep]\nsize = [20, 40]\ngap = [3.0, 8.0]\ndrop = [0.1, 0.5]"


def test_run_writes_results_that_xarray_opens(project, run):
    results = run(project.write_study(SWEEP))
    with xr.open_dataset(project.out / "results.nc") as stored:
        assert stored.status.dims == ("size", "gap", "drop_fraction", "method_name", "replicate")
        assert (stored.status == "ok").all()
        assert (stored.n_objects.sel(size=40, drop_fraction=0.1) == 36).all()
        assert list(stored.target.values) == ["low", "high"]
        xr.testing.assert_equal(stored, results.dataset)
    columns = list(pd.read_csv(project.out / "scores.csv"))
    assert columns[:9] == [
        "size",
        "gap",
        "drop_fraction",
        *["method", "target", "measure", "value", "mcse", "n"],
    ]


def test_run_is_identical_for_one_and_two_workers(project, run):
    study = project.write_study(SWEEP)
    serial = popstudy.run(study, project.directory / "one", workers=1, report=False)
    xr.testing.assert_identical(serial.dataset, run(study).dataset)


def test_run_is_invariant_to_the_order_of_the_study(project, run):
    shifted = '[[method]]\nname = "toy.py:split"\nlabel = "other"\nat = 2.0\njitter = 1.0\n'
    same = '[[method]]\nname = "toy.py:split"\njitter = 2.0\n'
    sweep = "[sweep]\ndrop = [0.5, 0.1]\ngap = [8, 3]\nsize = [40, 20]\n"
    first = run(project.write_study(f"{SWEEP}\n{shifted}")).dataset
    second = run(
        project.write_study(shifted + same + sweep, methods=()), project.directory / "again"
    ).dataset
    xr.testing.assert_equal(first, second.reindex_like(first).transpose(*first.dims))


def test_run_computes_each_catalogue_and_reference_fit_once(project, run):
    run(project.write_study('[sweep]\ndrop = [0.1, 0.5]\n"toy.py:split.at" = [3, 4]'))
    assert Counter(project.pop_calls()) == {
        "catalogue": 4,
        "split 30": 8,
        "split 27": 8,
        "split 15": 8,
    }


def test_run_fits_a_fixed_catalogue_in_full_once(project, run):
    catalogue = popstudy.Catalogue(points=np.arange(20.0))
    method = {"name": f"{project.directory / 'toy.py'}:split"}
    study = {"replicates": 6, "catalogue": {"source": catalogue, "drop": 0.25}, "method": [method]}
    dataset = run(study).dataset
    assert Counter(project.pop_calls()) == {"split 20": 1, "split 15": 6}
    assert (dataset.stability_ari == 1).all()
    assert "recovered" not in dataset


def test_make_cell_catalogue_gives_nested_subsamples(project):
    study = load_study(project.write_study("[sweep]\ndrop = [0, 0.1, 0.5]"))
    full, large, half = (
        set(make_cell_catalogue(study, {"drop": drop}, 2).points[:, 0]) for drop in (0, 0.1, 0.5)
    )
    assert full > large > half


def test_run_at_drop_zero_measures_method_noise(project, run):
    dataset = run(
        project.write_study('[sweep]\n"toy.py:split.jitter" = [0, 4]', catalogue="drop = 0")
    ).dataset
    deterministic, randomised = dataset.stability_ari.values
    assert (deterministic == 1).all()
    assert (randomised < 1).any()


def test_run_extends_with_only_the_missing_trials(project, run):
    run(project.write_study("[sweep]\nsize = [20]"))
    project.pop_calls()
    run(project.write_study("[sweep]\nsize = [20]"))
    assert project.pop_calls() == []
    larger = project.write_study("[sweep]\nsize = [10, 20]", header="replicates = 6")
    extended = run(larger).dataset
    assert Counter(project.pop_calls()) == {"catalogue": 8, "split 10": 6, "split 20": 2}
    xr.testing.assert_identical(extended, run(larger, project.directory / "fresh").dataset)


def test_run_keeps_trials_after_relabelling_or_shrinking(project, run):
    run(project.write_study())
    project.pop_calls()
    fewer = run(project.write_study('label = "renamed"'), replicates=2)
    assert fewer.dataset.sizes["replicate"] == 2
    assert popstudy.status(project.out).excluded_count == 2
    assert (run(project.write_study()).dataset.status == "ok").all()
    assert project.pop_calls() == []


def test_run_neither_mixes_nor_deletes_trials_of_changed_code(project, run):
    def write(at, comment=""):
        text = f"import limits\ndef classify(catalogue, rng):{comment}\n"
        text += "  return limits.split(catalogue)"
        (project.directory / "other.py").write_text(text)
        limits = f"def split(catalogue):\n  return catalogue.points[:, 0] > {at}"
        (project.directory / "limits.py").write_text(limits)

    study = project.write_study(methods=["toy.py:split", "other.py:classify"])
    write(4)
    before = run(study).dataset
    write(4, comment="  # a comment changes nothing")
    run(study)
    write(100)
    project.pop_calls()
    with pytest.raises(
        popstudy.InputError, match=r"other\.py:classify.*Changed: limits\.py of the method\."
    ):
        run(study)
    after = run(study, rerun_changed=True).dataset
    assert set(project.pop_calls()) == {"catalogue"}
    assert (after.n_clusters.sel(method_name="other.py:classify") == 1).all()
    write(4)
    xr.testing.assert_identical(run(study).dataset, before)
    assert project.pop_calls() == []


def test_run_detects_changed_data(project, run):
    project.write_code("""
        def load_table(rng, path: Path):
            return np.loadtxt(path)
    """)
    study = project.write_study(catalogue='path = "points.txt"')
    study.write_text(study.read_text().replace("toy.py:simulate_pair", "toy.py:load_table"))
    (project.directory / "points.txt").write_text("1\n9\n")
    run(study)
    (project.directory / "points.txt").write_text("1\n2\n")
    with pytest.raises(popstudy.InputError, match=r"Changed: points\.txt"):
        run(study)


def test_run_reports_excluded_rows(project, run):
    table = project.directory / "table.csv"
    table.write_text("x,y\n" + "".join(f"{x},{x % 3}\n" for x in range(20)) + "7,\n")
    catalogue = {"source": "file", "path": table, "columns": ["x", "y"]}
    results = run({"replicates": 1, "catalogue": catalogue, "method": [{"name": "kmeans"}]})
    for text in (str(results), results.dataset.notes, results.write_report().read_text()):
        assert "1: no y" in text


def test_run_resumes_in_a_moved_directory(project, run, tmp_path_factory):
    run(project.write_study())
    project.pop_calls()
    moved = shutil.copytree(project.directory, tmp_path_factory.mktemp("moved") / "project")
    run(moved / "study.toml", moved / "out")
    assert not (moved / "calls.log").exists()


def test_run_allows_different_classes_and_coordinates_by_cell(run):
    sweep = {"ratio": ["1:1", "1:1:1"], "dimensions": [1, 2]}
    study = {"replicates": 2, "catalogue": {"source": "gaussians"}, "sweep": sweep}
    method = {"name": lambda catalogue, rng: catalogue.truth.labels}
    dataset = run(study | {"method": [method]}).dataset.isel(method_name=0, replicate=0)
    expected = [[0.5, 0.5, np.nan], [1 / 3] * 3]
    np.testing.assert_allclose(dataset.true_fraction.sel(dimensions=1), expected)
    assert dataset.cluster_centre.count(["cluster", "coordinate"]).values.tolist() == [
        [2, 4],
        [3, 6],
    ]


def test_run_matches_fractions_to_classes_for_any_numbering(run):
    def reverse_truth(catalogue, rng):
        draws = np.column_stack([np.linspace(0.6, 1, 1001), np.linspace(0.4, 0, 1001)])
        labels = 1 - catalogue.truth.labels
        return popstudy.Clustering.from_labels(catalogue.points, labels, fraction_draws=draws)

    catalogue = {"source": "gaussians", "ratio": "1:3", "size": 200}
    study = {"replicates": 1, "catalogue": catalogue, "method": [{"name": reverse_truth}]}
    trial = run(study).dataset.squeeze()
    assert trial.recovered == 1
    np.testing.assert_allclose(trial.fraction_low, [0.02, 0.62])
    np.testing.assert_allclose(trial.fraction_quantile, [0.625, 0.375], atol=0.002)


def test_run_adapts_replicates_to_the_monte_carlo_error(project, run):
    rule = '[adaptive]\nmeasure = "recovery"\nmcse = 0.05\nmin_replicates = 20'
    body = f"at = 1.2\n[sweep]\ngap = [0.0, 2.4]\n{rule}"
    study = project.write_study(body, header="replicates = 400")
    results = run(study)
    recovery = results.scores.query("measure == 'recovery'").set_index("gap")
    assert recovery.n[0.0] < 30
    assert 80 < recovery.n[2.4] < 160  # a proportion near a half needs 100
    assert (recovery.mcse <= 0.05).all()
    # Stored trials beyond a cell's stopping point change nothing.
    run(
        project.write_study(body.replace(rule, ""), header="replicates = 200"),
        project.directory / "more",
    )
    study = project.write_study(body, header="replicates = 400")
    again = popstudy.run(study, project.directory / "more", workers=1, report=False)
    xr.testing.assert_identical(again.dataset, results.dataset)


def test_replay_reproduces_a_stored_trial(project, run):
    stored = run(project.write_study(SWEEP)).dataset
    cell = {"size": 40, "gap": 3, "drop": 0.5}
    _, clustering = popstudy.replay(project.out, cell=cell, replicate=3)
    trial = stored.sel(size=40, gap=3, drop_fraction=0.5, replicate=3).squeeze()
    assert sorted(clustering.fractions) == sorted(trial.cluster_fraction.dropna("cluster").values)


def test_dry_run_counts_missing_fits_and_stores_nothing(project, run):
    project.write_code("""
        def wait_busily(catalogue, rng):
            start = time.process_time()
            while time.process_time() < start + 0.02:
                pass
            return np.zeros(len(catalogue))
    """)
    study = project.write_study("[sweep]\nsize = [10, 20]", methods=["toy.py:wait_busily"])
    run(study)
    before = (project.out / "journal.sqlite").read_bytes()
    estimate = popstudy.dry_run(study, project.out, replicates=54)
    assert (estimate.trials, estimate.fits_left) == (108, 100)
    assert estimate.cpu_seconds >= 100 * 0.02
    assert (project.out / "journal.sqlite").read_bytes() == before


def test_open_results_rejects_a_newer_format(project, run):
    dataset = run(project.write_study()).dataset
    assert dataset.format_version == 1
    assert json.loads(dataset.study)["catalogue"]["source"] == "toy.py:simulate_pair"
    database = sqlite3.connect(project.out / "journal.sqlite")
    database.execute("PRAGMA user_version = 99")
    database.close()
    with pytest.raises(popstudy.InputError, match=r"format 99\. Upgrade"):
        popstudy.open_results(project.out)
