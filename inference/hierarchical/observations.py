"""A catalogue as groups of weighted samples: one for each object, and one for the selection.

With the rate marginalised under a log-uniform prior, the likelihood of a density f is

    ln L = sum over groups of count * ln(sum over the group's samples of weight * f(sample)).

An object's count is 1, and its weights are 1 / prior. The last group's count is minus the number of
objects. It holds the injections or, without selection, a quadrature rule for the density.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.gw.redshift import MAX_REDSHIFT, RedshiftModel


@dataclass(frozen=True, eq=False)
class WeightedSampleGroups:
    """Concatenated groups of weighted samples: group i is offsets[i]:offsets[i + 1]."""

    points: Floats  # (sample, coordinate)
    log_weights: Floats  # (sample,): at kappa = 0
    offsets: Ints
    counts: Floats  # (group,)
    # (sample,): d log_weights / d kappa. Empty if kappa is not a parameter.
    log_growth: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def from_group(cls, points: Floats, log_weights: Floats, count: float) -> WeightedSampleGroups:
        """Return a single group."""
        return cls(points, log_weights, np.array([0, len(points)]), np.array([count], dtype=float))

    def __add__(self, other: WeightedSampleGroups) -> WeightedSampleGroups:
        return WeightedSampleGroups(
            points=np.concatenate([self.points, other.points]),
            log_weights=np.concatenate([self.log_weights, other.log_weights]),
            offsets=np.concatenate([self.offsets, self.offsets[-1] + other.offsets[1:]]),
            counts=np.concatenate([self.counts, other.counts]),
            log_growth=np.concatenate([self.log_growth, other.log_growth]),
        )

    def select(self, mask: Bools) -> WeightedSampleGroups:
        """Return the same groups with only the samples in `mask`."""
        offsets = np.concatenate([[0], np.cumsum(mask)])[self.offsets]
        growth = self.log_growth[mask] if len(self.log_growth) else self.log_growth
        points, log_weights = self.points[mask], self.log_weights[mask]
        return WeightedSampleGroups(points, log_weights, offsets, self.counts, growth)

    def remove_evolution(
        self, model: RedshiftModel | None, coordinates: tuple[str, ...], redshift: Floats | None
    ) -> WeightedSampleGroups:
        """Divide out the fiducial `model`, if the population describes the redshifts itself.

        It does so through kappa if each sample's latent `redshift` is passed, or as a coordinate.
        """
        if model is None or (redshift is None and "redshift" not in coordinates):
            return self
        values = self.points[:, coordinates.index("redshift")] if redshift is None else redshift
        growth = model.compute_log_growth(values)
        groups = replace(self, log_weights=self.log_weights - model.kappa * growth)
        if redshift is None:
            return groups
        return replace(groups, log_growth=growth).select(redshift <= MAX_REDSHIFT)

    def compute_log_weights(self, kappa: float) -> Floats:
        """Return the log weights at `kappa`."""
        return self.log_weights + (kappa * self.log_growth if len(self.log_growth) else 0)

    def compute_log_sums(self, density: Floats, kappa: float) -> Floats:
        """Return ln of each group's weighted sum of `density`. No group may be empty."""
        log_weights, starts = self.compute_log_weights(kappa), self.offsets[:-1]
        maxima = np.maximum.reduceat(log_weights, starts)
        terms = np.exp(log_weights - np.repeat(maxima, np.diff(self.offsets))) * density
        with np.errstate(divide="ignore"):
            return maxima + np.log(np.add.reduceat(terms, starts))
