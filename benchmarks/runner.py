"""The runner's own cost: trivial trials against one Dask task each, and two workers against one.

Unlike the other benchmarks, this one uses two cores and reports wall time.
"""

import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster, as_completed

import popstudy
from benchmarks.harness import Comparison
from popstudy.studies.design.plan import Plan, make_plan
from popstudy.studies.design.spec import load_study
from popstudy.studies.storage.journal import JOURNAL_FILE, open_for_writing
from popstudy.studies.trial.steps import Row, Step, run_steps

TRIVIAL_TRIALS = 100_000
REAL_FITS = 240
_plans: list[Plan] = []


def simulate_twenty_points(rng: np.random.Generator) -> popstudy.Catalogue:
    labels = np.arange(20) % 2
    truth = popstudy.Truth(labels=labels, classes=("a", "b"), fractions=np.array([0.5, 0.5]))
    return popstudy.Catalogue(points=rng.normal(4 * labels), truth=truth)


def apply_threshold(catalogue: popstudy.Catalogue, rng: np.random.Generator) -> np.ndarray:
    return catalogue.points[:, 0] > 2


def make_trivial_study(trials: int) -> dict[str, Any]:
    return {
        "replicates": trials,
        "catalogue": {"source": simulate_twenty_points},
        "method": [{"name": apply_threshold}],
    }


def compare() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as scratch:
        ours, peer = Path(scratch, "ours"), Path(scratch, "peer")
        seconds, _ = _time_run(make_trivial_study(TRIVIAL_TRIALS), ours, workers=2)
        peer_seconds = _time_unbatched_tasks(peer)
        yield Comparison(
            work=f"{TRIVIAL_TRIALS:,} trivial trials, stored",
            peer="one Dask task a trial",
            ours=seconds,
            theirs=peer_seconds,
            unit="wall s",
            agreement="the same stored records",
            agrees=_read_records(ours) == _read_records(peer),
        )

        study = {
            "replicates": REAL_FITS,
            "catalogue": {"source": "binaries", "size": 400},
            "method": [{"name": "binned-gp"}],
        }
        _time_run(study | {"replicates": 1}, Path(scratch, "warm"), workers=1)
        serial_s, serial = _time_run(study, Path(scratch, "one"), workers=1)
        parallel_s, parallel = _time_run(study, Path(scratch, "two"), workers=2)
        yield Comparison(
            work=f"{REAL_FITS} binned-gp fits on two workers",
            peer="one worker",
            ours=parallel_s,
            theirs=serial_s,
            unit="wall s",
            agreement="identical datasets",
            agrees=serial.dataset.identical(parallel.dataset),
        )


def _time_run(study: dict[str, Any], out: Path, *, workers: int) -> tuple[float, popstudy.Results]:
    """Time a run, with start-up, journal, results.nc and scores.csv included."""
    start = time.perf_counter()
    results = popstudy.run(study, out, workers=workers, report=False)
    return time.perf_counter() - start, results


def _time_unbatched_tasks(out: Path) -> float:
    """The same trials and journal. It omits results.nc, scores.csv and crash isolation."""
    start = time.perf_counter()
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **local) as cluster,
        Client(cluster) as client,
        open_for_writing(out) as journal,
    ):
        finished = as_completed(client.map(_run_trial, range(TRIVIAL_TRIALS)), with_results=True)
        for batch in finished.batches():
            journal.add((1, row.step.replicate, *row[1:]) for _, row in batch)
        return time.perf_counter() - start


def _run_trial(replicate: int) -> Row:
    if not _plans:
        _plans.append(make_plan(load_study(make_trivial_study(1))))
    *_, row = run_steps(_plans[0], [Step(0, replicate, 0, 0)], {}, deadline_s=0)
    assert isinstance(row, Row)
    return row


def _read_records(directory: Path) -> list[Any]:
    database = sqlite3.connect(directory / JOURNAL_FILE)
    return database.execute("SELECT replicate, record FROM trials ORDER BY replicate").fetchall()
