"""Arrange measures as the rows of scores.csv."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from popstudy.popsim.exceptions import make_unknown_name_error
from popstudy.validation.scoring.measures import (
    COLUMNS,
    DIFFERENCE_INFIX,
    MEASURES,
    VALUE_COLUMNS,
    get_measure,
    split_difference,
)
from popstudy.validation.scoring.monte_carlo import (
    Summary,
    adjust_mcse,
    compute_interval,
    estimate_paired_difference,
)
from popstudy.validation.scoring.performance import MeasureEstimators

DEFAULT_COVERAGES = {f"coverage_at_{percent}" for percent in (50, 80, 90, 95, 99)}
UNPAIRED_MEASURES = {"nsim", "precision_gain_pct", "calibration_p_value"}


def get_factor_columns(scores: pd.DataFrame) -> list[str]:
    """Return the factor columns of a table of scores."""
    return list(scores.columns[: list(scores.columns).index("method")])


def get_reference_index(methods: Sequence[str], reference: str | None) -> int:
    """Return the index of the `reference` method, which defaults to the first."""
    if reference is not None and reference not in methods:
        raise make_unknown_name_error("reference method", reference, methods)
    return 0 if reference is None else methods.index(reference)


def list_default_measures(
    estimators: MeasureEstimators, methods: Sequence[str], reference: int
) -> list[str]:
    """Return the default measures, including paired differences if there are several methods."""
    names = [n for n in estimators if n in DEFAULT_COVERAGES or not n.startswith("coverage_at_")]
    if len(methods) == 1:
        return [name for name in names if name != "precision_gain_pct"]
    paired = [name for name in names if name in MEASURES and name not in UNPAIRED_MEASURES]
    return names + [f"{name}{DIFFERENCE_INFIX}{methods[reference]}" for name in paired]


def tabulate_scores(
    estimators: MeasureEstimators,
    measures: Collection[str],
    *,
    cells: pd.DataFrame,
    methods: Sequence[str],
    targets: Sequence[str],
) -> pd.DataFrame:
    """Return one row for each value that exists, ordered by cell, method and target.

    Estimators return (cell, method), or (target, cell, method) for measures of each target.
    """
    names: list[str] = []
    blocks = [np.empty((4 + len(VALUE_COLUMNS), 0))]
    with np.errstate(all="ignore"):  # an empty cell gives NaN, and so no row
        for name, summary in _iter_summaries(estimators, measures, methods):
            indices = np.nonzero((summary.n > 0) & np.isfinite(summary.value))
            value, mcse, n = summary.value[indices], summary.mcse[indices], summary.n[indices]
            target = indices[0] + 1 if len(indices) == 3 else np.zeros(len(n))
            # A proportion, or a difference of proportions.
            is_bounded = get_measure(split_difference(name)[0]).is_proportion
            error = adjust_mcse(mcse, n) if is_bounded else mcse
            bounds: Any = compute_interval(value, error, n, exact=get_measure(name).is_proportion)
            bounds = np.clip(bounds, -1, 1) if is_bounded else bounds
            keys = [*indices[-2:], target, np.full(len(n), len(names))]
            blocks.append(np.array([*keys, value, mcse, n, *bounds]))
            names.append(name)
    rows = np.concatenate(blocks, axis=1)
    rows = rows[:, np.lexsort(rows[2::-1])]
    cell, *keys = rows[:4].astype(int)
    table = cells.take(cell).reset_index(drop=True)
    for column, labels, key in zip(COLUMNS, (methods, ["", *targets], names), keys, strict=False):
        table[column] = pd.Index(labels, dtype=str).take(key)
    table[VALUE_COLUMNS] = rows[4:].T
    return table.astype({"n": int})


def _iter_summaries(
    estimators: MeasureEstimators, measures: Collection[str], methods: Sequence[str]
) -> Iterator[tuple[str, Summary]]:
    references: dict[str, list[str | None]] = {}
    for name in dict.fromkeys(measures):
        get_measure(name)
        base_name, method = split_difference(name)
        references.setdefault(base_name, []).append(method)
    for base_name, method_names in references.items():
        if base_name not in estimators:
            continue
        summary = estimators[base_name]()
        for method in method_names:
            if method is None:
                yield base_name, summary
            elif summary.influence is not None:
                paired = estimate_paired_difference(summary, get_reference_index(methods, method))
                yield f"{base_name}{DIFFERENCE_INFIX}{method}", paired
