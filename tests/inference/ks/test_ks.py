from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from popstudy.inference.ks.statistic import build_pairwise_distance, ks_statistic, ks_test
from popstudy.popsim.exceptions import InputError


def compute_brute_force(first, second):
    def compute_max_difference(origin):
        return max(
            abs(
                (np.sign(first - origin) == signs).all(axis=1).mean()
                - (np.sign(second - origin) == signs).all(axis=1).mean()
            )
            for signs in product((-1, 1), repeat=len(origin))
        )

    return (max(map(compute_max_difference, first)) + max(map(compute_max_difference, second))) / 2


def compute_brute_force_inclusive(first, second):
    def compute_fractions(points, origin):
        return np.bincount((points > origin) @ [1, 2], minlength=4) / len(points)

    def compute_max_difference(origins, other):
        without_origin = np.array(
            [
                compute_fractions(origins, point) - compute_fractions(other, point)
                for point in origins
            ]
        )
        without_origin[:, 0] -= 1 / len(origins)
        return max(np.abs(without_origin).max(), np.abs(without_origin + 1 / len(origins)).max())

    return (compute_max_difference(first, second) + compute_max_difference(second, first)) / 2


@st.composite
def sample_pairs(draw, dimensions):
    dimension = draw(dimensions)
    values = draw(st.sampled_from([st.integers(0, 3).map(float), st.floats(-1e6, 1e6)]))
    shapes = st.tuples(st.integers(1, 20), st.just(dimension))
    return [draw(arrays(float, shapes, elements=values, fill=st.nothing())) for _ in range(2)]


@settings(max_examples=120)
@given(sample_pairs(st.integers(1, 5)))
def test_ks_statistic_matches_brute_force(pair):
    assert ks_statistic(*pair) == pytest.approx(compute_brute_force(*pair), abs=1e-12)


@settings(max_examples=80)
@given(sample_pairs(st.just(2)))
def test_ks_statistic_inclusive_matches_brute_force(pair):
    expected = compute_brute_force_inclusive(*pair)
    assert ks_statistic(*pair, inclusive=True) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("pooled", [127, 128, 192, 256, 257])
def test_ks_statistic_handles_tree_size_boundaries(pooled):
    first, second = np.split(np.random.default_rng(pooled).normal(size=(pooled, 2)), [100])
    assert ks_statistic(first, second) == pytest.approx(compute_brute_force(first, second))


@pytest.mark.parametrize("dimension", [3, 8])
def test_ks_statistic_handles_several_bit_blocks(dimension):
    points = np.random.default_rng(dimension).normal(size=(140, dimension)).round(1)
    first, second = np.split(points, [70])
    assert ks_statistic(first, second) == pytest.approx(compute_brute_force(first, second))


def test_ks_statistic_matches_scipy_in_one_dimension():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=100_000), rng.normal(0.1, size=80_000)
    expected = stats.ks_2samp(first, second).statistic
    assert ks_statistic(first, second) == pytest.approx(expected, abs=1 / 80_000)


def test_ks_statistic_reproduces_published_values(data):
    expected = pd.read_csv(data / "reference/ks_expected.csv")
    assert len(expected) == 4
    for row in expected.itertuples():
        samples = pd.read_csv(data / f"reference/{row.dataset}.csv", index_col="sample")
        first, second = samples.loc[row.sample_a], samples.loc[row.sample_b]
        in_r_units = 2 * len(first) * len(second) * ks_statistic(first, second)
        assert in_r_units == pytest.approx(row.measured_r_statistic)
        statistic = (
            in_r_units if row.convention == "R" else ks_statistic(first, second, inclusive=True)
        )
        assert statistic == pytest.approx(row.published_statistic)


def test_ks_test_is_uniform_under_null_and_has_power():
    rng = np.random.default_rng(1)
    trials = 200
    p_values = [
        ks_test(rng.normal(size=(61, 2)), rng.normal(size=(47, 2)), rng, permutations=19)[1]
        for _ in range(trials)
    ]
    assert np.mean(p_values) == pytest.approx(0.525, abs=3 * np.sqrt(1 / 12 / trials))
    assert ks_test(rng.normal(size=(60, 2)), rng.normal(1, size=(60, 2)), rng)[1] == 1 / 200


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.ones((3, 2)), np.ones((0, 2))),
        (np.ones((3, 2)), np.full((3, 2), np.nan)),
        (np.ones((3, 2)), np.ones((3, 3))),
        (np.ones((3, 2)), np.ones(3)),
        (np.ones((100_001, 3)), np.ones((3, 3))),
        (np.ones((3, 21)), np.ones((3, 21))),
    ],
)
def test_ks_statistic_rejects_bad_samples(first, second):
    with pytest.raises(InputError):
        ks_statistic(first, second)


@pytest.mark.parametrize("decimals", [1, 12])
@pytest.mark.parametrize("shape", [(1, 2), (70, 1), (300, 2), (40, 3)])
def test_build_pairwise_distance_matches_ks_statistic(shape, decimals):
    rng = np.random.default_rng(0)
    samples = [rng.normal(shift, size=shape).round(decimals) for shift in (0, 0, 0.3, 9)]
    distance = build_pairwise_distance(samples)
    for index, other in permutations(range(4), 2):
        assert distance(index, other) == ks_statistic(samples[index], samples[other])
