"""Find compact overdensities on a smooth background, such as a star cluster in the field.

Around the mode of one population, even a cusp, log-density is concave in log-radius. A power law
through two shells, extrapolated inwards, therefore bounds the count in the core. An overdensity
exceeds that bound, because its profile flattens where the background dominates.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from popstudy.clustering.modes.parameters import SEARCH
from popstudy.clustering.modes.tubes import FittedPoints, compute_squared_distances
from popstudy.inference.mixture.split_merge import merge_components
from popstudy.popsim.arrays import Bools, Floats, Ints

_EXPONENTS = np.linspace(1e-3, 1, 40) ** 2  # of N(<r) ~ r^(exponent * dimension); 1 is uniform


@dataclass(frozen=True, eq=False)
class Overdensity:
    """Narrow components that may be an overdensity on broader ones."""

    components: Ints
    p_value: float  # corrected for the whole search


def find_overdensities(fitted: FittedPoints) -> list[Overdensity]:
    """Find all candidates, with no component in more than one."""
    mixture, (size, dimension), log_volumes = (
        fitted.mixture,
        fitted.points.shape,
        fitted.log_volumes,
    )
    candidates, unused = [], np.ones(len(mixture), bool)
    for k in np.argsort(-mixture.weights, kind="stable").tolist():
        background = log_volumes > log_volumes[k] + dimension * np.log(SEARCH.min_width_ratio)
        if not unused[k] or mixture.weights[background].sum() < SEARCH.min_background_fraction:
            continue
        # Group component k with the other narrow components that overlap it.
        offsets = (mixture.means - mixture.means[k])[..., None]
        scaled = np.linalg.solve((mixture.covariances + mixture.covariances[k]) / 2, offsets)
        overlaps = (offsets * scaled).sum(axis=(1, 2)) < SEARCH.max_overlap_sigma**2
        group = np.flatnonzero(unused & ~background & overlaps)
        if mixture.weights[group].sum() * size < SEARCH.min_overdensity_members:
            continue
        if (p_value := _compute_p_value(fitted, group, np.flatnonzero(background))) < 1:
            candidates.append(Overdensity(group, float(p_value)))
            unused[group] = False
    return candidates


def _compute_p_value(fitted: FittedPoints, group: Ints, broad: Ints) -> float:
    """Test whether the core of `group` is denser than the background components `broad` allow."""
    mixture, dimension = fitted.mixture, fitted.points.shape[1]
    candidate, background = merge_components(mixture, group), mixture.take(broad)
    # Use axes in which the candidate is isotropic, and the local background widest along the first.
    whiten = np.linalg.inv(np.linalg.cholesky(candidate.covariances[0]))
    responsibilities = background.compute_responsibilities(candidate.means)[0]
    precision = np.tensordot(responsibilities, np.linalg.inv(background.covariances), 1)
    root = np.linalg.inv(whiten)
    variance_ratios, axes = np.linalg.eigh(root.T @ precision @ root)
    # A broader candidate may be a population's mode, with other populations in its shells.
    if np.log(variance_ratios).mean() / 2 > -np.log(SEARCH.min_local_width_ratio):
        return 1.0
    offsets = (fitted.points - candidate.means[0]) @ whiten.T @ axes
    weights = mixture.weights[broad]
    log_background = background.compute_log_density(candidate.means)[0] + np.log(weights.sum())
    distances = compute_squared_distances(mixture, candidate.means)[:, 0]
    is_near = distances < dimension + SEARCH.max_overlap_sigma**2
    if weights @ is_near[broad] < SEARCH.min_background_fraction / 2:  # only a small group's halo
        return 1.0
    # Exclude the members of other modes, which would flatten the profile as a background does.
    is_dense = fitted.log_densities > log_background + np.log(SEARCH.other_mode_ratio)
    counted = (is_near | ~is_dense)[fitted.responsibilities.argmax(axis=1)]
    compact_counts = [int((variance_ratios < x**-2).sum()) for x in SEARCH.compact_width_ratios]
    return min(
        _compute_profile_p_value(fitted, offsets, counted, axis_count, log_background)
        for axis_count in {max(count, min(dimension, 2)) for count in compact_counts}
    )


def _compute_profile_p_value(
    fitted: FittedPoints, offsets: Floats, counted: Bools, axis_count: int, log_background: float
) -> float:
    """Test the radial profile in the first `axis_count` axes, in a slice across the others."""
    from scipy.special import chdtri, ndtr

    size, dimension = fitted.points.shape
    if axis_count < dimension:
        limit = chdtri(dimension - axis_count, 1 - SEARCH.slice_quantile)
        counted = counted & ((offsets[:, axis_count:] ** 2).sum(axis=1) < limit)
    offsets = offsets[counted, :axis_count]
    radii = np.linalg.norm(offsets, axis=1)
    core, edge = np.sqrt(chdtri(axis_count, 1 - np.array(SEARCH.profile_quantiles)))
    core_count = max(np.count_nonzero(radii < core) - dimension - 1, 0)  # so few fit any Gaussian

    p_value, min_members = 1.0, SEARCH.min_shell_members
    for factor, ratio in product(SEARCH.inner_radius_factors, SEARCH.shell_radius_ratios):
        inner = edge * factor
        if len(outer_radii := radii[radii > inner]) <= min_members:
            continue
        middle = max(np.partition(outer_radii, min_members)[min_members], ratio * inner)
        edges = np.array([core, inner, middle, ratio * middle])
        shell = (radii > inner) & (radii <= middle)
        # The background must be present at the centre, and not only around it.
        shell_points = fitted.points[counted][shell][: SEARCH.max_shell_evaluations]
        log_surrounding = np.median(fitted.mixture.compute_log_density(shell_points))
        if log_background < log_surrounding + np.log(SEARCH.min_background_ratio):
            continue
        # A ridge is as dense as its core in some direction, so compare with the fullest sector.
        sectors = np.hstack([offsets[shell], -offsets[shell]]).argmax(axis=1)
        volumes = _predict_counts(edges, np.array([axis_count]))[:, :2] / [1, 2 * axis_count]
        over_sector = _compute_core_excess(
            np.array([core_count, np.bincount(sectors).max()]), volumes
        )
        # On a density gradient, the profile is flattest in the uphill half of each shell.
        uphill = offsets @ offsets[(radii > inner) & (radii < edges[-1])].sum(axis=0) > 0
        if (shell & ~uphill).sum() < SEARCH.min_downhill_ratio * (shell & uphill).sum():
            continue  # the sharp edge of a population, with background on one side only
        cusps = _predict_counts(edges, _EXPONENTS * axis_count)
        over_cusp = max(
            _compute_core_excess(np.r_[core_count, np.histogram(values, edges[1:])[0]], expected)
            for values, expected in ((radii, cusps), (radii[uphill], cusps * [2, 1, 1]))
        )
        # A Poisson fluctuation may lie anywhere, but a population has only one cusp.
        trials = np.array([size * dimension, SEARCH.cusp_trials])
        p_value = min(p_value, (trials * ndtr([-over_sector, -over_cusp])).max())
    return float(p_value)


def _predict_counts(edges: Floats, powers: Floats) -> Floats:
    """Return relative counts in the core and two shells, as (power, 3), for N(<r) ~ r^power."""
    core, inner, middle, outer = (edges[:, None] / edges[-1]) ** powers
    counts = np.column_stack([SEARCH.max_core_ratio * core, middle - inner, outer - middle])
    return np.maximum(counts, 1e-300)


def _compute_core_excess(counts: Ints, expected: Floats) -> float:
    """Compute the sigmas by which the core's count exceeds that of every row of `expected`."""
    from scipy.special import xlogy

    total, shells = counts.sum(), expected[:, 1:] / expected[:, 1:].sum(axis=1, keepdims=True)
    shell_terms, observed = xlogy(counts[1:], shells).sum(axis=1), counts[0] / total
    unconstrained, constrained = (
        (xlogy(counts[0], fraction) + xlogy(total - counts[0], 1 - fraction) + shell_terms).max()
        for fraction in (observed, np.minimum(expected[:, 0] / expected.sum(axis=1), observed))
    )
    return float(np.sqrt(2 * max(unconstrained - constrained, 0)))
