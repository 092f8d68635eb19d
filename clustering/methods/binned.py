"""The methods that cluster a binned Gaussian process, in one to three coordinates.

A result's `density` gives rate curves and mock catalogues. If the injections give physical rates,
its `estimates` has the total `rate`, correlations, and `kappa` if redshift is a coordinate.
"""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from popstudy.clustering.result import UNASSIGNED, Clustering
from popstudy.popsim.catalogue import Catalogue

DEFAULT_DRAWS = 800
MAX_EXCLUDED_FRACTION = 0.05  # the paper's "few percent"

AxisBins = Annotated[int, Field(ge=2, le=64)]
Bins = Annotated[
    AxisBins | list[AxisBins] | None,
    Field(description="Bins along every axis, or along each. Default: 15, or more for rates."),
]
Ranges = Annotated[
    dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] | None,
    Field(description="The grid's [low, high] by coordinate; m1=[3,100] is in solar masses."),
]
Draws = Annotated[
    int, Field(ge=200, le=20_000, description="Posterior draws; more if unconverged.")
]
CorrectSelection = Annotated[bool, Field(description="Use the catalogue's injections, if any.")]


def fit_binned_gp(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    min_significance: Annotated[
        float, Field(gt=0, le=100, description="Poisson deviations of a peak above its saddle.")
    ] = 1.5,
    bins: Bins = None,
    ranges: Ranges = None,
    draws: Draws = DEFAULT_DRAWS,
    correct_selection: CorrectSelection = True,
) -> Clustering:
    """The peaks of a binned Gaussian process that are separated by valleys in its posterior.

    Each posterior draw is divided along its own valleys, so the fractions sum to 1 and include the
    uncertainty of the boundaries.
    """
    from popstudy.clustering.binned.clusters import build_clustering
    from popstudy.clustering.binned.peaks import find_peaks
    from popstudy.inference.binned_gp.default_grid import MIN_GROUP_SIZE
    from popstudy.inference.binned_gp.posterior import fit_catalogue

    posterior = fit_catalogue(
        catalogue, rng, bins=bins, ranges=ranges, draws=draws, correct_selection=correct_selection
    )
    grid, uncensored = posterior.grid, posterior.uncensored_fractions
    counts = posterior.detected_fractions.reshape(-1, len(grid)) * posterior.weights.in_grid.sum()
    # One well-measured merger may be a class of its own, but one isolated point is an outlier.
    min_members = MIN_GROUP_SIZE if catalogue.samples is None else 1
    peaks = find_peaks(grid, counts, min_significance, min_members, uncensored)
    count, probabilities = len(peaks.support), peaks.count_probabilities
    mode = max(probabilities, key=probabilities.__getitem__)
    warning = (
        f"The cluster count is uncertain. Testing each valley separately gives {count}, but the "
        f"posterior mode is {mode} ({probabilities[mode]:.0%})."
    )
    result = build_clustering(catalogue, posterior, peaks.basins, rng, exhaustive=True)
    return replace(
        result,
        count_probabilities=probabilities,
        diagnostics={"least_support": float(peaks.support.min()), **result.diagnostics},
        notes=(*([] if mode == count else [warning]), *result.notes),
    )


def fit_water_filling(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    clusters: Annotated[
        Annotated[int, Field(ge=1, le=100)] | Literal["auto"],
        Field(description="Cluster count; `auto` maximises excluded area minus excluded mass."),
    ] = 3,
    min_mass: Annotated[
        float, Field(ge=0, le=0.5, description="Minimum cluster fraction.")
    ] = 0.005,
    bins: Bins = None,
    ranges: Ranges = None,
    draws: Draws = DEFAULT_DRAWS,
    correct_selection: CorrectSelection = True,
) -> Clustering:
    """Threshold a binned Gaussian process's mean density, as in Mandel et al. 2017.

    As in the paper, the boundaries are fixed, and bins below the threshold count in no fraction.
    """
    from popstudy.clustering.binned import level_sets
    from popstudy.clustering.binned.clusters import build_clustering
    from popstudy.inference.binned_gp.posterior import fit_catalogue

    posterior = fit_catalogue(
        catalogue, rng, bins=bins, ranges=ranges, draws=draws, correct_selection=correct_selection
    )
    grid, fractions = posterior.grid, posterior.detected_fractions.mean(axis=(0, 1))
    density = fractions / grid.volumes
    if clusters == "auto":
        level = level_sets.find_level_at_knee(grid, density)
    else:
        level = level_sets.find_level_for_count(grid, density, clusters, min_mass)
    regions = level_sets.label_superlevel_set(grid, density, level, min_mass)

    count, excluded, notes = regions.max() + 1, float(fractions[regions == UNASSIGNED].sum()), []
    if clusters not in ("auto", count):
        notes.append(f"No density threshold gives {clusters} clusters; the nearest is {count}.")
    if excluded > MAX_EXCLUDED_FRACTION:
        notes.append(
            f"{excluded:.0%} of the population is below the density threshold. The paper accepts "
            "a clustering only if that is a few percent."
        )
    result = build_clustering(catalogue, posterior, regions, rng, exhaustive=False)
    diagnostics = {
        "under_water": excluded,
        "under_water_ok": float(not notes),
        **result.diagnostics,
    }
    return replace(result, diagnostics=diagnostics, notes=(*notes, *result.notes))
