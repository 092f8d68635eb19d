"""Detect duplicates on a grid by comparing each cell's count with its neighbours'.

Distinct objects fall into adjacent cells about as often as into the same cell, with Poisson counts.
Duplicates of one object all fall into one cell, which overdisperses the counts.

`cells` has the (cell, coordinate) level indices of occupied cells, and `copies` their row counts.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.measurements.parameters import TIES
from popstudy.popsim.measurements.unique_values import UniqueValues

_FOURTH_DIFFERENCE = np.array([1, -4, 6, -4, 1])  # annihilates any cubic
_CHI_SQUARED_MEDIAN, _CHI_SQUARED_P90 = 0.455, 2.706  # with one degree of freedom


def hash_rows(codes: Ints) -> tuple[Ints, Ints]:
    """Return a linear hash of each row of `codes`, and the hash increment for each column."""
    # Fixed random multipliers with wrap-around make collisions negligible.
    strides: Any = np.random.default_rng(0).integers(2**61, size=(codes.shape[1],)) | 1
    return codes @ strides, strides


def has_excess_ties(cells: Ints, copies: Ints) -> bool:
    """Return whether rows fall in the same cell far more often than in adjacent cells."""
    if not (copies > 1).any():
        return False
    count_at, strides = _make_cell_counter(_rank_cells(cells), copies)
    pairs = combinations(strides, 2) if len(strides) <= TIES.max_diagonal_dimension else ()
    shifts = (*strides, *(a + sign * b for a, b in pairs for sign in (1, -1)))
    counts = count_at(0)
    same_cell_pairs, max_ratio = counts @ (counts - 1), TIES.max_same_cell_ratio
    return all(same_cell_pairs > max_ratio * counts @ count_at(shift) for shift in shifts)


def estimate_dispersion(cells: Ints, copies: Ints, columns: list[UniqueValues]) -> int:
    """Estimate the variance-to-mean ratio of the counts. Return 1 unless it is clearly larger.

    If each object is listed k times, the ratio is mean(k^2) / mean(k), and that many equal rows
    carry the evidence of one object. It is minimised over axes, since a ridge is smooth along one.
    """
    if len(cells) < TIES.min_windows or copies @ copies < TIES.min_dispersion * copies.sum():
        return 1
    empty = [_count_empty_cells_below(x)[cells[:, axis]] for axis, x in enumerate(columns)]
    count_at, strides = _make_cell_counter(_rank_cells(cells) + np.column_stack(empty), copies)
    factors = []
    for stride in strides:
        # (cell, 6): the counts along this axis, with the cell's own in column 2.
        windows = np.column_stack([count_at(shift) for shift in stride * np.arange(-2, 4)])
        factors.append(max(_estimate_from_pairs(windows), _estimate_from_windows(windows)))
    return int(np.ceil(min(factors)))


def _estimate_from_pairs(windows: Floats) -> float:
    """Estimate dispersion from adjacent cells, between which distinct objects split binomially."""
    before, centre, after = windows[:, 1:4].T
    first, second = np.r_[centre, before[before == 0]], np.r_[after, centre[before == 0]]
    totals = first + second
    is_small = totals <= TIES.max_sparse_pair_rows
    used = is_small & (totals > 1)
    is_sparse = totals[is_small].sum() >= TIES.min_sparse_fraction * totals.sum()
    if not is_sparse or used.sum() < TIES.min_pairs:
        return 1.0
    squares = (first - second) ** 2 / totals  # mean 1, and variance 2 - 2 / total
    error = np.sqrt(TIES.pairs_per_independent * np.mean(2 - 2 / totals[used]) / used.sum())
    if squares[used].mean() < max(1 + TIES.min_excess_sigma * error, TIES.min_dispersion):
        return 1.0
    return float(((first - second) ** 2).sum() / totals.sum())


def _estimate_from_windows(windows: Floats) -> float:
    """Estimate dispersion from fourth differences of counts, which cancel a smooth density."""
    # Exclude windows that cross the data's edge, and nearly empty ones, which that cut would bias.
    windows = windows[windows[:, [0, 4]].all(axis=1)]
    windows = windows[windows[:, :5].sum(axis=1) >= TIES.min_window_rows]
    if len(windows) < TIES.min_windows:
        return 1.0
    roughness, next_roughness = (
        counts @ _FOURTH_DIFFERENCE / np.sqrt(counts @ _FOURTH_DIFFERENCE**2)
        for counts in (windows[:, :5], windows[:, 1:])
    )
    squares = roughness**2
    # The fraction of rough windows is robust to a few spikes.
    error = np.sqrt(0.1 * 0.9 * TIES.windows_per_independent / len(squares))
    min_fraction = max(0.1 + TIES.min_excess_sigma * error, TIES.min_rough_fraction)
    is_rough = np.mean(squares > _CHI_SQUARED_P90) > min_fraction
    scale = np.linalg.norm(roughness) * np.linalg.norm(next_roughness)
    if not is_rough or roughness @ next_roughness > TIES.max_autocorrelation * scale:
        return 1.0
    robust_variance = np.median(squares) / _CHI_SQUARED_MEDIAN
    return float(max(robust_variance, np.minimum(squares, 20 * robust_variance).mean()))


def _rank_cells(cells: Ints) -> Ints:
    """Renumber each column's levels consecutively, skipping the unoccupied ones."""
    return np.column_stack([UniqueValues.from_column(column).row_levels for column in cells.T])


def _count_empty_cells_below(column: UniqueValues) -> Ints:
    """Count the empty grid cells below each level."""
    gaps, window = np.diff(column.values), TIES.local_step_window
    min_gaps = sliding_window_view(np.pad(gaps, window, mode="edge"), window + 1).min(axis=1)
    steps = gaps / np.maximum(min_gaps[:-window], min_gaps[window:])
    # On a stretched grid, such as the logarithm of rounded values, gaps are not integer steps.
    is_integer = np.isclose(steps, steps.round(), rtol=0.03) | (steps > TIES.max_gap_steps)
    empty = np.minimum(steps.round(), TIES.max_gap_steps).astype(int) - 1
    return np.r_[0, np.cumsum(empty * is_integer)]


def _make_cell_counter(cells: Ints, copies: Ints) -> tuple[Callable[[int], Floats], Ints]:
    """Return a function that counts rows at a hash shift from each cell, and the axis shifts."""
    keys, strides = hash_rows(cells)
    order = np.argsort(keys)
    keys, counts = keys[order], copies[order].astype(float)

    def count_at(shift: int) -> Floats:
        indices = np.minimum(np.searchsorted(keys, keys + shift), len(keys) - 1)
        return counts[indices] * (keys[indices] == keys + shift)

    return count_at, strides
