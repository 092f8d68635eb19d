"""A study's results as arrays of (cell, method, replicate).

A target is anything scored by name: a class's fraction, a parameter or a test. Arrays of targets
have them along a first axis, in that order.
"""

import itertools
import json
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.validation.scoring.measures import Measure, get_factor_column
from popstudy.validation.scoring.performance import Performance

FRACTION_TOLERANCE = 1e-12
# The variables of results.nc behind each array of `Performance`: for classes, and for parameters.
VARIABLES = {
    "truth": ("true_fraction", "true_parameter"),
    "estimate": ("fraction", "parameter_estimate"),
    "se": ("fraction_se", "parameter_se"),
    "low": ("fraction_low", "parameter_low"),
    "high": ("fraction_high", "parameter_high"),
    "quantile": ("fraction_quantile", "parameter_quantile"),
}


class Trials:
    """A view of results.nc in which only successful fits have values."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self.dataset = dataset
        self.factor_dimensions = [
            name for name in json.loads(dataset.attrs["factors"]) if name in dataset.dims
        ]
        self.factors = [get_factor_column(name) for name in self.factor_dimensions]
        self.methods = self._get_labels("method_name")
        self.level = float(dataset.attrs["level"])
        status = self.get_stored("status")
        self.ran: Bools = status != "not run"
        self.ok: Bools = status == "ok"
        self.classes = self._get_labels("target") if "true_fraction" in dataset else []
        self.parameters = self._list_estimated_parameters()
        self.tests = self._get_labels("test_name")
        self.estimands = list(dict.fromkeys([*self.classes, *self.parameters]))
        self.targets = list(dict.fromkeys([*self.estimands, *self.tests]))

    @cached_property
    def levels(self) -> dict[str, list[Any]]:
        """Each factor's values, by its column."""
        return {
            get_factor_column(name): self.dataset[name].values.tolist()
            for name in self.factor_dimensions
        }

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row of factor values for each cell."""
        return pd.DataFrame(list(itertools.product(*self.levels.values())), columns=self.factors)

    @property
    def notes(self) -> tuple[str, ...]:
        """The methods' notes from their trials, and popstudy's notes on their results."""
        return tuple(json.loads(self.dataset.attrs.get("trial_notes", "[]")))

    @property
    def fixed_count_methods(self) -> list[str]:
        """The methods whose options fix the number of clusters."""
        return list(json.loads(self.dataset.attrs.get("told_count", "[]")))

    def get_stored(self, name: str) -> NDArray[Any]:
        """Return a variable as stored, with any extra axis, such as target, first."""
        variable = self.dataset[name].transpose(
            ..., *self.factor_dimensions, "method_name", "replicate"
        )
        extra_axes = variable.shape[: variable.ndim - len(self.factors) - 2]
        return variable.values.reshape(*extra_axes, len(self.cells), *variable.shape[-2:])

    def get_usable(self, name: str) -> Floats:
        """Return a variable with NaN for failed fits and non-finite values."""
        values = self.get_stored(name)
        return np.where(self.ok & np.isfinite(values), values.astype(float, copy=False), np.nan)

    def stack_targets(self, *names: str) -> Floats:
        """Merge stored variables of classes, parameters or tests on the axis of all targets."""
        merged = np.full((len(self.targets), *self.ran.shape), np.nan)
        indices = {target: index for index, target in enumerate(self.targets)}
        for name in filter(self.dataset.__contains__, names):
            extra_axes = set(self.dataset[name].dims) - set(self.dataset["status"].dims)
            targets = [
                target for dimension in extra_axes for target in self._get_labels(str(dimension))
            ]
            for target, values in zip(targets, self.get_stored(name), strict=False):
                if target in indices:
                    np.copyto(merged[indices[target]], values, where=~np.isnan(values))
        return merged

    def mask_targets(self, names: list[str]) -> Bools:
        """Return whether each target is in `names`, as (target, 1, 1, 1)."""
        return np.isin(self.targets, names).reshape(-1, 1, 1, 1)

    @cached_property
    def is_clustering_method(self) -> Bools:
        """(1, method, 1): whether the method returns clusters."""
        if "n_clusters" not in self.dataset:
            return np.ones((1, len(self.methods), 1), bool)
        has_counts = np.isfinite(self.get_stored("n_clusters")).any(axis=(0, 2), keepdims=True)
        is_clustering_study = has_counts.any() or self.targets == self.classes
        return has_counts | (self._never_finished & is_clustering_study)

    @cached_property
    def has_truth(self) -> Bools:
        """(target, cell, 1, 1): whether the cell's population has the class or the parameter."""
        return _has_any_value(self._truth)

    @cached_property
    def has_class(self) -> Bools:
        """(target, cell, 1, 1): whether the target is a class of the cell's population."""
        return _has_any_value(self.stack_targets("true_fraction"))

    @cached_property
    def class_counts(self) -> Ints:
        """(cell,): the population's number of classes; 0 without true classes."""
        return self.has_class.sum(axis=0).ravel()

    @cached_property
    def truth_varies(self) -> Bools:
        """(target, cell): whether the true value changes between replicates, as under a prior."""
        low, high = (extremum.reduce(self._truth, axis=(-2, -1)) for extremum in (np.fmin, np.fmax))
        return np.asarray(high > low)

    @cached_property
    def performance(self) -> Performance:
        """The estimates of every target, as (target, cell, method, replicate)."""
        truth, is_class = self._truth, self.has_class
        arrays = {
            name: np.where(self.ok, self.stack_targets(*names), np.nan)
            for name, names in VARIABLES.items()
            if name != "truth"
        }
        # A single class has a fraction of exactly 1, which rounding must not turn into a miss.
        for name in ("estimate", "low", "high"):
            is_close = np.abs(arrays[name] - truth) < FRACTION_TOLERANCE
            np.copyto(arrays[name], truth, where=is_class & is_close)
        exact = (arrays["low"] == truth) & (arrays["high"] == truth) & is_class
        arrays["quantile"][exact & np.isfinite(arrays["quantile"])] = 0.5
        # A parameter may exist in some replicates only, as under a choice between models.
        absent = self.ok & ~is_class & np.isnan(truth)
        attempted = self.ran & self.has_truth & self._is_estimated & ~absent
        return Performance(attempted=attempted, truth=truth, missing_is_miss=True, **arrays)

    @cached_property
    def p_values(self) -> Floats:
        """(target, cell, method, replicate), with NaN for failed fits."""
        return np.where(self.ok, self.stack_targets("test_p_value"), np.nan)

    @cached_property
    def tested(self) -> Bools:
        """(target, cell, method, replicate): the trials that should have a p-value."""
        return self.ran & self._mask_attempted("test_p_value", self.tests)

    @cached_property
    def has_single_test_per_method(self) -> bool:
        """Whether no method has more than one test, so that all fit in one plot."""
        test_counts = np.isfinite(self.p_values).any(axis=(1, 3)).sum(axis=0)
        return bool(self.tests) and bool((test_counts <= 1).all())

    def mask_expected(self, measure: Measure) -> Bools:
        """Return the (target, cell, method) where `measure` applies, even if no trial has it."""
        if measure.target_kind == "test":
            expected = self._mask_attempted("test_p_value", self.tests)
        else:
            unknown = ~self.has_truth.any(axis=0)  # such a cell has not run yet, or has no truth
            expected = (self.has_truth | unknown) & self._is_estimated
            if measure.target_kind == "class":
                expected = expected & self.mask_targets(self.classes)
        return np.broadcast_to(expected[..., 0], (len(self.targets), *self.ran.shape[:2]))

    @cached_property
    def _truth(self) -> Floats:
        return self.stack_targets(*VARIABLES["truth"])

    @cached_property
    def _is_estimated(self) -> Bools:
        """(target, 1, method, 1): whether the method attempts to estimate the target."""
        is_fraction = self.mask_targets(self.classes) & self.is_clustering_method
        return is_fraction | self._mask_attempted("parameter_estimate", self.parameters)

    @cached_property
    def _never_finished(self) -> Bools:
        return np.asarray(~self.ok.any(axis=(0, 2), keepdims=True))

    def _mask_attempted(self, variable: str, names: list[str]) -> Bools:
        """Return whether a method reported each target. One that always failed attempted all."""
        reported = (~np.isnan(self.stack_targets(variable))).any(axis=(1, 3), keepdims=True)
        return reported | (self._never_finished & self.mask_targets(names))

    def _list_estimated_parameters(self) -> list[str]:
        """Return the parameters that are targets: those that some method estimates."""
        if "parameter_estimate" not in self.dataset or "parameter_name" not in self.dataset.dims:
            return []
        estimated = np.isfinite(self.get_stored("parameter_estimate")).any(axis=(1, 2, 3))
        return list(itertools.compress(self._get_labels("parameter_name"), estimated))

    def _get_labels(self, dimension: str) -> list[str]:
        exists = dimension in self.dataset.dims
        return list(map(str, self.dataset[dimension].values)) if exists else []


def _has_any_value(values: Floats) -> Bools:
    """Return whether any method and replicate of a cell has a value."""
    return np.asarray(np.isfinite(values).any(axis=(-2, -1), keepdims=True))
