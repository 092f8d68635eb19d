"""Initial mixtures for EM, shared by the searches over the number of components."""

from collections.abc import Iterator

import numpy as np

from popstudy.inference.mixture.data import RIDGE, StandardisedPoints
from popstudy.inference.mixture.model import Mixture, MixtureFit
from popstudy.popsim.arrays import Floats

_INSERTION_COUNT = 6


def estimate_moments(points: Floats) -> tuple[Floats, Floats]:
    """Return the mean, and the covariance regularised to be invertible."""
    mean = points.mean(axis=0)
    scatter = (points - mean).T @ (points - mean)
    return mean, (scatter + np.diag(RIDGE + 0.01 * np.diag(scatter))) / len(points)


def initialise_from_groups(*groups: Floats) -> Mixture:
    """Return a mixture with one component for each group of points."""
    means, covariances = map(np.array, zip(*map(estimate_moments, groups), strict=True))
    sizes = np.array([len(group) for group in groups])
    return Mixture(weights=sizes / sizes.sum(), means=means, covariances=covariances)


def draw_partition(data: StandardisedPoints, count: int, rng: np.random.Generator) -> Mixture:
    """Return a mixture on the Voronoi cells of `count` random points."""
    seeds = data.points[rng.choice(data.size, count, replace=False)]
    nearest = (data.points @ seeds.T - (seeds**2).sum(axis=1) / 2).argmax(axis=1)
    cells = (np.vstack([data.points[nearest == k], seed]) for k, seed in enumerate(seeds))
    return initialise_from_groups(*cells)


def draw_seed_points(data: StandardisedPoints, count: int, rng: np.random.Generator) -> Floats:
    """Draw up to `count` dispersed points by k-means++ seeding."""
    indices, distances = [int(rng.integers(data.size))], np.full(data.size, np.inf)
    while len(indices) < count:
        distances = np.minimum(distances, data.compute_squared_distances(indices[-1]))
        if not distances.any():
            break
        indices.append(rng.choice(data.size, p=distances / distances.sum()))
    return data.points[indices]


def iter_splits(mixture: Mixture, rng: np.random.Generator) -> Iterator[Mixture]:
    """Yield the mixture with each component split along its major axis, and along a random one."""
    for k, covariance in enumerate(mixture.covariances):
        variances, axes = np.linalg.eigh(covariance)
        direction = rng.standard_normal(len(covariance))
        random_step = np.linalg.cholesky(covariance) @ direction / np.linalg.norm(direction)
        for step in (axes[:, -1] * np.sqrt(variances[-1]), random_step):
            shift, indices = 0.8 * step, np.append(np.arange(len(mixture)), k)
            weights, means = mixture.weights[indices], mixture.means[indices]
            covariances = mixture.covariances[indices]
            weights[[k, -1]] /= 2
            means[[k, -1]] += [shift, -shift]
            covariances[[k, -1]] -= np.outer(shift, shift)
            yield Mixture(weights=weights, means=means, covariances=covariances)


def iter_insertions(fit: MixtureFit, rng: np.random.Generator) -> Iterator[Mixture]:
    """Yield the mixture with a component added around a point, favouring poorly fitted points."""
    data, mixture = fit.data, fit.mixture
    ranks = np.argsort(np.argsort(mixture.compute_log_density(data.points), kind="stable"))
    odds = 1 / (ranks + 1 + data.size / 100)
    centres = rng.choice(data.size, _INSERTION_COUNT, p=odds / odds.sum())
    centres[0] = ranks.argmin()
    fractions = np.geomspace(0.01, 0.6, _INSERTION_COUNT) / len(mixture)
    for centre, fraction in zip(centres, fractions, strict=True):
        count = int(fraction * data.size) + 1
        nearest = np.argpartition(data.compute_squared_distances(centre), count - 1)[:count]
        yield mixture.add_component(
            count / (data.size + 1), *estimate_moments(data.points[nearest])
        )


def iter_bisections(
    points: Floats, fractions: tuple[float, ...], rng: np.random.Generator
) -> Iterator[Mixture]:
    """Yield pairs that divide `points` at `fractions`, along principal axes and a random one."""
    size, dimension = points.shape
    axes = np.linalg.eigh(estimate_moments(points)[1])[1].T
    directions = [*axes[::-1][: min(dimension - 1, 3)], axes[0]]
    if dimension > 1:
        directions.append(rng.standard_normal(dimension))
    counts = {min(max(round(fraction * size), 1), size - 1) for fraction in fractions} - {0}
    for direction in directions:
        order = np.argsort(points @ direction)
        for count in counts:
            yield initialise_from_groups(points[order[:count]], points[order[count:]])
