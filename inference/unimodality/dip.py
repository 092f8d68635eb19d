"""The dip test of Hartigan & Hartigan (1985), for one coordinate."""

import numpy as np

from popstudy.inference.sequential_test import compute_sequential_p_value
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.jit import compile_kernel

_MAX_BATCHES, _BATCH_SIZE = 100, 100  # of simulations
_MAX_EXCEEDANCES = 50  # the p-value then has a relative error of 14%
_MAX_SIMULATED_POINTS = 2000  # beyond this, sqrt(size) * dip hardly depends on the size


def compute_dip_p_value(values: Floats, rng: np.random.Generator) -> float:
    """Return the Monte Carlo p-value of `values` without ties, under a uniform null."""
    size = min(len(values), _MAX_SIMULATED_POINTS)
    observed = compute_dip(np.sort(values)) * np.sqrt(len(values) / size)
    exceedances = (
        compute_dip(sorted_uniforms) >= observed
        for _ in range(_MAX_BATCHES)
        for sorted_uniforms in rng.standard_exponential((_BATCH_SIZE, size)).cumsum(axis=1)
    )
    return compute_sequential_p_value(exceedances, max_exceedances=_MAX_EXCEEDANCES)


@compile_kernel
def compute_dip(values: Floats) -> float:
    """Return the sup distance from sorted values' ECDF to the nearest unimodal CDF.

    A unimodal CDF is convex up to its mode and concave after it. The modal interval is narrowed
    to where the greatest convex minorant and the least concave majorant differ most.
    """
    size = len(values)
    minorant, majorant = np.empty(size), np.empty(size)
    low, high, distance = 0, size - 1, 1.0  # the distance is in ranks
    while low < high:
        convex = _compute_hull(values, low, high, 1.0, minorant)
        concave = _compute_hull(values, low, high, -1.0, majorant)
        max_gap, start, end = 0.0, low, high
        for i in convex:
            if majorant[i] + 1 - minorant[i] > max_gap:
                max_gap, start = majorant[i] + 1 - minorant[i], i
                end = concave[np.searchsorted(concave, i)]
        for i in concave:
            if majorant[i] + 1 - minorant[i] > max_gap:
                max_gap, end = majorant[i] + 1 - minorant[i], i
                start = convex[np.searchsorted(convex, i, side="right") - 1]
        if max_gap <= distance or (start == low and end == high):
            break
        for i in range(low, start + 1):
            distance = max(distance, i + 1 - minorant[i])
        for i in range(end, high + 1):
            distance = max(distance, majorant[i] + 1 - i)
        low, high = start, end
    return distance / (2 * size)


@compile_kernel
def _compute_hull(values: Floats, low: int, high: int, sign: float, hull: Floats) -> Ints:
    """Fill `hull` with the lower (sign 1) or upper (-1) hull of the ranks; return its vertices."""
    vertices, count = np.empty(high - low + 1, np.int64), 0
    for i in range(low, high + 1):
        while count > 1:
            a, b = vertices[count - 2], vertices[count - 1]
            if sign * ((values[b] - values[a]) * (i - a) - (values[i] - values[a]) * (b - a)) > 0:
                break
            count -= 1
        vertices[count] = i
        count += 1
    for j in range(count - 1):
        a, b = vertices[j], vertices[j + 1]
        slope = (b - a) / max(values[b] - values[a], 1e-300)
        for i in range(a, b):
            hull[i] = a + slope * (values[i] - values[a])
    hull[high] = high
    return vertices[:count]
