"""The ATNF Pulsar Catalogue: psrcat.db, web-form exports, and tables derived from them.

Columns have psrcat's names, and errors have psrqpy's (P0, P0_ERR). Cells stay text until they are
used, so a typo in an unused column is harmless.
"""

import csv
import re
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.pulsars.spin import P_PDOT_COORDINATES
from popstudy.popsim.readers.format import Format, ReaderInput
from popstudy.popsim.readers.known_tables import define_format
from popstudy.popsim.readers.options import ObjectOptions, PulsarOptions, ReadOptions
from popstudy.popsim.readers.table_catalogue import convert_tables
from popstudy.popsim.tables.columns import find_column, get_column, has_columns, to_text
from popstudy.popsim.tables.files import check_limit, get_suffix, read_head, read_text
from popstudy.popsim.tables.layout_detection import is_ruled_line
from popstudy.popsim.tables.numbers import parse_numbers, to_floats
from popstudy.popsim.tables.options import TableOptions
from popstudy.popsim.tables.row_filter import RowFilter

_DECIMAL = re.compile(r"[-+]?\d*(?:\.(\d*))?(?:[eEdD]([-+]?\d{1,2}))?")  # (decimals, exponent)
_ERROR = re.compile(r"\d+|\d\.\de[-+]\d\d")
_REFERENCE = re.compile(r"\*|[a-z]+\+?\d\d[a-z]?")
_VERSION = re.compile(r"#\s*CATALOGUE\s+(\d\S*)")
_EXPORT_HEADER = re.compile(r'"?#"?([;,\s])[\s"]*(NAME|PSRJ|PSRB|JNAME|P0|F0)[;,"\s]')
_LIST_FIELDS = ["TYPE", "ASSOC", "SURVEY"]  # recent versions may repeat these within a record
_MIN_SPIN, _MAX_SPIN = 1e-4, 1e4  # bounds on any period in seconds, or frequency in hertz
_MAX_SPIN_DERIVATIVE = 1e-7  # far above any pulsar's, in s/s or Hz/s


def _parse_file(path: Path) -> pd.DataFrame | None:
    if get_suffix(path) in (".tar", ".tgz"):
        return _parse_database(_extract_database(path))
    head = read_head(path).split("\n")[:100]
    has_names = any(re.match(r"PSR[JB]\s+[JB]?\d{4}", line) for line in head)
    if has_names and any(line.startswith("@") or _VERSION.match(line) for line in head):
        return _parse_database(read_text(path))
    rows = [line for line in head if not is_ruled_line(line)]
    is_numbered = any(re.match(r'"?\d+"?[;,\s]', row) for row in rows[1:3])
    return _parse_export(read_text(path)) if is_numbered and _EXPORT_HEADER.match(rows[0]) else None


def _extract_database(path: Path) -> str:
    with tarfile.open(path) as archive:
        for member in archive:
            check_limit("characters of text", member.offset_data + member.size)
            if member.isfile() and PurePosixPath(member.name).name == "psrcat.db":
                stream = archive.extractfile(member)
                assert stream is not None
                return read_text(stream)
    raise InputError("The archive contains no psrcat.db. Extract it and pass the files.")


def _parse_database(text: str) -> pd.DataFrame:
    """Parse lines of `KEY value [error in the last digit] [reference]`; @ ends a record."""
    records, version = [], None
    record: dict[str, str] = {}
    keys: set[str] = set()
    for line in text.split("\n"):
        words = line.split()
        if match := _VERSION.match(line):
            version = match[1]
        elif line.startswith("@") and record:
            records.append(record)
            keys.update(record)
            record = {}
            check_limit("rows", len(records))
            check_limit("table columns", len(keys))
        elif len(words) > 1 and not line.startswith("#"):
            name, value = words[:2]
            is_continued = name in _LIST_FIELDS and name in record
            record[name] = f"{record[name]},{value}" if is_continued else value
            if len(words) > 2 and words[2].isdecimal():
                record[f"{name}_ERR"] = _scale_error(value, words[2])
    if record:
        raise InputError(f"Record {len(records) + 1} has no closing @ line: the file is truncated.")
    frame = pd.DataFrame(records, dtype=object)
    frame = frame.reindex(columns=frame.columns.union(_LIST_FIELDS, sort=False))
    frame.attrs["version"] = version
    return frame


