"""GWOSC's event list: choose each event's version, and approximate its posterior from intervals."""

import re
from collections.abc import Iterable
from statistics import NormalDist

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Floats
from popstudy.popsim.gw.coordinates import Binaries
from popstudy.popsim.readers.column_detection import find_name_column
from popstudy.popsim.readers.gw.events import Event, Provenance
from popstudy.popsim.tables.columns import get_column, has_columns, normalise_name, to_text
from popstudy.popsim.tables.expressions import parse_expression
from popstudy.popsim.tables.files import check_limit
from popstudy.popsim.tables.numbers import to_floats
from popstudy.popsim.tables.row_filter import RowFilter

_SUFFIXES = ("", "_lower", "_upper")  # the median, and the offsets to its 5% and 95% quantiles
_MASS_COLUMNS = [f"mass_{i}_source{suffix}" for i in (1, 2) for suffix in _SUFFIXES]
_CATALOGUE_COLUMNS = ("catalog", "catalog.shortName")
# These identify a catalogue entry, and do not describe the event.
_ENTRY_COLUMNS = (*_CATALOGUE_COLUMNS, "version", "shortName", "id", "doi")
_LVK_CATALOGUE = r"(?i)GWTC|O\d|Initial_LIGO|$"
_MAX_TIME_DIFFERENCE_S = 1.0  # between versions of one event
_SAMPLE_COUNT = 1024
_PRIOR = "flat in source-frame masses (assumed); the posterior is approximate, from 90% intervals"


def is_event_list(names: Iterable[str]) -> bool:
    """Return whether `names` include GWOSC's columns for the masses and their intervals."""
    return set(map(normalise_name, _MASS_COLUMNS)) <= set(map(normalise_name, names))


def read_event_list(
    frame: pd.DataFrame, where: str | None
) -> tuple[list[Event], pd.DataFrame, list[str]]:
    """Return the events, the row used for each, and notes."""
    from scipy.stats import norm, qmc  # slow to import, and every read imports this module

    masses = _get_values(frame, _MASS_COLUMNS)
    has_masses = masses.notna().all(axis=1) & (masses.iloc[:, [0, 3]] > 0).all(axis=1)
    frame, notes = _select_versions(frame, where, has_masses)
    check_limit("events", len(frame))
    # Every event uses the same quasi-random normal deviates, so reading needs no seed.
    deviates = norm.ppf(qmc.Sobol(3, scramble=False).random(_SAMPLE_COUNT) + 0.5 / _SAMPLE_COUNT).T
    chirp_masses, spins = (
        _get_values(frame, [name + suffix for suffix in _SUFFIXES]).to_numpy()
        for name in ("chirp_mass_source", "chi_eff")
    )
    events = []
    for i, name in enumerate(_get_event_names(frame)):
        first, second = masses.loc[frame.index[i]].to_numpy().reshape(2, 3)
        m1, m2 = _sample_masses(first, second, chirp_masses[i], deviates)
        chi_eff = np.clip(_sample_split_normal(spins[i], deviates[2]), -0.98, 0.98)
        binaries = Binaries(m1=m1, m2=m2, chi_eff=None if np.isnan(chi_eff).any() else chi_eff)
        events.append(Event(Provenance(name=name), binaries, np.log(m1 * m2), _PRIOR))
    return events, frame, notes


