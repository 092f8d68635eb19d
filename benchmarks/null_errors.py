"""False-positive rate and power of `audit --null power-law` on mock mergers.

    python -m benchmarks.null_errors [REPLICATES] [ROW]...

An audit of each replicate would take hundreds of fits, so those of one row pool their null
catalogues. Each replicate is fitted with the null model, and adds one catalogue from that posterior
to the pool. Its curve is then tested against the entire pool. A replicate takes five to nine CPU
seconds.
"""

import sys
from collections.abc import Iterator

import numpy as np

import popstudy
from benchmarks.rates import format_percent, print_row
from popstudy.clustering.binned.density import BinnedDensity
from popstudy.clustering.methods.binned import fit_binned_gp
from popstudy.inference.hierarchical.method import fit_hierarchical
from popstudy.popsim.arrays import Floats
from popstudy.studies.audit.null.curves import compute_detected_fractions
from popstudy.studies.audit.null.search import find_excesses
from popstudy.studies.fit.mocks import MockGenerator

SEED = 2027
ROWS = [("power-law", 70), ("power-law-peak", 70), ("power-law-peak", 300)]


def simulate_curves(population: str, size: int, replicates: int) -> Iterator[list[Floats]]:
    """Yield each replicate's curve, and that of its null catalogue."""
    rng, grid = np.random.default_rng([SEED, size, len(population)]), None
    for _ in range(replicates):
        seed = int(rng.integers(2**32))
        data = popstudy.simulate("mergers", seed=seed, population=population, size=size)
        grid = grid or fit_binned_gp(data, rng, draws=200).density
        assert isinstance(grid, BinnedDensity)
        null = fit_hierarchical(data, rng, population="power-law", draws=100).density
        assert null is not None
        mock = MockGenerator(catalogue=data, population=null)(rng, size=size)
        yield [compute_detected_fractions(grid.refit(c, rng), 0) for c in (data, mock)]


def main(replicates: int = 200, *rows: int) -> None:
    print_row("true population", "events", "replicates", "p <= 0.05")
    for row in rows or range(len(ROWS)):
        observed, pool = np.stack([*simulate_curves(*ROWS[row], replicates)], axis=1)
        searches = [find_excesses([np.vstack([curve, pool])], ROWS[row][1]) for curve in observed]
        p_values = [excesses[0].p_value for excesses in searches]
        print_row(
            *map(str, ROWS[row]), str(replicates), format_percent(p <= 0.05 for p in p_values)
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
