"""Exclude rows from a table, recording the count for each reason."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Bools
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.expressions import parse_expression


@dataclass(frozen=True, kw_only=True)
class RowFilter:
    """The remaining rows of a table, and the exclusions that led to them."""

    frame: pd.DataFrame  # keeps the original row index
    noun: str = "rows"
    exclusions: tuple[tuple[int, str], ...] = ()  # (row count, reason)

    def exclude(self, mask: Bools | pd.Series, reason: str) -> RowFilter:
        """Drop the masked rows. A Series is aligned by index, so it may cover excluded rows."""
        if isinstance(mask, pd.Series):
            mask = mask.loc[self.frame.index].to_numpy(dtype=bool)
        if not mask.any():
            return self
        exclusions = (*self.exclusions, (int(mask.sum()), reason))
        rows = replace(self, frame=self.frame[~mask], exclusions=exclusions)
        if mask.all():
            raise InputError(f"No {self.noun} are left. {' '.join(rows.notes[1:])}")
        return rows

    def apply_condition(self, condition: str | None) -> RowFilter:
        """Keep the rows for which `condition` is true, and not false or undefined."""
        if condition is None:
            return self
        expression = parse_expression(condition, list(self.frame.columns))
        if not expression.is_condition:
            raise InputError(f"`where` must be a condition such as 'x > 0', but got {condition!r}.")
        result = pd.Series(expression.evaluate(self.frame), index=self.frame.index)
        rows = self.exclude(result == 0, f"fails {condition}")
        return rows.exclude(np.isnan(result), f"lacks a value to test {condition}")

    @property
    def notes(self) -> tuple[str, ...]:
        """The number of remaining rows, and the number excluded for each reason."""
        total = len(self.frame) + sum(count for count, _ in self.exclusions)
        reasons = (f"Excluded {count}: {reason}." for count, reason in self.exclusions)
        return (f"Kept {len(self.frame)} of {total} {self.noun}.", *reasons)
