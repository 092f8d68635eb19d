"""Convert tables with one row per object into a catalogue."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from popstudy.popsim.arrays import Bools, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.masses import MASS_RANGES, has_mass_coordinates
from popstudy.popsim.measurements.validation import LOWER_LIMIT, UPPER_LIMIT
from popstudy.popsim.readers import error_columns
from popstudy.popsim.readers.column_detection import detect_coordinates, find_name_column
from popstudy.popsim.readers.duplicate_names import deduplicate_names
from popstudy.popsim.readers.error_columns import ErrorSource, find_limit_flags
from popstudy.popsim.readers.error_propagation import Propagator
from popstudy.popsim.readers.options import ReadOptions
from popstudy.popsim.tables.columns import has_columns, to_text
from popstudy.popsim.tables.expressions import (
    Expression,
    parse_coordinates,
    parse_expression,
    strip_backticks,
)
from popstudy.popsim.tables.files import check_limit
from popstudy.popsim.tables.missing import describe_sentinels, mask_missing
from popstudy.popsim.tables.numbers import ParsedCells, parse_measurements, parse_numeric_column
from popstudy.popsim.tables.row_filter import RowFilter

Tables = Mapping[str, pd.DataFrame]  # by input name
# A format's preprocessing step. It returns the rows to use, and the default coordinates.
Prepare = Callable[[pd.DataFrame, ReadOptions], tuple[RowFilter, list[str]]]


def prepare_generic(frame: pd.DataFrame, options: ReadOptions) -> tuple[RowFilter, list[str]]:
    """Return all the rows, with the detected measurement columns as default coordinates."""
    return RowFilter(frame=frame), options.columns or detect_coordinates(frame, options)


def convert_tables(
    tables: Tables, options: ReadOptions, prepare: Prepare = prepare_generic
) -> Catalogue:
    """Concatenate `tables`, and convert them into one catalogue."""
    frame = concatenate_tables(tables)
    with add_paths_to_errors(tables):
        return convert_table(frame, options, prepare)


def convert_table(
    frame: pd.DataFrame, options: ReadOptions, prepare: Prepare = prepare_generic
) -> Catalogue:
    """Mask the missing values, apply the format's `prepare` step, and build the catalogue."""
    frame = mask_missing(frame, options.missing or [], guess=options.guess_missing)
    rows, default_columns = prepare(frame, options)
    catalogue = _convert_rows(rows, options.columns or default_columns, options)
    catalogue = deduplicate_names(catalogue, rows.frame, options)
    has_masses = has_mass_coordinates(catalogue.coordinates)
    return replace(
        catalogue,
        ordered=has_masses and bool((catalogue.points[:, 0] >= catalogue.points[:, 1]).all()),
        ranges=MASS_RANGES if has_masses else {},
        notes=(*frame.attrs.get("notes", ()), *catalogue.notes),
    )


def concatenate_tables(tables: Tables) -> pd.DataFrame:
    """Concatenate tables that have identical columns."""
    first_name, first = next(iter(tables.items()))
    if len(tables) == 1:
        return first
    check_limit("rows", sum(map(len, tables.values())))
    for name, frame in tables.items():
        if set(frame.columns) != set(first.columns):
            raise InputError(f"{first_name} and {name} have different columns. Pass one of them.")
    combined = pd.concat(tables.values(), ignore_index=True)
    notes = [note for frame in tables.values() for note in frame.attrs.get("notes", ())]
    notes = [*dict.fromkeys(notes), f"Concatenated {len(tables)} tables."]
    combined.attrs = first.attrs | {"notes": notes}
    return combined


@contextmanager
def add_paths_to_errors(tables: Tables) -> Iterator[None]:
    """Prefix any `InputError` with the paths of `tables`."""
    try:
        yield
    except InputError as error:
        paths = [name for name in tables if Path(name).is_file()]
        raise InputError(f"{', '.join(paths)}: {error}" if paths else str(error)) from None


def get_extra_columns(frame: pd.DataFrame, options: ReadOptions) -> dict[str, NDArray[Any]]:
    """Return each object's name and row number, and the columns of the option `keep`."""
    name = find_name_column(frame)
    names = {"name": to_text(frame[name]).to_numpy(dtype=object)} if name else {}
    return names | {"row": frame.index.to_numpy() + 1} | evaluate_kept_columns(frame, options)


