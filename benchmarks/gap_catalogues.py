"""gmm-modes on labelled shapes and on overdensities: python -m benchmarks.gap_catalogues

The shapes are read from the directory `shapes` in $POPSTUDY_DATA. It takes about one CPU minute.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_rand_score

from benchmarks.rates import format_percent, print_row
from popstudy.clustering.methods.gmm import fit_gmm_modes
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.synthetic.gaussians import simulate_gaussians

SEED = 2027
SHAPE_SEEDS = 5
OVERDENSITY_TRIALS = 200
OVERDENSITY_FRACTION, SIGMA_RATIOS = 0.04, np.array([0.04, 0.07, 0.2])


def score_dataset(table: pd.DataFrame, rng: np.random.Generator) -> tuple[float, bool]:
    """Return the best adjusted Rand index over a set's labellings, and whether a count matches."""
    points, references = table.filter(regex="^x").to_numpy(), table.filter(regex="^label")
    result = fit_gmm_modes(Catalogue(points=points), rng, draws=0)
    assigned = result.labels >= 0
    labels = result.labels[assigned][KDTree(points[assigned]).query(points)[1]]
    indices = [
        adjusted_rand_score(truth[truth > 0], labels[truth > 0])
        for truth in references.T.to_numpy()
    ]
    return max(indices), result.n_clusters in set(references.max())


def score_labelled_shapes() -> None:
    """Score sets from Gagolewski's clustering benchmark suite, in which the label 0 is noise."""
    paths = sorted(Path(os.environ["POPSTUDY_DATA"], "shapes").glob("*.csv.gz"))
    tables, rng = [pd.read_csv(path) for path in paths], np.random.default_rng(SEED)
    scores = np.array([[score_dataset(table, rng) for table in tables] for _ in range(SHAPE_SEEDS)])
    print_row("set", "mean index", "correct counts")
    for path, (index, correct) in zip(paths, scores.mean(axis=0), strict=True):
        print_row(path.name.removesuffix(".csv.gz"), f"{index:.2f}", f"{correct:.0%}")
    print_row("all, by seed", scores[..., 0].mean(axis=1).round(3), scores[..., 1].sum(axis=1))


def score_overdensities() -> None:
    """Score a 4% overdensity half a sigma from the centre of a Gaussian of 5000 objects."""
    rng, intervals = np.random.default_rng(SEED), []
    for _ in range(OVERDENSITY_TRIALS):
        catalogue = simulate_gaussians(
            rng,
            size=5000,
            ratio=f"{1 - OVERDENSITY_FRACTION}:{OVERDENSITY_FRACTION}",
            means=[[0, 0, 0], [0.5, 0, 0]],
            covariances=[np.eye(3).tolist(), np.diag(SIGMA_RATIOS**2).tolist()],
        )
        result = fit_gmm_modes(catalogue, rng, draws=100)
        intervals.append(
            result.interval(0.9)[1] if result.kinds == ("background", "clump") else None
        )
    print_row("overdensity detected", "90% interval covers, if so")
    print_row(
        format_percent(bounds is not None for bounds in intervals),
        format_percent(
            bounds[0] <= OVERDENSITY_FRACTION <= bounds[1]
            for bounds in intervals
            if bounds is not None
        ),
    )


if __name__ == "__main__":
    score_labelled_shapes()
    print()
    score_overdensities()
