"""Detect a file's format and read its table. Notes for the user are in `frame.attrs["notes"]`."""

import os
import re
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables import astropy_formats, delimited, files
from popstudy.popsim.tables.arrow_csv import read_large_csv
from popstudy.popsim.tables.containers import is_container, iter_tables, open_container
from popstudy.popsim.tables.delimited import read_delimited
from popstudy.popsim.tables.files import check_limit, open_bytes, translate_format_errors
from popstudy.popsim.tables.fixed_width import read_fixed_width
from popstudy.popsim.tables.latex import extract_latex_tables, is_latex
from popstudy.popsim.tables.layout_detection import Layout, is_comment
from popstudy.popsim.tables.options import TableOptions
from popstudy.popsim.tables.table_choice import LazyTable, choose_table

# The suffixes that are read from a directory. An explicitly named file may have any suffix.
SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".dat", ".db", ".tar", ".tgz", ".parquet", ".pq"),
    *(".xlsx", ".xls", ".ods", ".fits", ".fit", ".fts", ".vot", ".votable", ".xml"),
    *(".ecsv", ".cds", ".mrt", ".ipac", ".tbl", ".tdat"),
    *(".npy", ".npz", ".h5", ".hdf5", ".hdf", ".nc", ".json"),
)
# Signatures are matched against `read_head`, in which an invalid UTF-8 byte is \ufffd.
_UNSUPPORTED_SIGNATURES = {
    r"PK\x03\x04|BZh\d1AY|\ufffd7zXZ|(?s:.{257})ustar": "This is an archive. Extract its files.",
    r"\ufffd[\x02-\x05]": "This is a pickle, which could execute code. Save the table as CSV.",
    r"%PDF": "This is a PDF file. Download the table itself.",
    r"SQLite format": "This is an SQLite database. Export the table as CSV.",
    r"version https://git-lfs": "This is a Git LFS pointer. Fetch the file with `git lfs pull`.",
    r"(?i)\s*<(!doctype|html|\?xml|table)": "This is a web page or XML. Download the table itself.",
    r"[^\n]*\x00": "This is neither UTF-8 text nor a supported binary format. Save it as UTF-8.",
}
_VIZIER_TABLE = re.compile(r"\n#Table[\t ;|]+([^\s:]*).*")
_VIZIER_RULED_LINE = re.compile(r"-+(?:([\t;|,])-+)*")


def read_table(
    data: Any,
    options: TableOptions | None = None,
    *,
    required_columns: Iterable[Sequence[str]] = (),
    preferred_tables: Sequence[str] = (),
) -> pd.DataFrame:
    """Read a path, DataFrame, astropy Table, mapping of columns or array into a new DataFrame.

    The result has string column names and a default index. `required_columns` and
    `preferred_tables` select among several tables in a file: see `choose_table`.
    """
    options = options or TableOptions()
    if not isinstance(data, str | os.PathLike):
        return load_table([LazyTable.from_frame(_convert_to_frame(data))], options)
    path = Path(data)
    with files.translate_read_errors(path):
        if not is_container(path):
            tables = find_tables(path, options)
            return load_table(tables, options, required_columns, preferred_tables)
        with open_container(path) as root:
            return load_table(list(iter_tables(root)), options, required_columns, preferred_tables)


def load_table(
    tables: Sequence[LazyTable],
    options: TableOptions,
    required_columns: Iterable[Sequence[str]] = (),
    preferred_tables: Sequence[str] = (),
) -> pd.DataFrame:
    """Choose one of `tables`, and return it in the form of `read_table`."""
    if options.names and options.table is None:
        tables = [table for table in tables if len(table.names) == len(options.names)] or tables
        required_columns = ()
    table, notes = choose_table(tables, options.table, required_columns, preferred_tables)
    check_limit("rows", table.row_count)
    frame = table.read()
    if frame.empty:
        raise InputError("The table has no rows.")
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    frame = frame.reset_index(drop=True).rename(columns=lambda name: str(name).strip())
    if options.names:
        frame.columns = pd.Index(delimited.complete_names(options.names, frame.shape[1]))
    frame.attrs["notes"] = [*notes, *frame.attrs.get("notes", ())]
    return frame


def find_tables(path: Path, options: TableOptions) -> list[LazyTable]:
    """Return the tables of a file that is not a container, detecting its format by signature."""
    head, suffix = files.read_head(path), files.get_suffix(path)
    if head.startswith("SIMPLE  ="):
        return astropy_formats.read_fits(path)
    if re.match(r"\s*<", head) and re.search(r"<(\w+:)?VOTABLE", head):
        return astropy_formats.read_votable(path)
    if head.startswith("PAR1\x15"):
        return [_read_parquet(path)]
    if head.startswith("\ufffdNUMPY"):
        return [_read_npy(path, head)]
    is_zipped_workbook = head.startswith("PK\x03\x04") and suffix != ".zip"
    if is_zipped_workbook or head.startswith("\ufffd\ufffd\x11\u0871"):
        return _read_workbook(path, options)
    for signature, message in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, head):
            raise InputError(message)
    if kind := astropy_formats.detect_text_format(head):
        return astropy_formats.read_text_format(path, kind)
    readme = path.with_name("ReadMe")  # describes the columns of a table from the CDS archive
    if suffix == ".dat" and readme.is_file() and path.name.encode() in readme.read_bytes():
        return astropy_formats.read_text_format(path, "cds", readme)
    if not is_latex(head) and (frame := read_large_csv(path, head, options)) is not None:
        return [LazyTable.from_frame(frame)]
    return _parse_text(files.read_text(path), options)


