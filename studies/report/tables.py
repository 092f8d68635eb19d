"""The tables of a study's report: the summary, the scores and the failures."""

import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd

from popstudy.studies.figures.scores.selection import is_numeric
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.formatting import (
    MONTE_CARLO_NOTE,
    format_cell_suffix,
    format_count,
    format_factor_value,
    format_score,
    get_last_line,
)
from popstudy.studies.presentation.html import MAX_TABLE_ROWS
from popstudy.studies.presentation.score_tables import TEST_MEASURES
from popstudy.studies.report.score_view import ScoreView
from popstudy.validation.scoring.measures import TEST_SIZE, Factor, get_measure, split_difference

MAX_SUMMARY_COLUMNS, MAX_SUMMARY_ROWS = 7, 16
MAX_EXPANDED_ROWS = 24  # a longer table is initially collapsed
MAX_TRACEBACKS = 10

# For each kind of target: the summary's candidate measures in order of preference, with captions.
_PRIMARY_MEASURES = {
    "parameter": {
        "coverage": "Coverage: the fraction of {level} intervals that contain the true value.",
        "bias": "Bias: the mean of the estimate minus the true value.",
        "mean": "The mean estimate.",
    },
    "test": {"rejection_rate": f"Rejection rate: the fraction of trials with p ≤ {TEST_SIZE:g}."},
    "clusters": {
        "recovery": "Recovery: the fraction of trials that find exactly the true classes.",
        "stability_ari": "Stability: the adjusted Rand index between the clusters of a subsample "
        "and those of the full catalogue. 1 is perfect agreement.",
        "n_clusters": "The mean number of clusters found.",
    },
}
# The summary's columns if no factor varies.
_SINGLE_CELL_MEASURES = {
    "parameter": ("bias", "rmse", "coverage", "interval_width", "calibration_p_value"),
    "test": TEST_MEASURES,
    "clusters": ("recovery", "n_clusters", "stability_ari", "failure_rate"),
}


def add_summary_tables(document: Document, study: ScoreView) -> None:
    """Add one table each for the parameters, tests and clusters that the study has."""
    views = {"parameter": study.select_kind("parameter"), "test": study.select_kind("test")}
    for kind, view in (views | {"clusters": study}).items():
        for measure in view.filter_measures(*_PRIMARY_MEASURES[kind])[:1]:
            caption = _PRIMARY_MEASURES[kind][measure].format(level=f"{100 * view.trials.level:g}%")
            name = f"answer-{kind}"
            if study.main_factor is None:
                measures = list(dict.fromkeys([*_SINGLE_CELL_MEASURES[kind], measure]))
                add_score_table(document, view, name, measures, f"The main scores. {caption}")
            else:
                _add_factor_table(document, view, name, view.get_rows(measure), caption)


def _add_factor_table(
    document: Document, study: ScoreView, name: str, rows: pd.DataFrame, caption: str
) -> None:
    """Add a table of one measure, with a column for each level of the main factor."""
    main = str(study.main_factor)
    factors = [factor for factor in study.factors if factor != main]
    subjects = ["method", "target"] if (rows["target"] != "").any() else ["method"]
    if study.kind == "test" and study.trials.has_single_test_per_method:
        subjects = ["method"]
    if factors and len(rows.drop_duplicates([*factors, *subjects])) > MAX_SUMMARY_ROWS:
        fixed = {k: v for k, v in study.get_cell(study.focus_cell).items() if k != main}
        if (subset := rows[(rows[factors] == list(fixed.values())).all(axis=1)]).size:
            rows, factors, caption = subset, [], f"{caption} Shown{format_cell_suffix(fixed)}."
    levels = study.cells[main].unique()
    if is_numeric(study.cells[main]):
        levels = np.sort(levels)
        if len(levels) > MAX_SUMMARY_COLUMNS:
            caption += f" {MAX_SUMMARY_COLUMNS} of the {len(levels)} values of {main} are shown."
            indices = np.linspace(0, len(levels) - 1, MAX_SUMMARY_COLUMNS).round().astype(int)
            levels = levels[indices]
    rows, keys = rows[rows[main].isin(levels)], [*factors, *subjects]
    entries = rows[[*keys, main]].assign(_entry=list(map(format_score, rows.itertuples())))
    order = entries.drop_duplicates(keys).set_index(keys).index
    table = entries.pivot(index=keys, columns=main, values="_entry")
    table = table.reindex(index=order, columns=levels).reset_index(drop=True)
    table.columns = pd.Index([f"{main} = {format_factor_value(level)}" for level in levels])
    labels = order.to_frame(index=False).map(format_factor_value)
    labels["method"] = labels["method"].map(study.format_method)
    trial_counts = " to ".join(dict.fromkeys(f"{n:,}" for n in (rows["n"].min(), rows["n"].max())))
    document.add_table(
        name,
        pd.concat([labels.rename(columns={"target": study.kind}), table], axis=1),
        f"{caption} Trials for each entry: {trial_counts}. {MONTE_CARLO_NOTE}",
        numbers=rows,
        key_count=len(keys),
    )


