"""The result of `audit` with a null model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

import popstudy
from popstudy.clustering.result import Clustering
from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.audit.null.curves import Curve, Feature
from popstudy.studies.audit.separation import SIGNIFICANCE
from popstudy.studies.audit.subject import LEVEL
from popstudy.studies.fit.document import add_parameter_table, tabulate_records
from popstudy.studies.inputs import describe_inputs, format_input_name, format_method, format_origin
from popstudy.studies.plugins.plugin import Method
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.exit_codes import EXIT_INCONCLUSIVE, EXIT_SUCCESS
from popstudy.studies.presentation.formatting import (
    format_count,
    format_number,
    format_p_statement,
    format_p_value,
)
from popstudy.studies.presentation.serialisation import to_json_value
from popstudy.studies.presentation.terminal import DocumentResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TERMS = {
    "Null model": "The smooth population that the data are tested against.",
    "Null catalogue": "A mock of the same size, errors and selection as the data, drawn from the "
    "null model with parameters from its posterior.",
    "Flexible fit": "A binned density, which assumes smoothness but no functional form.",
    "Bump, dip": "A range in which the flexible fit is above, or below, both its flanks and the "
    "null catalogues' fits.",
    "Local sigmas": "A feature's contrast with its flanks, in standard deviations of that contrast "
    "among the catalogues.",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NullAudit(DocumentResult):
    """A test of a catalogue's bumps and dips against a smooth model. It prints as a summary.

    Attributes
    ----------
    model : str
        The null model's name.
    features : tuple
        The bumps and dips, strongest first, each with its `kind`, `position` and `p_value`.
    curves : tuple
        For each coordinate searched, the rate curves of the `data` and of the `mocks`.
    null_fit : Clustering
        The null model's fit. The parameters are in its `estimates`.
    simulations : int
        The number of null catalogues that were fitted. No p-value is below 1 / (simulations + 1).
    converged : bool
        Whether both fits of the data converged.
    catalogue, null_method, flexible_method, seed, inputs, notes
        The data, the methods and their inputs, and notes for the user.
    """

    catalogue: Catalogue
    model: str
    null_fit: Clustering
    null_method: Method
    flexible_method: Method
    features: tuple[Feature, ...]
    curves: tuple[Curve, ...]
    simulations: int
    converged: bool
    seed: int
    inputs: Mapping[str, Any]
    notes: tuple[str, ...]

    @property
    def p_value(self) -> float:
        """The global p-value, which is that of the strongest feature."""
        return min((feature.p_value for feature in self.features), default=1.0)

    @property
    def exit_code(self) -> int:
        """The command's exit code: 0, or 3 if a fit of the data did not converge."""
        return EXIT_SUCCESS if self.converged else EXIT_INCONCLUSIVE

    @property
    def headline(self) -> str:
        """The conclusion, in one sentence."""
        objects = format_count(len(self.catalogue), "object")
        model = f"the model {self.model} ({format_p_statement(self.p_value)})"
        if self.p_value <= SIGNIFICANCE:
            feature = self.features[0]
            return (
                f"The {feature.kind} at {feature.quantity} = {format_number(feature.value)} in "
                f"{objects} is significant under {model}."
            )
        if (self.simulations + 1) * SIGNIFICANCE < 1:
            mocks = format_count(self.simulations, "null catalogue")
            return f"{mocks} are too few to reject {model}. Raise --replicates."
        return f"No bump or dip in {objects} is significant under {model}."

    @property
    def table(self) -> pd.DataFrame:
        """The features as text, with logarithms inverted."""
        return pd.DataFrame(
            {
                "feature": feature.kind,
                "in": feature.quantity,
                "at": format_number(feature.value),
                "range": " to ".join(map(format_number, feature.extent)),
                "local sigmas": f"{feature.sigmas:.1f}",
                "p": format_p_value(feature.p_value),
            }
            for feature in self.features
        )

    @property
    def legend(self) -> str:
        """The definitions of the columns of `table`."""
        return (
            f"Each p is the fraction of catalogues, {self.simulations} from the null model and the "
            "data, with so strong a bump or dip anywhere, so it is at least "
            f"{format_p_value(1 / (self.simulations + 1))}. It is corrected for the search, and "
            "local sigmas are not."
        )

    @property
    def parameters(self) -> dict[str, dict[str, float]]:
        """The null model's fitted parameters, each with its `median`, `low` and `high`."""
        return self.null_fit.estimates.summary(LEVEL) if self.null_fit.estimates else {}

    def plot(self, axes: list[Axes] | None = None) -> list[Axes]:
        """Draw the data's curves over the band of the null catalogues' curves.

        Parameters
        ----------
        axes : list of matplotlib.axes.Axes, optional
            One for each of `curves`. The default is a new figure.

        Returns
        -------
        list of matplotlib.axes.Axes
        """
        from popstudy.studies.audit.null.figures import draw_curves

        return draw_curves(self.curves, self.features, self.model, axes)

    def to_json(self) -> dict[str, Any]:
        """Return the summary that `--json` prints.

        Returns
        -------
        dict
            JSON types only. The test's results are under `null`.
        """
        features = [feature.to_json() for feature in self.features]
        null = {"model": self.model, "p_value": self.p_value, "features": features}
        return to_json_value(
            {
                "size": len(self.catalogue),
                "input": self.inputs,
                "coordinates": self.catalogue.coordinates,
                "method": self.flexible_method.name,
                "converged": self.converged,
                "replicates": self.simulations,
                "seed": self.seed,
                "null": null | {"parameters": self.parameters},
                "notes": self.notes,
            }
        )

    def build_document(self) -> Document:
        """Lay out the result, for the terminal and for the report."""
        subtitle = f"A test of {format_input_name(self.inputs)} against the model {self.model}."
        document = Document(
            "Are these bumps real?", subtitle, format_origin(self.inputs, self.seed)
        )
        document.add_paragraph(self.headline, "strong")
        if not self.converged:
            document.add_paragraph("A fit has NOT converged: do not rely on this.", "warning")
        if features := self.to_json()["null"]["features"]:
            numbers = tabulate_records(features, "feature", list(self.catalogue.coordinates))
            document.add_table("features", self.table, self.legend, numbers=numbers)
        document.add_deferred(self._add_details)
        document.add_notes(self.notes, "Notes")
        methods = (
            format_method(m.name, m.options) for m in (self.flexible_method, self.null_method)
        )
        inputs = describe_inputs(self.catalogue, self.inputs) | {
            "Method": " against ".join(methods)
        }
        document.add_appendix(
            methods=self._describe_methods(), inputs=inputs, seed=self.seed, terms=_TERMS
        )
        return document

    def _add_details(self, document: Document) -> None:
        from popstudy.studies.figures.panels import Panels

        panels = Panels.create_grid(len(self.curves), height=3.4, wide=True)
        self.plot(panels.axes)
        caption = (
            f"The posterior median of the flexible fit. The grey band contains {LEVEL:.0%} of the "
            f"same curves for {self.simulations} catalogues from the model {self.model}. The band "
            "is pointwise, so a null curve leaves it at some positions; the p-values are global."
        )
        document.add_figure("curves", panels.finish(), caption)
        if parameters := to_json_value(self.parameters):
            document.add_heading("The null model")
            caption = f"The fit of the model {self.model}. Brackets give {LEVEL:.0%} intervals."
            add_parameter_table(document, parameters, caption)

    def _describe_methods(self) -> str:
        method = format_method(self.flexible_method.name, self.flexible_method.options, cite=True)
        return (
            f"We tested {format_count(len(self.catalogue), 'object')} for departures from the "
            f"model {self.model} with popstudy {popstudy.__version__} (seed {self.seed}), "
            "following Farah et al. 2023. We fitted that model hierarchically, and drew "
            f"{self.simulations} catalogues from its posterior with the data's size, errors and "
            f"selection. We fitted the data and each catalogue with the method {method}. Along "
            f"{' and '.join(curve.coordinate for curve in self.curves)}, we measured the contrast "
            "of every window of bins with its two flanks, in standard deviations among the "
            "catalogues. A feature's p-value is the fraction of catalogues whose maximum contrast, "
            f"over both signs and all positions and widths, is at least as large. {self.headline}"
        )

    def __repr__(self) -> str:
        return f"<Audit against {self.model}: {format_p_statement(self.p_value)}>"
