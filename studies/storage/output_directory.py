"""Protect output directories: a command overwrites only files that the same command wrote."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from popstudy.popsim.exceptions import InputError, translate_write_errors

REPORT_OUTPUTS = ("results.nc", "scores.csv", "report.html", "figures", "tables")


def validate_output_directory(directory: Path, names: Iterable[str]) -> None:
    """Raise `InputError` if `directory` is a file, or already contains any of `names`."""
    if any(path.exists() and not path.is_dir() for path in (directory, *directory.parents)):
        raise InputError(f"{directory} is a file, or inside one. Give --out a directory.")
    for name in names:
        if (directory / name).exists():
            raise InputError(
                f"{directory} already contains {name}, which this command would overwrite. "
                "Choose another --out."
            )


def prepare_output_directory(
    directory: Path, marker: str, outputs: Iterable[str] = REPORT_OUTPUTS
) -> None:
    """Create `directory` for a command's `outputs`, or reuse it if it contains `marker`.

    The marker is a file or directory that the command writes before any output.
    """
    with translate_write_errors(directory):
        if not (directory / marker).exists():
            validate_output_directory(directory, outputs)
        directory.mkdir(parents=True, exist_ok=True)


@contextmanager
def open_trial_directory(
    out: Path | None, command: str, report_name: str = "report.html"
) -> Iterator[Path]:
    """Yield the directory for a command's trials: inside `out` so that it resumes, or temporary."""
    if out is None:
        with TemporaryDirectory(prefix="popstudy-") as temporary:
            yield Path(temporary)
        return
    directory = out / f"{command}-trials"
    # A report under another name shares its directory with a different command's results.
    outputs = REPORT_OUTPUTS if report_name == "report.html" else (report_name, "figures", "tables")
    prepare_output_directory(out, directory.name, (*outputs, f"{command}.json"))
    with translate_write_errors(out):
        directory.mkdir(exist_ok=True)
    yield directory
