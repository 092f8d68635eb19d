from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from popstudy.inference.binned_gp.default_grid import build_grid
from popstudy.inference.grid import OUTSIDE
from popstudy.inference.likelihood.diagnostics import (
    assess_grid_coverage,
    assess_monte_carlo_error,
    validate_injection_count,
)
from popstudy.inference.likelihood.exposure import compute_exposure
from popstudy.inference.likelihood.weights import compute_bin_weights
from popstudy.popsim.catalogue import Catalogue, Samples, Selection
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.binaries import simulate_binaries
from popstudy.popsim.measurements.sampling import sample_likelihoods

UNIT_RANGES = {"x1": (0, 1), "x2": (0, 1)}


def compute_weights(catalogue, bins):
    grid = build_grid(catalogue, bins=bins, ranges=catalogue.ranges)
    return grid, compute_bin_weights(catalogue, grid, np.ones(len(grid), bool))


def test_grid_tiles_half_plane_with_120_bins():
    grid = build_grid(simulate_binaries(np.random.default_rng(0), size=5), bins=15)
    assert len(grid) == 120
    assert grid.volumes.sum() == pytest.approx(np.log(181) ** 2 / 2)
    bins = np.arange(120).repeat(20)
    points = grid.draw_points(bins, np.random.default_rng(1))
    assert (points[:, 0] >= points[:, 1]).all()
    assert (grid.locate(points) == bins).all()


def test_compute_bin_weights_matches_numpy_histogram():
    points = np.vstack([np.random.default_rng(0).normal(0.5, 0.4, (500, 3)), [0, 1, 1]])
    grid, weights = compute_weights(
        Catalogue(points=points, ranges=UNIT_RANGES | {"x3": (0, 1)}), [4, 5, 3]
    )
    expected = np.histogramdd(points, grid.edges)[0]
    assert (grid.to_image(weights.matrix.sum(axis=0)) == expected).all()
    assert (~weights.in_grid).sum() == len(points) - expected.sum() > 0


@pytest.mark.parametrize("ordered", [False, True])
def test_compute_bin_weights_agrees_for_errors_and_samples(ordered):
    """Under the prior exp(3 x1), a Gaussian likelihood's posterior is shifted by 3 sd^2."""
    centre, sd, count = np.array([[0.5, 0.3]]), np.array([[0.15, 0.2]]), 200_000
    values = np.random.default_rng(0).normal(centre + [3, 0] * sd**2, sd, (count, 2))
    samples = Samples(values=values, offsets=np.array([0, count]), log_prior=3 * values[:, 0])
    catalogue = Catalogue(points=centre, errors=sd, ranges=UNIT_RANGES, ordered=ordered)
    _, exact = compute_weights(catalogue, 5)
    _, sampled = compute_weights(replace(catalogue, samples=samples), 5)
    error = np.sqrt(sampled.squares.toarray())
    assert (np.abs(sampled.matrix.toarray() - exact.matrix.toarray()) < 4 * error + 1e-5).all()
    inside = np.prod(stats.norm.cdf(1, centre, sd) - stats.norm.cdf(0, centre, sd))
    assert exact.outside_fractions == pytest.approx(1 - inside, abs=1e-6)
    assert sampled.outside_fractions == pytest.approx(
        ((values < 0) | (values > 1)).any(axis=1).mean()
    )


def test_compute_bin_weights_treats_zero_error_as_exact():
    points = np.array([[0.0, 0.5], [1.0, 0.25], [0.3, 0.9]])
    _, exact = compute_weights(Catalogue(points=points, ranges=UNIT_RANGES), 4)
    _, errors = compute_weights(Catalogue(points=points, errors=0 * points, ranges=UNIT_RANGES), 4)
    assert (exact.matrix != errors.matrix).nnz == 0


def test_estimate_sampling_noise_matches_repeated_sampling():
    rng, density = np.random.default_rng(0), np.array([1.0, 5.0, 0.2, 3.0])
    logs, estimates = [], []
    for _ in range(300):
        samples = Samples(
            values=rng.random((2000, 1)), offsets=np.arange(0, 2001, 100), log_prior=np.zeros(2000)
        )
        catalogue = Catalogue(points=np.full(20, 0.5), samples=samples, ranges={"x1": (0, 1)})
        weights = compute_weights(catalogue, 4)[1]
        logs.append(np.log(weights.matrix @ density).sum())
        estimates.append(weights.estimate_sampling_noise(density)[1])
    assert np.var(logs) == pytest.approx(np.mean(estimates), rel=4 * np.sqrt(2 / 300))


def test_build_grid_widens_only_conventional_range():
    catalogue = Catalogue(points=[[0.5, 0.2], [1.4, 0.9]], ranges=UNIT_RANGES, ordered=True)
    assert (build_grid(catalogue, bins=5).locate(catalogue.points) != OUTSIDE).all()
    grid = build_grid(catalogue, bins=5, ranges={"x1": [0, 1]})
    exposure = compute_exposure(grid, None)
    weights = compute_bin_weights(catalogue, grid, exposure.constrained)
    report = assess_grid_coverage(catalogue, grid, weights, has_rates=False)
    assert report.diagnostics["objects_outside"] == 1
    assert "1 of the 2 objects" in report.notes[0]


