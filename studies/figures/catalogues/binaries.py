"""Compact binaries: the figures of Mandel et al. 2017, for any catalogue in (ln m1, ln m2).

Figure 1 is `plot_masses`, 2 and 4 `plot_kmeans`, 3 `plot_samples`, 5 `plot_association` and
8 `plot_fractions`. Figures 6 and 7 are in `binned.py`.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba_array
from matplotlib.figure import FigureBase
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from popstudy.clustering.methods.kmeans import find_nearest_centres, select_rows
from popstudy.clustering.result import Clustering, make_cluster_names
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.masses import to_clustering_plane
from popstudy.studies.figures.catalogues import clusters
from popstudy.studies.figures.catalogues.clusters import MAX_LEGEND_ENTRIES, format_cluster_labels
from popstudy.studies.presentation.figure_style import (
    DARK_GREY,
    ensure_axes,
    escape_label,
    get_colour,
)


def plot_masses(
    catalogue: Catalogue, clustering: Clustering | None = None, ax: Axes | None = None
) -> Axes:
    """Draw m2 (or chi_eff, if it is a coordinate) against m1, with each cluster's outline.

    Parameters
    ----------
    catalogue : Catalogue
        Mergers in (ln_m1, ln_m2).
    clustering : Clustering, optional
        The clusters. By default, objects are coloured by true class, if that is known.
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, has_spin = ensure_axes(ax), catalogue.coordinates[2:3] == ("chi_eff",)
    indices = [0, 2] if has_spin else [0, 1]

    def to_linear(points: Floats) -> Floats:
        return np.where([True, not has_spin], np.exp(points), points)

    clusters.draw_members(ax, to_linear(catalogue.points[:, indices]), catalogue, clustering)
    if clustering is not None:
        clusters.draw_outlines(ax, catalogue, clustering, indices, to_linear)
    format_mass_axes(ax, has_spin=has_spin)
    clusters.draw_legend(ax, loc="best" if has_spin else "upper left")
    return ax


def plot_samples(catalogue: Catalogue, ax: Axes | None = None) -> Axes:
    """Draw up to 500 posterior samples of every event, coloured by true class if that is known.

    Parameters
    ----------
    catalogue : Catalogue
        Mergers in (ln_m1, ln_m2).
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, truth = ensure_axes(ax), catalogue.truth
    values, event_indices = select_rows(catalogue, "samples")
    if truth is None or truth.labels is None:
        _draw_samples(ax, np.exp(values), np.zeros(len(values), int), [])
    else:
        _draw_samples(ax, np.exp(values), truth.labels[event_indices], truth.classes)
        ax.legend(loc="upper left")
    format_mass_axes(ax)
    return ax


def plot_kmeans(
    catalogue: Catalogue,
    clustering: Clustering,
    ax: Axes | None = None,
    *,
    on: Literal["points", "truth", "samples"] = "points",
) -> Axes:
    """Draw the rows that `kmeans` clustered, in its coordinates, with a cross at each centre.

    Parameters
    ----------
    catalogue : Catalogue
        Mergers in (ln_m1, ln_m2).
    clustering : Clustering
        A method's result on the catalogue.
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.
    on : {"points", "truth", "samples"}, default "points"
        The rows that `kmeans` clustered.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = ensure_axes(ax)
    points = to_clustering_plane(select_rows(catalogue, on)[0])
    centres = to_clustering_plane(clustering.centres)
    if on == "samples":
        labels = find_nearest_centres(points, centres)
        _draw_samples(ax, points[:, 1::-1], labels, format_cluster_labels(clustering))
    else:
        clusters.draw_members(ax, points[:, 1::-1], catalogue, clustering)
    y, x = centres[:, :2].T
    ax.scatter(x, y, marker="X", s=70, color=DARK_GREY, edgecolors="white", zorder=3)
    _format_kmeans_axes(ax)
    return ax


