"""Find the best mixture of each size from many initialisations, and select a size by BIC."""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np

from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.initialisers import draw_partition, iter_insertions, iter_splits
from popstudy.inference.mixture.model import Mixture, MixtureFit, fit_mixture, fit_single_gaussian

_PARTITION_COUNT = 3
_SCREENING_CYCLES = 12  # of EM, for every initialisation
_MAX_REFINED_FITS = 2  # that then run to convergence
_MAX_SIZES_WITHOUT_IMPROVEMENT = 2
_get_bic = attrgetter("corrected_bic")


def iter_best_fits(
    data: StandardisedPoints, max_components: int, rng: np.random.Generator
) -> Iterator[MixtureFit]:
    """Yield the best fit with 1, 2, ... components, until no further component keeps a member."""
    best: MixtureFit | None = fit_single_gaussian(data)
    while best is not None:
        yield best
        if (count := len(best.mixture)) >= min(max_components, data.size):
            return
        partitions = [draw_partition(data, count + 1, rng) for _ in range(_PARTITION_COUNT)]
        initials = [*iter_splits(best.mixture, rng), *iter_insertions(best, rng), *partitions]
        best = _fit_multistart(data, initials)


def select_by_bic(
    data: StandardisedPoints, max_components: int, rng: np.random.Generator
) -> MixtureFit:
    """Return the fit of lowest corrected BIC with at most `max_components` components."""
    fits = []
    for candidate in iter_best_fits(data, max_components, rng):
        fits.append(candidate)
        best = min(fits, key=_get_bic)
        if len(fits) >= len(best.mixture) + _MAX_SIZES_WITHOUT_IMPROVEMENT:
            break
    # Forward selection may reach a good optimum only with a redundant component, so prune back.
    larger = fits.pop()
    while len(fits) >= max(len(best.mixture) - 1, 2):
        indices = np.arange(len(larger.mixture))
        pruned = _fit_multistart(
            data, [larger.mixture.take(indices[indices != k]) for k in indices]
        )
        grown = fits.pop()
        larger = min(grown, pruned or grown, key=_get_bic)
        best = min(best, larger, key=_get_bic)
    return fit_mixture(data, best.mixture, tolerance=1e-5)


def rank_fits(
    data: StandardisedPoints, initials: Iterable[Mixture], **options: Any
) -> list[MixtureFit]:
    """Fit each of `initials` with `fit_mixture`'s options; return the valid fits, best first."""
    fits = (fit_mixture(data, initial, **options) for initial in initials)
    return sorted((fit for fit in fits if fit.is_valid), key=_get_bic)


def _fit_multistart(data: StandardisedPoints, initials: list[Mixture]) -> MixtureFit | None:
    screened = rank_fits(data, initials, tolerance=0.01, cycles=_SCREENING_CYCLES)
    refined = rank_fits(data, [fit.mixture for fit in screened[:_MAX_REFINED_FITS]])
    return refined[0] if refined else None
