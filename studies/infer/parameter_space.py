"""The entries of a `[prior]`, as numeric parameters and numbered combinations of choices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.priors import Choices, Prior
from popstudy.studies.design.prior import StudyPrior

MIN_SIMULATIONS, MIN_SIMULATIONS_PER_COMBINATION = 200, 30


@dataclass(frozen=True, kw_only=True)
class ParameterSpace:
    """The quantities that `infer` estimates."""

    parameters: Mapping[str, tuple[float, float]]  # the bounds of each
    integers: frozenset[str]  # the parameters that are integers
    choices: Mapping[str, tuple[Any, ...]]

    @classmethod
    def from_prior(cls, table: Mapping[str, Any], replicates: int) -> Self:
        """Parse the table `[prior]`, and check that `replicates` simulations suffice for it."""
        if not table:
            raise InputError(
                "`infer` needs a [prior] in the study, with a line for each option of the source "
                'that is to be inferred, such as mu = "normal(2, 0.5)" or model = ["I", "II"].'
            )
        parameters, integers, choices = {}, set(), {}
        for name, entry in StudyPrior.parse(table).entries.items():
            if isinstance(entry, Prior):
                parameters[name] = low, high = tuple(entry.distribution.support())
                if hasattr(entry.distribution, "pmf"):
                    integers.add(name)
                    parameters[name] = low - 0.499, high + 0.499  # draws are rounded afterwards
            elif isinstance(entry, Choices) or isinstance(entry.values[0], str):
                choices[name] = tuple(dict.fromkeys(entry.values))
            else:
                parameters[name] = min(entry.values), max(entry.values)
        combination_count = prod(map(len, choices.values()))
        required = max(MIN_SIMULATIONS, MIN_SIMULATIONS_PER_COMBINATION * combination_count)
        if replicates < required:
            raise InputError(
                f"`infer` needs at least {required:,} simulations of this prior, but got "
                f"replicates = {replicates:,}. Raise --replicates."
            )
        return cls(parameters=parameters, integers=frozenset(integers), choices=choices)

    @cached_property
    def combinations(self) -> list[tuple[Any, ...]]:
        """Every combination of the choices. With no choices, it has one empty tuple."""
        return list(product(*self.choices.values()))

    @property
    def support(self) -> Floats:
        """The parameters' lower and upper bounds, as (2, parameter)."""
        return np.reshape(list(self.parameters.values()), (-1, 2)).T.astype(float)

    def encode(self, draws: Sequence[Mapping[str, Any]]) -> tuple[Floats, Ints]:
        """Return the (draw, parameter) values, and each draw's index in `combinations`."""
        indices = {combination: index for index, combination in enumerate(self.combinations)}
        values = np.array([[row[name] for name in self.parameters] for row in draws], dtype=float)
        return values, np.array([indices[tuple(row[n] for n in self.choices)] for row in draws])

    def decode(self, values: Floats, indices: Ints) -> pd.DataFrame:
        """Invert `encode`, giving a table with a column for each entry of the prior."""
        table = pd.DataFrame(values, columns=list(self.parameters))
        table = table.astype(dict.fromkeys(self.integers, int))
        for column, name in enumerate(self.choices):
            table[name] = [self.combinations[index][column] for index in indices]
        return table

    def build_indicators(self, name: str) -> Floats:
        """Return (combination, option): 1 where the combination has that option of this choice."""
        column, options = list(self.choices).index(name), self.choices[name]
        return np.array([[c[column] == o for o in options] for c in self.combinations], dtype=float)