def _parse_export(text: str) -> pd.DataFrame:
    """Parse a web-form export, in which unnamed error and reference columns follow each value."""
    header, *body = [line for line in text.split("\n") if not is_ruled_line(line)]
    body = [line for line in body if line.lstrip('"')[:1].isdecimal()]
    check_limit("rows", len(body))
    separator, lines = next((mark for mark in ";\t," if mark in header), None), [header, *body]
    names, *rows = csv.reader(lines, delimiter=separator) if separator else map(str.split, lines)
    for line, row in zip(body, rows, strict=True):
        if len(row) != len(rows[0]):
            raise InputError(
                f"The row {line[:40]!r} has {len(row)} cells, but the first has {len(rows[0])}. "
                "The file is truncated, or that row is malformed."
            )
    columns = list(zip(*rows, strict=True))
    names = names if separator else _align_names(names, columns)
    table: dict[str, list[str]] = {}
    for name, cells in zip(names, columns, strict=False):
        if name:
            field = "TYPE" if name == "PSR" else name  # "PSR TYPE" spans both header rows
            table[field] = ["" if cell == "*" else cell for cell in cells]
        elif all(cell and (cell == "*" or _DECIMAL.fullmatch(cell)) for cell in cells):
            errors = list(map(_scale_error, table[field], cells, strict=True))
            table.setdefault(f"{field}_ERR", errors)
    frame = pd.DataFrame(table, dtype=object)
    frame.attrs["version"] = None
    return frame


def _align_names(names: list[str], columns: list[tuple[str, ...]]) -> list[str]:
    """Return a name for each value column, and "" for those that match errors or references."""
    if len(names) == len(columns):
        return names
    roles = ["value"]
    for cells in columns[1:]:
        is_reference = roles[-1] != "reference" and all(map(_REFERENCE.fullmatch, cells))
        expects_reference = roles[-1] == "error" and "reference" in roles
        if roles[-1] == "value" and all(map(_ERROR.fullmatch, cells)):
            roles.append("error")
        elif is_reference and (set(cells) != {"*"} or expects_reference):
            roles.append("reference")
        else:
            roles.append("value")
    if (count := roles.count("value")) != len(names):
        raise InputError(f"Found {count} value columns for {len(names)} names. Export as CSV.")
    remaining = iter(names)
    return [next(remaining) if role == "value" else "" for role in roles]


def _scale_error(value: str, error: str) -> str:
    """Convert an integer error, in units of the last digit of `value`, to an absolute error."""
    if not error.isdecimal():
        return error
    match = _DECIMAL.fullmatch(value)
    return f"{error}e{int(match[2] or 0) - len(match[1] or '')}" if match else ""


def _read(source: ReaderInput) -> pd.DataFrame | None:
    if not _is_pulsar_table(frame := source.table):
        return None
    note = "Read as pulsars, with the ATNF Pulsar Catalogue's columns."
    if "version" in frame.attrs:
        note = f"ATNF Pulsar Catalogue, version {frame.attrs['version'] or 'unknown'}."
    frame.attrs["notes"].append(note)
    return frame


def _is_pulsar_table(frame: pd.DataFrame) -> bool:
    """Return whether `frame` has psrcat's spin columns, with plausible values or pulsar names."""
    pairs = [names for names in (("P0", "P1"), ("F0", "F1")) if has_columns(frame, *names)]
    for names in pairs:
        spin, derivative = (_compute_median_magnitude(get_column(frame, name)) for name in names)
        if _MIN_SPIN < spin < _MAX_SPIN and derivative < _MAX_SPIN_DERIVATIVE:
            return True
    return bool(pairs) and (has_columns(frame, "PSRJ") or has_columns(frame, "PSRB"))


def _compute_median_magnitude(column: pd.Series) -> float:
    magnitudes = np.abs(parse_numbers(column)[0])
    magnitudes = magnitudes[(magnitudes > 0) & ~np.isin(magnitudes, (99, 999, 9999))]  # sentinels
    return float(np.median(magnitudes)) if len(magnitudes) else np.nan


