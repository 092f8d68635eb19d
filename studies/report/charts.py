"""The report's figures of scores and clusters: the choice of panels, and the captions."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from matplotlib.axes import Axes

from popstudy.studies.figures.catalogues.overview import plot_catalogue
from popstudy.studies.figures.panels import Panels
from popstudy.studies.figures.scores import nested_loop
from popstudy.studies.figures.scores.counts import plot_counts
from popstudy.studies.figures.scores.ellipses import MAX_REPLICATES, has_ellipses, plot_ellipses
from popstudy.studies.figures.scores.measures import draw_measure, label_measure
from popstudy.studies.figures.scores.selection import match_cells
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.formatting import (
    format_cell,
    format_cell_suffix,
    format_truncation,
)
from popstudy.studies.report.score_view import ScoreView
from popstudy.studies.trial.record import Example
from popstudy.validation.scoring.measures import get_measure

MAX_PANELS = 12
MAX_METHODS = 6  # in a figure with a panel for each method
MAX_TARGETS = {"class": 4, "parameter": 9, "test": 4}
MAX_COUNT_ROWS = 18
MAX_LOOP_PANELS, MAX_LOOP_CELLS = 4, 400


def add_factor_figure(
    document: Document,
    study: ScoreView,
    name: str,
    measures: Sequence[str],
    caption: str,
    *,
    brief: bool = False,
) -> None:
    """Plot `measures` in all cells or, if they are too many, along each factor in turn.

    A `brief` figure has half as many panels, and falls back to the main factor alone.
    """
    rows, max_targets = study.get_rows(*measures), MAX_TARGETS[study.kind]
    if study.kind == "test" and study.trials.has_single_test_per_method:
        rows = rows.assign(target="")  # so that all methods' tests are in the same panels
    quantities = [
        (measure, target)
        for measure in study.filter_measures(*measures)
        for target in rows.loc[rows["measure"] == measure, "target"].unique()[:max_targets]
    ]
    factors = [factor for factor in study.factors if factor != study.main_factor]
    settings = study.cells[factors].drop_duplicates().to_dict("records") if factors else [{}]
    # Each slice is the factor on the x axis, and the fixed values of the other factors.
    slices: list[tuple[str | None, dict[Any, Any]]] = [(study.main_factor, at) for at in settings]
    max_panels = MAX_PANELS // 2 if brief else MAX_PANELS
    is_partial = bool(factors) and len(slices) * len(quantities) > max_panels
    if is_partial:
        focus = study.get_cell(study.focus_cell)
        brief = brief or len(study.factors) * len(quantities) > MAX_PANELS
        varied = [study.main_factor] if brief else study.factors
        slices = [(x, {k: v for k, v in focus.items() if k != x}) for x in varied]
        if brief:
            caption += f" Shown{format_cell_suffix(slices[0][1])}."
        else:
            caption += f" Each factor varies in turn, with the others as in {format_cell(focus)}."
    contents = []
    for x, at in slices:
        subset = rows[(rows[list(at)] == list(at.values())).all(axis=1)]
        for measure, target in quantities:
            scores = subset[(subset["measure"] == measure) & (subset["target"] == target)]
            if not scores.empty:
                title = [target, *([] if is_partial else _format_factors(at))]
                contents.append((scores, x, measure, title))
    if not contents:
        return
    panels = Panels.create_grid(len(contents), columns=choose_column_count(len(quantities)))
    first_axes: dict[tuple[str, str], Axes] = {}
    for ax, (scores, x, measure, title) in zip(panels.axes, contents, strict=True):
        # Parameters differ in their units, so only their proportions have a common scale.
        has_units = study.kind == "parameter" and not get_measure(measure).is_proportion
        scale = (measure, title[0] if has_units else "")
        if first_axes.setdefault(scale, ax) is not ax:
            ax.sharey(first_axes[scale])
        draw_measure(ax, scores, None if x is None else study.cells[x], study.methods)
        label_measure(ax, measure, study.trials.level)
        panels.set_title(ax, *title)
    caption += " Bands and bars are 95% Monte Carlo intervals."
    caption += format_truncation(max_targets, rows["target"].unique(), study.kind)
    document.add_figure(name, panels.finish(study.get_legend_labels(rows)), caption)


def choose_column_count(target_count: int) -> int | None:
    """Return one column for each of two to four targets, and otherwise None for the default."""
    return target_count if 1 < target_count <= 4 else None


def add_nested_loop_figure(
    document: Document, study: ScoreView, measure: str, prefix: str = ""
) -> None:
    """Plot `measure` in every cell, if the study has several factors."""
    rows = study.get_rows(measure)
    if len(study.factors) < 2 or len(study.cells) > MAX_LOOP_CELLS or rows.empty:
        return
    cells, targets = nested_loop.sort_cells(study.cells), rows["target"].unique()
    height = 1.8 + 0.3 * len(study.factors)
    panels = Panels.create_grid(len(targets[:MAX_LOOP_PANELS]), columns=1, height=height, wide=True)
    for ax, target in zip(panels.axes, targets, strict=False):
        nested_loop.draw_loops(ax, rows[rows["target"] == target], cells, study.methods)
        label_measure(ax, measure, study.trials.level)
        nested_loop.draw_key(ax, cells)
        panels.set_title(ax, target)
    caption = (
        f"A nested-loop plot of all {len(cells):,} cells. Each grey step line gives the values of "
        f"one factor, in the order listed.{format_truncation(MAX_LOOP_PANELS, targets, study.kind)}"
    )
    figure = panels.finish(study.get_legend_labels(rows))
    document.add_figure(f"{prefix}{measure}-loops", figure, caption)


def add_count_figure(document: Document, study: ScoreView) -> None:
    """Plot the distribution of the number of clusters that each method finds."""
    methods = list(compress(study.methods, study.trials.is_clustering_method.ravel()))
    caption, at = "The percentage of trials that found each number of clusters.", {}
    if len(study.cells) > MAX_COUNT_ROWS:
        at = study.get_cell(study.focus_cell)
        if study.cells[study.main_factor].nunique() <= MAX_COUNT_ROWS:
            del at[str(study.main_factor)]
        caption += f" Shown{format_cell_suffix(at)}."
    row_count = match_cells(study.cells, at).sum()
    panels = Panels.create_grid(len(methods[:MAX_METHODS]), height=0.7 + 0.2 * row_count)
    for index, (ax, method) in enumerate(zip(panels.axes, methods, strict=False)):
        plot_counts(study.trials, method=method, at=at, ax=ax)
        ax.tick_params(labelleft=index % panels.columns == 0)
        panels.set_title(ax, study.format_method(method))
    if study.trials.classes:
        caption += " The true number is boxed."
    caption += format_truncation(MAX_METHODS, methods, "method")
    document.add_figure("counts", panels.finish(), caption)


def add_ellipse_figure(document: Document, study: ScoreView) -> None:
    """Overlay the cluster ellipses of many replicates."""
    has_clusters = (study.trials.get_usable("n_clusters")[study.focus_cell] > 0).any(axis=-1)
    methods, at = list(compress(study.methods, has_clusters)), study.get_cell(study.focus_cell)
    if not (methods and has_ellipses(study.trials)):
        return
    panels = Panels.create_grid(len(methods[:MAX_METHODS]), height=2.8)
    for ax, method in zip(panels.axes, methods, strict=False):
        if ax is not panels.axes[0]:
            ax.sharex(panels.axes[0])
            ax.sharey(panels.axes[0])
        plot_ellipses(study.trials, method=method, at=at, ax=ax)
        panels.set_title(ax, method)
    caption = (
        f"The 2-sigma ellipses of up to {MAX_REPLICATES} replicates{format_cell_suffix(at)}, "
        "coloured by their rank in size. Those of a stable method coincide."
    ) + format_truncation(MAX_METHODS, methods, "method")
    document.add_figure("ellipses", panels.finish(), caption)


def add_example_figure(document: Document, examples: Sequence[Example]) -> None:
    """Plot the first replicate's catalogue, with each method's clusters."""
    if len(examples) > MAX_METHODS:
        examples = [e for e in examples[-MAX_METHODS:] if e.cell == examples[-1].cell]
    method_count = len({example.method for example in examples})
    columns = 3 if method_count in (3, 5, 6) else min(len(examples), 2)
    panels = Panels.create_grid(len(examples), columns=columns, height=3.5 if columns < 3 else 2.8)
    for ax, example in zip(panels.axes, examples, strict=True):
        plot_catalogue(example.catalogue, example.clustering, ax)
        status = "" if example.clustering.converged else " (unconverged)"
        panels.set_title(ax, example.method + status, *_format_factors(example.cell))
    document.add_figure("examples", panels.finish(), "The first replicate, whatever its outcome.")


def _format_factors(cell: dict[str, Any]) -> list[str]:
    return [format_cell({name: value}) for name, value in cell.items()]
