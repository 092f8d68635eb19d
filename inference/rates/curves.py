"""Posterior draws of a fit's rate curves, rates in a region, correlations and trends.

Each function takes a density that satisfies `HasRates`. A quantity is one of its coordinates, a
derived one (m1 and q from ln_m1 and ln_m2), or arithmetic on those.
"""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from popstudy.inference.grid import Grid, format_ranges
from popstudy.inference.rates.table import HasRates, RateTable, derive_columns
from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw import coordinates as gw
from popstudy.popsim.tables.expressions import Expression, parse_expression

_MIN_DERIVED_BINS = 10


def compute_marginal(
    density: object, quantity: str, edges: ArrayLike | None = None
) -> xr.DataArray:
    """Return draws of the rate per unit `quantity`, such as dR/dm1, or of the rate by redshift.

    `edges` defaults to the fit's, where it has them. The dimensions are `draw` and the quantity,
    with bin edges in QUANTITY_low and QUANTITY_high. An unconstrained bin is NaN.
    """
    table, (expression,) = _prepare_table(density, quantity)
    edges = _resolve_edges(table, expression, edges)
    fractions, transform = _compute_histogram(table, expression, edges), gw.find_transform(quantity)
    unit, *reference_redshift = (table.unit or "objects").partition(" at z")
    if table.has_evolution and transform and transform.quantity == "redshift":
        axis = table.grid.coordinates.index("redshift")
        layers = fractions.sum(axis=0) * table.grid.shape[axis] / len(table.grid)
        with np.errstate(invalid="ignore"):
            values = table.integrate(fractions) / layers
        attrs = {"long_name": "R", "units": unit}
    else:
        _validate_additive(table, quantity)
        values = table.integrate(fractions) / np.diff(edges)
        unit += " Msun^-1" if _is_mass(quantity) and table.unit else ""
        long_name = f"d{'R' if table.unit else 'N'}/d{quantity}"
        attrs = {"long_name": long_name, "units": unit + "".join(reference_redshift)}
    values[:, ~fractions.any(axis=0)] = np.nan  # beyond the grid
    return xr.DataArray(values, _build_coords(quantity, edges), ("draw", quantity), attrs=attrs)


def compute_rate(density: object, where: str | None = None) -> Floats:
    """Return draws of the total rate, or the rate under a condition such as "m1 > 45".

    Unconstrained bins are omitted, and the rate is NaN if the region has no other bins.
    """
    if where is None:
        table = _prepare_table(density)[0]
        return table.integrate(np.ones((len(table.grid), 1)))[:, 0]
    table, (condition,) = _prepare_table(density, where)
    _validate_additive(table, where)
    if not condition.is_condition:
        raise InputError(f"`where` must be a condition such as 'm1 > 45', but got {where!r}.")
    fractions = _average_by_bin(table, condition.evaluate(table.lattice))
    if not fractions.any():
        extent = format_ranges(table.grid.coordinates, table.grid.ranges)
        raise InputError(f"No part of the fitted range, {extent}, has {where}.")
    return table.integrate(fractions[:, None])[:, 0]


def compute_correlation(density: object, first: str, second: str) -> Floats:
    """Return draws of Pearson's correlation between two quantities in the population."""
    table, expressions = _prepare_table(density, first, second)
    x, y = (expression.evaluate(table.lattice) for expression in expressions)
    terms = [np.ones_like(x), x, y, x * x, y * y, x * y]
    sums = table.integrate(np.column_stack([_average_by_bin(table, term) for term in terms])).T
    mean_x, mean_y, xx, yy, xy = sums[1:] / sums[0]
    return (xy - mean_x * mean_y) / np.sqrt((xx - mean_x**2) * (yy - mean_y**2))


def compute_trend(
    density: object, quantity: str, along: str, edges: ArrayLike | None = None
) -> xr.Dataset:
    """Return draws of `quantity`'s `mean` and `width` (sd), in the bins of `along`'s marginal."""
    table, (response, predictor) = _prepare_table(density, quantity, along)
    values, edges = response.evaluate(table.lattice), _resolve_edges(table, predictor, edges)
    histograms = (_compute_histogram(table, predictor, edges, w) for w in (1.0, values, values**2))
    total, first, second = map(table.integrate, histograms)
    with np.errstate(invalid="ignore"):
        mean = first / total
        width = np.sqrt(np.maximum(second / total - mean**2, 0))
    variables = {"mean": (("draw", along), mean), "width": (("draw", along), width)}
    return xr.Dataset(variables, coords=_build_coords(along, edges), attrs={"quantity": quantity})


