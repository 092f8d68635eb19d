"""Assign objects to populations: the regions between valleys, followed by the overdensities.

A Gaussian population stays intact, with its tail beyond the valley, so that its fraction is
unbiased. The members of any other component go to the region in which they lie.
"""

from dataclasses import dataclass, replace

import numpy as np

from popstudy.clustering.modes.parameters import SEARCH
from popstudy.clustering.modes.search import ModeSearchResult, ModeTreeEdge, get_dominant_components
from popstudy.clustering.modes.tubes import FittedPoints, compute_squared_distances
from popstudy.clustering.result import UNASSIGNED, Kind
from popstudy.popsim.arrays import Bools, Floats, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class PopulationAssignment:
    """The populations at one significance level."""

    kinds: tuple[Kind, ...]
    population_regions: Ints  # (population,): the region that each one is, or lies in
    component_populations: Ints  # (component,): UNASSIGNED for one that is divided by region
    point_regions: Ints  # (point,): UNASSIGNED for an outlier
    by_region: Bools  # (point, component): whether the region overrides the component's population

    def adjust_for_refit(self, rows: Ints, before: Floats, after: Floats) -> PopulationAssignment:
        """Divide the components by region, if a refit changed the responsibilities too much."""
        old, new = (self.compute_membership(rows, x).argmax(axis=1) for x in (before, after))
        if np.mean(old != new) <= SEARCH.max_reassigned_fraction:
            return self
        populations = self.component_populations
        is_overdensity = self.population_regions[populations] != populations
        return replace(
            self, component_populations=np.where(is_overdensity, populations, UNASSIGNED)
        )

    def get_populations(self, rows: Ints) -> Ints:
        """Return each point's population given each component, as (row, component)."""
        regions, populations = self.point_regions[rows, None], self.component_populations
        by_region = self.by_region[rows] | (populations == UNASSIGNED) | (regions == UNASSIGNED)
        return np.where(by_region, regions, populations)

    def compute_membership(self, rows: Ints, responsibilities: Floats) -> Floats:
        """Sum (row, component) responsibilities to (row, population) probabilities."""
        populations = self.get_populations(rows)
        sums = [
            responsibilities.sum(axis=1, where=populations == k) for k in range(len(self.kinds))
        ]
        return np.minimum(np.column_stack(sums), 1.0)


def assign_populations(search: ModeSearchResult, significance: float) -> PopulationAssignment:
    """Cut the edges, and extract the overdensities, whose p-values are at most `significance`."""
    fitted, responsibilities = search.fitted, search.fitted.responsibilities
    component_regions = _label_components(search, significance)
    regions, crosses_mode = np.zeros(len(fitted.points), int), np.zeros(len(fitted.points), bool)
    if cuts := [edge for edge in search.edges if edge.p_value <= significance]:
        regions, crosses_mode = _label_points(search, component_regions, cuts)
    region_count = int(component_regions.max()) + 1
    counts = np.array([responsibilities[regions == k].sum(axis=0) for k in range(region_count)])

    populations, population_regions = counts.argmax(axis=0), list(range(region_count))
    kinds: list[Kind] = ["separate"] * region_count
    for overdensity in search.overdensities:
        if overdensity.p_value <= min(significance, search.significance):
            population_regions.append(int(counts[:, overdensity.components].sum(axis=1).argmax()))
            kinds[population_regions[-1]] = "background"
            populations[overdensity.components] = len(kinds)
            kinds.append("clump")
    is_overdensity = populations >= region_count

    sizes = fitted.mixture.weights * len(fitted.points)
    is_largest = sizes == [sizes[populations == population].max() for population in populations]
    regions[_find_outliers(fitted, is_largest | is_overdensity)] = UNASSIGNED
    intact = _find_intact_components(fitted, counts, crosses_mode, is_largest, is_overdensity)
    crosses_void = search.parts[:, None] != search.parts[responsibilities.argmax(axis=0)]
    return PopulationAssignment(
        kinds=tuple(kinds),
        population_regions=np.array(population_regions),
        component_populations=np.where(intact | is_overdensity, populations, UNASSIGNED),
        point_regions=regions,
        by_region=(crosses_mode[:, None] | crosses_void) & ~is_overdensity,
    )


def _find_intact_components(
    fitted: FittedPoints,
    counts: Floats,
    crosses_mode: Bools,
    is_largest: Bools,
    is_overdensity: Bools,
) -> Bools:
    """Flag the components that keep their tails. `counts` is the (region, component) members."""
    sizes = fitted.mixture.weights * len(fitted.points)
    # An intact component lies mostly in one region, and does not extend past another mode.
    crossing = fitted.responsibilities[crosses_mode].sum(axis=0)
    intact = is_largest & (crossing <= np.maximum(SEARCH.max_crossing_fraction * sizes, 0.5))
    intact &= counts.max(axis=0) >= SEARCH.min_home_fraction * counts.sum(axis=0)
    # A tail can be distinguished from the population that it overlaps only if that is Gaussian too.
    totals = counts @ ~is_overdensity
    is_gaussian = counts @ (intact & ~is_overdensity) >= SEARCH.min_gaussian_fraction * totals
    return intact & (counts[~is_gaussian].sum(axis=0) < 0.5)


def _label_components(search: ModeSearchResult, significance: float) -> Ints:
    """Return each dominant component's region after the cuts, and UNASSIGNED for the others."""
    labels = np.arange(len(search.background.mixture))
    for edge in search.edges:
        if edge.p_value > significance:  # the labels set the order of later random draws
            first, second = edge.saddle.components
            labels[labels == labels[second]] = labels[first]
    regions, dominant = np.full(len(labels), UNASSIGNED), get_dominant_components(search.background)
    regions[dominant] = np.unique(labels[dominant], return_inverse=True)[1]
    return regions


