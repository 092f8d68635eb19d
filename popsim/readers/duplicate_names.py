"""Handle tables with several analyses of each object, whose rows would form spurious clusters."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.options import ReadOptions
from popstudy.popsim.tables.columns import to_text
from popstudy.popsim.tables.expressions import quote_name

_MIN_DISTINCT_NAMES = 5  # fewer are probably class labels
_MAX_SCATTER_IQR = 0.1  # among an object's rows, in interquartile ranges of all objects
_MAX_DUPLICATE_FRACTION = 0.15  # of the rows; a smaller fraction only produces a note


def deduplicate_names(catalogue: Catalogue, frame: pd.DataFrame, options: ReadOptions) -> Catalogue:
    """Apply the option `repeats` or, if it is unset, reject nearly equal duplicates.

    Rows with one name but very different values, like a pulsar's glitches, are separate objects.
    """
    if "name" not in catalogue.columns:
        options.reject("repeats", description="a table with no name column")
        return catalogue
    if options.repeats is None and _is_subsample_unique(catalogue.columns["name"]):
        return catalogue
    names = pd.Series(catalogue.columns["name"], dtype=object)
    is_repeat = names.duplicated("last" if options.repeats == "last" else "first") & (names != "")
    count = int(is_repeat.sum())
    if not count or options.repeats == "all":
        return catalogue
    if options.repeats:
        note = f"Excluded {count} more: only the {options.repeats} row of each name is kept."
        return replace(catalogue.take(np.flatnonzero(~is_repeat)), notes=(*catalogue.notes, note))
    if len(names) - count < _MIN_DISTINCT_NAMES or not _is_reanalysis(catalogue, names, is_repeat):
        return catalogue
    cause = (
        f"{count} of {len(names)} rows repeat a name with nearly equal values, first "
        f"{names[is_repeat].iloc[0]!r}."
    )
    if count < _MAX_DUPLICATE_FRACTION * len(names) or options.rows == "objects":
        note = f"{cause} Each counts as an object; repeats=first would keep one row per name."
        return replace(catalogue, notes=(*catalogue.notes, note))
    condition = _suggest_condition(frame.loc[catalogue.columns["row"] - 1], names)
    suggestion = f'--where "{condition}", ' if condition else ""
    raise InputError(
        f"{cause} Repeated analyses of an object form a spurious cluster. Select one analysis with "
        f"{suggestion}repeats=first or repeats=last. If all rows are distinct, set repeats=all."
    )


def _is_subsample_unique(names: NDArray[Any]) -> bool:
    """Screen a large table. If many rows were duplicates, the subsample would contain dozens."""
    size = 30 * int(np.sqrt(len(names)))
    if size >= len(names) / 10:
        return False
    return len(set(names[np.random.default_rng(0).choice(len(names), size, replace=False)])) == size


def _is_reanalysis(catalogue: Catalogue, names: pd.Series, is_repeat: pd.Series) -> bool:
    """Return whether duplicates lie close to their first rows. The methods handle exact copies."""
    points = pd.DataFrame(catalogue.points)
    offsets = (points - points.groupby(names).transform("first"))[is_repeat].abs()
    offsets = offsets[offsets.any(axis=1)]
    if len(offsets) < 0.2 * is_repeat.sum():
        return False
    first_rows = points[~is_repeat]
    iqr = first_rows.quantile(0.75) - first_rows.quantile(0.25)
    # With many rows per name, the names are class labels, and compact groups are expected.
    is_class_label = is_repeat.sum() > 20 * len(first_rows)
    return bool((offsets.median() <= _MAX_SCATTER_IQR * iqr).all()) and not is_class_label


def _suggest_condition(frame: pd.DataFrame, names: pd.Series) -> str | None:
    """Find a condition that leaves one row for nearly every name, such as `default_flag == 1`."""
    best, best_count = None, 0.8 * names.nunique()
    for heading, column in frame.reset_index(drop=True).items():
        cells = to_text(column)
        if column.dtype.kind == "f" or cells.nunique() > 20:
            continue
        for value in sorted(set(cells) - {""}, key=lambda cell: (cell != "1", cell)):
            selected = names[cells == value]
            if selected.is_unique and len(selected) > best_count:
                literal = value if column.dtype.kind in "iu" else repr(value)
                best, best_count = f"{quote_name(heading)} == {literal}", len(selected)
    return best
