"""A split-and-merge search for mixtures of many Gaussians, whose cost grows slowly with the count.

`search.select_by_bic` tries many initialisations at every size, which suits a few components. Here
each round tries to split every component on its own members, then merges those that BIC does not
support. The result follows rings, spirals and dozens of clusters, but may miss the lowest BIC.
"""

from dataclasses import replace

import numpy as np

from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.initialisers import (
    estimate_moments,
    initialise_from_groups,
    iter_bisections,
)
from popstudy.inference.mixture.model import Mixture, MixtureFit, count_parameters, fit_mixture
from popstudy.inference.mixture.search import rank_fits
from popstudy.popsim.arrays import Floats, Ints

_MAX_SEARCH_POINTS = 10_000  # larger data are subsampled, then get one more round in full
_MAX_SPLIT_CYCLES, _MAX_REFIT_CYCLES = 6, 25
_MIN_FORCED_SPLIT_MEMBERS = 5  # times (dimension + 2)


def fit_split_merge(
    data: StandardisedPoints,
    regions: Ints,
    radii: Floats,
    max_components: int,
    rng: np.random.Generator,
) -> tuple[MixtureFit, Ints]:
    """Fit each of the points' `regions` separately; return the joint fit and components' regions.

    `radii` are the points' nearest-neighbour distances, which indicate overdensities.
    """
    groups = [np.flatnonzero(regions == region) for region in range(regions.max() + 1)]
    fits: list[MixtureFit] = []
    for rows in groups:
        available = max_components - sum(len(fit.mixture) - 1 for fit in fits) - (len(groups) - 1)
        fits.append(_fit_region(data.take(rows), radii[rows], available, rng))
    mixture = _concatenate_mixtures([fit.mixture for fit in fits], [len(rows) for rows in groups])
    converged = all(fit.converged for fit in fits)
    joint = replace(fit_mixture(data, mixture, cycles=0), converged=converged)
    return joint, np.repeat(np.arange(len(fits)), [len(fit.mixture) for fit in fits])


def fit_best_pair(data: StandardisedPoints, rng: np.random.Generator) -> MixtureFit | None:
    """Return the best two adjacent Gaussians, whether or not BIC prefers them to one."""
    initials = iter_bisections(data.points, (0.08, 0.5, 0.92), rng)
    return next(iter(rank_fits(data, initials, tolerance=0.05, cycles=_MAX_REFIT_CYCLES)), None)


def draw_assignments(fit: MixtureFit, rng: np.random.Generator) -> Ints:
    """Draw each point's component from its responsibilities, so that members are unbiased."""
    cumulative = fit.mixture.compute_responsibilities(fit.data.points).cumsum(axis=1)
    return (cumulative[:, :-1] < rng.random((len(cumulative), 1))).sum(axis=1)


def merge_components(mixture: Mixture, components: Ints) -> Mixture:
    """Return the one Gaussian that matches the mean and covariance of these components."""
    subset = mixture.take(components)
    mean = subset.weights @ subset.means
    offsets = subset.means - mean
    covariance = np.tensordot(subset.weights, subset.covariances, 1)
    covariance += (offsets.T * subset.weights) @ offsets
    return Mixture(weights=np.ones(1), means=mean[None], covariances=covariance[None])


def _fit_region(
    data: StandardisedPoints, radii: Floats, max_components: int, rng: np.random.Generator
) -> MixtureFit:
    if data.size <= _MAX_SEARCH_POINTS:
        best = _split_repeatedly(data, radii, max_components, rng)
    else:
        rows = np.sort(rng.choice(data.size, _MAX_SEARCH_POINTS, replace=False))
        initial = _split_repeatedly(data.take(rows), radii[rows], max_components, rng).mixture
        best = _add_rare_components(_refit_coarsely(data, initial), max_components)
    return fit_mixture(data, best.mixture, tolerance=max(1e-3, 1e-5 * data.size))


def _split_repeatedly(
    data: StandardisedPoints, radii: Floats, max_components: int, rng: np.random.Generator
) -> MixtureFit:
    """Split while BIC decreases. When it stops, force one round of splits to leave the optimum."""
    best = _refit_coarsely(data, initialise_from_groups(data.points))
    while len(best.mixture) < max_components:
        assignments = draw_assignments(best, rng)
        splits = [
            _split_component(data.take(rows), radii[rows], rng) if len(rows) > 2 else (None, 0.0)
            for rows in (np.flatnonzero(assignments == k) for k in range(len(best.mixture)))
        ]
        gains = np.array([gain if pair else -np.inf for pair, gain in splits])
        members = best.mixture.weights * data.size
        improving = gains > 0
        forced = (gains > -np.inf) & (members >= _MIN_FORCED_SPLIT_MEMBERS * (data.dimension + 2))
        # A split that gains almost no likelihood has no further structure to reveal.
        forced &= gains > -0.6 * (count_parameters(data.dimension) * np.log(np.maximum(members, 1)))
        for mask in [improving, improving | forced] if (forced & ~improving).any() else [improving]:
            order = np.argsort(-gains)[: min(mask.sum(), max_components - len(best.mixture))]
            order = order[mask[order]]
            if len(order):
                mixtures = [
                    pair if pair and k in order else best.mixture.take(np.array([k]))
                    for k, (pair, _) in enumerate(splits)
                ]
                grown = _merge_pairs(
                    _refit_coarsely(data, _concatenate_mixtures(mixtures, members))
                )
                if grown.corrected_bic < best.corrected_bic - 1:
                    best = grown
                    break
        else:
            break
    return best


