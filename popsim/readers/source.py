"""The function `read_catalogue`, and the source `file`, which wraps it."""

import inspect
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import numpy as np
from pydantic import Field

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import make_unknown_name_error, translate_validation_errors
from popstudy.popsim.readers.options import ReadOptions


def read_catalogue(data: Any, **options: Any) -> Catalogue:
    """Read a real catalogue.

    Parameters
    ----------
    data : path, list of paths, DataFrame, astropy Table, mapping of columns, array or Catalogue
        A table with one row per object, or gravitational-wave posteriors. A path may be a
        directory. The format is detected from the content.
    **options
        The reading options, such as `columns`, `where`, `errors`, `table` and `injections`, which
        the manual lists under Files. An option that is None takes its default.

    Returns
    -------
    Catalogue
        Its `notes` record what was read, what was assumed, and which rows were excluded.

    Raises
    ------
    InputError
        If the data are unreadable or ambiguous. The message names the remedy.

    Examples
    --------
    >>> bursts = {"t90": [0.1, 10.0, 100.0], "flag": [0, 0, 1]}
    >>> popstudy.read_catalogue(bursts, columns="log10(t90)", where="flag == 0").points.tolist()
    [[-1.0], [1.0]]
    """
    from popstudy.popsim.readers.dispatch import read_data  # imports pandas, h5py and pyarrow

    for name in options.keys() - ReadOptions.model_fields.keys():
        raise make_unknown_name_error("reading option", name, ReadOptions.model_fields)
    specified = {name: value for name, value in options.items() if value is not None}
    with translate_validation_errors("The reading options"):
        validated = ReadOptions(**specified)
    return read_data(data, validated)


def read_file(
    rng: np.random.Generator,
    *,
    path: Annotated[Path | list[Path], Field(description="One or more files or directories.")],
    **options: Any,
) -> Catalogue:
    """Read a real catalogue: any table, ATNF, BATSE, or gravitational-wave posteriors.

    Every replicate reads the same catalogue.
    """
    return read_catalogue(path, **options)


def _expand_signature() -> None:
    """Declare each reading option on `read_file`, since study files are validated by signature."""
    rng, path, _ = inspect.signature(read_file).parameters.values()
    hints = get_type_hints(ReadOptions, include_extras=True)
    hints = {name: hints[name] for name in ReadOptions.model_fields}
    parameters = [
        path.replace(name=name, annotation=hints[name], default=field.default)
        for name, field in ReadOptions.model_fields.items()
    ]
    signature = inspect.signature(read_file).replace(parameters=[rng, path, *parameters])
    read_file.__signature__ = signature  # type: ignore[attr-defined]
    del read_file.__annotations__["options"]
    read_file.__annotations__.update(hints)


_expand_signature()
