"""The result of an audit of clusters."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

import popstudy
from popstudy.clustering.modes.gap_test import Gaps
from popstudy.studies.audit.detection_limit import POWER
from popstudy.studies.audit.separation import POSTERIOR_DRAWS
from popstudy.studies.audit.stability import PERTURBATION_LABELS, STABLE_JACCARD
from popstudy.studies.audit.subject import LEVEL, AuditedClusters
from popstudy.studies.audit.verdicts import ClusterAuditResult
from popstudy.studies.fit.document import EVIDENCE_TERMS, add_evidence, describe_evidence_methods
from popstudy.studies.inputs import (
    describe_inputs,
    describe_unused_inputs,
    format_input_name,
    format_method,
    format_origin,
)
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.formatting import (
    format_count,
    format_p_statement,
    format_p_value,
    format_percent_interval,
)
from popstudy.studies.presentation.serialisation import to_json_value
from popstudy.studies.presentation.terminal import DocumentResult
from popstudy.studies.storage.dataset import format_failures

_TERMS = {
    "Separate population": "A significant density minimum separates the cluster from the other "
    "objects, or it is a significant overdensity or the background of one.",
    "Stable part": "Reruns reproduce the cluster, but no gap separates it from its neighbours.",
    "Artefact": "There is evidence against the cluster: it spans a gap, it consists of tied "
    "values, or reruns on nearly the same data move its boundary.",
    "Undecided": "There is too little evidence for any other verdict.",
    "Survived": f"In that rerun the cluster had a Jaccard index of at least {STABLE_JACCARD}, and "
    "was not merged with another.",
    "Mock": "A catalogue of the same size and errors, drawn from the fit. Mocks measure the "
    "method's performance if the fit is correct; they cannot show that it is.",
    "Sigma": "The Mahalanobis distance between two groups' means.",
}


def describe_gaps(gaps: Gaps) -> str:
    """State the result of the gap test in one sentence."""
    objects, populations = f"the {len(gaps.populations):,} objects", gaps.n_separated
    if count := gaps.kinds.count("clump"):
        overdensities = "1 overdensity" if count == 1 else f"{count} overdensities"
        p_value = format_p_statement(gaps.clump_p_value)
        return f"Among {objects} are {populations} populations, with {overdensities} ({p_value})."
    p_value = format_p_statement(gaps.gap_p_value)
    if populations > 1:
        return f"Significant gaps separate {objects} into {populations} populations ({p_value})."
    return f"No significant gap separates {objects} ({p_value})."


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Audit(DocumentResult):
    """The result of `audit` for a catalogue's clusters. It prints as a summary.

    Attributes
    ----------
    clusters : tuple
        One result for each cluster, with its `name`, `p_value`, `verdict` and `explanation`.
    gaps : Gaps
        The populations that the gap test finds from the points alone.
    evidence : dict
        The p-values, valleys and Gaussian components of the points, as in `Fit.evidence`.
    subject
        The `catalogue`, the `clustering` that was audited, and the `method` that was rerun.
    replicates : int
        The maximum number of trials in each series.
    mocks : int
        The number of mock catalogues that were fitted.
    seed : int
        The random seed.
    inputs : mapping
        The file names and the reading options.
    failures : Counter
        The number of failed fits, by reason.
    """

    subject: AuditedClusters
    gaps: Gaps
    evidence: Mapping[str, Any]
    clusters: tuple[ClusterAuditResult, ...]
    replicates: int
    mocks: int
    seed: int
    inputs: Mapping[str, Any]
    failures: Counter[str]

    @property
    def n_components(self) -> int:
        """The number of Gaussians needed to describe the points."""
        return int(self.evidence["n_components"])

    @property
    def n_separated(self) -> int:
        """The number of populations: those that significant gaps separate, and overdensities."""
        return self.gaps.n_separated

    @property
    def headline(self) -> str:
        """The conclusion from the points alone, which is independent of the clusters."""
        return describe_gaps(self.gaps) if self._has_samples else self.evidence["conclusion"]

    @property
    def warnings(self) -> list[str]:
        """The reasons, if any, why the audited fit should not be quoted as it is."""
        warnings = []
        if not self.subject.clustering.converged:
            warnings.append("The fit did not converge, so these may not be the method's clusters.")
        undercovered = [
            f"{cluster.name} in {cluster.coverage.hits} of {self.mocks}"
            for cluster in self.clusters
            if cluster.reproduced and cluster.coverage and cluster.coverage.is_poor
        ]
        if undercovered and not self.subject.is_surrogate:  # whose intervals are not the user's
            warnings.append(
                f"Poor coverage: in mock catalogues, the method's {LEVEL:.0%} interval contained "
                f"the true fraction of {' and of '.join(undercovered)}. An unmatched cluster "
                "counts as a miss. The intervals understate the uncertainty of these fractions."
            )
        return warnings

    @property
    def notes(self) -> list[str]:
        """The warnings, followed by notes on what was read, assumed or excluded."""
        subject = self.subject
        notes = [*subject.catalogue.notes, *subject.clustering.notes, *self.gaps.notes]
        notes += describe_unused_inputs(subject.method, subject.catalogue)
        if subject.agreement is not None:
            method = format_method(subject.method.name, subject.method.options)
            match = f"{method}, at an adjusted Rand index of {subject.agreement:.2f}"
            notes.append(
                f"Labels cannot be rerun, so stability and mocks use a surrogate method: {match}. "
                "Give --method to use yours. The gap test needs no method."
                if subject.is_surrogate
                else f"The labels are audited with {match}."
            )
        if names := ", ".join(cluster.name for cluster in self.clusters if not cluster.reproduced):
            notes.append(f"That method does not reproduce {names}, so reruns cannot test them.")
        if self._unassigned_count:
            notes.append(f"In no cluster: {format_count(self._unassigned_count, 'object')}.")
        if self.failures:
            notes.append(format_failures(self.failures))
        return [*self.warnings, *dict.fromkeys(notes)]

    @property
    def table(self) -> pd.DataFrame:
        """The main results as text, with one row for each cluster."""
        return pd.DataFrame(map(self._format_row, self.clusters))

    @property
    def stability_table(self) -> pd.DataFrame:
        """The reruns as text, with one row for each cluster and perturbation."""
        return pd.DataFrame(
            {
                "cluster": cluster.name,
                "disturbance": PERTURBATION_LABELS[name],
                "survived": f"{score.survived} of {score.reruns}",
                "Jaccard": str(score.jaccard),
            }
            for cluster in self.clusters
            for name, score in cluster.stability.items()
        )

    @property
    def legend(self) -> str:
        """The definitions of the columns of `table`."""
        return (
            "Survived counts the reruns that reproduced the cluster without merging it, and "
            "Jaccard is its mean Jaccard index; both are minima over the perturbations. Found and "
            "covered count the mock catalogues in which the method recovered the cluster, and in "
            f"which its {LEVEL:.0%} interval contained the true fraction. ± is the Monte Carlo "
            "standard error."
        )

    def to_json(self) -> dict[str, Any]:
        """Return the summary that `--json` prints.

        Returns
        -------
        dict
            JSON types only. A number that is unknown or infinite is None.
        """
        summary = {
            "size": len(self.subject.catalogue),
            "input": self.inputs,
            "coordinates": self.subject.catalogue.coordinates,
            "method": self.subject.method.name,
            "n_clusters": len(self.clusters),
            "n_components": self.n_components,
            "n_separated": self.n_separated,
            "unassigned": self._unassigned_count,
            "converged": bool(self.subject.clustering.converged),
            "replicates": self.replicates,
            "mocks": self.mocks,
            "seed": self.seed,
            "clusters": [cluster.to_json() for cluster in self.clusters],
            "notes": self.notes,
        }
        return to_json_value(summary | ({} if self._has_samples else {"evidence": self.evidence}))

    def build_document(self) -> Document:
        """Lay out the result, for the terminal and for the report."""
        catalogue, method = self.subject.catalogue, self.subject.method
        objects = f"{format_count(len(catalogue), 'object')} from {format_input_name(self.inputs)}"
        origin = format_origin(self.inputs, self.seed)
        document = Document("Are these clusters real?", f"An audit of {objects}.", origin)
        document.add_paragraph(self.headline, "strong")
        numbers = pd.json_normalize([cluster.to_json() for cluster in self.clusters], sep="_")
        details = [name for name in numbers if name.startswith(("stability_", "limits", "explan"))]
        document.add_table(
            "verdicts",
            table := self.table,
            self.legend,
            numbers=numbers.drop(columns=details),
            abridged=table.drop(columns="verdict"),
        )
        document.add_definitions(
            {
                "label " * c.name.isdigit() + c.name: [(f"{c.verdict}.", c.explanation)]
                for c in self.clusters
            }
        )
        for warning in self.warnings:
            document.add_paragraph(warning, "warning")
        document.add_deferred(self._add_details)
        document.add_notes(self.notes[len(self.warnings) :], "Notes")
        inputs = describe_inputs(catalogue, self.inputs)
        document.add_appendix(
            methods=self._describe_methods(),
            inputs=inputs | {"Method": format_method(method.name, method.options)},
            seed=self.seed,
            terms=_TERMS | EVIDENCE_TERMS,
        )
        return document

    @property
    def _has_samples(self) -> bool:
        return self.subject.catalogue.samples is not None

    @property
    def _unassigned_count(self) -> int:
        return len(self.subject.catalogue) - sum(cluster.members for cluster in self.clusters)

    def _format_row(self, cluster: ClusterAuditResult) -> dict[str, str]:
        least_stable = cluster.stability[cluster.least_stable_perturbation]
        reruns = {
            "survived": f"{least_stable.survived} of {least_stable.reruns}",
            "Jaccard": str(cluster.min_jaccard),
            "found": f"{round(cluster.recovery.value * self.mocks)} of {self.mocks}",
            "covered": f"{cluster.coverage.hits} of {self.mocks}" if cluster.coverage else "",
        }
        return {
            "cluster": cluster.name,
            "objects": f"{cluster.members:,}",
            "fraction": format_percent_interval(cluster.fraction, None, None),
            "gap p": "" if cluster.separation.is_only_cluster else format_p_value(cluster.p_value),
            **(reruns if cluster.reproduced else dict.fromkeys(reruns, "")),
            "verdict": cluster.verdict.value,
        }

    def _add_details(self, document: Document) -> None:
        from popstudy.studies.audit.figures import plot_stability
        from popstudy.studies.figures.catalogues.overview import describe_overview, plot_overview

        subject, catalogue = self.subject, self.subject.catalogue
        # A valley among point estimates is drawn only if the posterior samples confirm it.
        evidence = None if self._has_samples and self.n_separated <= 1 else self.evidence
        figure = plot_overview(catalogue, subject.clustering, evidence, names=subject.names)
        document.add_figure("clusters", figure, describe_overview(catalogue, evidence))
        if not self._has_samples:
            add_evidence(document, self.evidence, list(catalogue.coordinates), LEVEL)
        document.add_heading("Stability")
        caption = (
            "The clusters' stability in reruns of the method. Bars are 95% Monte Carlo intervals. "
            "A cluster above both dashed lines is stable."
        )
        document.add_figure("stability", plot_stability(self.clusters), caption)
        numbers = pd.DataFrame(
            {"cluster": cluster.name, "disturbance": PERTURBATION_LABELS[name], **score.to_json()}
            for cluster in self.clusters
            for name, score in cluster.stability.items()
        )
        document.add_table(
            "stability",
            self.stability_table.rename(columns={"disturbance": "perturbation"}),
            "The reruns in which each cluster's split survived, and its mean Jaccard index with "
            "its match. ± is the Monte Carlo standard error.",
            numbers=numbers.rename(columns={"value": "jaccard"}),
            key_count=2,
        )

    def _describe_methods(self) -> str:
        subject, catalogue = self.subject, self.subject.catalogue
        method = format_method(subject.method.name, subject.method.options, cite=True)
        sentences = [
            f"We audited {format_count(len(self.clusters), 'cluster')} of {len(catalogue):,} "
            f"objects in ({', '.join(catalogue.coordinates)}) with popstudy "
            f"{popstudy.__version__} (seed {self.seed})."
        ]
        if subject.agreement is None:
            sentences.append(f"They were found by the method {method}.")
        else:
            role = ", as a surrogate for the procedure that made them" * subject.is_surrogate
            sentences.append(
                f"They were given as labels. We ran the method {method}{role}; its clusters match "
                f"the labels at an adjusted Rand index of {subject.agreement:.2f}."
            )
        if self._has_samples:
            sentences.append(
                "We tested for density minima between modes, correcting for the search. Each "
                "p-value is the larger of that for the point estimates and the median over "
                f"{POSTERIOR_DRAWS} catalogues of one posterior sample per object. {self.headline}"
            )
        else:
            sentences += describe_evidence_methods(self.evidence)
        stability = self.clusters[0].stability
        counts = [score.reruns for score in stability.values()]
        times = " to ".join(map(str, dict.fromkeys([min(counts), max(counts)])))
        errors = ", and with each object perturbed by its errors" * ("errors" in stability)
        sentences.append(
            f"We reran the method {times} times each from new starts, with 3%, 10% and 30% of the "
            f"objects dropped at random (as in Igoshev & Popov 2013){errors}. We call a cluster "
            f"stable if, in every case, its mean Jaccard index exceeds {STABLE_JACCARD} (Hennig "
            "2007) by two Monte Carlo errors and it is not merged with another in most reruns. We "
            f"fitted {self.mocks} mock catalogues of the same size, drawn from the fit, and give "
            "Monte Carlo errors as in Morris et al. 2019."
        )
        if any(cluster.limits for cluster in self.clusters):
            sentences.append(
                "The absence of a gap does not imply a common origin, so we quote the Mahalanobis "
                f"distance at which a second Gaussian group is detected with {POWER:.0%} power."
            )
        return " ".join(sentences)

    def __repr__(self) -> str:
        clusters = format_count(len(self.clusters), "cluster")
        return f"<Audit of {clusters}: {self.n_separated} separated>"