def list_quantities(density: HasRates | Grid) -> list[str]:
    """Return the names of the quantities that follow from the coordinates."""
    return list(derive_columns(dict.fromkeys(density.coordinates, np.full(1, 0.5))))


def _prepare_table(density: object, *sources: str) -> tuple[RateTable, list[Expression]]:
    """Parse the expressions in `sources`, and return them with a table that can evaluate them."""
    if not isinstance(density, HasRates):
        raise InputError(
            "This fit has no rate curves. Use binned-gp, water-filling or hierarchical."
        )
    names = list(dict.fromkeys([*list_quantities(density), *gw.QUANTITY_NAMES]))
    expressions = [parse_expression(source, names) for source in sources]
    used = {name for expression in expressions for name in expression.columns}
    quantities = {getattr(gw.find_transform(name), "quantity", name) for name in used}
    table = density.to_rate_table(quantities)
    if missing := sorted(used - set(list_quantities(table.grid))):
        raise InputError(
            f"{missing[0]} does not follow from this fit's coordinates, "
            f"{', '.join(density.coordinates)}. Fit again with it among the `columns`."
        )
    return table, expressions


def _validate_additive(table: RateTable, source: str) -> None:
    if table.has_evolution:
        raise InputError(f"{source!r} would sum rates over redshift. Use marginal('redshift').")


def _resolve_edges(table: RateTable, expression: Expression, edges: ArrayLike | None) -> Floats:
    array = _choose_edges(table, expression) if edges is None else np.asarray(edges, float)
    if array.ndim != 1 or len(array) < 2 or not (np.diff(array) > 0).all():
        raise InputError(f"`edges` must be 2 or more increasing numbers, but got {array}.")
    return array


def _choose_edges(table: RateTable, expression: Expression) -> Floats:
    """Return the grid's edges if the quantity is monotonic in one coordinate, else equal bins."""
    grid = table.grid
    for name, edges in zip(grid.coordinates, grid.edges, strict=True):
        if set(expression.columns) <= set(columns := derive_columns({name: edges})):
            values = expression.evaluate(columns)
            if np.isfinite(values).all() and abs(np.sign(np.diff(values)).sum()) == len(edges) - 1:
                return np.sort(values)
    values, transform = expression.evaluate(table.lattice), gw.find_transform(expression.source)
    low, high = np.quantile(values[np.isfinite(values)], [0, 1])
    if _is_mass(expression.source) and low > 0:
        return np.geomspace(low, high, max(grid.shape) + 1)
    if transform and transform.quantity == "q" and transform.is_natural:
        low, high = gw.QUANTITY_BOUNDS["q"]
    return np.linspace(low, high, max(_MIN_DERIVED_BINS, max(grid.shape) // 3) + 1)


def _compute_histogram(
    table: RateTable, expression: Expression, edges: Floats, weights: Floats | float = 1.0
) -> Floats:
    """Return (grid bin, curve bin) means of `weights`, counting only points in the curve's bin."""
    values, weights = np.broadcast_arrays(expression.evaluate(table.lattice), weights)
    bins, count = np.arange(len(table.grid)).repeat(len(values) // len(table.grid)), len(edges) - 1
    defined = np.isfinite(values) & np.isfinite(weights)
    inside = defined & (edges[0] <= values) & (values <= edges[-1])
    indices = np.searchsorted(edges[1:-1], values[inside], side="right")
    sums = np.bincount(bins[inside] * count + indices, weights[inside], len(table.grid) * count)
    return sums.reshape(-1, count) / np.maximum(np.bincount(bins, defined), 1)[:, None]


def _average_by_bin(table: RateTable, values: Floats) -> Floats:
    """Return each bin's mean of the finite `values` on the lattice."""
    values = values.reshape(len(table.grid), -1)
    defined = np.isfinite(values)
    return np.where(defined, values, 0).sum(axis=1) / np.maximum(defined.sum(axis=1), 1)


def _build_coords(quantity: str, edges: Floats) -> dict[str, tuple]:
    low, high, is_mass = edges[:-1], edges[1:], _is_mass(quantity) and edges[0] > 0
    centres, attrs = (np.sqrt(low * high), {"units": "Msun"}) if is_mass else ((low + high) / 2, {})
    arrays = {quantity: centres, f"{quantity}_low": low, f"{quantity}_high": high}
    return {name: (quantity, values, attrs) for name, values in arrays.items()}


def _is_mass(source: str) -> bool:
    """Return whether `source` is a mass in solar masses, rather than a function of one."""
    transform = gw.find_transform(source)
    if transform is None or transform.quantity not in gw.MASS_NAMES:
        return False
    return bool(np.allclose(transform.transformed, np.exp(transform.natural)))
