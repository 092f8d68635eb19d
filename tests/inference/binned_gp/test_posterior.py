"""The sampled posterior, against `pm.gp.Latent` and by simulation-based calibration.

`pytest -m thorough` runs the comparison, and the calibration on the paper's grid.
"""

from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats

from popstudy.inference.binned_gp import posterior, prior
from popstudy.inference.grid import Grid
from popstudy.inference.sampling.backend import nutpie, pm
from popstudy.popsim.catalogue import Catalogue, Samples
from popstudy.popsim.gw.binaries import simulate_binaries
from popstudy.popsim.gw.masses import MASS_SPIN_COORDINATES
from tests.validation.ranks import assess_rank_uniformity

RANKS = 24
TILT = np.array([2.0, -1.0])  # of the sampling prior, exp(TILT . x)


def make_mass_grid(bins):
    ranges = np.array([[0, np.log(181)]] * 2)
    return Grid(
        coordinates=MASS_SPIN_COORDINATES[:2], shape=(bins, bins), ranges=ranges, ordered=True
    )


@pytest.mark.thorough
def test_fit_on_grid_matches_pymc_latent_gp():
    grid, rng = make_mass_grid(6), np.random.default_rng(0)
    fit = posterior.fit_on_grid(
        simulate_binaries(rng, size=25, noise="gwtc"), grid, rng, draws=4000
    )
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", prior.SIGMA_SCALE)
        length = pm.LogNormal("length", np.log(prior.LENGTH_MEDIAN * np.log(181)), 0.5)
        process = pm.gp.Latent(cov_func=sigma**2 * pm.gp.cov.ExpQuad(2, ls=length))
        f = process.prior("f", X=grid.centres)
        density = pm.math.exp(f) / (pm.math.exp(f) * grid.volumes).sum()
        pm.Potential("objects", pm.math.log(fit.weights.matrix.toarray() @ density).sum())
    options = {"chains": 2, "cores": 1, "draws": 2000, "seed": 0, "target_accept": 0.9}
    reference = nutpie.sample(
        nutpie.compile_pymc_model(model), progress_bar=False, **options
    ).posterior
    masses = np.exp(reference["f"].values) * grid.volumes
    first = np.dstack([fit.sigma, fit.lengths[..., 0], fit.detected_fractions])
    second = np.dstack(
        [reference["sigma"], reference["length"], masses / masses.sum(-1, keepdims=True)]
    )

    for probability in (0.1, 0.5, 0.9):
        limit = np.quantile(np.concatenate([first, second], axis=1), probability, axis=(0, 1))
        below = [1.0 * (draws < limit) for draws in (first, second)]
        sizes = [array_stats.ess(x, chain_axis=0, draw_axis=1, method="mean") for x in below]
        error = np.sqrt(probability * (1 - probability) * (1 / sizes[0] + 1 / sizes[1]))
        assert np.abs((below[0].mean(axis=(0, 1)) - below[1].mean(axis=(0, 1))) / error).max() < 4


def simulate_from_prior(grid, size, rng):
    """Draw hyperparameters, bin fractions, and objects with posteriors under a tilted prior."""
    sigma = abs(rng.normal(0, prior.SIGMA_SCALE))
    length = rng.lognormal(np.log(prior.LENGTH_MEDIAN * np.log(181)), prior.LENGTH_LOG_SD)
    squares = np.square(grid.centres[:, None] - grid.centres).sum(axis=2)
    covariance = sigma**2 * np.exp(-squares / (2 * length**2)) + 1e-9 * np.eye(len(grid))
    masses = grid.volumes * np.exp(np.linalg.cholesky(covariance) @ rng.normal(size=len(grid)))
    detected_fractions = masses / masses.sum()
    error, count = 0.4, 1000
    observed = rng.normal(
        grid.draw_points(rng.choice(len(grid), size, p=detected_fractions), rng), error
    )
    values = rng.normal((observed + TILT * error**2).repeat(count, axis=0), error)
    allowed = values[:, 0] >= values[:, 1]
    samples = Samples(
        values=np.where(allowed[:, None], values, -1),  # no density beyond the diagonal
        offsets=np.arange(size + 1) * count,
        log_prior=values @ TILT,
    )
    return (sigma, length, detected_fractions), Catalogue(
        points=observed, samples=samples, ordered=True
    )


def run_calibration(grid, size, replicates, *, reweight):
    """Test the ranks of sigma, the length, three sums of fractions, and the likelihood."""
    ranks = []
    for replicate in range(replicates):
        rng = np.random.default_rng([1, replicate])
        (sigma, length, detected_fractions), catalogue = simulate_from_prior(grid, size, rng)
        if not reweight:
            flat = replace(catalogue.samples, log_prior=0 * catalogue.samples.log_prior)
            catalogue = replace(catalogue, samples=flat)
        fit = posterior.fit_on_grid(catalogue, grid, rng, draws=400)
        thinned = np.linspace(0, fit.sigma.size - 1, RANKS).astype(int)
        all_fractions = np.vstack(
            [detected_fractions, fit.detected_fractions.reshape(-1, len(grid))[thinned]]
        )
        quantities = [
            np.append(sigma, fit.sigma.ravel()[thinned]),
            np.append(length, fit.lengths[..., 0].ravel()[thinned]),
            all_fractions @ grid.centres[:, 0],
            all_fractions @ (grid.centres[:, 1] < 1.5),
            all_fractions[:, len(grid) // 2],
            np.log(fit.weights.matrix[fit.weights.in_grid] @ (all_fractions / grid.volumes).T).sum(
                axis=0
            ),
        ]
        ranks.append([(values[1:] < values[0]).sum() for values in quantities])
    level = 1 - 0.05 / len(quantities)
    return [
        assess_rank_uniformity(column, draws=RANKS, level=level) for column in np.transpose(ranks)
    ]


@pytest.mark.parametrize(
    ("bins", "size", "replicates", "reweight"),
    [
        (6, 40, 30, True),
        (6, 40, 15, False),
        pytest.param(15, 80, 100, True, marks=[pytest.mark.thorough, pytest.mark.manual]),
        pytest.param(15, 80, 20, False, marks=[pytest.mark.thorough, pytest.mark.manual]),
    ],
)
def test_fit_on_grid_is_calibrated_only_with_reweighting(bins, size, replicates, reweight):
    results = run_calibration(make_mass_grid(bins), size, replicates, reweight=reweight)
    print("p-values:", *(f"{result.p_value:.2g}" for result in results))
    assert all(result.within_band for result in results) == reweight


def test_fit_on_grid_extends_then_flags_unconverged_fit(monkeypatch):
    monkeypatch.setattr("popstudy.inference.sampling.convergence.MIN_ESS", 10**6)
    rng = np.random.default_rng(2)
    fit = posterior.fit_on_grid(simulate_binaries(rng, size=10), make_mass_grid(6), rng, draws=200)
    assert fit.report.diagnostics["sampler_runs"] == 6
    assert not fit.report.converged
    assert "`draws`" in fit.report.notes[0]


def test_fit_on_grid_depends_only_on_seed():
    catalogue, grid = simulate_binaries(np.random.default_rng(3), size=10), make_mass_grid(6)
    first, cached, other, repeated = (
        posterior.fit_on_grid(catalogue, grid, np.random.default_rng(seed), draws=400).density
        for seed in (0, 0, 1, 0)
    )
    assert (first == cached).all()
    assert (first == repeated).all()
    assert (first[0] != other[0]).all()