def evaluate_kept_columns(frame: pd.DataFrame, options: ReadOptions) -> dict[str, NDArray[Any]]:
    """Evaluate each expression in the option `keep`."""
    keep = options.keep or ()
    return {source: parse_expression(source, list(frame)).evaluate_labels(frame) for source in keep}


def _convert_rows(rows: RowFilter, columns: list[str], options: ReadOptions) -> Catalogue:
    headings = list(rows.frame.columns)
    coordinates = parse_coordinates(columns, rows.frame)
    expressions = list(coordinates.values())
    inputs = list(dict.fromkeys(name for item in expressions for name in item.columns))
    weight = parse_expression(options.weights, headings) if options.weights else None
    tested = list(parse_expression(options.where, headings).columns) if options.where else []
    flags = find_limit_flags([], tested, rows.frame)
    notes = [
        f"`where` tested each limit in {name} at its bound."
        for name in tested
        if _merge_limits(parse_measurements(rows.frame[name]), flags.get(name)).any()
    ]

    rows = _exclude_invalid_values(rows.apply_condition(options.where), inputs, expressions)
    entries = options.errors
    has_error_columns = has_columns(rows.frame, *(f"{name}_error" for name in inputs))
    if not entries and not options.columns and list(coordinates) == inputs and has_error_columns:
        entries = [f"`{name}_error`" for name in inputs]
    sources = error_columns.parse_error_sources(entries, inputs, rows.frame) if entries else {}
    rows = _exclude_missing_errors(rows, sources, inputs, options)
    rows = _exclude_invalid_weights(rows, weight) if weight else rows
    fields, is_unbounded = _compute_fields(rows.frame, expressions, inputs, sources, options, notes)
    bounded = rows.exclude(is_unbounded, "its limits leave a coordinate unbounded")
    auxiliary = [item for source in sources.values() for item in source.expressions]
    if weight:
        auxiliary.append(weight)
        notes.append(f"Each row represents {weight.source} objects.")
    used = [*inputs, *tested, *(name for item in auxiliary for name in item.columns)]
    texts = {name: expression.source for name, expression in coordinates.items()}
    catalogue = Catalogue(
        **fields,
        coordinates=tuple(coordinates),
        definitions={name: text for name, text in texts.items() if name != strip_backticks(text)},
        weights=weight.evaluate(rows.frame) if weight else None,
        columns=get_extra_columns(rows.frame, options),
        notes=(*describe_sentinels(rows.frame, used), *notes, *bounded.notes),
    )
    return catalogue.take(~is_unbounded) if is_unbounded.any() else catalogue


