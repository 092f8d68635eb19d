"""The result of `infer`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from popstudy.inference.estimates import Estimates
from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.design.spec import Study
from popstudy.studies.infer import document as layout
from popstudy.studies.infer.analysis import Analysis
from popstudy.studies.infer.held_out import HeldOut
from popstudy.studies.infer.predictive_check import PredictiveCheck
from popstudy.studies.infer.simulator import Simulator
from popstudy.studies.infer.summaries import USER_PREFIX
from popstudy.studies.inputs import describe_inputs, format_input_name, format_method, format_origin
from popstudy.studies.plugins.code import get_callable_name
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.serialisation import to_json_value
from popstudy.studies.presentation.terminal import DocumentResult

MAX_PLOTTED_CATALOGUES = 6


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Inference(DocumentResult):
    """The result of `infer`. Check `fits` first: a rejected model measures no parameter.

    Attributes
    ----------
    fits : bool
        False if the model is rejected, or the catalogue lies outside all simulations.
    fit_p_value : float
        The posterior-predictive p-value. The model is rejected at 0.05 or below.
    outside : bool
        Whether the catalogue is farther from the prior's simulations than any of them is.
    parameters : dict
        ``{name: {"median": ..., "low": ..., "high": ...}}``. It is empty unless the model fits.
    closest : dict
        The same numbers, whether or not it fits. If it does not, they only locate the model's
        closest approach, and their intervals are meaningless.
    choices : dict
        ``{name: {option: probability}}``. These rank the options, even if none of them fits.
    draws : pandas.DataFrame
        Joint draws, with a column for each entry of the prior.
    held_out : HeldOut
        Its `scores` are the coverage, error and calibration on held-out simulations.
    discrepancies : pandas.DataFrame
        Each summary of the real catalogue beside its range in the posterior's catalogues, the most
        discrepant first.
    catalogue : Catalogue
        The real catalogue, restricted to the coordinates that were compared.
    notes : tuple of str
        Assumptions, exclusions and warnings.
    """

    study: Study
    analysis: Analysis
    misfit: PredictiveCheck
    predictive: Simulator  # simulates catalogues from the posterior's draws
    notes: tuple[str, ...]
    _inputs: Mapping[str, Any]

    @property
    def fits(self) -> bool:
        """Whether the catalogue is consistent with the model."""
        return not (self.misfit.is_rejected or self.misfit.outside)

    @property
    def fit_p_value(self) -> float:
        """The fraction of the posterior's catalogues that are as extreme as the real one."""
        return self.misfit.p_value

    @property
    def outside(self) -> bool:
        """Whether the catalogue lies outside all simulations of the prior."""
        return self.misfit.outside

    @property
    def parameters(self) -> dict[str, dict[str, float]]:
        """Each parameter's median and interval; empty if the model does not fit."""
        return self.closest if self.fits else {}

    @cached_property
    def closest(self) -> dict[str, dict[str, float]]:
        """Each parameter's median and interval, whether or not the model fits."""
        draws = {name: self.draws[name] for name in self.analysis.space.parameters}
        return Estimates(draws=draws).summary(self.study.level)

    @property
    def choices(self) -> dict[str, dict[str, float]]:
        """The probability of each option of each choice."""
        return self.analysis.choices

    @property
    def draws(self) -> pd.DataFrame:
        """Joint draws of the parameters and choices."""
        return self.analysis.draws

    @property
    def held_out(self) -> HeldOut:
        """The posterior's performance on simulations that were excluded from training."""
        return self.analysis.held_out

    @property
    def discrepancies(self) -> pd.DataFrame:
        """The real catalogue's summaries beside those of the posterior's catalogues."""
        return self.misfit.discrepancies

    @property
    def catalogue(self) -> Catalogue:
        """The real catalogue, restricted to the coordinates that were compared."""
        return self.predictive.real

    @property
    def headline(self) -> str:
        """The conclusion of the test of fit, in a sentence or two."""
        p_value = f"fit p-value {self.fit_p_value:.2g}"
        if self.misfit.has_min_p_value:
            p_value += ", the minimum that the test can give"
        if self.fits:
            return f"The model is consistent with the catalogue ({p_value})."
        verdict = "The model does not fit"
        if self.outside:
            verdict += ": the catalogue lies outside all simulations"
        elif np.isnan(self.fit_p_value):
            verdict += ": almost no posterior draw gives a catalogue"
        if np.isfinite(self.fit_p_value):
            verdict += f" ({p_value})"
        consequences = ["No parameter is measured."] if self.closest else []
        if self.choices:
            consequences.append("The probabilities only rank options of which none fits.")
        return " ".join([f"{verdict}.", *consequences])

    def to_json(self) -> dict[str, Any]:
        """Return the summary that ``--json`` prints.

        Returns
        -------
        dict
            JSON types only. A number that is unknown or infinite is None.
        """
        scores: dict[str, dict[str, Any]] = {}
        for target, measure, value, mcse in self.held_out.scores.itertuples(index=False):
            scores.setdefault(target, {})[measure] = {"value": value, "mcse": mcse}
        return to_json_value(
            {
                "headline": self.headline,
                "fits": self.fits,
                "fit_p_value": self.fit_p_value,
                "outside": self.outside,
                "parameters": self.parameters,
                "choices": self.choices,
                "closest": {} if self.fits else {k: v["median"] for k, v in self.closest.items()},
                "level": self.study.level,
                "seed": self.study.seed,
                "n_objects": len(self.catalogue),
                "simulations": self.study.replicates,
                "failed_simulations": self.analysis.simulations.failures.total(),
                "held_out_simulations": len(self.held_out),
                "held_out": scores,
                "notes": self.notes,
            }
        )

    def build_document(self) -> Document:
        """Lay out the result, for the terminal and for the report."""
        study = self.study
        document = Document(
            f"Which model made {format_input_name(self._inputs)}?",
            f"The study “{study.name}”, with {study.replicates:,} simulated catalogues.",
            f"Inferred with the study {study.name}. {format_origin(self._inputs, study.seed)}",
        )
        document.add_paragraph(self.headline, "strong" if self.fits else "warning")
        document.add_deferred(self._add_model)
        if not self.fits and len(self.discrepancies):
            layout.add_discrepancy_table(document, self.discrepancies)
        if self.choices:
            layout.add_choice_table(document, self.choices)
        if self.closest:
            layout.add_parameter_table(document, self.closest, study.level, self.fits)
        document.add_notes(self.notes)
        document.add_deferred(self._add_posterior_figures)
        document.add_heading("Calibration")
        document.add_paragraph(
            "Held-out simulations test whether the posterior was learnt accurately, and not "
            "whether the model describes the real data."
        )
        layout.add_held_out_tables(document, self.held_out, study.level)
        document.add_deferred(self._add_calibration_figures)
        inputs = describe_inputs(self.catalogue, self._inputs)
        document.add_appendix(
            methods=self._describe_methods(), inputs=inputs, seed=study.seed, terms=layout.TERMS
        )
        if study.text:
            document.add_code(study.text, "The study file")
        return document

    def _add_model(self, document: Document) -> None:
        table = self.predictive.study.catalogue
        name = table.source if isinstance(table.source, str) else get_callable_name(table.source)
        source, prior = format_method(name, table.options), layout.describe_prior(self.study.prior)
        document.add_definitions({"Source": source, "Prior": prior})

    def _add_posterior_figures(self, document: Document) -> None:
        from popstudy.studies.infer.figures import add_catalogue_figures, plot_corner

        replicates = self.misfit.replicas.replicates[:MAX_PLOTTED_CATALOGUES].tolist()
        mocks = [self.predictive.make_catalogue(replicate) for replicate in replicates]
        document.add_heading("Posterior-predictive check")
        add_catalogue_figures(document, self.catalogue, mocks)
        if self.parameters:
            document.add_heading("Posterior")
            caption = f"Joint draws. Lines are medians and {100 * self.study.level:g}% intervals."
            document.add_figure("posterior", plot_corner(self.draws, self.parameters), caption)

    def _add_calibration_figures(self, document: Document) -> None:
        from popstudy.studies.infer.figures import add_held_out_figures

        add_held_out_figures(document, self.held_out)

    def _describe_methods(self) -> str:
        summaries = f"moments and quantiles of {' and '.join(self.catalogue.coordinates)}"
        if count := sum(name.startswith(USER_PREFIX) for name in self.predictive.summaries):
            summaries = f"{count} custom summaries"
        sentences = [
            f"We simulated {self.study.replicates:,} catalogues from the prior with popstudy, "
            f"reduced each to {summaries}, and compressed those by canonical correlation analysis."
        ]
        if self.choices:
            sentences.append(
                "The probabilities of the models come from a cross-validated logistic regression, "
                "with temperature scaling (Guo et al. 2017)."
            )
        if self.closest:
            sentences.append(
                "We fitted each parameter's posterior mean and scatter by kernel ridge regression, "
                "and drew from the posterior by regression adjustment (Blum & François 2010)."
            )
        sentences.append(
            f"We tested the posterior's calibration on {len(self.held_out):,} held-out simulations "
            "(Talts et al. 2018; Säilynoja et al. 2022), and the model's fit by a "
            "posterior-predictive p-value (Meng 1994) from "
            f"{len(self.misfit.replicas.replicates)} further catalogues."
        )
        return " ".join(sentences)

    def __repr__(self) -> str:
        verdict = "fits" if self.fits else "does not fit"
        return f"<Inference of {', '.join(self.draws.columns)}: the model {verdict}>"
