import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path

from popstudy import Catalogue, Clustering
from popstudy.studies.figures.catalogues.clusters import plot_clusters
from popstudy.studies.figures.catalogues.outlines import compute_contours
from popstudy.studies.figures.catalogues.overview import plot_pairs


def test_compute_contours_encloses_86_percent_of_ring():
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 2 * np.pi, 800), rng.normal(1, 0.08, 800)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    points = [1e6, 0] + [50, 1e-3] * circle * radii[:, None]
    curves = compute_contours(points)
    crossings = sum(Path(curve).contains_points(points).astype(int) for curve in curves)
    assert np.mean(crossings % 2) == pytest.approx(0.865, abs=0.02)
    assert sum(Path(curve).contains_point([1e6, 0]) for curve in curves) % 2 == 0


@pytest.mark.parametrize("points", [np.zeros((20, 2)), np.arange(40.0).reshape(20, 2), np.eye(2)])
def test_compute_contours_is_empty_for_degenerate_points(points):
    assert compute_contours(points) == []


def test_plot_clusters_view_excludes_outlier_but_not_cluster():
    points = np.random.default_rng(1).normal(size=(300, 2))
    points[0], points[1:4, 1] = (500, 0), points[1:4, 1] + 80
    labels = np.r_[-1, 1, 1, 1, np.zeros(296, int)]
    clustering = Clustering.from_labels(points, labels)
    ax = plot_clusters(Catalogue(points=points), clustering, Figure().subplots())
    assert ax.get_xlim()[1] < 5 and 80 < ax.get_ylim()[1] < 90
    assert [text.get_text() for text in ax.texts] == ["1 out of view"]


def test_plot_clusters_curve_matches_weighted_histogram():
    points = np.random.default_rng(2).normal(size=500)
    catalogue = Catalogue(points=points, weights=np.full(500, 3.0), limits=np.arange(500) < 50)
    evidence = {"components": [{"fraction": 1, "mean": [0], "sigma": [1]}]}
    ax = plot_clusters(catalogue, None, Figure().subplots(), evidence=evidence)
    measured, with_limits = (patch.get_data() for patch in ax.patches)
    assert (measured.values.sum(), with_limits.values.sum()) == (1350, 1500)
    x, y = ax.lines[0].get_data()
    assert y.sum() * (x[1] - x[0]) / np.diff(measured.edges)[0] == pytest.approx(1500, rel=0.01)


def test_plot_pairs_draws_every_pair():
    points = np.random.default_rng(3).normal([0, 10, 20], 1, (30, 3))
    clustering = Clustering.from_labels(points, np.zeros(30))
    figure = plot_pairs(Catalogue(points=points), clustering, Figure())
    centres = [ax.collections[0].get_offsets().mean(axis=0) for ax in figure.axes if ax.collections]
    assert np.round(centres, -1).tolist() == [[0, 10], [0, 20], [10, 20]]
