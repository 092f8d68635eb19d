import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from popstudy.popsim.exceptions import InputError
from popstudy.validation.scoring.scores import score_trials


@pytest.fixture
def trials(make_trials):
    return make_trials(np.random.default_rng(1), cells=1, replicates=100)


def get_row(scores, measure, method="m0", target=None):
    rows = scores[(scores["measure"] == measure) & (scores["method"] == method)]
    (row,) = (rows if target is None else rows[rows["target"] == target]).itertuples()
    return row


def test_score_trials_has_documented_columns(trials):
    columns = list(score_trials(trials).columns)
    assert columns[:7] == ["size", "method", "target", "measure", "value", "mcse", "n"]


def test_score_trials_counts_failures_as_misses_and_skips_unrun_trials(trials):
    trials["fraction_low"][:], trials["fraction_high"][:], trials["recovered"][:] = 0, 1, 1
    trials["status"][0, 0, :35] = ["not run"] * 20 + ["raised"] * 5 + ["unconverged"] * 10
    trials["recovered"][0, 0, 35:40] = 0
    for name in ("fraction", "fraction_low", "fraction_high"):
        trials[name][0, 0, 35:40, 0] = np.nan
    scores = score_trials(trials)
    for measure, target, hits, n in [
        ("failure_rate", "", 15, 80),
        ("recovery", "", 60, 80),
        ("count_is_3", "", 65, 80),
        ("coverage", "a", 60, 80),
        ("coverage", "b", 65, 80),
        ("coverage_given_recovery", "a", 60, 60),
        ("coverage_given_estimate", "b", 65, 65),
    ]:
        row = get_row(scores, measure, target=target)
        assert (row.value, row.n) == (pytest.approx(hits / n), n), measure
    assert get_row(scores, "bias", target="a").n == 60


def test_score_trials_omits_coverage_without_intervals(trials):
    for name in ("fraction_se", "fraction_low", "fraction_high", "fraction_quantile"):
        trials[name][:, 1] = np.nan
    trials["status"][0, 1, 0] = "raised"
    measures = set(score_trials(trials).query("method == 'm1'")["measure"])
    assert "bias" in measures
    assert not [name for name in measures if "coverage" in name or "model_se" in name]


def test_score_trials_skips_class_absent_from_cell(make_trials):
    trials = make_trials(np.random.default_rng(2))
    for name in [name for name in trials if "target" in trials[name].dims]:
        trials[name][0, :, :, 2] = np.nan
    scores = score_trials(trials).query("size == 10")
    assert set(scores["target"]) == {"", "a", "b"}
    assert get_row(scores, "correct_count").value == 0


def test_score_trials_covers_single_class_despite_rounding(trials):
    trials["true_fraction"][:], trials["fraction_quantile"][:] = 1, 1
    for name in ("fraction", "fraction_low", "fraction_high"):
        trials[name][:] = 1 - 1e-16
    scores = score_trials(trials.isel(target=[0]))
    values = [get_row(scores, name).value for name in ("coverage", "coverage_at_50", "bias")]
    assert values == [1, 1, 0]


def test_score_trials_omits_recovery_without_truth(trials):
    scores = score_trials(trials.drop_dims("target").drop_vars("recovered"))
    assert set(scores.query("method == 'm0'")["measure"]) == {
        "failure_rate",
        "n_clusters",
        "count_is_3",
    }


@pytest.mark.parametrize("hits", [0, 37, 100])
def test_score_trials_gives_exact_binomial_intervals(trials, hits):
    trials["recovered"][:] = np.arange(100) < hits
    row = get_row(score_trials(trials), "recovery")
    assert (row.mc_low, row.mc_high) == pytest.approx(stats.binomtest(hits, 100).proportion_ci())


def test_score_trials_matches_paired_t_interval(trials):
    row = get_row(score_trials(trials), "bias_minus_m0", "m1", "a")
    first, second = trials["fraction"].values[0, :, :, 0]
    expected = stats.ttest_rel(second, first).confidence_interval()
    assert (row.mc_low, row.mc_high) == pytest.approx(expected)


def test_score_trials_gives_nonzero_interval_without_discordant_pairs(trials):
    trials["recovered"][:] = 1
    row = get_row(score_trials(trials), "recovery_minus_m0", "m1")
    assert row.value == 0
    assert row.mc_high == -row.mc_low > 0.02


def test_score_trials_mcse_matches_scatter_between_studies(make_trials):
    rng, studies = np.random.default_rng(3), 600
    trials = make_trials(rng, cells=studies, replicates=300, se_factors=(1, 0.8), correlation=0.7)
    trials["fraction_se"] *= rng.uniform(0.8, 1.2, trials["fraction_se"].shape)
    trials["status"].values[rng.random(trials["status"].shape) < 0.1] = "raised"
    scores = score_trials(trials).query("method == 'm1' and target in ('', 'a')")
    scatter = scores.groupby("measure")["value"].std()
    reported = scores.groupby("measure")["mcse"].agg(lambda mcse: np.sqrt((mcse**2).mean()))
    ratios = (reported / scatter)[scatter > 1e-12].drop("nsim")
    assert len(ratios) > 40
    # Four errors of a standard deviation over this many studies.
    assert not ratios[~(abs(ratios - 1) < 4 / np.sqrt(2 * studies))].to_dict()


def test_score_trials_stability_needs_both_fits(trials):
    dims = trials["status"].dims
    trials["reference_ok"] = (dims, np.broadcast_to(np.arange(100) >= 10, (1, 2, 100)))
    trials["stability_count"] = (dims, np.broadcast_to(np.arange(100) >= 55, (1, 2, 100)) * 1.0)
    jaccard = np.broadcast_to([1, 0.5, np.nan], (1, 2, 100, 3))
    trials["stability_jaccard"] = ((*dims, "cluster"), jaccard)
    scores = score_trials(trials)
    assert (get_row(scores, "stability_count").value, get_row(scores, "stability_count").n) == (
        0.5,
        90,
    )
    assert get_row(scores, "stability_jaccard").value == 0.75
    assert get_row(scores, "stability_jaccard_2").value == 0.5


def test_score_trials_returns_same_rows_for_requested_measures(trials):
    names = ["recovery", "coverage", "bias_minus_m0"]
    expected = score_trials(trials).query("measure in @names").reset_index(drop=True)
    pd.testing.assert_frame_equal(score_trials(trials, measures=names), expected)
    assert get_row(score_trials(trials, measures=["count_is_1"]), "count_is_1").value == 0
    with pytest.raises(InputError, match=r"'recovry'.*'recovery'"):
        score_trials(trials, measures=["recovry"])


def test_score_trials_renames_factor_that_clashes_with_column(trials):
    renamed = trials.rename(size="n").assign_attrs(factors=json.dumps(["n"]))
    assert set(score_trials(renamed)["n_factor"]) == {10}
