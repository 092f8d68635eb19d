"""A binned density's posterior, which gives rate curves and mock populations."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial import KDTree

from popstudy.clustering.binned.peaks import draw_with_fixed_peaks
from popstudy.clustering.result import UNASSIGNED, make_cluster_names
from popstudy.inference.binned_gp.rate_scale import compute_rate_scale, remove_selection
from popstudy.inference.binned_gp.transform import GridTransform
from popstudy.inference.grid import Grid
from popstudy.inference.imputation import impute_measurements
from popstudy.inference.likelihood.exposure import compute_exposure
from popstudy.inference.rates.table import RateTable
from popstudy.popsim.arrays import Floats, Ints, set_fields
from popstudy.popsim.catalogue import Catalogue, Selection
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.coordinates import QUANTITY_BY_COORDINATE
from popstudy.popsim.truth import Truth

if TYPE_CHECKING:
    import xarray as xr

    from popstudy.inference.binned_gp.posterior import Posterior

_IDENTITY = GridTransform.create_identity(())
_DRAW_AXES = ("chain", "draw")
_FIELDS = {"shares": "detected_fractions", "share_outside": "fraction_outside"}  # by stored name
_VARIABLES = {  # each array's dimensions and meaning
    "shares": ((*_DRAW_AXES, "bin"), "fraction of the detected objects in each bin"),
    "rates": ((*_DRAW_AXES, "bin"), "rate in each bin; NaN where it is unconstrained"),
    "sigma": (_DRAW_AXES, "standard deviation of ln(density)"),
    "lengths": ((*_DRAW_AXES, "coordinate"), "correlation length of ln(density)"),
    "regions": (("bin",), "cluster of each bin, from 0; -1 for none"),
    "rate_per_density": (("bin",), "rate in each bin at unit density"),
    "reference_weights": (("bin",), "weights that sum rates to that at the reference redshift"),
    "share_outside": (("object",), "fraction of each object's likelihood that is in no bin"),
    "effective_samples": (("object",), "effective posterior samples of each object"),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class BinnedDensity:
    """Posterior draws of a piecewise-constant population, and the cluster of each bin."""

    grid: Grid
    detected_fractions: Floats  # (chain, draw, bin)
    # (chain, draw, bin), if injections or weights correct for selection; NaN where unconstrained
    rates: Floats | None
    sigma: Floats  # (chain, draw)
    lengths: Floats  # (chain, draw, coordinate)
    regions: Ints  # (bin,): each bin's cluster, or UNASSIGNED if it is below the threshold
    fraction_outside: Floats  # (object,): of its likelihood, in no bin
    effective_samples: Floats  # (object,): NaN without samples
    deconvolved: bool
    uses_injections: bool = True  # for its rates, if it has any
    rate_unit: str | None = None
    rate_per_density: Floats | None = None  # (bin,): by default the bin's volume
    reference_weights: Floats | None = None  # (bin,): with a redshift axis; see `RateScale`
    frame: GridTransform = _IDENTITY  # between the grid's and the catalogue's coordinates

    def __post_init__(self) -> None:
        if not self.frame.names:
            set_fields(self, frame=GridTransform.create_identity(self.grid.coordinates))

    @classmethod
    def from_posterior(cls, posterior: Posterior, rng: np.random.Generator) -> BinnedDensity:
        """Build the density of a fit, as a single cluster."""
        catalogue, grid = posterior.catalogue, posterior.grid
        corrected: dict[str, Any] = {"rates": None}
        if catalogue.selection is not None:
            scale = compute_rate_scale(catalogue, grid, posterior.exposure)
            corrected = {
                "rates": posterior.density * scale.rate_per_density,
                "rate_unit": catalogue.selection.rate_unit,
                "rate_per_density": scale.rate_per_density,
                "reference_weights": scale.reference_weights,
            }
        elif catalogue.weights is not None:
            corrected["rates"] = posterior.density * grid.volumes * posterior.draw_mean_weights(rng)
        mean = posterior.density.mean(axis=(0, 1))
        return cls(
            grid=grid,
            frame=posterior.transform,
            detected_fractions=posterior.detected_fractions,
            sigma=posterior.sigma,
            lengths=posterior.lengths,
            regions=np.zeros(len(grid), dtype=int),
            fraction_outside=posterior.weights.outside_fractions,
            effective_samples=posterior.weights.estimate_sampling_noise(mean)[0],
            deconvolved=catalogue.samples is not None or catalogue.errors is not None,
            uses_injections=catalogue.selection is not None,
            **corrected,
        )

    @property
    def coordinates(self) -> tuple[str, ...]:
        """The grid's coordinates. For mergers they are natural ones, such as ln_m1 for m1."""
        return self.grid.coordinates

    @property
    def mean_density(self) -> Floats:
        """The posterior mean density of detected objects in each bin. It integrates to 1."""
        return self.detected_fractions.mean(axis=(0, 1)) / self.grid.volumes

    @property
    def additive_rates(self) -> Floats | None:
        """(chain, draw, bin): rates that sum to the total, with zero for unconstrained bins."""
        if self.rates is None:
            return None
        weights = 1 if self.reference_weights is None else self.reference_weights
        return np.nan_to_num(self.rates * weights)

    def to_rate_table(self, quantities: Collection[str]) -> RateTable:
        """Return the rates or, if selection is not corrected, the detected counts."""
        if self.rates is None:
            counts = self.detected_fractions * (self.fraction_outside < 1).sum()
            return RateTable(grid=self.grid, rates=counts.reshape(-1, len(self.grid)))
        rates, evolves = self.rates.reshape(-1, len(self.grid)), False
        if self.reference_weights is not None:
            evolves = "redshift" in quantities
            rates = rates if evolves else rates * self.reference_weights
        return RateTable(grid=self.grid, rates=rates, unit=self._unit, evolves=evolves)

    @property
    def _unit(self) -> str | None:
        """The unit of `rates`, or None if they are weighted counts."""
        return (self.rate_unit or "arbitrary units") if self.uses_injections else None

    def refit(
        self, catalogue: Catalogue, rng: np.random.Generator, *, draws: int = 200
    ) -> BinnedDensity:
        """Fit a mock catalogue quickly on this grid, without clusters or diagnostics."""
        from popstudy.inference.binned_gp.posterior import fit_on_grid

        dithered = impute_measurements(catalogue, rng, censoring="keep").catalogue
        natural = self.frame.transform_catalogue(dithered)
        if not self.uses_injections:
            natural = remove_selection(natural)
        posterior = fit_on_grid(natural, self.grid, rng, draws=draws, quick=True)
        return BinnedDensity.from_posterior(replace(posterior, transform=self.frame), rng)

    def draw(self, size: int, rng: np.random.Generator) -> Truth:
        """Draw the true values of `size` detected objects, from one posterior draw.

        The draw's minor peaks, which a large mock would reveal, are removed so that the population
        has exactly the fitted clusters. Unassigned bins join the nearest cluster.
        """
        grid, assigned = self.grid, self.regions != UNASSIGNED
        regions = self.regions[assigned][KDTree(grid.indices[assigned]).query(grid.indices)[1]]
        draws = self.detected_fractions.reshape(-1, len(grid))
        index, retained, labels = draw_with_fixed_peaks(regions, grid, draws, rng)
        detected = draws[index] * retained / (draws[index] @ retained)
        population = detected
        if (rates := self.additive_rates) is not None:
            population = rates.reshape(-1, len(grid))[index] * retained
            population /= population.sum()
        # Mocks of a weighted catalogue are thinned afterwards, as its own objects were.
        probabilities = detected if self.uses_injections else population
        bins = rng.choice(len(grid), size, p=probabilities)
        astrophysical = np.bincount(labels, population).astype(float)
        corrected = rates is not None and self.uses_injections
        return Truth(
            labels=labels[bins],
            classes=make_cluster_names(labels.max() + 1),
            fractions=np.bincount(labels, probabilities).astype(float),
            astrophysical_fractions=astrophysical if corrected else None,
            points=self.frame.from_grid(grid.draw_points(bins, rng)),
        )

    def with_selection(self, selection: Selection) -> BinnedDensity:
        """Return the same astrophysical population, as detected under `selection`."""
        if self.rates is None or not self.uses_injections:
            raise InputError("To apply another selection, first fit with the present injections.")
        per_density = self.grid.volumes if self.rate_per_density is None else self.rate_per_density
        exposure = compute_exposure(self.grid, self.frame.transform_selection(selection))
        detections = np.nan_to_num(self.rates / per_density) * exposure.values
        if not detections.any():
            raise InputError("The new injections cover none of the bins that the fit constrains.")
        return replace(self, detected_fractions=detections / detections.sum(axis=-1, keepdims=True))

    def to_dataset(self) -> xr.Dataset:
        """Serialise the density for `from_dataset`, with units and bin edges."""
        import xarray as xr

        grid = self.grid
        variables = {
            name: (dims, values, {"long_name": description})
            for name, (dims, description) in _VARIABLES.items()
            if (values := getattr(self, _FIELDS.get(name, name))) is not None
        }
        if self.rates is not None:
            variables["rates"][2]["units"] = self._unit or "objects"
        is_mass = [QUANTITY_BY_COORDINATE.get(name, name) != name for name in grid.coordinates]
        units = ["ln(Msun)" if flag else "1" for flag in is_mass]
        layout = {
            "axis_bins": ("coordinate", np.array(grid.shape)),
            "ranges": (("coordinate", "end"), grid.ranges),
            "bin_centres": (("bin", "coordinate"), grid.centres),
            "bin_low": (("bin", "coordinate"), grid.centres - grid.widths / 2),
            "bin_high": (("bin", "coordinate"), grid.centres + grid.widths / 2),
            "bin_volumes": ("bin", grid.volumes),
        }
        edges = {
            f"{name}_edges": (f"{name}_edge", grid.edges[axis], {"units": units[axis]})
            for axis, name in enumerate(grid.coordinates)
            if name in QUANTITY_BY_COORDINATE and any(self.frame.expressions)
        }
        metadata = {
            "names": self.frame.names,
            "sources": self.frame.expressions,
            "smoothness": grid.smoothness,
            "matern": grid.matern,
        }
        return xr.Dataset(
            variables | layout | edges,
            coords={"coordinate": list(grid.coordinates)},
            attrs={
                "ordered": int(grid.ordered),
                "deconvolved": int(self.deconvolved),
                "uses_injections": int(self.uses_injections),
                "rate_unit": self.rate_unit or "",
                "axes": json.dumps(metadata),
            },
        )

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> BinnedDensity:
        """Load the density that `to_dataset` serialised."""
        metadata = json.loads(dataset.attrs.get("axes", "{}"))
        names, expressions, smoothness = (
            tuple(metadata.get(key, ())) for key in ("names", "sources", "smoothness")
        )
        grid = Grid(
            coordinates=tuple(map(str, dataset["coordinate"].values)),
            shape=tuple(dataset["axis_bins"].values.tolist()),
            ranges=dataset["ranges"].values,
            ordered=bool(dataset.attrs["ordered"]),
            smoothness=smoothness,
            matern=metadata.get("matern", False),
        )
        arrays: dict[str, Any] = {
            _FIELDS.get(name, name): dataset[name].values if name in dataset else None
            for name in _VARIABLES
        }
        return cls(
            grid=grid,
            frame=GridTransform(names=names, expressions=expressions),
            deconvolved=bool(dataset.attrs["deconvolved"]),
            uses_injections=bool(dataset.attrs["uses_injections"]),
            rate_unit=dataset.attrs["rate_unit"] or None,
            **arrays,
        )
