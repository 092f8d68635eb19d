"""The figure of the audited clusters' stability."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from popstudy.studies.audit.stability import PERTURBATION_LABELS, STABLE_JACCARD
from popstudy.studies.audit.verdicts import ClusterAuditResult
from popstudy.studies.figures.catalogues.clusters import MAX_LEGEND_ENTRIES
from popstudy.studies.figures.panels import Panels
from popstudy.studies.presentation.figure_style import GREY, get_colour, get_marker, shorten_label
from popstudy.validation.scoring.monte_carlo import compute_interval


def plot_stability(clusters: Sequence[ClusterAuditResult]) -> Figure:
    """Plot each cluster's survival rate and mean Jaccard index, by perturbation."""
    panels = Panels.create_grid(2, height=2.6)
    survival_ax, jaccard_ax = panels.axes
    labels = [PERTURBATION_LABELS[name].replace(" ", "\n") for name in clusters[0].stability]
    for index, cluster in enumerate(clusters):
        scores = [(s.survival_rate, s.reruns, s.value, s.mcse) for s in cluster.stability.values()]
        survival, reruns, jaccard, errors = np.array(scores).T
        positions = np.arange(len(labels)) + 0.4 * ((index + 0.5) / len(clusters) - 0.5)
        style: dict[str, Any] = {"fmt": get_marker(index), "color": get_colour(index)}
        style["label"] = shorten_label(cluster.name) if index < MAX_LEGEND_ENTRIES else None
        for ax, values in ((survival_ax, survival), (jaccard_ax, jaccard)):
            bounds = np.clip(
                compute_interval(values, errors, reruns, exact=ax is survival_ax), 0, 1
            )
            ax.errorbar(positions, values, np.abs(bounds - values), **style)
    for ax, threshold in ((survival_ax, 0.5), (jaccard_ax, STABLE_JACCARD)):
        ax.axhline(threshold, color=GREY, linewidth=0.8, linestyle="--")
        ax.set_xticks(range(len(labels)), labels)
        ax.set_ylim(-0.04, 1.04)
    survival_ax.set_ylabel("reruns in which the split survived")
    survival_ax.yaxis.set_major_formatter(PercentFormatter(1))
    jaccard_ax.set_ylabel("mean Jaccard index")
    jaccard_ax.legend(loc="lower left", ncols=1 + (len(clusters) > 4))
    return panels.finish()
