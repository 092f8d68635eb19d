"""Locate a function and serialise it for workers.

A worker imports `InstalledCode` by name, receives `UserCode` with its files, and receives
`LiveCode`, such as a notebook's function, by value.
"""

import importlib
import pickle
import sys
import traceback
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.studies.plugins import fingerprint
from popstudy.studies.plugins.files import FileBundle
from popstudy.studies.plugins.fingerprint import Fingerprint, ObjectDigest
from popstudy.studies.plugins.gc_freeze import restore_exit_collection
from popstudy.studies.plugins.imports import find_import_closure, is_installed


@dataclass(frozen=True, kw_only=True)
class InstalledCode:
    """A function that every worker can import."""

    module: str
    attribute: str

    def load(self) -> Any:
        """Import the function."""
        if not self._is_builtin:
            restore_exit_collection()
        return _get_function(importlib.import_module(self.module), self.attribute, self.module)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """The digest of popstudy's source text, or of another package's version."""
        if self._is_builtin:
            return fingerprint.compute_module_fingerprint(importlib.import_module(self.module))
        return {self.module: ObjectDigest(self.load()).digest}

    @property
    def _is_builtin(self) -> bool:
        return self.module.startswith("popstudy.")

    def verify(self) -> None:
        """Raise, on a worker, if the local code differs from the driver's."""
        local_fingerprint = replace(self).fingerprint  # a copy has no cached value
        if parts := fingerprint.find_changed_parts(self.fingerprint, local_fingerprint):
            raise InputError(
                f"A worker's {', '.join(parts)} differs from the driver's. Install the same "
                "versions on every machine, and do not change them during a run."
            )


@dataclass(frozen=True, kw_only=True)
class UserCode:
    """A function in a user's file, with that file and those that it imports."""

    files: FileBundle
    entry: str
    attribute: str
    fingerprint: Fingerprint

    def load(self) -> Any:
        """Execute the file, once in each process, and return the function."""
        # Use a unique module name, since the file's may equal that of an imported module. The name
        # includes the path, since copies of one file may read different data files beside them.
        path_hash = zlib.crc32(bytes(self.files.root / self.entry))
        name = f"_popstudy_{Path(self.entry).stem}_{self.files.digest[:16]}_{path_hash:x}"
        if name not in sys.modules:
            self._execute_module(name)
        return _get_function(sys.modules[name], self.attribute, self.entry)

    def _execute_module(self, name: str) -> None:
        restore_exit_collection()
        directory = self.files.directory
        sys.path.insert(0, str(directory))
        importlib.invalidate_caches()
        for file in self.files.contents:  # evict stale versions of the modules that it imports
            module_name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            loaded_file = getattr(sys.modules.get(module_name), "__file__", None)
            if loaded_file and not is_installed(Path(loaded_file)):
                del sys.modules[module_name]
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(directory / self.entry)
        module.__package__ = ".".join(Path(self.entry).parts[:-1])
        try:
            exec(compile(self.files.contents[self.entry], module.__file__, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            frame = traceback.extract_tb(error.__traceback__)[1]
            raise InputError(
                f"Importing {self.entry} failed at line {frame.lineno}: {error!r}"
            ) from error


@dataclass(frozen=True, kw_only=True, eq=False)
class LiveCode:
    """A callable or estimator in the driver's memory, which is pickled by value."""

    target: Any

    def load(self) -> Any:
        """Return the object."""
        restore_exit_collection()
        return self.target

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """The digest of its code and of everything that the code references."""
        return {get_callable_name(self.target): ObjectDigest(self.target).digest}

    def __reduce__(self) -> tuple[Callable[[bytes], LiveCode], tuple[bytes]]:
        import cloudpickle

        registered = cloudpickle.list_registry_pickle_by_value()
        modules = [m for m in ObjectDigest(self.target).modules if m.__name__ not in registered]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return _deserialise_live_code, (cloudpickle.dumps(self.target),)
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


Code = InstalledCode | UserCode | LiveCode


def find_code(reference: str, directory: Path) -> Code:
    """Resolve `file.py:function` or `module:function`, searching `directory` first."""
    location, _, attribute = reference.rpartition(":")
    if location.endswith(".py"):
        entry = (directory / location).absolute()
        if not entry.is_file():
            raise InputError(f"{entry} does not exist. Paths are relative to the study file.")
        return _read_user_code(entry.parent, entry, attribute)
    package = location.split(".")[0]
    for root in map(Path.absolute, (directory, *map(Path, sys.path))):
        stem = root.joinpath(*location.split("."))
        for entry in (stem / "__init__.py", stem.parent / f"{stem.name}.py"):
            if entry.is_file() and not is_installed(entry):
                return _read_user_code(root, entry, attribute)
        if root != directory.absolute() and PathFinder.find_spec(package, [str(root)]):
            break
    try:
        importlib.import_module(location)
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot import {location!r} ({error}). Install it, or name a file as file.py:function."
        ) from None
    return InstalledCode(module=location, attribute=attribute)


def get_callable_name(target: Any) -> str:
    """Return the display name of a function, a partial or a clusterer."""
    target = getattr(target, "func", target)
    return getattr(target, "__name__", type(target).__name__)


def _read_user_code(root: Path, entry: Path, attribute: str) -> UserCode:
    try:
        paths = find_import_closure(root, entry).files
    except SyntaxError as error:
        raise InputError(
            f"{entry.name}, or a file that it imports, has a syntax error at line {error.lineno}: "
            f"{error.msg}."
        ) from None
    return UserCode(
        files=FileBundle.read(root, paths),
        entry=entry.relative_to(root).as_posix(),
        attribute=attribute,
        fingerprint=fingerprint.compute_file_fingerprint(root, entry),
    )


def _get_function(module: ModuleType, name: str, location: str) -> Any:
    if not callable(getattr(module, name, None)):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise make_unknown_name_error(f"function in {location}:", name, public)
    return getattr(module, name)


def _deserialise_live_code(pickled: bytes) -> LiveCode:
    return LiveCode(target=pickle.loads(pickled))
