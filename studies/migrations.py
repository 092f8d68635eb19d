"""Upgrade the files that version 0.1 wrote, so that readers handle only the current formats."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr


def migrate_density(dataset: xr.Dataset, summary: Mapping[str, Any]) -> xr.Dataset:
    """Upgrade a stored density to the current format. `summary` is the contents of fit.json."""
    # Format 1 stored the rate's unit only in fit.json.
    dataset = dataset.assign_attrs({"rate_unit": summary.get("rate_unit") or ""} | dataset.attrs)
    if summary["density"] == "BinnedDensity":
        # It had rates only if it used injections, and stored 0 for an unconstrained bin's rate.
        dataset.attrs.setdefault("uses_injections", int("rates" in dataset))
        if "rates" in dataset and "axes" not in dataset.attrs:
            rates = dataset["rates"].values
            rates = np.where(rates.any(axis=(0, 1)), rates, np.nan)
            dataset["rates"] = dataset["rates"].copy(data=rates)
    return dataset


def migrate_report(html: bytes) -> bytes:
    """Upgrade a report's links to its side files, which version 0.1 named in `href`."""
    return html.replace(b'<a href="', b'<a data-saved="')
