"""The command `audit`. `clusters.py` audits clusters, and `null/` tests a smooth model."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from popstudy.popsim.exceptions import InputError, translate_write_errors
from popstudy.popsim.readers.source import read_catalogue
from popstudy.studies.audit.clusters import audit_clusters
from popstudy.studies.audit.null.command import NULL_METHODS, audit_null
from popstudy.studies.audit.null.result import NullAudit
from popstudy.studies.audit.result import Audit
from popstudy.studies.audit.subject import build_subject
from popstudy.studies.fit.storage import list_fit_files
from popstudy.studies.inputs import iter_method_signatures, record_inputs, route_options
from popstudy.studies.presentation.serialisation import write_json
from popstudy.studies.runner import progress
from popstudy.studies.runner.execute import open_workspace

if TYPE_CHECKING:
    from distributed import Client


def audit(
    data: Any,
    *,
    labels: str | ArrayLike | None = None,
    method: Any = None,
    null: Any = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    out: Path | str | None = None,
    workers: int | None = None,
    replicates: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    rerun_changed: bool = False,
    **reading: Any,
) -> Audit | NullAudit:
    """Test each cluster for a gap, for stability, and on mock catalogues drawn from the fit.

    With `null`, test the catalogue's bumps and dips against a smooth model instead.

    Parameters
    ----------
    data : path, list of paths, DataFrame, astropy Table, array or Catalogue
        The catalogue, as for `fit`.
    labels : str or array_like, optional
        Your clusters: a column's name, a condition such as ``"kind == 'a'"``, or one label for each
        object. By default, the clusters are those that `method` finds.
    method : str or callable, optional
        The method to rerun, as for `fit`.
    null : str or callable, optional
        A smooth model: a population of the method `hierarchical`, such as ``"power-law"``, or your
        log-density, as a function or ``file.py:function``.
    options : mapping, optional
        The method's options, or the null model's parameters and the flexible fit's `bins`.
        Reading options are accepted here too.
    seed : int, default 0
        The random seed.
    out : str or Path, optional
        A directory for audit.json and report.html, from which the audit can be resumed.
    workers : int, optional
        The number of local processes. The default is one for each core.
    replicates : int, optional
        The maximum number of trials in each series of reruns or simulations. A series stops early
        once it is conclusive. The default is 100, or 20 for posterior samples or over 30,000
        objects, or 200 with `null`.
    scheduler : str, optional
        The address of a running Dask scheduler, to use instead of local processes.
    client : distributed.Client, optional
        A Dask client, to use instead of local processes.
    rerun_changed : bool, default False
        Whether to rerun stored trials whose code or data has changed.
    **reading
        `columns`, `where`, `errors` and the other reading options, as for `fit`.

    Returns
    -------
    Audit, or NullAudit with `null`
        The result, which prints as a summary.

    Examples
    --------
    >>> mock = popstudy.simulate("gaussians", size=200, separation=10)
    >>> result = popstudy.audit(mock, method="kmeans", replicates=2, workers=1)
    >>> result.n_separated
    2
    """
    if replicates is not None and replicates < 2:
        raise InputError(f"replicates = {replicates}, but an audit needs at least 2 replicates.")
    if not 0 <= seed < 2**63:
        raise InputError(f"seed = {seed} must lie between 0 and 2^63 - 1.")
    if null is not None and (labels is not None or method is not None):
        raise InputError(
            f"null = {null!r} tests a smooth model against a flexible fit, and audits no clusters. "
            "Omit --labels and --method."
        )
    signatures = iter_method_signatures(*([method] if null is None else NULL_METHODS))
    options, reading = route_options(signatures, options, reading)
    if isinstance(labels, str):
        inputs = record_inputs(data, reading | {"labels": labels})
        catalogue = read_catalogue(data, **reading | {"keep": [labels]})
        labels = catalogue.columns[labels]
    else:
        inputs, catalogue = record_inputs(data, reading), read_catalogue(data, **reading)
    directory = None if out is None else Path(out)
    # An audit may be written to a fit's directory, and must not overwrite the fit's report.
    has_fit_report = directory and "report.html" in list_fit_files(directory)
    report_name = "audit.html" if has_fit_report else "report.html"
    connection = {"workers": workers, "scheduler": scheduler, "client": client}
    result: Audit | NullAudit
    with open_workspace(
        directory, "audit", rerun_changed=rerun_changed, report_name=report_name, **connection
    ) as workspace:
        if null is None:
            with progress.track_activity("fitting"):
                subject = build_subject(catalogue, labels, method, options, seed)
            result = audit_clusters(subject, replicates, seed, inputs, workspace)
        else:
            result = audit_null(catalogue, null, options, replicates, seed, inputs, workspace)
    if directory is not None:
        from popstudy.studies.presentation.html import write_html  # imports Matplotlib

        with translate_write_errors(directory):
            write_json(result.to_json(), directory / "audit.json")
            write_html(result.build_document(), directory / report_name)
    return result
