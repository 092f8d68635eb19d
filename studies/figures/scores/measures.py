"""A measure against one factor, with a line and a 95% Monte Carlo band for each method."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from popstudy.popsim.exceptions import make_unknown_name_error
from popstudy.studies.figures.scores import selection
from popstudy.studies.presentation import figure_style as style
from popstudy.studies.presentation.figure_style import shorten_label
from popstudy.studies.presentation.formatting import format_factor_value
from popstudy.validation.scoring.measures import (
    get_measure,
    parse_rejection_threshold,
    split_difference,
)
from popstudy.validation.scoring.table import get_factor_columns

_MAX_CATEGORY_TICKS = 16
_AXIS_WIDTH_CHARACTERS = 28
_MIN_TRIALS_FOR_AXIS_LIMITS = 6  # the wide interval of fewer trials would flatten the plot


def plot_measure(
    results: Any,
    measure: str,
    *,
    x: str | None = None,
    target: str | None = None,
    at: selection.At | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a measure against one factor, with a 95% Monte Carlo band for each method.

    Parameters
    ----------
    results : Results or pandas.DataFrame
        A run, or a table of scores.
    measure : str
        The measure's name, such as "recovery" or "coverage".
    x : str, optional
        The factor on the horizontal axis. By default, the numeric one with the most values.
    target : str, optional
        The class, parameter or test, if there are several.
    at : dict, optional
        Factor values, such as ``{"size": 400}``.
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    scores = selection.get_scores(results)
    rows = selection.select_scores(scores, measure, target, at)
    factors = get_factor_columns(rows)
    x = x or selection.find_main_factor(rows[factors])
    if x is not None and x not in factors:
        raise make_unknown_name_error("factor", x, factors)
    selection.validate_single_cell(rows[[name for name in factors if name != x]])
    ax, methods = style.ensure_axes(ax), list(scores["method"].unique())
    draw_measure(ax, rows, None if x is None else scores[x], methods)
    label_measure(ax, measure, selection.get_level(results))
    if x is not None:
        style.add_method_legend(ax, selection.label_methods(results, methods))
    return ax


def draw_measure(
    ax: Axes, rows: pd.DataFrame, factor: pd.Series | None, methods: Sequence[str]
) -> None:
    """Draw the scores `rows` against the values of `factor` or, if it is None, the methods."""
    factor = pd.Series(methods, name="method") if factor is None else factor
    levels = np.sort(factor.unique()) if selection.is_numeric(factor) else factor.unique()
    is_continuous = selection.is_numeric(factor) and len(levels) > 2
    for index, method in enumerate(methods):
        scores, line = rows[rows["method"] == method], style.get_method_style(index)
        scores = scores.set_index(factor.name).reindex(levels)  # a missing cell leaves a gap
        value, low, high = scores[["value", "mc_low", "mc_high"]].to_numpy().T
        if is_continuous:
            alpha = style.get_band_alpha(len(methods))
            ax.fill_between(levels, low, high, color=line["color"], alpha=alpha, linewidth=0)
            ax.plot(levels, value, **line)
        else:
            dodge = (index - (len(methods) - 1) / 2) * min(0.12, 0.6 / len(methods))
            x = np.arange(len(levels)) + (0 if factor.name == "method" else dodge)
            ax.vlines(x, low, high, color=line["color"])
            ax.plot(x, value, **line)[0].set_linestyle("none")
    bounds = rows.loc[rows["n"] >= _MIN_TRIALS_FOR_AXIS_LIMITS, ["mc_low", "mc_high"]]
    y = np.append(rows["value"], bounds)
    ax.dataLim.intervaly = y[np.isfinite(y)].min(), y[np.isfinite(y)].max()
    labels = [shorten_label(format_factor_value(level), 18) for level in levels]
    if is_continuous:
        _format_numeric_axis(ax, levels, labels)
    else:
        _format_category_axis(ax, labels)
    ax.set_xlabel(shorten_label(factor.name))


def label_measure(ax: Axes, measure: str, level: float | None) -> None:
    """Label the vertical axis, and mark the measure's ideal value."""
    definition, (name, baseline) = get_measure(measure), split_difference(measure)
    difference_label = f"{get_measure(name).title}, paired gain"
    ax.set_ylabel(shorten_label(definition.title) if baseline is None else difference_label)
    best = definition.best
    ideal = 0 if best == "zero" or baseline else level if best == "level" else None
    if definition.target_kind == "test":
        ideal = parse_rejection_threshold(measure) or ideal
    if ideal is not None:
        ax.axhline(ideal, **style.REFERENCE_LINE, zorder=0)
    if definition.is_proportion and best == "high":
        ax.set_ylim(-0.04, 1.04)
    ax.locator_params(axis="y", nbins=5)
    ax.grid(axis="y", linewidth=0.5, color="#eef0f2")
    ax.set_axisbelow(True)


def _format_category_axis(ax: Axes, labels: list[str]) -> None:
    step = -(-len(labels) // _MAX_CATEGORY_TICKS)
    rotated: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    is_crowded = len(labels) * max(map(len, labels)) > 24
    ax.set_xlim(-0.5, len(labels) - 0.5)
    ax.set_xticks(np.arange(len(labels))[::step], labels[::step], **(rotated if is_crowded else {}))


def _format_numeric_axis(ax: Axes, levels: Any, labels: list[str]) -> None:
    """Use a logarithmic scale if it spaces `levels` more evenly, and omit overlapping labels."""
    if levels[0] > 0:
        log_steps, steps = np.diff(np.log(levels)), np.diff(levels)
        if log_steps.std() / log_steps.mean() < steps.std() / steps.mean():
            ax.set_xscale("log")
            ax.minorticks_off()
    scaled = np.log(levels) if ax.get_xscale() == "log" else levels
    positions, ticks = (scaled - scaled[0]) / (scaled[-1] - scaled[0]), [0]
    for index in range(1, len(labels)):
        min_spacing = (len(labels[index] + labels[ticks[-1]]) / 2 + 1) / _AXIS_WIDTH_CHARACTERS
        if positions[index] - positions[ticks[-1]] > min_spacing:
            ticks.append(index)
    ax.set_xticks(levels[ticks], [labels[index] for index in ticks])
