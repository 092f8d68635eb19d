"""Infer a source's options from a real catalogue, by simulating catalogues from a study's prior."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError, translate_write_errors
from popstudy.popsim.readers.source import read_catalogue
from popstudy.popsim.tables.write import write_csv
from popstudy.studies.design.spec import CatalogueTable, Study, StudyLike, load_study
from popstudy.studies.infer.analysis import analyse_simulations
from popstudy.studies.infer.parameter_space import ParameterSpace
from popstudy.studies.infer.predictive_check import run_predictive_check
from popstudy.studies.infer.result import Inference
from popstudy.studies.infer.simulator import Simulator
from popstudy.studies.inputs import record_inputs, route_options
from popstudy.studies.plugins.plugin import Source
from popstudy.studies.presentation.serialisation import write_json
from popstudy.studies.runner import progress
from popstudy.studies.runner.execute import open_workspace

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_SIMULATIONS = 2000
REPLICA_COUNT = 199  # 200 with the real catalogue, so that p-values are multiples of 0.005
MIN_REAL_OBJECTS = 5
# By whether the model fits. A rejected model's draws must not be mistaken for a measurement.
DRAW_FILES = {True: "draws.csv", False: "closest-draws.csv"}


def infer(
    study: StudyLike,
    data: Any,
    *,
    summaries: Any = None,
    options: Mapping[str, Any] | None = None,
    seed: int | None = None,
    level: float | None = None,
    out: Path | str | None = None,
    replicates: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    rerun_changed: bool = False,
    **reading: Any,
) -> Inference:
    """Infer the parameters and the model behind a real catalogue, and test whether the model fits.

    Catalogues of the real one's size are simulated from the study's ``[prior]``, and the posterior
    is learnt from their summaries. A fifth of them are held out, to test its calibration. Further
    catalogues are then simulated from the posterior, for a posterior-predictive check.

    Parameters
    ----------
    study : str, path or dict
        A study file, a bundled study's name, or the same tables as a dictionary. It needs
        ``[catalogue]`` and ``[prior]``. Its methods and checks are ignored.
    data : path, list of paths, DataFrame, astropy Table, array or Catalogue
        The real catalogue.
    summaries : callable or str, optional
        A function, or ``"file.py:function"``, that maps a `Catalogue` to a dictionary or list of
        numbers. The posterior is then learnt from these alone. The test of fit uses them together
        with the standard summaries.
    options : dict, optional
        Options of the source, which override the study's. Reading options are accepted here too.
    seed, level, replicates : optional
        These override the study's. `replicates` is the number of simulations, by default 2000.
    out : str or path, optional
        A directory for ``report.html``, ``infer.json``, the draws and the simulations. A second run
        into the same directory makes only the missing simulations.
    workers, scheduler, client, rerun_changed : optional
        As for `run`.
    **reading
        `columns`, `where`, `errors`, `select` or any other option of `read_catalogue`.

    Returns
    -------
    Inference
        The result, which prints as a summary.

    Examples
    --------
    >>> study = {"catalogue": {"source": "gaussians"}, "prior": {"separation": "uniform(3, 9)"}}
    >>> real = popstudy.simulate("gaussians", separation=6)
    >>> result = popstudy.infer(study, real, replicates=200, workers=1)
    >>> round(result.closest["separation"]["median"])
    6
    """
    study = load_study(study, replicates=replicates, seed=seed, level=level)
    if "replicates" not in study.model_fields_set:
        study = load_study(study, replicates=DEFAULT_SIMULATIONS)
    if study.sweep or "drop" in study.catalogue.options:
        raise InputError(
            f"`infer` takes no [sweep] or `drop`, but got {', '.join(study.sweep) or 'drop'}. Move "
            "the values to choose between into [prior], and fix the others in [catalogue]."
        )
    space = ParameterSpace.from_prior(study.prior, study.replicates)
    study, reading = _apply_options(study, options, reading)
    real = read_catalogue(data, **reading)
    if len(real) < MIN_REAL_OBJECTS:
        raise InputError(f"`infer` needs at least {MIN_REAL_OBJECTS} objects, but got {len(real)}.")
    with redirect_stdout(sys.stderr):  # output of the user's code would corrupt --json
        simulator = Simulator.from_catalogue(study, real, _resolve_summaries(study, summaries))

    directory, rng = None if out is None else Path(out), np.random.default_rng(study.seed)
    connection: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "client": client}
    with open_workspace(
        directory, "infer", rerun_changed=rerun_changed, queue=study.queue, **connection
    ) as workspace:
        simulations = simulator.run(workspace, "prior")
        with progress.track_activity("learning the posterior"):
            analysis = analyse_simulations(
                simulations, simulator.summaries, space, study.level, rng
            )
        predictive = simulator.with_draws(analysis.draws.head(REPLICA_COUNT).to_dict("list"))
        replicas = predictive.run(workspace, "posterior")
    notes = [*analysis.notes, *simulator.notes, *real.notes]
    if failure_count := replicas.failures.total():
        notes.append(f"{failure_count} of {REPLICA_COUNT} posterior draws gave no catalogue.")
    result = Inference(
        study=study,
        analysis=analysis,
        misfit=run_predictive_check(
            simulator.summaries, simulations, replicas, analysis.compression
        ),
        predictive=predictive,
        notes=tuple(notes),
        _inputs=record_inputs(data, reading),
    )
    if directory is not None:
        from popstudy.studies.presentation.html import write_html  # imports Matplotlib

        with translate_write_errors(directory), redirect_stdout(sys.stderr):
            write_json(result.to_json(), directory / "infer.json")
            write_csv(result.draws, directory / DRAW_FILES[result.fits])
            (directory / DRAW_FILES[not result.fits]).unlink(missing_ok=True)
            write_html(result.build_document(), directory / "report.html")
    return result


def _apply_options(
    study: Study, options: Mapping[str, Any] | None, reading: Mapping[str, Any]
) -> tuple[Study, dict[str, Any]]:
    """Return the study with the source's `options`, and `reading` with the reader's."""
    source = study.catalogue.source
    if isinstance(source, Catalogue):
        raise InputError("`infer` needs a `source` that simulates, but got a fixed Catalogue.")
    signature = Source.find(source, study.directory).signature
    options, reading = route_options([signature], options, reading, "source")
    table = CatalogueTable(source=source, **study.catalogue.options | options)
    return study.model_copy(update={"catalogue": table}), reading


def _resolve_summaries(study: Study, summaries: Any) -> Any:
    """Return `summaries`, relative to the working directory, or else the study's setting."""
    if isinstance(summaries, str) and ".py:" in summaries:
        return str(Path.cwd() / summaries)
    value = summaries or (study.infer and study.infer.summaries)
    if not (value is None or callable(value) or (isinstance(value, str) and ":" in value)):
        raise InputError(f'summaries = {value!r} must be a function or "file.py:function".')
    return value
