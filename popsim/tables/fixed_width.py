"""Read fixed-width tables, whose cells may be blank or contain spaces.

A column is a run of character positions that some row occupies. Each word of the header names the
column below it. Misaligned tables are rejected.
"""

import io
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.columns import MISSING_MARKERS
from popstudy.popsim.tables.delimited import NO_HEADER_NOTE, build_frame
from popstudy.popsim.tables.files import check_limit
from popstudy.popsim.tables.layout_detection import is_comment, is_content, is_ruled_line
from popstudy.popsim.tables.numbers import is_number
from popstudy.popsim.tables.options import TableOptions
from popstudy.popsim.tables.table_choice import LazyTable

Span = tuple[int, int]  # start and end character positions
_MAX_HEADER_LINES = 3
_MAX_SAMPLE_ROWS = 2000
_SEXAGESIMAL = re.compile(r" *[-+]?\d{1,3} \d\d \d\d(\.\d*)? *")
_UNDERLINE = re.compile(r"\s*[-=]+( +[-=]+)+")
_MISALIGNED = (
    "The space-separated cells are not aligned under a header as in a fixed-width table. Save the "
    "table separately, with tabs or commas between its cells."
)


@dataclass
class _TableLines:
    header_candidates: list[str]
    underline: str  # a ruled line with one segment per column, or ""
    rows: list[str] = field(default_factory=list)


def read_fixed_width(text: str, options: TableOptions) -> list[LazyTable]:
    """Return the tables in `text`, which may be separated by prose."""
    lines = text.expandtabs().split("\n")
    tables = [table for table in _find_tables(lines) if len(table.rows) > 1]
    notes = ["Read as a fixed-width table."]
    skipped_count = sum(map(is_content, lines)) - sum(len(table.rows) + 1 for table in tables)
    if skipped_count > 0:
        notes.append(f"Title, unit or other text lines skipped: {skipped_count}.")
    return [
        LazyTable.from_parser(str(i), len(table.rows), partial(_parse, table, options, [*notes]))
        for i, table in enumerate(tables, start=1)
    ]


def _find_tables(lines: list[str]) -> list[_TableLines]:
    """Split at blank and ruled lines, and classify each paragraph as prose or data rows."""
    tables: list[_TableLines] = []
    prose: list[str] = []
    underline = ""
    for is_break, group in groupby(lines, is_ruled_line):
        paragraph = [line.rstrip() for line in group]
        if is_break:
            underline = next(filter(_UNDERLINE.fullmatch, paragraph), "")
            continue
        is_row = [_is_data_row(line) for line in paragraph]
        if not any(is_row) or 2 * sum(is_row) <= len(paragraph) - _MAX_HEADER_LINES:
            prose = paragraph
            continue
        first = 0 if underline and prose else is_row.index(True)
        while first > 1 and any(map(is_number, paragraph[first - 1].split())):
            first -= 1  # below the header, any line with a number is a data row
        # Without a new header, these rows continue the previous table.
        if not tables or prose or not all(map(is_comment, paragraph[:first])):
            above = (paragraph[:first] or prose)[-_MAX_HEADER_LINES:]
            tables.append(_TableLines(above, underline="" if first else underline))
        tables[-1].rows += [line for line in paragraph[first:] if not is_comment(line)]
        prose = []
    return tables


def _is_data_row(line: str) -> bool:
    """Return whether the line has numbers and, unlike prose, padding or few other words."""
    words = line.split()
    count = sum(map(is_number, words))
    return count > 0 and not is_comment(line) and ("   " in line or 3 * count >= len(words))


