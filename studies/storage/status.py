"""A campaign's progress, read from its journal."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from popstudy.studies.presentation.terminal import Displayable
from popstudy.studies.storage.journal import is_running, open_for_reading

_COLUMNS = ("ok", "unconverged", "raised", "not run")


@dataclass(frozen=True, kw_only=True)
class Status(Displayable):
    """A campaign's progress. It prints as a table."""

    name: str
    running: bool
    trials: dict[str, Counter[str]]  # counts by method and status
    cpu_seconds: dict[str, float]  # by method, and for "catalogues"
    excluded_count: int  # stored trials of other settings or code, which the results exclude

    @property
    def total(self) -> int:
        """The number of trials in the study."""
        return sum(counts.total() for counts in self.trials.values())

    @property
    def done(self) -> int:
        """The number of finished trials, including failures."""
        return self.total - sum(counts["not run"] for counts in self.trials.values())

    @property
    def notes(self) -> list[str]:
        """A note on the excluded trials, if there are any."""
        note = f"The journal also stores {self.excluded_count:,} fits of other settings or code."
        return [note] if self.excluded_count else []

    def __rich__(self) -> Group:
        stopped = "complete" if self.done == self.total else "stopped; run it again to resume"
        state = "running" if self.running else stopped
        table = Table("method", box=box.SIMPLE_HEAD)
        for column in (*_COLUMNS, "CPU s"):
            table.add_column(column, justify="right")
        for label, counts in self.trials.items():
            cells = (f"{counts[column]:,}" for column in _COLUMNS)
            table.add_row(Text(label), *cells, f"{self.cpu_seconds[label]:,.1f}")
        heading = Text(f"{self.name}: {self.done:,} of {self.total:,} trials, {state}.")
        return Group(heading, table, *self.notes)


def status(folder: Path | str) -> Status:
    """Count a campaign's trials by method and status, even while it runs.

    Parameters
    ----------
    folder : path
        The `out` directory of a run.

    Returns
    -------
    Status
        The trials `done` out of the `total`, and whether the campaign is `running`.
    """
    with open_for_reading(Path(folder)) as journal:
        index = journal.read_index()
        trials: dict[str, Counter[str]] = {label: Counter() for label in index.labels}
        seconds = dict.fromkeys([*index.labels, "catalogues"], 0.0)
        included_counts = {}
        rows = [*zip(index.series, index.limits, strict=True)]
        max_replicates = max(index.limits)
        rows += [(series_ids, max_replicates) for series_ids in index.references]
        for row, (series_ids, replicates) in enumerate(rows):
            for label, series in zip(index.labels, series_ids, strict=True):
                counts: Counter[str] = Counter()
                for state, count, fit_s, simulation_s in journal.sum_by_status(series, replicates):
                    counts[state] = count
                    seconds[label] += fit_s
                    seconds["catalogues"] += simulation_s
                included_counts[series] = counts.total()
                if row < len(index.series):
                    trials[label].update(counts, **{"not run": replicates - counts.total()})
        excluded_count = journal.count_trials() - sum(included_counts.values())
    return Status(
        name=index.study["name"],
        running=is_running(Path(folder)),
        trials=trials,
        cpu_seconds=seconds,
        excluded_count=excluded_count,
    )
