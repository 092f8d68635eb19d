"""Each object's likelihood, reduced to weights on bins.

For a piecewise-constant density n, an object's likelihood is sum_k weight_k n_k. A weight is the
likelihood integrated over the bin: for posterior samples, the sum of 1 / prior over those in it
(Mandel et al. 2017, eq. 3).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from popstudy.inference.grid import OUTSIDE, Grid
from popstudy.inference.likelihood.reduction import ObjectSums, sum_rows
from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.catalogue import Catalogue, Samples
from popstudy.popsim.measurements.sampling import sample_likelihoods
from popstudy.popsim.measurements.validation import UPPER_LIMIT

_MIN_PROBABILITY = 1e-7  # of a Gaussian error, in one bin of one axis
# Correlated errors are integrated by samples: the bounds per object, and the target for all.
_ERROR_SAMPLE_BOUNDS, _TOTAL_ERROR_SAMPLES = (32, 1000), 2_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class BinWeights(ObjectSums):
    """The objects' likelihood weights on a grid's bins."""

    outside_fractions: Floats  # (object,): of its samples or its error distribution, in no bin

    def sum_by_bin(self, values: Floats, density: Floats) -> Floats:
        """Sum the objects' `values` into bins, in proportion to their posterior under `density`."""
        likelihoods = np.where(self.in_grid, self.matrix @ density, np.inf)
        return density * ((values / likelihoods) @ self.matrix)


def compute_bin_weights(catalogue: Catalogue, grid: Grid, usable: Bools) -> BinWeights:
    """Compute weights on the `usable` bins from samples, else errors and limits, else points."""
    size = len(catalogue)
    if catalogue.samples is not None:
        return _bin_samples(catalogue.samples, grid, usable)
    if catalogue.correlations is not None:
        count = int(np.clip(_TOTAL_ERROR_SAMPLES // size, *_ERROR_SAMPLE_BOUNDS))
        # These samples are a quadrature rule, so every fit of the catalogue uses the same ones.
        samples = sample_likelihoods(catalogue, count, np.random.default_rng(0), grid.ranges)
    elif catalogue.errors is None and catalogue.limits is None:
        offsets = np.arange(size + 1)
        samples = Samples(values=catalogue.points, offsets=offsets, log_prior=np.zeros(size))
    else:
        masses = sparse.csr_array(_integrate_independent_errors(catalogue, grid).multiply(usable))
        masses.eliminate_zeros()
        inside = masses.sum(axis=1)
        masses.data /= np.repeat(inside, np.diff(masses.indptr))
        return BinWeights(matrix=masses, outside_fractions=np.maximum(1 - inside, 0))
    return replace(_bin_samples(samples, grid, usable), squares=None, counts=None)


def _bin_samples(samples: Samples, grid: Grid, usable: Bools) -> BinWeights:
    bins, offsets, counts = grid.locate(samples.values), samples.offsets, samples.counts
    bins[~usable[bins]] = OUTSIDE
    starts, columns, sums, _ = sum_rows(
        bins[:, None], np.ones((len(bins), 1)), -samples.log_prior, np.empty(0), offsets, len(grid)
    )
    outside = np.add.reduceat(bins == OUTSIDE, offsets[:-1], dtype=float) / counts
    shape = len(counts), len(grid)
    matrix, squares = (sparse.csr_array((data, columns, starts), shape) for data in sums.T.copy())
    return BinWeights(matrix=matrix, outside_fractions=outside, squares=squares, counts=counts)


def _integrate_independent_errors(catalogue: Catalogue, grid: Grid) -> sparse.csr_array:
    """Integrate over each bin the likelihoods that factorise over the axes."""
    size = len(catalogue)
    objects, cells, masses = np.arange(size), np.zeros(size, int), np.ones(size)
    for axis, edges in enumerate(grid.edges):
        marginal = _integrate_along_axis(catalogue, axis, edges)
        joint = sparse.csr_array(np.where(marginal > _MIN_PROBABILITY, marginal, 0))[
            objects
        ].tocoo()
        objects, masses = objects[joint.row], masses[joint.row] * joint.data
        cells = cells[joint.row] * grid.shape[axis] + joint.col
    return sparse.csr_array((masses, (objects, grid.bin_of_cell[cells])), shape=(size, len(grid)))


def _integrate_along_axis(catalogue: Catalogue, axis: int, edges: Floats) -> Floats:
    """Return (object, bin) integrals along one axis. Errors are half-normal on each side."""
    offsets = edges - catalogue.points[:, [axis]]
    errors = 0.0 if catalogue.errors is None else catalogue.errors[:, [axis]]
    asymmetry = 0 if catalogue.asymmetries is None else catalogue.asymmetries[:, [axis]]
    widths = errors * (1 + np.sign(offsets) * asymmetry)
    with np.errstate(divide="ignore", invalid="ignore"):
        deviates = offsets / widths
    # An exact value on an edge belongs to the bin above it, as in `Grid.locate`.
    deviates = np.where(np.isnan(deviates), np.where(edges == edges[-1], np.inf, -np.inf), deviates)
    cdf = ndtr(deviates)
    if catalogue.limits is None:
        return np.diff(cdf)
    # A lower limit's likelihood is `cdf`, and an upper limit's is its complement.
    pdf = np.exp(-(deviates**2) / 2) / np.sqrt(2 * np.pi)
    above_limit = np.diff(offsets * cdf + widths * (pdf - 1 / np.sqrt(2 * np.pi)))
    flags = catalogue.limits[:, [axis]]
    censored = np.where(flags == UPPER_LIMIT, np.diff(edges) - above_limit, above_limit)
    censored[censored < _MIN_PROBABILITY * np.diff(edges)] = 0
    censored /= np.maximum(censored.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return np.where(flags != 0, censored, np.diff(cdf))
