"""A binned fit of the two masses: Figures 6 and 7 of Mandel et al. 2017."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, to_rgba_array

from popstudy.clustering.result import UNASSIGNED, Clustering
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.masses import MASS_COORDINATES
from popstudy.studies.figures.catalogues.binaries import add_legend_entries, format_mass_axes
from popstudy.studies.figures.catalogues.clusters import format_cluster_labels
from popstudy.studies.presentation.figure_style import LIGHT_GREY, ensure_axes, get_colour

if TYPE_CHECKING:
    from popstudy.clustering.binned.density import BinnedDensity

_COLOUR_SCALE_DECADES = 4


def plot_density(clustering: Clustering, ax: Axes | None = None) -> Axes:
    """Draw the posterior mean density of the detected objects, per unit ln m1 and ln m2.

    Parameters
    ----------
    clustering : Clustering
        A fit of the two masses by `water-filling` or `binned-gp`.
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, density = ensure_axes(ax), _get_binned_density(clustering)
    maximum, image = float(density.mean_density.max()), density.grid.to_image(density.mean_density)
    norm = LogNorm(maximum / 10**_COLOUR_SCALE_DECADES, maximum, clip=True)
    mesh = ax.pcolormesh(*map(np.exp, density.grid.edges), image.T, norm=norm, cmap="viridis")
    ax.figure.colorbar(mesh, ax=ax, label="density")
    format_mass_axes(ax, ticks=(1, 3))
    return ax


def plot_islands(clustering: Clustering, ax: Axes | None = None) -> Axes:
    """Draw the bins of each cluster, and the unassigned bins below the density threshold.

    Parameters
    ----------
    clustering : Clustering
        A fit of the two masses by `water-filling` or `binned-gp`.
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax, density = ensure_axes(ax), _get_binned_density(clustering)
    regions = density.grid.to_image(density.regions.astype(float)).T
    colours = to_rgba_array([*map(get_colour, range(clustering.n_clusters)), LIGHT_GREY])
    image = colours[np.nan_to_num(regions).astype(int)]
    image[np.isnan(regions)] = 0
    ax.pcolormesh(*map(np.exp, density.grid.edges), image)
    add_legend_entries(ax, format_cluster_labels(clustering))
    if (is_unassigned := density.regions == UNASSIGNED).any():
        fraction = density.detected_fractions[..., is_unassigned].sum(axis=-1).mean()
        ax.scatter([], [], color=LIGHT_GREY, label=f"unassigned ({fraction:.1%})")
    format_mass_axes(ax)
    ax.legend(loc="upper left")
    return ax


def plot_flooding(clustering: Clustering, ax: Axes | None = None) -> Axes:
    """Draw the area against the probability below each density threshold, marking the chosen one.

    Parameters
    ----------
    clustering : Clustering
        A fit of the two masses by `water-filling` or `binned-gp`.
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    from popstudy.clustering.binned.level_sets import compute_level_curve

    ax, density = ensure_axes(ax), _get_binned_density(clustering)
    _, area, probability = compute_level_curve(density.grid, density.mean_density)
    ax.plot(probability, area)
    if count := (density.regions == UNASSIGNED).sum():
        ax.plot(probability[count - 1], area[count - 1], "o", color=get_colour(1))
    ax.set(xlabel="probability below the threshold", ylabel="fraction of area below the threshold")
    return ax


def _get_binned_density(clustering: Clustering) -> BinnedDensity:
    from popstudy.clustering.binned.density import BinnedDensity

    density = clustering.density
    if not isinstance(density, BinnedDensity) or density.coordinates != MASS_COORDINATES:
        raise InputError(
            "`clustering` must be a water-filling or binned-gp fit in (ln_m1, ln_m2), but its "
            f"density is {type(density).__name__}{getattr(density, 'coordinates', '')}."
        )
    return density
