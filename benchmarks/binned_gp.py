"""The binned Gaussian process against the same model written with `pm.gp.Latent`.

The cost is CPU time, including warm-up but not compilation, per effective draw of the
worst-mixing of sigma, the length and the three classes' fractions.

`compare` takes 400 events and the faster of the peer's samplers. For others, which take minutes:

    python -m benchmarks.binned_gp 40 nutpie
"""

import sys
import time
import warnings
from collections.abc import Iterator

import numpy as np
from arviz_stats.base import array_stats

from benchmarks.harness import Comparison
from popstudy.clustering.methods.binned import DEFAULT_DRAWS
from popstudy.inference.binned_gp import prior
from popstudy.inference.binned_gp.default_grid import build_grid
from popstudy.inference.binned_gp.posterior import Posterior, fit_on_grid
from popstudy.inference.grid import Grid
from popstudy.inference.sampling.backend import nutpie, pm
from popstudy.popsim.arrays import Floats
from popstudy.popsim.gw.binaries import simulate_binaries

FIT_COUNT = 5
PEER_TUNE, PEER_DRAWS = 150, 600  # one chain, with our proportion of warm-up
MIN_BLACK_HOLE_LN_MASS = np.log(3.0)


def build_latent_model(posterior: Posterior) -> pm.Model:
    grid, weights = posterior.grid, posterior.weights.matrix[posterior.weights.in_grid].toarray()
    occupied = np.flatnonzero(weights.any(axis=0))
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", prior.SIGMA_SCALE)
        length = pm.LogNormal("length", np.log(prior.LENGTH_MEDIAN), prior.LENGTH_LOG_SD)
        covariance = sigma**2 * pm.gp.cov.ExpQuad(2, ls=length)
        f = pm.gp.Latent(cov_func=covariance).prior("f", X=grid.indices / grid.shape)
        density = pm.math.exp(f - pm.math.logsumexp(f + np.log(grid.volumes)))
        pm.Potential("objects", pm.math.log(weights[:, occupied] @ density[occupied]).sum())
    return model


def _stack_monitored(grid: Grid, sigma: Floats, length: Floats, density: Floats) -> Floats:
    """Return sigma, the length and the class fractions, as (chain, draw, quantity)."""
    masses = (density * grid.volumes) @ np.eye(3)[
        (grid.centres > MIN_BLACK_HOLE_LN_MASS).sum(axis=1)
    ]
    return np.dstack([sigma, length, masses / masses.sum(axis=-1, keepdims=True)])


def _run_peer(posterior: Posterior, sampler: str) -> tuple[float, Floats]:
    model = build_latent_model(posterior)
    options = {"tune": PEER_TUNE, "draws": PEER_DRAWS, "chains": 1, "cores": 1}
    if sampler == "nutpie":
        with warnings.catch_warnings(action="ignore"):  # numba's advice on PyTensor's own code
            compiled = nutpie.compile_pymc_model(model)
        start = time.process_time()
        trace = nutpie.sample(compiled, seed=1, progress_bar=False, **options)
        seconds = time.process_time() - start
    else:
        timestamps: list[float] = []
        trace = pm.sample(
            model=model,
            nuts_sampler="pymc",
            random_seed=1,
            progressbar=False,
            compute_convergence_checks=False,
            callback=lambda **_: timestamps.append(time.process_time()),
            **options,
        )
        seconds = timestamps[-1] - timestamps[0]
    sigma, length, f = (trace.posterior[name].values for name in ("sigma", "length", "f"))
    return seconds, _stack_monitored(posterior.grid, sigma, length, np.exp(f))


def _compute_ess(draws: Floats) -> Floats:
    return array_stats.ess(draws, chain_axis=0, draw_axis=1)


def compare(size: int = 400, sampler: str = "nutpie") -> Iterator[Comparison]:
    catalogue = simulate_binaries(np.random.default_rng(2017), size=size)
    grid = build_grid(catalogue)
    fit_on_grid(
        catalogue, grid, np.random.default_rng(0), draws=DEFAULT_DRAWS
    )  # compiles, as a sweep's first does
    start = time.process_time()
    fits = [
        fit_on_grid(catalogue, grid, np.random.default_rng(1 + i), draws=DEFAULT_DRAWS)
        for i in range(FIT_COUNT)
    ]
    our_seconds = time.process_time() - start
    span = np.ptp(grid.ranges[0])
    ours = [
        _stack_monitored(grid, fit.sigma, fit.lengths[..., 0] / span, fit.density) for fit in fits
    ]
    our_ess = np.array([_compute_ess(draws) for draws in ours])
    pooled = np.concatenate([draws.reshape(-1, draws.shape[2]) for draws in ours])

    their_seconds, theirs = _run_peer(fits[0], sampler)
    error = pooled.std(axis=0) * np.sqrt(1 / our_ess.sum(axis=0) + 1 / _compute_ess(theirs))
    max_z = np.abs((pooled.mean(axis=0) - theirs.mean(axis=(0, 1))) / error).max()
    yield Comparison(
        work=f"Binned Gaussian process, {size} events",
        peer=f"pm.gp.Latent with {sampler}'s NUTS",
        ours=our_seconds / our_ess.min(axis=1).sum(),
        theirs=their_seconds / _compute_ess(theirs).min(),
        unit="CPU s per effective draw",
        agreement=f"mean sigma, length and fractions within {max_z:.1f} Monte Carlo errors",
        agrees=bool(max_z < 4),
    )


if __name__ == "__main__":
    print(*compare(int(sys.argv[1]), sys.argv[2]))
