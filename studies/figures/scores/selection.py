"""Select the part of a study that one plot shows, rejecting ambiguous selections."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from popstudy.popsim.arrays import Bools
from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.studies.presentation.score_tables import format_method_label
from popstudy.validation.scoring.measures import Factor, get_measure
from popstudy.validation.scoring.table import get_factor_columns
from popstudy.validation.scoring.trials import Trials

At = Mapping[str, Any]  # factor values, such as {"size": 400}


def get_scores(results: Any) -> pd.DataFrame:
    """Return the scores of a run, or a table of scores from `score` or scores.csv."""
    if not isinstance(results, pd.DataFrame):
        return results.scores
    return results.fillna({"target": ""}) if results["target"].hasnans else results


def get_trials(results: Any) -> Trials:
    """Return the trials of a run or of its dataset."""
    if isinstance(results, Trials):
        return results
    return Trials(results if isinstance(results, xr.Dataset) else results.dataset)


def get_level(results: Any) -> float | None:
    """Return the nominal level of a run's intervals. A table of scores does not record it."""
    return None if isinstance(results, pd.DataFrame) else results.dataset.attrs["level"]


def label_methods(results: Any, methods: Sequence[str]) -> list[str]:
    """Return the methods' display names, marking those with a fixed cluster count."""
    fixed = [] if isinstance(results, pd.DataFrame) else get_trials(results).fixed_count_methods
    return [format_method_label(name, name in fixed) for name in methods]


def select_scores(
    scores: pd.DataFrame, measure: str, target: str | None, at: At | None
) -> pd.DataFrame:
    """Return the scores of one measure and target, in the cells that match `at`."""
    rows, measures = scores[scores["measure"] == measure], scores["measure"].unique()
    if rows.empty:
        get_measure(measure)  # raises for a name that no study has
        raise make_unknown_name_error("measure of these scores", measure, measures)
    targets = list(rows["target"].unique())
    rows = rows[rows["target"] == targets[find_index("target", target, targets)]]
    return rows[match_cells(rows[get_factor_columns(rows)], at)]


def find_cell(trials: Trials, at: At | None) -> int:
    """Return the index of the only cell that matches `at`."""
    mask = match_cells(trials.cells, at)
    validate_single_cell(trials.cells[mask])
    return int(mask.argmax())


def find_estimand(trials: Trials, target: str | None, at: At | None) -> tuple[int, int]:
    """Return the indices of the estimand `target` and of the cell `at`."""
    name = trials.estimands[find_index("target", target, trials.estimands)]
    return trials.targets.index(name), find_cell(trials, at)


def match_cells(cells: pd.DataFrame, at: At | None) -> Bools:
    """Return the mask of the cells with the factor values `at`."""
    mask = np.ones(len(cells), bool)
    for name, value in (at or {}).items():
        column = name if name in cells else Factor(name).column
        if column not in cells:
            raise make_unknown_name_error("factor", name, cells.columns)
        if not (is_equal := (cells[column] == value).to_numpy()).any():
            allowed = map(str, cells[column].unique())
            raise make_unknown_name_error(f"value of {name}", str(value), allowed)
        mask &= is_equal
    return mask


def validate_single_cell(cells: pd.DataFrame) -> None:
    """Raise `InputError` if `cells` differ in any factor."""
    if example := {name: cells[name].tolist()[0] for name in find_varying_factors(cells)}:
        raise InputError(f"Choose one value of {' and '.join(example)}, as in at={example}.")


def find_index(parameter: str, name: str | None, names: Sequence[str]) -> int:
    """Return the index of `name`, which may be None if `names` has one element."""
    if name is None and len(names) != 1:
        raise InputError(f"Choose a {parameter}: one of {', '.join(names) or 'none'}.")
    if name is not None and name not in names:
        raise make_unknown_name_error(parameter, name, names)
    return 0 if name is None else names.index(name)


def find_varying_factors(cells: pd.DataFrame) -> list[str]:
    """Return the factors that take several values."""
    return [name for name in cells if cells[name].nunique() > 1]


def is_numeric(values: pd.Series) -> bool:
    """Return whether a factor's values are numbers."""
    return values.dtype.kind in "iuf"


def find_main_factor(cells: pd.DataFrame) -> str | None:
    """Return the factor for the horizontal axis: preferably numeric, then with the most values."""
    factors = find_varying_factors(cells)
    return max(factors, key=lambda f: (is_numeric(cells[f]), cells[f].nunique()), default=None)
