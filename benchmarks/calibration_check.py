"""How often the calibration check fails correct and misspecified models.

Run it with `python -m benchmarks.calibration_check`. It takes about two CPU minutes.
"""

import tempfile

import numpy as np
from scipy.special import log_ndtr, ndtr

import popstudy
from popstudy.studies.checks.evaluation import evaluate_checks
from popstudy.validation.check_evaluation import FAMILYWISE_ERROR_RATE
from popstudy.validation.scoring.calibration import compute_uniformity_p_value

PRIOR_SD, NOISE, LIMIT, SIZE = 0.5, 0.8, 0.0, 20
GRID = np.linspace(-2.5, 2.5, 501)
# Each model's options, its number of studies, and their replicates.
MODELS = {
    "correct": ({}, 1000, 100),
    "ignores measurement error": ({"noise": 0.0}, 40, 200),
    "ignores selection": ({"limit": -99.0}, 40, 200),
}


def simulate_survey(rng: np.random.Generator, mu: float, study: int) -> np.ndarray:
    """Draw values of unit scatter about `mu`, measured with noise and detected above a limit."""
    measured = rng.normal(mu, np.hypot(1, NOISE), 50 * SIZE)
    return measured[measured > LIMIT][:SIZE]


def fit_grid_posterior(
    catalogue: popstudy.Catalogue,
    rng: np.random.Generator,
    noise: float = NOISE,
    limit: float = LIMIT,
) -> popstudy.Estimates:
    """Draw 200 values from the posterior of `mu`, computed on a grid."""
    width, mean = np.hypot(1, noise), catalogue.points.mean()
    log_likelihood = -0.5 * ((mean - GRID) / width) ** 2 - log_ndtr((GRID - limit) / width)
    log_density = len(catalogue) * log_likelihood - 0.5 * (GRID / PRIOR_SD) ** 2
    density = np.exp(log_density - log_density.max())
    cdf = np.cumsum(density) - density / 2
    return popstudy.Estimates(draws={"mu": np.interp(rng.random(200) * cdf[-1], cdf, GRID)})


def count_failed_studies(options: dict[str, float], studies: int, replicates: int) -> int:
    """Count failures. Each value of the factor `study` is an independent study."""
    tables = {
        "seed": 1,
        "replicates": replicates,
        "catalogue": {"source": simulate_survey},
        "prior": {"mu": f"normal(0, {PRIOR_SD})"},
        "sweep": {"study": range(studies)},
        "method": [{"name": fit_grid_posterior, **options}],
    }
    with tempfile.TemporaryDirectory() as directory:
        dataset = popstudy.run(tables, directory, workers=1, report=False).dataset
    check = [{"measure": "calibration_p_value"}]
    return sum(not evaluate_checks(dataset.isel(study=index), check) for index in range(studies))


def estimate_power(replicates: int, bias: float, scatter: float, studies: int = 400) -> float:
    """Return the failure rate of studies whose standardised errors are Normal(bias, scatter)."""
    errors = np.random.default_rng(1).normal(bias, scatter, (studies, replicates))
    return float(
        np.mean(
            [compute_uniformity_p_value(ranks) < FAMILYWISE_ERROR_RATE for ranks in ndtr(errors)]
        )
    )


if __name__ == "__main__":
    for name, (options, studies, replicates) in MODELS.items():
        failed = count_failed_studies(options, studies, replicates)
        print(f"{name}: {failed} of {studies} studies of {replicates} replicates fail", flush=True)
    for defect, bias, scatter in [
        ("bias 0.25", 0.25, 1),
        ("bias 0.5", 0.5, 1),
        ("scatter 1.25", 0, 1.25),
    ]:
        print(defect, {count: estimate_power(count, bias, scatter) for count in (50, 200, 1000)})
