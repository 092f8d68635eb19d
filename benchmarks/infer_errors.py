"""The accuracy of `infer` on closed-form posteriors, and its false-positive rate.

Run it as `python -m benchmarks.infer_errors`. The simulations are made here and not by the runner,
so that one set serves hundreds of "real" catalogues.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.infer.command import DEFAULT_SIMULATIONS, REPLICA_COUNT
from popstudy.studies.infer.compression import Compression, Standardiser
from popstudy.studies.infer.posterior import LearnedPosterior
from popstudy.studies.infer.predictive_check import (
    SIGNIFICANCE,
    compute_predictive_p_value,
    is_outlier,
)
from popstudy.studies.infer.summaries import compute_standard_summaries

SIZE, TEST_COUNT, FIT_TEST_COUNT = 100, 1000, 100
TRAIN_COUNT = DEFAULT_SIMULATIONS * 4 // 5
TAILS = np.array([[0.05], [0.95]])


@dataclass(frozen=True)
class Case:
    prior: Any
    draw: Callable[[np.random.Generator, float], Floats]
    interval: Callable[[Floats], Floats]  # the exact interval of each sample


def _make_normal_case(prior_sd: float) -> Case:
    precision = SIZE + prior_sd**-2
    return Case(
        stats.norm(0, prior_sd),
        lambda rng, mean: rng.normal(mean, 1, SIZE),
        lambda x: stats.norm(x.sum(axis=1) / precision, precision**-0.5).ppf(TAILS),
    )


def _compute_pareto_interval(x: Floats) -> Floats:
    untruncated = stats.gamma(SIZE + 1, scale=1 / np.log(x).sum(axis=1))
    return untruncated.ppf(untruncated.cdf(1) + TAILS * (untruncated.cdf(4) - untruncated.cdf(1)))


CASES = {
    "normal mean, narrow prior": _make_normal_case(0.3),
    "normal mean, wide prior": _make_normal_case(10),
    "exponential rate": Case(
        stats.gamma(2),
        lambda rng, rate: rng.exponential(1 / rate, SIZE),
        lambda x: stats.gamma(2 + SIZE, scale=1 / (1 + x.sum(axis=1))).ppf(TAILS),
    ),
    "power-law index": Case(
        stats.uniform(1, 3),
        lambda rng, index: 1 + rng.pareto(index, SIZE),
        _compute_pareto_interval,
    ),
}


def _simulate(case: Case, values: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    samples = np.array([case.draw(rng, value) for value in values.ravel()])
    rows = [compute_standard_summaries(Catalogue(points=sample)) for sample in samples]
    return samples, np.array([list(row.values()) for row in rows])


def measure_case(case: Case, rng: np.random.Generator) -> str:
    """Measure the coverage, the widths relative to the exact ones, and the false rejections."""
    values, true = (case.prior.rvs((n, 1), random_state=rng) for n in (TRAIN_COUNT, TEST_COUNT))
    (_, simulated), (samples, real) = _simulate(case, values, rng), _simulate(case, true, rng)
    groups, support = np.zeros(TRAIN_COUNT, int), np.reshape(case.prior.support(), (2, 1))
    posterior = LearnedPosterior(simulated, values, groups, support)
    draws = posterior.draw(real, 1000, rng).parameters[..., 0]
    low, high = np.quantile(draws, TAILS.ravel(), axis=1)
    exact = case.interval(samples)
    coverage, exact_coverage = (
        np.mean((a < true.T) & (b > true.T)) for a, b in ((low, high), exact)
    )
    ratios = (high - low) / np.ptp(exact, axis=0)

    compression = Compression.fit(simulated, Standardiser.fit(values).transform(values), groups)
    rejected = sum(
        is_outlier(row, simulated, compression)
        or compute_predictive_p_value(
            row, _simulate(case, row_draws[:REPLICA_COUNT], rng)[1], compression
        )
        <= SIGNIFICANCE
        for row, row_draws in zip(real[:FIT_TEST_COUNT], draws, strict=False)
    )
    return (
        f"coverage {coverage:.3f} of {TEST_COUNT}, and {exact_coverage:.3f} by exact intervals; "
        f"width {ratios.mean():.2f} times the exact, and "
        f"under {np.quantile(ratios, 0.95):.2f} in 95%; "
        f"rejected {rejected} of {FIT_TEST_COUNT}"
    )


if __name__ == "__main__":
    for number, (name, scenario) in enumerate(CASES.items()):
        summary = measure_case(scenario, np.random.default_rng([2027, number]))
        print(f"{name}: {summary}", flush=True)
