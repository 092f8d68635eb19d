"""Write and read a fit's posterior.nc: its density, its draws by cluster, and its estimates.

The groups `posterior` and `constant_data` follow ArviZ's conventions. The group `estimates` stores
all named parameters, whatever their names and numbers of draws.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from popstudy.clustering.result import Clustering
from popstudy.inference.estimates import Estimates
from popstudy.popsim.tables.files import translate_read_errors
from popstudy.popsim.writing import write_netcdf
from popstudy.studies import registry
from popstudy.studies.migrations import migrate_density
from popstudy.studies.plugins.plugin import get_builtin_code

if TYPE_CHECKING:
    import xarray as xr

_CLUSTER_VARIABLES = ("fraction", "detected_fraction", "rate")  # NAME_draws of a Clustering
_ESTIMATE_FIELDS = ("draws", "values", "errors", "intervals", "p_values")


def write_posterior(clustering: Clustering, path: Path) -> None:
    """Write `path`, unless the method gives no draws, estimates or density."""
    import xarray as xr

    density = clustering.density.to_dataset() if clustering.density else xr.Dataset()
    sampled = [name for name, variable in density.items() if "draw" in variable.dims]
    groups = {}
    if posterior := _add_draws(density[sampled], clustering, reserved=set(density.variables)):
        indices = {axis: range(posterior.sizes[axis]) for axis in ("chain", "draw")}
        groups["posterior"] = posterior.assign_coords(indices)
    if posterior or density:
        groups["constant_data"] = density.drop_vars(sampled)
    if clustering.estimates is not None:
        groups["estimates"] = _serialise_estimates(clustering.estimates)
    if groups:
        write_netcdf(xr.DataTree.from_dict(groups), path)


def read_posterior(path: Path, summary: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a `Clustering` that `path` stores. `summary` is the fit's fit.json."""
    import xarray as xr

    if path.name not in summary.get("files", ()):
        return {}
    fields: dict[str, Any] = {}
    with translate_read_errors(path), xr.open_datatree(path, engine="h5netcdf") as tree:
        groups = {name: group.to_dataset().load() for name, group in tree.children.items()}
        posterior = groups.get("posterior", xr.Dataset())
        for name in _CLUSTER_VARIABLES:
            if name in posterior and posterior[name].dims == ("chain", "draw", "cluster"):
                fields[f"{name}_draws"] = np.concatenate(posterior[name].values)
        if summary.get("density") in registry.DENSITIES:
            density_class = get_builtin_code(registry.DENSITIES[summary["density"]]).load()
            dataset = groups["constant_data"].assign(posterior.data_vars)
            fields["density"] = density_class.from_dataset(migrate_density(dataset, summary))
        if "estimates" in groups:
            estimates: dict[str, Any] = {name: {} for name in _ESTIMATE_FIELDS}
            for variable in groups["estimates"].values():
                estimates[variable.attrs["part"]][variable.attrs["parameter"]] = variable.values
            fields["estimates"] = Estimates(
                **estimates, converged=summary["converged"], density=fields.get("density")
            )
    return fields


def _add_draws(posterior: xr.Dataset, clustering: Clustering, reserved: set[Any]) -> xr.Dataset:
    """Add those draws of the clusters and parameters that match `posterior` in length."""
    candidates = [
        (name, draws, ["cluster"])
        for name in _CLUSTER_VARIABLES
        if (draws := getattr(clustering, f"{name}_draws")) is not None and draws.size
    ]
    for name, draws in (clustering.estimates.draws if clustering.estimates else {}).items():
        if name.isidentifier() and name not in ("chain", "draw", "cluster"):
            candidates.append((name, draws, [f"{name}_dim_{i}" for i in range(draws.ndim - 1)]))
    for name, draws, axes in candidates:
        chain_count = posterior.sizes.get("chain", 1)
        is_aligned = len(draws) == chain_count * posterior.sizes.get("draw", len(draws))
        if is_aligned and name not in reserved | set(posterior.variables):
            by_chain = draws.reshape(chain_count, -1, *draws.shape[1:])
            posterior[name] = (("chain", "draw", *axes), by_chain)
    if "cluster" in posterior.dims:
        posterior.coords["cluster"] = range(1, clustering.n_clusters + 1)
    return posterior


def _serialise_estimates(estimates: Estimates) -> xr.Dataset:
    """Store each estimate in a numbered variable, since its name need not be valid in netCDF."""
    import xarray as xr

    dataset = xr.Dataset()
    for field in _ESTIMATE_FIELDS:
        for number, (name, values) in enumerate(getattr(estimates, field).items()):
            axes = [f"{field}_{number}_dim_{axis}" for axis in range(np.ndim(values))]
            dataset[f"{field}_{number}"] = (axes, values, {"part": field, "parameter": name})
    return dataset
