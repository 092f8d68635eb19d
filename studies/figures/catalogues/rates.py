"""Marginal rate curves with credible bands: dR/dm1, dR/dq and others."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from popstudy.clustering.result import Clustering
from popstudy.inference.rates.curves import compute_marginal, list_quantities
from popstudy.inference.rates.table import HasRates
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.coordinates import MASS_NAMES, NATURAL_COORDINATES
from popstudy.studies.figures.catalogues.binaries import set_mass_ticks
from popstudy.studies.presentation.figure_style import create_axes, escape_label, get_colour

PANEL_SIZE_INCHES = (3.7, 3.2)
_MAX_DECADES = 5  # displayed below a curve's maximum
_MAX_STEP_BINS = 50  # a curve with more bins is drawn as a line instead of steps
_SYMBOLS = {
    **{"m1": "m_1", "m2": "m_2", "chirp_mass": r"\mathcal{M}", "total_mass": "M"},
    **{"q": "q", "chi_eff": r"\chi_\mathrm{eff}", "redshift": "z"},
}


class _FitLike(Protocol):
    """The part of a `Fit` that `plot_rates` reads. `Fit` itself imports this module."""

    @property
    def clustering(self) -> Clustering: ...
    @property
    def method(self) -> str: ...
    @property
    def level(self) -> float: ...


def has_rates(density: object) -> bool:
    """Return whether a fitted density has rates in physical units."""
    return isinstance(density, HasRates) and density.rate_unit is not None


def get_default_quantities(density: HasRates) -> list[str]:
    """Return one mass (preferably m1), q, chi_eff and redshift, or else the fit's coordinates."""
    available = [name for name in NATURAL_COORDINATES if name in list_quantities(density)]
    masses = [name for name in available if name in MASS_NAMES]
    return [name for name in available if name not in masses[1:]] or list(density.coordinates)


def plot_rates(
    fit: _FitLike,
    axes: Axes | Sequence[Axes] | None = None,
    *,
    quantities: Sequence[str] | None = None,
    label: str | None = None,
) -> list[Axes]:
    """Draw a fit's rate curves: the posterior median, and a credible band at the fit's `level`.

    Parameters
    ----------
    fit : Fit
        A fit by `binned-gp`, `water-filling` or `hierarchical`.
    axes : Axes or sequence of Axes, optional
        One per quantity. To overlay a second fit, pass the result of the first call, as in
        ``plot_rates(second_fit, plot_rates(first_fit))``. By default, a new figure.
    quantities : sequence of str, optional
        The horizontal axes. By default, those that `axes` already show, or else m1 and q,
        followed by chi_eff and redshift if they were fitted.
    label : str, optional
        The fit's name in the legend. By default, the method's name.

    Returns
    -------
    list of Axes
    """
    density = fit.clustering.density
    if not isinstance(density, HasRates):
        raise InputError(
            f"A fit by {fit.method} has no rates. Use binned-gp, water-filling or hierarchical."
        )
    panels = [] if axes is None else list(np.ravel(np.array(axes, dtype=object)))
    if quantities is None:
        existing = [ax.get_gid() for ax in panels]
        quantities = existing if existing and all(existing) else get_default_quantities(density)
        quantities = quantities[: len(panels) or None]
    quantities = [quantities] if isinstance(quantities, str) else quantities
    panels = panels or create_axes(len(quantities), PANEL_SIZE_INCHES)
    if len(panels) != len(quantities):
        raise InputError(f"Expected one Axes for each of {quantities}, but got {len(panels)}.")
    name = f"{label or fit.method}, {100 * fit.level:g}% band"
    for ax, quantity in zip(panels, quantities, strict=True):
        draw_band(ax, compute_marginal(density, quantity), fit.level, label=name)
    panels[0].legend(loc="lower center", frameon=False, fontsize=8)
    return panels


def draw_band(
    ax: Axes,
    curve: xr.DataArray,
    level: float,
    *,
    label: str | None = None,
    colour: str | None = None,
) -> None:
    """Draw the median and central band of a curve from `compute_marginal`, and label the axes."""
    quantity, colour = str(curve.dims[-1]), colour or get_colour(len(ax.lines))
    low, median, high = np.quantile(curve, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
    x = curve[quantity].values
    if len(x) <= _MAX_STEP_BINS:
        x = np.column_stack([curve[f"{quantity}_low"], curve[f"{quantity}_high"]]).ravel()
        low, median, high = (values.repeat(2) for values in (low, median, high))
    ax.fill_between(x, low, high, color=colour, alpha=0.22, linewidth=0)
    ax.plot(x, median, color=colour, label=label and escape_label(label))
    ax.set_gid(quantity)  # lets `plot_rates` overlay another fit on the same quantity
    _label_axes(ax, curve, quantity)
    if curve.attrs["long_name"].startswith("dN"):
        return
    bottom = max(np.nanmin(low), np.nanmax(high) / 10**_MAX_DECADES) / 1.5
    top = np.nanmax(high) * 1.5
    if ax.get_yscale() == "log":
        bottom, top = min(bottom, ax.get_ylim()[0]), max(top, ax.get_ylim()[1])
    ax.set(yscale="log", ylim=(bottom, top))


def _label_axes(ax: Axes, curve: xr.DataArray, quantity: str) -> None:
    name = curve.attrs["long_name"]
    units = escape_label(curve.attrs["units"]).replace("Msun", r"$M_\odot$")
    units = units.replace("^-3", "$^{-3}$").replace("^-1", "$^{-1}$").replace("$$", "")
    if symbol := _SYMBOLS.get(quantity):
        xlabel, name = f"${symbol}$", f"${name.replace(quantity, ' ' + symbol)}$"
    else:
        xlabel, name = escape_label(quantity), escape_label(name)
    ax.set(xlabel=xlabel, ylabel=f"{name} ({units})")
    if curve[quantity].attrs.get("units") == "Msun":
        ax.set(xscale="log", xlabel=f"{xlabel} (solar masses)")
        set_mass_ticks(ax.xaxis)
