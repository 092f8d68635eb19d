"""The posterior and its gradient, in coordinates where it is close to a standard normal.

Occupied bins need a centred parametrisation, and empty bins a non-centred one. Conditioning the
prior on sites (Gaussian pseudo-observations y, of variances D) provides both. With z and e standard
normal, and K = R R' the prior's covariance, Matheron's rule

    f = intercept + R z + K[:, sites] alpha,    S alpha + intercept = y - (R z)[sites] - sqrt(D) e,
    S = K[sites, sites] + D,                    sum(alpha) = 0

draws ln(density) exactly from the prior conditioned on y, for any sigma and lengths. Therefore

    posterior = N(z) N(e) p(sigma, lengths) * p(y | sigma, lengths) * L(f) / N(y | f[sites], D)

for any sites: good ones make the last ratio nearly constant, and bad ones only slow the sampler.
The log weight is the logarithm of everything after the first `*`.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.jit import compile_kernel


class KernelData(NamedTuple):
    """One catalogue, as 64-bit arrays for the kernels. Cells index the flattened box."""

    shape: Ints  # (axis,)
    roots: Floats  # see `prior.tabulate_correlation_roots`
    root_range: Floats  # the table's first and last ln(length)
    site_cells: Ints  # (site,)
    site_values: Floats  # (site,): y
    site_errors: Floats  # (site,): sqrt(D)
    exposure: Floats  # (cell,): expected detections at unit density
    counts: Floats  # (cell,): objects that lie entirely in the cell
    # The other objects, as a CSC matrix with one column per cell.
    starts: Ints  # (cell + 1,)
    objects: Ints  # unsigned, so that numba does not test for negative indices
    weights: Floats

    def pack(self) -> Floats:
        """Concatenate the fields after their bounds, since nutpie compiles slowly for many."""
        parts = [np.ravel(field).view(np.float64) for field in self]
        bounds = np.cumsum([len(parts) + 1, *map(len, parts)], dtype=np.int64)
        return np.concatenate([bounds.view(np.float64), *parts])


@compile_kernel
def _compute_log_likelihood(f: Floats, data: KernelData) -> tuple[float, Floats]:
    """Return sum_i ln(sum_k weight_ik n_k) - sum_k exposure_k n_k for n = e^f, and its gradient."""
    starts, objects, weights = data.starts, data.objects, data.weights
    max_index = np.uint64(0)
    for index in objects:
        max_index = max(max_index, index)
    likelihoods = np.zeros(int(max_index) + 1 if len(objects) else 0)
    density, gradient = np.zeros(len(f)), np.zeros(len(f))
    total = 0.0
    for k in range(len(f)):
        if data.exposure[k] > 0:
            density[k] = value = np.exp(f[k])
            total += data.counts[k] * f[k] - data.exposure[k] * value
            for entry in range(starts[k], starts[k + 1]):
                likelihoods[objects[entry]] += weights[entry] * value
    product = 1.0  # logarithms are costly, so take one only when the product nears overflow
    for i in range(len(likelihoods)):
        product *= likelihoods[i]
        likelihoods[i] = 1 / likelihoods[i]
        if not 1e-100 < product < 1e100:
            total += np.log(product)
            product = 1.0
    for k in range(len(f)):
        weighted_sum = 0.0
        for entry in range(starts[k], starts[k + 1]):
            weighted_sum += weights[entry] * likelihoods[objects[entry]]
        gradient[k] = data.counts[k] + density[k] * (weighted_sum - data.exposure[k])
    return total + np.log(product), gradient


@compile_kernel
def _interpolate_factors(log_lengths: Floats, data: KernelData) -> Floats:
    """Return (4, axis, entry): the roots and correlations, then their derivatives in ln(length)."""
    n_axes, n_knots, n_entries = data.roots.shape
    step = (data.root_range[1] - data.root_range[0]) / (n_knots - 1)
    factors = np.zeros((4, n_axes, n_entries))
    for axis in range(n_axes):
        n = data.shape[axis]
        position = (log_lengths[axis] - data.root_range[0]) / step
        in_table = 0 < position < n_knots - 1
        knot = int(position) if in_table else (n_knots - 2 if position > 0 else 0)
        fraction = position - knot if in_table else (1.0 if position > 0 else 0.0)
        below, above = data.roots[axis, knot], data.roots[axis, knot + 1]
        for entry in range(n * n):
            difference = above[entry] - below[entry]
            factors[0, axis, entry] = below[entry] + fraction * difference
            factors[2, axis, entry] = difference * (in_table / step)
        root = _as_matrix(factors[0, axis], n)
        np.dot(root, root, _as_matrix(factors[1, axis], n))
        half = np.dot(root, _as_matrix(factors[2, axis], n))
        for i in range(n):
            for j in range(n):
                factors[3, axis, i * n + j] = half[i, j] + half[j, i]
    return factors


@compile_kernel
def _as_matrix(entries: Floats, n: int) -> Floats:
    return entries[: n * n].reshape(n, n)


@compile_kernel
def _apply_kronecker(
    matrices: Floats, derivatives: Floats, wrt: int, shape: Ints, x: Floats
) -> Floats:
    """Multiply x by the Kronecker product of symmetric `matrices`, differentiated if `wrt` >= 0."""
    for axis in range(len(shape)):
        n = shape[axis]
        matrix = _as_matrix(derivatives[axis] if axis == wrt else matrices[axis], n)
        x = np.dot(x.reshape(n, len(x) // n).T, matrix).reshape(len(x))  # rotates the axes
    return x


@compile_kernel
def _gather_site_rows(matrices: Floats, data: KernelData) -> tuple[Floats, Ints]:
    """Return rows and indices: rows[axis, indices[axis, i], j] is the entry for sites i and j."""
    n_axes, m = len(data.shape), len(data.site_cells)
    indices = np.empty((n_axes, m), np.int64)
    for i in range(m):
        remainder = data.site_cells[i]
        for axis in range(n_axes - 1, -1, -1):
            remainder, indices[axis, i] = divmod(remainder, data.shape[axis])
    rows = np.empty((n_axes, data.shape.max(), m))
    for axis in range(n_axes):
        n = data.shape[axis]
        for position in range(n):
            for j in range(m):
                rows[axis, position, j] = matrices[axis, position * n + indices[axis, j]]
    return rows, indices


@compile_kernel
def _invert_matrix(matrix: Floats) -> float:
    """Invert in place by Gauss-Jordan elimination without pivoting, and return ln |det|."""
    n = len(matrix)
    row = np.empty(n)
    log_det = 0.0
    for k in range(n):
        pivot = matrix[k, k]
        log_det += np.log(abs(pivot))
        for j in range(n):
            row[j] = matrix[k, j] / pivot
        row[k] = 1 + 1 / pivot
        for i in range(n):
            factor = matrix[i, k]
            for j in range(n):
                matrix[i, j] -= factor * row[j]
        for j in range(n):
            matrix[k, j] = row[j]
        matrix[k, k] = 1 / pivot
    return log_det


@compile_kernel
def _condition_on_sites(
    white: Floats, sigma: float, factors: Floats, data: KernelData
) -> tuple[Floats, Floats, Floats, float]:
    """Return f, alpha by cell, and the inverse and ln |det| of [[S, 1], [1', 0]]."""
    size, m = len(data.exposure), len(data.site_cells)
    rows, indices = _gather_site_rows(factors[1], data)
    system = np.ones((m + 1, m + 1))
    system[m, m] = 0
    for i in range(m):
        for axis in range(len(indices)):
            scale, row = sigma**2 if axis == 0 else 1.0, rows[axis, indices[axis, i]]
            for j in range(m):
                system[i, j] *= scale * row[j]
        system[i, i] += data.site_errors[i] ** 2
    log_det = _invert_matrix(system)

    f = _apply_kronecker(factors[0], factors[2], -1, data.shape, white[:size].copy())
    residuals = np.zeros(m + 1)
    for i in range(m):
        noise = data.site_errors[i] * white[size + i]
        residuals[i] = data.site_values[i] - sigma * f[data.site_cells[i]] - noise
    solution = np.dot(system, residuals)
    alpha = np.zeros(size)
    for i in range(m):
        alpha[data.site_cells[i]] = solution[i]
    smoothed = _apply_kronecker(factors[1], factors[3], -1, data.shape, alpha)
    for k in range(size):
        f[k] = solution[m] + sigma * f[k] + sigma**2 * smoothed[k]
    return f, alpha, system, log_det


@compile_kernel
def compute_log_density(
    white: Floats, sigma: float, log_lengths: Floats, data: KernelData
) -> Floats:
    """Return f by cell, from `white` = (z, e) and one ln(length) per axis."""
    return _condition_on_sites(white, sigma, _interpolate_factors(log_lengths, data), data)[0]


@compile_kernel
def compute_log_weight(
    white: Floats, sigma: float, log_lengths: Floats, data: KernelData
) -> tuple[float, Floats, float, Floats]:
    """Return the log weight, then its gradient in each of the first three arguments."""
    size, m, shape = len(data.exposure), len(data.site_cells), data.shape
    factors = _interpolate_factors(log_lengths, data)
    f, alpha, inverse, log_det = _condition_on_sites(white, sigma, factors, data)
    value, gradient = _compute_log_likelihood(f, data)
    observed = np.zeros(m + 1)
    for i in range(m):
        observed[i] = data.site_values[i]
        residual = (f[data.site_cells[i]] - observed[i]) / data.site_errors[i]
        value += 0.5 * residual**2
        gradient[data.site_cells[i]] += residual / data.site_errors[i]
    mean_alpha = np.dot(inverse, observed)
    value -= 0.5 * (np.dot(observed, mean_alpha) + log_det)

    # Backpropagate through the conditioning: `gradient` becomes that in the unconditioned R z.
    smoothed = _apply_kronecker(factors[1], factors[3], -1, shape, gradient)
    adjoint = np.empty(m + 1)
    for i in range(m):
        adjoint[i] = sigma**2 * smoothed[data.site_cells[i]]
    adjoint[m] = gradient.sum()
    adjoint = np.dot(inverse, adjoint)
    d_white = np.empty(size + m)
    for i in range(m):
        gradient[data.site_cells[i]] -= adjoint[i]
        d_white[size + i] = -data.site_errors[i] * adjoint[i]
    d_z = _apply_kronecker(factors[0], factors[2], -1, shape, gradient)
    z = white[:size].copy()
    for k in range(size):
        d_white[k] = sigma * d_z[k]

    # The hyperparameters act through R z, through K alpha, and through S in p(y).
    # Since `gradient` sums to zero, gradient . K alpha = gradient . (f - R z).
    evidence = _compute_evidence_gradient(mean_alpha, inverse, factors, data)
    d_sigma = 2 * np.dot(gradient, f) / sigma - np.dot(d_z, z) + 2 * sigma * evidence[-1]
    d_lengths = np.empty(len(shape))
    for axis in range(len(shape)):
        by_root = np.dot(gradient, _apply_kronecker(factors[0], factors[2], axis, shape, z))
        by_alpha = np.dot(gradient, _apply_kronecker(factors[1], factors[3], axis, shape, alpha))
        d_lengths[axis] = sigma * by_root + sigma**2 * (by_alpha + evidence[axis])
    return value, d_white, d_sigma, d_lengths


@compile_kernel
def _compute_evidence_gradient(
    mean_alpha: Floats, inverse: Floats, factors: Floats, data: KernelData
) -> Floats:
    """Return tr((alpha alpha' - inverse) M) / 2 for M = dC / d ln(length) by axis, then M = C."""
    rows, indices = _gather_site_rows(factors[1], data)
    derivatives, _ = _gather_site_rows(factors[3], data)
    n_axes, m = indices.shape
    totals, terms = np.zeros((n_axes + 1, m)), np.empty(m)
    for wrt in range(n_axes + 1):
        for i in range(m):
            for j in range(m):
                terms[j] = mean_alpha[i] * mean_alpha[j] - inverse[i, j]
            for axis in range(n_axes):
                row = (derivatives if axis == wrt else rows)[axis, indices[axis, i]]
                for j in range(m):
                    terms[j] *= row[j]
            for j in range(m):
                totals[wrt, j] += 0.5 * terms[j]
    return totals.sum(axis=1)


def write_log_weight(
    white: Any, n_white: int, sigma: float, log_lengths: Any, packed: Any, n_packed: int, out: Any
) -> None:
    """Write the log weight and its gradient (sigma, white, lengths) to `out`, as a C function."""
    buffer = numba.carray(packed, n_packed)
    bounds = buffer.view(np.int64)
    shape = bounds[bounds[0] : bounds[1]]
    data = KernelData(
        shape,
        buffer[bounds[1] : bounds[2]].reshape(len(shape), -1, shape.max() ** 2),
        buffer[bounds[2] : bounds[3]],
        bounds[bounds[3] : bounds[4]],
        buffer[bounds[4] : bounds[5]],
        buffer[bounds[5] : bounds[6]],
        buffer[bounds[6] : bounds[7]],
        buffer[bounds[7] : bounds[8]],
        buffer[bounds[8] : bounds[9]].view(np.uint64),
        buffer[bounds[9] : bounds[10]].view(np.uint64),
        buffer[bounds[10] : bounds[11]],
    )
    out[0], d_white, out[1], d_lengths = compute_log_weight(
        numba.carray(white, n_white), sigma, numba.carray(log_lengths, len(shape)), data
    )
    for i in range(n_white):
        out[2 + i] = d_white[i]
    for axis in range(len(shape)):
        out[2 + n_white + axis] = d_lengths[axis]
