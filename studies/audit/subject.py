"""The subject of an audit: the clusters, and the method that is rerun to test their stability."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from popstudy.clustering.result import UNASSIGNED, Clustering, make_cluster_names
from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.columns import validate_distinct_labels
from popstudy.studies.plugins.plugin import Method, load_method
from popstudy.studies.registry import SURROGATE_METHODS, get_default_method
from popstudy.validation.comparison.matching import (
    compute_adjusted_rand,
    compute_best_jaccard,
    compute_contingency_table,
)

MAX_CLUSTERS = 50
LEVEL = 0.9
MIN_AGREEMENT = 0.75  # in the adjusted Rand and Jaccard indices, for a method to reproduce a label


@dataclass(frozen=True, kw_only=True, eq=False)
class AuditedClusters:
    """The audited clusters, and the method that is rerun for them."""

    catalogue: Catalogue
    clustering: Clustering
    names: tuple[str, ...]
    method: Method
    reproduced: Bools  # whether the method gives each cluster; if not, reruns are uninformative
    agreement: float | None = None  # the adjusted Rand index of a user's labels with the method's
    is_surrogate: bool = False  # whether the method was chosen to imitate those labels


class _LabelMatch(NamedTuple):
    """The agreement of one method's clusters with a user's labels."""

    method: Method
    agreement: float
    jaccard: Floats  # (label,)


def build_subject(
    catalogue: Catalogue,
    labels: ArrayLike | None,
    method: Any,
    options: Mapping[str, Any] | None,
    seed: int,
) -> AuditedClusters:
    """Pair `labels` with the method that best reproduces them, or else cluster with `method`."""
    is_surrogate = method is None and not options
    method = get_default_method(catalogue) if method is None else method
    plugin = load_method(method, options, level=LEVEL)
    if labels is None:
        clustering = find_clusters(plugin, catalogue, seed)
        _validate_cluster_count(clustering.n_clusters, f"{plugin.name} found")
        return AuditedClusters(
            catalogue=catalogue,
            clustering=clustering,
            names=make_cluster_names(clustering.n_clusters),
            method=plugin,
            reproduced=np.ones(clustering.n_clusters, dtype=bool),
        )

    codes, names = _encode_labels(labels, len(catalogue))
    candidates = [plugin]
    if is_surrogate:
        candidates += [load_method(*m).with_cluster_count(len(names)) for m in SURROGATE_METHODS]
    matches = [_match_labels(m, catalogue, codes, seed, is_surrogate) for m in candidates]
    best = max(matches, key=lambda match: match.agreement)
    return AuditedClusters(
        catalogue=catalogue,
        clustering=Clustering.from_labels(catalogue.points, codes, weights=catalogue.weights),
        names=names,
        method=best.method,
        reproduced=np.minimum(best.jaccard, best.agreement) >= MIN_AGREEMENT,
        agreement=best.agreement,
        is_surrogate=is_surrogate,
    )


def _encode_labels(labels: ArrayLike, size: int) -> tuple[Ints, tuple[str, ...]]:
    """Number the labels in sorted order. A blank or -1 is unassigned."""
    values = np.asarray(labels, dtype=object)
    if values.shape != (size,):
        raise InputError(
            f"The catalogue has {size} objects, but there are {values.size} labels. If reading "
            "excludes rows, put the labels in the table and give that column's name."
        )
    texts = pd.Series(values).astype("string").fillna("").str.strip()
    texts = texts.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    names = sorted(
        set(texts) - {"", str(UNASSIGNED)},
        key=lambda name: name.zfill(20) if name.isdecimal() else name,
    )
    _validate_cluster_count(len(names), "The labels name")
    try:
        validate_distinct_labels(names, "the labels")
    except InputError as error:
        raise InputError(
            f"{error} Or give --labels a condition, such as \"kind == 'a'\", which ignores case."
        ) from None
    return pd.Index(names).get_indexer(texts), tuple(names)


def _validate_cluster_count(count: int, prefix: str) -> None:
    if not 1 <= count <= MAX_CLUSTERS:
        raise InputError(
            f"{prefix} {count} clusters, but an audit takes 1 to {MAX_CLUSTERS}. "
            "Check --labels, or the method and its options."
        )


def _match_labels(
    method: Method, catalogue: Catalogue, codes: Ints, seed: int, is_surrogate: bool
) -> _LabelMatch:
    label_count = codes.max() + 1
    try:
        clustering = find_clusters(method.with_point_estimates_only(), catalogue, seed)
    except InputError:
        if is_surrogate:  # another candidate may be able to fit this catalogue
            return _LabelMatch(method, 0.0, np.zeros(label_count))
        raise
    table = compute_contingency_table(
        codes, clustering.labels, (label_count, clustering.n_clusters)
    )
    return _LabelMatch(method, compute_adjusted_rand(table), compute_best_jaccard(table))


def find_clusters(method: Method, catalogue: Catalogue, seed: int) -> Clustering:
    """Apply `method`, and raise `InputError` unless it returns a `Clustering`."""
    result = method(catalogue, np.random.default_rng(seed))
    if not isinstance(result, Clustering):
        raise InputError(
            f"{method.name} estimates parameters and finds no clusters to audit. To test a model "
            "of the population against the catalogue, give it as --null."
        )
    return result
