"""The command `forecast`. `search.py` chooses the sizes, and `curve_fit.py` interpolates them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import xarray as xr
from distributed import Client

from popstudy.popsim.exceptions import InputError, translate_write_errors
from popstudy.studies.design.plan import make_plan
from popstudy.studies.design.spec import CatalogueTable, MethodTable, Study, StudyLike, load_study
from popstudy.studies.forecast.curve_fit import CurvePoint
from popstudy.studies.forecast.result import Forecast, RequiredSize
from popstudy.studies.forecast.search import SizeSearch
from popstudy.studies.forecast.target import Target
from popstudy.studies.plugins.plugin import Source
from popstudy.studies.presentation.formatting import format_cell
from popstudy.studies.presentation.serialisation import write_json
from popstudy.studies.runner import progress
from popstudy.studies.runner.execute import Workspace, open_workspace
from popstudy.studies.storage.dataset import count_failures
from popstudy.validation.scoring.trials import Trials

DEFAULT_START_SIZE = 100
DEFAULT_MAX_SIZE = 10_000  # or four times the study's largest size, if that is more
YEARS_VARIABLE = "catalogue_observing_years"  # an optional statistic of the source


def forecast(
    study: StudyLike,
    *,
    target: str | Mapping[str, float],
    out: Path | str | None = None,
    max_size: int | None = None,
    workers: int | None = None,
    replicates: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    rerun_changed: bool = False,
) -> Forecast:
    """Find the smallest catalogue that meets a target, for each method and each other setting.

    Parameters
    ----------
    study : path, str or dict
        A study file, a bundled campaign's name, or the same tables as a dictionary. Its source
        must have the option `size`. The study's sizes only set the start of the search.
    target : str or dict
        A measure and its goal, such as "recovery=0.9", "rejection_rate=0.8" or
        "interval_width[mu]=0.5".
    out : path, optional
        A directory for forecast.json and report.html, from which the search can be resumed.
    max_size : int, optional
        The largest size to try. The default is 10,000, or four times the study's largest.
    workers : int, optional
        The number of local processes. The default is one for each core.
    replicates : int, optional
        Overrides the study's. Each search costs about five times this many trials.
    scheduler : str, optional
        The address of a running Dask scheduler, to use instead of local processes.
    client : distributed.Client, optional
        A Dask client, to use instead of local processes.
    rerun_changed : bool, default False
        Whether to rerun stored trials whose code or data has changed.

    Returns
    -------
    Forecast
        The result, which prints as a summary.

    Examples
    --------
    >>> study = {
    ...     "catalogue": {"source": "gaussians", "separation": 12},
    ...     "method": [{"name": "kmeans", "clusters": 2}],
    ... }
    >>> result = popstudy.forecast(study, target="interval_width=0.2", replicates=4, workers=1)
    >>> 50 < result.needs[0].answer.size < 90
    True
    """
    parsed_target, study = Target.parse(target), load_study(study, replicates=replicates)
    sizes, directory = _find_size_range(study, max_size), None if out is None else Path(out)
    substudies = list(_split_study(study, sizes.start))
    connection: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "client": client}
    with open_workspace(
        directory, "forecast", rerun_changed=rerun_changed, queue=study.queue, **connection
    ) as workspace:
        needs = tuple(_search_size(sub, parsed_target, sizes, workspace) for sub in substudies)
    result = Forecast(
        name=study.name, target=parsed_target, max_size=sizes.maximum, needs=needs, _study=study
    )
    if directory is not None:
        from popstudy.studies.presentation.html import write_html  # imports Matplotlib

        with translate_write_errors(directory):
            write_json(result.to_json(), directory / "forecast.json")
            write_html(result.build_document(), directory / "report.html")
    return result


class _SizeRange(NamedTuple):
    start: int
    minimum: int
    maximum: int


def _find_size_range(study: Study, max_size: int | None) -> _SizeRange:
    """Find where to start, and the range of sizes up to `max_size` that the source accepts."""
    source, option = study.catalogue.source, None
    if isinstance(source, str) or callable(source):
        option = Source.find(source, study.directory).signature.options.get("size")
    if option is None:
        raise InputError(
            "A forecast needs a source with the option `size`. To start from a real catalogue, "
            'run `popstudy fit FILE --out DIR`, then use source = "fit" with path = "DIR".'
        )
    sizes = study.sweep.get("size") or [study.catalogue.options.get("size") or DEFAULT_START_SIZE]
    sizes = [option.validate(size) for size in sizes]
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        raise InputError(f"A forecast needs `size` to be a positive integer, but got {sizes}.")
    limit = max(DEFAULT_MAX_SIZE, 4 * max(sizes)) if max_size is None else option.validate(max_size)
    if limit < 4:
        raise InputError(f"max_size = {max_size} leaves no range to search. Give at least 4.")
    allowed = [size for size in sizes if size <= limit]
    for size in (*(2**power for power in range(1, limit.bit_length())), limit):
        with suppress(InputError):
            allowed.append(option.validate(size))
    return _SizeRange(round(geometric_mean(sizes)), min(allowed), max(allowed))


def _split_study(study: Study, size: int) -> Iterator[Study]:
    """Yield a study for each cell and method."""
    sweep = {name: values for name, values in study.sweep.items() if name != "size"}
    study = _with_size(study, size, sweep=sweep, check=[], adaptive=None)
    plan = make_plan(study)
    for values in product(*plan.factors.values()):
        cell = {name: [value] for name, value in zip(plan.factors, values, strict=True)}
        for label, method in zip(plan.labels, plan.methods, strict=True):
            table = MethodTable(label=label, **method.to_table())
            yield study.model_copy(update={"sweep": cell, "method": [table]})


def _with_size(study: Study, size: int, **updates: object) -> Study:
    table = CatalogueTable(
        source=study.catalogue.source, **study.catalogue.options | {"size": size}
    )
    return study.model_copy(update={"catalogue": table, **updates})


def _search_size(
    study: Study, target: Target, sizes: _SizeRange, workspace: Workspace
) -> RequiredSize:
    """Find the size that the single cell and method of `study` require."""
    cell, method = {k: value for k, (value,) in study.sweep.items()}, str(study.method[0].label)
    datasets: dict[int, xr.Dataset] = {}

    def evaluate(size: int, trial_count: int) -> CurvePoint:
        datasets[size] = workspace.run(_with_size(study, size, replicates=trial_count), "sizes")
        return target.evaluate(datasets[size], size)

    progress.print_status(f"Searching: {format_cell(cell | {'method': method})}")
    search = SizeSearch(evaluate, target.goal, study.replicates, sizes.minimum, sizes.maximum)
    answer = search.run(sizes.start)
    nearest_size = min(datasets, key=lambda size: abs(size - (answer.size or sizes.maximum)))
    nearest = Trials(datasets[nearest_size])
    timed = [data for data in datasets.values() if YEARS_VARIABLE in data and "n_objects" in data]
    years, objects = (sum(float(d[k].sum()) for d in timed) for k in (YEARS_VARIABLE, "n_objects"))
    return RequiredSize(
        cell=cell,
        method=method,
        answer=answer,
        failures=sum(map(count_failures, datasets.values()), Counter()),
        has_fixed_count=bool(nearest.fixed_count_methods),
        years_per_detection=years / objects if objects else None,
        notes=nearest.notes,
    )
