"""The quantities that describe a merger, and the coordinates in which to fit them.

Each quantity has a natural coordinate, in which bins are evenly spaced: the logarithm of a mass, or
any other quantity itself. Masses are in the source frame, in solar masses. A density in one to
three coordinates represents a whole population, whose other quantities follow fiducial
distributions. Those enter the weights of samples and injections in `Coordinates.transform`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.mass_models import SOFT_CUTOFF_WIDTH, tabulate_mass_distribution
from popstudy.popsim.gw.masses import MASS_COORDINATES
from popstudy.popsim.gw.spins import compute_log_chi_eff_density
from popstudy.popsim.tables.expressions import Expression, parse_coordinates, parse_expression

# Each mass in units of m1, as a function of q = m2 / m1.
_MASS_OVER_M1: dict[str, Callable[[Floats], Floats]] = {
    "m1": np.ones_like,
    "m2": lambda q: q,
    "chirp_mass": lambda q: q**0.6 / (1 + q) ** 0.2,
    "total_mass": lambda q: 1 + q,
}
MASS_NAMES = tuple(_MASS_OVER_M1)
NATURAL_COORDINATES = {name: f"ln_{name}" for name in MASS_NAMES}
NATURAL_COORDINATES |= {name: name for name in ("q", "chi_eff", "redshift")}
QUANTITY_BY_COORDINATE = {coordinate: name for name, coordinate in NATURAL_COORDINATES.items()}
QUANTITY_BOUNDS = {"q": (0.0, 1.0), "chi_eff": (-1.0, 1.0), "redshift": (0.0, np.inf)}
_ALIASES = {
    "mass_1_source": "m1",
    "mass_2_source": "m2",
    "chirp_mass_source": "chirp_mass",
    "total_mass_source": "total_mass",
    "mass_ratio": "q",
}
QUANTITY_NAMES = list(dict.fromkeys([*NATURAL_COORDINATES, *QUANTITY_BY_COORDINATE, *_ALIASES]))

_NATURAL_GRIDS = dict.fromkeys(MASS_NAMES, np.linspace(np.log(0.01), np.log(1e5), 4001)) | {
    "q": np.geomspace(1e-4, 1, 4001),
    "chi_eff": np.linspace(-1, 1, 4001),
    "redshift": np.geomspace(1e-4, 100, 4001),
}
# An expression depends on one quantity alone if it is equal at both settings of the others.
_PROBE_VALUES = (
    {"ln_m1": 2.3, "q": 0.43, "chi_eff": 0.17, "redshift": 0.61},
    {"ln_m1": 3.1, "q": 0.79, "chi_eff": 0.53, "redshift": 0.29},
)
_NON_MASS_NAMES, _MAX_COORDINATES, _LN_MASS_STEP = ("chi_eff", "redshift"), 3, 1e-5
# Power Law + Peak is zero outside 5 to 100 solar masses. This fraction of a broad population, flat
# in ln m1 with p(q) = 2 q, keeps the fiducial conditional distributions defined there.
_BROAD_FRACTION = 1e-5
_LN_MASSES = np.linspace(np.log(0.5), np.log(1000), 1500)
_LN_RATIOS = -7 * np.linspace(1, 0, 400) ** 2  # densest at equal masses
MIN_BLACK_HOLE_MSUN, MAX_NEUTRON_STAR_MSUN = 2.0, 3.0


class AxisDefaults(NamedTuple):
    """The defaults of a binned fit along a quantity's natural coordinate."""

    bin_counts: tuple[int, int, int]  # on grids of 1, 2 and 3 coordinates
    correlation_length: float  # the prior median