def plot_association(catalogue: Catalogue, clustering: Clustering, ax: Axes | None = None) -> Axes:
    """Draw each event in the clusters' colours, weighted by its membership probabilities.

    Parameters
    ----------
    catalogue : Catalogue
        Mergers in (ln_m1, ln_m2). They are drawn at their true masses, if those are known.
    clustering : Clustering
        A method's result on the catalogue.
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = ensure_axes(ax)
    has_truth = catalogue.truth is not None and catalogue.truth.points is not None
    points = to_clustering_plane(select_rows(catalogue, "truth" if has_truth else "points")[0])
    palette = to_rgba_array([get_colour(index) for index in range(clustering.n_clusters)])
    colours = (clustering.membership @ palette[:, :3]).clip(0, 1)
    ax.scatter(points[:, 1], points[:, 0], c=colours, s=14, linewidths=0)
    add_legend_entries(ax, format_cluster_labels(clustering))
    _format_kmeans_axes(ax)
    return ax


def plot_fractions(
    clustering: Clustering,
    figure: FigureBase | None = None,
    *,
    names: Sequence[str] | None = None,
    truths: Sequence[float] | Floats | None = None,
) -> FigureBase:
    """Draw a corner plot of the posterior of the cluster fractions.

    Parameters
    ----------
    clustering : Clustering
        A result that has draws of its fractions.
    figure : matplotlib.figure.FigureBase, optional
        The target figure or subfigure. By default, a new figure.
    names : sequence of str, optional
        The label of each cluster.
    truths : array_like, optional
        Each cluster's true fraction, to mark with a line.

    Returns
    -------
    matplotlib.figure.FigureBase
    """
    draws, count = clustering.fraction_draws, clustering.n_clusters
    if draws is None or not 0 < count <= MAX_LEGEND_ENTRIES:
        raise InputError(
            f"`clustering` must have fraction draws for 1 to {MAX_LEGEND_ENTRIES} clusters, but "
            f"has {'no draws' if draws is None else count}."
        )
    if figure is None:
        figure = ensure_axes().figure
        figure.clear()
    labels = [escape_label(name) for name in names or make_cluster_names(count)]
    grid = figure.subplots(count, count, sharex="col", squeeze=False)
    for (row, column), ax in np.ndenumerate(grid):
        if column > row:
            ax.remove()
            continue
        if row == column:
            ax.hist(draws[:, row], 30, color=get_colour(row))
            ax.set_yticks([])
        else:
            ax.hexbin(draws[:, column], draws[:, row], gridsize=16, cmap="Greys", linewidths=0.1)
            ax.yaxis.set_major_locator(MaxNLocator(3))
            ax.set_ylabel(labels[row])
        if truths is not None:
            ax.axvline(truths[column], color=DARK_GREY, linewidth=0.8)
            if row != column:
                ax.axhline(truths[row], color=DARK_GREY, linewidth=0.8)
        ax.xaxis.set_major_locator(MaxNLocator(3))
        ax.set_xlabel(labels[column])
        ax.label_outer()
    return figure


def add_legend_entries(ax: Axes, labels: Sequence[str]) -> None:
    """Add a legend entry for each cluster or class, in its colour."""
    for index, label in enumerate(labels[:MAX_LEGEND_ENTRIES]):
        ax.scatter([], [], color=get_colour(index), label=escape_label(label))


def format_mass_axes(ax: Axes, *, has_spin: bool = False, ticks: Iterable[int] = (1, 2, 5)) -> None:
    """Label the axes as m1 and either m2 or chi_eff, with `ticks` in each decade of mass."""
    ax.set(xscale="log", xlabel="$m_1$ (solar masses)")
    set_mass_ticks(ax.xaxis, ticks)
    if has_spin:
        ax.set_ylabel(r"$\chi_\mathrm{eff}$")
    else:
        ax.set(yscale="log", ylabel="$m_2$ (solar masses)")
        set_mass_ticks(ax.yaxis, ticks)


def set_mass_ticks(axis: Axis, ticks: Iterable[int] = (1, 2, 5)) -> None:
    """Label a logarithmic axis in decimal notation, at `ticks` in each decade."""
    axis.set_major_locator(LogLocator(subs=tuple(ticks)))
    axis.set_major_formatter(FuncFormatter(lambda mass, _: f"{mass:g}"))
    axis.set_minor_formatter(NullFormatter())


def _draw_samples(ax: Axes, positions: Floats, labels: Ints, names: Sequence[str]) -> None:
    for index in range(max(len(names), 1)):
        x, y = positions[labels == index, :2].T
        ax.plot(x, y, ".", color=get_colour(index), ms=1, mew=0, alpha=0.3, rasterized=True)
    add_legend_entries(ax, names)


def _format_kmeans_axes(ax: Axes) -> None:
    ax.set(xlabel=r"$\ln(M_c - 0.8)$, $M_c$ in solar masses", ylabel="$q = m_2 / m_1$")
    ax.legend(loc="lower right")
