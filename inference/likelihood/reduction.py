"""Reduce weighted samples once to sums over cells, so that a fit never revisits them.

The binned model assigns each sample to one bin, and the hierarchical model distributes it among
nodes. Either way, an object's likelihood becomes a row of a sparse matrix times the density.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.jit import compile_kernel


@dataclass(frozen=True, eq=False)
class ObjectSums:
    """Each object's likelihood weights. A row sums to 1, or to 0 if it is outside every cell."""

    matrix: sparse.csr_array  # (object, cell)
    squares: sparse.csr_array | None = None  # sums of squared weights, for posterior samples
    counts: Ints | None = None  # (object,): the number of posterior samples

    @property
    def in_grid(self) -> Bools:
        """(object,): whether any of its likelihood lies in a cell."""
        return np.diff(self.matrix.indptr) > 0

    def estimate_sampling_noise(self, density: Floats) -> tuple[Floats, float]:
        """Return each object's effective sample size (NaN if none), and the variance of ln L."""
        if self.squares is None or self.counts is None:
            return np.full(self.matrix.shape[0], np.nan), 0.0
        squares = np.where(self.in_grid, self.squares @ density**2, np.nan)
        effective = (self.matrix @ density) ** 2 / squares
        return effective, float(np.nansum(np.maximum(1 / effective - 1 / self.counts, 0)))


@dataclass(frozen=True, eq=False)
class InjectionSums:
    """The expected detections in each cell at unit density."""

    values: Floats  # (cell,): zero where the injections leave the cell unconstrained
    squares: Floats | None = None  # (cell,): sums of squared weights; None without injections
    generated: int = 0

    @property
    def corrected(self) -> bool:
        """Whether the values come from injections, and so correct for selection."""
        return self.squares is not None

    def count_effective_injections(self, density: Floats) -> Floats:
        """Return the effective sample size of the expected count, for each (..., cell) density."""
        assert self.squares is not None
        expected = density @ self.values
        variance = density**2 @ self.squares - expected**2 / self.generated
        return expected**2 / np.maximum(variance, expected**2 / self.generated)


@compile_kernel
def sum_rows(
    cells: Ints, fractions: Floats, log_weights: Floats, x: Floats, offsets: Ints, cell_count: int
) -> tuple[Ints, Ints, Floats, Floats]:
    """Sum the samples offsets[i]:offsets[i + 1] of each row i into cells.

    `cells` and `fractions` are (sample, vertex); a sample whose first cell is negative is skipped.
    Return a CSR matrix's row starts and columns, its (entry, 2 or 5) sums, and each row's ln(total
    weight). With a row's weights w normalised, the sums are of w and w^2, then of w x, w x^2 and
    w x^3 unless the covariate `x` is empty.
    """
    rows, moments = len(offsets) - 1, 3 if len(x) else 0
    capacity = min(cells.size, rows * cell_count)
    starts, columns = np.zeros(rows + 1, np.int64), np.empty(capacity, np.int64)
    sums, log_totals = np.empty((capacity, 2 + moments)), np.empty(rows)
    entry_by_cell = np.full(cell_count, -1)
    entry_count = 0
    for row in range(rows):
        maximum, total = -np.inf, 0.0
        for sample in range(offsets[row], offsets[row + 1]):
            if cells[sample, 0] >= 0:
                maximum = max(maximum, log_weights[sample])
        for sample in range(offsets[row], offsets[row + 1]):
            if cells[sample, 0] < 0:
                continue
            weight = np.exp(log_weights[sample] - maximum)
            total += weight
            for vertex in range(cells.shape[1]):
                cell, term = cells[sample, vertex], weight * fractions[sample, vertex]
                if entry_by_cell[cell] < starts[row]:
                    entry_by_cell[cell], columns[entry_count] = entry_count, cell
                    for quantity in range(2 + moments):
                        sums[entry_count, quantity] = 0.0
                    entry_count += 1
                entry = entry_by_cell[cell]
                sums[entry, 0] += term
                sums[entry, 1] += term * weight
                for moment in range(moments):
                    term *= x[sample]
                    sums[entry, 2 + moment] += term
        for entry in range(starts[row], entry_count):
            sums[entry, 1] /= total
            for quantity in range(2 + moments):
                sums[entry, quantity] /= total
        starts[row + 1], log_totals[row] = entry_count, maximum + np.log(total)
    return starts, columns[:entry_count].copy(), sums[:entry_count].copy(), log_totals