@pytest.mark.parametrize(
    ("dimensions", "options", "message"),
    [
        (4, {"bins": 3}, "got 4.*`columns`"),
        (3, {"bins": 17}, r"`bins`.*4096.*\[17, 17, 17\]"),
        (2, {"bins": [4]}, r"`bins`.*x1, x2.*\[4\]"),
        (2, {"bins": [4, 5]}, r"`bins`.*\(4, 5\)"),
        (2, {"bins": 4, "ranges": {"x1": [0, 1], "x2": [0, 2]}}, r"`ranges`.*\[0.0, 2.0\]"),
        (2, {"bins": 4, "ranges": {"x1": [1, 0]}}, r"`ranges`.*x1=\[1, 0\]"),
        (2, {"bins": 4, "ranges": {"y1": [0, 1]}}, "`ranges` 'y1'"),
    ],
)
def test_build_grid_rejects_bad_options(dimensions, options, message):
    with pytest.raises(InputError, match=message):
        build_grid(Catalogue(points=np.eye(dimensions), ordered=True), **options)


def test_compute_exposure_marks_uncovered_bins_and_counts_injections():
    injections = np.linspace(0.001, 0.499, 100)[:, None]
    selection = Selection(points=injections, log_weights=np.full(100, -np.log(200)), generated=200)
    catalogue = Catalogue(points=np.full(20, 0.3), ranges={"x1": (0, 1)})
    grid = build_grid(catalogue, bins=4)
    exposure = compute_exposure(grid, selection)
    assert exposure.values == pytest.approx([0.25, 0.25, 0, 0])
    weights = compute_bin_weights(catalogue, grid, exposure.constrained)
    report = assess_monte_carlo_error(weights, exposure, np.ones((1, 4)))
    assert report.diagnostics["effective_injections"] == pytest.approx(200)  # binomial
    validate_injection_count(report, 49)
    with pytest.raises(InputError, match=r"240 .* 60 objects"):
        validate_injection_count(report, 60)


@pytest.mark.parametrize("correlation", [None, 0.8])
def test_compute_bin_weights_integrates_limits_and_asymmetric_errors(correlation):
    points, errors = np.full((3, 2), 0.45), np.full((3, 2, 2), [0.05, 0.12])
    correlations = None if correlation is None else [[[1, correlation], [correlation, 1]]] * 3
    catalogue = Catalogue(
        points=points,
        errors=errors,
        limits=[[0, 0], [1, 0], [0, -1]],
        correlations=correlations,
        ranges=UNIT_RANGES,
    )
    grid, weights = compute_weights(catalogue, 4)
    samples = sample_likelihoods(catalogue, 100_000, np.random.default_rng(1), [[-1, 2]] * 2)
    sampled = compute_bin_weights(
        Catalogue(points=points, samples=samples), grid, np.ones(16, bool)
    )
    tolerance = 0.01 if correlation is None else 0.06  # the second uses 1000 samples
    assert weights.matrix.toarray() == pytest.approx(sampled.matrix.toarray(), abs=tolerance)


def test_assess_monte_carlo_error_ratio_variance_matches_repeated_sampling():
    rng, draws = np.random.default_rng(0), np.array([[1.0, 5, 0.2, 3], [1.3, 4, 0.3, 3]])
    differences, estimates = [], []
    for _ in range(300):
        samples = Samples(
            values=rng.random((2000, 1)), offsets=np.arange(0, 2001, 100), log_prior=np.zeros(2000)
        )
        catalogue = Catalogue(points=np.full(20, 0.5), samples=samples, ranges={"x1": (0, 1)})
        grid, weights = compute_weights(catalogue, 4)
        differences.append(
            np.log(weights.matrix @ draws[0] / (weights.matrix @ draws.mean(0))).sum()
        )
        report = assess_monte_carlo_error(weights, compute_exposure(grid, None), draws)
        estimates.append(report.diagnostics["log_likelihood_ratio_variance"])
    assert np.var(differences) == pytest.approx(np.mean(estimates), rel=4 * np.sqrt(2 / 300))


def test_compute_exposure_pools_empty_bin_with_neighbours():
    injections = np.random.default_rng(0).random((5000, 2))
    injections = injections[(np.abs(injections - 0.5) > 0.1).any(axis=1)]
    selection = Selection(
        points=injections, log_weights=np.full(len(injections), -np.log(5000)), generated=5000
    )
    grid = build_grid(Catalogue(points=injections, ranges=UNIT_RANGES), bins=5)
    assert compute_exposure(grid, selection).values == pytest.approx(1 / 25, rel=0.3)
