import numpy as np
import pytest

from popstudy.studies.presentation.formatting import format_count, format_interval
from popstudy.studies.presentation.serialisation import to_json_value


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((1.234, 1.1, 1.4), "1.23 [1.10, 1.40]"),
        ((5.21, 0.312, 48.4), "5.2 [0.3, 48.4]"),
        ((1234.5, 1000, 1500), "1234 [1000, 1500]"),
        ((1.66e-18, 1.2e-18, 2.5e-18), "1.7e-18 [1.2e-18, 2.5e-18]"),
        ((3.0, None, None), "3.00"),
    ],
)
def test_format_interval_rounds_to_the_interval_width(values, expected):
    assert format_interval(*values) == expected


def test_format_count_pluralises():
    texts = [format_count(1, "fit"), format_count(1200, "fit"), format_count(4, "class")]
    assert texts == ["1 fit", "1,200 fits", "4 classes"]


def test_to_json_value_converts_non_finite_numbers_and_keeps_surrogate_keys():
    value = {np.int64(2): np.array([np.nan, 1.5]), "\udcff": (np.inf, np.bool_(True))}
    assert to_json_value(value) == {"2": [None, 1.5], "\udcff": [None, True]}
