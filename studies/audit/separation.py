"""Assess each audited cluster from the points alone: gaps, overlapping components and ties."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from popstudy.clustering.modes.evidence import Evidence, compute_evidence
from popstudy.clustering.modes.gap_test import Gaps, gap_test
from popstudy.clustering.result import UNASSIGNED, Clustering
from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.fit.evidence import MAX_SUGGESTIVE_P_VALUE
from popstudy.validation.comparison.matching import (
    RECOVERED_JACCARD,
    compute_best_jaccard,
    compute_contingency_table,
)

SIGNIFICANCE = 0.05
POSTERIOR_DRAWS = 9
MIN_MEMBERS_BEYOND_VALLEY = 5  # for a cluster to span the valley
MIN_TIED_MEMBERS = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class GapTestResult:
    """The gap test's result for a catalogue and its labels."""

    p_values: Floats  # (cluster,)
    gaps: Gaps  # the reported populations
    point_gaps: Gaps  # those of the point estimates; posterior samples may support fewer


@dataclass(frozen=True, kw_only=True)
class ClusterSeparation:
    """The relation of one cluster to the populations that the gap test finds.

    Attributes
    ----------
    p_value
        The p-value of the gap between the cluster and the other objects.
    kind
        "separate", "clump" or "background" if it is an entire population, and otherwise None.
    population
        The population with most of its members, numbered from 1 by size; None if most are outliers.
    member_count, nonmember_count
        The numbers of that population's objects that are, and are not, in the cluster.
    is_only_cluster
        Whether there is no other cluster.
    spans_valley, cuts_valley
        Whether it has many members on each side of a valley, and whether it also contradicts the
        valley, by splitting a population or by being the only cluster.
    tied_coordinates, is_point_mass
        The coordinates in which most members have one value, and whether those are all coordinates.
    component_p_value
        The p-value of two overlapping components, if it is suggestive and the cluster is one.
    """

    p_value: float
    kind: str | None
    population: int | None
    member_count: int
    nonmember_count: int
    is_only_cluster: bool
    spans_valley: bool
    cuts_valley: bool
    tied_coordinates: tuple[str, ...]
    is_point_mass: bool
    component_p_value: float | None

    @property
    def is_population(self) -> bool:
        """Whether the cluster is an entire population, which may contain undetected groups."""
        return self.is_only_cluster or self.p_value <= SIGNIFICANCE


