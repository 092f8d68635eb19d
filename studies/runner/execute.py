"""Run the trials that a study's journal lacks, with fixed or adaptive replication.

Adaptive replication evaluates cells only at fixed checkpoints, so its outcome does not depend on
the number of workers or on interruptions. All methods of a cell stop together, and stay paired.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from distributed import Client

from popstudy.popsim.arrays import Bools
from popstudy.popsim.exceptions import InputError
from popstudy.studies.design.plan import make_plan
from popstudy.studies.design.spec import Adaptive, Study
from popstudy.studies.runner import progress
from popstudy.studies.runner.connect import connect
from popstudy.studies.runner.dispatch import Dispatcher
from popstudy.studies.runner.tracker import TrialTracker, iterate_units
from popstudy.studies.storage.dataset import build_dataset
from popstudy.studies.storage.journal import TrialIndex, open_for_writing
from popstudy.studies.storage.output_directory import open_trial_directory
from popstudy.validation.scoring.measures import get_factor_column
from popstudy.validation.scoring.scores import score_trials

CHECKPOINT_GROWTH = 1.25


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """The storage and workers of a command that runs several studies."""

    trial_directory: Path  # contains one journal for each study
    client: Client
    rerun_changed: bool

    def run(self, study: Study, name: str) -> xr.Dataset:
        """Run the missing trials of the study stored as `name`, and return all of its trials."""
        plan, directory = make_plan(study), self.trial_directory / name
        with open_for_writing(directory) as journal:
            tracker = TrialTracker(study, plan, journal, directory, self.rerun_changed)
            return run_missing_trials(tracker, self.client)[1]


@contextmanager
def open_workspace(
    out: Path | None,
    command: str,
    *,
    rerun_changed: bool,
    report_name: str = "report.html",
    **connection: Any,
) -> Iterator[Workspace]:
    """Prepare `out` for `command`, and connect to workers with the keywords of `connect`."""
    with open_trial_directory(out, command, report_name) as path, connect(**connection) as client:
        yield Workspace(trial_directory=path, client=client, rerun_changed=rerun_changed)


def run_missing_trials(tracker: TrialTracker, client: Client) -> tuple[TrialIndex, xr.Dataset]:
    """Run the missing trials up to each checkpoint, and return all trials with their index."""
    study, plan = tracker.study, tracker.plan
    replicate_counts = np.zeros((len(plan.configurations), len(plan.drops)), dtype=int)
    is_active = np.ones(replicate_counts.shape, dtype=bool)
    with Dispatcher(client, plan) as dispatcher:
        for checkpoint in _generate_checkpoints(study.adaptive, study.replicates):
            replicate_counts[is_active] = checkpoint
            index = tracker.build_index(replicate_counts)
            tracker.journal.write_index(index)
            _dispatch_steps(tracker, tracker.find_missing(replicate_counts), dispatcher)
            dataset = build_dataset(tracker.journal, index)
            if study.adaptive and checkpoint < study.replicates:
                is_imprecise = _find_imprecise_cells(dataset, list(index.factors), study.adaptive)
                is_active &= is_imprecise.reshape(is_active.shape)
                if not is_active.any():
                    break
    return index, dataset


def _dispatch_steps(tracker: TrialTracker, missing: Bools, dispatcher: Dispatcher) -> None:
    plan = tracker.plan
    # Every replicate of a fixed catalogue needs the same reference fit, so those run first.
    is_shared = np.zeros_like(missing)
    is_shared[0, [source.fixed for source in plan.configurations], len(plan.drops) :] = True
    with progress.track_fits(tracker.study.name, int(missing.sum())) as advance:
        for stage in (missing & is_shared, missing & ~is_shared):
            for rows in dispatcher.run(iterate_units(plan, stage), tracker.get_references):
                tracker.add(rows)
                advance(len(rows))


def _generate_checkpoints(rule: Adaptive | None, max_replicates: int) -> Iterator[int]:
    count = rule.min_replicates if rule else max_replicates
    while count < max_replicates:
        yield count
        count = math.ceil(count * CHECKPOINT_GROWTH)
    yield max_replicates


def _find_imprecise_cells(dataset: xr.Dataset, dimensions: list[str], rule: Adaptive) -> Bools:
    """Flag each cell in which some method or target has a Monte Carlo error above `rule.mcse`."""
    scores = score_trials(dataset, measures=[rule.measure])
    if scores.empty:
        raise InputError(f"[adaptive]: this study gives no {rule.measure}. Name another measure.")
    # Also use the interval's width, since a proportion of 0 or 1 has a standard error of zero.
    error = np.fmax(scores["mcse"], (scores["mc_high"] - scores["mc_low"]) / (2 * 1.96))
    imprecise = scores[~(error <= rule.mcse)]
    if not dimensions:
        return np.array([len(imprecise) > 0])
    cells = pd.MultiIndex.from_product([dataset.indexes[name] for name in dimensions])
    return cells.isin(pd.MultiIndex.from_frame(imprecise[list(map(get_factor_column, dimensions))]))
