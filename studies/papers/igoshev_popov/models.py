"""Igoshev & Popov (2013), sections 3.2 and 4.1: synthetic pulsars."""

import numpy as np
import pandas as pd

from popstudy.clustering.methods.gmm import fit_gmm_bic
from popstudy.popsim.pulsars.source import simulate_pulsars
from popstudy.studies.commands.discriminate import MIN_REPLICATES, discriminate
from popstudy.studies.figures.catalogues.pulsars import format_p_pdot_axes
from popstudy.studies.figures.panels import Panels
from popstudy.studies.figures.scores.ellipses import plot_ellipses
from popstudy.studies.papers.igoshev_popov import figures
from popstudy.studies.papers.igoshev_popov.figures import METHODS, PAPER_METHOD, SEED
from popstudy.studies.papers.rerun import Rerun
from popstudy.studies.presentation.document import Document
from popstudy.studies.report.charts import add_count_figure, add_factor_figure
from popstudy.studies.report.score_view import ScoreView
from popstudy.studies.report.tables import add_score_table
from popstudy.validation.comparison.discrimination import (
    compute_distance_matrix,
    estimate_mean_distance,
)

# The paper's Table 1, with the cluster counts from its text.
_TABLE_1 = pd.DataFrame(
    [
        ("I", "the base: arms, NE2001, a constant field", 4, "4", 0.99),
        ("II", "DM = 15 d", 5, "2", 0.89),
        ("III", "exponential field decay", 6, "not stated", 0.999),
        ("IV", "II without arms", 7, "2", 0.96),
        ("V", "II in a Galaxy three times larger", 8, "3", 0.92),
        ("VI", "two birth periods", 9, "3", 0.94),
        ("VII", "two birth fields", 10, "more than 2", 0.97),
        ("VIII", "after Popov et al. 2010, a constant field", 11, "2", 0.98),
        ("IX", "after Popov et al. 2010, with decay", 11, "3", 0.96),
    ],
    columns=["model", "what it is", "figure", "clusters", "probability"],
)
_LENIENT_THRESHOLD = 0.8  # on the KS probability, for which the paper requires 0.9


def report_models(rerun: Rerun) -> None:
    """Report Table 1 over many catalogues, and the power to distinguish each pair of models."""
    document, study = rerun.document, rerun.load_study("pulsar-models")
    scores = rerun.run_study(study)
    document.add_heading("The nine models")
    trials = [figures.TrialPanel(model, {"model": model}) for model in _TABLE_1["model"]]
    caption = "The nine models, as in Figures 4 to 11 of the paper. VIII and IX are approximate."
    figures.add_fit_figure(document, study, "figures-04-to-11", trials, caption)
    caption = "The paper's Table 1, from one catalogue per model."
    document.add_table("table-1-published", _TABLE_1, caption)
    add_count_figure(document, scores)
    caption = "Table 1 over many catalogues. A fit passes if its KS probability exceeds 0.9."
    figures.add_count_table(document, scores, "table-1", caption, "recovery")
    figures.add_probability_table(document, scores, "probabilities")
    caption = (
        f"Cluster counts at a threshold of {_LENIENT_THRESHOLD}, which most catalogues reach, and "
        "how often they differ from the count in a catalogue of Model I."
    )
    table = _tabulate_lenient_counts(scores)
    figures.add_estimate_table(document, "lenient-rule", table, caption, collapsed=True)
    losses = [name for name in scores.measures if name.startswith("catalogue_missed")]
    caption = "The birth rate that 905 detections imply, and the fraction lost at each stage."
    add_score_table(document, scores, "births", ["catalogue_births_per_century", *losses], caption)

    document.add_heading("Discrimination between the models")
    _add_ellipse_figure(document, scores)
    if study.replicates >= MIN_REPLICATES:
        comparisons = discriminate(study, **rerun.get_run_options(study))
        figures.add_power_figure(document, comparisons)
        figures.add_comparison_table(document, comparisons, "pairs-of-models", "The nine models")


