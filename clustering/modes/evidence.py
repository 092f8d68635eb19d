"""The statistics on multimodality that `fit` and `audit` report beside the clusters."""

from dataclasses import dataclass, replace

import numpy as np

from popstudy.clustering.modes.gap_test import Gaps
from popstudy.clustering.modes.search import ModeSearchResult, ModeTreeEdge
from popstudy.inference.imputation import impute_measurements
from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.model import Mixture, MixtureFit, fit_mixture
from popstudy.inference.mixture.search import iter_best_fits
from popstudy.inference.unimodality import likelihood_ratio
from popstudy.inference.unimodality.dip import compute_dip_p_value
from popstudy.popsim.arrays import Floats, Ints

_COMPONENT_DRAWS, _VALLEY_DRAWS = 200, 400
_MAX_BIC_COMPONENTS = 8  # in the table of BIC, apart from the count that the search used
_MAX_INITIALISATION_POINTS = 3000
_PROFILE_CELLS, _PROFILE_MARGIN = 400, 4  # the margin is in smoothing lengths beyond each peak


@dataclass(frozen=True, kw_only=True, eq=False)
class Component:
    """One Gaussian of the mixture that describes a catalogue, with bootstrap intervals.

    Attributes
    ----------
    fraction : float
    fraction_interval : tuple of float
    mean, sigma : ndarray of shape (coordinate,)
    mean_interval, sigma_interval : ndarray of shape (coordinate, 2)
    """

    fraction: float
    fraction_interval: tuple[float, float]
    mean: Floats
    mean_interval: Floats
    sigma: Floats
    sigma_interval: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    """The evidence for valleys, overdensities and overlapping components in a catalogue.

    Attributes
    ----------
    gap_p_value : float
        The p-value of the most significant valley.
    clump_p_value : float
        The p-value of the most significant overdensity.
    mixture_p_value : float
        The p-value of one skewed or heavy-tailed population, against two Gaussians.
    dip_p_value, ashman_d : float or None
        Hartigan's dip test, and Ashman's D of the best two Gaussians; None beyond one dimension.
    delta_bic : dict
        For each number of Gaussians tried, its BIC minus the lowest.
    components : tuple of Component
        The Gaussians that describe the objects, largest first. They need not be populations.
    valleys : tuple of Valley
        The significant valleys, by increasing p-value; if there is none, the best candidate.
    mixture : Mixture
        The components, in the catalogue's coordinates. It has `log_density` and `membership`.
    labels : ndarray of shape (object,)
        Each object's likeliest component.
    """

    gap_p_value: float
    clump_p_value: float
    mixture_p_value: float
    dip_p_value: float | None
    ashman_d: float | None
    delta_bic: dict[int, float]
    components: tuple[Component, ...]
    valleys: tuple[Valley, ...]
    mixture: Mixture
    labels: Ints

    @property
    def n_components(self) -> int:
        """The number of Gaussians in `components`."""
        return len(self.components)


def compute_evidence(
    points: Floats, gaps: Gaps, rng: np.random.Generator, level: float
) -> Evidence:
    """Compute the evidence among the `points` that gave `gaps`, with intervals at `level`."""
    search, catalogue = gaps.landscape, gaps.landscape.catalogue
    searched = complete = search.fit.data
    if catalogue.measurements.censored.any():  # truncation at the limits would resemble skewness
        imputed = impute_measurements(catalogue, rng, censoring="extrapolate")
        complete = StandardisedPoints.from_points(imputed.points)
    p_value = likelihood_ratio.compute_mixture_p_value(complete.points, rng)

    data = StandardisedPoints.from_catalogue(catalogue, rng, deconvolve=True).to_units_of(searched)
    fits = _fit_each_count(data, complete.to_units_of(searched), search.fit.mixture, rng)
    best = min(fits.values(), key=lambda fit: fit.corrected_bic)
    if p_value <= gaps.significance and len(best.mixture) == 1:
        best = fits.get(2, best)
    if catalogue.weights is not None:
        best = replace(best, data=replace(data, weights=catalogue.weights[data.object_indices]))
    best = replace(best, mixture=best.mixture.take(np.argsort(-best.population.weights)))

    edges = sorted((x for x in search.edges if x.sides), key=lambda x: (x.p_value, -x.sigmas))
    edges = [edge for edge in edges if edge.p_value <= gaps.significance] or edges[:1]
    is_1d, min_bic = data.dimension == 1, min(fit.bic for fit in fits.values())
    quantiles = [(1 - level) / 2, (1 + level) / 2]
    return Evidence(
        gap_p_value=gaps.gap_p_value,
        clump_p_value=gaps.clump_p_value,
        mixture_p_value=p_value,
        dip_p_value=compute_dip_p_value(searched.columns[0], rng) if is_1d else None,
        ashman_d=likelihood_ratio.compute_ashman_d(fits[2].mixture)
        if is_1d and 2 in fits
        else None,
        delta_bic={count: fits[count].bic - min_bic for count in sorted(fits)},
        components=_summarise_components(best, quantiles, rng),
        valleys=tuple(_measure_valley(search, edge, quantiles, rng) for edge in edges),
        mixture=best.population.rescale(data.origin, data.scale),
        labels=best.mixture.compute_responsibilities(data.standardise(points)).argmax(axis=1),
    )


