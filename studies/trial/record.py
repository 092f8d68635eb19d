"""Reduce a trial to its record: the values that the journal and results.nc store."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from popstudy.clustering.result import Clustering, Result
from popstudy.inference.estimates import Estimates
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.truth import Truth
from popstudy.studies.trial.estimands import compare_with_truth, record_estimates, record_truth
from popstudy.validation.comparison.matching import (
    compute_adjusted_rand,
    compute_best_jaccard,
    compute_contingency_table,
    compute_displacements,
    match_classes,
)

Record = dict[str, Any]

MAX_CLUSTERS = 20  # whose details are stored; counts and scores use all clusters
MAX_COVARIANCE_DIMENSIONS = 6
MAX_EXAMPLE_OBJECTS = 3000
MAX_NOTES, MAX_NOTE_CHARACTERS = 8, 600


@dataclass(frozen=True, kw_only=True, eq=False)
class Example:
    """The points and clusters of one trial, in enough detail to plot them."""

    cell: dict[str, Any]
    method: str
    catalogue: Catalogue
    clustering: Clustering

    @classmethod
    def from_record(cls, record: Record, cell: dict[str, Any], method: str) -> Example:
        """Deserialise the output of `record_example`."""
        catalogue = Catalogue(points=np.array(record["points"]), coordinates=record["coordinates"])
        count, dimensions = len(record["fractions"]), len(catalogue.coordinates)
        clustering = Clustering(
            membership=(np.array(record["labels"])[:, None] == np.arange(count)).astype(float),
            fractions=np.nan_to_num(record["fractions"]).clip(0, 1),  # format 1 allows any value
            centres=np.reshape(record["centres"], (count, dimensions)),
            shapes=np.reshape(record["shapes"], (count, dimensions, dimensions)),
            converged=record["converged"],
        )
        return cls(cell=cell, method=method, catalogue=catalogue, clustering=clustering)


def record_example(catalogue: Catalogue, clustering: Clustering) -> Record:
    """Return the record of an `Example`, thinned to at most `MAX_EXAMPLE_OBJECTS`."""
    thinned = slice(None, None, -(-len(catalogue) // MAX_EXAMPLE_OBJECTS))
    reference = record_reference(clustering)
    return reference | {
        "labels": reference["labels"][thinned],
        "fractions": clustering.fractions[_order_by_size(clustering)].tolist(),
        "points": catalogue.points[thinned].tolist(),
        "coordinates": catalogue.coordinates,
        "converged": bool(clustering.converged),
    }


def record_catalogue(catalogue: Catalogue) -> Record:
    """Return the part of a record that is stored even if the method fails."""
    record: Record = {f"catalogue_{name}": float(v) for name, v in catalogue.statistics.items()}
    if truth := catalogue.truth:
        record |= record_truth(truth.parameters)
        if truth.fractions is not None:
            record |= {"target": truth.classes, "true_fraction": truth.fractions.tolist()}
            record["recovered"] = 0
    return record


def record_fit(catalogue: Catalogue, result: Result, level: float, jitter: float = 0.5) -> Record:
    """Return the record of a method's result. The uniform variate `jitter` randomises ranks."""
    record: Record = {f"diagnostic_{name}": value for name, value in result.diagnostics.items()}
    if (estimates := _get_estimates(result)) is not None:
        record |= record_estimates(estimates, catalogue.truth, level, jitter)
    if isinstance(result, Clustering):
        record |= _record_clusters(catalogue, result, level)
        if catalogue.truth and catalogue.truth.classes:
            record |= _record_class_matches(catalogue.truth, result, level, jitter)
    return record


def collect_notes(catalogue: Catalogue, result: Result, *, is_user_method: bool) -> list[str]:
    """Return the method's notes, preceded by any warnings about how a user's method is scored."""
    notes, estimates = [], _get_estimates(result)
    if (
        is_user_method
        and isinstance(result, Clustering)
        and _has_ambiguous_truth(result, catalogue)
    ):
        notes.append(
            "Its fractions are scored against the detected class fractions, which differ from the "
            "astrophysical ones. If it corrects for selection, pass selection_corrected=True to "
            "its Clustering; otherwise pass selection_corrected=False."
        )
    if is_user_method and estimates is not None and estimates.names and catalogue.truth is not None:
        estimated_names, true_names = (
            [name.partition("[")[0] for name in names]
            for names in (estimates.names, catalogue.truth.parameters)
        )
        if not set(estimated_names) & set(true_names):
            notes.append(
                f"It estimates {', '.join(estimated_names[:5])}, but the true parameters are "
                f"{', '.join(true_names[:5]) or 'none'}. Bias and coverage need matching names."
            )
    return [note[:MAX_NOTE_CHARACTERS] for note in (*notes, *result.notes)][:MAX_NOTES]


def record_reference(clustering: Clustering) -> Record:
    """Return the record of a full catalogue's fit, with which its subsamples are compared."""
    order = _order_by_size(clustering)
    return {
        "labels": _reorder_labels(order, clustering).tolist(),
        "centres": clustering.centres[order].tolist(),
        "shapes": clustering.shapes[order].tolist(),
    }


