"""Plot any catalogue with its clusters. Specialised figures reuse the `draw_` functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.legend import Legend
from matplotlib.patches import StepPatch
from matplotlib.patheffects import withStroke
from scipy.special import ndtr

from popstudy.clustering.result import UNASSIGNED, Clustering, make_cluster_names
from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.studies.figures.catalogues import outlines
from popstudy.studies.presentation import figure_style as style
from popstudy.studies.presentation.figure_style import (
    DARK_GREY,
    GREY,
    LIGHT_GREY,
    escape_label,
    get_colour,
)

MAX_LEGEND_ENTRIES = 8  # more clusters are numbered on the plot instead
OUTLIER_NOTE_GID = "objects out of view"
_MAX_DRAWN_MEMBERS = 30_000  # per cluster; more would saturate the plot
# Three-pointed markers by (axis, limit flag), pointing towards the true value.
_LIMIT_MARKERS = {(0, 1): "3", (0, -1): "4", (1, 1): "1", (1, -1): "2"}
_KIND_SUFFIXES = {"separate": "", "clump": ", overdensity", "background": ", background"}

Evidence = Mapping[str, Any] | None  # of a fit or an audit, in its JSON form
Group = tuple[int, Ints, str | None]  # index, member rows and legend label
Component = tuple[float, float, float]  # fraction, mean and sigma along one coordinate


def plot_clusters(
    catalogue: Catalogue,
    clustering: Clustering | None = None,
    ax: Axes | None = None,
    *,
    coordinates: Sequence[str] | None = None,
    evidence: Mapping[str, Any] | None = None,
) -> Axes:
    """Draw the objects in two coordinates with each cluster's outline, or a histogram of one.

    An outline encloses 86% of a cluster's members. It is the 2-sigma ellipse if every cluster is
    one Gaussian, and otherwise a density contour. Far outliers are out of view, and are counted.

    Parameters
    ----------
    catalogue : Catalogue
        The objects.
    clustering : Clustering, optional
        The clusters. By default, objects are coloured by true class, if that is known.
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.
    coordinates : sequence of str, optional
        One or two coordinate names. By default, the first two.
    evidence : mapping, optional
        A `Fit`'s `evidence`, whose Gaussian components are drawn over a histogram.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, indices = style.ensure_axes(ax), _find_coordinate_indices(catalogue, coordinates)
    labels = None if clustering is None else clustering.labels
    points = catalogue.points[:, indices]
    bounds = np.array([outlines.compute_view_limits(values, labels) for values in points.T])
    if len(indices) == 1:
        edges = _draw_histogram(ax, catalogue, clustering, indices[0], bounds[0])
        if components := _get_gaussians(clustering, evidence, indices[0]):
            _draw_components(ax, components, edges, float(_get_weights(catalogue).sum()))
    else:
        limits = None if catalogue.limits is None else catalogue.limits[:, indices]
        draw_members(ax, points, catalogue, clustering, limits)
        if clustering is not None:
            draw_outlines(ax, catalogue, clustering, indices)
        ax.set(ylabel=escape_label(catalogue.coordinates[indices[1]]), ylim=_pad(bounds[1]))
    ax.set(xlabel=escape_label(catalogue.coordinates[indices[0]]), xlim=_pad(bounds[0]))
    if count := _is_outside(points, bounds.T).any(axis=1).sum():
        note = ax.text(1, 1, f"{count:,} out of view", fontsize=7, color=GREY, gid=OUTLIER_NOTE_GID)
        note.set(ha="right", va="bottom", transform=ax.transAxes)
    draw_legend(ax)
    return ax