def _parse(table: _TableLines, options: TableOptions, notes: list[str]) -> pd.DataFrame:
    rows = table.rows
    check_limit("rows", len(rows))
    spans = _find_occupied_spans([*rows, table.underline])
    check_limit("table columns", len(spans))
    sample = rows[:: len(rows) // _MAX_SAMPLE_ROWS + 1]
    if len(spans) < 2 or not any("  " in row for row in sample):
        raise InputError(_MISALIGNED)
    numeric = {span for span in spans if _is_numeric([row[slice(*span)] for row in sample])}
    lines = [re.sub(r"^\s*[#%]", lambda m: " " * len(m[0]), s) for s in table.header_candidates]
    header = max(lines, key=lambda line: _score_header(_assign_words(line, spans)), default=None)
    if header is not None:
        spans = _merge_spans(_assign_words(header, spans), numeric, sample)
    elif not all(any(map(is_number, row.split())) for row in sample + rows[:10]):
        raise InputError(_MISALIGNED)  # a header lies among the data rows
    elif not options.names:
        notes.append(NO_HEADER_NOTE)
    names = None if header is None or options.names else _parse_header(header, spans, numeric)
    stream = io.StringIO("\n".join(rows))
    cells = pd.read_fwf(
        stream, colspecs=spans, header=None, dtype="string[pyarrow]", na_filter=False
    )
    return build_frame(cells, names, options, notes)


def _find_occupied_spans(rows: list[str]) -> list[Span]:
    width = max(map(len, rows))
    check_limit("characters of text", width * len(rows))
    is_occupied = np.zeros(width + 1, dtype=bool)
    chunk_rows = 10_000_000 // width + 1
    for start in range(0, len(rows), chunk_rows):
        codes = np.array(rows[start : start + chunk_rows], dtype=f"U{width}").view(np.uint32)
        is_occupied[:-1] |= (codes.reshape(-1, width) > ord(" ")).any(axis=0)
    edges = np.flatnonzero(np.diff(is_occupied, prepend=False))
    return [(int(start), int(end)) for start, end in edges.reshape(-1, 2)]


def _is_numeric(cells: list[str]) -> bool:
    """Return whether a column is numeric. Reject it if it is misaligned or spans several."""
    cells = [cell for cell in cells if cell.strip().lower() not in MISSING_MARKERS]
    phrases = [words for words in map(str.split, cells) if len(words) > 1]
    decimal_count = sum(any("." in word and is_number(word) for word in row) for row in phrases)
    is_merged = any(all(is_number(w) or w in MISSING_MARKERS for w in row) for row in phrases)
    if is_merged or 2 * decimal_count > len(cells):
        raise InputError(_MISALIGNED)
    numbers = [cell for cell in cells if is_number(cell.strip())]
    if 2 * len(numbers) <= len(cells):
        return False
    alignments = (
        [len(cell) - len(cell.lstrip()) for cell in numbers],  # left
        [len(cell.rstrip()) for cell in numbers],  # right
        [(cell.rstrip() + ".").index(".") for cell in numbers],  # decimal point
        [len(cell) - len(cell.lstrip(" +-<>~")) for cell in numbers],  # first digit
    )
    if max(max(Counter(positions).values()) for positions in alignments) < 0.8 * len(numbers):
        raise InputError(_MISALIGNED)
    return True


def _assign_words(line: str, spans: list[Span]) -> dict[Span, str]:
    """Assign each word to the span that it overlaps most, or else to the nearest."""
    names = dict.fromkeys(spans, "")
    for word in re.finditer(r"\S+", line):
        span = _find_nearest_span(spans, *word.span())
        names[span] = f"{names[span]} {word[0]}".lstrip()
    return names


def _find_nearest_span(spans: list[Span], start: int, end: int) -> Span:
    return max(spans, key=lambda span: min(span[1], end) - max(span[0], start))


def _score_header(names: dict[Span, str]) -> tuple[int, int]:
    """Rank a header above titles and units: it names more columns, in fewer words."""
    unbracketed = [name for name in names.values() if name and name[0] not in "(["]
    return len(unbracketed), -sum(name.count(" ") for name in unbracketed)


def _merge_spans(names: dict[Span, str], numeric: set[Span], rows: list[str]) -> list[Span]:
    """Merge spans that are one space apart and have one name: NGC 104, or 12 30 49.4."""
    spans, is_named = list(names), False
    merged: list[Span] = []
    while spans:
        triple = spans[:3]
        count = sum(bool(_SEXAGESIMAL.fullmatch(row[triple[0][0] : triple[-1][1]])) for row in rows)
        is_angle = len(triple) == 3 and 2 * count > len(rows) and not all(map(names.get, triple))
        group = triple if is_angle else spans[:1]
        (start, _), (_, end), has_name = group[0], group[-1], any(map(names.get, group))
        follows_text = bool(merged) and merged[-1] not in numeric and start == merged[-1][1] + 1
        if follows_text and not is_angle and not (is_named and has_name):
            merged[-1], is_named = (merged[-1][0], end), is_named or has_name
        else:
            merged.append((start, end))
            is_named = has_name
        del spans[: len(group)]
    return merged


def _parse_header(header: str, spans: list[Span], numeric: set[Span]) -> list[str]:
    """Match names to columns by position or, if the header is offset, by count."""
    phrases = re.split(r" {2,}", header.strip())
    names = _assign_words(header, spans)
    first_words = re.finditer(r"(?<!\S)(?<!\S )\S+", header)
    starts = [_find_nearest_span(spans, *word.span()) for word in first_words]
    is_fully_named = all(
        names[span] and header[max(span[0] - 1, 0) : span[1] + 1].strip()
        for span in numeric.intersection(spans[1:])  # the first column may be an unnamed index
    )
    if is_fully_named and len(set(starts)) == len(starts):
        return list(names.values())
    if len(phrases) == len(spans):
        return phrases
    raise InputError(_MISALIGNED)
