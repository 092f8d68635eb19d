"""Read delimited text, skipping titles, comments, units and totals."""

import csv
import re
from collections.abc import Sequence
from itertools import pairwise

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables import layout_detection
from popstudy.popsim.tables.columns import to_text
from popstudy.popsim.tables.files import check_limit
from popstudy.popsim.tables.layout_detection import Layout, detect_layout, is_content, split_cells
from popstudy.popsim.tables.numbers import infer_column_types, is_number
from popstudy.popsim.tables.options import TableOptions

TOTAL_LABEL = re.compile(r"\W*(grand )?(total|sum|mean|average)s?\W*", re.IGNORECASE)
NO_HEADER_NOTE = "Found no header, so the first row is read as data."
_MAX_HEAD_LINES = 200  # examined to detect the layout, after any leading comments
_COMMENT_LINE = re.compile(rf"\n{layout_detection.COMMENT}.*")
_RULED_LINE = re.compile(rf"\n(?:{layout_detection.RULED_LINE})(?=\n)")
_MULTILINE_CELL = re.compile(r'"(?<![^,;\t|\n]")(?:[^"\n]|"")*+\n(?:[^"]|"")*+"(?![^,;\t|\n])')
_NAMES_REMEDY = "Name the columns with `names` (--set names=A,B,...)"


class RaggedTableError(InputError):
    """Splitting at whitespace does not give the header's columns. The table may be fixed-width."""


def read_delimited(
    text: str, options: TableOptions, *, separator: str | None = None, layout: Layout | None = None
) -> pd.DataFrame:
    """Parse the table in `text`, detecting the layout if it is not specified."""
    multiline = _MULTILINE_CELL.findall(text) if layout is None else []
    if multiline:
        text = _MULTILINE_CELL.sub(lambda cell: cell[0].replace("\n", " "), text)
    head = get_head_lines(text)
    layout = layout or detect_layout(head, separator)
    check_limit("table columns", layout.width)
    notes = [NO_HEADER_NOTE] if layout.header is None and not options.names else []
    if layout.title_count:
        notes.append(f"Title or unit lines skipped: {layout.title_count}.")
    if count := sum(cell.count(layout.separator) >= layout.width - 1 > 0 for cell in multiline):
        notes.append(f"Multi-line quoted cells that may contain rows: {count}.")

    start = sum(len(line) + 1 for line in head[: layout.first_row])
    body, comment_count = _COMMENT_LINE.subn("", f"\n{text[start:]}\n")
    if comment_count:
        notes.append(f"Comment lines skipped among the rows: {comment_count}.")
    body = _RULED_LINE.sub("", body)[1:]
    if not body:
        raise InputError("The table has a header but no rows.")
    check_limit("rows", body.count("\n"))
    is_terminated = text.endswith("\n")
    if layout.separator == " ":
        cells = _parse_whitespace_rows(body, layout, is_terminated)
        header = options.names or _parse_whitespace_header(layout, head)
    else:
        header = layout.header
        if (cells := _parse_uniform_rows(body, layout)) is None:
            cells = _parse_ragged_rows(body, layout, options.names or header, notes, is_terminated)
    return build_frame(cells, header, options, notes)


def get_head_lines(text: str) -> list[str]:
    """Return all leading comments, and the lines that follow them up to a fixed count."""
    lines: list[str] = []
    start, counted_lines = 0, 0
    while start < len(text) and counted_lines < _MAX_HEAD_LINES:
        end = text.find("\n", start) % (len(text) + 1)  # -1 becomes len(text)
        check_limit("characters in one line", end - start)
        lines.append(text[start:end])
        counted_lines += counted_lines > 0 or is_content(lines[-1])
        start = end + 1
    return lines


