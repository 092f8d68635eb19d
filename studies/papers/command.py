"""The command `paper`."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from distributed import Client

from popstudy.popsim.exceptions import make_unknown_name_error, translate_write_errors
from popstudy.studies.papers import mandel
from popstudy.studies.papers.igoshev_popov import reproduce as igoshev_popov
from popstudy.studies.papers.rerun import TRIAL_DIRECTORY
from popstudy.studies.runner.connect import connect
from popstudy.studies.storage.output_directory import REPORT_OUTPUTS, prepare_output_directory

PAPERS: dict[str, Callable[..., None]] = {
    "mandel-2017": mandel.reproduce_paper,
    "igoshev-popov-2013": igoshev_popov.reproduce_paper,
}


def paper(
    name: str,
    out: Path | str,
    *,
    full: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    **catalogues: Any,
) -> Path:
    """Rerun a paper's analyses, and redraw its figures.

    Parameters
    ----------
    name : str
        "mandel-2017" or "igoshev-popov-2013".
    out : path
        The output directory, for the trials and the report.
    full : bool, default False
        Run every replicate. By default, each study is limited to four.
    workers : int, optional
        The number of local processes. By default, one per core.
    scheduler : str, optional
        The address of a running Dask scheduler, to use instead of local processes.
    client : distributed.Client, optional
        A connected Dask client, to use instead of local processes.
    **catalogues : path
        The real catalogues that the paper used: `psrcat`, `bursts` and `xray`.

    Returns
    -------
    pathlib.Path
        The path of the report.
    """
    if name not in PAPERS:
        raise make_unknown_name_error("paper", name, PAPERS)
    parameters = inspect.signature(PAPERS[name]).parameters
    allowed = [key for key, parameter in parameters.items() if parameter.default is None]
    paths = {key: Path(path) for key, path in catalogues.items() if path is not None}
    for key in paths.keys() - allowed:
        raise make_unknown_name_error(f"catalogue for {name}:", key, allowed)
    directory, marker = Path(out), f"{TRIAL_DIRECTORY}/{name}"
    prepare_output_directory(directory, marker, (TRIAL_DIRECTORY, *REPORT_OUTPUTS))
    connection = connect(workers=workers, scheduler=scheduler, client=client)
    with connection as connected_client, translate_write_errors(out):
        (directory / TRIAL_DIRECTORY).mkdir(exist_ok=True)
        (directory / marker).touch()
        PAPERS[name](directory, full=full, client=connected_client, **paths)
    return directory / "report.html"
