"""Find voids of any shape in the nearest-neighbour graph, without a mixture.

Mutual nearest neighbours form connected fragments. Two fragments a distance g apart are separated
by a void if each has many points in the band from g to about 2 g from the other: a void as dense
as those bands would contain as many.
"""

from dataclasses import dataclass

import numpy as np

from popstudy.clustering.modes.parameters import SEARCH
from popstudy.popsim.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class NeighbourGraphPartition:
    """The parts into which significant voids divide some points."""

    parts: Ints  # (point,)
    p_values: Floats  # (part, part): of the void between two parts
    radii: Floats  # (point,): the distance to the tenth neighbour, which measures local density


def partition_by_voids(points: Floats, rng: np.random.Generator) -> NeighbourGraphPartition:
    """Partition standardised `points` at the significant voids."""
    from scipy.spatial import KDTree

    if len(points) > SEARCH.max_graph_points:
        sample = points[rng.choice(len(points), SEARCH.max_graph_points, replace=False)]
        result, rows = partition_by_voids(sample, rng), KDTree(sample).query(points)[1]
        return NeighbourGraphPartition(result.parts[rows], result.p_values, result.radii[rows])
    ranks = list(range(1, min(SEARCH.neighbours + 1, len(points)) + 1))  # rank 1 is the point
    radii, nearest = KDTree(points).query(points, ranks)
    is_small = len(points) <= SEARCH.max_small_graph_points and points.shape[1] > 1
    fragments = _label_fragments(nearest, is_small=is_small)
    if fragments.max() <= 0:
        return NeighbourGraphPartition(np.zeros(len(points), int), np.ones((1, 1)), radii[:, -1])
    is_core = fragments >= 0
    core_distances, nearest_core = KDTree(points[is_core]).query(points)
    fragments = fragments[is_core][nearest_core]
    trees = [KDTree(points[fragments == fragment]) for fragment in range(fragments.max() + 1)]
    distances = np.array([tree.query(points)[0] for tree in trees])
    fragment_parts, p_values = _merge_fragments(fragments, distances, radii[:, 2], points.shape[1])
    parts = fragment_parts[fragments]
    for part in range(len(p_values)):
        radius = np.sqrt(points[is_core & (parts == part)].var(axis=0).sum())
        void_width = distances[fragment_parts != part][:, parts == part].min(initial=np.inf)
        is_outlier = core_distances > max(SEARCH.max_part_radii * radius, void_width)
        parts[(parts == part) & is_outlier] = len(p_values)
    if parts.max() == len(p_values):  # outliers get a part of their own, to keep the others' shapes
        p_values = np.pad(p_values, (0, 1), constant_values=1.0)
    return NeighbourGraphPartition(parts, p_values, radii[:, -1])


def _label_fragments(nearest: Ints, *, is_small: bool) -> Ints:
    """Label the connected components of the mutual-neighbour graph, with -1 for the smallest."""
    from scipy.sparse import csgraph, csr_array

    nearest = nearest[:, : SEARCH.small_graph_neighbours + 1] if is_small else nearest
    size, count = nearest.shape
    starts = np.arange(size + 1) * count
    edges = csr_array((np.ones(size * count), nearest.ravel(), starts), (size, size))
    mutual = edges.multiply(edges.T)
    if is_small:  # an isolated edge may bridge a void
        mutual = mutual.multiply(edges @ edges.T >= 2 + SEARCH.min_shared_neighbours)
    fragments = csgraph.connected_components(mutual, directed=False)[1]
    sizes = np.bincount(fragments)
    large = sizes >= SEARCH.min_fragment_size
    large[np.argsort(-sizes, kind="stable")[SEARCH.max_fragments :]] = False
    return np.where(large, large.cumsum() - 1, -1)[fragments]


def _merge_fragments(
    fragments: Ints, distances: Floats, spacings: Floats, dimension: int
) -> tuple[Ints, Floats]:
    """Merge fragments by single linkage. Return each fragment's part, and the parts' p-values."""
    count = len(distances)
    widths = np.array([distances[:, fragments == index].min(axis=1) for index in range(count)])
    linked, parts, p_values = np.arange(count), np.arange(count), np.ones((count, count))
    for first, second in zip(*np.divmod(np.argsort(widths, axis=None), count), strict=True):
        if linked[first] == linked[second]:
            continue
        sides = [np.flatnonzero(linked == linked[end]) for end in (first, second)]
        linked[sides[1]] = linked[first]
        width = max(widths[first, second], 1e-100)
        side_distances = [distances[side].min(axis=0) / width for side in sides]
        p_value = _compute_void_p_value(side_distances, spacings / width, dimension)
        p_values[np.ix_(*sides)] = p_values.T[np.ix_(*sides)] = p_value
        if p_value > SEARCH.void_significance:  # the labels set the order of later random draws
            parts[parts == parts[second]] = parts[first]
    parts = np.unique(parts, return_inverse=True)[1]
    # The p-value between two parts is the largest between their fragments.
    part_p_values = np.zeros((parts.max() + 1,) * 2)
    np.maximum.at(part_p_values, (parts[:, None], parts), p_values)
    return parts, part_p_values


def _compute_void_p_value(distances: list[Floats], spacings: Floats, dimension: int) -> float:
    """Compute the global p-value. `distances` to each side, and `spacings`, are in void widths."""
    tails, band_edges = [], np.array(SEARCH.band_edges)
    for to_side, to_opposite in (distances, distances[::-1]):
        bands = (to_side == 0) & (to_opposite < band_edges[:, None])
        # Discount the clearance that a winding path finds among uniformly distributed points.
        void = max(1 - (SEARCH.random_clearance * np.median(spacings[bands[-1]])) ** 2, 0.0)
        volumes = band_edges ** max(dimension / 2, 1) - 1
        counts = bands.sum(axis=1) - 1  # the nearest point defines the width
        tails.append(((volumes / (volumes + void)) ** counts).min())
    # A random void between equal densities may lie anywhere; one at a step has fewer locations.
    trials = SEARCH.void_trials_per_point
    p_value = max(trials * np.sqrt(np.prod(tails)), max(tails) / trials)
    return min(float(p_value) * (len(spacings) + SEARCH.void_trials_offset), 1.0)
