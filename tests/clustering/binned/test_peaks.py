"""Level sets and peak finding, on densities with known answers."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from popstudy.clustering.binned import level_sets
from popstudy.clustering.binned.peaks import RIPPLE_FACTOR, draw_with_fixed_peaks, find_peaks
from popstudy.inference.grid import Grid


def make_unit_grid(*shape):
    ranges = np.array([[0.0, count] for count in shape])
    return Grid(coordinates=tuple("xyz"[: len(shape)]), shape=shape, ranges=ranges)


def test_find_level_for_count_takes_lowest_level_and_ignores_small_regions():
    density = np.array([30, 2, 20, 5, 25, 0.01, 0.1, 0.02])
    grid = make_unit_grid(8)
    levels = [
        level_sets.find_level_for_count(grid, density, count, 0.005) for count in (1, 2, 3, 4)
    ]
    assert levels == [0, 2, 5, 5]
    assert level_sets.label_superlevel_set(grid, density, 2, 0.005).tolist() == [
        0,
        -1,
        1,
        1,
        1,
        -1,
        -1,
        -1,
    ]
    assert level_sets.find_level_for_count(grid, density, 2, 0) == 0.01


def test_label_superlevel_set_separates_diagonal_bins():
    assert level_sets.label_superlevel_set(
        make_unit_grid(2, 2), np.eye(2).ravel(), 0.5, 0
    ).tolist() == [0, -1, -1, 1]


def test_find_level_at_knee_excludes_bins_below_the_mean():
    density = np.random.default_rng(0).lognormal(0, 2, 40)
    level = level_sets.find_level_at_knee(make_unit_grid(40), density)
    assert ((density > level) == (density > density.mean())).all()


def test_find_peaks_thresholds_the_poisson_deviate():
    ripple_count = RIPPLE_FACTOR * 2 * 2
    deviate = np.sqrt(2 * (16 * np.log(16 / ripple_count) - 16 + ripple_count))
    expected = np.array([[50.0, 2, 9, 7, 1]])
    assert find_peaks(make_unit_grid(5), expected, deviate - 1e-6).count_probabilities == {2: 1}
    assert find_peaks(make_unit_grid(5), expected, deviate + 1e-6).count_probabilities == {1: 1}


@pytest.mark.parametrize(("valley_draws", "count"), [(4, 1), (6, 2)])
def test_find_peaks_keeps_a_peak_that_most_draws_separate(valley_draws, count):
    draws = [[50, 0.1, 20]] * valley_draws + [[50, 21, 20]] * (10 - valley_draws)
    peaks = find_peaks(make_unit_grid(3), np.array(draws), 1.5)
    assert len(peaks.support) == count
    assert peaks.count_probabilities == pytest.approx(
        {1: 1 - valley_draws / 10, 2: valley_draws / 10}
    )


def test_find_peaks_divides_each_draw_along_its_valley():
    draws = np.array([[50, 3, 2, 1, 0.1, 30], [50, 0.1, 1, 2, 3, 30]])
    basins = find_peaks(make_unit_grid(6), draws, 1.5).basins
    assert basins.tolist() == [[0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 1, 1]]


@given(st.integers(0, 10**6), st.sampled_from([(12,), (6, 7), (4, 3, 5)]))
def test_find_peaks_gives_connected_basins(seed, shape):
    grid = make_unit_grid(*shape)
    rng = np.random.default_rng(seed)
    peaks = find_peaks(grid, rng.lognormal(rng.normal(0, 2, len(grid)), 1, (3, len(grid))), 1.5)
    for basins in peaks.basins:
        assert set(basins) == set(range(len(peaks.support)))
        for peak in set(basins):
            assert ndimage.label(basins.reshape(shape) == peak, np.ones((3,) * len(shape)))[1] == 1


def test_draw_with_fixed_peaks_removes_minor_peaks():
    unimodal, bimodal = [9, 8, 7, 6, 5, 5, 5, 1], [9, 3, 5, 1, 1, 6, 2, 4]
    fractions, regions = np.array([unimodal, bimodal]) / 100, np.repeat([0, 1], 4)
    for seed in range(4):
        index, retained, labels = draw_with_fixed_peaks(
            regions, make_unit_grid(8), fractions, np.random.default_rng(seed)
        )
        assert index == 1
        assert retained * bimodal == pytest.approx([9, 3, 3, 1, 1, 6, 2, 2])
        assert labels.tolist() == regions.tolist()


def test_find_peaks_drops_unresolved_modes_under_matern_prior():
    rng = np.random.default_rng(0)
    mean = np.array([900, 500, 480, 500, 480, 10, 10, 10, 300, 300.5])
    expected = mean * rng.lognormal(0, 0.8, (2000, len(mean)))
    assert len(find_peaks(make_unit_grid(10), expected, 1.5).support) > 2
    assert len(find_peaks(replace(make_unit_grid(10), matern=True), expected, 1.5).support) == 2
