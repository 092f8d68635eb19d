import io

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from popstudy.popsim.exceptions import InputError
from popstudy.studies.commands.score import score
from popstudy.studies.presentation.score_tables import build_detail_table


def assert_matches(scores, expected, keys):
    merged = expected.astype({"method": str}).merge(scores, on=keys, suffixes=("", "_actual"))
    assert len(merged) == len(expected)
    for column in ("value", "mcse"):
        present = merged[merged[column].notna()]
        np.testing.assert_allclose(
            present[f"{column}_actual"], present[column], atol=0.5001e-4, rtol=0
        )


def test_score_matches_rsimsum_on_misim(data):
    scores = score(
        data / "reference/misim.csv",
        estimate="b",
        se="se",
        truth=0.5,
        method="method",
        reference="CC",
    )
    expected = pd.read_csv(data / "reference/misim_expected.csv")
    assert len(expected) == 45
    assert_matches(scores, expected, ["method", "measure"])


@pytest.mark.parametrize(
    ("interval", "columns"),
    [("normal", {"se": "se"}), ("conf_columns", {"low": "conf.low", "high": "conf.high"})],
)
def test_score_matches_rsimsum_on_tt(data, interval, columns):
    scores = score(
        data / "reference/tt.csv", estimate="diff", truth="-1", method="method", by="dgm", **columns
    )
    expected = pd.read_csv(data / "reference/tt_expected.csv").query("interval == @interval")
    assert_matches(scores, expected, ["dgm", "method", "measure"])


@pytest.fixture
def table():
    noise = np.random.default_rng(1).normal(size=(100, 2)) @ [[1, 0.9], [0, 0.3]]
    rows = {"run": np.repeat(range(100), 2), "how": ["a", "=1+1"] * 100, "x": 2 + noise.ravel()}
    return pd.DataFrame(rows).assign(s=1.0, n=10)


def compute_scores(table, **options):
    options = {"estimate": "x", "truth": 2, "method": "how", "reference": "a"} | options
    return score(table, **options).set_index(["method", "measure"])


def test_score_uses_rows_without_se_where_possible(table):
    table.loc[:19, "s"] = np.nan
    n = compute_scores(table, se="s").loc["a", "n"]
    assert (n["bias"], n["empirical_se"], n["model_se"], n["coverage"]) == (100, 100, 90, 90)


def test_score_gives_coverage_but_no_model_se_from_intervals(table):
    values = compute_scores(table.assign(lo=table.x - 1, hi=table.x + 1), low="lo", high="hi").loc[
        "a"
    ]
    assert values.loc["coverage", "value"] == (abs(table.x[::2] - 2) <= 1).mean()
    assert "model_se" not in values.index


def test_score_counts_a_missing_estimate_as_a_failure(table):
    table.loc[:19, "x"] = np.nan
    values = compute_scores(table.assign(s=100), se="s").loc["a", "value"]
    assert values[["failure_rate", "coverage", "coverage_given_estimate"]].tolist() == [0.1, 0.9, 1]


def test_score_accepts_a_truth_column(table):
    shifted = table.assign(x=table.x + table.run, true=2 + table.run)
    keep = (slice(None), ["bias", "empirical_se", "mse", "coverage", "bias_eliminated_coverage"])
    pd.testing.assert_frame_equal(
        compute_scores(shifted, se="s", truth="true").loc[keep, :],
        compute_scores(table, se="s").loc[keep, :],
    )


def test_score_pairs_shuffled_rows_by_replicate(table):
    shuffled = table.sample(frac=1, random_state=1)
    pd.testing.assert_frame_equal(compute_scores(shuffled, replicate="run"), compute_scores(table))


def test_score_ignores_the_case_of_headers(table):
    options = {"se": "s", "by": "n", "replicate": "run"}
    upper_case = table.rename(columns=str.upper)
    pd.testing.assert_frame_equal(
        compute_scores(upper_case, **options), compute_scores(table, **options)
    )


def test_score_rejects_labels_that_differ_only_in_case(table):
    table.loc[4, "how"] = "A"
    with pytest.raises(InputError, match="'a' and 'A' in 'how'"):
        compute_scores(table)


def test_score_escapes_labels_in_its_output(table, tmp_path):
    scores = score(table, estimate="x", truth=2, method="how", by="n", out=tmp_path / "scores.csv")
    written = pd.read_csv(tmp_path / "scores.csv")
    assert set(written["method"]) == {"a", "'=1+1"}
    assert set(written["n_factor"]) == {10}
    console = Console(width=80, record=True, file=io.StringIO())
    console.print(build_detail_table(scores.replace("a", "[bold]")))
    assert "[bold]" in console.export_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimate": "y"}, "column 'y'"),
        ({"estimate": "how"}, "Row 1 .*'a' in 'how'"),
        ({"truth": "nan"}, "truth = 'nan'"),
        ({"low": "x"}, "high=None"),
        ({"low": "n", "high": "s"}, "'n' above 's'"),
        ({"se": "x"}, "negative.*'x'"),
        ({"reference": "b"}, "reference.*'b'"),
        ({"replicate": "n"}, "duplicate 'n'"),
        ({"level": 95}, "level = 95"),
    ],
)
def test_score_rejects_invalid_arguments(table, options, message):
    with pytest.raises(InputError, match=message):
        compute_scores(table, **options)