def report_variations(rerun: Rerun) -> None:
    """Report how the clusters depend on the electron model, age, size and birth populations."""
    document = rerun.document
    document.add_heading("Electrons, age, size and bimodality")
    electrons = {
        "name": "pulsar-electrons",
        "seed": SEED,
        "replicates": 40,
        "catalogue": {"source": "pulsars", "model": "IV"},
        "sweep": {"electrons": ["uniform", "ne2001"]},
        "method": METHODS,
    }
    for study, subject in (
        (rerun.load_study(electrons), "Model IV by electron-density model"),
        (rerun.load_study("pulsar-age"), "Model I by maximum age, in years"),
    ):
        figures.add_count_table(document, rerun.run_study(study), study.name, f"{subject}.")
        if study.replicates >= MIN_REPLICATES:
            comparisons = discriminate(study, **rerun.get_run_options(study))
            figures.add_comparison_table(document, comparisons, f"{study.name}-pairs", subject)
    for name, caption in (
        ("pulsar-size", "Model I by catalogue size."),
        ("pulsar-bimodality", "Two birth populations, by their separation in log field."),
    ):
        scores = rerun.run_study(rerun.load_study(name))
        add_factor_figure(document, scores, name, ["n_clusters", "recovery"], caption)
        figures.add_count_table(document, scores, name, caption, "recovery")


def report_instability(rerun: Rerun) -> None:
    """Report the stability of Model I, and of two controls that are true Gaussian mixtures."""
    document, study = rerun.document, rerun.load_study("pulsar-subsampling")
    document.add_heading("Causes of instability")
    figures.add_stability_table(document, rerun.run_study(study), study.name, "Model I")

    rng = np.random.default_rng(SEED)
    fit = fit_gmm_bic(simulate_pulsars(rng, size=10_000), rng, components=3, draws=0)
    separated = fit.centres + np.outer(range(3), [0, 8])
    common = {"seed": study.seed, "replicates": study.replicates, "method": study.method}
    for name, centres, subject in (
        ("overlapping-gaussians", fit.centres, "Three true Gaussians, fitted to Model I"),
        ("parted-gaussians", separated, "The same Gaussians, well separated"),
    ):
        catalogue = {
            "source": "gaussians",
            "size": 905,
            "ratio": ":".join(f"{fraction:.3f}" for fraction in fit.fractions),
            "means": centres.round(3).tolist(),
            "covariances": fit.shapes.round(4).tolist(),
        }
        control = common | {"name": name, "catalogue": catalogue, "sweep": {"drop": [0.0, 0.1]}}
        scores = rerun.run_study(rerun.load_study(control))
        figures.add_stability_table(document, scores, name, subject)


def _tabulate_lenient_counts(scores: ScoreView) -> pd.DataFrame:
    """Reapply the paper's selection rule to the KS probabilities that each fit recorded."""
    trials = scores.trials.dataset.sel(method_name=PAPER_METHOD)
    names = sorted(str(name) for name in trials if str(name).startswith("diagnostic_probability_"))
    passes = trials[names].to_dataarray().values > _LENIENT_THRESHOLD  # (count, model, replicate)
    fallback, any_passes = trials["diagnostic_most_probable_count"].values, passes.max(axis=0)
    counts = np.where(any_passes, passes.argmax(axis=0) + 1, fallback)
    rng, rows = np.random.default_rng(SEED), []
    for model, count, passed in zip(trials["model"].values, counts, any_passes, strict=True):
        distances = compute_distance_matrix(counts[0], count, np.not_equal)
        differs = estimate_mean_distance(distances, rng)
        rows.append([model, *_estimate_mean(count), *_estimate_mean(passed), *differs])
    columns = ["model", "clusters found", "clusters found mcse", "passed", "passed mcse"]
    return pd.DataFrame(rows, columns=[*columns, "differs from I", "differs from I mcse"])


def _estimate_mean(values: np.ndarray) -> tuple[float, float]:
    return values.mean(), values.std(ddof=1) / np.sqrt(len(values))


def _add_ellipse_figure(document: Document, scores: ScoreView) -> None:
    cases = [("I", PAPER_METHOD), ("II", PAPER_METHOD), ("I", "gmm-modes")]
    panels = Panels.create_grid(len(cases), height=3)
    for ax, (model, method) in zip(panels.axes, cases, strict=True):
        plot_ellipses(scores.trials, method=method, at={"model": model}, ax=ax)
        format_p_pdot_axes(ax, np.empty((0, 2)))
        panels.set_title(ax, f"Model {model}", method)
    caption = "The ellipses of up to 30 catalogues of one model, coloured by size rank."
    document.add_figure("ellipses-between-draws", panels.finish(), caption)
