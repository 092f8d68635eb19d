"""The figures and tables shared by the parts of the Igoshev & Popov (2013) rerun."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from popstudy.clustering.result import Clustering
from popstudy.studies.commands.replay import replay
from popstudy.studies.design.spec import Study
from popstudy.studies.figures.catalogues.pulsars import plot_p_pdot
from popstudy.studies.figures.panels import Panels
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.formatting import format_count, format_with_error
from popstudy.studies.report.score_view import ScoreView
from popstudy.studies.report.tables import add_score_table

PAPER_METHOD = "gmm-ks"
METHODS = [{"name": name, "draws": 0} for name in (PAPER_METHOD, "gmm-bic", "gmm-modes")]
SEED = 2013

_TEST_TITLES = {  # by (method, statistic)
    ("", "ks"): "KS test of the pulsars",
    (PAPER_METHOD, "density"): "gmm-ks, whole density",
    (PAPER_METHOD, "ellipses"): "gmm-ks, matched ellipses",
    ("gmm-bic", "density"): "gmm-bic, whole density",
}


class TrialPanel(NamedTuple):
    """One trial of a study, and the title of its panel."""

    title: str
    cell: Mapping[str, Any]
    replicate: int = 0


def add_fit_figure(
    document: Document,
    study: Study,
    name: str,
    trials: Sequence[TrialPanel],
    caption: str,
    plot: Callable[..., Axes] = plot_p_pdot,
) -> None:
    """Add a figure with a panel for each trial, fitted by the paper's method."""
    panels = Panels.create_grid(len(trials), height=3.2)
    for ax, (title, cell, replicate) in zip(panels.axes, trials, strict=True):
        catalogue, fit = replay(study, replicate=replicate, method=PAPER_METHOD, cell=cell)
        assert isinstance(fit, Clustering)
        plot(catalogue, fit, ax).legend().remove()
        count = format_count(fit.n_clusters, "cluster")
        panels.set_title(ax, f"{title}: {count} at {fit.diagnostics['probability']:.2f}")
    document.add_figure(name, panels.finish(), f"{caption} Titles give the KS probability.")


def add_count_table(
    document: Document, scores: ScoreView, name: str, caption: str, *extra_measures: str
) -> None:
    """Add a table of the cluster counts, `extra_measures` and the KS probabilities."""
    measures = ["n_clusters", *extra_measures, "diagnostic_probability", "diagnostic_passed"]
    add_score_table(document, scores, name, measures, caption, collapsible=False)


def add_stability_table(document: Document, scores: ScoreView, name: str, subject: str) -> None:
    """Add a table that compares the fits of subsamples with the fit of the full catalogue."""
    caption = (
        f"{subject}: each fit against a fit to the full catalogue. A drop of 0 changes only the "
        "method's random seed. Shifts are in sigmas."
    )
    measures = "stability_count", "stability_ari", "stability_shift"
    add_count_table(document, scores, name, caption, *measures)


def add_probability_table(document: Document, scores: ScoreView, name: str) -> None:
    """Add a table of the KS probability for each number of components."""
    measures = [f"diagnostic_probability_{count}" for count in range(1, 6)]
    caption = "The mean KS probability of the most probable mixture of 1 to 5 Gaussians."
    add_score_table(document, scores, name, measures, caption)


def add_power_figure(document: Document, comparisons: pd.DataFrame) -> None:
    """Add a heat map of each test's power, from the result of `discriminate`."""
    names = comparisons["first"].unique()
    groups = comparisons[comparisons["measure"] == "power"].groupby(["method", "statistic"])
    panels = Panels.create_grid(len(_TEST_TITLES), height=3)
    for ax, (test, title) in zip(panels.axes, _TEST_TITLES.items(), strict=True):
        table = groups.get_group(test).pivot(index="first", columns="second", values="value")
        powers = table.loc[names, names].to_numpy()
        ax.imshow(powers, cmap="Blues", vmin=0, vmax=1.1, aspect="auto")
        for (row, column), power in np.ndenumerate(powers):
            colour = "white" if power > 0.6 else "black"
            ax.text(column, row, f"{100 * power:.0f}", ha="center", va="center", color=colour)
        ax.set_xticks(range(len(names)), names)
        ax.set_yticks(range(len(names)), names)
        ax.set(xlabel="true model", ylabel="model tested")
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
        panels.set_title(ax, title)
    caption = (
        "The power (%) of a 5% test to distinguish a catalogue of the true model from one of the "
        "model tested. The diagonal is the control. Monte Carlo errors are in the next table."
    )
    document.add_figure("power", panels.finish(), caption)


def add_comparison_table(document: Document, pairs: pd.DataFrame, name: str, subject: str) -> None:
    """Add the paper's two criteria and each test's power, from the result of `discriminate`."""
    titles = {
        (PAPER_METHOD, "count", "mean"): "counts differ",
        (PAPER_METHOD, "ellipses", "mean"): "shift of ellipses",
    } | {(*test, "power"): f"power: {title}" for test, title in _TEST_TITLES.items()}
    texts = list(map(format_with_error, pairs["value"], pairs["mcse"], strict=True))
    pivot = pairs.assign(text=texts).pivot_table(
        "text", ["first", "second"], ["method", "statistic", "measure"], "first", sort=False
    )
    columns = {title: pivot[key] for key, title in titles.items() if key in pivot}
    table = pd.DataFrame(columns).reset_index()
    caption = f"{subject}: one catalogue of the first against one of the second."
    document.add_table(name, table, caption, numbers=pairs, key_count=2, collapsed=len(table) > 20)


def add_estimate_table(
    document: Document, name: str, numbers: pd.DataFrame, caption: str, **options: Any
) -> None:
    """Add a table that shows each column X with the error in the column "X mcse", if any."""
    error_columns = [column for column in numbers if column.endswith(" mcse")]
    table = numbers.drop(columns=error_columns)
    for error in error_columns:
        column = error.removesuffix(" mcse")
        table[column] = list(map(format_with_error, numbers[column], numbers[error], strict=True))
    document.add_table(name, table, caption, numbers=numbers, **options)
