from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import mahalanobis
from sklearn.metrics import adjusted_rand_score

from popstudy.validation.comparison.matching import (
    compute_adjusted_rand,
    compute_best_jaccard,
    compute_contingency_table,
    compute_displacements,
    match_classes,
)

labellings = st.lists(st.tuples(st.integers(0, 2), st.integers(-1, 2)), min_size=1, max_size=30)


def compute_set_jaccard(first, second):
    return (first & second).sum() / max((first | second).sum(), 1)


@given(labellings)
def test_match_classes_maximises_total_jaccard(pairs):
    classes, clusters = np.array(pairs).T
    match = match_classes(classes, clusters, n_classes=3, n_clusters=3)
    best = max(
        sum(compute_set_jaccard(classes == c, clusters == k) for c, k in enumerate(order))
        for order in permutations(range(3))
    )
    assert match.jaccard.sum() == pytest.approx(best)
    assert ((match.clusters == -1) == (match.jaccard == 0)).all()


@pytest.mark.parametrize(
    ("clusters", "n_classes", "n_clusters", "recovered"),
    [
        ([1, 1, 1, 1, 0, 0, 0, 0], 2, 2, True),
        ([1, 1, 1, -1, 0, 0, 0, 0], 2, 2, True),  # Jaccard exactly 0.75
        ([1, 1, -1, -1, 0, 0, 0, 0], 2, 2, False),
        ([1, 1, 1, 1, 0, 0, 0, 2], 2, 3, False),  # one cluster too many
        ([1, 1, 1, 1, 0, 0, 0, 0], 3, 3, False),  # a class absent from the catalogue
    ],
)
def test_match_classes_flags_recovery(clusters, n_classes, n_clusters, recovered):
    classes = np.repeat([0, 1], 4)
    match = match_classes(classes, np.array(clusters), n_classes=n_classes, n_clusters=n_clusters)
    assert match.recovered is recovered


@given(labellings)
def test_compute_adjusted_rand_matches_scikit_learn(pairs):
    first, second = np.array(pairs).T
    index = compute_adjusted_rand(compute_contingency_table(first, second, (3, 3)))
    assert index == pytest.approx(adjusted_rand_score(first, second))


def test_compute_best_jaccard_is_nan_for_dropped_cluster():
    table = compute_contingency_table(np.array([0, 0, 0, 2]), np.array([0, 0, 1, 1]), (3, 2))
    np.testing.assert_allclose(compute_best_jaccard(table), [2 / 3, np.nan, 1 / 2])


@pytest.mark.parametrize("units", [np.ones(2), np.array([1e-12, 1e9])])
def test_compute_displacements_returns_mahalanobis_distances(units):
    shape = np.array([[2.0, 0.9], [0.9, 1.0]])
    centres = np.array([[0.0, 0.0], [10.0, 0.0], [50.0, 50.0]])
    other_centres = np.array([[10.0, 1.0], [np.nan, np.nan], [0.5, 0.0]])
    shapes = np.array([shape] * 3) * np.outer(units, units)
    padded = shapes * np.array([1, np.nan, 1])[:, None, None]
    shifts = compute_displacements(centres * units, shapes, other_centres * units, padded)
    inverse = np.linalg.inv(shape)
    expected = [mahalanobis(centres[i], other_centres[j], inverse) for i, j in [(0, 2), (1, 0)]]
    np.testing.assert_allclose(shifts, [*expected, np.nan])
