"""Format tables as LaTeX floats that fit a two-column journal page.

A table spans one column if it fits, and otherwise both. A table that is wider or longer than a page
is split into several floats, each of which repeats the headings and the key columns.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from textwrap import wrap

from pylatexenc.latexencode import unicode_to_latex

# Widths are in characters of \footnotesize, for a text width of 170 mm.
COLUMN_WIDTH, PAGE_WIDTH, GUTTER_WIDTH = 54, 116, 2
MAX_CELL_WIDTH, MIN_HEADING_WIDTH = 34, 11
MAX_PAGE_LINES = 44
MAX_PENDING_FLOATS = 10  # LaTeX's float queue is finite

_OVERRIDES = {
    **{character: f"{{{character}}}" for character in "[]*"},  # or \\ would take them as options
    **{"|": r"{\textbar}", '"': '"', "☉": r"$_\odot$"},
}
# pylatexenc also emits commands that need amssymb or other font encodings. These need neither.
_PORTABLE_CHARACTERS = (
    "±≥≤≈†☉⊙—“”…°²³¹⁻·∞øØłŁßαβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
    "\N{MULTIPLICATION SIGN}\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}\N{MICRO SIGN}"
)
_ACCENTED_LETTER = re.compile(r"""\{?\\([`'^~."]|[rvc]\{)\{?\\?[A-Za-z]\}*""")

type Row = Sequence[str]
type WrappedRow = list[list[str]]  # each cell as a list of lines


def escape_latex(text: str) -> str:
    """Encode `text` as ASCII LaTeX. A character with no portable command becomes "U+XXXX"."""
    return "".join(map(_escape_character, unicodedata.normalize("NFC", text)))


def format_table_floats(
    headings: Row,
    rows: Sequence[Row],
    *,
    numeric: Sequence[bool],
    key_count: int,
    caption: str,
    label: str,
) -> str:
    """Format a table as one or more floats. Its first `key_count` columns identify the rows."""
    head, *body = _wrap_rows(headings, rows)
    widths = [
        GUTTER_WIDTH + max((len(line) for row in (head, *body) for line in row[column]), default=0)
        for column in range(len(headings))
    ]
    parts = [
        (columns, page)
        for columns in _split_columns(widths, key_count)
        for page in _split_rows(body, MAX_PAGE_LINES - _count_lines(head))
    ]
    lines = [r"% Needs \usepackage{booktabs, graphicx}."]
    for number, (columns, page) in enumerate(parts, start=1):
        environment = "table" if sum(widths[c] for c in columns) <= COLUMN_WIDTH else "table*"
        part = f" Part {number} of {len(parts)}." if len(parts) > 1 else ""
        suffix = f"-{number}" if number > 1 else ""
        lines += [
            rf"\begin{{{environment}}}",
            rf"\caption{{{escape_latex(caption + part)}}}",
            rf"\label{{tab:{label}{suffix}}}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            # The widths above are estimates, so shrink a table that still overflows.
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join('r' if numeric[c] else 'l' for c in columns)}}}",
            r"\toprule",
            *_format_row(head, columns, numeric),
            r"\midrule",
            *(line for row in page for line in _format_row(row, columns, numeric)),
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\end{{{environment}}}",
        ]
        if number % MAX_PENDING_FLOATS == 0:
            lines.append(r"\clearpage")
    return "\n".join(lines) + "\n"


def _wrap_rows(headings: Row, rows: Sequence[Row]) -> list[WrappedRow]:
    """Wrap the headings and each row. Headings are aligned on their last line."""
    body = [[wrap(cell, MAX_CELL_WIDTH) for cell in row] for row in rows]
    head = []
    for column, heading in enumerate(headings):
        body_width = max((len(line) for row in body for line in row[column]), default=0)
        word_width = min(max(map(len, heading.split()), default=0), MAX_CELL_WIDTH)
        head.append(wrap(heading, max(body_width, word_width, MIN_HEADING_WIDTH)))
    return [[[""] * (_count_lines(head) - len(cell)) + cell for cell in head], *body]


def _split_columns(widths: Sequence[int], key_count: int) -> list[list[int]]:
    groups = [list(range(key_count))]
    for column in range(key_count, len(widths)):
        width = sum(widths[c] for c in [*groups[-1], column])
        if len(groups[-1]) > key_count and width > PAGE_WIDTH:
            groups.append(list(range(key_count)))
        groups[-1].append(column)
    return groups


def _split_rows(body: list[WrappedRow], max_lines: int) -> list[list[WrappedRow]]:
    pages: list[list[WrappedRow]] = [[]]
    for row in body:
        if pages[-1] and sum(map(_count_lines, [*pages[-1], row])) > max_lines:
            pages.append([])
        pages[-1].append(row)
    return pages


def _count_lines(row: WrappedRow) -> int:
    return max([1, *map(len, row)])


def _format_row(row: WrappedRow, columns: list[int], numeric: Sequence[bool]) -> Iterator[str]:
    for line in range(_count_lines([row[c] for c in columns])):
        cells = []
        for column in columns:
            text = escape_latex(row[column][line]) if line < len(row[column]) else ""
            cells.append(re.sub(r"(?<!\S)-(?=\d)", "$-$", text) if numeric[column] else text)
        if any(cells):
            yield " & ".join(cells) + r" \\"


@cache
def _escape_character(character: str) -> str:
    if character in _OVERRIDES:
        return _OVERRIDES[character]
    if character.isspace() or not character.isprintable():
        return " "
    command = unicode_to_latex(character, unknown_char_warning=False)
    if character.isascii() or character in _PORTABLE_CHARACTERS:
        return command
    return f"{{{command}}}" if _ACCENTED_LETTER.fullmatch(command) else f"U+{ord(character):04X}"
