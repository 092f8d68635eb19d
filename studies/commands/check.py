"""`popstudy check`: test a study's results against the bounds in its file."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Protocol

import xarray as xr

from popstudy.studies.checks.evaluation import Checks, evaluate_checks
from popstudy.studies.checks.verdict import Verdict
from popstudy.studies.commands.results import open_results
from popstudy.validation.checks import Check


class Checkable(Protocol):
    """The part of `Results` that checks use."""

    @property
    def dataset(self) -> xr.Dataset:
        """The trials."""

    @property
    def checks(self) -> Sequence[Check]:
        """The study's checks."""


def check(
    results: Checkable | PathLike[str] | str,
    checks: Checks | None = None,
    *,
    junit: PathLike[str] | str | None = None,
) -> Verdict:
    """Evaluate a study's checks on a run, allowing for Monte Carlo error.

    Parameters
    ----------
    results : Results or path
        A run, or its directory.
    checks : sequence of Check or dict, optional
        The checks to apply. By default, the `[[check]]` entries of the study file.
    junit : path, optional
        A file to write the outcomes to, as JUnit XML.

    Returns
    -------
    Verdict
        It is true only if every check passed.

    Examples
    --------
    >>> method = {"name": "kmeans", "clusters": 2}
    >>> study = {"catalogue": {"source": "gaussians"}, "method": [method]}
    >>> results = popstudy.run(study, "run", report=False)
    >>> popstudy.check(results, [{"measure": "recovery", "min": 0.9}]).status
    'passed'
    """
    if isinstance(results, str | PathLike):
        results = open_results(Path(results))
    verdict = evaluate_checks(results.dataset, results.checks if checks is None else checks)
    if junit is not None:
        verdict.write_junit(Path(junit))
    return verdict


def assert_checks(results: Checkable | PathLike[str] | str, checks: Checks | None = None) -> None:
    """Apply `check` as an assertion, for pytest.

    Parameters
    ----------
    results : Results or path
        A run, or its directory.
    checks : sequence of Check or dict, optional
        The checks to apply. By default, the `[[check]]` entries of the study file.

    Raises
    ------
    AssertionError
        If a check fails or is inconclusive.
    """
    __tracebackhide__ = True
    verdict = check(results, checks)
    if not verdict:
        raise AssertionError(str(verdict))
