from itertools import product

import numpy as np
import pytest
from scipy import special

from popstudy.inference.sequential_test import compute_sequential_p_value


def test_compute_sequential_p_value_stops_at_max_exceedances():
    flags = iter([False, True, False, False, True, True])
    assert compute_sequential_p_value(flags, max_exceedances=2) == 2 / 5
    assert list(flags) == [True]


@pytest.mark.parametrize(
    ("flags", "expected"), [([], 1), ([False] * 9, 0.1), ([True, False, False], 0.5)]
)
def test_compute_sequential_p_value_counts_observation_without_stopping(flags, expected):
    assert compute_sequential_p_value(flags, max_exceedances=2) == expected


@pytest.mark.parametrize("max_exceedances", [1, 3, 20])
def test_compute_sequential_p_value_is_exact_under_null(max_exceedances):
    """Under the null, flags are Bernoulli trials whose probability is uniform."""
    flags = np.array(list(product([False, True], repeat=10)))
    probabilities = special.beta(flags.sum(axis=1) + 1, 10 - flags.sum(axis=1) + 1)
    p_values = np.array(
        [compute_sequential_p_value(row, max_exceedances=max_exceedances) for row in flags]
    )
    for level in np.unique(p_values):
        assert probabilities[p_values <= level].sum() == pytest.approx(level)