def record_stability(reference: Record, indices: Ints, clustering: Clustering) -> Record:
    """Compare the fit of the subsample at `indices` with the `reference` fit."""
    count = len(reference["centres"])
    reference_labels = np.array(reference["labels"])[indices]
    contingency = compute_contingency_table(
        reference_labels, clustering.labels, (count, clustering.n_clusters)
    )
    record = {
        "stability_ari": compute_adjusted_rand(contingency),
        "stability_count": int(count == clustering.n_clusters),
        "stability_jaccard": compute_best_jaccard(contingency)[:MAX_CLUSTERS].tolist(),
    }
    if count and clustering.n_clusters:
        largest = _order_by_size(clustering)[:MAX_CLUSTERS]
        shifts = compute_displacements(
            np.array(reference["centres"][:MAX_CLUSTERS]),
            np.array(reference["shapes"][:MAX_CLUSTERS]),
            clustering.centres[largest],
            clustering.shapes[largest],
        )
        if np.isfinite(shifts).any():
            record["stability_shift"] = round(float(np.nanmean(shifts)), 6)  # drop rounding error
    return record


def _get_estimates(result: Result) -> Estimates | None:
    return result.estimates if isinstance(result, Clustering) else result


def _has_ambiguous_truth(clustering: Clustering, catalogue: Catalogue) -> bool:
    """Return whether estimated fractions may mean either the detected or astrophysical ones."""
    truth = catalogue.truth or Truth()
    if clustering.selection_corrected is not None or truth.astrophysical_fractions is None:
        return False
    mean_membership = np.average(clustering.membership, axis=0, weights=catalogue.weights)
    is_estimated = (
        clustering.fraction_draws is not None
        or clustering.fraction_interval is not None
        or not np.allclose(clustering.fractions, mean_membership)
    )
    detected_fractions = np.asarray(truth.fractions)
    return is_estimated and not np.allclose(truth.astrophysical_fractions, detected_fractions)


def _record_clusters(catalogue: Catalogue, clustering: Clustering, level: float) -> Record:
    largest = _order_by_size(clustering)[:MAX_CLUSTERS]
    record: Record = {"n_clusters": clustering.n_clusters, "coordinate": catalogue.coordinates}
    record["cluster_fraction"] = clustering.fractions[largest].tolist()
    if (interval := clustering.interval(level)) is not None:
        record["cluster_low"], record["cluster_high"] = interval[largest].T.tolist()
    record["cluster_centre"] = clustering.centres[largest].tolist()
    if len(catalogue.coordinates) <= MAX_COVARIANCE_DIMENSIONS:
        record["cluster_shape"] = clustering.shapes[largest].tolist()
    return record


def _record_class_matches(
    truth: Truth, clustering: Clustering, level: float, jitter: float
) -> Record:
    """Match classes to clusters, and treat each matched cluster's fraction as an estimate."""
    assert truth.labels is not None
    # Sort by size, so that ties between matchings do not depend on the cluster numbering.
    order = _order_by_size(clustering)
    labels, counts = _reorder_labels(order, clustering), (len(truth.classes), clustering.n_clusters)
    match = match_classes(truth.labels, labels, n_classes=counts[0], n_clusters=counts[1])
    contingency = compute_contingency_table(truth.labels, labels, counts)[1:]
    fractions = truth.astrophysical_fractions if clustering.selection_corrected else truth.fractions
    if fractions is None:
        raise InputError(
            "selection_corrected=True requires `astrophysical_fractions` in the Truth."
        )
    majority = np.where(contingency.any(axis=1), contingency.argmax(axis=1) - 1, np.nan)
    record = {
        "recovered": int(match.recovered),
        "true_fraction": fractions.tolist(),
        "jaccard": match.jaccard.tolist(),
        "majority_cluster": majority.tolist(),
    }
    matched = np.append(order, -1)[match.clusters]
    estimates = _select_fractions(clustering, matched)
    for part, values in compare_with_truth(estimates, "fraction", fractions, level, jitter).items():
        name = "fraction" if part == "estimate" else f"fraction_{part}"
        record[name] = np.where(matched >= 0, values, np.nan).tolist()
    return record


def _select_fractions(clustering: Clustering, matched: Ints) -> Estimates:
    """Return the matched clusters' fractions as one parameter, with an element for each class."""

    def index_by_class(values: Floats) -> dict[str, Floats]:
        # Append a column of zeros, which index -1 selects for an unmatched class.
        padded = np.concatenate([values, np.zeros((*values.shape[:-1], 1))], axis=-1)
        return {"fraction": padded[..., matched]}

    fields: dict[str, Any] = {"values": index_by_class(clustering.fractions)}
    if clustering.fraction_draws is not None:
        fields["draws"] = index_by_class(clustering.fraction_draws)
    elif clustering.fraction_interval is not None:
        fields["intervals"] = index_by_class(clustering.fraction_interval.T)
    return Estimates(converged=False, **fields)  # skips validation, which `Clustering` has done


def _order_by_size(clustering: Clustering) -> Ints:
    return np.lexsort((clustering.centres[:, 0], -clustering.fractions))


def _reorder_labels(order: Ints, clustering: Clustering) -> Ints:
    """Renumber the labels by their index in `order`, keeping -1 for unassigned objects."""
    return np.append(np.argsort(order), -1)[clustering.labels]
