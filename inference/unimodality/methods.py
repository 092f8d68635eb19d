"""Tests and heuristic rules for more than one population, as methods that a study can score.

Each returns the p-value `bimodal`, so `rejection_rate` compares them directly. A heuristic rule
has no p-value: it returns 0 if it claims two populations, and 1 otherwise.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from popstudy.inference.estimates import Estimates
from popstudy.inference.imputation import impute_measurements
from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.search import iter_best_fits
from popstudy.inference.unimodality.dip import compute_dip_p_value
from popstudy.inference.unimodality.likelihood_ratio import (
    DEFAULT_SIMULATIONS,
    compute_ashman_d,
    compute_mixture_p_value,
)
from popstudy.popsim.catalogue import Catalogue


def run_dip_test(catalogue: Catalogue, rng: np.random.Generator) -> Estimates:
    """Run Hartigan's dip test along each principal axis, with Bonferroni's correction.

    The p-value `bimodal` is simulated under a uniform null, and is at least 0.0001.
    """
    imputed = impute_measurements(catalogue, rng)
    points = StandardisedPoints.from_points(imputed.points).points
    scores, scales, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    p_values = [compute_dip_p_value(axis, rng) for axis in scores.T[scales > 1e-7 * scales[0]]]
    p_value = min([1.0, *(p_value * len(p_values) for p_value in p_values)])
    return Estimates(p_values={"bimodal": p_value}, notes=imputed.notes)


def run_likelihood_ratio_test(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    simulations: Annotated[
        int, Field(ge=19, le=100_000, description="Maximum number of bootstrap simulations")
    ] = DEFAULT_SIMULATIONS,
) -> Estimates:
    """Test two Gaussians against one skewed or heavy-tailed population, by parametric bootstrap.

    The p-value `bimodal` is at least 1 / (simulations + 1). Two components need not be two modes.
    """
    imputed = impute_measurements(catalogue, rng, censoring="extrapolate")
    points = StandardisedPoints.from_points(imputed.points).points
    p_value = compute_mixture_p_value(points, rng, simulations)
    return Estimates(p_values={"bimodal": p_value}, notes=imputed.notes)


def apply_bic_rule(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    threshold: Annotated[float, Field(ge=0, description="Required decrease in BIC")] = 10.0,
) -> Estimates:
    """Claim two populations if a second Gaussian lowers BIC by more than a threshold."""
    data = StandardisedPoints.from_catalogue(catalogue, rng)
    fits = list(iter_best_fits(data, 2, rng))
    return _apply_threshold("delta_bic", fits[0].bic - fits[-1].bic, threshold, data.notes)


def apply_ashman_rule(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    threshold: Annotated[float, Field(ge=0, description="Required separation, in sigmas")] = 2.0,
) -> Estimates:
    """Claim two populations if Ashman's D of the best two Gaussians exceeds a threshold."""
    data = StandardisedPoints.from_catalogue(catalogue, rng)
    fits = list(iter_best_fits(data, 2, rng))
    separation = compute_ashman_d(fits[1].mixture) if len(fits) == 2 else 0.0
    return _apply_threshold("ashman_d", separation, threshold, data.notes)


def _apply_threshold(name: str, value: float, cutoff: float, notes: tuple[str, ...]) -> Estimates:
    """Return a rule's decision as `bimodal`, with its statistic as the diagnostic `name`."""
    p_values = {"bimodal": 0.0 if value > cutoff else 1.0}
    return Estimates(p_values=p_values, diagnostics={name: value}, notes=notes)
