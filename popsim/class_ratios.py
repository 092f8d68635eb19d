"""Class ratios, written as "1:1:2"."""

from collections.abc import Sequence

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError


def parse_ratio(ratio: str, classes: Sequence[str] | None = None) -> Floats:
    """Convert `ratio` to probabilities. It must have one part for each of `classes`."""
    try:
        parts = np.array([float(part) for part in ratio.split(":")])
    except ValueError:
        parts = np.array([np.nan])
    if not (np.isfinite(parts).all() and (parts >= 0).all() and parts.any()):
        raise InputError(
            "`ratio` must be non-negative numbers separated by colons, such as '1:1:2', with at "
            f"least one positive, but got {ratio!r}."
        )
    if classes is not None and len(parts) != len(classes):
        raise InputError(f"`ratio` = {ratio!r} needs one part for each of {', '.join(classes)}.")
    parts /= parts.max()
    return parts / parts.sum()


def validate_ratio(ratio: str | None) -> str | None:
    """Validate `ratio` for pydantic, so that an invalid study fails before any trial runs."""
    if ratio is not None:
        parse_ratio(ratio)
    return ratio
