"""Find a module's transitive imports by static analysis."""

import ast
import site
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[2]
_LIBRARY_PATHS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_INSTALLED_DIRECTORIES = (PACKAGE_DIRECTORY, *map(Path, _LIBRARY_PATHS))
_NODES_WITH_DOCSTRINGS = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def is_installed(path: Path) -> bool:
    """Return whether the file belongs to an installed package, which workers also have."""
    return any(map(path.is_relative_to, _INSTALLED_DIRECTORIES))


@dataclass(frozen=True, kw_only=True)
class ImportClosure:
    """The code that importing one file may execute."""

    files: dict[Path, str]  # each file's code, without comments, docstrings or formatting
    libraries: set[str]  # the other top-level packages that they import


def find_import_closure(root: Path, entry: Path) -> ImportClosure:
    """Find `entry` and every file under `root` that it imports, directly or indirectly."""
    # For an installed file, the sibling directories under `root` are other libraries.
    installed_package = entry.relative_to(root).parts[0] if is_installed(entry) else None
    files: dict[Path, str] = {}
    libraries: set[str] = set()
    pending = [entry]
    while pending:
        path = pending.pop()
        if path in files:
            continue
        files[path], names = _parse_imports(path.read_bytes(), path.relative_to(root).parts[:-1])
        for name in names:
            imported = (
                [*_resolve_import(root, name)] if installed_package in (None, name[0]) else []
            )
            pending += imported
            if not imported:
                libraries.add(name[0])
    return ImportClosure(files=files, libraries=libraries)


@lru_cache(maxsize=512)
def _parse_imports(source: bytes, package: tuple[str, ...]) -> tuple[str, list[tuple[str, ...]]]:
    """Return the normalised code, and the parts of each dotted name that it imports."""
    tree = ast.parse(source)
    names: list[tuple[str, ...]] = []
    for node in ast.walk(tree):
        if isinstance(node, _NODES_WITH_DOCSTRINGS) and ast.get_docstring(node, False) is not None:
            del node.body[0]
        if isinstance(node, ast.Import):
            names += [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = (*base, *(node.module.split(".") if node.module else ()))
            names += [(*module, alias.name) for alias in node.names]
    return ast.unparse(tree), names


def _resolve_import(root: Path, name: tuple[str, ...]) -> Iterator[Path]:
    """Yield the files that importing a dotted name executes."""
    # Skip popstudy/__init__.py, which only re-exports names lazily.
    for depth in range(2 if name[0] == "popstudy" else 1, len(name) + 1):
        stem = root.joinpath(*name[:depth])
        yield from filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py")))