def draw_members(
    ax: Axes,
    positions: Floats,
    catalogue: Catalogue,
    clustering: Clustering | None,
    limits: Ints | None = None,
) -> None:
    """Scatter the objects at `positions`, coloured and labelled by cluster.

    `limits` is 1 for an upper limit and -1 for a lower limit, which are drawn as arrowheads.
    """
    limits = np.zeros((len(positions), 2), dtype=int) if limits is None else limits
    area = float(np.clip(3000 / max(len(catalogue), 1), 1.5, 22))
    for index, members, label in _get_groups(catalogue, clustering):
        rows = members[:: 1 + len(members) // _MAX_DRAWN_MEMBERS]
        arrow_style = _get_group_style(index, None)
        arrow_style.update(s=max(area, 14), linewidths=0.6)
        for (axis, flag), marker in _LIMIT_MARKERS.items():
            if len(censored := rows[limits[rows, axis] == flag]):
                ax.scatter(*positions[censored, :2].T, marker=marker, **arrow_style)
        rows, alpha = rows[~limits[rows].any(axis=1)], 0.75 if len(members) < 1000 else 0.45
        ax.scatter(
            positions[rows, 0],
            positions[rows, 1],
            s=area if len(members) > 30 else max(area, 12),
            marker=style.get_marker(max(index, 0)),
            alpha=0.2 if _is_background(clustering, index) else alpha,
            linewidths=0,
            rasterized=len(catalogue) > 2000,
            **_get_group_style(index, label),
        )
    if limits.any():
        ax.scatter([], [], marker=_LIMIT_MARKERS[1, 1], c=DARK_GREY, linewidths=0.6, label="limits")


def draw_outlines(
    ax: Axes,
    catalogue: Catalogue,
    clustering: Clustering,
    indices: list[int],
    transform: Callable[[Floats], Floats] = np.asarray,
) -> None:
    """Outline each non-background cluster in the coordinates `indices`, mapped by `transform`."""
    labels = clustering.labels
    for index, centre in enumerate(clustering.centres):
        if _is_background(clustering, index):
            continue
        if clustering.n_clusters > MAX_LEGEND_ENTRIES and np.isfinite(centre).all():
            xy, halo = tuple(transform(centre[indices])), [withStroke(linewidth=2, foreground="w")]
            ax.annotate(str(index + 1), xy, ha="center", va="center", size=7, path_effects=halo)
        if _has_gaussian_clusters(clustering):
            covariance = clustering.shapes[index][np.ix_(indices, indices)]
            curves = [outlines.compute_ellipse(centre[indices], covariance)]
        else:
            curves = outlines.compute_contours(catalogue.points[labels == index][:, indices])
        for curve in curves:
            ax.plot(*transform(curve).T, color=get_colour(index), linewidth=1.1)


def draw_legend(ax: Axes, **options: Any) -> None:
    """Add a legend, if any artist has a label."""
    if not (count := len(ax.get_legend_handles_labels()[0])):
        return
    defaults = {"frameon": True, "framealpha": 0.85, "edgecolor": LIGHT_GREY, "loc": "best"}
    if any(isinstance(patch, StepPatch) for patch in ax.patches):
        # A histogram has no empty corner, so reserve a strip above it.
        row_count = -(-count // 2)
        ax.set_ylim(0, ax.dataLim.ymax / (0.94 - 0.055 * row_count))
        defaults |= {"loc": "upper center", "ncols": 2, "frameon": False}
    set_legend_marker_size(ax.legend(**defaults | options))


def set_legend_marker_size(legend: Legend) -> None:
    """Make a legend's markers opaque and of one size, however small those on the plot are."""
    for handle in legend.legend_handles:
        if isinstance(handle, PathCollection):
            handle.set(sizes=[20], alpha=1)


def format_cluster_labels(clustering: Clustering) -> list[str]:
    """Return each cluster's name and fraction, with its kind unless that is "separate"."""
    kinds = clustering.kinds or ["separate"] * clustering.n_clusters
    rows = zip(make_cluster_names(clustering.n_clusters), kinds, clustering.fractions, strict=True)
    return [f"{name}{_KIND_SUFFIXES[kind]} ({fraction:.1%})" for name, kind, fraction in rows]


def _is_background(clustering: Clustering | None, index: int) -> bool:
    kinds = (clustering and clustering.kinds) or ()
    return 0 <= index < len(kinds) and kinds[index] == "background"


def _has_gaussian_clusters(clustering: Clustering) -> bool:
    """Return whether the method models each cluster as exactly one Gaussian."""
    counts_match = clustering.diagnostics.get("n_components") == clustering.n_clusters
    return counts_match and clustering.kinds is None


def _find_coordinate_indices(catalogue: Catalogue, names: Sequence[str] | None) -> list[int]:
    names = [names] if isinstance(names, str) else names or catalogue.coordinates[:2]
    if len(names) > 2:
        raise InputError(f"Expected 1 or 2 `coordinates`, but got {names}. Use Fit.plot_pairs.")
    for name in set(names) - set(catalogue.coordinates):
        raise make_unknown_name_error("coordinate", name, catalogue.coordinates)
    return [catalogue.coordinates.index(name) for name in names]


def _is_outside(values: Floats, bounds: Floats) -> Bools:
    return (values < bounds[0]) | (values > bounds[1])


def _pad(bounds: Floats) -> tuple[float, float]:
    margin = 0.04 * (bounds[1] - bounds[0]) or 0.5
    return bounds[0] - margin, bounds[1] + margin


def _get_weights(catalogue: Catalogue) -> Floats:
    return np.ones(len(catalogue)) if catalogue.weights is None else catalogue.weights


def _draw_histogram(
    ax: Axes, catalogue: Catalogue, clustering: Clustering | None, axis: int, bounds: Floats
) -> Floats:
    """Draw the clusters' stacked histograms, and return the bin edges."""
    measurements, values = catalogue.measurements, catalogue.points[:, axis].copy()
    limits, weights = catalogue.limits, _get_weights(catalogue)
    is_limit = np.zeros(len(values), bool) if limits is None else limits[:, axis] != 0
    # Rounded values would alias against the bins, so each is dithered within its interval.
    is_rounded = measurements.rounded[:, axis]
    intervals = measurements.lower[is_rounded, axis], measurements.upper[is_rounded, axis]
    values[is_rounded] = np.random.default_rng(0).uniform(*intervals).clip(*bounds)
    values[is_rounded & _is_outside(catalogue.points[:, axis], bounds)] = np.nan
    bin_count = int(np.clip(2 * np.sqrt(len(values)), 12, 60))
    edges = np.histogram_bin_edges([], bin_count, range=tuple(bounds))
    base = np.zeros(bin_count)
    for index, members, label in _get_groups(catalogue, clustering):
        rows = members[~is_limit[members]]
        top = base + np.histogram(values[rows], edges, weights=weights[rows])[0]
        options = _get_group_style(index, label)
        ax.stairs(top, edges, baseline=base, fill=True, alpha=0.55, **options)
        base = top
    if is_limit.any():
        top = base + np.histogram(values[is_limit], edges, weights=weights[is_limit])[0]
        patch = ax.stairs(top, edges, baseline=base, fill=True, facecolor="none", edgecolor=GREY)
        patch.set(hatch="////", label="limits, at their bounds")
    ax.set_ylabel("objects per bin" if catalogue.weights is None else "weighted objects per bin")
    return edges


def _get_gaussians(clustering: Clustering | None, evidence: Evidence, axis: int) -> list[Component]:
    if clustering is not None and _has_gaussian_clusters(clustering):
        sigmas = np.sqrt(clustering.shapes[:, axis, axis])
        return [*zip(clustering.fractions, clustering.centres[:, axis], sigmas, strict=True)]
    components = evidence["components"] if evidence else []
    return [(item["fraction"], item["mean"][axis], item["sigma"][axis]) for item in components]


def _draw_components(ax: Axes, components: list[Component], edges: Floats, total: float) -> None:
    """Draw each Gaussian component and their sum, as expected counts per bin."""
    fractions, means, sigmas = np.transpose(components)[..., None]
    x, half_width = np.linspace(*_pad(edges[[0, -1]]), 400), (edges[1] - edges[0]) / 2
    upper, lower = (ndtr((x + offset - means) / sigmas) for offset in (half_width, -half_width))
    curves = total * fractions * (upper - lower)
    if len(curves) > 1:
        lines = ax.plot(x, curves.T, color=DARK_GREY, linewidth=0.7, linestyle="--")
        lines[0].set_label("Gaussian components")
    label = "mixture" if len(curves) > 1 else "single Gaussian"
    ax.plot(x, curves.sum(axis=0), color=DARK_GREY, linewidth=1.3, label=label)


def _get_group_style(index: int, label: str | None) -> dict[str, Any]:
    label = escape_label(label) if label is not None and index < MAX_LEGEND_ENTRIES else None
    return {"color": GREY if index == UNASSIGNED else get_colour(index), "label": label}


def _get_groups(catalogue: Catalogue, clustering: Clustering | None) -> list[Group]:
    if clustering is not None:
        labels = clustering.labels
        names: dict[int, str | None] = dict(enumerate(format_cluster_labels(clustering)))
        if clustering.n_clusters > MAX_LEGEND_ENTRIES:
            names = dict.fromkeys(names)
        if (labels == UNASSIGNED).any():
            names[UNASSIGNED] = "unassigned"
    elif catalogue.truth is not None and catalogue.truth.labels is not None:
        labels, names = catalogue.truth.labels, dict(enumerate(catalogue.truth.classes))
    else:
        return [(0, np.arange(len(catalogue)), None)]
    return [(index, np.flatnonzero(labels == index), name) for index, name in names.items()]
