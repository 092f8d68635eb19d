"""The true population behind a mock catalogue."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from popstudy.popsim.arrays import Floats, Ints, set_fields, take_rows
from popstudy.popsim.exceptions import InputError

_SUM_TOLERANCE = 1e-6


@dataclass(frozen=True, kw_only=True, eq=False)
class Truth:
    """The population behind a mock catalogue: its parameters, its classes, or both.

    Parameters
    ----------
    parameters : mapping, optional
        True values by name. Each is a number, an array, or the text of a choice such as a model's
        name. A method's `Estimates` are scored against the parameters of the same names.
    labels : array_like of int, shape (object,), optional
        Each object's class, as an index into `classes`. Labels need `fractions`.
    classes : sequence of str, optional
        The classes' names. By default they are "class 1", "class 2" and so on.
    fractions : array_like, shape (class,), optional
        The classes' expected fractions of the detected objects. They sum to 1.
    astrophysical_fractions : array_like, shape (class,), optional
        The fractions before selection, against which selection-corrected methods are scored.
    points : array_like, shape (object, coordinate), optional
        The objects' values, free of measurement error.

    Examples
    --------
    >>> truth = popstudy.Truth(parameters={"mu": 2.3})
    >>> truth = popstudy.Truth(labels=[0, 1, 1], classes=("short", "long"), fractions=[0.3, 0.7])
    """

    parameters: Mapping[str, Any] = field(default_factory=dict)
    labels: Ints | None = None
    classes: tuple[str, ...] = ()
    fractions: Floats | None = None
    astrophysical_fractions: Floats | None = None
    points: Floats | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.parameters, Mapping):
            raise InputError(
                f"`parameters` must be a mapping such as {{'mu': 2.3}}, not {self.parameters!r}."
            )
        parameters = {
            str(name): _validate_parameter(name, value) for name, value in self.parameters.items()
        }
        set_fields(self, parameters=parameters, classes=tuple(map(str, self.classes)))
        if self.points is not None:
            points = np.asarray(self.points, dtype=float)
            set_fields(self, points=points[:, None] if points.ndim == 1 else points)
        class_fields = (self.labels, self.fractions, self.astrophysical_fractions)
        if self.classes or any(part is not None for part in class_fields):
            self._validate_classes()

    def _validate_classes(self) -> None:
        if self.labels is None or self.fractions is None:
            raise InputError(
                "A Truth with classes needs both `labels`, one for each object, and `fractions`, "
                "one for each class."
            )
        classes = self.classes or tuple(f"class {i + 1}" for i in range(np.size(self.fractions)))
        count = len(classes)
        if len({*classes, *self.parameters}) < count + len(self.parameters):
            raise InputError(f"The classes {classes} and the parameters need distinct names.")
        for name in ("fractions", "astrophysical_fractions"):
            if (value := getattr(self, name)) is not None:
                fractions = np.asarray(value, dtype=float)
                is_normalised = (
                    abs(fractions.sum() - 1) <= _SUM_TOLERANCE and (fractions >= 0).all()
                )
                if fractions.shape != (count,) or not is_normalised:
                    raise InputError(
                        f"`{name}` must be {count} non-negative numbers, one for each class, that "
                        f"sum to 1, but got {fractions}."
                    )
                set_fields(self, **{name: fractions})
        labels = np.asarray(self.labels)
        if labels.dtype == bool or labels.size == 0:
            labels = labels.astype(int)
        are_integers = labels.ndim == 1 and labels.dtype.kind in "iu"
        if not are_integers or ((labels < 0) | (labels >= count)).any():
            raise InputError(f"`labels` must be integers from 0 to {count - 1}, but got {labels}.")
        set_fields(self, labels=labels, classes=classes)

    def take(self, objects: Ints) -> Truth:
        """Select the true values of some objects.

        Parameters
        ----------
        objects : array_like of int
            Object indices.

        Returns
        -------
        Truth
            With the same parameters and fractions.
        """
        return replace(
            self, labels=take_rows(self.labels, objects), points=take_rows(self.points, objects)
        )


def _validate_parameter(name: str, value: Any) -> str | float | Floats:
    if isinstance(value, str):
        return value
    try:
        numbers = np.asarray(value, dtype=float)
    except TypeError, ValueError:
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all():
        raise InputError(f"The true {name} must be text or finite numbers, not {value!r}.")
    return numbers if numbers.ndim else float(numbers)
