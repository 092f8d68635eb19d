"""Propagate the columns' errors, limits and rounding through the coordinate expressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.measurements.rounding import classify_ties, is_coarse
from popstudy.popsim.measurements.ties import describe_edge_pileups
from popstudy.popsim.measurements.unique_values import UniqueValues
from popstudy.popsim.measurements.validation import LOWER_LIMIT, UPPER_LIMIT
from popstudy.popsim.tables.expressions import Expression

# Bounds a transformed rounding interval by its linear approximation, as needed near log10(0).
_MAX_NONLINEAR_STRETCH = 2.0


@dataclass(frozen=True, eq=False)
class Propagator:
    """The coordinates, as functions of a table of plain numbers."""

    coordinates: Sequence[Expression]
    values: pd.DataFrame

    def propagate_errors(
        self, column_errors: Mapping[str, Floats], correlations: Mapping[tuple[str, str], Floats]
    ) -> dict[str, Any]:
        """Return a catalogue's `errors`, `asymmetries` and `correlations`, to first order.

        `column_errors` has each column's lower and upper errors, with shape (row, 2).
        `correlations` has an entry for each ordering of each correlated pair of columns.
        """
        terms = [self._linearise(coordinate, column_errors) for coordinate in self.coordinates]
        shifts, asymmetries = zip(*terms, strict=True)
        rho = {**correlations, **{(name, name): 1.0 for name in column_errors}}

        def compute_covariance(a: int, b: int) -> Any:
            pairs = (pair for pair in product(shifts[a], shifts[b]) if pair in rho)
            return sum(shifts[a][i] * shifts[b][j] * rho[i, j] for i, j in pairs)

        size, dimension = len(self.values), len(shifts)
        errors = np.sqrt(np.maximum([compute_covariance(a, a) for a in range(dimension)], 0)).T
        matrices = None
        for a, b in combinations(range(dimension), 2):
            if np.any(covariance := compute_covariance(a, b)):
                if matrices is None:
                    matrices = np.tile(np.eye(dimension), (size, 1, 1))
                correlation = _divide_clipped(covariance, errors[:, a] * errors[:, b])
                matrices[:, a, b] = matrices[:, b, a] = correlation
        if matrices is not None and correlations and np.isfinite(matrices).all():
            # Tabulated correlations are rounded, which may make a matrix slightly indefinite.
            ridge = np.maximum(-np.linalg.eigvalsh(matrices)[:, 0], 0)[:, None, None]
            matrices = (matrices + ridge * np.eye(dimension)) / (1 + ridge)
        skews = np.column_stack(asymmetries)
        return {"errors": errors, "asymmetries": skews, "correlations": matrices}

    def _linearise(
        self, coordinate: Expression, column_errors: Mapping[str, Floats]
    ) -> tuple[dict[str, Floats], Floats]:
        """Return the coordinate's shift for one sigma of each column, and its error asymmetry."""
        shifts: dict[str, Floats] = {}
        variances = np.zeros((len(self.values), 2))
        for name in coordinate.columns:
            errors = column_errors[name]
            sigma = (errors[:, 0] + errors[:, 1]) / 2
            derivative = coordinate.compute_derivative(self.values, name, sigma)
            derivative = np.where(sigma > 0, derivative, 0)[:, None]
            shifts[name] = derivative[:, 0] * sigma
            # Each side adds in quadrature. A decreasing expression swaps the sides.
            variances += (derivative * np.where(derivative < 0, errors[:, ::-1], errors)) ** 2
        lower, upper = np.sqrt(variances).T
        return shifts, _divide_clipped(upper - lower, upper + lower)

    def propagate_limits(self, flags: Mapping[str, Ints]) -> tuple[Ints, Bools]:
        """Return the (row, coordinate) limit flags, and the rows with an unbounded coordinate.

        A ratio of two upper limits is unbounded, as is a non-monotonic function of one.
        """
        upper, lower = np.zeros((2, len(self.values), len(self.coordinates)), bool)
        for axis, coordinate in enumerate(self.coordinates):
            for name in (name for name in coordinate.columns if flags[name].any()):
                rows = np.flatnonzero(flags[name])
                censored = self.values.iloc[rows]
                bound, scale = coordinate.evaluate(censored), np.abs(censored[name].to_numpy())
                scale[scale == 0] = 1e-6 * (np.abs(self.values[name]).max() or 1)
                # Step into the allowed range without changing sign, as for a flux limit.
                for step in (1e-4, 0.1, 0.5, 0.999):
                    shift = -flags[name][rows] * step * scale
                    shifted = coordinate.evaluate_shifted(censored, name, shift)
                    upper[rows, axis] |= shifted < bound
                    lower[rows, axis] |= shifted > bound
        return np.select([upper, lower], [UPPER_LIMIT, LOWER_LIMIT]), (upper & lower).any(axis=1)

    def propagate_rounding(
        self, flags: Mapping[str, Ints]
    ) -> tuple[Floats | None, dict[str, Ints], list[str]]:
        """Return a catalogue's `resolution`, the limit flags extended to edge pile-ups, and notes.

        Ties in a coordinate that is a bare column are handled by `Catalogue.measurements`.
        """
        derived = [item.columns for item in self.coordinates if not item.is_column]
        combined = {name for names in derived if len(names) > 1 for name in names}
        half_widths, extended, notes = {}, dict(flags), []
        for name in dict.fromkeys(name for names in derived for name in names):
            is_uncensored = flags[name] == 0
            values = self.values[name].to_numpy()[is_uncensored]
            ties = classify_ties(UniqueValues.from_column(values)) if is_coarse(values) else None
            if ties is None:
                continue
            half_widths[name] = np.zeros((len(self.values), 2))
            half_widths[name][is_uncensored] = ties.half_widths
            if name in combined and ties.edge_limits.any():
                extended[name] = flags[name].copy()
                extended[name][is_uncensored] = ties.edge_limits
                notes += describe_edge_pileups(name, values, ties.edge_limits)
        if not half_widths:
            return None, extended, notes
        intervals = [self._transform_interval(item, half_widths) for item in self.coordinates]
        return np.stack(intervals, axis=1), extended, notes

    def _transform_interval(self, coordinate: Expression, widths: Mapping[str, Floats]) -> Floats:
        """Transform the coarsest column's rounding interval, so that adjacent intervals tile."""
        widest, centre = np.zeros((len(self.values), 2)), coordinate.evaluate(self.values)
        for name in (name for name in coordinate.columns if name in widths):
            derivative = coordinate.compute_derivative(self.values, name, widths[name].sum(axis=1))
            derivative, steps = np.nan_to_num(derivative)[:, None], (widths[name] * [-1, 1]).T
            bounds = [coordinate.evaluate_shifted(self.values, name, step) for step in steps]
            sides = np.abs(np.column_stack(bounds) - centre[:, None])
            sides = np.fmin(sides, _MAX_NONLINEAR_STRETCH * np.abs(derivative) * widths[name])
            sides = np.where(derivative < 0, sides[:, ::-1], sides)
            widest = np.where((sides.sum(axis=1) > widest.sum(axis=1))[:, None], sides, widest)
        return widest


def _divide_clipped(numerator: Floats, denominator: Floats) -> Floats:
    zeros = np.zeros(numerator.shape)
    return np.divide(numerator, denominator, out=zeros, where=denominator > 0).clip(-1, 1)
