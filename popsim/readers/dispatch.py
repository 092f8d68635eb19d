"""Detect each file's format, and build one catalogue from the files."""

import os
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers import atnf, batse, known_tables, stored
from popstudy.popsim.readers.format import Format, ReaderInput
from popstudy.popsim.readers.gw import formats as gw
from popstudy.popsim.readers.options import ReadOptions
from popstudy.popsim.tables.files import check_limit, get_suffix, translate_read_errors
from popstudy.popsim.tables.read import SUFFIXES

# The first format to recognise an input reads it. Those that need not parse a table come first.
FORMATS = (
    stored.FORMAT,
    gw.INJECTION_SET,
    gw.PRIOR_SAMPLES,
    gw.POSTERIORS,
    gw.EVENT_LIST,
    atnf.FORMAT,
    atnf.SIMULATED_PULSARS,
    batse.FORMAT,
    known_tables.XRAY_BINARIES,
    known_tables.BINARY_MASSES,
    known_tables.GENERIC_TABLE,
)
_IGNORED_PREFIXES = (".", "~", "readme", "license", "md5")


def read_data(data: Any, options: ReadOptions) -> Catalogue:
    """Read the catalogue in files, directories or an in-memory table."""
    if isinstance(data, Catalogue):
        return _build_catalogue({stored.FORMAT: {"the catalogue": data}}, options, set())
    items = data if isinstance(data, list | tuple) else [data]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        format_, content = _read_input(data, options, has_siblings=False)
        return _build_catalogue({format_: {"the table": content}}, options, set())
    paths = [Path(item).expanduser() for item in items]
    files = {file.resolve(): file for path in paths for file in _list_files(path)}.values()
    check_limit("files", len(files))
    contents: dict[Format, dict[str, Any]] = defaultdict(dict)
    for file in files:
        with translate_read_errors(file):
            format_, content = _read_input(file, options, has_siblings=len(files) > 1)
        contents[format_][str(file)] = content
    return _build_catalogue(contents, options, set(map(str, paths)))


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in path.iterdir() if file.is_file() and get_suffix(file) in SUFFIXES]
    files = [file for file in files if not file.name.lower().startswith(_IGNORED_PREFIXES)]
    if not files:
        raise InputError(f"{path}: The directory has no file ending in {', '.join(SUFFIXES)}.")
    return sorted(files)


def _read_input(data: Any, options: ReadOptions, *, has_siblings: bool) -> tuple[Format, Any]:
    with ExitStack() as stack:
        source = ReaderInput(data, options, FORMATS, stack, has_siblings)
        results = ((format_, format_.read(source)) for format_ in FORMATS)
        return next(result for result in results if result[1] is not None)


def _build_catalogue(
    contents: dict[Format, dict[str, Any]], options: ReadOptions, explicit_paths: set[str]
) -> Catalogue:
    main, *secondary = sorted(contents, key=lambda key: (key.is_auxiliary, FORMATS.index(key)))
    notes = []
    for format_ in secondary:
        for name in contents[format_]:
            # A release directory has other tables too, but an explicit path is never skipped.
            is_skippable = main.allows_mixed_directory and name not in explicit_paths
            if not (format_.is_auxiliary or is_skippable):
                raise InputError(
                    f"{next(iter(contents[main]))} is {main.description}, but {name} is "
                    f"{format_.description}. Pass files of one format."
                )
            if Path(name) != options.injections:
                notes.append(f"Skipped {name}, which is {format_.description}.")
    if not main.is_auxiliary:
        _reject_inapplicable_options(main, options)
    catalogue = main.build(contents[main], options)
    return replace(catalogue, notes=(*notes, *catalogue.notes)) if notes else catalogue


def _reject_inapplicable_options(format_: Format, options: ReadOptions) -> None:
    """Reject the options of other formats, except those with a default other than None."""
    for name, field in ReadOptions.model_fields.items():
        if field.default is None and not format_.supports(name):
            accepting = [candidate.description for candidate in FORMATS if candidate.supports(name)]
            hint = f", only to {' or '.join(accepting)}" if len(accepting) <= 2 else ""
            options.reject(name, description=format_.description + hint)
