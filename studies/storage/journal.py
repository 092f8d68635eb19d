"""The journal: every finished trial of a campaign, in one SQLite file that only the driver writes.

No result is deleted. A series is identified by its option values and by the fingerprint of its code
and data, so trials of different code never mix.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from popstudy.popsim.exceptions import (
    FULL_DISK_REMEDY,
    NO_LOCKS_REMEDY,
    InputError,
    translate_write_errors,
)
from popstudy.studies.storage.output_directory import prepare_output_directory

FORMAT_VERSION = 1
JOURNAL_FILE = "journal.sqlite"
# Reported as "raised". The trial reruns if the study's `time_limit` exceeds its `seconds`.
TIMED_OUT = "timed out"
STATUS_SQL = f"replace(status, '{TIMED_OUT}', 'raised')"

_SCHEMA = f"""
BEGIN;
CREATE TABLE layout (json TEXT NOT NULL);
CREATE TABLE fingerprints (id INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
CREATE TABLE series (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, fingerprint INTEGER NOT NULL,
    UNIQUE (key, fingerprint));
CREATE TABLE trials (
    series INTEGER, replicate INTEGER, status TEXT NOT NULL, seconds REAL NOT NULL,
    catalogue_seconds REAL NOT NULL, record TEXT NOT NULL, example TEXT,
    PRIMARY KEY (series, replicate));
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_ROWS_PER_CHUNK = 5000


@dataclass(frozen=True, kw_only=True)
class TrialIndex:
    """The grid of the latest study, with each entry's series. Its field names are stored.

    With it, results can be read without the study's code or data.
    """

    study: dict[str, Any]  # the study's tables
    file: str | None  # the study file, relative to the campaign's directory
    text: str | None  # of that file, when it ran
    factors: dict[str, list[Any]]  # by dimension name in results.nc
    labels: list[str]
    series: list[list[int]]  # [cell][method]
    references: list[list[int]]  # [configuration][method]: full fits; empty without `drop`
    limits: list[int]  # [cell]: the number of replicates, which adaptive replication varies
    notes: list[str]  # from reading a real catalogue
    versions: dict[str, str]
    told_count: list[str] = field(default_factory=list)  # the methods with a fixed cluster count


class Journal:
    """An open journal, from `open_for_reading` or `open_for_writing`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def _query(self, query: str, *values: Any) -> list[Any]:
        # Fetch all rows, since an open cursor blocks the writes of a running campaign.
        return self._database.execute(query, values).fetchall()

    def read_index(self) -> TrialIndex:
        """Return the stored index."""
        if not (rows := self._query("SELECT json FROM layout")):
            raise InputError("The campaign has not started. Start it with `popstudy run`.")
        stored, names = json.loads(rows[0][0]), {item.name for item in fields(TrialIndex)}
        return TrialIndex(**{name: value for name, value in stored.items() if name in names})

    def write_index(self, index: TrialIndex) -> None:
        """Replace the stored index."""
        with self._database:
            self._database.execute("DELETE FROM layout")
            self._database.execute("INSERT INTO layout VALUES (?)", (json.dumps(asdict(index)),))

    def get_latest_fingerprints(self) -> dict[str, str]:
        """Return, for each key that has trials, the fingerprint of its newest series."""
        texts = dict(self._query("SELECT id, json FROM fingerprints"))
        rows = self._query(
            "SELECT key, fingerprint FROM series"
            " WHERE EXISTS (SELECT 1 FROM trials WHERE series = id) ORDER BY id"
        )
        return {key: texts[fingerprint] for key, fingerprint in rows}

    def list_series(self) -> set[tuple[str, str]]:
        """Return every registered (key, fingerprint)."""
        texts = dict(self._query("SELECT id, json FROM fingerprints"))
        return {(key, texts[f]) for key, f in self._query("SELECT key, fingerprint FROM series")}

    def register_series(self, requested: Iterable[tuple[str, str]]) -> list[int]:
        """Return the series ID of each (key, fingerprint), inserting those that are new."""
        with self._database:
            fingerprint_ids: dict[str, int] = {}
            series_ids = []
            for key, text in requested:
                if text not in fingerprint_ids:
                    fingerprint_ids[text] = self._insert("fingerprints", json=text)
                series_ids.append(
                    self._insert("series", key=key, fingerprint=fingerprint_ids[text])
                )
            return series_ids

    def _insert(self, table: str, **columns: Any) -> int:
        """Insert a row unless it exists, and return its ID."""
        names, markers = ", ".join(columns), ", ".join("?" * len(columns))
        values = columns.values()
        self._query(f"INSERT OR IGNORE INTO {table} ({names}) VALUES ({markers})", *values)
        return self._query(f"SELECT id FROM {table} WHERE ({names}) = ({markers})", *values)[0][0]

    def add(self, trials: Iterable[tuple[Any, ...]]) -> None:
        """Store rows of the table `trials` in one transaction."""
        with self._database:
            self._database.executemany("REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?)", trials)

    def read_trials(self, series: int, replicate_count: int, columns: str) -> Iterator[list[Any]]:
        """Yield, in chunks, the replicate and `columns` of a series' first trials."""
        query = (
            f"SELECT replicate, {columns} FROM trials"
            " WHERE series = ? AND replicate >= ? AND replicate < ? ORDER BY replicate"
        )
        for start in range(0, replicate_count, _ROWS_PER_CHUNK):
            stop = min(start + _ROWS_PER_CHUNK, replicate_count)
            if rows := self._query(query, series, start, stop):
                yield rows

    def count_trials(self) -> int:
        """Count all stored fits, of any study settings or code."""
        return self._query("SELECT count(*) FROM trials")[0][0]

    def get_ok_record(self, series: int, replicate: int) -> str | None:
        """Return a trial's record if it has run with status "ok"."""
        query = "SELECT record FROM trials WHERE (series, replicate, status) = (?, ?, 'ok')"
        rows = self._query(query, series, replicate)
        return rows[0][0] if rows else None

    def sum_by_status(
        self, series: int, replicate_count: int
    ) -> list[tuple[str, int, float, float]]:
        """Return each status with its trial count, fitting CPU time and simulation CPU time."""
        query = (
            f"SELECT {STATUS_SQL}, count(*), sum(seconds), sum(catalogue_seconds) FROM trials"
            " WHERE series = ? AND replicate < ? GROUP BY 1"
        )
        return self._query(query, series, replicate_count)


@contextmanager
def open_for_reading(directory: Path) -> Iterator[Journal]:
    """Open a campaign's journal, even while it runs."""
    if not (directory / JOURNAL_FILE).is_file():
        raise InputError(f"{directory} contains no campaign. Name the --out of `popstudy run`.")
    with _open_database(directory, create=False) as journal:
        yield journal


@contextmanager
def open_for_writing(directory: Path) -> Iterator[Journal]:
    """Open or create a campaign's journal, with an exclusive lock."""
    prepare_output_directory(directory, JOURNAL_FILE)
    with translate_write_errors(directory):
        try:
            lock = _create_lock(directory).acquire()
        except Timeout:
            raise InputError(
                f"Another run is using {directory}. Wait for it, or choose another --out."
            ) from None
    with lock, _open_database(directory, create=True) as journal:
        yield journal


@contextmanager
def open_temporary_copy(directory: Path | None) -> Iterator[Journal]:
    """Open a temporary copy of the directory's journal, or an empty one if there is none."""
    with closing(sqlite3.connect("")) as copy:  # a temporary file that SQLite deletes
        if directory is not None and (directory / JOURNAL_FILE).is_file():
            with open_for_reading(directory) as journal:
                journal._database.backup(copy)
        else:
            copy.executescript(_SCHEMA)
        yield Journal(copy)


def is_running(directory: Path) -> bool:
    """Return whether a run holds the directory's lock."""
    try:
        with _create_lock(directory).acquire(timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only directory
        return False


def _suggest_remedy(error_name: str) -> str:
    if "LOCK" in error_name or "BUSY" in error_name:
        return NO_LOCKS_REMEDY
    if "READONLY" in error_name or "CANTOPEN" in error_name:
        return "Fix the permissions, then repeat the command."
    return FULL_DISK_REMEDY


def _create_lock(directory: Path) -> FileLock:
    # The timeout covers the moment for which `is_running` holds the lock.
    return FileLock(directory / ".journal.lock", timeout=0.5)


@contextmanager
def _open_database(directory: Path, *, create: bool) -> Iterator[Journal]:
    path = directory / JOURNAL_FILE
    try:
        # Keep SQLite's default rollback journal, since WAL fails on shared file systems.
        with closing(sqlite3.connect(path, timeout=300)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if create and not database.execute("SELECT 1 FROM sqlite_master").fetchall():
                database.executescript(_SCHEMA)
            elif version > FORMAT_VERSION:
                raise InputError(f"{path} has format {version}. Upgrade popstudy to open it.")
            elif version == 0:
                raise InputError(f"{path} is not a popstudy journal. Choose another directory.")
            yield Journal(database)
    except sqlite3.OperationalError as error:
        remedy = _suggest_remedy(error.sqlite_errorname)
        raise InputError(
            f"Cannot use {path}: {error}. Stored trials are intact. {remedy}"
        ) from error
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} is corrupt ({error}). Restore it, or use a new --out.") from error
