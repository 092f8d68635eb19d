"""Open HDF5, netCDF, npz and JSON files as nested mappings, and find the tables in them."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from popstudy.popsim.tables import files
from popstudy.popsim.tables.files import check_limit, get_suffix, open_bytes, read_head
from popstudy.popsim.tables.pandas_store import is_pandas_frame, open_pandas_frame
from popstudy.popsim.tables.table_choice import LazyTable, to_native_array

Container = Mapping[str, Any]
NodePath = tuple[str, ...]
_MAX_DEPTH = 4


def is_container(path: Path) -> bool:
    """Return whether `open_container` supports this file."""
    head = read_head(path)
    if get_suffix(path) in (".json", ".jsonl"):
        return head.lstrip().startswith(("{", "["))
    is_npz = head.startswith("PK") and get_suffix(path) == ".npz"
    return is_npz or head.startswith(("CDF\x01", "CDF\x02", "\ufffdHDF")) or h5py.is_hdf5(path)


@contextmanager
def open_container(path: Path) -> Iterator[Container]:
    """Open the file as nested mappings, without loading any pickle."""
    head = read_head(path)
    if get_suffix(path) in (".json", ".jsonl"):
        kind, open_file = "JSON", _open_json
    elif head.startswith("PK"):
        kind, open_file = "npz", _open_npz
    elif head.startswith("CDF") or get_suffix(path) in (".nc", ".nc4"):
        kind, open_file = "netCDF", _open_netcdf
    else:
        kind, open_file = "HDF5", _open_hdf5
    with ExitStack() as stack:
        with files.translate_format_errors(kind):
            container = open_file(path, stack)
        yield container


def iter_tables(node: Any, path: NodePath = (), skip: Collection[str] = ()) -> Iterator[LazyTable]:
    """Yield every table at or below `node`, except in groups whose names are in `skip`."""
    if hasattr(node, "data_vars"):
        yield from _iter_netcdf_tables(node, path)
    elif fields := getattr(getattr(node, "dtype", None), "names", None):
        scalars = tuple(name for name in fields if not node.dtype[name].shape)
        is_lazy = hasattr(node, "fields")  # h5py then reads only the requested fields
        yield LazyTable(path, scalars, node.size, lambda n: node.fields(n)[()] if is_lazy else node)
    elif isinstance(node, list) and node and all(isinstance(row, dict) for row in node):
        yield _parse_records(node, path)
    elif is_pandas_frame(node):
        yield open_pandas_frame(node, path)
    elif isinstance(node, Mapping) and len(path) < _MAX_DEPTH:
        children = {name: node[name] for name in node if _should_visit(node, name, skip)}
        if table := _parse_named_matrix(children, path) or _parse_keyed_rows(node, path):
            yield table
            return
        if lengths := {name: len(child) for name, child in children.items() if _is_column(child)}:
            row_count = Counter(lengths.values()).most_common(1)[0][0]
            names = tuple(name for name in lengths if lengths[name] == row_count)
            yield LazyTable(path, names, row_count, lambda _: children)
        for name, child in children.items():
            yield from iter_tables(child, (*path, name), skip)


def get_value(node: Any, *path: str) -> Any:
    """Return the member or attribute at `path`, or None. Scalars become Python values."""
    for name in path:
        if not isinstance(node, Mapping):
            return None
        node = node[name] if name in node else getattr(node, "attrs", {}).get(name)
    if isinstance(node, h5py.Group) and len(node) == 0 and len(node.attrs) == 1:
        node = next(iter(node.attrs.values()))
    if isinstance(node, h5py.Dataset | np.ndarray | np.generic) and node.size == 1:
        node = np.asarray(node).item()
    return node.decode() if isinstance(node, bytes) else node


def _open_json(path: Path, stack: ExitStack) -> Container:
    text = files.read_text(path)
    try:
        root = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        root = [json.loads(line) for line in text.split("\n") if line.strip()]  # JSON Lines
    return root if isinstance(root, dict) else {"rows": root}


def _open_npz(path: Path, stack: ExitStack) -> Container:
    stream = stack.enter_context(open_bytes(path))
    archive = stack.enter_context(np.lib.npyio.NpzFile(stream, allow_pickle=False))
    arrays = {}
    for name in archive:
        try:
            arrays[name] = archive[name]
        except ValueError as error:
            if "allow_pickle" not in str(error):  # skip pickled arrays, which could execute code
                raise
    return arrays


def _open_netcdf(path: Path, stack: ExitStack) -> Container:
    import xarray as xr

    stream = stack.enter_context(open_bytes(path))  # reading from a stream takes no HDF5 lock
    if read_head(path).startswith("CDF"):
        dataset = xr.open_dataset(stream, engine="scipy", decode_times=False, mmap=False)
        return {".": stack.enter_context(dataset)}
    root = xr.open_datatree(stream, engine="h5netcdf", decode_times=False, phony_dims="sort")
    return {name: node.to_dataset() for name, node in stack.enter_context(root).subtree_with_keys}


def _open_hdf5(path: Path, stack: ExitStack) -> Container:
    try:
        file = h5py.File(path, "r")
    except OSError:  # the file is locked or gzipped, or the file system has no locks
        file = h5py.File(stack.enter_context(open_bytes(path)), "r")
    return stack.enter_context(file)


def _should_visit(node: Container, name: str, skip: Collection[str]) -> bool:
    if isinstance(node, h5py.Group) and not isinstance(node.get(name, getlink=True), h5py.HardLink):
        return False
    is_metadata = name.endswith("__table_column_meta__")  # astropy's units and formats
    return not is_metadata and (name not in skip or _is_column(node[name]))


def _is_column(node: Any) -> bool:
    if isinstance(node, list):
        return bool(node) and not isinstance(node[0], list | dict)
    return getattr(node, "ndim", 0) == 1 and node.dtype.names is None


def _parse_records(rows: list[dict[str, Any]], path: NodePath) -> LazyTable:
    check_limit("rows", len(rows))
    names = dict.fromkeys(name for row in rows for name in row)
    check_limit("table columns", len(names))
    nested = {name for row in rows for name, cell in row.items() if isinstance(cell, list | dict)}
    frame = pd.DataFrame(rows, columns=[name for name in names if name not in nested])
    return LazyTable.from_frame(frame, path)


def _parse_keyed_rows(node: Container, path: NodePath) -> LazyTable | None:
    """Parse JSON of the form {row: {column: cell}}, or pandas' {column: {row: cell}}."""
    entries = list(node.values()) if isinstance(node, dict) else []
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        return None
    common_keys = set.intersection(*map(set, entries))
    if not any(isinstance(entries[0][name], str | int | float) for name in common_keys):
        return None
    if any(isinstance(cell, dict) for cell in entries[0].values()) and len(common_keys) < 5:
        return None  # these are nested groups with a few keys in common
    if all(name.isdecimal() for name in common_keys):
        return LazyTable.from_frame(pd.DataFrame(node), path)
    return _parse_records([{**entry, "key": name} | entry for name, entry in node.items()], path)


