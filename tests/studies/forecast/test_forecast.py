import json
from math import ceil

import numpy as np
import pytest
from scipy.stats import binom, norm

import popstudy
from popstudy.studies.forecast.curve_fit import CurvePoint, Goal
from tests.studies.forecast.known_curves import (
    CURVES,
    GRID_TRIALS,
    compare_with_grid,
    make_evaluator,
    run_search,
)

EFFECT = 0.25
Z_TEST_SIZE = ceil(((norm.ppf(0.975) + norm.ppf(0.9)) / EFFECT) ** 2)


def test_size_search_covers_and_matches_a_grid_with_a_third_of_its_trials():
    cases = list(enumerate([*CURVES.values()] * 9))
    covered, errors, grid_errors, trials = np.transpose(
        [compare_with_grid(curve, seed) for seed, curve in cases]
    )
    assert covered.sum() >= binom.ppf(0.001, len(cases), 0.95)
    assert trials.mean() <= GRID_TRIALS / 3
    # The logarithm of a ratio of two such errors has a standard error of about 1 / sqrt(cases).
    assert np.log(np.linalg.norm(errors) / np.linalg.norm(grid_errors)) < 3 / len(cases) ** 0.5


def test_size_search_gives_no_size_for_a_plateau_below_the_goal():
    results = [
        run_search(make_evaluator(lambda size: 0.85 * (1 - np.exp(-size / 30)), s))
        for s in range(4)
    ]
    assert [answer.size for answer in results] == [None] * 4


def test_size_search_gives_the_minimum_if_the_goal_is_always_met():
    answer = run_search(make_evaluator(lambda size: 1, 0))
    assert (answer.size, answer.low, answer.high) == (10, 10, 10)


def test_size_search_brackets_a_step():
    answer = run_search(make_evaluator(lambda size: size >= 77, 0))
    assert 70 <= answer.low <= 77 <= answer.high <= 85


def test_size_search_excludes_sizes_without_the_measure():
    def evaluate(size, trials):
        return CurvePoint(
            size=size, value=0.01 if size >= 77 else np.nan, mcse=0.001, trials=trials
        )

    answer = run_search(evaluate, Goal(value=0.1, is_minimum=False, is_proportion=False))
    assert 70 <= answer.low <= 77 <= answer.high <= 85


def simulate_shifted_normal(rng, size=50, effect=EFFECT):
    truth = popstudy.Truth(labels=np.zeros(size, int), classes=("all",), fractions=[1])
    return popstudy.Catalogue(points=rng.normal(effect, 1, size), truth=truth)


def run_z_test(catalogue, rng):
    """One cluster, which counts as a recovery, if the mean is significantly positive."""
    significant = catalogue.points.sum() / len(catalogue) ** 0.5 > 1.959964
    return np.full(len(catalogue), 0 if significant else -1)


def test_forecast_matches_the_power_of_a_z_test_and_resumes(client, tmp_path):
    study = {
        "catalogue": {"source": simulate_shifted_normal},
        "sweep": {"effect": [EFFECT, 2 * EFFECT], "size": [20, 500]},
        "method": [{"name": run_z_test}],
    }
    result = popstudy.forecast(study, target="recovery=0.9", out=tmp_path, client=client)
    rows = json.loads((tmp_path / "forecast.json").read_text())["forecasts"]
    assert result.exit_code == 0 and "run_z_test" in (tmp_path / "report.html").read_text()
    for row, true in zip(rows, [Z_TEST_SIZE, ceil(Z_TEST_SIZE / 4)], strict=True):
        half_width = np.log(row["size_high"] / row["size_low"]) / 2
        assert abs(np.log(row["size"] / true)) < 1.5 * half_width < 0.45
    excluded_count = popstudy.status(tmp_path / "forecast-trials" / "sizes").excluded_count
    resumed = popstudy.forecast(study, target="recovery=0.9", out=tmp_path, client=client)
    assert resumed.to_json() == result.to_json()
    assert popstudy.status(tmp_path / "forecast-trials" / "sizes").excluded_count == excluded_count


def make_study(**options):
    return {
        "replicates": 20,
        "catalogue": {"source": "gaussians", **options},
        "method": [{"name": "kmeans", "clusters": 2, "starts": 2}],
    }


def test_forecast_gives_the_binomial_size_for_an_interval_width(client):
    study = make_study(separation=12)
    (need,) = popstudy.forecast(study, target="interval_width=0.1", client=client).needs
    assert need.answer.size == pytest.approx((norm.ppf(0.95) / 0.1) ** 2, rel=0.04)


def test_forecast_reports_the_plateau_of_an_unreachable_target(client):
    study = make_study(separation=2, dimensions=1)
    result = popstudy.forecast(study, target="jaccard=0.9", max_size=1600, client=client)
    (row,) = result.to_json()["forecasts"]
    assert result.exit_code == 3 and row["size"] is row["size_low"] is row["size_high"] is None
    accuracy = norm.cdf(1)
    assert row["plateau"] == pytest.approx(accuracy / (2 - accuracy), abs=0.02)
    assert result.build_document().tables["forecast"].text["size needed"][0] == "not reached"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("recovery", "MEASURE=VALUE"),
        ("recovry=0.9", "'recovry'.*'recovery'"),
        ("recovery=90", "between 0 and 1"),
        ("recovery=nan", "between 0 and 1"),
        ("recovery<=0.9", "rises"),
        ("bias=0.1", "'bias'"),
        ("recovery[class 1]=0.9", r"\[class 1\]"),
        ("jaccard[class 7]=0.9", "'class 7'"),
        ("stability_ari=0.9", "`drop`"),
    ],
)
def test_forecast_rejects_invalid_targets(client, target, message):
    with pytest.raises(popstudy.InputError, match=message):
        popstudy.forecast(make_study(), target=target, client=client)


def test_forecast_rejects_a_source_without_size():
    study = make_study() | {"catalogue": {"source": popstudy.Catalogue(points=[1.0, 2])}}
    with pytest.raises(popstudy.InputError, match='source = "fit"'):
        popstudy.forecast(study, target="recovery=0.9")


def test_forecast_does_not_overwrite_another_commands_report(tmp_path):
    (tmp_path / "report.html").write_text("user data")
    with pytest.raises(popstudy.InputError, match="--out"):
        popstudy.forecast(make_study(), target="recovery=0.9", out=tmp_path)
