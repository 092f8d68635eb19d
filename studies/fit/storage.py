"""The directory that `fit --out` writes and `open_fit` reads. It contains no pickle."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import popstudy
from popstudy.clustering.result import Clustering
from popstudy.inference.density import Density
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError, translate_write_errors
from popstudy.popsim.readers.source import read_catalogue
from popstudy.popsim.tables.files import translate_read_errors
from popstudy.popsim.tables.write import write_csv
from popstudy.studies.fit.posterior_file import read_posterior, write_posterior
from popstudy.studies.fit.result import Fit
from popstudy.studies.storage.output_directory import validate_output_directory

FORMAT_VERSION = 2  # migrations.py upgrades format 1
_SUMMARY, _POSTERIOR, _CATALOGUE = "fit.json", "posterior.nc", "catalogue.nc"
_MEMBERSHIPS = "memberships.csv"
_FIGURES = [f"{name}.{suffix}" for name in ("clusters", "rates") for suffix in ("png", "pdf")]
_FILES = (_SUMMARY, _POSTERIOR, _CATALOGUE, _MEMBERSHIPS, *_FIGURES)


def list_fit_files(directory: Path) -> list[str]:
    """List the names of the files that an earlier fit wrote in `directory`."""
    return list(_read_summary(directory).get("files", ()))


def validate_fit_directory(directory: Path) -> None:
    """Raise `InputError` if a fit would overwrite any file but those of an earlier fit."""
    names, replaceable = (*_FILES, _choose_report_name(directory)), list_fit_files(directory)
    validate_output_directory(directory, [name for name in names if name not in replaceable])


def write_fit(fit: Fit, directory: Path) -> None:
    """Save `fit`. An earlier fit's files are replaced only after all new ones are written."""
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory, prefix=".writing-") as staging:
            report_name = _choose_report_name(directory)
            _write_files(fit, Path(staging), report_name)
            for name in (*_FILES, report_name):
                if (staged := Path(staging, name)).exists():
                    staged.replace(directory / name)
                else:
                    (directory / name).unlink(missing_ok=True)


def open_fit(folder: str | Path) -> Fit:
    """Open a fit that was saved with `out`, by this or any earlier version.

    Parameters
    ----------
    folder : str or Path
        The `--out` directory of `popstudy fit`.

    Returns
    -------
    Fit
        The catalogue, the clusters, the draws and the fitted density, as they were saved.

    Examples
    --------
    >>> saved = popstudy.fit(popstudy.simulate("gaussians"), method="kmeans", out="saved")
    >>> popstudy.open_fit("saved").to_json() == saved.to_json()
    True
    """
    directory = Path(folder).expanduser()
    summary = _read_valid_summary(directory)
    catalogue = read_catalogue(directory / _CATALOGUE)
    with translate_read_errors(directory / _SUMMARY):
        return Fit(
            catalogue=catalogue,
            clustering=_read_clustering(directory, summary, catalogue),
            evidence=summary.get("evidence"),
            folder=directory,
            inputs=summary.get("input", {}),
            **{name: summary[name] for name in ("method", "options", "seed", "level")},
        )


def load_fit(directory: str | Path) -> tuple[Catalogue, Density]:
    """Load only the catalogue and the fitted density, which suffice to generate mocks."""
    directory = Path(directory)
    summary = _read_valid_summary(directory)
    density = read_posterior(directory / _POSTERIOR, summary).get("density")
    if density is None:
        raise InputError(
            f"The fit in {directory}, by {summary.get('method')}, has no density to draw from. "
            "Fit with a method that gives one, such as the default."
        )
    return read_catalogue(directory / _CATALOGUE), density


def _read_summary(directory: Path) -> dict[str, Any]:
    """Return the contents of fit.json, or an empty dictionary unless a fit wrote it."""
    try:
        summary = json.loads((directory / _SUMMARY).read_bytes())
    except OSError, ValueError:
        return {}
    is_valid = isinstance(summary, dict) and isinstance(summary.get("fit_format"), int)
    return summary if is_valid else {}


def _read_valid_summary(directory: Path) -> dict[str, Any]:
    if not (summary := _read_summary(directory)):
        raise InputError(f"{directory} has no valid {_SUMMARY}. Give the --out directory of a fit.")
    if summary["fit_format"] > FORMAT_VERSION:
        raise InputError(
            f"A later version of popstudy wrote {directory}: it has fit_format = "
            f"{summary['fit_format']}, and this one reads up to {FORMAT_VERSION}. Upgrade popstudy."
        )
    return summary


def _read_clustering(directory: Path, summary: dict[str, Any], catalogue: Catalogue) -> Clustering:
    import pandas as pd

    clusters, dimensions = summary["clusters"], len(catalogue.coordinates)

    def stack_values(key: str, *shape: int) -> np.ndarray:
        return np.array([c[key] for c in clusters], float).reshape(len(clusters), *shape)

    columns = [f"probability_{number + 1}" for number in range(len(clusters))]
    with translate_read_errors(path := directory / _MEMBERSHIPS):
        table = pd.read_csv(path, usecols=["cluster", *columns], dtype=str)
        membership = table[columns].to_numpy(dtype=float)
    if len(membership) != len(catalogue):
        raise InputError(
            f"{path} has {len(membership)} rows, but {len(catalogue)} were expected. Fit again."
        )
    fields = read_posterior(directory / _POSTERIOR, summary)
    interval = np.column_stack([stack_values("fraction_low"), stack_values("fraction_high")])
    if "fraction_draws" not in fields and np.isfinite(interval).any():
        fields["fraction_interval"] = interval
    kinds = tuple(cluster.get("kind") for cluster in clusters)
    return Clustering(
        membership=membership,
        fractions=stack_values("fraction"),
        centres=stack_values("centre", dimensions),
        shapes=stack_values("shape", dimensions, dimensions),
        kinds=kinds if all(kinds) else None,
        selection_corrected=summary["population"].startswith("astrophysical"),
        count_probabilities={int(k): p for k, p in summary["count_probabilities"].items()},
        converged=summary["converged"],
        diagnostics=summary["diagnostics"],
        notes=tuple(note for note in summary["notes"] if note not in catalogue.notes),
        **fields,
    )


def _choose_report_name(directory: Path) -> str:
    """Return report.html, or fit.html if another command's report has that name."""
    name = "report.html"
    is_taken = (directory / name).exists() and name not in list_fit_files(directory)
    return "fit.html" if is_taken else name


def _write_files(fit: Fit, directory: Path, report_name: str) -> None:
    from popstudy.popsim.storage import write_catalogue
    from popstudy.studies.presentation.figure_style import use_style
    from popstudy.studies.presentation.html import write_html

    write_csv(fit.memberships, directory / _MEMBERSHIPS)
    write_catalogue(fit.catalogue, directory / _CATALOGUE)
    write_posterior(fit.clustering, directory / _POSTERIOR)
    with use_style():
        document = fit.build_document().expand()
        for name, block in document.figures.items():
            block.figure.savefig(directory / f"{name}.png")
            block.figure.set_layout_engine("none")  # the first save computed the layout
            block.figure.savefig(directory / f"{name}.pdf")
    write_html(document, directory / report_name, side_files=False)
    manifest = {
        "fit_format": FORMAT_VERSION,
        "version": popstudy.__version__,
        "density": fit.clustering.density and type(fit.clustering.density).__name__,
        "files": sorted([_SUMMARY, *(path.name for path in directory.iterdir())]),
    }
    text = json.dumps(fit.to_json() | manifest, indent=1, allow_nan=False)
    (directory / _SUMMARY).write_text(text)
