"""`Catalogue`, which a source returns and a method receives.

Points, errors, samples, true values and prior densities are all in the catalogue's coordinates,
which are the ones to cluster in (ln m, not m).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from popstudy.popsim.arrays import as_table, set_fields, take_rows
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.measurements.model import Measurements
from popstudy.popsim.measurements.validation import (
    DeclaredMeasurements,
    validate_measurement_fields,
)
from popstudy.popsim.samples import Samples, Selection
from popstudy.popsim.truth import Truth

__all__ = ["PER_OBJECT_FIELDS", "Catalogue", "Instrument", "Samples", "Selection"]

PER_OBJECT_FIELDS = (
    "points",
    "errors",
    "asymmetries",
    "correlations",
    "limits",
    "resolution",
    "weights",
)


class Instrument(Protocol):
    """A measurement model, which turns true values into data."""

    def observe(self, truth: Truth, rng: np.random.Generator) -> Catalogue:
        """Measure `truth.points`. The result holds the detected objects and their truth."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Catalogue(DeclaredMeasurements):
    """Objects with named coordinates, and their measurement information.

    Only `points` is required. Lists are accepted in place of arrays. Rounding, pile-ups at an edge
    and duplicate rows need not be declared: `measurements` infers them from the points.

    Parameters
    ----------
    points : array_like, shape (object, coordinate)
        Best estimates, or the values of limits. A flat array is one coordinate.
    coordinates : sequence of str, optional
        Names. By default they are ``x1``, ``x2`` and so on.
    definitions : mapping of str to str, optional
        The expression behind each coordinate that was renamed, as in ``M = ln(m1)``.
    errors : array_like, shape (object, coordinate), optional
        Standard deviations. With the shape (object, coordinate, 2) they are the errors below and
        above each point, and are stored as their mean and `asymmetries`.
    asymmetries : array_like, shape (object, coordinate), optional
        (above - below) / (above + below) of asymmetric errors.
    correlations : array_like, shape (object, coordinate, coordinate), optional
        The correlations of each object's errors. One matrix serves for all objects.
    limits : array_like, shape (object, coordinate), optional
        1 or True where a point is an upper limit, -1 where it is a lower limit, and otherwise 0.
    resolution : array_like, optional
        The step that values were rounded to: one number, one for each coordinate, or one for each
        value. It is stored with the shape (object, coordinate, 2), as the extent of each
        interval below and above its point.
    weights : array_like, shape (object,), optional
        The number of objects that each row represents, such as the inverse of the completeness.
    samples : Samples, optional
        Posterior samples, which methods prefer to `errors`.
    truth : Truth, optional
        The population behind a mock.
    selection : Selection, optional
        Detected injections, if there are selection effects.
    measurement : optional
        An object whose ``observe(truth, rng)`` measures new true values as these were measured.
    columns : mapping of str to array_like, optional
        Each object's other properties, such as ``name``. They are exported, and never clustered.
    ranges : mapping of str to (float, float), optional
        The conventional range of some coordinates, which is the default extent of a grid.
    ordered : bool, optional
        Whether the first coordinate is never below the second, as with m1 >= m2.
    statistics : mapping of str to float, optional
        Numbers about the whole catalogue, such as a birth rate. A study stores them.
    notes : sequence of str, optional
        Messages for the user, such as the version read, rows excluded and priors assumed.

    Examples
    --------
    >>> popstudy.Catalogue(points=[1.2, 0.5, 3.1], coordinates=["mass"], limits=[0, 1, 0])
    <Catalogue of 3 objects in (mass), with limits>
    """

    definitions: Mapping[str, str] = field(default_factory=dict)
    samples: Samples | None = None
    truth: Truth | None = None
    selection: Selection | None = None
    measurement: Instrument | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    ordered: bool = False
    statistics: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        points = as_table(self.points, "A catalogue's points")
        dimension = points.shape[1]
        names = _to_strings(self.coordinates) or tuple(f"x{i + 1}" for i in range(dimension))
        if len(names) != dimension or len(set(names)) != dimension:
            raise InputError(f"`coordinates` must be {dimension} distinct names, but got {names}.")
        if self.ordered and dimension < 2:
            raise InputError(f"`ordered` needs at least 2 coordinates, but got {dimension}.")
        set_fields(self, points=points, coordinates=names, notes=_to_strings(self.notes))
        set_fields(self, **validate_measurement_fields(self))
        set_fields(
            self, columns={name: np.asarray(values) for name, values in self.columns.items()}
        )
        for name, column in self.columns.items():
            if column.shape != (len(self),):
                raise InputError(
                    f"The column {name!r} needs one entry for each of the {len(self)} objects, "
                    f"not the shape {column.shape}."
                )
        self._validate_components()

    def _validate_components(self) -> None:
        for name, expected_type in (
            ("samples", Samples),
            ("truth", Truth),
            ("selection", Selection),
        ):
            if not isinstance(getattr(self, name), expected_type | None):
                raise InputError(
                    f"`{name}` must be a popstudy.{expected_type.__name__}, but got "
                    f"{type(getattr(self, name)).__name__}."
                )
        size, dimension = self.points.shape
        truth, samples, selection = self.truth, self.samples, self.selection
        if truth and truth.labels is not None and len(truth.labels) != size:
            raise InputError(f"Expected {size} `truth.labels`, but got {len(truth.labels)}.")
        if truth and truth.points is not None and truth.points.shape != (size, dimension):
            raise InputError(
                f"`truth.points` must have shape {self.points.shape}, but got {truth.points.shape}."
            )
        if samples and len(samples.counts) != size:
            raise InputError(
                f"Expected `samples` of {size} objects, but got {len(samples.counts)}."
            )
        tables: dict[str, Any] = {
            "samples": samples and samples.values,
            "selection": selection and selection.points,
        }
        for name, table in tables.items():
            if table is not None and table.shape[1] != dimension:
                raise InputError(
                    f"`{name}` must have {dimension} coordinates, but has {table.shape[1]}."
                )

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        optional = ("errors", "limits", "weights", "samples", "truth", "selection")
        present = [name for name in optional if getattr(self, name) is not None]
        suffix = f", with {', '.join(present)}" if present else ""
        return f"<Catalogue of {len(self)} objects in ({', '.join(self.coordinates)}){suffix}>"

    @cached_property
    def measurements(self) -> Measurements:
        """The declared measurement information, combined with that inferred from tied values."""
        return Measurements.from_catalogue(self)

    def take(self, objects: ArrayLike) -> Catalogue:
        """Select some of the objects.

        Parameters
        ----------
        objects : array_like of int or bool
            Object indices, in the order of the result, or a mask.

        Returns
        -------
        Catalogue
        """
        rows = np.arange(len(self))[np.asarray(objects) if np.size(objects) else []]
        return replace(
            self,
            **{name: take_rows(getattr(self, name), rows) for name in PER_OBJECT_FIELDS},
            samples=self.samples and self.samples.take(rows),
            truth=self.truth and self.truth.take(rows),
            columns={name: values[rows] for name, values in self.columns.items()},
        )


def _to_strings(texts: Any) -> tuple[str, ...]:
    """Convert a string, or a sequence of strings, to a tuple."""
    return (texts,) if isinstance(texts, str) else tuple(map(str, texts))
