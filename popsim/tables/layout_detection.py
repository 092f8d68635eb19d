"""Detect the separator, header and first data row of a text table from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.columns import MISSING_MARKERS
from popstudy.popsim.tables.numbers import is_number

COMMENT = r"[ \t]*(?:#(?!N/A|DIV/0|VALUE!|REF!|NUM!|NAME\?)|%|//)"
RULED_LINE = r"(?:[^\S\n]|[,;|])*+|[ \t,;|+:]*+[-=_]{3}[-=_ \t,;|+:]*+|```\w*"
_SEPARATORS = "\t;|, "  # in order of precedence, for ties
_MAX_METADATA_LINES = 20


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The separator, header and data offset of a text table."""

    separator: str  # a space means any run of whitespace
    width: int  # the column count
    header: list[str] | None
    first_row: int  # a line index
    title_count: int = 0  # lines above the data that are neither the header nor comments
    header_line: str | None = None  # verbatim; None if the header is a comment


def split_cells(line: str, separator: str) -> list[str]:
    """Return the trimmed cells of one line."""
    line = " ".join(line.split()) if separator == " " else line
    reader = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])]


def is_comment(line: str) -> bool:
    """Return whether the line starts with #, % or //."""
    return bool(re.match(COMMENT, line))


def is_ruled_line(line: str) -> bool:
    """Return whether the line is blank, an empty row or a horizontal rule."""
    return bool(re.fullmatch(RULED_LINE, line))


def is_content(line: str) -> bool:
    """Return whether the line is a title, a header or a data row."""
    return line[:1].isalnum() or not (is_comment(line) or is_ruled_line(line))


def detect_layout(lines: list[str], separator: str | None = None) -> Layout:
    """Return the layout that best fits `lines`, trying every separator if none is specified."""
    if not any(map(is_content, lines)):
        raise InputError("The file contains no rows of data.")
    parses = [_CandidateParse(lines, character) for character in separator or _SEPARATORS]
    multiple = [parse for parse in parses if parse.width > 1]
    # Prefer one headed column (with decimal commas, say) only if no wider parse has a header.
    single = [p for p in parses if p.width == 1 and p.numeric_columns and p.layout.header]
    if single and all(len(parse.layout.header or ()) < 2 for parse in multiple):
        return single[0].layout
    return max(multiple or parses, key=lambda parse: parse.score).layout


@dataclass
class _CandidateParse:
    """The lines, split at one candidate separator."""

    lines: list[str]
    separator: str

    @cached_property
    def rows(self) -> dict[int, list[str]]:
        lines = enumerate(self.lines)
        return {i: split_cells(line, self.separator) for i, line in lines if is_content(line)}

    @cached_property
    def _later_rows(self) -> list[list[str]]:
        return list(self.rows.values())[len(self.rows) // 2 :]

    @cached_property
    def width(self) -> int:
        return Counter(map(len, [*self._later_rows, *self.rows.values()])).most_common(1)[0][0]

    @cached_property
    def numeric_columns(self) -> list[int]:
        columns = zip(*(row for row in self._later_rows if len(row) == self.width), strict=True)
        counts = [Counter(map(_classify_cell, cells)) for cells in columns]
        return [j for j, count in enumerate(counts) if count["number"] >= max(count["text"], 1)]

    @cached_property
    def full_rows(self) -> list[int]:
        return [i for i, row in self.rows.items() if self.width in (len(row), _count_distinct(row))]

    @property
    def score(self) -> tuple[bool, bool, int]:
        has_numbers = bool(self.numeric_columns)
        return has_numbers and len(self.layout.header or []) > 1, has_numbers, len(self.full_rows)

    @cached_property
    def layout(self) -> Layout:
        index, first_row = self._locate_header_and_data()
        return Layout(
            separator=self.separator,
            width=self.width,
            header=self._find_commented_header(first_row) if index is None else self.rows[index],
            first_row=first_row,
            title_count=sum(i < first_row and i != index for i in self.rows),
            header_line=None if index is None else self.lines[index],
        )

    def _locate_header_and_data(self) -> tuple[int | None, int]:
        if not self.numeric_columns:
            return self.full_rows[0], self.full_rows[0] + 1
        start = self._locate_numbers()
        text_rows = [i for i, row in self.rows.items() if i < start and self._is_text_row(row)]
        headers = [i for i in text_rows if 2 * _count_distinct(self.rows[i]) >= self.width]
        headers = [i for i in headers if not _is_units_row(self.rows[i])] or headers
        if headers:
            # Titles precede the header and units follow it, but neither names every column.
            order = reversed(headers) if self.width == 1 else headers
            index = min(order, key=lambda i: abs(_count_distinct(self.rows[i]) - self.width))
            data_rows = [i for i, row in self.rows.items() if i > index and self._has_numbers(row)]
            return index, min(*data_rows, start, text_rows[-1] + 1)
        counts = self._count_cell_types(self.rows[start])
        if counts["text"] >= counts["number"] or _is_range_header(self.rows[start]):
            return start, start + 1
        return None, min(i for i in self.rows if not text_rows or i > text_rows[-1])

    def _locate_numbers(self) -> int:
        """Return the first numeric line, skipping metadata such as `Version,2` above a header."""
        data = [i for i in self.full_rows if self._count_cell_types(self.rows[i])["number"]]
        for i, row in list(self.rows.items())[:_MAX_METADATA_LINES]:
            is_header = self._is_text_row(row) and _count_distinct(row) >= self.width > 1
            if is_header and data[0] < i < data[-1]:
                return next(j for j in data if j > i)
            if _classify_cell(row[0]) != "text" or _count_distinct(row) > 2:
                break
        return data[0]

    def _find_commented_header(self, first_row: int) -> list[str] | None:
        comments = [line.lstrip("#%/ ") for line in self.lines[:first_row] if is_comment(line)]
        rows = [split_cells(comment, self.separator) for comment in comments]
        rows = [row for row in rows if len(row) == self.width and self._is_text_row(row)]
        unitless = [row for row in rows if not any(cell.startswith(("(", "[")) for cell in row)]
        return (unitless or rows)[-1] if rows else None

    def _count_cell_types(self, row: list[str]) -> Counter[str]:
        return Counter(_classify_cell(row[j]) for j in self.numeric_columns if j < len(row))

    def _has_numbers(self, row: list[str]) -> bool:
        if self.separator == " ":  # an empty cell shifts the numbers into other columns
            return any(map(is_number, row))
        return self._count_cell_types(row)["number"] > 0

    def _is_text_row(self, row: list[str]) -> bool:
        """Return whether the row has text, or no cells at all, in the numeric columns."""
        counts = self._count_cell_types(row)
        return not counts["number"] and (counts["text"] > 0 or not counts)


def _classify_cell(cell: str) -> str:
    return "missing" if cell.lower() in MISSING_MARKERS else "number" if is_number(cell) else "text"


def _is_units_row(cells: list[str]) -> bool:
    bracketed_count = sum(cell.startswith(("(", "[")) and cell[-1] in ")]" for cell in cells)
    return 2 * bracketed_count > _count_distinct(cells)


def _count_distinct(cells: list[str]) -> int:
    return len(set(cells) - {""})


def _is_range_header(cells: list[str]) -> bool:
    """Return whether this is the header 0, 1, 2, ... that pandas writes for unnamed columns."""
    cells = cells[1:] if cells[0] == "" else cells
    return len(cells) > 1 and cells == [str(j) for j in range(len(cells))]
