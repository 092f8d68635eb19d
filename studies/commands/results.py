"""Read a campaign's results from its journal, and write its tables and report."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr
from rich.console import Group
from rich.text import Text

from popstudy.popsim.exceptions import translate_write_errors
from popstudy.popsim.tables.write import write_csv
from popstudy.popsim.writing import replace_atomically, write_netcdf
from popstudy.studies.design.spec import load_study
from popstudy.studies.presentation.formatting import format_count
from popstudy.studies.presentation.score_tables import build_summary_table
from popstudy.studies.presentation.terminal import Displayable
from popstudy.studies.storage.dataset import UNCONVERGED, build_dataset, count_failures
from popstudy.studies.storage.journal import Journal, TrialIndex, open_for_reading
from popstudy.studies.storage.status import status
from popstudy.validation.checks import Check
from popstudy.validation.scoring.scores import score_trials
from popstudy.validation.scoring.trials import Trials

if TYPE_CHECKING:
    from popstudy.studies.trial.record import Example


@dataclass(frozen=True, kw_only=True, eq=False)
class Results(Displayable):
    """The trials of a study, and their scores. It prints as a summary table.

    Attributes
    ----------
    folder : pathlib.Path
        The campaign's directory.
    dataset : xarray.Dataset
        Every trial, by cell, method and replicate, as in results.nc.
    """

    folder: Path
    layout: TrialIndex
    dataset: xr.Dataset

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each measure with its Monte Carlo error, by cell and method, as in scores.csv."""
        return score_trials(self.dataset)

    @property
    def checks(self) -> list[Check]:
        """The checks in the current study file if it exists, or else those of the last run."""
        if self.layout.file and (file := self.folder.resolve() / self.layout.file).is_file():
            study = load_study(file)
            if study.name == self.layout.study["name"]:
                return study.check
        return [Check.model_validate(entry) for entry in self.layout.study["check"]]

    def write_tables(self) -> None:
        """Write results.nc and scores.csv."""
        numeric = [name for name, data in self.dataset.items() if data.dtype.kind in "fi"]
        encoding = {name: {"zlib": True, "complevel": 1} for name in numeric}
        write_netcdf(self.dataset, self.folder / "results.nc", encoding=encoding)
        with replace_atomically(self.folder / "scores.csv") as path:
            write_csv(self.scores, path)

    def write_report(self) -> Path:
        """Write report.html, with its figures and tables, and return its path."""
        from popstudy.studies.report.study import write_report

        with open_for_reading(self.folder) as journal:
            examples = list(_read_examples(journal, self.layout))
        cost = status(self.folder).cpu_seconds
        with translate_write_errors(self.folder):
            return write_report(
                self.folder,
                self.dataset,
                self.scores,
                examples=examples,
                cost=cost,
                checks=self.checks,
                study_text=self.layout.text,
            )

    def _format_failures(self) -> Iterator[str]:
        """Yield, for each method with failures, their number and most frequent error."""
        for label in self.layout.labels:
            errors = count_failures(self.dataset.sel(method_name=label))
            unconverged_count = errors.pop(UNCONVERGED, 0)
            for error, _ in errors.most_common(1):
                trials = format_count(errors.total(), "trial")
                yield f"{label} raised in {trials}, most often: {error}"
            if unconverged_count:
                yield f"{label} did not converge in {format_count(unconverged_count, 'trial')}."

    def __rich__(self) -> Group:
        table = build_summary_table(self.scores, self.layout.told_count)
        failures = (Text(line, style="red") for line in self._format_failures())
        return Group(
            table, *failures, *map(Text, (*self.layout.notes, *Trials(self.dataset).notes))
        )

    def __repr__(self) -> str:
        return f"<Results of {self.layout.study['name']!r} in {self.folder}>"


def open_results(folder: Path | str) -> Results:
    """Read a campaign's current results, even while it runs.

    Parameters
    ----------
    folder : path
        The `out` directory of a run.

    Returns
    -------
    Results
        The finished trials, and their scores.
    """
    with open_for_reading(Path(folder)) as journal:
        index = journal.read_index()
        return Results(folder=Path(folder), layout=index, dataset=build_dataset(journal, index))


def report(folder: Path | str) -> Results:
    """Regenerate results.nc, scores.csv and report.html from the finished trials.

    Parameters
    ----------
    folder : path
        The `out` directory of a run.

    Returns
    -------
    Results
        The results that were written.
    """
    results = open_results(folder)
    results.write_tables()
    results.write_report()
    return results


def _read_examples(journal: Journal, index: TrialIndex) -> Iterator[Example]:
    from popstudy.studies.trial.record import Example

    for values, series_ids in zip(product(*index.factors.values()), index.series, strict=True):
        for label, series in zip(index.labels, series_ids, strict=True):
            for ((_, text),) in journal.read_trials(series, 1, "example"):
                if text is not None:
                    cell = dict(zip(index.factors, values, strict=True))
                    yield Example.from_record(json.loads(text), cell, label)
