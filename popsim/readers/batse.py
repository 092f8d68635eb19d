"""Gamma-ray bursts: HEASARC's `batsegrb`, and BATSE's original tables under its column names."""

from pathlib import Path

import numpy as np
import pandas as pd

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers import table_catalogue
from popstudy.popsim.readers.format import Format, ReaderInput
from popstudy.popsim.readers.options import ReadOptions
from popstudy.popsim.tables.columns import has_columns
from popstudy.popsim.tables.files import check_limit, read_head, read_text
from popstudy.popsim.tables.numbers import to_floats
from popstudy.popsim.tables.row_filter import RowFilter

_TRIGGER, _FIRST_TRIGGER = "trigger_num", 105
_DURATIONS = [f"t{percent}{suffix}" for percent in (50, 90) for suffix in ("", "_error", "_start")]
_FLUXES = [
    *(f"fluence_{channel}{suffix}" for channel in (1, 2, 3, 4) for suffix in ("", "_error")),
    *(f"flux_{bin_ms}{suffix}" for bin_ms in (64, 256, 1024) for suffix in ("", "_error", "_time")),
]
_FLUX_RECORD_WIDTHS = [5, 4, 3, 3, 3]  # cells on each of a burst's five lines


def _parse_flux_table(path: Path) -> pd.DataFrame | None:
    head = [line.split() for line in read_head(path).split("\n")[:100] if line.strip()]
    if [len(row) for row in head[:5]] != _FLUX_RECORD_WIDTHS or not head[0][0].isdecimal():
        return None
    rows = [line.split() for line in read_text(path).split("\n") if line.strip()]
    check_limit("rows", len(rows))
    for start in range(0, len(rows), 5):
        if (widths := [len(row) for row in rows[start : start + 5]]) != _FLUX_RECORD_WIDTHS:
            raise InputError(
                f"Burst {rows[start][0]} has lines of {widths} cells, but BATSE's flux table has "
                f"{_FLUX_RECORD_WIDTHS}. The file is truncated, or those lines are malformed."
            )
    cells = np.reshape([cell for row in rows for cell in row], (len(rows) // 5, -1))
    frame = pd.DataFrame(cells, columns=[_TRIGGER, *_FLUXES]).apply(to_floats)
    return frame.astype({_TRIGGER: int})


def _is_duration_table(frame: pd.DataFrame) -> bool:
    """Return whether a headerless table has increasing triggers, with T50 nested within T90."""
    if not frame.attrs.get("headerless") or [dtype.kind for dtype in frame.dtypes] != [*"iffffff"]:
        return False
    trigger, t50, t50_error, t50_start, t90, t90_error, t90_start = frame.to_numpy().T
    is_nested = (t50 > 0) & (t50 <= t90) & (t90_start <= t50_start)
    valid_fraction = (is_nested & (t50_error >= 0) & (t90_error >= 0)).mean()
    return valid_fraction >= 0.95 and (np.diff(trigger) > 0).all() and trigger[0] >= _FIRST_TRIGGER


def _read(source: ReaderInput) -> pd.DataFrame | None:
    if _is_duration_table(frame := source.table):
        frame = frame.set_axis([_TRIGGER, *_DURATIONS], axis=1)
        frame.attrs = {"notes": ["Read as BATSE's duration table."]}
    return frame if _TRIGGER in frame or _get_coordinates(frame) else None


def _get_coordinates(frame: pd.DataFrame) -> list[str]:
    if has_columns(frame, "t90", "fluence_2", "fluence_3"):
        return ["log10(t90)", "log10(fluence_3/fluence_2)"]
    return ["log10(t90)"] if has_columns(frame, "t50", "t90") else []


def _prepare(frame: pd.DataFrame, options: ReadOptions) -> tuple[RowFilter, list[str]]:
    if coordinates := _get_coordinates(frame):
        return RowFilter(frame=frame), coordinates
    return table_catalogue.prepare_generic(frame, options)


def _build(tables: dict[str, pd.DataFrame], options: ReadOptions) -> Catalogue:
    """Join the tables by trigger number, taking each cell from the first table that has it."""
    frames = list(tables.values())
    if len(frames) == 1 or not all(_TRIGGER in frame for frame in frames):
        return table_catalogue.convert_tables(tables, options, _prepare)
    joined = pd.concat(frames).groupby(_TRIGGER, as_index=False).first()
    notes = [note for frame in frames for note in frame.attrs["notes"]]
    joined.attrs = {"notes": [*notes, "Joined the tables by trigger number."]}
    with table_catalogue.add_paths_to_errors(tables):
        return table_catalogue.convert_table(joined, options, _prepare)


FORMAT = Format(
    description="a table of gamma-ray bursts", read=_read, build=_build, parse=_parse_flux_table
)
