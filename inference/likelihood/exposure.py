"""Each bin's exposure: its volume, or the sum of its injections' weights."""

from dataclasses import dataclass

import numpy as np

from popstudy.inference.grid import OUTSIDE, Grid
from popstudy.inference.likelihood.reduction import InjectionSums
from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.catalogue import Selection
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.coordinates import derive_quantities

MIN_EFFECTIVE_INJECTIONS = 4  # in a bin, whose exposure then has a relative error of 50%
MIN_UNPOOLED_INJECTIONS = 10  # with fewer, the exposure is shrunk towards its neighbours'
_LATTICE_SIZE = 64  # points per bin
_TINY = np.finfo(float).tiny


@dataclass(frozen=True, kw_only=True, eq=False)
class Exposure(InjectionSums):
    """The exposure of a grid's bins."""

    volumes: Floats  # (bin,): the volume within the injections' range

    @property
    def constrained(self) -> Bools:
        """(bin,): whether the sensitivity is known."""
        return self.values > 0


def compute_exposure(grid: Grid, selection: Selection | None) -> Exposure:
    """Sum the injections in each bin.

    A bin is constrained if it has enough of them or, so that a fine grid has no holes, if most of
    its neighbours have some.
    """
    if selection is None:
        return Exposure(values=grid.volumes, volumes=grid.volumes)
    bins = grid.locate(selection.points)
    bins, weights = bins[bins != OUTSIDE], np.exp(selection.log_weights[bins != OUTSIDE])
    sums, squares = (np.bincount(bins, weights**power, len(grid)).astype(float) for power in (1, 2))
    counts = sums**2 / np.maximum(squares, _TINY)
    if not (sufficient := counts >= MIN_EFFECTIVE_INJECTIONS).any():
        raise InputError(
            f"Expected {MIN_EFFECTIVE_INJECTIONS} effective injections in some bin, but got at "
            f"most {counts.max():.1f}. Use more `injections` or fewer `bins`, and check that the "
            "injections have the catalogue's coordinates."
        )
    covered = np.maximum(_compute_coverage(grid, selection.points), (sums > 0) / _LATTICE_SIZE)
    volumes = grid.volumes * covered
    neighbours = np.column_stack([np.arange(len(grid)), grid.find_neighbours(corners=True)])
    if "redshift" in grid.coordinates:  # the sensitivity differs too much between redshift bins
        layers = grid.indices[:, grid.coordinates.index("redshift")]
        neighbours = np.where(layers[neighbours] == layers[:, None], neighbours, OUTSIDE)
    local_sums, local_squares, local_volumes = (
        np.append(values, 0)[neighbours] for values in (sums, squares, volumes)
    )
    surrounded = 2 * (local_sums > 0).sum(axis=1) > (local_volumes > 0).sum(axis=1)
    pooled_counts = local_sums.sum(axis=1) ** 2 / np.maximum(local_squares.sum(axis=1), _TINY)
    poolable = (volumes > 0) & surrounded & (pooled_counts >= MIN_EFFECTIVE_INJECTIONS)
    # Shrink, because a fit would put a large rate wherever noise made the exposure too low.
    pooled = volumes * local_sums.sum(axis=1) / np.maximum(local_volumes.sum(axis=1), _TINY)
    reliability, constrained = (
        np.minimum(counts / MIN_UNPOOLED_INJECTIONS, 1),
        sufficient | poolable,
    )
    return Exposure(
        values=(reliability * sums + (1 - reliability) * pooled) * constrained,
        volumes=volumes,
        squares=squares * constrained,
        generated=selection.generated,
    )


def _compute_coverage(grid: Grid, injections: Floats) -> Floats:
    """Return the fraction of each bin within the injections' range.

    That includes their range in both masses, whose limits cut across a grid in (ln_m1, q).
    """
    lattice, injected = (
        derive_quantities(dict(zip(grid.coordinates, points.T, strict=True)))
        for points in (grid.build_lattice(_LATTICE_SIZE), injections)
    )
    inside = np.ones(len(grid) * _LATTICE_SIZE, dtype=bool)
    for name in {*grid.coordinates, "m1", "m2"} & injected.keys():
        low, high = np.nanmin(injected[name]), np.nanmax(injected[name])
        inside &= (low <= lattice[name]) & (lattice[name] <= high)
    return inside.reshape(len(grid), -1).mean(axis=1)
