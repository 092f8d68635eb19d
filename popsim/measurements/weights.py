"""Population fractions from weighted objects."""

import numpy as np

from popstudy.popsim.arrays import Floats


def draw_fractions(
    membership: Floats, weights: Floats | None, draws: int, rng: np.random.Generator
) -> Floats:
    """Draw each cluster's fraction, as (draw, cluster), with counting error only.

    Each cluster's total is a gamma variable with the mean and variance of its weighted count, plus
    half an object. Without weights this gives Jeffreys' interval. Pass each distinct object once.
    """
    weights = np.ones(len(membership)) if weights is None else weights / weights.max()
    totals, variances = weights @ membership, weights**2 @ membership
    pooled_weight = (weights**2).sum() / weights.sum()
    # The size-biased mean weight of each cluster's members, or of all objects if it has none.
    member_weights = np.divide(
        variances, totals, out=np.full(len(totals), pooled_weight), where=totals > 0
    )
    sums = rng.gamma(
        np.round(totals / member_weights, 6) + 0.5, member_weights, (draws, len(totals))
    )
    return sums / sums.sum(axis=1, keepdims=True)


def compute_effective_size(weights: Floats) -> float:
    """Compute Kish's effective sample size."""
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / (relative**2).sum())
