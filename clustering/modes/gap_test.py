"""Test whether valleys or overdensities separate given clusters.

The populations are found from the points alone, and the labels are only compared with them. The
test is therefore valid for labels chosen from the same points.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from popstudy.clustering.modes.assignment import assign_populations
from popstudy.clustering.modes.clusters import ModeClustering
from popstudy.clustering.modes.search import DEFAULT_MAX_COMPONENTS, ModeSearchResult, search_modes
from popstudy.clustering.result import UNASSIGNED, Clustering, Kind
from popstudy.inference.estimates import Estimates
from popstudy.inference.mixture.em import MAX_COMPONENTS
from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError

_MIN_JACCARD = 0.75
_OVERDENSITY_SIGNIFICANCE = 0.05  # at which `run_gap_test` removes one before it tests valleys


@dataclass(frozen=True, kw_only=True, eq=False)
class Gaps:
    """The populations among some points, and how the given clusters match them.

    Attributes
    ----------
    p_values : ndarray of shape (cluster,)
        For the null hypothesis that no valley or overdensity separates the cluster.
    groups : ndarray of shape (cluster,)
        The population that holds most of each cluster, or -1 if most of it is outliers.
    populations : ndarray of shape (object,)
        Each object's population, largest first; -1 for an outlier.
    kinds : tuple of {"separate", "clump", "background"}
        The kind of each population. A "clump" is an overdensity on a "background".
    regions : ndarray of shape (object,)
        As `populations`, but with each overdensity merged into its background.
    gap_p_value, clump_p_value : float
        The p-values of the most significant valley and overdensity.
    n_components : int
        The number of Gaussians that the search used.
    notes : tuple of str
        Messages for the user.
    landscape : ModeSearchResult
        The internal state of the search.
    """

    p_values: Floats
    groups: Ints
    populations: Ints
    kinds: tuple[Kind, ...]
    regions: Ints
    gap_p_value: float
    clump_p_value: float
    n_components: int
    notes: tuple[str, ...]
    landscape: ModeSearchResult

    @property
    def n_separated(self) -> int:
        """The number of populations, including overdensities and backgrounds."""
        return len(self.kinds)

    @property
    def significance(self) -> float:
        """The significance level at which the populations were separated."""
        return self.landscape.significance


def gap_test(
    points: Catalogue | ArrayLike,
    labels: ArrayLike | None,
    rng: np.random.Generator,
    *,
    significance: float = 0.05,
    max_components: int = DEFAULT_MAX_COMPONENTS,
    found: Clustering | None = None,
) -> Gaps:
    """Find populations by the mode search, and test given clusters against them.

    A cluster's p-value is the smallest significance level at which it matches a union of
    populations, and the other clusters match the remainder, both with a Jaccard index of 0.75.
    The p-values are corrected for the whole search, so they control the familywise error rate.

    Parameters
    ----------
    points : Catalogue, or array_like of shape (object, coordinate)
        The objects. Rounded values, limits and duplicate rows create no structure.
    labels : array_like of shape (object,), or None
        The clusters to test, in the sorted order of their labels; -1 is unassigned.
    rng : numpy.random.Generator
    significance : float
        The significance level at which populations are separated.
    max_components : int
        The maximum number of Gaussians.
    found : Clustering, optional
        If `gmm-modes` made it from these points, its search and significance are reused.

    Returns
    -------
    Gaps

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> points = np.r_[rng.normal(0, 1, 300), rng.normal(6, 1, 100)]
    >>> popstudy.gap_test(points, points > 3, rng).n_separated
    2
    """
    if not (0 < significance < 1 and 1 <= max_components <= MAX_COMPONENTS):
        raise InputError(
            f"Expected 0 < significance < 1 and 1 <= max_components <= {MAX_COMPONENTS}, but got "
            f"significance = {significance} and max_components = {max_components}."
        )
    catalogue = points if isinstance(points, Catalogue) else Catalogue(points=np.asarray(points))
    labels = np.full(len(catalogue), UNASSIGNED) if labels is None else labels
    members = Clustering.from_labels(catalogue.points, labels).membership
    search = found.search if isinstance(found, ModeClustering) else None
    if search is None or not np.array_equal(search.catalogue.points, catalogue.points):
        search = search_modes(catalogue, rng, significance, max_components)

    p_values = np.ones(members.shape[1])
    thresholds = {edge.p_value for edge in search.edges if edge.p_value < 1}
    thresholds |= {x.p_value for x in search.overdensities if x.p_value <= search.significance}
    for threshold in sorted(thresholds, reverse=True) if len(p_values) else ():
        counts = _count_by_population(members, _label_objects(search, threshold)[0])
        p_values[_matches_populations(counts[:, 1:])] = threshold
    populations, kinds, regions = _label_objects(search, search.significance)
    return Gaps(
        p_values=p_values,
        groups=_count_by_population(members, populations).argmax(axis=1) - 1,
        populations=populations,
        kinds=kinds,
        regions=regions,
        n_components=len(search.fit.mixture),
        notes=search.notes,
        landscape=search,
        **search.p_values,
    )


def run_gap_test(catalogue: Catalogue, rng: np.random.Generator) -> Estimates:
    """The gap test: is there a valley, or an overdensity on a background, anywhere?

    The p-value `bimodal` is the smaller of the diagnostics `gap_p_value` and `clump_p_value`. It is
    at most 0.05 when `gmm-modes` finds a second cluster.
    """
    search = search_modes(catalogue, rng, _OVERDENSITY_SIGNIFICANCE, DEFAULT_MAX_COMPONENTS)
    p_values = {"bimodal": min(search.p_values.values())}
    return Estimates(p_values=p_values, diagnostics=search.p_values, notes=search.notes)


def _label_objects(search: ModeSearchResult, level: float) -> tuple[Ints, tuple[Kind, ...], Ints]:
    """Return each object's population (largest first), their kinds, and each object's region."""
    assignment, rows = assign_populations(search, level), search.rows
    membership = assignment.compute_membership(rows, search.fitted.responsibilities[rows])
    totals = membership.sum(axis=0)
    order = np.argsort(-totals, kind="stable")
    ranks, order = np.argsort(order), order[: np.count_nonzero(totals > 0)]
    labels = np.where(membership.any(axis=1), membership[:, order].argmax(axis=1), UNASSIGNED)
    regions = np.append(ranks[assignment.population_regions[order]], UNASSIGNED)
    return labels, tuple(assignment.kinds[population] for population in order), regions[labels]


def _count_by_population(members: Floats, populations: Ints) -> Floats:
    """Count each cluster's outliers and members of each population: (cluster, 1 + population)."""
    return members.T @ (populations[:, None] == np.arange(UNASSIGNED, populations.max() + 1))


def _matches_populations(counts: Floats) -> Bools:
    """Return whether each cluster matches a union of some, but not all, populations."""
    totals = counts.sum(axis=0)
    is_majority = counts > totals / 2
    intersections = (counts * is_majority).sum(axis=1)
    unions = counts.sum(axis=1) + is_majority @ totals - intersections
    matches = intersections >= _MIN_JACCARD * unions
    matches &= totals.sum() - unions >= _MIN_JACCARD * (totals.sum() - intersections)  # complements
    return matches & is_majority.any(axis=1) & ~is_majority.all(axis=1)
