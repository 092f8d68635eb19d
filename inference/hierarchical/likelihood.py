"""The likelihood of a density that is tabulated at nodes, and its gradient.

Each group of samples is reduced once to weights on the nodes. The samples behind one weight have
similar redshifts, so three cumulants of their ln(1 + z) give its dependence on kappa.
"""

from dataclasses import dataclass

import numpy as np

from popstudy.inference.hierarchical.nodes import Nodes, Spans
from popstudy.inference.hierarchical.observations import WeightedSampleGroups
from popstudy.inference.likelihood.reduction import sum_rows
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.jit import compile_kernel

_TINY = 1e-300


@dataclass(frozen=True, kw_only=True, eq=False)
class SparseLikelihood:
    """A CSR matrix with a row for each sample group, and a column for each node that is used."""

    factor_indices: Ints  # (factor, column): see `Nodes.get_factor_indices`
    starts: Ints  # (row + 1,)
    columns: Ints  # (entry,)
    # (1 or 4, entry): the weight at `kappa`, and the Taylor coefficients of its logarithm.
    table: Floats
    squares: Floats  # (entry,): sums of squared weights
    counts: Floats  # (row,)
    log_totals: Floats  # (row,): ln of the total by which the row's weights were divided
    kappa: float

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The trailing arguments of `compute_log_likelihood_gradient`, in order."""
        names = ("factor_indices", "starts", "columns", "table", "counts")
        return {name: getattr(self, name) for name in names}

    def evaluate(self, factors: Floats, kappa: float) -> float:
        """Return ln L for a density's concatenated `factors` at the nodes."""
        out = compute_log_likelihood_gradient(factors, kappa - self.kappa, *self.arrays.values())
        return float(out[0] + self.counts @ self.log_totals)


def reduce_groups(
    groups: WeightedSampleGroups, nodes: Nodes, spans: Spans, kappa: float
) -> SparseLikelihood:
    """Reduce the sample groups to node weights, which are most accurate near `kappa`."""
    log_weights = groups.compute_log_weights(kappa)
    starts, used_columns, sums, log_totals = sum_rows(
        *nodes.locate(groups.points), log_weights, groups.log_growth, groups.offsets, nodes.size
    )
    table = [sums[:, 0]]
    if len(groups.log_growth):
        mean, square, cube = (sums[:, 2:] / np.maximum(sums[:, :1], _TINY)).T
        table += [mean, (square - mean**2) / 2, (cube - 3 * mean * square + 2 * mean**3) / 6]
    is_used = np.zeros(nodes.size, bool)
    is_used[used_columns] = True
    return SparseLikelihood(
        factor_indices=nodes.get_factor_indices(spans, np.flatnonzero(is_used)).astype(np.uint32),
        starts=starts,
        columns=(np.cumsum(is_used) - 1).astype(np.uint32)[used_columns],
        table=np.array(table, dtype=np.float32),
        squares=sums[:, 1].copy(),
        counts=groups.counts,
        log_totals=log_totals,
        kappa=kappa,
    )


@compile_kernel
def compute_log_likelihood_gradient(
    factors: Floats,
    shift: float,
    factor_indices: Ints,
    starts: Ints,
    columns: Ints,
    table: Floats,
    counts: Floats,
) -> Floats:
    """Return ln L, its derivative in the `shift` of kappa, and its gradient in `factors`."""
    out = np.zeros(2 + len(factors))
    density = np.ones(factor_indices.shape[1])
    for indices in factor_indices:
        for column in range(len(density)):
            density[column] *= factors[indices[column]]

    max_length = 0
    for row in range(len(counts)):
        max_length = max(max_length, starts[row + 1] - starts[row])
    tilted, derivatives = np.empty(max_length, np.float32), np.zeros(max_length, np.float32)
    d_density = np.zeros(len(density))
    for row in range(len(counts)):
        first, last = starts[row], starts[row + 1]
        weights, used_columns = table[0, first:last], columns[first:last]
        if len(table) > 1:
            _tilt_weights(table, first, last, np.float32(shift), tilted, derivatives)
            weights = tilted[: last - first]
        total, derivative = 0.0, 0.0
        for entry in range(len(used_columns)):
            term = weights[entry] * density[used_columns[entry]]
            total += term
            derivative += term * derivatives[entry]
        total += _TINY
        scale = counts[row] / total
        out[0] += counts[row] * np.log(total)
        out[1] += scale * derivative
        for entry in range(len(used_columns)):
            d_density[used_columns[entry]] += scale * weights[entry]

    d_factors = out[2:]
    for indices in factor_indices:
        for column in range(len(density)):
            d_factors[indices[column]] += d_density[column] * density[column]
    for index in range(len(factors)):
        d_factors[index] /= factors[index] + _TINY
    return out


@compile_kernel
def _tilt_weights(
    table: Floats, first: int, last: int, shift: np.float32, tilted: Floats, derivatives: Floats
) -> None:
    """Compute the weights at kappa + shift, and the derivatives of their logarithms.

    numba cannot vectorise exp, so exp(x) is a Taylor series of exp(x / 32), squared five times.
    For |x| < 6 the relative error is below 1e-4.
    """
    weights, linear = table[0, first:last], table[1, first:last]
    quadratic, cubic = table[2, first:last], table[3, first:last]
    unity, two, three = np.float32(1), np.float32(2), np.float32(3)
    for i in range(len(weights)):
        x = shift * (linear[i] + shift * (quadratic[i] + shift * cubic[i])) * np.float32(1 / 32)
        series = np.float32(1 / 2) + x * (np.float32(1 / 6) + x * np.float32(1 / 24))
        factor = unity + x * (unity + x * series)
        for _ in range(5):
            factor *= factor
        tilted[i] = weights[i] * factor
        derivatives[i] = linear[i] + shift * (two * quadratic[i] + three * shift * cubic[i])
