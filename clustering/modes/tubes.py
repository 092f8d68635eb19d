"""Find the saddle points on a mixture's ridgelines, and count objects in tubes across them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from popstudy.clustering.modes.parameters import SEARCH
from popstudy.clustering.modes.valley_test import ValleyTest, assess_valley, compute_excess_sigmas
from popstudy.inference.mixture.model import Mixture
from popstudy.popsim.arrays import Bools, Floats, Ints

# Log-odds along a ridgeline, wide enough for components whose widths differ 1000-fold.
_LOG_ODDS = np.sinh(np.linspace(-1, 1, 81) * np.arcsinh(15))


@dataclass(frozen=True, eq=False)
class FittedPoints:
    """Standardised points, and the mixture fitted to them."""

    points: Floats  # (point, coordinate)
    mixture: Mixture

    @cached_property
    def responsibilities(self) -> Floats:
        """The (point, component) responsibilities."""
        return self.mixture.compute_responsibilities(self.points)

    @cached_property
    def log_densities(self) -> Floats:
        """The mixture's log-density at each component's mean."""
        return self.mixture.compute_log_density(self.mixture.means)

    @cached_property
    def log_volumes(self) -> Floats:
        """The log-product of each component's sigmas."""
        return np.linalg.slogdet(self.mixture.covariances)[1] / 2

    @cached_property
    def tube_radius2(self) -> float:
        """The squared radius of a tube, in sigmas."""
        from scipy.special import chdtri

        dimension = self.points.shape[1]
        excluded = SEARCH.tube_excluded_fraction
        return float(chdtri(dimension - 1, excluded)) if dimension > 1 else np.inf


@dataclass(frozen=True, kw_only=True, eq=False)
class Tube:
    """A tube along a ridgeline, through its saddle and both components' means.

    It bends at the saddle by a shear, so equal lengths have equal volumes.
    """

    positions: Floats  # (point,): 0 at the saddle, and increasing towards `end`
    inside: Bools  # (point,)
    normal: Floats
    start: float  # the position of the other component
    stop: float  # the position of `end`

    @classmethod
    def from_saddle(
        cls, fitted: FittedPoints, saddle: Saddle, end: int, covariance: Floats
    ) -> Tube:
        """Build the tube towards the component `end`, with the cross-section of `covariance`."""
        first, second = saddle.components
        sign, start_component = (1, first) if end == second else (-1, second)
        normal, tangent = sign * saddle.normal, sign * saddle.tangent
        offsets = fitted.points - saddle.position
        endpoints = fitted.mixture.means[[start_component, end]] - saddle.position
        positions, (start, stop) = offsets @ normal, endpoints @ normal
        inside = np.ones(len(positions), bool)
        if len(normal) > 1:
            whiten = np.linalg.inv(np.linalg.cholesky(covariance)).T
            offsets = offsets @ whiten
            chord = endpoints[0] + (endpoints[1] - endpoints[0]) * -start / max(stop - start, 1e-12)
            near, max_count = np.abs(positions) < 0.7, -1
            # On a tight bend the ridgeline misses the points, so take the fullest path.
            for chord_fraction in SEARCH.chord_fractions:
                bend = chord_fraction * chord * (stop - start > 0.5)
                legs = [
                    (point - bend) / position if abs(position) > 0.5 else tangent
                    for point, position in zip(endpoints, (start, stop), strict=True)
                ]
                path = (np.array(legs) @ whiten)[(positions > 0).astype(int)] * positions[:, None]
                residuals = offsets - bend @ whiten - path
                within = np.einsum("pa,pa->p", residuals, residuals) < fitted.tube_radius2
                if (count := int(np.count_nonzero(within & near))) > max_count:
                    inside, max_count = within, count
        return cls(positions=positions, inside=inside, normal=normal, start=start, stop=stop)


def assess_tube(
    fitted: FittedPoints, saddle: Saddle, end: int, side: Bools
) -> tuple[ValleyTest, Tube]:
    """Test whether the components `side` are denser than the valley, in the tube through `end`."""
    covariances = fitted.mixture.covariances
    tube = Tube.from_saddle(fitted, saddle, end, covariances[end])
    if not tube.inside.any():
        return ValleyTest(), tube
    widths, start = np.sqrt(covariances @ tube.normal @ tube.normal), min(tube.start, -0.7)
    members = tube.positions[tube.inside], fitted.responsibilities[tube.inside]
    ratios = np.exp(saddle.log_density - fitted.log_densities)
    return assess_valley(*members, widths, side, start, ratios, len(tube.normal)), tube


