"""Select the scores that each check covers, and test them against its bounds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from popstudy.popsim.exceptions import InputError, translate_validation_errors
from popstudy.studies.checks.verdict import Outcome, Status, Verdict
from popstudy.studies.presentation.formatting import format_cell, format_score
from popstudy.validation.check_evaluation import (
    MeasureValues,
    count_tests,
    estimate_required_replicates,
    evaluate_check,
)
from popstudy.validation.checks import Check, select_names
from popstudy.validation.scoring.measures import get_factor_column, get_measure
from popstudy.validation.scoring.scores import score_trials
from popstudy.validation.scoring.trials import Trials

Checks = Sequence[Check | Mapping[str, Any]]

MEASURE_REQUIREMENTS = (
    "Recovery needs a source with true classes, and bias needs a true value of the same name. "
    "Coverage needs a method with intervals, calibration needs draws or errors, a rejection rate "
    "needs p-values, and stability needs `drop`."
)


def evaluate_checks(dataset: xr.Dataset, entries: Checks) -> Verdict:
    """Evaluate each check for every cell, method and target that it selects."""
    if not entries:
        raise InputError("The study has no checks. Add a [[check]] with a measure and its bound.")
    with translate_validation_errors("A check"):
        checks = [Check.model_validate(entry) for entry in entries]
    trials = Trials(dataset)
    selections = [_select_scores(check, trials) for check in checks]
    test_count = sum(map(count_tests, checks, map(len, selections), strict=True))
    outcomes = [
        outcome
        for check, rows in zip(checks, selections, strict=True)
        for outcome in _evaluate_scores(check, rows, trials, test_count)
    ]
    return Verdict(study=str(dataset.attrs["name"]), outcomes=tuple(outcomes), notes=trials.notes)


def _select_scores(check: Check, trials: Trials) -> pd.DataFrame:
    """Return a row for every value that `check` covers, with NaN where there is no score yet."""
    methods, measure = check.methods_among(trials.methods), get_measure(check.measure)
    has_targets = measure.target_kind is not None and bool(trials.targets)
    targets = np.array(trials.targets if has_targets else [""])
    shape = (len(trials.cells), len(trials.methods), len(targets))
    cell, method, target = (index.ravel() for index in np.indices(shape))
    rows = trials.cells.take(cell).reset_index(drop=True)
    rows = rows.assign(method=np.array(trials.methods)[method], target=targets[target])
    scores = score_trials(_exclude_failed_tests(check, trials.dataset), measures=[check.measure])
    rows = rows.merge(scores, how="left").assign(measure=check.measure)
    rows["_trial_count"] = trials.ran.sum(axis=-1)[cell, method]

    is_selected = rows["method"].isin(methods)
    levels = dict(zip(trials.factor_dimensions, trials.levels.values(), strict=True))
    for factor, values in check.values_among(levels).items():
        is_selected &= rows[get_factor_column(factor)].isin(values)
    if has_targets:
        is_selected &= trials.mask_expected(measure)[target, cell, method] | rows["value"].notna()
        selected_targets = select_names("target in a check", check.target, trials.targets)
        is_selected &= rows["target"].isin(selected_targets)
    rows = rows[is_selected & ~_mask_inapplicable(check, trials, rows)]
    if rows.empty:
        raise InputError(
            f"Nothing to check: no selected trial of {', '.join(methods)} gives {check.measure}. "
            + MEASURE_REQUIREMENTS
        )
    return rows


def _exclude_failed_tests(check: Check, dataset: xr.Dataset) -> xr.Dataset:
    """Exclude failed fits from an upper bound on a rejection rate, since they never reject."""
    if get_measure(check.measure).target_kind != "test" or check.high is None:
        return dataset
    return dataset.assign(status=dataset["status"].where(dataset["status"] == "ok", "not run"))


def _mask_inapplicable(check: Check, trials: Trials, rows: pd.DataFrame) -> pd.Series:
    """Flag methods that succeed but cannot give the measure, as labels cannot give coverage."""
    name = check.measure.replace("coverage_given_recovery", "coverage")
    scores, methods = score_trials(trials.dataset, measures=[name]), np.array(trials.methods)
    has_succeeded = rows["method"].isin(methods[trials.ok.any(axis=(0, -1))])
    if len(scores) and not get_measure(name).is_optional:
        # An estimator or a hypothesis test has no clusters to score.
        applicable = [*scores["method"], *methods[trials.is_clustering_method.ravel()]]
        return has_succeeded & ~rows["method"].isin(applicable)
    pairs = pd.MultiIndex.from_frame(rows[["method", "target"]])
    has_score = pairs.isin(pd.MultiIndex.from_frame(scores[["method", "target"]]))
    # A class that the method never matched is a missing score, not an inapplicable one.
    is_unmatched = rows["target"].isin(trials.classes) & rows["method"].isin(scores["method"])
    return has_succeeded & ~has_score & ~is_unmatched


def _evaluate_scores(
    check: Check, rows: pd.DataFrame, trials: Trials, test_count: int
) -> Iterator[Outcome]:
    n = rows["n"].fillna(0).to_numpy(int)
    values = MeasureValues(value=rows["value"].to_numpy(), mcse=rows["mcse"].to_numpy(), n=n)
    failed, passed = evaluate_check(check, values, test_count=test_count)
    inconclusive, required = ~(failed | passed), np.zeros(len(rows), int)
    trial_counts = rows["_trial_count"].to_numpy()[inconclusive]
    required[inconclusive] = estimate_required_replicates(
        check, values.take(inconclusive), trial_counts, test_count=test_count
    )
    cells = rows[trials.factors].to_dict("records") or [{}] * len(rows)
    for i, score in enumerate(rows.itertuples()):
        status: Status = "failed" if failed[i] else "passed" if passed[i] else "inconclusive"
        yield Outcome(
            check=check,
            subject=", ".join(filter(None, [score.method, format_cell(cells[i]), score.target])),
            status=status,
            value=score.value,
            mcse=score.mcse,
            n=int(n[i]),
            measured=f"{format_score(score)} (n = {n[i]})" if n[i] else "no trial gives a value",
            replicates_needed=int(required[i]) or None,
        )
