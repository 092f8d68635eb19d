"""Format a study's scores as tables for the terminal."""

from collections.abc import Collection, Mapping, Sequence
from textwrap import wrap
from typing import Any

import pandas as pd
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from popstudy.studies.presentation.formatting import (
    MONTE_CARLO_NOTE,
    format_cell,
    format_count,
    format_method_label,
    format_score,
)
from popstudy.validation.scoring.measures import DIFFERENCE_INFIX, TEST_SIZE, get_measure
from popstudy.validation.scoring.table import get_factor_columns

CLUSTER_MEASURES = ("recovery", "n_clusters", "coverage", "stability_ari", "stability_count")
PARAMETER_MEASURES = ("bias", "coverage", "interval_width", "calibration_p_value")
TEST_MEASURES = ("rejection_rate_at_1", "rejection_rate", "rejection_rate_at_10")
MAX_MEASURE_COLUMNS, MAX_METHOD_COLUMNS = 4, 3
MAX_SUMMARY_ROWS, MAX_DETAIL_CELLS = 72, 12


def build_summary_table(scores: pd.DataFrame, fixed_count_methods: Collection[str] = ()) -> Group:
    """Tabulate the main measures, with one table each for parameters, tests and clusters."""
    if scores.empty:
        return Group(Text("No trial has run.", style="dim"))
    if fixed_count_methods:
        methods = scores["method"].unique()
        labels = {name: format_method_label(name, name in fixed_count_methods) for name in methods}
        scores = scores.assign(method=scores["method"].map(labels))
    measure, target = scores["measure"], scores["target"]
    # Classes are the targets that have a Jaccard index. The others are parameters and tests.
    is_estimand = (target != "") & ~target.isin(target[measure == "jaccard"])
    available = set(measure[~is_estimand].unique())
    failures = ["failure_rate"] * bool(scores.loc[measure == "failure_rate", "value"].any())
    measures = [name for name in CLUSTER_MEASURES if name in available]
    measures = [*measures[: MAX_MEASURE_COLUMNS - len(failures)], *failures]
    test_headings = {"rejection_rate": f"rejection rate at {TEST_SIZE:.0%}"}
    tables = [
        _tabulate_by_method(scores[is_estimand], PARAMETER_MEASURES, {}, "parameter"),
        _tabulate_by_method(scores[is_estimand], TEST_MEASURES, test_headings, "test"),
        _tabulate_by_method(scores[~is_estimand], measures, {"coverage": "lowest coverage"}, None),
    ]
    note = MONTE_CARLO_NOTE if failures else f"{MONTE_CARLO_NOTE} No fit failed."
    return Group(*(table for table in tables if table is not None), Text(note, style="dim"))


def _tabulate_by_method(
    scores: pd.DataFrame, measures: Sequence[str], headings: Mapping[str, str], kind: str | None
) -> Table | None:
    """Tabulate by cell, method and target of `kind`. If None, use the minimum over targets."""
    scores = scores[scores["measure"].isin(measures)]
    if scores.empty:
        return None
    methods, available = list(scores["method"].unique()), set(scores["measure"].unique())
    measures = [name for name in measures if name in available]
    table = _create_table(methods[0] if len(methods) == 1 else "")
    if kind:
        table.add_column(kind, overflow="fold")
    for name in measures:
        heading = headings.get(name, get_measure(name).title)
        table.add_column("\n".join(wrap(heading, 11)), justify="right", no_wrap=True)
    cells, keys = _group_by_cell(scores), ["method", "target"] if kind else ["method"]
    for index, (label, cell_rows) in enumerate(cells):
        if label and len(methods) > 1:
            table.add_row(Text(label, style="bold"))
        for (method, *target), rows in cell_rows.groupby(keys, sort=False):
            if table.row_count >= MAX_SUMMARY_ROWS:
                table.caption = f"scores.csv has {format_count(len(cells) - index, 'more cell')}."
                return table
            minima = {s.measure: s for s in rows.sort_values("value").iloc[::-1].itertuples()}
            name = label if len(methods) == 1 else f"{'  ' if label else ''}{method}"
            entries = (_format_entry(minima.get(measure)) for measure in measures)
            table.add_row(*(Text(str(text)) for text in (name, *target)), *entries)
    return table


def build_detail_table(scores: pd.DataFrame) -> Group:
    """Tabulate every measure except paired differences, with one column for each method."""
    cells = _group_by_cell(scores[~scores["measure"].str.contains(DIFFERENCE_INFIX, regex=False)])
    tables: list[Table] = []
    for label, rows in cells[:MAX_DETAIL_CELLS]:
        methods = list(rows["method"].unique())
        entries = {(score.measure, score.method): score for score in rows.itertuples()}
        for start in range(0, len(methods), MAX_METHOD_COLUMNS):
            columns = methods[start : start + MAX_METHOD_COLUMNS]
            tables.append(table := _create_table(label))
            for method in columns:
                table.add_column(Text(method), justify="right", overflow="fold")
            for name in rows["measure"].unique():
                table.add_row(name, *(_format_entry(entries.get((name, m))) for m in columns))
    note = MONTE_CARLO_NOTE
    if len(cells) > MAX_DETAIL_CELLS:
        note += f" --out writes {format_count(len(cells) - MAX_DETAIL_CELLS, 'more cell')}."
    return Group(*tables, Text("\n".join([note, *scores.attrs.get("notes", ())]), style="dim"))


def _create_table(first_heading: str) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, caption_justify="left"
    )
    table.add_column(Text(first_heading), overflow="fold")
    return table


def _group_by_cell(scores: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    if not (factors := get_factor_columns(scores)):
        return [("", scores)]
    groups = scores.groupby(factors, sort=False, dropna=False)
    return [(format_cell(dict(zip(factors, key, strict=True))), rows) for key, rows in groups]


def _format_entry(score: Any) -> str:
    return "" if score is None else format_score(score)