def build_frame(
    cells: pd.DataFrame, header: Sequence[str] | None, options: TableOptions, notes: list[str]
) -> pd.DataFrame:
    """Name the columns of text `cells`, and convert the numeric ones."""
    if len(cells) > 1 and any(TOTAL_LABEL.fullmatch(cell) for cell in cells.iloc[-1, :2]):
        cells = cells.iloc[:-1]
        notes.append("Skipped the last row, which is a total.")
    width = cells.shape[1]
    padded, used = [*(header or ()), *[""] * width], list(range(width))
    if len(options.names or ()) != width:
        for edge in (-1, 0):  # drop the empty columns made by trailing or leading separators
            while len(used) > 1 and not padded[used[edge]] and _is_empty(cells.iloc[:, used[edge]]):
                used.pop(edge)
    if options.names:
        names = complete_names(options.names, len(used))
    elif header and (any(padded[width:]) or used[-1] >= len(header)):
        raise InputError(
            f"The header has {len(header)} names, but the rows have {width} cells. Put quotes "
            f"around any name or cell that contains the separator. Or: {_NAMES_REMEDY}."
        )
    else:  # undo `write_csv`'s formula escape
        names = [re.sub(r"^'(?=[=+\-@])", "", padded[j]) or f"col{j + 1}" for j in used]
    columns = infer_column_types([cells.iloc[:, j] for j in used], names, options.decimal, notes)
    frame = pd.concat(columns, axis=1).set_axis(names, axis=1)
    frame.attrs = {"notes": notes, "headerless": not (header or options.names)}
    return frame


def complete_names(names: Sequence[str], width: int) -> list[str]:
    """Validate the length of the option `names`, and fill its blanks with col1, col2 and so on."""
    if len(names) != width:
        raise InputError(f"`names` has {len(names)} names, but the table has {width} columns.")
    return [name or f"col{j + 1}" for j, name in enumerate(names)]


def _is_empty(column: pd.Series) -> bool:
    return not any(cell.strip() for cell in column[:100]) and bool((to_text(column) == "").all())


