"""Run a study and write its results."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from popstudy.studies.design.plan import make_plan
from popstudy.studies.design.spec import StudyLike, load_study
from popstudy.studies.runner.progress import print_status
from popstudy.studies.storage.journal import open_for_writing

if TYPE_CHECKING:
    from distributed import Client

    from popstudy.studies.commands.results import Results


def run(
    study: StudyLike,
    out: Path | str,
    *,
    workers: int | None = None,
    replicates: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    rerun_changed: bool = False,
    report: bool = True,
) -> Results:
    """Run the trials missing from `out`, then write results.nc, scores.csv and report.html there.

    Parameters
    ----------
    study : path, str or dict
        A study file, a bundled campaign's name, or the file's tables as a dictionary.
    out : path
        The campaign's directory. Running again in it resumes or extends the study.
    workers : int, optional
        The number of local processes. The default is one for each core.
    replicates : int, optional
        Overrides the study's number of replicates.
    scheduler : str, optional
        The address of a running Dask scheduler, to use instead of local processes.
    client : distributed.Client, optional
        A connected Dask client, to use instead of local processes.
    rerun_changed : bool, default False
        Whether to rerun stored trials whose code or data has changed. Otherwise that is an error.
    report : bool, default True
        Whether to write report.html and its figures.

    Returns
    -------
    Results
        Every trial, and the scores.

    Examples
    --------
    >>> study = {
    ...     "replicates": 10,
    ...     "catalogue": {"source": "gaussians", "separation": 10},
    ...     "sweep": {"size": [50, 200]},
    ...     "method": [{"name": "kmeans", "clusters": 2}],
    ... }
    >>> scores = popstudy.run(study, "runs/sizes", report=False).scores
    >>> scores.query("measure == 'recovery'")["value"].tolist()
    [1.0, 1.0]
    """
    study, out = load_study(study, replicates=replicates), Path(out)
    plan = make_plan(study)
    # These imports are slow, so an invalid study is rejected before them.
    from popstudy.studies.commands.results import Results
    from popstudy.studies.runner.connect import connect
    from popstudy.studies.runner.execute import run_missing_trials
    from popstudy.studies.runner.tracker import TrialTracker
    from popstudy.studies.storage.status import status

    with open_for_writing(out) as journal:
        tracker = TrialTracker(study, plan, journal, out, rerun_changed)
        with connect(
            workers=workers, scheduler=scheduler, client=client, queue=study.queue
        ) as dask:
            index, dataset = run_missing_trials(tracker, dask)
        results = Results(folder=out, layout=index, dataset=dataset)
        results.write_tables()
        if report:
            results.write_report()
    for note in status(out).notes:
        print_status(note)
    return results
