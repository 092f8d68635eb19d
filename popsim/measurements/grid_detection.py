"""Detect the grids that a column was rounded to, from its levels and their counts.

Decimal digits are not used, so detection works in any units and after a logarithm. Where the levels
are evenly spaced, each represents the cell around it.

A column of mixed precision shows heaping on a coarser grid, which is detected in two ways. If the
fine values are tied too, a heap is a level whose count exceeds its neighbours', and the excess is
analysed recursively. Otherwise the levels that occur at least t times form layer t, and the t-th
copy of a level takes its cell from that layer.
"""

from dataclasses import dataclass, replace

import numpy as np

from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.measurements.parameters import TIES


@dataclass(frozen=True, eq=False)
class Stratum:
    """The copies of some levels that belong to one grid, and their cells."""

    indices: Ints  # (member,): of the levels
    copies: Ints  # (member,)
    half_widths: Floats  # (member, 2): each cell's extent below and above its level
    on_grid: bool  # if False, the cells are inherited from the previous stratum


def find_strata(levels: Floats, counts: Ints) -> list[Stratum]:
    """Assign every copy of every level to a stratum."""
    heaps, excess = _find_heaps(counts)
    if not is_grid(levels[heaps], excess):
        return _split_into_layers(levels, counts)
    base_counts = counts.copy()
    base_counts[heaps] -= excess
    coarse = [replace(x, indices=heaps[x.indices]) for x in find_strata(levels[heaps], excess)]
    return [*_split_into_layers(levels, base_counts), *coarse]


def is_grid(levels: Floats, counts: Ints, *, strict: bool = False) -> bool:
    """Return whether the gaps between levels recur, or vary smoothly as after a logarithm.

    If `strict`, short columns need a higher matching fraction, since they often match at random.
    """
    log_gaps = np.log(np.diff(levels))
    if len(log_gaps) < 2:
        return False
    matched = np.zeros(len(log_gaps), bool)
    # A grid whose levels are mostly tied has few empty cells, so adjacent gaps must match.
    for lag in range(1, 2 if strict and np.median(counts) >= 3 else 5):
        is_equal = np.abs(log_gaps[lag:] - log_gaps[:-lag]) < 0.03
        matched[lag:] |= is_equal
        matched[:-lag] |= is_equal
    smooth = (np.abs(np.diff(log_gaps, 2)) < 0.2) & (np.abs(np.diff(log_gaps)[1:]) < 0.6)
    for start in range(3):
        matched[start : start + len(smooth)] |= smooth
    # The square root stops one large pile-up from dominating the weights.
    gap_weights = np.sqrt(counts[:-1] - 0.9) + np.sqrt(counts[1:] - 0.9)
    min_fraction = TIES.min_regular_fraction + (0.8 / np.sqrt(len(log_gaps)) if strict else 0)
    return bool(gap_weights @ matched > min_fraction * gap_weights.sum())


def _find_heaps(counts: Ints) -> tuple[Ints, Ints]:
    """Return the levels whose counts exceed a tied background, and their excess counts."""
    padded = np.pad(counts, 2, mode="edge").astype(float)
    far_left, left, right, far_right = padded[:-4], padded[1:-3], padded[3:-1], padded[4:]
    background = (left + right) / 2
    is_excess = counts > np.maximum(1.25 * background, background + 3 * np.sqrt(1.5 * background))
    # Log-counts are concave around the mode of a coarsely rounded population. For a Gaussian, the
    # mode exceeds its neighbours by the sixth root of this ratio.
    curvature = (left + 1) * (right + 1) / ((far_left + 1) * (far_right + 1))
    is_peak = (curvature > 3) & (counts < 1.5 * background * curvature**0.25)
    is_peak &= left + right > far_left + far_right + 3 * np.sqrt(left + right)
    heaps = np.flatnonzero(is_excess & ~is_peak)
    excess, background = (counts - background)[heaps].astype(int), background[heaps]
    if excess @ (np.minimum(left, right)[heaps] >= TIES.min_background_count) <= excess.sum() / 2:
        return heaps[:0], excess[:0]
    # Heaps on one grid have similar relative excesses, so a much smaller one is noise.
    relative_excess = excess / background
    is_consistent = relative_excess > min(np.median(np.repeat(relative_excess, excess)) / 4, 6)
    return heaps[is_consistent], excess[is_consistent]


