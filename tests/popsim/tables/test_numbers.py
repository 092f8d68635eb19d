import numpy as np
import pandas as pd
import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.numbers import is_number, parse_measurements, parse_numeric_column

NO_ERRORS = [np.nan, np.nan]


@pytest.mark.parametrize(
    ("cell", "value", "limit", "errors"),
    [
        ("<0.1", 0.1, 1, NO_ERRORS),
        ("\u2265 360", 360, -1, NO_ERRORS),
        ("<~-1e-3", -1e-3, 1, NO_ERRORS),
        ("~2.5", 2.5, 0, NO_ERRORS),
        ("2.5:", 2.5, 0, NO_ERRORS),
        ("3.66(1)", 3.66, 0, [0.01, 0.01]),
        ("1630(350)", 1630, 0, [350, 350]),
        ("17.0(1.1)", 17, 0, [1.1, 1.1]),
        ("3.66(12)E-5", 3.66e-5, 0, [1.2e-6, 1.2e-6]),
        ("1.96±0.19", 1.96, 0, [0.19, 0.19]),
        ("\u22121.96 +/- 1e-2", -1.96, 0, [0.01, 0.01]),
        ("1.2+0.3-0.1", 1.2, 0, [0.1, 0.3]),
        ("1.2 -0.1 +0.3", 1.2, 0, [0.1, 0.3]),
    ],
)
def test_parse_measurements_returns_value_limit_and_errors(cell, value, limit, errors):
    cells = parse_measurements(pd.Series(["1±1", cell, "--", "4"]))
    np.testing.assert_allclose(cells.values, [1, value, np.nan, 4])
    np.testing.assert_allclose(cells.errors, [[1, 1], errors, NO_ERRORS, NO_ERRORS])
    assert cells.limits.tolist() == [0, limit, 0, 0] and not cells.is_text.any()
    assert cells.is_approximate[1] == (cell in ("~2.5", "2.5:"))


@pytest.mark.parametrize("cell", ["3-5", "1e3(2)e4", "<", "<>3", "see note", "1.2.3"])
def test_parse_numeric_column_limits_free_text(cell):
    assert parse_numeric_column(pd.Series(["1"] * 30 + [cell])).is_text.sum() == 1
    with pytest.raises(InputError, match="in 1 of 4 rows"):
        parse_numeric_column(pd.Series(["1", "2", "3", cell]))


@pytest.mark.parametrize("cell", ["1,234.5", "12 000", "1'000"])
def test_parse_numeric_column_rejects_grouped_digits(cell):
    with pytest.raises(InputError, match="data row 101"):
        parse_numeric_column(pd.Series(["1"] * 100 + [cell]))


@pytest.mark.parametrize("cell", ["-1.5e3", ".5", "1.5D-3", "1.234,5", "<0.1", "3.66(1)", "2±0.1"])
def test_is_number_accepts_every_notation(cell):
    assert is_number(cell) and not is_number(f"NGC {cell}")