def _parse_named_matrix(children: Container, path: NodePath) -> LazyTable | None:
    """Parse a matrix beside a list of column names, as archives' query services return."""
    rows: Any = next((children[name] for name in ("data", "samples") if name in children), ())
    is_nested_list = isinstance(rows, list) and bool(rows) and isinstance(rows[0], list)
    if not is_nested_list and getattr(rows, "ndim", 0) != 2:
        return None
    for key in ("columns", "metadata", "fields", "info", "names", "parameter_names"):
        fields = children.get(key, ())
        if (isinstance(fields, list) or _is_column(fields)) and len(fields) == len(rows[0]):
            check_limit("posterior samples", len(rows))
            names = [field.get("name") if isinstance(field, dict) else field for field in fields]
            cells = rows if is_nested_list else np.asarray(rows)
            frame = pd.DataFrame(cells, columns=to_native_array(names).astype(str))
            return LazyTable.from_frame(frame, path)
    return None


def _iter_netcdf_tables(dataset: Any, path: NodePath) -> Iterator[LazyTable]:
    """Yield one table per (parameter, row) variable, or else one with a column per variable."""
    variables = list(dataset.data_vars.values())
    if axis := next((name for name in ("param", "parameter") if name in dataset.coords), None):
        names = to_native_array(dataset[axis])
        for variable in variables:
            if variable.ndim == 2 and axis in variable.dims:
                frame = pd.DataFrame(variable.transpose(..., axis), columns=names)
                yield LazyTable.from_frame(frame, (str(variable.name),), is_slice=True)
    elif variables and (dims := set(max(variables, key=lambda variable: variable.size).dims)):
        subset = dataset[[variable.name for variable in variables if set(variable.dims) <= dims]]
        check_limit("posterior samples", int(np.prod(list(subset.sizes.values()))))
        yield LazyTable.from_frame(subset.to_dataframe().reset_index(), tuple(set(path) - {"."}))
