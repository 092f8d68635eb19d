"""Search a catalogue for overdensities, then test each edge of its mode tree for a valley."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from popstudy.clustering.modes import tubes
from popstudy.clustering.modes.neighbour_graph import partition_by_voids
from popstudy.clustering.modes.overdensities import Overdensity, find_overdensities
from popstudy.clustering.modes.parameters import SEARCH
from popstudy.clustering.modes.tubes import FittedPoints, Saddle, Tube
from popstudy.clustering.modes.valley_test import ValleyTest
from popstudy.inference.imputation import impute_measurements
from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.model import MixtureFit, fit_mixture
from popstudy.inference.mixture.split_merge import draw_assignments, fit_best_pair, fit_split_merge
from popstudy.popsim.arrays import Bools, Floats, Ints
from popstudy.popsim.catalogue import Catalogue

DEFAULT_MAX_COMPONENTS = 60


@dataclass(frozen=True, kw_only=True, eq=False)
class ModeTreeEdge:
    """A ridgeline between two components, and the evidence that a valley crosses it."""

    saddle: Saddle
    sigmas: float = 0.0  # of the weaker side
    sides: tuple[tuple[ValleyTest, Tube], ...] = ()  # towards each component; empty if no valley
    p_value: float = 1.0  # corrected for the whole search


@dataclass(frozen=True, kw_only=True, eq=False)
class ModeSearchResult:
    """The mixture that located the candidates, and the overdensities and valleys tested."""

    catalogue: Catalogue
    significance: float
    fit: MixtureFit  # to the imputed, standardised points
    fitted: FittedPoints  # those points and that mixture
    rows: Ints  # (object,): the point that represents each object
    parts: Ints  # (point,): the partition by significant voids
    overdensities: tuple[Overdensity, ...]  # candidates, among the components of `fit`
    background: FittedPoints  # `fitted` without the significant overdensities
    background_rows: Ints  # the indices of its points
    edges: tuple[ModeTreeEdge, ...]  # between the components of `background`
    notes: tuple[str, ...]

    @property
    def p_values(self) -> dict[str, float]:
        """The p-values of the most significant valley and overdensity."""
        valley, overdensity = _get_min_p_value(self.edges), _get_min_p_value(self.overdensities)
        return {"gap_p_value": valley, "clump_p_value": overdensity}


def search_modes(
    catalogue: Catalogue, rng: np.random.Generator, significance: float, max_components: int
) -> ModeSearchResult:
    """Search `catalogue`, using a mixture of at most `max_components` Gaussians."""
    imputed = impute_measurements(catalogue, rng)
    data = StandardisedPoints.from_points(imputed.points)
    voids = partition_by_voids(data.points, rng)
    if len(voids.p_values) > max_components:
        voids = replace(voids, parts=np.zeros(data.size, int), p_values=np.ones((1, 1)))
    fit, parts = fit_split_merge(data, voids.parts, voids.radii, max_components, rng)

    fitted = background = FittedPoints(data.points, fit.mixture)
    rows, overdensities = np.arange(data.size), find_overdensities(fitted)
    if removed := [k for x in overdensities if x.p_value <= significance for k in x.components]:
        # Assigning points at random leaves no hole in the background under an overdensity.
        rows = np.flatnonzero(~np.isin(draw_assignments(fit, rng), removed))
        retained = np.delete(np.arange(len(fit.mixture)), removed)
        background = FittedPoints(data.points[rows], fit.mixture.take(retained))
        parts = parts[retained]
    edges = build_mode_tree(background, parts, voids.p_values)

    # BIC often misses a shallow valley, or spends its Gaussians on the tails, so also try a pair.
    needs_pair = max_components > 1 and (data.dimension == 1 or len(fit.mixture) == 1)
    needs_pair &= _get_min_p_value(edges) > significance
    if needs_pair and (pair := fit_best_pair(data.take(rows), rng)):
        paired = FittedPoints(background.points, pair.mixture)
        penalty = SEARCH.rotation_penalty_sigma * (data.dimension - 1)
        pair_edges = build_mode_tree(paired, np.zeros(2, int), np.ones((1, 1)), penalty)
        if _get_min_p_value(pair_edges) < _get_min_p_value(edges):
            background, edges = paired, pair_edges
        if len(fit.mixture) == 1 and _get_min_p_value(edges) <= significance:
            fit = fit_mixture(data, pair.mixture)
            fitted = FittedPoints(data.points, fit.mixture)

    assert data.object_indices is not None
    limit_note = f"The search used all {max_components} Gaussians; raise max_components for more."
    return ModeSearchResult(
        catalogue=catalogue,
        significance=significance,
        fit=fit,
        fitted=fitted,
        rows=np.argsort(data.object_indices)[imputed.rows],
        parts=voids.parts,
        overdensities=tuple(overdensities),
        background=background,
        background_rows=rows,
        edges=tuple(edges),
        notes=(*imputed.notes, *([limit_note] if 1 < max_components <= len(fit.mixture) else [])),
    )


def get_dominant_components(fitted: FittedPoints) -> Ints:
    """Return the components that have enough members, and are not hidden by others."""
    mixture = fitted.mixture
    central = mixture.compute_responsibilities(mixture.means).diagonal()
    is_large = mixture.weights * len(fitted.points) >= SEARCH.min_members
    dominant = np.flatnonzero((central >= SEARCH.min_central_responsibility) & is_large)
    return dominant if len(dominant) else np.array([mixture.weights.argmax()])


def build_mode_tree(
    fitted: FittedPoints, parts: Ints, void_p_values: Floats, penalty_sigma: float = 0
) -> list[ModeTreeEdge]:
    """Join the components by Kruskal's algorithm on saddle density, and test each edge.

    An edge is tested against the best peak of each subtree, so a component that only fills a valley
    does not hide it. An edge between two `parts` may take the p-value of their void.
    `penalty_sigma` is subtracted from the evidence, for a mixture that BIC did not select.
    """
    from scipy.special import ndtr

    def is_across_void(saddle: Saddle) -> bool:
        return bool(parts[saddle.components[0]] != parts[saddle.components[1]])

    subtrees, edges = np.arange(len(fitted.mixture)), []
    saddles = tubes.find_saddles(fitted.mixture, get_dominant_components(fitted))
    for saddle in sorted(saddles, key=is_across_void):
        first, second = subtrees[list(saddle.components)]
        if first != second:
            sides = [subtrees == first, subtrees == second]
            edges.append(_assess_edge(fitted, saddle, sides, is_across_void=is_across_void(saddle)))
            subtrees[sides[1]] = first

    # Holm's correction: an edge's trials factor counts the edges that are no more significant.
    voids = [void_p_values[tuple(parts[list(edge.saddle.components)])] for edge in edges]
    tails = [float(ndtr(penalty_sigma - edge.sigmas)) for edge in edges]
    is_univariate = fitted.points.shape[1] == 1
    factor, power = SEARCH.univariate_trials if is_univariate else SEARCH.multivariate_trials
    p_value, candidate_count = 0.0, sum(bool(edge.sides) for edge in edges)
    order = np.argsort(np.minimum(tails, np.array(voids) / factor), kind="stable")
    for rank, index in enumerate(order.tolist()):
        trials = factor * max(candidate_count - rank, 1) ** power
        p_value = max(p_value, min(trials * tails[index], float(voids[index]), 1.0))
        edges[index] = replace(edges[index], p_value=p_value)
    return edges


def _assess_edge(
    fitted: FittedPoints, saddle: Saddle, sides: list[Bools], *, is_across_void: bool
) -> ModeTreeEdge:
    """Test that both `sides` have a peak that is denser than the saddle."""
    is_peak = fitted.log_densities > saddle.log_density + SEARCH.min_peak_prominence
    if not (is_across_void or all((side & is_peak).any() for side in sides)):
        return ModeTreeEdge(saddle=saddle)
    min_sigmas, tests = np.inf, []
    for end, side in zip(saddle.components, sides, strict=True):
        tests.append(tubes.assess_tube(fitted, saddle, end, side))
        sigmas = tests[-1][0].sigmas
        peaks = np.setdiff1d(np.flatnonzero(side & is_peak), end)
        log_densities = fitted.log_densities[peaks]
        excess = fitted.mixture.weights[peaks] * -np.expm1(saddle.log_density - log_densities)
        ranked = peaks[np.argsort(-excess * np.exp(log_densities / 2))]
        for peak in ranked[: SEARCH.max_extra_peaks].tolist():
            if fitted.points.shape[1] > 1 and sigmas < min(min_sigmas, SEARCH.decisive_sigma):
                sigmas = max(sigmas, tubes.assess_distant_peak(fitted, saddle, end, peak, side))
        min_sigmas = min(min_sigmas, sigmas)
    return ModeTreeEdge(saddle=saddle, sigmas=float(min_sigmas), sides=tuple(tests))


def _get_min_p_value(candidates: Iterable[ModeTreeEdge | Overdensity]) -> float:
    return min((candidate.p_value for candidate in candidates), default=1.0)
