"""Regroup a clustering with one cluster per Gaussian into the populations of a mode search."""

from dataclasses import dataclass

import numpy as np

from popstudy.clustering.mixtures.density import MixtureDensity, Partition
from popstudy.clustering.modes.assignment import assign_populations
from popstudy.clustering.modes.search import ModeSearchResult
from popstudy.clustering.result import Clustering
from popstudy.inference.mixture.data import RIDGE
from popstudy.inference.mixture.model import Mixture
from popstudy.inference.mixture.split_merge import merge_components
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.measurements.weights import compute_effective_size

_MIN_INTACT_FRACTION = 0.95  # a piece with this fraction of a Gaussian keeps its shape
_MIN_PIECE_OBJECTS = 0.01


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModeClustering(Clustering):
    """A clustering that stores its search, so that reports show the evidence that it used."""

    search: ModeSearchResult


def group_components(
    gaussians: Clustering, search: ModeSearchResult, rng: np.random.Generator
) -> ModeClustering:
    """Return the populations, largest first. A Gaussian shared by several is cut into pieces."""
    density, data, catalogue = gaussians.density, search.fit.data, search.catalogue
    assert isinstance(density, MixtureDensity)
    ranks = density.partition.near  # each Gaussian's column in `gaussians`
    responsibilities, distinct = gaussians.membership[:, ranks], catalogue.measurements.distinct
    rows = search.rows[distinct]
    assignment = assign_populations(search, search.significance).adjust_for_refit(
        rows, search.fitted.responsibilities[rows], responsibilities[distinct]
    )
    weights = np.ones(len(rows)) if catalogue.weights is None else catalogue.weights[distinct]
    weights = weights * compute_effective_size(weights) / weights.sum()
    members = responsibilities[distinct] * weights[:, None]
    targets, totals = assignment.get_populations(rows), np.maximum(members.sum(axis=0), 1e-300)
    counts = np.array([members.sum(0, where=targets == k) for k in range(len(assignment.kinds))])

    # A piece is the part of one component in one population.
    populations, components = np.nonzero(counts > min(_MIN_PIECE_OBJECTS, counts.max() / 2))
    counts, columns = counts[populations, components], ranks[components]
    portions = counts / totals[components]
    means, covariances = gaussians.centres[columns], gaussians.shapes[columns]
    mean_draws, covariance_draws = density.means[:, components], density.covariances[:, components]
    for piece in np.flatnonzero(portions < _MIN_INTACT_FRACTION):
        k = components[piece]
        in_piece = members[:, k] * (targets[:, k] == populations[piece])
        shape = _fit_gaussian(data.points[rows], in_piece).rescale(data.origin, data.scale)
        means[piece] = mean_draws[:, piece] = shape.means[0]
        covariances[piece] = covariance_draws[:, piece] = shape.covariances[0]
    masses = gaussians.fractions[columns] * portions
    pieces = Mixture(weights=masses / masses.sum(), means=means, covariances=covariances)

    order = np.unique(populations)
    order = order[np.argsort(-np.bincount(populations, masses)[order], kind="stable")]
    in_cluster = populations[:, None] == order
    shapes = [merge_components(pieces, np.flatnonzero(column)) for column in in_cluster.T]
    draws = pieces.weights[None]
    if gaussians.fraction_draws is not None:
        draws = _split_weights(density.weights, counts, components, totals, rng)
    membership = assignment.compute_membership(search.rows, responsibilities)[:, order]
    assigned = membership.sum(axis=1, keepdims=True)
    notes = [*gaussians.notes, *(note for note in search.notes if note not in gaussians.notes)]
    if count := np.count_nonzero(assigned == 0):
        notes.append(f"Objects far from every population ({count}) are in no cluster or fraction.")
    partition = Partition.from_clusters(in_cluster.argmax(axis=1), np.ones(data.dimension))
    density = MixtureDensity(draws, mean_draws, covariance_draws, partition, density.deconvolved)
    fields = {
        "membership": membership / np.where(assigned > 0, assigned, 1),
        "fractions": pieces.weights @ in_cluster,
        "centres": np.concatenate([shape.means for shape in shapes]),
        "shapes": np.concatenate([shape.covariances for shape in shapes]),
        "fraction_draws": None if gaussians.fraction_draws is None else draws @ in_cluster,
        "kinds": tuple(assignment.kinds[population] for population in order),
        "notes": tuple(notes),
        "density": density,
    }
    return ModeClustering(**vars(gaussians) | fields, search=search)


def _fit_gaussian(points: Floats, weights: Floats) -> Mixture:
    mean = weights @ points / weights.sum()
    offsets = points - mean
    covariance = (offsets.T * weights) @ offsets / weights.sum()
    covariance += np.diag(RIDGE / max(float(weights.sum()), 1) + 1e-12 * np.diag(covariance))
    return Mixture(weights=np.ones(1), means=mean[None], covariances=covariance[None])


def _split_weights(
    weights: Floats, counts: Floats, components: Ints, totals: Floats, rng: np.random.Generator
) -> Floats:
    """Split (draw, component) weights into (draw, piece) ones, with each cut's counting error."""
    in_component = components[:, None] == np.arange(len(totals))
    gammas = rng.gamma(np.round(counts, 4) + 1e-4, size=(len(weights), len(counts))) + 1e-12
    unassigned = np.maximum(totals - counts @ in_component, 0)
    split = weights[:, components] * gammas / (gammas @ in_component + unassigned)[:, components]
    return split / split.sum(axis=1, keepdims=True)
