"""Built-in and user-defined populations, as products of factors over subsets of the coordinates."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from popstudy.inference.hierarchical.nodes import Nodes, Spans
from popstudy.inference.sampling.backend import pt, pytensor
from popstudy.popsim.arrays import Floats
from popstudy.popsim.gw.mass_models import TABLE_NODES, compute_mass_factors
from popstudy.popsim.user_density import UserDensity, make_open_grid_shapes

type Values = Mapping[str, Any]
# Both have the same interface, and are hashable so that each is compiled once.
type Population = BuiltInPopulation | UserPopulation


@dataclass(frozen=True)
class BuiltInPopulation:
    """A built-in distribution of (ln m1, ln m2)."""

    name: str
    cutoff_width: float
    spans: Spans = ((True, False), (False, True))

    def build_factors(self, axes: Sequence[Any], values: Values) -> list[Any]:
        """Return the factors on `axes` as PyTensor expressions."""
        width = self.cutoff_width
        return list(compute_mass_factors(pt, self.name, axes[0], values, width, erf=pt.erf))

    def compute_factors(self, nodes: Nodes, values: Values) -> Floats:
        """Return the concatenated factors at the nodes."""
        return np.concatenate(self._tabulate(nodes.inner_axes[0], values))

    def build_exact_density(self, points: Floats, nodes: Nodes) -> Callable[[Values], Floats]:
        """Return the unnormalised density at `points`. A fine table gives p(q | m1)'s integral."""
        coarse = nodes.axes[0]
        ln_m = np.union1d(np.linspace(coarse[0], coarse[-1], 2 * TABLE_NODES), coarse)
        cells, fractions = (x.T.copy() for x in Nodes(axes=(ln_m, ln_m)).find_cells(points))

        def compute_density(values: Values) -> Floats:
            axes = zip(self._tabulate(ln_m, values), cells, fractions, strict=True)
            first, second = (table[i] + fraction * np.diff(table)[i] for table, i, fraction in axes)
            return first * second

        return compute_density

    def _tabulate(self, ln_m: Floats, values: Values) -> tuple[Floats, Floats]:
        return compute_mass_factors(np, self.name, ln_m, values, self.cutoff_width, erf=math.erf)


@dataclass(frozen=True)
class UserPopulation:
    """A user's log-density."""

    density: UserDensity
    dimensions: int

    @cached_property
    def spans(self) -> Spans:
        """The axes of each factor. No two factors have an axis in common."""
        values = {name: pt.dscalar() for name in self.density.defaults}
        factors = self.build_factors([pt.dvector() for _ in range(self.dimensions)], values)
        return tuple(tuple(not flat for flat in factor.type.broadcastable) for factor in factors)

    def build_factors(self, axes: Sequence[Any], values: Values) -> list[Any]:
        """Return the factors on `axes` as PyTensor expressions."""
        grid = [
            axis.dimshuffle([0 if length is None else "x" for length in shape])
            for axis, shape in zip(axes, make_open_grid_shapes(len(axes)), strict=True)
        ]
        terms = self.density.build_terms(
            grid, {name: values[name] for name in self.density.defaults}
        )
        # A constant factor cancels in the likelihood, so it needs no gradient.
        return [pt.exp(term - pytensor.gradient.disconnected_grad(term.max())) for term in terms]

    def compute_factors(self, nodes: Nodes, values: Values) -> Floats:
        """Return the concatenated factors at the nodes."""
        terms = self.density.evaluate(np.ix_(*nodes.inner_axes), values)
        return np.concatenate([_to_relative_density(term).ravel() for term in terms])

    def build_exact_density(self, points: Floats, nodes: Nodes) -> Callable[[Values], Floats]:
        """Return the unnormalised density at `points`, as a function of the parameters."""
        inner = np.clip(points, *np.array([axis[[0, -1]] for axis in nodes.inner_axes]).T)
        return lambda values: _to_relative_density(self.density.compute_log_density(inner, values))


def _to_relative_density(log_density: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.exp(log_density - log_density.max())
