"""The tables in a file, and the rules for choosing one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.columns import normalise_name
from popstudy.popsim.tables.expressions import parse_expression
from popstudy.popsim.text import format_list

_MAX_LISTED_TABLES, _MAX_LISTED_COLUMNS = 10, 8


@dataclass(frozen=True)
class LazyTable:
    """One table of a file, whose cells may not have been read yet."""

    path: tuple[str, ...]  # the sheet name, or the enclosing groups
    names: tuple[str, ...]  # column names; empty if the table cannot be parsed
    row_count: int
    fetch: Callable[[list[str]], Any]  # returns an object indexable by those column names
    is_slice: bool = False  # one of several (parameter, row) variables in a netCDF file

    @classmethod
    def from_frame(
        cls, frame: pd.DataFrame, path: tuple[str, ...] = (), *, is_slice: bool = False
    ) -> LazyTable:
        """Wrap a table that is already in memory."""
        return cls(path, tuple(map(str, frame.columns)), len(frame), lambda _: frame, is_slice)

    @classmethod
    def from_parser(cls, label: str, row_count: int, parse: Callable[[], Any]) -> LazyTable:
        """Parse part of a file, such as a sheet, deferring any error until the table is read."""
        try:
            return cls.from_frame(parse(), (label,))
        except InputError:
            return cls((label,), (), row_count, lambda _: parse())

    @property
    def label(self) -> str:
        """The value of the option `table` that selects this table."""
        return "/".join(self.path) or "/"

    def read(self, names: Sequence[str] | None = None) -> pd.DataFrame:
        """Read the columns `names`, or all columns."""
        requested = list(self.names if names is None else names)
        fetched = self.fetch(requested)
        if isinstance(fetched, pd.DataFrame):
            return fetched if names is None else fetched[requested]
        return pd.DataFrame({name: to_native_array(fetched[name]) for name in requested})


def to_native_array(column: Any) -> Any:
    """Return a flat array in native byte order, with bytes decoded."""
    values = np.asarray(column).ravel()
    if values.size and isinstance(values[0], bytes):
        return np.char.decode(values.astype(bytes))
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def choose_table(
    tables: Sequence[LazyTable],
    label: str | None,
    required_columns: Iterable[Sequence[str]] = (),
    preferred_tables: Sequence[str] = (),
) -> tuple[LazyTable, list[str]]:
    """Return the table to read, and a note if the choice was automatic.

    `label` is a name or a 1-based index, and overrides the other rules. Otherwise a table is a
    candidate if it can evaluate all the expressions in one list of `required_columns`. Among the
    candidates, the first of `preferred_tables` is chosen, or else the largest.
    """
    if not tables:
        raise InputError("The file contains no table: expected named columns of equal length.")
    if label is not None:
        return _find_table(tables, label), []
    if len(tables) == 1:
        return tables[0], []
    required = [sources for sources in required_columns if sources]
    matches = [table for table in tables if any(_can_evaluate(table, row) for row in required)]
    candidates = matches or tables
    chosen = max(candidates, key=lambda table: table.row_count * max(len(table.names), 2))
    if required and not matches and chosen.names:
        raise InputError(
            f"No table in the file has all the columns of {', '.join(required[0])}. "
            f"Its tables are {_describe_tables(tables)}."
        )
    preferred = [table for name in preferred_tables for table in candidates if table.label == name]
    if len(matches) == 1:
        reason = f"the only one of {len(tables)} that has the columns"
    elif preferred:
        chosen, reason = preferred[0], f"the default among the file's {len(tables)}"
    else:
        reason = f"the largest of the {len(candidates)}{' with the columns' if matches else ''}"
    labels = [repr(table.label) for table in candidates if table is not chosen]
    hint = f" Set `table` to choose another: {format_list(labels, max_count=_MAX_LISTED_TABLES)}."
    return chosen, [f"Read the table {chosen.label!r}, {reason}.{hint if labels else ''}"]


def _find_table(tables: Sequence[LazyTable], label: str) -> LazyTable:
    name = label.strip("/") or "/"
    suffix = normalise_name(f"/{name}")
    for matches in (
        [table for table in tables if table.label == name],
        tables[int(name) - 1 : int(name)] if name.isdecimal() else [],
        [table for table in tables if normalise_name(f"/{table.label}").endswith(suffix)],
    ):
        if len(matches) == 1:
            return matches[0]
    raise InputError(f"table={label!r} must match exactly one of {_describe_tables(tables)}.")


def _can_evaluate(table: LazyTable, sources: Sequence[str]) -> bool:
    try:
        for source in sources:
            parse_expression(source, list(table.names))
    except InputError:
        return False
    return True


def _describe_tables(tables: Sequence[LazyTable]) -> str:
    descriptions = (
        f"{table.label!r} "
        f"({format_list(table.names or ['unreadable'], max_count=_MAX_LISTED_COLUMNS)})"
        for table in tables
    )
    return format_list(descriptions, max_count=_MAX_LISTED_TABLES)
