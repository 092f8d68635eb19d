"""Check that the grid contains the objects, and that the Monte Carlo sums are precise enough."""

import numpy as np

from popstudy.inference.grid import OUTSIDE, Grid, format_ranges
from popstudy.inference.likelihood.reduction import InjectionSums, ObjectSums
from popstudy.inference.likelihood.weights import BinWeights
from popstudy.inference.sampling.convergence import FitDiagnostics
from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.text import format_list

MIN_INJECTIONS_PER_OBJECT = 4  # effective injections (Farr 2019)
MAX_LOG_LIKELIHOOD_VARIANCE = 1.0  # Talbot & Golomb 2023
MIN_EFFECTIVE_SAMPLES = 10
MAX_MEAN_OUTSIDE_FRACTION = 0.01  # a larger one gets a note
MAX_OUTSIDE_FRACTION = 0.99  # an object with a larger one is clearly outside the grid
MAX_EXCLUDED_FRACTION = 0.05  # of the objects, by the user's `ranges`
_COMPARED_DRAW_COUNT = 40


def format_objects(catalogue: Catalogue, mask: Bools) -> str:
    """Describe the objects in `mask` by their number and their first few names."""
    count, names = f"{mask.sum()} of the {len(catalogue)} objects", catalogue.columns.get("name")
    return count if names is None else f"{count} ({format_list(names[mask], max_count=6)})"


def validate_ranges(catalogue: Catalogue, grid: Grid, weights: BinWeights, has_rates: bool) -> None:
    """Reject user `ranges` that exclude many objects, or any event that a rate should count."""
    outside = weights.outside_fractions
    excluded = (outside > 0.5) & (grid.locate(catalogue.points) == OUTSIDE)
    too_many = excluded.sum() > max(1, MAX_EXCLUDED_FRACTION * len(catalogue))
    if too_many or (has_rates and (outside[excluded] > MAX_OUTSIDE_FRACTION).any()):
        raise InputError(
            f"`ranges` excludes {format_objects(catalogue, excluded)}: the bins span "
            f"{format_ranges(grid.coordinates, grid.ranges)}. Widen `ranges`. To study a subset, "
            f"use {'Fit.rate' if has_rates else '`where`'}."
        )


def validate_injection_coverage(catalogue: Catalogue, uncovered: Bools) -> None:
    """Reject a catalogue if any object is `uncovered` by the injections."""
    if uncovered.any():
        raise InputError(
            f"The injections do not cover {format_objects(catalogue, uncovered)}, so the "
            "sensitivity there is unknown. Exclude those objects, or use other `injections`."
        )


def validate_injection_count(report: FitDiagnostics, object_count: int) -> None:
    """Reject a fit whose expected number of detections has too few effective injections."""
    count = report.diagnostics.get("effective_injections", np.inf)
    if count <= (min_count := MIN_INJECTIONS_PER_OBJECT * object_count):
        raise InputError(
            f"Expected over {min_count} effective injections for {object_count} objects, but got "
            f"{count:.0f} for this population. Use more `injections`, or none."
        )


def assess_grid_coverage(
    catalogue: Catalogue, grid: Grid, weights: BinWeights, has_rates: bool
) -> FitDiagnostics:
    """Report the objects and samples that lie outside the bins."""
    excluded, extent = ~weights.in_grid, format_ranges(grid.coordinates, grid.ranges)
    mean_outside, notes = float(weights.outside_fractions.mean()), []
    if excluded.any():
        notes.append(
            f"The bins span {extent}. Entirely outside them, and in no cluster: "
            f"{format_objects(catalogue, excluded)}. `ranges` widens the grid."
        )
    # Errors scatter samples beyond a conventional range even if the population lies within it.
    outside = weights.outside_fractions[weights.in_grid]
    bounds = np.array([catalogue.ranges.get(name, (-np.inf, np.inf)) for name in grid.coordinates])
    conventional = ((grid.ranges[:, 0] <= bounds[:, 0]) & (bounds[:, 1] <= grid.ranges[:, 1])).all()
    is_expected = conventional and outside.max() <= MAX_OUTSIDE_FRACTION
    if outside.mean() > MAX_MEAN_OUTSIDE_FRACTION and not is_expected:
        region = "the injections' range or the bins" if has_rates else "the bins"
        notes.append(
            f"{outside.mean():.1%} of the objects' samples or errors fall outside {region}, which "
            f"span {extent}. The density is assumed to be zero there."
        )
    diagnostics = {"share_outside": mean_outside, "objects_outside": int(excluded.sum())}
    return FitDiagnostics(diagnostics=diagnostics, notes=tuple(notes))


def assess_monte_carlo_error(
    objects: ObjectSums, exposure: InjectionSums, density: Floats
) -> FitDiagnostics:
    """Report the noise of the sums over samples and injections, for a (draw, cell) `density`."""
    diagnostics, notes = {}, []
    effective, variance = objects.estimate_sampling_noise(density.mean(axis=0))
    if objects.squares is not None:
        diagnostics["least_effective_samples"] = float(np.nanmin(effective))
        if count := int((effective < MIN_EFFECTIVE_SAMPLES).sum()):
            notes.append(f"{count} objects have under {MIN_EFFECTIVE_SAMPLES} effective samples.")
    if exposure.corrected:
        injections = float(np.median(exposure.count_effective_injections(density)))
        variance += int(objects.in_grid.sum()) ** 2 / injections
        diagnostics["effective_injections"] = injections
    ratio_variance = _estimate_ratio_variance(objects, exposure, density)
    diagnostics["log_likelihood_variance"] = variance
    diagnostics["log_likelihood_ratio_variance"] = ratio_variance
    if ratio_variance > MAX_LOG_LIKELIHOOD_VARIANCE:
        notes.append(
            f"The Monte Carlo variance of differences in ln L is {ratio_variance:.1f}, above the "
            f"recommended {MAX_LOG_LIKELIHOOD_VARIANCE:.0f}. Use more samples or injections."
        )
    return FitDiagnostics(diagnostics=diagnostics, notes=tuple(notes))


def _estimate_ratio_variance(
    objects: ObjectSums, exposure: InjectionSums, density: Floats
) -> float:
    """Return the median, over draws, of the variance of ln L(draw) - ln L(mean density).

    Noise common to all draws does not affect the posterior (Essick & Farr 2022), and it dominates
    the variance of ln L itself in a large catalogue.
    """
    mean, draws = density.mean(axis=0), density[:: max(1, len(density) // _COMPARED_DRAW_COUNT)]
    variances = np.zeros(len(draws))
    if objects.squares is not None:
        matrix, squares = objects.matrix[objects.in_grid], objects.squares[objects.in_grid]
        at_draws, at_mean = matrix @ draws.T, (matrix @ mean)[:, None]
        variances += (
            squares @ draws.T**2 / at_draws**2
            - 2 * (squares @ (draws * mean).T) / (at_draws * at_mean)
            + (squares @ mean**2)[:, None] / at_mean**2
        ).sum(axis=0)
    if exposure.squares is not None:
        change = draws / (draws @ exposure.values)[:, None] - mean / (mean @ exposure.values)
        variances += objects.in_grid.sum() ** 2 * (change**2 @ exposure.squares)
    return float(np.median(variances))