AXIS_DEFAULTS = dict.fromkeys(MASS_NAMES, AxisDefaults((40, 26, 16), 0.7)) | {
    "q": AxisDefaults((10, 8, 5), 0.9),
    "chi_eff": AxisDefaults((20, 20, 14), 0.5),
    "redshift": AxisDefaults((12, 10, 6), 1.1),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Binaries:
    """The samples of one event, or a set of injections."""

    m1: Floats  # in the source frame, with m1 >= m2
    m2: Floats
    redshift: Floats | None = None
    chi_eff: Floats | None = None

    @property
    def chirp_mass(self) -> Floats:
        """The source-frame chirp mass."""
        return (self.m1 * self.m2) ** 0.6 / (self.m1 + self.m2) ** 0.2


def derive_quantities(inputs: Mapping[str, Floats]) -> dict[str, Floats]:
    """Return `inputs`, with every name in `QUANTITY_NAMES` that can be derived from them.

    Quantities derived from an impossible pair of masses are NaN.
    """
    derived = {_ALIASES.get(name, name): values for name, values in inputs.items()}
    for name in MASS_NAMES:
        if NATURAL_COORDINATES[name] in derived:
            derived[name] = np.exp(derived[NATURAL_COORDINATES[name]])
    masses = [name for name in MASS_NAMES if name in derived]
    with np.errstate(all="ignore"):
        if len(masses) > 1 and "q" not in derived:
            first, second = masses[:2]
            derived["q"] = _solve_mass_ratio(first, second, derived[second] / derived[first])
        if masses and "q" in derived:
            m1 = derived[masses[0]] / _MASS_OVER_M1[masses[0]](derived["q"])
            derived = {name: m1 * f(derived["q"]) for name, f in _MASS_OVER_M1.items()} | derived
        derived |= {NATURAL_COORDINATES[x]: np.log(derived[x]) for x in MASS_NAMES if x in derived}
    derived |= {alias: derived[name] for alias, name in _ALIASES.items() if name in derived}
    return derived | dict(inputs)


def _solve_mass_ratio(first: str, second: str, ratio: Floats) -> Floats:
    """Solve for the q at which the mass `second` is `ratio` times the mass `first`."""
    if (first, second) == ("m1", "m2"):
        return ratio
    q = _NATURAL_GRIDS["q"]
    ratios = _MASS_OVER_M1[second](q) / _MASS_OVER_M1[first](q)
    order = np.argsort(ratios)
    return np.interp(ratio, ratios[order], q[order], left=np.nan, right=np.nan)


@dataclass(frozen=True, eq=False)
class CoordinateTransform:
    """A monotonic function of one quantity, such as `log10(m1)` or `m2 / m1`."""

    quantity: str
    natural: Floats  # a grid in the quantity's natural coordinate
    transformed: Floats  # the function on that grid

    @property
    def is_natural(self) -> bool:
        """Whether the function is the natural coordinate itself."""
        return bool(np.allclose(self.natural, self.transformed, rtol=1e-9, atol=1e-12))

    def to_natural(self, values: Floats) -> Floats:
        """Convert `values` to the natural coordinate."""
        if self.is_natural:
            return values
        order = np.argsort(self.transformed)
        return np.interp(values, self.transformed[order], self.natural[order])

    def from_natural(self, values: Floats) -> Floats:
        """Convert `values` from the natural coordinate."""
        return values if self.is_natural else np.interp(values, self.natural, self.transformed)

    def compute_log_derivative(self, natural: Floats) -> Floats:
        """Compute ln |d function / d natural coordinate| at the values `natural`."""
        if self.is_natural:
            return np.zeros(len(natural))
        derivatives = np.log(np.abs(np.gradient(self.transformed, self.natural)))
        return np.interp(natural, self.natural, derivatives)


@lru_cache(maxsize=64)
def find_transform(source: str) -> CoordinateTransform | None:
    """Tabulate the expression `source`. Return None unless it is monotonic in one quantity."""
    try:
        expression = parse_expression(source, QUANTITY_NAMES)
    except InputError:
        return None
    for quantity, natural in _NATURAL_GRIDS.items():
        first, second = (
            expression.evaluate(_scan_quantity(quantity, natural, probe)) for probe in _PROBE_VALUES
        )
        defined = np.isfinite(first)
        steps = np.diff(first[defined])
        monotonic = len(steps) > 1 and ((steps > 0).all() or (steps < 0).all())
        if monotonic and np.allclose(first, second, rtol=1e-9, atol=1e-12, equal_nan=True):
            return CoordinateTransform(quantity, natural[defined], first[defined])
    return None


def _scan_quantity(quantity: str, natural: Floats, probe: dict[str, float]) -> pd.DataFrame:
    """Tabulate binaries over one quantity, with the independent ones fixed at `probe`."""
    fixed = {name: np.full(len(natural), value) for name, value in probe.items()}
    if quantity in MASS_NAMES:
        del fixed["ln_m1"]
    return pd.DataFrame(derive_quantities(fixed | {NATURAL_COORDINATES[quantity]: natural}))


def tabulate_quantities(binaries: Binaries, names: Iterable[str]) -> pd.DataFrame:
    """Tabulate the quantities `names`, with NaN for those that `binaries` lacks."""
    derived = derive_quantities({"m1": binaries.m1, "m2": binaries.m2})
    columns = {x: derived[x] if x in derived else getattr(binaries, x) for x in names}
    return pd.DataFrame(columns, index=range(len(binaries.m1)), dtype=float)


@dataclass(frozen=True)
class Coordinates:
    """The parsed option `columns`: up to two functions of the masses, chi_eff and redshift."""

    expressions: dict[str, Expression]

    @classmethod
    def parse(cls, columns: list[str] | None) -> Coordinates:
        """Parse `columns`. Raise `InputError` if the sampling prior cannot be expressed in them."""
        available = pd.DataFrame(columns=QUANTITY_NAMES)
        parsed = cls(parse_coordinates(columns or list(MASS_COORDINATES), available))
        # A pair of functions of the masses is validated when its Jacobian is computed.
        transforms = parsed._find_transforms().values()
        quantities = {transform.quantity for transform in transforms if transform}
        too_many = len(parsed.expressions) > _MAX_COORDINATES or len(parsed._mass_expressions) > 2
        if too_many or len(quantities) < len(transforms):
            raise InputError(
                "For posterior samples, `columns` must be one to three of: a mass, a second "
                "function of the masses (such as m2 or q), chi_eff and redshift. The sampling "
                f"prior cannot be divided out in {columns}."
            )
        return parsed

    def uses(self, quantity: str) -> bool:
        """Return whether any coordinate depends on `quantity`."""
        return any(quantity in expression.columns for expression in self.expressions.values())

    @property
    def has_spin(self) -> bool:
        """Whether chi_eff is a coordinate."""
        return self.uses("chi_eff")

    @property
    def definitions(self) -> dict[str, str]:
        """The expression of each renamed coordinate."""
        return {name: x.source for name, x in self.expressions.items() if name != x.source}

    @property
    def notes(self) -> list[str]:
        """A note on the fiducial mass distribution, unless the coordinates fix both masses."""
        if len(self._mass_expressions) == 2:
            return []
        given = "".join(f", given {expression.source}" for expression in self._mass_expressions)
        return [f"Held fixed: masses that follow GWTC-3's Power Law + Peak{given}."]

    def transform(
        self, binaries: Binaries, max_spin: float | Floats | None
    ) -> tuple[Floats, Floats]:
        """Return the points, and the term that converts a log prior in (ln m1, ln m2) to them.

        The prior on chi_eff is that of isotropic spins up to `max_spin`, or flat if that is None.
        The prior on redshift is already in the weights, whether or not it is a coordinate.
        """
        for name, inputs in (("chi_eff", "spins"), ("redshift", "distances")):
            if getattr(binaries, name) is None and self.uses(name):
                raise InputError(f"`columns` needs {name}, but there are no {inputs} to give it.")
        points = _evaluate_expressions(list(self.expressions.values()), binaries)
        log_jacobian, fitted_mass = np.zeros(len(points)), None
        for axis, transform in self._find_transforms().items():
            assert transform is not None
            log_jacobian -= transform.compute_log_derivative(transform.to_natural(points[:, axis]))
            if transform.quantity not in _NON_MASS_NAMES:
                fitted_mass = transform.quantity
        if len(self._mass_expressions) == 2:
            log_jacobian -= self._compute_log_jacobian(binaries)
        else:
            log_jacobian -= _compute_fiducial_log_density(binaries.m1, binaries.m2, fitted_mass)
        if self.has_spin and binaries.chi_eff is not None and max_spin is not None:
            q = binaries.m2 / binaries.m1
            log_jacobian += compute_log_chi_eff_density(binaries.chi_eff, q, max_spin)
        if not (np.isfinite(points).all() and np.isfinite(log_jacobian).all()):
            raise InputError(f"{', '.join(self.expressions)} is undefined at some samples.")
        return points, log_jacobian

    def _find_transforms(self) -> dict[int, CoordinateTransform | None]:
        """Return the transform of each axis, except for a pair of functions of the masses."""
        pair = self._mass_expressions if len(self._mass_expressions) == 2 else []
        axes = enumerate(self.expressions.values())
        return {axis: find_transform(x.source) for axis, x in axes if x not in pair}

    @property
    def _mass_expressions(self) -> list[Expression]:
        return [x for x in self.expressions.values() if set(x.columns).isdisjoint(_NON_MASS_NAMES)]

    def _compute_log_jacobian(self, binaries: Binaries) -> Floats:
        masses = self._mass_expressions
        if tuple(expression.source for expression in masses) == MASS_COORDINATES:
            return np.zeros(len(binaries.m1))
        derivatives = []
        for name in ("m1", "m2"):
            factors = np.exp(_LN_MASS_STEP), np.exp(-_LN_MASS_STEP)
            shifted = [replace(binaries, **{name: getattr(binaries, name) * x}) for x in factors]
            up, down = (_evaluate_expressions(masses, x) for x in shifted)
            derivatives.append((up - down).T / (2 * _LN_MASS_STEP))
        products = derivatives[0][0] * derivatives[1][1], derivatives[0][1] * derivatives[1][0]
        determinant = products[0] - products[1]
        is_nonsingular = np.abs(determinant) > 1e-6 * np.abs(products).sum(axis=0)
        if len(np.unique(np.sign(determinant[is_nonsingular]))) != 1:
            raise InputError(f"{masses[0].source} and {masses[1].source} do not fix both masses.")
        return np.log(np.maximum(np.abs(determinant), 1e-6 * np.abs(products).sum(axis=0)))


def _evaluate_expressions(expressions: list[Expression], binaries: Binaries) -> Floats:
    table = tabulate_quantities(binaries, {name for x in expressions for name in x.columns})
    return np.column_stack([expression.evaluate(table) for expression in expressions])


def _compute_fiducial_log_density(m1: Floats, m2: Floats, quantity: str | None) -> Floats:
    """Compute ln p(ln m1, ln m2) / p(natural `quantity`), for GWTC-3's Power Law + Peak."""
    log_joint = np.log(_compute_fiducial_density(np.log(m1), np.log(m2)))
    if quantity is None:
        return log_joint
    natural = derive_quantities({"m1": m1, "m2": m2})[NATURAL_COORDINATES[quantity]]
    return log_joint - np.interp(natural, *_tabulate_log_marginal(quantity))


def _compute_fiducial_density(ln_m1: Floats, ln_m2: Floats) -> Floats:
    broad = 2 * np.exp(2 * (ln_m2 - ln_m1)) / np.ptp(_LN_MASSES)
    distribution = tabulate_mass_distribution(cutoff_width=SOFT_CUTOFF_WIDTH)
    return distribution.compute_density(ln_m1, np.minimum(ln_m1, ln_m2)) + _BROAD_FRACTION * broad


@cache
def _tabulate_log_marginal(quantity: str) -> tuple[Floats, Floats]:
    """Tabulate a quantity's log-density. (ln M, ln q) has unit Jacobian for any mass M."""
    ln_mass, ln_q = np.meshgrid(_LN_MASSES, _LN_RATIOS, indexing="ij")
    mass = "ln_m1" if quantity == "q" else NATURAL_COORDINATES[quantity]
    derived = derive_quantities({mass: ln_mass, "q": np.exp(ln_q)})
    joint = _compute_fiducial_density(derived["ln_m1"], derived["ln_m2"])
    if quantity == "q":
        return np.exp(_LN_RATIOS), np.log(np.trapezoid(joint, _LN_MASSES, axis=0)) - _LN_RATIOS
    return _LN_MASSES, np.log(np.trapezoid(joint, _LN_RATIOS, axis=1))
