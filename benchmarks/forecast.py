"""The search of `forecast` against a dense grid, on curves whose crossing of 0.9 is known."""

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Comparison
from tests.studies.forecast.known_curves import CURVES, GRID_SIZES, GRID_TRIALS, compare_with_grid

SEEDS = range(3000, 3400)


def compare() -> Iterator[Comparison]:
    for name, curve in CURVES.items():
        covers, *errors, trials = np.transpose([compare_with_grid(curve, seed) for seed in SEEDS])
        search_rmse, grid_rmse = np.sqrt(np.nanmean(np.square(errors), axis=1))
        yield Comparison(
            work=f"Size for a proportion of 0.9, on {name}",
            peer=f"a grid of {len(GRID_SIZES)} sizes, scaled to the same error",
            ours=trials.mean(),
            theirs=GRID_TRIALS * (grid_rmse / search_rmse) ** 2,
            unit="trials",
            agreement=f"RMS error in size {search_rmse:.1%} against {grid_rmse:.1%} from "
            f"{GRID_TRIALS}; {covers.mean():.1%} of {len(SEEDS)} intervals cover; "
            f"{np.isnan(errors[0]).sum()} gave no size",
            agrees=bool(covers.mean() > 0.95 - 3 * (0.95 * 0.05 / len(SEEDS)) ** 0.5),
        )
