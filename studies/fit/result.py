"""The result of `fit`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from rich.console import Group
from rich.text import Text

from popstudy.clustering.result import UNASSIGNED, Clustering
from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.fit.document import (
    add_estimates,
    add_evidence,
    define_terms,
    describe_methods,
)
from popstudy.studies.fit.summary import summarise_fit
from popstudy.studies.inputs import (
    describe_inputs,
    format_input_name,
    format_method,
    format_origin,
    serialise_options,
)
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.exit_codes import EXIT_INCONCLUSIVE, EXIT_SUCCESS
from popstudy.studies.presentation.formatting import format_count
from popstudy.studies.presentation.terminal import DocumentResult

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(DocumentResult):
    """One method's result on one catalogue, from `fit` or `open_fit`. It prints as a summary.

    Attributes
    ----------
    catalogue : Catalogue
        The objects that were fitted.
    clustering : Clustering
        The clusters. A method that only estimates parameters gives one cluster, and the parameters
        are in its `estimates`.
    evidence : dict or None
        For a catalogue of points, the evidence for more than one population: the p-values, the
        valleys and the Gaussian components, under the keys that `--json` prints.
    method : str
        The method's name.
    options : mapping
        The method's options.
    seed : int
        The random seed.
    level : float
        The probability content of each interval.
    inputs : mapping
        The file names and the reading options.
    folder : Path or None
        The directory in which it is saved.
    """

    catalogue: Catalogue
    clustering: Clustering
    evidence: Mapping[str, Any] | None = None
    method: str
    options: Mapping[str, Any]
    seed: int
    level: float
    inputs: Mapping[str, Any] = field(default_factory=dict)
    folder: Path | None = None

    @property
    def exit_code(self) -> int:
        """The command's exit code: 0, or 3 if the fit did not converge."""
        return EXIT_SUCCESS if self.clustering.converged else EXIT_INCONCLUSIVE

    @property
    def population(self) -> str:
        """The population that the fractions refer to: weighted, astrophysical or detected."""
        if self.catalogue.weights is not None:
            return "weighted population"
        kind = "astrophysical" if self.clustering.selection_corrected else "detected"
        return f"{kind} population"

    @property
    def memberships(self) -> pd.DataFrame:
        """One row per object, with its most probable `cluster` (from 1, or -1) and memberships."""
        from popstudy.popsim.storage import to_table

        table, labels = to_table(self.catalogue), self.clustering.labels
        added = {"cluster": np.where(labels == UNASSIGNED, UNASSIGNED, labels + 1)}
        added |= {f"probability_{i + 1}": p for i, p in enumerate(self.clustering.membership.T)}
        return table.rename(columns={name: f"{name}_given" for name in added}).assign(**added)

    def marginal(self, quantity: str, edges: ArrayLike | None = None) -> xr.DataArray:
        """Return posterior draws of the rate per unit of a quantity, such as dR/dm1.

        Parameters
        ----------
        quantity : str
            A coordinate or a derived quantity, such as ``"m1"`` or ``"q"``. For ``"redshift"`` the
            result is the rate at each redshift.
        edges : array_like, optional
            The bin edges of the curve. The default is those of the fit.

        Returns
        -------
        xarray.DataArray
            Its dimensions are `draw` and the quantity, and its unit is ``attrs["units"]``. Without
            injections it counts detected objects. A bin that the data leave unconstrained is NaN.

        Examples
        --------
        >>> fitted = popstudy.fit(popstudy.simulate("binaries", size=10, samples=50))
        >>> fitted.marginal("m1").quantile([0.05, 0.5, 0.95], "draw").dims
        ('quantile', 'm1')
        """
        return _import_curves().compute_marginal(self.clustering.density, quantity, edges)

    def rate(self, where: str | None = None) -> Floats:
        """Return posterior draws of the total rate, or of the rate in a region.

        Parameters
        ----------
        where : str, optional
            A condition on true values, such as ``"m1 > 45"``.

        Returns
        -------
        ndarray of shape (draw,)
        """
        return _import_curves().compute_rate(self.clustering.density, where)

    def correlation(self, first: str, second: str) -> Floats:
        """Return posterior draws of the population's Pearson correlation of two quantities.

        Parameters
        ----------
        first, second : str
            Quantities as for `marginal`, such as ``"q"`` and ``"chi_eff"``.

        Returns
        -------
        ndarray of shape (draw,)
        """
        return _import_curves().compute_correlation(self.clustering.density, first, second)

    def trend(self, quantity: str, along: str, edges: ArrayLike | None = None) -> xr.Dataset:
        """Return posterior draws of one quantity's mean and width, in bins of another.

        Parameters
        ----------
        quantity, along : str
            Quantities as for `marginal`, such as ``"chi_eff"`` along ``"q"``.
        edges : array_like, optional
            The bin edges of `along`.

        Returns
        -------
        xarray.Dataset
            It has `mean` and `width` (a standard deviation), by `draw` and `along`.
        """
        return _import_curves().compute_trend(self.clustering.density, quantity, along, edges)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the fit's main figure.

        A fit with merger rates shows dR/dm1 and dR/dq with their bands. Any other shows the objects
        by cluster, with the fitted curves or contours and the valleys.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw in. The default is a new figure. To overlay the rates of two fits, call
            ``parametric.plot(binned.plot())``.

        Returns
        -------
        matplotlib.axes.Axes
            The first panel.
        """
        from popstudy.studies.figures.catalogues.overview import plot_catalogue
        from popstudy.studies.figures.catalogues.rates import has_rates, plot_rates

        if not has_rates(self.clustering.density):
            return plot_catalogue(self.catalogue, self.clustering, ax, self.evidence)
        # Each panel of a rate figure has its quantity as its gid.
        panels = [a for a in ax.figure.axes if a.get_gid()] if ax and ax.get_gid() else None
        return plot_rates(self, panels or ax)[0]

    def plot_pairs(self, figure: FigureBase | None = None) -> FigureBase:
        """Draw every pair of coordinates, with histograms on the diagonal.

        Parameters
        ----------
        figure : matplotlib.figure.Figure, optional
            An empty figure to draw in. The default is a new one.

        Returns
        -------
        matplotlib.figure.Figure
            It shows at most the first eight coordinates.
        """
        from popstudy.studies.figures.catalogues.overview import plot_pairs
        from popstudy.studies.presentation.figure_style import use_style

        with use_style():
            if figure is None:
                import matplotlib.pyplot as plt

                figure = plt.figure(figsize=(7, 7), layout="constrained")
            return plot_pairs(self.catalogue, self.clustering, figure, self.evidence)

    def to_json(self) -> dict[str, Any]:
        """Return the summary that `--json` prints.

        Returns
        -------
        dict
            JSON types only. A number that is unknown or infinite is None.
        """
        metadata = {name: getattr(self, name) for name in ("method", "seed", "population")}
        metadata |= {"options": serialise_options(self.options), "input": self.inputs}
        summary = summarise_fit(self.catalogue, self.clustering, self.level, **metadata)
        return summary | ({"evidence": self.evidence} if self.evidence else {})

    def build_document(self) -> Document:
        """Lay out the result, for the terminal and for the report."""
        summary = self.to_json()
        document = Document(
            f"Fit to {format_input_name(self.inputs)}",
            self.evidence["conclusion"] if self.evidence else "",
            format_origin(self.inputs, self.seed),
        )
        add_estimates(document, summary)
        document.add_deferred(self._add_figures)
        if self.evidence:
            add_evidence(document, self.evidence, summary["coordinates"], self.level)
        document.add_notes(summary["notes"], "Notes")
        method = format_method(self.method, self.options)
        document.add_appendix(
            methods=describe_methods(summary),
            inputs=describe_inputs(self.catalogue, self.inputs) | {"Method": method},
            seed=self.seed,
            terms=define_terms(summary),
        )
        return document

    def _add_figures(self, document: Document) -> None:
        from matplotlib.figure import Figure

        from popstudy.inference.rates.table import HasRates
        from popstudy.studies.figures.catalogues import rates
        from popstudy.studies.figures.catalogues.overview import describe_overview, plot_overview

        if isinstance(density := self.clustering.density, HasRates):
            panel_count = len(rates.get_default_quantities(density))
            width, height = rates.PANEL_SIZE_INCHES
            figure = Figure(figsize=(width * panel_count, height), layout="constrained")
            rates.plot_rates(self, figure.subplots(1, panel_count))
            caption = (
                f"The {'merger rate' if rates.has_rates(density) else 'number of detected objects'}"
                f" that {self.method} fits to {format_count(len(self.catalogue), 'object')}. Lines "
                f"are posterior medians, and bands are {100 * self.level:g}% intervals."
            )
            document.add_figure("rates", figure, caption)
        figure = plot_overview(self.catalogue, self.clustering, self.evidence)
        document.add_figure("clusters", figure, describe_overview(self.catalogue, self.evidence))
        if not self.clustering.converged:
            for block in document.figures.values():
                block.figure.suptitle("The fit has not converged")

    def __repr__(self) -> str:
        return f"<Fit of {self.method} to {len(self.catalogue)} objects: {self.clustering!r}>"

    def __rich__(self) -> Group:
        location = [Text(f"\nSaved in {self.folder}")] if self.folder else []
        return Group(super().__rich__(), *location)


def _import_curves() -> ModuleType:
    """Import the module of rate curves on first use, because it imports xarray."""
    from popstudy.inference.rates import curves

    return curves
