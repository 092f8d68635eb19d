"""The gravitational-wave formats: posteriors, event lists, and their auxiliary files."""

import re
from functools import partial
from pathlib import Path

import pandas as pd

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers import table_catalogue
from popstudy.popsim.readers.format import Format, ReaderInput
from popstudy.popsim.readers.gw import detection, gwosc
from popstudy.popsim.readers.gw.catalogue import build_event_catalogue, select_events
from popstudy.popsim.readers.gw.events import Event
from popstudy.popsim.readers.gw.injections import is_injection_set
from popstudy.popsim.readers.gw.posterior_files import iter_events
from popstudy.popsim.readers.options import EventOptions, ReadOptions
from popstudy.popsim.tables.containers import iter_tables
from popstudy.popsim.tables.files import check_limit
from popstudy.popsim.tables.options import TableOptions
from popstudy.popsim.tables.table_choice import LazyTable, choose_table

# Only the name distinguishes GWTC-2's files of prior samples from posteriors.
_PRIOR_FILE_NAME = re.compile(r"(?i)(^|[_.-])priors?([_-]?samples)?\.\w+(\.gz)?$")
# These groups of a posterior file contain prior draws, settings or detector data.
_SKIPPED_GROUPS = {
    *("priors", "prior", "meta_data", "config_file", "nested_samples", "injection_data"),
    *("calibration_envelope", "psds", "skymap", "history", "version", "strain"),
}


def _find_mass_tables(source: ReaderInput) -> list[LazyTable]:
    if source.container is None:
        tables = [LazyTable.from_frame(source.table)]
    elif source.options.table is None:
        tables = list(iter_tables(source.container, skip=_SKIPPED_GROUPS))
    else:
        tables = [choose_table(list(iter_tables(source.container)), source.options.table)[0]]
    tables = [table for table in tables if detection.has_masses(table)]
    return [table for table in tables if not gwosc.is_event_list(table.names)]


def _read_posteriors(source: ReaderInput) -> list[Event] | None:
    path, options = source.path, source.options
    if options.rows == "objects":
        return None
    tables = _find_mass_tables(source)
    if options.rows is None:
        name, has_siblings = path.name if path else "", source.has_siblings or len(tables) > 1
        tables = [t for t in tables if detection.contains_samples(t, name, has_siblings)]
    elif not tables and not source.has_siblings and not gwosc.is_event_list(source.table.columns):
        raise InputError("rows=samples requires masses, such as mass_1_source and mass_2_source.")
    return list(iter_events(source.container or {}, tables, path, options)) if tables else None


def _build_from_posteriors(files: dict[str, list[Event]], options: ReadOptions) -> Catalogue:
    options.reject("keep", description="posterior samples")
    events = [event for events in files.values() for event in events]
    check_limit("events", len(events))
    check_limit("posterior samples", sum(len(event.log_prior) for event in events))
    selected, notes = select_events(events, options.where)
    if len(events) == 1 and options.rows is None:
        notes.insert(0, "Read the rows as one event's samples. If they are not, set rows=objects.")
    return build_event_catalogue(selected, options, notes, {})


def _read_event_list(source: ReaderInput) -> pd.DataFrame | None:
    is_event_list = source.options.rows != "objects" and gwosc.is_event_list(source.table.columns)
    return source.table if is_event_list else None


def _build_from_event_lists(tables: dict[str, pd.DataFrame], options: ReadOptions) -> Catalogue:
    frame = table_catalogue.concatenate_tables(tables)
    with table_catalogue.add_paths_to_errors(tables):
        events, rows, notes = gwosc.read_event_list(frame, options.where)
        columns = table_catalogue.get_extra_columns(rows, options)
        return build_event_catalogue(events, options, notes, columns, list(frame.columns))


def _read_injection_set(source: ReaderInput) -> Path | None:
    is_match = source.container is not None and is_injection_set(source.container)
    return source.path if is_match else None


def _read_prior_samples(source: ReaderInput) -> Path | None:
    path, rows = source.path, source.options.rows
    # With rows=samples, a single file is read whatever its name.
    is_overridden = rows == "objects" or (rows and not source.has_siblings)
    if is_overridden or path is None or not _PRIOR_FILE_NAME.search(path.name):
        return None
    return path if detection.is_prior_file(path.name, _find_mass_tables(source)) else None


def _reject(message: str, files: dict[str, Path], options: ReadOptions) -> Catalogue:
    raise InputError(f"{next(iter(files))} {message}")


POSTERIORS = Format(
    description="a set of posterior samples",
    read=_read_posteriors,
    build=_build_from_posteriors,
    option_groups=(TableOptions, EventOptions),
    allows_mixed_directory=True,
)
EVENT_LIST = Format(
    description="a list of merger events",
    read=_read_event_list,
    build=_build_from_event_lists,
    option_groups=(TableOptions, EventOptions),
)
INJECTION_SET = Format(
    description="an injection set",
    read=_read_injection_set,
    build=partial(_reject, "is an injection set. Pass it as --injections."),
    option_groups=(),
    is_auxiliary=True,
)
PRIOR_SAMPLES = Format(
    description="named as prior samples",
    read=_read_prior_samples,
    build=partial(_reject, "is named as prior samples. If it is a posterior, set rows=samples."),
    option_groups=(),
    is_auxiliary=True,
)
