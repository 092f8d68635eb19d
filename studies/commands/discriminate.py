"""The power to distinguish a study's cells, such as synthesis models, from one catalogue each."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from popstudy.inference.ks.statistic import SortedSample
from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.write import write_csv
from popstudy.studies.commands.run import run
from popstudy.studies.design.plan import make_plan
from popstudy.studies.design.spec import StudyLike, load_study
from popstudy.studies.trial.steps import make_full_catalogue
from popstudy.validation.comparison import discrimination
from popstudy.validation.comparison.discrimination import Ellipses, compute_distance_matrix

# The cost is quadratic in both, so replicates beyond this limit are unused.
MAX_CELLS, MAX_REPLICATES = 20, 200
MIN_REPLICATES = 40  # half of them estimate the null distribution's 95th percentile
COLUMNS = ("first", "second", "method", "statistic", "measure", "value", "mcse", "n")

PairwiseDistance = Callable[[Sequence[Any], Sequence[Any]], Floats]


def discriminate(
    study: StudyLike, out: Path | str, *, replicates: int | None = None, **running: Any
) -> pd.DataFrame:
    """Run a study that sweeps one option of a source, and compare each pair of its values.

    Parameters
    ----------
    study : path, str or dict
        A study file, a bundled campaign's name, or the file's tables as a dictionary.
    out : path
        The campaign's directory. The table is also written there, as discrimination.csv.
    replicates : int, optional
        Overrides the study's number of replicates.
    **running
        Further keywords of `run`.

    Returns
    -------
    pandas.DataFrame
        Each row gives a statistic's `mean` between catalogues of `first` and `second`, or the
        `power` of a 5% test calibrated on `first`. Rows with equal values are the control.
    """
    study = load_study(study, replicates=replicates)
    plan = make_plan(study)
    if len(plan.factors) != 1 or plan.subsampled or any(c.fixed for c in plan.configurations):
        raise InputError(
            "Expected a sweep of one option of a simulated source, with no `drop`, but the study "
            f"sweeps {list(plan.factors)} of {plan.configurations[0].name!r}."
        )
    ((factor, values),) = plan.factors.items()
    if len(values) > MAX_CELLS or study.replicates < MIN_REPLICATES:
        raise InputError(
            f"Expected at most {MAX_CELLS} cells and at least {MIN_REPLICATES} replicates, but got "
            f"{len(values)} cells and replicates = {study.replicates}."
        )
    count = min(study.replicates, MAX_REPLICATES)
    dataset = run(study, out, **running).dataset.isel(replicate=slice(count))
    names = dataset[factor].values.tolist()
    rng = np.random.default_rng(study.seed)

    samples = [
        [SortedSample.from_points(make_full_catalogue(plan, cell, i).points) for i in range(count)]
        for cell in range(len(values))
    ]
    ks_distance = partial(compute_distance_matrix, distance=SortedSample.compute_distance)
    rows = list(_compare_cells(names, samples, ks_distance, ("", "ks"), rng))
    for method in plan.labels:
        trials = dataset.sel(method_name=method)
        fits = [extract_ellipses(trials.sel({factor: name})) for name in names]
        for statistic, distance in _build_distances(fits).items():
            rows += _compare_cells(names, fits, distance, (method, statistic), rng)
    result = pd.DataFrame(rows, columns=COLUMNS)
    write_csv(result, Path(out) / "discrimination.csv")
    return result


def extract_ellipses(trials: xr.Dataset) -> list[Ellipses | None]:
    """Return each replicate's clusters for one cell and method, or None if its fit failed."""
    if "cluster_shape" not in trials:
        return [None] * trials.sizes["replicate"]
    parts = [trials[f"cluster_{part}"].values for part in ("fraction", "centre", "shape")]
    is_valid = np.isfinite(parts[2]).all(axis=(2, 3)) & (trials["status"].values == "ok")[:, None]
    return [
        Ellipses(*(part[replicate, mask] for part in parts)) if mask.any() else None
        for replicate, mask in enumerate(is_valid)
    ]


def _build_distances(fits: list[list[Ellipses | None]]) -> dict[str, PairwiseDistance]:
    covariances = [_compute_covariance(fit) for cell in fits for fit in cell if fit is not None]
    if not covariances:
        return {}
    bandwidth = np.mean(covariances, axis=0)  # the usual kernel: as wide as a catalogue
    return {
        "count": partial(compute_distance_matrix, distance=discrimination.compute_count_distance),
        "ellipses": partial(
            compute_distance_matrix, distance=discrimination.compute_ellipse_distance
        ),
        "density": partial(discrimination.compute_density_distances, smoothing=bandwidth),
    }


def _compute_covariance(fit: Ellipses) -> Floats:
    """Return the covariance of the whole mixture, by the law of total covariance."""
    weights = fit.fractions / fit.fractions.sum()
    offsets = fit.centres - weights @ fit.centres
    return np.tensordot(weights, fit.shapes, 1) + (offsets.T * weights) @ offsets


def _compare_cells(
    names: Sequence[Any],
    cells: Sequence[Sequence[Any]],
    distance: PairwiseDistance,
    label: tuple[str, str],
    rng: np.random.Generator,
) -> Iterator[tuple[Any, ...]]:
    """Calibrate each test on half of the replicates, and evaluate it on the other half."""
    half = len(cells[0]) // 2
    nulls = [distance(calibration := cell[:half], calibration) for cell in cells]
    test_sets = [cell[half:] for cell in cells]
    matrices: dict[tuple[int, int], Floats] = {}
    for i, j in product(range(len(cells)), repeat=2):
        matrices[i, j] = matrices[j, i].T if j < i else distance(test_sets[i], test_sets[j])
        estimates = {"mean": discrimination.estimate_mean_distance(matrices[i, j], rng)}
        if label[1] != "count":  # a binary statistic has no 5% critical value
            estimates["power"] = discrimination.estimate_power(nulls[i], matrices[i, j], rng)
        for measure, estimate in estimates.items():
            yield names[i], names[j], *label, measure, *estimate, len(test_sets[i])
