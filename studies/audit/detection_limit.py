"""Estimate the separation at which the gap test detects two groups with a given power.

The detection probability is modelled as logistic in the logarithm of the separation. Each round of
trials is placed where the curve's posterior crosses `POWER`, as in QUEST (Watson & Pelli 1983).
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import expit, logit

from popstudy.popsim.arrays import Bools, Floats
from popstudy.studies.audit.sources import simulate_two_groups
from popstudy.studies.design.spec import load_study
from popstudy.studies.plugins.plugin import load_method
from popstudy.studies.registry import DEFAULT_METHODS
from popstudy.studies.runner.execute import Workspace

POWER = 0.8
MAX_SEPARATION_SIGMAS = 40
MAX_SIMULATED_OBJECTS = 2000  # more objects would only lower the limit
MAX_ROUNDS, MAX_TRIALS_PER_ROUND = 4, 12
MAX_INTERVAL_RATIO = 1.25  # a search stops when the bounds of its 95% interval are this close

_SOURCE = f"{simulate_two_groups.__module__}:{simulate_two_groups.__name__}"
_FALSE_POSITIVE_RATE = 0.03
_LN_LIMITS = np.linspace(np.log(1.5), np.log(5 * MAX_SEPARATION_SIGMAS), 300)
_SLOPES = np.geomspace(3, 30, 12)  # of the logistic curve
_LN_PRIOR = -0.5 * ((_LN_LIMITS - np.log(6)) / 1.0) ** 2

type Case = tuple[int, float]  # a catalogue's size, and the smaller group's fraction


@dataclass(frozen=True, kw_only=True)
class DetectionLimit:
    """The separation at which the gap test detects a Gaussian group. Its fields are JSON keys."""

    size: int  # of each simulated catalogue
    share: float  # the smaller group's fraction
    sigmas: float | None  # the Mahalanobis distance of the means; None above MAX_SEPARATION_SIGMAS
    low: float | None  # the bounds of its 95% Monte Carlo interval
    high: float | None


def make_case(size: int, group_size: float) -> Case:
    """Return the case to simulate for a group of `group_size` objects among `size`."""
    simulated_size = min(size, MAX_SIMULATED_OBJECTS)
    fraction = max(group_size / size, min(group_size, MAX_SIMULATED_OBJECTS / 20) / simulated_size)
    return simulated_size, float(f"{fraction:.2g}")


def count_round_trials(replicates: int) -> int:
    """Return the trials per round, or 0 if `replicates` are too few to estimate a limit."""
    trial_count = min(replicates // MAX_ROUNDS, MAX_TRIALS_PER_ROUND)
    return trial_count if trial_count >= 2 else 0


def estimate_detection_limits(
    cases: Iterable[Case], dimensions: int, replicates: int, seed: int, workspace: Workspace
) -> dict[Case, DetectionLimit]:
    """Estimate each case's limit from at most `replicates` trials, unless those are too few."""
    trial_count = count_round_trials(replicates)
    posteriors = {case: _LimitPosterior() for case in cases if trial_count}
    method = load_method(DEFAULT_METHODS["points"]).with_point_estimates_only().to_table()
    for round_index in range(MAX_ROUNDS):
        active = {case: p for case, p in posteriors.items() if not p.is_converged}
        if not active:
            break
        tables = {
            "name": "Smallest separation",
            "catalogue": {"source": _SOURCE, "dimensions": dimensions},
            # The round's index changes the seed, so an unchanged range still gets new catalogues.
            "sweep": {"case": [[*case, *p.next_range, round_index] for case, p in active.items()]},
            "method": [method],
        }
        trials = workspace.run(load_study(tables, seed=seed, replicates=trial_count), "separation")
        for index, posterior in enumerate(active.values()):
            posterior.update(*_get_outcomes(trials.isel(case=index)))
    return {case: posterior.to_limit(*case) for case, posterior in posteriors.items()}


def _get_outcomes(trials: xr.Dataset) -> tuple[Floats, Bools]:
    """Return each trial's separation, and whether it detected a gap. A failed fit detects none."""
    if "catalogue_sigmas" not in trials:  # the source rejected the size as too small
        count = trials["status"].size
        return np.full(count, MAX_SEPARATION_SIGMAS), np.zeros(count, bool)
    sigmas = trials["catalogue_sigmas"].fillna(MAX_SEPARATION_SIGMAS).values.ravel()
    return sigmas, trials["n_clusters"].values.ravel() > 1


class _LimitPosterior:
    """The posterior of one detection limit, on a grid of (limit, slope)."""

    def __init__(self) -> None:
        self._ln_density = np.add.outer(_LN_PRIOR, 0 * _SLOPES)

    def update(self, sigmas: Floats, detected: Bools) -> None:
        intercept = logit((POWER - _FALSE_POSITIVE_RATE) / (1 - _FALSE_POSITIVE_RATE))
        ln_ratios = np.log(sigmas) - _LN_LIMITS[:, None, None]
        logistic = expit(intercept + _SLOPES[:, None] * ln_ratios)
        power = np.minimum(_FALSE_POSITIVE_RATE + (1 - _FALSE_POSITIVE_RATE) * logistic, 0.99)
        self._ln_density += np.log(np.where(detected, power, 1 - power)).sum(axis=-1)

    def compute_quantiles(self, *probabilities: float) -> list[float]:
        weights = np.exp(self._ln_density - self._ln_density.max()).sum(axis=1)
        cdf = (np.cumsum(weights) - weights / 2) / weights.sum()
        return np.exp(np.interp(probabilities, cdf, _LN_LIMITS)).round(1).tolist()

    @property
    def next_range(self) -> list[float]:
        return [min(sigmas, MAX_SEPARATION_SIGMAS) for sigmas in self.compute_quantiles(0.1, 0.8)]

    @property
    def is_converged(self) -> bool:
        low, high = self.compute_quantiles(0.025, 0.975)
        return high <= MAX_INTERVAL_RATIO * low or low > MAX_SEPARATION_SIGMAS

    def to_limit(self, size: int, fraction: float) -> DetectionLimit:
        low, sigmas, high = self.compute_quantiles(0.025, 0.5, 0.975)
        if sigmas > MAX_SEPARATION_SIGMAS:
            return DetectionLimit(size=size, share=fraction, sigmas=None, low=None, high=None)
        return DetectionLimit(size=size, share=fraction, sigmas=sigmas, low=low, high=high)
