"""Expectation-maximisation (EM) kernels, accelerated by SQUAREM. Call them through `model`.

Points are `columns` (coordinate, point), so that inner loops run along the points and vectorise.
`noise` is None, or the trailing points' error covariances as (coordinate, coordinate, point).
Earlier points are exact, and several times cheaper. `flags` (coordinate, point) marks the
trailing points' censoring: 1 for an upper limit, -1 for a lower limit, 2 if missing. It is empty if
nothing is censored, and `weights` is empty if the points are unweighted.
A mixture is an array with one row per component: its weight, mean and flattened covariance.

The objective is ln L - ridge / 2 * sum_k trace(covariance_k^-1). Without the penalty, a component
that collapses onto one point has infinite likelihood.
"""

import math

import numpy as np

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.jit import compile_kernel

MAX_COMPONENTS = 200
UNKNOWN = 2  # in `flags`
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_BLOCK_SIZE = 1024  # points, so that a block stays in cache
_FACTORS_PER_LOG = 128  # MAX_COMPONENTS to this power must not overflow
_MIN_MEMBERS = 1e-9  # a component with fewer members is not updated
_RELATIVE_JITTER = 1e-13  # on second moments, so that covariances stay positive definite


@compile_kernel
def _compute_exp(x: float) -> float:
    """Return exp(x / 1024)^1024 for x <= 0, accurate to 1e-13. Unlike libm's exp it vectorises."""
    y = max(x, -40.0) / 1024
    tail = 1 / 24 + y * (1 / 120 + y * (1 / 720 + y * (1 / 5040)))
    value = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * tail)))
    for _ in range(10):
        value *= value
    return value if x > -40.0 else 0.0


@compile_kernel
def _invert_matrices(matrices: Floats, size: int, log_determinants: Floats) -> None:
    """Invert the first `size` of (row, column, matrix) in place, by Gauss-Jordan elimination.

    The log-determinant of a matrix that is not positive definite is not finite.
    """
    dimension = len(matrices)
    for i in range(size):
        log_determinants[i] = 0.0
    for p in range(dimension):
        pivot = matrices[p, p]
        for i in range(size):
            log_determinants[i] += math.log(pivot[i])
        for i in range(size):
            pivot[i] = 1 / pivot[i]
        for b in range(dimension):
            if b != p:
                pivot_row = matrices[p, b]
                for i in range(size):
                    pivot_row[i] *= pivot[i]
        for a in range(dimension):
            if a != p:
                pivot_column = matrices[a, p]
                for b in range(dimension):
                    if b != p:
                        entry, pivot_row = matrices[a, b], matrices[p, b]
                        for i in range(size):
                            entry[i] -= pivot_column[i] * pivot_row[i]
                for i in range(size):
                    pivot_column[i] *= -pivot[i]


@compile_kernel
def _score_exact(
    columns: Floats, start: int, row: Floats, precision: Floats, constant: float, out: Floats
) -> None:
    """Set `out` to constant - (squared Mahalanobis distance) / 2, for points from `start` on."""
    dimension = len(columns)
    if dimension == 2:
        x, y = columns[0, start:], columns[1, start:]
        x0, y0 = row[1], row[2]
        xx, xy, yy = precision[0, 0] / 2, precision[0, 1], precision[1, 1] / 2
        for i in range(len(out)):
            dx, dy = x[i] - x0, y[i] - y0
            out[i] = constant - dx * (xx * dx + xy * dy) - yy * dy * dy
        return
    for i in range(len(out)):
        out[i] = constant
    for a in range(dimension):
        for b in range(a + 1):
            x, y = columns[a, start:], columns[b, start:]
            x0, y0, factor = row[1 + a], row[1 + b], precision[a, b] / (2 if a == b else 1)
            for i in range(len(out)):
                out[i] -= factor * (x[i] - x0) * (y[i] - y0)


