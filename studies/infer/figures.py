"""The figures of an inference: the real and simulated catalogues, the posterior, and its tests."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.figures.panels import PAGE_WIDTH_INCHES, Panels
from popstudy.studies.infer.held_out import ChoiceTrials, HeldOut
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.figure_style import DARK_GREY, GREY, get_colour, shorten_label
from popstudy.studies.report.score_view import ScoreView
from popstudy.studies.report.trial_charts import add_estimate_figure, add_rank_figure
from popstudy.validation.scoring.monte_carlo import compute_interval
from popstudy.validation.scoring.scores import score_trials

MAX_POINTS = 3000
MAX_SCATTER_CATALOGUES = 2  # simulated ones, each in a separate panel
MAX_CORNER_PARAMETERS = 8
PROBABILITY_EDGES = (0, 0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.98, 1)


def add_catalogue_figures(document: Document, real: Catalogue, mocks: Sequence[Catalogue]) -> None:
    """Compare the real catalogue with `mocks` from the posterior."""
    if len(real.coordinates) > 1:
        caption = "The real catalogue, and catalogues simulated from the posterior."
        document.add_figure("catalogues", _plot_scatter(real, mocks), caption)
    caption = f"The real catalogue (black), and {len(mocks)} simulated from the posterior (blue)."
    document.add_figure("distributions", _plot_histograms(real, mocks), caption)


def add_held_out_figures(document: Document, held_out: HeldOut) -> None:
    """Plot the held-out estimates and ranks of the parameters, and the choices' reliability."""
    if held_out.dataset.sizes["parameter_name"]:
        view = ScoreView(held_out.dataset, score_trials(held_out.dataset)).select_kind("parameter")
        add_estimate_figure(document, view)
        add_rank_figure(document, view)
    if held_out.choices:
        caption = (
            "A reliability diagram: the options of the held-out simulations, binned by predicted "
            "probability. Calibrated probabilities lie on the line. Bars are 95% intervals."
        )
        document.add_figure("reliability", _plot_reliability(held_out.choices), caption)


def _plot_scatter(real: Catalogue, mocks: Sequence[Catalogue]) -> Figure:
    """Plot the first two coordinates of each catalogue, on common axes."""
    catalogues = [real, *mocks[:MAX_SCATTER_CATALOGUES]]
    panels = Panels.create_grid(len(catalogues), height=2.9)
    x_label, y_label = (shorten_label(name, 40) for name in real.coordinates[:2])
    for ax, catalogue in zip(panels.axes, catalogues, strict=True):
        x, y = catalogue.points[:: -(-len(catalogue) // MAX_POINTS), :2].T
        size = float(np.clip(3000 / len(x), 3, 14))
        colour = DARK_GREY if catalogue is real else get_colour(0)
        ax.scatter(x, y, size, colour, alpha=0.6, linewidths=0, rasterized=True)
        ax.set(xlabel=x_label, ylabel=y_label)
        panels.set_title(ax, "Real" if catalogue is real else "Simulated")
        if catalogue is not real:
            ax.sharex(panels.axes[0])
            ax.sharey(panels.axes[0])
    return panels.finish()


def _plot_histograms(real: Catalogue, mocks: Sequence[Catalogue]) -> Figure:
    panels = Panels.create_grid(len(real.coordinates), height=2.6)
    bin_count = int(np.clip(np.sqrt(len(real)), 6, 30))
    for axis, ax in enumerate(panels.axes):
        bounds = [np.quantile(c.points[:, axis], [0.002, 0.998]) for c in (real, *mocks)]
        edges = np.histogram_bin_edges(bounds, bin_count)
        for catalogue in (*mocks, real):
            weights = np.ones(len(catalogue)) if catalogue.weights is None else catalogue.weights
            values = catalogue.points[:, axis]
            fractions, _ = np.histogram(values, edges, weights=weights / weights.sum())
            if catalogue is real:
                ax.stairs(fractions, edges, color=DARK_GREY, linewidth=1.6)
            else:
                ax.stairs(fractions, edges, color=get_colour(0), linewidth=0.8, alpha=0.4)
        ax.set(xlabel=shorten_label(real.coordinates[axis], 40), ylabel="fraction of objects")
    return panels.finish()


def plot_corner(draws: pd.DataFrame, intervals: Mapping[str, Mapping[str, float]]) -> Figure:
    """Plot each parameter's histogram with its median and interval, and each pair's draws."""
    names = list(intervals)[:MAX_CORNER_PARAMETERS]
    # A long label takes two lines, so that it does not overlap its neighbours.
    labels = [textwrap.fill(shorten_label(name, 30).replace("_", " "), 17) for name in names]
    is_log = [draws[n].min() > 0 and intervals[n]["high"] > 10 * intervals[n]["low"] for n in names]
    inches = min(PAGE_WIDTH_INCHES, 1.8 + 1.5 * len(names))
    figure = Figure(figsize=(inches, 0.85 * inches), layout="constrained")
    axes = figure.subplots(len(names), len(names), squeeze=False, sharex="col")
    for index, name in enumerate(names):
        ax, spacing = axes[index, index], np.geomspace if is_log[index] else np.linspace
        edges = spacing(draws[name].min(), draws[name].max(), 26)
        ax.hist(draws[name], edges, color=get_colour(0), alpha=0.6)
        for key, value in intervals[name].items():
            style = "-" if key == "median" else "--"
            ax.axvline(value, color=DARK_GREY, linewidth=0.8, linestyle=style)
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
        if is_log[index]:
            ax.set_xscale("log")
        else:
            ax.locator_params(axis="x", nbins=3)
        axes[-1, index].set_xlabel(labels[index], fontsize=8)
    for column, row in combinations(range(len(names)), 2):
        ax, x, y = axes[row, column], draws[names[column]], draws[names[row]]
        ax.scatter(x, y, 3, get_colour(0), alpha=0.25, linewidths=0, rasterized=True)
        if is_log[row]:
            ax.set_yscale("log")
        else:
            ax.locator_params(axis="y", nbins=3)
        if column:
            ax.tick_params(labelleft=False)
        else:
            ax.set_ylabel(labels[row], fontsize=8)
        axes[column, row].set_visible(False)
    return figure


def _plot_reliability(choices: Mapping[str, ChoiceTrials]) -> Figure:
    panels = Panels.create_grid(len(choices), height=3)
    for ax, (name, trials) in zip(panels.axes, choices.items(), strict=True):
        predicted = trials.probabilities.ravel()
        is_true = (trials.true[:, None] == np.arange(trials.probabilities.shape[1])).ravel()
        rows = pd.DataFrame({"predicted": predicted, "observed": is_true})
        bins = rows.groupby(np.digitize(predicted, PROBABILITY_EDGES[1:-1]))
        (x, y), counts = bins.mean().to_numpy().T, bins.size().to_numpy()
        low, high = compute_interval(y, np.zeros(len(y)), counts, exact=True)
        ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle="--")
        errors = np.clip([y - low, high - y], 0, None)
        ax.errorbar(x, y, errors, fmt="o", color=get_colour(0), linewidth=0.8)
        ax.set(xlabel="predicted probability", ylabel="observed frequency")
        ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        panels.set_title(ax, name)
    return panels.finish()
