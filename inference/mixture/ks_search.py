"""The KS-guided search of Igoshev & Popov (2013, section 2), and a calibrated KS test of fit."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from popstudy.inference.ks.statistic import build_pairwise_distance, ks_statistic
from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.initialisers import draw_seed_points
from popstudy.inference.mixture.model import Mixture, MixtureFit, fit_mixture, fit_single_gaussian
from popstudy.inference.sequential_test import compute_sequential_p_value

GUIDING_SAMPLES, FINAL_SAMPLES = 10, 20  # simulated for each fit, during and after the search
MAX_PROBABILITY = 0.999  # the paper's value for a distance below every simulated one
INITIAL_VARIANCE = 0.25  # in standard units; the paper finds that its value does not matter
_MAX_DUPLICATE_SIGMAS = 0.25  # between the components of two fits that count as one solution
_REFERENCE_SIZE_FACTOR = 3  # a sample this many times the data's size represents a fitted density
_MAX_EXCEEDANCES = 20


@dataclass(frozen=True, kw_only=True, eq=False)
class KSScoredFit:
    """A fit with the paper's "probability".

    That is the fraction of KS distances between samples of the mixture that exceed their mean
    distance from the data. It is not a p-value, because the mixture was fitted to the data.
    """

    fit: MixtureFit
    probability: float
    mean_distance: float

    @property
    def sort_key(self) -> tuple[float, float]:
        """The probability, with ties broken by the smaller distance."""
        return self.probability, -self.mean_distance


def grow_mixtures(
    data: StandardisedPoints, max_components: int, starts: int, rng: np.random.Generator
) -> list[list[MixtureFit]]:
    """Return the distinct solutions with 1, 2, ... `max_components` components.

    Each size adds a component, at each of `starts` positions, to the last size's most probable fit.
    """
    stages = [[fit_single_gaussian(data)]]
    while len(stages) < min(max_components, data.size):
        parent = select_most_probable(stages[-1], GUIDING_SAMPLES, rng).fit.mixture
        covariance, weight = INITIAL_VARIANCE * np.eye(data.dimension), 1 / (len(parent) + 1)
        means = draw_seed_points(data, starts, rng)
        fits = [fit_mixture(data, parent.add_component(weight, mean, covariance)) for mean in means]
        if not (fits := deduplicate_fits(fits)):
            break
        stages.append(fits)
    return stages


def select_most_probable(
    candidates: list[MixtureFit], samples: int, rng: np.random.Generator
) -> KSScoredFit:
    """Return the best of several fits to the same data, each scored on `samples` simulations."""
    data, pair_count = candidates[0].data, samples * (samples - 1) // 2
    scored, min_below = [], pair_count
    for fit in candidates:
        simulated = [fit.mixture.draw(data.size, rng)[0] for _ in range(samples)]
        distance = build_pairwise_distance([*simulated, data.points])
        mean_distance = float(np.mean([distance(samples, index) for index in range(samples)]))
        below = 0
        for first, second in combinations(range(samples), 2):
            below += distance(first, second) < mean_distance
            if below > min_below:  # this candidate can no longer be the best
                break
        else:
            min_below, probability = below, min((pair_count - below) / pair_count, MAX_PROBABILITY)
            scored.append(
                KSScoredFit(fit=fit, probability=probability, mean_distance=mean_distance)
            )
    return max(scored, key=lambda candidate: candidate.sort_key)


def compute_calibrated_p_value(
    candidate: MixtureFit, simulations: int, rng: np.random.Generator
) -> float:
    """Return the parametric bootstrap p-value of the KS distance, refitting each simulation."""

    def compute_distance(fit: MixtureFit) -> float:
        reference = fit.mixture.draw(_REFERENCE_SIZE_FACTOR * fit.data.size, rng)[0]
        return ks_statistic(fit.data.points, reference)

    def simulate_fit() -> MixtureFit:
        points = candidate.mixture.draw(candidate.data.size, rng)[0]
        data = StandardisedPoints.from_standardised(points)
        return fit_mixture(data, candidate.mixture, tolerance=0.01)

    observed = compute_distance(candidate)
    exceedances = (compute_distance(simulate_fit()) >= observed for _ in range(simulations))
    return compute_sequential_p_value(exceedances, max_exceedances=_MAX_EXCEEDANCES)


def deduplicate_fits(fits: list[MixtureFit]) -> list[MixtureFit]:
    """Return the valid fits by decreasing objective, without duplicates of a better one."""
    distinct: list[MixtureFit] = []
    for fit in sorted((fit for fit in fits if fit.is_valid), key=lambda fit: -fit.objective):
        if not any(_is_duplicate(fit.mixture, better.mixture) for better in distinct):
            distinct.append(fit)
    return distinct


def _is_duplicate(first: Mixture, second: Mixture) -> bool:
    """Return whether every component has a match, by the Bhattacharyya distance (sigmas^2 / 8)."""
    pooled = (first.covariances[:, None] + second.covariances) / 2
    offsets = first.means[:, None] - second.means
    shift = (offsets * np.linalg.solve(pooled, offsets[..., None])[..., 0]).sum(axis=-1)
    log_dets = [np.linalg.slogdet(c)[1] for c in (pooled, first.covariances, second.covariances)]
    squared_sigmas = shift + 4 * log_dets[0] - 2 * (log_dets[1][:, None] + log_dets[2])
    matches = squared_sigmas < _MAX_DUPLICATE_SIGMAS**2
    return bool(matches.any(axis=0).all() and matches.any(axis=1).all())
