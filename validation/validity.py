"""Validate a method's result. `to_result` always runs, and `check_method` is stricter."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from popstudy.clustering.result import PROBABILITY_TOLERANCE, Clustering, Result
from popstudy.inference.estimates import Estimates, InvalidResultError
from popstudy.popsim.catalogue import Catalogue


def to_result(result: Any, catalogue: Catalogue, rng: np.random.Generator) -> Result:
    """Convert a method's return value to a validated `Clustering` or `Estimates`.

    `rng` is the method's generator, which seeds the sampling of a returned PyMC model.
    """
    if isinstance(result, Estimates):
        return result
    if not isinstance(result, Clustering | list | tuple) and not hasattr(result, "dtype"):
        from popstudy.inference.sampling.conversion import to_estimates

        parameters = catalogue.truth.parameters if catalogue.truth else {}
        requested = {name.partition("[")[0] for name in parameters}
        if (estimates := to_estimates(result, rng, requested=requested)) is not None:
            return estimates
    if result is None or isinstance(result, Mapping | float):
        raise InvalidResultError(
            f"The method returned {result!r:.60}. Return one label for each object, a "
            "popstudy.Clustering, or named numbers as in popstudy.Estimates(values={'mu': 2.3})."
        )
    if not isinstance(result, Clustering):
        return Clustering.from_labels(catalogue.points, result, weights=catalogue.weights)
    if len(result.membership) != len(catalogue):
        raise InvalidResultError(
            f"The method returned `membership` for {len(result.membership)} objects "
            f"of {len(catalogue)}. Return a row for every object; zeros mean unassigned."
        )
    if result.centres.shape[1:] != (len(catalogue.coordinates),):
        raise InvalidResultError(
            f"`centres` must have a column for each of the coordinates {catalogue.coordinates}, "
            f"not the shape {result.centres.shape}. Pass all of `catalogue.points` to from_labels."
        )
    return result


def find_violations(clustering: Clustering) -> Iterator[str]:
    """Yield each constraint that a clustering violates. Probabilities may sum to less than 1."""
    probabilities = ("membership", "fractions", "fraction_draws", "detected_fraction_draws")
    names = (*probabilities, "fraction_interval", "centres", "shapes")
    arrays = {name: a for name in names if (a := getattr(clustering, name)) is not None}
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            yield f"`{name}` contains NaN or infinity"
            return

    arrays["count_probabilities"] = np.array(list(clustering.count_probabilities.values()))
    for name, array in arrays.items():
        if name in ("centres", "shapes"):
            continue
        if ((array < -PROBABILITY_TOLERANCE) | (array > 1 + PROBABILITY_TOLERANCE)).any():
            yield f"`{name}` must lie from 0 to 1, but spans {array.min():g} to {array.max():g}"
        elif name != "fraction_interval" and (array.sum(axis=-1) > 1 + PROBABILITY_TOLERANCE).any():
            yield f"`{name}` must sum to at most 1, not {array.sum(axis=-1).max():g}"
    for shape in clustering.shapes:
        tolerance = PROBABILITY_TOLERANCE * np.abs(shape).max()
        if np.abs(shape - shape.T).max() > tolerance or np.linalg.eigvalsh(shape)[0] < -tolerance:
            yield f"`shapes` must be symmetric positive semi-definite, but got {shape.tolist()}"
