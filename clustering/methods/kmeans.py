"""The method `kmeans`: the baseline of Mandel et al. 2017, sections 2 and 3."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from popstudy.clustering.result import Clustering
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw import masses
from popstudy.popsim.measurements.weights import draw_fractions

MAX_SAMPLES_PER_OBJECT = 500  # as in the paper
INITIALISATION_ROWS = 5000  # starts are compared on a subsample, then refined on all rows
MAX_ITERATIONS = 1000
FRACTION_DRAWS = 2000


def fit_kmeans(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    clusters: Annotated[int, Field(ge=1, le=1000, description="Cluster count.")] = 3,
    on: Annotated[
        Literal["points", "truth", "samples"],
        Field(description="Point estimates, true values, or pooled posterior samples."),
    ] = "points",
    standardise: Annotated[bool, Field(description="Scale to unit variance first.")] = False,
    starts: Annotated[int, Field(ge=1, le=1000, description="Starts; the best is kept.")] = 10,
) -> Clustering:
    """k-means with a fixed cluster count. Binaries are clustered in (q, ln(Mc - 0.8)).

    Censored objects do not affect the centres, and join the nearest one consistent with their
    limits. Weights enter the fractions and shapes; errors are ignored. On `samples`, an object's
    membership is the fraction of its samples in each cluster. Intervals omit misclassification.
    """
    values, objects = select_rows(catalogue, on)
    model = catalogue.measurements
    is_binaries = masses.has_mass_coordinates(catalogue.coordinates)
    is_original = model.originals[objects] == objects
    censored = model.censored[objects].any(axis=1) & (on == "points")
    if censored.all():
        raise InputError("k-means cannot use limits, and every object has one. Use gmm-modes.")
    if on == "points" and model.categorical.any():
        if model.categorical.all() and clusters > 1:
            raise InputError(f"k-means needs a non-categorical coordinate. {' '.join(model.notes)}")
        values = np.where(model.categorical, values.mean(axis=0), values)
    to_features = masses.to_clustering_plane if is_binaries else np.asarray
    features, included = to_features(values), is_original & ~censored
    weights = 1 / np.bincount(objects)[objects]
    scales = features[included].std(axis=0) if standardise else np.ones(features.shape[1])
    scales[scales == 0] = 1
    centres, converged = _fit_centres(
        features[included] / scales, weights[included], clusters, starts, rng
    )
    labels = find_nearest_centres(features / scales, centres)
    positions = masses.from_clustering_plane(centres * scales) if is_binaries else centres * scales
    if censored.any():
        projections = np.clip(positions[:, None], model.lower[censored], model.upper[censored])
        offsets = np.array([to_features(x) for x in projections]) / scales - centres[:, None]
        # If several centres are within its limits, an object joins the largest cluster.
        order = np.argsort(-np.bincount(labels[included], minlength=clusters), kind="stable")
        labels[censored] = order[(offsets[order] ** 2).sum(axis=-1).round(12).argmin(axis=0)]
    totals = np.bincount(objects * clusters + labels, weights, len(catalogue) * clusters)
    membership, distinct = totals.astype(float).reshape(-1, clusters), model.distinct
    object_weights = np.ones(len(catalogue)) if model.weights is None else model.weights
    notes = list(model.notes)
    if censored.any():
        notes.append(
            f"k-means has no likelihood for limits. The {censored.sum()} censored objects did not "
            "affect the centres, and joined the nearest one consistent with their limits."
        )
    if is_binaries and (clipped_count := int((features[:, 1] <= masses.MIN_LN_EXCESS_MSUN).sum())):
        notes.append(f"{clipped_count} chirp masses below 0.81 were clustered as 0.81.")
    members = catalogue.points.copy() if on == "samples" else values.copy()
    if censored.any():
        members[censored] = projections[labels[censored], np.arange(censored.sum())]
    clustering = Clustering.from_membership(
        members[distinct], membership[distinct], weights=object_weights[distinct]
    )
    draws = draw_fractions(membership[distinct], object_weights[distinct], FRACTION_DRAWS, rng)
    fields: dict[str, Any] = {"centres": positions, "converged": converged, "notes": notes}
    return replace(clustering, membership=membership, fraction_draws=draws, **fields)


def select_rows(catalogue: Catalogue, on: str) -> tuple[Floats, Ints]:
    """Return the rows to cluster, and the object index of each."""
    if on == "samples":
        if catalogue.samples is None:
            raise InputError("This catalogue has no posterior samples; use on = 'points'.")
        samples = catalogue.samples
        counts = np.minimum(samples.counts, MAX_SAMPLES_PER_OBJECT)
        objects = np.repeat(np.arange(len(counts)), counts)
        ranks = np.arange(len(objects)) - (np.cumsum(counts) - counts)[objects]
        rows = samples.offsets[objects] + ranks * samples.counts[objects] // counts[objects]
        return samples.values[rows], objects
    if on == "truth":
        if catalogue.truth is None or catalogue.truth.points is None:
            raise InputError("This catalogue has no true values; use on = 'points'.")
        return catalogue.truth.points, np.arange(len(catalogue))
    return catalogue.points, np.arange(len(catalogue))


def find_nearest_centres(features: Floats, centres: Floats) -> Ints:
    """Return the index of each row's nearest centre."""
    from scipy.cluster.vq import vq

    origin = centres.mean(axis=0)  # vq expands the square, which loses digits far from zero
    return vq(features - origin, centres - origin)[0]


def _fit_centres(
    features: Floats, weights: Floats, clusters: int, starts: int, rng: np.random.Generator
) -> tuple[Floats, bool]:
    from sklearn.cluster import KMeans

    # Sorted, so that the order of the rows cannot change which starts are drawn.
    order = np.lexsort(features.T[::-1])
    features, weights = features[order], weights[order]
    distinct = np.flatnonzero(np.diff(features, axis=0, prepend=np.inf).any(axis=1))
    if len(distinct) < clusters:
        raise InputError(
            f"k-means cannot make {clusters} clusters of {len(distinct)} distinct points; "
            "lower `clusters`."
        )
    features, weights = features[distinct], np.add.reduceat(weights, distinct)
    stride = max(len(features) // INITIALISATION_ROWS, 1)
    seed = int(rng.integers(2**32))
    model = KMeans(clusters, n_init=starts, max_iter=MAX_ITERATIONS, random_state=seed)
    model.fit(features[::stride], sample_weight=weights[::stride])
    if stride > 1:
        model = KMeans(clusters, init=model.cluster_centers_, n_init=1, max_iter=MAX_ITERATIONS)
        model.fit(features, sample_weight=weights)
    centres = model.cluster_centers_
    return centres[np.lexsort(centres.T[::-1])], model.n_iter_ < MAX_ITERATIONS
