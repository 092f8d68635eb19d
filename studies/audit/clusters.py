"""The steps of an audit of clusters.

`separation` tests the points for gaps, `resampling` reruns the method, `detection_limit` measures
the gap test's sensitivity, and `verdicts` classifies each cluster.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from popstudy.clustering.modes.evidence import compute_evidence
from popstudy.studies.audit.detection_limit import (
    MAX_ROUNDS,
    Case,
    count_round_trials,
    estimate_detection_limits,
    make_case,
)
from popstudy.studies.audit.resampling import count_max_fits, run_resampling
from popstudy.studies.audit.result import Audit, describe_gaps
from popstudy.studies.audit.separation import ClusterSeparation, assess_clusters, run_gap_tests
from popstudy.studies.audit.subject import LEVEL, AuditedClusters
from popstudy.studies.audit.verdicts import ClusterAuditResult
from popstudy.studies.fit.evidence import summarise_evidence
from popstudy.studies.runner import progress
from popstudy.studies.runner.execute import Workspace

DEFAULT_REPLICATES = 100
REDUCED_REPLICATES = 20  # for posterior samples, or for more than LARGE_CATALOGUE_SIZE objects
LARGE_CATALOGUE_SIZE = 30_000
SUBGROUP_FRACTIONS = (0.5, 0.1)  # of a population, for the detection limits of groups within it


def audit_clusters(
    subject: AuditedClusters,
    replicates: int | None,
    seed: int,
    inputs: Mapping[str, Any],
    workspace: Workspace,
) -> Audit:
    """Measure and classify each cluster. The gap test's result is printed before the reruns."""
    catalogue, clustering = subject.catalogue, subject.clustering
    is_expensive = catalogue.samples is not None or len(catalogue) > LARGE_CATALOGUE_SIZE
    replicates = replicates or (REDUCED_REPLICATES if is_expensive else DEFAULT_REPLICATES)
    with progress.track_activity("testing for gaps"):
        tests = run_gap_tests(catalogue, clustering, seed)
        progress.print_status(f"{describe_gaps(tests.gaps)} Now rerunning {subject.method.name}.")
        rng = np.random.default_rng(seed)
        evidence = compute_evidence(catalogue.points, tests.point_gaps, rng, LEVEL)
        separations = assess_clusters(catalogue, clustering.labels, tests, evidence, seed)

    cases = [_list_cases(separation) for separation in separations]
    distinct_cases = dict.fromkeys(case for cluster_cases in cases for case in cluster_cases)
    undecided = subject.reproduced & [not (s.is_population or s.cuts_valley) for s in separations]
    max_fits = count_max_fits(catalogue, replicates)
    max_fits += len(distinct_cases) * MAX_ROUNDS * count_round_trials(replicates)
    with progress.track_fits("Audit", max_fits) as advance:
        reruns = run_resampling(subject, undecided, replicates, seed, workspace, advance)
        dimensions = len(catalogue.coordinates)
        limits = estimate_detection_limits(distinct_cases, dimensions, replicates, seed, workspace)

    intervals = clustering.interval(LEVEL)
    clusters = tuple(
        ClusterAuditResult(
            name=name,
            members=int((clustering.labels == index).sum()),
            fraction=float(clustering.fractions[index]),
            interval=None if intervals is None else tuple(intervals[index].tolist()),
            separation=separations[index],
            reproduced=bool(subject.reproduced[index]),
            stability={kind: scores[index] for kind, scores in reruns.stability.items()},
            recovery=reruns.recovery[index],
            coverage=reruns.coverage[index] if reruns.coverage else None,
            limits=tuple(limits[case] for case in cases[index] if case in limits),
        )
        for index, name in enumerate(subject.names)
    )
    return Audit(
        subject=subject,
        gaps=tests.gaps,
        evidence=summarise_evidence(evidence, tests.point_gaps, catalogue),
        clusters=clusters,
        replicates=replicates,
        mocks=reruns.mock_count,
        seed=seed,
        inputs=inputs,
        failures=reruns.failures,
    )


def _list_cases(separation: ClusterSeparation) -> list[Case]:
    """List the pairs of groups whose detection limits show what the gap test could have missed."""
    members, nonmembers = separation.member_count, separation.nonmember_count
    if separation.is_population:
        return [make_case(members, f * members) for f in SUBGROUP_FRACTIONS if members]
    if separation.spans_valley:
        return []
    return [make_case(max(members + nonmembers, 2), max(min(members, nonmembers), 1))]
