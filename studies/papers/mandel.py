"""Mandel et al. (2017): Model-independent inference on compact-binary observations."""

from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client
from matplotlib.figure import Figure

from popstudy.clustering.result import Clustering
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.gw.binaries import simulate_binaries
from popstudy.studies.commands.replay import replay
from popstudy.studies.design.spec import Study
from popstudy.studies.figures.catalogues import binaries as plots
from popstudy.studies.figures.catalogues.binned import plot_density, plot_flooding, plot_islands
from popstudy.studies.figures.panels import PAGE_WIDTH_INCHES, Panels
from popstudy.studies.papers.rerun import QUICK_REPLICATES, Rerun
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.figure_style import use_style
from popstudy.studies.report.charts import add_factor_figure
from popstudy.studies.report.score_view import ScoreView
from popstudy.studies.report.tables import add_score_table
from popstudy.validation.comparison.matching import match_classes

SEED = 2017
FULL_REPLICATES = 200
SIZES = [10, 20, 40, 80, 160, 400]
UNEQUAL_SIZES = [400, 1120]  # at 1:5:50, 1120 events include 20 of the rarest class
_BINNED_METHODS = [{"name": "water-filling"}, {"name": "binned-gp"}]
_METHODS_TEXT = (
    "We repeated the analyses of Mandel et al. (2017) on mock catalogues of compact binaries, "
    "drawn from a substitute for their population and measured with their equation 1. We clustered "
    "each catalogue by k-means, and by thresholding the posterior mean of a Gaussian-process "
    "density on 15 by 15 bins in log mass. We also partitioned that density among its modes, "
    "without fixing their number. Performance measures and their Monte Carlo errors follow Morris "
    "et al. (2019)."
)
_TERMS = {"Unassigned fraction": "The probability below water-filling's density threshold."}


def reproduce_paper(out: Path, *, full: bool, client: Client) -> None:
    """Rerun the paper's analyses, and write report.html, figures/ and tables/ in `out`."""
    document = Document("Mandel et al. 2017, rerun", "Clustering compact binaries without a model")
    rerun = Rerun(document, out, client, is_full=full)
    document.add_paragraph(
        "The population is a StarTrack-like substitute for the paper's, and the noise is its "
        "equation 1. Figures show the first replicate, and ± is a Monte Carlo standard error."
    )
    if not full:
        document.add_paragraph(
            f"This quick run has {QUICK_REPLICATES} replicates: the single-catalogue figures are "
            "final, but the scores are imprecise. Run again with --full in the same directory."
        )
    with use_style():
        _report_kmeans(rerun)
        _report_binned_methods(rerun)
        study = _make_study(rerun, "unequal", "1:5:50", UNEQUAL_SIZES, _BINNED_METHODS)
        document.add_heading("Classes in the ratio 1:5:50")
        _add_binned_tables(document, rerun.run_study(study), "unequal")
    inputs = {"Command": f"popstudy paper mandel-2017{' --full' if full else ''}"}
    document.add_appendix(methods=_METHODS_TEXT, inputs=inputs, seed=SEED, terms=_TERMS)
    rerun.write_report()


def _make_study(rerun: Rerun, name: str, ratio: str, sizes: list[int], methods: list[Any]) -> Study:
    return rerun.load_study(
        {
            "name": name,
            "seed": SEED,
            "replicates": FULL_REPLICATES,
            "catalogue": {"source": "binaries", "noise": "paper", "ratio": ratio},
            "sweep": {"size": sizes},
            "method": methods,
        }
    )


def _replay_first_fit(study: Study, method: str, size: int) -> tuple[Catalogue, Clustering]:
    catalogue, result = replay(study, method=method, cell={"size": size})
    assert isinstance(result, Clustering)
    return catalogue, result


