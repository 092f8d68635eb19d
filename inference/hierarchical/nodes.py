"""The nodes at which a density is evaluated, and linear interpolation between them.

Each cell is divided into simplices along its main diagonal (Kuhn's triangulation). A point then
needs only d + 1 nodes, and one with m1 >= m2 needs no node with m2 > m1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from popstudy.inference.grid import OUTSIDE
from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.jit import compile_kernel

GAUSS_POINTS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)  # as fractions of a cell

Spans = tuple[tuple[bool, ...], ...]  # for each factor of a density, the axes that it depends on


@dataclass(frozen=True, kw_only=True, eq=False)
class Nodes:
    """A rectilinear grid with any spacing. The density is zero outside it."""

    axes: tuple[Floats, ...]
    ordered: bool = False  # the first two axes are the same, and only x1 >= x2 is inside

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes along each axis."""
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        """The number of nodes."""
        return int(np.prod(self.shape))

    @property
    def bounds(self) -> Floats:
        """(coordinate, 2): the first and last node along each axis."""
        return np.array([axis[[0, -1]] for axis in self.axes])

    @cached_property
    def inner_axes(self) -> list[Floats]:
        """The axes with their end points moved just inside, where a density is still defined."""
        inner = [axis.copy() for axis in self.axes]
        for axis in inner:
            axis[[0, -1]] += 1e-6 * (axis[[1, -2]] - axis[[0, -1]])
        return inner

    def contains(self, points: Floats) -> Bools:
        """Return whether each point is inside the grid."""
        inside = points[:, 0] >= points[:, 1] if self.ordered else np.ones(len(points), bool)
        for values, axis in zip(points.T, self.axes, strict=True):
            inside &= (axis[0] <= values) & (values <= axis[-1])
        return inside

    def find_cells(self, points: Floats) -> tuple[Ints, Floats]:
        """Return each point's (point, axis) cell or nearest cell, and its fractional position."""
        cells, fractions = np.empty(points.shape, np.int64), np.empty(points.shape)
        for k, axis in enumerate(self.axes):
            _find_cells(points[:, k], axis, cells[:, k], fractions[:, k])
        return cells, fractions

    def locate(self, points: Floats) -> tuple[Ints, Floats]:
        """Return the (point, vertex) nodes of each point's simplex, or OUTSIDE, and weights."""
        strides = np.cumprod([1, *self.shape[:0:-1]])[::-1].copy()
        vertices, weights = _find_simplices(*self.find_cells(points), strides)
        vertices[~self.contains(points)] = OUTSIDE
        return vertices, weights

    def build_interpolator(self, points: Floats) -> sparse.csr_array:
        """Return the (point, node) matrix that interpolates node values to `points`."""
        vertices, weights = self.locate(points)
        starts = vertices.shape[1] * np.arange(len(points) + 1)
        entries = (weights * (vertices >= 0)).ravel(), vertices.clip(0).ravel(), starts
        return sparse.csr_array(entries, shape=(len(points), self.size))

    def get_factor_indices(self, spans: Spans, nodes: Ints) -> Ints:
        """Return the (factor, node) indices of these nodes' values in the concatenated factors."""
        indices, rows, start = np.array(np.unravel_index(nodes, self.shape)), [], 0
        for span in map(np.array, spans):
            shape = np.where(span, self.shape, 1)
            rows.append(start + np.ravel_multi_index(tuple(indices * span[:, None]), shape))
            start += shape.prod()
        return np.array(rows)

    def build_quadrature(self, fixed: dict[int, float] | None = None) -> tuple[Floats, Floats]:
        """Return the two-point Gauss rule's points and volumes, with some axes `fixed`."""
        rules = [_build_gauss_rule(axis) for axis in self.axes]
        for axis, value in (fixed or {}).items():
            rules[axis] = np.array([value]), np.ones(1)
        meshes = (np.meshgrid(*arrays, indexing="ij") for arrays in zip(*rules, strict=True))
        points, lengths = (np.column_stack(list(map(np.ravel, mesh))) for mesh in meshes)
        volumes = lengths.prod(axis=1)
        if self.ordered:
            volumes *= np.heaviside(points[:, 0] - points[:, 1], 0.5)
        return points[volumes > 0], volumes[volumes > 0]


def _build_gauss_rule(axis: Floats) -> tuple[Floats, Floats]:
    widths = np.diff(axis)
    return (axis[:-1, None] + widths[:, None] * GAUSS_POINTS).ravel(), np.repeat(widths / 2, 2)


@compile_kernel
def _find_cells(values: Floats, axis: Floats, cells: Ints, fractions: Floats) -> None:
    """Find cells by bisection, within brackets from a lookup table of equal slices."""
    slice_count, last = 4 * len(axis), len(axis) - 2
    width = (axis[-1] - axis[0]) / slice_count
    first = np.searchsorted(axis, axis[0] + width * np.arange(slice_count + 1), side="right") - 1
    for i in range(len(values)):
        value = min(max(values[i], axis[0]), axis[-1])
        index = min(int((value - axis[0]) / width), slice_count - 1)
        low, high = min(first[index], last), min(first[index + 1], last)
        while low < high:
            middle = (low + high + 1) // 2
            if axis[middle] <= value:
                low = middle
            else:
                high = middle - 1
        cells[i] = low
        fractions[i] = min(max((value - axis[low]) / (axis[low + 1] - axis[low]), 0.0), 1.0)


@compile_kernel
def _find_simplices(cells: Ints, fractions: Floats, strides: Ints) -> tuple[Ints, Floats]:
    """From a cell's lowest vertex, step along each axis in order of decreasing fraction."""
    count, dimensions = cells.shape
    vertices = np.empty((count, dimensions + 1), np.int64)
    weights, remaining = np.empty((count, dimensions + 1)), np.empty(dimensions)
    for i in range(count):
        node, previous = 0, 1.0
        for axis in range(dimensions):
            node += cells[i, axis] * strides[axis]
            remaining[axis] = fractions[i, axis]
        for step in range(dimensions):
            largest = 0
            for axis in range(1, dimensions):
                if remaining[axis] > remaining[largest]:
                    largest = axis
            vertices[i, step], weights[i, step] = node, previous - remaining[largest]
            node, previous, remaining[largest] = node + strides[largest], remaining[largest], -1.0
        vertices[i, dimensions], weights[i, dimensions] = node, previous
    return vertices, weights
