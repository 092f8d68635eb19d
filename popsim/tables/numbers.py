"""The grammar of numbers in text, and its parsers.

Every pattern is built from the productions below. From strictest to most permissive:

- literal: ``-1.5e3`` (`parse_numbers`);
- localised: ``1.234,5`` or ``1 234.5`` (`infer_column_types`);
- annotated: ``<0.1``, ``~2.5``, ``3.66(1)`` or ``1.96±0.19`` (`parse_measurements`);
- number-like: any of those, well formed or not (`is_number`, for layout detection).
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.columns import (
    MISSING_MARKERS,
    to_arrow_text,
    to_text,
)

UPPER_LIMIT_SIGNS, LOWER_LIMIT_SIGNS = "<\u2264\u2272\u2a7d", ">\u2265\u2273\u2a7e"
APPROXIMATION_SIGNS = "~\u2248\u223c\u2243"
_MINUS = "\u2212"  # the typeset minus sign
_GROUP_SEPARATORS = " '\u00a0\u2009\u202f\u2019"  # between thousands; never a decimal mark
_MIN_NUMBERS_PER_TEXT_CELL = 19  # a numeric column may be up to 5% free text

MANTISSA = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_EXPONENT = r"e[+-]?[0-9]+"
UNSIGNED_NUMBER = rf"{MANTISSA}(?:{_EXPONENT})?"
_PLUS_MINUS = r"±|\+/?-"

_FLOAT_LITERAL = rf"[+-]?(?:{UNSIGNED_NUMBER}|inf|infinity)"
_LOCALISED_NUMBERS = {
    name: f"[<>~]? ?[-+{_MINUS}]?"
    f"(?:[1-9][0-9]{{0,2}}(?:[{thousands}{_GROUP_SEPARATORS}][0-9]{{3}})+|[0-9]*)"
    f"(?:[{decimal}][0-9]+)?(?i:{_EXPONENT})?"
    for name, decimal, thousands in (("point", ".", ","), ("comma", ",", "."))
}
_ANNOTATED_NUMBER = (
    rf"^(?P<prefix>[{UPPER_LIMIT_SIGNS}{APPROXIMATION_SIGNS}=]*"
    rf"|[{LOWER_LIMIT_SIGNS}{APPROXIMATION_SIGNS}=]*)\s*"
    rf"(?P<mantissa>[+-]?{MANTISSA})(?P<exponent>{_EXPONENT})?\s*"
    rf"(?:\((?P<digits>{MANTISSA})\)(?P<last_exponent>{_EXPONENT})?"
    rf"|\(?(?:{_PLUS_MINUS})\s*(?P<symmetric>{UNSIGNED_NUMBER})\)?"
    rf"|\(?\+(?P<above>{UNSIGNED_NUMBER})[ /,]*-(?P<below>{UNSIGNED_NUMBER})\)?"
    rf"|\(?-(?P<below_first>{UNSIGNED_NUMBER})[ /,]*\+(?P<above_last>{UNSIGNED_NUMBER})\)?"
    r")?\s*(?P<suffix>[:?]*)$"
)
_NUMBER_LIKE = re.compile(
    rf"[<>~\u2264\u2265]? ?[-+{_MINUS}]?"
    r"([.,]?\d[\d.,]*(['\s]\d{3}(,\d+|\.\d+)?)*(\([\d.]+\))?|inf)"
    rf"([ed][-+{_MINUS}]?\d+)?( ?({_PLUS_MINUS}|\+[\d.e-]+ ?-) ?[\d.e-]+)?",
    re.IGNORECASE,
)
# Unparsed cells that are nonetheless numbers: with grouped digits, or with a unit or a typo.
_GROUPED_NUMBER = "[+-]?[0-9][0-9.]*(?:[,' \u00a0\u202f][0-9.]+)+"
MALFORMED_NUMBER = r"[<>~(]?[-+]?[0-9][0-9.,' ]*[-)%]?(?: [^ ]+)?"
_REMEDY = "Write numbers as 1234.5, or list the text under `missing`."


@dataclass(frozen=True, kw_only=True, eq=False)
class ParsedCells:
    """The value and annotations of each cell of a numeric column."""

    values: Floats  # (row,): NaN where missing
    limits: Ints  # (row,): 1 for an upper limit, -1 for a lower limit, otherwise 0
    errors: Floats | None  # (row, 2): lower and upper, or NaN; None if no cell has an error
    is_approximate: Bools  # (row,)
    is_text: Bools  # (row,): neither a measurement nor a missing-value marker


def is_number(cell: str) -> bool:
    """Return whether `cell` resembles a number. A limit such as <0.5 also indicates a data row."""
    return bool(_NUMBER_LIKE.fullmatch(cell))


def parse_literals(column: pd.Series) -> tuple[Floats, Bools]:
    """Return the float literals (NaN elsewhere), and a mask of the cells with other text."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan), np.zeros(len(column), bool)
    return _parse_arrow_literals(to_arrow_text(column))