def assess_distant_peak(
    fitted: FittedPoints, saddle: Saddle, end: int, peak: int, side: Bools
) -> float:
    """Compute the sigmas by which `peak`, outside the tube through `end`, exceeds the valley."""
    mixture, dimension = fitted.mixture, fitted.points.shape[1]
    peak_length, valley_lengths = SEARCH.peak_half_length_sigma, SEARCH.valley_half_lengths
    log_ratio = fitted.log_volumes[end] - fitted.log_volumes[peak]
    # Cap the valley's window at the peak's size, or it could dilute a narrow bridge.
    covariance = mixture.covariances[end] * np.exp(-2 * max(log_ratio, 0) / dimension)
    tube = Tube.from_saddle(fitted, saddle, end, covariance)
    sigma = np.sqrt(covariance @ tube.normal @ tube.normal)
    distances = np.abs(tube.positions[tube.inside])

    root = np.linalg.cholesky(mixture.covariances[peak])
    offsets = (fitted.points - mixture.means[peak]) @ np.linalg.inv(root).T
    window = np.abs(offsets[:, 0]) < peak_length
    window &= (offsets[:, 1:] ** 2).sum(axis=1) < fitted.tube_radius2
    window &= ~tube.inside | (np.abs(tube.positions) > valley_lengths[0])
    peak_count = (fitted.responsibilities[window] @ side > 0.5).sum() - dimension
    max_length = max(min(-tube.start, tube.stop) - 1, valley_lengths[0])
    # Bound the valley's count below by the mixture's prediction, in case the tube missed the ridge.
    saddle_ratio = np.exp(saddle.log_density - fitted.log_densities[peak])
    best = 0.0
    for length in (length for length in valley_lengths if length <= max_length):
        volume = length / sigma * np.exp(min(log_ratio, 0)) * (1 - 2 * SEARCH.null_depth)
        predicted = saddle_ratio * peak_count * volume / peak_length
        valley_count = max(np.count_nonzero(distances < length), predicted)
        counts = np.array([valley_count, max(peak_count, 0)])
        volumes, scores = np.array([volume, peak_length]), np.array([-1.0, 0.0])
        best = max(best, compute_excess_sigmas(counts, volumes, scores))
    return best - SEARCH.window_penalty_sigma


def compute_squared_distances(mixture: Mixture, points: Floats) -> Floats:
    """Compute the (component, point) squared Mahalanobis distances."""
    whiteners = np.linalg.inv(np.linalg.cholesky(mixture.covariances))
    pairs = zip(mixture.means, whiteners, strict=True)
    return np.array([((whiten @ (points - mean).T) ** 2).sum(axis=0) for mean, whiten in pairs])


@dataclass(frozen=True, kw_only=True, eq=False)
class Saddle:
    """The density minimum of the ridgeline between two components."""

    components: tuple[int, int]
    position: Floats  # (coordinate,)
    tangent: Floats  # towards the second component, with a length of one local sigma
    normal: Floats  # to the valley, scaled so that normal @ tangent = 1
    log_density: float  # of the whole mixture


def find_saddles(mixture: Mixture, components: Ints) -> list[Saddle]:
    """Find the saddle between each pair of `components`, in order of decreasing density.

    The ridgeline of Ray & Lindsay (2005) contains every mode and saddle of two Gaussians. For t
    from 0 to 1, its precision is (1 - t) P1 + t P2, and its position is the mean of the two centres
    weighted by those two terms.
    """
    saddles, t = [], 1 / (1 + np.exp(-_LOG_ODDS[:, None, None]))
    roots = np.linalg.cholesky(mixture.covariances)
    for index, first in enumerate(components[:-1].tolist()):
        partners = components[index + 1 :]
        # In these axes the first covariance is the identity, and each other one is diagonal.
        rotations, sigmas, _ = np.linalg.svd(np.linalg.solve(roots[first], roots[partners]))
        axes, variances = roots[first] @ rotations, np.maximum(sigmas**2, 1e-100)
        offsets = np.linalg.solve(axes, (mixture.means[partners] - mixture.means[first])[..., None])
        precisions = 1 - t + t / variances  # (step, partner, axis)
        steps = t / variances / precisions * offsets[..., 0]
        positions = mixture.means[first] + np.einsum("oab,sob->soa", axes, steps)
        log_densities = mixture.compute_log_density(positions.reshape(-1, axes.shape[1]))
        log_densities = log_densities.reshape(len(t), -1)
        for partner, step in enumerate(log_densities.argmin(axis=0).tolist()):
            precision = precisions[step, partner]
            tangent = offsets[partner, :, 0] / variances[partner] / precision**2
            tangent = tangent if tangent.any() else np.ones(len(tangent))
            tangent /= np.abs(tangent).max()
            tangent /= np.sqrt(tangent**2 @ precision)
            saddles.append(
                Saddle(
                    components=(first, int(partners[partner])),
                    position=positions[step, partner],
                    tangent=axes[partner] @ tangent,
                    normal=np.linalg.solve(axes[partner].T, precision * tangent),
                    log_density=float(log_densities[step, partner]),
                )
            )
    return sorted(saddles, key=lambda saddle: -saddle.log_density)
