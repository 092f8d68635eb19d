"""Read a population-synthesis table as classes of binaries to resample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.binary_classes import MASS_CLASSES, BinaryClass
from popstudy.popsim.gw.masses import SYNTHESIS_TABLES
from popstudy.popsim.text import format_list

MAX_NS_MSUN = 2.5  # the maximum neutron-star mass in COMPAS and StarTrack
MAX_CLASSES = 50
# The column names of COMPAS, COSMIC and tables derived from them.
MASS_COLUMNS = (("m1", "m2"), ("mass1", "mass2"), ("Mass(1)", "Mass(2)"), ("M1_CO", "M2_CO"))


@dataclass(frozen=True, eq=False)
class ClassLibrary:
    """The available classes of binaries, with notes on how they were read."""

    classes: Mapping[str, BinaryClass]
    weights: Mapping[str, float]  # the default ratio
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class TabulatedClass:
    """A class that resamples a table's rows with replacement, by weight."""

    ln_masses: Floats  # (row, 2)
    cumulative: Floats  # normalised cumulative weights

    def transform(self, uniforms: Floats) -> Floats:
        """Map (3, object) uniforms to rows of the table, with chi_eff = 0."""
        rows = np.searchsorted(self.cumulative[:-1], uniforms[0], side="right")
        return np.column_stack([self.ln_masses[rows], np.zeros(len(rows))])


@dataclass(frozen=True, kw_only=True)
class SynthesisOptions:
    """The options of `binaries` that select a table's group, columns and rows."""

    group: str | None = None
    mass_columns: tuple[str, ...] | None = None
    class_column: str | None = None
    weight_column: str | None = None
    where: str | None = None


def read_synthesis(paths: Sequence[Path], options: SynthesisOptions) -> ClassLibrary:
    """Read the tables' classes, lightest first. The result is cached until a file changes."""
    versions = [(path.stat().st_mtime_ns, path.stat().st_size) for path in paths if path.exists()]
    return _read_cached(tuple(paths), options, tuple(versions))


@lru_cache(maxsize=4)
def _read_cached(
    paths: tuple[Path, ...], options: SynthesisOptions, _versions: object
) -> ClassLibrary:
    from popstudy.popsim.tables.columns import validate_distinct_labels

    *tables, notes = zip(*(_read_file(path, options) for path in paths), strict=True)
    ln_masses, class_names, weights = map(np.concatenate, tables)
    names, labels = np.unique(class_names, return_inverse=True)
    if len(names) > MAX_CLASSES:
        raise InputError(
            f"`class_column` has {len(names)} values, and the limit is {MAX_CLASSES}. "
            "Name the column of classes, or leave it out to classify by mass."
        )
    validate_distinct_labels(names.tolist(), "`class_column`")
    totals = np.bincount(labels, weights)
    classes = {}
    for label in np.argsort(np.bincount(labels, weights * ln_masses.sum(axis=1)) / totals):
        rows = np.flatnonzero(labels == label)
        rows = rows[np.lexsort(ln_masses[rows].T)]  # for independence of the row order
        cumulative = np.cumsum(weights[rows]) / totals[label]
        classes[str(names[label])] = TabulatedClass(ln_masses[rows], cumulative)
    sizes = totals**2 / np.bincount(labels, weights**2)
    effective = ", ".join(f"{name} {size:.0f}" for name, size in zip(names, sizes, strict=True))
    notes = (*notes, f"Effective rows to resample: {effective}.")
    return ClassLibrary(classes, dict(zip(map(str, names), totals, strict=True)), notes)


def _read_file(path: Path, options: SynthesisOptions) -> tuple[Floats, Any, Floats, str]:
    """Return the valid rows' (ln m1, ln m2), classes and weights, and a note on the others."""
    from popstudy.popsim.tables.columns import get_column, has_columns, to_text
    from popstudy.popsim.tables.expressions import parse_expression
    from popstudy.popsim.tables.options import TableOptions
    from popstudy.popsim.tables.read import read_table
    from popstudy.popsim.tables.row_filter import RowFilter

    quoted = [[f"`{name}`" for name in pair] for pair in MASS_COLUMNS]
    frame = read_table(
        path,
        TableOptions(table=options.group),
        required_columns=[options.mass_columns] if options.mass_columns else quoted,
        preferred_tables=SYNTHESIS_TABLES,
    )
    notes = [note.replace("`table`", "`group`") for note in frame.attrs["notes"]]
    rows = RowFilter(frame=frame).apply_condition(options.where)
    headings = list(rows.frame.columns)
    pairs = (pair for pair in MASS_COLUMNS if has_columns(rows.frame, *pair))
    pair = options.mass_columns or next(pairs, None)
    if pair is None:
        raise InputError(f"Give `mass_columns` for {path.name}, from: {format_list(headings)}.")

    sources = (*pair, options.weight_column or "1")
    values = np.column_stack([parse_expression(x, headings).evaluate(rows.frame) for x in sources])
    if (values[:, 2] < 0).any():
        raise InputError(f"`weight_column` = {options.weight_column!r} has negative values.")
    usable = (np.isfinite(values) & (values > 0)).all(axis=1)
    rows = rows.exclude(~usable, "a mass or the weight is missing or not positive")
    values = values[usable]
    if options.class_column:
        class_names = to_text(get_column(rows.frame, options.class_column)).to_numpy(dtype=str)
        has_class = class_names != ""
        rows = rows.exclude(~has_class, "the class is missing")
        class_names, values = class_names[has_class], values[has_class]
    else:
        class_names = np.array(MASS_CLASSES)[(values[:, :2] > MAX_NS_MSUN).sum(axis=1)]
    ln_masses = -np.sort(-np.log(values[:, :2]), axis=1)
    return ln_masses, class_names, values[:, 2], f"{path.name}: {' '.join([*notes, *rows.notes])}"