def parse_numbers(column: pd.Series) -> tuple[Floats, pd.Series]:
    """Return the float literals (NaN elsewhere), and the cells with other text."""
    values, is_text = parse_literals(column)
    return values, column[is_text]


def to_floats(column: pd.Series) -> Floats:
    """Return the float literals, NaN where missing. Reject other text, which may be a limit."""
    values, texts = parse_numbers(column)
    if len(texts):
        raise _make_text_error(column, len(texts), texts, _REMEDY)
    return values


def parse_measurements(column: pd.Series) -> ParsedCells:
    """Parse annotated numbers. Any other text is flagged in `is_text`."""
    values, is_text = parse_literals(column)
    limits, is_approximate = np.zeros(len(values), np.int8), np.zeros(len(values), bool)
    errors = None
    if is_text.any():
        cells = pc.utf8_lower(to_arrow_text(column[is_text]))
        groups = pc.extract_regex(pc.replace_substring(cells, _MINUS, "-"), _ANNOTATED_NUMBER)

        def contains(group: str, pattern: str) -> Bools:
            matches = pc.match_substring_regex(pc.struct_field(groups, group), pattern)
            return np.asarray(matches.fill_null(False))

        def parse(*names: str) -> Floats:
            """Parse the concatenation of these groups, giving NaN where the first is empty."""
            first, *following = (pc.struct_field(groups, name).cast(pa.string()) for name in names)
            joined = pc.binary_join_element_wise(first, *following, "")
            return np.asarray(pc.if_else(pc.equal(first, ""), None, joined).cast(pa.float64()))

        has_two_exponents = contains("exponent", "e") & contains("last_exponent", "e")
        groups = pc.if_else(has_two_exponents, None, groups)
        values = values.copy()
        values[is_text] = parse("mantissa", "exponent", "last_exponent")
        is_upper = contains("prefix", f"[{UPPER_LIMIT_SIGNS}]")
        limits[is_text] = is_upper.astype(int) - contains("prefix", f"[{LOWER_LIMIT_SIGNS}]")
        has_sign = contains("prefix", f"[{APPROXIMATION_SIGNS}]")
        is_approximate[is_text] = (has_sign | contains("suffix", ".")) & (limits[is_text] == 0)

        # A bracketed integer is in units of the last digit: 3.66(12) is 3.66 ± 0.12.
        decimals = pc.replace_substring_regex(pc.struct_field(groups, "mantissa"), r"^[^.]*\.?", "")
        lengths = np.asarray(pc.utf8_length(decimals).fill_null(0))
        scale = 10.0 ** np.where(contains("digits", r"\."), 0, lengths)
        sigma = np.fmax(parse("digits", "exponent", "last_exponent") / scale, parse("symmetric"))
        errors = np.full((len(values), 2), np.nan)
        errors[is_text, 0] = np.fmax.reduce([sigma, parse("below"), parse("below_first")])
        errors[is_text, 1] = np.fmax.reduce([sigma, parse("above"), parse("above_last")])
        errors, is_text = None if np.isnan(errors).all() else errors, is_text & np.isnan(values)
    return ParsedCells(
        values=values, limits=limits, errors=errors, is_approximate=is_approximate, is_text=is_text
    )


def parse_numeric_column(column: pd.Series) -> ParsedCells:
    """Parse annotated numbers, rejecting a column with more than 5% free text."""
    cells = parse_measurements(column)
    if not cells.is_text.any():
        return cells
    texts = to_text(column[cells.is_text])
    # Treating grouped numbers such as 1,234.5 as missing would exclude only the largest values.
    if len(grouped := texts[texts.str.fullmatch(_GROUPED_NUMBER)]):
        remedy = "Set decimal=point or decimal=comma, or write numbers as 1234.5."
        remedy = remedy if "," in grouped.iloc[0] else _REMEDY
        raise _make_text_error(column, len(texts), grouped, remedy)
    if len(texts) * _MIN_NUMBERS_PER_TEXT_CELL > np.isfinite(cells.values).sum():
        raise _make_text_error(column, len(texts), texts, _REMEDY)
    return cells


def infer_column_types(
    columns: Sequence[pd.Series], names: Sequence[str], decimal: str | None, notes: list[str]
) -> list[pd.Series]:
    """Convert text columns to numbers where possible, in any locale, appending to `notes`.

    An ambiguous cell such as 1,234 takes the decimal mark of the unambiguous cells, or else
    `decimal`. Failing both it stays text, and is rejected only if its column is used.
    """
    typed = [_infer_type(column) for column in columns]
    localised = {j: to_text(columns[j]) for j, column in enumerate(typed) if _is_localised(column)}
    if not localised and decimal != "comma":
        return typed
    column_marks = {j: _detect_decimal_marks(cells) for j, cells in localised.items()}
    table_marks = {decimal} if decimal else set().union(*column_marks.values())
    if table_marks == {"comma"}:
        for j, cells in _find_ambiguous_points(columns, typed, decimal).items():
            if decimal is None:
                example = cells[cells.str.contains("[.]")].iloc[0]
                raise InputError(
                    f"The table has decimal commas, so {example!r} in column {names[j]!r} is "
                    "ambiguous. Set decimal=comma if '.' separates thousands, or decimal=point."
                )
            localised[j], column_marks[j] = cells, table_marks
    for j, cells in localised.items():
        marks = column_marks[j] or table_marks if cells.str.contains("[,.]").any() else {"point"}
        if len(marks) == 1:
            normalised, example = _normalise_locale(cells, *marks)
            typed[j] = _infer_type(normalised)
            if example is not None:
                notes.append(f"Read {example!r} in {names[j]} as having thousands separators.")
    return typed


