"""How often the KS tests reject a true mixture, and how often intervals cover their fraction.

Run as `python -m benchmarks.mixture_errors`. It takes about two CPU minutes.
"""

import numpy as np

from benchmarks.rates import format_percent, print_row
from popstudy.clustering.methods.gmm import fit_gmm_bic, fit_gmm_modes, fit_gmm_xd
from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.ks_search import (
    FINAL_SAMPLES,
    compute_calibrated_p_value,
    select_most_probable,
)
from popstudy.inference.mixture.model import Mixture
from popstudy.inference.mixture.search import iter_best_fits
from popstudy.popsim.synthetic.gaussians import simulate_gaussians

SEED = 2027
TRIALS = 400
# Three overlapping Gaussians, shaped like the normal pulsars in (log10 P, log10 Pdot).
PULSAR_LIKE = Mixture(
    weights=np.array([0.6, 0.3, 0.1]),
    means=np.array([[-0.3, -14.3], [-0.05, -15.0], [-0.75, -13.2]]),
    covariances=np.array(
        [[[0.09, 0.03], [0.03, 0.55]], [[0.11, 0.27], [0.27, 0.95]], [[0.07, 0.0], [0.0, 0.5]]]
    ),
)
# (method, sigmas apart, smaller fraction, size, measurement error)
COVERAGE_CASES = [
    (fit_gmm_modes, 4, 0.4, 500, 0.0),
    (fit_gmm_modes, 6, 0.05, 1000, 0.0),
    (fit_gmm_modes, 10, 0.1, 150, 0.0),
    (fit_gmm_bic, 3, 0.3, 1000, 0.0),
    (fit_gmm_xd, 5, 0.3, 300, 1.0),
]


def print_rejection_rates() -> None:
    print_row("true mixture", "p <= 0.05", "p <= 0.5", "paper <= 0.05", "paper <= 0.5", "<= 0.9")
    for components, size in [(1, 200), (2, 400), (3, 905)]:
        rng = np.random.default_rng([SEED, components])
        truth = PULSAR_LIKE.take(np.arange(components))
        datasets = [
            StandardisedPoints.from_catalogue(truth.draw(size, rng)[0], rng) for _ in range(TRIALS)
        ]
        fits = [list(iter_best_fits(data, components, rng))[-1] for data in datasets]
        calibrated = np.array([compute_calibrated_p_value(fit, 199, rng) for fit in fits])
        probabilities = np.array(
            [select_most_probable([fit], FINAL_SAMPLES, rng).probability for fit in fits]
        )
        print_row(
            f"{components} of the Gaussians, {size} points",
            *(format_percent(calibrated <= level) for level in (0.05, 0.5)),
            *(format_percent(probabilities <= level) for level in (0.05, 0.5, 0.9)),
        )


def print_coverage() -> None:
    print_row("method", "two Gaussians", "finds two", "90% interval covers, if so")
    for method, sigmas, fraction, size, error in COVERAGE_CASES:
        rng, intervals = np.random.default_rng([SEED, sigmas, size]), []
        for _ in range(TRIALS):
            ratio = f"{1 - fraction}:{fraction}"
            catalogue = simulate_gaussians(
                rng, size=size, ratio=ratio, separation=sigmas, error=error
            )
            intervals.append(method(catalogue, rng).interval(0.9))
        print_row(
            method.__name__.removeprefix("fit_").replace("_", "-"),
            f"{fraction:.0%} of {size} points, {sigmas} sigma away",
            format_percent(len(interval) == 2 for interval in intervals),
            format_percent(x[1, 0] <= fraction <= x[1, 1] for x in intervals if len(x) == 2),
        )


if __name__ == "__main__":
    print_rejection_rates()
    print()
    print_coverage()
