"""Run one trial in this process for debugging, storing nothing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from popstudy.clustering.result import Result
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.studies.design.plan import make_plan
from popstudy.studies.design.spec import StudyLike, load_study
from popstudy.studies.storage.journal import JOURNAL_FILE, open_for_reading
from popstudy.studies.trial.steps import Step, apply_method, make_full_catalogue, subsample


def replay(
    study: StudyLike,
    *,
    replicate: int = 0,
    method: str | None = None,
    cell: Mapping[str, Any] | None = None,
) -> tuple[Catalogue, Result]:
    """Run one trial in the foreground, with the campaign's seeds, and propagate any exception.

    Parameters
    ----------
    study : path, str or dict
        A study, as for `run`, or the `out` directory of its run.
    replicate : int, default 0
        The replicate's index.
    method : str, optional
        The method's label. Required if the study has several.
    cell : dict, optional
        The value of each swept option.

    Returns
    -------
    catalogue : Catalogue
        The method's input.
    result : Clustering or Estimates
        The method's result.
    """
    if isinstance(study, str | Path) and (Path(study) / JOURNAL_FILE).is_file():
        study = _locate_study_file(Path(study))
    plan = make_plan(load_study(study))
    method = plan.labels[0] if method is None and len(plan.labels) == 1 else method
    if method is None:
        raise InputError(f"`method` is required. Choose one of {', '.join(plan.labels)}.")
    if method not in plan.labels:
        raise make_unknown_name_error("method", method, plan.labels)
    configuration, drop = plan.locate_cell(cell or {})
    step = Step(configuration, replicate, drop, plan.labels.index(method))
    with threadpool_limits(1):
        catalogue, _ = subsample(plan, step, make_full_catalogue(plan, configuration, replicate))
        return catalogue, apply_method(plan, step, catalogue)


def _locate_study_file(directory: Path) -> Path:
    with open_for_reading(directory) as journal:
        file = journal.read_index().file
    if file is None:
        raise InputError(f"{directory} was run from a dictionary. Pass that study to `replay`.")
    return directory.resolve() / file