def _report_kmeans(rerun: Rerun) -> None:
    inputs = {"true masses": "truth", "bag": "samples"}
    methods = [{"name": "kmeans", "label": label, "on": on} for label, on in inputs.items()]
    study = _make_study(rerun, "kmeans", "1:1:2", [20, 80, 400], methods)
    document, scores = rerun.document, rerun.run_study(study)
    catalogue, truth_fit = _replay_first_fit(study, "true masses", 400)
    _, sample_fit = _replay_first_fit(study, "bag", 400)
    truth = simulate_binaries(np.random.default_rng(SEED), size=5000, samples=1).truth
    assert truth is not None and truth.points is not None

    document.add_heading("The population and k-means")
    captions = [
        "The population's true masses.",
        "k-means on the true masses of 400 binaries. Crosses are the cluster centres.",
        "500 posterior samples of each binary.",
        'k-means on those samples, pooled: the paper\'s "bag".',
        "Each binary at its true masses, coloured by its samples' mean cluster membership.",
    ]
    figures = [Panels.create_grid(1, height=3.4) for _ in captions]
    axes = [panels.axes[0] for panels in figures]
    plots.plot_masses(Catalogue(points=truth.points, truth=truth), None, axes[0])
    plots.plot_kmeans(catalogue, truth_fit, axes[1], on="truth")
    plots.plot_samples(catalogue, axes[2])
    plots.plot_kmeans(catalogue, sample_fit, axes[3], on="samples")
    plots.plot_association(catalogue, sample_fit, axes[4])
    for number, (panels, caption) in enumerate(zip(figures, captions, strict=True), start=1):
        document.add_figure(f"figure-{number}", panels.finish(), caption)
    caption = "k-means. A Jaccard index of 1 is the perfect classification that the paper reports."
    add_score_table(document, scores, "kmeans", ["jaccard", "bias", "empirical_se"], caption)


def _report_binned_methods(rerun: Rerun) -> None:
    study = _make_study(rerun, "sizes", "1:1:2", SIZES, _BINNED_METHODS)
    document, scores = rerun.document, rerun.run_study(study)
    fits = {size: _replay_first_fit(study, "water-filling", size) for size in SIZES}

    document.add_heading("The binned Gaussian process and water filling")
    panels = Panels.create_grid(len(fits), height=2.3)
    for ax, (size, (_, clustering)) in zip(panels.axes, fits.items(), strict=True):
        plot_density(clustering, ax)
        fraction = clustering.diagnostics["under_water"]
        panels.set_title(ax, f"{size} events", f"{fraction:.1%} unassigned")
    document.add_figure("figure-6", panels.finish(), "The posterior mean density.")

    panels, largest_fit = Panels.create_grid(2, height=3.4), fits[SIZES[-1]][1]
    plot_islands(largest_fit, panels.axes[0])
    plot_flooding(largest_fit, panels.axes[1])
    caption = f"The clusters at {SIZES[-1]} events, and the area below each density threshold."
    document.add_figure("figure-7", panels.finish(), caption)

    figure = Figure(figsize=(PAGE_WIDTH_INCHES, 4.2), layout="constrained")
    for subfigure, size in zip(figure.subfigures(1, 2, squeeze=False)[0], (80, 400), strict=True):
        names, truths = _match_true_classes(*fits[size])
        plots.plot_fractions(fits[size][1], subfigure, names=names, truths=truths)
        subfigure.suptitle(f"{size} events")
    caption = "The posteriors of the fractions. Lines are the true class probabilities."
    document.add_figure("figure-8", figure, caption)

    caption = (
        "The recovery rate of the three classes, over many catalogues where the paper has one. "
        "binned-gp infers the cluster count."
    )
    add_factor_figure(document, scores, "recovery", ["recovery"], caption)
    _add_binned_tables(document, scores, "sizes")


def _add_binned_tables(document: Document, scores: ScoreView, name: str) -> None:
    measures = ["recovery", "diagnostic_under_water", "diagnostic_under_water_ok", "failure_rate"]
    caption = "Recovery, the unassigned fraction (under_water), and how often it is at most 5%."
    add_score_table(document, scores, f"{name}-recovery", measures, caption)
    measures = ["bias", "coverage", "interval_width"]
    caption = "The fractions and their 90% intervals."
    add_score_table(document, scores, f"{name}-fractions", measures, caption)


def _match_true_classes(catalogue: Catalogue, fit: Clustering) -> tuple[list[str], list[float]]:
    """Return the name and true fraction of the class that each cluster matches."""
    truth, count = catalogue.truth, fit.n_clusters
    assert truth is not None and truth.labels is not None and truth.fractions is not None
    names, fractions = ["unmatched"] * count, [np.nan] * count
    match = match_classes(truth.labels, fit.labels, n_classes=len(truth.classes), n_clusters=count)
    for name, fraction, cluster in zip(truth.classes, truth.fractions, match.clusters, strict=True):
        if cluster >= 0:
            names[cluster], fractions[cluster] = name, fraction
    return names, fractions
