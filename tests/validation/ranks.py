"""The test of discrete ranks that simulation-based calibration uses."""

import numpy as np

from popstudy.validation.scoring.calibration import GRID, Uniformity


def assess_rank_uniformity(ranks, *, draws, level=0.95):
    """Test ranks from 0 to `draws`: how many independent draws fell below the truth."""
    ranks = np.ravel(ranks)
    if not ((ranks >= 0) & (ranks <= draws)).all():
        raise ValueError(
            f"`ranks` must be from 0 to {draws}, but got {ranks.min()} to {ranks.max()}."
        )
    # The count of discrete ranks is binomial only at multiples of 1 / (draws + 1).
    edges = np.unique(np.linspace(0, draws + 1, len(GRID)).round())
    counts = np.searchsorted(np.sort(ranks), edges)
    return Uniformity.from_counts(counts, edges / (draws + 1), len(ranks), level)
