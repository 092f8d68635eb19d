"""The regular grid of a piecewise-constant density."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from popstudy.popsim.arrays import Floats, Ints

OUTSIDE = -1  # the index of a point that is in no bin
_IRRATIONAL_STEPS = np.array([(5**0.5 - 1) / 2, 2**0.5 - 1, 3**0.5 - 1])


@dataclass(frozen=True, kw_only=True, eq=False)
class Grid:
    """Equal cells over a box. Its bins are the cells that can contain an object.

    Those are all the cells, unless the grid is `ordered` (x1 >= x2). Only half the box then has
    bins, and those on the diagonal have half the volume.
    """

    coordinates: tuple[str, ...]
    shape: tuple[int, ...]
    ranges: Floats  # (coordinate, 2)
    ordered: bool = False
    smoothness: tuple[float, ...] = ()  # factors on the prior's correlation length, by axis
    matern: bool = False  # whether the prior's kernel is Matérn or squared-exponential

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def widths(self) -> Floats:
        """(coordinate,): the side lengths of a cell."""
        return (self.ranges[:, 1] - self.ranges[:, 0]) / self.shape

    @cached_property
    def edges(self) -> tuple[Floats, ...]:
        """The cell edges along each axis."""
        pairs = zip(self.ranges, self.shape, strict=True)
        return tuple(np.linspace(low, high, count + 1) for (low, high), count in pairs)

    @cached_property
    def indices(self) -> Ints:
        """(bin, coordinate): each bin's index along each axis."""
        indices = np.indices(self.shape).reshape(len(self.shape), -1).T
        return indices[indices[:, 0] >= indices[:, 1]] if self.ordered else indices

    @cached_property
    def cells(self) -> Ints:
        """(bin,): each bin's index in the flattened box."""
        return np.ravel_multi_index(tuple(self.indices.T), self.shape)

    @cached_property
    def bin_of_cell(self) -> Ints:
        """(cell,): on an ordered grid, a cell beyond the diagonal maps to its mirror image."""
        bins = np.full(self.shape, OUTSIDE)
        bins[tuple(self.indices.T)] = np.arange(len(self))
        return (np.maximum(bins, bins.swapaxes(0, 1)) if self.ordered else bins).ravel()

    @cached_property
    def centres(self) -> Floats:
        """(bin, coordinate): the centre of each bin's cell."""
        return self.ranges[:, 0] + (self.indices + 0.5) * self.widths

    @cached_property
    def centroids(self) -> Floats:
        """(bin, coordinate): each bin's centre of mass, which is off centre on the diagonal."""
        centroids = self.centres.copy()
        if self.ordered:
            diagonal = self.indices[:, 0] == self.indices[:, 1]
            centroids[diagonal, :2] += self.widths[:2] * [1 / 6, -1 / 6]
        return centroids

    @cached_property
    def volumes(self) -> Floats:
        """(bin,): each bin's volume."""
        volumes = np.full(len(self), self.widths.prod())
        if self.ordered:
            volumes[self.indices[:, 0] == self.indices[:, 1]] /= 2
        return volumes

    def locate(self, points: Floats) -> Ints:
        """Return the bin of each point, or OUTSIDE."""
        cells, inside = np.zeros(len(points), np.int64), np.ones(len(points), bool)
        for values, (low, high), count in zip(points.T, self.ranges, self.shape, strict=True):
            inside &= (values >= low) & (values <= high)
            steps = np.clip((values - low) * (count / (high - low)), 0, count - 1)
            cells = cells * count + steps.astype(np.int64)
        return np.where(inside, self.bin_of_cell[cells], OUTSIDE)

    def find_neighbours(self, *, corners: bool) -> Ints:
        """Return the (bin, direction) neighbours across faces, or also corners, or OUTSIDE."""
        steps = np.indices((3,) * len(self.shape)).reshape(len(self.shape), -1).T - 1
        distances = np.abs(steps).sum(axis=1)
        steps = steps[distances > 0 if corners else distances == 1]
        padded = np.full(np.add(self.shape, 2), OUTSIDE)
        padded[tuple(self.indices.T + 1)] = np.arange(len(self))
        return np.ascontiguousarray(padded[tuple((self.indices[:, None] + steps + 1).T)].T)

    def to_image(self, values: Floats) -> Floats:
        """Arrange (bin,) `values` in the grid's shape, with NaN in cells that are not bins."""
        image = np.full(self.shape, np.nan)
        image[tuple(self.indices.T)] = values
        return image

    def draw_points(self, bins: Ints, rng: np.random.Generator) -> Floats:
        """Draw a uniform point in each of `bins`."""
        return self._to_points(bins, rng.random((len(bins), len(self.shape))))

    def build_lattice(self, count: int) -> Floats:
        """Return `count` low-discrepancy points per bin, as (bin * count, coordinate).

        They are also evenly spaced along every axis, which suits cuts such as m1 > 45.
        """
        steps = np.append(1 / count, _IRRATIONAL_STEPS)[: len(self.shape)]
        ranks = (np.outer(np.arange(count), steps) % 1).argsort(axis=0).argsort(axis=0)
        fractions = np.tile((ranks + 0.5) / count, (len(self), 1))
        return self._to_points(np.arange(len(self)).repeat(count), fractions)

    def _to_points(self, bins: Ints, fractions: Floats) -> Floats:
        points = self.centres[bins] + self.widths * (fractions - 0.5)
        if self.ordered:
            points[:, :2] = np.sort(points[:, :2])[:, ::-1]
        return points


def format_ranges(coordinates: Iterable[str], ranges: Floats) -> str:
    """Describe (coordinate, 2) `ranges`, with a logarithm such as ln_m1 shown as m1."""
    texts = []
    for name, bounds in zip(coordinates, ranges, strict=True):
        low, high = np.exp(np.minimum(bounds, 700)) if name.startswith("ln_") else bounds
        texts.append(f"{name.removeprefix('ln_')} from {low:.3g} to {high:.3g}")
    return " and ".join(texts)
