"""Files that are sent with a plug-in, so that workers need no shared file system."""

import atexit
import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from popstudy.popsim.exceptions import InputError

MAX_BYTES = 1_000_000_000


@dataclass(frozen=True, kw_only=True, eq=False)
class FileBundle:
    """A snapshot of some files under one directory."""

    root: Path
    contents: Mapping[str, bytes]

    @classmethod
    def read(cls, root: Path, paths: Iterable[Path]) -> FileBundle:
        """Read `paths`, which lie under `root`, up to a total of `MAX_BYTES`."""
        paths = sorted(paths)
        if (size := sum(path.stat().st_size for path in paths)) > MAX_BYTES:
            raise InputError(
                f"The files to send to workers from {root} total {size / 1e9:.2f} GB, and the "
                f"limit is {MAX_BYTES / 1e9:g} GB. Keep only the rows and columns that are needed."
            )
        contents = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        return cls(root=root, contents=contents)

    @classmethod
    def from_path(cls, path: Path) -> FileBundle:
        """Read one file, or every file in a directory."""
        paths = list(filter(Path.is_file, path.rglob("*") if path.is_dir() else [path]))
        if not paths:
            raise InputError(f"There is no file at {path}. Paths are relative to the study file.")
        return cls.read(path.parent, paths)

    @cached_property
    def digest(self) -> str:
        """A hash of the names and contents."""
        digest = hashlib.sha256()
        for name, content in self.contents.items():
            digest.update(name.encode() + hashlib.sha256(content).digest())
        return digest.hexdigest()

    @cached_property
    def directory(self) -> Path:
        """A local directory with these contents: `root` if it matches, or a temporary copy."""
        if all(_has_content(self.root / name, content) for name, content in self.contents.items()):
            return self.root
        copy = Path(tempfile.mkdtemp(prefix="popstudy-"))
        atexit.register(shutil.rmtree, copy, ignore_errors=True)
        for name, content in self.contents.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(content)
        return copy

    @property
    def path(self) -> Path:
        """The local equivalent of the argument of `from_path`."""
        return self.directory / next(iter(self.contents)).partition("/")[0]

    def __getstate__(self) -> dict[str, Any]:
        return {"root": self.root, "contents": self.contents}  # `directory` is machine-specific


def _has_content(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False
