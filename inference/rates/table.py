"""A fitted population as its rate in each bin of a grid, from which all rate curves follow."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from popstudy.inference.grid import Grid
from popstudy.popsim.arrays import Floats
from popstudy.popsim.gw.coordinates import derive_quantities

_LATTICE_SIZE, _MAX_POINTS_PER_BIN = 2**19, 512


@dataclass(frozen=True, kw_only=True, eq=False)
class RateTable:
    """Posterior draws of the rate in each bin of a grid, uniform within a bin."""

    grid: Grid
    rates: Floats  # (draw, bin): NaN where the bin is unconstrained
    unit: str | None = None  # None if the rates are expected numbers of objects
    # With a unit, rates along an axis `redshift` apply at each redshift, and are not additive.
    # False makes it an ordinary axis.
    evolves: bool = True

    @property
    def has_evolution(self) -> bool:
        """Whether the table gives the rate at each of several redshifts."""
        return self.evolves and self.unit is not None and "redshift" in self.grid.coordinates

    @cached_property
    def lattice(self) -> pd.DataFrame:
        """Every derivable quantity, at equally many points in each bin in turn."""
        count = int(np.clip(_LATTICE_SIZE // len(self.grid), 4, _MAX_POINTS_PER_BIN))
        points = self.grid.build_lattice(count)
        return derive_columns(dict(zip(self.grid.coordinates, points.T, strict=True)))

    def integrate(self, fractions: Floats) -> Floats:
        """Return (draw, region) rates, from the (bin, region) `fractions` of each bin in a region.

        Unconstrained bins are omitted. A region that has only those is NaN.
        """
        constrained = ~np.isnan(self.rates[0])
        undefined = fractions.any(axis=0) & ~fractions[constrained].any(axis=0)
        return np.where(undefined, np.nan, self.rates[:, constrained] @ fractions[constrained])


@runtime_checkable
class HasRates(Protocol):
    """A fitted density that provides rate curves."""

    @property
    def coordinates(self) -> tuple[str, ...]:
        """The density's coordinates."""

    @property
    def rate_unit(self) -> str | None:
        """The unit of its rates, if they are physical."""

    def to_rate_table(self, quantities: Collection[str]) -> RateTable:
        """Return a table from whose coordinates as many of `quantities` as possible follow."""


def derive_columns(coordinates: Mapping[str, Floats]) -> pd.DataFrame:
    """Return the coordinates, the arguments of logarithmic ones, and derived merger quantities."""
    columns = dict(coordinates)
    for name, values in coordinates.items():
        if logarithm := re.fullmatch(r"(ln|log10)\((\w+)\)", name):
            columns.setdefault(logarithm[2], (np.e if logarithm[1] == "ln" else 10.0) ** values)
    return pd.DataFrame(derive_quantities(columns), copy=False)