def _split_component(
    data: StandardisedPoints, radii: Floats, rng: np.random.Generator
) -> tuple[Mixture | None, float]:
    """Return the best two Gaussians for one component's members, and their decrease in BIC."""
    points = data.points
    single = fit_mixture(data, initialise_from_groups(points), cycles=1)
    log_density = single.mixture.compute_log_density(points)
    initials = list(iter_bisections(points, (0.5,), rng))
    # The worst fitted point may seed a distant group, and the most overdense point a compact one.
    log_excess = -data.dimension * np.log(np.maximum(radii, 1e-300)) - log_density
    for centre, count in ((log_density.argmin(), 1 + data.size // 100), (log_excess.argmax(), 10)):
        if count < data.size / 2:
            order = np.argpartition(data.compute_squared_distances(centre), count)
            initials.append(initialise_from_groups(points[order[:count]], points[order[count:]]))
    core = log_density > np.median(log_density)
    if core.any():
        initials.append(initialise_from_groups(points[core], points))
    fits = rank_fits(data, initials, tolerance=0.05, cycles=_MAX_SPLIT_CYCLES)
    return (fits[0].mixture, single.corrected_bic - fits[0].corrected_bic) if fits else (None, 0.0)


def _refit_coarsely(data: StandardisedPoints, initial: Mixture) -> MixtureFit:
    """Fit to a loose tolerance, dropping the components that become empty."""
    fit = fit_mixture(
        data, initial, tolerance=max(0.05, 1e-4 * data.size), cycles=_MAX_REFIT_CYCLES
    )
    occupied = np.flatnonzero(fit.mixture.weights * data.size > 0.5)
    if len(occupied) in (0, len(initial)):
        return fit
    return _refit_coarsely(data, fit.mixture.take(occupied))


def _merge_pairs(best: MixtureFit) -> MixtureFit:
    """Merge overlapping pairs of components while BIC decreases."""
    data = best.data
    while (count := len(mixture := best.mixture)) > 1:
        responsibilities = mixture.compute_responsibilities(data.points)
        log_density = mixture.compute_log_density(data.points)
        overlaps = responsibilities.T @ responsibilities - np.diag(np.full(count, np.inf))
        losses = {}
        for pair in {tuple(sorted(pair)) for pair in enumerate(overlaps.argmax(axis=1).tolist())}:
            log_merged = merge_components(mixture, np.array(pair)).compute_log_density(data.points)
            ratio = mixture.weights[list(pair)].sum() * np.exp(log_merged - log_density)
            remainder = np.maximum(1 - responsibilities[:, pair].sum(axis=1), 1e-300)
            losses[pair] = -2 * np.log(remainder + ratio).sum()
        penalty, merged = count_parameters(data.dimension) * np.log(data.size), set[int]()
        groups: list[Ints] = []
        for pair in sorted(losses, key=losses.__getitem__):
            # The refit recovers part of the loss, so the first pair has a higher threshold.
            if losses[pair] < (penalty if groups else 2 * penalty) and merged.isdisjoint(pair):
                groups.append(np.array(pair))
                merged.update(pair)
        if not groups:
            break
        groups += [np.array([k]) for k in range(count) if k not in merged]
        components = [merge_components(mixture, group) for group in groups]
        weights = np.array([mixture.weights[group].sum() for group in groups])
        smaller = _refit_coarsely(data, _concatenate_mixtures(components, weights))
        if not smaller.corrected_bic < best.corrected_bic:
            break
        best = smaller
    return best


def _add_rare_components(best: MixtureFit, max_components: int) -> MixtureFit:
    """Add Gaussians at the worst fitted points, for groups too rare to appear in a subsample."""
    data = best.data
    while len(best.mixture) < max_components:
        centre = best.mixture.compute_log_density(data.points).argmin()
        nearest = data.points[np.argpartition(data.compute_squared_distances(centre), 5)[:5]]
        initial = best.mixture.add_component(5 / data.size, *estimate_moments(nearest))
        grown = _refit_coarsely(data, initial)
        if len(grown.mixture) <= len(best.mixture) or not grown.corrected_bic < best.corrected_bic:
            break
        best = grown
    return best


def _concatenate_mixtures(mixtures: list[Mixture], sizes: Floats | list[int]) -> Mixture:
    pairs = zip(mixtures, sizes, strict=True)
    weights = np.concatenate([mixture.weights * size for mixture, size in pairs])
    return Mixture(
        weights=weights / weights.sum(),
        means=np.concatenate([mixture.means for mixture in mixtures]),
        covariances=np.concatenate([mixture.covariances for mixture in mixtures]),
    )
