"""`Measurements`, the model of each value's uncertainty that every method reads."""

from dataclasses import dataclass

import numpy as np

from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.measurements.ties import classify_catalogue_ties, describe_ties
from popstudy.popsim.measurements.validation import LOWER_LIMIT, UPPER_LIMIT, DeclaredMeasurements


@dataclass(frozen=True, kw_only=True, eq=False)
class Measurements:
    """The measurement information of each value. Access it as `Catalogue.measurements`.

    An object's measured value is its true value plus an error, and is known to lie between `lower`
    and `upper`.

    Attributes
    ----------
    points : ndarray, shape (object, coordinate)
        The values as listed.
    lower, upper : ndarray, shape (object, coordinate)
        Both equal the point if it is exact. They span the interval of a rounded value. One is
        infinite for a limit, or for a pile-up at an edge. Both are infinite for a pile-up inside
        the range, such as a default value, which is uninformative.
    errors : ndarray, shape (object, coordinate, 2), or None
        The errors below and above each point. None if there are none, or all are 0.
    correlations : ndarray, shape (object, coordinate, coordinate), or None
        The errors' correlations. None if the errors are independent.
    weights : ndarray, shape (object,), or None
        The number of objects that each row represents.
    originals : ndarray of int, shape (object,)
        The first row that lists the same object, which is the row itself unless it is a duplicate.
    categorical : ndarray of bool, shape (coordinate,)
        Whether a coordinate holds categories or small counts, whose levels are not populations.
    notes : tuple of str
        Messages for the user on how tied values were classified.
    """

    points: Floats
    lower: Floats
    upper: Floats
    errors: Floats | None
    correlations: Floats | None
    weights: Floats | None
    originals: Ints
    categorical: Bools
    notes: tuple[str, ...]

    @classmethod
    def from_catalogue(cls, catalogue: DeclaredMeasurements) -> Measurements:
        """Combine a catalogue's declared measurements with those inferred from its ties.

        Parameters
        ----------
        catalogue : Catalogue

        Returns
        -------
        Measurements
        """
        points, ties = catalogue.points, classify_catalogue_ties(catalogue)
        lower, upper = points - ties.half_widths[..., 0], points + ties.half_widths[..., 1]
        lower[(ties.limits == UPPER_LIMIT) | ties.in_pileup] = -np.inf
        upper[(ties.limits == LOWER_LIMIT) | ties.in_pileup] = np.inf
        errors = None
        if catalogue.errors is not None and catalogue.errors.any():
            skew = 0 if catalogue.asymmetries is None else catalogue.asymmetries
            errors = np.stack([catalogue.errors * (1 - skew), catalogue.errors * (1 + skew)], -1)
        return cls(
            points=points,
            lower=lower,
            upper=upper,
            errors=errors,
            correlations=None if errors is None else catalogue.correlations,
            weights=catalogue.weights,
            originals=ties.originals,
            categorical=ties.categorical,
            notes=describe_ties(catalogue, ties),
        )

    of = from_catalogue  # the name in version 0.2

    @property
    def distinct(self) -> Ints:
        """The indices of the rows that duplicate no earlier row."""
        return np.flatnonzero(self.originals == np.arange(len(self.originals)))

    @property
    def censored(self) -> Bools:
        """(object, coordinate): whether a value is a limit, or unknown."""
        return np.isinf(self.upper - self.lower)

    @property
    def limits(self) -> Ints:
        """(object, coordinate): 1 for an upper limit, -1 for a lower, and otherwise 0."""
        return np.isinf(self.lower).astype(np.int8) - np.isinf(self.upper)

    @property
    def rounded(self) -> Bools:
        """(object, coordinate): whether a value represents a finite interval."""
        return (self.upper > self.lower) & ~self.censored

    @property
    def is_plain(self) -> bool:
        """Whether the catalogue has no rounding, limits, categories or duplicates."""
        distinct = len(self.distinct) == len(self.points) and not self.categorical.any()
        return distinct and bool((self.lower == self.upper).all())

    def gaussian_errors(self) -> tuple[Floats, Floats] | None:
        """Match a Gaussian to the moments of each object's errors. Return None without errors.

        Returns
        -------
        shifts : ndarray, shape (object, coordinate)
            Its mean, as an offset from the point. It is 0 for symmetric errors.
        covariances : ndarray, shape (object, coordinate, coordinate)
        """
        if self.errors is None:
            return None
        # The point is the median, with half of a normal distribution on each side.
        shifts = (self.errors[..., 1] - self.errors[..., 0]) / np.sqrt(2 * np.pi)
        sigmas = np.sqrt((self.errors**2).mean(axis=-1) - shifts**2)
        matrices = np.eye(sigmas.shape[1]) if self.correlations is None else self.correlations
        return shifts, matrices * sigmas[:, :, None] * sigmas[:, None]
