"""`Clustering`, the result of a clustering method. Start at `Clustering.from_labels`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from popstudy.inference.density import Density
from popstudy.inference.estimates import (
    Estimates,
    InvalidResultError,
    normalise_notes,
    to_float_array,
    validate_scalars,
)
from popstudy.popsim.arrays import Floats, Ints, set_fields

Kind = Literal["separate", "clump", "background"]

UNASSIGNED = -1
MAX_MEMBERSHIPS = 200_000_000
PROBABILITY_TOLERANCE = 1e-6
_NO_ESTIMATES = Estimates()
_DRAW_FIELDS = ("fraction_draws", "detected_fraction_draws", "rate_draws")
_ARRAY_FIELDS = ("membership", "fractions", "centres", "shapes", "fraction_interval", *_DRAW_FIELDS)


def make_cluster_names(count: int) -> tuple[str, ...]:
    """Return the clusters' names in tables and figures."""
    return tuple(f"cluster {number + 1}" for number in range(count))


@dataclass(frozen=True, kw_only=True, eq=False)
class Clustering:
    """Clusters found in a catalogue.

    `from_labels` and `from_membership` compute the first four parameters.

    Parameters
    ----------
    membership : array_like, shape (object, cluster)
        Each object's probability of belonging to each cluster. A row of zeros is unassigned.
    fractions : array_like, shape (cluster,)
        The clusters' estimated fractions of the population.
    centres : array_like, shape (cluster, coordinate)
        Their means.
    shapes : array_like, shape (cluster, coordinate, coordinate)
        Their covariances.
    fraction_draws : array_like, shape (draw, cluster), optional
        Posterior or bootstrap draws of the fractions.
    fraction_interval : array_like, shape (cluster, 2), optional
        The fractions' intervals at the study's level, if there are no draws.
    selection_corrected : bool, optional
        True if the fractions are those before selection, so that a study scores them against
        `Truth.astrophysical_fractions`. False if they are fractions of the detected objects. If it
        is left out, they count as detected, and a study in which the two differ says so.
    detected_fraction_draws : array_like, shape (draw, cluster), optional
        The fractions of the detected objects, beside corrected fractions. They imply
        `selection_corrected`.
    rate_draws : array_like, shape (draw, cluster), optional
        The clusters' rates, in the `rate_unit` of the catalogue's selection.
    kinds : sequence of {"separate", "clump", "background"}, optional
        Each cluster's kind: bounded by valleys (or the only cluster), an overdensity, or the
        background of one. None if the method does not classify them.
    count_probabilities : mapping of int to float, optional
        The probability of each number of clusters.
    estimates : Estimates, optional
        Named parameters and tests. The clustering inherits their diagnostics and notes, and is
        unconverged if they are.
    converged : bool, default True
        False makes the trial count as failed.
    diagnostics : mapping of str to float, optional
        Numbers about the fit, such as R-hat. A study stores them.
    notes : sequence of str, optional
        Messages for the user.
    density : Density, optional
        The fitted population, from which mock catalogues can be drawn.

    Examples
    --------
    >>> popstudy.Clustering.from_labels([0.1, 0.2, 5.0, 5.1], ["a", "a", "b", -1])
    <Clustering into 2 (50.0%, 25.0%)>
    """

    membership: Floats
    fractions: Floats
    centres: Floats
    shapes: Floats
    fraction_draws: Floats | None = None
    fraction_interval: Floats | None = None
    selection_corrected: bool | None = None
    detected_fraction_draws: Floats | None = None
    rate_draws: Floats | None = None
    kinds: tuple[Kind, ...] | None = None
    count_probabilities: Mapping[int, float] = field(default_factory=dict)
    estimates: Estimates | None = None
    converged: bool = True
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    density: Density | None = None

    def __post_init__(self) -> None:
        inputs = {
            name: value for name in _ARRAY_FIELDS if (value := getattr(self, name)) is not None
        }
        arrays = {name: to_float_array(f"`{name}`", array) for name, array in inputs.items()}
        estimates = _NO_ESTIMATES if self.estimates is None else self.estimates
        if not isinstance(estimates, Estimates):
            raise InvalidResultError(f"`estimates` must be an Estimates, not {type(estimates)}.")
        set_fields(
            self,
            **arrays,
            kinds=None if self.kinds is None else tuple(self.kinds),
            converged=bool(self.converged) and estimates.converged,
            diagnostics={
                **estimates.diagnostics,
                **validate_scalars("diagnostics", self.diagnostics),
            },
            notes=normalise_notes([*normalise_notes(self.notes), *estimates.notes]),
        )
        if self.detected_fraction_draws is not None:
            set_fields(self, selection_corrected=True)
        _validate_shapes(arrays)
        if self.converged:  # an unconverged fit may contain any values
            _validate_values(arrays)
        if self.kinds is not None and (
            len(self.kinds) != self.n_clusters or not set(self.kinds) <= set(get_args(Kind))
        ):
            raise InvalidResultError(
                f"`kinds` must hold one of {get_args(Kind)} for each cluster, but got {self.kinds}."
            )

    @classmethod
    def from_membership(
        cls,
        points: ArrayLike,
        membership: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        **fields: Any,
    ) -> Clustering:
        """Make a clustering from each object's probability of belonging to each cluster.

        Parameters
        ----------
        points : array_like, shape (object, coordinate)
            The catalogue's points.
        membership : array_like, shape (object, cluster)
            The probabilities. A row of zeros is unassigned.
        weights : array_like, shape (object,), optional
            The number of objects that each row represents.
        **fields
            Any other parameter of `Clustering`.

        Returns
        -------
        Clustering
            Its centres and shapes are those of the members, unless given. Its fractions are as
            given, or else the mean of `fraction_draws`, or else the members' fractions.
        """
        points, membership = (
            to_float_array("`points`", points),
            to_float_array("`membership`", membership),
        )
        points = points[:, None] if points.ndim == 1 else points
        if membership.ndim != 2 or len(membership) != len(points):
            raise InvalidResultError(
                f"`membership` must have a row for each of the {len(points)} objects and a column "
                f"for each cluster, not the shape {membership.shape}."
            )
        counts = np.ones(len(points)) if weights is None else to_float_array("`weights`", weights)
        members = membership if weights is None else membership * counts[:, None]
        totals = members.sum(axis=0)
        member_weights = members / np.where(totals > 0, totals, np.nan)
        centres = member_weights.T @ points
        shapes = np.empty((len(centres), points.shape[1], points.shape[1]))
        for cluster, centre in enumerate(centres):
            offsets = points - centre
            shapes[cluster] = (offsets.T * member_weights[:, cluster]) @ offsets
        fractions: Any = totals / counts.sum()
        if fields.get("fraction_draws") is not None:
            draws = to_float_array("`fraction_draws`", fields["fraction_draws"])
            _validate_shapes({"membership": membership, "fraction_draws": draws})
            fractions = draws.mean(axis=0)
        elif fields.get("selection_corrected") and weights is None and "fractions" not in fields:
            raise InvalidResultError(
                "The members' fractions are not corrected for selection. With selection_corrected, "
                "pass your own `fractions` or `fraction_draws`."
            )
        derived = {"fractions": fractions, "centres": centres, "shapes": shapes}
        return cls(membership=membership, **(derived | fields))

    @classmethod
    def from_labels(cls, points: ArrayLike, labels: ArrayLike, **fields: Any) -> Clustering:
        """Make one cluster for each distinct label, in sorted order.

        Parameters
        ----------
        points : array_like, shape (object, coordinate)
            The catalogue's points.
        labels : array_like, shape (object,)
            Integers or text. The label -1 leaves an object unassigned.
        **fields
            `weights`, or any other parameter of `Clustering`, such as `fraction_draws`.

        Returns
        -------
        Clustering
            As from `from_membership`.
        """
        size = len(to_float_array("`points`", points))
        labels = np.asarray(labels)
        if labels.dtype == object:  # as in a pandas column
            labels = np.asarray(labels.tolist())
        if labels.shape != (size,):
            raise InvalidResultError(
                f"A method must return a Clustering, Estimates, or one label for each of the "
                f"{size} objects, not an array of shape {labels.shape}."
            )
        are_integers = labels.dtype.kind == "f" and (labels == np.round(labels)).all()
        if labels.dtype.kind not in "biuSUT" and not are_integers:
            raise InvalidResultError(f"`labels` must be integers or text, not {labels.dtype}.")
        # Among text labels, numpy has turned -1 into text too.
        unassigned = str(UNASSIGNED) if labels.dtype.kind in "UT" else UNASSIGNED
        names = np.unique(labels[labels != unassigned])
        if len(names) * size > MAX_MEMBERSHIPS:
            raise InvalidResultError(
                f"{len(names):,} clusters of {size:,} objects are too many: their product "
                f"may be {MAX_MEMBERSHIPS:,} at most. Label isolated objects -1."
            )
        return cls.from_membership(points, labels[:, None] == names, **fields)

    @property
    def n_clusters(self) -> int:
        """The number of clusters, a background included."""
        return self.membership.shape[1]

    @property
    def labels(self) -> Ints:
        """Each object's most probable cluster, or -1."""
        if self.n_clusters == 0:
            return np.full(len(self.membership), UNASSIGNED)
        return np.where(self.membership.any(axis=1), self.membership.argmax(axis=1), UNASSIGNED)

    def interval(self, level: float) -> Floats | None:
        """Each fraction's central interval.

        Parameters
        ----------
        level : float
            The interval's probability. An explicit `fraction_interval` ignores it.

        Returns
        -------
        ndarray of shape (cluster, 2), or None
            None if the method gives neither draws nor intervals.
        """
        if self.fraction_draws is None:
            return self.fraction_interval
        return np.quantile(self.fraction_draws, [(1 - level) / 2, (1 + level) / 2], axis=0).T

    def __repr__(self) -> str:
        fractions = ", ".join(f"{fraction:.1%}" for fraction in self.fractions)
        state = "" if self.converged else ", unconverged"
        return f"<Clustering into {self.n_clusters} ({fractions}){state}>"


