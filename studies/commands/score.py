"""`popstudy score`: the performance measures of any table of estimates, from any software."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.columns import find_column, validate_distinct_labels
from popstudy.popsim.tables.numbers import parse_numbers
from popstudy.popsim.tables.read import read_table
from popstudy.popsim.tables.write import write_csv
from popstudy.studies.presentation.formatting import format_factor_value
from popstudy.validation.scoring.measures import get_factor_column
from popstudy.validation.scoring.monte_carlo import estimate_proportion
from popstudy.validation.scoring.performance import MeasureEstimators, Performance
from popstudy.validation.scoring.table import (
    get_reference_index,
    list_default_measures,
    tabulate_scores,
)

MAX_EMPTY_ENTRIES = 10_000_000  # in the grid of cells, methods and replicates


def score(
    table: pd.DataFrame | PathLike[str] | str,
    *,
    estimate: str,
    truth: float | str,
    se: str | None = None,
    low: str | None = None,
    high: str | None = None,
    method: str | None = None,
    by: Sequence[str] | str | None = None,
    replicate: str | None = None,
    reference: str | int | None = None,
    level: float = 0.95,
    out: PathLike[str] | str | None = None,
) -> pd.DataFrame:
    """Score a table of estimates, from any software, with one row for each estimate.

    Parameters
    ----------
    table : pandas.DataFrame or path
        The table, or its file.
    estimate : str
        The column of estimates. A missing estimate is a failed fit.
    truth : float or str
        The true value, or its column.
    se : str, optional
        The column of standard errors.
    low, high : str, optional
        The columns of the interval bounds. The default is normal intervals from `se`.
    method : str, optional
        The column that names the method.
    by : str or sequence of str, optional
        The columns of the factors.
    replicate : str, optional
        The column that pairs the methods. By default, the order of their rows does.
    reference : str or int, optional
        The method that the others are compared with. By default, the first.
    level : float, default 0.95
        The level of the normal intervals.
    out : path, optional
        A CSV file to write the scores to.

    Returns
    -------
    pandas.DataFrame
        The scores, with the columns of scores.csv.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"mu": [1.9, 2.2, 2.1, 1.8], "error": 0.2})
    >>> scores = popstudy.score(table, estimate="mu", se="error", truth=2)
    >>> scores.query("measure == 'coverage'")["value"].item()
    1.0
    """
    if not 0 < level < 1:
        raise InputError(f"Expected 0 < level < 1, such as 0.95, but got level = {level}.")
    if (low is None) != (high is None):
        raise InputError(f"Expected both `low` and `high`, but got low={low!r}, high={high!r}.")
    if out and isinstance(table, str | PathLike) and Path(out).resolve() == Path(table).resolve():
        raise InputError(f"The scores would overwrite {table}. Choose another `out`.")
    table = read_table(table)

    factors = [name.strip() for name in by.split(",")] if isinstance(by, str) else list(by or ())
    cell_index, cells = _group_rows(table, list(dict.fromkeys(factors)))
    method_index, labels = _group_rows(table, [method] if method else [])
    methods = [format_factor_value(label) for label in labels[method]] if method else [estimate]
    indices = (
        cell_index,
        method_index,
        _index_replicates(table, replicate, cell_index, method_index),
    )
    columns = _read_columns(table, estimate, truth, se, low, high, level)
    performance = _build_performance(columns, indices)

    reference_name = None if reference is None else format_factor_value(reference)
    reference_index = get_reference_index(methods, reference_name)
    failed = np.isnan(performance.estimate)
    estimators: MeasureEstimators = {
        "failure_rate": lambda: estimate_proportion(failed, performance.attempted),
        **performance.build_estimators(reference_index),
    }
    if not (performance.attempted & failed).any():
        del estimators["coverage_given_estimate"]  # equal to coverage
    measures = list_default_measures(estimators, methods, reference_index)
    cells = cells.rename(columns=get_factor_column)
    scores = tabulate_scores(estimators, measures, cells=cells, methods=methods, targets=[])
    scores.attrs["notes"] = list(table.attrs.get("notes", ()))  # from the table reader
    if out is not None:
        write_csv(scores, Path(out))
    return scores


def _read_columns(
    table: pd.DataFrame,
    estimate: str,
    truth: float | str,
    se: str | None,
    low: str | None,
    high: str | None,
    level: float,
) -> dict[str, Floats]:
    """Return the fields of `Performance`, with one value for each row."""
    values, truths = _read_numbers(table, estimate), _read_truth(table, truth)
    failed = ~np.isfinite(values)
    if failed.all():
        raise InputError(f"Column {estimate!r} contains no finite estimate.")
    errors, lows, highs = (_read_numbers(table, name) for name in (se, low, high))
    _reject_rows(errors < 0, f"a negative standard error in {se!r}")
    _reject_rows(lows > highs, f"{low!r} above {high!r}")
    quantiles = np.full(len(table), np.nan)
    if low is None:
        with np.errstate(all="ignore"):
            half_widths = special.ndtri((1 + level) / 2) * errors
            lows, highs = values - half_widths, values + half_widths
            z_scores = np.where(values == truths, 0 * errors, (truths - values) / errors)
            quantiles = special.ndtr(z_scores)
    columns = {"estimate": values, "se": errors, "low": lows, "high": highs, "quantile": quantiles}
    return {name: np.where(failed, np.nan, v) for name, v in columns.items()} | {"truth": truths}


def _build_performance(columns: dict[str, Floats], indices: tuple[Ints, Ints, Ints]) -> Performance:
    """Scatter the rows onto a (cell, method, replicate) grid."""
    shape = tuple(int(index.max()) + 1 for index in indices)
    if np.prod(shape, dtype=float) > 4 * len(indices[0]) + MAX_EMPTY_ENTRIES:
        raise InputError(
            "The table has {:,} cells, {:,} methods and up to {:,} replicates, but few of their "
            "combinations. Check `by`, `method` and `replicate`, or split the table.".format(*shape)
        )
    grids = {name: np.full(shape, np.nan) for name in columns}
    for name, values in columns.items():
        grids[name][indices] = values
    return Performance(attempted=np.isfinite(grids["truth"]), missing_is_miss=False, **grids)


def _group_rows(table: pd.DataFrame, names: list[str]) -> tuple[Ints, pd.DataFrame]:
    """Return each row's group index, and the groups' values in sorted order."""
    if not names:
        return np.zeros(len(table), int), pd.DataFrame(index=[0])
    keys = pd.DataFrame({name: table[find_column(table.columns, name)] for name in names})
    for name in names:
        _reject_rows(keys[name].isna().to_numpy(), f"no value in {name!r}")
        validate_distinct_labels(keys[name].unique(), repr(name))
    groups = keys.groupby(names, observed=True)
    return groups.ngroup().to_numpy(), groups.size().index.to_frame(index=False)


def _index_replicates(table: pd.DataFrame, column: str | None, cell: Ints, method: Ints) -> Ints:
    rows = pd.DataFrame({"cell": cell, "method": method})
    if column is None:
        return rows.groupby(["cell", "method"]).cumcount().to_numpy()
    rows["replicate"] = _group_rows(table, [column])[0]
    _reject_rows(rows.duplicated().to_numpy(), f"a duplicate {column!r} for its method and cell")
    return rows.groupby("cell")["replicate"].rank(method="dense").to_numpy(int) - 1


def _read_truth(table: pd.DataFrame, truth: float | str) -> Floats:
    try:
        values = np.full(len(table), float(truth))
    except ValueError:
        values = _read_numbers(table, str(truth))
    _reject_rows(~np.isfinite(values), f"no finite value for truth = {truth!r}")
    return values


def _read_numbers(table: pd.DataFrame, name: str | None) -> Floats:
    if name is None:
        return np.full(len(table), np.nan)
    numbers, unparsed = parse_numbers(table[find_column(table.columns, name)])
    if len(unparsed):
        problem = f"{unparsed.iloc[0]!r} in {name!r}, which is not a number"
        _reject_rows(table.index.isin(unparsed.index), problem)
    return numbers


def _reject_rows(is_invalid: np.ndarray, problem: str) -> None:
    if count := is_invalid.sum():
        suffix = f", like {count - 1:,} more" if count > 1 else ""
        raise InputError(f"Row {is_invalid.argmax() + 1} of the table has {problem}{suffix}.")
