import numpy as np
import pytest
from scipy import stats

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.synthetic.gaussians import simulate_gaussians


def draw(**options):
    return simulate_gaussians(np.random.default_rng(0), size=20_000, **options)


def test_gaussians_spaces_classes_along_x1():
    catalogue = draw(ratio="1:2:1", separation=4, dimensions=3)
    labels = catalogue.truth.labels
    assert stats.chisquare(np.bincount(labels), [5000, 10_000, 5000]).pvalue > 0.001
    offsets = catalogue.points - np.outer(labels, [4, 0, 0])
    assert stats.kstest(offsets.ravel(), "norm").pvalue > 0.001


def test_gaussians_keeps_means_and_covariances_when_a_class_is_omitted():
    means, covariance = [[0, 0], [5, -1]], np.array([[2, 0.9], [0.9, 1]])
    catalogue = draw(
        means=means, covariances=[np.eye(2).tolist(), covariance.tolist()], ratio="0:1"
    )
    offsets = catalogue.points - means[1]
    distances = (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1)
    assert catalogue.truth.classes == ("class 2",)
    assert stats.kstest(distances, stats.chi2(2).cdf).pvalue > 0.001


def test_gaussians_errors_match_the_scatter():
    catalogue = draw(error=0.4)
    pulls = (catalogue.points - catalogue.truth.points) / catalogue.errors
    assert stats.kstest(pulls.ravel(), "norm").pvalue > 0.001


@pytest.mark.parametrize(
    "options",
    [
        {"means": [[0, 0], [1]]},
        {"means": []},
        {"means": [[0], [1]], "ratio": "1:1:1"},
        {"covariances": [[[1, 0], [0, 1]]]},
        {"ratio": "1", "covariances": [[[1, 2], [2, 1]]]},
        {"ratio": "1", "covariances": [[[1, 0.5], [0, 1]]]},
    ],
)
def test_gaussians_rejects_invalid_mixtures(options):
    with pytest.raises(InputError):
        draw(**options)


def test_gaussians_rounds_and_censors():
    catalogue = simulate_gaussians(np.random.default_rng(5), size=1000, rounding=0.5, censored=0.3)
    measurements, true = catalogue.measurements, catalogue.truth.points
    assert measurements.censored.sum(axis=0).tolist() == [300, 0]
    assert ((measurements.lower <= true) & (true <= measurements.upper)).all()
    assert (catalogue.points[:, 1] % 0.5 == 0).all()


def test_gaussians_weights_undo_the_thinning():
    catalogue = simulate_gaussians(np.random.default_rng(6), size=20_000, thinning=10)
    weights, upper = catalogue.weights, catalogue.truth.labels
    assert (weights.min(), weights.max()) == (1, 10) and upper.mean() > 0.8
    error = np.sqrt(((weights * (upper - 0.5)) ** 2).sum()) / weights.sum()
    assert np.average(upper, weights=weights) == pytest.approx(0.5, abs=3 * error)
