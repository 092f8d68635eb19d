"""The P-Pdot diagram."""

import numpy as np
from matplotlib.axes import Axes

from popstudy.clustering.result import Clustering
from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.pulsars.spin import DEATH_LINE, DIPOLE_BRAKING_CONSTANT, YEAR_S
from popstudy.studies.figures.catalogues import clusters
from popstudy.studies.presentation.figure_style import DARK_GREY, GREY, LIGHT_GREY

# Opposite corners of the region of normal pulsars, always in view so that diagrams are comparable.
_MIN_VIEW = np.array([[-2.0, -18.0], [1.2, -11.0]])
_AGES_YR = {"1 kyr": 1e3, "100 kyr": 1e5, "10 Myr": 1e7, "1 Gyr": 1e9}


def plot_p_pdot(
    catalogue: Catalogue, clustering: Clustering | None = None, ax: Axes | None = None
) -> Axes:
    """Draw pulsars with each cluster's outline, the death line, and lines of field and age.

    Parameters
    ----------
    catalogue : Catalogue
        Pulsars in (log10 P, log10 Pdot).
    clustering : Clustering, optional
        The clusters. By default, pulsars are coloured by true class, if that is known.
    ax : matplotlib.axes.Axes, optional
        The target axes. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = clusters.plot_clusters(catalogue, clustering, ax)
    clusters.draw_legend(ax, loc="upper left", handletextpad=0, borderaxespad=0, fontsize=7)
    for note in ax.findobj(lambda artist: artist.get_gid() == clusters.OUTLIER_NOTE_GID):
        note.remove()  # this diagram shows every pulsar
    format_p_pdot_axes(ax, catalogue.points)
    return ax


def format_p_pdot_axes(ax: Axes, points: Floats) -> None:
    """Add P-Pdot labels and reference lines, with limits that include the logarithmic `points`."""
    extent = np.vstack([_MIN_VIEW, points[:, :2] - 0.15, points[:, :2] + 0.15])
    low, high = extent.min(axis=0), extent.max(axis=0)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set(xlabel="log period (s)", ylabel="log period derivative")
    for exponent in range(8, 16, 2):
        intercept = np.log10(DIPOLE_BRAKING_CONSTANT) + 2 * exponent
        position = int(exponent >= 12)  # at the end that has no other labels
        _draw_line(ax, -1, intercept, f"$10^{{{exponent}}}$ G", position)
    for label, age_yr in _AGES_YR.items():  # the characteristic age, P / (2 Pdot)
        _draw_line(ax, 1, -np.log10(2 * age_yr * YEAR_S), label, 0)
    intercept = np.log10(DIPOLE_BRAKING_CONSTANT * DEATH_LINE**2)
    _draw_line(ax, 3, intercept, "death line", 0.17, bold=True)


def _draw_line(
    ax: Axes, slope: float, intercept: float, label: str, position: float, *, bold: bool = False
) -> None:
    """Draw log Pdot = intercept + slope log P, labelled at the fraction `position` along it."""
    x = np.clip(np.sort((np.array(ax.get_ylim()) - intercept) / slope), *ax.get_xlim())
    if (length := x[1] - x[0]) < 0.7:  # too little of the line is in view
        return
    ax.plot(x, intercept + slope * x, color=DARK_GREY if bold else LIGHT_GREY, lw=0.8, zorder=0.5)
    label_x = x[0] + np.clip(position * length, 0.3, length - 0.3)
    text = ax.text(label_x, intercept + slope * label_x, label, fontsize=6.5, clip_on=True)
    text.set(color=DARK_GREY if bold else GREY, ha="center", va="top" if bold else "bottom")
    angle = np.degrees(np.arctan(slope))
    text.set(rotation=angle, rotation_mode="anchor", transform_rotates_text=True)
