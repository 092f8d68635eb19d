"""Match user-supplied names to a table's columns, and read cells as text."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.text import format_list

MISSING_MARKERS = frozenset(
    {"", "*", "-", "--", "---", "?", "~", ".", "...", "\u2013", "\u2014", "\u2026"}
    | {"na", "n/a", "#n/a", "nan", "null", "none", "indef", "<na>"}
)


def normalise_name(name: object) -> str:
    """Return `name` case-folded, without spaces or underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def _normalise_without_unit(name: object) -> str:
    return normalise_name(re.sub(r"[(\[][^(\[]*[)\]]$", "", str(name)) or name)


def has_columns(frame: pd.DataFrame, *names: str) -> bool:
    """Return whether `frame` has all `names`, ignoring case, spaces and underscores."""
    return set(map(normalise_name, names)) <= set(map(normalise_name, frame.columns))


def find_column(names: Iterable[str], name: str) -> str:
    """Match `name` among `names`: exactly, then normalised, then without a bracketed unit."""
    names = list(names)
    for normalise in (str, normalise_name, _normalise_without_unit):
        requested = name if normalise is str else normalise_name(name)
        matches = [candidate for candidate in names if normalise(candidate) == requested]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"Column name {name!r} is ambiguous among {matches}. Rename one.")
    suggestions = get_close_matches(name, names, n=1)
    hint = f" Did you mean {suggestions[0]!r}?" if suggestions else ""
    allowed = format_list(names, similar_to=name)
    raise InputError(f"Unknown column {name!r}.{hint} Allowed: {allowed}.")


def get_column(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return the column of `frame` that `find_column` matches to `name`."""
    return frame[find_column(frame.columns, name)]


def validate_distinct_labels(labels: Iterable[object], location: str) -> None:
    """Reject labels that differ only in case or Unicode form, since they may be one group."""
    first_labels: dict[str, object] = {}
    for label in labels:
        first = first_labels.setdefault(unicodedata.normalize("NFKC", str(label)).casefold(), label)
        if first != label:
            raise InputError(
                f"Labels {first!r} and {label!r} in {location} differ only in case or Unicode "
                "form. Spell them identically if they are one group, or rename one."
            )


def to_arrow_text(column: pd.Series) -> pa.Array:
    """Return the cells as an Arrow array of trimmed strings, empty where missing."""
    return pc.utf8_trim_whitespace(pa.array(column.astype("string[pyarrow]")).fill_null(""))


def to_text(column: pd.Series) -> pd.Series:
    """Return the cells as trimmed strings, empty where missing."""
    return pd.Series(to_arrow_text(column), column.index, "string[pyarrow]", column.name)
