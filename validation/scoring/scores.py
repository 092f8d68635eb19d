"""Compute a study's scores from its trials."""

from collections.abc import Collection
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from popstudy.validation.scoring.measures import parse_rejection_threshold, split_difference
from popstudy.validation.scoring.monte_carlo import Summary, estimate_mean, estimate_proportion
from popstudy.validation.scoring.performance import MeasureEstimators
from popstudy.validation.scoring.table import (
    get_reference_index,
    list_default_measures,
    tabulate_scores,
)
from popstudy.validation.scoring.trials import Trials

MAX_LISTED_COUNTS = 30
DEFAULT_REJECTION_RATES = ("rejection_rate", "rejection_rate_at_1", "rejection_rate_at_10")


def score_trials(
    dataset: xr.Dataset, *, measures: Collection[str] | None = None, reference: str | None = None
) -> pd.DataFrame:
    """Score a study's trials, as scores.csv does.

    Parameters
    ----------
    dataset : xarray.Dataset
        The trials, as in results.nc or `Results.dataset`, or a selection of them.
    measures : collection of str, optional
        The measures to compute. By default, every standard measure that applies.
    reference : str, optional
        The method that paired differences are taken from. By default, the first.

    Returns
    -------
    pandas.DataFrame
        A column for each factor, then `method`, `target`, `measure`, `value`, `mcse`, `n`,
        `mc_low` and `mc_high`. A measure that no trial of a cell gives has no row there.

    Examples
    --------
    >>> study = {"replicates": 2, "catalogue": {"source": "gaussians"}}
    >>> results = popstudy.run(study | {"method": [{"name": "bic-rule"}]}, "out", report=False)
    >>> scores = popstudy.score_trials(results.dataset, measures=["rejection_rate_at_0.1"])
    >>> scores["value"].tolist()
    [1.0]
    """
    trials = Trials(dataset)
    reference_index = get_reference_index(trials.methods, reference)
    requested = [split_difference(name)[0] for name in measures or ()]
    estimators = _build_fit_estimators(trials, requested) | _build_stability_estimators(trials)
    estimators |= _build_diagnostic_estimators(trials)
    if trials.classes:
        estimators = _build_recovery_estimators(trials) | estimators
    if trials.classes or trials.parameters:
        estimators |= _build_estimand_estimators(trials, reference_index, requested)
    if trials.tests:
        estimators |= _build_test_estimators(trials, requested)
    if measures is None:
        measures = list_default_measures(estimators, trials.methods, reference_index)
    return tabulate_scores(
        estimators, measures, cells=trials.cells, methods=trials.methods, targets=trials.targets
    )


def _build_fit_estimators(trials: Trials, requested: Collection[str]) -> MeasureEstimators:
    estimators: MeasureEstimators = {
        "failure_rate": lambda: estimate_proportion(~trials.ok, trials.ran)
    }
    if "n_clusters" not in trials.dataset:
        return estimators
    counts, among = trials.get_usable("n_clusters"), trials.ran & trials.is_clustering_method
    estimators["n_clusters"] = partial(estimate_mean, counts)
    values, frequencies = np.unique(counts[np.isfinite(counts)].astype(int), return_counts=True)
    listed = set(values[np.argsort(-frequencies, kind="stable")[:MAX_LISTED_COUNTS]].tolist())
    suffixes = (name.removeprefix("count_is_") for name in requested)
    for count in sorted(listed | {int(suffix) for suffix in suffixes if suffix.isdecimal()}):
        estimators[f"count_is_{count}"] = partial(estimate_proportion, counts == count, among)
    return estimators


def _build_recovery_estimators(trials: Trials) -> MeasureEstimators:
    among = trials.ran & trials.is_clustering_method & trials.has_class.any(axis=0)
    estimators: MeasureEstimators = {}
    if "recovered" in trials.dataset:
        recovered = trials.get_usable("recovered") == 1
        estimators["recovery"] = partial(estimate_proportion, recovered, among)
    if "n_clusters" in trials.dataset:
        true_count = np.isfinite(trials.get_stored("true_fraction")).sum(axis=0)
        is_correct = trials.get_usable("n_clusters") == true_count
        estimators["correct_count"] = partial(estimate_proportion, is_correct, among)
    return estimators


def _build_estimand_estimators(
    trials: Trials, reference: int, requested: Collection[str]
) -> MeasureEstimators:
    performance = trials.performance
    estimators = performance.build_estimators(reference)
    # A fraction is never zero, so power does not apply to it.
    estimators["power"] = partial(performance.compute_power, ~trials.has_class)
    # The ranks of a fixed fraction move in steps of whole objects, and need not be uniform.
    if not (trials.parameters or trials.truth_varies.any() or "calibration_p_value" in requested):
        del estimators["calibration_p_value"]
    if "recovered" in trials.dataset:
        recovered = trials.has_class & (trials.get_usable("recovered") == 1)
        estimators["coverage_given_recovery"] = partial(performance.compute_coverage, recovered)
    if "jaccard" in trials.dataset:
        overlaps = np.where(trials.ok, np.nan_to_num(trials.stack_targets("jaccard")), 0)
        among = performance.attempted & trials.has_class
        estimators["jaccard"] = lambda: estimate_mean(np.where(among, overlaps, np.nan))
    return estimators


def _build_test_estimators(trials: Trials, requested: Collection[str]) -> MeasureEstimators:
    """Return the rejection rates' estimators. A failed fit does not reject."""

    def estimate_rejection_rate(threshold: float) -> Summary:
        return estimate_proportion(trials.p_values <= threshold, trials.tested)

    return {
        name: partial(estimate_rejection_rate, level)
        for name in (*DEFAULT_REJECTION_RATES, *requested)
        if (level := parse_rejection_threshold(name)) is not None
    }


def _build_stability_estimators(trials: Trials) -> MeasureEstimators:
    """Return the stability estimators, for trials where both fits succeeded."""

    def get_comparable(name: str) -> np.ndarray:
        if "reference_ok" not in trials.dataset:
            return trials.get_usable(name)
        return np.where(trials.get_stored("reference_ok") == 1, trials.get_usable(name), np.nan)

    def estimate_count_stability() -> Summary:
        same = get_comparable("stability_count")
        return estimate_proportion(same == 1, np.isfinite(same))

    estimators: MeasureEstimators = {
        "stability_ari": lambda: estimate_mean(get_comparable("stability_ari")),
        "stability_jaccard": lambda: estimate_mean(
            estimate_mean(np.moveaxis(get_comparable("stability_jaccard"), 0, -1)).value
        ),
        "stability_count": estimate_count_stability,
        "stability_shift": lambda: estimate_mean(get_comparable("stability_shift")),
    }
    estimators = {name: estimators[name] for name in estimators if name in trials.dataset}
    if "stability_jaccard" in estimators:
        by_cluster = get_comparable("stability_jaccard")[:MAX_LISTED_COUNTS]
        for rank, values in enumerate(by_cluster, start=1):
            estimators[f"stability_jaccard_{rank}"] = partial(estimate_mean, values)
    return estimators


def _build_diagnostic_estimators(trials: Trials) -> MeasureEstimators:
    """Return estimators of stored numbers. Omitting unconverged fits would bias a mean R-hat."""

    def estimate_stored_mean(name: str) -> Summary:
        return estimate_mean(np.where(trials.ran, trials.get_stored(name).astype(float), np.nan))

    names = sorted(map(str, trials.dataset.data_vars))
    return {
        name.replace("%2F", "/"): partial(estimate_stored_mean, name)
        for name in names
        if name.startswith(("diagnostic_", "catalogue_"))
    }
