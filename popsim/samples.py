"""The Monte Carlo parts of a catalogue: posterior samples and detected injections."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from popstudy.popsim.arrays import Floats, Ints, as_column, as_table, set_fields, to_real_array
from popstudy.popsim.exceptions import InputError


@dataclass(frozen=True, kw_only=True, eq=False)
class Samples:
    """The posterior samples of all objects, concatenated.

    Parameters
    ----------
    values : array_like, shape (sample, coordinate)
        The samples, in the catalogue's coordinates.
    offsets : array_like of int, shape (object + 1,)
        Object i has the rows ``offsets[i]:offsets[i + 1]``. They rise from 0 to the number of rows.
    log_prior : array_like, shape (sample,)
        The log sampling prior, as a density in the catalogue's coordinates, up to an additive
        constant for each object.
    latent : mapping of str to array_like, shape (sample,), optional
        Sampled quantities that are not coordinates, such as ``redshift``.

    Examples
    --------
    >>> popstudy.Samples(values=[1.0, 1.2, 5.0], offsets=[0, 2, 3], log_prior=[0, 0, 0]).counts
    array([2, 1])
    """

    values: Floats
    offsets: Ints
    log_prior: Floats
    latent: Mapping[str, Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        values = as_table(self.values, "The samples' `values`")
        offsets, size = to_real_array(self.offsets, "The samples' `offsets`"), len(values)
        are_integers = offsets.ndim == 1 and offsets.size and (offsets == np.round(offsets)).all()
        if not (
            are_integers
            and offsets[0] == 0
            and offsets[-1] == size
            and (np.diff(offsets) > 0).all()
        ):
            raise InputError(
                f"The samples' `offsets` must be integers that increase strictly from 0 to {size}, "
                f"the number of samples, but got {offsets}."
            )
        log_prior = as_column(self.log_prior, size, "The samples' `log_prior`")
        if np.isinf(log_prior).any():
            raise InputError("The samples' `log_prior` must be finite, but contains infinity.")
        set_fields(self, values=values, offsets=offsets.astype(np.int64), log_prior=log_prior)
        set_fields(self, latent=_validate_latent(self.latent, size))

    @property
    def counts(self) -> Ints:
        """The number of samples of each object."""
        return np.diff(self.offsets)

    @property
    def owners(self) -> Ints:
        """The object index of each sample."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def moments(self) -> tuple[Floats, Floats]:
        """Summarise each posterior.

        Returns
        -------
        means, deviations : ndarray, shape (object, coordinate)
            Each object's mean and standard deviation.
        """
        starts, counts = self.offsets[:-1], self.counts[:, None]
        means = np.add.reduceat(self.values, starts) / counts
        squares = np.add.reduceat(self.values**2, starts) / counts
        return means, np.sqrt(np.maximum(squares - means**2, 0))

    def take(self, objects: ArrayLike) -> Samples:
        """Select the samples of some objects.

        Parameters
        ----------
        objects : array_like of int
            Object indices, in the order of the result.

        Returns
        -------
        Samples
        """
        indices = np.asarray(objects)
        counts = self.counts[indices]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        rows = np.arange(offsets[-1]) + np.repeat(self.offsets[:-1][indices] - offsets[:-1], counts)
        return Samples(
            values=self.values[rows],
            offsets=offsets,
            log_prior=self.log_prior[rows],
            latent={name: values[rows] for name, values in self.latent.items()},
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Selection:
    """The detected injections, which describe a survey's selection function.

    A population of density n(x) yields ``sum(n(points) * exp(log_weights))`` detections on average.

    Parameters
    ----------
    points : array_like, shape (detected, coordinate)
        The true values of the detected injections.
    log_weights : array_like, shape (detected,)
        Each weight is the survey's exposure, divided by `generated` and by the density that the
        point was drawn from.
    generated : int
        The number of injections, detected or not.
    rate_unit : str, optional
        The unit of the integral of n. Leave it out if the exposure is arbitrary.
    latent : mapping of str to array_like, shape (detected,), optional
        Simulated quantities that are not coordinates, such as ``redshift``.
    """

    points: Floats
    log_weights: Floats
    generated: int
    rate_unit: str | None = None
    latent: Mapping[str, Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        points = as_table(self.points, "The selection's `points`")
        log_weights = as_column(self.log_weights, len(points), "The selection's `log_weights`")
        if np.isposinf(log_weights).any() or not np.isfinite(log_weights).any():
            raise InputError(
                "The selection's `log_weights` must include a finite value and no +inf, but its "
                f"maximum is {log_weights.max(initial=-np.inf)}."
            )
        generated = to_real_array(self.generated, "The selection's `generated`")
        if generated.ndim or not len(points) <= generated < np.inf:
            raise InputError(
                "The selection's `generated` counts all injections, so it must be at least the "
                f"{len(points)} detected, but got {self.generated}."
            )
        set_fields(self, points=points, log_weights=log_weights, generated=int(generated))
        set_fields(self, latent=_validate_latent(self.latent, len(points)))


def _validate_latent(latent: Mapping[str, Floats], size: int) -> dict[str, Floats]:
    return {
        name: as_column(values, size, f"The latent {name!r}") for name, values in latent.items()
    }
