"""Plots of interval coverage, and of estimates against true values."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError
from popstudy.studies.figures.scores.selection import At, find_estimand, find_index, get_trials
from popstudy.studies.presentation import figure_style as style
from popstudy.studies.presentation.figure_style import (
    DARK_GREY,
    REFERENCE_BAND,
    REFERENCE_LINE,
    get_colour,
)
from popstudy.validation.scoring.calibration import Uniformity, assess_uniformity
from popstudy.validation.scoring.trials import Trials

MAX_ESTIMATES = 150
_MAX_ZIP_INTERVALS = 300
_MIN_LOG_AXIS_RATIO = 100  # of the largest true value to the smallest


def plot_calibration(
    results: Any, *, target: str | None = None, at: At | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each method's coverage minus the nominal level, against the level.

    The grey band is a simultaneous 95% band for a calibrated method.

    Parameters
    ----------
    results : Results or xarray.Dataset
        A run.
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
    trials = get_trials(results)
    index, ax = find_estimand(trials, target, at), style.ensure_axes(ax)
    draw_calibration(ax, trials, index)
    style.add_method_legend(ax, trials.methods)
    return ax


def draw_calibration(ax: Axes, trials: Trials, index: tuple[int, int]) -> None:
    """Draw the coverage curves for the (target, cell) `index`."""
    if not (curves := compute_coverage_curves(trials, index)):
        raise InputError(f"No method has draws or errors of {trials.targets[index[0]]} here.")
    for method, curve in curves.items():
        grid = curve.grid
        ax.fill_between(grid, curve.low - grid, curve.high - grid, **REFERENCE_BAND)
        ax.axhline(0, **REFERENCE_LINE, zorder=1)
        # Omit level 1, at which even a true value beyond all the draws would count as covered.
        x, y = grid[:-1], (curve.ecdf - grid)[:-1]
        ax.plot(x, y, **style.get_method_style(method), markevery=(2 + method % 8, 10))
    ax.set(xlabel="nominal level", ylabel="coverage minus level", xlim=(0, 1))
    ax.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    ax.locator_params(axis="y", nbins=5)


def compute_coverage_curves(trials: Trials, index: tuple[int, int]) -> dict[int, Uniformity]:
    """Compute coverage at every level for the (target, cell) `index`, by method index."""
    quantiles = trials.performance.quantile
    is_scored = trials.performance.select_scored_trials(quantiles)[index]
    # The level of the narrowest central interval that covers the truth, or 1 if there is none.
    levels = np.nan_to_num(np.abs(2 * quantiles[index] - 1), nan=1) - 1e-9
    methods = np.flatnonzero(is_scored.any(axis=-1)).tolist()
    return {method: assess_uniformity(levels[method, is_scored[method]]) for method in methods}


def plot_zip(
    results: Any,
    *,
    method: str | None = None,
    target: str | None = None,
    at: At | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a zip plot: each replicate's interval, ranked by its standardised error.

    For a calibrated method, the colour changes at the dashed line (Morris et al. 2019). Trials
    without an interval form the grey block at the top.

    Parameters
    ----------
    results : Results or xarray.Dataset
        A run.
    method : str, optional
        The method, if there are several.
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
    trials = get_trials(results)
    index = (*find_estimand(trials, target, at), find_index("method", method, trials.methods))
    data = trials.performance
    if not (is_scored := data.select_scored_trials(data.low)[index]).any():
        raise InputError(f"{trials.methods[index[2]]} has no intervals for this target and cell.")
    low, high = ((bound[index] - data.truth[index])[is_scored] for bound in (data.low, data.high))
    # The truth's distance from the midpoint, in half-widths: above 1 is a miss, and NaN sorts last.
    order = np.argsort(np.abs(low + high) / np.maximum(high - low, 1e-300))
    ranks = np.unique(np.linspace(0, len(order) - 1, _MAX_ZIP_INTERVALS).astype(int))
    low, high, y = low[order[ranks]], high[order[ranks]], (ranks + 0.5) / len(order)

    ax, width = style.ensure_axes(ax), float(np.clip(70 / len(ranks), 0.35, 2))
    for is_miss, rows in enumerate([(low <= 0) & (high >= 0), (low > 0) | (high < 0)]):
        x = _join_intervals(low[rows], high[rows])
        ax.plot(x, np.repeat(y[rows], 3), color=get_colour(is_miss), linewidth=width)
    ax.axhspan(np.isfinite(data.low[index][is_scored]).mean(), 1, **REFERENCE_BAND)
    ax.axvline(0, color=DARK_GREY, linewidth=0.7)
    ax.axhline(trials.level, color=DARK_GREY, linewidth=0.7, linestyle="--")
    ax.set(xlabel="interval minus true value", ylabel="centile", ylim=(0, 1), yticks=[0, 0.5, 1])
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.locator_params(axis="x", nbins=4)
    return ax


def plot_estimates(
    results: Any,
    *,
    method: str | None = None,
    target: str | None = None,
    at: At | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a recovery plot: up to 150 estimates, with their intervals, against the true values.

    An interval that misses the truth is orange. A method that ignores the data gives a horizontal
    row of estimates, even if it is calibrated.

    Parameters
    ----------
    results : Results or xarray.Dataset
        A run, usually with a `[prior]`.
    method : str, optional
        The method, if there are several.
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
    trials = get_trials(results)
    method_index, data = find_index("method", method, trials.methods), trials.performance
    index = (*find_estimand(trials, target, at), method_index)
    replicates = np.flatnonzero(np.isfinite(data.error[index]))[:MAX_ESTIMATES]
    if not replicates.size:
        raise InputError(f"{trials.methods[index[2]]} has no scored estimates for this target.")
    arrays = data.truth, data.estimate, data.low, data.high
    true, estimate, low, high = (array[index][replicates] for array in arrays)
    ax = style.ensure_axes(ax)
    if min(true.min(), estimate.min()) > 0 and true.max() > _MIN_LOG_AXIS_RATIO * true.min():
        ax.set(xscale="log", yscale="log")
    misses = (low > true) | (high < true)
    for is_miss, rows in enumerate([~misses, misses]):
        y, colour = _join_intervals(low[rows], high[rows]), get_colour(is_miss)
        ax.plot(np.repeat(true[rows], 3), y, color=colour, linewidth=0.5, alpha=0.5)
        ax.plot(true[rows], estimate[rows], "o", color=colour, markersize=1.8)
    ax.plot([true.min(), true.max()], [true.min(), true.max()], **REFERENCE_LINE, zorder=0)
    ax.set(xlabel=f"true {style.shorten_label(trials.targets[index[0]])}", ylabel="estimate")
    return ax


def _join_intervals(low: Floats, high: Floats) -> Floats:
    """Join intervals into one NaN-separated line, which draws far faster than a collection."""
    return np.column_stack([low, high, np.full(len(low), np.nan)]).ravel()
