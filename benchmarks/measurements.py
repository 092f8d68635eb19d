"""Error rates on rounded, censored and weighted catalogues.

python -m benchmarks.measurements [--trials 200] [TABLE]...

The tables are splits, binned-splits, power and coverage. At 200 trials they take about 30 CPU
minutes in all.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.rates import format_percent, print_row
from benchmarks.tied_shapes import RECORDINGS, Recording, round_to_step
from popstudy.clustering.methods.binned import fit_binned_gp
from popstudy.clustering.methods.gmm import fit_gmm_modes
from popstudy.clustering.result import Clustering
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.synthetic.gaussians import simulate_gaussians

SEED = 1414
LEVEL = 0.9
Method = Callable[[Catalogue, np.random.Generator], Clustering]
COUNT_MODES: Method = partial(fit_gmm_modes, draws=0)

SURVEYS: dict[str, dict[str, Any]] = {
    "30% censored at one threshold": {"censored": 0.3},
    "30% censored, thresholds scattered by 2 sigma": {"censored": 0.3, "limit_scatter": 2.0},
    "completeness varies tenfold": {"thinning": 10.0},
}


def ignore_limits_and_weights(catalogue: Catalogue) -> Catalogue:
    """Treat limits as values, and discard the weights."""
    return replace(catalogue, limits=None, weights=None)


def drop_censored(catalogue: Catalogue) -> Catalogue:
    """Drop the objects that have limits."""
    return catalogue.take(~catalogue.measurements.censored.any(axis=1))


def estimate_split_rate(
    method: Method, recordings: list[Recording], size: int, dimensions: list[int], trials: int
) -> str:
    """Estimate the false-positive rate, cycling through `recordings` and `dimensions`."""
    events = []
    for trial in range(trials):
        rng = np.random.default_rng([SEED, size, trial])
        values = rng.standard_normal((size, dimensions[trial // len(recordings) % len(dimensions)]))
        catalogue = Catalogue(points=recordings[trial % len(recordings)](values, rng))
        events.append(method(catalogue, rng).n_clusters > 1)
    return format_percent(events)


def report_splits(trials: int) -> None:
    """Print the false-positive rates of gmm-modes."""
    print_row("one population, in 1 and 2 dimensions", "200 points", "5000 points")
    for name, recordings in RECORDINGS.items():
        print_row(
            name,
            *(estimate_split_rate(COUNT_MODES, recordings, n, [1, 2], trials) for n in (200, 5000)),
        )


def report_binned_splits(trials: int) -> None:
    """Print the false-positive rates of binned-gp."""
    print_row("one population, in 1 dimension", "binned-gp, 500 points")
    for name, recordings in RECORDINGS.items():
        print_row(name, estimate_split_rate(fit_binned_gp, recordings, 500, [1], trials))


def report_power(trials: int) -> None:
    """Print the power to detect two rounded populations."""
    print_row("two populations 6 sigma apart, rounded to 0.5 sigma", "finds two")
    for name, method, size, dimensions in (
        ("gmm-modes", COUNT_MODES, 200, 1),
        ("gmm-modes", COUNT_MODES, 200, 2),
        ("binned-gp", fit_binned_gp, 500, 1),
    ):
        rng, events = np.random.default_rng([SEED, size, dimensions]), []
        for _ in range(trials):
            points = simulate_gaussians(rng, size=size, dimensions=dimensions).points
            events.append(
                method(Catalogue(points=round_to_step(points, rng, step=0.5)), rng).n_clusters == 2
            )
        print_row(f"{name}, {size} points in {dimensions}-D", format_percent(events))


def score_fractions(
    method: Method, survey: dict[str, Any], prepare: Callable[[Catalogue], Catalogue], trials: int
) -> list[str]:
    """Return the rate of two clusters, and the lower one's mean fraction and coverage."""
    detected, fractions, covered = [], [], []
    for trial in range(trials):
        rng = np.random.default_rng([SEED, 4, trial])
        result = method(
            prepare(simulate_gaussians(rng, size=500, dimensions=1, separation=5.0, **survey)), rng
        )
        detected.append(result.n_clusters == 2)
        if detected[-1] and (intervals := result.interval(LEVEL)) is not None:
            lower = result.centres[:, 0].argmin()
            fractions.append(result.fractions[lower])
            covered.append(intervals[lower, 0] <= 0.5 <= intervals[lower, 1])
    return [
        format_percent(detected),
        *([f"{np.mean(fractions):.3f}", format_percent(covered)] if fractions else ["", ""]),
    ]


def report_coverage(trials: int) -> None:
    """Print the coverage under censoring and incompleteness, modelled and ignored."""
    print_row("catalogue", "treatment", "finds two", "lower fraction (0.5)", "90% interval covers")
    for name, survey in SURVEYS.items():
        rows: list[tuple[str, Method, Callable[[Catalogue], Catalogue]]] = [
            ("gmm-modes", fit_gmm_modes, lambda catalogue: catalogue),
            ("binned-gp", fit_binned_gp, lambda catalogue: catalogue),
        ]
        if "censored" in survey:
            rows.append(("gmm-modes, limits unmarked", fit_gmm_modes, ignore_limits_and_weights))
            rows.append(("gmm-modes, limits dropped", fit_gmm_modes, drop_censored))
        else:
            rows.append(("gmm-modes, weights ignored", fit_gmm_modes, ignore_limits_and_weights))
        for label, method, prepare in rows:
            print_row(name, label, *score_fractions(method, survey, prepare, trials))


TABLES = {
    "splits": report_splits,
    "binned-splits": report_binned_splits,
    "power": report_power,
    "coverage": report_coverage,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=", ".join(TABLES))
    parser.add_argument("--trials", type=int, default=200)
    arguments = parser.parse_args()
    for table in arguments.tables or TABLES:
        TABLES[table](arguments.trials)
        print()
