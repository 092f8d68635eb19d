"""A user's population: a function that gives a log-density, written with PyTensor.

    def population(x, y, *, mu="normal(0, 5)", sd=1.0):
        return -((x - mu) ** 2 + y**2) / (2 * sd**2)

The positional arguments receive the catalogue's coordinates, as arrays that broadcast against each
other. The keyword-only ones are the parameters. The density need not be normalised.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError

StaticShape = tuple[int | None, ...]  # 1 along the axes that an array does not span

_SIGNATURE_EXAMPLE = 'def population(x, *, mu="normal(0, 5)", sd=1.0)'


@dataclass(frozen=True, eq=False)
class UserDensity:
    """A user's log-density function, evaluated symbolically or numerically.

    Each instance traces the function again, because the globals that it reads may have changed.
    """

    function: Callable[..., Any]

    @property
    def name(self) -> str:
        """The function's name, for messages."""
        return getattr(self.function, "__name__", "the population")

    @property
    def defaults(self) -> dict[str, Any]:
        """Each parameter's default, which is None if it has none."""
        return {
            name: None if argument.default is argument.empty else argument.default
            for name, argument in self._arguments.items()
            if argument.kind is argument.KEYWORD_ONLY
        }

    @property
    def _arguments(self) -> Mapping[str, inspect.Parameter]:
        # Read annotations as strings, since they may name imports made only for type checking.
        return inspect.signature(self.function, annotation_format=Format.STRING).parameters

    def check_coordinates(self, coordinates: Sequence[str]) -> None:
        """Raise `InputError` unless the positional arguments match `coordinates`."""
        arguments = self._arguments.values()
        names = [
            argument.name for argument in arguments if argument.kind is not argument.KEYWORD_ONLY
        ]
        if len(names) != len(coordinates):
            raise InputError(
                f"{self.name} takes ({', '.join(names)}), but the coordinates are "
                f"({', '.join(coordinates)}). Give it one argument for each, then a * and its "
                f"parameters, as in: {_SIGNATURE_EXAMPLE}"
            )
        for name, coordinate in zip(names, coordinates, strict=True):
            # An argument m1 that receives ln_m1 would give a plausible but wrong fit.
            if name != coordinate and (name in coordinates or f"ln_{name}" in coordinates):
                raise InputError(
                    f"{self.name}'s argument {name} would receive {coordinate}. Write it as a "
                    f"density in ({', '.join(coordinates)}), or change `columns`."
                )

    def build_terms(self, coordinates: Sequence[Any], values: Mapping[str, Any]) -> list[Any]:
        """Build the log-density as a list of addends that span disjoint axes.

        A separable density is then cheap to evaluate on a grid.
        """
        import pytensor.tensor as pt

        try:
            log_density = pt.as_tensor(self.function(*coordinates, **values))
        except Exception as error:
            raise InputError(
                f"{self.name} failed with {type(error).__name__}: {error}\nIts arguments are "
                "PyTensor tensors, so write it with pytensor.tensor (pt.log, pt.where), and with "
                "no `if` on their values."
            ) from error
        if log_density.ndim != coordinates[0].ndim:
            raise InputError(
                f"{self.name} must return the log-density at every point, not a sum over them."
            )
        groups: list[Any] = []
        constant = pt.zeros((1,) * log_density.ndim)
        for term in _split_terms(log_density.astype("float64")):
            if all(term.type.broadcastable):
                constant += term
                continue
            overlapping = [group for group in groups if _has_common_axis(group, term)]
            groups = [
                *(group for group in groups if group not in overlapping),
                sum(overlapping, term),
            ]
        return [groups[0] + constant, *groups[1:]] if groups else [constant]

    def evaluate(self, coordinates: Sequence[Floats], values: Mapping[str, float]) -> list[Floats]:
        """Evaluate `build_terms` at `coordinates`: vectors of equal length, or an open grid."""
        is_grid = coordinates[0].ndim > 1
        shapes = (
            make_open_grid_shapes(len(coordinates)) if is_grid else ((None,),) * len(coordinates)
        )
        with np.errstate(all="ignore"):
            return _compile_terms(self, shapes)(*coordinates, *map(values.get, self.defaults))

    def compute_log_density(self, points: Floats, values: Mapping[str, float]) -> Floats:
        """Compute the log-density at each row of `points`."""
        return sum(self.evaluate(list(points.T), values), np.zeros(len(points)))


def make_open_grid_shapes(dimensions: int) -> tuple[StaticShape, ...]:
    """Return the static shapes of an open grid, such as `numpy.ix_` makes."""
    axes = range(dimensions)
    return tuple(tuple(None if index == axis else 1 for index in axes) for axis in axes)


def _has_common_axis(first: Any, second: Any) -> bool:
    """Return whether two tensors span a common axis."""
    pairs = zip(first.type.broadcastable, second.type.broadcastable, strict=True)
    return (False, False) in pairs


def _split_terms(total: Any) -> list[Any]:
    """Split a tensor into addends, recursing through sums and differences."""
    import pytensor.tensor as pt

    if total.owner is not None and total.owner.op == pt.add:
        return [term for operand in total.owner.inputs for term in _split_terms(operand)]
    if total.owner is not None and total.owner.op == pt.sub:
        first, second = map(_split_terms, total.owner.inputs)
        return [*first, *(-term for term in second)]
    return [total]


@lru_cache(maxsize=16)
def _compile_terms(
    density: UserDensity, shapes: tuple[StaticShape, ...]
) -> Callable[..., list[Floats]]:
    """Compile in NumPy mode, which needs no compiler and suffices for a few hundred calls."""
    import pytensor
    import pytensor.tensor as pt

    coordinates = [pt.tensor(dtype="float64", shape=shape) for shape in shapes]
    values = {name: pt.dscalar(name) for name in density.defaults}
    with pytensor.config.change_flags(cxx=""):
        return pytensor.function(
            [*coordinates, *values.values()],
            density.build_terms(coordinates, values),
            mode=pytensor.compile.get_mode("FAST_COMPILE").including("stabilize"),
            on_unused_input="ignore",
        )
