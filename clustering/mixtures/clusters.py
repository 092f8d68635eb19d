"""Convert a mixture fit to a clustering with one cluster per Gaussian."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from popstudy.clustering.mixtures.density import MixtureDensity, Partition
from popstudy.clustering.result import Clustering
from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.model import (
    Mixture,
    MixtureFit,
    compute_expected_points,
    fit_mixture,
)
from popstudy.popsim.arrays import take_rows
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.error_resampling import has_uncertainties
from popstudy.popsim.measurements.weights import compute_effective_size


def build_clustering(
    fit: MixtureFit,
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    draws: int,
    deconvolve: bool = False,
    diagnostics: Mapping[str, float] | None = None,
    notes: Sequence[str] = (),
) -> Clustering:
    """Make one cluster per component of `fit`, largest first.

    The mixture is refitted with the catalogue's limits, and its errors if `deconvolve`. Weights
    then enter the fractions, centres and shapes.
    """
    data = StandardisedPoints.from_catalogue(catalogue, rng, deconvolve=deconvolve)
    assert data.object_indices is not None
    weights = take_rows(catalogue.weights, data.object_indices)
    data = replace(data.to_units_of(fit.data), weights=weights)
    is_exact = data.noise is None and data.censoring is None and weights is None
    final = fit if is_exact else fit_mixture(data, fit.mixture)
    mixture, converged = final.population, fit.converged and final.converged
    order = np.argsort(-mixture.weights, kind="stable")
    responsibilities = compute_expected_points(data, final.mixture)[0]
    membership = np.empty((len(catalogue), len(order)))
    membership[data.object_indices] = np.minimum(responsibilities[:, order], 1.0)

    refits = Mixture.from_rows(mixture.rows[None], data.dimension)
    if draws:
        # Add half an object to each cluster, as in Jeffreys' interval. Otherwise the bootstrap's
        # upper limit is too low for a cluster with few members.
        refits = final.bootstrap(draws, rng)
        size = final.data.size if weights is None else compute_effective_size(weights)
        counts = refits.weights * size + rng.gamma(0.5, size=refits.weights.shape)
        refits = replace(refits, weights=counts / counts.sum(axis=1, keepdims=True))
    refits, fraction_draws = refits.rescale(data.origin, data.scale), refits.weights.take(order, 1)
    statistics = {"n_components": len(order), "log_likelihood": fit.log_likelihood, "bic": fit.bic}
    notes = [*catalogue.measurements.notes, *_describe_data_use(catalogue, data), *notes]
    return Clustering(
        membership=membership[catalogue.measurements.originals],
        fractions=mixture.weights[order] / mixture.weights[order].sum(),
        centres=data.origin + data.scale * mixture.means[order],
        shapes=mixture.covariances[order] * data.scale * data.scale[:, None],
        fraction_draws=fraction_draws / fraction_draws.sum(axis=1, keepdims=True)
        if draws
        else None,
        converged=converged,
        diagnostics={**statistics, **(diagnostics or {})},
        notes=(*notes, *([] if converged else ["EM did not converge."])),
        density=MixtureDensity(
            weights=refits.weights,
            means=refits.means,
            covariances=refits.covariances,
            partition=Partition.from_clusters(np.argsort(order), data.scale),
            deconvolved=data.noise is not None,
        ),
    )


def _describe_data_use(catalogue: Catalogue, data: StandardisedPoints) -> list[str]:
    notes = []
    if data.noise is None and has_uncertainties(catalogue):
        notes.append("This method does not use the errors. gmm-modes and gmm-xd do.")
    elif catalogue.samples is not None:
        notes.append("Each object's samples were approximated by a Gaussian likelihood.")
    elif data.noise is not None:
        notes.append("Errors were deconvolved, so the clusters describe the true values.")
    if data.weights is not None:
        notes.append(
            "The clusters were found without weights. Fractions, centres and shapes are weighted, "
            f"with an effective sample size of {compute_effective_size(data.weights):.0f}."
        )
    return notes
