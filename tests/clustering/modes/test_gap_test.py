from functools import partial
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from sklearn.cluster import KMeans

from popstudy.clustering.methods.gmm import fit_gmm_modes
from popstudy.clustering.modes.gap_test import gap_test
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.pulsars.source import simulate_pulsars
from popstudy.popsim.readers.source import read_file
from popstudy.popsim.synthetic.gaussians import simulate_gaussians
from popstudy.popsim.synthetic.shapes import Shape, simulate_shapes

SHAPES, SHAPE_TRIALS = get_args(Shape), 20


def estimate_split_rate(draw, trials):
    rng = np.random.default_rng(0)
    return np.mean([gap_test(draw(rng), None, rng).n_separated > 1 for _ in range(trials)])


def compute_three_sigma(rate, trials):
    return 3 * np.sqrt(rate * (1 - rate) / trials)


def count_splits(shape):
    """Count the false positives in SHAPE_TRIALS catalogues, with a separate seed for each shape."""
    rng = np.random.default_rng(SHAPES.index(shape))
    catalogues = (simulate_shapes(rng, shape=shape) for _ in range(SHAPE_TRIALS))
    return sum(gap_test(catalogue, None, rng).n_separated > 1 for catalogue in catalogues)


def test_gap_test_controls_false_positives_per_shape_and_pooled():
    """One test, so that the pooled rate reuses the fits of each shape in any test distribution."""
    counts = {shape: count_splits(shape) for shape in SHAPES}
    max_count = SHAPE_TRIALS * (0.05 + compute_three_sigma(0.05, SHAPE_TRIALS))
    assert {shape: count for shape, count in counts.items() if count > max_count} == {}
    pooled_trials = SHAPE_TRIALS * len(SHAPES)
    max_pooled_count = binom.ppf(0.995, pooled_trials, 0.05)
    assert binom.cdf(max_pooled_count, pooled_trials, 0.15) < 1e-3  # a 15% rate would fail
    assert sum(counts.values()) <= max_pooled_count


@pytest.mark.parametrize("dimensions", [1, 2])
def test_gap_test_accepts_a_power_law(dimensions):
    assert estimate_split_rate(lambda rng: rng.pareto(1.2, (500, dimensions)), 10) <= 0.2


def test_gap_test_controls_false_positives_on_a_uniform_line():
    flat = partial(simulate_shapes, shape="uniform", dimensions=1, size=100)
    assert estimate_split_rate(flat, 200) <= 0.05 + compute_three_sigma(0.05, 200)


@pytest.mark.parametrize(
    ("separation", "ratio", "size", "dimensions", "power"),
    [(4, "1:1", 500, 2, 0.95), (6, "19:1", 1000, 2, 0.9), (3, "1:1", 1000, 1, 0.8)],
)
def test_gap_test_detects_separated_gaussians(separation, ratio, size, dimensions, power):
    pair = partial(
        simulate_gaussians, separation=separation, ratio=ratio, size=size, dimensions=dimensions
    )
    assert estimate_split_rate(pair, 40) >= power - compute_three_sigma(power, 40)


def test_gap_test_rejects_k_means_clusters_of_a_banana():
    rng = np.random.default_rng(1)
    points = simulate_shapes(rng, shape="banana", size=2000).points
    gaps = gap_test(points, KMeans(3, random_state=0).fit_predict(points), rng)
    assert gaps.n_components > 2
    assert gaps.n_separated == 1
    assert gaps.p_values.min() > 0.05
    np.testing.assert_array_equal(gaps.groups, 0)


@pytest.fixture
def three_groups():
    rng = np.random.default_rng(2)
    truth = np.repeat([0, 1, 2], [400, 200, 100])
    return rng.normal(np.array([[0, 0], [8, 0], [0, 9]])[truth]), truth, rng


def test_gap_test_separates_populations_but_not_halves(three_groups):
    points, truth, rng = three_groups
    labels = np.where((truth == 0) & (points[:, 0] > 0), "half", np.array(["a", "b", "c"])[truth])
    gaps = gap_test(points, labels, rng)
    assert gaps.n_separated == 3
    np.testing.assert_array_equal(gaps.p_values < 1e-4, [False, True, True, False])
    np.testing.assert_array_equal(gaps.groups, [0, 1, 2, 0])
    np.testing.assert_array_equal(gaps.populations, truth)


def test_gap_test_handles_unions_random_labels_and_unassigned(three_groups):
    points, truth, rng = three_groups
    assert gap_test(points, truth == 1, rng).p_values.max() < 1e-4
    assert gap_test(points, rng.permutation(truth), rng).p_values.min() == 1
    assert gap_test(points, np.zeros(700), rng).p_values == [1]
    assert gap_test(points, np.where(truth == 2, 0, -1), rng).p_values < 1e-4
    with pytest.raises(InputError):
        gap_test(points, truth[1:], rng)


def test_gap_test_reuses_a_search_only_for_the_same_points(three_groups):
    points, truth, rng = three_groups
    result = fit_gmm_modes(Catalogue(points=points), rng, draws=0)
    assert gap_test(points, truth, rng, found=result).landscape is result.search
    assert gap_test(points[:400], None, rng, found=result).n_separated == 1


def test_gap_test_validates_and_reports_its_limits(three_groups):
    points, truth, rng = three_groups
    assert "max_components" in gap_test(points, truth, rng, max_components=2).notes[0]
    with pytest.raises(InputError, match="significance"):
        gap_test(points, truth, rng, significance=5)


@pytest.mark.parametrize(("model", "populations"), [("I", 1), ("VII", 2)])
def test_gmm_modes_counts_pulsar_birth_populations(model, populations):
    rng, trials = np.random.default_rng(4), 12
    result = [
        fit_gmm_modes(simulate_pulsars(rng, model=model), rng, draws=0).n_clusters
        for _ in range(trials)
    ]
    # The catalogues differ between processors, so allow the binomial scatter of a 5% test.
    assert trials - result.count(populations) <= binom.ppf(0.995, trials, 0.05)


def test_gap_test_separates_gamma_ray_bursts(data):
    bursts = pd.read_csv(data / "bursts/batse_heasarc_batsegrb.csv")
    bursts = bursts.query("t90 > 0 and fluence_2 > 0 and fluence_3 > 0")
    points = np.log10(np.column_stack([bursts.t90, bursts.fluence_3 / bursts.fluence_2]))
    gaps = gap_test(points, bursts.t90 < 2, np.random.default_rng(0))
    assert gaps.n_separated == 2
    assert gaps.p_values.max() < 0.05
    assert gaps.populations.mean() == pytest.approx((bursts.t90 < 2).mean(), abs=0.03)


@pytest.mark.parametrize(("select", "count"), [("parkes-normal", 1), ("all", 2)])
def test_gap_test_separates_millisecond_pulsars(data, select, count):
    rng = np.random.default_rng(0)
    points = read_file(rng, path=data / "pulsars/psrcat_v1.68.db", select=select).points
    millisecond = points[:, 1] + 17 <= np.log10(3.23) - 2.34 * (points[:, 0] + 1)
    gaps = gap_test(points, millisecond, rng)
    assert gaps.n_separated == count
    assert (gaps.p_values < 1e-10).all() == millisecond.any()
