"""A hierarchical fit's population, as tables that are independent of the code that made them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import sparse

from popstudy.inference.grid import Grid, format_ranges
from popstudy.inference.hierarchical.nodes import Nodes, Spans
from popstudy.inference.hierarchical.observations import WeightedSampleGroups
from popstudy.inference.rates.table import RateTable
from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Selection
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.redshift import MAX_REDSHIFT, RedshiftModel
from popstudy.popsim.truth import Truth

if TYPE_CHECKING:
    import xarray as xr

RATE_TABLE_BINS = {1: 512, 2: 128, 3: 32}  # per axis, by the number of axes
_DRAW = "kept_draw"  # the stored draws are fewer than the posterior's dimension `draw`


@dataclass(frozen=True, kw_only=True, eq=False)
class ParametricDensity:
    """Posterior draws of a density that is linear between nodes."""

    coordinates: tuple[str, ...]
    nodes: Nodes
    spans: Spans
    factors: Floats  # (draw, value): the concatenated factors at the nodes
    scales: Floats  # (draw,): convert the factors' product to a rate, or objects, per unit volume
    parameters: Mapping[str, Floats]  # each (draw,), excluding the rate and `kappa`
    kappa: Floats | None  # (draw,), if the fit modelled latent redshifts
    ranges: Floats  # (coordinate, 2): containing nearly all of the population
    selection: Selection | None
    fiducial: RedshiftModel | None
    deconvolved: bool
    uses_injections: ClassVar[bool] = True

    @property
    def rate_unit(self) -> str | None:
        """The unit of the rates, if they are physical."""
        return self.selection.rate_unit if self.selection else None

    def draw(self, size: int, rng: np.random.Generator) -> Truth:
        """Draw the true values of `size` detected objects, all from one posterior draw.

        They are injections, resampled by the density and jittered within a cell to break ties. A
        mock reuses the catalogue's selection, so it follows the fiducial redshift model.
        """
        index, nodes = int(rng.integers(len(self.scales))), self.nodes
        points, interpolator, exposure = self._detectable_points
        odds = exposure * (interpolator @ self.evaluate_at_nodes(index))
        points = points[rng.choice(len(points), size, p=odds / odds.sum())]
        cells = zip(nodes.axes, nodes.find_cells(points)[0].T, strict=True)
        widths = np.transpose([np.diff(axis)[indices] for axis, indices in cells])
        jittered = points + widths * rng.uniform(-0.25, 0.25, points.shape)
        reflected = np.where(nodes.contains(jittered)[:, None], jittered, 2 * points - jittered)
        return Truth(
            parameters={name: draws[index] for name, draws in self.parameters.items()},
            labels=np.zeros(size, int),
            classes=("cluster 1",),
            fractions=np.ones(1),
            astrophysical_fractions=np.ones(1) if self.selection else None,
            points=np.where(nodes.contains(reflected)[:, None], reflected, points),
        )

    def with_selection(self, selection: Selection) -> ParametricDensity:
        """Return the same astrophysical population, as detected by another search."""
        if self.selection is None:
            raise InputError(
                "To apply another selection, first fit with the original `injections`."
            )
        if not self.nodes.contains(selection.points).any():
            extent = format_ranges(self.coordinates, self.nodes.bounds)
            raise InputError(f"None of the new `injections` is in the fitted range, {extent}.")
        return replace(self, selection=selection)

    def to_rate_table(self, quantities: Collection[str]) -> RateTable:
        """Return the rate in equal bins, with a redshift axis if `quantities` needs one."""
        names, kappa, fiducial = self.coordinates, self.kappa, self.fiducial
        if "redshift" not in quantities or fiducial is None or len(names) >= len(RATE_TABLE_BINS):
            kappa = None
        bins = RATE_TABLE_BINS[len(names) + (kappa is not None)]
        shape, ordered = (bins,) * len(names), self.nodes.ordered
        grid = Grid(coordinates=names, shape=shape, ranges=self.ranges, ordered=ordered)
        count = 16 if len(names) < 3 else 4  # integration points per bin
        means = sparse.kron(sparse.diags_array(grid.volumes), np.full((1, count), 1 / count))
        integrals = sparse.csr_array(
            means @ self.nodes.build_interpolator(grid.build_lattice(count))
        )
        rates = np.array([integrals @ self.evaluate_at_nodes(i) for i in range(len(self.scales))])
        if fiducial and "redshift" in names and self.rate_unit:
            rates /= grid.widths[names.index("redshift")]
        if fiducial and kappa is not None:
            ranges = np.vstack([grid.ranges, [0, MAX_REDSHIFT]])
            grid = replace(
                grid, coordinates=(*names, "redshift"), shape=(*shape, bins), ranges=ranges
            )
            growth = np.exp(np.outer(kappa, fiducial.compute_log_growth(grid.centres[:bins, -1])))
            rates = (rates[:, :, None] * growth[:, None]).reshape(len(rates), -1)
        return RateTable(grid=grid, rates=rates, unit=self.rate_unit)

    def evaluate_at_nodes(self, index: int) -> Floats:
        """Return the (node,) density of the draw at `index`."""
        density, start = self.scales[index], 0
        for span in self.spans:
            shape = np.where(span, self.nodes.shape, 1)
            density = density * self.factors[index, start : start + shape.prod()].reshape(shape)
            start += shape.prod()
        return np.broadcast_to(density, self.nodes.shape).ravel()

    def to_dataset(self) -> xr.Dataset:
        """Return every field, for `from_dataset`."""
        import xarray as xr  # slow to import, and not needed to draw mocks

        parameters = np.reshape(list(self.parameters.values()), (-1, len(self.scales)))
        variables: dict[str, Any] = {
            "node_factors": ((_DRAW, "node_value"), self.factors),
            "node_scales": (_DRAW, self.scales),
            "node_spans": (("factor", "coordinate"), np.array(self.spans, dtype=np.int8)),
            "node_ranges": (("coordinate", "end"), self.ranges),
            "kept_parameters": (("parameter", _DRAW), parameters),
            **{f"nodes_{k}": (f"node_{k}", axis) for k, axis in enumerate(self.nodes.axes)},
        }
        attrs: Any = {"ordered": int(self.nodes.ordered), "deconvolved": int(self.deconvolved)}
        if self.kappa is not None:
            variables["kept_kappa"] = (_DRAW, self.kappa)
        if model := self.fiducial:
            attrs |= {"held_kappa": model.kappa, "reference_redshift": model.reference_redshift}
        if selection := self.selection:
            variables["injection_points"] = (("injection", "coordinate"), selection.points)
            variables["injection_log_weights"] = ("injection", selection.log_weights)
            attrs |= {"generated": selection.generated, "rate_unit": selection.rate_unit or ""}
        names = {"coordinate": self.coordinates, "parameter": tuple(self.parameters)}
        coords = {axis: np.array(labels, dtype=str) for axis, labels in names.items()}
        return xr.Dataset(variables, coords=coords, attrs=attrs)

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> ParametricDensity:
        """Restore the density that `to_dataset` saved."""
        attrs, coordinates = dataset.attrs, tuple(map(str, dataset["coordinate"].values))
        axes = tuple(dataset[f"nodes_{k}"].values for k in range(len(coordinates)))
        names, fiducial, selection = map(str, dataset["parameter"].values), None, None
        if "held_kappa" in attrs:
            fiducial = RedshiftModel(float(attrs["held_kappa"]), float(attrs["reference_redshift"]))
        if "generated" in attrs:
            selection = Selection(
                points=dataset["injection_points"].values,
                log_weights=dataset["injection_log_weights"].values,
                generated=int(attrs["generated"]),
                rate_unit=attrs["rate_unit"] or None,
            )
        return cls(
            coordinates=coordinates,
            nodes=Nodes(axes=axes, ordered=bool(attrs["ordered"])),
            spans=tuple(map(tuple, dataset["node_spans"].values.astype(bool).tolist())),
            factors=dataset["node_factors"].values,
            scales=dataset["node_scales"].values,
            parameters=dict(zip(names, dataset["kept_parameters"].values, strict=True)),
            kappa=dataset["kept_kappa"].values if "kept_kappa" in dataset else None,
            ranges=dataset["node_ranges"].values,
            selection=selection,
            fiducial=fiducial,
            deconvolved=bool(attrs["deconvolved"]),
        )

    @cached_property
    def _detectable_points(self) -> tuple[Floats, sparse.csr_array, Floats]:
        """Points, their interpolator, and the detections that each represents at unit density."""
        if (selection := self.selection) is None:
            points, exposure = self.nodes.build_quadrature()
        else:
            group = WeightedSampleGroups.from_group(selection.points, selection.log_weights, 1)
            group = group.remove_evolution(self.fiducial, self.coordinates, None)
            points, exposure = group.points, np.exp(group.log_weights)
        return points, self.nodes.build_interpolator(points), exposure
