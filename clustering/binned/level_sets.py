"""Clusters as connected regions above a density threshold (Mandel et al. 2017, section 4)."""

import numpy as np
from scipy import ndimage

from popstudy.clustering.result import UNASSIGNED
from popstudy.inference.grid import Grid
from popstudy.popsim.arrays import Floats, Ints


def label_superlevel_set(grid: Grid, density: Floats, level: float, min_mass: float) -> Ints:
    """Label the edge-connected regions above `level`, with UNASSIGNED for other bins.

    Regions with less than `min_mass` of the population are unassigned, unless none is larger.
    """
    labels = ndimage.label(grid.to_image(density) > level)[0].ravel()[grid.cells]
    masses = np.bincount(labels, density * grid.volumes)
    is_large = masses >= min(min_mass * masses.sum(), masses[1:].max())
    is_large[0] = False
    return np.where(is_large, np.cumsum(is_large) - 1, UNASSIGNED)[labels]


def compute_level_curve(grid: Grid, density: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the sorted bin densities, and the fractions of area and mass at or below each."""
    order = np.argsort(density)
    area, mass = np.cumsum(grid.volumes[order]), np.cumsum((density * grid.volumes)[order])
    return density[order], area / area[-1], mass / mass[-1]


def find_level_for_count(grid: Grid, density: Floats, count: int, min_mass: float) -> float:
    """Find the lowest level whose number of regions is nearest to `count`."""
    levels = np.append(0, np.unique(density)[:-1])
    counts = np.array(
        [label_superlevel_set(grid, density, level, min_mass).max() + 1 for level in levels]
    )
    return float(levels[np.abs(counts - count).argmin()])


def find_level_at_knee(grid: Grid, density: Floats) -> float:
    """Find the level above which the excluded mass grows faster than the excluded area."""
    levels, area, mass = compute_level_curve(grid, density)
    return float(levels[(area - mass)[:-1].argmax()])
