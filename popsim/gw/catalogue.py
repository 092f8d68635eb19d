"""Assemble mock posteriors and injections in the form that real ones are read into."""

from typing import Any

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue, Samples, Selection
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.detection import InjectionSet

MAX_SAMPLES = 100_000_000  # per catalogue: 2.4 GB


def validate_sample_count(size: int, samples: int) -> None:
    """Raise `InputError` if `size` events of `samples` samples would not fit in memory."""
    if size * samples > MAX_SAMPLES:
        raise InputError(
            f"`size` * `samples` = {size * samples:,} exceeds {MAX_SAMPLES:,}; lower `samples`."
        )


def build_catalogue(samples: Samples, **fields: Any) -> Catalogue:
    """Build a catalogue of posteriors. Errors are their sigmas, and points default to means."""
    means, sigmas = samples.moments()
    return Catalogue(points=fields.pop("points", means), errors=sigmas, samples=samples, **fields)


def build_selection(
    injections: InjectionSet,
    points: Floats,
    log_jacobian: Floats | float = 0.0,
    *,
    years: float = 1.0,
    rate_unit: str | None = None,
    latent: dict[str, Any] | None = None,
) -> Selection:
    """Express `injections` at `points`, in coordinates that add `log_jacobian` to a log-density."""
    log_weights = np.log(years * injections.weights) - log_jacobian
    finite = np.isfinite(log_weights)
    return Selection(
        points=points[finite],
        log_weights=log_weights[finite],
        generated=len(points),
        rate_unit=rate_unit,
        latent={name: values[finite] for name, values in (latent or {}).items()},
    )
