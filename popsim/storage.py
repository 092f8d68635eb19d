"""Convert a catalogue to and from netCDF, or export its objects as a table."""

import json
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from popstudy.popsim.catalogue import PER_OBJECT_FIELDS, Catalogue, Samples, Selection
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.truth import Truth
from popstudy.popsim.writing import write_netcdf

if TYPE_CHECKING:
    import xarray as xr

FORMAT_ATTRIBUTE, FORMAT_VERSION = "popstudy_catalogue_format", 1
_COMPONENT_TYPES: dict[str, Any] = {"samples": Samples, "truth": Truth, "selection": Selection}
_DIMENSIONS = {
    **dict.fromkeys(
        ["points", "errors", "asymmetries", "limits", "truth_points"], ("object", "coordinate")
    ),
    "correlations": ("object", "coordinate", "coordinate_2"),
    "resolution": ("object", "coordinate", "side"),
    "weights": ("object",),
    "samples_values": ("sample", "coordinate"),
    "samples_offsets": ("boundary",),
    "samples_log_prior": ("sample",),
    "truth_labels": ("object",),
    **dict.fromkeys(["truth_fractions", "truth_astrophysical_fractions"], ("true_class",)),
    "selection_points": ("injection", "coordinate"),
    "selection_log_weights": ("injection",),
}
_LATENT_DIMENSIONS = {"samples_latent": "sample", "selection_latent": "injection"}


def write_catalogue(catalogue: Catalogue, path: Path) -> None:
    """Write `catalogue` as netCDF, without its measurement model, which is code."""
    import xarray as xr

    entries: dict[str, Any] = {name: getattr(catalogue, name) for name in PER_OBJECT_FIELDS}
    for prefix in _COMPONENT_TYPES:
        if (component := getattr(catalogue, prefix)) is not None:
            entries |= {f"{prefix}_{x.name}": getattr(component, x.name) for x in fields(component)}
    arrays = {name: entries.pop(name) for name in _DIMENSIONS if name in entries}
    variables = {name: (_DIMENSIONS[name], x) for name, x in arrays.items() if x is not None}
    # Users' names need not be valid in netCDF, so these variables are numbered.
    for name, dimension in _LATENT_DIMENSIONS.items():
        if latent := entries.pop(name, None):
            entries[name] = list(latent)
            variables |= {f"{name}_{i}": ((dimension,), x) for i, x in enumerate(latent.values())}
    for index, column in enumerate(map(np.asarray, catalogue.columns.values())):
        values = column.astype(str) if column.dtype.kind == "O" else column
        variables[f"column_{index}"] = (("object",), values)
    entries |= {name: getattr(catalogue, name) for name in ("coordinates", "ordered", "notes")}
    entries |= {x: dict(getattr(catalogue, x)) for x in ("definitions", "ranges", "statistics")}
    entries["columns"] = list(catalogue.columns)
    metadata = json.dumps(entries, default=lambda array: array.tolist())
    attrs = {FORMAT_ATTRIBUTE: FORMAT_VERSION, "about": metadata}
    write_netcdf(xr.Dataset(variables, {"coordinate": list(catalogue.coordinates)}, attrs), path)


def load_catalogue(dataset: xr.Dataset) -> Catalogue:
    """Rebuild a catalogue from the dataset that `write_catalogue` wrote."""
    if dataset.attrs[FORMAT_ATTRIBUTE] > FORMAT_VERSION:
        raise InputError(
            f"The catalogue has format {dataset.attrs[FORMAT_ATTRIBUTE]}, but this version reads "
            f"formats up to {FORMAT_VERSION}. Upgrade popstudy to read it."
        )
    entries = json.loads(dataset.attrs["about"])
    entries |= {name: dataset[name].values for name in _DIMENSIONS if name in dataset}
    for name in _LATENT_DIMENSIONS.keys() & entries.keys():
        entries[name] = {key: dataset[f"{name}_{i}"].values for i, key in enumerate(entries[name])}
    for prefix, component_type in _COMPONENT_TYPES.items():
        if names := [name for name in entries if name.startswith(f"{prefix}_")]:
            entries[prefix] = component_type(**{x.partition("_")[2]: entries.pop(x) for x in names})
    columns = {name: dataset[f"column_{i}"].values for i, name in enumerate(entries.pop("columns"))}
    ranges = {name: tuple(bounds) for name, bounds in entries.pop("ranges").items()}
    return Catalogue(**entries, columns=columns, ranges=ranges)


def to_table(catalogue: Catalogue) -> pd.DataFrame:
    """Return one row per object: its columns, coordinates, errors, limits, weight and class."""
    table = dict(catalogue.columns)
    arrays = {"": catalogue.points, "_error": catalogue.errors, "_limit": catalogue.limits}
    for suffix, array in arrays.items():
        if array is not None:
            table |= {name + suffix: array[:, i] for i, name in enumerate(catalogue.coordinates)}
    if catalogue.weights is not None:
        table["weight"] = catalogue.weights
    if catalogue.truth is not None and catalogue.truth.labels is not None:
        table.setdefault("label", np.array(catalogue.truth.classes)[catalogue.truth.labels])
    return pd.DataFrame(table)
