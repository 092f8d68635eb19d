"""Find the peaks of a binned density that valleys separate, in each posterior draw.

As a density threshold is lowered, regions appear and then merge at saddles. At a merge the lower
region has n objects, where a ripple on the saddle's density would have b. The valley's significance
is the Poisson deviate sqrt(2 (n ln(n / b) - n + b)), so deep valleys need fewer objects.
"""

import heapq
from dataclasses import dataclass

import numpy as np

from popstudy.clustering.result import UNASSIGNED
from popstudy.inference.grid import OUTSIDE, Grid
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.jit import compile_kernel

# The mean density of a ripple over its saddle's. A smooth prior rings this much on a plateau.
RIPPLE_FACTOR = 1.15
MIN_UNCENSORED_FRACTION = 0.2  # of the objects in a peak's bin
MIN_RESOLVED_PROBABILITY = 0.88  # that a mode's neighbourhood is denser than its saddle's
MAX_DRAW_ATTEMPTS = 100
_NO_MODE = 2**31


@dataclass(frozen=True, eq=False)
class Peaks:
    """The significant peaks, in order of decreasing density."""

    support: Floats  # (peak,): the lowest probability of a valley from any higher peak
    basins: Ints  # (draw, bin): each bin's peak, or UNASSIGNED for outliers
    count_probabilities: dict[int, float]  # of the number of separated peaks in a draw


def find_peaks(
    grid: Grid,
    expected: Floats,
    min_significance: float,
    min_members: int = 1,
    uncensored_fractions: Floats | None = None,
) -> Peaks:
    """Find the mean density's modes that most draws separate from every higher mode.

    `expected` is the (draw, bin) object counts. Diagonal bins are neighbours, so that a thin
    diagonal ridge stays connected. A peak with fewer than `min_members` objects consists of
    outliers. Only each bin's `uncensored_fractions` of objects count as evidence.
    """
    densities = expected / grid.volumes
    neighbours = grid.find_neighbours(corners=True)
    uncensored = np.ones(len(grid)) if uncensored_fractions is None else uncensored_fractions
    mean = densities.mean(axis=0) * (uncensored >= min(MIN_UNCENSORED_FRACTION, uncensored.max()))
    volumes = grid.volumes * uncensored
    modes: Ints = np.flatnonzero(mean > np.append(mean, 0)[neighbours].max(axis=1))
    modes = modes[np.argsort(-mean[modes])]
    if grid.matern:
        modes = select_resolved_modes(grid, densities, modes)

    order = np.argsort(-densities, axis=1)
    merges, counts = _count_merges(densities, order, volumes, modes, neighbours, min_significance)
    support = 1 - merges.max(axis=1) / len(densities)
    significant = np.flatnonzero(support > 0.5)
    basins = _label_basins(densities, order, modes[significant], neighbours)
    sizes = np.bincount(basins.ravel(), expected.ravel()) / len(densities)
    occupied, large = (sizes >= min(minimum - 0.5, sizes.max()) for minimum in (1, min_members))
    if not large.all():
        # An empty peak merges with its neighbours. Outliers keep their basin, which is unassigned.
        basins = _label_basins(densities, order, modes[significant[occupied]], neighbours)
        basins = np.where(large, np.cumsum(large) - 1, UNASSIGNED)[occupied][basins]
        modes = np.delete(modes, significant[~large])
        counts = _count_merges(densities, order, volumes, modes, neighbours, min_significance)[1]
    probabilities = {k: float(p) for k, p in enumerate(np.bincount(counts) / len(densities)) if p}
    return Peaks(support[significant[large]], basins, probabilities)


def draw_with_fixed_peaks(
    regions: Ints, grid: Grid, fractions: Floats, rng: np.random.Generator
) -> tuple[int, Floats, Ints]:
    """Choose one of the (draw, bin) `fractions`, and reduce it to one peak per region.

    The draw is one in which valleys separate the regions' modes. Other peaks are cut to their
    saddle's density. Returns the draw's index, each bin's retained fraction, and each bin's peak.
    """
    neighbours, count = grid.find_neighbours(corners=True), regions.max() + 1
    for index in rng.permutation(len(fractions))[:MAX_DRAW_ATTEMPTS]:
        densities = fractions[index, None] / grid.volumes
        order = np.argsort(-densities, axis=1)
        modes = np.where(np.equal.outer(np.arange(count), regions), densities, -1).argmax(axis=1)
        if _count_merges(densities, order, grid.volumes, modes, neighbours, 0.0)[1][0] == count:
            break
    # Each bin keeps the minimum density on its densest path to a mode.
    levels, raised = np.zeros(len(grid)), np.zeros(len(grid))
    raised[modes] = densities[0, modes]
    while (raised > levels).any():
        levels = raised
        raised = np.clip(np.append(levels, 0)[neighbours].max(axis=1), levels, densities[0])
    retained = np.divide(levels, densities[0], out=np.ones(len(grid)), where=densities[0] > 0)
    return int(index), retained, _label_basins(densities, order, modes, neighbours)[0]


@compile_kernel
def _find_root(parents: Ints, k: int) -> int:
    while parents[k] != k:
        parents[k] = parents[parents[k]]
        k = parents[k]
    return k


@compile_kernel
def _compute_poisson_deviate(objects: float, expected: float) -> float:
    if objects <= expected:
        return 0.0
    return np.sqrt(2 * max(objects * np.log(objects / expected) - objects + expected, 0.0))


