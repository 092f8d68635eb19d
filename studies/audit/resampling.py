"""Rerun the method on perturbed catalogues and on mocks, and score the audited clusters.

Each series of reruns is evaluated after 10, 20, 40, ... trials, and stops once it is conclusive.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from popstudy.clustering.result import UNASSIGNED, make_cluster_names
from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.error_resampling import has_uncertainties
from popstudy.popsim.truth import Truth
from popstudy.studies.audit.sources import perturb_by_errors
from popstudy.studies.audit.stability import DROP_FRACTIONS, Coverage, MonteCarloMean, Stability
from popstudy.studies.audit.subject import LEVEL, AuditedClusters
from popstudy.studies.design.spec import load_study
from popstudy.studies.fit.mocks import MockGenerator
from popstudy.studies.plugins.plugin import Method
from popstudy.studies.runner.execute import Workspace
from popstudy.studies.runner.progress import ProgressCallback
from popstudy.studies.storage.dataset import count_failures
from popstudy.validation.comparison.matching import RECOVERED_JACCARD

FIRST_CHECKPOINT = 10
REPORTING_REPLICATES = 20  # enough for a series on which no verdict depends


@dataclass(frozen=True, kw_only=True, eq=False)
class ResamplingResult:
    """The scores of the reruns. Each list has one entry per audited cluster."""

    stability: Mapping[str, list[Stability]]  # by perturbation
    recovery: list[MonteCarloMean]  # in mocks, where a failed fit counts as a miss
    coverage: list[Coverage] | None  # None if the method gives no intervals
    mock_count: int
    failures: Counter[str]


def count_max_fits(catalogue: Catalogue, replicates: int) -> int:
    """Count the fits that `run_resampling` makes if no series stops early."""
    return 1 + replicates * (len(DROP_FRACTIONS) + has_uncertainties(catalogue) + 1)


def run_resampling(
    subject: AuditedClusters,
    undecided: Bools,
    replicates: int,
    seed: int,
    workspace: Workspace,
    advance: ProgressCallback,
) -> ResamplingResult:
    """Run each series up to `replicates` times.

    `undecided` flags the clusters whose verdicts depend on their stability.
    """
    cluster_count = subject.clustering.n_clusters
    catalogue, quick_method = _attach_truth(subject), subject.method.with_point_estimates_only()

    def run_series(name: str, source: Any, method: Method, count: int, **sweep: Any) -> xr.Dataset:
        tables = {"name": name, "catalogue": {"source": source}, "method": [method.to_table()]}
        study = load_study(tables, sweep=sweep, seed=seed, replicates=count, level=LEVEL)
        return workspace.run(study, name.lower()).squeeze("method_name")

    def is_conclusive(trials: xr.Dataset) -> bool:
        required = undecided | (trials.sizes["replicate"] < REPORTING_REPLICATES)
        pairs = zip(_score_stability(trials, cluster_count), required, strict=True)
        return all(score.is_conclusive for score, is_required in pairs if is_required)

    series: dict[str, xr.Dataset] = {}
    active = [*DROP_FRACTIONS, "errors"] if has_uncertainties(catalogue) else [*DROP_FRACTIONS]
    for count in iter_checkpoints(FIRST_CHECKPOINT, replicates):
        if drops := {name: drop for name, drop in DROP_FRACTIONS.items() if name in active}:
            trials = run_series(
                "Subsamples", catalogue, quick_method, count, drop=[*drops.values()]
            )
            series |= {name: trials.sel(drop_fraction=drop) for name, drop in drops.items()}
        if "errors" in active:
            perturb = partial(perturb_by_errors, catalogue)
            series["errors"] = run_series("Errors", perturb, quick_method, count)
        remaining = [name for name in active if not is_conclusive(series[name])]
        advance((len(active) - len(remaining)) * (replicates - count), skipped=True)
        active = remaining

    generator = MockGenerator.from_clustering(subject.catalogue, subject.clustering)
    method = subject.method if cluster_count > 1 else quick_method  # one cluster needs no interval
    for count in iter_checkpoints(REPORTING_REPLICATES, replicates):
        mocks = run_series("Mocks", partial(generator, size=len(catalogue)), method, count)
        coverage = _score_coverage(mocks, cluster_count) if cluster_count > 1 else None
        if coverage is None or all(score.is_conclusive for score in coverage):
            advance(replicates - count, skipped=True)
            break
    recovered = _get_by_cluster(mocks, "jaccard", cluster_count) >= RECOVERED_JACCARD
    if cluster_count == 1:
        recovered &= mocks["n_clusters"].values == 1
    return ResamplingResult(
        stability={name: _score_stability(data, cluster_count) for name, data in series.items()},
        recovery=[MonteCarloMean.from_values(flags) for flags in recovered],
        coverage=coverage,
        mock_count=mocks.sizes["replicate"],
        failures=sum(map(count_failures, (*series.values(), mocks)), Counter()),
    )


def iter_checkpoints(count: int, max_count: int) -> Iterator[int]:
    """Yield trial counts that double from `count`, and end with `max_count`."""
    while count < max_count:
        yield count
        count *= 2
    yield max_count


def _score_stability(trials: xr.Dataset, cluster_count: int) -> list[Stability]:
    jaccard = _get_by_cluster(trials, "jaccard", cluster_count)
    matches = _get_by_cluster(trials, "majority_cluster", cluster_count)
    # A cluster that has absorbed a smaller one still has a high Jaccard index.
    merged = (matches[:, None] == matches).sum(axis=1) > 1
    # A rerun is uninformative about a cluster whose members were all dropped.
    jaccard = np.where(np.isnan(matches), np.nan, jaccard)
    is_split = trials["n_clusters"].values >= cluster_count
    return [Stability.from_reruns(*rows, is_split) for rows in zip(jaccard, merged, strict=True)]


def _score_coverage(mocks: xr.Dataset, cluster_count: int) -> list[Coverage] | None:
    if "fraction_low" not in mocks:
        return None
    low, true, high = (
        _get_by_cluster(mocks, name, cluster_count)
        for name in ("fraction_low", "true_fraction", "fraction_high")
    )
    return [
        Coverage(hits=int(row.sum()), mock_count=len(row), level=LEVEL, test_count=cluster_count)
        for row in (low <= true + 1e-12) & (true - 1e-12 <= high)
    ]


def _get_by_cluster(trials: xr.Dataset, name: str, cluster_count: int) -> Floats:
    """Return the variable `name` as (cluster, replicate), with NaN where the fit failed."""
    if name not in trials:
        return np.full((cluster_count, trials.sizes["replicate"]), np.nan)
    values = trials[name].where(trials["status"] == "ok")
    values = values.reindex(target=list(make_cluster_names(cluster_count)))
    return values.transpose("target", "replicate").values


def _attach_truth(subject: AuditedClusters) -> Catalogue:
    """Make the audited clusters the true classes, so that the runner scores reruns against them."""
    labels, classes = subject.clustering.labels, make_cluster_names(subject.clustering.n_clusters)
    if (labels == UNASSIGNED).any():
        labels = np.where(labels == UNASSIGNED, len(classes), labels)
        classes = (*classes, "unassigned")
    fractions = np.bincount(labels, minlength=len(classes)) / len(labels)
    truth = Truth(
        labels=labels, classes=classes, fractions=fractions, astrophysical_fractions=fractions
    )
    return replace(subject.catalogue, truth=truth)
