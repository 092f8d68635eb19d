"""A catalogue's default grid, and the ranges that are rejected before sampling."""

import numpy as np
import pytest

from popstudy.clustering.methods.binned import fit_binned_gp
from popstudy.inference.binned_gp.default_grid import build_grid
from popstudy.inference.binned_gp.transform import GridTransform
from popstudy.inference.grid import OUTSIDE
from popstudy.inference.likelihood.exposure import compute_exposure
from popstudy.inference.likelihood.weights import compute_bin_weights
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.mergers import simulate_mergers


def simulate_events(columns=None):
    return simulate_mergers(
        np.random.default_rng(0), size=30, samples=100, injections=20_000, columns=columns
    )


def reduce_catalogue(catalogue):
    natural = GridTransform.from_catalogue(catalogue).transform_catalogue(catalogue)
    grid = build_grid(natural, bins=8)
    exposure = compute_exposure(grid, natural.selection)
    return (
        grid,
        exposure.values,
        compute_bin_weights(natural, grid, exposure.constrained).matrix.toarray(),
    )


@pytest.mark.parametrize(
    ("natural", "transformed"),
    [
        ("ln_m1,ln_m2", "m2,m1"),
        ("ln_m1,q", "m2/m1,log10(mass_1_source)"),
        ("ln_m1,q,chi_eff", "m1,ln(q),chi_eff"),
        ("ln_total_mass,redshift", "m1+m2,1+redshift"),
    ],
)
def test_grid_transform_makes_likelihood_independent_of_parametrisation(natural, transformed):
    (grid, exposure, weights), other = (
        reduce_catalogue(simulate_events(natural)),
        reduce_catalogue(simulate_events(transformed)),
    )
    assert other[0].coordinates == grid.coordinates == tuple(natural.split(","))
    assert other[0].ranges == pytest.approx(grid.ranges, abs=1e-4)
    assert np.abs(other[1] - exposure).sum() < 1e-3 * exposure.sum()
    assert np.abs(other[2] - weights).sum(axis=1).mean() < 1e-3


def test_build_grid_clips_to_physical_bounds():
    catalogue = simulate_events("ln_m1,q,chi_eff")
    assert build_grid(catalogue).ranges[1:].tolist() == [[0, 1], [-1, 1]]
    assert build_grid(catalogue, ranges={"q": [0.05, 3]}).ranges[1].tolist() == [0.05, 1]


@pytest.mark.parametrize("key", ["m1", "mass_2_source"])
def test_build_grid_accepts_range_in_solar_masses(key):
    grid = build_grid(simulate_events(), ranges={key: [3, 100]})
    assert np.exp(grid.ranges) == pytest.approx(np.array([[3, 100]] * 2), rel=1e-5)


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"ln_m1": [3, 100], "ln_m2": [3, 100]}, r"m1=\[3,100\] in `ranges`"),
        ({"m1": [20, 100]}, "`ranges`.* of the 30 objects.*m1 from 20 to 100"),
        ({"m1": [3, 100], "ln_m1": [1, 5]}, "`ranges` sets ln_m1"),
    ],
)
def test_binned_gp_rejects_bad_ranges(ranges, message):
    with pytest.raises(InputError, match=message):
        fit_binned_gp(simulate_events(), np.random.default_rng(0), ranges=ranges)


def test_build_grid_ignores_merger_names_in_tables():
    points = np.random.default_rng(0).uniform(0.4, 0.6, (50, 2))
    grid = build_grid(Catalogue(points=points, coordinates=["q", "m1"]))
    assert grid.shape == (15, 15)
    assert np.abs(grid.ranges - [0.4, 0.6]).max() < 0.02


@pytest.mark.parametrize(
    ("extra", "outliers"), [([4.0], 0), ([9], 1), ([9, 9.1, 9.2, 9.3], 0), ([50, 51, 52, -60], 4)]
)
def test_build_grid_excludes_outliers(extra, outliers):
    catalogue = Catalogue(points=np.append(np.random.default_rng(0).normal(size=500), extra))
    assert (build_grid(catalogue).locate(catalogue.points) == OUTSIDE).sum() == outliers
