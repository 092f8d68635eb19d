"""Mask missing values: the markers that the user lists, and sentinel values such as -999."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Floats
from popstudy.popsim.tables.columns import to_text
from popstudy.popsim.tables.numbers import parse_measurements, parse_numbers

_SENTINELS = (99, 99.9, 99.99, 99.999, 999, 999.9, 999.99, 9999, 99999)


def mask_missing(frame: pd.DataFrame, markers: Sequence[str], *, guess: bool) -> pd.DataFrame:
    """Return a copy with NaN in place of `markers` and, if `guess`, of each column's sentinel."""
    frame, sentinels = frame.copy(deep=False), {}
    numeric_markers = parse_numbers(pd.Series(markers, dtype=object))[0]
    for index, (name, column) in enumerate(frame.items()):
        is_numeric = column.dtype.kind in "iuf"
        # Parsing a text column is slow, and few contain a sentinel.
        if not (is_numeric or markers or (guess and _has_sentinel_prefix(column))):
            continue
        values = parse_measurements(column).values
        mask = np.isin(values, numeric_markers)
        if not is_numeric:
            mask |= to_text(column).isin(markers).to_numpy()
        if guess and (sentinel := _detect_sentinel(values)) is not None:
            mask |= values == sentinel
            sentinels[str(name)] = sentinel
        if mask.any():
            masked = np.where(mask, np.nan, values) if is_numeric else column.mask(mask)
            frame.isetitem(index, masked)
    frame.attrs["sentinels"] = sentinels
    return frame


def describe_sentinels(frame: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """Return a note for each of these columns in which `mask_missing` detected a sentinel."""
    sentinels = frame.attrs.get("sentinels", {})
    return [
        f"Treated {sentinels[name]:g} in {name} as missing. To keep it, set guess_missing=false."
        for name in sorted(sentinels.keys() & set(names))
    ]


def _has_sentinel_prefix(column: pd.Series) -> bool:
    cells = column if isinstance(column.dtype, pd.StringDtype) else to_text(column)
    return bool(cells.str.startswith(("-99", "99")).any())


def _detect_sentinel(values: Floats) -> float | None:
    """Find a minimum like -999 or a repeated maximum like 99.99, far from all other values."""
    is_finite = np.isfinite(values)
    values = values if is_finite.all() else values[is_finite]
    for extreme in (values.min(initial=0), values.max(initial=0)):
        if np.isclose(abs(extreme), _SENTINELS, rtol=1e-6).any():
            repeated = (values == extreme).sum() >= 3
            ratio = (values[values != extreme] / extreme).max(initial=0)  # of the nearest value
            if ratio < (0.91 if extreme < 0 and repeated else 0.5) and (extreme < 0 or repeated):
                return float(extreme)
    return None