def _make_text_error(column: pd.Series, count: int, examples: pd.Series, remedy: str) -> InputError:
    return InputError(
        f"Column {column.name!r} has non-numeric text in {count} of {len(column)} rows, such as "
        f"{str(examples.iloc[0])[:60]!r} in data row {examples.index[0] + 1}. {remedy}"
    )


def _parse_arrow_literals(cells: pa.Array) -> tuple[Floats, Bools]:
    try:
        values = _replace_empty_with_null(cells).cast(pa.float64())
        is_text = np.zeros(len(cells), dtype=bool)
    except pa.ArrowInvalid:
        cells = pc.utf8_lower(cells)
        is_missing = pc.is_in(cells, pa.array(list(MISSING_MARKERS)))
        # Fortran writes exponents as in 1.5D-3.
        cells = pc.replace_substring(pc.replace_substring(cells, _MINUS, "-"), "d", "e")
        is_valid = pc.match_substring_regex(cells, f"^{_FLOAT_LITERAL}$")
        values = pc.if_else(is_valid, cells, None).cast(pa.float64())
        is_text = ~np.asarray(pc.or_(is_valid, is_missing))
    return np.asarray(values), is_text


def _infer_type(column: pd.Series) -> pd.Series:
    """Convert a text column to integers or floats, if it contains only float literals."""
    cells = to_arrow_text(column)
    if not _parse_arrow_literals(cells[:100])[1].any():
        values, is_text = _parse_arrow_literals(cells)
        is_integral = _matches_all(cells[:100], "-?[0-9]*") and _matches_all(cells, "-?[0-9]*")
        # Identifiers have leading zeros, or more digits than a float represents exactly.
        is_identifier = is_integral and not _matches_all(cells, "(-?[1-9][0-9]{0,14}|-?0|)")
        if not is_text.any() and not is_identifier:
            is_integer = is_integral and not np.isnan(values).any()
            return pd.Series(values.astype(int) if is_integer else values, index=column.index)
    cells = pc.replace_substring_regex(cells, r"^'([=+\-@])", r"\1")  # undo `write_csv`'s escape
    return _replace_empty_with_null(cells).to_pandas().set_axis(column.index)


def _replace_empty_with_null(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _matches_all(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, f"^{pattern}$")).as_py())


def _find_ambiguous_points(
    columns: Sequence[pd.Series], typed: list[pd.Series], decimal: str | None
) -> dict[int, pd.Series]:
    """Return the float columns in which every '.' could separate thousands, as in 1.234."""
    floats = {j: to_text(columns[j]) for j, column in enumerate(typed) if column.dtype.kind == "f"}
    with_points = {j: cells for j, cells in floats.items() if cells.str.contains("[.]").any()}
    ambiguous = {j: cells for j, cells in with_points.items() if not _detect_decimal_marks(cells)}
    # If other columns have decimal points, the commas belong to lists such as 1,2.
    return ambiguous if decimal or len(ambiguous) == len(with_points) else {}


def _is_localised(column: pd.Series) -> bool:
    """Return whether a text column is mostly numbers, some with a comma or a group separator."""
    if column.dtype.kind in "biuf":
        return False
    cells = to_text(column)
    if not cells.str.contains(f",[0-9]|[0-9][{_GROUP_SEPARATORS}][0-9]{{3}}").any():
        return False
    cells = cells[cells.str.contains("[0-9]")]
    return bool(cells.str.fullmatch("|".join(_LOCALISED_NUMBERS.values())).mean() > 0.5)


def _detect_decimal_marks(cells: pd.Series) -> set[str]:
    """Return each decimal mark that is the only valid one for some cell."""
    point, comma = (cells.str.fullmatch(pattern) for pattern in _LOCALISED_NUMBERS.values())
    masks = {"point": point & ~comma, "comma": comma & ~point}
    return {mark for mark, mask in masks.items() if mask.any()}


def _normalise_locale(cells: pd.Series, mark: str) -> tuple[pd.Series, str | None]:
    """Rewrite the numbers as 1234.5. Also return an example that had thousands separators."""
    is_valid = cells.str.fullmatch(_LOCALISED_NUMBERS[mark])
    separators = f"[{'.' if mark == 'comma' else ','}{_GROUP_SEPARATORS}]"
    ungrouped = cells.str.replace(separators, "", regex=True)
    grouped = cells[is_valid & (ungrouped != cells) & ~cells.str.match("[<>~] ")]
    normalised = cells.mask(is_valid, ungrouped.str.replace(",", "."))
    return normalised, str(grouped.iloc[0]) if len(grouped) else None
