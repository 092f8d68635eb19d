"""The formats that astropy reads: FITS, VOTable and self-describing text."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.files import check_limit, read_head, read_text, translate_format_errors
from popstudy.popsim.tables.table_choice import LazyTable

_TEXT_SIGNATURES = {
    "ecsv": r"\A# %ECSV",
    "cds": r"^Byte-by-byte Description",
    # Pipes delimit IPAC's header lines, but not its rows.
    "ipac": r"\A(?:[\\ ].*\n|\n)*+(?:\|.*\n){1,4}+ |\A\\\w+ *=|\A(?:\\.*\n)+\|",
    "tdat": r"^<HEADER>",
    "sextractor": r"\A# +1 [A-Z_]+\b.*\n# +\d+ [A-Z_]+",
    "daophot": r"\A#K \w+ *=",
}
_MAX_VECTOR_LENGTH = 32  # longer vector columns are skipped


def read_fits(path: Path) -> list[LazyTable]:
    """Read each table extension of a FITS file."""
    from astropy.io import fits
    from astropy.table import Table

    tables = []
    with _configure_astropy("FITS"), fits.open(path) as hdus:
        for index, hdu in enumerate(hdus):
            if isinstance(hdu, fits.BinTableHDU | fits.TableHDU):
                check_limit("rows", hdu.header["NAXIS2"])
                frame = to_frame(Table.read(hdu))
                tables.append(LazyTable.from_frame(frame, (hdu.name or str(index),)))
    if not tables:
        raise InputError("Expected a table extension, but this FITS file contains only images.")
    return tables


def read_votable(path: Path) -> list[LazyTable]:
    """Read each non-empty table of a VOTable."""
    from astropy.io import votable

    if re.search(r"<STREAM[^>]*\shref\s*=", read_head(path)):
        raise InputError("This VOTable only links to its rows. Download it with the rows inline.")
    tables = []
    with _configure_astropy("VOTable"):
        for number, table in enumerate(votable.parse(path, verify="ignore").iter_tables(), 1):
            if len(table.array):
                frame = to_frame(table.to_table(use_names_over_ids=True))
                tables.append(LazyTable.from_frame(frame, (table.name or str(number),)))
    return tables


def detect_text_format(head: str) -> str | None:
    """Return astropy's name for the self-describing text format of `head`, if any."""
    matches = (name for name, pattern in _TEXT_SIGNATURES.items() if re.search(pattern, head, re.M))
    return next(matches, None)


def read_text_format(path: Path, kind: str, readme: Path | None = None) -> list[LazyTable]:
    """Read a text table whose columns are described in its header, or in a CDS `readme`."""
    from astropy.table import Table

    # astropy locates a table's section of the ReadMe by file name, so it needs the path.
    source = path if readme else read_text(path).splitlines()
    options = {"readme": str(readme)} if readme else {}
    with _configure_astropy(kind.upper()):
        table = Table.read(source, format=f"ascii.{kind}", **options)
        return [LazyTable.from_frame(to_frame(table))]


def to_frame(table: Any) -> pd.DataFrame:
    """Convert an astropy Table, expanding a short vector `flux` to flux_1, flux_2 and so on."""
    check_limit("rows", len(table))
    columns = {}
    for name in table.colnames:
        shape = table[name].shape
        if len(shape) == 1:
            columns[name] = table[name]
        elif len(shape) == 2 and shape[1] <= _MAX_VECTOR_LENGTH:
            columns |= {f"{name}_{j + 1}": table[name][:, j] for j in range(shape[1])}
    frame = type(table)(columns, copy=False).to_pandas(index=False)
    for name, column in columns.items():
        if getattr(getattr(column, "dtype", None), "kind", "") == "S":
            try:
                frame[name] = frame[name].str.decode("utf-8")
            except UnicodeDecodeError as error:
                raise InputError(
                    f"Column {name!r} contains {error.object[:60]!r}, which is not valid UTF-8. "
                    "Re-encode or remove the column."
                ) from None
    if version := table.meta.get("version"):
        frame.attrs["version"] = str(version)
    return frame


@contextmanager
def _configure_astropy(kind: str) -> Iterator[None]:
    """Disable network access and warnings about unused metadata, and make truncation an error."""
    from astropy.utils.data import conf

    with warnings.catch_warnings(action="ignore"), conf.set_temp("allow_internet", False):
        warnings.filterwarnings("error", "File may have been truncated|Error validating header")
        with translate_format_errors(kind):
            yield
