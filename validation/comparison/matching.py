"""Compare two partitions of the same objects, or two sets of ellipses, whatever their labels."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from popstudy.popsim.arrays import Floats, Ints

RECOVERED_JACCARD = 0.75  # the minimum for every class, in a trial that recovers them
UNMATCHED = -1


class Match(NamedTuple):
    """The assignment of clusters to true classes."""

    clusters: Ints  # (class,): its cluster, or UNMATCHED
    jaccard: Floats  # (class,)
    recovered: bool


def compute_contingency_table(first: Ints, second: Ints, counts: tuple[int, int]) -> Ints:
    """Count the objects in each pair of groups. Row and column 0 hold the unassigned (-1)."""
    rows, columns = counts[0] + 1, counts[1] + 1
    cells = (first.astype(np.intp) + 1) * columns + second + 1
    return np.bincount(cells, minlength=rows * columns).reshape(rows, columns)


def compute_jaccard(table: Ints) -> Floats:
    """Return the Jaccard index of each pair of groups in a contingency table; 0 if both empty."""
    union = table.sum(axis=1, keepdims=True) + table.sum(axis=0) - table
    return (table / np.maximum(union, 1))[1:, 1:]


def compute_best_jaccard(table: Ints) -> Floats:
    """Return each row's largest Jaccard index in a contingency table; NaN for an empty row."""
    return np.where(table[1:].any(axis=1), compute_jaccard(table).max(axis=1, initial=0), np.nan)


def compute_adjusted_rand(table: Ints) -> float:
    """Return a contingency table's adjusted Rand index. Unassigned objects form one more group."""
    counts = (table, table.sum(axis=1), table.sum(axis=0), table.sum())
    both, first, second, total = (float((n * (n - 1.0)).sum() / 2) for n in counts)  # of pairs
    if both == first == second:
        return 1.0
    expected = first * second / total
    return (both - expected) / ((first + second) / 2 - expected)


def match_classes(classes: Ints, clusters: Ints, *, n_classes: int, n_clusters: int) -> Match:
    """Match classes to clusters one to one, maximising the total Jaccard index.

    A class that has no object in common with its cluster is unmatched.
    """
    table = compute_jaccard(compute_contingency_table(classes, clusters, (n_classes, n_clusters)))
    rows, columns = linear_sum_assignment(table, maximize=True)
    scores, matched = np.zeros(n_classes), np.full(n_classes, UNMATCHED)
    scores[rows] = table[rows, columns]
    matched[rows] = np.where(scores[rows] > 0, columns, UNMATCHED)
    recovered = n_classes == n_clusters and scores.min() >= RECOVERED_JACCARD
    return Match(matched, scores, bool(recovered))


def compute_displacements(
    centres: Floats, shapes: Floats, other_centres: Floats, other_shapes: Floats
) -> Floats:
    """Return each ellipse's Mahalanobis distance from its match, under their mean covariance.

    Ellipses are matched one to one for the least total distance. An unmatched or NaN one gets NaN.
    """
    first = np.flatnonzero(np.isfinite(shapes).all(axis=(1, 2)))
    second = np.flatnonzero(np.isfinite(other_shapes).all(axis=(1, 2)))
    offsets = centres[first, None] - other_centres[second]
    pooled = (shapes[first, None] + other_shapes[second]) / 2
    # Invert correlations, so that columns on very different scales survive the pseudo-inverse.
    widths = np.sqrt(np.einsum("...ii->...i", pooled))
    widths[widths == 0] = 1
    inverse = np.linalg.pinv(pooled / widths[..., None] / widths[..., None, :], hermitian=True)
    squared = np.einsum("...i,...ij,...j", offsets / widths, inverse, offsets / widths)
    distances = np.sqrt(np.maximum(squared, 0))
    rows, columns = linear_sum_assignment(distances)
    displacements = np.full(len(centres), np.nan)
    displacements[first[rows]] = distances[rows, columns]
    return displacements
