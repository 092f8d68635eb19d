"""The Gaussian-mixture methods.

All use a catalogue's rounding, limits and weights, and return the largest cluster first. Only
`gmm-xd` and `gmm-modes` use its errors. The KS tests impute each limit from a fitted mixture.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from popstudy.clustering.mixtures.clusters import build_clustering
from popstudy.clustering.modes.clusters import group_components
from popstudy.clustering.modes.search import DEFAULT_MAX_COMPONENTS, search_modes
from popstudy.clustering.result import Clustering
from popstudy.inference.imputation import impute_measurements
from popstudy.inference.mixture import ks_search
from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.em import MAX_COMPONENTS
from popstudy.inference.mixture.model import MixtureFit
from popstudy.inference.mixture.search import iter_best_fits, select_by_bic
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError

MaxComponents = Annotated[int, Field(ge=1, le=MAX_COMPONENTS, description="Maximum Gaussians.")]
Draws = Annotated[int, Field(ge=0, le=100_000, description="Bootstrap refits; 0 for no intervals.")]
Significance = Annotated[float, Field(gt=0, lt=1, description="The false-positive rate.")]


def fit_gmm_bic(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    max_components: MaxComponents = 12,
    components: Annotated[
        int | None, Field(ge=1, le=MAX_COMPONENTS, description="A fixed count, instead of BIC's.")
    ] = None,
    draws: Draws = 200,
) -> Clustering:
    """Gaussian mixture chosen by the Bayesian information criterion; each Gaussian is a cluster."""
    data = StandardisedPoints.from_catalogue(catalogue, rng)
    if components is None:
        fit = select_by_bic(data, max_components, rng)
        notes = _describe_component_limit(fit, max_components)
    else:
        *_, fit = iter_best_fits(data, components, rng)
        count = len(fit.mixture)
        notes = [f"The points support only {count} Gaussians."] if count < components else []
    return build_clustering(fit, catalogue, rng, draws=draws, notes=notes)


def fit_gmm_xd(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    max_components: MaxComponents = 12,
    draws: Draws = 200,
) -> Clustering:
    """Gaussian mixture with measurement errors deconvolved, chosen by BIC.

    This is extreme deconvolution (Bovy, Hogg & Roweis 2011): centres and shapes describe the true
    values. Posterior samples and asymmetric errors are replaced by Gaussians of the same moments.
    """
    data = StandardisedPoints.from_catalogue(catalogue, rng, deconvolve=True)
    fit = select_by_bic(data, max_components, rng)
    notes = _describe_component_limit(fit, max_components)
    if data.noise is None:
        notes.append("The catalogue has no errors, so none were deconvolved.")
    return build_clustering(fit, catalogue, rng, draws=draws, deconvolve=True, notes=notes)


def fit_gmm_modes(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    significance: Significance = 0.05,
    max_components: MaxComponents = DEFAULT_MAX_COMPONENTS,
    draws: Draws = 200,
) -> Clustering:
    """Populations separated by significant valleys, and overdensities on a background.

    Overlapping Gaussians form one population, and outliers are unassigned. The diagnostics
    `gap_p_value` and `clump_p_value` belong to the most significant valley and overdensity.
    """
    search = search_modes(catalogue, rng, significance, max_components)
    gaussians = build_clustering(
        search.fit, catalogue, rng, draws=draws, deconvolve=True, diagnostics=search.p_values
    )
    return group_components(gaussians, search, rng)


def fit_gmm_ks(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    max_components: MaxComponents = 5,
    starts: Annotated[int, Field(ge=1, le=1000, description="Starts per new Gaussian.")] = 20,
    threshold: Annotated[
        float, Field(gt=0, lt=0.999, description="The KS probability that a mixture must exceed.")
    ] = 0.9,
    draws: Draws = 200,
) -> Clustering:
    """Gaussian mixture chosen by the KS test, as in Igoshev & Popov (2013).

    The result is the most probable of the smallest mixtures above `threshold`. If there is none, it
    is the most probable of all, and the diagnostic `passed` is 0.
    """
    stages = ks_search.grow_mixtures(_impute_points(catalogue, rng), max_components, starts, rng)
    best = [ks_search.select_most_probable(fits, ks_search.FINAL_SAMPLES, rng) for fits in stages]
    overall = max(best, key=lambda scored: scored.sort_key)
    chosen = next((scored for scored in best if scored.probability > threshold), overall)
    diagnostics = {
        "probability": chosen.probability,
        "passed": float(chosen.probability > threshold),
        "most_probable_count": len(overall.fit.mixture),
        "distinct_solutions": len(stages[len(chosen.fit.mixture) - 1]),
    } | {f"probability_{len(scored.fit.mixture)}": scored.probability for scored in best}
    failure = (
        f"No mixture of up to {len(stages)} Gaussians exceeded a KS probability of {threshold:g}; "
        f"this is the most probable, at {chosen.probability:.2f}."
    )
    notes = [] if diagnostics["passed"] else [failure]
    return build_clustering(
        chosen.fit, catalogue, rng, draws=draws, diagnostics=diagnostics, notes=notes
    )


def fit_gmm_calibrated(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    max_components: MaxComponents = 8,
    significance: Significance = 0.05,
    simulations: Annotated[int, Field(ge=1, le=100_000, description="Maximum per p-value.")] = 199,
    draws: Draws = 200,
) -> Clustering:
    """The smallest Gaussian mixture that a KS test with bootstrap p-values does not reject.

    The mixture is refitted to every simulated sample. If all sizes are rejected, the result is the
    largest, and the diagnostic `passed` is 0.
    """
    if significance < 1 / (simulations + 1):
        raise InputError(
            f"{simulations} simulations cannot give a p-value as low as {significance:g}. "
            f"Set simulations to at least {np.ceil(1 / significance) - 1:.0f}."
        )
    diagnostics = {}
    for fit in iter_best_fits(_impute_points(catalogue, rng), max_components, rng):
        p_value = ks_search.compute_calibrated_p_value(fit, simulations, rng)
        diagnostics[f"p_value_{len(fit.mixture)}"] = p_value
        if p_value > significance:
            break
    diagnostics |= {"p_value": p_value, "passed": float(p_value > significance)}
    failure = f"The KS test rejected every mixture of up to {len(fit.mixture)} Gaussians."
    notes = [] if diagnostics["passed"] else [failure]
    return build_clustering(fit, catalogue, rng, draws=draws, diagnostics=diagnostics, notes=notes)


def _impute_points(catalogue: Catalogue, rng: np.random.Generator) -> StandardisedPoints:
    imputed = impute_measurements(catalogue, rng, censoring="extrapolate")
    return StandardisedPoints.from_points(imputed.points)


def _describe_component_limit(fit: MixtureFit, max_components: int) -> list[str]:
    if len(fit.mixture) < max_components or max_components == 1:
        return []
    return [f"BIC selected all {max_components} Gaussians allowed; raise max_components for more."]
