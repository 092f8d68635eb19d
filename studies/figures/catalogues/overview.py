"""The main figure of a fit: the catalogue, its clusters and the valleys between them.

`evidence` is that of a fit or an audit, in its JSON form. It adds the fitted curves and valleys.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.legend import Legend
from matplotlib.ticker import MaxNLocator

from popstudy.clustering.result import Clustering, make_cluster_names
from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.figures.catalogues import clusters
from popstudy.studies.figures.catalogues.clusters import Evidence, plot_clusters
from popstudy.studies.plugins.plugin import get_builtin_code
from popstudy.studies.presentation.figure_style import (
    DARK_GREY,
    GREY,
    REFERENCE_BAND,
    shorten_label,
)
from popstudy.studies.presentation.formatting import (
    format_p_statement,
    get_displayed_valleys,
    get_estimate,
)
from popstudy.studies.registry import FIGURES

_MAX_PAIRED_COORDINATES = 8  # more would make the panels too small to read


def plot_catalogue(
    catalogue: Catalogue, clustering: Clustering, ax: Axes | None = None, evidence: Evidence = None
) -> Axes:
    """Draw one panel: the registered figure for these coordinates, or else the first two."""
    if registered := FIGURES.get(catalogue.coordinates[:2]):
        ax = get_builtin_code(registered).load()(catalogue, clustering, ax)
    else:
        ax = plot_clusters(catalogue, clustering, ax, evidence=evidence)
    assert ax is not None
    if len(catalogue.coordinates) <= 2 and get_displayed_valleys(evidence):
        _mark_valleys(ax, evidence, range(len(catalogue.coordinates)))
        clusters.draw_legend(ax, **{"loc": "upper left"} if registered else {})
    return ax


def plot_pairs(
    catalogue: Catalogue, clustering: Clustering, figure: FigureBase, evidence: Evidence = None
) -> FigureBase:
    """Draw a corner plot: every pair of coordinates, with histograms on the diagonal."""
    names = catalogue.coordinates[:_MAX_PAIRED_COORDINATES]
    grid = figure.subplots(len(names), len(names), sharex="col", squeeze=False)
    handles_by_label: dict[str, Any] = {}
    for (row, column), ax in np.ndenumerate(grid):
        if column > row:
            ax.remove()
            continue
        indices = [*dict.fromkeys([column, row])]
        pair = [names[index] for index in indices]
        plot_clusters(catalogue, clustering, ax, coordinates=pair, evidence=evidence)
        if len(indices) == 2 or len(names) == 1:
            _mark_valleys(ax, evidence, indices)
        handles, labels = ax.get_legend_handles_labels()
        handles_by_label |= dict(zip(labels, handles, strict=True))
        if (legend := ax.get_legend()) is not None:
            legend.remove()
        ax.set(xlabel=shorten_label(names[column]), ylabel=shorten_label(names[row]))
        ax.xaxis.set_major_locator(MaxNLocator(4))
        if row == column:
            ax.set(yticks=[], ylabel="", ylim=(0, 1.05 * ax.dataLim.ymax))
            ax.spines["left"].set_visible(False)
        ax.label_outer()
    legend = figure.legend(handles_by_label.values(), handles_by_label, loc="upper right")
    clusters.set_legend_marker_size(legend)
    return figure


def plot_overview(
    catalogue: Catalogue,
    clustering: Clustering,
    evidence: Evidence = None,
    names: Sequence[str] = (),
) -> Figure:
    """Draw a histogram, scatter plot or corner plot, and the profile of the strongest valley.

    `names` replace "cluster 1", "cluster 2" and so on in the legend.
    """
    dimension = min(len(catalogue.coordinates), _MAX_PAIRED_COORDINATES)
    valleys = [v for v in get_displayed_valleys(evidence)[:1] if v["profile"] and dimension > 1]
    if dimension > 2:
        heights = [min(2.3 * dimension, 8.7), 2.2][: 1 + len(valleys)]
        figure = Figure(figsize=(heights[0], sum(heights)), layout="constrained")
        subfigures = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        plot_pairs(catalogue, clustering, subfigures[0], evidence)
        profile_axes = [subfigure.subplots() for subfigure in subfigures[1:]]
    else:
        size = (8.4 if valleys else 5.6, 3.8 if dimension == 1 else 4.2)
        figure, widths = Figure(figsize=size, layout="constrained"), [1.6, 1][: 1 + len(valleys)]
        main, *profile_axes = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
        plot_catalogue(catalogue, clustering, main, evidence)
    for ax, valley in zip(profile_axes, valleys, strict=True):
        _draw_profile(ax, valley, _format_valley_label(evidence, valley))
    aliases = dict(zip(make_cluster_names(len(names)), map(shorten_label, names), strict=True))
    for text in (text for legend in figure.findobj(Legend) for text in legend.get_texts()):
        text.set_text(re.sub(r"^cluster \d+", lambda m: aliases.get(m[0], m[0]), text.get_text()))
    return figure


def describe_overview(catalogue: Catalogue, evidence: Evidence) -> str:
    """Return a self-contained caption for `plot_overview`."""
    dimension = len(catalogue.coordinates)
    sentences = [f"The {len(catalogue):,} objects, coloured by their most probable cluster."]
    if dimension > _MAX_PAIRED_COORDINATES:
        sentences.append(f"Only {_MAX_PAIRED_COORDINATES} of {dimension} coordinates are shown.")
    if dimension > 1:
        sentences.append("Each outline encloses 86% of a cluster's members; a background has none.")
    if dimension != 2 and evidence:
        sentences.append("The curves are the fitted Gaussians (dashed) and their sum (solid).")
        if catalogue.errors is not None or catalogue.limits is not None:
            sentences.append(
                "A fit that models errors and limits describes the true values, so its curves "
                "need not follow the histogram of the measured values."
            )
    if valleys := get_displayed_valleys(evidence):
        subject = "the strongest candidate valley, which is not significant"
        subject = "each significant valley" if _is_significant(evidence) else subject
        sentences.append(f"A {'dotted line' if dimension == 1 else 'cross'} marks {subject}.")
        if dimension > 1 and valleys[0]["profile"]:
            sentences.append(
                "The last panel shows the objects that the gap test counted along the dotted "
                "line, and their smoothed density."
            )
        if dimension == 1 or valleys[0]["profile"]:
            sentences.append("The grey band is the interval of the valley's position.")
    return " ".join(sentences)


def _is_significant(evidence: Evidence) -> bool:
    return bool(evidence and evidence["valleys"])


def _format_valley_label(evidence: Evidence, valley: Mapping[str, Any]) -> str:
    name = "valley" if _is_significant(evidence) else "candidate valley"
    return f"{name} ({format_p_statement(valley['p_value'])})"


def _mark_valleys(ax: Axes, evidence: Evidence, indices: Sequence[int]) -> None:
    """Mark each valley: by a line and its interval on a histogram, or by a cross in a plane."""
    valleys = get_displayed_valleys(evidence)
    # Mass figures have logarithmic axes, whereas the catalogue stores logarithms.
    scales = [np.exp if s == "log" else np.asarray for s in (ax.get_xscale(), ax.get_yscale())]
    colour = DARK_GREY if _is_significant(evidence) else GREY
    for rank, valley in enumerate(valleys):
        label = "valleys" if len(valleys) > 1 else _format_valley_label(evidence, valley)
        options: dict[str, Any] = {"color": colour, "label": None if rank else label}
        if len(indices) == 1:
            position, low, high = get_estimate(valley, "position", indices[0])
            top = ax.dataLim.ymax  # keeps the mark below the legend
            ax.fill_between([low, high], top, **REFERENCE_BAND)
            ax.plot([position] * 2, [0, top], linewidth=1, linestyle=":", **options)
            continue
        points = np.array([valley["position"], *valley["peaks"]])
        x, y = (scale(points[:, index]) for scale, index in zip(scales, indices, strict=True))
        ax.plot(x[0], y[0], "X", ms=7, mec="white", mew=0.7, zorder=4, **options)
        if rank == 0:  # connect the modes of the strongest valley
            ax.plot(x[1:], y[1:], color=colour, linewidth=1, linestyle=":", zorder=3)


def _draw_profile(ax: Axes, valley: Mapping[str, Any], label: str) -> None:
    """Draw the objects that the gap test counted, along the line between the valley's modes."""
    profile = valley["profile"]
    start, stop = profile["range"]
    edges, fine = (np.linspace(start, stop, len(profile[k]) + 1) for k in ("counts", "smoothed"))
    ax.stairs(profile["counts"], edges, fill=True, color=GREY, alpha=0.45)
    ax.plot((fine[1:] + fine[:-1]) / 2, profile["smoothed"], color=DARK_GREY, linewidth=1.3)
    first, second = np.array(valley["peaks"])
    axis = np.abs(second - first).argmax()
    offsets = np.array(get_estimate(valley, "position", axis)) - first[axis]
    position, *interval = offsets / (second - first)[axis]
    ax.axvspan(*sorted(interval), **REFERENCE_BAND)
    ax.axvline(position, color=DARK_GREY, linewidth=1, linestyle=":")
    ax.set_xticks([0, 1], ["mode A", "mode B"])
    ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    ax.set(xlabel="position along the dotted line", ylabel="objects per bin", xlim=(start, stop))
    ax.set_title(f"{label[0].upper()}{label[1:]}, depth {valley['depth']:.0%}", loc="left")
