import html
import json

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.vq import kmeans2
from scipy.stats import binom

import popstudy
from popstudy.clustering.modes.gap_test import gap_test
from popstudy.popsim.catalogue import Samples
from popstudy.popsim.synthetic.gaussians import simulate_gaussians
from popstudy.studies.audit.detection_limit import POWER, DetectionLimit, estimate_detection_limits
from popstudy.studies.audit.separation import run_gap_tests
from popstudy.studies.presentation.document import Paragraph
from popstudy.studies.runner.execute import Workspace


@pytest.fixture
def audit(client, monkeypatch):
    """`popstudy.audit`, with a stub for the detection limits, which have a separate test."""

    def stub_limits(cases, *_):
        bounds = dict.fromkeys(("sigmas", "low", "high"), 4.0)
        return {case: DetectionLimit(size=case[0], share=case[1], **bounds) for case in cases}

    monkeypatch.setattr("popstudy.studies.audit.clusters.estimate_detection_limits", stub_limits)
    return lambda data, **options: popstudy.audit(
        data, client=client, **{"replicates": 8} | options
    )


def get_verdicts(result):
    return {cluster["name"]: cluster["verdict"] for cluster in result.to_json()["clusters"]}


def make_gaussians(seed=0, **options):
    return simulate_gaussians(
        np.random.default_rng(seed), **{"size": 300, "separation": 9} | options
    )


def test_audit_finds_two_noisy_populations_separate_and_stable(audit, tmp_path):
    result = audit(make_gaussians(ratio="2:1", error=0.3), options={"draws": 50}, out=tmp_path)
    summary = json.loads((tmp_path / "audit.json").read_text())
    assert (summary["size"], summary["n_components"], summary["n_separated"]) == (300, 2, 2)
    for cluster in summary["clusters"]:
        assert cluster["verdict"] == "separate population" and cluster["p_value"] < 0.001
        assert list(cluster["stability"]) == [
            "new_starts",
            "drop_3",
            "drop_10",
            "drop_30",
            "errors",
        ]
        assert cluster["jaccard"] > 0.95 and cluster["found_in_mocks"]["value"] > 0.8
        assert cluster["coverage_in_mocks"]["value"] >= 0.5
        assert cluster["survived"] == cluster["reruns"] == 8 and cluster["kind"] == "separate"
    assert abs(summary["evidence"]["valleys"][0]["position"][0] - 4.5) < 1.5
    report = (tmp_path / "report.html").read_text()
    assert "Hennig2007" in report and "errors redrawn" in report
    assert list(result.build_document().tables["verdicts"].text["survived"]) == ["8 of 8"] * 2
    assert "separate population" in result._repr_html_()


def test_audit_calls_parts_of_a_curved_population_its_shape(audit, tmp_path):
    rng = np.random.default_rng(1)
    x = rng.uniform(-2.5, 2.5, 600)
    table = pd.DataFrame({"x": x, "y": x**2 / 2 + rng.normal(0, 0.4, 600)})
    codes = kmeans2(table.to_numpy(), np.array([[-2.0, 2], [0, 0], [2, 2]]), 100)[1]
    names = np.array(["<b>left</b>", "$mid$", "[/right]"])
    result = audit(table.assign(piece=names[codes]), labels="piece", out=tmp_path)
    assert result.n_separated == 1 < result.n_components
    assert get_verdicts(result) == dict.fromkeys(names, "stable part of one population's shape")
    assert result.subject.method.name == "kmeans" and result.subject.is_surrogate
    assert any("kmeans" in note for note in result.notes)
    assert all("origin" in c.explanation and "4.0 sigma" in c.explanation for c in result.clusters)
    assert "[/right]" in str(result) and "<b>left" not in (tmp_path / "report.html").read_text()


def split_randomly(catalogue, rng):
    return (catalogue.points @ rng.normal(size=2) > 0).astype(int)


