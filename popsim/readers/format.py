"""The interface of a catalogue format, and the lazily opened input that it examines."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.readers.options import CommonOptions, ObjectOptions, ReadOptions
from popstudy.popsim.tables.containers import Container, is_container, iter_tables, open_container
from popstudy.popsim.tables.expressions import split_assignment
from popstudy.popsim.tables.options import OptionGroup, TableOptions
from popstudy.popsim.tables.read import find_tables, load_table, read_table
from popstudy.popsim.tables.table_choice import LazyTable


@dataclass(frozen=True, kw_only=True, eq=False)
class Format:
    """One kind of catalogue."""

    description: str  # completes "The file is ..."
    read: Callable[[ReaderInput], Any]  # returns one input's content, or None if not this format
    build: Callable[[dict[str, Any], ReadOptions], Catalogue]  # takes the contents by input name
    option_groups: tuple[type[OptionGroup], ...] = (TableOptions, ObjectOptions)
    parse: Callable[[Path], pd.DataFrame | None] | None = None  # for a custom file layout
    preferred_tables: tuple[str, ...] = ()  # in a file with several tables
    is_auxiliary: bool = False  # accompanies a catalogue's files, and is skipped
    allows_mixed_directory: bool = False  # is published alongside tables of other formats

    def supports(self, option: str) -> bool:
        """Return whether `option` applies to this format."""
        groups: tuple[type[OptionGroup], ...] = (CommonOptions, *self.option_groups)
        return any(option in group.model_fields for group in groups)


@dataclass(frozen=True, eq=False)
class ReaderInput:
    """One file or in-memory table, parsed on first use and shared among the formats."""

    data: Any
    options: ReadOptions
    formats: Sequence[Format]
    exit_stack: ExitStack
    has_siblings: bool = False  # whether other files are being read with it

    @property
    def path(self) -> Path | None:
        """The file, or None for in-memory data."""
        return self.data if isinstance(self.data, Path) else None

    @cached_property
    def container(self) -> Container | None:
        """The content of an HDF5, netCDF, npz or JSON file."""
        if self.path is None or not is_container(self.path):
            return None
        return self.exit_stack.enter_context(open_container(self.path))

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table that the options select, by name or by the columns that they use."""
        options = self.options
        if self.path is None:
            return read_table(self.data, options)
        required = [split_assignment(column)[1] for column in options.columns or ()]
        required += filter(None, (options.where, options.weights))
        preferred = [name for format_ in self.formats for name in format_.preferred_tables]
        return load_table(self._find_tables(self.path), options, [required], preferred)

    def _find_tables(self, path: Path) -> list[LazyTable]:
        if self.container is not None:
            return list(iter_tables(self.container))
        for format_ in self.formats:
            if format_.parse and (frame := format_.parse(path)) is not None:
                return [LazyTable.from_frame(frame)]
        return find_tables(path, self.options)
