"""Summarise a fit as the JSON values that `--json` prints and that `document.py` lays out."""

from typing import Any

import numpy as np

from popstudy.clustering.result import UNASSIGNED, Clustering
from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.presentation.serialisation import to_json_value


def summarise_fit(
    catalogue: Catalogue, clustering: Clustering, level: float, **metadata: Any
) -> dict[str, Any]:
    """Return the clusters and parameters with their intervals at `level`, and `metadata`."""
    summary = {
        "size": len(catalogue),
        **metadata,
        "n_clusters": clustering.n_clusters,
        "clusters": _summarise_clusters(clustering, level),
        "unassigned": (clustering.labels == UNASSIGNED).sum(),
        "level": level,
        "coordinates": catalogue.coordinates,
        "converged": bool(clustering.converged),
        "count_probabilities": clustering.count_probabilities,
        "diagnostics": clustering.diagnostics,
        "notes": [*dict.fromkeys([*clustering.notes, *catalogue.notes])],
    }
    if (estimates := clustering.estimates) is not None:
        summary |= {"parameters": estimates.summary(level), "p_values": estimates.p_values}
    unit = getattr(clustering.density, "rate_unit", None)
    if clustering.rate_draws is not None and catalogue.selection is not None:
        summary |= _summarise_draws("rate", clustering.rate_draws.sum(axis=1), level)
        summary["rate_unit"] = catalogue.selection.rate_unit
    elif unit and estimates is not None and "rate" in estimates.draws:
        summary |= _summarise_draws("rate", estimates.draws["rate"], level) | {"rate_unit": unit}
    columns = catalogue.columns
    if catalogue.samples is not None and {"name", "prior"} <= columns.keys():
        summary["priors"] = dict(zip(columns["name"], columns["prior"], strict=True))
    return to_json_value(summary)


def _summarise_clusters(clustering: Clustering, level: float) -> list[dict[str, Any]]:
    intervals, labels, clusters = clustering.interval(level), clustering.labels, []
    for i, fraction in enumerate(clustering.fractions):
        low, high = (None, None) if intervals is None else intervals[i]
        cluster: dict[str, Any] = {"kind": clustering.kinds[i] if clustering.kinds else None}
        cluster |= {"fraction": fraction, "fraction_low": low, "fraction_high": high}
        if (detected := clustering.detected_fraction_draws) is not None:
            cluster |= _summarise_draws("detected_fraction", detected[:, i], level)
            cluster["detected_fraction"] = detected[:, i].mean()  # a mean, like `fraction`
        if clustering.rate_draws is not None:
            cluster |= _summarise_draws("rate", clustering.rate_draws[:, i], level)
        cluster |= {"members": (labels == i).sum(), "centre": clustering.centres[i]}
        clusters.append(cluster | {"shape": clustering.shapes[i]})
    return clusters


def _summarise_draws(name: str, draws: Floats, level: float) -> dict[str, float]:
    low, median, high = np.quantile(draws, [(1 - level) / 2, 0.5, (1 + level) / 2])
    return {name: median, f"{name}_low": low, f"{name}_high": high}