def _get_values(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Return these columns as floats, with NaN for any that the list lacks."""
    present = [name for name in names if has_columns(frame, name)]
    columns = {name: to_floats(get_column(frame, name)) for name in present}
    return pd.DataFrame(columns, frame.index, names, dtype=float)


def _get_event_names(frame: pd.DataFrame) -> list[str]:
    column = find_name_column(frame)
    return list(to_text(frame[column])) if column else [f"row {row + 1}" for row in frame.index]


def _select_versions(
    frame: pd.DataFrame, where: str | None, has_masses: pd.Series
) -> tuple[pd.DataFrame, list[str]]:
    """Select the latest version with masses of each event whose current version passes `where`.

    The part of `where` that tests catalogues or versions first restricts the candidate rows.
    """
    column = next((name for name in _CATALOGUE_COLUMNS if has_columns(frame, name)), None)
    catalogues = to_text(get_column(frame, column)) if column else pd.Series("", frame.index)
    catalogues = catalogues.astype(object)
    is_lvk = catalogues.str.match(_LVK_CATALOGUE)
    literals = re.findall(r"""['"]([^'"]+)['"]""", (where or "").lower())
    is_used = is_lvk | catalogues.map(lambda name: any(text in name.lower() for text in literals))
    rows = RowFilter(frame=frame)
    if is_lvk.any() and len(external := catalogues[~is_used].unique()):
        remedy = f"to use them, name them, as in --where \"{column} == '{external[0]}'\""
        rows = rows.exclude(~is_used, f"from {', '.join(external)}, not LIGO-Virgo-KAGRA; {remedy}")
    if where:
        rows = rows.exclude(_find_unrequested_entries(frame, where), f"fails {where}")
    events = _identify_events(rows.frame, is_lvk)
    current = events.drop_duplicates(keep="last")
    if where:
        passing = RowFilter(frame=frame.loc[current.index], noun="events").apply_condition(where)
        is_failing = ~events.isin(current[passing.frame.index])
        rows = rows.exclude(is_failing, f"the event's current version fails {where}")
    rows = rows.exclude(~has_masses, "no masses, or no intervals for them")
    is_superseded = events[events.index.isin(rows.frame.index)].duplicated(keep="last")
    rows = rows.exclude(is_superseded, "superseded by a later version")

    notes = list(rows.notes)
    if (counts := catalogues[rows.frame.index].value_counts()).index.any():
        summary = ", ".join(f"{name or 'unnamed'} ({count})" for name, count in counts.items())
        notes.append(f"Catalogues used, with their event counts: {summary}.")
    if outdated := _get_event_names(rows.frame[~rows.frame.index.isin(current.index)]):
        notes.append(f"Kept, though a later version lists no masses: {', '.join(outdated)}.")
    return rows.frame, notes


def _find_unrequested_entries(frame: pd.DataFrame, where: str) -> pd.Series:
    """Mask the rows that fail `where` on their catalogue or version alone."""
    condition = parse_expression(where, list(frame.columns))
    entry_names = set(map(normalise_name, _ENTRY_COLUMNS))
    quantities = [name for name in condition.columns if normalise_name(name) not in entry_names]
    if len(quantities) == len(condition.columns):
        return pd.Series(False, index=frame.index)
    masked = frame.assign(**dict.fromkeys(quantities, np.nan))
    fails = (condition.evaluate(masked) == 0) & (condition.evaluate(frame) == 0)
    return pd.Series(fails, index=frame.index)


def _identify_events(frame: pd.DataFrame, is_lvk: pd.Series) -> pd.Series:
    """Return each row's event number, ordered so that the current version comes last.

    Names change between versions, so rows are one event if they have the same name or time.
    """
    table = _get_values(frame, ["gps", "version"])
    table = table.assign(name=_get_event_names(frame), is_lvk=is_lvk).sort_values("gps")
    times = (~(table["gps"].diff() < _MAX_TIME_DIFFERENCE_S)).cumsum()
    table["event"] = times.groupby(table["name"]).transform("min").groupby(times).transform("min")
    table = table.sort_index()
    return table.sort_values(["is_lvk", "version"], kind="stable", na_position="first")["event"]


def _sample_split_normal(interval: Floats, deviates: Floats) -> Floats:
    median, below, above = interval
    widths = np.where(deviates < 0, abs(below), abs(above))
    return median + deviates * widths / NormalDist().inv_cdf(0.95)


def _to_log_interval(interval: Floats) -> Floats:
    median, below, above = interval
    relative = np.clip(np.abs([below, above]) / median, 1e-3, [0.95, np.inf])
    return np.array([np.log(median), np.log1p(-relative[0]), np.log1p(relative[1])])


def _sample_masses(
    first: Floats, second: Floats, chirp_mass: Floats, deviates: Floats
) -> tuple[Floats, Floats]:
    """Sample split log-normals, correlated so that the chirp mass has its tabulated width."""
    first, second = _to_log_interval(first), _to_log_interval(second)
    fraction = 1 / (1 + np.exp(second[0] - first[0]))  # m1 / (m1 + m2)
    gradient = np.array([0.6 - 0.2 * fraction, 0.4 + 0.2 * fraction])  # d ln Mc / d ln (m1, m2)
    width_1, width_2 = gradient * [first[2] - first[1], second[2] - second[1]]
    rho = 0.0
    if np.isfinite(chirp_mass).all() and chirp_mass[0] > 0:
        width = np.ptp(_to_log_interval(chirp_mass)[1:])
        rho = np.clip((width**2 - width_1**2 - width_2**2) / (2 * width_1 * width_2), -0.999, 0.999)
    correlated = rho * deviates[0] + np.sqrt(1 - rho**2) * deviates[1]
    m1 = np.exp(_sample_split_normal(first, deviates[0]))
    m2 = np.exp(_sample_split_normal(second, correlated))
    return np.maximum(m1, m2), np.minimum(m1, m2)