def _split_into_layers(levels: Floats, counts: Ints) -> list[Stratum]:
    half_widths: Floats = np.zeros((len(levels), 2))
    strata, min_count = [], 1
    # If most levels are tied, a grid must include most: a few may be evenly spaced at random.
    allows_minority = np.median(counts) == 1
    while len(indices := np.flatnonzero(counts >= min_count)):
        is_majority = 2 * len(indices) > len(levels)
        on_grid = is_majority or allows_minority
        on_grid = on_grid and is_grid(levels[indices], counts[indices], strict=is_majority)
        allows_minority |= on_grid
        if on_grid and min_count == 1:
            half_widths = _compute_base_cells(levels, counts)
        elif on_grid:
            half_widths[indices] = _extend_heap_cells(levels, counts, indices, half_widths[indices])
        next_min_count = max(min_count + 1, int(min_count * TIES.layer_ratio))
        copies = np.minimum(counts[indices] + 1, next_min_count) - min_count
        strata.append(Stratum(indices, copies, half_widths[indices], on_grid))
        min_count = next_min_count
    return strata


def _estimate_adjacent_steps(gaps: Floats) -> Floats:
    """Return, for each gap, the coarser of the grid steps on its two sides."""
    padded = np.pad(gaps, 2, constant_values=np.nan)
    return np.fmax(np.fmin(padded[:-4], padded[1:-3]), np.fmin(padded[3:-1], padded[4:]))


def _compute_base_cells(levels: Floats, counts: Ints) -> Floats:
    """Compute cells that extend halfway to the next level, but not across empty ranges."""
    gaps = np.diff(levels)
    adjacent_steps = _estimate_adjacent_steps(gaps)
    steps = np.where(gaps > TIES.max_step_ratio * adjacent_steps, adjacent_steps, gaps)
    # Extrapolate the step beyond the first and last levels.
    first, last = (steps[a] * np.clip(steps[a] / steps[b], 0.5, 2) for a, b in ((0, 1), (-1, -2)))
    half_widths = np.column_stack([np.r_[first, steps], np.r_[steps, last]]) / 2
    # An untied level is no evidence of rounding, so cap its cell by those of nearby tied levels.
    tied = counts > 1
    max_half_widths = np.interp(levels, levels[tied], half_widths[tied].max(axis=1))
    return np.minimum(half_widths, max_half_widths[:, None])


def _extend_heap_cells(levels: Floats, counts: Ints, indices: Ints, half_widths: Floats) -> Floats:
    """Extend the cells at `indices` to halfway to the next such level, if both are heaps."""
    gaps, adjacent = np.diff(levels[indices]), np.diff(indices) == 1
    exceeds_below, exceeds_above = (_is_above_neighbours(counts, indices, side) for side in (-1, 1))
    near = gaps <= TIES.max_step_ratio * _estimate_adjacent_steps(gaps)
    is_coarse_step = near & ~adjacent & exceeds_above[:-1] & exceeds_below[1:]
    # A gap of two fine steps is a density minimum that contains a level, not one coarse step.
    fine_steps = np.pad(np.where(adjacent, gaps, np.inf), 1, constant_values=np.inf)
    is_coarse_step &= gaps < 1.85 * np.minimum(fine_steps[:-2], fine_steps[2:])
    is_step = is_coarse_step | (near & adjacent)
    half_widths[:-1][is_step, 1] = half_widths[1:][is_step, 0] = gaps[is_step] / 2
    # A heap with a neighbouring heap on only one side gets a symmetric cell.
    for side, is_asymmetric in (
        (0, exceeds_below & np.r_[is_coarse_step, False] & ~np.r_[False, is_step]),
        (1, exceeds_above & np.r_[False, is_coarse_step] & ~np.r_[is_step, False]),
    ):
        half_widths[is_asymmetric, side] = half_widths[is_asymmetric].max(axis=1)
    return half_widths


def _is_above_neighbours(counts: Ints, indices: Ints, direction: int) -> Bools:
    """Return whether each level's count significantly exceeds the trend on one side.

    This excludes Poisson fluctuations on a fine grid, and the mode of a population.
    """
    padded = np.pad(counts, 2, constant_values=1)
    near, far = padded[indices + 2 + direction], padded[indices + 2 + 2 * direction]
    expected = np.where(near > 2, near * np.maximum(near / far, 1), near) - 1
    return counts[indices] - 1 > expected + 4 * np.sqrt(expected)
