"""Simulate one catalogue, and save it in a format that `fit` reads."""

from pathlib import Path
from typing import Any

import numpy as np

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError, translate_write_errors
from popstudy.popsim.tables.write import write_csv
from popstudy.studies.plugins.plugin import load_source


def simulate(
    source: Any, /, *, seed: int = 0, out: str | Path | None = None, **options: Any
) -> Catalogue:
    """Simulate one mock catalogue.

    Parameters
    ----------
    source : str or function
        A built-in name, `file.py:function`, or a function `(rng, **options) -> Catalogue`.
    seed : int, default 0
        The random seed.
    out : path, optional
        The output file. FILE.csv has one row for each object. FILE.nc also stores posterior
        samples, the truth and the selection.
    **options
        The source's options.

    Returns
    -------
    Catalogue
        The mock, with its `truth` if the source declares one.

    Examples
    --------
    >>> len(popstudy.simulate("pulsars", model="II", size=500, out="pulsars.csv"))
    500
    """
    if out is not None and Path(out).suffix.lower() not in (".csv", ".nc"):
        raise InputError(f"Expected `out` to end in .csv or .nc, but got {str(out)!r}.")
    catalogue = load_source(source, options)(np.random.default_rng(seed))
    if out is not None:
        _save_catalogue(catalogue, Path(out))
    return catalogue


def _save_catalogue(catalogue: Catalogue, path: Path) -> None:
    from popstudy.popsim.storage import to_table, write_catalogue

    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".csv":
            write_csv(to_table(catalogue), path)
        else:
            write_catalogue(catalogue, path)
