"""The distribution of the number of clusters that a method finds."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from popstudy.popsim.arrays import Floats
from popstudy.studies.figures.scores.nested_loop import sort_cells
from popstudy.studies.figures.scores.selection import At, find_index, get_trials, match_cells
from popstudy.studies.presentation.figure_style import (
    DARK_GREY,
    PALETTE,
    ensure_axes,
    shorten_label,
)
from popstudy.studies.presentation.formatting import format_factor_value

_MAX_BINS = 8


def plot_counts(
    results: Any, *, method: str | None = None, at: At | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the percentage of trials with each cluster count, by cell. The true count is boxed.

    Parameters
    ----------
    results : Results or xarray.Dataset
        A run.
    method : str, optional
        The method, if there are several.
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
    cells = sort_cells(trials.cells[match_cells(trials.cells, at)])
    arrays = trials.ran, trials.ok, trials.get_usable("n_clusters"), trials.class_counts
    ran, ok, counts, true = (array[cells.index.to_numpy()] for array in arrays)

    # The bins are the same for every method, so that their plots are comparable.
    lows, highs = _bin_counts(counts, np.union1d(counts[np.isfinite(counts)], true[true > 0]))
    masks = {
        (f"{low:g}-{high:g}" if high > low else f"{low:g}"): (counts >= low) & (counts <= high)
        for low, high in zip(lows, highs, strict=True)
    }
    if (ran & ~ok).any():
        masks["fail"] = ran & ~ok
    totals = np.stack([mask[:, index].sum(axis=-1) for mask in masks.values()], axis=1)
    fractions = totals / np.maximum(ran[:, index].sum(axis=-1, keepdims=True), 1)

    ax = ensure_axes(ax)
    ax.pcolormesh(fractions, cmap="Blues", vmin=-0.02, vmax=1.15, edgecolors="white", linewidth=0.8)
    for y, x in np.argwhere(fractions):
        value = fractions[y, x]
        text = "<1" if value < 0.01 else ">99" if 0.99 < value < 1 else f"{100 * value:.0f}"
        colour = "white" if value > 0.6 else DARK_GREY
        ax.text(x + 0.5, y + 0.5, text, ha="center", va="center_baseline", size=7.5, color=colour)
    for row in np.flatnonzero(true):
        corner = (float(np.searchsorted(lows, true[row], side="right") - 1), float(row))
        ax.add_artist(Rectangle(corner, 1, 1, fill=False, color=PALETTE[1], clip_on=False))
    labels = [", ".join(map(format_factor_value, row)) for row in cells.itertuples(index=False)]
    ax.set_xticks(np.arange(len(masks)) + 0.5, list(masks), rotation=45 * any(highs > lows))
    ax.set_yticks(np.arange(len(labels)) + 0.5, list(map(shorten_label, labels)))
    ax.set(xlabel="cluster count", ylabel=shorten_label(", ".join(cells)), ylim=(len(fractions), 0))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def _bin_counts(counts: Floats, distinct: Floats) -> tuple[Floats, Floats]:
    """Return each bin's inclusive bounds. Excess `distinct` values are merged into the last bin."""
    if len(distinct) <= _MAX_BINS:
        return distinct, distinct
    lows = distinct[:_MAX_BINS]
    if np.nanmedian(counts) >= lows[-1]:  # the last bin would contain most trials
        lows = distinct[np.arange(_MAX_BINS) * len(distinct) // _MAX_BINS]
    return lows, np.append(lows[1:] - 1, distinct[-1])
