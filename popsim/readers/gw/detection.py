"""Detect whether the rows of a table of masses are one event's posterior samples, or objects.

A likelihood or prior column, or a group named for the posterior, is conclusive. A file name is
only a hint, which the columns or the spread of the masses must confirm.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.gw.events import EVENT_NAME
from popstudy.popsim.readers.gw.parameters import (
    find_mass_pair,
    has_explicit_frame,
    map_column_names,
)
from popstudy.popsim.tables.columns import normalise_name, to_text
from popstudy.popsim.tables.numbers import parse_numbers
from popstudy.popsim.tables.table_choice import LazyTable

_MAX_LN_CHIRP_MASS_SD = 0.4  # nearly all posteriors are narrower, and black-hole populations wider
_MIN_SAMPLES_PER_EVENT = 5
# Samples are usually published in these formats, and tables of objects in others.
_ARRAY_SUFFIXES = (".h5", ".hdf5", ".hdf", ".nc", ".npz", ".npy", ".json")


def has_masses(table: LazyTable) -> bool:
    """Return whether the table determines both masses, and is not labelled as a prior."""
    is_prior = any(name.lower().endswith(("prior", "prior_samples")) for name in table.path)
    return find_mass_pair(map_column_names(table.names)) is not None and not is_prior


def is_prior_file(file_name: str, tables: Sequence[LazyTable]) -> bool:
    """Return whether a file named for a prior describes mergers, and has no posterior."""
    if not tables or "posterior" in file_name.lower() or any(map(_has_posterior_label, tables)):
        return False
    return bool(EVENT_NAME.search(file_name)) or any(map(_has_merger_columns, tables))


def contains_samples(table: LazyTable, file_name: str, has_siblings: bool) -> bool:
    """Return whether the rows are samples, or raise `InputError` if that is ambiguous.

    `has_siblings` says that other tables are being read too, as when each holds one event.
    """
    names = map_column_names(table.names)
    if "event" in names:
        return _is_long_format(table, names["event"])
    if table.is_slice or _has_posterior_label(table) or _has_sampler_columns(table):
        return True
    location = "/".join((file_name, *table.path))
    has_event_name = bool(EVENT_NAME.search(location))
    has_hint = bool(re.search("(?i)posterior|samples", location))
    if _has_merger_columns(table):
        if has_event_name or (has_siblings and _is_narrow(table)):
            return True
        has_hint = has_hint or Path(file_name).suffix.lower() in _ARRAY_SUFFIXES
        is_ambiguous = has_siblings or (has_hint and _is_narrow(table))
    else:
        if has_event_name and _is_narrow(table):
            return True
        is_ambiguous = has_event_name or (has_siblings and has_hint and _is_narrow(table))
    if is_ambiguous:
        raise InputError(
            f"The {table.row_count} rows could be one event's posterior samples, or separate "
            "binaries. Set rows=samples or rows=objects."
        )
    return False


def _is_long_format(table: LazyTable, column: str) -> bool:
    """Return whether `column` assigns samples to events. Star names may also repeat."""
    events = to_text(table.read([column]).iloc[:, 0])
    if events.empty or events.nunique() * _MIN_SAMPLES_PER_EVENT > table.row_count:
        return False
    is_event_column = normalise_name(column) != "name" or EVENT_NAME.search(events.iloc[0])
    return bool(is_event_column) or _has_merger_columns(table) or _has_sampler_columns(table)


def _has_posterior_label(table: LazyTable) -> bool:
    is_labelled = any("posterior" in name.lower() for name in table.path)
    return is_labelled or (table.path[-1:] == ("samples",) and _has_merger_columns(table))


def _has_sampler_columns(table: LazyTable) -> bool:
    names = map_column_names(table.names)
    if normalise_name(names.get("log_likelihood")) == "logl" and not _has_merger_columns(table):
        del names["log_likelihood"]  # in a table of stars, logL is a luminosity
    return bool(names.keys() & {"log_likelihood", "prior", "log_prior"})


def _has_merger_columns(table: LazyTable) -> bool:
    """Return whether the column names specify a mass frame or a luminosity distance."""
    names = map_column_names(table.names)
    has_distance = "luminosity" in normalise_name(names.get("luminosity_distance"))
    return has_distance or has_explicit_frame(names)


def _is_narrow(table: LazyTable) -> bool:
    """Return whether the chirp masses are as concentrated as one event's posterior."""
    names = map_column_names(table.names)
    pair = find_mass_pair(names)
    assert pair is not None
    frame = table.read([names[name] for name in pair])
    first, second = (parse_numbers(column)[0] for _, column in frame.items())
    if pair[1] == "mass_ratio":
        second = first if pair[0].startswith("chirp") else first * second
    with np.errstate(all="ignore"):
        log_chirp = 0.6 * np.log(first * second) - 0.2 * np.log(first + second)
    log_chirp = log_chirp[np.isfinite(log_chirp)]
    return len(log_chirp) > 0 and bool(log_chirp.std() < _MAX_LN_CHIRP_MASS_SD)
