"""Detect the measurement columns and the name column of a generic table."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.options import ReadOptions
from popstudy.popsim.tables.columns import normalise_name, to_text
from popstudy.popsim.tables.expressions import parse_expression, split_assignment
from popstudy.popsim.tables.numbers import MALFORMED_NUMBER, parse_measurements, parse_numbers
from popstudy.popsim.text import format_list

_MAX_DEFAULT_COORDINATES = 5
_MAX_SAMPLE_ROWS = 1000
_NAME_COLUMNS = (
    *("name", "commonName", "event", "PSRJ", "Main_ID", "trigger_num", "source_id", "id"),
    *("pl_name", "object", "object_name", "source_name", "identifier", "designation"),
)
_METADATA_COLUMN = re.compile(r"(.*_)?(label|class|cluster|id|index|err|error|corr)|e_.*|true_.*")
_FLAG_COLUMN = re.compile(r".*lim|.*_limit|l_.*")
_DATE = r"[0-9]{1,2}\.[0-9]{1,2}\.([0-9]{2}){1,2}"


def detect_coordinates(frame: pd.DataFrame, options: ReadOptions) -> list[str]:
    """Return an expression for each measurement column, if there are at most five."""
    if numbered := [name for name in frame.columns if re.fullmatch(r"x\d+", name)]:
        return numbered
    candidates = [name for name, column in frame.items() if _is_measurement(column)]
    auxiliary: set[str] = set()
    for entry in [*(options.errors or ()), *(options.limits or ()), options.weights or "1"]:
        for source in split_assignment(entry)[1].split(":"):
            with suppress(InputError):  # reported when the option is applied
                auxiliary.update(parse_expression(source, list(frame.columns)).columns)
    measured = [name for name in candidates if name not in auxiliary] or candidates
    if 0 < len(measured) <= _MAX_DEFAULT_COORDINATES:
        return [f"`{name}`" for name in measured]
    if frame.attrs.get("headerless"):
        raise InputError(
            f"The table has no header. Name its {frame.shape[1]} columns with `names` "
            "(--set names=A,B,...), or set `columns` in terms of col1, col2 and so on."
        )
    raise InputError(f"Choose the coordinates (--columns A,B) among {format_list(frame.columns)}.")


def find_name_column(frame: pd.DataFrame) -> str | None:
    """Return the column of object names: one with a standard heading, or a leading text column."""
    unique = frame.columns.drop_duplicates(keep=False)
    headings = {normalise_name(heading): heading for heading in reversed(unique)}
    for name in _NAME_COLUMNS:
        if heading := headings.get(normalise_name(name)):
            return str(heading)
    first = frame.iloc[:, 0]
    is_text = first.dtype.kind == "O" and len(parse_numbers(first)[1]) == len(first)
    # A column of class labels has few distinct values, each repeated many times.
    has_names = is_text and (first.is_unique or 8 <= first.nunique() > len(first) / 10)
    return frame.columns[0] if has_names and frame.columns.is_unique else None


def _is_measurement(column: pd.Series) -> bool:
    name = str(column.name)
    is_name_column = normalise_name(name) in map(normalise_name, _NAME_COLUMNS)
    if is_name_column or _METADATA_COLUMN.fullmatch(name.lower()) or column.dtype.kind == "b":
        return False
    if column.dtype.kind == "O":
        column = column.dropna()[:_MAX_SAMPLE_ROWS]
    cells = parse_measurements(column)
    finite, steps = cells.values[np.isfinite(cells.values)], np.diff(cells.values)
    is_flag = _FLAG_COLUMN.fullmatch(name.lower()) and np.isin(finite, (-1, 0, 1)).all()
    is_counter = len(steps) > 1 and (steps == 1).all()
    is_index = name == "col1" and column.dtype.kind == "i" and (steps > 0).all()
    # Malformed numbers count as numbers, so that the column is reported instead of skipped.
    texts = to_text(column[cells.is_text])
    malformed_count = (texts.str.fullmatch(MALFORMED_NUMBER) & ~texts.str.fullmatch(_DATE)).sum()
    is_numeric = len(finite) + malformed_count > len(texts) - malformed_count
    return bool(is_numeric and not (is_flag or is_counter or is_index))