def add_score_table(
    document: Document,
    study: ScoreView,
    name: str,
    measures: Sequence[str],
    caption: str,
    *,
    collapsible: bool = True,
) -> None:
    """Add a table with a column for each measure. Its CSV file has the format of scores.csv."""
    scores = study.get_rows(*measures)
    if scores.empty:
        return
    rows = _deduplicate_catalogue_statistics(study, scores)
    keys = [*study.factors, "method", *["target"] * bool((scores["target"] != "").any())]
    row_indices = rows.groupby(keys, sort=False).ngroup().to_numpy()
    is_displayed = row_indices <= MAX_TABLE_ROWS  # one extra, so that the truncation is reported
    rows, row_indices = rows[is_displayed], row_indices[is_displayed]
    table = rows[keys].drop_duplicates().map(format_factor_value).reset_index(drop=True)
    entries = pd.Series(list(map(format_score, rows.itertuples())), index=row_indices)
    counts = rows["n"].groupby(row_indices).agg(["min", "max"]).itertuples(index=False)
    table["n"] = [f"{low} to {high}" if low < high else str(low) for low, high in counts]
    for measure in study.filter_measures(*measures):
        title = get_measure(split_difference(measure)[0]).title
        column = entries[(rows["measure"] == measure).to_numpy()]
        table.insert(table.shape[1], title, column, allow_duplicates=True)
    table["method"] = table["method"].map(study.format_method)
    document.add_table(
        name,
        table.rename(columns={"target": study.kind}),
        f"{caption} n is the number of trials. {MONTE_CARLO_NOTE}",
        numbers=scores,
        key_count=len(keys),
        collapsed=collapsible and len(table) > MAX_EXPANDED_ROWS,
    )


def _deduplicate_catalogue_statistics(study: ScoreView, rows: pd.DataFrame) -> pd.DataFrame:
    """List the catalogues' statistics once, since all methods are run on the same catalogues."""
    distinct = rows.drop_duplicates([*study.factors, "measure", "value"])
    is_repeated = len(rows) == len(distinct) * len(study.methods) > len(distinct)
    if is_repeated and rows["measure"].str.startswith("catalogue_").all():
        return distinct.assign(method="all")
    return rows


def add_failures(document: Document, study: ScoreView) -> None:
    """Add each method's trial counts by status, and the most frequent tracebacks."""
    trials = study.trials
    status = trials.get_stored("status")
    counts = {name: (status == name).sum(axis=(0, 2)) for name in ("ok", "unconverged", "raised")}
    caption = "The number of trials that succeeded, did not converge, or raised an exception."
    document.add_table("failures", pd.DataFrame({"method": study.methods} | counts), caption)
    if "error_text" not in trials.dataset:
        return
    indices, texts = trials.get_stored("error_index"), trials.dataset["error_text"].values
    errors, first_trials, frequencies = np.unique(indices, return_index=True, return_counts=True)
    order = [i for i in np.argsort(-frequencies, kind="stable") if errors[i] >= 0]
    for i in order[:MAX_TRACEBACKS]:
        text = str(texts[errors[i]]).strip()
        trial = map(int, np.unravel_index(first_trials[i], indices.shape))
        command = _format_replay_command(study, *trial)
        document.add_code(
            f"{text}\n\nTo reproduce it, run this in the report's directory:\n{command}",
            f"{format_count(frequencies[i], 'trial')}: {get_last_line(text)[:200]}",
        )
    if len(order) > MAX_TRACEBACKS:
        remainder = format_count(len(order) - MAX_TRACEBACKS, "rarer traceback")
        document.add_paragraph(f"The variable error_text of results.nc has {remainder}.")


def _format_replay_command(study: ScoreView, cell: int, method: int, replicate: int) -> str:
    trials = study.trials
    words = ["popstudy", "replay", ".", f"--method={study.methods[method]}"]
    for name, column in zip(trials.factor_dimensions, trials.factors, strict=True):
        option, value = Factor.from_name(name).option, trials.cells[column].tolist()[cell]
        words += ["--set", f"{option}={str(value).lower() if isinstance(value, bool) else value}"]
    return shlex.join([*words, f"--replicate={replicate}"])
