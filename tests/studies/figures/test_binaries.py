import numpy as np
import pytest
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from popstudy.clustering.binned.density import BinnedDensity
from popstudy.clustering.methods.kmeans import fit_kmeans
from popstudy.clustering.result import Clustering
from popstudy.inference.grid import Grid
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.binaries import simulate_binaries
from popstudy.studies.figures.catalogues import binaries as plots
from popstudy.studies.figures.catalogues import binned
from popstudy.studies.presentation.figure_style import LIGHT_GREY, get_colour


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def catalogue():
    return simulate_binaries(np.random.default_rng(0), size=40, samples=30)


def get_scatter_points(ax):
    return np.concatenate([np.array(collection.get_offsets()) for collection in ax.collections])


def test_plot_masses_draws_solar_masses_or_spins(catalogue, ax):
    plots.plot_masses(catalogue, None, ax)
    assert np.sort(get_scatter_points(ax), axis=0) == pytest.approx(
        np.sort(np.exp(catalogue.points), axis=0)
    )
    rng = np.random.default_rng(1)
    spinning = simulate_binaries(rng, size=20, classes=["isolated", "dynamical"], samples=5)
    ax = plots.plot_masses(spinning, fit_kmeans(spinning, rng, clusters=2), Figure().subplots())
    assert np.sort(get_scatter_points(ax)[:, 1]) == pytest.approx(np.sort(spinning.points[:, 2]))


def test_plot_kmeans_marks_sample_means(catalogue, ax):
    clustering = fit_kmeans(catalogue, np.random.default_rng(0), on="samples")
    plots.plot_kmeans(catalogue, clustering, ax, on="samples")
    means = np.array([line.get_xydata().mean(axis=0) for line in ax.lines])
    assert get_scatter_points(ax) == pytest.approx(means, abs=0.01)


def test_plot_samples_draws_every_sample(catalogue, ax):
    assert sum(len(line.get_xdata()) for line in plots.plot_samples(catalogue, ax).lines) == 1200


def test_plot_association_blends_cluster_colours(catalogue, ax):
    clustering = Clustering.from_membership(catalogue.points, np.full((40, 2), 0.5))
    colour = plots.plot_association(catalogue, clustering, ax).collections[0].get_facecolors()[0]
    assert colour == pytest.approx(
        np.mean([to_rgba(get_colour(0)), to_rgba(get_colour(1))], axis=0)
    )


def test_binned_plots_put_m1_on_horizontal_axis(catalogue):
    grid = Grid(
        coordinates=catalogue.coordinates,
        shape=(2, 2),
        ranges=np.array([[0, 4.0]] * 2),
        ordered=True,
    )
    density = BinnedDensity(
        grid=grid,
        detected_fractions=np.array([[[0.3, 0.1, 0.6]]]),
        rates=None,
        sigma=np.ones((1, 1)),
        lengths=np.ones((1, 1, 2)),
        regions=np.array([1, -1, 0]),
        fraction_outside=np.zeros(1),
        effective_samples=np.ones(1),
        deconvolved=True,
    )
    clustering = Clustering.from_labels(catalogue.points, np.arange(40) % 2, density=density)
    density_ax, region_ax, threshold_ax = (
        plot(clustering, Figure().subplots())
        for plot in (binned.plot_density, binned.plot_islands, binned.plot_flooding)
    )
    assert density_ax.collections[0].get_array()[0].tolist() == pytest.approx([0.3 / 2, 0.1 / 4])
    assert region_ax.collections[0].get_array()[0, 1].tolist() == pytest.approx(to_rgba(LIGHT_GREY))
    assert threshold_ax.lines[1].get_xydata()[0] == pytest.approx([0.1, 0.5])


def test_plot_fractions_marks_true_values(catalogue):
    clustering = fit_kmeans(catalogue, np.random.default_rng(0))
    figure = plots.plot_fractions(clustering, Figure(), truths=[0.2, 0.3, 0.5])
    assert [ax.lines[0].get_xdata()[0] for ax in figure.axes] == [0.2, 0.2, 0.3, 0.2, 0.3, 0.5]
    with pytest.raises(InputError, match="binned-gp"):
        binned.plot_density(clustering, Figure().subplots())
