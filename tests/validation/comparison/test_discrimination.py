import numpy as np
import pytest
from scipy import stats

from popstudy.validation.comparison.discrimination import (
    Ellipses,
    compute_count_distance,
    compute_density_distances,
    compute_distance_matrix,
    compute_ellipse_distance,
    estimate_mean_distance,
    estimate_power,
)


def compute_distances(first, second):
    table = abs(first[:, None] - second)
    np.fill_diagonal(table, np.nan)
    return table


def make_ellipses(fractions, centres, variances):
    return Ellipses(np.array(fractions), np.c_[centres], np.reshape(variances, (-1, 1, 1)))


@pytest.mark.parametrize("shift", [0, 2, 4])
def test_estimate_power_matches_normal_theory(shift):
    """Each draw is a unit normal, so the distance between two is |Normal(shift, sqrt 2)|."""
    rng = np.random.default_rng(shift)
    estimates = []
    for _ in range(40):
        calibrating, tested, other = rng.normal(size=(3, 80))
        between = compute_distances(tested, other + shift if shift else tested)
        estimates.append(estimate_power(compute_distances(calibrating, calibrating), between, rng))
    values, errors = np.transpose(estimates)
    expected = stats.foldnorm(shift / np.sqrt(2)).sf(1.96)
    assert values.mean() == pytest.approx(expected, abs=3.5 * values.std() / np.sqrt(40))
    tolerance = np.exp(3.5 / np.sqrt(2 * 39))
    assert 1 / tolerance < errors.mean() / values.std(ddof=1) < 1.5 * tolerance


def test_compute_distance_matrix_excludes_failures_and_diagonal():
    draws = [1.0, None, 4.0]
    within = compute_distance_matrix(draws, draws, lambda a, b: abs(a - b))
    assert np.array_equal(np.isfinite(within), [[0, 0, 1], [0, 0, 0], [1, 0, 0]])
    between = compute_distance_matrix(draws, [0.0, 0.0, 0.0], lambda a, b: abs(a - b))
    assert estimate_mean_distance(between, np.random.default_rng(0)).value == 2.5
    assert np.isnan(
        estimate_power(np.full((3, 3), np.nan), between, np.random.default_rng(0)).value
    )


def test_compute_density_distances_match_integral():
    fits = [
        make_ellipses([0.3, 0.7], [-1.0, 2.0], [0.5, 2.0]),
        None,
        make_ellipses([1.0], [0.5], [1.0]),
    ]
    x = np.linspace(-20, 20, 4001)
    first, last = (
        fit.fractions @ stats.norm.pdf(x, fit.centres, np.sqrt(fit.shapes[:, 0] + 0.8 / 2))
        for fit in fits[::2]
    )
    table = compute_density_distances(fits, fits, np.array([[0.8]]))
    assert table[0, 2] == pytest.approx(np.trapezoid((first - last) ** 2, x))
    assert np.isfinite(table).sum() == 2


def test_compute_density_distances_ignore_partition():
    single, halves = (
        make_ellipses([1.0], [0.0], [1.0]),
        make_ellipses([0.5, 0.5], [-0.3, 0.3], [0.91] * 2),
    )
    assert compute_count_distance(single, halves) == 1
    assert compute_ellipse_distance(single, halves) == pytest.approx(0.3 / np.sqrt(0.955))
    assert compute_density_distances([single, single], [halves, halves], np.eye(1))[0, 1] < 1e-6
