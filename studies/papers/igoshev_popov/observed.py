"""Igoshev & Popov (2013), sections 3.1 and 4.2: real pulsars, bursts and Be/X-ray binaries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from popstudy.clustering.result import Clustering
from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.commands.discriminate import extract_ellipses
from popstudy.studies.design.spec import Study
from popstudy.studies.figures.catalogues.clusters import plot_clusters
from popstudy.studies.papers.igoshev_popov import figures
from popstudy.studies.papers.igoshev_popov.figures import METHODS, PAPER_METHOD, SEED, TrialPanel
from popstudy.studies.papers.rerun import Rerun
from popstudy.studies.report.score_view import ScoreView
from popstudy.studies.trial.steps import make_cell_catalogue
from popstudy.validation.comparison import discrimination

_SELECTIONS = ["normal", "normal-with-magnetars", "parkes-normal", "all"]
_LAST_4B_TRIGGER = 5586


@dataclass(frozen=True, kw_only=True, eq=False)
class CatalogueAnalysis:
    """The analysis of a real catalogue that the user must download."""

    name: str
    title: str
    flag: str  # the command-line option for the catalogue's path
    download_source: str
    read_options: dict[str, Any]
    sweep: dict[str, list[Any]]
    report: Callable[[Rerun, Study], None]

    def define_study(self, path: Path) -> dict[str, Any]:
        """Return the tables of the study, for the catalogue at `path`."""
        return {
            "name": self.name,
            "seed": SEED,
            "replicates": 12,
            "catalogue": {"source": "file", "path": str(path), **self.read_options},
            "sweep": self.sweep,
            "method": METHODS,
        }


def _report_pulsars(rerun: Rerun, study: Study) -> None:
    document, scores = rerun.document, rerun.run_study(study)
    cell = {"select": "normal", "drop": 0.0}
    document.add_notes(make_cell_catalogue(study, cell, 0).notes)
    variants: dict[str, dict[str, Any]] = {
        "normal pulsars, fitted twice": {},
        "normal pulsars, with a random 10% dropped": {"drop": 0.1},
        "those of the Parkes multibeam survey, fitted twice": {"select": "parkes-normal"},
    }
    for number, (subject, changes) in enumerate(variants.items(), start=1):
        caption = f"Counterpart of the paper's Figure {number}: {subject}."
        trials = _list_two_runs(cell | changes)
        figures.add_fit_figure(document, study, f"figure-{number:02}", trials, caption)
    figures.add_stability_table(document, scores, study.name, "Real pulsars")
    figures.add_probability_table(document, scores, f"{study.name}-probabilities")
    caption = "Fits to two full selections. Where they are the same, only the random seed differs."
    table = _compare_selections(scores)
    figures.add_estimate_table(document, "systematic-cuts", table, caption, key_count=3)


def _compare_selections(scores: ScoreView) -> pd.DataFrame:
    rng, rows = np.random.default_rng(SEED), []
    metrics = discrimination.compute_count_distance, discrimination.compute_ellipse_distance
    for method in (PAPER_METHOD, "gmm-bic"):
        trials = scores.trials.dataset.sel(method_name=method, drop_fraction=0)
        fits = {select: extract_ellipses(trials.sel(select=select)) for select in _SELECTIONS[:3]}
        for first, second in combinations_with_replacement(fits, 2):
            row: list[Any] = [method, first, second]
            for metric in metrics:
                matrix = discrimination.compute_distance_matrix(fits[first], fits[second], metric)
                row += discrimination.estimate_mean_distance(matrix, rng)
            rows.append(row)
    columns = ["method", "first", "second", "counts differ", "counts differ mcse"]
    return pd.DataFrame(rows, columns=[*columns, "shift of ellipses", "shift of ellipses mcse"])


def _report_objects(number: int, xlabel: str, ylabel: str, rerun: Rerun, study: Study) -> None:
    """Report the counterpart of the paper's Figure `number`, for objects other than pulsars."""

    def plot(catalogue: Catalogue, clustering: Clustering, ax: Axes) -> Axes:
        xlim, ylim = np.transpose([catalogue.points.min(0) - 0.3, catalogue.points.max(0) + 0.3])
        plot_clusters(catalogue, clustering, ax)
        ax.set(xlabel=xlabel, ylabel=ylabel, xlim=xlim, ylim=ylim)
        return ax

    document, scores, cell = rerun.document, rerun.run_study(study), {"drop": 0.0}
    document.add_notes(make_cell_catalogue(study, cell, 0).notes)
    caption = f"Counterpart of the paper's Figure {number}: one catalogue, fitted twice."
    figures.add_fit_figure(document, study, f"figure-{number}", _list_two_runs(cell), caption, plot)
    figures.add_stability_table(document, scores, study.name, "The same catalogue")
    figures.add_probability_table(document, scores, f"{study.name}-probabilities")


def _list_two_runs(cell: dict[str, Any]) -> list[TrialPanel]:
    return [TrialPanel(f"run {replicate + 1}", cell, replicate) for replicate in range(2)]


PULSARS = CatalogueAnalysis(
    name="observed-pulsars",
    title="Observed pulsars",
    flag="--psrcat",
    download_source="the ATNF catalogue's psrcat.db (www.atnf.csiro.au/research/pulsar/psrcat)",
    read_options={},
    sweep={"select": _SELECTIONS, "drop": [0.0, 0.03, 0.1]},
    report=_report_pulsars,
)
BURSTS = CatalogueAnalysis(
    name="bursts",
    title="Gamma-ray bursts",
    flag="--bursts",
    download_source="the table batsegrb of NASA's HEASARC (heasarc.gsfc.nasa.gov)",
    read_options={
        "columns": ["log10(t90)", "log10(fluence_3/fluence_2)"],
        "where": f"trigger_num <= {_LAST_4B_TRIGGER}",
    },
    sweep={"drop": [0.0, 0.1]},
    report=partial(_report_objects, 12, "log T90 (s)", "log hardness"),
)
XRAY_BINARIES = CatalogueAnalysis(
    name="be-x-ray-binaries",
    title="Be/X-ray binaries",
    flag="--xray",
    download_source="the catalogue of Fortin et al. 2023 (binary-revolution.github.io/HMXBwebcat)",
    read_options={"columns": ["log10(Spin_period)", "log10(Period)"], "where": "Class == 'Be'"},
    sweep={"drop": [0.0, 0.1]},
    report=partial(_report_objects, 13, "log spin period (s)", "log orbital period (days)"),
)
