"""Classify one column's ties as rounding, pile-ups, categories or unexplained."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.measurements.grid_detection import find_strata, is_grid
from popstudy.popsim.measurements.parameters import TIES
from popstudy.popsim.measurements.unique_values import UniqueValues, count_max_ties
from popstudy.popsim.measurements.validation import LOWER_LIMIT, UPPER_LIMIT

_MAX_SUBSAMPLE_ROWS = 20_000
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class CatalogueTies:
    """The `ColumnTies` of all columns, combined with the declared limits and resolution."""

    half_widths: Floats  # (object, coordinate, 2)
    limits: Ints  # (object, coordinate)
    in_pileup: Bools  # (object, coordinate)
    unexplained: Bools  # (object, coordinate)
    categorical: Bools  # (coordinate,)
    originals: Ints  # (object,): see `Measurements`


@dataclass(frozen=True, eq=False)
class ColumnTies:
    """The classification of each row of one column."""

    half_widths: Floats  # (row, 2): the rounding interval's extent below and above the value
    edge_limits: Ints  # (row,): 1 in a pile-up at the lowest value, -1 in one at the highest
    in_pileup: Bools  # (row,): in a pile-up inside the range, such as a default value
    unexplained: Bools  # (row,): tied more often than rounding accounts for
    categorical: bool = False  # whether the column holds categories or small counts


def is_coarse(values: Floats) -> bool:
    """Return whether any value is frequent enough to need dithering, judged on a subsample."""
    sample = values[:: len(values) // _MAX_SUBSAMPLE_ROWS + 1]
    return count_max_ties(sample) > max(2, TIES.max_fine_level_fraction * len(sample))


def classify_ties(column: UniqueValues) -> ColumnTies | None:
    """Classify the ties of a column. Return None if they are negligible."""
    levels, counts, row_levels = column.values, column.counts, column.row_levels
    size = len(row_levels)
    if _is_categorical(levels, counts):
        unset = np.zeros(size, bool)
        return ColumnTies(
            np.zeros((size, 2)), unset.astype(np.int8), unset, unset, categorical=True
        )
    if len(levels) == 1 or _has_negligible_ties(levels, counts):
        return None

    strata = find_strata(levels, counts)
    indices, copies, cells = (
        np.concatenate([getattr(stratum, name) for stratum in strata])
        for name in ("indices", "copies", "half_widths")
    )
    by_level, half_widths = np.argsort(indices, kind="stable"), np.empty((size, 2))
    # Assign copies to strata in a scrambled order, independent of how the rows were sorted.
    scrambled = np.argsort(row_levels + np.arange(size) * _GOLDEN_RATIO_CONJUGATE % 1)
    half_widths[scrambled] = np.repeat(cells[by_level], copies[by_level], axis=0)

    widest, explained = np.zeros((len(levels), 2)), np.zeros(len(levels), int)
    for stratum in strata:
        widest[stratum.indices] = np.maximum(widest[stratum.indices], stratum.half_widths)
        explained[stratum.indices] += stratum.copies * stratum.on_grid
    below, above = _count_adjacent_cells(levels, counts, widest)
    max_adjacent = np.maximum(below[0], above[0])
    unexplained = (counts > 1) & (counts >= 2 * explained)
    unexplained &= (counts > 3 * max_adjacent) | ~widest.any(axis=1)
    edge_limits = _find_edge_pileups(levels, counts, strata[0].half_widths, unexplained)
    unexplained &= edge_limits == 0
    # A pile-up on a grid retains the mean count of its adjacent cells as measured values.
    is_pileup = unexplained & (counts > 3 * max_adjacent + 2)
    retained_counts = np.where(is_pileup, (below[0] + above[0]) // 2 * strata[0].on_grid, counts)
    in_pileup = np.empty(size, bool)
    pileup_starts = np.cumsum(counts) - counts + retained_counts
    in_pileup[scrambled] = np.arange(size) >= np.repeat(pileup_starts, counts)
    half_widths[in_pileup | (edge_limits != 0)[row_levels]] = 0
    return ColumnTies(half_widths, edge_limits[row_levels], in_pileup, unexplained[row_levels])


def _is_categorical(levels: Floats, counts: Ints) -> bool:
    if not 1 < len(levels) <= TIES.max_integer_category_levels or counts.sum() < 3 * len(levels):
        return False
    if len(levels) <= TIES.max_category_levels:
        return True
    if (levels != np.round(levels)).any():
        return False
    envelope = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    dips = (envelope - counts) / np.sqrt(envelope + counts)
    skipped = (np.diff(levels) > 1) & (np.minimum(counts[:-1], counts[1:]) > 4)
    return bool(dips.max() > 2 or (skipped.any() and np.ptp(np.diff(levels)) > 0))


def _has_negligible_ties(levels: Floats, counts: Ints) -> bool:
    """Return whether the ties come from a grid too fine to affect any method."""
    size, max_count = counts.sum(), counts.max()
    if max_count > TIES.max_random_ties:
        return bool(max_count <= TIES.max_fine_level_fraction * size) and is_grid(levels, counts)
    # On a sparse grid, about half as many values tie as fall one step apart.
    gaps, window = np.diff(levels), TIES.sparse_step_window
    steps = sliding_window_view(np.pad(gaps, window, mode="reflect"), 2 * window + 1).min(axis=1)
    return bool(size - len(levels) <= (gaps < 1.2 * steps).sum())


def _count_adjacent_cells(levels: Floats, counts: Ints, cells: Floats) -> tuple[Ints, Ints]:
    """Count the rows in the two cells below each level, and above it, each as (cell, level).

    The cells are as wide as the level's, and the nearer one includes at least the next level.
    """
    totals, padded, distances = np.r_[0, np.cumsum(counts)], np.pad(counts, 1), np.c_[1, 3, 5].T
    starts = np.searchsorted(levels, levels - distances * cells[:, 0])
    stops = np.searchsorted(levels, levels + distances * cells[:, 1], side="right")
    below, above = -np.diff(totals[starts], axis=0), np.diff(totals[stops], axis=0)
    below[0], above[0] = np.maximum(below[0], padded[:-2]), np.maximum(above[0], padded[2:])
    return below, above


def _find_edge_pileups(levels: Floats, counts: Ints, cells: Floats, unexplained: Bools) -> Ints:
    """Flag as limits the extreme levels whose counts exceed the adjacent trend."""
    edge_limits = np.zeros(len(counts), np.int8)
    below, above = _count_adjacent_cells(levels, counts, cells)
    for end, limit, (near, far) in ((0, UPPER_LIMIT, above[:, 0]), (-1, LOWER_LIMIT, below[:, -1])):
        is_isolated = unexplained[end] and counts[end] >= 3 * max(near, counts[::limit][1:11].max())
        rising = near > far + 2 * np.sqrt(near + far)
        expected = near * min(near / max(far, 1), 3) if rising else near
        is_excess = counts[end] > 1.1 * expected + 2.5 * np.sqrt(counts[end] + expected)
        if is_isolated or (is_excess and cells[end].any()):
            edge_limits[end] = limit
    return edge_limits
