"""Convert a binned posterior to a clustering, given the cluster of each bin."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from popstudy.clustering.binned.density import BinnedDensity
from popstudy.clustering.result import Clustering
from popstudy.inference.binned_gp.posterior import Posterior
from popstudy.inference.binned_gp.rate_scale import estimate_kappa
from popstudy.inference.estimates import Estimates
from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.gw.coordinates import MASS_NAMES, QUANTITY_BY_COORDINATE

_MEMBERSHIP_DRAWS = 200  # enough for a probability; the cost is objects x draws
_LATTICE_POINTS = 16  # per bin, for the clusters' centres and shapes


def build_clustering(
    catalogue: Catalogue,
    posterior: Posterior,
    regions: Ints,
    rng: np.random.Generator,
    *,
    exhaustive: bool,
) -> Clustering:
    """Make clusters, largest first, from `regions` of shape (bin,) or (draw, bin).

    If `exhaustive`, objects in no region are unassigned outliers, and the fractions sum to 1.
    """
    grid, density = posterior.grid, BinnedDensity.from_posterior(posterior, rng)
    detected, additive = density.detected_fractions.reshape(-1, len(grid)), density.additive_rates
    rates = detected if additive is None else additive.reshape(detected.shape)
    regions = np.broadcast_to(regions, detected.shape)
    masks = np.equal.outer(np.arange(regions.max() + 1), regions)  # (cluster, draw, bin)
    population = rates / rates.sum(axis=1, keepdims=True)
    masks = masks[np.argsort(-np.einsum("cdb,db->c", masks, population), kind="stable")]

    def sum_fractions(bin_fractions: Floats) -> Floats:
        sums = np.einsum("cdb,db->dc", masks, bin_fractions)
        return sums / sums.sum(axis=1, keepdims=True) if exhaustive else sums

    fields: dict[str, Any] = {"fraction_draws": sum_fractions(population)}
    notes, diagnostics = [], dict(posterior.report.diagnostics)
    if density.uses_injections:
        fields["detected_fraction_draws"] = sum_fractions(detected)
    if density.rate_unit:
        fields["rate_draws"] = np.einsum("cdb,db->dc", masks, rates)
        fields["estimates"] = _estimate_parameters(density)
        notes += _describe_correlations(fields["estimates"])
    membership = _compute_membership(posterior, masks)
    outliers = posterior.weights.in_grid & (membership.sum(axis=1) < 0.5)
    if exhaustive and outliers.any():
        membership[outliers] = 0
        notes.append(f"Outliers, which are in no cluster: {outliers.sum()}.")
    membership = membership[posterior.rows]
    notes += posterior.report.notes
    if density.rates is not None and density.uses_injections:
        count = diagnostics["unconstrained_bins"] = int(np.isnan(density.rates[0, 0]).sum())
        note = f"The injections leave {count} of {len(grid)} bins unconstrained."
        notes += [f"{note} Rates and fractions exclude those bins."] if count else []

    # Take centres from the bins if selection is corrected, so that they describe the population as
    # the fractions do, and also if some points are limits or a cluster has no members.
    members = Clustering.from_membership(catalogue.points, membership)
    bin_masses = np.einsum("cdb,db->bc", masks, population) / len(population)
    lattice = posterior.transform.from_grid(grid.build_lattice(_LATTICE_POINTS))
    bins = Clustering.from_membership(lattice, bin_masses.repeat(_LATTICE_POINTS, axis=0))
    has_limits = posterior.catalogue.limits is not None
    from_bins = (members.fractions == 0) | (additive is not None) | has_limits
    votes = np.concatenate([len(detected) - masks.sum(axis=(0, 1))[None], masks.sum(axis=1)])
    return Clustering(
        membership=membership,
        centres=np.where(from_bins[:, None], bins.centres, members.centres),
        shapes=np.where(from_bins[:, None, None], bins.shapes, members.shapes),
        fractions=fields["fraction_draws"].mean(axis=0),
        converged=posterior.report.converged,
        diagnostics=diagnostics,
        notes=tuple(notes),
        density=replace(density, regions=votes.argmax(axis=0) - 1),
        **fields,
    )


def _compute_membership(posterior: Posterior, masks: Bools) -> Floats:
    """Compute the (object, cluster) probabilities that a true value lies in a cluster's bins."""
    weights, density = posterior.weights, posterior.density.reshape(masks.shape[1:])
    membership = np.zeros((len(weights.outside_fractions), len(masks)))
    thinned = range(0, len(density), max(1, len(density) // _MEMBERSHIP_DRAWS))
    for draw in thinned:
        likelihoods = np.where(weights.in_grid, weights.matrix @ density[draw], np.inf)
        membership += weights.matrix @ (masks[:, draw] * density[draw]).T / likelihoods[:, None]
    return membership / len(thinned)


def _estimate_parameters(density: BinnedDensity) -> Estimates:
    """Estimate the total rate, kappa, and the correlations other than between two masses."""
    from popstudy.inference.rates import curves

    draws = {"rate": curves.compute_rate(density)}
    if density.reference_weights is not None:
        rates = density.to_rate_table(["redshift"]).rates
        detected = density.detected_fractions.mean(axis=(0, 1))
        draws["kappa"] = estimate_kappa(density.grid, rates, detected)
    names = [name for name in density.coordinates if name in QUANTITY_BY_COORDINATE]
    for pair in combinations(names, 2):
        if QUANTITY_BY_COORDINATE[pair[1]] not in MASS_NAMES:
            draws[f"correlation_{'_'.join(pair)}"] = curves.compute_correlation(density, *pair)
    return Estimates(draws=draws)


def _describe_correlations(estimates: Estimates) -> list[str]:
    return [
        f"{name} differs from zero, but the bins' prior understates a strong correlation, by about "
        "a third in mocks. To measure its size, give `hierarchical` a density that has a slope."
        for name, draws in estimates.draws.items()
        if name.startswith("correlation_") and np.quantile(draws, [0.05, 0.95]).prod() > 0
    ]
