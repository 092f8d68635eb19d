"""Test a smooth model: fit it, draw catalogues from its posterior, and refit each one flexibly.

This is the test of Farah et al. 2023. `search.py` compares the data's curve with the mocks' curves.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from popstudy.clustering.binned.density import BinnedDensity
from popstudy.clustering.result import as_clustering
from popstudy.inference.sequential_test import should_stop
from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.studies.audit.null import curves
from popstudy.studies.audit.null.result import NullAudit
from popstudy.studies.audit.null.search import Excess, find_excesses
from popstudy.studies.audit.resampling import iter_checkpoints
from popstudy.studies.audit.subject import LEVEL, find_clusters
from popstudy.studies.design.spec import load_study
from popstudy.studies.fit.mocks import MockGenerator
from popstudy.studies.inputs import iter_method_signatures
from popstudy.studies.plugins.code import get_callable_name
from popstudy.studies.plugins.plugin import Method, load_method
from popstudy.studies.registry import DEFAULT_METHODS, NULL_METHOD
from popstudy.studies.runner import progress
from popstudy.studies.runner.execute import Workspace
from popstudy.studies.storage.dataset import count_failures, format_failures

NULL_METHODS = (NULL_METHOD[0], DEFAULT_METHODS["samples"])  # the smooth and the flexible method
DEFAULT_REPLICATES = 200
FIRST_CHECKPOINT = 50
MAX_EXCEEDANCES = 20  # mocks with a stronger feature than the data's, after which the test stops
MAX_FAILED_FRACTION = 0.1  # of the mocks' fits


def audit_null(
    catalogue: Catalogue,
    model: Any,
    options: Mapping[str, Any],
    replicates: int | None,
    seed: int,
    inputs: Mapping[str, Any],
    workspace: Workspace,
) -> NullAudit:
    """Compute the p-value of each bump and dip in `catalogue` under `model`."""
    null_method, flexible_method = _load_methods(model, options)
    with progress.track_activity("fitting the data"):
        output = null_method(catalogue, np.random.default_rng(seed))
        null_fit = as_clustering(output, catalogue.points)
        flexible_fit = find_clusters(flexible_method, catalogue, seed)
        density = flexible_fit.density
        assert isinstance(density, BinnedDensity) and null_fit.density is not None
        # The data get the same short sampler run as the mocks, so that their noise is the same.
        quick_density = density.refit(catalogue, np.random.default_rng(seed))
    axes, replicates = curves.list_searched_axes(density), replicates or DEFAULT_REPLICATES
    observed = [curves.compute_detected_fractions(quick_density, axis) for axis in axes]
    generator = MockGenerator(catalogue=catalogue, population=null_fit.density)
    tables = {
        "name": "Null catalogues",
        "catalogue": {"source": partial(generator, size=len(catalogue))},
        "method": [{"name": partial(curves.refit_curves, quick_density), "label": "flexible fit"}],
    }
    with progress.track_fits("Null catalogues", replicates):
        for count in iter_checkpoints(FIRST_CHECKPOINT, replicates):
            trials = workspace.run(load_study(tables, seed=seed, replicates=count), "null")
            usable = _select_usable(trials.squeeze("method_name"))
            fractions = [
                np.vstack([data, curves.get_stored_curves(usable, "fractions", axis, len(data))])
                for axis, data in zip(axes, observed, strict=True)
            ]
            excesses = find_excesses(fractions, len(catalogue))
            if not excesses or should_stop(excesses[0].exceedance_count, MAX_EXCEEDANCES):
                break

    notes = [*catalogue.notes, *null_fit.notes, *flexible_fit.notes]
    if failures := count_failures(trials):
        notes.append(f"Of the null catalogues, {format_failures(failures)}")
    return NullAudit(
        catalogue=catalogue,
        model=model if isinstance(model, str) else get_callable_name(model),
        null_fit=null_fit,
        null_method=null_method,
        flexible_method=flexible_method,
        features=tuple(_locate_feature(e, quick_density, axes, fractions) for e in excesses),
        curves=tuple(_build_curves(density, axes, usable)),
        simulations=usable.sizes["replicate"],
        converged=null_fit.converged and flexible_fit.converged,
        seed=seed,
        inputs=inputs,
        notes=tuple(dict.fromkeys(notes)),
    )


def _load_methods(model: Any, options: Mapping[str, Any]) -> tuple[Method, Method]:
    """Load the smooth and the flexible method, passing each the options that it names.

    `ranges` is the support of a user's model, which may be unbounded, so the grid does not get it.
    """
    smooth_names, flexible_names = (s.options for s in iter_method_signatures(*NULL_METHODS))
    if (key := NULL_METHOD[1]) in options:
        raise InputError(f"--null names the model, so omit `{key}` = {options[key]!r}.")
    smooth = {k: v for k, v in options.items() if k in smooth_names or k not in flexible_names}
    flexible = {k: v for k, v in options.items() if k in flexible_names and k != "ranges"}
    return (
        load_method(NULL_METHODS[0], smooth | {key: model}, level=LEVEL),
        load_method(NULL_METHODS[1], flexible, level=LEVEL),
    )


def _select_usable(trials: xr.Dataset) -> xr.Dataset:
    """Return the mocks whose fits succeeded, and raise `InputError` if too many failed."""
    succeeded = trials["status"].values == "ok"
    if succeeded.mean() < 1 - MAX_FAILED_FRACTION:
        raise InputError(
            f"Over {MAX_FAILED_FRACTION:.0%} of the null catalogues cannot be fitted as the data "
            f"were: {format_failures(count_failures(trials))}"
        )
    return trials.isel(replicate=np.flatnonzero(succeeded))


def _locate_feature(
    excess: Excess, density: BinnedDensity, axes: list[int], fractions: list[Floats]
) -> curves.Feature:
    curve, start, stop = excess.window
    axis, grid = axes[curve], density.grid
    # Along the searched axis, the location is the centroid of the data's residual in the window.
    roots = np.sqrt(fractions[curve][:, start:stop])
    residuals = np.maximum(np.sign(excess.sigmas) * (roots[0] - roots.mean(axis=0)), 0)
    edges = grid.edges[axis][start : stop + 1]
    location = np.average((edges[1:] + edges[:-1]) / 2, weights=residuals)
    # Along the other axes, it is the centroid of the objects in the window.
    in_window = (start <= grid.indices[:, axis]) & (grid.indices[:, axis] < stop)
    weights = density.detected_fractions.mean(axis=(0, 1))[in_window]
    position = np.average(grid.centres[in_window], axis=0, weights=weights + 1e-300)
    position[axis] = location
    return curves.Feature(
        kind="bump" if excess.sigmas > 0 else "dip",
        coordinate=grid.coordinates[axis],
        location=float(location),
        window=(float(edges[0]), float(edges[-1])),
        position=tuple(density.frame.from_grid(position[None])[0].tolist()),
        sigmas=abs(excess.sigmas),
        p_value=excess.p_value,
    )


def _build_curves(
    density: BinnedDensity, axes: list[int], trials: xr.Dataset
) -> Iterator[curves.Curve]:
    for axis in axes:
        data = curves.compute_rate_curve(density, axis)
        rates = curves.get_stored_curves(trials, "rates", axis, data.shape[1])
        mocks = data.isel(draw=np.zeros(len(rates), int)).copy(data=rates)
        yield curves.Curve(coordinate=density.coordinates[axis], data=data, mocks=mocks)
