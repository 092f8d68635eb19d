"""The clusters of many replicates, overlaid to show their stability."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from popstudy.popsim.exceptions import InputError
from popstudy.studies.figures.catalogues.outlines import compute_ellipse
from popstudy.studies.figures.scores.selection import At, find_cell, find_index, get_trials
from popstudy.studies.presentation.figure_style import ensure_axes, get_colour, shorten_label
from popstudy.validation.scoring.trials import Trials

MAX_REPLICATES = 30


def plot_ellipses(
    results: Any, *, method: str | None = None, at: At | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the 2-sigma ellipses of up to 30 replicates, coloured by the clusters' size rank.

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
    if not has_ellipses(trials):
        raise InputError("`results` has no ellipses: they are stored only for 2 to 6 coordinates.")
    cell, index = find_cell(trials, at), find_index("method", method, trials.methods)
    replicates = np.flatnonzero(trials.ok[cell, index])[:MAX_REPLICATES]
    centres = trials.get_stored("cluster_centre")[:, :2, cell, index][..., replicates]
    shapes = trials.get_stored("cluster_shape")[:, :2, :2, cell, index][..., replicates]
    ax = ensure_axes(ax)
    for rank in range(len(centres)):
        for centre, shape in zip(centres[rank].T, shapes[rank].T, strict=True):
            if np.isfinite(centre).all():
                x, y = compute_ellipse(centre, shape).T
                ax.plot(x, y, color=get_colour(rank), linewidth=0.7, alpha=0.45)
    xlabel, ylabel = map(shorten_label, trials.dataset["coordinate"].values[:2])
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def has_ellipses(trials: Trials) -> bool:
    """Return whether cluster covariances were stored, in two or more coordinates."""
    return "cluster_shape" in trials.dataset and trials.dataset.sizes["coordinate"] > 1
