"""Summarise the evidence for more than one population as JSON values, for `fit` and `audit`.

Tables and figures are built from these values, so a stored fit can display them too.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from popstudy.clustering.modes.evidence import Evidence, Valley
from popstudy.clustering.modes.gap_test import Gaps
from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.presentation.formatting import format_p_statement, format_valley_position
from popstudy.studies.presentation.serialisation import to_json_value

MAX_SUGGESTIVE_P_VALUE = 0.1  # up to this, a result is reported although it is not significant
_OVERSAMPLING = 4  # points of a valley's smoothed profile per histogram bin


def summarise_evidence(evidence: Evidence, gaps: Gaps, catalogue: Catalogue) -> dict[str, Any]:
    """Return the value of the JSON key `evidence`."""
    valleys = [_summarise_valley(valley) for valley in evidence.valleys if valley.significant]
    candidate = next((valley for valley in evidence.valleys if not valley.significant), None)
    summary = {
        "gap_p_value": evidence.gap_p_value,
        "clump_p_value": evidence.clump_p_value,
        "mixture_p_value": evidence.mixture_p_value,
        "significance": gaps.significance,
        "n_separated": gaps.n_separated,
        "n_components": evidence.n_components,
        "delta_bic": dict(sorted(evidence.delta_bic.items())),
        "components": [_get_estimates(c, "fraction", "mean", "sigma") for c in evidence.components],
        "valleys": valleys,
        "candidate_valley": None if candidate is None else _summarise_valley(candidate),
    }
    if len(catalogue.coordinates) == 1:
        summary |= {"dip_p_value": evidence.dip_p_value, "ashman_d": evidence.ashman_d}
    summary = to_json_value(summary)
    return summary | {"conclusion": _format_conclusion(summary, gaps, list(catalogue.coordinates))}


def _get_estimates(record: object, *names: str) -> dict[str, Any]:
    """Return each named attribute of `record`, with its interval as NAME_low and NAME_high."""
    values: dict[str, Any] = {}
    for name in names:
        low, high = np.transpose(getattr(record, f"{name}_interval"))
        values |= {name: getattr(record, name), f"{name}_low": low, f"{name}_high": high}
    return values


def _summarise_valley(valley: Valley) -> dict[str, Any]:
    details = {"p_value": valley.p_value, "peaks": valley.ends, "profile": _bin_profile(valley)}
    return _get_estimates(valley, "position", "depth") | details


def _bin_profile(valley: Valley) -> dict[str, Any] | None:
    """Bin the tested objects along the line between the two modes, which lie at 0 and 1."""
    if not len(valley.along):
        return None
    bin_count = int(np.clip(2 * np.sqrt(len(valley.along)), 16, 48))
    counts, edges = np.histogram(valley.along, 2 * bin_count * _OVERSAMPLING, range=(-1.5, 2.5))
    sigma = max(valley.smoothing / (edges[1] - edges[0]), 1)
    smoothed = _OVERSAMPLING * gaussian_filter1d(counts.astype(float), sigma, mode="constant")
    central = slice(len(counts) // 4, len(counts) // 4 + bin_count * _OVERSAMPLING)
    return {
        "range": [edges[central.start], edges[central.stop]],
        "counts": counts[central].reshape(bin_count, -1).sum(axis=1),
        "smoothed": smoothed[central].round(2),
    }


def _format_conclusion(evidence: Mapping[str, Any], gaps: Gaps, coordinates: list[str]) -> str:
    """State the strongest level of evidence that is significant, in one sentence."""
    gap_p, clump_p, mixture_p = (
        format_p_statement(evidence[f"{test}_p_value"]) for test in ("gap", "clump", "mixture")
    )
    overdensity_count, clauses = gaps.kinds.count("clump"), []
    population_count = gaps.n_separated - overdensity_count
    if population_count == 2 and len(evidence["valleys"]) == 1:
        position = format_valley_position(coordinates, evidence["valleys"][0])
        at = ", ".join(f"{name} = {text.partition(' [')[0]}" for name, text in position.items())
        clauses.append(f"a significant density minimum at {at} separates two populations ({gap_p})")
    elif population_count > 1:
        clauses.append(
            f"significant density minima separate {population_count} populations (lowest {gap_p})"
        )
    if overdensity_count:
        plural = f"{overdensity_count} compact overdensities lie"
        subject = "a compact overdensity lies" if overdensity_count == 1 else plural
        clauses.append(f"{subject} on a smooth background ({clump_p})")
    if sentence := ", and ".join(clauses):
        return f"{sentence[0].upper()}{sentence[1:]}."
    no_minimum = f"No significant density minimum separates the objects ({gap_p})"
    null_model = "one skewed or heavy-tailed population"
    if evidence["mixture_p_value"] <= gaps.significance:
        caveat = ", as they also would for one curved population" if len(coordinates) > 1 else ""
        return (
            f"{no_minimum}, but two overlapping components fit better than {null_model} "
            f"({mixture_p}){caveat}."
        )
    if evidence["mixture_p_value"] <= MAX_SUGGESTIVE_P_VALUE:
        return (
            f"{no_minimum}, and the evidence for two overlapping components against {null_model} "
            f"is only suggestive ({mixture_p})."
        )
    return (
        f"{no_minimum} and two components fit no better than {null_model} ({mixture_p}), so there "
        "is no evidence for a second population."
    )
