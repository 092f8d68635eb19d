"""Read DataFrames from pandas' HDF5 stores without unpickling, which `read_hdf` would do.

pandas stores the columns of each dtype in one block, beside a list of their names. In the `table`
format that list is a pickle, so its strings are extracted from the opcodes.
"""

import pickletools
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.table_choice import LazyTable, to_native_array

_NAME_OPCODES = ("UNICODE", "STRING", "INT", "BININT", "BINUNICODE", "SHORT_BINUNICODE")


class _ColumnLocation(NamedTuple):
    dataset: h5py.Dataset
    field: str | None
    position: int

    def extract(self, arrays: dict[h5py.Dataset, NDArray[Any]]) -> NDArray[Any]:
        block = arrays[self.dataset] if self.field is None else arrays[self.dataset][self.field]
        return block.reshape(len(block), -1)[:, self.position]


def is_pandas_frame(node: Any) -> bool:
    """Return whether `node` is an HDF5 group that pandas wrote from a DataFrame."""
    is_group = isinstance(node, h5py.Group)
    return is_group and node.attrs.get("pandas_type") in (b"frame", b"frame_table")


def open_pandas_frame(group: h5py.Group, path: tuple[str, ...]) -> LazyTable:
    """Return the frame's columns, except categoricals and Python objects, which are pickled."""
    columns = _locate_in_table(group["table"]) if "table" in group else _locate_in_blocks(group)

    def fetch(names: list[str]) -> dict[str, Any]:
        datasets = {columns[name].dataset for name in names}
        arrays = {dataset: _read_unconverted(dataset) for dataset in datasets}
        return {name: columns[name].extract(arrays) for name in names}

    row_count = max((len(column.dataset) for column in columns.values()), default=0)
    return LazyTable(path, tuple(columns), row_count, fetch)


def _locate_in_table(table: h5py.Dataset) -> dict[str, _ColumnLocation]:
    columns: dict[str, _ColumnLocation] = {}
    for field in table.dtype.names[1:]:  # the first field is the index
        if b"category" in bytes(table.attrs.get(f"{field}_meta", b"")):
            continue
        names = [field]
        if field.startswith("values_block_"):
            opcodes = pickletools.genops(bytes(table.attrs[f"{field}_kind"]))
            names = [str(value) for opcode, value, _ in opcodes if opcode.name in _NAME_OPCODES]
        columns |= {name: _ColumnLocation(table, field, j) for j, name in enumerate(names)}
    return columns


def _locate_in_blocks(group: h5py.Group) -> dict[str, _ColumnLocation]:
    columns: dict[str, _ColumnLocation] = {}
    for i in range(int(group.attrs["nblocks"])):
        values, items = group[f"block{i}_values"], group.get(f"block{i}_items")
        if items is not None and values.ndim == 2:
            for j, name in enumerate(to_native_array(items)):
                columns[str(name)] = _ColumnLocation(values, None, j)
    return columns


def _read_unconverted(dataset: h5py.Dataset) -> NDArray[Any]:
    """Read the stored bytes, since h5py cannot convert the bit fields that hold Booleans."""
    properties, stored_type = dataset.id.get_create_plist(), dataset.id.get_type()
    filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
    if not all(map(h5py.h5z.filter_avail, filters)):
        raise InputError(
            f"{dataset.name} is compressed with blosc, bzip2 or lzo, which h5py cannot read. Save "
            "it with complib='zlib', or as Parquet."
        )
    if dataset.dtype.hasobject or dataset.dtype.itemsize != stored_type.get_size():
        return np.asarray(dataset)
    array = np.empty(dataset.shape, dataset.dtype)
    dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, array, mtype=stored_type)
    return array