def _tabulate_values(cells: dict[str, ParsedCells], index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({name: parsed.values for name, parsed in cells.items()}, index, copy=False)


def _exclude(rows: RowFilter, mask: Bools, index: pd.Index, reason: str) -> RowFilter:
    """Exclude rows by a mask over `index`, which may include rows that are already excluded."""
    return rows.exclude(pd.Series(mask, index), reason) if mask.any() else rows


def _exclude_invalid_values(
    rows: RowFilter, inputs: list[str], coordinates: list[Expression]
) -> RowFilter:
    frame = rows.frame
    cells = {name: parse_numeric_column(frame[name]) for name in inputs}
    for name, parsed in cells.items():
        if parsed.is_text.any():
            example = to_text(frame[name][parsed.is_text]).iloc[0][:60]
            reason = f"{name} contains text, such as {example!r}"
            rows = _exclude(rows, parsed.is_text, frame.index, reason)
        rows = _exclude(rows, np.isnan(parsed.values), frame.index, f"no {name}")
    values = _tabulate_values(cells, frame.index)
    for coordinate in coordinates:
        mask = ~np.isfinite(coordinate.evaluate(values))
        rows = _exclude(rows, mask, frame.index, f"{coordinate.source} is infinite or undefined")
    return rows


def _exclude_missing_errors(
    rows: RowFilter, sources: dict[str, ErrorSource], inputs: list[str], options: ReadOptions
) -> RowFilter:
    """Exclude the values that lack an error. A limit needs none."""
    frame = rows.frame
    flags = find_limit_flags(options.limits or [], inputs, frame) if sources else {}
    for name, source in sources.items():
        mask = ~np.isfinite(source.evaluate(frame)).all(axis=1)
        mask &= _merge_limits(parse_measurements(frame[name]), flags.get(name)) == 0
        rows = _exclude(rows, mask, frame.index, f"no error for {name}")
    return rows


def _exclude_invalid_weights(rows: RowFilter, weight: Expression) -> RowFilter:
    index, weights = rows.frame.index, weight.evaluate(rows.frame)
    if count := (weights < 0).sum():
        raise InputError(f"weights={weight.source} is negative in {count} rows. Use `where`.")
    rows = _exclude(rows, ~np.isfinite(weights), index, "the weight is missing or infinite")
    return _exclude(rows, weights == 0, index, "the weight is 0")


def _merge_limits(cells: ParsedCells, flags: tuple[str, Ints] | None) -> Ints:
    """Combine the limit signs in the cells, which take precedence, with a flag column."""
    return cells.limits if flags is None else np.where(cells.limits, cells.limits, flags[1])


def _compute_fields(
    frame: pd.DataFrame,
    coordinates: list[Expression],
    inputs: list[str],
    sources: dict[str, ErrorSource],
    options: ReadOptions,
    notes: list[str],
) -> tuple[dict[str, Any], Bools]:
    """Return the catalogue's measurement fields and the unbounded rows, appending to `notes`."""
    cells = {name: parse_measurements(frame[name]) for name in inputs}
    flags = find_limit_flags(options.limits or [], inputs, frame)
    limits = {name: _merge_limits(parsed, flags.get(name)) for name, parsed in cells.items()}
    for name, parsed in cells.items():
        if count := parsed.is_approximate.sum():
            example = to_text(frame[name][parsed.is_approximate]).iloc[0]
            notes.append(f"Used {count} approximate values of {name} as is, such as {example!r}.")
        sides = {"upper": limits[name] == UPPER_LIMIT, "lower": limits[name] == LOWER_LIMIT}
        if counts := [f"{mask.sum()} {side} limits" for side, mask in sides.items() if mask.any()]:
            origin = f", flagged by {flags[name][0]}" if name in flags else ""
            notes.append(f"{name} has {' and '.join(counts)}{origin}.")

    propagator = Propagator(coordinates, _tabulate_values(cells, frame.index))
    points = np.column_stack([item.evaluate(propagator.values) for item in coordinates])
    resolution, limits, pileup_notes = propagator.propagate_rounding(limits)
    coordinate_limits, is_unbounded = propagator.propagate_limits(limits)
    errors, error_notes = _compute_errors(frame, cells, sources, propagator)
    notes += pileup_notes + error_notes
    fields = {"points": points, "resolution": resolution, "limits": coordinate_limits}
    return fields | errors, is_unbounded


def _compute_errors(
    frame: pd.DataFrame,
    cells: dict[str, ParsedCells],
    sources: dict[str, ErrorSource],
    propagator: Propagator,
) -> tuple[dict[str, Any], list[str]]:
    errors, origins, notes = {}, [], []
    for name, parsed in cells.items():
        if name in sources:
            errors[name] = sources[name].evaluate(frame)
            origins.append(f"{name} ± {sources[name]}")
        elif parsed.errors is not None:
            errors[name] = parsed.errors
            origins.append(f"the cells of {name}")
            if count := (np.isnan(parsed.errors[:, 0]) & (parsed.limits == 0)).sum():
                notes.append(f"{count} cells of {name} have no error, and are treated as exact.")
    if not errors:
        return {}, []
    zeros = np.zeros((len(frame), 2))
    errors = {name: np.nan_to_num(errors.get(name, zeros), posinf=0) for name in cells}
    correlations, headings = error_columns.find_error_correlations(list(cells), frame)
    fields = propagator.propagate_errors(errors, correlations)
    if count := (~np.isfinite(fields["errors"]).all(axis=1)).sum():
        raise InputError(
            f"Cannot propagate the errors in {count} rows, where `columns` is not differentiable "
            "(like sqrt(x) at 0). Exclude those rows with `where`."
        )
    relation = f"correlated by {', '.join(headings)}" if headings else "assumed independent"
    summary = f"Errors are propagated to first order from {', '.join(origins)}, {relation}."
    return fields, [summary, *notes]
