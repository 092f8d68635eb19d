"""Atomic file writes: a failed write leaves the previous contents intact."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from popstudy.popsim.exceptions import translate_write_errors

if TYPE_CHECKING:
    import xarray as xr


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    with translate_write_errors(path):
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_netcdf(data: xr.Dataset | xr.DataTree, path: Path, **options: Any) -> None:
    """Write a netCDF-4 file atomically. `options` are passed to xarray's `to_netcdf`."""
    # Serialise in memory, because HDF5 crashes the process when one of its writes fails.
    contents = data.to_netcdf(engine="h5netcdf", **options)
    with replace_atomically(path) as temporary:
        temporary.write_bytes(contents)
