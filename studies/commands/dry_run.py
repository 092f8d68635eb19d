"""Estimate a study's cost from a few pilot trials, storing nothing."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import Group
from rich.text import Text

from popstudy.popsim.arrays import Bools
from popstudy.studies.design.plan import Plan, make_plan
from popstudy.studies.design.spec import StudyLike, load_study
from popstudy.studies.presentation.formatting import get_last_line
from popstudy.studies.presentation.terminal import Displayable
from popstudy.studies.runner.progress import format_duration
from popstudy.studies.runner.tracker import TrialTracker
from popstudy.studies.storage.columns import escape_unprintable
from popstudy.studies.storage.journal import open_temporary_copy
from popstudy.studies.trial.steps import Step

MAX_PILOT_CONFIGURATIONS = 6


@dataclass(frozen=True, kw_only=True)
class StudyCost(Displayable):
    """The size and estimated cost of a study."""

    name: str
    cells: int
    methods: int
    replicates: int
    fits_left: int  # including the reference fits for stability
    cpu_seconds: float  # of those fits
    workers: int
    pilot_errors: tuple[str, ...]

    @property
    def trials(self) -> int:
        """The number of trials in the study, stored or not."""
        return self.cells * self.methods * self.replicates

    def __rich__(self) -> Group:
        wall_time = format_duration(self.cpu_seconds / self.workers)
        summary = Text(
            f"{self.name}: {self.trials:,} trials (cells: {self.cells:,}, methods: "
            f"{self.methods}, replicates: {self.replicates:,}).\n"
            f"{self.fits_left:,} fits remain: about {self.cpu_seconds:,.0f} CPU s, "
            f"or {wall_time} with --workers {self.workers}."
        )
        return Group(summary, *(Text(f"In the pilot: {e}", style="red") for e in self.pilot_errors))


def dry_run(
    study: StudyLike,
    out: Path | str | None = None,
    *,
    workers: int | None = None,
    replicates: int | None = None,
) -> StudyCost:
    """Count the trials that are missing from `out`, and time a small pilot run.

    Parameters
    ----------
    study : path, str or dict
        A study file, a bundled campaign's name, or the file's tables as a dictionary.
    out : path, optional
        The directory of an earlier run. Nothing is written to it.
    workers : int, optional
        The number of local processes. The default is one for each core.
    replicates : int, optional
        Overrides the study's number of replicates.

    Returns
    -------
    StudyCost
        The study's `trials`, the `fits_left` to run, and an estimate of their `cpu_seconds`.
    """
    from dask.system import CPU_COUNT

    study = load_study(study, replicates=replicates)
    plan = make_plan(study)
    counts = np.full((len(plan.configurations), len(plan.drops)), study.replicates)
    with open_temporary_copy(None if out is None else Path(out)) as journal:
        missing = TrialTracker(study, plan, journal, Path(), rerun_changed=True).find_missing(
            counts
        )
    cpu_seconds, errors = _run_pilot(plan, missing)
    return StudyCost(
        name=study.name,
        cells=counts.size,
        methods=len(plan.methods),
        replicates=study.replicates,
        fits_left=int(missing.sum()),
        cpu_seconds=cpu_seconds,
        workers=workers or (study.queue.jobs if study.queue else CPU_COUNT),
        pilot_errors=errors,
    )


def _run_pilot(plan: Plan, missing: Bools) -> tuple[float, tuple[str, ...]]:
    """Time every method on a few configurations, and extrapolate to the missing fits."""
    from popstudy.studies.runner.connect import connect
    from popstudy.studies.runner.dispatch import Dispatcher

    fit_counts = missing.sum(axis=(0, 2))  # (configuration, method)
    incomplete = np.flatnonzero(fit_counts.any(axis=1))
    if not incomplete.size:
        return 0.0, ()
    # Sample at random, since a regular stride could select only one value of a factor.
    sampled = np.random.default_rng(0).permutation(incomplete)[:MAX_PILOT_CONFIGURATIONS].tolist()
    methods = np.flatnonzero(fit_counts.any(axis=0)).tolist()
    # Replicate 0 is an untimed warm-up, which includes compilation.
    catalogues = [(sampled[0], 0), *((configuration, 1) for configuration in sampled)]
    units = ([Step(*catalogue, 0, method) for method in methods] for catalogue in catalogues)
    with connect(workers=1) as client, Dispatcher(client, plan) as dispatcher:
        rows = [
            row
            for unit in units
            for finished in dispatcher.run(iter([unit]), lambda steps: {})
            for row in finished
        ]
    timed = [row for row in rows if row.step.replicate]
    seconds = sum(fit_counts[:, row.step.method].sum() * row.seconds for row in timed)
    seconds += missing.any(axis=(2, 3)).sum() * sum(row.catalogue_seconds for row in timed)
    errors = (
        escape_unprintable(get_last_line(json.loads(row.record)["error"]))
        for row in rows
        if row.status not in ("ok", "unconverged")
    )
    return float(seconds) / len(sampled), tuple(dict.fromkeys(errors))