@compile_kernel
def _count_merges(
    densities: Floats,
    order: Ints,
    volumes: Floats,
    modes: Ints,
    neighbours: Ints,
    min_significance: float,
) -> tuple[Ints, Ints]:
    """Count the draws with no valley between each pair of modes, and the peaks in each draw."""
    n, mode_count = len(volumes), len(modes)
    merges = np.zeros((mode_count, mode_count), np.int64)
    counts = np.full(len(densities), mode_count)
    parents, objects, areas = np.empty(n, np.int64), np.empty(n), np.empty(n)
    first, next_mode = np.empty(n, np.int64), np.empty(mode_count, np.int64)  # linked lists
    for draw in range(len(densities)):
        parents[:], first[:], next_mode[:] = OUTSIDE, _NO_MODE, _NO_MODE
        for rank in range(mode_count):
            first[modes[rank]] = rank
        for k in order[draw]:
            level = densities[draw, k]
            parents[k], objects[k], areas[k] = k, level * volumes[k], volumes[k]
            for j in neighbours[k]:
                if j == OUTSIDE or parents[j] == OUTSIDE:
                    continue
                a, b = _find_root(parents, j), _find_root(parents, k)
                if a == b:
                    continue
                if densities[draw, a] < densities[draw, b]:  # a region's root is its densest bin
                    a, b = b, a
                if first[a] == _NO_MODE:
                    first[a] = first[b]
                elif first[b] != _NO_MODE:
                    ripple = RIPPLE_FACTOR * level * areas[b]
                    is_valley = _compute_poisson_deviate(objects[b], ripple) > min_significance
                    counts[draw] -= not is_valley
                    _concatenate_modes(first[a], first[b], next_mode, merges, not is_valley)
                parents[b] = a
                objects[a] += objects[b]
                areas[a] += areas[b]
    return merges, counts


@compile_kernel
def _concatenate_modes(
    first: int, second: int, next_mode: Ints, merges: Ints, record: bool
) -> None:
    """Append the second list of modes to the first, and count each cross pair if `record`."""
    mode = last = first
    while mode != _NO_MODE:
        partner = second
        while record and partner != _NO_MODE:
            merges[max(mode, partner), min(mode, partner)] += 1
            partner = next_mode[partner]
        last, mode = mode, next_mode[mode]
    next_mode[last] = second


@compile_kernel
def _label_basins(densities: Floats, order: Ints, modes: Ints, neighbours: Ints) -> Ints:
    """Label a watershed: a bin joins its densest neighbour, and a minor peak its saddle."""
    n = densities.shape[1]
    basins = np.empty(densities.shape, np.int64)
    parents, basin_mode = np.empty(n, np.int64), np.empty(n, np.int64)
    for draw in range(len(densities)):
        parents[:], basin_mode[:] = OUTSIDE, _NO_MODE
        for rank in range(len(modes)):
            parents[modes[rank]], basin_mode[modes[rank]] = modes[rank], rank
        for k in order[draw]:
            if parents[k] == OUTSIDE:
                parents[k] = highest = k
                for j in neighbours[k]:
                    if j != OUTSIDE and densities[draw, j] > densities[draw, highest]:
                        highest = j
                parents[k] = _find_root(parents, highest)
            for j in neighbours[k]:
                if j == OUTSIDE or parents[j] == OUTSIDE:
                    continue
                a, b = _find_root(parents, j), _find_root(parents, k)
                if max(basin_mode[a], basin_mode[b]) == _NO_MODE:
                    parents[b], basin_mode[a] = a, min(basin_mode[a], basin_mode[b])
        for k in range(n):
            basins[draw, k] = basin_mode[_find_root(parents, k)]
    return basins


def select_resolved_modes(grid: Grid, densities: Floats, modes: Ints) -> Ints:
    """Select the modes of the mean that exceed their saddle in nearly all (draw, bin) `densities`.

    Where errors are much wider than the bins, a rough prior leaves unconstrained peaks in every
    draw. A real valley has the same position in nearly all draws.
    """
    mean, neighbours = densities.mean(axis=0), grid.find_neighbours(corners=True)

    def average_around(centre: int, level: float) -> Floats:
        bins = [centre, *(k for k in neighbours[centre] if k != OUTSIDE and mean[k] >= level)]
        return np.average(densities[:, bins], axis=1, weights=grid.volumes[bins])

    def is_resolved(mode: int) -> bool:
        if (saddle := _find_saddle(mode, mean, neighbours)) is None:
            return True
        peak, valley = (average_around(centre, mean[saddle]) for centre in (mode, saddle))
        return bool((peak > valley).mean() >= MIN_RESOLVED_PROBABILITY)

    return modes[[rank == 0 or is_resolved(mode) for rank, mode in enumerate(modes)]]


def _find_saddle(mode: int, densities: Floats, neighbours: Ints) -> int | None:
    """Return the lowest bin on the densest path to a higher one, or None if there is none."""
    frontier, visited, lowest = [(-densities[mode], mode)], {mode, OUTSIDE}, mode
    while frontier:
        _, current = heapq.heappop(frontier)
        if densities[current] > densities[mode]:
            return lowest
        lowest = current if densities[current] < densities[lowest] else lowest
        for neighbour in set(neighbours[current].tolist()) - visited:
            visited.add(neighbour)
            heapq.heappush(frontier, (-densities[neighbour], neighbour))
    return None
