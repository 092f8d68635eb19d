"""Digests of code and data that are stable across processes.

A fingerprint maps each dependency of a trial (a file, a library, a catalogue) to its digest, so
that an error message can name the one that changed.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator
from functools import cache, partial
from importlib import metadata
from importlib.machinery import all_suffixes
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from popstudy.studies.plugins.imports import PACKAGE_DIRECTORY, find_import_closure, is_installed

Fingerprint = dict[str, str]


def compute_file_fingerprint(root: Path, entry: Path) -> Fingerprint:
    """Hash `entry`, the files that it imports, their data tables and their library versions."""
    closure = find_import_closure(root, entry)
    digests = {
        path.relative_to(root).as_posix(): _hash_bytes(code.encode())
        for path, code in closure.files.items()
    }
    for directory in {p.parent for p in closure.files if p.is_relative_to(PACKAGE_DIRECTORY)}:
        digests |= {path.name: _hash_bytes(path.read_bytes()) for path in directory.glob("*.npz")}
    versions = {name: _get_version(name) for name in closure.libraries}
    return digests | {name: version for name, version in versions.items() if version}


# Cached, because a process keeps running the installed code that it first imported.
_compute_installed_fingerprint = cache(compute_file_fingerprint)


def compute_module_fingerprint(module: ModuleType) -> Fingerprint:
    """Compute the fingerprint of an imported module's file."""
    file = Path(str(module.__file__))
    import_root = file.parents[module.__name__.count(".") + hasattr(module, "__path__")]
    compute = _compute_installed_fingerprint if is_installed(file) else compute_file_fingerprint
    return compute(import_root, file)


def find_changed_parts(first: Fingerprint, second: Fingerprint) -> list[str]:
    """Return the names of the dependencies whose digests differ."""
    return sorted({part for part, _ in first.items() ^ second.items()})


class ObjectDigest:
    """A hash of an object. For a function it covers the bytecode and all referenced values.

    A pickle is unsuitable, since it changes with the notebook cell number and the line number.
    """

    def __init__(self, target: Any) -> None:
        import joblib

        self.modules: set[ModuleType] = set()  # referenced user modules, which workers may lack
        self._visited: dict[int, Any] = {}
        self.digest: str = joblib.hash(self._normalise(target))

    def _normalise(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._normalise(item) for item in value]
        if isinstance(value, dict):
            return {repr(key): self._normalise(item) for key, item in value.items()}
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        if isinstance(value, CodeType):
            return [value.co_names, value.co_exceptiontable, self._normalise(_decode(value))]
        if isinstance(value, partial):
            return self._normalise([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self._normalise([value.__func__, value.__self__])
        if isinstance(value, property):
            return self._normalise(value.fget)
        if isinstance(value, ModuleType):
            is_user_code = self._track_user_module(value)
            return (
                compute_module_fingerprint(value) if is_user_code else _get_version(value.__name__)
            )
        if isinstance(value, FunctionType | type):
            return self._normalise_definition(value)
        if callable(value) and hasattr(value, "__wrapped__"):  # numba, caches, static methods
            return self._normalise(value.__wrapped__)
        if hasattr(value, "get_params"):
            return self._normalise([type(value), value.get_params(deep=False)])
        if hasattr(value, "__dataclass_fields__"):
            fields = {name: getattr(value, name) for name in value.__dataclass_fields__}
            return self._normalise([type(value), fields])
        module = sys.modules.get(type(value).__module__)
        if self._track_user_module(module) and hasattr(value, "__dict__"):
            return self._normalise([type(value), vars(value)])
        return value

    def _normalise_definition(self, definition: FunctionType | type) -> Any:
        if id(definition) in self._visited:
            return definition.__qualname__
        self._visited[id(definition)] = definition
        name = definition.__module__
        module = sys.modules.get(name)
        if not self._track_user_module(module):
            is_builtin = name.startswith("popstudy.")
            code = (
                compute_module_fingerprint(module) if module and is_builtin else _get_version(name)
            )
            return [definition.__qualname__, code, self._normalise(_get_closure(definition))]
        if isinstance(definition, type):
            members = {k: v for k, v in vars(definition).items() if callable(v) or k[0] != "_"}
            return self._normalise([definition.__bases__, members])
        scope, bytecode = definition.__globals__, definition.__code__
        referenced = {name: scope[name] for name in _iterate_names(bytecode) if name in scope}
        defaults = [definition.__defaults__, definition.__kwdefaults__]
        return self._normalise([bytecode, defaults, _get_closure(definition), referenced])

    def _track_user_module(self, module: ModuleType | None) -> bool:
        """Return whether `module` is user code, and add it to `modules` if it is importable."""
        if module is None or module.__name__ == "__main__":
            return True
        file = getattr(module, "__file__", None)
        if file is None or not file.endswith(".py") or is_installed(Path(file)):
            return False
        self.modules.add(module)
        return True


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _get_closure(definition: FunctionType | type) -> list[Any]:
    cells = definition.__closure__ if isinstance(definition, FunctionType) else None
    return [cell.cell_contents for cell in cells or ()]


def _decode(code: CodeType) -> list[tuple[int, Any]]:
    """Return the instructions with constants by value, since a docstring shifts their indices."""
    return [
        (step.opcode, code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.arg)
        for step in dis.get_instructions(code)
    ]


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


@cache
def _get_version(module: str) -> str | None:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return None
    for distribution in metadata.distributions(name=package):  # the names usually match
        if f"\n{package}/__init__.py," in (distribution.read_text("RECORD") or ""):
            return distribution.version
    providers = {d.name for d in metadata.distributions() if _contains_package(d, package)}
    return ", ".join(map(metadata.version, sorted(providers))) or None


def _contains_package(distribution: metadata.Distribution, package: str) -> bool:
    """Replace `metadata.packages_distributions`, which adds most of a second to every process."""
    if declared := (distribution.read_text("top_level.txt") or "").split():
        return package in declared
    record = f"\n{distribution.read_text('RECORD') or ''}"
    return any(f"\n{package}{suffix}" in record for suffix in ("/", *all_suffixes()))