def _prepare(frame: pd.DataFrame, options: ReadOptions) -> tuple[RowFilter, list[str]]:
    rows = RowFilter(frame=_derive_periods(frame), noun="pulsars")
    rows.frame.attrs = frame.attrs
    if options.select or not options.columns:
        for mask, reason in _iter_exclusions(rows.frame, options.select or "all"):
            rows = rows.exclude(pd.Series(mask), reason)
    return rows, _define_coordinates("P0", "P1")


def _derive_periods(frame: pd.DataFrame) -> pd.DataFrame:
    """Fill in P0, P1 and their errors from F0 and F1, and NAME from PSRJ or PSRB."""
    names = ["P0", "P1", "P0_ERR", "P1_ERR", "F0", "F1", "F0_ERR", "F1_ERR", "NAME", "PSRB", "PSRJ"]
    present = [name for name in names if has_columns(frame, name)]
    frame = frame.rename(columns={find_column(frame.columns, name): name for name in present})

    def get_values(name: str) -> Floats:
        return to_floats(frame[name]) if name in frame else np.full(len(frame), np.nan)

    def fill(name: str, derived: Floats) -> Floats:
        return np.where(np.isnan(values := get_values(name)), derived, values)

    with np.errstate(all="ignore"):
        period = fill("P0", 1 / get_values("F0"))
        spin = {
            "P0": period,
            "P1": fill("P1", -get_values("F1") * period**2),
            "P0_ERR": fill("P0_ERR", get_values("F0_ERR") * period**2),
            "P1_ERR": fill("P1_ERR", get_values("F1_ERR") * period**2),
        }
    added = pd.DataFrame(spin)
    if "NAME" not in frame and "PSRJ" in frame:
        added["NAME"] = frame["PSRJ"].fillna(frame.get("PSRB", ""))
    return pd.concat([frame.drop(columns=list(spin), errors="ignore"), added], axis=1)


def _iter_exclusions(frame: pd.DataFrame, select: str) -> Iterator[tuple[Bools, str]]:
    """Yield a mask and a reason for each cut of the selection."""

    def contains(name: str, pattern: str) -> Bools:
        if not has_columns(frame, name):
            raise InputError(f"select={select} requires the column {name}. Export it as well.")
        cells = to_text(get_column(frame, name))
        cells = cells.str.replace(r"\[[^\]]*\]", "", regex=True)  # remove bracketed references
        return cells.str.contains(pattern).to_numpy(dtype=bool)

    period, derivative = frame["P0"].to_numpy(), frame["P1"].to_numpy()
    yield np.isnan(period) | np.isnan(derivative), "no period or no period derivative"
    yield (period <= 0) | (derivative <= 0), "not spinning down"
    if select == "all":
        return
    with np.errstate(all="ignore"):  # Lee et al. 2012
        yield derivative / 1e-17 <= 3.23 * (period / 0.1) ** -2.34, "millisecond pulsar"
    if select == "normal-with-magnetars":
        mask = contains("TYPE", "XINS|NRAD|RRAT") & ~contains("TYPE", "AXP")
        yield mask, "of type XINS, NRAD or RRAT, and not a magnetar"
    else:
        yield contains("TYPE", "AXP|XINS|NRAD|RRAT"), "of type AXP, XINS, NRAD or RRAT"
    # psrqpy shortens GC:NGC6440 to GC.
    yield contains("ASSOC", r"\bGC\b|EXGAL"), "in a globular cluster or another galaxy"
    if select == "parkes-normal":
        yield ~contains("SURVEY", "pksmb"), "not in the Parkes multibeam survey"


def _define_coordinates(*columns: str) -> list[str]:
    return [f"{name} = log10({x})" for name, x in zip(P_PDOT_COORDINATES, columns, strict=True)]


FORMAT = Format(
    description="a table of ATNF pulsars, with P0 and P1 or F0 and F1",
    read=_read,
    build=partial(convert_tables, prepare=_prepare),
    option_groups=(TableOptions, ObjectOptions, PulsarOptions),
    parse=_parse_file,
)
_SIMULATED_COLUMNS = ("period", "period_derivative")
SIMULATED_PULSARS = define_format(
    "a table of simulated pulsars", {_SIMULATED_COLUMNS: _define_coordinates(*_SIMULATED_COLUMNS)}
)