@compile_kernel
def _sum_exact(columns: Floats, start: int, row: Floats, resp: Floats, sums: Floats) -> None:
    """Add moments about the mean, weighted by the responsibilities `resp`, to the row `sums`."""
    dimension = len(columns)
    for a in range(dimension):
        for b in range(a + 1):
            if dimension == 2 and a == b:
                continue  # the pass over (y, x) accumulates these too
            x, y = columns[a, start:], columns[b, start:]
            x0, y0 = row[1 + a], row[1 + b]
            count = sum_x = sum_y = sum_xx = sum_xy = sum_yy = 0.0
            for i in range(len(resp)):
                dx, dy = x[i] - x0, y[i] - y0
                weighted_x, weighted_y = resp[i] * dx, resp[i] * dy
                count += resp[i]
                sum_x += weighted_x
                sum_y += weighted_y
                sum_xx += weighted_x * dx
                sum_xy += weighted_x * dy
                sum_yy += weighted_y * dy
            sums[1 + dimension * (1 + a) + b] += sum_xy
            if b == 0:
                sums[0] += count if a == dimension - 1 else 0.0
                sums[1 + a] += sum_x
            if dimension == 2:
                sums[1] += sum_y
                sums[3] += sum_yy
                sums[6] += sum_xx


@compile_kernel
def _score_noisy(
    columns: Floats,
    noise: Floats,
    start: int,
    row: Floats,
    precisions: Floats,
    grads: Floats,
    out: Floats,
) -> None:
    """Score with covariance T = V + noise. Store T^-1, and the gradients T^-1 (x - mean)."""
    dimension, size = len(columns), len(out)
    for a in range(dimension):
        for b in range(dimension):
            entry, error = precisions[a, b], noise[a, b, start - columns.shape[1] :]
            cov = row[1 + dimension * (1 + a) + b]
            for i in range(size):
                entry[i] = cov + error[i]
    _invert_matrices(precisions, size, out)
    constant = math.log(row[0])
    for i in range(size):
        out[i] = constant - out[i] / 2
    for a in range(dimension):
        grad = grads[a]
        for i in range(size):
            grad[i] = 0.0
        for b in range(dimension):
            entry, x, x0 = precisions[a, b], columns[b, start:], row[1 + b]
            for i in range(size):
                grad[i] += entry[i] * (x[i] - x0)
        x, x0 = columns[a, start:], row[1 + a]
        for i in range(size):
            out[i] -= grad[i] * (x[i] - x0) / 2


@compile_kernel
def _condition_point(
    columns: Floats, noise: Floats, flags: Ints, i: int, row: Floats, shift: Floats, cov: Floats
) -> float:
    """Return the log score of censored point i, and store the moments of its measured value.

    The component plus the point's noise is conditioned on one coordinate at a time: uncensored
    values first, then limits. This is exact for one limit. With more, each truncated Gaussian is
    moment-matched before the next. `shift` receives the mean minus the component's mean, and
    `cov` the covariance, followed by one row of workspace.
    """
    dimension, score = len(columns), math.log(row[0])
    for a in range(dimension):
        shift[a] = 0.0
        for b in range(dimension):
            cov[a, b] = row[1 + dimension * (1 + a) + b] + noise[a, b, i - columns.shape[1]]
    for iteration in range(2 * dimension):
        a = iteration % dimension
        flag = flags[a, i]
        if (flag == 0) != (iteration < dimension):
            continue
        sigma = math.sqrt(cov[a, a])
        z = (columns[a, i] - row[1 + a] - shift[a]) / sigma
        if flag == 0:
            mean_shift, shrinkage = z, 1.0
            score -= math.log(sigma) + z * z / 2
        elif flag == UNKNOWN:
            mean_shift, shrinkage = 0.0, 0.0
            score += _LOG_ROOT_TWO_PI
        else:
            # The inverse Mills ratio phi(z) / Phi(z), by its expansion where Phi would underflow.
            z *= flag
            if z > -30.0:
                log_mass = math.log(math.erfc(-z / math.sqrt(2)) / 2) + _LOG_ROOT_TWO_PI
                ratio = math.exp(-z * z / 2 - log_mass)
                shrinkage = ratio * (ratio + z)
            else:
                ratio, shrinkage = -z - 1 / z, 1 - 1 / (z * z)
                log_mass = -z * z / 2 - math.log(ratio)
            mean_shift = -flag * ratio
            score += log_mass
        for b in range(dimension):
            cov[dimension, b] = cov[a, b] / sigma
        for b in range(dimension):
            shift[b] += mean_shift * cov[dimension, b]
            for c in range(dimension):
                cov[b, c] -= shrinkage * cov[dimension, b] * cov[dimension, c]
    return score


