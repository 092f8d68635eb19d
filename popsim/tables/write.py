"""Write CSV files that are safe to open in a spreadsheet."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from popstudy.popsim.exceptions import translate_write_errors

if TYPE_CHECKING:
    import pandas as pd

# A spreadsheet evaluates a cell that starts with one of these signs, unless it is a plain number.
_FORMULA = re.compile(r"(?![+-]\d*\.?\d+$)\s*[=+\-@]")


def write_csv(frame: pd.DataFrame, path: str | Path | TextIO) -> None:
    """Write the columns without the index, prefixing formula-like text with an apostrophe."""
    escaped = frame.rename(columns=_escape_formula)
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            escaped.isetitem(index, frame.iloc[:, index].astype(object).map(_escape_formula))
    with translate_write_errors(path):
        escaped.to_csv(path, index=False, lineterminator="\n")


def _escape_formula(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # pandas does not quote a carriage return, at which a spreadsheet would start a new row.
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")
    return f"'{cell}" if _FORMULA.match(cell) else cell
