"""A fast path for large, regular delimited files.

The general reader parses the first rows, giving the column names and types. Arrow then parses
the entire file directly into those types. On any irregularity, the general reader takes over.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.columns import MISSING_MARKERS
from popstudy.popsim.tables.delimited import TOTAL_LABEL, get_head_lines, read_delimited
from popstudy.popsim.tables.files import check_limit, open_bytes
from popstudy.popsim.tables.layout_detection import Layout, detect_layout
from popstudy.popsim.tables.options import TableOptions

_MIN_FILE_BYTES = 1 << 18
_MAX_INTEGER = 1e15  # larger integers are identifiers, and must stay text
_NON_DATA_PREFIXES = ["#", "%", "//", "---"]
_NULL_VALUES = [*MISSING_MARKERS, *map(str.upper, MISSING_MARKERS), "NaN", "None"]


def read_large_csv(path: Path, head: str, options: TableOptions) -> pd.DataFrame | None:
    """Read the file that starts with `head` if it is large and regular, or else return None."""
    sample = head[: head.rfind("\n") + 1]
    if path.stat().st_size < _MIN_FILE_BYTES or options.decimal or "#Table" in sample:
        return None
    check_limit("characters of text", path.stat().st_size)
    try:
        lines = get_head_lines(sample)
        layout = detect_layout(lines)
        template = read_delimited(sample, options, layout=layout)
    except InputError:
        return None
    has_unpaired_quote = any(line.count('"') % 2 for line in lines)
    if has_unpaired_quote or f'{layout.separator} "' in sample or template.shape[1] != layout.width:
        return None
    kinds = [dtype.kind for dtype in template.dtypes]
    table = _parse_file(path, layout, kinds)
    if table is None or _is_irregular(table):
        return None
    columns = list(map(_convert_column, table.columns, kinds, strict=True))
    if any(column is None for column in columns):
        return None
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(template.columns, axis=1)
    frame.attrs = template.attrs
    return frame


def _parse_file(path: Path, layout: Layout, kinds: list[str]) -> pa.Table | None:
    types = {str(j): pa.float64() if k in "if" else pa.large_string() for j, k in enumerate(kinds)}
    batches, row_count = [], 0
    with open_bytes(path) as stream:
        for _ in range(layout.first_row):
            stream.readline()
        try:
            for batch in csv.open_csv(
                stream,
                csv.ReadOptions(column_names=list(types), use_threads=False),
                csv.ParseOptions(delimiter=layout.separator),
                csv.ConvertOptions(column_types=types, null_values=_NULL_VALUES),
            ):
                batches.append(batch)
                check_limit("rows", row_count := row_count + batch.num_rows)
        except pa.ArrowInvalid:
            return None
    return pa.Table.from_batches(batches) if batches else None


def _is_irregular(table: pa.Table) -> bool:
    """Return whether any row is a comment or a total, or any cell needs the general reader."""
    texts = [column for column in table.columns if column.type == pa.large_string()]
    last_cells = [str(column[-1].as_py()) for column in table.columns[:2]]
    if len(texts) == table.num_columns or any(map(TOTAL_LABEL.fullmatch, last_cells)):
        return True
    # A newline may come from an unclosed quotation mark; the others are formula escapes.
    if any(_contains_any(column, ["\n", "\r", "'=", "'+", "'-", "'@"]) for column in texts):
        return True
    first = table.column(0)
    if first.type != pa.large_string() or not _contains_any(first, _NON_DATA_PREFIXES):
        return False
    first = pc.ascii_ltrim_whitespace(first)
    return any(pc.any(pc.starts_with(first, prefix)).as_py() for prefix in _NON_DATA_PREFIXES)


def _contains_any(cells: pa.ChunkedArray, substrings: list[str]) -> bool:
    """Search the concatenated data buffers, which is much faster than searching each cell."""
    data = b"".join(chunk.buffers()[2] for chunk in cells.chunks)
    return any(text[0].encode() in data and text.encode() in data for text in substrings)


def _convert_column(cells: pa.ChunkedArray, kind: str) -> np.ndarray | pd.Series | None:
    """Return the column as the general reader would, or None if digits have been lost."""
    if cells.type == pa.large_string():
        cells = pc.ascii_trim_whitespace(cells) if _contains_any(cells, [" "]) else cells
        is_empty = pc.equal(pc.binary_length(cells), 0)
        cells = pc.if_else(is_empty, None, cells) if pc.any(is_empty).as_py() else cells
        return cells.to_pandas()
    values = cells.to_numpy()
    if kind == "i" and np.fmax.reduce(np.abs(values)) >= _MAX_INTEGER:
        return None
    return values.astype(int) if kind == "i" and (values == np.trunc(values)).all() else values