@compile_kernel
def _score_censored(
    columns: Floats,
    noise: Floats,
    flags: Ints,
    start: int,
    row: Floats,
    precisions: Floats,
    grads: Floats,
    out: Floats,
) -> None:
    """Overwrite the results of `_score_noisy` for the censored points.

    With the measured value's mean m and covariance C, the gradient is T^-1 (m - mean), and
    T^-1 - T^-1 C T^-1 replaces T^-1 in the second moment.
    """
    dimension = len(columns)
    shift, cov = np.empty(dimension), np.empty((dimension + 1, dimension))
    inverse = np.empty((dimension, dimension))
    for i in range(len(out)):
        is_censored = False
        for a in range(dimension):
            is_censored = is_censored or flags[a, start + i] != 0
        if not is_censored:
            continue
        out[i] = _condition_point(columns, noise, flags, start + i, row, shift, cov)
        for a in range(dimension):
            grads[a, i] = 0.0
            for b in range(dimension):
                inverse[a, b] = precisions[a, b, i]
                grads[a, i] += inverse[a, b] * shift[b]
        for a in range(dimension):
            for c in range(dimension):
                left = 0.0
                for b in range(dimension):
                    left += inverse[a, b] * cov[b, c]
                for b in range(dimension):
                    precisions[a, b, i] -= left * inverse[c, b]


