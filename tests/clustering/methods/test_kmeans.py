import numpy as np
import pytest
from scipy.cluster.vq import kmeans2

from popstudy.clustering.methods.kmeans import fit_kmeans
from popstudy.popsim.catalogue import Catalogue, Samples
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.binaries import simulate_binaries
from popstudy.popsim.synthetic.gaussians import simulate_gaussians


def fit(catalogue, **options):
    return fit_kmeans(catalogue, np.random.default_rng(0), **options)


def test_kmeans_matches_scipy():
    catalogue = simulate_gaussians(np.random.default_rng(1), size=300, ratio="1:1:1")
    centres, labels = kmeans2(catalogue.points, np.array([[0.0, 0], [6, 0], [12, 0]]), 50)
    clustering = fit(catalogue)
    assert np.array_equal(clustering.labels, labels)
    assert clustering.centres == pytest.approx(centres)


def test_kmeans_clusters_binaries_in_the_plane_of_the_paper():
    catalogue = simulate_binaries(np.random.default_rng(2), size=200, samples=5)
    m1, m2 = np.exp(catalogue.truth.points.T)
    plane = np.column_stack([m2 / m1, np.log((m1 * m2) ** 0.6 / (m1 + m2) ** 0.2 - 0.8)])
    assert np.array_equal(fit(catalogue, on="truth").labels, fit(Catalogue(points=plane)).labels)


def test_kmeans_on_samples_gives_fractional_membership():
    values = np.array([0.0, 0, 0, 10, *[1] * 40, 10, 10])[:, None]
    samples = Samples(values=values, offsets=np.array([0, 4, 44, 46]), log_prior=np.zeros(46))
    clustering = fit(Catalogue(points=[2.5, 1, 10], samples=samples), clusters=2, on="samples")
    assert clustering.membership == pytest.approx(np.array([[0.75, 0.25], [1, 0], [0, 1]]))
    assert clustering.centres[:, 0] == pytest.approx([1 / 1.75, 10])


@pytest.mark.parametrize("on", ["points", "samples"])
def test_kmeans_is_independent_of_row_order(on):
    rng = np.random.default_rng(3)
    catalogue, order = simulate_binaries(rng, size=60, ratio="0:0:1"), rng.permutation(60)
    first, second = (
        fit(rows, clusters=5, on=on, starts=1) for rows in (catalogue, catalogue.take(order))
    )
    assert second.membership == pytest.approx(first.membership[order])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"clusters": 3}, "2 distinct"), ({"on": "truth"}, "no true"), ({"on": "samples"}, "no post")],
)
def test_kmeans_rejects_impossible_options(options, message):
    with pytest.raises(InputError, match=message):
        fit(Catalogue(points=[1.0, 1, 2, 2]), **options)


def test_kmeans_excludes_limits_from_centres_and_uses_weights():
    points = [0.0, 0.3, 0.8, 10.0, 10.1, 10.5, 7.0]
    catalogue = Catalogue(points=points, limits=[0] * 6 + [1], weights=[3, 3, 3, 1, 1, 1, 3])
    result = fit_kmeans(catalogue, np.random.default_rng(0), clusters=2)
    assert result.labels.tolist() == [0, 0, 0, 1, 1, 1, 0] and "limits" in result.notes[0]
    np.testing.assert_allclose(result.centres[:, 0], [1.1 / 3, 10.2])
    np.testing.assert_allclose(result.fractions, [0.8, 0.2])
