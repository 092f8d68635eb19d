import csv

import pandas as pd
import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.read import read_table
from popstudy.popsim.tables.write import write_csv

TEXTS = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", "a\r=1", "plain", "-1.5"]


def test_write_csv_escapes_formulas_but_not_numbers(tmp_path):
    frame = pd.DataFrame({"=name": TEXTS, "kind": pd.Categorical(TEXTS), "x": -0.1})
    write_csv(frame, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as stream:
        header, *rows = csv.reader(stream)
    expected = ["'=1+1", "'+cmd", "'-2+3", "'@SUM(A1)", "'\t=1", "a\n=1", "plain", "-1.5"]
    assert header == ["'=name", "kind", "x"]
    assert rows == [[text, text, "-0.1"] for text in expected]
    assert list(frame["=name"]) == TEXTS


def test_read_table_reverses_formula_escape(tmp_path):
    frame = pd.DataFrame({"=name": TEXTS[:4], "x": [0.1, 1 / 3, -2e-300, 7]})
    write_csv(frame, tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv").to_dict() == frame.to_dict()


def test_write_csv_reports_unwritable_path(tmp_path):
    with pytest.raises(InputError, match=tmp_path.name):
        write_csv(pd.DataFrame({"x": [1]}), tmp_path)