@compile_kernel
def compute_conditionals(
    columns: Floats, noise: Floats, flags: Ints, rows: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each (point, component) log score, and its measured value's mean and covariance."""
    dimension, size = columns.shape
    scores, means = np.empty((size, len(rows))), np.empty((size, len(rows), dimension))
    covs = np.empty((size, len(rows), dimension + 1, dimension))
    for i in range(size):
        for k in range(len(rows)):
            scores[i, k] = _condition_point(
                columns, noise, flags, i, rows[k], means[i, k], covs[i, k]
            )
            for a in range(dimension):
                means[i, k, a] += rows[k, 1 + a]
    return scores, means, covs[:, :, :dimension]


@compile_kernel
def _sum_noisy(row: Floats, precisions: Floats, grads: Floats, resp: Floats, sums: Floats) -> None:
    """Accumulate the moments of the latent true values (Bovy, Hogg & Roweis 2011).

    With gradient g, each has mean V g and second moment V + V (g g' - T^-1) V about the component.
    """
    dimension = len(grads)
    cov = row[1 + dimension :].reshape(dimension, dimension)
    for a in range(dimension):
        for b in range(dimension):
            x, y, entry = grads[a], grads[b], precisions[a, b]
            count = first = second = 0.0
            for i in range(len(resp)):
                count += resp[i]
                first += resp[i] * x[i]
                second += resp[i] * (x[i] * y[i] - entry[i])
            sums[0] += count if a == b == 0 else 0.0
            sums[1 + dimension * (1 + a) + b] += count * cov[a, b]
            for c in range(dimension):
                sums[1 + c] += cov[c, a] * first if b == 0 else 0.0
                for d in range(c + 1):
                    sums[1 + dimension * (1 + c) + d] += cov[c, a] * second * cov[b, d]


@compile_kernel
def _normalise_scores(scores: Floats, size: int, work: Floats) -> float:
    """Convert (component, point) log scores to responsibilities; return the summed log totals."""
    maximum, total = work[0], work[1]
    for i in range(size):
        maximum[i], total[i] = -1e300, 0.0
    for k in range(len(scores)):
        for i in range(size):
            maximum[i] = scores[k, i] if scores[k, i] > maximum[i] else maximum[i]
    for k in range(len(scores)):
        for i in range(size):
            scores[k, i] = _compute_exp(scores[k, i] - maximum[i])
            total[i] += scores[k, i]
    log_total = 0.0
    for start in range(0, size, _FACTORS_PER_LOG):
        product, run = 1.0, total[start : min(start + _FACTORS_PER_LOG, size)]
        for i in range(len(run)):
            product *= run[i]
        log_total += math.log(product)
    for i in range(size):
        log_total += maximum[i]
        total[i] = 1 / total[i]
    for k in range(len(scores)):
        for i in range(size):
            scores[k, i] *= total[i]
    return log_total


@compile_kernel
def _apply_weights(scores: Floats, weights: Floats, work: Floats) -> float:
    """Weight the responsibilities from `_normalise_scores`; return the weighted log totals' sum."""
    log_total = 0.0
    for i in range(len(weights)):
        log_total += weights[i] * (work[0, i] - math.log(work[1, i]))
    for k in range(len(scores)):
        for i in range(len(weights)):
            scores[k, i] *= weights[i]
    return log_total


@compile_kernel
def _maximise_component(old: Floats, sums: Floats, dimension: int, size: int, ridge: float) -> None:
    """Convert one component's `sums` in place to its updated row (the M-step)."""
    count = sums[0]
    sums[0] = max(count, _MIN_MEMBERS) / size
    for j in range(1, len(sums)):
        sums[j] = sums[j] / count if count > _MIN_MEMBERS else old[j]
    if not count > _MIN_MEMBERS:
        return
    for a in range(dimension):
        for b in range(a + 1):
            moment = sums[1 + dimension * (1 + a) + b]
            moment += ridge / count + _RELATIVE_JITTER * moment if a == b else 0.0
            moment -= sums[1 + a] * sums[1 + b]
            sums[1 + dimension * (1 + a) + b] = sums[1 + dimension * (1 + b) + a] = moment
    for a in range(dimension):
        sums[1 + a] += old[1 + a]


@compile_kernel
def step(
    columns: Floats, noise: Floats | None, flags: Ints, weights: Floats, rows: Floats, ridge: float
) -> tuple[Floats, float, float]:
    """Return the rows after one EM step, and the old rows' objective (-inf if invalid) and ln L.

    `weights` must have mean 1.
    """
    (dimension, size), components = columns.shape, len(rows)
    precisions = np.empty((components, dimension, dimension, 1))
    constants, penalty = np.empty(components), 0.0
    for k in range(components):
        for a in range(dimension):
            for b in range(dimension):
                precisions[k, a, b, 0] = rows[k, 1 + dimension * (1 + a) + b]
        _invert_matrices(precisions[k], precisions.shape[3], constants[k:])
        constants[k] = math.log(rows[k, 0]) - constants[k] / 2
        if not abs(constants[k]) < math.inf:  # fast maths folds isfinite() away
            return rows, -math.inf, -math.inf
        for a in range(dimension):
            penalty += ridge * precisions[k, a, a, 0] / 2

    width = min(size, _BLOCK_SIZE)
    scores, work, sums = np.empty((components, width)), np.empty((2, width)), np.zeros(rows.shape)
    exact_count = size
    if noise is not None:
        exact_count -= noise.shape[2]
        inverses = np.empty((components, dimension, dimension, width))
        grads = np.empty((components, dimension, width))
    log_likelihood = -size * dimension * math.log(2 * math.pi) / 2
    start = 0
    while start < size:
        count = min(_BLOCK_SIZE, (exact_count if start < exact_count else size) - start)
        for k in range(components):
            out = scores[k, :count]
            if start < exact_count:
                _score_exact(columns, start, rows[k], precisions[k, :, :, 0], constants[k], out)
            elif noise is not None:
                _score_noisy(columns, noise, start, rows[k], inverses[k], grads[k], out)
                if flags.size:
                    _score_censored(
                        columns, noise, flags, start, rows[k], inverses[k], grads[k], out
                    )
        log_total = _normalise_scores(scores, count, work)
        if weights.size:
            log_total = _apply_weights(scores, weights[start : start + count], work)
        log_likelihood += log_total
        for k in range(components):
            if start < exact_count:
                _sum_exact(columns, start, rows[k], scores[k, :count], sums[k])
            elif noise is not None:
                _sum_noisy(rows[k], inverses[k], grads[k], scores[k, :count], sums[k])
        start += count
    for k in range(components):
        _maximise_component(rows[k], sums[k], dimension, size, ridge)
    return sums, log_likelihood - penalty, log_likelihood


@compile_kernel
def _extrapolate(rows: Floats, first: Floats, second: Floats, t_max: float) -> tuple[Floats, float]:
    """Extrapolate three EM iterates quadratically (Varadhan & Roland 2008, scheme 3)."""
    r_norm = v_norm = 0.0
    for k in range(len(rows)):
        for j in range(rows.shape[1]):
            r_norm += (first[k, j] - rows[k, j]) ** 2
            v_norm += (second[k, j] - 2 * first[k, j] + rows[k, j]) ** 2
    t = min(max(math.sqrt(r_norm / v_norm), 1.0), t_max) if v_norm > 0 else 1.0
    extrapolated = np.empty(rows.shape)
    for k in range(len(rows)):
        for j in range(rows.shape[1]):
            curvature = second[k, j] - 2 * first[k, j] + rows[k, j]
            extrapolated[k, j] = rows[k, j] + 2 * t * (first[k, j] - rows[k, j]) + t * t * curvature
    return extrapolated, t


@compile_kernel
def run_em(
    columns: Floats,
    noise: Floats | None,
    flags: Ints,
    weights: Floats,
    rows: Floats,
    ridge: float,
    tolerance: float,
    cycles: int,
) -> tuple[Floats, float, float, bool]:
    """Return the rows, objective and ln L after at most `cycles`, and whether they converged.

    A cycle is two EM steps, an extrapolation and a stabilising step. An extrapolation that does
    worse than EM is discarded, so the objective never decreases. Convergence is two consecutive
    cycles that each gain less than `tolerance`.
    """
    first = second = start = rows
    objective = log_likelihood = em_objective = em_likelihood = -math.inf
    t_max, length, small_gains = 4.0, 0.0, 0
    # `step` is called in one place, because each inlined copy takes seconds to compile.
    for iteration in range(3 * cycles + 1):
        end, new_objective, new_likelihood = step(columns, noise, flags, weights, start, ridge)
        if iteration % 3 == 1:  # the second EM step, followed by the extrapolation
            if not new_objective > objective:  # converged to rounding error
                return rows, objective, log_likelihood, objective > -math.inf
            second, em_objective, em_likelihood = end, new_objective, new_likelihood
            start, length = _extrapolate(rows, first, second, t_max)
        elif iteration % 3 == 2:  # the stabilising step
            start = end
        else:  # the first EM step, which also evaluates the last extrapolation
            previous = objective
            if new_objective >= em_objective:
                rows, first, objective, log_likelihood = start, end, new_objective, new_likelihood
                t_max *= 2 if length == t_max else 1
            else:
                rows, first, objective, log_likelihood = first, second, em_objective, em_likelihood
                t_max = max(length / 2, 1.0)
            small_gains = small_gains + 1 if objective - previous < tolerance else 0
            if small_gains == 2:
                return rows, objective, log_likelihood, True
            start = first
    return rows, objective, log_likelihood, False