def run_gap_tests(catalogue: Catalogue, clustering: Clustering, seed: int) -> GapTestResult:
    """Test the point estimates and, if there are any, the posterior samples.

    Point estimates are independent draws from one distribution, so the test is valid for them. But
    the estimates of poorly measured objects concentrate at the prior's mean, which can create a gap
    that the population lacks. So the test is repeated on catalogues of one sample per object,
    and the p-value is the larger of the estimates' and the median of those. Increasing a valid
    p-value keeps it valid.
    """
    rng, labels = np.random.default_rng(seed), clustering.labels
    point_gaps = gap_test(catalogue, labels, rng, significance=SIGNIFICANCE, found=clustering)
    gaps, label_p_values = point_gaps, point_gaps.p_values
    if (samples := catalogue.samples) is not None:
        rows = [samples.offsets[:-1] + rng.integers(samples.counts) for _ in range(POSTERIOR_DRAWS)]
        tests = [gap_test(samples.values[r], labels, rng, significance=SIGNIFICANCE) for r in rows]
        label_p_values = np.maximum(label_p_values, np.median([t.p_values for t in tests], axis=0))
        median_test = sorted(tests, key=lambda test: test.n_separated)[POSTERIOR_DRAWS // 2]
        gaps = min(point_gaps, median_test, key=lambda test: test.n_separated)
    p_values = np.ones(clustering.n_clusters)  # a cluster with no members has no gap
    p_values[np.unique(labels[labels != UNASSIGNED])] = label_p_values
    return GapTestResult(p_values=p_values, gaps=gaps, point_gaps=point_gaps)


def assess_clusters(
    catalogue: Catalogue, labels: Ints, tests: GapTestResult, evidence: Evidence, seed: int
) -> list[ClusterSeparation]:
    """Relate each cluster to the populations. `evidence` is that of the full catalogue."""
    gaps, is_only_cluster = tests.gaps, len(tests.p_values) == 1
    shape = len(tests.p_values), gaps.n_separated
    contingency = compute_contingency_table(labels, gaps.populations, shape)
    totals = contingency.sum(axis=0)  # the outliers first, then each population
    ranks = np.argsort(np.argsort(-totals[1:], kind="stable"))

    @cache
    def fit_components(population: int) -> tuple[float, Ints]:
        """Return the p-value of two components in `population`, and each object's component."""
        if gaps.n_separated == 1:
            return evidence.mixture_p_value, evidence.labels
        rng, rows = np.random.default_rng(seed), np.flatnonzero(gaps.populations == population)
        subset, components = catalogue.take(rows), np.full(len(catalogue), UNASSIGNED)
        subset_evidence = compute_evidence(subset.points, gap_test(subset, None, rng), rng, 0.9)
        components[rows] = subset_evidence.labels
        return subset_evidence.mixture_p_value, components

    def assess_cluster(index: int) -> ClusterSeparation:
        members, p_value = labels == index, float(tests.p_values[index])
        column = int(contingency[index + 1].argmax())
        population, member_count = column - 1, int(contingency[index + 1, column])
        has_population = population != UNASSIGNED
        is_population = is_only_cluster or p_value <= SIGNIFICANCE
        spans_valley, cuts_valley = _check_valleys(members, gaps.regions, is_only_cluster)
        component_p_value = None
        if has_population and not is_population and not spans_valley:
            mixture_p_value, components = fit_components(population)
            table = compute_contingency_table(1 * members, components, (2, components.max() + 1))
            is_component = compute_best_jaccard(table)[1] >= RECOVERED_JACCARD
            if is_component and mixture_p_value <= MAX_SUGGESTIVE_P_VALUE:
                component_p_value = mixture_p_value
        is_tied = _flag_tied_coordinates(catalogue.points, members)
        return ClusterSeparation(
            p_value=p_value,
            kind=gaps.kinds[population] if is_population and has_population else None,
            population=int(ranks[population]) + 1 if has_population else None,
            member_count=member_count,
            nonmember_count=int((totals[column] if has_population else len(labels)) - member_count),
            is_only_cluster=is_only_cluster,
            spans_valley=spans_valley,
            cuts_valley=cuts_valley,
            tied_coordinates=tuple(np.array(catalogue.coordinates)[is_tied].tolist()),
            is_point_mass=bool(is_tied.all()),
            component_p_value=component_p_value,
        )

    return [assess_cluster(index) for index in range(len(tests.p_values))]


def _check_valleys(members: Bools, regions: Ints, is_only_cluster: bool) -> tuple[bool, bool]:
    """Return a cluster's `spans_valley` and `cuts_valley`.

    A true class may consist of several populations, so spanning a valley is evidence against a
    cluster only if it also splits one of them, or if it is the only cluster.
    """
    totals = np.bincount(regions[regions != UNASSIGNED], minlength=1)
    counts = np.bincount(regions[members & (regions != UNASSIGNED)], minlength=len(totals))
    beyond_count, quarter = counts.sum() - counts.max(), counts.sum() / 4
    spans = beyond_count >= MIN_MEMBERS_BEYOND_VALLEY and (
        is_only_cluster or beyond_count > quarter
    )
    split_count = counts[counts < RECOVERED_JACCARD * totals].sum()
    return bool(spans), bool(spans and (is_only_cluster or split_count > quarter))


def _flag_tied_coordinates(points: Floats, members: Bools) -> Bools:
    """Flag each coordinate in which most members have one value that most other objects lack."""
    is_tied = np.zeros(points.shape[1], dtype=bool)
    if members.sum() >= MIN_TIED_MEMBERS and not members.all():
        for axis, values in enumerate(points.T):
            distinct, counts = np.unique(values[members], return_counts=True)
            at_mode = values == distinct[counts.argmax()]
            is_tied[axis] = at_mode[members].mean() >= 0.75 and at_mode[~members].mean() < 0.5
    return is_tied
