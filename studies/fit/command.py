"""Apply one method to one catalogue."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from popstudy.clustering.modes.evidence import compute_evidence
from popstudy.clustering.modes.gap_test import gap_test
from popstudy.clustering.result import Clustering, as_clustering
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.source import read_catalogue
from popstudy.studies.fit.evidence import summarise_evidence
from popstudy.studies.fit.result import Fit
from popstudy.studies.fit.storage import validate_fit_directory, write_fit
from popstudy.studies.inputs import (
    describe_unused_inputs,
    iter_method_signatures,
    record_inputs,
    route_options,
)
from popstudy.studies.plugins.plugin import load_method
from popstudy.studies.registry import get_default_method
from popstudy.studies.runner import progress


def fit(
    data: Any,
    *,
    method: Any = None,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    level: float = 0.9,
    out: str | Path | None = None,
    **reading: Any,
) -> Fit:
    """Find the populations in one catalogue, or estimate a model's parameters from it.

    Parameters
    ----------
    data : path, list of paths, DataFrame, astropy Table, array or Catalogue
        The catalogue. For a directory, the files in it are read.
    method : str or callable, optional
        A built-in name, ``file.py:function``, a function or a scikit-learn clusterer. The default
        is `gmm-modes` for points, and `binned-gp` for posterior samples.
    options : mapping, optional
        The method's options. Reading options are accepted here too.
    seed : int, default 0
        The random seed.
    level : float, default 0.9
        The probability content of each interval.
    out : str or Path, optional
        A directory for the results, the figures and the report, which `open_fit` reads.
    **reading
        `columns`, `where`, `errors`, `limits`, `weights`, `select`, `injections`, or any other
        option of the source `file`.

    Returns
    -------
    Fit
        The result, which prints as a summary.

    Examples
    --------
    >>> mock = popstudy.simulate("gaussians", size=300, ratio="7:3")
    >>> popstudy.fit(mock).clustering.n_clusters
    2
    """
    if not 0 < level < 1:
        raise InputError(f"level = {level} must lie between 0 and 1, such as 0.9.")
    if options and "level" in options:
        raise InputError(
            f"level = {options['level']} is not a method's option. Give it as --level."
        )
    options, reading = route_options(iter_method_signatures(method), options, reading)
    directory = None if out is None else Path(out)
    if directory:
        validate_fit_directory(directory)
    catalogue = read_catalogue(data, **reading)
    method = get_default_method(catalogue) if method is None else method
    plugin = load_method(method, options, level=level)
    rng, evidence = np.random.default_rng(seed), None
    with progress.track_activity("fitting"):
        output = plugin(catalogue, rng)
        if isinstance(output, Clustering) and catalogue.samples is None:
            gaps = gap_test(catalogue, None, rng, found=output)
            tests = compute_evidence(catalogue.points, gaps, rng, level)
            evidence = summarise_evidence(tests, gaps, catalogue)
    clustering = as_clustering(output, catalogue.points)
    notes = (*clustering.notes, *describe_unused_inputs(plugin, catalogue))
    result = Fit(
        catalogue=catalogue,
        clustering=replace(clustering, notes=notes),
        evidence=evidence,
        method=plugin.name,
        options=options,
        seed=seed,
        level=level,
        inputs=record_inputs(data, reading),
        folder=directory,
    )
    if directory:
        write_fit(result, directory)
    return result