def _parse_text(text: str, options: TableOptions) -> list[LazyTable]:
    """Parse LaTeX, VizieR, delimited or fixed-width tables."""
    if is_latex(text):
        parse = partial(read_delimited, options=options, separator="\t")
        return [
            LazyTable.from_parser(str(number), body.count("\n"), partial(parse, body))
            for number, body in enumerate(extract_latex_tables(text), start=1)
        ]
    if text.lstrip().startswith("#") and _VIZIER_TABLE.search(f"\n{text[: files.HEAD_BYTES]}"):
        _, *pieces = _VIZIER_TABLE.split(f"\n{text}")
        return list(map(partial(_parse_vizier, options), pieces[::2], pieces[1::2], strict=True))
    try:
        return [LazyTable.from_frame(read_delimited(text, options))]
    except delimited.RaggedTableError as error:
        tables = read_fixed_width(text, options)
        if not any(table.names for table in tables):
            raise InputError(str(error)) from None
        return tables


def _parse_vizier(options: TableOptions, label: str, body: str) -> LazyTable:
    """Parse VizieR's layout: column names, units, then a ruled line that shows the separator."""

    def parse() -> pd.DataFrame:
        lines = delimited.get_head_lines(body)
        header = next((i for i, line in enumerate(lines) if line and not is_comment(line)), 0)
        for i in range(header + 1, min(header + 4, len(lines))):
            if match := _VIZIER_RULED_LINE.fullmatch(lines[i]):
                mark = match[1] or "\t"
                names = [name.strip() for name in lines[header].split(mark)]
                layout = Layout(separator=mark, width=len(names), header=names, first_row=i + 1)
                return read_delimited(body, options, layout=layout)
        return read_delimited(body, options)

    declared = re.match(r"\s*#Name: *(\S+)", body)
    return LazyTable.from_parser(declared[1] if declared else label, body.count("\n"), parse)


def _convert_to_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame | pd.Series):
        return pd.DataFrame(data)
    if hasattr(data, "colnames"):
        return astropy_formats.to_frame(data)
    if hasattr(data, "to_pandas"):
        return pd.DataFrame(data.to_pandas())
    try:
        if isinstance(data, dict) or getattr(getattr(data, "dtype", None), "names", None):
            return pd.DataFrame(data)
        frame = pd.DataFrame(data if np.ma.isMaskedArray(data) else np.asarray(data, dtype=float))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read this {type(data).__name__} as a table ({error}). Pass a path, a "
            "DataFrame, an astropy Table or an array with one row per object."
        ) from error
    return frame.rename(columns=lambda index: f"x{index + 1}")


def _read_parquet(path: Path) -> LazyTable:
    from pyarrow import parquet

    with translate_format_errors("Parquet"), open_bytes(path) as stream:
        check_limit("rows", parquet.read_metadata(stream).num_rows)
        return LazyTable.from_frame(pd.read_parquet(stream))


def _read_npy(path: Path, head: str) -> LazyTable:
    if "'|O'" in head.partition("\n")[0]:
        raise InputError("This array has dtype object, so loading it could execute code. Use CSV.")
    with translate_format_errors("npy"):
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.dtype.names:
        return next(iter_tables(array))
    return LazyTable.from_frame(_convert_to_frame(array))


def _read_workbook(path: Path, options: TableOptions) -> list[LazyTable]:
    """Convert each sheet to CSV, so that titles, units and totals are skipped as in text."""
    # The warnings concern styles and merged cells, which are not used.
    with translate_format_errors("spreadsheet"), warnings.catch_warnings(action="ignore"):
        read = partial(pd.read_excel, header=None, dtype=object, keep_default_na=False)
        with open_bytes(path) as stream:
            sheets = read(stream, sheet_name=None, engine="calamine")
    tables = []
    for name, cells in sheets.items():
        if not cells.empty:
            cells = cells.loc[:, (cells != "").any()].map(_pad_ambiguous_float)
            text = cells.to_csv(header=False, index=False)
            parse = partial(read_delimited, text.replace("\r", ""), options, separator=",")
            tables.append(LazyTable.from_parser(name, len(cells), parse))
    return tables


def _pad_ambiguous_float(cell: Any) -> Any:
    """Write the float 1.234 as 1.2340, so that its point cannot be a thousands separator."""
    is_ambiguous = isinstance(cell, float) and repr(cell)[-4:-3] == "." and "e" not in repr(cell)
    return f"{cell!r}0" if is_ambiguous else cell
