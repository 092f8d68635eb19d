import numpy as np
import pytest
from matplotlib.figure import Figure

from popstudy.clustering.result import Clustering
from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.figures.catalogues.pulsars import plot_p_pdot


def test_plot_p_pdot_positions_lines_and_shows_every_pulsar():
    points = np.array([[-2.8, -20.5], [-2.5, -20], [-2.4, -20.2], [0, -15], [1.3, -10], [0, -14]])
    clustering = Clustering.from_labels(points, [0, 0, 0, 1, 1, 1])
    ax = plot_p_pdot(Catalogue(points=points), clustering, Figure().subplots())
    low, high = ax.viewLim.get_points()
    assert ((points > low) & (points < high)).all()

    positions = {text.get_text(): 10 ** np.array(text.get_position()) for text in ax.texts}
    period, derivative = positions["$10^{12}$ G"]
    assert 3.2e19 * np.sqrt(period * derivative) == pytest.approx(1e12, rel=1e-3)
    period, derivative = positions["10 Myr"]
    assert period / (2 * derivative) == pytest.approx(1e7 * 3.156e7, rel=1e-3)
    period, derivative = positions["death line"]
    assert 3.2e19 * np.sqrt(period * derivative) / period**2 == pytest.approx(0.12e12, rel=1e-3)
