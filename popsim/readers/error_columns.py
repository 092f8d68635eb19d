"""Find the errors, error correlations and limit flags of a table's measurement columns."""

import re
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.measurements.validation import LOWER_LIMIT, UPPER_LIMIT
from popstudy.popsim.tables import numbers
from popstudy.popsim.tables.columns import MISSING_MARKERS, find_column, normalise_name, to_text
from popstudy.popsim.tables.expressions import Expression, parse_expression, split_assignment

# The flag columns of the NASA Exoplanet Archive, of VizieR, and of HEASARC and popstudy.
_FLAG_TEMPLATES = ("{}lim", "l_{}", "{}_limit")
_FLAG_SYMBOLS = {
    **dict.fromkeys([*numbers.UPPER_LIMIT_SIGNS, "<=", "<<", "<~", "upper", "true"], UPPER_LIMIT),
    **dict.fromkeys([*numbers.LOWER_LIMIT_SIGNS, ">=", ">>", ">~", "lower"], LOWER_LIMIT),
    **dict.fromkeys([*numbers.APPROXIMATION_SIGNS, *MISSING_MARKERS, *"=:()", "false"], 0),
}
_FLAG_WORDS = {  # accepted only in a column that the option `limits` names
    **dict.fromkeys(["u", "ul", "upper limit", "yes", "y", "t"], UPPER_LIMIT),
    **dict.fromkeys(["ll", "lower limit"], LOWER_LIMIT),
    **dict.fromkeys(["no", "n", "f"], 0),
}
# Gaia's archive has pmra_pmdec_corr; VizieR has pmRApmDEcor, and RADEcor for RA_ICRS and DE_ICRS.
_CORRELATION_SUFFIXES = ("corr", "cor")


@dataclass(frozen=True)
class ErrorSource:
    """The expression for a column's symmetric error, or those for its lower and upper errors."""

    expressions: tuple[Expression, ...]

    def __str__(self) -> str:
        return ":".join(expression.source for expression in self.expressions)

    def evaluate(self, frame: pd.DataFrame) -> Floats:
        """Return the lower and upper errors, with shape (row, 2)."""
        errors = np.column_stack([expression.evaluate(frame) for expression in self.expressions])
        if len(self.expressions) == 1 and (errors < 0).any():
            raise InputError(
                f"The error {self} is negative in {(errors < 0).sum()} rows. Use abs(...), or "
                "specify lower and upper errors as LOW:HIGH."
            )
        return np.abs(errors[:, [0, -1]])


def parse_error_sources(
    entries: list[str], columns: list[str], frame: pd.DataFrame
) -> dict[str, ErrorSource]:
    """Parse the option `errors` for `columns`. A column with errors in its cells needs no entry."""
    sources, names = {}, list(frame.columns)
    for name, entry in _match_entries(entries, columns, "errors").items():
        parts = re.split(r":(?=(?:[^`]*`[^`]*`)*[^`]*$)", entry)  # at colons outside backticks
        if len(parts) != 2 or normalise_name(entry) in map(normalise_name, names):
            parts = [entry]
        sources[name] = ErrorSource(tuple(parse_expression(part, names) for part in parts))
    for name in columns:
        if name not in sources and numbers.parse_measurements(frame[name]).errors is None:
            raise InputError(
                f"`errors` needs one entry for each of {', '.join(columns)}, but has none for "
                f"{name}. Use {name}=0 if that column is exact."
            )
    return sources


def find_limit_flags(
    entries: list[str], columns: list[str], frame: pd.DataFrame
) -> dict[str, tuple[str, Ints]]:
    """Return the source and values of each column's limit flags, from `entries` or by name."""
    declared, flags = _match_entries(entries, columns, "limits"), {}
    for name in columns:
        if name in declared:
            flags[name] = declared[name], _evaluate_flags(declared[name], frame)
            continue
        candidates = {normalise_name(template.format(name)) for template in _FLAG_TEMPLATES}
        for heading in frame.columns:
            if normalise_name(heading) in candidates:
                values = _parse_flags(frame[heading], _FLAG_SYMBOLS)
                if not np.isnan(values).any():  # otherwise another quantity, such as a depth
                    flags[name] = heading, values.astype(np.int8)
    return flags


def find_error_correlations(
    columns: list[str], frame: pd.DataFrame
) -> tuple[dict[tuple[str, str], Floats], list[str]]:
    """Return the tabulated error correlations for pairs of `columns`, and their headings."""
    headings = {normalise_name(heading): heading for heading in frame.columns}
    correlations, used_headings = {}, []
    for (a, b), suffix in product(permutations(columns, 2), _CORRELATION_SUFFIXES):
        stems = [normalise_name(name).removesuffix("icrs") for name in (a, b)]
        if heading := headings.get("".join(stems) + suffix):
            values = np.nan_to_num(numbers.to_floats(frame[heading]))
            if (np.abs(values) > 1).any():
                raise InputError(
                    f"{heading} is named as an error correlation, but its magnitude reaches "
                    f"{np.abs(values).max():g}. Expected at most 1; otherwise rename the column."
                )
            correlations[a, b] = correlations[b, a] = values
            used_headings.append(heading)
    return correlations, used_headings


def _match_entries(entries: list[str], columns: list[str], option: str) -> dict[str, str]:
    """Match entries to columns, by ``column=...`` or else by position."""
    assignments = [split_assignment(entry) for entry in entries]
    if len(entries) != len(columns) and not all(name for name, _ in assignments):
        raise InputError(
            f"`{option}` needs one entry for each of {', '.join(columns)}, in that order, but has "
            f"{len(entries)}. Alternatively, name the columns, as in {columns[0]}=..."
        )
    sources = {}
    for index, (name, source) in enumerate(assignments):
        column = find_column(columns, name) if name else columns[index]
        if column in sources:
            raise InputError(f"`{option}` has two entries for {column}. Remove one.")
        sources[column] = source.strip()
    return sources


def _evaluate_flags(source: str, frame: pd.DataFrame) -> Ints:
    flag = parse_expression(source, list(frame))
    column = frame[flag.columns[0]] if flag.is_column else pd.Series(flag.evaluate(frame))
    values = _parse_flags(column, _FLAG_SYMBOLS | _FLAG_WORDS)
    if np.isnan(values).any():
        raise InputError(
            f"The limit flag {source} contains {to_text(column)[np.isnan(values)].iloc[0][:60]!r}. "
            "Expected 1 or < for an upper limit, -1 or > for a lower limit, and 0 or empty for a "
            "value. Convert other flags with an expression, such as (flag == 'A') - (flag == 'B')."
        )
    return values.astype(np.int8)


def _parse_flags(column: pd.Series, codes: dict[str, int]) -> Floats:
    """Convert each flag to 1, -1 or 0, or to NaN if it is not recognised."""
    values, is_text = numbers.parse_literals(column)
    flags = np.where(np.isnan(values), 0, values)
    flags[is_text] = to_text(column[is_text]).str.lower().astype(object).map(codes)
    return np.where(np.isin(flags, (UPPER_LIMIT, 0, LOWER_LIMIT)), flags, np.nan)
