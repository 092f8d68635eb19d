"""The distinct values of a column, called its levels."""

from dataclasses import dataclass

import numpy as np

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.measurements.parameters import TIES


@dataclass(frozen=True, kw_only=True, eq=False)
class UniqueValues:
    """A column's levels in ascending order, with their counts."""

    values: Floats  # (level,)
    counts: Ints  # (level,)
    row_levels: Ints  # (row,): the level index of each row

    @classmethod
    def from_column(cls, column: Floats) -> UniqueValues:
        """Find the levels of a non-empty column."""
        order = np.argsort(column)
        ascending = column[order]
        counts, row_levels = _count_runs(ascending), np.empty(len(column), int)
        row_levels[order] = np.repeat(np.arange(len(counts)), counts)
        return cls(
            values=ascending[np.cumsum(counts) - counts], counts=counts, row_levels=row_levels
        )

    @property
    def neighbour_distances(self) -> Floats:
        """The distance from each row's value to the nearest other level."""
        gaps = np.diff(self.values, prepend=-np.inf, append=np.inf)
        return np.minimum(gaps[:-1], gaps[1:])[self.row_levels]


def count_max_ties(column: Floats) -> int:
    """Count the occurrences of the most frequent value."""
    return int(_count_runs(np.sort(column)).max()) if len(column) else 0


def _count_runs(ascending: Floats) -> Ints:
    quarter = len(ascending) // 4
    interquartile_range = ascending[-1 - quarter] - ascending[quarter]
    return np.diff(
        np.flatnonzero(
            np.r_[True, np.diff(ascending) > TIES.level_tolerance * interquartile_range, True]
        )
    )
