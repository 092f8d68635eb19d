"""Bin mergers in natural coordinates, so that results do not depend on the parametrisation.

`m1,q`, `q,log10(m1)` and `ln_m1,m2/m1` all become (ln_m1, q). Other catalogues are unchanged.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue, Selection
from popstudy.popsim.gw import coordinates as gw
from popstudy.popsim.gw.masses import MASS_COORDINATES, MASS_RANGES


@dataclass(frozen=True, kw_only=True)
class GridTransform:
    """The map between a catalogue's coordinates and the grid's."""

    names: tuple[str, ...]  # the catalogue's coordinates
    expressions: tuple[str, ...]  # for each, its expression in a merger quantity, or ""

    @classmethod
    def from_catalogue(cls, catalogue: Catalogue) -> GridTransform:
        """Recognise merger quantities, only in posterior samples with physical values."""
        if catalogue.samples is None:
            return cls.create_identity(catalogue.coordinates)
        expressions, quantities = [], set()
        for name, values in zip(catalogue.coordinates, catalogue.points.T, strict=True):
            expression = catalogue.definitions.get(name, name)
            transform = gw.find_transform(expression)
            if (
                transform
                and transform.quantity not in quantities
                and _is_physical(transform, values)
            ):
                quantities.add(transform.quantity)
            else:
                expression = ""
            expressions.append(expression)
        return cls(names=catalogue.coordinates, expressions=tuple(expressions))

    @classmethod
    def create_identity(cls, names: tuple[str, ...]) -> GridTransform:
        """Return the transform that changes nothing."""
        return cls(names=names, expressions=("",) * len(names))

    @cached_property
    def axis_transforms(self) -> dict[int, gw.CoordinateTransform]:
        """The transform of each of the catalogue's axes that is a merger quantity."""
        transforms = (text and gw.find_transform(text) for text in self.expressions)
        return {axis: transform for axis, transform in enumerate(transforms) if transform}

    @cached_property
    def axis_order(self) -> list[int]:
        """The catalogue's axis for each of the grid's. Masses come first, m1 before m2."""
        order, transforms = list(gw.NATURAL_COORDINATES), self.axis_transforms.items()
        ranks = {axis: order.index(transform.quantity) for axis, transform in transforms}
        return sorted(range(len(self.names)), key=lambda axis: ranks.get(axis, -1))

    @cached_property
    def coordinates(self) -> tuple[str, ...]:
        """The grid's coordinates."""
        names = list(self.names)
        for axis, transform in self.axis_transforms.items():
            names[axis] = gw.NATURAL_COORDINATES[transform.quantity]
        return tuple(names[axis] for axis in self.axis_order)

    def to_grid(self, points: Floats) -> Floats:
        """Convert `points` from the catalogue's coordinates to the grid's."""
        points = points.copy()
        for axis, transform in self.axis_transforms.items():
            points[:, axis] = transform.to_natural(points[:, axis])
        return points[:, self.axis_order]

    def from_grid(self, points: Floats) -> Floats:
        """Convert `points` from the grid's coordinates to the catalogue's."""
        points = points[:, np.argsort(self.axis_order)]
        for axis, transform in self.axis_transforms.items():
            points[:, axis] = transform.from_natural(points[:, axis])
        return points

    def compute_log_jacobian(self, natural: Floats) -> Floats:
        """Return ln |d catalogue coordinates / d grid coordinates| at the `natural` points."""
        total = np.zeros(len(natural))
        for axis, transform in self.axis_transforms.items():
            total += transform.compute_log_derivative(natural[:, self.axis_order.index(axis)])
        return total

    def transform_selection(self, selection: Selection) -> Selection:
        """Convert the injections and their weights to the grid's coordinates."""
        points = self.to_grid(selection.points)
        log_weights = selection.log_weights - self.compute_log_jacobian(points)
        return replace(selection, points=points, log_weights=log_weights)

    def transform_catalogue(self, catalogue: Catalogue) -> Catalogue:
        """Convert the catalogue, its sampling priors and injections to the grid's coordinates."""
        samples, selection, names = catalogue.samples, catalogue.selection, self.coordinates
        all_natural = all(transform.is_natural for transform in self.axis_transforms.values())
        if samples is None or (names == self.names and all_natural):
            return catalogue
        values, ordered = self.to_grid(samples.values), names[:2] == MASS_COORDINATES
        log_prior = samples.log_prior + self.compute_log_jacobian(values)
        ranges = {name: bounds for name, bounds in catalogue.ranges.items() if name in names}
        return Catalogue(
            points=self.to_grid(catalogue.points),
            coordinates=names,
            samples=replace(samples, values=values, log_prior=log_prior),
            selection=selection and self.transform_selection(selection),
            weights=catalogue.weights,
            columns=catalogue.columns,
            ranges=(MASS_RANGES if ordered else {}) | ranges,
            ordered=ordered,
            statistics=catalogue.statistics,
        )


def _is_physical(transform: gw.CoordinateTransform, values: Floats) -> bool:
    """Return whether the median of `values` is within the quantity's physical range."""
    median = np.median(values)
    if transform.is_natural:
        low, high = gw.QUANTITY_BOUNDS.get(transform.quantity, (-np.inf, np.inf))
        return transform.quantity in gw.MASS_NAMES or bool(low <= median <= high)
    return bool(transform.transformed.min() <= median <= transform.transformed.max())