def _fit_each_count(
    data: StandardisedPoints, exact: StandardisedPoints, searched: Mixture, rng: np.random.Generator
) -> dict[int, MixtureFit]:
    """Fit `data` by component count, starting from fits to a sample of `exact`, and `searched`."""
    limit = _MAX_BIC_COMPONENTS if data.dimension <= _MAX_BIC_COMPONENTS else 3
    rows = rng.choice(exact.size, min(exact.size, _MAX_INITIALISATION_POINTS), replace=False)
    initial_fits = iter_best_fits(exact.take(np.sort(rows)), min(len(searched) + 2, limit), rng)
    fits: dict[int, MixtureFit] = {}
    for start in [*(fit.mixture for fit in initial_fits), searched]:
        fit = fit_mixture(data, start, tolerance=max(1e-3, 2e-5 * data.size))
        if fit.is_valid or len(start) == 1:
            fits[len(start)] = min(fit, fits.get(len(start), fit), key=lambda x: x.corrected_bic)
    return fits


def _summarise_components(
    fit: MixtureFit, quantiles: list[float], rng: np.random.Generator
) -> tuple[Component, ...]:
    data = fit.data
    best = fit.population.rescale(data.origin, data.scale)
    refits = fit.bootstrap(_COMPONENT_DRAWS, rng).rescale(data.origin, data.scale)
    sigmas, refit_sigmas = (
        np.sqrt(np.einsum("...aa->...a", x.covariances)) for x in (best, refits)
    )
    return tuple(
        Component(
            fraction=float(best.weights[k]),
            fraction_interval=tuple(np.quantile(refits.weights[:, k], quantiles).tolist()),
            mean=best.means[k],
            mean_interval=np.quantile(refits.means[:, k], quantiles, axis=0).T,
            sigma=sigmas[k],
            sigma_interval=np.quantile(refit_sigmas[:, k], quantiles, axis=0).T,
        )
        for k in range(len(fit.mixture))
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Valley:
    """A density minimum among the detected objects, in the catalogue's coordinates.

    Attributes
    ----------
    p_value : float
        The probability of such a valley anywhere in a unimodal population.
    significant : bool
        Whether it separates two populations.
    position : ndarray of shape (coordinate,)
        Its lowest point.
    position_interval : ndarray of shape (coordinate, 2)
    depth : float
        1 - (density at the lowest point) / (density at the lower peak), so 1 is a void.
    depth_interval : tuple of float
    ends : ndarray of shape (2, coordinate)
        The peaks on either side.
    along : ndarray
        The positions of the objects that the test counted, from 0 at one peak to 1 at the other.
    smoothing : float
        The sigma, in that unit, with which they were smoothed to measure the valley.
    """

    p_value: float
    significant: bool
    position: Floats
    position_interval: Floats
    depth: float
    depth_interval: tuple[float, float]
    ends: Floats
    along: Floats
    smoothing: float


def _measure_valley(
    search: ModeSearchResult, edge: ModeTreeEdge, quantiles: list[float], rng: np.random.Generator
) -> Valley:
    """Measure a valley along the tube of the edge's weaker side, with bootstrap intervals."""
    side = int(edge.sides[1][0].sigmas < edge.sides[0][0].sigmas)
    (test, tube), opposite, sign = edge.sides[side], edge.sides[1 - side][0], 1 if side else -1
    start, end = search.background.mixture.means[list(edge.saddle.components)][::sign]
    first = -opposite.peak if opposite.sigmas > 0 else min(tube.start, -1.0)
    last = test.peak if test.sigmas > 0 else max(tube.stop, 1.0)
    first, last = min(first, last - 1), max(last, first + 1)
    chord, data = tube.stop - tube.start, search.fit.data
    direction = (end - start) / chord if chord > 0.5 else edge.saddle.tangent * sign
    positions, smoothing = tube.positions[tube.inside], max(0.4 * test.width, (last - first) / 12)
    minima, depths = _bootstrap_minimum(positions, first, last, smoothing, rng)

    def to_coordinates(values: Floats) -> Floats:
        offsets = np.multiply.outer(values, direction)
        return data.origin + data.scale * (start - tube.start * direction + offsets)

    return Valley(
        p_value=edge.p_value,
        significant=edge.p_value <= search.significance,
        position=to_coordinates(minima[0]),
        position_interval=np.sort(to_coordinates(np.quantile(minima[1:], quantiles)).T),
        depth=float(depths[0]),
        depth_interval=tuple(np.quantile(depths[1:], quantiles).tolist()),
        ends=to_coordinates(np.array([first, last])),
        along=(positions - first) / (last - first),
        smoothing=float(smoothing / (last - first)),
    )


def _bootstrap_minimum(
    positions: Floats, first: float, last: float, smoothing: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the position and depth of the minimum between two peaks: observed, then resampled."""
    from scipy.ndimage import gaussian_filter1d

    margin = _PROFILE_MARGIN * smoothing
    edges = np.linspace(first - margin, last + margin, _PROFILE_CELLS + 1)
    centres, counts = (edges[1:] + edges[:-1]) / 2, np.histogram(positions, edges)[0]
    counts = np.vstack([counts, rng.poisson(counts, (_VALLEY_DRAWS, _PROFILE_CELLS))]).astype(float)
    sigma = max(smoothing / (edges[1] - edges[0]), 1.0)
    smoothed = gaussian_filter1d(counts, sigma, mode="constant")
    # Smoothing makes a valley shallower. A second pass estimates that bias, which is subtracted.
    density = np.maximum(2 * smoothed - gaussian_filter1d(smoothed, sigma, mode="constant"), 0)
    # The minimum is the cell farthest below the unimodal envelope.
    reverse_maxima = np.maximum.accumulate(density[:, ::-1], axis=1)[:, ::-1]
    envelope = np.minimum(np.maximum.accumulate(density, axis=1), reverse_maxima)
    deficits = np.where((centres > first) & (centres < last), envelope - density, 0)
    is_minimum = deficits == deficits.max(axis=1, keepdims=True)  # a void has many such cells
    depths = np.where(is_minimum, deficits / np.maximum(envelope, 1e-300), 0).max(axis=1)
    return is_minimum @ centres / is_minimum.sum(axis=1), depths
