"""Learn an amortised posterior, for any catalogue in the support of the prior.

A classifier gives the probability of each choice. Given the choice, regressions give each
parameter's mean and scatter. Draws are the regression residuals of similar simulations, shifted and
scaled to the catalogue's mean and scatter (Blum & Francois 2010), so they preserve the posterior's
correlations and skew.
"""

from dataclasses import dataclass

import numpy as np

from popstudy.popsim.arrays import Floats, Ints
from popstudy.studies.infer.compression import CrossFittedCompression, Standardiser
from popstudy.studies.infer.estimators import ChoiceClassifier, MomentRegression

MIN_NEIGHBOURS, MAX_NEIGHBOURS = 100, 2000


@dataclass(frozen=True, kw_only=True, eq=False)
class Draws:
    """Joint draws of the parameters and the choice, for several catalogues."""

    parameters: Floats  # (catalogue, draw, parameter)
    groups: Ints  # (catalogue, draw)
    probabilities: Floats  # (catalogue, group)


class LearnedPosterior:
    """The posterior as a function of a catalogue's summaries.

    Parameters
    ----------
    summaries
        The training summaries, as (simulation, summary).
    parameters
        The true values, as (simulation, parameter). There may be no parameters.
    groups
        The true choices, numbered consecutively from 0.
    support
        The lower and upper bounds of the prior, as (2, parameter).
    """

    def __init__(
        self, summaries: Floats, parameters: Floats, groups: Ints, support: Floats
    ) -> None:
        self._groups, self._support = groups, support
        self._standardiser = Standardiser.fit(parameters)
        scaled = self._standardiser.transform(parameters)
        self._classifier = ChoiceClassifier(summaries, scaled, groups) if groups.any() else None
        if not parameters.shape[1]:
            return
        self._compression = CrossFittedCompression(summaries, scaled, groups)
        features = self._append_groups(self._compression.out_of_fold_features, groups)
        self._moments = moments = MomentRegression(features, scaled)
        is_finite = np.isfinite(support)
        finite_bounds = self._standardiser.transform(np.where(is_finite, support, 0))
        self._bounds = np.where(is_finite, finite_bounds, support)
        self._residuals = _to_unbounded(
            *((x - moments.means) / np.exp(moments.log_scatters) for x in (scaled, *self._bounds))
        )

    def draw(self, summaries: Floats, count: int, rng: np.random.Generator) -> Draws:
        """Make `count` draws for each row of `summaries`."""
        probabilities: Floats = np.ones((len(summaries), 1))
        if self._classifier is not None:
            probabilities = self._classifier.predict_probabilities(summaries)
        groups = np.array([rng.choice(len(row), count, p=row) for row in probabilities])
        values = np.empty((*groups.shape, self._support.shape[1]))
        for group in np.unique(groups) if values.size else ():
            features = self._compression.compute_features(summaries)
            features = self._append_groups(features, np.full(len(features), group))
            means, log_scatters = self._moments.predict(features)
            for row in np.flatnonzero((groups == group).any(axis=1)):
                in_group = groups[row] == group
                pool = self._adjust_neighbours(means[row], log_scatters[row], group)
                values[row, in_group] = pool[np.resize(rng.permutation(len(pool)), in_group.sum())]
        return Draws(parameters=values, groups=groups, probabilities=probabilities)

    def _append_groups(self, features: Floats, groups: Ints) -> Floats:
        return np.hstack([features, groups[:, None] == np.arange(1, self._groups.max() + 1)])

    def _adjust_neighbours(self, mean: Floats, log_scatter: Floats, group: int) -> Floats:
        """Return the parameters of the nearest simulations, adjusted to this mean and scatter."""
        members = np.flatnonzero(self._groups == group)
        distance = ((self._moments.means[members] - mean) ** 2).sum(axis=1)
        distance += ((self._moments.log_scatters[members] - log_scatter) ** 2).sum(axis=1)
        count = np.clip(len(members) // 3, MIN_NEIGHBOURS, MAX_NEIGHBOURS)
        residuals = self._residuals[members[np.argsort(distance)[:count]]]
        scatter = np.exp(log_scatter)
        scaled = mean + scatter * _to_bounded(residuals, *(self._bounds - mean) / scatter)
        return self._standardiser.invert(scaled).clip(*self._support)


def _to_unbounded(x: Floats, low: Floats, high: Floats) -> Floats:
    """Map (`low`, `high`) onto the real line, with little change far from both bounds.

    This maps a truncated logistic distribution to an untruncated one, so residuals near a bound of
    the prior become exchangeable with the others.
    """
    above, below = (-np.expm1(-np.maximum(gap, 1e-9)) for gap in (x - low, high - x))
    return x + np.log(above / below) + _compute_offset(low, high)


def _to_bounded(y: Floats, low: Floats, high: Floats) -> Floats:
    """Invert `_to_unbounded`."""
    y = y - _compute_offset(low, high)
    return np.logaddexp(y, low) - np.logaddexp(0, y - high)


def _compute_offset(low: Floats, high: Floats) -> Floats:
    return np.logaddexp(0, -high) - np.logaddexp(0, low)