def test_audit_calls_a_start_dependent_split_an_artefact(audit):
    result = audit(make_gaussians(ratio="1"), method=split_randomly)
    assert set(get_verdicts(result).values()) == {"artefact"}
    assert result.clusters[0].coverage is None


def test_audit_calls_labels_that_cross_a_gap_artefacts(audit):
    catalogue = make_gaussians()
    result = audit(catalogue, labels=catalogue.points[:, 1] > 0)
    assert result.n_separated == 2 and set(get_verdicts(result).values()) == {"artefact"}


def test_audit_gives_detection_limits_for_a_single_cluster(audit):
    (cluster,) = audit(make_gaussians(ratio="1"), options={"draws": 0}).clusters
    assert cluster.verdict == "no gap found" and [x.share for x in cluster.limits] == [0.5, 0.1]
    assert "4.0 sigma" in cluster.explanation


def test_audit_is_undecided_with_too_few_members(audit):
    rng = np.random.default_rng(2)
    points = np.vstack([rng.normal(size=(60, 2)), rng.normal(30, 1, (3, 2))])
    result = audit(points, method="kmeans", options={"clusters": 2})
    assert set(get_verdicts(result).values()) == {"undecided"}


def split_only_full_catalogue(catalogue, rng):
    return (catalogue.points[:, 0] > 1) * (len(catalogue) > 250)


def test_audit_is_undecided_if_subsamples_lose_the_split(audit):
    result = audit(make_gaussians(ratio="1"), method=split_only_full_catalogue, replicates=100)
    larger, smaller = (cluster.to_json() for cluster in result.clusters)
    assert larger["jaccard"] > 0.75 and larger["survived"] == smaller["survived"] == 0
    assert larger["verdict"] == smaller["verdict"] == "undecided"
    assert larger["stability"]["new_starts"]["survived"] == 10  # the series stopped early
    assert max(score["reruns"] for score in larger["stability"].values()) <= 40


def test_audit_ignores_a_surrogate_that_does_not_reproduce_the_labels(audit):
    catalogue = make_gaussians(ratio="1")
    result = audit(catalogue, labels=catalogue.points.prod(axis=1) > 0, replicates=5)
    assert set(get_verdicts(result).values()) == {"undecided"}
    assert not result.clusters[0].reproduced and "--method" in result.clusters[0].explanation


def test_audit_accepts_a_condition_and_rejects_tied_values(audit):
    values = np.r_[np.random.default_rng(5).normal(size=150), np.full(30, 0.25)]
    table = pd.DataFrame({"x": values, "cls": ["a"] * 150 + ["tick", "Tick"] * 15})
    result = audit(table, columns="x", labels="cls == 'tick'", replicates=2)
    assert get_verdicts(result)["cls == 'tick'"] == "artefact"
    assert result.clusters[0].separation.is_point_mass


def cluster_with_narrow_intervals(catalogue, rng):
    labels = 1 * (catalogue.points[:, 0] > 4.5)
    fractions = np.bincount(labels) / len(labels)
    narrow = np.column_stack([fractions - 0.001, fractions + 0.001])
    return popstudy.Clustering.from_labels(catalogue.points, labels, fraction_interval=narrow)


def test_audit_warns_of_poor_coverage_and_keeps_a_fits_report(audit, tmp_path):
    popstudy.fit(make_gaussians(), method=cluster_with_narrow_intervals, out=tmp_path)
    fit_report = (tmp_path / "report.html").read_bytes()
    result = audit(make_gaussians(), method=cluster_with_narrow_intervals, out=tmp_path)
    assert result.to_json()["clusters"][0]["coverage_in_mocks"]["poor"]
    (warning,) = result.warnings
    assert Paragraph(warning, "warning") in result.build_document().blocks
    assert warning in html.unescape((tmp_path / "audit.html").read_text())
    assert (tmp_path / "report.html").read_bytes() == fit_report


def fail_on_subsamples(catalogue, rng):
    if len(catalogue) < 300:
        raise RuntimeError("too few")
    return (catalogue.points[:, 0] > 0).astype(int)


