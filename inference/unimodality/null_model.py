"""The null model of the likelihood-ratio test: one skewed or heavy-tailed population.

Two families cover the usual shapes. The skew-normal has light tails. Johnson's SU is
x = location + scale (sinh(tail z + skew) - sinh(skew)) / (tail cosh(skew)) for a standard normal z:
it approximates every Student t, and tends to the log-normal as the skew grows.
"""

import math
from dataclasses import dataclass

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.jit import compile_kernel

_SKEW_NORMAL, _JOHNSON = 0, 1
_MAX_SKEW = 8.0  # Johnson's curve is then log-normal to rounding error
_MIN_TAIL, _MAX_TAIL = 1e-3, 5.0


@dataclass(frozen=True, kw_only=True, eq=False)
class UnimodalFit:
    """A fitted skew-normal or Johnson SU distribution."""

    family: int
    parameters: Floats  # location, ln scale, skew and, for Johnson's, tail
    log_likelihood: float

    @classmethod
    def fit(cls, values: Floats) -> UnimodalFit:
        """Fit both families to `values` of about unit scale, and return the better fit."""
        skew_sign = 1.0 if values.mean() > np.median(values) else -1.0
        starts = {
            _SKEW_NORMAL: [values.mean() - 0.9 * skew_sign * values.std(), 0.3, 1.2 * skew_sign],
            _JOHNSON: [np.median(values), 0.0, 0.5 * skew_sign, 0.4],
        }
        fits = {
            family: _minimise_cost(values, family, np.array(starts[family])) for family in starts
        }
        family = min(fits, key=lambda family: fits[family][1])
        return cls(family=family, parameters=fits[family][0], log_likelihood=-fits[family][1])

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw `size` values from the distribution."""
        location, log_scale, skew = self.parameters[:3]
        first, second = rng.standard_normal((2, size))
        if self.family == _SKEW_NORMAL:
            standard = np.tanh(skew) * np.abs(first) + second / np.cosh(skew)
        else:
            tail = max(abs(self.parameters[3]), _MIN_TAIL)
            standard = (np.sinh(tail * first + skew) - np.sinh(skew)) / (tail * np.cosh(skew))
        return location + np.exp(log_scale) * standard


@compile_kernel
def _compute_cost(values: Floats, family: int, parameters: Floats) -> float:
    """Return -ln L. The skew-normal's conventional shape parameter is sinh(skew)."""
    location, log_scale, skew = parameters[0], parameters[1], parameters[2]
    tail = max(abs(parameters[-1]), _MIN_TAIL)
    if abs(skew) > _MAX_SKEW or (family == _JOHNSON and tail > _MAX_TAIL):
        return math.inf
    precision, sinh, cosh = math.exp(-log_scale), math.sinh(skew), math.cosh(skew)
    total = len(values) * (log_scale + math.log(2 * math.pi) / 2)
    for value in values:
        y = (value - location) * precision
        if family == _SKEW_NORMAL:
            argument = -sinh * y / math.sqrt(2)
            total += y * y / 2 + (
                argument * argument if argument > 25 else -math.log(math.erfc(argument))
            )
        else:
            w = y * tail * cosh + sinh
            root = math.sqrt(1 + w * w)
            z = (math.copysign(math.log(abs(w) + root), w) - skew) / tail
            total += z * z / 2 + math.log(root / cosh)
    return total


@compile_kernel
def _minimise_cost(values: Floats, family: int, start: Floats) -> tuple[Floats, float]:
    """Run the Nelder-Mead search, compiled because a bootstrap repeats it hundreds of times."""
    count = len(start)
    simplex, costs = np.empty((count + 1, count)), np.empty(count + 1)
    for k in range(count + 1):
        for j in range(count):
            simplex[k, j] = start[j] + (0.3 if j == k else 0.0)
        costs[k] = _compute_cost(values, family, simplex[k])
    centroid, trial, candidate = np.empty(count), np.empty(count), np.empty(count)
    for _ in range(600):
        best, next_worst, worst = _rank_vertices(costs)
        if costs[worst] - costs[best] < 0.005:
            break
        for j in range(count):
            centroid[j] = (simplex[:, j].sum() - simplex[worst, j]) / count
        _interpolate(centroid, simplex[worst], -1.0, trial)
        cost = _compute_cost(values, family, trial)
        if cost < costs[best] or cost >= costs[next_worst]:
            _interpolate(centroid, simplex[worst], -2.0 if cost < costs[best] else 0.5, candidate)
            candidate_cost = _compute_cost(values, family, candidate)
            if candidate_cost < cost:
                trial, candidate, cost = candidate, trial, candidate_cost
        if cost < costs[worst]:
            costs[worst] = cost
            for j in range(count):
                simplex[worst, j] = trial[j]
        else:
            for k in range(count + 1):
                _interpolate(simplex[best], simplex[k], 0.5, simplex[k])
                costs[k] = _compute_cost(values, family, simplex[k])
    best = _rank_vertices(costs)[0]
    return simplex[best], costs[best]


@compile_kernel
def _rank_vertices(costs: Floats) -> tuple[int, int, int]:
    """Return the indices of the lowest, second highest and highest costs."""
    best, next_worst, worst = 0, -1, 0
    for k in range(1, len(costs)):
        if costs[k] < costs[best]:
            best = k
        if costs[k] >= costs[worst]:
            next_worst, worst = worst, k
        elif next_worst < 0 or costs[k] >= costs[next_worst]:
            next_worst = k
    return best, next_worst, worst


@compile_kernel
def _interpolate(first: Floats, second: Floats, fraction: float, out: Floats) -> None:
    """Set `out` to first + fraction * (second - first)."""
    for j in range(len(out)):
        out[j] = first[j] + fraction * (second[j] - first[j])
