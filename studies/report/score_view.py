"""A study's trials and scores, indexed for the sections of its report."""

from copy import copy
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from popstudy.studies.figures.scores import selection
from popstudy.studies.presentation.formatting import format_method_label
from popstudy.validation.scoring.measures import get_measure
from popstudy.validation.scoring.trials import Trials

type TargetKind = Literal["class", "parameter", "test"]

TARGET_KINDS: tuple[TargetKind, ...] = ("class", "parameter", "test")


class ScoreView:
    """All scores of a study, or those of one kind of target, whose names are `targets`."""

    def __init__(self, dataset: xr.Dataset, scores: pd.DataFrame) -> None:
        self.trials = Trials(dataset)
        self.methods = self.trials.methods
        self.factors = selection.find_varying_factors(self.trials.cells)
        self.cells = self.trials.cells[self.factors]
        self.main_factor = selection.find_main_factor(self.cells)
        self._set_scores(scores, "class", self.trials.classes)

    def select_kind(self, kind: TargetKind) -> ScoreView:
        """Return a view of only the classes, the parameters or the tests."""
        trials, view = self.trials, copy(self)
        targets = {"class": trials.classes, "parameter": trials.parameters, "test": trials.tests}
        measures = [
            m for m in self.measures if (get_measure(m).target_kind == "test") == (kind == "test")
        ]
        rows = self.get_rows(*measures)
        view._set_scores(rows[rows["target"].isin(targets[kind])], kind, targets[kind])
        return view

    def _set_scores(self, scores: pd.DataFrame, kind: TargetKind, targets: list[str]) -> None:
        self.scores, self.kind, self.targets = scores, kind, targets
        self._row_indices = scores.groupby("measure", sort=False).indices

    @property
    def measures(self) -> list[str]:
        """The measures that have scores."""
        return list(self._row_indices)

    def filter_measures(self, *measures: str) -> list[str]:
        """Return those of `measures` that have scores."""
        return [name for name in measures if name in self._row_indices]

    def get_rows(self, *measures: str) -> pd.DataFrame:
        """Return the scores of `measures`, in the order of the score table."""
        indices = [self._row_indices[name] for name in self.filter_measures(*measures)]
        return self.scores.iloc[np.sort(np.concatenate([np.empty(0, int), *indices]))]

    def format_method(self, method: str) -> str:
        """Format a method's name, flagging it if its cluster count was fixed."""
        return format_method_label(method, method in self.trials.fixed_count_methods)

    def get_legend_labels(self, rows: pd.DataFrame) -> dict[int, str]:
        """Return the labels of the methods in `rows`, by their index among all methods."""
        present = set(rows["method"].unique())
        return {i: self.format_method(m) for i, m in enumerate(self.methods) if m in present}

    def get_cell(self, index: int) -> dict[str, Any]:
        """Return the factor values of one cell."""
        return {name: self.cells[name].tolist()[index] for name in self.factors}

    @cached_property
    def focus_cell(self) -> int:
        """The cell for single-cell plots: the largest numeric and the first categorical levels.

        It is independent of the results, so the confidence bands of those plots remain valid.
        """
        return int(self._cell_order[0])

    @cached_property
    def corner_cells(self) -> list[int]:
        """The focus cell, and the cell at the opposite corner of the grid."""
        return list(dict.fromkeys([self.focus_cell, int(self._cell_order[-1])]))

    @cached_property
    def _cell_order(self) -> pd.Index:
        numeric = [name for name in self.factors if selection.is_numeric(self.cells[name])]
        started, multiclass = self.trials.ran.any(axis=(1, 2)), self.trials.class_counts > 1
        # A single class has a fraction of 1, which does not test a method's intervals.
        cells = self.cells[started & multiclass if (started & multiclass).any() else started]
        return cells.sort_values(numeric, ascending=False, kind="stable").index