def test_audit_reports_failed_reruns_without_calling_them_unstable(audit):
    result = audit(make_gaussians(ratio="1"), method=fail_on_subsamples)
    assert set(get_verdicts(result).values()) == {"undecided"}
    assert result.failures == {"RuntimeError: too few": 24}
    assert any("24" in note and "RuntimeError: too few" in note for note in result.notes)
    json.dumps(result.to_json(), allow_nan=False)


def test_audit_leaves_blank_and_minus_one_labels_unassigned(audit):
    catalogue = make_gaussians()
    labels = np.array([10.0, 2.0])[catalogue.truth.labels]
    labels[:3] = -1, np.nan, -1
    result = audit(catalogue, labels=labels, method="kmeans", options={"clusters": 2})
    assert list(get_verdicts(result).items()) == [(n, "separate population") for n in ("2", "10")]
    assert sum(cluster.members for cluster in result.clusters) == 297


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.arange(300), "1 to 50"),
        (np.full(300, -1), "1 to 50"),
        ([1, 2], "300 objects"),
        (["long", "Long"] * 150, "'long'.*--labels|'Long'.*--labels"),
    ],
)
def test_audit_rejects_invalid_labels(audit, labels, message):
    with pytest.raises(popstudy.InputError, match=message):
        audit(make_gaussians(), labels=labels)


def test_run_gap_tests_ignores_estimates_concentrated_at_the_prior_mean():
    """One population, at 1 ± 0.15. Half of it is unmeasured, and so has the prior's mean, 0."""
    rng = np.random.default_rng(3)
    measured = np.arange(400) < 200
    centres = np.where(measured, rng.normal(1, 0.15, 400), 0)
    values = rng.normal(centres[:, None], np.where(measured, 0.05, 1.5)[:, None], (400, 200))
    samples = Samples(
        values=values.reshape(-1, 1), offsets=200 * np.arange(401), log_prior=np.zeros(80_000)
    )
    catalogue, labels = (
        popstudy.Catalogue(points=values.mean(axis=1), samples=samples),
        1 * measured,
    )
    assert gap_test(catalogue.points, labels, rng).n_separated == 2
    tests = run_gap_tests(catalogue, popstudy.Clustering.from_labels(catalogue.points, labels), 0)
    assert tests.gaps.n_separated == 1 and (tests.p_values > 0.05).all()


def test_estimate_detection_limits_brackets_the_stated_power(client, tmp_path):
    workspace = Workspace(trial_directory=tmp_path, client=client, rerun_changed=False)
    assert not estimate_detection_limits([(200, 0.3)], 2, 7, 0, workspace)  # too few replicates
    (limit,) = estimate_detection_limits([(200, 0.3)], 2, 100, 0, workspace).values()
    rng, trials = np.random.default_rng(4), 40

    def count_detections(sigmas):
        draws = (
            simulate_gaussians(rng, size=200, ratio="7:3", separation=sigmas) for _ in range(trials)
        )
        return sum(gap_test(mock.points, None, rng).n_separated > 1 for mock in draws)

    assert limit.high < 1.4 * limit.low
    assert count_detections(limit.low) <= binom.ppf(0.999, trials, POWER)
    assert count_detections(limit.high) >= binom.ppf(0.001, trials, POWER)


def test_audit_accepts_the_true_classes_of_a_population_synthesis(audit, data):
    result = audit(data / "binaries/cosmic_rapid.csv", labels="kind", replicates=5)
    assert len(result.clusters) == 3 and "artefact" not in get_verdicts(result).values()


def test_audit_accepts_the_metal_rich_globular_clusters(audit, data):
    file = data / "catalogues/harris_mwgc.fits"
    result = audit(file, columns="[Fe/H]", method="gmm-bic", options={"draws": 0})
    assert len(result.clusters) == 2 and "artefact" not in get_verdicts(result).values()
    assert result.clusters[1].separation.component_p_value <= 0.1
