import numpy as np

from popstudy.clustering.modes.assignment import propagate_regions
from popstudy.clustering.modes.tubes import FittedPoints
from popstudy.inference.mixture.model import Mixture


def test_propagate_regions_follows_a_ridge_not_the_nearest_mode():
    """An elongated population, seeded only at its centre, passes close to a round one."""
    rng = np.random.default_rng(0)
    means, sigmas = np.array([[0.0, 0], [8, 3]]), np.array([[5, 0.4], [0.4, 0.4]])
    mixture = Mixture(
        weights=np.array([0.8, 0.2]), means=means, covariances=np.eye(2) * sigmas[:, None] ** 2
    )
    labels = np.repeat([0, 1], [1600, 400])
    points = rng.normal(means[labels], sigmas[labels])
    is_seed = np.linalg.norm(points - means[labels], axis=1) < 0.5
    regions = propagate_regions(
        FittedPoints(points=points, mixture=mixture), np.where(is_seed, labels, -1)
    )
    np.testing.assert_array_equal(regions, labels)


def test_propagate_regions_cuts_at_the_minimum_and_joins_isolated_points():
    mixture = Mixture(
        weights=np.array([0.8, 0.2]), means=np.array([[0.0], [4.0]]), covariances=np.ones((2, 1, 1))
    )
    line = np.linspace(0, 4, 801)
    valley = line[mixture.compute_log_density(line[:, None]).argmin()]
    positions = np.r_[line, 30 + np.arange(20) / 100]
    regions = np.select([positions == 0, positions == 4], [0, 1], -1)
    regions = propagate_regions(FittedPoints(points=positions[:, None], mixture=mixture), regions)
    is_distant = abs(positions - valley) > 0.03  # a step spans four points
    np.testing.assert_array_equal(regions[is_distant], positions[is_distant] > valley)
