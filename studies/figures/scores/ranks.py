"""Uniformity plots: of the true values' posterior ranks, and of a test's p-values."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError
from popstudy.studies.figures.scores import selection
from popstudy.studies.figures.scores.selection import At, find_estimand, find_index, get_trials
from popstudy.studies.presentation import figure_style as style
from popstudy.validation.scoring.calibration import assess_uniformity, compute_count_limits
from popstudy.validation.scoring.monte_carlo import CONFIDENCE
from popstudy.validation.scoring.trials import Trials

_MIN_BINS, _MAX_BINS, _RANKS_PER_BIN = 4, 20, 20


def plot_pp(
    results: Any, *, target: str | None = None, at: At | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a PP plot: each method's empirical distribution function of the true values' ranks.

    The grey band is a simultaneous 95% band for a calibrated method.

    Parameters
    ----------
    results : Results or xarray.Dataset
        A run whose methods return draws or standard errors.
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
    trials, ax = get_trials(results), style.ensure_axes(ax)
    draw_pp(ax, trials, find_estimand(trials, target, at))
    style.add_method_legend(ax, trials.methods)
    return ax


def draw_pp(ax: Axes, trials: Trials, index: tuple[int, int]) -> None:
    """Draw the PP curves for the (target, cell) `index`."""
    if np.isnan(ranks := trials.performance.ranks[index]).all():
        raise InputError(f"No method has draws or errors of {trials.targets[index[0]]} here.")
    _draw_ecdfs(ax, ranks, "rank of the true value")


def plot_p_values(
    results: Any, *, target: str | None = None, at: At | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each method's empirical distribution function of a test's p-values.

    The grey band is a simultaneous 95% band for an exact test under the null hypothesis. A curve
    above it rejects too often, and a curve below it is conservative.

    Parameters
    ----------
    results : Results or xarray.Dataset
        A run whose methods return p-values.
    target : str, optional
        The test, if a method has several.
    at : dict, optional
        Factor values, such as ``{"size": 400}``.
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    trials = get_trials(results)
    tests = trials.tests
    if target is not None or not trials.has_single_test_per_method:
        tests = [tests[find_index("test", target, tests)]]
    ax = style.ensure_axes(ax)
    draw_p_values(ax, trials, tests, selection.find_cell(trials, at))
    style.add_method_legend(ax, trials.methods)
    return ax


def draw_p_values(ax: Axes, trials: Trials, tests: list[str], cell: int) -> None:
    """Draw each method's p-values in `cell`, for the one of `tests` that it performs."""
    indices = [trials.targets.index(test) for test in tests]
    _draw_ecdfs(ax, np.fmin.reduce(trials.p_values[indices, cell]), "p-value")


def plot_ranks(
    results: Any,
    *,
    method: str | None = None,
    target: str | None = None,
    at: At | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the histogram of the true values' ranks in one method's posteriors.

    A calibrated method has every bar inside the grey band in at least 95% of studies. A slope
    indicates bias, a U shape intervals that are too narrow, and a central peak too wide.

    Parameters
    ----------
    results : Results or xarray.Dataset
        A run whose methods return draws or standard errors.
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
    index = find_index("method", method, trials.methods)
    ranks = trials.performance.ranks[find_estimand(trials, target, at)][index]
    if not (ranks := ranks[np.isfinite(ranks)]).size:
        raise InputError(f"{trials.methods[index]} has no draws or errors of this target here.")
    bin_count = int(np.clip(len(ranks) // _RANKS_PER_BIN, _MIN_BINS, _MAX_BINS))
    counts, edges = np.histogram(ranks, bin_count, (0, 1))
    tail = (1 - CONFIDENCE) / bin_count / 2  # the Bonferroni correction makes the band simultaneous
    (low,), (high,) = compute_count_limits(len(ranks), np.array([1 / bin_count]), tail)
    ax = style.ensure_axes(ax)
    ax.axhspan(low, high, **style.REFERENCE_BAND)
    ax.axhline(len(ranks) / bin_count, **style.REFERENCE_LINE, zorder=1)
    ax.stairs(counts, edges, color=style.get_colour(index), linewidth=1.4)
    ax.set(xlabel="rank of the true value", ylabel="trials", xlim=(-0.01, 1.01))
    ax.set_ylim(0, 1.08 * max(high, counts.max()))
    ax.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    ax.locator_params(axis="y", nbins=4, integer=True)
    return ax


def _draw_ecdfs(ax: Axes, values: Floats, xlabel: str) -> None:
    """Draw a curve for each method's row of `values`, with the band of the largest sample."""
    samples = {index: row[np.isfinite(row)] for index, row in enumerate(values)}
    curves = {index: assess_uniformity(sample) for index, sample in samples.items() if sample.size}
    if curves:
        largest = max(curves.values(), key=lambda curve: curve.n)
        ax.fill_between(largest.grid, largest.low, largest.high, **style.REFERENCE_BAND)
    ax.plot([0, 1], [0, 1], **style.REFERENCE_LINE, zorder=1)
    for index, curve in curves.items():
        line = style.get_method_style(index)
        ax.plot(curve.grid, curve.ecdf, **line, markevery=(2 + index % 8, 10))
    ax.set(xlabel=xlabel, ylabel="cumulative probability", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks([0, 0.5, 1], ["0", "0.5", "1"])
