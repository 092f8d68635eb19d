"""Compress summaries to the few linear combinations that depend on the parameters.

The summaries are regressed on polynomials in the parameters, and the combinations with the highest
ratio of predicted to residual variance are retained: this is canonical correlation analysis.
"""

from dataclasses import dataclass, replace
from math import comb
from typing import Self

import numpy as np
from scipy import linalg
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from sklearn.preprocessing import PolynomialFeatures

from popstudy.popsim.arrays import Bools, Floats, Ints

MAX_LINEAR_SIGMAS = 4  # beyond this z-score, tails are compressed logarithmically
MAX_COMPONENTS = 40
FOLD_COUNT = 5
MIN_SIMULATIONS_PER_TERM = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class Standardiser:
    """A robust scaling of columns, in which a few outlying simulations do not dominate."""

    is_log: Bools  # for each column, whether it is positive and strongly right-skewed
    floor: Floats
    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, table: Floats) -> Self:
        """Fit the scaling to the rows of `table`."""
        low, median, high = np.quantile(table, [0.05, 0.5, 0.95], axis=0)
        is_log = (table.min(axis=0) > 0) & (high - median > 2 * (median - low))
        floor = np.where(is_log, table.min(axis=0) / 1000, 1)
        values = _take_logarithms(table, is_log, floor)
        low, median, high = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
        scale = (high - low) / 3.29  # the standard deviation of a normal column
        fallback = np.maximum(np.ptp(values, axis=0), 1e-6 * abs(median))  # if nearly constant
        scale = np.where(scale > 1e-9 * abs(median), scale, fallback)
        return cls(is_log=is_log, floor=floor, centre=median, scale=np.where(scale > 0, scale, 1))

    def compute_z_scores(self, table: Floats) -> Floats:
        """Compute each value's distance from its column's centre, in standard deviations."""
        return (_take_logarithms(table, self.is_log, self.floor) - self.centre) / self.scale

    def transform(self, table: Floats) -> Floats:
        """Return the z-scores, with their tails compressed."""
        z = self.compute_z_scores(table)
        excess = np.maximum(abs(z) - MAX_LINEAR_SIGMAS, 0)
        return z - np.sign(z) * (excess - np.log1p(excess))

    def invert(self, scaled: Floats) -> Floats:
        """Invert `transform`."""
        excess = np.maximum(abs(scaled) - MAX_LINEAR_SIGMAS, 0)
        z = scaled + np.sign(scaled) * (np.expm1(excess) - excess)
        values = self.centre + self.scale * z
        return np.exp(values, out=values, where=self.is_log)


@dataclass(frozen=True, kw_only=True, eq=False)
class Compression:
    """A projection of summaries onto their canonical components, the most informative first."""

    standardiser: Standardiser
    mean: Floats
    directions: Floats  # (summary, component): each has unit variance at fixed parameters
    signal: Floats  # (component,): the additional variance due to the parameters
    informative_count: int  # the number of components whose signal is above the noise level

    @classmethod
    def fit(cls, summaries: Floats, parameters: Floats, groups: Ints) -> Self:
        """Fit to the simulations' summaries, scaled parameters and numbered choices."""
        standardiser = Standardiser.fit(summaries)
        scaled = standardiser.transform(summaries)
        mean, design = scaled.mean(axis=0), _build_design(parameters, groups)
        predicted = design @ np.linalg.lstsq(design, scaled - mean, rcond=1e-9)[0]
        residuals = scaled - mean - predicted
        row_count, summary_count = scaled.shape
        noise = residuals.T @ residuals / (row_count - design.shape[1])
        # Regularise, since summaries may be collinear, constant, or many for the simulations.
        noise += np.diag(np.diag(noise) * (summary_count / row_count) ** 2 + 1e-10)
        signal, directions = linalg.eigh(predicted.T @ predicted / row_count, noise)
        # The Marchenko-Pastur edge is the largest eigenvalue that noise alone would give.
        edge = (np.sqrt(design.shape[1] / row_count) + np.sqrt(summary_count / row_count)) ** 2
        return cls(
            standardiser=standardiser,
            mean=mean,
            directions=directions[:, ::-1],
            signal=signal[::-1].clip(0),
            informative_count=int(np.clip((signal > 1.5 * edge).sum(), 1, MAX_COMPONENTS)),
        )

    def whiten(self, summaries: Floats) -> Floats:
        """Return all components, each in units of its scatter at fixed parameters."""
        return (self.standardiser.transform(summaries) - self.mean) @ self.directions

    def compute_features(self, summaries: Floats) -> Floats:
        """Return the informative components on a scale of about 1, shrunk if mostly noise."""
        weights = (self.signal / (1 + self.signal)) ** 1.5 / np.sqrt(1 + self.signal)
        return (self.whiten(summaries) * weights)[:, : self.informative_count]


class CrossFittedCompression:
    """One compression for each cross-validation fold.

    A compression overfits its training simulations. So that errors measured on them hold for a new
    catalogue, `out_of_fold_features` (simulation, feature) come from the fold that excludes each.
    """

    def __init__(self, summaries: Floats, parameters: Floats, groups: Ints) -> None:
        reference = Compression.fit(summaries, parameters, groups).compute_features(summaries)
        self._folds, self.out_of_fold_features = [], np.empty_like(reference)
        for train, test in KFold(FOLD_COUNT).split(summaries):
            compression = Compression.fit(summaries[train], parameters[train], groups[train])
            project = replace(compression, informative_count=reference.shape[1]).compute_features
            # Components differ between folds in order and sign, so align them with the reference.
            alignment = LinearRegression().fit(project(summaries), reference)
            self._folds.append((project, alignment))
            self.out_of_fold_features[test] = alignment.predict(project(summaries[test]))

    def compute_features(self, summaries: Floats) -> Floats:
        """Return the features of new catalogues, clipped to near the training range."""
        by_fold = [alignment.predict(project(summaries)) for project, alignment in self._folds]
        low, high = self.out_of_fold_features.min(axis=0), self.out_of_fold_features.max(axis=0)
        return np.clip(np.mean(by_fold, axis=0), low - (high - low) / 5, high + (high - low) / 5)


def _take_logarithms(table: Floats, is_log: Bools, floor: Floats) -> Floats:
    return np.where(is_log, np.log(np.maximum(table, floor)), table)


def _build_design(parameters: Floats, groups: Ints) -> Floats:
    """Build a polynomial design for each group, of the highest degree that the rows support."""
    indicators = (groups[:, None] == np.unique(groups)).astype(float)
    row_count, parameter_count = parameters.shape
    if not parameter_count:
        return indicators
    max_terms = row_count / MIN_SIMULATIONS_PER_TERM / indicators.shape[1]
    degree = max([1, *(d for d in (2, 3, 4) if comb(parameter_count + d, d) <= max_terms)])
    powers = PolynomialFeatures(degree).fit_transform(parameters)
    return (indicators[:, :, None] * powers[:, None, :]).reshape(row_count, -1)