Result = Clustering | Estimates  # what any method's return value is converted to


def as_clustering(result: Result, points: Floats) -> Clustering:
    """Return a clustering unchanged, or wrap estimates as a single cluster."""
    if isinstance(result, Clustering):
        return result
    membership = np.ones((len(points), 1))
    return Clustering.from_membership(points, membership, estimates=result, density=result.density)


def _validate_shapes(arrays: Mapping[str, Floats]) -> None:
    if arrays["membership"].ndim != 2:
        raise InvalidResultError(
            f"`membership` must have shape (object, cluster), not {arrays['membership'].shape}."
        )
    count = arrays["membership"].shape[1]
    dimensions = arrays["centres"].shape[-1:] if "centres" in arrays else ()
    expected = {
        "fractions": ("cluster,", (count,)),
        "centres": ("cluster, coordinate", (count, *dimensions)),
        "shapes": ("cluster, coordinate, coordinate", (count, *dimensions, *dimensions)),
        "fraction_interval": ("cluster, 2", (count, 2)),
    }
    for name in arrays.keys() & _DRAW_FIELDS:
        draws = max(len(np.atleast_1d(arrays[name])), 1)
        expected[name] = ("draw, cluster", (draws, count))
    for name, (axes, shape) in expected.items():
        if name in arrays and arrays[name].shape != shape:
            raise InvalidResultError(
                f"`{name}` must have the shape ({axes}), with {count} clusters, "
                f"not {arrays[name].shape}."
            )


def _validate_values(arrays: Mapping[str, Floats]) -> None:
    """Reject values that cannot be scored. An empty cluster may have a NaN centre or interval."""
    for name in (*_DRAW_FIELDS, "fractions", "membership"):
        if name in arrays and not np.isfinite(arrays[name]).all():
            raise InvalidResultError(
                f"`{name}` holds NaN or infinity. If the fit failed, pass converged=False."
            )
    for name in ("fractions", "membership"):
        values = arrays[name]
        if values.size and (
            values.min() < -PROBABILITY_TOLERANCE or values.max() > 1 + PROBABILITY_TOLERANCE
        ):
            raise InvalidResultError(
                f"`{name}` must lie from 0 to 1, but spans {values.min():g} to {values.max():g}."
            )
    if (bounds := arrays.get("fraction_interval")) is not None and bounds.size:
        if np.isnan(bounds).all():
            raise InvalidResultError(
                "`fraction_interval` is NaN. If the fit failed, pass converged=False."
            )
        if (bounds[:, 0] > bounds[:, 1]).any():
            raise InvalidResultError(f"`fraction_interval` must be (low, high), not {bounds}.")
