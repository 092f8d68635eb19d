"""Each parameter as a function of a standard normal score, through its prior's quantiles.

The functions are tables, which a compiled model takes as data. So one model serves every prior of
`scipy.stats`, and a fixed parameter is a constant table.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtr

from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.parameters import Parameter, is_finite_number, validate_parameter_value
from popstudy.popsim.priors import parse_prior

MAX_SCORE, KNOT_COUNT = 8.0, 3201
SCORES = np.linspace(-MAX_SCORE, MAX_SCORE, KNOT_COUNT)
MAX_TRUNCATED_MASS = 0.001  # of a prior; more gets a note
MAX_SUPPORT_SCORE = 5.0  # the nodes must cover a prior to this score
MAX_MEDIAN_SCORE = 3.3  # a posterior median beyond this 0.05% tail of its prior gets a note


@dataclass(frozen=True, eq=False)
class Priors:
    """The priors of one fit's parameters."""

    names: tuple[str, ...]
    quantile_tables: Floats  # (parameter, knot): values at SCORES
    notes: tuple[str, ...] = ()

    @classmethod
    def from_options(
        cls, parameters: Mapping[str, Parameter], options: Mapping[str, Any]
    ) -> Priors:
        """Take each parameter from `options`, else its default prior, else its default value."""
        tables, notes = np.empty((len(parameters), KNOT_COUNT)), []
        for table, (name, parameter) in zip(tables, parameters.items(), strict=True):
            option, limits = options.get(name, parameter.prior or parameter.value), parameter.limits
            if is_finite_number(option):
                table[:] = validate_parameter_value(name, option, limits)
            elif isinstance(option, str):
                table[:], truncated = _tabulate_quantiles(name, option, limits)
                if truncated > MAX_TRUNCATED_MASS:
                    notes.append(
                        f"{name} lies between {limits[0]:g} and {limits[1]:g}, which truncates "
                        f"{truncated:.1%} of its prior {option}."
                    )
            else:
                raise InputError(
                    f'{name} must be a number or a prior such as "uniform(0, 1)", not {option!r}.'
                )
        return cls(tuple(parameters), tables, tuple(notes))

    @property
    def free(self) -> Bools:
        """(parameter,): whether it has a prior rather than a fixed value."""
        return self.quantile_tables[:, 0] < self.quantile_tables[:, -1]

    def get_support(self, name: str) -> list[float]:
        """Return the lowest and highest plausible values of a parameter."""
        table = self.quantile_tables[self.names.index(name)]
        return np.interp([-MAX_SUPPORT_SCORE, MAX_SUPPORT_SCORE], SCORES, table).tolist()

    def to_values(self, scores: Floats) -> dict[str, Any]:
        """Convert (..., parameter) `scores` to each parameter's values."""
        columns = zip(self.names, np.moveaxis(scores, -1, 0), self.quantile_tables, strict=True)
        return {name: np.interp(column, SCORES, table) for name, column, table in columns}

    def describe_conflicts(self, scores: Floats) -> tuple[str, ...]:
        """Return notes on parameters whose (draw, parameter) `scores` are far in a prior's tail."""
        return tuple(
            f"The posterior of {name} is at the {'upper' if score > 0 else 'lower'} end of its "
            "prior. Widen the prior."
            for name, score in zip(self.names, np.median(scores, axis=0), strict=True)
            if abs(score) > MAX_MEDIAN_SCORE
        )


@lru_cache(maxsize=256)
def _tabulate_quantiles(name: str, prior: str, limits: tuple[float, float]) -> tuple[Floats, float]:
    """Return the quantiles of `prior` truncated to `limits`, and its probability beyond them."""
    distribution = parse_prior(prior).distribution
    if not hasattr(distribution, "pdf"):
        raise InputError(f"{name} = {prior} is discrete, but NUTS needs a continuous prior.")
    below, above = distribution.cdf(limits[0]), distribution.sf(limits[1])
    if below + above > 1 - 1e-6:
        raise InputError(f"{name} = {prior} must lie between {limits[0]:g} and {limits[1]:g}.")
    tails = ndtr(-np.abs(SCORES)) * (1 - below - above)
    table = np.where(SCORES < 0, distribution.ppf(below + tails), distribution.isf(above + tails))
    return np.clip(np.nan_to_num(table), *limits), float(below + above)