def _label_points(
    search: ModeSearchResult, component_regions: Ints, cuts: list[ModeTreeEdge]
) -> tuple[Ints, Bools]:
    """Return each point's region, and whether another mode lies between it and its component.

    Points near the mean of a dominant component seed its region, unless a valley intervenes. The
    other points join a seed by a watershed.
    """
    background, rows = search.background, search.background_rows
    parts = search.parts[rows]
    same_part = parts[:, None] == parts[background.responsibilities.argmax(axis=0)]
    components = (background.responsibilities * same_part).argmax(axis=1)
    labels, crosses_mode = component_regions[components], np.zeros(len(search.parts), bool)
    is_seed = _select_seeds(background, component_regions, components, cuts)
    for edge in cuts:
        for side, (test, tube) in enumerate(edge.sides):
            end, start = edge.saddle.components[side], edge.saddle.components[1 - side]
            valley = max(test.valley, -edge.sides[1 - side][0].valley)
            from_start = tube.inside & (labels == component_regions[start]) & (test.sigmas > 0)
            if background.points.shape[1] > 1:  # a curved population may wrap around its neighbour
                from_start &= (components == start) & same_part[:, end]
            beyond_peak = from_start & (tube.positions > test.peak)
            crosses_mode[rows[beyond_peak]] = True
            is_seed &= ~beyond_peak
            labels[from_start & (tube.positions > valley)] = component_regions[end]
    regions = np.full(len(search.parts), UNASSIGNED)
    regions[rows[is_seed]] = labels[is_seed]
    return np.maximum(propagate_regions(search.fitted, regions), 0), crosses_mode


def _select_seeds(
    fitted: FittedPoints, regions: Ints, components: Ints, cuts: list[ModeTreeEdge]
) -> Bools:
    """Flag the points whose region follows from their `components`, whose `regions` are given."""
    from scipy.special import chdtri

    mixture, (size, dimension) = fitted.mixture, fitted.points.shape
    # Exclude components barely denser than a saddle, which belong to both sides of its valley.
    is_prominent, dominant = regions >= 0, np.flatnonzero(regions >= 0)
    for edge in cuts:
        for side in (regions == regions[end] for end in edge.saddle.components):
            rises = fitted.log_densities[side] - edge.saddle.log_density
            threshold = min(SEARCH.min_seed_prominence, rises.max() / 2, rises.max())
            is_prominent[side] &= rises >= threshold
    distances = compute_squared_distances(mixture, fitted.points)[components, np.arange(size)]
    is_seed = is_prominent[components] & (distances < chdtri(dimension, 1 - SEARCH.seed_quantile))
    # Exclude points whose segment to their component's mean passes through another region.
    rows = np.flatnonzero(is_seed)
    for fraction in SEARCH.segment_fractions:
        probes = fitted.points[rows] + fraction * (
            mixture.means[components[rows]] - fitted.points[rows]
        )
        likeliest = dominant[mixture.take(dominant).compute_responsibilities(probes).argmax(axis=1)]
        is_seed[rows] &= regions[likeliest] == regions[components[rows]]
    return is_seed


def propagate_regions(fitted: FittedPoints, regions: Ints) -> Ints:
    """Give each point of region -1 the region that it reaches by the densest path.

    Paths step between near neighbours, and are ranked by their minimum density, so a point does not
    cross a valley to join a nearer region. A disconnected point follows the nearest labelled one.
    """
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    points, size = fitted.points, len(regions)
    unlabelled, seeds = np.flatnonzero(regions < 0), np.flatnonzero(regions >= 0)
    if len(unlabelled) in (0, size):
        return regions
    count = min(SEARCH.watershed_neighbours + 1, size)
    sources = unlabelled.repeat(count)
    targets = KDTree(points).query(points[unlabelled], count)[1].ravel()
    # Costs are ranks by decreasing density. Of the steps up from a point, the steepest is cheapest.
    ranks = np.argsort(np.argsort(-fitted.mixture.compute_log_density(points)))[[sources, targets]]
    costs = 2 + ranks.max(axis=0) + ranks.min(axis=0) / size
    # With all seeds joined to one root, the minimum spanning tree joins each point to one seed.
    edges = np.r_[sources, seeds], np.r_[targets, np.full(len(seeds), size)]
    graph = coo_array((np.r_[costs, np.ones(len(seeds))], edges), shape=(size + 1, size + 1))
    basins = csgraph.connected_components(csgraph.minimum_spanning_tree(graph)[:size, :size])[1]
    basin_regions = np.full(size, -1)
    basin_regions[basins[seeds]] = regions[seeds]
    regions = basin_regions[basins]
    if (isolated := regions < 0).any():
        regions[isolated] = regions[~isolated][KDTree(points[~isolated]).query(points[isolated])[1]]
    return regions


def _find_outliers(fitted: FittedPoints, reliable: Bools) -> Bools:
    """Flag the points far from every component that is `reliable`, or has enough members."""
    from scipy.special import chdtri

    weights, (size, dimension) = fitted.mixture.weights, fitted.points.shape
    dominant = np.isin(np.arange(len(weights)), get_dominant_components(fitted))
    reliable = reliable | (dominant & (weights * size >= SEARCH.min_reliable_members))
    reliable |= weights >= max(SEARCH.min_reliable_fraction, SEARCH.min_members / size)
    if weights[dominant & ~reliable].sum() >= SEARCH.min_reliable_fraction:  # as on a thin curve
        reliable |= dominant
    mixture = fitted.mixture.take(np.flatnonzero(reliable))
    threshold = chdtri(dimension, SEARCH.outlier_significance / size)
    return compute_squared_distances(mixture, fitted.points).min(axis=0) > threshold
