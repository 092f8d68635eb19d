"""The nested loop plot, which shows every cell of a factorial study."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from popstudy.studies.figures.scores import selection
from popstudy.studies.figures.scores.measures import label_measure
from popstudy.studies.presentation import figure_style as style
from popstudy.studies.presentation.formatting import format_factor_value
from popstudy.validation.scoring.table import get_factor_columns

_MAX_KEY_ROW_FRACTION = 0.105  # of the axes' height, for each factor
_MAX_CELLS_WITH_MARKERS = 60


def plot_nested_loop(
    results: Any, measure: str, *, target: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a measure over all cells. The grey step lines below it show each cell's factor values.

    Parameters
    ----------
    results : Results or pandas.DataFrame
        A run, or a table of scores.
    measure : str
        The measure's name, such as "recovery" or "coverage".
    target : str, optional
        The class, parameter or test, if there are several.
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    scores = selection.get_scores(results)
    rows = selection.select_scores(scores, measure, target, None)
    ax, methods = style.ensure_axes(ax), list(scores["method"].unique())
    cells = sort_cells(scores[get_factor_columns(scores)].drop_duplicates())
    draw_loops(ax, rows, cells, methods)
    label_measure(ax, measure, selection.get_level(results))
    draw_key(ax, cells)
    labels = selection.label_methods(results, methods)
    style.add_method_legend(ax, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return ax


def sort_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Sort the cells by their varying factors, with the main factor as the innermost loop."""
    innermost = selection.find_main_factor(cells)
    factors = sorted(selection.find_varying_factors(cells), key=lambda name: name == innermost)
    return cells[factors].sort_values(factors, key=_rank_levels)


def draw_loops(ax: Axes, rows: pd.DataFrame, cells: pd.DataFrame, methods: Sequence[str]) -> None:
    """Draw each method's scores as a step line, with one step per cell."""
    alpha = style.get_band_alpha(len(methods)) * 0.7
    for index, method in enumerate(methods):
        scores, line = rows[rows["method"] == method], style.get_method_style(index)
        scores = scores if cells.columns.empty else cells.merge(scores, how="left")
        value, low, high = scores[["value", "mc_low", "mc_high"]].to_numpy().repeat(2, axis=0).T
        edges = np.repeat(np.arange(len(scores) + 1), 2)[1:-1]
        ax.fill_between(edges, low, high, color=line["color"], alpha=alpha, linewidth=0)
        ax.plot(edges, value, color=line["color"], linestyle=line["linestyle"], linewidth=1)
        if len(cells) <= _MAX_CELLS_WITH_MARKERS:
            line |= {"markersize": 3.5, "linestyle": "none"}
            ax.plot(np.arange(len(scores)) + 0.5, value[::2], **line)
    ax.set(xlim=(0, max(len(cells), 1)), xticks=[])
    ax.spines["bottom"].set_visible(False)


def draw_key(ax: Axes, cells: pd.DataFrame) -> None:
    """Extend the axes downwards, with a labelled step line for each factor."""
    bottom, top = ax.get_ylim()
    ax.set_yticks([tick for tick in ax.get_yticks() if bottom <= tick <= top])
    ax.spines["left"].set_bounds(bottom, top)
    fraction = min(_MAX_KEY_ROW_FRACTION, 0.5 / max(cells.shape[1], 1))
    row_height = (top - bottom) * fraction / (1 - fraction * cells.shape[1])
    for row, name in enumerate(cells):
        ranks, base = _rank_levels(cells[name]).to_numpy(), bottom - row_height * (row + 1)
        steps = base + row_height * (0.04 + 0.32 * ranks / ranks.max())
        ax.stairs(steps, baseline=None, color=style.GREY, linewidth=0.8)
        levels = cells[name].iloc[np.unique(ranks, return_index=True)[1]]
        label = style.shorten_label(f"{name}: {', '.join(map(format_factor_value, levels))}", 80)
        ax.text(0.004 * len(cells), base + 0.52 * row_height, label, size=7.5)
    ax.set_ylim(bottom - row_height * cells.shape[1], top)


def _rank_levels(values: pd.Series) -> pd.Series:
    return pd.Series(pd.factorize(values, sort=selection.is_numeric(values))[0], values.index)
