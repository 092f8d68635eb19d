"""The flexible fit's curves and their features. Trials import this, so it imports no runner."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import xarray as xr

from popstudy.clustering.binned.density import BinnedDensity
from popstudy.inference.estimates import Estimates
from popstudy.inference.rates.curves import compute_marginal, list_quantities
from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.presentation.formatting import parse_log_coordinate


@dataclass(frozen=True, kw_only=True, eq=False)
class Curve:
    """The flexible fit's rate along one coordinate: the data's draws, and each mock's median."""

    coordinate: str
    data: xr.DataArray
    mocks: xr.DataArray


@dataclass(frozen=True, kw_only=True)
class Feature:
    """A bump or a dip in the data's curve along one coordinate."""

    kind: Literal["bump", "dip"]
    coordinate: str
    location: float  # along `coordinate`
    window: tuple[float, float]  # the range of `coordinate` in which it was detected
    position: tuple[float, ...]  # in each of the catalogue's coordinates
    sigmas: float  # the local significance, before correction for the search
    p_value: float  # the probability of so strong a feature anywhere, under the null model

    @property
    def quantity(self) -> str:
        """The coordinate without its logarithm, such as m1 for ln_m1."""
        return parse_log_coordinate(self.coordinate)[0]

    @property
    def value(self) -> float:
        """The location, as a value of `quantity`."""
        return parse_log_coordinate(self.coordinate)[1](self.location)

    @property
    def extent(self) -> list[float]:
        """The window, as values of `quantity`."""
        return [*map(parse_log_coordinate(self.coordinate)[1], self.window)]

    def to_json(self) -> dict[str, Any]:
        """Return the values that `--json` prints."""
        names = ("kind", "position", "p_value", "sigmas", "quantity", "value")
        low, high = self.extent
        return {name: getattr(self, name) for name in names} | {"low": low, "high": high}


def list_searched_axes(density: BinnedDensity) -> list[int]:
    """List the axes to search. The second of an ordered pair only repeats the first's features."""
    grid = density.grid
    return [axis for axis in range(len(grid.shape)) if axis != 1 or not grid.ordered]


def compute_detected_fractions(density: BinnedDensity, axis: int) -> Floats:
    """Compute the posterior mean fraction of the detected objects in each bin along `axis`."""
    grid, fractions = density.grid, density.detected_fractions.mean(axis=(0, 1))
    return np.bincount(grid.indices[:, axis], fractions, grid.shape[axis]).astype(float)


def compute_rate_curve(density: BinnedDensity, axis: int) -> xr.DataArray:
    """Compute draws of the rate along `axis`. For ln_m1, it is the rate per unit of m1."""
    name = density.coordinates[axis]
    quantity = next((q for q in list_quantities(density) if f"ln_{q}" == name), name)
    return compute_marginal(density, quantity)


def refit_curves(
    density: BinnedDensity, catalogue: Catalogue, rng: np.random.Generator
) -> Estimates:
    """Fit a mock on the grid of the data's `density`, and return each bin of its curves."""
    refitted = density.refit(catalogue, rng)
    values: dict[str, float] = {}
    for axis in list_searched_axes(refitted):
        rates = np.median(compute_rate_curve(refitted, axis), axis=0)
        fractions = compute_detected_fractions(refitted, axis)
        for kind, curve in {"fractions": fractions, "rates": rates}.items():
            values |= {f"{kind}_{axis}_{index}": value for index, value in enumerate(curve)}
    # An unconstrained bin's rate is NaN, which diagnostics allow and estimates do not.
    return Estimates(diagnostics=values)


def get_stored_curves(trials: xr.Dataset, kind: str, axis: int, bin_count: int) -> Floats:
    """Return the "fractions" or "rates" of `refit_curves` along `axis`, as (trial, bin)."""
    return np.column_stack([trials[f"diagnostic_{kind}_{axis}_{i}"] for i in range(bin_count)])