def _parse_uniform_rows(body: str, layout: Layout) -> pd.DataFrame | None:
    """Return the cells as text if every line has `layout.width` of them, or else None."""
    types = dict.fromkeys(map(str, range(layout.width)), pa.large_string())
    if layout.separator not in " \t" and f'{layout.separator} "' in body:
        return None  # Arrow does not recognise a quotation mark after a space
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body.encode()),
            arrow_csv.ReadOptions(column_names=list(types), use_threads=False, block_size=1 << 23),
            arrow_csv.ParseOptions(delimiter=layout.separator),
            arrow_csv.ConvertOptions(column_types=types, check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != body.count("\n"):
        return None
    return table.to_pandas(types_mapper={pa.large_string(): pd.StringDtype("pyarrow")}.get)


def _parse_whitespace_rows(body: str, layout: Layout, is_terminated: bool) -> pd.DataFrame:
    lines = [" ".join(line.split()) for line in body.split("\n")]
    if (cells := _parse_uniform_rows("\n".join(lines), layout)) is not None:
        return cells
    rows = _split_rows(lines[:-1], " ")
    ragged = [i for i, row in enumerate(rows) if len(row) != layout.width]
    if not ragged:
        return pd.DataFrame(rows, dtype="string[pyarrow]")
    _reject_truncation(rows, ragged, layout.width, is_terminated)
    raise RaggedTableError(
        f"{_describe_row(rows, ragged[0], layout.width, ' ')} The table is neither space-delimited "
        "nor fixed-width. Write - in empty cells and quote text with spaces, or use tabs or commas."
    )


def _parse_whitespace_header(layout: Layout, head: list[str]) -> list[str] | None:
    """Return the column names of a space-delimited table. A name may contain single spaces."""
    words, line = layout.header, layout.header_line
    if words is None or line is None:
        return words
    rows = [row for row in head[layout.first_row :] if is_content(row)]
    phrases = re.split(r"\s{2,}|\t", line.strip())
    if len(words) == layout.width:
        # Equal counts may be a coincidence if both the header and the rows have wider gaps.
        has_wide_gaps = 1 < len(phrases) < len(words) and any("  " in row for row in rows)
        if '"' in line or not has_wide_gaps or _is_aligned(line, rows):
            return words
    elif len(phrases) == layout.width:
        return phrases
    elif len(words) == layout.width - 1 and line[0] == rows[0][0] == '"':
        return ["", *words]  # R does not name its column of row names
    raise RaggedTableError(
        f"The header {' '.join(words)[:80]!r} is not aligned with the rows' {layout.width} "
        f"cells, and its names may contain spaces. {_NAMES_REMEDY}."
    )


def _is_aligned(header: str, rows: list[str]) -> bool:
    """Return whether the cells form disjoint columns, each overlapping one word of the header."""
    words, *cells = (
        [word.span() for word in re.finditer(r"\S+", line.expandtabs())] for line in (header, *rows)
    )
    spans = [(min(col)[0], max(end for _, end in col)) for col in zip(*cells, strict=False)]
    is_disjoint = all(left[1] < right[0] for left, right in pairwise(spans))
    pairs = zip(words, spans, strict=False)
    return is_disjoint and all(word[0] < span[1] and span[0] < word[1] for word, span in pairs)


def _parse_ragged_rows(
    body: str, layout: Layout, header: Sequence[str] | None, notes: list[str], is_terminated: bool
) -> pd.DataFrame:
    """Pad rows of unequal length, since some programs omit trailing empty cells."""
    rows = _split_rows(body.split("\n")[:-1], layout.separator)
    width, line_count = max(len(header or ()), layout.width), len(rows)
    while len(rows) > 1 and len(rows[-1]) == 1 < width and len(rows[-1][0].split()) > 2:
        rows.pop()
    if len(rows) < line_count:
        notes.append(f"Footnote lines skipped: {line_count - len(rows)}.")
    for i, row in enumerate(rows):
        if any(row[width:]):
            raise InputError(
                f"{_describe_row(rows, i, width, layout.separator)} Put quotes around any cell "
                "that contains the separator. If a second table starts there, save it separately."
            )
    # An empty name at the end of the header is only a trailing separator.
    named_width = max((j + 1 for j, name in enumerate(header or ()) if name), default=width)
    if short := [i for i, row in enumerate(rows) if len(row) < named_width]:
        _reject_truncation(rows, short, width, is_terminated)
        _reject_shifted_cells(rows, short, layout, width)
        notes.append(f"Short rows padded with empty cells: {len(short)}.")
    return pd.DataFrame([[*row, *[""] * width][:width] for row in rows], dtype="string[pyarrow]")


def _reject_truncation(
    rows: list[list[str]], ragged: list[int], width: int, is_terminated: bool
) -> None:
    if ragged == [len(rows) - 1] and len(rows[-1]) < width and not is_terminated:
        raise InputError(
            f"Data row {len(rows)} has {len(rows[-1])} cells of {width}, and no final newline. "
            "The file is truncated: download it again, or delete that row."
        )


def _reject_shifted_cells(
    rows: list[list[str]], short: list[int], layout: Layout, width: int
) -> None:
    """Reject short rows that may lack an interior cell, which would shift numbers to the left.

    Short rows are accepted if the omitted columns are mostly text, or if the omission is
    systematic: several rows are short, and no row ends in an empty cell.
    """
    is_systematic = len(short) > 1 and all(row[-1] for row in rows) and layout.header is not None
    shortest = min(short, key=lambda i: len(rows[i]))
    omitted = [cell for row in rows for cell in row[len(rows[shortest]) :] if cell]
    is_uniform = len(set(map(len, rows))) == 1
    if is_uniform or (not is_systematic and 2 * sum(map(is_number, omitted)) > len(omitted)):
        raise InputError(
            f"{_describe_row(rows, shortest, width, layout.separator)} Cannot determine which cell "
            "is missing. Add a separator for each empty cell."
        )


def _split_rows(lines: list[str], separator: str) -> list[list[str]]:
    for i, line in enumerate(lines):
        check_limit("characters in one line", len(line))
        if '"' in line and len(list(csv.reader([line, ""], delimiter=separator))) == 1:
            raise InputError(f"Data row {i + 1} has an unclosed quotation mark. Remove it.")
    return [split_cells(line, separator) for line in lines]


def _describe_row(rows: list[list[str]], index: int, width: int, separator: str) -> str:
    excerpt = separator.join(rows[index])[:80]
    return f"Data row {index + 1} has {len(rows[index])} cells, but expected {width}: {excerpt!r}."
