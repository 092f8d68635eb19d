"""Formats that differ from a generic table only in their default coordinates."""

from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from popstudy.popsim.gw.masses import MASS_COORDINATES, MASS_SPIN_COORDINATES, SYNTHESIS_TABLES
from popstudy.popsim.readers.format import Format, ReaderInput
from popstudy.popsim.readers.table_catalogue import convert_tables
from popstudy.popsim.tables.columns import has_columns
from popstudy.popsim.tables.expressions import quote_name
from popstudy.popsim.tables.row_filter import RowFilter

_MASS_COLUMNS = (
    ("mass_1_source", "mass_2_source"),
    ("M1_CO", "M2_CO"),
    ("m1", "m2"),
    ("Mass(1)", "Mass(2)"),
    ("mass_1", "mass_2", "kstar_1"),  # COSMIC
)


def define_format(
    description: str, defaults: Mapping[tuple[str, ...], Sequence[str]], tables: Sequence[str] = ()
) -> Format:
    """Define a format from its identifying columns, each set mapped to default coordinates.

    The first matching set applies. `tables` are preferred in a file with several.
    """

    def get_coordinates(frame: pd.DataFrame) -> list[str]:
        return next((list(defaults[names]) for names in defaults if has_columns(frame, *names)), [])

    def read(source: ReaderInput) -> pd.DataFrame | None:
        return source.table if get_coordinates(source.table) else None

    def prepare(frame: pd.DataFrame, _: object) -> tuple[RowFilter, list[str]]:
        return RowFilter(frame=frame), get_coordinates(frame)

    build = partial(convert_tables, prepare=prepare)
    return Format(description=description, read=read, build=build, preferred_tables=tuple(tables))


def _order_masses(names: Sequence[str]) -> list[str]:
    pair = ", ".join(map(quote_name, names[:2]))
    return [f"ln_m1 = ln(max({pair}))", f"ln_m2 = ln(min({pair}))"]


BINARY_MASSES = define_format(
    "a table of binary masses",
    {names: names for names in (MASS_SPIN_COORDINATES, MASS_COORDINATES)}
    | {names: _order_masses(names) for names in _MASS_COLUMNS},
    SYNTHESIS_TABLES,
)
XRAY_BINARIES = define_format(  # Fortin et al. 2023, in the Corbet diagram
    "a table of X-ray binaries",
    {("Period", "Spin_period"): ["log10(Period)", "log10(Spin_period)"]},
)
GENERIC_TABLE = Format(
    description="a table of objects", read=lambda source: source.table, build=convert_tables
)
