import numpy as np
import pandas as pd
import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.source import read_catalogue
from popstudy.studies.plugins.plugin import load_source

TABLE = pd.DataFrame(
    {
        "Name": list("abcdef"),
        "t": [10, 100, np.nan, 0, 1000, 1],
        "t_err": [1, 20, 1, 1, np.nan, 1],
        "kind": list("xyxxxz"),
    }
)


def test_read_catalogue_counts_excluded_rows_by_reason():
    catalogue = read_catalogue(
        TABLE, columns="log10(t)", errors="t_err", where="kind != 'z'", keep="KIND"
    )
    assert catalogue.points.tolist() == [[1], [2]]
    np.testing.assert_allclose(catalogue.errors[:, 0], np.array([0.1, 0.2]) / np.log(10), rtol=1e-6)
    assert list(catalogue.columns["KIND"]) == ["x", "y"]
    assert catalogue.notes[1:] == (
        "Kept 2 of 6 rows.",
        "Excluded 1: fails kind != 'z'.",
        "Excluded 1: no t.",
        "Excluded 1: log10(t) is infinite or undefined.",
        "Excluded 1: no error for t.",
    )


def test_read_catalogue_matches_errors_by_name():
    table = pd.DataFrame({"a": [1.0], "b": [2.0]})
    assert read_catalogue(table, columns="a,2*b", errors="b=0.5,a=0").errors[0] == pytest.approx(
        [0, 1]
    )


def test_read_catalogue_default_columns_skip_counters_and_labels():
    table = pd.DataFrame({"n": [1, 2, 3], "u": [0.3, 0.1, 0.7], "label": [0, 1, 0], "u_error": 0.1})
    catalogue = read_catalogue(table)
    assert catalogue.coordinates == ("u",)
    assert catalogue.errors == pytest.approx(0.1)


def test_read_catalogue_treats_f0_and_f1_as_features():
    assert read_catalogue({"f0": [0.2, -1, 3], "f1": [0.5, 2, -1]}).coordinates == ("f0", "f1")


def test_read_catalogue_orders_masses():
    catalogue = read_catalogue(pd.DataFrame({"M1_CO": [1.4, 9.0], "M2_CO": [8.0, 2.0]}))
    assert catalogue.ordered and catalogue.coordinates == ("ln_m1", "ln_m2")
    np.testing.assert_allclose(np.exp(catalogue.points), [[8, 1.4], [9, 2]])


@pytest.mark.parametrize(
    ("values", "expected_count"),
    [
        ([1, -999, 2], 2),
        ([-99, -80, 5], 3),
        ([18, 99.99, 99.99, 99.99], 1),
        ([18, 20, 99], 3),
        ([80, 99, 99, 99], 4),
    ],
)
def test_read_catalogue_masks_only_outlying_sentinels(values, expected_count):
    catalogue = read_catalogue({"v": values}, columns="v")
    assert len(catalogue) == expected_count
    assert any("missing" in note for note in catalogue.notes) == (expected_count < len(values))


def test_read_catalogue_masks_listed_missing_markers():
    table = {"v": ["1", "lost", "-1.0", "3"]}
    assert read_catalogue(table, columns="v", missing=["lost", -1]).points.tolist() == [[1], [3]]


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"columns": "t", "where": "t > 1e9"}, "No rows are left"),
        ({"columns": "t", "where": "t"}, "`where`.*'t'"),
        ({"columns": "t,t"}, "'t' twice"),
        ({"columns": "3"}, "'3' uses no column"),
        ({"columns": "t", "errors": "t_err,t_err"}, "one entry for each of t"),
        ({"columns": "t", "errors": "-t_err"}, "-t_err is negative"),
        ({"select": "normal"}, "ATNF"),
        ({"select": "usual"}, "parkes-normal"),
        ({"injections": "x.h5"}, "`injections` = x.h5"),
        ({"colums": "t"}, "'colums'.*'columns'"),
        ({"names": "a,b"}, "has 4 columns"),
    ],
)
def test_read_catalogue_rejects_invalid_options(options, pattern):
    with pytest.raises(InputError, match=pattern):
        read_catalogue(TABLE, **options)


def test_file_concatenates_only_matching_tables(tmp_path):
    for name in "ab":
        TABLE.to_csv(tmp_path / f"{name}.csv", index=False)
    source = load_source("file", {"path": tmp_path, "columns": ["t"]})
    assert len(source(np.random.default_rng(0))) == 10
    TABLE[["t"]].to_csv(tmp_path / "c.csv", index=False)
    with pytest.raises(InputError, match="different columns"):
        source(np.random.default_rng(0))
    with pytest.raises(InputError, match=r"'were'.*'where'"):
        load_source("file", {"path": tmp_path, "were": "t > 0"})
